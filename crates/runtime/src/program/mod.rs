//! A model as a flat list of instructions: the form from which every plan is made.
//!
//! An engine flattens its graph once, before any shape is known. Both branches of an `If` lie in the list, behind
//! jumps, so a position in the model is a single number, and a segment can start or end inside a branch:
//!
//! ```text
//! y = If(c) { Neg(x) } else { x }        0  JumpUnless c, to 4
//! z = Exp(y)                             1  t = Neg x
//!                                        2  y = Move t
//!                                        3  Jump to 6
//!                                        4  y = Move x
//!                                        5  Jump to 6
//!                                        6  z = Exp y
//!                                        7  Return z
//! ```
//!
//! The body of a `Loop` is a program of its own, which the loop's instruction holds.

mod flatten;
mod form;
mod instructions;
mod states;
mod values;

pub(crate) use flatten::{Flattened, flatten};
pub(crate) use form::Form;
pub(crate) use instructions::{Action, Instruction, LoopBody, Program, ProgramId, ProgramValue};
pub(crate) use values::{RunValue, ValueLookup};
