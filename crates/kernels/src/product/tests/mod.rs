//! The product kernels against sums of scalars, on every tier that this CPU has.

mod compact;
#[cfg(target_arch = "aarch64")]
mod direct_depthwise;
mod gemm;
mod requantize;

use half::{bf16, f16};

use super::{
    ByteRange, DeferredWeights, Lhs, OperandType, Panels, ProductFormat, WeightSizes,
    defer_saturating_weights, pack_columns,
};
use crate::Isa;

fn formats() -> impl Iterator<Item = ProductFormat> {
    let of = |isa| {
        [
            Some(ProductFormat::f32(isa)),
            ProductFormat::bf16(isa),
            ProductFormat::f16(isa),
            Some(ProductFormat::int8(isa)),
            ProductFormat::saturating_int8(isa),
            Some(ProductFormat::int16(isa)),
        ]
    };
    Isa::available().into_iter().flat_map(of).flatten()
}

/// Ranges that take each way of narrowing: all of `i8` with an even and an odd zero point, all of `u8`, and parts.
const RANGES: [ByteRange; 6] = [
    ByteRange { zero_point: -128, min: -128, max: 127 },
    ByteRange { zero_point: 6, min: -128, max: 127 },
    ByteRange { zero_point: -3, min: -128, max: 127 },
    ByteRange { zero_point: 131, min: 0, max: 255 },
    ByteRange { zero_point: -20, min: -20, max: 90 },
    ByteRange { zero_point: 7, min: 7, max: 200 },
];

/// The stored value for a sum that has been scaled.
fn stored(scaled: f32, range: ByteRange) -> i32 {
    (scaled.round_ties_even() as i32).saturating_add(range.zero_point).clamp(range.min, range.max)
}

/// Whole numbers as the two operands of a product, and the same as a format takes them.
struct Operands {
    format: ProductFormat,
    depth: usize,
    rows: Vec<i32>,
    columns: Vec<i32>,
    stored_rows: Vec<u32>,
    packed: Vec<u32>,
    deferred: Vec<Vec<DeferredWeights>>,
}

impl Operands {
    /// Each row and each column has `depth` values.
    fn new(format: ProductFormat, depth: usize, rows: Vec<i32>, columns: Vec<i32>) -> Self {
        let steps = format.steps(depth);
        let pitch = steps * format.step_bytes();
        let width = format.panel_width(columns.len() / depth);
        let mut packed = Vec::new();
        let mut deferred = Vec::new();
        for values in columns.chunks(width * depth) {
            let count = values.len() / depth;
            let mut words = vec![0u32; format.packed_bytes(count, steps) / 4];
            let panel = bytemuck::cast_slice_mut(&mut words);
            let source = encode(format.operand(), values, depth, pitch);
            pack_columns(format, bytemuck::cast_slice(&source), pitch, count, steps, panel);
            if format.saturates() {
                deferred.push(defer_saturating_weights(format, panel, count, steps));
            }
            packed.extend(words);
        }
        let stored_rows = encode(format.operand(), &rows, depth, pitch);
        Self { format, depth, rows, columns, stored_rows, packed, deferred }
    }

    /// The format, and the same with special loops if it has any for these rows.
    fn formats(&self, lhs: &Lhs<'_>) -> Vec<ProductFormat> {
        let sizes = WeightSizes {
            columns: self.column_count(),
            spans: lhs.span_offsets.len(),
            span_steps: lhs.span_steps,
        };
        let mut formats = vec![self.format, self.format.specialised(sizes)];
        formats.dedup();
        formats
    }

    /// Small numbers, which every format holds and sums exactly unless it is `f16` and the sums are long.
    fn small(format: ProductFormat, rows: usize, columns: usize, depth: usize) -> Self {
        let a = (0..rows * depth).map(|at| (at * at % 7) as i32).collect();
        let b = (0..columns * depth).map(|at| (at * 5 % 11) as i32 - 5).collect();
        Self::new(format, depth, a, b)
    }

    fn lhs(&self) -> Lhs<'_> {
        let steps = self.format.steps(self.depth);
        let pitch = steps * self.format.step_bytes();
        Lhs::matrix(&bytemuck::cast_slice(&self.stored_rows)[..self.row_count() * pitch], pitch, steps)
    }

    fn panels(&self) -> Panels<'_> {
        let width = self.format.panel_width(self.column_count());
        let pitch = self.format.packed_bytes(width, self.format.steps(self.depth));
        Panels { packed: bytemuck::cast_slice(&self.packed), width, pitch, deferred: &self.deferred }
    }

    fn row_count(&self) -> usize {
        self.rows.len() / self.depth
    }

    fn column_count(&self) -> usize {
        self.columns.len() / self.depth
    }

    fn sum(&self, row: usize, column: usize) -> i32 {
        let column = &self.columns[column * self.depth..][..self.depth];
        self.rows[row * self.depth..].iter().zip(column).map(|(a, b)| a * b).sum()
    }
}

/// Rows of `len` values, each padded to `pitch` bytes, in words so that they are aligned.
fn encode(operand: OperandType, values: &[i32], len: usize, pitch: usize) -> Vec<u32> {
    let mut bytes = Vec::new();
    for (index, row) in values.chunks(len).enumerate() {
        for &value in row {
            match operand {
                OperandType::F32 => bytes.extend((value as f32).to_ne_bytes()),
                OperandType::BF16 => bytes.extend(bf16::from_f32(value as f32).to_ne_bytes()),
                OperandType::F16 => bytes.extend(f16::from_f32(value as f32).to_ne_bytes()),
                OperandType::I16 => bytes.extend((value as i16).to_ne_bytes()),
                OperandType::U8 | OperandType::I8 => bytes.push(value as u8),
            }
        }
        bytes.resize((index + 1) * pitch, 0);
    }
    bytemuck::pod_collect_to_vec(&bytes)
}
