//! Tensors in a device's memory, and what [`Runner::start`](crate::Runner::start) takes and gives.

use inferrite_core::backend::Region;
use inferrite_core::{Error as CoreError, ErrorKind, Tensor, TensorInfo, TensorView};

use crate::error::Result;

/// A dense, row-major tensor in device memory of your own, such as an OpenCL buffer. Clones share that memory.
#[derive(Clone, Debug)]
pub struct DeviceTensor {
    info: TensorInfo,
    region: Region,
}

impl DeviceTensor {
    /// The tensor at the start of a region, which may be larger. Quantized values are as they are stored.
    pub fn new(info: TensorInfo, region: Region) -> Result<Self> {
        let len = info.byte_len();
        if len > region.len {
            let message = format!("{info} takes {len} bytes, but the buffer has room for {}", region.len);
            return Err(CoreError::new(ErrorKind::Input, message).into());
        }
        Ok(Self { info, region: Region { len, ..region } })
    }

    /// Its type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The bytes that it takes.
    pub fn region(&self) -> &Region {
        &self.region
    }
}

/// An input of [`Runner::start`](crate::Runner::start).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// It is read before `start` returns.
    Host(TensorView<'a>),
    /// It is read in the order of the device's queue.
    Device(&'a DeviceTensor),
}

/// Where [`Runner::start`](crate::Runner::start) puts an output.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// It replaces this tensor, whatever its type and shape, before `start` returns. So that waits for it.
    Host(&'a mut Tensor),
    /// It is written in the order of the device's queue. The tensor must have the output's type and shape.
    Device(&'a DeviceTensor),
}

impl Input<'_> {
    pub(crate) fn info(&self) -> &TensorInfo {
        match self {
            Self::Host(tensor) => tensor.info(),
            Self::Device(tensor) => tensor.info(),
        }
    }
}
