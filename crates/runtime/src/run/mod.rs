//! Running a program: the part of the runtime that works in every run, and so must not allocate once it is warm.
//!
//! | Module | Its job |
//! |---|---|
//! | [`interpreter`] | Walks through a program: finds each segment, and executes it |
//! | [`slots`] | Keeps the tensors that pass between segments, until their last reader |
//! | [`loops`] | Runs a `Loop`: counts, carries values and stacks results |
//! | [`execute`] | Carries out the commands of one segment's plan |
//! | [`shortcuts`] | Copies the caller's device tensors within their device, in place of uploads and downloads |
//! | [`context`] | What those share during a run, and the memory that a runner keeps for them |
//! | [`device`] | A runner's queue and arena on each device |
//! | [`states`], [`state_buffer`] | A runner's states, and the memory that holds each |

mod context;
mod device;
mod execute;
mod interpreter;
mod loop_outputs;
mod loops;
mod shortcuts;
mod slots;
mod state_buffer;
mod states;

pub(crate) use context::{Observer, OutputTargets, RunContext, Workspace};
pub(crate) use interpreter::Interpreter;
pub(crate) use shortcuts::OnDevice;
pub(crate) use state_buffer::DeviceAccess;
pub(crate) use states::{StateShapes, States};
