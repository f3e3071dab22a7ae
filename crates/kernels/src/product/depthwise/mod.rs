//! One output line of a depthwise convolution.
//!
//! Channels do not mix here, so each lane is a channel, and `Instruction::dot` multiplies a vector of input by a
//! vector of weights. Both are made of [`Word`]s: an `f32`, the `f16` of two channels, or the integers of two or
//! four input lines that the caller has [interleaved](super::interleave_quads), so that one instruction covers a
//! column of the filter.
//!
//! A tile is up to eight neighbouring output pixels of one vector of channels. Each input pixel is loaded once, and
//! goes into every sum whose window holds it:
//!
//! ```text
//! input pixel    0   1   2   3   4  ...  9       one line, 3 taps, stride 1
//! sum 0          w0  w1  w2
//! sum 1              w0  w1  w2
//! sum 2                  w0  w1  w2
//! ...                    ^ one load, three `dot`s
//! ```
//!
//! Weights are packed as `[vector of channels][weight row][tap][lane]`. This file checks the buffers, and `tile`
//! has the loops. On Arm, most filters of bytes take the kernel in `direct` instead. `pixels` is for very short lines.

#![allow(
    unsafe_code,
    reason = "tiles read and write through pointers, which `DepthwiseKernel::run` checks once"
)]

#[cfg(target_arch = "aarch64")]
mod direct;
mod pixels;
mod tile;

use bytemuck::{cast_slice, cast_slice_mut};

#[cfg(target_arch = "aarch64")]
pub use self::direct::{DirectDepthwise, DirectEpilogue, DirectInput, DirectWeights};
pub use self::pixels::{PixelTaps, TapInput, TapSteps};
use self::tile::{CheckedLine, TileOutput};
use super::bytes::Narrowing;
use super::epilogue::WordClamp;
use super::instruction::with_instruction;
use super::{Clamp, ProductFormat, Requantize, Word};

/// How a filter slides along a line of channels-last pixels.
#[derive(Clone, Copy, Debug)]
pub struct DepthwiseKernel {
    /// The instruction, which must not [saturate](ProductFormat::saturates).
    pub format: ProductFormat,
    /// The words of a pixel: its channels, or half as many in the `f16` format.
    pub channels: usize,
    /// The rows of packed weights. For floats, this is the filter's height.
    pub weight_rows: usize,
    /// The taps in each row.
    pub taps: usize,
    /// The distance between the windows of neighbouring outputs, in pixels.
    pub stride: usize,
    /// The distance between taps, in pixels.
    pub dilation: usize,
}

/// A line of input, and the weights that it is multiplied by.
#[derive(Clone, Copy, Debug, Default)]
pub struct DepthwiseLine<'a> {
    /// The pixels. With fewer channels than a vector has lanes, a vector must be readable at the last pixel.
    pub words: &'a [Word],
    /// The row of the packed weights.
    pub weight_row: usize,
}

/// The input under one line of output.
#[derive(Clone, Copy, Debug)]
pub struct DepthwiseInput<'a> {
    /// The lines whose products are summed.
    pub lines: &'a [DepthwiseLine<'a>],
    /// The pixels in each line. Taps outside them are skipped or meet zeros, which for finite weights differs
    /// only in the sign of a zero.
    pub width: usize,
    /// The pixel under the first output's first tap, which is negative in the left padding.
    pub origin: isize,
}

/// The pixels to write, and their epilogue. The sums of each channel start from its `bias`.
#[derive(Debug)]
#[expect(missing_docs, reason = "the variants have the same fields, which are described above")]
pub enum DepthwiseOutput<'a> {
    /// Float sums, within any bounds.
    Floats { pixels: &'a mut [f32], bias: &'a [f32], clamp: Option<Clamp> },
    /// The same, for pairs of `f16`.
    Halves { pixels: &'a mut [Word], bias: &'a [Word], clamp: Option<Clamp> },
    /// Integer sums, as they are.
    Integers { pixels: &'a mut [i32], bias: &'a [i32] },
    /// Integer sums, requantized.
    Bytes { pixels: &'a mut [u8], bias: &'a [i32], requantize: Requantize<'a> },
}

/// The first channel of each vector of `lanes` channels. The last overlaps the one before, so that it is whole too.
#[inline(always)]
fn vector_starts(channels: usize, lanes: usize) -> impl Iterator<Item = usize> {
    let last = channels.saturating_sub(lanes);
    (0..channels.div_ceil(lanes)).map(move |v| (v * lanes).min(last))
}

impl DepthwiseKernel {
    /// The words of packed weights.
    pub fn packed_len(&self) -> usize {
        let lanes = self.format.isa().lanes();
        let words_per_channel = self.weight_rows.saturating_mul(self.taps);
        self.channels.div_ceil(lanes).saturating_mul(lanes).saturating_mul(words_per_channel)
    }

    /// Packs `word(channel, weight_row, tap)` into zeroed memory.
    pub fn pack(&self, packed: &mut [Word], word: impl Fn(usize, usize, usize) -> Word) {
        let lanes = self.format.isa().lanes();
        let blocks = packed.chunks_exact_mut(self.weight_rows * self.taps * lanes);
        for (first_channel, block) in vector_starts(self.channels, lanes).zip(blocks) {
            for (index, vector) in block.chunks_exact_mut(lanes).enumerate() {
                for (channel, lane) in (first_channel..self.channels).zip(vector) {
                    *lane = word(channel, index / self.taps, index % self.taps);
                }
            }
        }
    }

    /// Computes as many pixels as `output` has room for, with weights from [`Self::pack`].
    pub fn run(&self, input: DepthwiseInput<'_>, weights: &[Word], output: DepthwiseOutput<'_>) {
        let overread = self.format.isa().lanes().saturating_sub(self.channels);
        let line_words = input.width.saturating_mul(self.channels).saturating_add(overread);
        let fits =
            |line: &DepthwiseLine<'_>| line.words.len() >= line_words && line.weight_row < self.weight_rows;
        assert!(input.lines.iter().all(fits), "a line is too short, or has no weights");
        assert!(self.packed_len() <= weights.len(), "the weights are too short");

        let in_words = |clamp| WordClamp::new(self.format.sum_type(), clamp);
        let (bias, output): (&[Word], _) = match output {
            DepthwiseOutput::Floats { pixels, bias, clamp } => (
                cast_slice(bias),
                TileOutput::Words { pixels: cast_slice_mut(pixels), clamp: in_words(clamp) },
            ),
            DepthwiseOutput::Halves { pixels, bias, clamp } => {
                (bias, TileOutput::Words { pixels, clamp: in_words(clamp) })
            }
            DepthwiseOutput::Integers { pixels, bias } => (
                cast_slice(bias),
                TileOutput::Words { pixels: cast_slice_mut(pixels), clamp: in_words(None) },
            ),
            DepthwiseOutput::Bytes { pixels, bias, requantize } => {
                let multipliers = &requantize.multipliers[..self.channels];
                let narrowing = Narrowing::new(requantize.range);
                (cast_slice(bias), TileOutput::Bytes { pixels, multipliers, narrowing })
            }
        };
        let line = CheckedLine { kernel: *self, input, weights, bias: &bias[..self.channels] };
        with_instruction!(self.format, instruction => line.run(instruction, output));
    }
}
