//! Backends with memory of their own, such as a GPU.
//!
//! ```text
//! shared by all runners                of one runner
//!
//! Domain           ──queue()──>        Queue     copies and kernels, in order
//! DeviceWorkload   ──bind()───>        Launch    one for each plan: kernels with their arguments set
//! ```
//!
//! A backend has one [`Domain`], and makes a [`DeviceWorkload`] of each layer. The runtime lays tensors out in
//! [`DeviceBuffer`]s, and copies them only where they pass to or from another backend.

use std::any::Any;
use std::num::NonZero;
use std::sync::Arc;

use super::{Context, Executor, WorkloadId};
use crate::{AlignedBytes, Error, ErrorKind, Result};

/// An allocation on a device. Only the backend that made it knows its type.
pub type DeviceBuffer = Arc<dyn Any + Send + Sync>;

/// A tensor's place in a [`DeviceBuffer`].
#[derive(Clone, Debug)]
pub struct Region {
    /// The allocation.
    pub buffer: DeviceBuffer,
    /// The first byte. For a workload, it is at a multiple of [`Domain::alignment`].
    pub offset: usize,
    /// The size in bytes, which may be zero.
    pub len: usize,
}

/// A device's memory, shared by all runners of an engine.
pub trait Domain: Send + Sync {
    /// What the offset of every [`Region`] must be a multiple of.
    fn alignment(&self) -> usize;

    /// The size of the largest single allocation.
    fn max_allocation(&self) -> usize;

    /// Allocates memory with unspecified contents. `bytes` may be zero.
    fn allocate(&self, bytes: usize) -> Result<DeviceBuffer>;

    /// Allocates memory that holds `contents`, for every queue to read.
    fn allocate_constant(&self, contents: &[u8]) -> Result<DeviceBuffer>;

    /// Makes a runner's queue. With `timed`, it records [`KernelTiming`]s.
    fn queue(&self, timed: bool) -> Result<Box<dyn Queue>>;

    /// Checks that its queues can copy from a region which the caller of a run gives, or to it if it `is_output`. No
    /// workload is bound to such a region. By default, none is accepted.
    fn check_callers_region(&self, _region: &Region, _is_output: bool) -> Result<()> {
        Err(Error::new(ErrorKind::Input, "the backend takes no memory from its caller"))
    }
}

/// One runner's commands to a device, which take effect in order.
pub trait Queue: Any + Send {
    /// Copies to the device. It has finished with `from` when it returns.
    fn upload(&mut self, from: &[u8], to: &Region) -> Result<()>;

    /// [`Self::upload`], with threads that may share the work. The runtime calls this one for a run's tensors.
    fn upload_on(&mut self, from: &[u8], to: &Region, _executor: &dyn Executor) -> Result<()> {
        self.upload(from, to)
    }

    /// Waits for earlier commands, and copies from the device.
    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()>;

    /// [`Self::download`], with threads likewise.
    fn download_on(&mut self, from: &Region, to: &mut [u8], _executor: &dyn Executor) -> Result<()> {
        self.download(from, to)
    }

    /// Copies between two buffers of the device. Each region is cut into so many equal `rows`, and as much of the
    /// start of each row is copied as both have. The rest of `to` is then unspecified.
    ///
    /// By default, this goes through the host.
    fn copy(&mut self, from: &Region, to: &Region, rows: NonZero<usize>) -> Result<()> {
        let (from_pitch, to_pitch) = (from.len / rows, to.len / rows);
        let row_len = from_pitch.min(to_pitch);
        let (mut source, mut target) = (AlignedBytes::zeroed(from.len)?, AlignedBytes::zeroed(to.len)?);
        self.download(from, &mut source)?;
        for row in 0..rows.get() {
            target[row * to_pitch..][..row_len].copy_from_slice(&source[row * from_pitch..][..row_len]);
        }
        self.upload(&target, to)
    }

    /// Makes sure that the device carries out all commands so far, although nobody waits for them.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits for all commands, and gives the timings recorded since the last call.
    fn finish(&mut self) -> Result<Vec<KernelTiming>>;
}

/// One or more layers, compiled for a device.
pub trait DeviceWorkload: Send + Sync {
    /// Compiles its kernels, and says whether the device can run them. It must be cheap once that is known.
    ///
    /// The runtime makes many workloads before it builds any, so the first call can compile for them all at once.
    fn build(&self, _context: &Context<'_>) -> Result<Built> {
        Ok(Built::Ready)
    }

    /// Fixes the memory to run on, once for each runner and plan. `inputs` follow
    /// [`Prepared::reads`](super::Prepared::reads).
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>>;

    /// As [`Workload::can_update_in_place`](super::Workload::can_update_in_place), for the regions that it is bound
    /// to. It writes nothing for an offset that is out of range.
    fn can_update_in_place(&self) -> bool {
        false
    }
}

/// What came of [`DeviceWorkload::build`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Built {
    /// The workload can be bound.
    Ready,
    /// A kernel does not build or fit, and the backend has noted that. Its next
    /// [`create_workload`](super::Backend::create_workload) for the same chain gives another variant, or else fails
    /// with [`Unsupported::Build`](super::Unsupported::Build).
    MakeAgain,
}

impl Built {
    /// How often workloads are made before a backend that never settles is an error.
    pub const MAX_ATTEMPTS: usize = 100;
}

/// A [`DeviceWorkload`] with its arguments set.
pub trait Launch: Send {
    /// Queues a run on a queue of the workload's own domain, without waiting for it.
    fn enqueue(&mut self, queue: &mut dyn Queue, id: WorkloadId) -> Result<()>;
}

/// One kernel's run, by the device's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelTiming {
    /// The workload that queued it.
    pub workload: WorkloadId,
    /// The kernel's name.
    pub kernel: String,
    /// When it was queued, in nanoseconds.
    pub queued_ns: u64,
    /// When it started.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The work-items in each dimension.
    pub global_size: [usize; 3],
    /// The work-group's size in each dimension.
    pub local_size: [usize; 3],
}
