//! The attention operators, called token by token on their own caches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::{DataType, Dim, GraphBuilder, Layer, Tensor};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Runner, Settings};

use super::harness::*;
use crate::proto;

const PROMPT: usize = 5;
const INPUTS: [&str; 5] = ["x", "last", "total", "past_k", "past_v"];

/// A runner of one node on [`INPUTS`], with two heads of two features, and a count of the times that it was lowered.
fn decoder(node: &proto::Node, ties_caches: bool) -> (Runner, Arc<AtomicUsize>) {
    let model = graph(&INPUTS.join(" "), [node.clone()], "y present_k present_v")
        .store("cos", noise(&[32, 1], 1))
        .store("sin", noise(&[32, 1], 2))
        .into_model(24);
    let lowerings = Arc::new(AtomicUsize::new(0));
    let counter = lowerings.clone();
    let counting_identity = Layer::lowering("Count", 1, move |graph, inputs| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(graph.required::<1>(inputs)?.into())
    });

    let mut builder = GraphBuilder::new();
    let batch = || Dim::symbol("batch");
    let x = builder.input("x", DataType::F32, [batch(), Dim::symbol("steps"), 4.into()]);
    let x = builder.layer(counting_identity, [x]);
    let last = builder.input("last", DataType::I32, [batch()]);
    let total = builder.input("total", DataType::I32, [Dim::from(1)]);
    let [keys, values] = ["past_k", "past_v"]
        .map(|name| builder.input(name, DataType::F32, [batch(), 2.into(), Dim::symbol("past"), 2.into()]));
    let outputs = builder.inline(&model.parse().unwrap(), &[x, last, total, keys, values]).unwrap();
    for (name, output) in ["y", "present_k", "present_v"].into_iter().zip(outputs) {
        builder.output(name, output);
    }
    let mut settings = Settings::default().with_threads(1);
    settings.tie_caches = ties_caches;
    (Engine::new(builder.finish().unwrap(), vec![Arc::new(Reference)], settings).unwrap().runner(), lowerings)
}

/// Decodes sequences whose prompts have this much padding. A token must give what it does in a new engine, and with
/// tied caches, and only the first tokens may lower the node.
#[track_caller]
fn assert_decodes(node: proto::Node, padding: &[i32]) {
    let batch = padding.len();
    let (mut runner, lowerings) = decoder(&node, false);
    let (mut tied, _) = decoder(&node, true);
    let mut past = [floats(&[batch, 2, 0, 2], &[]), floats(&[batch, 2, 0, 2], &[])];
    let mut counts = Vec::new();
    for total in PROMPT..PROMPT + 8 {
        let x = noise(&[batch, if total == PROMPT { PROMPT } else { 1 }, 4], total);
        let last = Vec::from_iter(padding.iter().map(|padding| total as i32 - padding - 1));
        let [keys, values] = past;
        let inputs: [Tensor; 5] = [x, tensor(&[batch], &last), tensor(&[1], &[total as i32]), keys, values];
        let named = || INPUTS.into_iter().zip(&inputs);

        let outputs = runner.run(named()).unwrap();
        assert_eq!(outputs["y"], decoder(&node, false).0.run(named()).unwrap()["y"], "step {total}");
        assert_eq!(outputs["y"], tied.run(named().take(3)).unwrap()["y"], "step {total}");
        past = [outputs["present_k"].clone(), outputs["present_v"].clone()];
        counts.push(lowerings.load(Ordering::Relaxed));
    }
    assert!(counts[2..].iter().all(|&count| count == counts[1]), "{counts:?}");
}

#[test]
fn group_query_attention_is_lowered_once_for_all_tokens() {
    let grouped = node(
        "y present_k present_v = com.microsoft.GroupQueryAttention x x x past_k past_v last total cos sin",
    );
    let grouped = grouped.with("num_heads", 2).with("kv_num_heads", 2).with("do_rotary", 1);
    assert_decodes(grouped.clone(), &[0]);
    assert_decodes(grouped.clone(), &[2]);
    assert_decodes(grouped.with("local_window_size", 3), &[0, 3, 1]);
}

#[test]
fn so_are_the_operators_that_append() {
    let standard = node("y present_k present_v = Attention x x x _ past_k past_v");
    assert_decodes(standard.with("q_num_heads", 2).with("kv_num_heads", 2).with("is_causal", 1), &[0; 3]);
    let multi_head =
        node("y present_k present_v = com.microsoft.MultiHeadAttention x x x _ _ _ past_k past_v");
    assert_decodes(multi_head.with("num_heads", 2).with("unidirectional", 1), &[0]);
}
