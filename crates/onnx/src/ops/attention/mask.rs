//! Which keys each query sees, and what is added to its scores.
//!
//! Lengths and windows are left to the `Attention` layer, which builds no mask for them. Only what an operator is
//! given as a tensor becomes a bias, which broadcasts to the scores, `[batch, heads, queries, keys]`.

use inferrite_core::layer::KeyWindow;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use crate::Result;
use crate::node::{Lowered, OnnxNode};

/// The rank of the scores.
pub const SCORES_RANK: usize = 4;

/// All that an operator's inputs and attributes do to its scores, in the terms of the `Attention` layer.
pub struct Mask {
    dtype: DataType,
    /// The sum of all biases and penalties so far.
    pub bias: Option<ValueId>,
    pub window: KeyWindow,
    /// How many keys of each sequence count, if not all do.
    pub lengths: Option<ValueId>,
    /// The position of each sequence's first query, if its queries are not its last steps.
    pub starts: Option<ValueId>,
    /// For each head, the score of a key that has no value.
    pub sinks: Option<ValueId>,
    /// Whether the bias may leave a query without any key. It must then give zeros, where the softmax would give NaN.
    pub may_hide_all_keys: bool,
}

impl Mask {
    /// A mask that does nothing to scores of this type.
    pub fn new(dtype: DataType) -> Self {
        let window = KeyWindow::ALL;
        Self { dtype, bias: None, window, lengths: None, starts: None, sinks: None, may_hide_all_keys: false }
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
}

/// Reads an attribute that is the size of a window, or -1 for no bound.
pub fn read_window_size(node: &mut OnnxNode, name: &str) -> Result<Option<usize>> {
    let size: i64 = node.attr_or(name, -1)?;
    ensure!(size >= -1, "attribute {name:?} must be -1 or a size, not {size}");
    Ok(size.try_into().ok())
}
