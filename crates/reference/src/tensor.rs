//! A layer's tensors, which are read and written as [`WideNumber`]s whatever type they are stored in.
//!
//! Offsets count elements in row-major order, not bytes.

use bytemuck::Pod;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{Result, Shape, TensorInfo};

use crate::memory::try_zeros;
use crate::number::WideNumber;
use crate::walk::StridedRun;

/// A tensor that a layer reads.
#[derive(Clone, Copy)]
pub struct InputTensor<'a> {
    pub info: &'a TensorInfo,
    pub bytes: &'a [u8],
    /// Present if the tensor is quantized with a single scale. Reading it as `f64` then dequantizes.
    pub quant_params: Option<QuantParams>,
}

impl<'a> InputTensor<'a> {
    pub fn new(info: &'a TensorInfo, bytes: &'a [u8]) -> Self {
        Self { info, bytes, quant_params: QuantParams::of(info) }
    }

    pub fn shape(&self) -> &'a Shape {
        self.info.shape()
    }

    /// The elements as they are stored, without conversion.
    pub fn stored<T: Pod>(&self) -> &'a [T] {
        // An empty buffer need not be aligned, and the cast would panic on it.
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) }
    }

    /// The bytes of `count` consecutive elements, for layers that copy them whatever their type.
    pub fn bytes_at(&self, start: usize, count: usize) -> &'a [u8] {
        let size = self.info.dtype().size();
        &self.bytes[start * size..][..count * size]
    }

    /// Fills `numbers` with the consecutive elements from `start` on.
    pub fn read<N: WideNumber>(&self, start: usize, numbers: &mut [N]) {
        N::load(self, StridedRun::contiguous(start), numbers);
    }

    /// Every element, widened.
    pub fn read_all<N: WideNumber>(&self) -> Result<Vec<N>> {
        let mut numbers = try_zeros(self.info.elements())?;
        self.read(0, &mut numbers);
        Ok(numbers)
    }
}

/// A tensor that a layer writes. It holds arbitrary bytes at first.
pub struct OutputTensor<'a> {
    pub info: &'a TensorInfo,
    pub bytes: &'a mut [u8],
    /// Present if the tensor is quantized with a single scale. Writing `f64` to it then quantizes.
    pub quant_params: Option<QuantParams>,
}

impl<'a> OutputTensor<'a> {
    pub fn new(info: &'a TensorInfo, bytes: &'a mut [u8]) -> Self {
        Self { info, bytes, quant_params: QuantParams::of(info) }
    }

    pub fn shape(&self) -> &'a Shape {
        self.info.shape()
    }

    /// The elements as they are stored, without conversion.
    pub fn stored<T: Pod>(&mut self) -> &mut [T] {
        if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) }
    }

    /// The bytes of `count` consecutive elements, for layers that copy them whatever their type.
    pub fn bytes_at(&mut self, start: usize, count: usize) -> &mut [u8] {
        let size = self.info.dtype().size();
        &mut self.bytes[start * size..][..count * size]
    }

    /// Narrows `numbers` into the consecutive elements from `start` on.
    pub fn write<N: WideNumber>(&mut self, start: usize, numbers: &[N]) {
        N::store(self, start, numbers);
    }

    /// A view for reading back what has been written so far.
    pub fn as_input(&self) -> InputTensor<'_> {
        InputTensor { info: self.info, bytes: self.bytes, quant_params: self.quant_params }
    }
}
