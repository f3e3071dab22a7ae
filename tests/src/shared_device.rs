//! Many runners that share one OpenCL device get the results that one runner does.

use inferrite_core::layer::{Conv, Padding, Softmax, UnaryOp, Window};
use inferrite_core::{DataType, Dim, GraphBuilder, Tensor, TensorInfo};
use inferrite_runtime::{Engine, Settings};

#[test]
fn eight_threads_on_opencl_get_what_one_does() -> Result<(), Box<dyn std::error::Error>> {
    // The runs of each thread. `INFERRITE_RUNS=1250` makes 10,000 in all.
    let runs = std::env::var("INFERRITE_RUNS").map_or(Ok(100), |runs| runs.parse())?;
    let noise = |dims: &[usize]| {
        Tensor::from_fn(TensorInfo::new(DataType::F32, dims)?, |index| {
            (index * 37 % 101) as f64 / 101.0 - 0.5
        })
    };
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [Dim::symbol("batch"), 5.into(), 5.into(), 3.into()]);
    let filter = builder.constant(noise(&[8, 3, 3, 3])?);
    let x = builder.layer(Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 }, [x, filter]);
    let x = builder.layer(UnaryOp::RELU, [x]);
    let y = builder.layer(Softmax::along(3), [x]);
    builder.output("y", y);
    let engine = Engine::new(
        builder.finish()?,
        vec![crate::subjects::opencl()[0].backend.clone()],
        Settings::default(),
    )?;

    let inputs: Vec<_> = (1..=5).map(|batch| noise(&[batch, 5, 5, 3])).collect::<Result<_, _>>()?;
    // Goes round the inputs from the one at `first`, so that the threads use different plans at any time.
    let run = |first: usize, count: usize| -> Vec<Tensor> {
        let mut runner = engine.runner();
        let inputs = inputs.iter().cycle().skip(first).take(count);
        inputs
            .flat_map(|input| runner.run([("x", input)]).expect("the run succeeds").into_tensors())
            .collect()
    };
    // The threads come first, so that they also race to plan and compile.
    let together: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|first| scope.spawn(move || run(first, runs))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the thread succeeds")).collect()
    });
    let alone = run(0, inputs.len());
    for (first, outputs) in together.iter().enumerate() {
        assert!(outputs.iter().eq(alone.iter().cycle().skip(first).take(runs)), "thread {first} differs");
    }
    Ok(())
}
