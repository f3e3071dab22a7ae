//! The loops of the depthwise kernel: over tiles of pixels, vectors of channels, input lines and input pixels.

use std::hint::select_unpredictable;

use super::{DepthwiseInput, DepthwiseKernel, vector_starts};
use crate::product::Word;
use crate::product::bytes::{ByteRows, Narrowing, VECTORS_PER_BYTE_VECTOR};
use crate::product::epilogue::{WordClamp, with_clamp};
use crate::product::instruction::{Instruction, Vector, has_32_registers, opaque, recomputed};
use crate::product::words::{MAX_LANES, read_words, write_words};
use crate::vector::{Floats, Ints, SimdToken};

/// The most output pixels in a tile.
const TILE_PIXELS: usize = 8;

/// The value of `TAPS` and `STRIDE` in the copy of the kernel that reads both at run time, for uncommon filters.
const ANY: usize = 0;

/// What a tile multiplies in place of padding, where it has no branch to skip that.
static ZEROS: [Word; MAX_LANES] = [0; MAX_LANES];

/// The arguments of [`DepthwiseKernel::run`], after its checks.
#[derive(Clone, Copy)]
pub(super) struct CheckedLine<'a> {
    pub kernel: DepthwiseKernel,
    pub input: DepthwiseInput<'a>,
    pub weights: &'a [Word],
    pub bias: &'a [Word],
}

/// Where finished sums go.
pub(super) enum TileOutput<'a> {
    /// Sums of either type. Only floats are clamped.
    Words { pixels: &'a mut [Word], clamp: WordClamp },
    /// Requantized integer sums, with a multiplier for each channel.
    Bytes { pixels: &'a mut [u8], multipliers: &'a [f32], narrowing: Narrowing },
}

/// Where a tile lies in the input and the output.
#[derive(Clone, Copy)]
struct TilePlace {
    /// The input pixel under its first tap. In the left padding, this has wrapped around.
    origin: usize,
    /// Bit `i` tells whether the `i`th input pixel that it reads lies in the lines, and not in the padding.
    inside: u32,
    /// The pixels, as such bits, that are multiplied even in the padding, as zeros. Others are skipped there.
    rim: u32,
    /// Where its first pixel starts in the output, and the distance to the next, in elements.
    output_start: usize,
    output_pitch: usize,
    /// How many of its pixels are stored, and how many lanes of each vector.
    pixels: usize,
    lanes: usize,
}

/// The input pixels that a tile of this many outputs reads from one line.
const fn inputs_per_tile(pixels: usize, taps: usize, stride: usize) -> usize {
    (pixels - 1) * stride + taps
}

/// Whether lines are cut into tiles of equal sizes, each with a copy of the code that has no branch, even at an edge.
/// That pays for floats on NEON, where small images spend most of their time in the tiles at their edges.
const fn has_fitted_tiles<I: Instruction>() -> bool {
    cfg!(target_arch = "aarch64") && !I::SUMS.is_integer()
}

/// The size of the next tile with `left` pixels to go: `left` over the number of tiles, rounded up, without a
/// division.
#[inline(always)]
fn fitted_tile_pixels(left: usize) -> usize {
    let tiles = left.div_ceil(TILE_PIXELS);
    (1..TILE_PIXELS).rfind(|&pixels| pixels * tiles < left).map_or(1, |pixels| pixels + 1)
}

impl CheckedLine<'_> {
    /// Picks the copy of the kernel that was compiled for the filter's width and stride.
    pub fn run<I: Instruction>(self, instruction: I, output: TileOutput<'_>) {
        macro_rules! run_with {
            (taps: $taps:expr, stride: $stride:expr) => {
                instruction.enable(
                    #[inline(always)]
                    move || self.run_tiles::<I, $taps, $stride>(instruction, output),
                )
            };
        }
        match self.kernel {
            _ if I::SATURATES => panic!("a depthwise kernel cannot use a saturating format"),
            DepthwiseKernel { taps: 3, stride: 1, .. } => run_with!(taps: 3, stride: 1),
            DepthwiseKernel { taps: 3, stride: 2, dilation: 1, .. } => run_with!(taps: 3, stride: 2),
            DepthwiseKernel { taps: 5, stride: 1, .. } => run_with!(taps: 5, stride: 1),
            DepthwiseKernel { taps: 5, stride: 2, dilation: 1, .. } => run_with!(taps: 5, stride: 2),
            DepthwiseKernel { taps: 7, stride: 1, .. } if const { has_32_registers::<I>() } => {
                run_with!(taps: 7, stride: 1)
            }
            _ => run_with!(taps: ANY, stride: ANY),
        }
    }

    /// `TAPS` and `STRIDE` are the kernel's, or both [`ANY`].
    #[inline(always)]
    fn run_tiles<I: Instruction, const TAPS: usize, const STRIDE: usize>(
        self,
        instruction: I,
        mut output: TileOutput<'_>,
    ) {
        let DepthwiseKernel { channels, stride, dilation, .. } = self.kernel;
        let lanes = I::Token::LANES;
        let outputs = match &output {
            TileOutput::Words { pixels, .. } => pixels.len() / channels,
            TileOutput::Bytes { pixels, .. } => pixels.len() / channels,
        };
        // Tiles away from the edges get a copy of the code with no branches. The compiler then moves loads up,
        // which takes spare registers, and SSE2 has none.
        let has_interior_copy = const { TAPS != ANY && (has_32_registers::<I>() || I::Token::LANES == 8) };
        // Outputs that lie a dilation apart share their inputs as neighbours do without one. So a tile takes every
        // `spacing`th output, and the line is covered in that many phases.
        let spacing = if TAPS == ANY { 1 } else { dilation };
        for phase in 0..spacing.min(outputs) {
            let mut first = phase;
            let mut left = if spacing > 1 { (outputs - phase).div_ceil(spacing) } else { outputs };
            while left > 0 {
                let pixels =
                    if has_fitted_tiles::<I>() { fitted_tile_pixels(left) } else { left.min(TILE_PIXELS) };
                let origin = self.input.origin.wrapping_add_unsigned(first * stride).cast_unsigned();
                let mut inside = 0u32;
                for index in 0..inputs_per_tile(TILE_PIXELS, TAPS, STRIDE) {
                    inside |= u32::from(origin.wrapping_add(index * dilation) < self.input.width) << index;
                }
                let place = TilePlace {
                    origin,
                    inside,
                    // Adding a zero can change the sign of one, so all tiles must treat padding alike.
                    rim: if const { TAPS != ANY && has_fitted_tiles::<I>() } {
                        (1 << inputs_per_tile(pixels, TAPS, STRIDE)) - 1
                    } else {
                        0
                    },
                    output_start: first * channels,
                    output_pitch: spacing * channels,
                    pixels,
                    lanes: lanes.min(channels),
                };
                // Runs the copy for tiles of exactly `$pixels` whole vectors, whose inputs lie inside but for at
                // most `$rim` on either side, if this is one. It gets the same values, but as constants.
                macro_rules! ran_without_branches {
                    (pixels: $pixels:expr, rim: $rim:expr) => {{
                        let inputs = inputs_per_tile($pixels, TAPS, STRIDE);
                        let middle = (1 << (inputs - $rim)) - (1 << $rim);
                        let suits = pixels == $pixels
                            && inside & middle == middle
                            && channels >= lanes
                            && !self.input.lines.is_empty();
                        if suits {
                            let (inside, rim) = (inside | middle, ((1 << inputs) - 1) ^ middle);
                            let place = TilePlace { inside, rim, pixels: $pixels, lanes, ..place };
                            self.run_tile::<I, TAPS, STRIDE, { $pixels }>(instruction, place, &mut output);
                        }
                        suits
                    }};
                }
                // SAFETY: `pixels` pixels, `spacing` apart, lie in the output from `first` on.
                unsafe {
                    let is_done = if const { TAPS != ANY && has_fitted_tiles::<I>() } {
                        ran_without_branches!(pixels: 8, rim: TAPS / 2)
                            || ran_without_branches!(pixels: 7, rim: TAPS / 2)
                            || ran_without_branches!(pixels: 6, rim: TAPS / 2)
                            || ran_without_branches!(pixels: 5, rim: TAPS / 2)
                            || ran_without_branches!(pixels: 4, rim: TAPS / 2)
                    } else {
                        has_interior_copy && ran_without_branches!(pixels: TILE_PIXELS, rim: 0)
                    };
                    if !is_done {
                        self.run_tile::<I, TAPS, STRIDE, TILE_PIXELS>(instruction, place, &mut output);
                    }
                }
                first += pixels * spacing;
                left -= pixels;
            }
        }
    }

    /// Computes a tile's pixels, a vector of channels at a time.
    ///
    /// # Safety
    /// `place` must lie within the output, and mark only input pixels that lie in the lines as inside.
    #[inline(always)]
    unsafe fn run_tile<I: Instruction, const TAPS: usize, const STRIDE: usize, const PIXELS: usize>(
        self,
        instruction: I,
        place: TilePlace,
        output: &mut TileOutput<'_>,
    ) {
        let s = instruction.token();
        let DepthwiseKernel { channels, weight_rows, taps, dilation, .. } = self.kernel;
        let weight_row_len = if TAPS == ANY { taps } else { TAPS } * I::Token::LANES;
        let mut vector_weights = self.weights.as_ptr();
        for channel in vector_starts(channels, I::Token::LANES) {
            // SAFETY: `DepthwiseKernel::run` checked every buffer, and the caller vouches for the place.
            unsafe {
                let bias = self.bias.as_ptr().add(channel);
                let mut sums = [read_words(s, bias, place.lanes); PIXELS];
                if has_fitted_tiles::<I>() && place.lanes == I::Token::LANES {
                    for sum in &mut sums[1..] {
                        *sum = instruction.load_bias(bias);
                    }
                }
                for line in self.input.lines {
                    let weights = vector_weights.add(line.weight_row * weight_row_len);
                    let input = line.words.as_ptr().wrapping_add(channel);
                    if TAPS == ANY {
                        self.add_line_of_any_shape(instruction, &mut sums, input, place.origin, weights);
                    } else {
                        let input = input.wrapping_add(place.origin.wrapping_mul(channels));
                        let pitch = dilation * channels;
                        add_line::<I, TAPS, STRIDE, PIXELS>(
                            instruction,
                            &mut sums,
                            input,
                            pitch,
                            place,
                            weights,
                        );
                    }
                }
                output.store(instruction, sums, place, channel);
            }
            vector_weights = vector_weights.wrapping_add(weight_rows * weight_row_len);
        }
    }

    /// Adds one line to a tile, with a load for every product.
    ///
    /// # Safety
    /// A vector must be readable at each pixel of `input`, and for each tap from `weights`.
    #[inline(always)]
    unsafe fn add_line_of_any_shape<I: Instruction, const PIXELS: usize>(
        self,
        instruction: I,
        sums: &mut [Vector<I>; PIXELS],
        input: *const Word,
        origin: usize,
        weights: *const Word,
    ) {
        let s = instruction.token();
        let DepthwiseKernel { channels, taps, stride, dilation, .. } = self.kernel;
        let reach = stride.saturating_mul(PIXELS - 1).saturating_add(dilation.saturating_mul(taps - 1));
        if origin < self.input.width && reach < self.input.width - origin {
            // Away from the edges, no pixel needs a check.
            for tap in 0..taps {
                // SAFETY: the caller vouches for the weights, and for each pixel.
                unsafe {
                    let weight = s.read(weights.add(tap * I::Token::LANES).cast());
                    let first = input.add(opaque((origin + tap * dilation) * channels));
                    for (x, sum) in sums.iter_mut().enumerate() {
                        *sum = instruction.dot(*sum, s.read(first.add(x * stride * channels).cast()), weight);
                    }
                }
            }
            return;
        }
        for tap in 0..taps {
            // SAFETY: the caller vouches for the weights.
            let weight = unsafe { s.read(weights.add(tap * I::Token::LANES).cast()) };
            for (x, sum) in sums.iter_mut().enumerate() {
                let pixel = origin.wrapping_add(x * stride + tap * dilation);
                if pixel < self.input.width {
                    // SAFETY: the caller vouches for each pixel.
                    let activations = unsafe { s.read(input.add(pixel * channels).cast()) };
                    *sum = instruction.dot(*sum, activations, weight);
                }
            }
        }
    }
}

/// Adds one line to a tile, loading each input pixel once. Those lie `pitch` words apart, from `input` on.
///
/// # Safety
/// A vector must be readable at each pixel whose bit is set in `place.inside`, and for each tap from `weights`.
#[inline(always)]
unsafe fn add_line<I: Instruction, const TAPS: usize, const STRIDE: usize, const PIXELS: usize>(
    instruction: I,
    sums: &mut [Vector<I>; PIXELS],
    input: *const Word,
    pitch: usize,
    place: TilePlace,
    weights: *const Word,
) {
    let s = instruction.token();
    let mut taps = [s.splat(0.0); TAPS];
    for (tap, weight) in taps.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the weights.
        *weight = unsafe { s.read(weights.add(tap * I::Token::LANES).cast()) };
    }
    // Knowing that `inside` is the same for every line, the compiler would turn the selections back into branches.
    let inside = if place.rim == 0 { 0 } else { recomputed(place.inside) };
    // Spelled out, because the sums stay in registers only if every index is a constant.
    macro_rules! add_input_pixels {
        ($($index:literal)*) => {$(
            if $index < inputs_per_tile(PIXELS, TAPS, STRIDE) && (place.inside | place.rim) >> $index & 1 != 0 {
                let is_inside = (inside | !place.rim) >> $index & 1 != 0;
                let pixel = input.wrapping_add(pitch.wrapping_mul($index));
                // SAFETY: the caller vouches for this pixel.
                let activations = unsafe { s.read(select_unpredictable(is_inside, pixel, ZEROS.as_ptr()).cast()) };
                for (tap, &weight) in taps.iter().enumerate() {
                    // The output, if the tile has one, whose window has this pixel under this tap. The `max` is
                    // for `ANY`, for which this is compiled but never run.
                    let window_start = usize::wrapping_sub($index, tap);
                    let x = window_start / STRIDE.max(1);
                    if window_start.is_multiple_of(STRIDE) && x < PIXELS {
                        sums[x] = instruction.dot(sums[x], activations, weight);
                    }
                }
            }
        )*};
    }
    // Five taps with a stride of two read the most pixels: 19.
    add_input_pixels!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
}

impl TileOutput<'_> {
    /// Applies the epilogue to the vector of channels that starts at `channel`, and stores it.
    ///
    /// # Safety
    /// `place` must lie within the output, and each pixel must have `place.lanes` channels from `channel` on.
    #[inline(always)]
    unsafe fn store<I: Instruction, const PIXELS: usize>(
        &mut self,
        instruction: I,
        mut sums: [Vector<I>; PIXELS],
        place: TilePlace,
        channel: usize,
    ) {
        let s = instruction.token();
        let start = place.output_start + channel;
        match self {
            Self::Words { pixels, clamp } => {
                let first = pixels.as_mut_ptr().wrapping_add(start);
                let TilePlace { output_pitch, lanes, .. } = place;
                // SAFETY: the caller vouches for the place.
                unsafe {
                    with_clamp!(*clamp, instruction, bound => for (x, sum) in sums.into_iter().enumerate() {
                        if x < place.pixels {
                            write_words::<I::Token>(bound(sum), first.add(x * output_pitch), lanes);
                        }
                    });
                }
            }
            Self::Bytes { pixels, multipliers, narrowing } if I::SUMS.is_integer() => {
                // SAFETY: the caller vouches for the channels.
                let multipliers =
                    unsafe { read_words(s, multipliers.as_ptr().add(channel).cast(), place.lanes) };
                for sum in &mut sums {
                    *sum = sum.to_bits().to_f32() * multipliers;
                }
                narrowing.narrow(s, &mut sums, VECTORS_PER_BYTE_VECTOR);
                let rows =
                    ByteRows { first: pixels.as_mut_ptr().wrapping_add(start), stride: place.output_pitch };
                let mut tile = [[s.splat(0.0)]; PIXELS];
                tile.as_flattened_mut().copy_from_slice(&sums);
                // SAFETY: the caller vouches for the place.
                unsafe { rows.store(s, &tile, place.pixels, place.lanes) };
            }
            Self::Bytes { .. } => panic!("only integer sums are requantized"),
        }
    }
}
