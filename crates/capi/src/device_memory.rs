//! Running a model on the caller's OpenCL buffers, without waiting for it.

use std::ffi::c_void;

use inferrite::{DeviceTensor, EngineBuilder, Input, Output, Tensor};

use crate::pointers::{required, slice};
use crate::runner::convert_each;
use crate::status::{Failure, Result, guard};
use crate::{InferriteInfo, InferriteRunner, InferriteStatus, InferriteTensor};

/// An input or output of `inferrite_runner_start`: in an OpenCL buffer, or if `buffer` is NULL on the host.
#[repr(C)]
pub struct InferriteDeviceTensor {
    /// Its type and shape. An output on the host needs none.
    pub info: InferriteInfo,
    /// A cl_mem in the context of the options' `opencl_queue`, with room for the elements: dense and row-major.
    pub buffer: *mut c_void,
    /// Where they start in `buffer`, which may be at any byte.
    pub offset: usize,
    /// The elements of an input on the host, as in InferriteTensor.
    pub data: *const c_void,
    /// The number of bytes at `data`.
    pub size: usize,
}

/// Starts a run on the options' `opencl_queue`. Its inputs and outputs are in the model's order, and no output
/// overlaps another of them. Each run may have other buffers, and you may release them once this returns.
///
/// It waits only where the host needs a result: for an output or a layer on the host, or for a shape that depends
/// on a tensor's contents. `inferrite_runner_output` then gives the outputs on the host, and the others as empty.
/// Commands that you queue afterwards see the outputs in your buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_runner_start(
    runner: Option<&mut InferriteRunner>,
    inputs: *const InferriteDeviceTensor,
    input_count: usize,
    outputs: *const InferriteDeviceTensor,
    output_count: usize,
) -> InferriteStatus {
    guard(|| {
        let InferriteRunner { runner, outputs: kept, queue, .. } = required(runner, "runner")?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let (inputs, outputs) =
            unsafe { (slice(inputs, input_count, "inputs")?, slice(outputs, output_count, "outputs")?) };
        // SAFETY: the caller keeps those rules, for its buffers too.
        let on_device = |tensor: &InferriteDeviceTensor| unsafe { tensor.on_device(queue) };
        let device_inputs = convert_each(inputs, "input", on_device)?;
        let device_outputs = convert_each(outputs, "output", on_device)?;

        let inputs: Vec<_> = inputs.iter().map(InferriteDeviceTensor::on_host).zip(device_inputs).collect();
        let inputs = convert_each(&inputs, "input", |(on_host, on_device)| match on_device {
            Some(tensor) => Ok(Input::Device(tensor)),
            // SAFETY: the caller keeps the crate's pointer rules.
            None => unsafe { on_host.view() }.map(Input::Host),
        })?;
        // A run that fails leaves the last one's outputs as they are.
        let kept_count = kept.len();
        kept.resize_with(kept_count.max(output_count), Tensor::default);
        let targets = device_outputs.iter().zip(kept.iter_mut());
        let mut targets: Vec<_> = targets
            .map(|(on_device, kept)| on_device.as_ref().map_or(Output::Host(kept), Output::Device))
            .collect();
        let started = runner.start(&inputs, &mut targets);
        kept.truncate(if started.is_ok() { output_count } else { kept_count });
        started?;
        for (kept, _) in kept.iter_mut().zip(outputs).filter(|(_, output)| !output.buffer.is_null()) {
            *kept = Tensor::default();
        }
        Ok(())
    })
}

/// Waits for the runs that were started, and reports what went wrong on the device, such as an index that is out
/// of range. After such a failure, reset or set the runner's states.
///
/// The other ways to run do this first. Freeing the runner waits too.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_runner_wait(runner: Option<&mut InferriteRunner>) -> InferriteStatus {
    guard(|| Ok(required(runner, "runner")?.runner.wait()?))
}

impl InferriteDeviceTensor {
    fn on_host(&self) -> InferriteTensor {
        InferriteTensor { info: self.info, data: self.data, size: self.size }
    }

    /// # Safety
    /// `buffer` is null, or a live `cl_mem`.
    unsafe fn on_device(&self, queue: &CallersQueue) -> Result<Option<DeviceTensor>> {
        if self.buffer.is_null() {
            return Ok(None);
        }
        #[cfg(feature = "opencl")]
        if let Some(queue) = &queue.0 {
            // SAFETY: the caller vouches for the handle.
            let region =
                unsafe { queue.region(self.buffer, self.offset) }.map_err(inferrite::core::Error::from)?;
            return Ok(Some(DeviceTensor::new(self.info.to_rust()?, region)?));
        }
        #[cfg(not(feature = "opencl"))]
        let _ = queue;
        Err(Failure::argument("it is in a buffer, but the engine's options have no opencl_queue"))
    }
}

/// What [`InferriteOptions::opencl_queue`](crate::InferriteOptions::opencl_queue) stands for.
#[derive(Clone, Default)]
pub(crate) struct CallersQueue(#[cfg(feature = "opencl")] Option<inferrite::opencl::ExternalQueue>);

impl CallersQueue {
    /// Gives a builder the queue, and returns both.
    ///
    /// # Safety
    /// `handle` is a live `cl_command_queue`.
    #[cfg(feature = "opencl")]
    pub unsafe fn give_to(builder: EngineBuilder, handle: *mut c_void) -> Result<(EngineBuilder, Self)> {
        // SAFETY: the caller vouches for the handle.
        let queue =
            unsafe { inferrite::opencl::ExternalQueue::new(handle) }.map_err(inferrite::core::Error::from)?;
        Ok((builder.opencl_queue(queue.clone()), Self(Some(queue))))
    }

    #[cfg(not(feature = "opencl"))]
    pub unsafe fn give_to(_: EngineBuilder, _: *mut c_void) -> Result<(EngineBuilder, Self)> {
        Err(Failure::argument("opencl_queue is set, but this library was built without OpenCL"))
    }
}
