//! Which keys each query sees.
//!
//! A key is hidden in one of two ways. A penalty, usually -∞, is added to its score. That does not cancel a NaN,
//! which the unused rows of a KV cache may hold. So such keys are also excluded: their score is the penalty alone.
//!
//! Every tensor here broadcasts to the scores, `[batch, heads, queries, keys]`.

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Shape, StaticGraph, ValueId, ensure};

use crate::Result;
use crate::node::{Lowered, OnnxNode};

/// The rank of the scores.
pub const SCORES_RANK: usize = 4;

/// All that an operator's inputs and attributes add to its scores.
pub struct Mask {
    dtype: DataType,
    key_count: usize,
    /// The sum of all biases and penalties so far.
    pub bias: Option<ValueId>,
    /// True where a key is excluded.
    pub excluded: Option<ValueId>,
    /// Whether a query may be left without any key. It must then give zeros, where the softmax would give NaN.
    pub may_hide_all_keys: bool,
}

/// How far from its own position a query sees. `None` is without bound.
#[derive(Clone, Copy)]
pub struct KeyWindow {
    pub before: Option<usize>,
    pub after: Option<usize>,
}

impl KeyWindow {
    pub const CAUSAL: Self = Self { before: None, after: Some(0) };
}

impl Mask {
    /// A mask that hides none of these heads of keys.
    pub fn new(graph: &StaticGraph, keys: ValueId) -> Lowered<Self> {
        let [_, key_count, _, _] = graph.dims(keys)?;
        Ok(Self { dtype: graph.dtype(keys), key_count, bias: None, excluded: None, may_hide_all_keys: false })
    }

    pub fn add_bias(&mut self, graph: &mut StaticGraph, bias: ValueId) -> Lowered<()> {
        let bias = graph.cast(bias, self.dtype)?;
        self.bias = Some(graph.add_bias(bias, self.bias)?);
        Ok(())
    }

    /// Adds `penalty` wherever `is_visible` does not hold.
    pub fn penalize_unless(
        &mut self,
        graph: &mut StaticGraph,
        is_visible: ValueId,
        penalty: f64,
    ) -> Lowered<()> {
        let is_visible = graph.cast(is_visible, DataType::Bool)?;
        let zero = graph.scalar(self.dtype, 0.0)?;
        let bias = graph.select(is_visible, zero, penalty)?;
        self.add_bias(graph, bias)
    }

    /// Excludes the keys for which `is_visible` does not hold.
    pub fn exclude_unless(&mut self, graph: &mut StaticGraph, is_visible: ValueId) -> Lowered<()> {
        let is_hidden = graph.unary(UnaryOp::Not, is_visible)?;
        self.excluded = Some(match self.excluded {
            Some(earlier) => graph.binary(BinaryOp::Or, earlier, is_hidden)?,
            None => is_hidden,
        });
        self.penalize_unless(graph, is_visible, f64::NEG_INFINITY)
    }

    /// Hides the keys outside a window around the [position](query_positions) of each query.
    pub fn hide_outside(
        &mut self,
        graph: &mut StaticGraph,
        window: KeyWindow,
        positions: ValueId,
    ) -> Lowered<()> {
        if let Some(before) = window.before {
            let first = graph.sub(positions, before as f64)?;
            let is_visible = self.compare_key_positions(graph, CompareOp::GreaterOrEqual, first)?;
            self.penalize_unless(graph, is_visible, f64::NEG_INFINITY)?;
        }
        if let Some(after) = window.after {
            let last = graph.add(positions, after as f64)?;
            let is_visible = self.compare_key_positions(graph, CompareOp::LessOrEqual, last)?;
            self.penalize_unless(graph, is_visible, f64::NEG_INFINITY)?;
        }
        Ok(())
    }

    /// `position op bound`, for the position of each key.
    pub fn compare_key_positions(&self, graph: &mut StaticGraph, op: CompareOp, bound: ValueId) -> Lowered {
        let positions = graph.iota(self.key_count, 0)?;
        graph.compare(op, positions, bound)
    }

    /// `[batch, heads, queries, 1]`: whether a query sees any key. `None` if all are known to.
    pub fn sees_any_key(&self, graph: &mut StaticGraph) -> Lowered<Option<ValueId>> {
        let bias = match self.bias {
            Some(bias) if self.may_hide_all_keys => bias,
            _ => return Ok(None),
        };
        let full_rank = graph.shape(bias).broadcast(&Shape::new(&[1; SCORES_RANK])?)?;
        let bias = graph.reshape(bias, &full_rank)?;
        let greatest = graph.reduce(ReduceOp::Max, bias, Axes::new([3])?)?;
        graph.compare(CompareOp::NotEqual, greatest, f64::NEG_INFINITY).map(Some)
    }
}

/// `[batch or 1, 1, queries, 1]`: the position of each query among the keys. That of the `first` is one number, or
/// one for each sequence.
pub fn query_positions(graph: &mut StaticGraph, queries: usize, first: ValueId) -> Lowered {
    let offsets = graph.iota(queries, 1)?;
    let first = graph.cast(first, DataType::I64)?;
    let first = graph.along_axis(first, 0, SCORES_RANK)?;
    graph.add(offsets, first)
}

/// Reads an attribute that is the size of a window, or -1 for no bound.
pub fn read_window_size(node: &mut OnnxNode, name: &str) -> Result<Option<usize>> {
    let size: i64 = node.attr_or(name, -1)?;
    ensure!(size >= -1, "attribute {name:?} must be -1 or a size, not {size}");
    Ok(size.try_into().ok())
}
