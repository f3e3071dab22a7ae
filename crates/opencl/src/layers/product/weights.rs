//! Constant weights, packed on the host once and shared by every plan.

use std::sync::Arc;

use inferrite_core::{AlignedBytes, Constant, ConstantData, DataType, Result, with_element};

use super::Product;
use super::problem::{Rows, Terms};
use crate::codegen::Place;
use crate::driver::Buffer;

/// What is made from a constant.
#[derive(Clone, Copy)]
enum Form {
    Rows,
    Sums,
    Taps,
}

impl Product<'_> {
    /// The weights as contiguous rows of whole chunks. Quantized ones become signed, and are padded with their
    /// [zero points](Self::signed_zero_points), so that whatever pads the input drops out.
    pub(super) fn weights_in_rows(self, weights: &Constant) -> Result<Place> {
        let Rows { matrices, rows, len, transposed } = self.problem.w;
        let pitch = len.next_multiple_of(self.problem.lanes());
        self.shared(weights, Form::Rows, |data| {
            let (bytes, dtype) = (data.bytes(), weights.info().dtype());
            if !transposed && pitch == len && dtype != DataType::U8 {
                return self.upload(bytes);
            }
            let mut packed = AlignedBytes::zeroed(matrices * rows * pitch * dtype.size())?;
            for (from, to) in
                bytes.chunks(rows * len * dtype.size()).zip(packed.chunks_mut(rows * pitch * dtype.size()))
            {
                with_element!(dtype, T => {
                    lay_out::<T>(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to), rows, transposed);
                });
            }
            if self.problem.terms != Terms::Floats {
                let flip = if dtype == DataType::U8 { 0x80 } else { 0 };
                let channels = packed.chunks_mut(self.problem.taps * pitch).zip(self.signed_zero_points());
                for (channel, zero_point) in channels {
                    for row in channel.chunks_mut(pitch) {
                        row[..len].iter_mut().for_each(|byte| *byte ^= flip);
                        row[len..].fill(zero_point as u8);
                    }
                }
            }
            self.upload(&packed)
        })
    }

    /// The zero point of each output channel of each matrix, once the weights are signed.
    pub(super) fn signed_zero_points(self) -> Vec<i32> {
        let (info, channels) = (self.job.head.input(1).info, self.problem.groups * self.problem.columns);
        let shift = if info.dtype() == DataType::U8 { 128 } else { 0 };
        let zero_point =
            |row| info.quantization().map_or(0, |weights| weights.zero_point(row % channels) - shift);
        (0..self.problem.weight_rows.elements()).map(zero_point).collect()
    }

    /// For each output channel of each matrix, the sum of its quantized weights' distances from the zero point.
    pub(super) fn weight_sums(self, weights: &Constant) -> Result<Place> {
        let (depth, columns) = (self.problem.taps * self.problem.w.len, self.problem.columns);
        self.shared(weights, Form::Sums, |data| {
            let sum = |(channel, zero_point): (usize, i32)| {
                let (start, step) = match self.problem.w.transposed {
                    true => (channel / columns * columns * depth + channel % columns, columns),
                    false => (channel * depth, 1),
                };
                let terms = data.bytes()[start..].iter().step_by(step).take(depth);
                terms.fold(0i32, |sum, &byte| sum.wrapping_add(signed(byte, weights) - zero_point))
            };
            let sums: Vec<_> = self.signed_zero_points().into_iter().enumerate().map(sum).collect();
            self.upload(bytemuck::cast_slice(&sums))
        })
    }

    /// A depthwise filter as `[tap][channel]`: floats as they are, and quantized ones as `i16` around zero.
    pub(super) fn weights_by_tap(self, weights: &Constant) -> Result<Place> {
        let taps = self.problem.taps;
        self.shared(weights, Form::Taps, |data| {
            let centered: Vec<_>;
            let (mut bytes, mut dtype) = (data.bytes(), weights.info().dtype());
            if self.problem.terms != Terms::Floats {
                let zero_points = self.signed_zero_points();
                let center = |(index, &byte)| (signed(byte, weights) - zero_points[index / taps]) as i16;
                centered = bytes.iter().enumerate().map(center).collect();
                (bytes, dtype) = (bytemuck::cast_slice(&centered), DataType::I16);
            }
            let mut packed = AlignedBytes::zeroed(bytes.len())?;
            with_element!(dtype, T => {
                lay_out::<T>(bytemuck::cast_slice(bytes), bytemuck::cast_slice_mut(&mut packed), taps, true);
            });
            self.upload(&packed)
        })
    }

    fn upload(self, bytes: &[u8]) -> Result<(Buffer, usize)> {
        Ok((self.job.context.driver().constant(bytes)?, bytes.len()))
    }

    fn shared(
        self,
        weights: &Constant,
        form: Form,
        pack: impl FnOnce(ConstantData) -> Result<(Buffer, usize)>,
    ) -> Result<Place> {
        let device = Arc::as_ptr(self.job.context.driver()).addr();
        let format =
            [device, form as usize, self.problem.w.transposed.into(), self.problem.taps].map(|n| n as u64);
        Ok(Place::Device(self.job.weights.get_or_pack([weights.id()], &format, || pack(weights.read()?))?))
    }
}

/// A quantized weight, moved into the range of `i8`.
fn signed(byte: u8, weights: &Constant) -> i32 {
    if weights.info().dtype() == DataType::U8 { i32::from(byte) - 128 } else { (byte as i8).into() }
}

/// Copies a matrix to the starts of the `rows` rows of `to`.
fn lay_out<T: Copy>(from: &[T], to: &mut [T], rows: usize, transposed: bool) {
    /// This many rows of a transposed matrix are read at once, so that they stay in the cache.
    const BLOCK: usize = 32;

    let (len, pitch) = (from.len() / rows, to.len() / rows);
    if !transposed {
        to.chunks_mut(pitch).zip(from.chunks(len)).for_each(|(to, from)| to[..len].copy_from_slice(from));
        return;
    }
    for (block, first) in from.chunks(BLOCK * rows).zip((0..).step_by(BLOCK)) {
        for (row, to) in to.chunks_mut(pitch).enumerate() {
            to[first..].iter_mut().zip(block[row..].iter().step_by(rows)).for_each(|(to, &from)| *to = from);
        }
    }
}
