//! Running a model, on inputs that are read where they lie.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use inferrite::{Runner, Tensor, TensorView};

use crate::device_memory::CallersQueue;
use crate::pointers::{create_handle, free_handle, item_at, required, slice, text};
use crate::status::{Result, guard};
use crate::{InferriteEngine, InferriteStatus, InferriteTensor, InferriteTensorMut};

/// The memory and state for running an engine. One thread may use it at a time.
pub struct InferriteRunner {
    pub(crate) runner: Runner,
    /// Those of the last run that succeeded, which `inferrite_runner_output` lends to the caller.
    pub(crate) outputs: Vec<Tensor>,
    /// What `inferrite_runner_state` has lent to the caller.
    pub(crate) copied_state: Tensor,
    pub(crate) queue: CallersQueue,
}

/// Makes a runner, which shares its engine's weights and threads.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_new(
    engine: Option<&InferriteEngine>,
    runner: Option<&mut MaybeUninit<Option<Box<InferriteRunner>>>>,
) -> InferriteStatus {
    create_handle(runner, || {
        let InferriteEngine { engine, queue, .. } = required(engine, "engine")?;
        let (runner, queue) = (engine.runner(), queue.clone());
        Ok(InferriteRunner { runner, outputs: Vec::new(), copied_state: Tensor::default(), queue })
    })
}

/// Frees a runner and its outputs, unless it is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_free(runner: Option<Box<InferriteRunner>>) {
    free_handle(runner);
}

/// Runs the model on inputs in the order of `inferrite_engine_input`, and keeps the outputs for
/// `inferrite_runner_output`.
///
/// The last run's outputs may be among the inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_run(
    runner: Option<&mut InferriteRunner>,
    inputs: *const InferriteTensor,
    input_count: usize,
) -> InferriteStatus {
    guard(|| {
        let InferriteRunner { runner, outputs, .. } = required(runner, "runner")?;
        let expected = runner.engine().inputs().len();
        if input_count != expected {
            return Err(
                inferrite::runtime::Error::Count { role: "input", expected, found: input_count }.into()
            );
        }
        // SAFETY: the caller keeps the crate's pointer rules.
        let inputs = unsafe { input_views(inputs, input_count) }?;
        Ok(runner.run_reusing(&inputs, outputs)?)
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
        let InferriteRunner { runner, outputs, .. } = required(runner, "runner")?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let names = unsafe {
            let name = |&name| required(text(name, "its name")?, "its name");
            convert_each(slice(names, input_count, "names")?, "input", name)
        }?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let inputs = unsafe { input_views(inputs, input_count) }?;
        if runner.engine().inputs().iter().map(|port| &port.name).eq(&names) {
            return Ok(runner.run_reusing(&inputs, outputs)?);
        }
        *outputs = runner.run(names.into_iter().zip(inputs))?.into_tensors();
        Ok(())
    })
}

/// Gives an output of the last `inferrite_runner_run` that succeeded. It is valid until another succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_output(
    runner: Option<&InferriteRunner>,
    index: usize,
    tensor: Option<&mut MaybeUninit<InferriteTensor>>,
) -> InferriteStatus {
    guard(|| {
        let output = item_at(&required(runner, "runner")?.outputs, index, "computed output")?;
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
        // SAFETY: the caller keeps the crate's pointer rules.
        let inputs = unsafe { input_views(inputs, input_count) }?;
        // SAFETY: the caller keeps those rules, and no output overlaps another tensor of the run.
        let mut outputs = unsafe {
            convert_each(slice(outputs, output_count, "outputs")?, "output", |output| output.view())
        }?;
        Ok(required(runner, "runner")?.runner.run_into(&inputs, &mut outputs)?)
    })
}

/// # Safety
/// `inputs` and the data of each keep the crate's pointer rules, and do not change during `'a`.
unsafe fn input_views<'a>(inputs: *const InferriteTensor, count: usize) -> Result<Vec<TensorView<'a>>> {
    // SAFETY: the caller vouches for both.
    unsafe { convert_each(slice(inputs, count, "inputs")?, "input", |input| input.view()) }
}

/// Converts each item of an array. A failure says which one it was, as in "input 2".
pub(crate) fn convert_each<'a, T, V>(
    items: &'a [T],
    role: &str,
    convert: impl Fn(&'a T) -> Result<V>,
) -> Result<Vec<V>> {
    let mut converted = Vec::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        converted.push(convert(item).map_err(|failure| failure.in_tensor(role, index))?);
    }
    Ok(converted)
}
