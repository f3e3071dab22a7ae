use std::ffi::c_char;
use std::mem::MaybeUninit;

use inferrite::{Runner, Tensor};

use crate::pointers::{at, create, free, required, slice, text};
use crate::status::{Result, guard};
use crate::{InferriteEngine, InferriteStatus, InferriteTensor, InferriteTensorMut};

/// The memory and state for running an engine. One thread may use it at a time.
pub struct InferriteRunner {
    pub(crate) runner: Runner,
    outputs: Vec<Tensor>,
}

/// Makes a runner, which shares its engine's weights and threads.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_new(
    engine: Option<&InferriteEngine>,
    runner: Option<&mut MaybeUninit<Option<Box<InferriteRunner>>>>,
) -> InferriteStatus {
    create(runner, || {
        Ok(InferriteRunner { runner: required(engine, "engine")?.engine.runner(), outputs: Vec::new() })
    })
}

/// Frees a runner and its outputs, unless it is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_free(runner: Option<Box<InferriteRunner>>) {
    free(runner);
}

/// Runs the model on inputs in its order, and keeps the outputs for `inferrite_runner_output`.
///
/// The last run's outputs may be among the inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_run(
    runner: Option<&mut InferriteRunner>,
    inputs: *const InferriteTensor,
    input_count: usize,
) -> InferriteStatus {
    guard(|| {
        let InferriteRunner { runner, outputs } = required(runner, "runner")?;
        let engine = runner.engine().clone();
        let (expected, found) = (engine.inputs().len(), input_count);
        if found != expected {
            return Err(inferrite::runtime::Error::Count { role: "input", expected, found }.into());
        }
        // SAFETY: the crate's conditions.
        let inputs = unsafe { each(slice(inputs, input_count, "inputs")?, "input", |input| input.view()) }?;
        *outputs = runner.run(engine.inputs().iter().map(|port| &port.name).zip(inputs))?.into_tensors();
        Ok(())
    })
}

/// Like `inferrite_runner_run`, with a name for each input, in any order.
///
/// This can also replace an ONNX initializer that the model lists among its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_run_named(
    runner: Option<&mut InferriteRunner>,
    names: *const *const c_char,
    inputs: *const InferriteTensor,
    input_count: usize,
) -> InferriteStatus {
    guard(|| {
        let InferriteRunner { runner, outputs } = required(runner, "runner")?;
        // SAFETY: the crate's conditions.
        let (names, inputs) = unsafe {
            let name = |&name| required(text(name, "its name")?, "its name");
            let names = each(slice(names, input_count, "names")?, "input", name)?;
            (names, each(slice(inputs, input_count, "inputs")?, "input", |input| input.view())?)
        };
        *outputs = runner.run(names.into_iter().zip(inputs))?.into_tensors();
        Ok(())
    })
}

/// Gives an output of the last `inferrite_runner_run` that succeeded. It is valid until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_output(
    runner: Option<&InferriteRunner>,
    index: usize,
    tensor: Option<&mut MaybeUninit<InferriteTensor>>,
) -> InferriteStatus {
    guard(|| {
        let output = at(&required(runner, "runner")?.outputs, index, "computed output")?;
        required(tensor, "tensor")?.write(InferriteTensor::of(output));
        Ok(())
    })
}

/// Runs the model, and writes its outputs to the caller's memory. They must have the right types and shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_run_into(
    runner: Option<&mut InferriteRunner>,
    inputs: *const InferriteTensor,
    input_count: usize,
    outputs: *const InferriteTensorMut,
    output_count: usize,
) -> InferriteStatus {
    guard(|| {
        // SAFETY: the crate's conditions.
        let inputs = unsafe { each(slice(inputs, input_count, "inputs")?, "input", |input| input.view()) }?;
        // SAFETY: the same, and that of `InferriteTensorMut::data`.
        let mut outputs =
            unsafe { each(slice(outputs, output_count, "outputs")?, "output", |output| output.view()) }?;
        Ok(required(runner, "runner")?.runner.run_into(&inputs, &mut outputs)?)
    })
}

/// Gives the tensors that a model keeps between runs, such as an LSTM's, their initial contents.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_reset_state(runner: Option<&mut InferriteRunner>) -> InferriteStatus {
    guard(|| required(runner, "runner").map(|runner| runner.runner.reset_state()))
}

fn each<'a, T, V>(tensors: &'a [T], role: &str, view: impl Fn(&'a T) -> Result<V>) -> Result<Vec<V>> {
    tensors
        .iter()
        .enumerate()
        .map(|(index, tensor)| view(tensor).map_err(|failure| failure.of(role, index)))
        .collect()
}
