//! Times recurrent layers of several sizes, and how the time of one grows with its steps.
//!
//! Run it with `cargo bench -p inferrite --bench recurrence`. Each figure is the shortest of several runs.

use std::time::Instant;

use inferrite::lowering::{Gate, Gru, Lstm, RecurrentInputs, Sequence};
use inferrite::{DataType, Dim, Engine, GraphBuilder, Layer, Result, Runner, Tensor, TensorInfo};

const TIME_MAJOR: Sequence = Sequence { time_major: true, reverse: false };

/// A layer and its sizes, apart from the steps.
struct Subject {
    layer: Layer,
    gates: usize,
    batch: usize,
    features: usize,
    units: usize,
}

impl Subject {
    fn lstm(batch: usize, features: usize, units: usize) -> Self {
        Self {
            layer: Lstm { sequence: TIME_MAJOR, ..Lstm::default() }.into(),
            gates: 4,
            batch,
            features,
            units,
        }
    }

    fn gru(batch: usize, features: usize, units: usize) -> Self {
        Self {
            layer: Gru { sequence: TIME_MAJOR, ..Gru::default() }.into(),
            gates: 3,
            batch,
            features,
            units,
        }
    }

    fn runner(&self, threads: usize) -> Result<Runner> {
        let Self { batch, features, units, .. } = *self;
        let mut builder = GraphBuilder::new();
        let x = builder.input("x", DataType::F32, [Dim::symbol("steps"), batch.into(), features.into()]);
        let mut inputs = RecurrentInputs { x: Some(x), ..RecurrentInputs::default() };
        for _ in 0..self.gates {
            inputs.gates.push(Gate {
                weights: Some(builder.constant(noise(&[units, features])?)),
                recurrent_weights: Some(builder.constant(noise(&[units, units])?)),
                ..Gate::default()
            });
        }
        let outputs = builder.node(self.layer.clone(), inputs);
        builder.output("y", outputs[0]);
        Ok(Engine::builder().backends(["simd"]).threads(threads).build(builder.finish()?)?.runner())
    }

    fn milliseconds(&self, steps: usize, threads: usize) -> Result<f64> {
        let mut runner = self.runner(threads)?;
        let x = noise(&[steps, self.batch, self.features])?;
        let mut outputs = Vec::new();
        let mut shortest = f64::INFINITY;
        for _ in 0..10 {
            let start = Instant::now();
            runner.run_reusing(&[x.view()], &mut outputs)?;
            shortest = shortest.min(start.elapsed().as_secs_f64());
        }
        Ok(shortest * 1e3)
    }
}

fn noise(dims: &[usize]) -> Result<Tensor> {
    Ok(Tensor::from_fn(TensorInfo::new(DataType::F32, dims)?, |index| (index as f64).powi(2).sin() / 16.0)?)
}

fn main() -> Result<()> {
    const STEPS: usize = 200;

    let subject = Subject::lstm(1, 32, 64);
    let [short, long] = [subject.milliseconds(10_000, 1)?, subject.milliseconds(100_000, 1)?];
    println!(
        "an LSTM of 64 units: {short:.2} ms for 10,000 steps, {long:.2} ms for 100,000, {:.1} times as long",
        long / short
    );

    println!("\nmilliseconds for {STEPS} steps\nlayer  batch  units  1 thread  2 threads");
    for make in [Subject::lstm, Subject::gru] {
        for (batch, units) in [(1, 16), (1, 64), (1, 256), (1, 1024), (16, 64), (16, 256)] {
            let subject = make(batch, units, units);
            let [one, two] = [subject.milliseconds(STEPS, 1)?, subject.milliseconds(STEPS, 2)?];
            println!("{:5}  {batch:5}  {units:5}  {one:8.3}  {two:9.3}", subject.layer.name());
        }
    }
    Ok(())
}
