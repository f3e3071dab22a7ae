//! What a runner keeps from run to run: a model's variables, and the outputs that are tied to inputs.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::pointers::{item_at, required, text};
use crate::status::guard;
use crate::{InferriteEngine, InferritePort, InferriteRunner, InferriteStatus, InferriteTensor};

/// The number of tensors that a runner keeps between runs: the model's variables, and then the tied inputs.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_state_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.states.len())
}

/// Describes a state. A tied one has the name of its input.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_state(
    engine: Option<&InferriteEngine>,
    index: usize,
    port: Option<&mut MaybeUninit<InferritePort>>,
) -> InferriteStatus {
    guard(|| item_at(&required(engine, "engine")?.states, index, "state")?.describe(port))
}

/// Gives a copy of a state. It is valid until this next succeeds for the runner, or the runner is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_state(
    runner: Option<&mut InferriteRunner>,
    name: *const c_char,
    tensor: Option<&mut MaybeUninit<InferriteTensor>>,
) -> InferriteStatus {
    guard(|| {
        let (runner, tensor) = (required(runner, "runner")?, required(tensor, "tensor")?);
        // SAFETY: the caller keeps the crate's pointer rules.
        let name = required(unsafe { text(name, "name") }?, "name")?;
        runner.copied_state = runner.runner.state(name)?;
        tensor.write(InferriteTensor::of(&runner.copied_state));
        Ok(())
    })
}

/// Gives a state a copy of a tensor, which may have any shape that its port allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_set_state(
    runner: Option<&mut InferriteRunner>,
    name: *const c_char,
    tensor: Option<&InferriteTensor>,
) -> InferriteStatus {
    guard(|| {
        // SAFETY: the caller keeps the crate's pointer rules.
        let name = required(unsafe { text(name, "name") }?, "name")?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let tensor = unsafe { required(tensor, "tensor")?.view() }?;
        Ok(required(runner, "runner")?.runner.set_state(name, tensor)?)
    })
}

/// The length of the states that grow, such as the tokens in a KV cache. It is 0 if none does.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_state_length(runner: Option<&InferriteRunner>) -> usize {
    runner.map_or(0, |runner| runner.runner.state_length())
}

/// Cuts the states that grow back to a shorter length, which copies nothing.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_truncate_state(
    runner: Option<&mut InferriteRunner>,
    length: usize,
) -> InferriteStatus {
    guard(|| Ok(required(runner, "runner")?.runner.truncate_state(length)?))
}

/// Gives every state, of every signature, its initial contents.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_reset_state(runner: Option<&mut InferriteRunner>) -> InferriteStatus {
    guard(|| required(runner, "runner").map(|runner| runner.runner.reset_state()))
}
