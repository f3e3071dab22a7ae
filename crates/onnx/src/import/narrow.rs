//! Which values are ONNX's integers of 2 or 4 bits.
//!
//! A graph gives them the type `u8` or `i8`, with a byte for each element. That is right for an operator that only
//! moves or reads them, but one that makes them must know their range. So the import notes their width, and refuses
//! any operator that would lose track of it.

use std::cell::RefCell;
use std::collections::HashMap;

use inferrite_core::{ValueId, unsupported};

use crate::Result;

/// The widths in bits of the narrow values of one graph.
#[derive(Default)]
pub struct NarrowValues(RefCell<HashMap<ValueId, usize>>);

impl NarrowValues {
    /// The width of a value's integers, if they are narrower than a byte.
    pub fn bits(&self, value: ValueId) -> Option<usize> {
        self.0.borrow().get(&value).copied()
    }

    /// Notes the width of a value, if it has one, and passes the value on.
    pub fn note(&self, value: ValueId, bits: Option<usize>) -> ValueId {
        self.0.borrow_mut().extend(bits.map(|bits| (value, bits)));
        value
    }

    /// Checks that an operator takes whichever inputs are narrow. If it only moves them, this gives their width,
    /// which its output has too.
    pub(super) fn through(&self, op_type: &str, inputs: &[Option<ValueId>]) -> Result<Option<usize>> {
        let mut moved = None;
        for (index, input) in inputs.iter().enumerate() {
            let Some(bits) = input.and_then(|input| self.bits(input)) else { continue };
            match (op_type, index) {
                ("Flatten" | "Identity" | "Pad" | "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze", 0) => {
                    moved = Some(bits);
                }
                ("Cast" | "CastLike" | "Shape" | "Size", 0)
                | ("DequantizeLinear", 0 | 2)
                | ("GatherBlockQuantized", 0 | 3)
                | ("Pad" | "QuantizeLinear", 2) => {}
                _ => return Err(unsupported!("input {index} cannot be integers of {bits} bits").into()),
            }
        }
        Ok(moved)
    }
}
