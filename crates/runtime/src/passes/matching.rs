//! The questions that rules ask about a value.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, Element, Layer, Node, Shape, ValueId, with_element};

use super::Editor;

/// How far a pattern follows a chain. It bounds the work for each value, and the depth of any recursion.
pub const REACH: usize = 8;

impl Editor<'_> {
    pub fn shape(&self, value: ValueId) -> Shape {
        *self.info(value).shape()
    }

    /// Whether a value holds floats for which the `f32` settings of a descriptor are precise enough.
    pub fn is_float(&self, value: ValueId) -> bool {
        matches!(self.info(value).dtype(), DataType::F32 | DataType::F16 | DataType::BF16)
    }

    /// The value, if it has one reader, so that its layer vanishes when that reader absorbs it.
    pub fn sole(&self, value: ValueId) -> Option<ValueId> {
        (self.uses(value) <= 1).then_some(value)
    }

    /// The layer that computes a value, and its first input.
    pub fn source(&self, value: ValueId) -> Option<(&Layer, ValueId)> {
        let node = self.producer(value)?;
        Some((&node.layer, (*node.inputs.first()?)?))
    }

    /// An input of the layer that computes a value.
    pub fn operand(&self, value: ValueId, index: usize) -> Option<ValueId> {
        *self.producer(value)?.inputs.get(index)?
    }

    /// Copies of the layer that computes a value, and of its inputs.
    pub fn parts(&self, value: ValueId) -> Option<(Layer, Vec<Option<ValueId>>)> {
        self.producer(value).map(|node| (node.layer.clone(), node.inputs.clone()))
    }

    pub fn unary(&self, value: ValueId) -> Option<(UnaryOp, ValueId)> {
        let (&Layer::Unary(op), x) = self.source(value)? else { return None };
        Some((op, x))
    }

    /// The `x` of which a value is `op(x)`.
    pub fn argument(&self, op: UnaryOp, value: ValueId) -> Option<ValueId> {
        self.unary(value).filter(|found| found.0 == op).map(|found| found.1)
    }

    pub fn binary(&self, value: ValueId) -> Option<(BinaryOp, [ValueId; 2])> {
        let Node { layer: Layer::Binary(op), inputs, .. } = self.producer(value)? else { return None };
        Some((*op, [inputs[0]?, inputs[1]?]))
    }

    /// The `[a, b]` of which a value is `op(a, b)`.
    pub fn operands(&self, op: BinaryOp, value: ValueId) -> Option<[ValueId; 2]> {
        self.binary(value).filter(|found| found.0 == op).map(|found| found.1)
    }

    /// The [operands](Self::operands) of a commutative operation, in both orders.
    pub fn either_way(&self, op: BinaryOp, value: ValueId) -> impl Iterator<Item = [ValueId; 2]> + use<> {
        self.operands(op, value).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number in a plain constant with one element.
    pub fn number(&self, value: ValueId) -> Option<f64> {
        let constant = self.known(value).filter(|c| c.info().elements() == 1 && !c.info().is_quantized())?;
        let data = constant.read().ok()?;
        with_element!(constant.info().dtype(), T => Some(Element::to_f64(data.values::<T>().ok()?[0])))
    }

    /// A value as `op(x, number)`, where `x` has its shape. A commutative operation may be the other way round.
    pub fn with_number(&self, value: ValueId) -> Option<(BinaryOp, ValueId, f64)> {
        use BinaryOp::*;
        let (op, [a, b]) = self.binary(value)?;
        let (x, number) = match self.number(b) {
            Some(number) => (a, number),
            None if matches!(op, Add | Mul | Min | Max) => (b, self.number(a)?),
            None => return None,
        };
        (self.info(x) == self.info(value)).then_some((op, x, number))
    }

    /// What a value is a reshape of, or else the value itself.
    pub fn unshaped(&self, value: ValueId) -> ValueId {
        if let Some((Layer::Reshape(_), x)) = self.source(value) { x } else { value }
    }

    /// The quantized value that a value is the real numbers of.
    pub fn stored(&self, value: ValueId) -> Option<ValueId> {
        let (Layer::Dequantize(_), x) = self.source(value)? else { return None };
        Some(x)
    }

    /// Whether a value is a constant, or a dequantized one that will be folded.
    pub fn is_fixed(&self, value: ValueId) -> bool {
        self.known(self.stored(value).unwrap_or(value)).is_some()
    }

    /// Whether `value` holds one element, or one for each index of the last axis of `of`.
    pub fn is_per_channel(&self, value: ValueId, of: ValueId) -> bool {
        let (own, of) = (self.info(value).shape(), self.info(of).shape());
        own.broadcasts_to(of) && own.elements() == own.last().copied().unwrap_or(1)
    }

    /// Whether a number in a model is the one that a formula has, as nearly as exporters write it in this type.
    pub fn is_about(&self, like: ValueId, found: f64, wanted: f64) -> bool {
        let slack = match self.info(like).dtype() {
            DataType::BF16 => 1e-2,
            DataType::F16 => 2e-3,
            _ => 3e-5,
        };
        wanted.is_finite() && (found - wanted).abs() <= slack * wanted.abs()
    }
}

/// The axis of a product's weights that runs along its output's channels.
pub fn channel_axis(product: &Layer, weights: &Shape) -> usize {
    match product {
        Layer::MatMul(matmul) => weights.rank() - 1 - usize::from(matmul.transpose_b),
        _ => 0,
    }
}
