//! Pattern matching: the questions that rules ask about how a value is computed.
//!
//! Most return `None` where the pattern is absent, so that a rule chains them with `?`. Throughout the passes, `y`
//! is the value that a rule is tried on, and `x` the input of its pattern.

use inferrite_core::layer::{BinaryOp, MatMul, UnaryOp};
use inferrite_core::{DataType, Element, Layer, Node, Shape, ValueId, with_element};

use super::editor::Editor;

/// How many layers back a pattern may look. It bounds the work for each value, and the depth of any recursion.
pub const MAX_DEPTH: usize = 8;

/// `op(x, scalar)`, where the scalar is a constant that does not broadcast `x`.
pub struct ScalarOperation {
    pub op: BinaryOp,
    pub x: ValueId,
    pub scalar: f64,
}

impl Editor<'_> {
    /// A copy of a value's shape, which a rule can keep while it adds layers.
    pub fn shape(&self, value: ValueId) -> Shape {
        *self.info(value).shape()
    }

    /// Whether a value holds floats of at most 32 bits. The `f32` coefficients of a layer are too
    /// coarse for `f64`.
    pub fn is_float(&self, value: ValueId) -> bool {
        matches!(self.info(value).dtype(), DataType::F32 | DataType::F16 | DataType::BF16)
    }

    /// Whether a value has at most one use, so that its layer dies when a rule absorbs it into that user.
    pub fn is_single_use(&self, value: ValueId) -> bool {
        self.uses(value) <= 1
    }

    /// The value, if it [has a single use](Self::is_single_use).
    pub fn single_use(&self, value: ValueId) -> Option<ValueId> {
        self.is_single_use(value).then_some(value)
    }

    /// The layer that computes a value, and that layer's first input.
    pub fn layer_and_input(&self, value: ValueId) -> Option<(&Layer, ValueId)> {
        let node = self.producer(value)?;
        Some((&node.layer, (*node.inputs.first()?)?))
    }

    /// An input of the layer that computes a value.
    pub fn operand(&self, value: ValueId, index: usize) -> Option<ValueId> {
        *self.producer(value)?.inputs.get(index)?
    }

    /// Matches `op(x)` for any unary `op`.
    pub fn unary(&self, value: ValueId) -> Option<(UnaryOp, ValueId)> {
        let (&Layer::Unary(op), x) = self.layer_and_input(value)? else { return None };
        Some((op, x))
    }

    /// Matches `op(x)`, and returns `x`.
    pub fn argument(&self, op: UnaryOp, value: ValueId) -> Option<ValueId> {
        let (found, x) = self.unary(value)?;
        (found == op).then_some(x)
    }

    /// Matches `op(a, b)` for any binary `op`.
    pub fn binary(&self, value: ValueId) -> Option<(BinaryOp, [ValueId; 2])> {
        let Node { layer: Layer::Binary(op), inputs, .. } = self.producer(value)? else { return None };
        Some((*op, [inputs[0]?, inputs[1]?]))
    }

    /// Matches `op(a, b)`, and returns `[a, b]`.
    pub fn operands(&self, op: BinaryOp, value: ValueId) -> Option<[ValueId; 2]> {
        let (found, operands) = self.binary(value)?;
        (found == op).then_some(operands)
    }

    /// Matches `op(a, b)` for a commutative `op`, and yields `[a, b]` and then `[b, a]`.
    pub fn both_orders(&self, op: BinaryOp, value: ValueId) -> impl Iterator<Item = [ValueId; 2]> + use<> {
        self.operands(op, value).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number in a constant that has one element and is not quantized.
    pub fn scalar_value(&self, value: ValueId) -> Option<f64> {
        let constant = self.known(value)?;
        if constant.info().elements() != 1 || constant.info().is_quantized() {
            return None;
        }
        let data = constant.read().ok()?;
        with_element!(constant.info().dtype(), T => Some(Element::to_f64(data.values::<T>().ok()?[0])))
    }

    /// Matches `op(x, scalar)`, and `op(scalar, x)` if `op` is commutative.
    pub fn scalar_operation(&self, value: ValueId) -> Option<ScalarOperation> {
        use BinaryOp::*;
        let (op, [a, b]) = self.binary(value)?;
        let (x, scalar) = match self.scalar_value(b) {
            Some(scalar) => (a, scalar),
            None if matches!(op, Add | Mul | Min | Max) => (b, self.scalar_value(a)?),
            None => return None,
        };
        (self.info(x) == self.info(value)).then_some(ScalarOperation { op, x, scalar })
    }

    /// Matches `matmul(a, b)` on floats and without a bias, where `b` is not a constant.
    pub fn variable_matmul(&self, value: ValueId) -> Option<(MatMul, [ValueId; 2])> {
        let node = self.producer(value)?;
        let (&Layer::MatMul(matmul), &[Some(a), Some(b)]) = (&node.layer, &node.inputs[..]) else {
            return None;
        };
        (self.is_float(b) && !self.folds_to_constant(b)).then_some((matmul, [a, b]))
    }

    /// The `x` of `reshape(x)`, or the value itself if it is not a reshape.
    pub fn skip_reshape(&self, value: ValueId) -> ValueId {
        if let Some((Layer::Reshape(_), x)) = self.layer_and_input(value) { x } else { value }
    }

    /// Matches `dequantize(q)`, and returns `q`.
    pub fn dequantized_from(&self, value: ValueId) -> Option<ValueId> {
        let (Layer::Dequantize(_), quantized) = self.layer_and_input(value)? else { return None };
        Some(quantized)
    }

    /// Whether a value is a constant, or a dequantized constant. The graph does not count the latter as
    /// [known](inferrite_core::StaticGraph::known) until [`fold_constant`](super::dequantize::fold_constant).
    pub fn folds_to_constant(&self, value: ValueId) -> bool {
        self.known(self.dequantized_from(value).unwrap_or(value)).is_some()
    }

    /// Whether `value` holds one element, or one for each channel (index of the last axis) of `tensor`.
    pub fn is_per_channel(&self, value: ValueId, tensor: ValueId) -> bool {
        let shape = self.info(value).shape();
        shape.broadcasts_to(self.info(tensor).shape())
            && shape.extents().rev().skip(1).all(|extent| extent == 1)
    }

    /// Whether a constant `found` in a model is the one `wanted` by a formula, as nearly as exporters write it in
    /// the element type of `like`.
    pub fn approx_equal(&self, like: ValueId, found: f64, wanted: f64) -> bool {
        let relative_tolerance = match self.info(like).dtype() {
            DataType::BF16 => 1e-2,
            DataType::F16 => 2e-3,
            _ => 3e-5,
        };
        wanted.is_finite() && (found - wanted).abs() <= relative_tolerance * wanted.abs()
    }
}

/// The axis of a product's weights that runs along its output channels. `None` for any other layer.
pub fn output_channel_axis(product: &Layer, weights: &Shape) -> Option<usize> {
    match product {
        Layer::Conv(_) | Layer::TransposeConv(_) => Some(0),
        Layer::MatMul(matmul) if matmul.transpose_b => Some(weights.rank() - 2),
        Layer::MatMul(_) => Some(weights.rank() - 1),
        _ => None,
    }
}
