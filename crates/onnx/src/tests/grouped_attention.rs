//! `GroupQueryAttention`, on one head with two features.

use inferrite_core::Tensor;

use super::harness::*;
use crate::proto;

/// A node, from its outputs and inputs without the operator between them.
fn attention(call: &str) -> proto::Node {
    let (outputs, inputs) = call.split_once(" = ").unwrap();
    let call = format!("{outputs} = com.microsoft.GroupQueryAttention {inputs}");
    node(&call).with("num_heads", 1).with("kv_num_heads", 1)
}

fn run(node: proto::Node, inputs: &[Tensor]) -> Vec<Tensor> {
    one_node_model(21, node, inputs[1..].to_vec()).run(&inputs[..1])
}

/// A head of `[value, 0]` for each value.
fn heads(leading_dims: &[usize], values: &[f32]) -> Tensor {
    let features: Vec<_> = values.iter().flat_map(|&value| [value, 0.0]).collect();
    floats(&[leading_dims, &[2]].concat(), &features)
}

fn numbers(values: &[i32]) -> Tensor {
    tensor(&[values.len()], values)
}

/// Queries, keys, values and lengths of a first prompt. All scores are zero, so the weights are equal.
fn prompt(values: &[f32], last: i32) -> Vec<Tensor> {
    let dims = [1, values.len()];
    let zeros = heads(&dims, &vec![0.0; values.len()]);
    vec![zeros.clone(), zeros, heads(&dims, values), numbers(&[last]), numbers(&[values.len() as i32])]
}

#[test]
fn a_first_prompt_counts_from_its_first_position_and_later_calls_do_not() {
    // These tables multiply a key by one more than its position.
    let cos = counting(&[10, 1]);
    let sin = floats(&[10, 1], &[0.0; 10]);
    let rotate = attention("y keys = q k v past_k past_v last total cos sin ids").with("do_rotary", 1);
    let cached_keys = |past: usize| {
        let (new, old) = (heads(&[2, 2], &[1.0; 4]), heads(&[2, 1, past], &vec![0.0; 2 * past]));
        let last = numbers(&[past as i32 + 1; 2]);
        let total = numbers(&[past as i32 + 2]);
        let ids = tensor(&[2, 2], &[3i64, 1, 9, 6]);
        let inputs =
            [new.clone(), new.clone(), new, old.clone(), old, last, total, cos.clone(), sin.clone(), ids];
        run(rotate.clone(), &inputs).remove(1)
    };
    assert_close(&cached_keys(0), &heads(&[2, 1, 2], &[4.0, 5.0, 4.0, 5.0]));
    assert_close(&cached_keys(1), &heads(&[2, 1, 3], &[0.0, 4.0, 2.0, 0.0, 10.0, 7.0]));
}

#[test]
fn a_sink_takes_its_share_of_the_weight() {
    let mut inputs = prompt(&[6.0, 12.0], 1);
    let smooth = attention("y = q k v _ _ last total").with("smooth_softmax", 1);
    assert_close(&run(smooth, &inputs)[0], &heads(&[1, 2], &[3.0, 6.0]));

    inputs.push(floats(&[1], &[2f32.ln()]));
    let outputs =
        run(attention("y _ _ weights = q k v _ _ last total _ _ _ _ sinks").with("qk_output", 2), &inputs);
    assert_close(&outputs[0], &heads(&[1, 2], &[2.0, 4.5]));
    assert_close(&outputs[1], &floats(&[1, 1, 2, 2], &[1.0 / 3.0, 0.0, 0.25, 0.25]));
}

#[test]
fn no_query_sees_the_padding_of_a_prompt() {
    let plain = attention("y = q k v _ _ last total");
    let inputs = prompt(&[2.0, 4.0, 99.0, 99.0], 1);
    let defaults = plain.clone().with("causal", 1).with("k_quant_type", "NONE").with("v_quant_type", "NONE");
    let defaults =
        defaults.with("sliding_window_cache", 0).with("kv_cache_bit_width", 0).with("qk_output", 0);
    let cases = [
        (defaults, [2.0, 3.0, 3.0, 3.0]),
        (plain.clone().with("causal", 0), [3.0; 4]),
        (plain.clone().with("local_window_size", 2), [2.0, 3.0, 4.0, 0.0]),
    ];
    for (node, expected) in cases {
        assert_close(&run(node, &inputs)[0], &heads(&[1, 4], &expected));
    }
}

#[test]
fn what_a_buffer_holds_after_a_sequence_does_not_count() {
    let zeros = heads(&[2, 1], &[0.0; 2]);
    let past = heads(&[2, 1, 2], &[1.0, 2.0, f32::NAN, f32::NAN]);
    let values = heads(&[2, 1], &[6.0, 5.0]);
    let inputs = [zeros.clone(), zeros, values, past.clone(), past, numbers(&[2, 0]), numbers(&[3])];
    let outputs = run(attention("y _ values = q k v past_k past_v last total"), &inputs);
    assert_close(&outputs[0], &heads(&[2, 1], &[3.0, 5.0]));
    assert_eq!(outputs[1].values::<f32>().unwrap()[..8], [1.0, 0.0, 2.0, 0.0, 6.0, 0.0, 5.0, 0.0]);
}

#[test]
fn an_empty_cache_may_have_any_sizes() {
    let [q, k, v, last, total] = prompt(&[6.0, 12.0], 1).try_into().unwrap();
    let past = floats(&[1, 1, 0, 0], &[]);
    let outputs = run(
        attention("y _ values = q k v past_k past_v last total"),
        &[q, k, v, past.clone(), past, last, total],
    );
    assert_close(&outputs[0], &heads(&[1, 2], &[6.0, 9.0]));
    assert_close(&outputs[1], &heads(&[1, 1, 2], &[6.0, 12.0]));
}

#[test]
fn a_sequence_that_outgrows_its_buffer_is_refused() {
    let (new, past) = (heads(&[1, 1], &[0.0]), heads(&[1, 1, 2], &[0.0; 2]));
    let stored = vec![new.clone(), new.clone(), past.clone(), past, numbers(&[2]), numbers(&[2])];
    let model = one_node_model(21, attention("y = q k v past_k past_v last total"), stored);
    assert!(model.try_run(&[new]).is_err_and(|failure| failure.message.contains("out of range")));
}

/// The value at position `p` is `p + 1`, and the window has 3 steps. So a result is `p`, from the third on.
#[test]
fn a_windowed_cache_evicts_what_has_left_the_window() {
    let windowed = attention("y _ values = q k v past_k past_v last total");
    let windowed = windowed.with("local_window_size", 3).with("sliding_window_cache", 1);
    let call = |cached: &[f32], new: &[f32]| {
        let zeros = heads(&[1, new.len()], &vec![0.0; new.len()]);
        let length = new[new.len() - 1] as i32;
        let past = heads(&[1, 1, cached.len()], cached);
        let lengths = [numbers(&[length - 1]), numbers(&[length])];
        let inputs = [zeros.clone(), zeros, heads(&[1, new.len()], new), past.clone(), past];
        let outputs = run(windowed.clone(), &[&inputs[..], &lengths].concat());
        [0, 1]
            .map(|output| Vec::from_iter(outputs[output].values::<f32>().unwrap().iter().copied().step_by(2)))
    };
    assert_eq!(call(&[4.0, 5.0, 6.0], &[7.0]), [vec![6.0], vec![5.0, 6.0, 7.0]]);
    assert_eq!(call(&[f32::NAN; 3], &[1.0, 2.0, 3.0, 4.0]), [vec![1.0, 1.5, 2.0, 3.0], vec![2.0, 3.0, 4.0]]);
    // With room for 5, steps are evicted three at a time.
    let [y, cache] = call(&[1.0, 2.0, 3.0, 4.0, 5.0], &[6.0]);
    assert_eq!((&y[..], &cache[..3]), (&[5.0][..], &[4.0, 5.0, 6.0][..]));
    let [y, cache] = call(&[4.0, 5.0, 6.0, 7.0, f32::NAN], &[8.0, 9.0, 10.0]);
    assert_eq!((&y[..], &cache[..4]), (&[7.0, 8.0, 9.0][..], &[7.0, 8.0, 9.0, 10.0][..]));
}

#[test]
fn other_operators_write_to_a_shared_buffer_too() {
    let (zeros, values) = (heads(&[1, 2], &[0.0; 2]), heads(&[1, 2], &[5.0, 9.0]));
    let past = [1.0, f32::NAN, f32::NAN, 7.0];
    let causal = |call: &str| node(call).with("num_heads", 1).with("unidirectional", 1);
    let (y, present) = ([3.0, 5.0], [1.0, 5.0, 9.0, 7.0]);

    let multi_head = causal("y _ values = com.microsoft.MultiHeadAttention q k v _ _ _ past_k past_v length");
    let buffer = heads(&[1, 1, 4], &past);
    let outputs =
        run(multi_head, &[zeros.clone(), zeros, values.clone(), buffer.clone(), buffer, numbers(&[1])]);
    assert_close(&outputs[0], &heads(&[1, 2], &y));
    assert_close(&outputs[1], &heads(&[1, 1, 4], &present));

    // These weights give queries of zero, and the input as keys and as values.
    let weights = floats(&[2, 6], &[0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
    let projecting = causal("y present = com.microsoft.Attention x w _ _ past _ length");
    let inputs = [values, weights, heads(&[2, 1, 1, 4], &past.repeat(2)), numbers(&[1])];
    let outputs = run(projecting.with("past_present_share_buffer", 1), &inputs);
    assert_close(&outputs[0], &heads(&[1, 2], &y));
    assert_close(&outputs[1], &heads(&[2, 1, 1, 4], &present.repeat(2)));
}

#[test]
fn a_call_may_bring_no_keys_or_padded_ones() {
    let query = heads(&[1, 2], &[0.0; 2]);
    let past = heads(&[1, 1, 3], &[1.0, 3.0, 8.0]);
    let call = |new: Tensor| vec![query.clone(), new.clone(), new, past.clone(), past.clone()];

    let shared = [call(heads(&[1, 0], &[])), vec![numbers(&[2]), numbers(&[3])]].concat();
    let y = run(attention("y = q k v past_k past_v last total"), &shared).remove(0);
    assert_close(&y, &heads(&[1, 2], &[2.0, 4.0]));

    let lengths = vec![numbers(&[1]), numbers(&[3]), numbers(&[1])];
    let padded = [call(heads(&[1, 2], &[5.0, 99.0])), lengths].concat();
    let y = run(attention("y = q k v past_k past_v last total _ _ _ _ _ _ _ _ _ counts"), &padded).remove(0);
    assert_close(&y, &heads(&[1, 2], &[3.0, 3.0]));

    // A prompt of one token, padded to two, in a buffer of three.
    let short = [call(heads(&[1, 2], &[5.0, 99.0])), vec![numbers(&[0]), numbers(&[3])]].concat();
    let y = run(attention("y = q k v past_k past_v last total"), &short).remove(0);
    assert_close(&y, &heads(&[1, 2], &[5.0, 5.0]));
}

#[test]
fn queries_and_keys_are_normalised_before_they_meet() {
    let x = floats(&[1, 1, 2], &[30.0, 30.0]);
    let one = numbers(&[1]);
    let gains = [floats(&[2], &[1.0, 2.0]), floats(&[2], &[3.0, 4.0])];
    let inputs = [[x.clone(), x.clone(), x, numbers(&[0]), one].as_slice(), &gains].concat();
    let node = attention("_ keys _ scores = q k v _ _ last total _ _ _ _ _ _ _ q_gain k_gain");
    let outputs = run(node.with("qk_output", 1).with("scale", 1.0), &inputs);
    assert_close(&outputs[0], &floats(&[1, 1, 1, 2], &[3.0, 4.0]));
    assert_close(&outputs[1], &floats(&[1, 1, 1, 1], &[11.0]));
}

#[test]
fn a_quantized_cache_rounds_and_saturates() {
    let x = floats(&[1, 1, 2], &[1.25, -30.0]);
    let scales = floats(&[1, 1, 1, 2], &[0.5, 2.0]);
    let inputs = [x.clone(), x.clone(), x, numbers(&[0]), numbers(&[1]), scales.clone(), scales];
    let cases = [
        (8, tensor(&[1, 1, 1, 2], &[2i8, -15]), [1.0, -30.0]),
        (4, tensor(&[1; 4], &[0x0au8]), [1.0, -16.0]),
    ];
    for (bits, cache, y) in cases {
        let node = attention("y keys = q k v _ _ last total _ _ _ _ _ k_scale v_scale");
        let node = node.with("k_quant_type", "PER_CHANNEL").with("v_quant_type", "PER_CHANNEL");
        assert_eq!(run(node.with("kv_cache_bit_width", bits), &inputs), [floats(&[1, 1, 2], &y), cache]);
    }
}

#[test]
fn a_nan_in_a_key_that_a_query_cannot_see_does_not_reach_it() {
    for cap in [0.0, 50.0] {
        let mut inputs = prompt(&[6.0, 12.0, 0.0], 2);
        inputs[1] = heads(&[1, 3], &[0.0, 0.0, f32::NAN]);
        let y = run(attention("y = q k v _ _ last total").with("softcap", cap), &inputs).remove(0);
        assert_eq!(y.values::<f32>().unwrap()[..4], [6.0, 0.0, 9.0, 0.0]);

        let standard = node("y = Attention q k v _ _ _ lengths").with("softcap", cap);
        let keys = heads(&[1, 1, 3], &[0.0, 0.0, f32::NAN]);
        let values = heads(&[1, 1, 3], &[6.0, 12.0, 0.0]);
        let y = run_node(24, standard, [heads(&[1, 1, 1], &[1.0]), keys, values, ints(&[2])]);
        assert_close(&y, &heads(&[1, 1, 1], &[9.0]));
    }
}

#[test]
fn causal_attention_stays_finite_in_left_padding_at_minus_infinity() {
    let causal = |inputs: &str| {
        let call = format!("y = com.microsoft.MultiHeadAttention q k v _ {inputs}");
        node(&call).with("num_heads", 1).with("unidirectional", 1)
    };
    let cases = [
        (causal("_ bias"), floats(&[1, 1, 2, 2], &[f32::NEG_INFINITY, 0.0].repeat(2))),
        (causal("mask").with("mask_filter_value", f32::NEG_INFINITY), tensor(&[1, 2], &[0, 1])),
    ];
    for (node, padding) in cases {
        let x = heads(&[1, 2], &[6.0, 12.0]);
        assert_close(&run(node, &[x.clone(), x.clone(), x, padding])[0], &heads(&[1, 2], &[0.0, 12.0]));
    }
}
