//! Worked examples of LSTMs, GRUs and plain RNNs.

use inferrite_core::layer::{CompareOp, IntegerLstm, IntegerLstmOperands, Softmax, UnaryOp};
use inferrite_core::lowering::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence};
use inferrite_core::{DataType, Layer, Result, StaticGraph, Tensor, TensorInfo, ValueId};

use crate::notation::{assert_same, graph, results, tensor};

const BACKWARDS: Sequence = Sequence { time_major: true, reverse: true };

/// Three units on two sequences of two steps, each of two features.
struct Example {
    graph: StaticGraph,
    inputs: RecurrentInputs,
}

impl Example {
    fn new(gates: usize, outputs: usize) -> Self {
        let mut example = Self { graph: graph(), inputs: RecurrentInputs::default() };
        example.inputs.x = example.add("f32[2,2,2] ~9");
        for seed in 0..gates {
            let gate = Gate {
                weights: example.add(&format!("f32[3,2] ~{seed}")),
                recurrent_weights: example.add(&format!("f32[3,{outputs}] ~{}", seed + 4)),
                bias: example.add(&format!("f32[3] ~{}", seed + 8)),
                ..Gate::default()
            };
            example.inputs.gates.push(gate);
        }
        example
    }

    fn add(&mut self, text: &str) -> Option<ValueId> {
        Some(self.graph.constant(tensor(text)))
    }

    fn run(&mut self, layer: impl Into<Layer>) -> Result<Vec<Tensor>> {
        let outputs = self.graph.node(layer.into(), self.inputs.clone().into_iter().collect(), &[])?;
        results(&self.graph, &outputs)
    }
}

#[test]
fn a_plain_lstm() {
    let mut example = Example::new(4, 3);
    assert_same(
        &example.run(Lstm::default()).unwrap(),
        "f32[2,2,3] 0.0442928 -0.0467692 -0.390431 0.0663632 0.0301126 -0.447647 0.00351636 -0.602483
             0.0366774 0.00784287 -0.239045 0.0274238; f32[2,3] 0.0663632 0.0301126 -0.447647 0.00784287
             -0.239045 0.0274238; f32[2,3] 0.145533 0.0603822 -1.18778 0.0616168 -0.28188 0.201062",
    );
}

#[test]
fn an_lstm_backwards_with_lengths_peepholes_and_a_clip() {
    let mut example = Example::new(4, 3);
    example.inputs.lengths = example.add("i32[2] 2 1");
    example.inputs.hidden = example.add("f32[2,3] ~1");
    example.inputs.cell = example.add("f32[2,3] ~2");
    for gate in [0, 1, 3] {
        example.inputs.gates[gate].peephole = example.add(&format!("f32[3] ~{gate}"));
    }
    assert_same(
        &example.run(Lstm { sequence: BACKWARDS, gate_clip: Some(1.5), ..Lstm::default() }).unwrap(),
        "f32[2,2,3] 0.0137834 -0.0410583 -0.0357987 0.026061 -0.149512 0.0549593 -0.0471569 -0.601309
             0.109016 0 0 0; f32[2,3] 0.0137834 -0.0410583 -0.0357987 0.026061 -0.149512 0.0549593;
             f32[2,3] 0.0737043 -0.103053 -0.0522412 0.103479 -0.757737 0.310328",
    );
}

#[test]
fn an_lstm_without_a_forget_gate() {
    let mut example = Example::new(4, 3);
    example.inputs.gates[1] = Gate::default();
    assert_same(
        &example.run(Lstm::default()).unwrap(),
        "f32[2,2,3] 0.0442928 -0.0467692 -0.390431 0.115656 0.0255739 -0.379983 0.00351636 -0.602483
             0.0366774 0.0052567 -0.252022 0.0331466; f32[2,3] 0.115656 0.0255739 -0.379983 0.0052567
             -0.252022 0.0331466; f32[2,3] 0.257394 0.0512637 -0.876075 0.04127 -0.298079 0.244559",
    );
    example.inputs.gates[0] = Gate::default();
    assert!(example.run(Lstm::default()).unwrap_err().to_string().contains("only one gate"));
}

#[test]
fn an_lstm_with_cifg_layer_norm_and_a_projection() {
    let mut example = Example::new(4, 2);
    example.inputs.gates[0] = Gate::default();
    for gate in 1..4 {
        example.inputs.gates[gate].norm_scale = example.add(&format!("f32[3] ~{gate}"));
    }
    example.inputs.projection = example.add("f32[2,3] ~1");
    example.inputs.projection_bias = example.add("f32[2] 0.1 -0.1");
    let lstm = Lstm { cell_clip: Some(0.5), projection_clip: Some(0.25), ..Lstm::default() };
    assert_same(
        &example.run(lstm).unwrap()[..1],
        "f32[2,2,2] -0.0119339 -0.1986 -0.25 -0.25 0.25 0.0801945 0.0417794 -0.18462",
    );
}

#[test]
fn a_quantized_lstm_rounds_its_states_at_each_step() {
    let mut example = Example::new(4, 3);
    example.inputs.x = example.add("i8:0.25:0[2,2,2] ~9");
    example.inputs.gates[2].weights = example.add("u8:0.25:5[3,2] ~2");
    example.inputs.hidden = example.add("i8:0.125:1[2,3] ~1");
    example.inputs.cell = example.add("i16:0.5:0[2,3] ~2");
    assert_same(
        &example.run(Lstm::default()).unwrap(),
        "i8:0.125:1[2,2,3] 2 -2 5 2 1 2 1 -5 2 1 1 1; i8:0.125:1[2,3] 2 1 2 1 1 1; i16:0.5:0[2,3] 1 0
             1 -1 0 1",
    );
}

#[test]
fn a_gru_resets_before_or_after_its_product() {
    let mut example = Example::new(3, 3);
    for gate in 0..3 {
        example.inputs.gates[gate].recurrent_bias = example.add(&format!("f32[3] ~{gate}"));
    }
    assert_same(
        &example.run(Gru::default()).unwrap(),
        "f32[2,2,3] 0.869965 -0.333444 -0.333444 0.852829 -0.319622 -0.456904 0.165503 -0.0587663
             0.674206 0.391973 -0.102922 0.8742; f32[2,3] 0.852829 -0.319622 -0.456904 0.391973 -0.102922
             0.8742",
    );
    assert_same(
        &example.run(Gru { sequence: BACKWARDS, reset_after: true, ..Gru::default() }).unwrap(),
        "f32[2,2,3] 0.887147 -0.218737 -0.119514 0.845015 0.105359 -0.295601 0.124768 -0.0568544
             0.514294 -0.0781097 -0.0264742 0.55354; f32[2,3] 0.887147 -0.218737 -0.119514 0.845015
             0.105359 -0.295601",
    );
}

#[test]
fn an_rnn_of_one_step_and_of_none() {
    let mut example = Example::new(1, 3);
    let rnn = Rnn { activation: UnaryOp::RELU.into(), ..Rnn::default() };
    example.inputs.hidden = example.add("f32[1,3] 1 2 3");
    example.inputs.x = example.add("f32[1,2] 4 -5");
    assert_same(&example.run(rnn.clone()).unwrap(), "f32[1,3] 0 0 4.25; f32[1,3] 0 0 4.25");
    example.inputs.x = example.add("f32[1,0,2]");
    assert_same(&example.run(rnn.clone()).unwrap(), "f32[1,0,3]; f32[1,3] 1 2 3");
    example.inputs.x = example.add("f32[1,4] ..");
    assert!(example.run(rnn).unwrap_err().to_string().contains("must have shape [3, 4]"));
}

#[test]
fn an_activation_may_be_any_elementwise_lowering() {
    // `x / (1 + |x|)` where `x` is above -1, and zero elsewhere.
    let activation = Layer::lowering("CutSoftsign", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        let magnitude = graph.unary(UnaryOp::Abs, x)?;
        let divisor = graph.add(magnitude, 1.0)?;
        let softsign = graph.div(x, divisor)?;
        let is_kept = graph.compare(CompareOp::Greater, x, -1.0)?;
        Ok(vec![graph.select(is_kept, softsign, 0.0)?])
    });
    let mut example = Example::new(1, 3);
    let one = example.add("f32[1,1] 1");
    example.inputs.gates = vec![Gate { weights: one, recurrent_weights: one, ..Gate::default() }];
    example.inputs.x = example.add("f32[1,4,1] 1 9 -2 -0.25");
    let rnn = Rnn { activation, gate_clip: Some(3.0), ..Rnn::default() };
    assert_same(&example.run(rnn).unwrap(), "f32[1,4,1] 0.5 0.75 0 -0.2; f32[1,1] -0.2");

    let error = example.run(Rnn { activation: Softmax::along(1).into(), ..Rnn::default() }).unwrap_err();
    assert!(error.to_string().contains("activation cannot use Softmax"), "{error}");
}

#[test]
fn an_integer_lstm_rounds_each_product_twice() -> Result<()> {
    let mut graph = graph();
    // With this table, a gate's value is its sum.
    let identity = Tensor::from_fn(TensorInfo::new(DataType::I16, &[1 << 16])?, |bits| (bits as i16).into())?;
    let identity = graph.constant(identity);
    let mut add = |text: &str| graph.constant(tensor(text));
    let quarters = add("i32[2,3] 1073741824 1073741824 1073741824 -1 -1 -1");
    let operands = IntegerLstmOperands::new(
        // The forget gate is 1/2, the output gate just under 1, and the candidates 5/4 and -6/4 before rounding.
        add("i32[1,2,3] 65536 200000 5  65536 200000 -6"),
        quarters,
        add("i8[3,1] 0 0 4"),
        quarters,
        add("i32[2,1] 1073741824 -14"),
        add("i8[2,1] 13 3"),
        add("i16[2,1] 5 -5"),
        identity,
        identity,
        identity,
    );
    let layer = IntegerLstm {
        coupled: true,
        cell_integer_bits: 0,
        cell_range: -100..=100,
        projection_range: i8::MIN..=i8::MAX,
        hidden_zero_point: 3,
        result_zero_point: 20,
    };
    // The first candidate is 2 (by way of 2.5 and 1.5) plus 10, and the second -2. Just under half of each, 6 and -1,
    // is added to half of the cell state, 3 and -3.
    let outputs = graph.node(layer.into(), operands.into_list(), &[])?;
    assert_same(&results(&graph, &outputs)?, "i8[1,2,1] 29 16; i8[2,1] 29 16; i16[2,1] 9 -4");
    Ok(())
}
