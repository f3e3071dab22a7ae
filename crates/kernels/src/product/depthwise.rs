//! One output row of a depthwise convolution.
//!
//! Inputs and weights are words: an `f32`, or the integers of two or four rows that were
//! [interleaved](super::interleave_quads), so that one dot-product instruction covers a column of the kernel.

#![allow(
    unsafe_code,
    reason = "tiles read and write through pointers, whose extent `Depthwise::run` checks once"
)]

use std::slice;

use super::bytes::{Packing, store_rows};
use super::format::with_instruction;
use super::instruction::{Instruction, Sums, many_registers};
use super::{Format, Requantize};
use crate::vector::{Floats, Ints, Simd};

/// The outputs along a row that are computed together, so that each input is loaded once.
const TILE: usize = 8;

/// How a kernel slides along a row of channels-last pixels.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    /// The instruction.
    pub format: Format,
    /// The channels of a pixel.
    pub channels: usize,
    /// The rows of words in the kernel.
    pub height: usize,
    /// The taps in each.
    pub taps: usize,
    /// The step between outputs, in pixels.
    pub stride: usize,
    /// The step between taps, in pixels.
    pub dilation: usize,
}

/// A row of input and the kernel's row that it meets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line<'a> {
    /// The words. With fewer channels than a vector has lanes, a vector must be readable at the last pixel.
    pub input: &'a [f32],
    /// The row of the kernel.
    pub kernel_row: usize,
}

/// Where a row of results goes.
#[derive(Debug)]
pub enum Sink<'a> {
    /// The sums themselves, which are bounded if they are floats.
    Words(&'a mut [f32], Option<[f32; 2]>),
    /// Integer sums, requantized.
    Bytes(&'a mut [u8], Requantize<'a>),
}

impl Depthwise {
    /// The first channel of each vector. The last one overlaps the one before if it must.
    #[inline(always)]
    fn vectors(&self, lanes: usize) -> impl Iterator<Item = usize> + use<> {
        let last = self.channels.saturating_sub(lanes);
        (0..self.channels.div_ceil(lanes)).map(move |v| (v * lanes).min(last))
    }

    /// The words of packed weights.
    pub fn packed_len(&self) -> usize {
        self.channels.next_multiple_of(self.format.isa().lanes()) * self.height * self.taps
    }

    /// Lays out the `word` for each channel, kernel row and tap in zeroed memory.
    pub fn pack(&self, packed: &mut [f32], word: impl Fn(usize, usize, usize) -> f32) {
        let lanes = self.format.isa().lanes();
        for (first, block) in
            self.vectors(lanes).zip(packed.chunks_exact_mut(self.height * self.taps * lanes))
        {
            for (index, vector) in block.chunks_exact_mut(lanes).enumerate() {
                let (row, tap) = (index / self.taps, index % self.taps);
                (first..self.channels)
                    .zip(vector)
                    .for_each(|(channel, slot)| *slot = word(channel, row, tap));
            }
        }
    }

    /// Fills `sink` with pixels. The first one's first tap lies at pixel `origin` of lines that are `width`
    /// pixels long; taps outside them add nothing. Each channel's sum begins at its `start`.
    pub fn run(
        &self,
        lines: &[Line<'_>],
        width: usize,
        origin: isize,
        weights: &[f32],
        start: &[f32],
        sink: Sink<'_>,
    ) {
        let lanes = self.format.isa().lanes();
        let words = width.saturating_mul(self.channels).saturating_add(lanes.saturating_sub(self.channels));
        assert!(lines.iter().all(|line| line.input.len() >= words && line.kernel_row < self.height));
        assert!(!matches!(&sink, Sink::Bytes(_, requantize) if requantize.multipliers.len() < self.channels));
        let vectors = self.channels.div_ceil(lanes);
        assert!(
            [self.height, self.taps, lanes].iter().fold(vectors, |n, &m| n.saturating_mul(m))
                <= weights.len()
        );
        let row = Row { shape: *self, lines, width, origin, weights, start: &start[..self.channels] };
        with_instruction!(self.format, instruction => row.run(instruction, sink));
    }
}

#[derive(Clone, Copy)]
struct Row<'a> {
    shape: Depthwise,
    lines: &'a [Line<'a>],
    width: usize,
    origin: isize,
    weights: &'a [f32],
    start: &'a [f32],
}

impl Row<'_> {
    fn run<I: Instruction>(self, instruction: I, sink: Sink<'_>) {
        macro_rules! with_shape {
            ($taps:literal, $stride:literal) => {
                instruction.enable(
                    #[inline(always)]
                    move || self.run_tiles::<I, $taps, $stride>(instruction, sink),
                )
            };
        }
        match (self.shape.taps, self.shape.stride, self.shape.dilation) {
            _ if I::SATURATES => panic!("depthwise weights have no remainders"),
            (3, 1, _) => with_shape!(3, 1),
            (3, 2, 1) => with_shape!(3, 2),
            (5, 1, _) => with_shape!(5, 1),
            (5, 2, 1) => with_shape!(5, 2),
            (7, 1, _) if const { many_registers::<I>() } => with_shape!(7, 1),
            _ => with_shape!(0, 0),
        }
    }

    /// `TAPS` and `STRIDE` are the shape's, or both 0 for any shape.
    #[inline(always)]
    fn run_tiles<I: Instruction, const TAPS: usize, const STRIDE: usize>(
        self,
        instruction: I,
        mut sink: Sink<'_>,
    ) {
        let (lanes, Depthwise { channels, stride, dilation, .. }) = (I::Simd::LANES, self.shape);
        let outputs = match &sink {
            Sink::Words(output, _) => output.len() / channels,
            Sink::Bytes(output, _) => output.len() / channels,
        };
        let packing =
            if let Sink::Bytes(_, requantize) = &sink { Some(requantize.range.into()) } else { None };
        // Outputs that lie a dilation apart share their inputs as neighbours do without one.
        let phases = if TAPS == 0 { 1 } else { dilation };
        for phase in 0..phases.min(outputs) {
            for first in (phase..outputs).step_by(TILE * phases) {
                let origin = self.origin.wrapping_add_unsigned(first * stride) as usize;
                let count = if first + (TILE - 1) * phases < outputs {
                    TILE
                } else {
                    (outputs - first).div_ceil(phases)
                };
                let mut inside = 0u32;
                for column in 0..(TILE - 1) * STRIDE + TAPS {
                    inside |= u32::from(origin.wrapping_add(column * dilation) < self.width) << column;
                }
                let place = [first * channels, phases * channels];
                let all = (1 << ((TILE - 1) * STRIDE + TAPS)) - 1;
                // SAFETY: `count` pixels, `phases` apart, lie in the sink from `first` on.
                unsafe {
                    // With these as constants, the tiles away from the edges have no branches. The compiler
                    // then moves loads up, which takes spare registers.
                    if const { TAPS > 0 && (many_registers::<I>() || I::Simd::LANES == 8) }
                        && inside == all
                        && count == TILE
                        && channels >= lanes
                    {
                        self.run_tile::<I, TAPS, STRIDE>(
                            instruction,
                            (origin, all),
                            place,
                            [TILE, lanes],
                            &mut sink,
                            &packing,
                        );
                    } else {
                        let size = [count, lanes.min(channels)];
                        self.run_tile::<I, TAPS, STRIDE>(
                            instruction,
                            (origin, inside),
                            place,
                            size,
                            &mut sink,
                            &packing,
                        );
                    }
                }
            }
        }
    }

    /// Computes every channel of `count` pixels, `lanes` at a time.
    ///
    /// # Safety
    /// Bit `i` of `inside` may be set only if the tile's `i`th input column lies in the lines, and the sink must
    /// hold `count` pixels that start at `first` and lie `pitch` apart.
    #[inline(always)]
    unsafe fn run_tile<I: Instruction, const TAPS: usize, const STRIDE: usize>(
        self,
        instruction: I,
        (origin, inside): (usize, u32),
        [first, pitch]: [usize; 2],
        [count, lanes]: [usize; 2],
        sink: &mut Sink<'_>,
        packing: &Option<Packing>,
    ) {
        let (s, Depthwise { channels, height, taps, dilation, .. }) = (instruction.simd(), self.shape);
        let (mut weights, row_len) =
            (self.weights.as_ptr(), if TAPS == 0 { taps } else { TAPS } * I::Simd::LANES);
        for channel in self.shape.vectors(I::Simd::LANES) {
            // SAFETY: `Depthwise::run` checked every buffer, and the caller vouches for the positions.
            unsafe {
                let mut sums = [read_lanes(s, self.start.as_ptr().add(channel), lanes); TILE];
                for line in self.lines {
                    let (weights, input) =
                        (weights.add(line.kernel_row * row_len), line.input.as_ptr().wrapping_add(channel));
                    if TAPS == 0 {
                        self.add_any(instruction, &mut sums, input, origin, weights);
                    } else {
                        let input = input.wrapping_add(origin.wrapping_mul(channels));
                        slide::<I, TAPS, STRIDE>(
                            instruction,
                            &mut sums,
                            input,
                            dilation * channels,
                            inside,
                            weights,
                        );
                    }
                }
                store::<I>(s, sums, [first + channel, pitch, count], [channel, lanes], sink, packing);
            }
            weights = weights.wrapping_add(height * row_len);
        }
    }

    /// # Safety
    /// A vector must be readable at each pixel of `input`, and for each tap from `weights`.
    #[inline(always)]
    unsafe fn add_any<I: Instruction>(
        self,
        instruction: I,
        sums: &mut [Sums<I>; TILE],
        input: *const f32,
        origin: usize,
        weights: *const f32,
    ) {
        let (s, shape) = (instruction.simd(), self.shape);
        for tap in 0..shape.taps {
            // SAFETY: the caller vouches for the weights.
            let weight = unsafe { s.read(weights.add(tap * I::Simd::LANES)) };
            for (x, sum) in sums.iter_mut().enumerate() {
                let pixel = origin.wrapping_add(x * shape.stride + tap * shape.dilation);
                if pixel < self.width {
                    // SAFETY: the caller vouches for each pixel.
                    *sum =
                        instruction.dot(*sum, unsafe { s.read(input.add(pixel * shape.channels)) }, weight);
                }
            }
        }
    }
}

/// # Safety
/// `lanes` elements must be readable.
#[inline(always)]
unsafe fn read_lanes<S: Simd>(s: S, from: *const f32, lanes: usize) -> S::F32 {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        if lanes == S::LANES { s.read(from) } else { s.load_partial(slice::from_raw_parts(from, lanes)) }
    }
}

/// Adds one row of the kernel to a tile, loading each input column once.
///
/// # Safety
/// A vector must be readable at each column whose bit is set in `inside`, and for each tap from `weights`.
#[inline(always)]
unsafe fn slide<I: Instruction, const TAPS: usize, const STRIDE: usize>(
    instruction: I,
    sums: &mut [Sums<I>; TILE],
    input: *const f32,
    pitch: usize,
    inside: u32,
    weights: *const f32,
) {
    let s = instruction.simd();
    let mut kernel = [s.splat(0.0); TAPS];
    for (tap, weight) in kernel.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the weights.
        *weight = unsafe { s.read(weights.add(tap * I::Simd::LANES)) };
    }
    // Spelled out, because the sums stay in registers only if every index is a constant.
    macro_rules! columns {
        ($($column:literal)*) => {$(
            if $column < (TILE - 1) * STRIDE + TAPS && inside >> $column & 1 != 0 {
                // SAFETY: the caller vouches for this column.
                let pixel = unsafe { s.read(input.wrapping_add(pitch.wrapping_mul($column))) };
                for (tap, &weight) in kernel.iter().enumerate() {
                    let from = usize::wrapping_sub($column, tap);
                    if from.is_multiple_of(STRIDE) && from / STRIDE.max(1) < TILE {
                        let sum = &mut sums[from / STRIDE.max(1)];
                        *sum = instruction.dot(*sum, pixel, weight);
                    }
                }
            }
        )*};
    }
    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
}

/// # Safety
/// The sink must hold `lanes` channels from `channel` on, at `count` positions that start at `first` and lie `pitch` apart.
#[inline(always)]
unsafe fn store<I: Instruction>(
    s: I::Simd,
    mut sums: [Sums<I>; TILE],
    [first, pitch, count]: [usize; 3],
    [channel, lanes]: [usize; 2],
    sink: &mut Sink<'_>,
    packing: &Option<Packing>,
) {
    match (sink, packing) {
        (Sink::Words(output, clamp), _) => {
            if let (false, Some([min, max])) = (I::INTEGER, *clamp) {
                for sum in &mut sums {
                    *sum = sum.at_least(s.splat(min)).at_most(s.splat(max));
                }
            }
            for (x, sum) in sums.into_iter().enumerate() {
                let to = output.as_mut_ptr().wrapping_add(first + x * pitch);
                // SAFETY: the caller vouches for these positions.
                unsafe {
                    match lanes == I::Simd::LANES {
                        _ if x >= count => {}
                        true => sum.write(to),
                        false => sum.store_partial(slice::from_raw_parts_mut(to, lanes)),
                    }
                }
            }
        }
        (Sink::Bytes(output, requantize), Some(packing)) if I::INTEGER => {
            // SAFETY: the caller vouches for the channels.
            let multipliers = unsafe { read_lanes(s, requantize.multipliers.as_ptr().add(channel), lanes) };
            for sum in &mut sums {
                *sum = sum.to_bits().to_f32() * multipliers;
            }
            packing.pack(s, &mut sums, 4);
            let to = (output.as_mut_ptr().wrapping_add(first), pitch);
            // SAFETY: the caller vouches for these positions.
            unsafe { store_rows(s, &sums.map(|sum| [sum]), to, [count, lanes]) };
        }
        (Sink::Bytes(..), _) => panic!("only integer sums are requantized"),
    }
}
