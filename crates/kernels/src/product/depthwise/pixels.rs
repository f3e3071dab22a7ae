//! Depthwise sums, one output pixel at a time.
//!
//! The line kernel shares each load between eight neighbouring outputs. This one is for layers that have no such
//! neighbours: lines of a few pixels, as in a streaming model, and transposed convolutions, whose neighbours use
//! different taps. It needs no copy of the input, and skips the taps that miss it.
//!
//! Bytes are multiplied as floats, which is exact while a sum stays below 2²⁴.

use bytemuck::cast_slice;

use crate::Isa;
use crate::product::Word;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The bits of 2²³. With a byte in their lowest ones, they are those of 2²³ plus that byte.
const TWO_TO_THE_23: i32 = 0x4b00_0000;

/// The input of [`PixelTaps::sum`]: pixels, with their channels last.
#[derive(Clone, Copy, Debug)]
pub enum TapInput<'a> {
    /// The sums are floats.
    Floats(&'a [f32]),
    /// The sums are `i32`. The weights must be integers within ±255.
    Bytes {
        /// The stored values.
        data: &'a [u8],
        /// Whether they are `i8`.
        signed: bool,
        /// The stored value that stands for zero.
        zero_point: i32,
    },
}

/// The taps that meet the input along one axis. They are evenly spaced, and distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct TapSteps {
    /// How many there are.
    pub count: usize,
    /// The distance between their inputs.
    pub input: usize,
    /// The distance between their weights.
    pub weights: isize,
}

/// Evenly spaced output pixels that use the same taps. Positions and distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct PixelTaps {
    /// The number of output pixels.
    pub pixels: usize,
    /// The channels of a pixel, in the input and in the output.
    pub channels: usize,
    /// The input under the first pixel's first tap.
    pub first_input: usize,
    /// The weights of that tap, which has one for each channel.
    pub first_weight: usize,
    /// The taps along each axis, with the innermost last.
    pub axes: [TapSteps; 3],
    /// The distance between the inputs of successive pixels.
    pub input_step: usize,
    /// The distance between successive pixels in the output.
    pub output_step: usize,
}

impl PixelTaps {
    /// The most taps whose products of bytes `f32` sums exactly.
    pub const MAX_BYTE_TAPS: usize = (1 << 24) / (255 * 255);

    /// Writes each pixel's sums, with their `bias`. That and the output are `f32` or `i32`, as the input says.
    pub fn sum(&self, isa: Isa, input: TapInput<'_>, weights: &[f32], bias: &[Word], output: &mut [Word]) {
        let (bias, output) = (cast_slice(bias), bytemuck::cast_slice_mut(output));
        match input {
            TapInput::Floats(data) => dispatch!(isa, move s => self.sum_with(s, data, weights, bias, output)),
            TapInput::Bytes { data, signed, zero_point } => {
                let sign_flip = if signed { 0x80 } else { 0 };
                let offset = ((1 << 23) + zero_point + i32::from(sign_flip)) as f32;
                let bytes = Bytes { data, sign_flip, offset };
                dispatch!(isa, move s => self.sum_with(s, bytes, weights, bias, output));
            }
        }
    }

    #[inline(always)]
    fn sum_with<S: SimdToken>(
        &self,
        s: S,
        source: impl Source,
        weights: &[f32],
        bias: &[f32],
        output: &mut [f32],
    ) {
        for pixel in 0..self.pixels {
            let output = &mut output[pixel * self.output_step..][..self.channels];
            let mut channel = 0;
            macro_rules! sum_channels {
                ($vectors:literal, $len:expr) => {{
                    let len = $len;
                    let (bias, output) = (&bias[channel..][..len], &mut output[channel..][..len]);
                    let input = self.first_input + pixel * self.input_step + channel;
                    let starts = Starts { input, weight: self.first_weight + channel };
                    self.sum_vectors::<S, _, $vectors>(s, source, weights, starts, bias, output);
                    channel += len;
                }};
            }
            // Several vectors hide each other's latency, and share the loops' own instructions.
            while channel + 4 * S::LANES <= self.channels {
                sum_channels!(4, 4 * S::LANES);
            }
            if channel + 2 * S::LANES <= self.channels {
                sum_channels!(2, 2 * S::LANES);
            }
            while channel < self.channels {
                sum_channels!(1, S::LANES.min(self.channels - channel));
            }
        }
    }

    /// Computes the channels of `output`, which are `VECTORS` whole vectors, or at most one.
    #[inline(always)]
    fn sum_vectors<S: SimdToken, T: Source, const VECTORS: usize>(
        &self,
        s: S,
        source: T,
        weights: &[f32],
        starts: Starts,
        bias: &[f32],
        output: &mut [f32],
    ) {
        let len = output.len();
        let [z, y, x] = self.axes;
        let mut sums = [s.splat(0.0); VECTORS];
        let mut plane = starts;
        for _ in 0..z.count {
            let mut line = plane;
            for _ in 0..y.count {
                let mut tap = line;
                for _ in 0..x.count {
                    let inputs = source.load::<S, VECTORS>(s, tap.input, len);
                    let weights = weights.load::<S, VECTORS>(s, tap.weight, len);
                    for v in 0..VECTORS {
                        sums[v] = inputs[v].mul_add(weights[v], sums[v]);
                    }
                    tap.advance(x);
                }
                line.advance(y);
            }
            plane.advance(z);
        }
        let biases = bias.load::<S, VECTORS>(s, 0, len);
        for v in 0..VECTORS {
            let result = if T::HAS_INTEGER_SUMS {
                (sums[v].round_to_i32() + biases[v].to_bits()).as_f32()
            } else {
                sums[v] + biases[v]
            };
            result.store_up_to(&mut output[v * S::LANES..]);
        }
    }
}

/// Where a tap's input and weights start.
#[derive(Clone, Copy)]
struct Starts {
    input: usize,
    weight: usize,
}

impl Starts {
    /// After the last tap, the positions may wrap around.
    #[inline(always)]
    fn advance(&mut self, steps: TapSteps) {
        self.input = self.input.wrapping_add(steps.input);
        self.weight = self.weight.wrapping_add_signed(steps.weights);
    }
}

/// Elements that are loaded as floats.
trait Source: Copy {
    const HAS_INTEGER_SUMS: bool;

    /// The `len` elements from `start` on, which are `VECTORS` whole vectors, or at most one.
    fn load<S: SimdToken, const VECTORS: usize>(self, s: S, start: usize, len: usize) -> [S::F32; VECTORS];
}

impl Source for &[f32] {
    const HAS_INTEGER_SUMS: bool = false;

    #[inline(always)]
    fn load<S: SimdToken, const VECTORS: usize>(self, s: S, start: usize, len: usize) -> [S::F32; VECTORS] {
        let elements = &self[start..][..len];
        let mut vectors = [s.splat(0.0); VECTORS];
        for (v, vector) in vectors.iter_mut().enumerate() {
            *vector = s.load_up_to(&elements[v * S::LANES..]);
        }
        vectors
    }
}

/// Bytes, which are loaded less their zero point.
#[derive(Clone, Copy)]
struct Bytes<'a> {
    data: &'a [u8],
    /// Makes a byte unsigned.
    sign_flip: u8,
    /// 2²³ plus the unsigned zero point.
    offset: f32,
}

impl Source for Bytes<'_> {
    const HAS_INTEGER_SUMS: bool = true;

    #[inline(always)]
    fn load<S: SimdToken, const VECTORS: usize>(self, s: S, start: usize, len: usize) -> [S::F32; VECTORS] {
        let bytes = &self.data[start..][..len];
        let mut widened = [s.splat_i32(0); 4];
        if VECTORS == 4 {
            widened = s.load_byte_quad(bytes, 0);
        } else {
            for v in 0..VECTORS {
                widened[v] = s.load_bytes(&bytes[v * S::LANES..]);
            }
        }
        let bits = s.splat_i32(TWO_TO_THE_23 | i32::from(self.sign_flip));
        let mut vectors = [s.splat(0.0); VECTORS];
        for v in 0..VECTORS {
            vectors[v] = (widened[v] ^ bits).as_f32() - s.splat(self.offset);
        }
        vectors
    }
}
