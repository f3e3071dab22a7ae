//! Every tile shape of every instruction, on whole numbers that each holds and sums exactly.

use half::f16;

use super::{Operands, formats};
use crate::MatMut;
use crate::product::{
    Clamp, FloatEpilogue, Lhs, OperandType, ProductFormat, StridedRows, multiply_floats, multiply_halves,
    multiply_integers,
};

/// What a product does beyond its sums. Integers have only a bias.
#[derive(Clone, Copy, Debug, Default)]
struct Extras {
    has_bias: bool,
    has_residual: bool,
    clamp: Option<Clamp>,
}

const EXTRAS: [Extras; 5] = [
    Extras { has_bias: false, has_residual: false, clamp: None },
    Extras { has_bias: true, has_residual: false, clamp: None },
    Extras { has_bias: true, has_residual: false, clamp: Some(Clamp { min: 0.0, max: f32::INFINITY }) },
    Extras { has_bias: true, has_residual: false, clamp: Some(Clamp { min: -9.0, max: 6.0 }) },
    Extras { has_bias: true, has_residual: true, clamp: Some(Clamp { min: -9.0, max: 6.0 }) },
];

/// Whole numbers as the words of a format's sums.
fn words(format: ProductFormat, values: impl Iterator<Item = i32>) -> Vec<u32> {
    match format.operand() {
        OperandType::F16 => {
            let halves: Vec<_> = values.map(|value| f16::from_f32(value as f32)).collect();
            bytemuck::pod_collect_to_vec(&halves)
        }
        operand if operand.is_integer() => values.map(i32::cast_unsigned).collect(),
        _ => values.map(|value| (value as f32).to_bits()).collect(),
    }
}

/// Multiplies the operands, and compares the bits of the results. `f16` needs an even number of columns.
fn check(operands: &Operands, extras: Extras) {
    check_rows(operands, &operands.lhs(), extras);
}

/// [`check`], where `lhs` holds the operands' rows.
fn check_rows(operands: &Operands, lhs: &Lhs<'_>, extras: Extras) {
    operands.formats(lhs).into_iter().for_each(|format| check_format(format, operands, lhs, extras));
}

fn check_format(format: ProductFormat, operands: &Operands, lhs: &Lhs<'_>, extras: Extras) {
    /// Follows each row of the output, and must survive.
    const GUARD: u32 = 0xc29a_0000;

    let is_integer = format.operand().is_integer();
    let extras = if is_integer { Extras { has_bias: extras.has_bias, ..Extras::default() } } else { extras };
    let (rows, columns) = (operands.row_count(), operands.column_count());
    let bias_of = |column: usize| if extras.has_bias { column as i32 % 9 - 4 } else { 0 };
    let residual_of = |at: usize| if extras.has_residual { at as i32 % 5 - 2 } else { 0 };
    let bias = words(format, (0..columns).map(bias_of));
    let residual = words(format, (0..rows * columns).map(residual_of));
    let width = bias.len();

    let mut output = vec![GUARD; rows * (width + 1)];
    let mut matrix = MatMut::new(&mut output, rows, width + 1);
    let target = matrix.block(0..rows, 0..width);
    let panels = operands.panels();
    if is_integer {
        multiply_integers(format, lhs, panels, epilogue(extras, &bias, &residual).bias, target.cast());
    } else if format.operand() == OperandType::F16 {
        multiply_halves(format, lhs, panels, &epilogue(extras, &bias, &residual), target);
    } else {
        multiply_floats(format, lhs, panels, &epilogue(extras, &bias, &residual), target.cast());
    }

    let Clamp { min, max } = extras.clamp.unwrap_or(Clamp::UNBOUNDED);
    for (row, found) in output.chunks(width + 1).enumerate() {
        let result =
            |column| operands.sum(row, column) + bias_of(column) + residual_of(row * columns + column);
        let mut expected =
            words(format, (0..columns).map(|column| result(column).clamp(min as i32, max as i32)));
        expected.push(GUARD);
        assert_eq!(found, expected, "{format:?}, {rows} x {columns} x {}, {extras:?}", operands.depth);
    }
}

fn epilogue<'a, T: bytemuck::Pod>(
    extras: Extras,
    bias: &'a [u32],
    residual: &'a [u32],
) -> FloatEpilogue<'a, T> {
    let residual = StridedRows { data: bytemuck::cast_slice(residual), stride: bias.len() };
    FloatEpilogue {
        bias: extras.has_bias.then_some(bytemuck::cast_slice(bias)),
        residual: extras.has_residual.then_some(residual),
        clamp: extras.clamp,
    }
}

/// The fewest columns that fill a word of a format's sums.
fn columns_per_word(format: ProductFormat) -> usize {
    format.lanes() / format.isa().lanes()
}

#[test]
fn every_partial_tile_is_right_and_writes_nothing_else() {
    for format in formats() {
        let step = columns_per_word(format);
        for columns in (step..=format.panel_width(1 << 10) + format.lanes()).step_by(step) {
            for rows in 1..=17 {
                let operands = Operands::small(format, rows, columns, 1 + (rows * 3 + columns) % 37);
                check(&operands, EXTRAS[(rows + columns / step) % EXTRAS.len()]);
            }
        }
    }
}

#[test]
fn every_epilogue_is_right_on_several_panels() {
    for format in formats() {
        for vectors in [3, 8, 9, 10] {
            for rows in [1, 11, 23] {
                let operands = Operands::small(format, rows, vectors * format.lanes(), 35);
                EXTRAS.into_iter().for_each(|extras| check(&operands, extras));
            }
        }
    }
}

#[test]
fn rows_may_lie_in_lines_and_spans() {
    const SPANS: usize = 3;

    // Deferred weights and pairs of bytes are packed for the spans, which these operands know nothing of.
    for format in formats().filter(|format| !format.saturates() && !format.facts().panels_end_with_offsets) {
        // Rows, rows in a line, steps in a span, and vectors. AMX cuts these lines into strips in all its ways.
        let sizes =
            [(21, 7, 16, 4), (75, 35, 12, 3), (53, 17, 18, 1), (40, 50, 9, 2), (5, 2, 32, 1), (1, 1, 8, 5)];
        for (index, (rows, rows_per_line, span_steps, vectors)) in sizes.into_iter().enumerate() {
            let span_bytes = span_steps * format.step_bytes();
            let depth = SPANS * span_bytes / format.operand().size();
            let columns = vectors * format.lanes() - columns_per_word(format);
            let a = (0..rows * depth).map(|at| (at * at % 13 / 10) as i32).collect();
            let b = (0..columns * depth).map(|at| (at * 5 % 13) as i32 % 3 - 1).collect();
            let operands = Operands::new(format, depth, a, b);

            // The spans lie in reverse, with gaps between everything.
            let span_offsets: Vec<_> = (0..SPANS).rev().map(|span| span * (span_bytes + 8)).collect();
            let row_pitch = SPANS * (span_bytes + 8);
            let line_pitch = rows_per_line * row_pitch + 24;
            let mut words = vec![u32::MAX; rows.div_ceil(rows_per_line) * line_pitch / 4];
            let data: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
            for (at, span) in operands.lhs().data.chunks(span_bytes).enumerate() {
                let row = at / SPANS;
                let start = row / rows_per_line * line_pitch + row % rows_per_line * row_pitch;
                data[start + span_offsets[at % SPANS]..][..span_bytes].copy_from_slice(span);
            }
            let lhs =
                Lhs { data, rows_per_line, row_pitch, line_pitch, span_offsets: &span_offsets, span_steps };
            check_rows(&operands, &lhs, EXTRAS[index % EXTRAS.len()]);
        }
    }
}

#[test]
fn sums_carry_over_from_one_pass_over_a_panel_to_the_next() {
    const DEPTH: usize = 2501;

    for format in formats() {
        let columns = 2 * format.panel_width(1 << 10) - columns_per_word(format);
        for rows in [1, 9] {
            // Few enough products are not zero that even `f16` holds each sum.
            let a = (0..rows * DEPTH).map(|at| (at * at % 13 / 10) as i32).collect();
            let b = (0..columns * DEPTH).map(|at| (at * 5 % 11) as i32 % 3 - 1).collect();
            check(&Operands::new(format, DEPTH, a, b), EXTRAS[1]);
        }
    }
}

#[test]
fn no_pair_of_extreme_bytes_overflows() {
    /// Neighbours of these lie on both sides of what saturates `vpmaddubsw`.
    const WEIGHTS: [i32; 11] = [-128, -128, 0, 127, 1, 127, 2, 64, 65, -64, -65];
    const DEPTH: usize = 43;

    for format in formats().filter(|format| format.operand().size() == 1) {
        let (least, greatest) = if format.operand() == OperandType::U8 { (0, 255) } else { (-128, 127) };
        let rows = [[least; 3], [greatest; 3], [least, greatest, least + 1], [greatest, greatest - 6, least]];
        let a = rows.iter().flat_map(|row| row.iter().cycle().take(DEPTH)).copied().collect();
        let mixed = (0..30 * DEPTH).map(|at| WEIGHTS[(at + at / 23) % WEIGHTS.len()]);
        let b = [[-128; DEPTH], [127; DEPTH]].into_iter().flatten().chain(mixed).collect();
        check(&Operands::new(format, DEPTH, a, b), EXTRAS[1]);
    }
}
