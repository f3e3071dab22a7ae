//! What a backend makes of one or more layers, and the memory that it runs on.

use std::borrow::Cow;
use std::sync::Arc;

use super::{DeviceWorkload, Executor};
use crate::{DataType, Element, Error, ErrorKind, Result, ValueId};

/// Links the [event](super::trace::CREATED) that describes a workload to the spans of its runs. Unique within a
/// process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadId(pub u64);

/// The memory for one run of a [`Workload`]. Every buffer, even an empty one, is aligned for its elements.
///
/// The methods give typed views of it:
///
/// ```
/// # use inferrite_core::{Result, backend::Buffers};
/// fn negate(mut buffers: Buffers<'_, '_>) -> Result<()> {
///     let x = buffers.input::<f32>(0)?;
///     let y = buffers.output::<f32>(0)?;
///     y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Buffers<'a, 'b> {
    /// The contents of [`Prepared::reads`], in that order.
    pub inputs: &'a [&'b [u8]],
    /// The outputs, with unspecified contents. Every element must be written.
    pub outputs: &'a mut [&'b mut [u8]],
    /// At least [`Prepared::scratch_bytes`] bytes of unspecified contents, aligned to 64. The runtime gives
    /// all workloads of a plan the same ones, so that each thread can keep to a part that is in its cache.
    pub scratch: &'a mut [u8],
}

impl<'b> Buffers<'_, 'b> {
    /// The elements of the operand at this position in [`Prepared::reads`]. `T` is its stored type.
    pub fn input<T: Element>(&self, position: usize) -> Result<&'b [T]> {
        let elements = self.inputs.get(position).and_then(|bytes| bytemuck::try_cast_slice(bytes).ok());
        elements.ok_or_else(|| no_buffer::<T>("input", position))
    }

    /// The elements of an output. `T` is its stored type.
    pub fn output<T: Element>(&mut self, position: usize) -> Result<&mut [T]> {
        output_elements(self.outputs, position)
    }

    /// An [output](Self::output), and the scratch memory as elements of `S`, to be used at the same time.
    pub fn output_and_scratch<T: Element, S: Element>(
        &mut self,
        position: usize,
    ) -> Result<(&mut [T], &mut [S])> {
        let (_, scratch, _) = bytemuck::pod_align_to_mut(self.scratch);
        Ok((output_elements(self.outputs, position)?, scratch))
    }
}

fn output_elements<'a, T: Element>(outputs: &'a mut [&mut [u8]], position: usize) -> Result<&'a mut [T]> {
    let elements = outputs.get_mut(position).and_then(|bytes| bytemuck::try_cast_slice_mut(bytes).ok());
    elements.ok_or_else(|| no_buffer::<T>("output", position))
}

#[cold]
fn no_buffer<T: Element>(role: &str, position: usize) -> Error {
    Error::new(ErrorKind::Internal, format!("the workload has no {role} {position} of type {}", T::DATA_TYPE))
}

/// One or more layers, ready to run on host memory.
pub trait Workload: Send + Sync {
    /// Computes the outputs.
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()>;

    /// Whether it is an [`Update`](crate::layer::Update) that reads `(x, rows, offsets)` and can also run in place.
    ///
    /// The runtime may then give it an empty first input, and an output that holds `x` already. If it adds a second
    /// output, the elements that are overwritten go there, in the order of `rows`. A run that fails writes nothing.
    fn can_update_in_place(&self) -> bool {
        false
    }
}

/// A workload, and where it runs.
pub enum Implementation {
    /// On host memory.
    Host(Box<dyn Workload>),
    /// On the memory of its backend's [`Domain`](super::Domain).
    Device(Box<dyn DeviceWorkload>),
}

/// The choices that a backend made for a workload, which the runtime [reports](super::trace::CREATED).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The algorithm and its tile sizes.
    pub algorithm: Cow<'static, str>,
    /// The instruction set or device feature that it uses.
    pub instruction_set: Cow<'static, str>,
    /// The type of the operands that it really computes on.
    pub arithmetic: DataType,
}

/// What [`Backend::create_workload`](super::Backend::create_workload) gives: a workload, and what it needs.
pub struct Prepared {
    /// The workload.
    pub implementation: Implementation,
    /// The operands that it reads when it runs. Constants that it has packed are not among them.
    pub reads: Vec<ValueId>,
    /// The temporary memory that a run needs, for all threads together.
    pub scratch_bytes: usize,
    /// The backend's choices, which `inspect` and the profiler show.
    pub record: Record,
}

/// What [`Backend::create_row_wise`](super::Backend::create_row_wise) gives: a chain with all choices made, but for
/// its number of rows.
pub trait RowWise: Send + Sync {
    /// A workload for so many rows, which are at least one. It has the [reads](Prepared::reads), the record and the
    /// results of the one that [`create_workload`](super::Backend::create_workload) would make.
    fn with_rows(&self, rows: usize, executor: &dyn Executor) -> RowWorkload;
}

/// A [`RowWise`] at one number of rows.
pub struct RowWorkload {
    /// The workload, which runs on the host.
    pub workload: Arc<dyn Workload>,
    /// See [`Prepared::scratch_bytes`].
    pub scratch_bytes: usize,
}
