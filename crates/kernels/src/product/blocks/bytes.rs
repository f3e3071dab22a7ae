//! Products whose activations are rounded to bytes.
//!
//! Within a group, sums are exact integers. Each is then scaled and added to a float:
//!
//! ```text
//! result = bias + Σ groups  (Σ level · activation  -  offset · Σ activation) · (column's scale · row's scale)
//! ```

use bytemuck::{cast_slice, cast_slice_mut};

use super::activations::{GroupFactors, RoundedRows};
use super::dot::{ByteDot, PanelInts, STEPS_PER_UNIT, with_byte_dot};
use super::{BlockLayout, BlockProduct, UNIT, VECTORS, load_columns, prefetch_ahead, store_columns};
use crate::product::instruction::inlined;
use crate::product::{HalfType, prefetch};
use crate::vector::{Floats, Ints, SimdToken};
use crate::{Isa, MatMut};

/// With up to this many rows, decoding the weights again for each costs less than storing them.
const FEW_ROWS: usize = 4;

/// Evaluates `$body` with the target features of `$dot`, and with `$layout` bound to a copy in which the fields of the
/// first case that it matches are constants. So each case gets a loop of its own, with fixed strides and no branches.
macro_rules! with_constants {
    ($dot:ident, $layout:ident => $body:expr; $({ $($field:ident: $value:expr),* })*) => {
        $(if true $(&& $layout.$field == $value)* {
            $dot.enable(
                #[inline(always)]
                move || {
                    let $layout = &BlockLayout { $($field: $value,)* ..$layout };
                    $body
                },
            )
        } else)* {
            unreachable!("no case matches {:?}", $layout)
        }
    };
}

/// The instructions that [`multiply_rounded`] uses on a tier, as `inspect` and the profiler show them.
pub fn rounded_instruction_name(isa: Isa) -> &'static str {
    fn name<D: ByteDot>(_: D) -> &'static str {
        D::NAME
    }
    with_byte_dot!(isa, dot, _ROWS => name(dot))
}

/// The rows in a tile. [`multiply_rounded`] wastes no work on a multiple of them.
pub fn rounded_tile_rows(isa: Isa) -> usize {
    with_byte_dot!(isa, _dot, ROWS => ROWS)
}

/// The scratch that [`multiply_rounded`] needs for up to this many rows.
pub fn rounded_scratch_bytes(layout: &BlockLayout, rows: usize) -> usize {
    if rows <= FEW_ROWS {
        return RoundedRows::<1>::bytes(layout, rows);
    }
    let expanded_words = layout.groups() * expanded_group_words(layout, layout.panel_width());
    expanded_words * size_of::<i32>()
        + with_byte_dot!(layout.isa, _dot, ROWS => RoundedRows::<ROWS>::bytes(layout, rows))
}

/// Writes the product, with its activations rounded to bytes. The layout must have no codebook.
pub fn multiply_rounded(product: &BlockProduct<'_>, scratch: &mut [u8], output: MatMut<'_, f32>) {
    let layout = product.panels.layout;
    assert!(layout.codebook.is_none(), "the levels of a codebook are not bytes");
    let product = &BlockProduct { rows: &product.rows[..output.rows() * layout.depth], ..*product };
    with_byte_dot!(layout.isa, dot, ROWS => {
        if output.rows() <= FEW_ROWS {
            multiply_rows_apart(dot.for_one_row(), product, scratch, output);
        } else {
            multiply_in_tiles::<_, ROWS>(dot, product, scratch, output);
        }
    });
}

fn round_rows<'a, D: ByteDot, const ROWS: usize>(
    dot: D,
    product: &BlockProduct<'_>,
    scratch: &'a mut [u8],
) -> RoundedRows<'a, ROWS> {
    let (layout, rows) = (*product.panels.layout, product.rows);
    with_constants!(dot, layout => RoundedRows::new(dot, layout, rows, scratch);
        { group_size: 32 }
        { group_size: 128 }
        {}
    )
}

fn multiply_rows_apart<D: ByteDot>(
    dot: D,
    product: &BlockProduct<'_>,
    scratch: &mut [u8],
    output: MatMut<'_, f32>,
) {
    let rows = &round_rows::<D, 1>(dot, product, scratch);
    let layout = *product.panels.layout;
    // Whole zero points are exact in `bf16`.
    const BF16: Option<HalfType> = Some(HalfType::BF16);
    const F16: Option<HalfType> = Some(HalfType::F16);
    with_constants!(dot, layout => decode_and_multiply(dot, layout, rows, product, output);
        { bits: 4, group_size: 32, has_offsets: false, scale_type: None }
        { bits: 4, group_size: 32, has_offsets: false, scale_type: BF16 }
        { bits: 4, group_size: 32, has_offsets: false, scale_type: F16 }
        { bits: 4, group_size: 32, has_offsets: true, offset_type: BF16, scale_type: None }
        { bits: 4, group_size: 32, has_offsets: true, offset_type: BF16, scale_type: BF16 }
        { bits: 4, group_size: 32, has_offsets: true, offset_type: BF16, scale_type: F16 }
        { bits: 4, group_size: 64 }
        { bits: 4, group_size: 128 }
        { bits: 4 }
        { bits: 2 }
        { bits: 8 }
    );
}

/// Multiplies each panel by each row in turn, straight from its packed form.
#[inline(always)]
fn decode_and_multiply<D: ByteDot>(
    dot: D,
    layout: &BlockLayout,
    rows: &RoundedRows<'_, 1>,
    product: &BlockProduct<'_>,
    mut output: MatMut<'_, f32>,
) {
    let (s, width) = (dot.token(), VECTORS * D::Token::LANES);
    let (groups, units_per_group) = (layout.groups(), layout.group_size / UNIT);
    for (index, panel) in product.panels.covering(output.columns()).enumerate() {
        for r in 0..output.rows() {
            let mut totals = [load_columns(s, &product.bias[index * width..])];
            let units = rows.units[r * groups * units_per_group..].chunks_exact(units_per_group);
            for ((group, units), factors) in
                layout.groups_of(panel, width).zip(units).zip(&rows.factors[r * groups..])
            {
                prefetch_ahead(group.scales);
                let mut sums = starting_sums(dot, factors);
                for (codes, unit) in group.codes.chunks_exact(layout.bits / 2 * width).zip(units) {
                    prefetch_ahead(codes);
                    let steps = decode_unit(dot, layout.bits, codes);
                    dot.add_unit(
                        &mut sums,
                        #[inline(always)]
                        |step| steps[step],
                        unit,
                        layout.bits == 8,
                    );
                }
                let offsets = if layout.has_offsets { Some(group.offsets(s, layout)) } else { None };
                add_scaled(s, &mut totals, sums, factors, group.scales(s, layout), offsets);
            }
            store_columns::<D::Token>(totals[0], &mut output.row(r)[index * width..]);
        }
    }
}

/// The operands of each step of a unit.
#[inline(always)]
fn decode_unit<D: ByteDot>(dot: D, bits: usize, codes: &[i32]) -> [PanelInts<D>; STEPS_PER_UNIT] {
    let (s, steps_per_word) = (dot.token(), 8 / bits);
    let mut operands = [[s.splat_i32(0); VECTORS]; STEPS_PER_UNIT];
    for (step, operands) in operands.iter_mut().enumerate() {
        for (v, operands) in operands.iter_mut().enumerate() {
            let words = s.load_i32(&codes[(step / steps_per_word * VECTORS + v) * D::Token::LANES..]);
            *operands = dot.decode(words, bits, step % steps_per_word);
        }
    }
    operands
}

#[inline(always)]
fn starting_sums<D: ByteDot, const ROWS: usize>(
    dot: D,
    factors: &[GroupFactors; ROWS],
) -> [PanelInts<D>; ROWS] {
    let mut sums = [[dot.token().splat_i32(0); VECTORS]; ROWS];
    for (sums, factors) in sums.iter_mut().zip(factors) {
        *sums = [dot.start(&factors.start), dot.start(&factors.start)];
    }
    sums
}

/// Adds one group's integer sums to the totals.
#[inline(always)]
fn add_scaled<S: SimdToken, const ROWS: usize>(
    s: S,
    totals: &mut [[S::F32; VECTORS]; ROWS],
    sums: [[S::I32; VECTORS]; ROWS],
    factors: &[GroupFactors; ROWS],
    scales: [S::F32; VECTORS],
    offsets: Option<[S::F32; VECTORS]>,
) {
    for r in 0..ROWS {
        for v in 0..VECTORS {
            let mut sum = sums[r][v].to_f32();
            if let Some(offsets) = offsets {
                sum = offsets[v].mul_add(s.splat(factors[r].per_offset), sum);
            }
            totals[r][v] = sum.mul_add(scales[v] * s.splat(factors[r].scale), totals[r][v]);
        }
    }
}

/// The size of a group of an *expanded* panel: a byte for each weight, then the scales and any offsets in `f32`.
#[inline(always)]
fn expanded_group_words(layout: &BlockLayout, width: usize) -> usize {
    (layout.group_size / size_of::<i32>() + 1 + usize::from(layout.has_offsets)) * width
}

fn multiply_in_tiles<D: ByteDot, const ROWS: usize>(
    dot: D,
    product: &BlockProduct<'_>,
    scratch: &mut [u8],
    mut output: MatMut<'_, f32>,
) {
    let layout = *product.panels.layout;
    let (rows, columns, width) = (output.rows(), output.columns(), layout.panel_width());
    let (rounded, rest) = scratch.split_at_mut(RoundedRows::<ROWS>::bytes(&layout, rows));
    let rounded = &round_rows::<D, ROWS>(dot, product, rounded);
    let expanded_bytes = layout.groups() * expanded_group_words(&layout, width) * size_of::<i32>();
    let expanded: &mut [f32] = cast_slice_mut(&mut rest[..expanded_bytes]);

    let mut panels = product.panels.covering(columns).peekable();
    for first in (0..columns).step_by(width) {
        let (Some(panel), next_panel) = (panels.next(), panels.peek()) else { break };
        let to = &mut *expanded;
        with_constants!(dot, layout => expand(dot, layout, panel, to); { bits: 4, group_size: 32 } { bits: 4 } { bits: 2 } { bits: 8 });
        let tiles = PanelTiles {
            rows: rounded,
            expanded,
            bias: &product.bias[first..],
            next_panel: next_panel.map_or(&[], |&panel| cast_slice(panel)),
        };
        let output = output.block(0..rows, first..columns.min(first + width));
        if D::SUMS_IN_16_BITS && layout.bits == 8 {
            with_constants!(dot, layout => tiles.multiply(dot, layout, true, output); {});
            continue;
        }
        with_constants!(dot, layout => tiles.multiply(dot, layout, false, output);
            { group_size: 32, has_offsets: false }
            { group_size: 32, has_offsets: true }
            { group_size: 64, has_offsets: false }
            { group_size: 128, has_offsets: false }
            { group_size: 128, has_offsets: true }
            {}
        );
    }
}

#[inline(always)]
fn expand<D: ByteDot>(dot: D, layout: &BlockLayout, panel: &[i32], expanded: &mut [f32]) {
    let (s, width) = (dot.token(), VECTORS * D::Token::LANES);
    let expanded_groups = expanded.chunks_exact_mut(expanded_group_words(layout, width));
    for (group, expanded) in layout.groups_of(panel, width).zip(expanded_groups) {
        let (units, params) = expanded.split_at_mut(layout.group_size / size_of::<i32>() * width);
        for (codes, unit) in group
            .codes
            .chunks_exact(layout.bits / 2 * width)
            .zip(units.chunks_exact_mut(STEPS_PER_UNIT * width))
        {
            let steps = dot.arrange(decode_unit(dot, layout.bits, codes));
            for (step, [first, second]) in steps.into_iter().enumerate() {
                store_columns::<D::Token>(
                    [first.as_f32(), second.as_f32()],
                    &mut unit[step * width..][..width],
                );
            }
        }
        store_columns::<D::Token>(group.scales(s, layout), &mut params[..width]);
        if layout.has_offsets {
            store_columns::<D::Token>(group.offsets(s, layout), &mut params[width..][..width]);
        }
    }
}

/// The product of all rows and one expanded panel.
struct PanelTiles<'a, const ROWS: usize> {
    rows: &'a RoundedRows<'a, ROWS>,
    expanded: &'a [f32],
    bias: &'a [f32],
    /// The packed weights that are needed next. Each tile prefetches a part.
    next_panel: &'a [u8],
}

impl<const ROWS: usize> PanelTiles<'_, ROWS> {
    #[inline(always)]
    fn multiply<D: ByteDot>(&self, dot: D, layout: &BlockLayout, is_wide: bool, mut output: MatMut<'_, f32>) {
        let (s, width) = (dot.token(), VECTORS * D::Token::LANES);
        let (groups, units_per_group) = (layout.groups(), layout.group_size / UNIT);
        let tiles = self
            .rows
            .units
            .chunks_exact(groups * units_per_group)
            .zip(self.rows.factors.chunks_exact(groups));
        let mut to_prefetch = self.next_panel.chunks(self.next_panel.len().div_ceil(tiles.len()).max(1));
        for (tile, (units, factors)) in tiles.enumerate() {
            prefetch(to_prefetch.next().unwrap_or_default());
            let mut totals = [load_columns(s, self.bias); ROWS];
            let weights = self.expanded.chunks_exact(expanded_group_words(layout, width));
            for ((group, units), factors) in weights.zip(units.chunks_exact(units_per_group)).zip(factors) {
                let (weights, params) = group.split_at(units_per_group * STEPS_PER_UNIT * width);
                let mut sums = starting_sums(dot, factors);
                for (weights, unit) in weights.chunks_exact(STEPS_PER_UNIT * width).zip(units) {
                    let weights_of = inlined(
                        #[inline(always)]
                        |step: usize| {
                            let [first, second] = load_columns(s, &weights[step * width..][..width]);
                            [first.to_bits(), second.to_bits()]
                        },
                    );
                    dot.add_unit(&mut sums, weights_of, unit, is_wide);
                }
                let offsets =
                    if layout.has_offsets { Some(load_columns(s, &params[width..][..width])) } else { None };
                add_scaled(
                    s,
                    &mut totals,
                    dot.by_rows(sums),
                    factors,
                    load_columns(s, &params[..width]),
                    offsets,
                );
            }
            // The loop's length is constant, so that the totals can stay in registers.
            for (r, totals) in totals.into_iter().enumerate() {
                if tile * ROWS + r < output.rows() {
                    store_columns::<D::Token>(totals, output.row(tile * ROWS + r));
                }
            }
        }
    }
}
