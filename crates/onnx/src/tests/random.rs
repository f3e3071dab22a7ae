//! Random draws.

use std::sync::Arc;

use inferrite_core::Tensor;
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};

use super::harness::*;

#[test]
fn draws_have_their_distribution() {
    let cases = [
        (node("y = RandomNormalLike x").with("mean", 3.0).with("scale", 2.0), 3.0, 2.0),
        (
            node("y = RandomUniform").with("shape", [20_000]).with("low", -1.0).with("high", 5.0),
            2.0,
            3f64.sqrt(),
        ),
        (node("y = Bernoulli x"), 0.2, 0.4),
    ];
    for (node, mean, deviation) in cases {
        let draws = graph("x", [node], "y").into_model(21).run(&[floats(&[20_000], &[0.2; 20_000])])[0]
            .view()
            .to_f64s();
        // Standardised draws have a first moment of 0 and a second of 1.
        let moment =
            |power| draws.iter().map(|draw| ((draw - mean) / deviation).powi(power)).sum::<f64>() / 20_000.0;
        assert!(moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.05, "{} {}", moment(1), moment(2));
    }
}

#[test]
fn draws_differ_between_nodes_and_runs_until_a_reset() {
    let nodes = [node("a = RandomUniformLike x"), node("b = RandomUniformLike x")];
    let model = graph("", nodes, "a b").store("x", counting(&[4])).into_model(21);
    let mut runner =
        Engine::new(model.parse().unwrap(), vec![Arc::new(Reference)], Settings::default()).unwrap().runner();
    let none: [(&str, &Tensor); 0] = [];
    let [first, second] = [(); 2].map(|()| runner.run(none).unwrap().into_tensors());
    assert!(first[0] != first[1] && first[0] != second[0]);
    runner.reset_state();
    assert_eq!(runner.run(none).unwrap().into_tensors(), first);
}
