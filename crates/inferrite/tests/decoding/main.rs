//! Decoding with a tied KV cache, against the same decoder with its cache passed through every run.

mod counting;
mod decoder;

use std::ops::Range;

use counting::ALLOCATIONS;
use decoder::{DEPTH, KEY_HEADS, LAYERS, Masking, VOCABULARY, decoder};
use inferrite::layer::{Gather, Update};
use inferrite::{
    DataType, Engine, EngineBuilder, ErrorKind, GraphBuilder, Result, Runner, Tensor, TensorInfo,
};

/// All of a run is on the thread that counts its allocations.
fn builder() -> EngineBuilder {
    Engine::builder().threads(1)
}

fn lists_of_backends() -> impl Iterator<Item = Vec<&'static str>> {
    [vec!["simd"], vec!["reference"]]
        .into_iter()
        .chain(cfg!(feature = "opencl").then(|| vec!["opencl", "simd"]))
}

/// A batch of made-up token sequences.
#[derive(Clone, Copy)]
struct Text {
    masking: Masking,
    batch: usize,
    seed: usize,
}

impl Text {
    const PLAIN: Self = Self { masking: Masking::Causal, batch: 1, seed: 0 };

    /// The inputs for the tokens at some positions, in the model's order.
    fn inputs(self, positions: Range<usize>) -> Result<Vec<(String, Tensor)>> {
        let table = |columns: Range<usize>, at: &dyn Fn(usize, usize) -> usize| {
            let info = TensorInfo::new(DataType::I64, &[self.batch, columns.len()])?;
            Tensor::from_fn(info, |i| at(i / columns.len(), columns.start + i % columns.len()) as f64)
        };
        let token = |row, position| (position * position / 3 + 7 * row + self.seed) % VOCABULARY;
        let mut inputs = vec![
            ("input_ids".into(), table(positions.clone(), &token)?),
            ("position_ids".into(), table(positions.clone(), &|_, position| position)?),
        ];
        if self.masking == Masking::FromInput {
            let counts = |row, position| usize::from(position % 5 != 1 + row);
            inputs.push(("attention_mask".into(), table(0..positions.end, &counts)?));
        }
        Ok(inputs)
    }

    /// The logits of a runner whose cache is tied.
    fn step(self, runner: &mut Runner, positions: Range<usize>) -> Result<Tensor> {
        let inputs = self.inputs(positions)?;
        Ok(runner.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?.into_tensors().remove(0))
    }
}

/// The decoder as its file has it: each run is given the cache that the last one gave.
struct Untied {
    runner: Runner,
    past: Vec<(String, Tensor)>,
}

impl Untied {
    fn new(text: Text) -> Result<Self> {
        let engine = builder().build(decoder(text.masking)?)?;
        let empty = Tensor::zeros(TensorInfo::new(DataType::F32, &[text.batch, KEY_HEADS, 0, DEPTH])?)?;
        let names = engine.inputs().iter().map(|port| &port.name).filter(|name| name.starts_with("past"));
        Ok(Self { past: names.map(|name| (name.clone(), empty.clone())).collect(), runner: engine.runner() })
    }

    fn step(&mut self, text: Text, positions: Range<usize>) -> Result<Tensor> {
        let inputs = text.inputs(positions)?;
        let all_inputs = inputs.iter().chain(&self.past).map(|(name, tensor)| (name, tensor));
        let mut outputs = self.runner.run(all_inputs)?.into_tensors();
        let logits = outputs.remove(2 * LAYERS);
        self.past.iter_mut().zip(outputs).for_each(|((_, past), present)| *past = present);
        Ok(logits)
    }
}

/// A prompt, and then single tokens up to `end`.
fn steps(prompt: usize, end: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::once(0..prompt).chain((prompt..end).map(|position| position..position + 1))
}

#[test]
fn steps_within_the_capacity_give_the_untied_results_and_allocate_nothing() -> Result<()> {
    const PROMPT: usize = 8;
    const END: usize = PROMPT + 512;

    for masking in [Masking::Causal, Masking::FromInput] {
        let text = Text { masking, ..Text::PLAIN };
        let mut untied = Untied::new(text)?;
        let mut runner = builder().tie_caches().state_capacity(END).build(decoder(masking)?)?.runner();
        for positions in steps(PROMPT, END) {
            let expected = untied.step(text, positions.clone())?;
            let inputs = text.inputs(positions.clone())?;
            let inputs: Vec<_> = inputs.iter().map(|(_, tensor)| tensor.view()).collect();
            let mut logits = Tensor::zeros(expected.info().clone())?;

            let before = ALLOCATIONS.get();
            runner.run_into(&inputs, &mut [logits.view_mut()])?;
            let allocations = ALLOCATIONS.get() - before;
            assert_eq!(logits, expected, "at {positions:?}");
            // The prompt and the first single token each make their plan.
            assert!(
                allocations == 0 || positions.start <= PROMPT,
                "{allocations} allocations at {positions:?}"
            );
        }
        assert_eq!(runner.state_length(), END);
        for (name, past) in &untied.past {
            assert_eq!(runner.state(name)?, *past);
        }
        assert_eq!(text.step(&mut runner, END..END + 1).unwrap_err().kind(), ErrorKind::Limit);
    }
    Ok(())
}

#[test]
fn a_step_copies_no_cache() -> Result<()> {
    let mut runner = builder().tie_caches().state_capacity(1000).build(decoder(Masking::Causal)?)?.runner();
    Text::PLAIN.step(&mut runner, 0..100)?;
    let inputs = Text::PLAIN.inputs(100..101)?;
    let workloads = runner.describe(inputs.iter().map(|(name, tensor)| (name, tensor)))?.workloads;
    let writes_much =
        |workload: &&inferrite::WorkloadInfo| workload.outputs[0].info.elements() >= 100 * DEPTH;
    let algorithms: Vec<_> =
        workloads.iter().filter(writes_much).map(|workload| &workload.record.algorithm).collect();
    assert_eq!(algorithms, ["row update in place"; 2 * LAYERS]);
    Ok(())
}

#[test]
fn a_batch_grows_without_a_stated_capacity() -> Result<()> {
    for masking in [Masking::Causal, Masking::FromInput] {
        let text = Text { masking, batch: 3, seed: 1 };
        let mut untied = Untied::new(text)?;
        let mut runner = builder().tie_caches().build(decoder(masking)?)?.runner();
        for positions in steps(3, 40).chain([40..45, 45..150, 150..151, 151..152]) {
            assert_eq!(text.step(&mut runner, positions.clone())?, untied.step(text, positions)?);
        }
    }
    Ok(())
}

#[test]
fn a_mask_that_is_too_short_is_refused() -> Result<()> {
    let text = Text { masking: Masking::FromInput, ..Text::PLAIN };
    let mut runner = builder().tie_caches().build(decoder(text.masking)?)?.runner();
    steps(4, 8).try_for_each(|positions| text.step(&mut runner, positions).map(drop))?;
    assert_eq!(text.step(&mut runner, 5..6).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(runner.state_length(), 8);
    Ok(())
}

/// Without an OpenCL device, this runs on the host alone.
#[test]
fn what_lies_beyond_the_length_is_forgotten() -> Result<()> {
    let text = Text::PLAIN;
    let mut untied = Untied::new(text)?;
    let expected: Vec<_> =
        steps(1, 8).map(|positions| untied.step(text, positions)).collect::<Result<_>>()?;
    let assert_close = |found: Tensor, expected: &Tensor| {
        let mut pairs = found.view().to_f64s().into_iter().zip(expected.view().to_f64s());
        assert!(
            pairs.all(|(found, expected)| (found - expected).abs() < 1e-3),
            "{found:?} is not {expected:?}"
        );
    };

    for backends in lists_of_backends() {
        let mut runner = builder().backends(backends).tie_caches().build(decoder(text.masking)?)?.runner();
        // A cache of the first three tokens, with NaNs after them.
        for (name, past) in &untied.past {
            let values = past.view().to_f64s();
            let spoiled = |index: usize| if index / DEPTH % 8 < 3 { values[index] } else { f64::NAN };
            runner.set_state(name, &Tensor::from_fn(past.info().clone(), spoiled)?)?;
        }
        // Another continuation is tried, and dropped.
        for text in [Text { seed: 5, ..text }, text] {
            runner.truncate_state(3)?;
            for (position, expected) in expected.iter().enumerate().skip(3) {
                let logits = text.step(&mut runner, position..position + 1)?;
                if text.seed == 0 {
                    assert_close(logits, expected);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_cancelled_step_and_a_reset_leave_no_trace() -> Result<()> {
    let text = Text::PLAIN;
    let engine = builder().tie_caches().build(decoder(text.masking)?)?;
    let (mut runner, mut undisturbed) = (engine.runner(), engine.runner());
    Text { batch: 2, seed: 3, ..text }.step(&mut runner, 0..70)?;
    runner.reset_state();
    for positions in steps(4, 8) {
        let (canceller, other) = (runner.canceller(), Text { seed: 9, ..text }.inputs(positions.clone())?);
        let cancelled = runner.observe(other.iter().map(|(name, tensor)| (name, tensor)), |observed| {
            if observed.workload.op() == "Attention" {
                canceller.cancel();
            }
        });
        assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(text.step(&mut runner, positions.clone())?, text.step(&mut undisturbed, positions)?);
    }
    Ok(())
}

/// A cache of a fixed size is overwritten in place. Without an OpenCL device, this runs on the host alone.
#[test]
fn a_failed_run_puts_back_the_rows_that_it_overwrote() -> Result<()> {
    let mut b = GraphBuilder::new();
    let past = b.input("past", DataType::F32, [2, 3]);
    let rows = b.input("rows", DataType::F32, [2, 1]);
    let [offsets, pick] = ["offsets", "pick"].map(|name| b.input(name, DataType::I32, [2]));
    let present = b.layer(Update { axis: 1 }, [past, rows, offsets]);
    let picked = b.layer(Gather::Slices { axis: 1, batch_dims: 0 }, [present, pick]);
    b.output("present", present);
    b.output("picked", picked);
    let graph = b.finish()?;

    for backends in lists_of_backends() {
        let mut runner = builder().backends(backends).tie_caches().build(graph.clone())?.runner();
        let mut run = |rows: [f32; 2], offsets: [i32; 2], pick: i32| -> Result<String> {
            let (offsets, pick) =
                (Tensor::from_slice(&[2], &offsets)?, Tensor::from_slice(&[2], &[0, pick])?);
            let inputs =
                [("rows", &Tensor::from_slice(&[2, 1], &rows)?), ("offsets", &offsets), ("pick", &pick)];
            let update = runner.describe(inputs)?.workloads.remove(0);
            Ok(format!("{} {}", update.backend, update.record.algorithm))
        };
        let update = run([1.0, 2.0], [0, 2], 0)?;
        assert!(update.ends_with("in place") || update.starts_with("reference"), "{update}");
        run([3.0, 4.0], [1, 1], 0)?;
        for (offsets, pick) in [([0, 1], 3), ([0, 3], 0)] {
            assert_eq!(run([9.0; 2], offsets, pick).unwrap_err().kind(), ErrorKind::Input);
        }
        assert_eq!(runner.state("past")?, Tensor::from_slice(&[2, 3], &[1f32, 3.0, 0.0, 0.0, 4.0, 2.0])?);
    }
    Ok(())
}
