//! `CausalConvWithState`: a depthwise convolution of each step with those before it, as in Mamba.
//!
//! Its state is the latest steps of the input, as many as the next call's first window reaches back:
//!
//! ```text
//! state   input         with 3 taps
//! a b     c d e f       the output has 4 steps, and the next state is e f
//! ```

use inferrite_core::layer::{Conv, Padding, UnaryOp, Window};
use inferrite_core::{Extent, Shape, StaticGraph, ValueId, ensure, invalid};

use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::common::{to_channels_first, to_channels_last};

pub fn causal_conv(node: &mut OnnxNode) -> Outputs {
    let conv = CausalConv::read(node)?;
    node.lower(move |graph, [x, filter], [bias, state]| conv.apply(graph, x, filter, bias, state))
}

/// ONNX Runtime's form may also take `[batch, steps, channels...]`.
pub fn microsoft_causal_conv(node: &mut OnnxNode) -> Outputs {
    node.supports_only::<i64>("ndim", 1)?;
    node.supports_only::<i64>("state_channels_last", -1)?;
    for name in
        ["state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"]
    {
        node.supports_only::<i64>(name, 0)?;
    }
    if !node.attr_or("channels_last", false)? {
        return causal_conv(node);
    }
    let conv = CausalConv::read(node)?;
    node.lower(move |graph, [x, filter], [bias, state]| {
        let input_shape = graph.shape(x);
        let [channels, _, _] = graph.dim_extents(filter)?;
        let mut to_standard_layout = |x: ValueId| {
            let [batch, steps, _, ..] = Vec::from_iter(graph.shape(x).extents())[..] else {
                return Err(invalid!("{} has no channels", graph.info(x)));
            };
            let x = graph.reshape(x, &[batch, steps, channels])?;
            to_channels_first(graph, x)
        };
        let x = to_standard_layout(x)?;
        let state = state.map(to_standard_layout).transpose()?;

        let mut outputs = conv.apply(graph, x, filter, bias, state)?;
        for output in &mut outputs {
            let steps_first = to_channels_last(graph, *output)?;
            let [_, steps, _] = graph.dim_extents(steps_first)?;
            *output = graph.reshape(steps_first, &input_shape.with(1, steps)?)?;
        }
        Ok(outputs)
    })
}

struct CausalConv {
    dilation: usize,
    has_silu: bool,
}

impl CausalConv {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        let has_silu = node.attr_choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
        Ok(Self { dilation: node.attr_or("dilation", 1)?, has_silu })
    }

    /// The result and the next state. Like `x` and `state`, they are `[batch, channels, steps]`.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        x: ValueId,
        filter: ValueId,
        bias: Option<ValueId>,
        state: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        let [batch, channels, steps] = graph.dim_extents(x)?;
        let [_, _, taps] = graph.dims(filter)?;
        let state_steps = taps.saturating_sub(1).saturating_mul(self.dilation);
        let state_dims = Shape::collect([batch, channels, Extent::from(state_steps)])?;
        let state = match state {
            Some(state) => state,
            None => graph.zeros(graph.dtype(x), &state_dims)?,
        };
        ensure!(graph.shape(state) == state_dims, "the state must have shape {state_dims:?}");

        let joined = graph.concat(&[state, x], 2)?;
        let next_state = graph.slice(joined, 2, steps..steps + state_steps)?;
        // The state alone is shorter than a window, which the layer would refuse.
        if steps == 0 {
            return Ok([x, next_state]);
        }
        let window = Window { dilations: vec![self.dilation], ..Window::new(&[1], Padding::Valid) };
        let joined = to_channels_last(graph, joined)?;
        let filter = to_channels_last(graph, filter)?;
        let y = graph.layer(Conv { window, groups: channels.get() }, [Some(joined), Some(filter), bias])?;
        let y = if self.has_silu { graph.unary(UnaryOp::Silu, y)? } else { y };
        Ok([to_channels_first(graph, y)?, next_state])
    }
}
