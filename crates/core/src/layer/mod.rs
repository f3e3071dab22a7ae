//! Layer descriptors, each with its validation and shape rule.
//!
//! A [`Layer`] says what to compute, and never how: that is for a backend. Each file here holds a group of
//! descriptors. Three hold what is asked of all layers: `facts.rs` ([`Layer::family`] and the like),
//! `accuracy.rs` ([`Layer::output_range`]) and `parameters.rs` ([`Layer::parameters`]). With
//! [`Layer::infer`] and `backend/cost.rs`, those are the places in this crate that a new layer must be added to.
//!
//! Conventions that hold for every layer:
//!
//! - Images are channels-last: `[batch, spatial..., channels]`.
//! - A quantized tensor stands for real numbers. A layer that computes gives the real result, quantized with
//!   its output's scale and zero point, which the graph may choose. A layer that only moves elements keeps their type.
//! - `f16` and `bf16` are computed in `f32` and rounded once. Plain integer arithmetic wraps.
//! - Negative gather and scatter indices count from the end; an index out of range is an error at run time.

mod accuracy;
mod attention;
mod control;
mod conv;
mod detection;
mod elementwise;
mod extension;
mod extents;
mod facts;
mod formula;
mod fourier;
mod indexing;
mod integer_lstm;
mod matmul;
mod movement;
mod normalize;
mod operands;
mod parameters;
mod recurrence;
mod reduce;
mod resize;
mod rotary;
mod sample;
mod update;
mod window;

use std::sync::Arc;

pub use accuracy::OutputRange;
pub use attention::{Attention, AttentionDims, KeyWindow};
pub use control::{If, Loop};
pub use conv::{Conv, Pool, PoolKind, TransposeConv};
pub use detection::{BoundingBox, DetectionPostProcess, NonMaxSuppression};
pub use elementwise::{BinaryOp, CompareOp, UnaryOp};
pub use extension::{CustomLayer, Lowering};
pub use facts::Family;
pub(crate) use facts::FloatUse;
pub use formula::{Formula, Term};
pub use fourier::Dft;
pub use indexing::{Gather, Scatter, ScatterOp};
pub use integer_lstm::{IntegerLstm, IntegerLstmOperands};
pub use matmul::{DynamicRange, MatMul, MatMulDims};
pub use movement::{Pad, PadMode, SliceAxis, Transpose};
pub use normalize::{LayerNorm, Softmax};
use operands::Operands;
pub use parameters::{LayerKey, Parameter};
pub use recurrence::{Cell, Coupling, Direction, Recurrence, RecurrenceDims, RecurrenceOperands};
pub use reduce::{ArgReduce, Axes, Cumulative, Extreme, Reduce, ReduceOp, TopK};
pub use resize::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding, Tap};
pub use rotary::Rotary;
pub use sample::{GridSample, Outside, RegionAxis, RoiAlign, Sampling};
pub use update::Update;
pub use window::{Padding, Window, WindowAxis};

use crate::{DataType, ElementType, Result, Shape, TensorInfo, ensure, ensure_supported, unsupported};

/// One step of a model, with its descriptor. Inputs are listed as `(required, optional?)`.
///
/// The enum is exhaustive on purpose, so that the compiler names every place in Inferrite that a new layer needs.
/// Any release may add one: in a backend of your own, end each `match` with an arm that declines the rest.
#[derive(Clone, Debug)]
pub enum Layer {
    /// `(x)`: a function of each element.
    Unary(UnaryOp),
    /// `(a, b)`: a function of each pair of elements, with broadcasting.
    Binary(BinaryOp),
    /// `(a, b)`: a comparison of each pair of elements, with broadcasting.
    Compare(CompareOp),
    /// `(condition, if_true, if_false)`, with broadcasting.
    Select,
    /// `(x)`: converts plain values. Floats round to floats, and truncate and saturate to integers (NaN gives
    /// 0); integers wrap; anything but zero is true.
    Cast(DataType),
    /// `(x)`: quantizes floats, or requantizes values of another scale or zero point, to this type.
    Quantize(ElementType),
    /// `(x)`: the real numbers that a quantized tensor stands for.
    Dequantize(DataType),
    /// `(x)`: the same bits as another type of the same size, which attaches or drops a quantization.
    Reinterpret(ElementType),

    /// `(x, filter, bias?)`
    Conv(Conv),
    /// `(x, filter, bias?)`
    TransposeConv(TransposeConv),
    /// `(x)`
    Pool(Pool),
    /// `(a, b, bias?)`
    MatMul(MatMul),
    /// `(query, key, value, mask?, hidden?, nan_weight?, lengths?, starts?, sinks?)`
    Attention(Attention),
    /// `(x, cos, sin)`
    Rotary(Rotary),
    /// `(x)`
    Resize(Resize),
    /// `(x, grid)`
    GridSample(GridSample),
    /// `(x, regions, image_indices)`
    RoiAlign(RoiAlign),
    /// `(x)`
    Dft(Dft),
    /// [`RecurrenceOperands`], giving the hidden state of each step and the last states.
    Recurrence(Box<Recurrence>),
    /// [`IntegerLstmOperands`], giving the hidden state of each step and the last states.
    IntegerLstm(IntegerLstm),

    /// `(x)`
    Reduce(Reduce),
    /// `(x)`
    ArgReduce(ArgReduce),
    /// `(x)`
    Cumulative(Cumulative),
    /// `(x)`, giving the values and their indices.
    TopK(TopK),
    /// `(x)`
    Softmax(Softmax),
    /// `(x, scale?, bias?)`
    LayerNorm(LayerNorm),

    /// `(x)`: the same elements with these extents, of which one may be -1 for "the rest".
    Reshape(Vec<i64>),
    /// `(x)`
    Transpose(Transpose),
    /// `(x)`: repeats `x` to fill this shape.
    Broadcast(Shape),
    /// `(x)`: evenly spaced elements along each axis.
    Slice(Vec<SliceAxis>),
    /// `(x, ...)`: joins tensors along this axis.
    Concat(usize),
    /// `(x, value?)`
    Pad(Pad),
    /// `(x, indices)`
    Gather(Gather),
    /// `(x, indices, updates)`
    Scatter(Scatter),
    /// `(x, rows, offsets)`
    Update(Update),
    /// `(x)`: the coordinates of the elements that are not zero, in row-major order, and their count.
    ///
    /// The coordinates are `i64[elements, rank]`, with zeros after the first `count` rows; the count is an
    /// `i64` scalar. [`GraphBuilder::leading_rows`](crate::GraphBuilder::leading_rows) cuts off the rest.
    NonZero,
    /// `(boxes, scores)`, giving the picked indices, their scores and their count.
    NonMaxSuppression(NonMaxSuppression),
    /// `(encodings, scores, anchors)`, giving boxes, classes, scores and their count.
    DetectionPostProcess(DetectionPostProcess),

    /// `(condition, captures...)`
    If(If),
    /// `(trip_count?, condition?, carried..., captures...)`
    Loop(Loop),
    /// An operator that becomes other layers once its input shapes are known. Backends never see one.
    Lowering(Arc<dyn Lowering>),
    /// An operator defined outside Inferrite.
    Custom(Arc<dyn CustomLayer>),
}

impl Layer {
    /// The most tensors that a layer in a graph may produce.
    pub const MAX_OUTPUTS: usize = 1 << 16;

    /// Checks that the layer has no more than [`Self::MAX_OUTPUTS`], before anything is made for each.
    pub(crate) fn check_output_count(&self) -> Result<()> {
        let count = self.output_count();
        let most = Self::MAX_OUTPUTS;
        ensure_supported!(
            count <= most,
            "{} would have {count} outputs, but a layer has at most {most}",
            self.name()
        );
        Ok(())
    }

    /// Checks that [`Self::infer`] gave as many outputs as the layer has, which a custom layer may get wrong.
    pub(crate) fn check_inferred(&self, outputs: &[TensorInfo]) -> Result<()> {
        let count = self.output_count();
        ensure!(outputs.len() == count, "it has {count} outputs, but its shape rule gave {}", outputs.len());
        Ok(())
    }

    /// The shape rule: validates the inputs, and gives the type and shape of each output.
    ///
    /// A quantized output has the first input's scale and zero point.
    pub fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        let inputs = Operands(inputs);
        Ok(vec![match self {
            Self::Unary(op) => op.infer(inputs)?,
            Self::Binary(op) => op.infer(inputs)?,
            Self::Compare(_) => elementwise::infer_compare(inputs)?,
            Self::Select => elementwise::infer_select(inputs)?,
            Self::Cast(to) => elementwise::infer_cast(inputs, *to)?,
            Self::Quantize(to) => elementwise::infer_quantize(inputs, to)?,
            Self::Dequantize(to) => elementwise::infer_dequantize(inputs, *to)?,
            Self::Reinterpret(to) => elementwise::infer_reinterpret(inputs, to)?,
            Self::Conv(conv) => conv.infer(inputs)?,
            Self::TransposeConv(conv) => conv.infer(inputs)?,
            Self::Pool(pool) => pool.infer(inputs)?,
            Self::MatMul(matmul) => matmul.infer(inputs)?,
            Self::Attention(attention) => attention.infer(inputs)?,
            Self::Rotary(rotary) => rotary.infer(inputs)?,
            Self::Resize(resize) => resize.infer(inputs)?,
            Self::GridSample(_) => GridSample::infer(inputs)?,
            Self::RoiAlign(align) => align.infer(inputs)?,
            Self::Dft(dft) => dft.infer(inputs)?,
            Self::Recurrence(recurrence) => return recurrence.infer(inputs),
            Self::IntegerLstm(lstm) => return lstm.infer(inputs),
            Self::Reduce(reduce) => reduce.infer(inputs)?,
            Self::ArgReduce(reduce) => reduce.infer(inputs)?,
            Self::Cumulative(cumulative) => cumulative.infer(inputs)?,
            Self::TopK(top) => return top.infer(inputs),
            Self::Softmax(softmax) => softmax.infer(inputs)?,
            Self::LayerNorm(norm) => norm.infer(inputs)?,
            Self::Reshape(dims) => movement::infer_reshape(inputs, dims)?,
            Self::Transpose(transpose) => transpose.infer(inputs)?,
            Self::Broadcast(shape) => movement::infer_broadcast(inputs, shape)?,
            Self::Slice(axes) => movement::infer_slice(inputs, axes)?,
            Self::Concat(axis) => movement::infer_concat(inputs, *axis)?,
            Self::Pad(pad) => pad.infer(inputs)?,
            Self::Gather(gather) => gather.infer(inputs)?,
            Self::Scatter(scatter) => scatter.infer(inputs)?,
            Self::Update(update) => update.infer(inputs)?,
            Self::NonZero => return indexing::infer_non_zero(inputs),
            Self::NonMaxSuppression(suppression) => return suppression.infer(inputs),
            Self::DetectionPostProcess(detection) => return detection.infer(inputs),
            Self::Custom(custom) => return custom.infer(inputs.0),
            Self::If(_) | Self::Loop(_) | Self::Lowering(_) => {
                return Err(unsupported!(
                    "{} needs the runtime, which expands it into other layers",
                    self.name()
                ));
            }
        }])
    }
}

/// Lets each descriptor stand for its layer, as in `builder.layer(Softmax::along(1), [x])`.
macro_rules! layer_from {
    ($($descriptor:ident => $variant:ident),* $(,)?) => {$(
        impl From<$descriptor> for Layer {
            fn from(descriptor: $descriptor) -> Self {
                Self::$variant(descriptor)
            }
        }
    )*};
}

layer_from! {
    UnaryOp => Unary, BinaryOp => Binary, CompareOp => Compare, Conv => Conv, TransposeConv => TransposeConv,
    Pool => Pool, MatMul => MatMul, Attention => Attention, Resize => Resize, Reduce => Reduce,
    ArgReduce => ArgReduce, Cumulative => Cumulative, TopK => TopK, Softmax => Softmax, LayerNorm => LayerNorm,
    Transpose => Transpose, Pad => Pad, Gather => Gather, Scatter => Scatter, If => If, Loop => Loop,
    GridSample => GridSample, RoiAlign => RoiAlign, Dft => Dft, NonMaxSuppression => NonMaxSuppression,
    DetectionPostProcess => DetectionPostProcess, IntegerLstm => IntegerLstm, Update => Update, Rotary => Rotary,
}

impl From<Recurrence> for Layer {
    fn from(descriptor: Recurrence) -> Self {
        Self::Recurrence(Box::new(descriptor))
    }
}
