//! The [`Formula`]s of a recurrence: its activations, which are given as layers, its clips and its roundings.

use std::collections::HashMap;

use crate::layer::{BinaryOp, Formula, Term, UnaryOp};
use crate::quantized::QuantParams;
use crate::{
    DataType, Layer, Node, Result, StaticGraph, TensorInfo, ValueId, ensure, ensure_supported, unsupported,
};

impl Formula {
    /// Keeps its argument within `-bound..=bound`, if there is a bound.
    pub fn clip(bound: Option<f32>) -> Result<Self> {
        let Some(bound) = bound else { return Ok(Self::default()) };
        ensure!(bound >= 0.0, "the clip {bound} is not a magnitude");
        Self::default().then(UnaryOp::Clamp { min: -bound, max: bound })
    }

    /// `activation(self(x))`, for a layer with one input that is elementwise, or lowers to layers that are.
    ///
    /// The layer is tried out in `graph`, and its nodes are removed again.
    pub fn then_activation(self, graph: &mut StaticGraph, activation: &Layer) -> Result<Self> {
        if let Layer::Unary(op) = *activation {
            return self.then(op);
        }
        // An input is the one value that the graph does not fold.
        let argument = graph.input(TensorInfo::new(DataType::F32, &[1, 1])?);
        graph.inputs.pop();
        let first_node = graph.nodes.len();
        let result = graph.layer(activation.clone(), [argument]);
        let nodes = graph.nodes.split_off(first_node);

        let mut trace = Trace { positions: HashMap::from([(argument, self.result())]), formula: self, graph };
        let result = result?;
        nodes.iter().try_for_each(|node| trace.add(node))?;
        let position = trace.position_of(result)?;
        if position != trace.formula.result() {
            trace.formula.push(Term::Unary(UnaryOp::Linear { scale: 1.0, offset: 0.0 }, position))?;
        }
        Ok(trace.formula)
    }

    /// Goes on to round to the nearest number that the type of a `state` holds, if that is quantized.
    pub(super) fn then_rounding(mut self, state: Option<&TensorInfo>) -> Result<Self> {
        let Some(state) = state.filter(|state| state.is_quantized()) else { return Ok(self) };
        let QuantParams { scale, zero_point, min, max } = QuantParams::of(state)
            .ok_or_else(|| unsupported!("the state {state} must have a single scale"))?;
        let real = self.result();
        let divisor = self.push(Term::Number(scale))?;
        self.push(Term::Binary(BinaryOp::Div, real, divisor))?;
        let steps = |stored: i64| stored.saturating_sub(zero_point.into()) as f32;
        self.then(UnaryOp::Round)?
            .then(UnaryOp::Clamp { min: steps(min), max: steps(max) })?
            .then(UnaryOp::Linear { scale, offset: 0.0 })
    }
}

/// A formula that is being written from the nodes of an activation.
struct Trace<'a> {
    graph: &'a StaticGraph,
    formula: Formula,
    /// The term that each of their values has become.
    positions: HashMap<ValueId, usize>,
}

impl Trace<'_> {
    fn add(&mut self, node: &Node) -> Result<()> {
        let mut operands = Vec::new();
        for &input in node.inputs.iter().flatten() {
            operands.push(self.position_of(input)?);
        }
        let position = match (&node.layer, &operands[..]) {
            (&Layer::Unary(op), &[x]) => self.formula.push(Term::Unary(op, x))?,
            (&Layer::Binary(op), &[a, b]) => self.formula.push(Term::Binary(op, a, b))?,
            (&Layer::Compare(op), &[a, b]) => self.formula.push(Term::Compare(op, a, b))?,
            (Layer::Select, &[condition, then, otherwise]) => {
                self.formula.push(Term::Select { condition, then, otherwise })?
            }
            // A formula has one type, and no shape.
            (Layer::Cast(to), &[x]) if to.is_float() => x,
            (Layer::Reshape(_), &[x]) => x,
            (layer, _) => return Err(unsupported!("a recurrence's activation cannot use {}", layer.name())),
        };
        self.positions.insert(node.outputs[0], position);
        Ok(())
    }

    /// The term for a value that a node has written, or else for a constant.
    fn position_of(&mut self, value: ValueId) -> Result<usize> {
        if let Some(&position) = self.positions.get(&value) {
            return Ok(position);
        }
        let info = self.graph.info(value);
        let is_number = self.graph.known(value).is_some() && info.elements() == 1 && !info.is_quantized();
        ensure_supported!(is_number, "a recurrence's activation can read single numbers, but not {info}");
        self.formula.push(Term::Number(self.graph.float(value)? as f32))
    }
}
