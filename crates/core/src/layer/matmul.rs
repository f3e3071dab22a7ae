//! Matrix products.

use super::operands::{self, Operands};
use crate::backend::Precision;
use crate::{Blocks, Constant, Extent, Result, Shape, TensorInfo, ensure, invalid};

/// Dynamic quantization: a float operand is quantized in each run, by the range of its values, to multiply it by
/// 8-bit weights. This says which of its elements then share a scale and zero point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DynamicRange {
    /// Each row, as in TFLite's dynamic-range models.
    #[default]
    PerRow,
    /// All of them, as in ONNX's `DynamicQuantizeLinear`.
    PerTensor,
    /// As `PerRow` for weights of a quantized type. For [block-quantized](crate::BlockQuantization) ones, which are
    /// otherwise multiplied in floats, it *permits* a backend to [round](crate::quantized::round_group) each
    /// [group](MatMul::rounded_group) of a row to 8 bits. That is ONNX Runtime's `accuracy_level` 4.
    PerBlock,
}

/// The matrix product `[..., m, k] x [..., k, n] + [n]`. Leading dimensions broadcast.
///
/// | `a` | `b` | bias | result |
/// |---|---|---|---|
/// | not quantized | the type of `a` | the type of `a` | the type of `a` |
/// | quantized | quantized, per tensor or along `n` | `i32` or `i64`, in steps of `a`'s scale times `b`'s | the exact sum, [requantized](crate::quantized::QuantParams::requantize) or as plain `i32` |
/// | `f32` | 8-bit quantized | `f32` | `a` is [quantized dynamically](crate::quantized::QuantParams::covering); then `sum as f32 * (a_scale * b_scale) + bias`, each step rounded |
///
/// With 8-bit operands, the sum and its bias wrap in `i32`; otherwise in `i64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatMul {
    /// Whether `a` is stored as `[..., k, m]`.
    pub transpose_a: bool,
    /// Whether `b` is stored as `[..., n, k]`.
    pub transpose_b: bool,
    /// How a float `a` is quantized if `b` is.
    pub dynamic_range: DynamicRange,
}

/// The sizes of a [`MatMul`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatMulDims {
    /// The result's leading dimensions.
    pub batch: Shape,
    /// The result's rows.
    pub m: usize,
    /// The length of each sum.
    pub k: usize,
    /// The result's columns.
    pub n: usize,
}

impl MatMul {
    /// A fully connected layer, whose weights are `[outputs, inputs]`.
    pub const FULLY_CONNECTED: Self =
        Self { transpose_a: false, transpose_b: true, dynamic_range: DynamicRange::PerRow };

    /// The blocks of a matrix `b` that is quantized in blocks along `k`. Its lines are the result's columns.
    pub fn weight_blocks<'a>(&self, b: &'a Constant) -> Option<&'a Blocks> {
        let k_axis = b.info().rank().checked_sub(if self.transpose_b { 1 } else { 2 })?;
        b.blocks_along(k_axis)
    }

    /// How many consecutive elements of a row share a scale, if `a` may be rounded to 8 bits for these weights.
    pub fn rounded_group(&self, b: &Constant, precision: Precision) -> Option<usize> {
        let is_permitted = self.dynamic_range == DynamicRange::PerBlock || precision == Precision::Int8;
        let blocks = self.weight_blocks(b).filter(|blocks| is_permitted && blocks.codebook().is_none())?;
        blocks.group_size()
    }

    /// The sizes of the product of two shapes.
    pub fn dims(&self, a: &Shape, b: &Shape) -> Result<MatMulDims> {
        let [left, right] = self.operands(a, b)?;
        let batch = left.batch.broadcast(&right.batch)?;
        Ok(MatMulDims { batch, m: left.rows.get(), k: left.columns.get(), n: right.columns.get() })
    }

    /// Checks that two shapes can be multiplied, apart from their leading dimensions.
    fn operands(&self, a: &Shape, b: &Shape) -> Result<[Matrices; 2]> {
        let left = Matrices::of(a, self.transpose_a)?;
        let right = Matrices::of(b, self.transpose_b)?;
        let k = left.columns;
        ensure!(k == right.rows, "shapes {a} and {b} cannot be multiplied: {k} is not {}", right.rows);
        Ok([left, right])
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([a, b], [bias]) = inputs.split()?;
        let [left, right] = self.operands(a.shape(), b.shape())?;
        let batch = left.batch.broadcast(&right.batch)?;
        let n_axis = if self.transpose_b { b.rank() - 2 } else { b.rank() - 1 };
        operands::product(a, b, n_axis, bias)?;
        a.with_shape(&Shape::collect(batch.extents().chain([left.rows, right.columns]))?)
    }
}

/// An operand of a [`MatMul`] as it is multiplied, which is after any transposition.
struct Matrices {
    batch: Shape,
    rows: Extent,
    columns: Extent,
}

impl Matrices {
    fn of(shape: &Shape, is_transposed: bool) -> Result<Self> {
        let mut batch = shape.extents();
        let (Some(inner), Some(outer)) = (batch.next_back(), batch.next_back()) else {
            return Err(invalid!("shape {shape} is not a matrix"));
        };
        let (rows, columns) = if is_transposed { (inner, outer) } else { (outer, inner) };
        Ok(Self { batch: Shape::collect(batch)?, rows, columns })
    }
}
