use std::ffi::c_void;

use inferrite::{DataType, Dim, Port, Shape, Tensor, TensorInfo, TensorMut, TensorView};

use crate::pointers::{required, slice};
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
    /// How many of `dims` count.
    pub rank: i32,
    /// The extents, outermost first.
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

/// The bytes that a tensor takes, or 0 if its type or shape is open or invalid.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_info_size(info: Option<&InferriteInfo>) -> usize {
    info.and_then(|info| info.resolve().ok()).map_or(0, |info| info.byte_len())
}

fn number(dtype: DataType) -> i32 {
    (match dtype {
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
    }) as i32
}

impl InferriteInfo {
    fn new(dtype: Option<DataType>, extents: Option<impl Iterator<Item = i64>>) -> Self {
        let mut dims = [0; INFERRITE_MAX_RANK];
        let rank = extents.map_or(-1, |extents| {
            dims.iter_mut().zip(extents).fold(0, |rank, (dim, extent)| {
                *dim = extent;
                rank + 1
            })
        });
        Self { dtype: dtype.map_or(0, number), rank, dims }
    }

    pub(crate) fn declared(Port { element, dims, .. }: &Port) -> Self {
        let extent = |dim: &Dim| if let Dim::Fixed(extent) = dim { *extent as i64 } else { -1 };
        Self::new(
            element.as_ref().map(|element| element.dtype),
            dims.as_ref().map(|dims| dims.iter().map(extent)),
        )
    }

    fn resolve(&self) -> Result<TensorInfo> {
        let Self { dtype, rank, dims } = self;
        let known = DataType::ALL.into_iter().find(|&known| number(known) == *dtype);
        let dtype = known.ok_or_else(|| Failure::tensor(format!("{dtype} is no InferriteType")))?;
        let dims = usize::try_from(*rank).ok().and_then(|rank| dims.get(..rank));
        let dims = dims.ok_or_else(|| Failure::tensor(format!("the rank cannot be {rank}")))?;
        if dims.iter().any(|&extent| usize::try_from(extent).is_err()) {
            return Err(Failure::tensor(format!(
                "the shape {dims:?} has an extent that is open or out of range"
            )));
        }
        Ok(TensorInfo::plain(dtype, Shape::collect(dims.iter().map(|&extent| extent as usize))?))
    }

    /// Checks a size before any slice is made with it.
    fn resolve_for(&self, size: usize) -> Result<TensorInfo> {
        let info = self.resolve()?;
        if info.byte_len() != size {
            return Err(inferrite::core::Error::ByteLength { info: info.into(), found: size }.into());
        }
        Ok(info)
    }
}

impl InferriteTensor {
    pub(crate) fn of(tensor: &Tensor) -> Self {
        let (info, bytes) = (tensor.info(), tensor.bytes());
        let info =
            InferriteInfo::new(Some(info.dtype()), Some(info.shape().iter().map(|&extent| extent as i64)));
        Self { info, data: bytes.as_ptr().cast(), size: bytes.len() }
    }

    /// # Safety
    /// `data` is null, or has `size` bytes that do not change while the view lives.
    pub(crate) unsafe fn view(&self) -> Result<TensorView<'_>> {
        let info = self.info.resolve_for(self.size)?;
        // SAFETY: the caller vouches for it.
        Ok(TensorView::from_bytes(info, unsafe { slice(self.data.cast(), self.size, "data") }?)?)
    }
}

impl InferriteTensorMut {
    /// # Safety
    /// `data` is null, or has `size` bytes that nothing else uses during `'a`.
    pub(crate) unsafe fn view<'a>(&self) -> Result<TensorMut<'a>> {
        let info = self.info.resolve_for(self.size)?;
        if self.size == 0 {
            return Ok(TensorMut::from_bytes(info, &mut [])?);
        }
        let data = required(std::ptr::NonNull::new(self.data), "data")?;
        // SAFETY: it is not null, and the caller vouches for the rest.
        Ok(TensorMut::from_bytes(info, unsafe {
            std::slice::from_raw_parts_mut(data.as_ptr().cast(), self.size)
        })?)
    }
}
