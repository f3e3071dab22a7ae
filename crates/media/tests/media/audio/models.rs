//! Models with state, and with inputs for the sample rate.

use inferrite::layer::BinaryOp;
use inferrite::{Quantization, Tensor};

use super::*;

/// A model that gives back its waveform as `heard` and its `sr` as `rate`, and adds 1 to each state.
///
/// A state is the names of its input and its output, and its shape.
fn counter(shape: &str, states: &[[&str; 3]]) -> Model {
    let mut builder = GraphBuilder::new();
    let sound = builder.input("input", DataType::F32, dims(shape));
    builder.declare_output(Port::new("heard", sound, Some(DataType::F32.into()), Some(dims(shape))));
    let one = builder.constant(Tensor::scalar(1.0f32));
    let inputs: Vec<_> =
        states.iter().map(|[name, _, shape]| builder.input(*name, DataType::F32, dims(shape))).collect();
    // The outputs are in the opposite order, so that only their names or shapes can pair them.
    for (state, [_, name, shape]) in inputs.into_iter().zip(states).rev() {
        let next = builder.layer(BinaryOp::Add, [state, one]);
        builder.declare_output(Port::new(*name, next, Some(DataType::F32.into()), Some(dims(shape))));
    }
    let rate = builder.input("sr", DataType::I64, dims(""));
    builder.output("rate", rate);
    builder.finish().unwrap().into()
}

#[test]
fn states_are_paired_by_name_or_else_by_shape() {
    let cases: [(&[_], &[_]); 6] = [
        (&[["h", "hn", "2x?x64"], ["c", "cn", "2x?x64"]], &[(1, 2), (2, 1)]),
        (&[["h0", "hn", "1x4"], ["c0", "cn", "1x4"]], &[(1, 2), (2, 1)]),
        (&[["h_in", "h_out", "1x4"], ["c", "new_c", "1x4"]], &[(1, 2), (2, 1)]),
        (
            &[["serving_default_input_1:0", "Identity_1", "1x4"], ["input_2", "Identity_2", "1x4"]],
            &[(1, 2), (2, 1)],
        ),
        (&[["input_5", "stack", "1x2x128x2"], ["a", "b", "1x16x16"]], &[(1, 2), (2, 1)]),
        // Nothing tells which is which.
        (&[["a", "b", "1x4"], ["c", "d", "1x4"]], &[]),
    ];
    for (states, expected) in cases {
        let model = counter("1x16", states);
        let options = Options { input: expected.is_empty().then_some(0), ..Options::default() };
        let listener = Listener::new(&model, &Metadata::empty_for(&model), &options).unwrap();
        let pairs: Vec<_> = listener.states().iter().map(|state| (state.input, state.output)).collect();
        assert_eq!((listener.input(), &*pairs), (0, expected), "{states:?}");
    }
}

/// A model of these names and shapes, whose outputs are never computed.
fn interface(inputs: &[(&str, &str)], outputs: &[(&str, &str)]) -> Model {
    let mut builder = GraphBuilder::new();
    let values: Vec<_> =
        inputs.iter().map(|(name, shape)| builder.input(*name, DataType::F32, dims(shape))).collect();
    for (name, shape) in outputs {
        builder.declare_output(Port::new(*name, values[0], Some(DataType::F32.into()), Some(dims(shape))));
    }
    builder.finish().unwrap().into()
}

#[test]
fn an_ordinary_input_is_not_taken_for_a_state() {
    // The second input, the outputs, whether that input is given, and whether it is a state.
    let cases: [(_, &[_], _, _); 6] = [
        (("speaker", "1x2"), &[("logits", "1x2")], false, false),
        (("input_1", "1x2"), &[("output_1", "1x2")], false, false),
        (("mask", "?x?"), &[("embedding", "?x?"), ("score", "5")], false, false),
        (("speaker", "1x2"), &[("logits", "1x2"), ("score", "5")], true, false),
        (("memory", "1x2"), &[("stack", "1x2"), ("score", "5")], false, true),
        (("h", "1x2"), &[("hn", "1x2"), ("score", "5")], true, true),
    ];
    for (second, outputs, is_given, is_state) in cases {
        let model = interface(&[("audio", "1x16"), second], outputs);
        let options = Options { given: Vec::from_iter(is_given.then_some(1)), ..at_rate(1000) };
        let listener = Listener::new(&model, &Metadata::empty_for(&model), &options).unwrap();
        assert_eq!(listener.supplies(1), is_state, "{second:?} {outputs:?}");
    }
}

#[test]
fn only_the_rate_of_samples_is_supplied() {
    let rates = ["rate", "serving_default_rate:0", "audio_sample_rate", "samplingRate", "sr"];
    for name in rates.into_iter().chain(["dropout_rate", "rate_of_speech", "frame_rate"]) {
        let model = interface(&[("audio", "1x16"), (name, "")], &[("y", "1x16")]);
        let listener = Listener::new(&model, &Metadata::empty_for(&model), &at_rate(1000)).unwrap();
        assert_eq!(listener.supplies(1), rates.contains(&name), "{name}");
    }
}

#[test]
fn a_model_like_silero_gets_its_context_and_its_state() {
    let model = counter("?x?", &[["state", "stateN", "2x?x128"]]);
    for (options, rate, window, context) in
        [(Options::default(), 16_000, 512, 64), (at_rate(8000), 8000, 256, 32)]
    {
        let length = 2 * window + 1;
        let windows =
            listen(&model, &options, &float_wav(1, rate, (1..=length).map(|value| value as f32 * STEP)))
                .unwrap();
        let sample =
            |value: i32| if (1..=length).contains(&value) { f64::from(value as f32 * STEP) } else { 0.0 };
        let expected = [0, window, 2 * window]
            .map(|start| (start + 1 - context..=start + window).map(sample).collect::<Vec<_>>());
        assert_eq!(values(&windows, "heard"), expected);
        assert_eq!(values(&windows, "stateN"), [[1.0; 256], [2.0; 256], [3.0; 256]]);
        assert_eq!(values(&windows, "rate"), [[f64::from(rate)]; 3]);
        assert_eq!(windows[1].0, TimeSpan { start: 0.032, end: 0.064 });
    }
    let error = listen(&model, &at_rate(44_100), &float_wav(1, 44_100, [0.0])).unwrap_err();
    assert!(matches!(error, Error::UnsupportedSampleRate(44_100)));

    let version_4 = counter("?x?", &[["h", "hn", "2x?x64"], ["c", "cn", "2x?x64"]]);
    let windows = listen(&version_4, &Options::default(), &float_wav(1, 16_000, [0.5; 1024])).unwrap();
    assert_eq!(values(&windows, "heard"), [[0.5; 512]; 2]);
}

#[test]
fn variables_carry_within_a_recording_and_not_to_the_next() {
    let mut builder = GraphBuilder::new();
    let sound = builder.input("x", DataType::F32, [2]);
    let total = builder.state("total", Tensor::from_slice(&[2], &[0.0f32; 2]).unwrap());
    let sum = builder.layer(BinaryOp::Add, [total, sound]);
    builder.update_state(total, sum);
    builder.output("y", sum);
    let model = Model::from(builder.finish().unwrap());
    let listener = Listener::new(&model, &Metadata::empty_for(&model), &at_rate(1000)).unwrap();
    let engine = Engine::new(&model).unwrap();
    for _ in 0..2 {
        let recording = Recording::new(Cursor::new(float_wav(1, 1000, [1.0, 2.0, 3.0, 4.0]))).unwrap();
        let windows: Result<Vec<_>, _> = listener.listen(&engine, recording, []).unwrap().collect();
        assert_eq!(values(&windows.unwrap(), "y"), [[1.0, 2.0], [4.0, 6.0]]);
    }
}

#[test]
fn a_quantized_state_starts_at_zero_and_keeps_its_meaning() {
    let quantized =
        |scale, zero| ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, zero).unwrap());
    let mut builder = GraphBuilder::new();
    let sound = builder.input("audio", quantized(0.125, 0), [2]);
    let total = builder.input("total_in", quantized(0.125, 10), [2]);
    let length = builder.input("length", DataType::I64, dims("batch"));
    let sum = builder.layer_as(BinaryOp::Add, [total, sound], quantized(0.25, -20));
    builder.output("total_out", sum);
    builder.output("samples", length);
    let windows =
        listen(&builder.finish().unwrap().into(), &at_rate(1000), &float_wav(1, 1000, [0.5; 4])).unwrap();
    assert_eq!(values(&windows, "total_out"), [[-18.0; 2], [-16.0; 2]]);
    assert_eq!(values(&windows, "samples"), [[2.0]; 2]);
}
