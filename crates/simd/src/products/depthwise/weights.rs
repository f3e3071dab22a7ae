//! How a depthwise filter's rows are gathered into words, and packing its weights to match.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::{AlignedBytes, DataType, Result, TensorInfo, f16};
use inferrite_kernels::Isa;
use inferrite_kernels::product::{DepthwiseKernel, OperandType, ProductFormat, Word};

use crate::products::arithmetic::Arithmetic;
use crate::products::conversion::centering;
use crate::products::fused::FusedProduct;
use crate::products::geometry::Geometry;
use crate::products::weights::WeightSums;

/// A weight less its zero point lies within ±255, which takes up to three signed bytes that add up to it.
const MAX_TERMS: usize = 3;

/// How the input lines under a filter are interleaved into lines of words.
#[derive(Clone, Copy)]
pub(super) struct Interleaving {
    /// The input lines in a word: 1 for floats, 2 for 16-bit integers and 4 for bytes.
    pub lines_per_word: usize,
    /// The lines of words that cover the filter.
    pub word_lines: usize,
    /// How many output lines those serve, each with the weights shifted further down the words.
    pub shifts: usize,
    /// Whether the filter has one row, and a word holds the pixels under successive taps in place of lines.
    pub runs_along_line: bool,
}

impl Interleaving {
    fn new(Geometry { z, y, x, .. }: &Geometry, operand: OperandType) -> Self {
        let filter_rows = z.kernel * y.kernel;
        let lines_per_word = if operand.is_integer() { size_of::<Word>() / operand.size() } else { 1 };
        let word_lines = filter_rows.div_ceil(lines_per_word);
        let spare_lines = word_lines * lines_per_word - filter_rows;
        let runs_along_line = lines_per_word > 1 && filter_rows == 1 && x.kernel > 1;
        let lines_adjoin = z.kernel == 1 && y.dilation == 1 && !runs_along_line;
        let shifts = if lines_adjoin { spare_lines / y.stride + 1 } else { 1 };
        Self { lines_per_word, word_lines, shifts, runs_along_line }
    }
}

/// The arrangement of a packed depthwise filter. The kernel's weight rows are `[shift][word line][term]`.
#[derive(Clone, Copy)]
pub(super) struct FilterLayout {
    pub kernel: DepthwiseKernel,
    pub interleaving: Interleaving,
    /// How many operands each weight is the sum of. Weights that do not fit the operands' type without their zero
    /// point, as in `uint8` models, are split, and the same input is multiplied by each term.
    pub terms: usize,
}

impl FilterLayout {
    /// The layout with one term.
    pub fn new(isa: Isa, geometry: &Geometry, arithmetic: &Arithmetic) -> Self {
        let format = match arithmetic {
            Arithmetic::Half => {
                ProductFormat::f16(isa).expect("only a tier that has the format takes the layer")
            }
            Arithmetic::Float => ProductFormat::f32(isa),
            _ => ProductFormat::int8(isa),
        };
        let interleaving = Interleaving::new(geometry, format.operand());
        let taps_per_word = if interleaving.runs_along_line { interleaving.lines_per_word } else { 1 };
        let kernel = DepthwiseKernel {
            format,
            // The kernel takes a word of two `f16` channels as one channel.
            channels: geometry.output_channels / (format.lanes() / isa.lanes()),
            weight_rows: interleaving.shifts * interleaving.word_lines,
            taps: geometry.x.kernel.div_ceil(taps_per_word),
            stride: geometry.x.stride,
            dilation: geometry.x.dilation * taps_per_word,
        };
        Self { kernel, interleaving, terms: 1 }
    }

    pub fn with_terms(self, terms: usize) -> Self {
        let weight_rows = self.kernel.weight_rows / self.terms * terms;
        Self { kernel: DepthwiseKernel { weight_rows, ..self.kernel }, terms, ..self }
    }

    /// The layout with as many terms as these integer weights need, each less its zero point.
    pub fn holding(self, weights: impl Iterator<Item = i32> + Clone) -> Self {
        let operand = self.kernel.format.operand();
        // This many terms are enough if the next one is zero for every weight.
        let is_enough = |&terms: &usize| weights.clone().all(|weight| term_of(weight, terms, operand) == 0);
        self.with_terms((1..MAX_TERMS).find(is_enough).unwrap_or(MAX_TERMS))
    }

    pub fn packed_bytes(&self) -> usize {
        self.kernel.packed_len() * size_of::<Word>()
    }

    /// Packs a filter of floats into zeroed memory, and tells whether all its weights are finite.
    pub fn pack_floats(&self, geometry: &Geometry, stored: &[u8], packed: &mut [Word]) -> bool {
        let (kernel, taps) = (&self.kernel, geometry.taps());
        let index = |channel: usize, row: usize, tap: usize| channel * taps + row * kernel.taps + tap;
        if kernel.format.operand() == OperandType::F16 {
            let weights: &[f16] = cast_slice(stored);
            kernel.pack(packed, |pair, row, tap| {
                bytemuck::cast([0, 1].map(|half| weights[index(2 * pair + half, row, tap)]))
            });
            weights.iter().all(|weight| weight.is_finite())
        } else {
            let weights: &[f32] = cast_slice(stored);
            kernel.pack(packed, |channel, row, tap| weights[index(channel, row, tap)].to_bits());
            // With no early exit, the compiler vectorises this.
            weights.iter().fold(true, |all, weight| all & weight.is_finite())
        }
    }

    /// Packs a filter of integers, each less its zero point, into zeroed memory.
    pub fn pack_integers(&self, geometry: &Geometry, centered: &[i32], packed: &mut [Word]) {
        let Self {
            kernel,
            interleaving: Interleaving { lines_per_word, word_lines, runs_along_line, .. },
            terms,
        } = *self;
        let (operand, taps) = (kernel.format.operand(), geometry.taps());
        let field_bits = Word::BITS as usize / lines_per_word;
        kernel.pack(packed, |channel, weight_row, tap| {
            let shift = weight_row / terms / word_lines;
            let word_line = weight_row / terms % word_lines;
            let term = weight_row % terms;
            let weights = &centered[channel * taps..][..taps];
            let mut word = 0;
            for field in 0..lines_per_word {
                // Lines above and below this shift's window get a weight of zero, as do taps beyond the last.
                let index = if runs_along_line {
                    Some(tap * lines_per_word + field)
                } else {
                    let input_line = word_line * lines_per_word + field;
                    input_line.checked_sub(shift * geometry.y.stride).map(|row| row * kernel.taps + tap)
                };
                if let Some(&weight) = index.and_then(|index| weights.get(index)) {
                    let bits = term_of(weight, term, operand).cast_unsigned() & ((1 << field_bits) - 1);
                    word |= bits << (field * field_bits);
                }
            }
            word
        });
    }
}

/// The least and the greatest value that each channel of an 8-bit filter can hold, less its zero point.
pub(super) fn extreme_weights(filter: &TensorInfo) -> impl Iterator<Item = i32> + Clone {
    let extremes = if filter.dtype() == DataType::I8 { [0x80, 0x7f] } else { [0, 0xff] };
    (0..filter.shape()[0]).flat_map(move |channel| extremes.map(centering(filter, channel)))
}

/// A constant depthwise filter that has been packed.
pub(super) struct DepthwiseWeights {
    pub packed: AlignedBytes,
    /// See [`FilterLayout::terms`].
    pub terms: usize,
    pub channel_sums: WeightSums,
    /// Whether no weight is NaN or infinite, so that the taps over padding can be skipped.
    pub all_finite: bool,
}

impl DepthwiseWeights {
    /// Packs in this layout, but with as many terms as the weights turn out to need.
    pub fn pack(
        FusedProduct { geometry, filter, .. }: &FusedProduct<'_>,
        layout: FilterLayout,
    ) -> Result<Self> {
        let data = filter.constant.read()?;
        if !layout.kernel.format.operand().is_integer() {
            let mut packed = AlignedBytes::zeroed(layout.packed_bytes())?;
            let all_finite = layout.pack_floats(geometry, data.bytes(), cast_slice_mut(&mut packed));
            return Ok(Self { packed, terms: 1, channel_sums: WeightSums::default(), all_finite });
        }
        let centered = filter.centered(data.bytes(), geometry.taps());
        let layout = layout.holding(centered.iter().copied());
        let mut packed = AlignedBytes::zeroed(layout.packed_bytes())?;
        layout.pack_integers(geometry, &centered, cast_slice_mut(&mut packed));
        let channel_sums = WeightSums::of(&centered, geometry.taps());
        Ok(Self { packed, terms: layout.terms, channel_sums, all_finite: true })
    }
}

/// One of the operands that add up to a weight. Each takes as much as fits of what those before it left: in signed
/// bytes, 200 is 127 + 73 + 0, and 255 is 127 + 127 + 1.
fn term_of(weight: i32, index: usize, operand: OperandType) -> i32 {
    // 16 bits hold any weight in the first term.
    let limit = if operand.size() == 1 { 128 } else { 256 };
    let sum_of_first = |terms: usize| weight.clamp(-limit * terms as i32, (limit - 1) * terms as i32);
    sum_of_first(index + 1) - sum_of_first(index)
}
