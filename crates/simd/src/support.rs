//! Which layers the backend runs.

use inferrite_core::Layer;
use inferrite_core::backend::{Operation, Unsupported};

use crate::layers::{arg_reduce, detection, encoding, indexing, pad, pool, resize, rotary, sample};
use crate::products;

/// Accepts an operation, or says why not. The match has no wildcard, so that a new layer must be decided here.
pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    use Layer::*;
    match operation.layer {
        Conv(_) | TransposeConv(_) | MatMul(_) | Attention(_) => products::check(operation),
        Recurrence(_) | IntegerLstm(_) => products::recurrent::check(operation),

        // These take every type.
        Select | Cast(_) | Quantize(_) | Dequantize(_) | TopK(_) | NonZero | Custom(_) => Ok(()),
        Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Gather(_) | Update(_) => Ok(()),

        Unary(_) | Binary(_) | Compare(_) | Reduce(_) | Cumulative(_) | Softmax(_) | LayerNorm(_)
        | Dft(_) => encoding::check_arithmetic(operation),
        ArgReduce(layer) => arg_reduce::check(layer, operation),
        Pool(layer) => pool::check(layer, operation),
        Resize(layer) => resize::check(layer, operation),
        Rotary(_) => rotary::check(operation),
        Pad(layer) => pad::check(layer),
        Scatter(layer) => indexing::check_scatter(layer, operation),
        GridSample(_) | RoiAlign(_) => sample::check(operation),
        NonMaxSuppression(_) | DetectionPostProcess(_) => detection::check(operation),

        // The runtime deals with these itself, and never asks.
        Reshape(_) | Reinterpret(_) | If(_) | Loop(_) | Lowering(_) => {
            Err(Unsupported::Operator(operation.layer.name().into()))
        }
    }
}
