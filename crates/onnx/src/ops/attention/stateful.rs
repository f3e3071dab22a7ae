//! Sequence mixers that pass a state of fixed size from one call to the next.

use inferrite_core::layer::{Conv, MatMul, Padding, UnaryOp, Window};
use inferrite_core::{DataType, GraphBuilder, Layer, StaticGraph, ValueId, ensure};

use super::heads::{Scoring, pack, repeat, unpack};
use crate::node::{Lowered, Node, Outputs};
use crate::ops::control::scan_first_axes;
use crate::ops::conv::{channels_first, channels_last};

/// A depthwise convolution of each step with those before it, of which the state holds the latest.
struct CausalConv {
    dilation: usize,
    silu: bool,
}

impl CausalConv {
    fn read(n: &mut Node) -> crate::Result<Self> {
        let silu = n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
        Ok(Self { dilation: n.or("dilation", 1)?, silu })
    }

    /// The result and the next state, which like `x` and `past` are `[batch, channels, steps]`.
    fn apply(
        &self,
        g: &mut StaticGraph,
        x: ValueId,
        filter: ValueId,
        bias: Option<ValueId>,
        past: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        let ([batch, channels, len], [_, _, taps]) = (g.dims(x)?, g.dims(filter)?);
        let history = [batch, channels, taps.saturating_sub(1).saturating_mul(self.dilation)];
        let past = past.map_or_else(|| g.full(g.dtype(x), &history, 0.0), Ok)?;
        ensure!(*g.shape(past) == history, "the state must have shape {history:?}");
        let all = g.concat(&[past, x], 2)?;
        let present = g.slice(all, 2, len..len + history[2])?;
        if len == 0 {
            return Ok([x, present]);
        }
        let window = Window { dilations: vec![self.dilation], ..Window::new(&[1], Padding::Valid) };
        let inputs = [Some(channels_last(g, all)?), Some(channels_last(g, filter)?), bias];
        let y = g.layer(Conv { window, groups: channels }, inputs)?;
        let y = if self.silu { g.unary(UnaryOp::Silu, y)? } else { y };
        Ok([channels_first(g, y)?, present])
    }
}

pub fn causal_conv(n: &mut Node) -> Outputs {
    let conv = CausalConv::read(n)?;
    n.lower(move |g, [x, filter], [bias, past]| conv.apply(g, x, filter, bias, past))
}

/// ONNX Runtime's form may also take `[batch, steps, channels...]`.
pub fn microsoft_causal_conv(n: &mut Node) -> Outputs {
    n.only::<i64>("ndim", 1)?;
    n.only::<i64>("state_channels_last", -1)?;
    for name in
        ["state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"]
    {
        n.only::<i64>(name, 0)?;
    }
    if !n.or("channels_last", false)? {
        return causal_conv(n);
    }
    let conv = CausalConv::read(n)?;
    n.lower(move |g, [x, filter], [bias, past]| {
        let (shape, [channels, _, _]) = (g.shape(x), g.dims(filter)?);
        let mut steps_last = |x: ValueId| {
            let given = g.shape(x);
            ensure!(given.rank() >= 3, "{} has no channels", g.info(x));
            let x = g.reshape(x, &[given[0], given[1], channels])?;
            channels_first(g, x)
        };
        let (x, past) = (steps_last(x)?, past.map(steps_last).transpose()?);
        let mut outputs = conv.apply(g, x, filter, bias, past)?;
        for output in &mut outputs {
            let steps_first = channels_last(g, *output)?;
            *output = g.reshape(steps_first, &shape.with(1, g.shape(steps_first)[1])?)?;
        }
        Ok(outputs)
    })
}

/// A scan over the tokens, whose state is a `[depth, width]` matrix for each head.
pub fn linear_attention(n: &mut Node) -> Outputs {
    n.irrelevant("chunk_size");
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [gated, delta] = n.choice("update_rule", &rules)?;
    let fits = [gated, delta] == [4, 5].map(|input| n.input(input).is_some());
    ensure!(fits, "decay and beta must be given exactly if the update rule uses them");
    let (query_heads, key_heads) = (n.required("q_num_heads")?, n.required("kv_num_heads")?);
    let heads = n.get::<usize>("v_num_heads")?.filter(|&heads| heads > 0).unwrap_or(key_heads);
    let scoring = Scoring { scale: n.or("scale", 0.0)?, ..Scoring::default() };
    let (like_output, like_state, keeps_states) = (n.input(0), n.input(3).or(n.input(0)), n.wants(2));

    // The state, then sequences of `[batch, heads, rows, columns]` matrices.
    let prepared = n.lower(move |g, [query, key, value], [past, decay, beta]| {
        let [batch, steps, _] = g.dims(query)?;
        let mut split = |x: Option<ValueId>, own: usize| {
            let x = or_zeros(g, x, &[batch, steps, own])?;
            let x = unpack(g, x, own)?;
            repeat(g, x, 2, heads.max(own))
        };
        let (query, key, value) =
            (split(Some(query), query_heads)?, split(Some(key), key_heads)?, split(Some(value), heads)?);
        let decay = split(decay, heads)?;
        let beta = or_zeros(g, beta, &[batch, steps, 1])?;
        let ([.., depth], [.., width]) = (g.dims::<4>(key)?, g.dims::<4>(value)?);
        let state = [batch, heads, depth, width];
        let past = or_zeros(g, past, &state)?;
        ensure!(*g.shape(past) == state, "the state must have shape {state:?}");

        let (query, decay) = (g.scale(query, scoring.scale(g, query)?)?, g.unary(UnaryOp::Exp, decay)?);
        let mut outputs = [past, query, key, value, decay, beta];
        let matrices = [
            [heads, g.shape(query)[2] / heads, depth],
            [heads, 1, depth],
            [heads, 1, width],
            [heads, g.shape(decay)[3], 1],
            [g.dims::<3>(beta)?[2], 1, 1],
        ];
        for (x, [heads, rows, columns]) in outputs[1..].iter_mut().zip(matrices) {
            let sequence = g.reshape(*x, &[batch, steps, heads, rows, columns])?;
            *x = g.move_axis(sequence, 1, 0)?;
        }
        Ok(outputs)
    })?;

    let mut body = GraphBuilder::new();
    let inputs =
        ["state", "query", "key", "value", "decay", "beta"].map(|name| body.declare_input(name, None, None));
    let step = Layer::lowering(n.op, 2, move |g, inputs| step(g, g.required(inputs)?, gated, delta));
    let results = body.node(step, inputs);
    [0, 1, 0][..2 + usize::from(keeps_states)].iter().for_each(|&index| body.output("", results[index]));
    let results = scan_first_axes(n.builder, &body.finish()?, 1, &prepared, &[])?;

    n.inputs = vec![
        like_output,
        like_state,
        Some(prepared[1]),
        Some(results[0]),
        Some(results[1]),
        results.get(2).copied(),
    ];
    n.lower(|g, [like_output, like_state, query, state, y], [states]| {
        let ([steps, batch, _, sharing, _], [_, heads, depth, width]) = (g.dims(query)?, g.dims(state)?);
        let mut finish = |x, dims: &[usize], like| {
            let x = g.reshape(x, &[&[steps, batch], dims].concat())?;
            let x = g.move_axis(x, 0, 1)?;
            g.cast(x, g.dtype(like))
        };
        let y = finish(y, &[heads * sharing, width], like_output)?;
        let states = states.map_or(Ok(y), |states| finish(states, &[heads, depth, width], like_state))?;
        Ok([pack(g, y, 3)?, g.cast(state, g.dtype(like_state))?, states])
    })
}

/// An optional input as `f32`.
fn or_zeros(g: &mut StaticGraph, x: Option<ValueId>, dims: &[usize]) -> Lowered {
    match x {
        Some(x) => g.cast(x, DataType::F32),
        None => g.full(DataType::F32, dims, 0.0),
    }
}

/// The next state, and what the queries read from it.
fn step(g: &mut StaticGraph, inputs: [ValueId; 6], gated: bool, delta: bool) -> Lowered<Vec<ValueId>> {
    let [mut state, query, key, mut value, decay, beta] = inputs;
    if gated {
        state = g.mul(state, decay)?;
    }
    if delta {
        let recalled = g.layer(MatMul::default(), [key, state])?;
        let surprise = g.sub(value, recalled)?;
        value = g.mul(surprise, beta)?;
    }
    let update = g.layer(MatMul { transpose_a: true, ..MatMul::default() }, [key, value])?;
    let state = g.add(state, update)?;
    Ok(vec![state, g.layer(MatMul::default(), [query, state])?])
}
