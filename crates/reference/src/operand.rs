//! A layer's tensors, read and written as [`Number`]s whatever type they are stored in.

use bytemuck::{Pod, Zeroable};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{Error, Result, Shape, TensorInfo};

use crate::number::Number;
use crate::walk::Run;

/// A tensor that a layer reads.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub info: &'a TensorInfo,
    pub bytes: &'a [u8],
    /// Present if the tensor is quantized with a single scale.
    pub grid: Option<QuantParams>,
}

impl<'a> Input<'a> {
    pub fn new(info: &'a TensorInfo, bytes: &'a [u8]) -> Self {
        Self { info, bytes, grid: QuantParams::of(info) }
    }

    pub fn shape(&self) -> &'a Shape {
        self.info.shape()
    }

    /// The elements as they are stored.
    pub fn stored<T: Pod>(&self) -> &'a [T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) }
    }

    /// Every element.
    pub fn numbers<N: Number>(&self) -> Result<Vec<N>> {
        let mut numbers = zeros(self.info.elements())?;
        N::load(self, Run::from(0), &mut numbers);
        Ok(numbers)
    }
}

/// A tensor that a layer writes.
pub struct Output<'a> {
    pub info: &'a TensorInfo,
    pub bytes: &'a mut [u8],
    /// Present if the tensor is quantized with a single scale.
    pub grid: Option<QuantParams>,
}

impl<'a> Output<'a> {
    pub fn new(info: &'a TensorInfo, bytes: &'a mut [u8]) -> Self {
        Self { info, bytes, grid: QuantParams::of(info) }
    }

    pub fn shape(&self) -> &'a Shape {
        self.info.shape()
    }

    /// The elements as they are stored.
    pub fn stored<T: Pod>(&mut self) -> &mut [T] {
        if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) }
    }

    /// Narrows numbers into neighbouring elements.
    pub fn write<N: Number>(&mut self, start: usize, numbers: &[N]) {
        N::store(self, start, numbers);
    }

    /// What has been written so far.
    pub fn as_input(&self) -> Input<'_> {
        Input { info: self.info, bytes: self.bytes, grid: self.grid }
    }
}

/// Collects as many items as a model decides.
pub fn listed<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let (mut list, mut items) = (Vec::new(), items.into_iter());
    while let Some(item) = items.next() {
        if list.len() == list.capacity() {
            let more = items.size_hint().0.saturating_add(1);
            let bytes = more.saturating_add(list.len()).saturating_mul(size_of::<T>());
            list.try_reserve(more).map_err(|_| Error::OutOfMemory(bytes))?;
        }
        list.push(item);
    }
    Ok(list)
}

/// Working memory whose size a model decides.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len)
        .map_err(|()| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))
}
