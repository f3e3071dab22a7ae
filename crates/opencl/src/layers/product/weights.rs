//! Constant weights, packed on the host and uploaded once. Plans share them through their `WeightStore`s.
//!
//! ```text
//! in rows, for gemm.cl               [matrix][column][tap][input channel, padded to whole chunks]
//! in panels, for gemm_registers.cl   [column / 16][chunk][column % 4][column / 4 % 4], of whole chunks
//! by tap, for depthwise.cl           [tap][output channel]
//! ```
//!
//! In a panel, what four neighbouring work-items load at the same moment is one cache line of 64 bytes: each has
//! four neighbouring columns, and loads a chunk of one after another. The columns are counted through all matrices.
//!
//! Quantized weights are always signed on the device, so that kernels need no variants for `u8`. Subtracting 128
//! from both a `u8` weight and its zero point leaves their difference as it is.

use std::sync::Arc;

use inferrite_core::{AlignedBytes, Constant, DataType, Result, with_element};

use super::ProductChain;
use super::problem::{CHUNK_BYTES, OperandRows, ProductKind};
use crate::codegen::BufferRef;
use crate::driver::Buffer;

/// What is subtracted from a `u8` to bring it into the range of `i8`.
const U8_TO_I8_SHIFT: i32 = 128;

/// The columns in a panel.
const PANEL_COLUMNS: usize = 16;

/// What is made from a constant. It is part of the key in the `WeightStore`.
#[derive(Clone, Copy)]
enum WeightForm {
    Rows,
    Panels,
    Sums,
    ByTap,
}

/// A buffer on the device and its size in bytes, as `WeightStore::get_or_pack` takes them.
type SizedBuffer = (Buffer, usize);

impl ProductChain<'_> {
    /// Whether [`Self::packed_weights`] are in panels.
    pub(super) fn has_weights_in_panels(self) -> bool {
        /// The columns of the widest tile, which must not straddle two panels.
        const TILE_COLUMNS: usize = 8;

        let columns = self.problem.columns;
        let all_columns = self.problem.weight_channels.elements();
        !self.chain.device().has_own_local_memory
            && self.weights().constant.is_some()
            // Fewer would be mostly padding.
            && all_columns >= PANEL_COLUMNS
            && (all_columns == columns || columns.is_multiple_of(TILE_COLUMNS))
    }

    /// The weights as whole chunks, in rows or in panels.
    pub(super) fn packed_weights(self, weights: &Constant) -> Result<BufferRef> {
        let OperandRows { matrices, rows, len, transposed } = self.problem.weights;
        let padded_len = len.next_multiple_of(self.problem.terms_per_chunk());
        let dtype = weights.info().dtype();
        let form = if self.has_weights_in_panels() { WeightForm::Panels } else { WeightForm::Rows };
        let upload = |rows: &[u8]| match form {
            WeightForm::Panels => self.upload(&rows_to_panels(rows, self.problem.depth())?),
            _ => self.upload(rows),
        };
        self.get_or_pack(weights, form, |bytes| {
            let is_packed_already = !transposed && padded_len == len && dtype != DataType::U8;
            if is_packed_already {
                return upload(bytes);
            }
            let packed_matrix_bytes = rows * padded_len * dtype.size();
            let mut packed = AlignedBytes::zeroed(matrices * packed_matrix_bytes)?;
            for (from, to) in
                bytes.chunks(rows * len * dtype.size()).zip(packed.chunks_mut(packed_matrix_bytes))
            {
                with_element!(dtype, T => {
                    let copy = if transposed { transpose_into_rows::<T> } else { copy_into_rows::<T> };
                    copy(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to), rows);
                });
            }
            if self.problem.kind != ProductKind::Float {
                self.make_signed_and_pad(&mut packed, padded_len);
            }
            upload(&packed)
        })
    }

    /// Makes packed quantized weights signed, and fills each row's padding with its zero point. The padding then
    /// stands for zero, so whatever the input has there drops out of the sum.
    fn make_signed_and_pad(self, packed: &mut [u8], padded_len: usize) {
        // Flipping the top bit of a `u8` subtracts 128.
        let flip = if self.weights().info.dtype() == DataType::U8 { 0x80 } else { 0 };
        let channels = packed.chunks_mut(self.problem.taps * padded_len);
        for (channel, zero_point) in channels.zip(self.signed_zero_points()) {
            for row in channel.chunks_mut(padded_len) {
                let (weights, padding) = row.split_at_mut(self.problem.weights.len);
                weights.iter_mut().for_each(|byte| *byte ^= flip);
                padding.fill(zero_point as u8);
            }
        }
    }

    /// The zero point of each output channel of each matrix, once the weights are signed.
    pub(super) fn signed_zero_points(self) -> Vec<i32> {
        let info = self.weights().info;
        let channels = self.problem.groups * self.problem.columns;
        let shift = if info.dtype() == DataType::U8 { U8_TO_I8_SHIFT } else { 0 };
        let zero_point =
            |index| info.quantization().map_or(0, |weights| weights.zero_point(index % channels) - shift);
        (0..self.problem.weight_channels.elements()).map(zero_point).collect()
    }

    /// For each output channel of each matrix, the sum of its quantized weights' distances from the zero point.
    pub(super) fn weight_sums(self, weights: &Constant) -> Result<BufferRef> {
        let dtype = weights.info().dtype();
        let columns = self.problem.columns;
        let weights_per_channel = self.problem.taps * self.problem.weights.len;
        self.get_or_pack(weights, WeightForm::Sums, |bytes| {
            let mut sums = Vec::new();
            for (channel, zero_point) in self.signed_zero_points().into_iter().enumerate() {
                let (start, stride) = if self.problem.weights.transposed {
                    let matrix_start = channel / columns * columns * weights_per_channel;
                    (matrix_start + channel % columns, columns)
                } else {
                    (channel * weights_per_channel, 1)
                };
                let of_channel = bytes[start..].iter().step_by(stride).take(weights_per_channel);
                sums.push(
                    of_channel.fold(0i32, |sum, &byte| sum.wrapping_add(signed(byte, dtype) - zero_point)),
                );
            }
            self.upload(bytemuck::cast_slice(&sums))
        })
    }

    /// The filter for `depthwise.cl`. Floats stay as they are, and quantized weights become `i16` distances from
    /// their zero points.
    pub(super) fn weights_by_tap(self, weights: &Constant) -> Result<BufferRef> {
        let dtype = weights.info().dtype();
        self.get_or_pack(weights, WeightForm::ByTap, |bytes| {
            if self.problem.kind == ProductKind::Float {
                return self.upload_by_tap(bytes, dtype);
            }
            let zero_points = self.signed_zero_points();
            let center =
                |(index, &byte)| (signed(byte, dtype) - zero_points[index / self.problem.taps]) as i16;
            let centered: Vec<i16> = bytes.iter().enumerate().map(center).collect();
            self.upload_by_tap(bytemuck::cast_slice(&centered), DataType::I16)
        })
    }

    /// Uploads a filter that is `[channel][tap]` as `[tap][channel]`.
    fn upload_by_tap(self, filter: &[u8], dtype: DataType) -> Result<SizedBuffer> {
        let mut packed = AlignedBytes::zeroed(filter.len())?;
        with_element!(dtype, T => {
            let to = bytemuck::cast_slice_mut(&mut packed);
            transpose_into_rows::<T>(bytemuck::cast_slice(filter), to, self.problem.taps);
        });
        self.upload(&packed)
    }

    fn upload(self, bytes: &[u8]) -> Result<SizedBuffer> {
        Ok((self.chain.context.driver().upload_constant(bytes)?, bytes.len()))
    }

    /// A form of the weights on the device: the one that another layer or plan has, or else what `pack` makes of
    /// their bytes.
    fn get_or_pack(
        self,
        weights: &Constant,
        form: WeightForm,
        pack: impl FnOnce(&[u8]) -> Result<SizedBuffer>,
    ) -> Result<BufferRef> {
        // A buffer serves only the OpenCL context that made it, for which the open device's address stands.
        let device = Arc::as_ptr(self.chain.context.driver()).addr() as u64;
        let format = [device, form as u64, self.problem.weights.transposed.into(), self.problem.taps as u64];
        let buffer =
            self.chain.weights.get_or_pack([weights.id()], &format, || pack(weights.read()?.bytes()))?;
        Ok(BufferRef::Uploaded(buffer))
    }
}

/// A quantized weight of this type, moved into the range of `i8`.
fn signed(byte: u8, dtype: DataType) -> i32 {
    if dtype == DataType::U8 { i32::from(byte) - U8_TO_I8_SHIFT } else { (byte as i8).into() }
}

/// Weights in panels, from those that have a row of `depth` chunks for each column. Zeros fill the last panel.
fn rows_to_panels(rows: &[u8], depth: usize) -> Result<AlignedBytes> {
    let (chunks, _) = rows.as_chunks::<CHUNK_BYTES>();
    let panel_len = PANEL_COLUMNS * depth;
    let mut panels = AlignedBytes::zeroed(chunks.len().next_multiple_of(panel_len) * CHUNK_BYTES)?;
    for (from, to) in chunks.chunks(panel_len).zip(panels.as_chunks_mut().0.chunks_mut(panel_len)) {
        for (column, row) in from.chunks(depth).enumerate() {
            let places = to[column % 4 * 4 + column / 4..].iter_mut().step_by(PANEL_COLUMNS);
            places.zip(row).for_each(|(to, &from)| *to = from);
        }
    }
    Ok(panels)
}

/// Copies each of the `rows` rows of `from` to the start of that row in `to`, whose rows may be longer.
fn copy_into_rows<T: Copy>(from: &[T], to: &mut [T], rows: usize) {
    let len = from.len() / rows;
    for (to, from) in to.chunks_mut(to.len() / rows).zip(from.chunks(len)) {
        to[..len].copy_from_slice(from);
    }
}

/// Like [`copy_into_rows`], where `from` is transposed: it has `rows` columns.
fn transpose_into_rows<T: Copy>(from: &[T], to: &mut [T], rows: usize) {
    /// This many rows of `from` are handled together, so that they stay in the cache.
    const BLOCK: usize = 32;

    let padded_len = to.len() / rows;
    for (index, block) in from.chunks(BLOCK * rows).enumerate() {
        for (row, to) in to.chunks_mut(padded_len).enumerate() {
            let column_of_block = block[row..].iter().step_by(rows);
            to[index * BLOCK..].iter_mut().zip(column_of_block).for_each(|(to, &from)| *to = from);
        }
    }
}
