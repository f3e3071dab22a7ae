//! Every layout on every tier, against sums in `f64` over weights that never were packed.

use super::*;
use crate::product::HalfType;
use crate::{Isa, MatMut};

/// Numbers that look random, from 0 to `len - 1`.
fn scrambled(index: usize, len: usize) -> usize {
    (index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23).wrapping_mul(0xD6E8_FEB8_6659_FD93)
        as usize
        / 4096
        % len
}

struct Matrix {
    layout: BlockLayout,
    words: Vec<i32>,
    /// Each column's weights in turn.
    weights: Vec<f32>,
}

impl Matrix {
    /// All scales and offsets are exact in both 16-bit types.
    fn new(layout: BlockLayout, columns: usize, code_at: impl Fn(usize) -> u8) -> Self {
        let params = |column: usize, group: usize| GroupParams {
            scale: (scrambled(column * 99 + group, 64) as f32 - 20.0) / 64.0,
            offset: if layout.has_offsets {
                scrambled(column + group * 77, 7) as f32 / 2.0 - 2.0
            } else {
                0.0
            },
        };
        let (depth, width) = (layout.padded_depth(), layout.panel_width());
        let codes = Vec::from_iter((0..columns * depth).map(code_at));
        let mut words = vec![0; columns.div_ceil(width) * layout.panel_words()];
        for (index, panel) in words.chunks_mut(layout.panel_words()).enumerate() {
            let codes = codes.chunks(width * depth).nth(index).unwrap();
            layout.pack_panel(codes, |column, group| params(index * width + column, group), panel);
        }
        let weight = |index: usize| {
            let (column, k) = (index / layout.depth, index % layout.depth);
            let GroupParams { scale, offset } = params(column, k / layout.group_size);
            let code = codes[column * depth + k];
            let even_level = f32::from(code) - f32::from(layout.middle_code());
            (layout.codebook.map_or(even_level, |levels| levels[usize::from(code)]) - offset) * scale
        };
        Self { layout, words, weights: (0..columns * layout.depth).map(weight).collect() }
    }

    fn panels(&self) -> BlockPanels<'_> {
        BlockPanels { layout: &self.layout, words: &self.words }
    }

    fn multiply(&self, rows: &[f32], bias: &[f32], rounds: bool) -> Vec<f32> {
        let count = rows.len() / self.layout.depth;
        let mut results = vec![f32::NAN; count * bias.len()];
        let output = MatMut::new(&mut results, count, bias.len());
        let product = BlockProduct { rows, panels: self.panels(), bias };
        let scratch_bytes = if rounds { rounded_scratch_bytes } else { unrounded_scratch_bytes };
        let mut scratch = vec![f32::NAN; scratch_bytes(&self.layout, count) / size_of::<f32>()];
        if rounds {
            multiply_rounded(&product, bytemuck::cast_slice_mut(&mut scratch), output);
        } else {
            multiply_unrounded(&product, &mut scratch, output);
        }
        results
    }
}

fn layouts() -> Vec<BlockLayout> {
    let mut layouts = Vec::new();
    for isa in Isa::available() {
        for bits in [2, 4, 8] {
            for (depth, group_size) in [(96, 32), (37, 16), (300, 256)] {
                for scale_type in [None, Some(HalfType::BF16), Some(HalfType::F16)] {
                    let offset_type = scale_type.xor(Some(HalfType::BF16));
                    let plain = BlockLayout {
                        isa,
                        bits,
                        depth,
                        group_size,
                        scale_type,
                        has_offsets: false,
                        offset_type,
                        codebook: None,
                    };
                    layouts.extend([plain, BlockLayout { has_offsets: true, ..plain }]);
                    let codebook = Some(std::array::from_fn(|code| (code as f32).sin()));
                    layouts.extend((bits == 4).then_some(BlockLayout { codebook, ..plain }));
                }
            }
        }
    }
    layouts
}

/// Rows of whole numbers with 127 in each unit, times a power of two for each group. Rounding does not change them.
fn rows_of_whole_steps(layout: &BlockLayout, count: usize) -> Vec<f32> {
    let activation = |index: usize| {
        let k = index % layout.depth;
        let steps = if k.is_multiple_of(UNIT) { 127.0 } else { scrambled(index, 255) as f32 - 127.0 };
        steps / (1 << scrambled(index / layout.depth * 50 + k / layout.group_size, 5)) as f32
    };
    (0..count * layout.depth).map(activation).collect()
}

#[test]
fn products_and_lookups_match_the_unpacked_weights() {
    for layout in layouts() {
        let columns = 2 * layout.panel_width() + 3;
        let matrix = Matrix::new(layout, columns, |index| scrambled(index, 1 << layout.bits) as u8);
        for (column, expected) in matrix.weights.chunks(layout.depth).enumerate() {
            let mut found = vec![f32::NAN; layout.depth];
            matrix.panels().dequantize_column(column, &mut found);
            assert_eq!(found, expected, "column {column} of {layout:?}");
        }

        let rows = rows_of_whole_steps(&layout, 7);
        let bias = Vec::from_iter((0..columns).map(|column| column as f32));
        for rounds in [false, layout.codebook.is_none()] {
            let results = matrix.multiply(&rows, &bias, rounds);
            for (index, &found) in results.iter().enumerate() {
                let (row, column) = (index / columns, index % columns);
                let pairs = rows[row * layout.depth..].iter().zip(&matrix.weights[column * layout.depth..]);
                let terms = pairs.take(layout.depth).map(|(&a, &w)| f64::from(a) * f64::from(w));
                let expected = f64::from(bias[column]) + terms.clone().sum::<f64>();
                let tolerance = 1e-6 * (f64::from(bias[column]) + terms.map(f64::abs).sum::<f64>());
                assert!(
                    (f64::from(found) - expected).abs() <= tolerance,
                    "{found} is not {expected}: {layout:?}"
                );
            }
            for count in [1, 2, 4] {
                let apart = matrix.multiply(&rows[..count * layout.depth], &bias, rounds);
                assert_eq!(apart, results[..count * columns], "{count} rows alone differ: {layout:?}");
            }
        }
    }
}

#[test]
fn the_greatest_sums_do_not_overflow() {
    for layout in layouts().into_iter().filter(|layout| layout.codebook.is_none()) {
        for (code, activation) in [(0, 127.0), (0, -127.0), (u8::MAX >> (8 - layout.bits), -127.0)] {
            let matrix = Matrix::new(layout, 1, |_| code);
            let expected = activation * matrix.weights.iter().sum::<f32>();
            for count in [1, 5] {
                let found = matrix.multiply(&vec![activation; count * layout.depth], &[0.0], true)[0];
                assert!(
                    (found - expected).abs() <= 1e-5 * expected.abs(),
                    "{found} is not {expected}: {layout:?}"
                );
            }
        }
    }
}

#[test]
fn an_activation_that_is_not_finite_spoils_only_its_own_row() {
    for layout in layouts().into_iter().filter(|layout| layout.codebook.is_none()) {
        let matrix = Matrix::new(layout, 1, |index| scrambled(index, 4) as u8);
        for fault in [f32::NAN, f32::NEG_INFINITY] {
            let mut rows = vec![0.0; 3 * layout.depth];
            rows[2 * layout.depth - 1] = fault;
            let [first, spoilt, last] = matrix.multiply(&rows, &[1.5], true)[..] else {
                panic!("three rows")
            };
            assert!(first == 1.5 && spoilt.is_nan() && last == 1.5, "{layout:?}");
        }
    }
}
