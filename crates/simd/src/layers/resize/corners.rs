//! Bilinear interpolation straight from the four pixels around each output.
//!
//! It has no use for vectors, but touches no other pixel. That wins for an image of few channels that shrinks a lot.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::resample::Tap;

use super::AxisTaps;
use super::separable::{Resampler, in_pairs};
use crate::layers::workload::OutputRegion;

/// The most channels that have a loop.
const MAX_CHANNELS: usize = 4;

pub(super) struct Corners {
    /// The two taps of each output pixel along the width.
    columns: Vec<[Tap; 2]>,
    /// What each byte stands for, if the input holds bytes.
    byte_values: Option<Box<[f32; 256]>>,
}

impl Corners {
    /// Whether the input is `f32` or bytes, and each output has one or two taps along both axes.
    pub fn can_do(resampler: &Resampler) -> bool {
        let has_pairs = |axis: &Option<AxisTaps>| {
            axis.as_ref()
                .is_some_and(|axis| (0..axis.output_len).all(|at| matches!(axis.taps.of(at).len(), 1 | 2)))
        };
        let encoding = resampler.input.encoding;
        (encoding == Encoding::F32 || encoding.size() == 1)
            && resampler.channels <= MAX_CHANNELS
            && has_pairs(&resampler.width)
            && has_pairs(&resampler.height)
    }

    pub fn new(resampler: &Resampler) -> Self {
        let pairs =
            |axis: &AxisTaps| (0..axis.output_len).flat_map(|at| in_pairs(axis.taps.of(at))).collect();
        let encoding = resampler.input.encoding;
        let byte_values = (encoding.size() == 1).then(|| {
            let (bytes, mut values) =
                (std::array::from_fn::<_, 256, _>(|byte| byte as u8), Box::new([0.0; 256]));
            convert(resampler.isa, encoding, &bytes, Encoding::F32, cast_slice_mut(&mut values[..]));
            values
        });
        Self { columns: resampler.width.as_ref().map_or(Vec::new(), pairs), byte_values }
    }

    /// The scratch holds an output row before its conversion.
    pub fn fill_region(&self, resampler: &Resampler, input: &[u8], mut region: OutputRegion<'_>) {
        let Resampler { isa, channels, input: stored, output, .. } = *resampler;
        let Some(height) = &resampler.height else { return };
        for index in 0..region.bytes.rows() {
            let (image_top, taps) = height.taps_in_batch(region.first_row + index);
            let Some(taps) = in_pairs(taps).next() else { continue };
            let rows = taps.map(|tap| stored.bytes(input, image_top + tap.index as usize));
            let weights = taps.map(|tap| tap.weight);
            output.write(isa, cast_slice_mut(region.scratch), region.bytes.row(index), |to| {
                match &self.byte_values {
                    Some(values) => self.blend(channels, rows, weights, |byte| values[usize::from(byte)], to),
                    None => self.blend(channels, rows.map(cast_slice), weights, |float| float, to),
                }
            });
        }
    }

    /// Makes an output row from two weighted input rows, whose elements stand for their `value`.
    fn blend<T: Copy>(
        &self,
        channels: usize,
        rows: [&[T]; 2],
        weights: [f32; 2],
        value: impl Fn(T) -> f32,
        to: &mut [f32],
    ) {
        match channels {
            1 => self.blend_pixels::<T, 1>(rows, weights, value, to),
            2 => self.blend_pixels::<T, 2>(rows, weights, value, to),
            3 => self.blend_pixels::<T, 3>(rows, weights, value, to),
            _ => self.blend_pixels::<T, MAX_CHANNELS>(rows, weights, value, to),
        }
    }

    fn blend_pixels<T: Copy, const CHANNELS: usize>(
        &self,
        [upper, lower]: [&[T]; 2],
        [upper_weight, lower_weight]: [f32; 2],
        value: impl Fn(T) -> f32,
        to: &mut [f32],
    ) {
        let upper = upper.as_chunks::<CHANNELS>().0;
        // With one length, one check of an index serves both rows.
        let lower = &lower.as_chunks::<CHANNELS>().0[..upper.len()];
        for (to, &[left, right]) in to.as_chunks_mut::<CHANNELS>().0.iter_mut().zip(&self.columns) {
            let along = |row: &[[T; CHANNELS]], channel: usize| {
                left.weight * value(row[left.index as usize][channel])
                    + right.weight * value(row[right.index as usize][channel])
            };
            for (channel, to) in to.iter_mut().enumerate() {
                *to = upper_weight * along(upper, channel) + lower_weight * along(lower, channel);
            }
        }
    }
}
