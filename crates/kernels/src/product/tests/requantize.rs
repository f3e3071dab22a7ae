//! Every way from sums to bytes gives those of the one rounding rule.

use super::{Operands, RANGES, formats, stored};
use crate::MatMut;
use crate::product::{
    ByteEpilogue, ByteRange, ProductFormat, QuantizedResidual, Requantize, StridedRows, ZeroPointCorrection,
    multiply_to_bytes,
};

/// Powers of two make many ties, and keep a residual's arithmetic exact with or without fused multiplies.
const SMALL_MULTIPLIERS: [f32; 4] = [0.5, 0.25, 2.0, 0.3];
const LARGE_MULTIPLIERS: [f32; 4] = [0.5, 65_536.0, 3e30, 1000.0];

#[derive(Clone, Copy, Debug)]
struct Settings {
    range: ByteRange,
    is_small: bool,
    is_corrected: bool,
    /// What the product and a residual are multiplied by, and the range of their sum.
    residual: Option<(f32, ByteRange)>,
}

fn check(operands: &Operands, settings: Settings) {
    operands.formats(&operands.lhs()).into_iter().for_each(|format| check_format(format, operands, settings));
}

fn check_format(format: ProductFormat, operands: &Operands, settings: Settings) {
    /// Follows each row of the output, and must survive.
    const GUARD: u8 = 0xa5;
    const RESIDUAL_ZERO_POINT: i32 = 9;

    let Settings { range, is_small, is_corrected, residual } = settings;
    let (rows, columns) = (operands.row_count(), operands.column_count());
    let choices = if is_small { SMALL_MULTIPLIERS } else { LARGE_MULTIPLIERS };
    let multipliers: Vec<_> = (0..columns).map(|column| choices[(column + column / 4) % 4]).collect();
    let bias: Vec<_> = (0..columns as i32).map(|column| column * 37 % 301 - 150).collect();
    let row_sums: Vec<_> = (0..rows as i32).map(|row| if is_corrected { row * 3 - 7 } else { 0 }).collect();
    let weight_zero_points: Vec<_> = (0..columns as i32).map(|column| column % 5 - 2).collect();
    let residual_bytes: Vec<_> = (0..rows * columns).map(|at| (at * 89) as u8).collect();
    let residual_is_signed = rows.is_multiple_of(2);
    let epilogue = ByteEpilogue {
        correction: is_corrected
            .then_some(ZeroPointCorrection { row_sums: &row_sums, weight_zero_points: &weight_zero_points }),
        requantize: Requantize { multipliers: &multipliers, range, scaled_sums_are_small: is_small },
        residual: residual.map(|(factor, sum_range)| QuantizedResidual {
            rows: StridedRows { data: &residual_bytes, stride: columns },
            signed: residual_is_signed,
            zero_point: RESIDUAL_ZERO_POINT,
            product_factor: factor,
            residual_factor: factor / 2.0,
            sum_range,
        }),
    };
    let mut output = vec![GUARD; rows * (columns + 1)];
    let mut matrix = MatMut::new(&mut output, rows, columns + 1);
    let mut partial_sums = vec![0; rows * operands.panels().width];
    let target = matrix.block(0..rows, 0..columns);
    multiply_to_bytes(
        format,
        &operands.lhs(),
        operands.panels(),
        Some(&bias),
        &epilogue,
        &mut partial_sums,
        target,
    );

    let expected = |row: usize, column: usize| {
        let sum = operands.sum(row, column) + bias[column] - row_sums[row] * weight_zero_points[column];
        let product = stored(sum as f32 * multipliers[column], range);
        let Some((factor, sum_range)) = residual else { return product as u8 };
        let byte = residual_bytes[row * columns + column];
        let addend = if residual_is_signed { i32::from(byte.cast_signed()) } else { i32::from(byte) };
        let total = (product - range.zero_point) as f32 + (addend - RESIDUAL_ZERO_POINT) as f32 / 2.0;
        stored(total * factor, sum_range) as u8
    };
    for (row, found) in output.chunks(columns + 1).enumerate() {
        let expected: Vec<_> = (0..columns).map(|column| expected(row, column)).chain([GUARD]).collect();
        assert_eq!(found, expected, "{:?}, {rows} x {columns} x {}, {settings:?}", format, operands.depth);
    }
}

fn all_settings() -> Vec<Settings> {
    let mut all = Vec::new();
    for (index, range) in RANGES.into_iter().enumerate() {
        let sum_range = RANGES[(index + 1) % RANGES.len()];
        for residual in [None, Some((0.5, sum_range)), Some((512.0, sum_range))] {
            for (is_small, is_corrected) in [(true, false), (true, true), (false, index.is_multiple_of(2))] {
                all.push(Settings { range, is_small, is_corrected, residual });
            }
        }
    }
    all
}

#[test]
fn every_epilogue_rounds_half_to_even_and_saturates() {
    for format in formats().filter(|format| format.operand().is_integer()) {
        for (rows, columns, depth) in
            [(7, 9 * format.lanes(), 19), (1, 8 * format.lanes(), 8), (2, 23, 5), (35, 71, 64)]
        {
            let operands = Operands::small(format, rows, columns, depth);
            all_settings().into_iter().for_each(|settings| check(&operands, settings));
        }
    }
}

#[test]
fn every_tile_shape_stores_its_bytes_and_no_others() {
    let mut settings = all_settings().into_iter().cycle().step_by(5);
    for format in formats().filter(|format| format.operand().is_integer()) {
        for vectors in 1..=5 {
            for rows in 1..=17 {
                let operands =
                    Operands::small(format, rows, vectors * format.lanes(), 1 + (rows + vectors) % 21);
                check(&operands, all_settings()[0]);
                settings.by_ref().take(2).for_each(|settings| check(&operands, settings));
            }
        }
    }
}

#[test]
fn sums_of_several_passes_are_requantized_once() {
    const DEPTH: usize = 2600;

    for format in formats().filter(|format| format.operand().is_integer()) {
        let columns = format.panel_width(1 << 10) + format.lanes();
        let a = (0..3 * DEPTH).map(|at| (at * at % 13 / 10) as i32).collect();
        let b = (0..columns * DEPTH).map(|at| (at * 5 % 11) as i32 % 3 - 1).collect();
        let operands = Operands::new(format, DEPTH, a, b);
        all_settings().into_iter().step_by(13).for_each(|settings| check(&operands, settings));
    }
}
