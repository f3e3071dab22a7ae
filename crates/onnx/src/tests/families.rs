//! Operators are lowered and rewritten once, whatever the length of their input and the size of its batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::{DataType, Dim, GraphBuilder, Layer};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};

use super::harness::*;
use crate::proto;

/// Runs a model on `[any, any, 2]` at several sizes. Only the first run may lower its layers, and the others must give
/// what a new engine does.
#[track_caller]
fn assert_lowered_once(model: &proto::Model) {
    let lowerings = Arc::new(AtomicUsize::new(0));
    let counter = lowerings.clone();
    let counting_identity = Layer::lowering("Count", 1, move |graph, inputs| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(graph.required::<1>(inputs)?.into())
    });
    // One on either side, since a loop cuts the model in two.
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [Dim::symbol("first"), Dim::symbol("second"), 2.into()]);
    let x = builder.layer(counting_identity.clone(), [x]);
    let y = builder.inline(&model.parse().unwrap(), &[x]).unwrap()[0];
    let y = builder.layer(counting_identity, [y]);
    builder.output("y", y);
    let settings = Settings::default().with_threads(1);
    let mut runner =
        Engine::new(builder.finish().unwrap(), vec![Arc::new(Reference)], settings).unwrap().runner();

    runner.run([("x", &noise(&[9, 5, 2], 1))]).unwrap();
    let after_first_run = lowerings.load(Ordering::Relaxed);
    for dims in [[10, 5, 2], [10, 6, 2], [70, 7, 2]] {
        let x = noise(&dims, 2);
        assert_close(&runner.run([("x", &x)]).unwrap()["y"], &model.run(std::slice::from_ref(&x))[0]);
        assert_eq!(lowerings.load(Ordering::Relaxed), after_first_run, "{dims:?}");
    }
}

#[test]
fn recurrences_are_lowered_once() {
    for (name, gates) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)] {
        for layout in [0, 1] {
            let bidirectional =
                |text: &str| node(text).with("direction", "bidirectional").with("layout", layout);
            // The second starts from the first one's last state.
            let nodes = [
                bidirectional(&format!("all last = {name} x w r b")),
                bidirectional(&format!("y = {name} x w r _ _ last")),
            ];
            let graph = graph("x", nodes, "y")
                .store("w", noise(&[2, 3 * gates, 2], 1))
                .store("r", noise(&[2, 3 * gates, 3], 2))
                .store("b", noise(&[2, 6 * gates], 3));
            assert_lowered_once(&graph.into_model(21));
        }
    }
}

#[test]
fn a_scan_is_lowered_once() {
    let scan = node("y = Scan x")
        .with("body", graph("row", [node("next = Neg row")], "next"))
        .with("num_scan_inputs", 1);
    assert_lowered_once(&graph("x", [scan], "y").into_model(21));
}

#[test]
fn linear_attention_is_lowered_once() {
    let attention = node("y = LinearAttention x x x")
        .with("update_rule", "linear")
        .with("q_num_heads", 1)
        .with("kv_num_heads", 1);
    assert_lowered_once(&graph("x", [attention], "y").into_model(27));
}

#[test]
fn a_spectrogram_is_lowered_once() {
    // Every input has at least two frames, since a size of 1 makes a family of its own.
    let stft = graph("x", [node("y = STFT x step _ frame")], "y")
        .store("step", ints(&[2]))
        .store("frame", ints(&[3]));
    assert_lowered_once(&stft.into_model(21));
}

#[test]
fn halving_and_sampling_are_lowered_once() {
    let halved = graph("x", [node("y = Resize x _ scales").with("mode", "linear")], "y");
    assert_lowered_once(&halved.store("scales", floats(&[3], &[0.5, 1.5, 1.0])).into_model(21));

    let nodes = [node("image = Unsqueeze x first"), node("y = GridSample image image")];
    assert_lowered_once(&graph("x", nodes, "y").store("first", ints(&[0])).into_model(21));
}

#[test]
fn a_scaled_product_of_two_inputs_is_rewritten_once() {
    let nodes =
        [node("t = Transpose x").with("perm", [0, 2, 1]), node("p = MatMul x t"), node("y = Mul p half")];
    assert_lowered_once(&graph("x", nodes, "y").store("half", floats(&[], &[0.5])).into_model(21));
}
