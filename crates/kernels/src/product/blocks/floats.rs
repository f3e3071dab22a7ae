//! Products whose activations stay in `f32`.
//!
//! Each weight is computed as dequantizing would, and each sum takes its terms in order. So the results are those of
//! the same product with dense weights, bit for bit.

#![allow(
    unsafe_code,
    reason = "checking each store of a dequantized vector would take as long as computing it"
)]

use bytemuck::cast_slice;

use super::layout::lowest_bit;
use super::{BlockLayout, BlockProduct, UNIT, VECTORS, load_columns, prefetch_ahead, store_columns};
use crate::MatMut;
use crate::product::{FloatEpilogue, Lhs, Panels, ProductFormat, multiply_floats};
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// With up to this many rows, decoding the weights again for each costs less than storing them.
const FEW_ROWS: usize = 2;

/// The scratch that [`multiply_unrounded`] needs for up to this many rows.
pub fn unrounded_scratch_bytes(layout: &BlockLayout, rows: usize) -> usize {
    let columns = if rows <= FEW_ROWS { 1 } else { dense_panel_width(layout) };
    columns * layout.padded_depth() * size_of::<f32>()
}

/// The columns that are dequantized at once: as many whole panels as the GEMM's widest tile takes.
fn dense_panel_width(layout: &BlockLayout) -> usize {
    let widest = ProductFormat::f32(layout.isa).facts().max_vectors;
    widest / VECTORS * layout.panel_width()
}

/// Writes the product, with its activations as they are.
pub fn multiply_unrounded(product: &BlockProduct<'_>, scratch: &mut [f32], mut output: MatMut<'_, f32>) {
    let layout = product.panels.layout;
    if output.rows() > FEW_ROWS {
        return multiply_through_buffer(product, scratch, output);
    }
    // Each row is copied, so that zeros follow it where the weights are padded.
    let depth = layout.depth;
    scratch[depth..layout.padded_depth()].fill(0.0);
    for r in 0..output.rows() {
        scratch[..depth].copy_from_slice(&product.rows[r * depth..][..depth]);
        let (row, output) = (&scratch[..layout.padded_depth()], output.row(r));
        dispatch!(layout.isa, move s => with_decoder!(s, layout, decoder => {
            multiply_row(decoder, row, product, output)
        }));
    }
}

#[inline(always)]
fn multiply_row<S: SimdToken, const BITS: usize>(
    decoder: Decoder<'_, S, BITS>,
    row: &[f32],
    product: &BlockProduct<'_>,
    output: &mut [f32],
) {
    let (s, width) = (decoder.s, VECTORS * S::LANES);
    let panels = product.panels.covering(output.len());
    for ((panel, output), bias) in panels.zip(output.chunks_mut(width)).zip(product.bias.chunks(width)) {
        let mut sums = load_columns(s, bias);
        decoder.for_each_weight(
            panel,
            row.as_chunks::<UNIT>().0.iter(),
            #[inline(always)]
            |activations, index, weights| {
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = s.splat(activations[index]).mul_add(weights, *sum);
                }
            },
        );
        store_columns::<S>(sums, output);
    }
}

fn multiply_through_buffer(product: &BlockProduct<'_>, buffer: &mut [f32], mut output: MatMut<'_, f32>) {
    let layout = product.panels.layout;
    let (rows, columns) = (output.rows(), output.columns());
    let lhs = Lhs::matrix(cast_slice(product.rows), layout.depth * size_of::<f32>(), layout.depth);
    let dense_width = dense_panel_width(layout);
    for first in (0..columns).step_by(dense_width) {
        let width = dense_width.min(columns - first);
        // The GEMM takes a panel of as many vectors as its columns need.
        let step_len = width.next_multiple_of(layout.isa.lanes());
        let dense = &mut buffer[..layout.padded_depth() * step_len];
        for (index, panel) in product.panels.from_column(first).covering(width).enumerate() {
            let (first_column, dense) = (index * layout.panel_width(), &mut *dense);
            dispatch!(layout.isa, move s => with_decoder!(s, layout, decoder => {
                dequantize_panel(decoder, panel, dense, step_len, first_column)
            }));
        }
        let epilogue = FloatEpilogue { bias: Some(&product.bias[first..]), ..FloatEpilogue::default() };
        let (format, panel) = (ProductFormat::f32(layout.isa), Panels::single(cast_slice(dense)));
        multiply_floats(format, &lhs, panel, &epilogue, output.block(0..rows, first..first + width));
    }
}

/// Writes a panel's weights into the steps of a dense panel, from one of its columns on, as far as they fit.
#[inline(always)]
fn dequantize_panel<S: SimdToken, const BITS: usize>(
    decoder: Decoder<'_, S, BITS>,
    panel: &[i32],
    dense: &mut [f32],
    step_len: usize,
    first_column: usize,
) {
    assert!(first_column + S::LANES <= step_len);
    // A second vector that does not fit goes where the first then overwrites it, which spares the loop a branch.
    let second_column =
        if first_column + VECTORS * S::LANES <= step_len { first_column + S::LANES } else { first_column };
    decoder.for_each_weight(
        panel,
        dense.chunks_exact_mut(UNIT * step_len),
        #[inline(always)]
        // SAFETY: there is a step for each index in a unit, and both vectors lie within a step.
        |steps, index, [first, second]| unsafe {
            let step = steps.as_mut_ptr().add(index * step_len);
            second.write(step.add(second_column));
            first.write(step.add(first_column));
        },
    );
}

/// Turns a panel's codes into weights.
#[derive(Clone, Copy)]
struct Decoder<'a, S, const BITS: usize> {
    s: S,
    layout: &'a BlockLayout,
    /// [`BlockLayout::level_table`], if levels are looked up rather than computed.
    table: Option<&'a [f32; 16]>,
    has_offsets: bool,
}

/// With 16 lanes, one instruction looks up a level, where computing it takes two.
#[inline(always)]
fn looks_up_fastest<S: SimdToken>(_: S) -> bool {
    S::LANES == 16
}

/// Evaluates `$body` with a [`Decoder`] whose choices are constants, so that its loop is compiled once for each.
macro_rules! with_decoder {
    ($s:ident, $layout:ident, $decoder:ident => $body:expr) => {{
        let levels = $layout.level_table();
        let if_fast = looks_up_fastest($s).then_some(&levels);
        macro_rules! with {
            ($bits:literal, $table:expr, $has_offsets:literal) => {{
                let $decoder =
                    Decoder::<_, $bits> { s: $s, layout: $layout, table: $table, has_offsets: $has_offsets };
                $body
            }};
        }
        match ($layout.bits, $layout.has_offsets) {
            _ if $layout.codebook.is_some() => with!(4, Some(&levels), false),
            (2, false) => with!(2, if_fast, false),
            (2, true) => with!(2, if_fast, true),
            (4, false) => with!(4, if_fast, false),
            (4, true) => with!(4, if_fast, true),
            (_, false) => with!(8, None, false),
            (_, true) => with!(8, None, true),
        }
    }};
}
use with_decoder;

impl<S: SimdToken, const BITS: usize> Decoder<'_, S, BITS> {
    /// Calls `visit` with the weights of all columns at each depth in turn. It also gets the item of `units` that goes
    /// with their unit, and their index in that.
    #[inline(always)]
    fn for_each_weight<U>(
        self,
        panel: &[i32],
        mut units: impl Iterator<Item = U>,
        mut visit: impl FnMut(&mut U, usize, [S::F32; VECTORS]),
    ) {
        let Self { s, layout, .. } = self;
        let (width, weights_per_word) = (VECTORS * S::LANES, 32 / BITS);
        for group in layout.groups_of(panel, width) {
            prefetch_ahead(group.scales);
            let scales = group.scales(s, layout);
            let offsets = if self.has_offsets { group.offsets(s, layout) } else { scales };
            for codes in group.codes.chunks_exact(UNIT / weights_per_word * width) {
                let Some(mut unit) = units.next() else { return };
                prefetch_ahead(codes);
                // A loop would not be unrolled, and so would leave the shifts as variables.
                macro_rules! at_each {
                    ($($index:literal)*) => {$(
                        let mut weights = scales;
                        for v in 0..VECTORS {
                            let word = s.load_i32(&codes[$index / weights_per_word * width + v * S::LANES..]);
                            let level = self.level(word, $index % weights_per_word);
                            weights[v] = if self.has_offsets { level - offsets[v] } else { level } * scales[v];
                        }
                        visit(&mut unit, $index, weights);
                    )*};
                }
                at_each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            }
        }
    }

    /// The level of one of the weights in each lane's word.
    #[inline(always)]
    fn level(self, words: S::I32, index: usize) -> S::F32 {
        let (bits, lowest_bit) = (BITS as u32, lowest_bit(BITS, index) as u32);
        match self.table {
            Some(table) => self.s.look_up(table, words.shift_right(lowest_bit)),
            // On x86, shifts and conversions take turns from the pipes that multiply, and masks do not. So the code
            // stays where it is, as the fraction of a float in which its lowest bit counts 1.
            None if cfg!(target_arch = "x86_64") => {
                let (half, place) =
                    (if lowest_bit < 16 { words } else { words.shift_right(16) }, lowest_bit % 16);
                let base = (1 << (23 - place)) as f32;
                let middle_code = 1 << (bits - 1);
                let stored = half & self.s.splat_i32(((1 << bits) - 1) << place);
                let base_plus_code = stored ^ self.s.splat_i32(base.to_bits() as i32 | middle_code << place);
                base_plus_code.as_f32() - self.s.splat(base + middle_code as f32)
            }
            // The two shifts extend the sign.
            None => words.shift_left(32 - bits - lowest_bit).shift_right(32 - bits).to_f32(),
        }
    }
}
