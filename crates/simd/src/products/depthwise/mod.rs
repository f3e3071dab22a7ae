//! Depthwise convolution, a line of output at a time.
//!
//! Floats are read in place. Bytes are first interleaved in scratch, so that one word holds a column of four input
//! lines (or two, in 16 bits) and one dot-product instruction does that many taps. A filter rarely fills its words,
//! so the same words also serve the next output line, with the weights shifted down. For one channel of a 3x3 filter:
//!
//! ```text
//!               interleaved words         weights for         weights for
//!               x=0  x=1  x=2  x=3        output line 0       output line 1
//! input line 0 │ a0 │ a1 │ a2 │ a3 │     │ w0 │ w1 │ w2 │    │ 0  │ 0  │ 0  │     Each column is one word.
//! input line 1 │ b0 │ b1 │ b2 │ b3 │     │ w3 │ w4 │ w5 │    │ w0 │ w1 │ w2 │     Three `sdot`s make an
//! input line 2 │ c0 │ c1 │ c2 │ c3 │     │ w6 │ w7 │ w8 │    │ w3 │ w4 │ w5 │     output, for a vector of
//! input line 3 │ d0 │ d1 │ d2 │ d3 │     │ 0  │ 0  │ 0  │    │ w6 │ w7 │ w8 │     channels.
//! ```
//!
//! On Arm, most layers of bytes need no such copy: see `direct`.
//!
//! With a channel multiplier, each input word is repeated, once for each of its output channels.

#[cfg(target_arch = "aarch64")]
mod direct;
mod weights;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::product::{
    DepthwiseInput, DepthwiseKernel, DepthwiseLine, DepthwiseOutput, OperandType, ProductFormat, StridedRows,
    Word, interleave_pairs, interleave_quads,
};
use inferrite_kernels::{Isa, MatMut};

use self::weights::{DepthwiseWeights, Interleaving};
use super::arithmetic::{Arithmetic, InputEncoding};
use super::epilogue::{Epilogue, Results};
use super::fused::FusedProduct;
use super::geometry::{Geometry, PixelPlace, inputs_under, receptive_field};
use super::partition::{BlockSize, WorkEstimate};
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Stage, StageInputs};
use crate::cpu::CpuModel;
use crate::parallel::padded;

/// The most rows in a filter, over all its planes. The list of lines for the kernel is on the stack.
const MAX_FILTER_ROWS: usize = 32;

/// The most output pixels of a line that are done at once, which bounds the scratch for long signals.
const MAX_RUN_PIXELS: usize = 1024;

/// The estimated cost of interleaving and of the epilogue, for each vector of results.
const OVERHEAD_CYCLES: usize = 5;

/// The stage for a product that [`Depthwise::applies`] to.
pub(super) fn create_stage(
    isa: Isa,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Box<dyn Stage>> {
    #[cfg(target_arch = "aarch64")]
    if let Some(stage) = direct::Direct::new(isa, product, context)? {
        return Ok(Box::new(stage));
    }
    Ok(Box::new(Depthwise::new(isa, product, context)?))
}

/// The stage for any product that [`Self::applies`] accepts.
pub(super) struct Depthwise {
    geometry: Geometry,
    /// The output channels for each input channel.
    multiplier: usize,
    kernel: DepthwiseKernel,
    interleaving: Interleaving,
    encoding: InputEncoding,
    weights: Arc<DepthwiseWeights>,
    epilogue: Epilogue,
    /// Whether the kernel reads the input tensor itself, and not an [`InputCopy`].
    reads_in_place: bool,
    /// The size of one line of [`InputCopy::words`].
    word_line_bytes: usize,
    /// The size of [`InputCopy::padding_line`].
    padding_line_bytes: usize,
    /// The size of a [`PixelRun`]'s integer sums, if those are dequantized afterwards.
    sums_bytes: usize,
}

/// Neighbouring output pixels within one line.
#[derive(Clone, Copy)]
struct PixelRun {
    first_pixel: usize,
    place: PixelPlace,
    len: usize,
}

/// A thread's copy of the input in scratch, and what that currently holds.
struct InputCopy<'a> {
    /// The lines of words under a run of outputs, with their padding.
    words: &'a mut [Word],
    /// The first output line that `words` serves, if whole lines were copied.
    copied_for: Option<PixelPlace>,
    /// Stands in for the stored input lines that lie in the padding.
    padding_line: &'a mut [u8],
    /// The operand that `padding_line` has been filled for.
    padding: Option<u8>,
}

impl Depthwise {
    pub fn applies(FusedProduct { geometry, filter, .. }: &FusedProduct<'_>) -> bool {
        let filter_rows = geometry.z.kernel * geometry.y.kernel;
        geometry.is_depthwise() && filter.columns_per_channel == 1 && filter_rows <= MAX_FILTER_ROWS
    }

    fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let format = format_for(isa, product.arithmetic);
        let operand = format.operand();
        let is_float = !operand.is_integer();
        let geometry @ Geometry { y, x, .. } = product.geometry;
        let multiplier = geometry.output_channels / geometry.input_channels;
        // The kernel takes a word of two `f16` channels as one channel.
        let channels = geometry.output_channels / (format.lanes() / isa.lanes());
        let interleaving = Interleaving::new(&geometry, operand);
        let mut kernel = DepthwiseKernel {
            format,
            channels,
            weight_rows: interleaving.shifts * interleaving.word_lines,
            taps: x.kernel,
            stride: x.stride,
            dilation: x.dilation,
        };
        let key = [operand as usize, isa.lanes(), interleaving.shifts, y.stride, x.kernel]
            .map(|number| number as u64);
        let weights = context.weights.get_or_pack([product.filter.constant.id()], &key, || {
            let weights = DepthwiseWeights::pack(product, kernel, interleaving)?;
            let bytes = weights.packed.len();
            Ok((weights, bytes))
        })?;
        kernel.weight_rows *= weights.terms;

        // Reading in place skips the taps over padding, and loads whole vectors from each pixel.
        let reads_in_place = is_float && weights.all_finite && multiplier == 1 && channels >= isa.lanes();
        let run_pixels = x.output.min(MAX_RUN_PIXELS);
        // A spare vector follows each line, since the kernel loads a whole one even at the last pixel.
        let line_words =
            if reads_in_place { 0 } else { receptive_field(&x, run_pixels) * channels + isa.lanes() };
        let is_dynamic = matches!(product.arithmetic, Arithmetic::Dynamic { .. });
        Ok(Self {
            geometry,
            multiplier,
            kernel,
            interleaving,
            encoding: InputEncoding::new(&product.arithmetic, operand),
            epilogue: Epilogue::new(isa, product, operand, &weights.channel_sums, context)?,
            weights,
            reads_in_place,
            word_line_bytes: padded(line_words * size_of::<Word>()),
            padding_line_bytes: line_words * size_of::<Word>() / interleaving.lines_per_word,
            sums_bytes: if is_dynamic { run_pixels * channels * size_of::<i32>() } else { 0 },
        })
    }

    /// Computes a run from the input tensor. Lines in the padding are left out, and the others are listed in `lines`.
    fn run_in_place<'a>(
        &self,
        inputs: &StageInputs<'a>,
        run: PixelRun,
        lines: &mut [DepthwiseLine<'a>],
        output: &mut [u8],
    ) {
        let x = &self.geometry.x;
        let mut used = 0;
        for weight_row in 0..self.interleaving.word_lines {
            if let Some(start) = input_line_start(&self.geometry, run.place, weight_row) {
                lines[used] =
                    DepthwiseLine { words: cast_slice(inputs.input.starting_at(start)), weight_row };
                used += 1;
            }
        }
        let origin = (run.place.column * x.stride).wrapping_sub(x.pad_before).cast_signed();
        self.compute(
            inputs,
            run,
            DepthwiseInput { lines: &lines[..used], width: x.input, origin },
            output,
            &mut [],
        );
    }

    /// Computes a run from the thread's copy, which is made anew unless that of an earlier line serves it too.
    fn run_from_copy(
        &self,
        inputs: &StageInputs<'_>,
        run: PixelRun,
        copy: &mut InputCopy<'_>,
        output: &mut [u8],
        sums: &mut [i32],
    ) {
        let Interleaving { word_lines, shifts, .. } = self.interleaving;
        let shift = match copy.copied_for {
            Some(first) if first.plane == run.place.plane && run.place.line - first.line < shifts => {
                run.place.line - first.line
            }
            _ => {
                self.copy_input(inputs, run, copy);
                0
            }
        };
        // Each line of words meets each term of its weights.
        let terms = self.weights.terms;
        let rows_per_shift = word_lines * terms;
        let mut lines = [DepthwiseLine::default(); MAX_FILTER_ROWS];
        let lines = &mut lines[..rows_per_shift];
        for (index, line) in lines.iter_mut().enumerate() {
            let words = &copy.words[index / terms * self.word_line_bytes / size_of::<Word>()..];
            *line = DepthwiseLine { words, weight_row: shift * rows_per_shift + index };
        }
        let width = receptive_field(&self.geometry.x, run.len);
        self.compute(inputs, run, DepthwiseInput { lines, width, origin: 0 }, output, sums);
    }

    /// Gathers the words that a run of outputs reads, padding included.
    fn copy_input(&self, inputs: &StageInputs<'_>, run: PixelRun, copy: &mut InputCopy<'_>) {
        let x = self.geometry.x;
        let pixel_words = self.kernel.channels;
        let stored_pixel_words = if self.multiplier > 1 { self.geometry.input_channels } else { pixel_words };
        let lines_per_word = self.interleaving.lines_per_word;
        let isa = self.kernel.format.isa();
        let sign_flip = self.encoding.sign_flip;

        // For floats this is 0, whose bits are those of 0.0.
        let padding = inputs.padding_value(self.encoding, run.first_pixel) as u8;
        let padding_word = if lines_per_word == 2 {
            bytemuck::cast([u16::from(padding); 2])
        } else {
            Word::from_ne_bytes([padding; 4])
        };
        if copy.padding != Some(padding) {
            copy.padding = Some(padding);
            copy.padding_line.fill(padding ^ sign_flip);
        }
        copy.copied_for = if run.len == x.output { Some(run.place) } else { None };

        let columns = inputs_under(&x, run.place.column, run.len);
        let stored_bytes =
            columns.inside.start * inputs.input.pixel_bytes..columns.inside.end * inputs.input.pixel_bytes;
        let stored_line = |filter_row: usize| match input_line_start(&self.geometry, run.place, filter_row) {
            Some(start) => &inputs.input.starting_at(start)[stored_bytes.clone()],
            None => &copy.padding_line[..stored_bytes.len()],
        };
        for (index, line) in copy.words.chunks_exact_mut(self.word_line_bytes / size_of::<Word>()).enumerate()
        {
            let line = &mut line[..columns.len * pixel_words];
            let (left, rest) = line.split_at_mut(columns.padding_before * pixel_words);
            let (middle, right) = rest.split_at_mut(columns.inside.len() * pixel_words);
            left.fill(padding_word);
            right.fill(padding_word);

            let row = |field: usize| stored_line(index * lines_per_word + field);
            let words = &mut middle[..columns.inside.len() * stored_pixel_words];
            match lines_per_word {
                1 => words.copy_from_slice(cast_slice(row(0))),
                2 => interleave_pairs(isa, row(0), row(1), sign_flip, words),
                _ => interleave_quads(isa, [row(0), row(1), row(2), row(3)], sign_flip, words),
            }
            if self.multiplier > 1 {
                repeat_each(middle, self.multiplier);
            }
        }
    }

    /// Runs the kernel, and all of the epilogue but the last activation.
    fn compute(
        &self,
        inputs: &StageInputs<'_>,
        run: PixelRun,
        input: DepthwiseInput<'_>,
        output: &mut [u8],
        sums: &mut [i32],
    ) {
        let epilogue = &self.epilogue;
        let channels = self.geometry.output_channels;
        let at = OutputIndex { pixel: run.first_pixel, channel: 0 };
        let run_kernel =
            |output: DepthwiseOutput<'_>| self.kernel.run(input, cast_slice(&self.weights.packed), output);
        match &epilogue.results {
            Results::Bytes { .. } => {
                let requantize = epilogue.requantize(0).expect("the results are bytes");
                run_kernel(DepthwiseOutput::Bytes {
                    pixels: output,
                    bias: &epilogue.terms.integer_bias,
                    requantize,
                });
            }
            Results::Floats => {
                let pixels = cast_slice_mut(output);
                let bias = &epilogue.terms.float_bias;
                if inputs.residual.is_none() {
                    return run_kernel(DepthwiseOutput::Floats { pixels, bias, clamp: epilogue.clamp });
                }
                // The kernel adds no residual, and the clamp comes after that.
                run_kernel(DepthwiseOutput::Floats { pixels, bias, clamp: None });
                epilogue.add_residual_and_clamp(inputs, at, MatMut::new(pixels, run.len, channels));
            }
            Results::Halves => run_kernel(DepthwiseOutput::Halves {
                pixels: cast_slice_mut(output),
                bias: &epilogue.terms.half_bias,
                clamp: epilogue.clamp,
            }),
            Results::Dequantized => {
                let sums = &mut sums[..run.len * channels];
                run_kernel(DepthwiseOutput::Integers { pixels: sums, bias: &epilogue.terms.integer_bias });
                let output = MatMut::new(output, run.len, channels * size_of::<f32>());
                epilogue.finish_sums(inputs, at, StridedRows { data: sums, stride: channels }, output);
            }
            Results::Integers => run_kernel(DepthwiseOutput::Integers {
                pixels: cast_slice_mut(output),
                bias: &epilogue.terms.integer_bias,
            }),
        }
    }
}

/// The first pixel of the input line under a row of the filter, or `None` in the padding. `filter_row` may lie
/// below the filter, in the spare part of a word.
#[inline]
fn input_line_start(geometry: &Geometry, place: PixelPlace, filter_row: usize) -> Option<usize> {
    let Geometry { z, y, .. } = geometry;
    let (z_tap, y_tap) = if z.kernel == 1 {
        (0, filter_row)
    } else {
        ((filter_row / y.kernel).min(z.kernel - 1), filter_row % y.kernel)
    };
    geometry.input_line_start(place.plane, z_tap, place.line * y.stride + y_tap * y.dilation)
}

fn record(format: ProductFormat) -> Record {
    let mut record = stage::record("depthwise".into(), format);
    // The format names the GEMM's instruction, which may be `smmla`. The depthwise kernels take `sdot` for that.
    if format.operand() == OperandType::I8 && format.has_byte_dot_product() {
        record.instruction_set = "neon sdot".into();
    }
    record
}

fn format_for(isa: Isa, arithmetic: Arithmetic) -> ProductFormat {
    match arithmetic {
        Arithmetic::Half => ProductFormat::f16(isa).expect("only a tier that has the format takes the layer"),
        Arithmetic::Float => ProductFormat::f32(isa),
        _ => ProductFormat::int8(isa),
    }
}

/// Fills `words` with each of its first ones, `times` times over. It goes backwards, so as to work in place.
fn repeat_each(words: &mut [Word], times: usize) {
    for index in (0..words.len() / times).rev() {
        let word = words[index];
        words[index * times..][..times].fill(word);
    }
}

impl Stage for Depthwise {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, mut scratch: &mut [u8]) {
        let mut copy = InputCopy {
            words: take(&mut scratch, self.interleaving.word_lines * self.word_line_bytes),
            copied_for: None,
            padding_line: take(&mut scratch, self.padding_line_bytes),
            padding: None,
        };
        let sums = take(&mut scratch, self.sums_bytes);
        let pixels = output.rows();
        let pixel_bytes = output.columns();
        let output = output.into_dense().expect("a granule has all channels");

        let mut lines = [DepthwiseLine::default(); MAX_FILTER_ROWS];
        let mut place = self.geometry.locate(at.pixel);
        let mut done = 0;
        while done < pixels {
            let len = (pixels - done).min(self.geometry.x.output - place.column).min(MAX_RUN_PIXELS);
            let run = PixelRun { first_pixel: at.pixel + done, place, len };
            let target = &mut output[done * pixel_bytes..][..len * pixel_bytes];
            if self.reads_in_place {
                self.run_in_place(inputs, run, &mut lines, target);
            } else {
                self.run_from_copy(inputs, run, &mut copy, target, sums);
            }
            self.epilogue.activate(MatMut::new(target, len, pixel_bytes));
            place = self.geometry.advance(place, len);
            done += len;
        }
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes([
            self.interleaving.word_lines * self.word_line_bytes,
            self.padding_line_bytes,
            self.sums_bytes,
        ])
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let Geometry { x, output_channels: channels, .. } = self.geometry;
        let vectors = self.geometry.output_pixels() * self.kernel.channels.div_ceil(cpu.isa.lanes());
        // A core starts two dot products in a cycle.
        let dots_per_vector = self.interleaving.word_lines * self.weights.terms * x.kernel;
        let granule = BlockSize { pixels: x.output.min(MAX_RUN_PIXELS), channels };
        WorkEstimate::by_pixels_only(granule, vectors * (dots_per_vector / 2 + OVERHEAD_CYCLES))
    }

    fn record(&self) -> Record {
        record(self.kernel.format)
    }
}
