//! Depthwise convolution, a line of output at a time.
//!
//! Floats are read in place. Bytes are first interleaved, so that one word holds a column of two or four input
//! lines and one dot-product instruction does that many taps. A kernel rarely fills its words, so the same
//! interleaved lines also serve the next output lines, with the weights moved down within the words. With
//! several outputs for each input channel, each word is repeated that often.

use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::product::{self, Format, Line, Operand, Sink};
use inferrite_kernels::{Isa, MatMut};

use super::epilogue::{Bytes, Epilogue, Kind};
use super::geometry::{Geometry, clip, reach};
use super::stage::{self, Call, Grain, Stage};
use super::take;
use super::unit::{Arithmetic, Unit};
use crate::parallel::padded;

/// The most lines that a kernel may span.
const MAX_HEIGHT: usize = 32;

/// A weight's distance from its zero point can need up to three signed bytes that add up to it.
const MAX_TERMS: usize = 3;

/// The most output pixels of a line that are done at once, which bounds the scratch for long signals.
const MAX_RUN: usize = 1024;

pub(super) struct Depthwise {
    geometry: Geometry,
    kernel: product::Depthwise,
    words: Words,
    bytes: Bytes,
    weights: Arc<Weights>,
    epilogue: Epilogue,
    /// See [`Self::scratch_parts`].
    scratch: [usize; 3],
}

/// How the lines under a kernel are gathered into words.
#[derive(Clone, Copy)]
struct Words {
    /// The input lines in a word.
    slots: usize,
    /// The lines of words that cover the kernel.
    lines: usize,
    /// The output lines that those serve.
    uses: usize,
}

struct Weights {
    packed: AlignedBytes,
    /// How many words each weight is the sum of.
    terms: usize,
    column_sums: Vec<i32>,
    /// Whether no weight is NaN or infinite, so that the taps over padding add nothing.
    finite: bool,
}

impl Depthwise {
    pub fn fits(Unit { geometry, filter, .. }: &Unit<'_>) -> bool {
        geometry.is_depthwise() && filter.spread == 1 && geometry.z.kernel * geometry.y.kernel <= MAX_HEIGHT
    }

    pub fn new(isa: Isa, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let geometry @ Geometry { z, y, x, outputs: channels, .. } = unit.geometry;
        let format = if unit.arithmetic == Arithmetic::Float { Format::f32(isa) } else { Format::int8(isa) };
        let (height, slots) = (z.kernel * y.kernel, 4 / format.operand().size());
        let lines = height.div_ceil(slots);
        let uses = if z.kernel == 1 && y.dilation == 1 { (lines * slots - height) / y.stride + 1 } else { 1 };
        let words = Words { slots, lines, uses };
        let kernel = product::Depthwise {
            format,
            channels,
            height: 0,
            taps: x.kernel,
            stride: x.stride,
            dilation: x.dilation,
        };

        let key = [format.operand() as usize, isa.lanes(), uses, y.stride].map(|n| n as u64);
        let weights = context.weights.get_or_pack([unit.filter.constant.id()], &key, || {
            let weights = Weights::pack(unit, kernel, words)?;
            let bytes = weights.packed.len();
            Ok((weights, bytes))
        })?;
        let stage = Self {
            geometry,
            kernel: product::Depthwise { height: uses * lines * weights.terms, ..kernel },
            words,
            bytes: Bytes::new(&unit.arithmetic, format.operand()),
            epilogue: Epilogue::new(isa, unit, format.operand(), &weights.column_sums)?,
            weights,
            scratch: [0; 3],
        };
        Ok(Self { scratch: stage.scratch_parts(), ..stage })
    }

    fn lanes(&self) -> usize {
        self.kernel.format.isa().lanes()
    }

    /// The output channels for each input channel.
    fn multiplier(&self) -> usize {
        self.geometry.outputs / self.geometry.channels
    }

    /// Reading in place skips the padding.
    fn reads_in_place(&self) -> bool {
        self.words.slots == 1
            && self.weights.finite
            && self.multiplier() == 1
            && self.geometry.channels >= self.lanes()
    }

    /// The bytes of one staged line, a line of padding, and the sums of a dynamically quantized run.
    fn scratch_parts(&self) -> [usize; 3] {
        let Geometry { x, outputs: channels, .. } = self.geometry;
        let run = x.output.min(MAX_RUN);
        let elements = if self.reads_in_place() { 0 } else { reach(&x, run) * channels + self.lanes() };
        let sums = if matches!(self.epilogue.kind, Kind::Dynamic { .. }) { run * channels * 4 } else { 0 };
        [padded(elements * 4), elements * 4 / self.words.slots, sums]
    }

    /// The input line under a row of the kernel, for an output line.
    fn source(&self, [plane, line, _]: [usize; 3], row: usize) -> Option<usize> {
        let Geometry { z, y, .. } = self.geometry;
        let (kz, ky) =
            if z.kernel == 1 { (0, row) } else { ((row / y.kernel).min(z.kernel - 1), row % y.kernel) };
        self.geometry.input_line(plane, kz, line * y.stride + ky * y.dilation)
    }

    /// Gathers the words that `count` outputs from `place` on read, padding included.
    fn stage(
        &self,
        call: &Call<'_>,
        place: [usize; 3],
        count: usize,
        zero: u8,
        staged: &mut [u8],
        blank: &[u8],
    ) {
        let (Geometry { x, outputs: channels, .. }, Words { slots, .. }) = (self.geometry, self.words);
        let (isa, mask, pixel_bytes) = (self.kernel.format.isa(), self.bytes.mask, call.input.pixel_bytes);
        let width = reach(&x, count);
        let (before, inside) = clip(&x, place[2] * x.stride, width);
        let padding = if slots == 2 { u32::from(zero) * 0x0001_0001 } else { u32::from_ne_bytes([zero; 4]) };
        let bytes = inside.start * pixel_bytes..inside.end * pixel_bytes;
        let row = |row: usize| {
            self.source(place, row)
                .map_or(&blank[..bytes.len()], |first| &call.input.from(first)[bytes.clone()])
        };
        for (line, target) in staged.chunks_exact_mut(self.scratch[0]).enumerate() {
            let target: &mut [u32] = bytemuck::cast_slice_mut(target);
            let (left, rest) = target[..width * channels].split_at_mut(before * channels);
            let (middle, right) = rest.split_at_mut(inside.len() * channels);
            left.fill(padding);
            right.fill(padding);
            let words: &mut [f32] = bytemuck::cast_slice_mut(middle);
            let middle = &mut words[..inside.len() * self.geometry.channels];
            match slots {
                1 => middle.copy_from_slice(bytemuck::cast_slice(row(line))),
                2 => product::interleave_pairs(isa, [row(2 * line), row(2 * line + 1)], mask, middle),
                _ => product::interleave_quads(
                    isa,
                    [row(4 * line), row(4 * line + 1), row(4 * line + 2), row(4 * line + 3)],
                    mask,
                    middle,
                ),
            }
            if let multiplier @ 2.. = self.multiplier() {
                for source in (0..words.len() / multiplier).rev() {
                    let word = words[source];
                    words[source * multiplier..][..multiplier].fill(word);
                }
            }
        }
    }

    /// Runs the kernel over lines of `width` pixels, from pixel `origin` on.
    fn compute(
        &self,
        call: &Call<'_>,
        pixel: usize,
        (lines, width, origin): (&[Line<'_>], usize, isize),
        output: &mut [u8],
        sums: &mut [f32],
    ) {
        let (epilogue, channels) = (&self.epilogue, self.geometry.outputs);
        let weights = bytemuck::cast_slice(&self.weights.packed);
        let run = |sink: Sink<'_>| self.kernel.run(lines, width, origin, weights, &epilogue.start, sink);
        if let Some(requantize) = epilogue.requantize(0) {
            return run(Sink::Bytes(output, requantize));
        }
        let count = output.len() / 4 / channels;
        if matches!(epilogue.kind, Kind::Dynamic { .. }) {
            run(Sink::Words(&mut sums[..count * channels], None));
            let output = MatMut::new(output, count, channels * 4);
            epilogue.convert(bytemuck::cast_slice(sums), channels, call, [pixel, 0], output);
        } else if call.residual.is_some() {
            run(Sink::Words(bytemuck::cast_slice_mut(output), None));
            epilogue.add_and_clamp(
                call,
                [pixel, 0],
                MatMut::new(bytemuck::cast_slice_mut(output), count, channels),
            );
        } else {
            run(Sink::Words(bytemuck::cast_slice_mut(output), epilogue.clamp));
        }
    }
}

impl Stage for Depthwise {
    fn run(&self, call: &Call<'_>, [first, _]: [usize; 2], output: MatMut<'_, u8>, mut scratch: &mut [u8]) {
        let (x, Words { lines: height, uses, .. }, terms) = (self.geometry.x, self.words, self.weights.terms);
        let [line_bytes, blank_bytes, sums_bytes] = self.scratch;
        let (staged, blank) = (take(&mut scratch, height * line_bytes), take(&mut scratch, blank_bytes));
        let sums = take(&mut scratch, sums_bytes);
        let (end, pixel_bytes) = (first + output.rows(), output.columns());
        let output = output.into_dense().expect("the grain is all channels");

        // The first output line that the staged words serve, if they cover whole lines.
        let mut staged_for: Option<[usize; 3]> = None;
        let (mut pixel, mut place, mut blank_value) = (first, self.geometry.locate(first), None);
        while pixel < end {
            let [plane, line, column] = place;
            let count = (end - pixel).min(x.output - column).min(MAX_RUN);
            let target = &mut output[(pixel - first) * pixel_bytes..][..count * pixel_bytes];
            if self.reads_in_place() {
                let (mut lines, mut used) = ([Line::default(); MAX_HEIGHT], 0);
                for (kernel_row, source) in
                    (0..height).filter_map(|row| Some((row, self.source(place, row)?)))
                {
                    lines[used] = Line { input: bytemuck::cast_slice(call.input.from(source)), kernel_row };
                    used += 1;
                }
                let origin = (column * x.stride).wrapping_sub(x.pad_before).cast_signed();
                self.compute(call, pixel, (&lines[..used], x.input, origin), target, sums);
            } else {
                let usable = staged_for
                    .filter(|&[from_plane, from_line, _]| from_plane == plane && line - from_line < uses);
                let shift = usable.map_or(0, |[_, from_line, _]| line - from_line);
                if usable.is_none() {
                    let zero = self.bytes.zero(call, pixel) as u8;
                    if blank_value.replace(zero) != Some(zero) {
                        blank.fill(zero ^ self.bytes.mask);
                    }
                    self.stage(call, place, count, zero, staged, blank);
                    staged_for = (count == x.output).then_some(place);
                }
                let words: &[f32] = bytemuck::cast_slice(staged);
                let mut lines = [Line::default(); MAX_HEIGHT];
                for (index, line) in lines[..height * terms].iter_mut().enumerate() {
                    *line = Line {
                        input: &words[index / terms * line_bytes / 4..],
                        kernel_row: shift * height * terms + index,
                    };
                }
                self.compute(call, pixel, (&lines[..height * terms], reach(&x, count), 0), target, sums);
            }
            self.epilogue.activate(MatMut::new(target, count, pixel_bytes));
            (pixel, place) = (pixel + count, self.geometry.advance(place, count));
        }
    }

    fn scratch_bytes(&self) -> usize {
        let [line, blank, sums] = self.scratch;
        self.words.lines * line + padded(blank) + padded(sums)
    }

    fn grain(&self, _: &crate::cpu::CpuModel) -> Grain {
        let Geometry { x, outputs: channels, .. } = self.geometry;
        let vectors = self.geometry.pixels() * channels.div_ceil(self.lanes());
        let cycles = vectors * (self.words.lines * self.weights.terms * x.kernel / 2 + 5);
        Grain { unit: [x.output.min(MAX_RUN), channels], cycles, repeated: [0, 0], restaged: 0 }
    }

    fn record(&self) -> Record {
        let mut record = stage::record("depthwise".into(), self.kernel.format);
        if self.kernel.format.operand() == Operand::I8 {
            record.instruction_set = "neon sdot".into();
        }
        record
    }
}

impl Weights {
    fn pack(
        unit: &Unit<'_>,
        kernel: product::Depthwise,
        Words { slots, lines, uses }: Words,
    ) -> Result<Self> {
        let (data, taps, stride) =
            (unit.filter.constant.read()?, unit.geometry.taps(), unit.geometry.y.stride);
        let centered: Vec<i32> = match slots {
            1 => Vec::new(),
            _ => (data.bytes().chunks_exact(taps).enumerate())
                .flat_map(|(channel, stored)| stored.iter().copied().map(unit.filter.centering(channel)))
                .collect(),
        };
        // Each term takes as much as fits of what those before it left.
        let bound = if slots == 4 { 128 } else { 256 };
        let term = |weight: i32, index: usize| {
            let taken = |terms: usize| weight.clamp(-bound * terms as i32, (bound - 1) * terms as i32);
            taken(index + 1) - taken(index)
        };
        let terms = (1..MAX_TERMS)
            .find(|&index| centered.iter().all(|&weight| term(weight, index) == 0))
            .unwrap_or(MAX_TERMS);

        let kernel = product::Depthwise { height: uses * lines * terms, ..kernel };
        let mut packed = AlignedBytes::zeroed(kernel.packed_len() * 4)?;
        let floats = if slots == 1 { data.values::<f32>()? } else { &[] };
        kernel.pack(bytemuck::cast_slice_mut(&mut packed), |channel, row, tap| {
            if slots == 1 {
                return floats[channel * taps + row * kernel.taps + tap];
            }
            let (shift, line, index) = (row / terms / lines, row / terms % lines, row % terms);
            let weights = &centered[channel * taps..][..taps];
            let slot = |slot: usize| {
                let ky = (line * slots + slot).checked_sub(shift * stride)?;
                Some(term(*weights.get(ky * kernel.taps + tap)?, index))
            };
            let bits = 32 / slots as u32;
            let field =
                |at: usize| (slot(at).unwrap_or(0).cast_unsigned() & ((1 << bits) - 1)) << (at as u32 * bits);
            f32::from_bits((0..slots).map(field).sum())
        });
        Ok(Self {
            packed,
            terms,
            column_sums: centered.chunks_exact(taps).map(|weights| weights.iter().sum()).collect(),
            finite: floats.iter().all(|weight| weight.is_finite()),
        })
    }
}
