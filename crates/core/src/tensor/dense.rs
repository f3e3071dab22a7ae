//! Tensors with contents, owned or borrowed: what callers give to a run and get from it.
//!
//! Each checks at construction that its bytes have the right length and alignment, so typed views cannot fail later.

use crate::{
    AlignedBytes, DataType, Element, Error, ErrorKind, Result, Shape, TensorInfo, ensure, with_element,
};

/// A tensor that owns its contents.
#[derive(Clone, Debug)]
pub struct Tensor {
    info: TensorInfo,
    bytes: AlignedBytes,
}

/// A borrowed tensor.
#[derive(Clone, Debug)]
pub struct TensorView<'a> {
    info: TensorInfo,
    bytes: &'a [u8],
}

/// A borrowed tensor that can be written.
#[derive(Debug)]
pub struct TensorMut<'a> {
    info: TensorInfo,
    bytes: &'a mut [u8],
}

impl Tensor {
    /// A tensor whose stored values are all zero.
    pub fn zeros(info: TensorInfo) -> Result<Self> {
        Ok(Self { bytes: AlignedBytes::zeroed(info.byte_len())?, info })
    }

    /// Copies row-major values.
    pub fn from_slice<T: Element>(dims: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, dims)?, bytemuck::cast_slice(values))
    }

    /// Copies row-major truth values.
    pub fn from_bools(dims: &[usize], values: &[bool]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(DataType::Bool, dims)?, bytemuck::cast_slice(values))
    }

    /// Copies stored values, in the machine's byte order and of any alignment.
    pub fn from_bytes(info: TensorInfo, bytes: &[u8]) -> Result<Self> {
        check_length(&info, bytes)?;
        let mut tensor = Self::zeros(info)?;
        tensor.bytes.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// Converts a number for each element to the stored type, as [`Element::from_f64`] does.
    pub fn from_fn(info: TensorInfo, mut stored: impl FnMut(usize) -> f64) -> Result<Self> {
        let mut tensor = Self::zeros(info)?;
        with_element!(tensor.info.dtype(), T => {
            for (index, slot) in tensor.values_mut::<T>()?.iter_mut().enumerate() {
                *slot = T::from_f64(stored(index));
            }
        });
        Ok(tensor)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        let info = TensorInfo::plain(T::DATA_TYPE, Shape::SCALAR);
        Self { info, bytes: AlignedBytes::copy_of(bytemuck::bytes_of(&value)) }
    }

    /// The same bytes under another description, such as a new shape or quantization.
    pub fn reinterpreted(self, info: TensorInfo) -> Result<Self> {
        check_length(&info, &self.bytes)?;
        Ok(Self { info, bytes: self.bytes })
    }

    /// Gives the tensor another type and shape, keeping its memory if that is large enough. The contents are
    /// then unspecified.
    #[inline]
    pub fn reuse(&mut self, info: &TensorInfo) -> Result<()> {
        if self.info == *info { Ok(()) } else { self.change_info(info) }
    }

    fn change_info(&mut self, info: &TensorInfo) -> Result<()> {
        let mut bytes = std::mem::take(self).bytes;
        bytes.reuse(info.byte_len())?;
        *self = Self { info: info.clone(), bytes };
        Ok(())
    }

    /// Joins `tail` on in place, along an axis before which all sizes are 1. On average, that takes time for the
    /// tail alone.
    pub fn append(&mut self, axis: usize, tail: &Self) -> Result<()> {
        let shape = self.info.shape();
        let fits = tail.info.element() == self.info.element()
            && tail.info.shape().with(axis, 0)? == shape.with(axis, 0)?
            && shape[..axis].iter().all(|&size| size == 1);
        ensure!(fits, "{} cannot be appended to {} along axis {axis}", tail.info, self.info);
        let info = self.info.with_shape(&shape.with(axis, shape[axis] + tail.info.shape()[axis])?)?;
        self.bytes.grow(tail.bytes.len())?.copy_from_slice(&tail.bytes);
        self.info = info;
        Ok(())
    }

    /// Lengthens the first axis by one in place, like [`Self::append`]. It gives the bytes of the new slice, which are
    /// arbitrary.
    pub fn add_slice(&mut self) -> Result<&mut [u8]> {
        let shape = self.info.shape();
        shape.check_axis(0)?;
        let info = self.info.with_shape(&shape.with(0, shape[0] + 1)?)?;
        let slice = self.bytes.grow(info.byte_len() - self.info.byte_len())?;
        self.info = info;
        Ok(slice)
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { info: self.info.clone(), bytes: &self.bytes }
    }

    /// Borrows the tensor for writing.
    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut { info: self.info.clone(), bytes: &mut self.bytes }
    }

    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The contents.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The contents, for writing.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The stored values, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.view().values()
    }

    /// The stored values for writing, if they are of type `T`.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        check_type::<T>(&self.info)?;
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(&mut self.bytes) })
    }

    pub(super) fn into_parts(self) -> (TensorInfo, AlignedBytes) {
        (self.info, self.bytes)
    }
}

impl Default for Tensor {
    /// `f32[0]`, which owns no memory.
    fn default() -> Self {
        Self { info: TensorInfo::plain(DataType::F32, Shape::EMPTY), bytes: AlignedBytes::default() }
    }
}

impl PartialEq for Tensor {
    /// Tensors are equal when their descriptions and all their bits are.
    fn eq(&self, other: &Self) -> bool {
        self.info == other.info && *self.bytes == *other.bytes
    }
}

impl<'a> TensorView<'a> {
    /// Borrows row-major values.
    pub fn new<T: Element>(dims: &[usize], values: &'a [T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, dims)?, bytemuck::cast_slice(values))
    }

    /// Borrows bytes that are aligned for the stored type.
    pub fn from_bytes(info: TensorInfo, bytes: &'a [u8]) -> Result<Self> {
        check_layout(&info, bytes)?;
        Ok(Self { info, bytes })
    }

    /// For bytes that have passed [`check_layout`].
    pub(super) fn new_unchecked(info: TensorInfo, bytes: &'a [u8]) -> Self {
        Self { info, bytes }
    }

    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The contents.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The stored values, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        check_type::<T>(&self.info)?;
        Ok(self.typed())
    }

    /// The stored values of any type, as `f64`. Quantization is not applied.
    pub fn to_f64s(&self) -> Vec<f64> {
        with_element!(self.info.dtype(), T => self.typed::<T>().iter().map(|&x| Element::to_f64(x)).collect())
    }

    /// The stored values of an integer or boolean tensor, exactly (`u64` saturates).
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        match self.info.dtype() {
            DataType::I64 => Ok(self.typed().to_vec()),
            DataType::U64 => {
                Ok(self.typed::<u64>().iter().map(|&x| x.try_into().unwrap_or(i64::MAX)).collect())
            }
            dtype if dtype.is_float() => {
                Err(Error::new(ErrorKind::Input, format!("expected integers, found {}", self.info)))
            }
            _ => Ok(self.to_f64s().into_iter().map(|x| x as i64).collect()),
        }
    }

    /// Copies the tensor.
    pub fn to_tensor(&self) -> Tensor {
        Tensor { info: self.info.clone(), bytes: AlignedBytes::copy_of(self.bytes) }
    }

    fn typed<T: Element>(&self) -> &'a [T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) }
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&TensorView<'a>> for TensorView<'a> {
    fn from(view: &Self) -> Self {
        view.clone()
    }
}

impl<'a> TensorMut<'a> {
    /// Borrows row-major values.
    pub fn new<T: Element>(dims: &[usize], values: &'a mut [T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, dims)?, bytemuck::cast_slice_mut(values))
    }

    /// Borrows bytes that are aligned for the stored type.
    pub fn from_bytes(info: TensorInfo, bytes: &'a mut [u8]) -> Result<Self> {
        check_layout(&info, bytes)?;
        Ok(Self { info, bytes })
    }

    /// The type and shape.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The contents.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The stored values, if they are of type `T`.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        check_type::<T>(&self.info)?;
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) })
    }
}

impl<'a> From<&'a mut Tensor> for TensorMut<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.view_mut()
    }
}

pub(super) fn check_length(info: &TensorInfo, bytes: &[u8]) -> Result<()> {
    if bytes.len() == info.byte_len() {
        return Ok(());
    }
    Err(Error::ByteLength { info: Box::new(info.clone()), found: bytes.len() })
}

/// Checks the length and the alignment. An empty buffer may lie anywhere.
pub(super) fn check_layout(info: &TensorInfo, bytes: &[u8]) -> Result<()> {
    check_length(info, bytes)?;
    let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(info.dtype().size());
    if aligned { Ok(()) } else { Err(Error::Misaligned(info.dtype())) }
}

/// Checks that `T` is the stored type. Booleans are read as `u8`.
fn check_type<T: Element>(info: &TensorInfo) -> Result<()> {
    match (T::DATA_TYPE, info.dtype()) {
        (DataType::U8, DataType::Bool) => Ok(()),
        (expected, found) if expected == found => Ok(()),
        (expected, found) => Err(Error::DataType { expected, found }),
    }
}
