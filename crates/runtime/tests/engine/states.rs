//! Outputs that are tied to inputs, on backends that update in place and on those that cannot.

use inferrite_core::layer::{Axes, BinaryOp, Gather, If, Loop, Reduce, ReduceOp, UnaryOp, Update};
use inferrite_core::{ElementType, ErrorKind, Layer, Port, Quantization};
use inferrite_runtime::{Error, Input, Output, Outputs, Runner, SignatureSource, Tie};

use crate::fake::{Fake, get};
use crate::*;

/// Each kind of memory: the host's with and without updates in place, a device's, and a device's for updates alone or
/// for all but those.
fn each_backend(test: impl Fn(&[Arc<dyn Backend>]) -> Result<()>) -> Result<()> {
    test(&[Arc::new(Reference)])?;
    test(&[Fake::host(|_| true).shared()])?;
    test(&[Fake::device(|_| true).shared()])?;
    test(&[Fake::device(|op| op.layer.name() == "Update").shared(), Arc::new(Reference)])?;
    test(&[Fake::device(|op| op.layer.name() != "Update").shared(), Fake::host(|_| true).shared()])
}

fn tied(graph: Graph, backends: &[Arc<dyn Backend>], settings: Settings) -> Result<Engine> {
    Engine::new(graph, backends.to_vec(), settings.with_tie(Tie::new("next", "state")))
}

fn matrix(rows: usize, values: &[f32]) -> Tensor {
    Tensor::from_slice(&[rows, values.len() / rows], values).unwrap()
}

/// Gives `next`, and as `y` its column `pick`. A run fails late if there is no such column.
fn finish_with_pick(mut b: GraphBuilder, next: ValueId) -> Graph {
    let pick = b.input("pick", DataType::I64, [1]);
    let y = b.layer(Gather::Slices { axis: 1, batch_dims: 0 }, [next, pick]);
    b.output("next", next);
    b.output("y", y);
    b.finish().unwrap()
}

/// Appends the columns of `x` to those of its state.
fn log() -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [Dim::symbol("batch"), Dim::symbol("length")]);
    // Exporters often give unrelated dimensions one name.
    let state = b.input("state", DataType::F32, [Dim::symbol("batch"), Dim::symbol("length")]);
    let next = b.layer(Layer::Concat(1), [state, x]);
    finish_with_pick(b, next)
}

fn append(runner: &mut Runner, x: &Tensor, pick: i64) -> Result<Outputs> {
    runner.run([("x", x), ("pick", &Tensor::from_slice(&[1], &[pick])?)])
}

/// Writes `x` into a state of four columns, at `offset`. With `reads_old`, it later adds up the old state.
fn ring(reads_old: bool) -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [2, 1]);
    let offset = b.input("offset", DataType::I64, [1]);
    let state = b.input("state", DataType::F32, [2, 4]);
    let next = b.layer(Update { axis: 1 }, [state, x, offset]);
    if reads_old {
        let change = b.layer(BinaryOp::Sub, [next, state]);
        b.output("change", change);
    }
    finish_with_pick(b, next)
}

fn overwrite(runner: &mut Runner, x: [f32; 2], offset: i64, pick: i64) -> Result<Outputs> {
    let [offset, pick] = [offset, pick].map(|index| Tensor::from_slice(&[1], &[index]).unwrap());
    runner.run([("x", &matrix(2, &x)), ("offset", &offset), ("pick", &pick)])
}

/// Adds `x` to its state, whose batch has no name, and gives the old state's sum.
fn accumulator() -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [Dim::symbol(""), 256.into()]);
    let state = b.input("state", DataType::F32, [Dim::symbol(""), 256.into()]);
    let sum =
        b.layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([0, 1]).unwrap(), keep_dims: false }, [state]);
    let next = b.layer(BinaryOp::Add, [state, x]);
    b.output("next", next);
    b.output("y", sum);
    b.finish().unwrap()
}

fn ones(dims: &[usize]) -> Tensor {
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims).unwrap(), |_| 1.0).unwrap()
}

#[test]
fn tied_ports_become_a_state() -> Result<()> {
    let engine = tied(log(), &[Arc::new(Reference)], settings())?;
    let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
    assert_eq!([names(engine.inputs()), names(engine.outputs())], [vec!["x", "pick"], vec!["y"]]);
    let [state] = engine.states() else { panic!("there is one state") };
    assert_eq!((&*state.port.name, state.output.as_deref(), state.axis), ("state", Some("next"), Some(1)));
    assert_eq!(tied(accumulator(), &[Arc::new(Reference)], settings())?.states()[0].axis, None);

    let inputs = [matrix(3, &[0.0; 6]).info().clone(), TensorInfo::new(DataType::I64, &[1])?];
    assert_eq!(engine.outputs_for(&inputs)?, [Some(TensorInfo::new(DataType::F32, &[3, 1])?)]);
    let error = engine.runner().run([("state", &ones(&[1, 1]))]).unwrap_err();
    assert!(matches!(error, Error::TiedInput(_)) && error.kind() == ErrorKind::Input);
    Ok(())
}

#[test]
fn a_state_grows_through_several_capacities() -> Result<()> {
    each_backend(|backends| {
        let mut runner = tied(log(), backends, settings())?.runner();
        let mut rows = [Vec::new(), Vec::new()];
        // Some steps fit in the room that there is, and some pass even twice that.
        for count in [3, 1, 27, 1, 1, 1, 200, 1, 0, 30, 1] {
            let columns = (rows[0].len()..).take(count).map(|column| column as f32);
            let x: Vec<_> = columns.clone().chain(columns.map(|value| -value)).collect();
            rows.iter_mut().zip([&x[..count], &x[count..]]).for_each(|(row, new)| row.extend_from_slice(new));
            assert_eq!(append(&mut runner, &matrix(2, &x), 2)?["y"], matrix(2, &[2.0, -2.0]));
            assert_eq!(runner.state_length(), rows[0].len());
            assert_eq!(runner.state("state")?, matrix(2, &rows.concat()));
        }
        Ok(())
    })
}

#[test]
fn a_state_can_be_cut_back_set_and_reset() -> Result<()> {
    each_backend(|backends| {
        let mut runner = tied(log(), backends, settings())?.runner();
        assert_eq!(runner.state("state")?, matrix(1, &[]));
        append(&mut runner, &matrix(2, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), 0)?;
        assert_eq!(
            message(runner.truncate_state(4)),
            "cannot cut the state back to a length of 4: its length is 3"
        );
        runner.truncate_state(1)?;
        assert_eq!(append(&mut runner, &matrix(2, &[7.0, 8.0]), -1)?["y"], matrix(2, &[7.0, 8.0]));
        assert_eq!(runner.state("state")?, matrix(2, &[1.0, 7.0, 4.0, 8.0]));

        runner.set_state("state", &matrix(1, &[9.0, 10.0]))?;
        append(&mut runner, &matrix(1, &[11.0]), 0)?;
        assert_eq!(runner.state("state")?, matrix(1, &[9.0, 10.0, 11.0]));
        assert_eq!(append(&mut runner, &ones(&[3, 1]), 0).unwrap_err().kind(), ErrorKind::Input);

        // The batch follows the inputs again.
        runner.reset_state();
        assert_eq!(runner.state_length(), 0);
        append(&mut runner, &ones(&[3, 1]), 0)?;
        assert_eq!(runner.state("state")?, ones(&[3, 1]));
        Ok(())
    })
}

#[test]
fn a_stated_capacity_is_a_limit() -> Result<()> {
    each_backend(|backends| {
        let mut runner = tied(log(), backends, settings().with_state_capacity(3))?.runner();
        append(&mut runner, &matrix(1, &[1.0, 2.0]), 0)?;
        let error = append(&mut runner, &ones(&[1, 2]), 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert_eq!(
            error.to_string(),
            r#"state "state" would have a length of 4, but the state capacity is 3"#
        );
        append(&mut runner, &matrix(1, &[3.0]), 0)?;
        assert!(
            append(&mut runner, &ones(&[1, 1]), 0).is_err()
                && runner.set_state("state", &ones(&[1, 4])).is_err()
        );
        assert_eq!(runner.state("state")?, matrix(1, &[1.0, 2.0, 3.0]));
        Ok(())
    })?;
    let mut runner =
        tied(log(), &[Fake::host(|_| true).shared()], settings().with_state_capacity(1))?.runner();
    append(&mut runner, &ones(&[1, 1]), 0)?;
    assert_eq!(runner.state_length(), 1);

    for capacity in [0, 1 << 40, usize::MAX] {
        let mut runner =
            tied(log(), &[Arc::new(Reference)], settings().with_state_capacity(capacity))?.runner();
        assert_eq!(append(&mut runner, &ones(&[2, 1]), 0).unwrap_err().kind(), ErrorKind::Limit);
    }
    Ok(())
}

#[test]
fn a_failed_append_leaves_the_state() -> Result<()> {
    each_backend(|backends| {
        let mut runner = tied(log(), backends, settings())?.runner();
        assert!(append(&mut runner, &ones(&[3, 1]), 9).is_err());
        append(&mut runner, &matrix(1, &[1.0, 2.0]), 0)?;
        assert!(append(&mut runner, &matrix(1, &[f32::NAN]), 9).is_err());
        assert_eq!(runner.state("state")?, matrix(1, &[1.0, 2.0]));
        assert_eq!(append(&mut runner, &matrix(1, &[3.0]), 2)?["y"], matrix(1, &[3.0]));
        Ok(())
    })
}

#[test]
fn a_failed_or_cancelled_overwrite_is_undone() -> Result<()> {
    each_backend(|backends| {
        let mut runner = tied(ring(false), backends, settings())?.runner();
        overwrite(&mut runner, [1.0, 2.0], 0, 0)?;
        assert_eq!(overwrite(&mut runner, [3.0, 4.0], 2, 0)?["y"], matrix(2, &[1.0, 2.0]));
        let expected = matrix(2, &[1.0, 0.0, 3.0, 0.0, 2.0, 0.0, 4.0, 0.0]);

        for (offset, pick) in [(2, 9), (4, 0)] {
            assert_eq!(
                overwrite(&mut runner, [5.0, 6.0], offset, pick).unwrap_err().kind(),
                ErrorKind::Input
            );
            assert_eq!(runner.state("state")?, expected);
        }
        let (canceller, zero) = (runner.canceller(), Tensor::from_slice(&[1], &[0i64])?);
        let inputs = [("x", &ones(&[2, 1])), ("offset", &zero), ("pick", &zero)];
        assert!(matches!(runner.observe(inputs, |_| canceller.cancel()), Err(Error::Cancelled)));
        assert_eq!(runner.state("state")?, expected);
        Ok(())
    })
}

/// As in a batch of sequences of different lengths: the state gets a column of zeros, and `x` goes to an offset.
#[test]
fn an_append_and_an_overwrite_are_both_in_place() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [2, 1]);
    let offset = b.input("offset", DataType::I64, [1]);
    let state = b.input("state", DataType::F32, [2.into(), Dim::symbol("")]);
    let zeros = b.constant(matrix(2, &[0.0; 2]));
    let longer = b.layer(Layer::Concat(1), [state, zeros]);
    let next = b.layer(Update { axis: 1 }, [longer, x, offset]);
    let graph = finish_with_pick(b, next);

    let steps = |backends: &[Arc<dyn Backend>]| {
        let mut runner = tied(graph.clone(), backends, settings())?.runner();
        for (x, offset) in [([1.0, 2.0], 0), ([3.0, 4.0], 1), ([5.0, 6.0], 1)] {
            assert_eq!(overwrite(&mut runner, x, offset, offset)?["y"], matrix(2, &x));
        }
        // The store has room at offset 4, but the state does not.
        for (offset, pick) in [(0, 9), (4, 0)] {
            assert_eq!(overwrite(&mut runner, [7.0; 2], offset, pick).unwrap_err().kind(), ErrorKind::Input);
        }
        assert_eq!(runner.state("state")?, matrix(2, &[1.0, 5.0, 0.0, 2.0, 6.0, 0.0]));
        let zero = Tensor::from_slice(&[1], &[0i64])?;
        runner.describe([("x", &ones(&[2, 1])), ("offset", &zero), ("pick", &zero)])
    };
    each_backend(|backends| steps(backends).map(drop))?;
    let workloads = steps(&[Fake::host(|_| true).shared()])?.workloads;
    assert_eq!(
        workloads.iter().filter(|workload| workload.record.algorithm.ends_with("in place")).count(),
        2
    );
    Ok(())
}

#[test]
fn an_overwrite_is_in_place_unless_the_old_state_is_read_later() -> Result<()> {
    for reads_old in [false, true] {
        let fake = Fake::host(|_| true);
        let mut runner = tied(ring(reads_old), &[fake.shared()], settings())?.runner();
        overwrite(&mut runner, [1.0, 2.0], 1, 0)?;
        let outputs = overwrite(&mut runner, [5.0, 5.0], 1, 0)?;
        assert_eq!(fake.log.count("in place"), if reads_old { 0 } else { 2 });
        let change = matrix(2, &[0.0, 4.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0]);
        assert_eq!(outputs.get("change"), reads_old.then_some(&change));
    }
    Ok(())
}

#[test]
fn a_variable_is_overwritten_in_place_too() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [2, 1]);
    let offset = b.input("offset", DataType::I64, [1]);
    let state = b.state("state", ones(&[2, 2]));
    let once = b.layer(Update { axis: 1 }, [state, x, offset]);
    let negated = b.layer(UnaryOp::Neg, [x]);
    let twice = b.layer(Update { axis: 1 }, [once, negated, offset]);
    b.update_state(state, twice);
    let graph = finish_with_pick(b, twice);

    let fake = Fake::host(|_| true);
    let mut runner = on(&graph, &[fake.shared()])?.runner();
    assert_eq!(overwrite(&mut runner, [2.0, 3.0], 0, 0)?["next"], matrix(2, &[-2.0, 1.0, -3.0, 1.0]));
    assert!(overwrite(&mut runner, [7.0, 7.0], 0, 9).is_err());
    assert_eq!(fake.log.count("in place"), 2 + 2 + 2);
    assert_eq!(runner.state("state")?, matrix(2, &[-2.0, 1.0, -3.0, 1.0]));
    runner.set_state("state", &matrix(2, &[0.0; 4]))?;
    assert_eq!(overwrite(&mut runner, [1.0, 1.0], 1, 0)?["next"], matrix(2, &[0.0, -1.0, 0.0, -1.0]));
    runner.reset_state();
    assert_eq!(runner.state("state")?, ones(&[2, 2]));
    Ok(())
}

#[test]
fn each_runner_has_a_recurrent_state_of_its_own() -> Result<()> {
    each_backend(|backends| {
        let engine = tied(accumulator(), backends, settings())?;
        let mut runners = [1, 3].map(|batch| (batch, engine.runner()));
        for step in 0..4 {
            for (batch, runner) in &mut runners {
                let sum = runner.run([("x", &ones(&[*batch, 256]))])?.into_tensors().remove(0);
                assert_eq!(sum, Tensor::scalar((step * *batch * 256) as f32));
            }
        }
        assert_eq!(
            message(runners[0].1.truncate_state(0)),
            "cannot cut the state back to a length of 0: no state grows"
        );
        Ok(())
    })
}

#[test]
fn a_state_stays_on_its_device() -> Result<()> {
    let fake = Fake::device(|_| true);
    let counts = || ["bytes copied", "allocate", "bind"].map(|event| fake.log.count(event));
    let mut runner = tied(accumulator(), &[fake.shared()], settings())?.runner();
    let x = ones(&[1, 256]);
    (0..2).try_for_each(|_| runner.run([("x", &x)]).map(drop))?;
    let [copied, allocations, bindings] = counts();
    (0..5).try_for_each(|_| runner.run([("x", &x)]).map(drop))?;
    assert_eq!(counts(), [copied + 5 * (x.bytes().len() + size_of::<f32>()), allocations, bindings]);
    assert_eq!(runner.state("state")?.values::<f32>()?, [7.0; 256]);

    let mut runner = tied(log(), &[fake.shared()], settings().with_state_capacity(4096))?.runner();
    append(&mut runner, &ones(&[1, 1000]), 0)?;
    let copied = fake.log.count("bytes copied");
    (0..5).try_for_each(|_| append(&mut runner, &ones(&[1, 1]), 0).map(drop))?;
    // In each step: `x`, `y`, the index and the length.
    assert!(fake.log.count("bytes copied") - copied <= 5 * (4 + 4 + 8 + 8));
    Ok(())
}

#[test]
fn a_state_outgrows_its_room_on_its_device() -> Result<()> {
    let fake = Fake::device(|_| true);
    let mut runner = tied(log(), &[fake.shared()], settings())?.runner();
    for step in 0..1100 {
        append(&mut runner, &matrix(2, &[step as f32, -1.0]), 0)?;
    }
    // Only `y` has come to the host, while the room has doubled from 512 to 2048.
    assert_eq!(["download", "copy"].map(|event| fake.log.count(event)), [1100, 2]);
    let expected: Vec<_> = (0..1100).map(|step| step as f32).chain([-1.0; 1100]).collect();
    assert_eq!(runner.state("state")?, matrix(2, &expected));
    Ok(())
}

#[test]
fn runs_that_are_only_started_pass_their_state_on_within_the_device() -> Result<()> {
    let fake = Fake::device(|_| true);
    let counts = || ["upload", "download", "finish"].map(|event| fake.log.count(event));
    let mut runner = tied(accumulator(), &[fake.shared()], settings())?.runner();
    let (x, y) = (fake.put(&ones(&[1, 256])), fake.put(&Tensor::scalar(0f32)));
    (0..5).try_for_each(|_| runner.start(&[Input::Device(&x)], &mut [Output::Device(&y)]))?;
    // The one upload is that of the zeros which the state starts as.
    assert_eq!((counts(), get(&y)), ([1, 0, 0], Tensor::scalar(4.0 * 256f32)));
    assert_eq!(runner.state("state")?.values::<f32>()?, [5.0; 256]);
    Ok(())
}

/// As in a speech decoder: the first run computes a state, and later ones read it and give nothing for it.
#[test]
fn an_empty_output_leaves_the_state() -> Result<()> {
    let branch = |is_first: bool| {
        let mut b = GraphBuilder::new();
        let [x, state] = ["x", "state"].map(|name| b.declare_input(name, None, None));
        let next = if is_first { b.layer(UnaryOp::Neg, [x]) } else { b.constant(floats(&[])) };
        b.output("next", next);
        b.output("y", if is_first { next } else { state });
        Arc::new(b.finish().unwrap())
    };
    let mut b = GraphBuilder::new();
    let is_first = b.input("is_first", DataType::Bool, [1]);
    let [x, state] = ["x", "state"].map(|name| b.input(name, DataType::F32, [Dim::symbol("frames")]));
    let results = b.node(If { then: branch(true), otherwise: branch(false) }, [is_first, x, state]);
    b.output("next", results[0]);
    b.output("y", results[1]);
    let graph = b.finish()?;

    each_backend(|backends| {
        let mut runner = tied(graph.clone(), backends, settings())?.runner();
        for (is_first, x, y) in [(true, 1.0, -1.0), (false, 2.0, -1.0), (false, 3.0, -1.0), (true, 4.0, -4.0)]
        {
            let inputs = [("is_first", &Tensor::from_bools(&[1], &[is_first])?), ("x", &floats(&[x; 3]))];
            assert_eq!(runner.run(inputs)?["y"], floats(&[y; 3]));
        }
        Ok(())
    })
}

#[test]
fn loops_and_shapes_can_depend_on_states() -> Result<()> {
    let mut body = GraphBuilder::new();
    let [_, go, carried, state] = ["i", "go", "x", "state"].map(|name| body.declare_input(name, None, None));
    let longer = body.layer(Layer::Concat(0), [carried, state]);
    body.output("go", go);
    body.output("x", longer);

    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [1]);
    let state = b.input("state", DataType::F32, [Dim::symbol("")]);
    let count = b.state("count", Tensor::scalar(0i64));
    let one = b.constant(Tensor::scalar(1i64));
    let repeat = Loop { body: Arc::new(body.finish()?), carried: 1 };
    let repeated = b.node(repeat, [Some(count), None, Some(x), Some(state)]);
    let next = b.layer(Layer::Concat(0), [state, x]);
    let first = b.leading_rows(next, count);
    let next_count = b.layer(BinaryOp::Add, [count, one]);
    b.update_state(count, next_count);
    b.output("next", next);
    b.output("repeated", repeated[0]);
    b.output("first", first);
    let graph = b.finish()?;

    each_backend(|backends| {
        let mut runner = tied(graph.clone(), backends, settings())?.runner();
        [1.0, 2.0].iter().try_for_each(|&x| runner.run([("x", &floats(&[x]))]).map(drop))?;
        let outputs = runner.run([("x", &floats(&[3.0]))])?.into_tensors();
        assert_eq!(outputs, [floats(&[3.0, 1.0, 2.0, 1.0, 2.0]), floats(&[1.0, 2.0])]);
        assert_eq!(runner.state("state")?, floats(&[1.0, 2.0, 3.0]));
        Ok(())
    })
}

#[test]
fn a_quantized_state_starts_at_its_zero_point_and_keeps_its_scale() -> Result<()> {
    let element = |scale, zero_point| {
        ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, zero_point).unwrap())
    };
    let mut b = GraphBuilder::new();
    let x = b.input("x", element(1.0, 0), [1]);
    let state = b.input("state", element(0.5, -10), [1]);
    let next = b.layer_as(BinaryOp::Add, [state, x], element(1.0, 3));
    b.output("next", next);
    let mut runner = tied(b.finish()?, &[Arc::new(Reference)], settings())?.runner();
    for stored in [-10, -6, -2] {
        assert_eq!(runner.state("state")?.values::<i8>()?, [stored]);
        runner.run([("x", &Tensor::from_slice(&[1], &[2i8])?)])?;
    }
    Ok(())
}

/// The signatures `prefill` and `decode` both append to `state`, and `total` only adds it up.
struct Signatures(Vec<String>);

impl SignatureSource for Signatures {
    fn keys(&self) -> &[String] {
        &self.0
    }

    fn first_key(&self) -> Option<&str> {
        None
    }

    fn read(&self, key: &str) -> inferrite_core::Result<Graph> {
        if key != "total" {
            return Ok(log());
        }
        let mut b = GraphBuilder::new();
        let state = b.input("state", DataType::F32, [1.into(), Dim::symbol("")]);
        let total =
            b.layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([0, 1])?, keep_dims: false }, [state]);
        b.output("y", total);
        b.finish()
    }

    fn weight_bytes(&self) -> usize {
        0
    }
}

#[test]
fn signatures_share_a_tied_state() -> Result<()> {
    each_backend(|backends| {
        let source = Arc::new(Signatures(["total", "prefill", "decode"].map(String::from).into()));
        let (first, settings) = (function(&[1], |_, x| x), settings().with_tie(Tie::new("next", "state")));
        let mut runner = Engine::with_signatures(first, Some(source), backends.to_vec(), settings)?.runner();
        append(runner.select("prefill")?, &matrix(1, &[1.0, 2.0]), 0)?;
        for (x, total) in [(3.0, 6f32), (4.0, 10.0)] {
            append(runner.select("decode")?, &matrix(1, &[x]), 0)?;
            let no_inputs: [(&str, &Tensor); 0] = [];
            assert_eq!(runner.select("total")?.run(no_inputs)?["y"], Tensor::scalar(total));
        }
        assert_eq!(runner.select("prefill")?.state("state")?, matrix(1, &[1.0, 2.0, 3.0, 4.0]));
        Ok(())
    })
}

#[test]
fn bad_ties_are_refused() -> Result<()> {
    let refusal = |settings: Settings| {
        let error = Engine::new(ring(false), vec![Arc::new(Reference)], settings).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        error.to_string()
    };
    let with = |output, input| settings().with_tie(Tie::new(output, input));
    assert_eq!(
        refusal(with("next", "past")),
        r#"cannot tie output "next" to input "past": the inputs that the model requires are ["x", "offset", "state", "pick"]"#
    );
    assert!(refusal(with("present", "state")).ends_with(r#"the model's outputs are ["next", "y"]"#));
    let twice = with("next", "state").with_tie(Tie::new("y", "state"));
    assert!(refusal(twice).ends_with(r#""next" is tied to "state" already"#));
    let along = settings().with_tie(Tie::new("next", "state").along(1));
    assert!(refusal(along).ends_with("the input is f32[2, 4], which cannot grow along axis 1"));
    assert!(refusal(settings().with_tie_caches(true)).starts_with("cannot tie caches"));

    // Only a run tells that an output has the wrong shape.
    let mut runner = Engine::new(ring(false), vec![Arc::new(Reference)], with("y", "state"))?.runner();
    assert_eq!(
        message(overwrite(&mut runner, [1.0; 2], 0, 0)),
        r#"output "y" is f32[2, 1], but must be f32[2, 4]"#
    );
    assert_eq!(
        message(runner.set_state("state", &ones(&[4]))),
        r#"state "state" is f32[4], but must be f32[2, 4]"#
    );
    assert_eq!(message(runner.state("y")), r#"the model has no state "y"; its states are ["state"]"#);
    Ok(())
}
