//! Compact panels give the bits that the same weights give as `f32`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Operands;
use crate::product::{
    Clamp, FloatEpilogue, HalfType, Lhs, Panels, ProductFormat, StridedRows, multiply_compact,
    multiply_floats, widening_buffer_len,
};
use crate::{Isa, MatMut};

/// Floats whose sums round differently in different orders.
fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at * 7919 % 1009) as f32 / 333.0 - 1.5).collect()
}

fn check(isa: Isa, half_type: HalfType, rows: usize, columns: usize, depth: usize) {
    let format = ProductFormat::f32(isa);
    let operands = Operands::small(format, rows, columns, depth);
    // Among `f16`, these are subnormal.
    let weights: Vec<f32> = operands.packed.iter().map(|&bits| f32::from_bits(bits) / 131072.0).collect();
    let plain = Panels { packed: cast_slice(&weights), ..operands.panels() };
    let mut halves = vec![0; weights.len()];
    half_type.narrow(isa, &weights, &mut halves);
    let compact = Panels { packed: cast_slice(&halves), pitch: plain.pitch / 2, ..plain };

    let activations: Vec<f32> = numbers(rows * depth).iter().map(|number| number * 10_000.0).collect();
    let lhs = Lhs::matrix(cast_slice(&activations), depth * size_of::<f32>(), depth);
    let addends = numbers(rows * columns);
    let epilogue = FloatEpilogue {
        bias: Some(&addends[..columns]),
        residual: Some(StridedRows { data: &addends, stride: columns }),
        clamp: Some(Clamp { min: -3.0, max: f32::INFINITY }),
    };
    // Each row is followed by a word that must survive.
    let bits_from = |multiply: &dyn Fn(MatMut<'_, f32>)| {
        let mut bits = vec![u32::MAX; rows * (columns + 1)];
        multiply(MatMut::new(cast_slice_mut(&mut bits), rows, columns + 1).block(0..rows, 0..columns));
        bits
    };
    let expected = bits_from(&|output| multiply_floats(format, &lhs, plain, &epilogue, output));
    let found = bits_from(&|output| {
        let mut buffer = vec![f32::NAN; widening_buffer_len(isa)];
        multiply_compact(isa, half_type, &lhs, compact, &epilogue, &mut buffer, output);
    });
    assert!(found == expected, "{isa}, {half_type:?}, {rows} x {columns} x {depth}");
}

#[test]
fn every_tile_and_pass_gives_the_same_bits() {
    for isa in Isa::available() {
        for half_type in [HalfType::F16, HalfType::BF16] {
            for vectors in [1, 2, 3, 4, 9, 10] {
                let columns = vectors * isa.lanes();
                for rows in [1, 2, 3, 4, 7, 8, 9, 20] {
                    check(isa, half_type, rows, columns, 3 + rows);
                    check(isa, half_type, rows, columns - 1, 38);
                }
            }
            for rows in [1, 5, 14] {
                check(isa, half_type, rows, 8 * isa.lanes() - 3, 1023);
            }
        }
    }
}
