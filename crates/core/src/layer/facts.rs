//! What is true of each layer, whatever its operands.
//!
//! Rewrites, planning and backends ask here, and keep no lists of their own. No `match` in this file has a
//! wildcard, so a new layer does not compile until each has an answer for it. The two `matches!` on layers,
//! `is_conversion` and `reads_part_of_input`, name a few and are false for any other.

use super::{
    ArgReduce, BinaryOp, Cumulative, Extreme, Interpolation, Layer, LayerNorm, Pool, PoolKind, Reduce,
    ReduceOp, Resize, Scatter, ScatterOp, Softmax, UnaryOp,
};
use crate::{DataType, ElementType, TensorInfo};

/// A group of layers that rewrites and backends treat alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// Each output element is a function of the input elements at the same position, after broadcasting.
    Elementwise,
    /// Multiplies the first input by weights, and may add a bias: convolutions and matrix products.
    Product,
    /// Two matrix products with a softmax between them.
    Attention,
    /// Takes states through the steps of a sequence: LSTMs, GRUs and plain RNNs.
    Recurrent,
    /// Combines the pixels under a window or around a sampled position.
    Spatial,
    /// Works along whole axes: reductions, normalizations, running sums and transforms.
    AlongAxes,
    /// The output is the input's bytes unchanged, so the two can share memory.
    View,
    /// Copies elements to other positions, and computes nothing.
    Movement,
    /// Picks or updates elements by their values or by a rule: sorting, searching and scattering.
    Selection,
    /// The runtime replaces it by other layers, so no backend sees it.
    Expanded,
    /// Defined outside Inferrite. Nothing may be assumed of it.
    Custom,
}

/// What a layer does with the floats that it reads. From this, `lowering/rounding.rs` knows whether rounding them
/// to 16 bits first does harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloatUse {
    /// Makes new numbers or decisions of them, which an earlier rounding would change.
    Computes,
    /// Gives some of them as they are, but for their sign. Rounding before it is the same as rounding after it.
    Picks,
    /// Like `Picks`, but it may also give a number of its own, such as a clamp's bound, which it must round.
    Bounds,
    /// Gives their type a meaning of its own, so that no other type can stand in.
    ReadsBits,
}

impl Layer {
    /// The group that the layer belongs to.
    pub fn family(&self) -> Family {
        use Layer::*;
        match self {
            Unary(_) | Binary(_) | Compare(_) | Select | Cast(_) | Quantize(_) | Dequantize(_) => {
                Family::Elementwise
            }
            Conv(_) | TransposeConv(_) | MatMul(_) => Family::Product,
            Attention(_) => Family::Attention,
            Recurrence(_) | IntegerLstm(_) => Family::Recurrent,
            Pool(_) | Resize(_) | GridSample(_) | RoiAlign(_) => Family::Spatial,
            Reduce(_) | ArgReduce(_) | Cumulative(_) | Softmax(_) | LayerNorm(_) | Dft(_) | Rotary(_) => {
                Family::AlongAxes
            }
            Reshape(_) | Reinterpret(_) => Family::View,
            Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Gather(_) => Family::Movement,
            TopK(_) | Scatter(_) | Update(_) | NonZero | NonMaxSuppression(_) | DetectionPostProcess(_) => {
                Family::Selection
            }
            If(_) | Loop(_) | Lowering(_) => Family::Expanded,
            Custom(_) => Family::Custom,
        }
    }

    /// Whether each output element depends only on the input elements at its own position.
    pub fn is_elementwise(&self) -> bool {
        self.family() == Family::Elementwise
    }

    /// Whether the layer is a convolution or a matrix product, with the inputs `(x, weights, bias?)`.
    pub fn is_product(&self) -> bool {
        self.family() == Family::Product
    }

    /// Whether the layer's work is mostly multiplying matrices: a [product](Self::is_product), or attention.
    pub fn multiplies_matrices(&self) -> bool {
        matches!(self.family(), Family::Product | Family::Attention)
    }

    /// Whether the output is the input's bytes unchanged, so that the two can share memory.
    pub fn is_view(&self) -> bool {
        self.family() == Family::View
    }

    /// Whether the layer only changes the type of its elements: `Cast`, `Quantize` or `Dequantize`.
    pub fn is_conversion(&self) -> bool {
        matches!(self, Self::Cast(_) | Self::Quantize(_) | Self::Dequantize(_))
    }

    /// Whether the layer copies some elements of its first input and reads no others: `Slice` or `Gather`.
    pub fn reads_part_of_input(&self) -> bool {
        matches!(self, Self::Slice(_) | Self::Gather(_))
    }

    /// How many tensors the layer produces.
    pub fn output_count(&self) -> usize {
        use Layer::*;
        match self {
            Unary(_) | Binary(_) | Compare(_) | Select | Cast(_) | Quantize(_) | Dequantize(_) => 1,
            Conv(_) | TransposeConv(_) | MatMul(_) | Attention(_) => 1,
            Pool(_) | Resize(_) | GridSample(_) | RoiAlign(_) => 1,
            Reduce(_) | ArgReduce(_) | Cumulative(_) | Softmax(_) | LayerNorm(_) | Dft(_) | Rotary(_) => 1,
            Reshape(_) | Reinterpret(_) | Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) => 1,
            Gather(_) | Scatter(_) | Update(_) => 1,
            TopK(_) | NonZero => 2,
            Recurrence(recurrence) if !recurrence.cell.is_lstm() => 2,
            Recurrence(_) | IntegerLstm(_) | NonMaxSuppression(_) => 3,
            DetectionPostProcess(_) => 4,
            If(branches) => branches.then.outputs().len(),
            // The body's first output is its condition, which stays inside the loop.
            Loop(repeat) => repeat.body.outputs().len().saturating_sub(1),
            Lowering(lowering) => lowering.output_count(),
            Custom(custom) => custom.output_count(),
        }
    }

    /// Whether the layer computes on quantized inputs, so that its output can have any scale and zero point.
    pub fn requantizes(&self) -> bool {
        use Layer::*;
        match self {
            Unary(_) | Binary(_) | Conv(_) | TransposeConv(_) | MatMul(_) => true,
            Pool(_) | Resize(_) | GridSample(_) | RoiAlign(_) => true,
            Reduce(_) | Cumulative(_) | Softmax(_) | LayerNorm(_) => true,
            // These keep the stored values that they read.
            Select | Reshape(_) | Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) => false,
            Gather(_) | Scatter(_) | Update(_) | TopK(_) => false,
            // These fix the types of their outputs.
            Compare(_) | Cast(_) | Quantize(_) | Dequantize(_) | Reinterpret(_) | ArgReduce(_) => false,
            NonZero | NonMaxSuppression(_) | DetectionPostProcess(_) => false,
            If(_) | Loop(_) | Lowering(_) | Custom(_) => false,
            // These take plain operands, and round their states themselves.
            Recurrence(_) | IntegerLstm(_) => false,
            // These take only floats.
            Attention(_) | Dft(_) | Rotary(_) => false,
        }
    }

    /// Whether the layer can write its result as `wanted`, where [`Self::infer`] gave `inferred`.
    ///
    /// Besides another scale and zero point, a quantized product can give its exact sums, as plain `i32`.
    pub fn can_produce(&self, inferred: &TensorInfo, wanted: &ElementType) -> bool {
        let can_convert = match &wanted.quantization {
            Some(quantization) => quantization.axis().is_none() && self.requantizes(),
            None => self.is_product() && wanted.dtype == DataType::I32,
        };
        inferred.element() == wanted || (inferred.is_quantized() && can_convert)
    }

    pub(crate) fn float_use(&self) -> FloatUse {
        use Layer as L;
        match self {
            L::Reshape(_) | L::Transpose(_) | L::Broadcast(_) | L::Slice(_) | L::Concat(_) => FloatUse::Picks,
            L::Pad(_) | L::Gather(_) | L::Update(_) | L::Select => FloatUse::Picks,
            L::Scatter(Scatter { op: ScatterOp::Replace | ScatterOp::Min | ScatterOp::Max, .. })
            | L::Unary(UnaryOp::Abs | UnaryOp::Neg)
            | L::Binary(BinaryOp::Min | BinaryOp::Max)
            | L::Reduce(Reduce { op: ReduceOp::Min | ReduceOp::Max, .. })
            | L::Pool(Pool { kind: PoolKind::Max, .. })
            | L::Resize(Resize { interpolation: Interpolation::Nearest(..), .. }) => FloatUse::Picks,
            L::Unary(UnaryOp::Clamp { .. }) => FloatUse::Bounds,
            L::Reinterpret(_) | L::Custom(_) => FloatUse::ReadsBits,
            L::Unary(_)
            | L::Binary(_)
            | L::Compare(_)
            | L::Cast(_)
            | L::Quantize(_)
            | L::Dequantize(_)
            | L::Conv(_)
            | L::TransposeConv(_)
            | L::MatMul(_)
            | L::Attention(_)
            | L::Pool(_)
            | L::Resize(_)
            | L::GridSample(_)
            | L::RoiAlign(_)
            | L::Dft(_)
            | L::Rotary(_)
            | L::Recurrence(_)
            | L::IntegerLstm(_)
            | L::Reduce(_)
            | L::ArgReduce(_)
            | L::Cumulative(_)
            | L::TopK(_)
            | L::Softmax(_)
            | L::LayerNorm(_)
            | L::Scatter(_)
            | L::NonZero
            | L::NonMaxSuppression(_)
            | L::DetectionPostProcess(_)
            | L::If(_)
            | L::Loop(_)
            | L::Lowering(_) => FloatUse::Computes,
        }
    }

    /// The operator's name, for people.
    pub fn name(&self) -> &str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(op) => op.name(),
            Self::Select => "Select",
            Self::Cast(_) => "Cast",
            Self::Quantize(_) => "Quantize",
            Self::Dequantize(_) => "Dequantize",
            Self::Reinterpret(_) => "Reinterpret",
            Self::Conv(_) => "Conv",
            Self::TransposeConv(_) => "TransposeConv",
            Self::Pool(pool) => pool.name(),
            Self::MatMul(_) => "MatMul",
            Self::Attention(_) => "Attention",
            Self::Resize(_) => "Resize",
            Self::GridSample(_) => "GridSample",
            Self::RoiAlign(_) => "RoiAlign",
            Self::Dft(_) => "Dft",
            Self::Rotary(_) => "Rotary",
            Self::Recurrence(_) => "Recurrence",
            Self::IntegerLstm(_) => "IntegerLstm",
            Self::Reduce(reduce) => reduce.name(),
            Self::ArgReduce(ArgReduce { extreme: Extreme::Min, .. }) => "ArgMin",
            Self::ArgReduce(ArgReduce { extreme: Extreme::Max, .. }) => "ArgMax",
            Self::Cumulative(Cumulative { product: false, .. }) => "CumSum",
            Self::Cumulative(Cumulative { product: true, .. }) => "CumProd",
            Self::TopK(_) => "TopK",
            Self::Softmax(Softmax { log: false, .. }) => "Softmax",
            Self::Softmax(Softmax { log: true, .. }) => "LogSoftmax",
            Self::LayerNorm(LayerNorm { center: true, .. }) => "LayerNorm",
            Self::LayerNorm(LayerNorm { center: false, .. }) => "RmsNorm",
            Self::Reshape(_) => "Reshape",
            Self::Transpose(_) => "Transpose",
            Self::Broadcast(_) => "Broadcast",
            Self::Slice(_) => "Slice",
            Self::Concat(_) => "Concat",
            Self::Pad(_) => "Pad",
            Self::Gather(gather) => gather.name(),
            Self::Scatter(scatter) => scatter.name(),
            Self::Update(_) => "Update",
            Self::NonZero => "NonZero",
            Self::NonMaxSuppression(_) => "NonMaxSuppression",
            Self::DetectionPostProcess(_) => "DetectionPostProcess",
            Self::If(_) => "If",
            Self::Loop(_) => "Loop",
            Self::Lowering(lowering) => lowering.name(),
            Self::Custom(custom) => custom.name(),
        }
    }
}
