//! Presenting the input of a depthwise convolution to its kernel, a line of output at a time.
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
//! A filter of one row, as over a signal, would leave most of each word idle. Its words hold the pixels under four
//! successive taps instead.
//!
//! With a channel multiplier, each input word is repeated, once for each of its output channels.

use bytemuck::cast_slice;
use inferrite_core::backend::Record;
use inferrite_core::layer::WindowAxis;
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{DepthwiseInput, DepthwiseLine, Word, interleave_pairs, interleave_quads};

use super::weights::{FilterLayout, Interleaving};
use super::{MAX_FILTER_ROWS, MAX_RUN_PIXELS, input_line_start};
use crate::parallel::padded;
use crate::products::arithmetic::{Arithmetic, InputEncoding};
use crate::products::geometry::{Geometry, PixelPlace, inputs_under, receptive_field};
use crate::products::partition::{BlockSize, WorkEstimate};
use crate::products::scratch::{take, total_bytes};
use crate::products::stage::{OutputIndex, StageInputs};

/// The estimated cost of interleaving and of the epilogue, for each vector of results.
const OVERHEAD_CYCLES: usize = 5;

/// About how many words of a signal are copied at once, so that they stay in the first-level cache.
const SIGNAL_RUN_WORDS: usize = 4096;

/// The outputs in a tile of the kernel.
const TILE_PIXELS: usize = 8;

/// Threads divide a signal at multiples of this many outputs.
const SIGNAL_GRANULE: usize = 4 * TILE_PIXELS;

/// Declares `$name` as a list of `$len` lines on the stack. Clearing the longest would take as long as a short line does.
macro_rules! lines_on_stack {
    ($name:ident, $len:expr) => {
        let (mut few, mut some, mut many);
        let $name: &mut [DepthwiseLine<'_>] = match $len {
            len @ ..=8 => {
                few = [DepthwiseLine::default(); 8];
                &mut few[..len]
            }
            len @ ..=32 => {
                some = [DepthwiseLine::default(); 32];
                &mut some[..len]
            }
            len => {
                many = [DepthwiseLine::default(); MAX_FILTER_ROWS];
                &mut many[..len]
            }
        };
    };
}

/// The walk along the output's lines, for any weights.
pub(super) struct Lines {
    pub geometry: Geometry,
    pub layout: FilterLayout,
    /// The output channels for each input channel.
    multiplier: usize,
    encoding: InputEncoding,
    /// The windows along a line of words, as the kernel sees them.
    words_axis: WindowAxis,
    /// The most pixels in a [`PixelRun`].
    run_pixels: usize,
    /// The size of one line of [`InputCopy::words`].
    word_line_bytes: usize,
    /// The size of [`InputCopy::padding_line`].
    padding_line_bytes: usize,
    /// The size of a [`PixelRun`]'s integer sums, if those are dequantized afterwards.
    sums_bytes: usize,
}

/// Neighbouring output pixels within one line.
#[derive(Clone, Copy)]
pub(super) struct PixelRun {
    pub first_pixel: usize,
    place: PixelPlace,
    pub len: usize,
}

/// A thread's copy of the input in scratch, and what that currently holds.
struct InputCopy<'a> {
    /// The lines of words under a run of outputs, with their padding.
    words: &'a mut [Word],
    /// The first output line that `words` serves, if whole lines were copied.
    copied_for: Option<PixelPlace>,
    /// Stands in for the stored input lines that lie in the padding. For a filter of one row, it holds
    /// the stored line with its padding.
    padding_line: &'a mut [u8],
    /// The operand that `padding_line` has been filled for.
    padding: Option<u8>,
}

impl Lines {
    /// Whether the kernel can read the input tensor itself, if all weights are finite. It then skips the taps over
    /// padding, and loads whole vectors from each pixel.
    pub fn can_read_in_place(geometry: &Geometry, FilterLayout { kernel, .. }: &FilterLayout) -> bool {
        let keeps_channels = geometry.input_channels == geometry.output_channels;
        !kernel.format.operand().is_integer()
            && keeps_channels
            && kernel.channels >= kernel.format.isa().lanes()
    }

    /// `may_copy` is false if every run will read in place.
    pub fn new(geometry: Geometry, arithmetic: &Arithmetic, layout: FilterLayout, may_copy: bool) -> Self {
        let FilterLayout { kernel, interleaving, .. } = layout;
        let words_axis = WindowAxis { kernel: kernel.taps, dilation: kernel.dilation, ..geometry.x };
        let mut run_pixels = geometry.x.output.min(MAX_RUN_PIXELS);
        if interleaving.runs_along_line {
            // Neighbouring runs both copy the words that one window reaches over.
            let fitting =
                (SIGNAL_RUN_WORDS / kernel.channels).max(receptive_field(&words_axis, 1).saturating_mul(4));
            // With several words in a window, a tile takes outputs that lie as far apart as those do.
            let spacing = if kernel.taps > 1 { kernel.dilation.min(MAX_RUN_PIXELS) } else { 1 };
            let granule = TILE_PIXELS * spacing;
            run_pixels = run_pixels.min(fitting.min(MAX_RUN_PIXELS).next_multiple_of(granule));
        }
        // A spare vector follows each line, since the kernel loads a whole one even at the last pixel.
        let line_words =
            receptive_field(&words_axis, run_pixels) * kernel.channels + kernel.format.isa().lanes();
        let line_bytes = if may_copy { line_words * size_of::<Word>() } else { 0 };
        let is_dynamic = matches!(arithmetic, Arithmetic::Dynamic { .. });
        let mut lines = Self {
            geometry,
            layout,
            multiplier: geometry.output_channels / geometry.input_channels,
            encoding: InputEncoding::new(arithmetic, kernel.format.operand()),
            words_axis,
            run_pixels,
            word_line_bytes: padded(line_bytes),
            padding_line_bytes: line_bytes / interleaving.lines_per_word,
            sums_bytes: if is_dynamic { run_pixels * kernel.channels * size_of::<i32>() } else { 0 },
        };
        if interleaving.runs_along_line {
            lines.padding_line_bytes =
                receptive_field(&lines.signal_axis(), run_pixels) * geometry.input_channels;
        }
        lines
    }

    /// The windows of a filter of one row, with the taps of weight zero that fill its last word.
    fn signal_axis(&self) -> WindowAxis {
        WindowAxis {
            kernel: self.words_axis.kernel * self.layout.interleaving.lines_per_word,
            ..self.geometry.x
        }
    }

    /// Calls `compute` for each run of a block of whole pixels, with its input, its output and room for its sums.
    #[inline]
    pub fn for_each_run(
        &self,
        (inputs, reads_in_place): (&StageInputs<'_>, bool),
        at: OutputIndex,
        output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
        compute: impl Fn(PixelRun, DepthwiseInput<'_>, &mut [u8], &mut [i32]),
    ) {
        let word_lines = self.layout.interleaving.word_lines;
        let mut copy = InputCopy {
            words: take(&mut scratch, word_lines * self.word_line_bytes),
            copied_for: None,
            padding_line: take(&mut scratch, self.padding_line_bytes),
            padding: None,
        };
        let sums = take(&mut scratch, self.sums_bytes);
        let pixels = output.rows();
        let pixel_bytes = output.columns();
        let output = output.into_dense().expect("a granule has all channels");

        lines_on_stack!(stored_lines, if reads_in_place { word_lines } else { 0 });
        let mut place = self.geometry.locate(at.pixel);
        let mut done = 0;
        while done < pixels {
            let len = (pixels - done).min(self.geometry.x.output - place.column).min(self.run_pixels);
            let run = PixelRun { first_pixel: at.pixel + done, place, len };
            let target = &mut output[done * pixel_bytes..][..len * pixel_bytes];
            if reads_in_place {
                compute(run, self.in_place(inputs, run, stored_lines), target, sums);
            } else {
                lines_on_stack!(copied_lines, word_lines * self.layout.terms);
                compute(run, self.copied(inputs, run, &mut copy, copied_lines), target, sums);
            }
            place = self.geometry.advance(place, len);
            done += len;
        }
    }

    /// A run's input in the input tensor. Lines in the padding are left out, and the others are listed in `lines`.
    #[inline]
    fn in_place<'a: 'l, 'l>(
        &self,
        inputs: &StageInputs<'a>,
        run: PixelRun,
        lines: &'l mut [DepthwiseLine<'a>],
    ) -> DepthwiseInput<'l> {
        let x = &self.geometry.x;
        let mut used = 0;
        for weight_row in 0..lines.len() {
            if let Some(start) = input_line_start(&self.geometry, run.place, weight_row) {
                lines[used] =
                    DepthwiseLine { words: cast_slice(inputs.input.starting_at(start)), weight_row };
                used += 1;
            }
        }
        let origin = (run.place.column * x.stride).wrapping_sub(x.pad_before).cast_signed();
        DepthwiseInput { lines: &lines[..used], width: x.input, origin }
    }

    /// A run's input in the thread's copy, which is made anew unless that of an earlier line serves it too.
    #[inline]
    fn copied<'a: 'l, 'l>(
        &self,
        inputs: &StageInputs<'_>,
        run: PixelRun,
        copy: &'a mut InputCopy<'_>,
        lines: &'l mut [DepthwiseLine<'a>],
    ) -> DepthwiseInput<'l> {
        let FilterLayout { interleaving: Interleaving { shifts, runs_along_line, .. }, terms, .. } =
            self.layout;
        let shift = match copy.copied_for {
            Some(first) if first.plane == run.place.plane && run.place.line - first.line < shifts => {
                run.place.line - first.line
            }
            _ if runs_along_line => {
                self.copy_signal(inputs, run, copy);
                0
            }
            _ => {
                self.copy_input(inputs, run, copy);
                0
            }
        };
        // Each line of words meets each term of its weights.
        let first_row = shift * lines.len();
        for (index, line) in lines.iter_mut().enumerate() {
            let words = &copy.words[index / terms * self.word_line_bytes / size_of::<Word>()..];
            *line = DepthwiseLine { words, weight_row: first_row + index };
        }
        DepthwiseInput { lines, width: receptive_field(&self.words_axis, run.len), origin: 0 }
    }

    /// Gathers the words that a run of outputs reads, padding included.
    fn copy_input(&self, inputs: &StageInputs<'_>, run: PixelRun, copy: &mut InputCopy<'_>) {
        let x = self.geometry.x;
        let pixel_words = self.layout.kernel.channels;
        let stored_pixel_words = if self.multiplier > 1 { self.geometry.input_channels } else { pixel_words };
        let lines_per_word = self.layout.interleaving.lines_per_word;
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

            let words = &mut middle[..columns.inside.len() * stored_pixel_words];
            self.interleave(|field| stored_line(index * lines_per_word + field), words);
            repeat_each(middle, self.multiplier);
        }
    }

    /// [`Self::copy_input`] for the bytes under a filter of one row.
    fn copy_signal(&self, inputs: &StageInputs<'_>, run: PixelRun, copy: &mut InputCopy<'_>) {
        let Geometry { x, input_channels: channels, .. } = self.geometry;
        let columns = inputs_under(&self.signal_axis(), run.place.column, run.len);
        let stored = input_line_start(&self.geometry, run.place, 0).map_or(&[][..], |start| {
            &inputs.input.starting_at(start)[columns.inside.start * channels..columns.inside.end * channels]
        });
        let line = if stored.len() == columns.len * channels {
            stored
        } else {
            let line = &mut copy.padding_line[..columns.len * channels];
            line.fill(inputs.padding_value(self.encoding, run.first_pixel) as u8 ^ self.encoding.sign_flip);
            line[columns.padding_before * channels..][..stored.len()].copy_from_slice(stored);
            line
        };
        let width = receptive_field(&self.words_axis, run.len);
        self.interleave(|field| &line[field * x.dilation * channels..], &mut copy.words[..width * channels]);
        repeat_each(&mut copy.words[..width * self.layout.kernel.channels], self.multiplier);
    }

    /// Fills `words` from the stored line for each field of a word.
    #[inline]
    fn interleave<'a>(&self, line: impl Fn(usize) -> &'a [u8], words: &mut [Word]) {
        let (isa, sign_flip) = (self.layout.kernel.format.isa(), self.encoding.sign_flip);
        match self.layout.interleaving.lines_per_word {
            1 => words.copy_from_slice(cast_slice(line(0))),
            2 => interleave_pairs(isa, line(0), line(1), sign_flip, words),
            _ => interleave_quads(isa, [line(0), line(1), line(2), line(3)], sign_flip, words),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        let words = self.layout.interleaving.word_lines * self.word_line_bytes;
        total_bytes([words, self.padding_line_bytes, self.sums_bytes])
    }

    pub fn estimate(&self) -> WorkEstimate {
        let FilterLayout { kernel, interleaving, terms } = self.layout;
        let vectors = self.geometry.output_pixels() * kernel.channels.div_ceil(kernel.format.isa().lanes());
        // A core starts two dot products in a cycle.
        let dots_per_vector = interleaving.word_lines * terms * kernel.taps;
        // Threads divide a signal anywhere, and an image between its lines.
        let is_signal = self.geometry.y.output == 1;
        let pixels = self.geometry.x.output.min(if is_signal { SIGNAL_GRANULE } else { MAX_RUN_PIXELS });
        let granule = BlockSize { pixels, channels: self.geometry.output_channels };
        WorkEstimate::by_pixels_only(granule, vectors * (dots_per_vector / 2 + OVERHEAD_CYCLES))
    }

    pub fn record(&self) -> Record {
        super::record(self.layout.kernel.format)
    }
}

/// Fills `words` with each of its first ones, `times` times over. It goes backwards, so as to work in place.
#[inline]
fn repeat_each(words: &mut [Word], times: usize) {
    #[inline(always)]
    fn repeat(words: &mut [Word], times: usize) {
        for index in (0..words.len() / times).rev() {
            let word = words[index];
            words[index * times..][..times].fill(word);
        }
    }
    // With a constant count, the filling is one or two stores.
    match times {
        1 => {}
        2 => repeat(words, 2),
        3 => repeat(words, 3),
        4 => repeat(words, 4),
        8 => repeat(words, 8),
        _ => repeat(words, times),
    }
}
