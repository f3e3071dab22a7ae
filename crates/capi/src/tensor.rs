//! Tensors as C describes them, and their conversions to and from Rust's.

use std::ffi::c_void;

use inferrite::{DataType, Dim, Port, Shape, Tensor, TensorInfo, TensorMut, TensorView};

use crate::pointers::{slice, slice_mut};
use crate::status::{Failure, Result};

/// The most dimensions that a tensor can have.
pub const INFERRITE_MAX_RANK: usize = 8;
const _: () = assert!(INFERRITE_MAX_RANK == Shape::MAX_RANK);

/// How one element is stored. The numbers are ONNX's.
#[repr(C)]
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each variant is named after its Rust type")]
pub enum InferriteType {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    Bool = 9,
    F16 = 10,
    F64 = 11,
    U32 = 12,
    U64 = 13,
    Bf16 = 16,
}

/// A type and a shape.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InferriteInfo {
    /// An InferriteType.
    pub dtype: i32,
    /// The number of dimensions: how many of `dims` are used.
    pub rank: i32,
    /// The size of each dimension, outermost first.
    pub dims: [i64; INFERRITE_MAX_RANK],
}

/// A tensor to be read. Quantized values are given as they are stored.
#[repr(C)]
pub struct InferriteTensor {
    /// Its type and shape.
    pub info: InferriteInfo,
    /// Its elements: dense, row-major and aligned for their type.
    pub data: *const c_void,
    /// The number of bytes at `data`.
    pub size: usize,
}

/// A tensor to be written.
#[repr(C)]
pub struct InferriteTensorMut {
    /// Its type and shape.
    pub info: InferriteInfo,
    /// Room for its elements, aligned for their type and overlapping no other tensor of the run.
    pub data: *mut c_void,
    /// The number of bytes at `data`.
    pub size: usize,
}

/// The bytes that a tensor takes, or 0 if its type or shape is unknown, dynamic or invalid.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_info_size(info: Option<&InferriteInfo>) -> usize {
    info.and_then(|info| info.to_rust().ok()).map_or(0, |info| info.byte_len())
}

/// The `dtype` of a port whose type the model does not declare.
const UNKNOWN_TYPE: i32 = 0;
/// The `rank` of a port whose shape the model does not declare.
const UNKNOWN_RANK: i32 = -1;
/// A dimension of a port whose size the caller chooses.
const DYNAMIC: i64 = -1;

fn type_number(dtype: DataType) -> i32 {
    let c_type = match dtype {
        DataType::F32 => InferriteType::F32,
        DataType::F16 => InferriteType::F16,
        DataType::BF16 => InferriteType::Bf16,
        DataType::F64 => InferriteType::F64,
        DataType::I8 => InferriteType::I8,
        DataType::U8 => InferriteType::U8,
        DataType::I16 => InferriteType::I16,
        DataType::U16 => InferriteType::U16,
        DataType::I32 => InferriteType::I32,
        DataType::U32 => InferriteType::U32,
        DataType::I64 => InferriteType::I64,
        DataType::U64 => InferriteType::U64,
        DataType::Bool => InferriteType::Bool,
    };
    c_type as i32
}

impl InferriteInfo {
    fn new(dtype: i32, sizes: impl Iterator<Item = i64>) -> Self {
        let mut info = Self { dtype, rank: 0, dims: [0; INFERRITE_MAX_RANK] };
        for (dim, size) in info.dims.iter_mut().zip(sizes) {
            *dim = size;
            info.rank += 1;
        }
        info
    }

    pub(crate) fn of(info: &TensorInfo) -> Self {
        Self::new(type_number(info.dtype()), info.shape().iter().map(|&size| size as i64))
    }

    /// What a model declares about an input or output.
    pub(crate) fn declared(port: &Port) -> Self {
        let dtype = port.element.as_ref().map_or(UNKNOWN_TYPE, |element| type_number(element.dtype));
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size as i64 } else { DYNAMIC };
        match &port.dims {
            Some(dims) => Self::new(dtype, dims.iter().map(size)),
            None => Self { dtype, rank: UNKNOWN_RANK, dims: [0; INFERRITE_MAX_RANK] },
        }
    }

    /// Checks what the caller has filled in.
    pub(crate) fn to_rust(self) -> Result<TensorInfo> {
        let Some(dtype) = DataType::ALL.into_iter().find(|&dtype| type_number(dtype) == self.dtype) else {
            return Err(Failure::tensor(format!("{} is no InferriteType", self.dtype)));
        };
        let Some(dims) = usize::try_from(self.rank).ok().and_then(|rank| self.dims.get(..rank)) else {
            return Err(Failure::tensor(format!("the rank cannot be {}", self.rank)));
        };
        if dims.iter().any(|&size| usize::try_from(size).is_err()) {
            let message =
                format!("the shape {dims:?} has a dimension that is still dynamic, or out of range");
            return Err(Failure::tensor(message));
        }
        // No buffer has more elements than can be addressed, so here that is a mistake and not a limit.
        let shape = Shape::collect(dims.iter().map(|&size| size as usize));
        Ok(TensorInfo::plain(dtype, shape.map_err(|error| Failure::tensor(error.to_string()))?))
    }

    /// Like [`Self::to_rust`], and checks the size of the caller's buffer before a slice is made of it.
    pub(crate) fn to_rust_for_buffer(self, size: usize) -> Result<TensorInfo> {
        let info = self.to_rust()?;
        if info.byte_len() != size {
            return Err(inferrite::core::Error::ByteLength { info: info.into(), found: size }.into());
        }
        Ok(info)
    }
}

impl InferriteTensor {
    /// Points to a tensor, which must outlive every use of the result.
    pub(crate) fn of(tensor: &Tensor) -> Self {
        let info = InferriteInfo::of(tensor.info());
        Self { info, data: tensor.bytes().as_ptr().cast(), size: tensor.bytes().len() }
    }

    /// # Safety
    /// `data` is null, or has `size` bytes that do not change while the view lives.
    pub(crate) unsafe fn view(&self) -> Result<TensorView<'_>> {
        let info = self.info.to_rust_for_buffer(self.size)?;
        // SAFETY: the caller vouches for it.
        let bytes = unsafe { slice(self.data.cast(), self.size, "data") }?;
        Ok(TensorView::from_bytes(info, bytes)?)
    }
}

impl InferriteTensorMut {
    /// # Safety
    /// `data` is null, or has `size` bytes that nothing else uses during `'a`.
    pub(crate) unsafe fn view<'a>(&self) -> Result<TensorMut<'a>> {
        let info = self.info.to_rust_for_buffer(self.size)?;
        // SAFETY: the caller vouches for it.
        let bytes = unsafe { slice_mut(self.data.cast(), self.size, "data") }?;
        Ok(TensorMut::from_bytes(info, bytes)?)
    }
}
