//! A warm run into the caller's outputs allocates nothing, on any thread.
//!
//! This has no test harness, whose own threads would be counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite::layer::{
    Attention, Axes, BinaryOp, Cell, Conv, Coordinates, Coupling, CustomLayer, DetectionPostProcess, Dft,
    Direction, Formula, Gather, GridSample, Interpolation, LayerNorm, Loop, MatMul, Outside, Padding, Pool,
    PoolKind, Recurrence, Reduce, ReduceOp, Resize, RoiAlign, Sampling, Softmax, Transpose, UnaryOp, Window,
};
use inferrite::{
    DataType, Dim, Engine, Graph, GraphBuilder, Layer, Result, Tensor, TensorInfo, TensorMut, TensorView,
    ValueId, core,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, with a count of its allocations.
struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn noise(dims: &[usize]) -> Tensor {
    let info = TensorInfo::new(DataType::F32, dims).unwrap();
    Tensor::from_fn(info, |index| (index as f64).sin() / 8.0).unwrap()
}

fn weights(b: &mut GraphBuilder, dims: &[usize]) -> ValueId {
    b.constant(noise(dims))
}

/// An LSTM in both directions, from and to `[batch, 8, 8, 32]`.
fn recurrence(b: &mut GraphBuilder, x: ValueId) -> Result<ValueId> {
    let layer = Recurrence {
        gate_activation: Formula::default().then(UnaryOp::Sigmoid)?,
        ..Recurrence::new(Cell::Lstm(Coupling::Separate), Direction::Both)
    };
    let inputs = [b.layer(Layer::Reshape(vec![-1, 8, 32]), [x]), weights(b, &[128, 32])];
    let inputs = [b.layer(MatMul::FULLY_CONNECTED, inputs), weights(b, &[2, 64, 16])];
    let all_steps = b.node(layer, inputs)[0];
    Ok(b.layer(Layer::Reshape(vec![-1, 8, 8, 32]), [all_steps]))
}

/// Convolutions, then an LSTM, a transformer block, a loop and a state, on `[batch, 16, 16, 3]`.
fn network() -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let image = b.input("image", DataType::F32, [Dim::symbol("batch"), 16.into(), 16.into(), 3.into()]);
    let mut x = image;
    for (filter, groups) in
        [([32, 3, 3, 3], 1), ([32, 3, 3, 1], 32), ([32, 1, 1, 32], 1), ([32, 3, 3, 32], 1)]
    {
        let inputs = [x, weights(&mut b, &filter), weights(&mut b, &[32])];
        let conv = b.layer(Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups }, inputs);
        let sum = if x == image { conv } else { b.layer(BinaryOp::Add, [conv, x]) };
        x = b.layer(UnaryOp::RELU6, [sum]);
    }
    x = b.layer(Pool::new(PoolKind::Max, &[2, 2], Window::new(&[2, 2], Padding::Valid)), [x]);

    x = recurrence(&mut b, x)?;
    x = b.layer(Attention::new(0.2), [x, x, x]);
    let projection = weights(&mut b, &[16, 32]);
    x = b.layer(MatMul::FULLY_CONNECTED, [x, projection]);
    x = b.layer(UnaryOp::Gelu, [x]);
    x = b.layer(LayerNorm { axes: Axes::new([3])?, epsilon: 1e-5, center: true }, [x]);
    x = b.layer(Transpose::to_channels_first(4), [x]);
    let indices = b.constant(Tensor::from_slice(&[3], &[5, 0, 9])?);
    x = b.layer(Gather::Slices { axis: 1, batch_dims: 0 }, [x, indices]);
    x = b.layer(Reduce { op: ReduceOp::Mean, axes: Axes::new([0, 2])?, keep_dims: false }, [x]);

    // A loop of three softmaxes, which gives its last result and all three stacked.
    let mut body = GraphBuilder::new();
    let [_, condition, carried] = ["i", "go", "x"].map(|name| body.declare_input(name, None, None));
    let next = body.layer(Softmax::along(1), [carried]);
    [condition, next, next].into_iter().for_each(|output| body.output("", output));
    let trips = b.constant(Tensor::scalar(3i64));
    let repeated = b.node(Loop { body: Arc::new(body.finish()?), carried: 1 }, [Some(trips), None, Some(x)]);

    let total = b.state("total", noise(&[3, 8]));
    let sum = b.layer(BinaryOp::Add, [total, repeated[0]]);
    b.update_state(total, sum);
    let joined = b.layer(Layer::Concat(1), [sum, repeated[0]]);
    b.output("joined", joined);
    b.output("steps", repeated[1]);
    Ok(b.finish()?)
}

fn main() -> Result<()> {
    for threads in [1, 3] {
        let engine = Engine::builder().backends(["simd"]).threads(threads).build(network()?)?;
        let mut runner = engine.runner();
        let mut images = [1, 4].map(|batch| noise(&[batch, 16, 16, 3]));
        // The tiles of Winograd's algorithm around a NaN are computed another way.
        images[1].values_mut::<f32>()?[400] = f32::NAN;
        let mut outputs = [noise(&[3, 16]), noise(&[3, 3, 8])];
        let mut round = || {
            images.iter().try_for_each(|image| {
                runner.run_into(&[image.view()], &mut outputs.each_mut().map(TensorMut::from))
            })
        };
        // The first rounds plan for both batch sizes, and grow the arena.
        (0..2).try_for_each(|_| round())?;
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        (0..5).try_for_each(|_| round())?;
        assert_eq!(ALLOCATIONS.load(Ordering::Relaxed) - before, 0, "allocations on {threads} threads");

        let (mut runner, mut outputs) = (engine.runner(), Vec::new());
        runner.run_reusing(&[images[0].view()], &mut outputs)?;
        runner.run_reusing(&[images[0].view()], &mut outputs)?;
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        (0..3).try_for_each(|_| runner.run_reusing(&[images[0].view()], &mut outputs))?;
        assert_eq!(ALLOCATIONS.load(Ordering::Relaxed) - before, 0, "allocations for reused outputs");
    }
    sampling_and_searching()?;
    #[cfg(feature = "tflite")]
    signatures_take_turns()?;
    println!("a warm run allocates nothing");
    Ok(())
}

/// A custom layer that allocates nothing itself.
#[derive(Debug)]
struct Duplicate;

impl CustomLayer for Duplicate {
    fn name(&self) -> &str {
        "Duplicate"
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> core::Result<Vec<TensorInfo>> {
        Ok(inputs.iter().flatten().copied().cloned().collect())
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> core::Result<()> {
        inputs.iter().flatten().zip(outputs).for_each(|(x, y)| y.bytes_mut().copy_from_slice(x.bytes()));
        Ok(())
    }
}

/// The layers that resize, sample, transform and search `[1, 400, 20, 2]`, and a custom one.
fn sampling_and_searching() -> Result<()> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [1, 400, 20, 2].map(Dim::from));
    let boxes = b.layer(Layer::Reshape(vec![1, -1, 4]), [x]);
    let regions = b.layer(Layer::Reshape(vec![-1, 4]), [x]);
    let scores = b.layer(Layer::Reshape(vec![1, 4, -1]), [x]);
    let images = b.constant(Tensor::from_slice(&[4000], &[0; 4000])?);
    let sample =
        GridSample { interpolation: Sampling::Linear, outside: Outside::Zeros, align_corners: false };
    let align =
        RoiAlign { output: [1, 1], sampling_ratio: 1, spatial_scale: 1.0, half_pixel: true, max: false };
    let detect = DetectionPostProcess {
        max_detections: 10,
        classes_per_detection: 1,
        detections_per_class: 10,
        classes: 4,
        score_threshold: 0.1,
        iou_threshold: 0.5,
        scales: [1.0; 4],
        regular: false,
    };
    let layers: [(Layer, &[ValueId]); 9] = [
        (Resize::image([50, 9], Interpolation::Linear, Coordinates::HalfPixel).into(), &[x]),
        (sample.into(), &[x, x]),
        (align.into(), &[x, regions, images]),
        (Dft { axis: 1, len: 397, inverse: false, onesided: false }.into(), &[x]),
        (detect.suppression().into(), &[boxes, scores]),
        (detect.into(), &[boxes, boxes, regions]),
        (DetectionPostProcess { regular: true, ..detect }.into(), &[boxes, boxes, regions]),
        (Layer::NonZero, &[x]),
        (Layer::Custom(Arc::new(Duplicate)), &[x]),
    ];
    for (index, (layer, inputs)) in layers.into_iter().enumerate() {
        let result = b.node(layer, inputs.iter().copied())[0];
        b.output(format!("y{index}"), result);
    }
    let mut runner = Engine::builder().backends(["simd"]).threads(3).build(b.finish()?)?.runner();
    let (x, mut outputs) = (noise(&[1, 400, 20, 2]), Vec::new());
    (0..2).try_for_each(|_| runner.run_reusing(&[x.view()], &mut outputs))?;
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    (0..2).try_for_each(|_| runner.run_reusing(&[x.view()], &mut outputs))?;
    assert_eq!(ALLOCATIONS.load(Ordering::Relaxed) - before, 0, "allocations in sampling and searching");
    Ok(())
}

/// Signatures that share a variable hand it on as they are selected.
#[cfg(feature = "tflite")]
fn signatures_take_turns() -> Result<()> {
    let model = inferrite::Model::from_bytes(&include_bytes!("signatures/listener.tflite")[..])?;
    let mut runner = Engine::builder().backends(["simd"]).build(model)?.runner();
    let x = noise(&[1, 48]);
    let mut turns = [("feed", noise(&[1])), ("read", noise(&[1, 48])), ("store", noise(&[1, 48]))];
    let mut round = || {
        turns.iter_mut().try_for_each(|(key, y)| runner.select(*key)?.run_into(&[x.view()], &mut [y.into()]))
    };
    (0..3).try_for_each(|_| round())?;
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    (0..5).try_for_each(|_| round())?;
    assert_eq!(ALLOCATIONS.load(Ordering::Relaxed) - before, 0, "allocations between signatures");
    Ok(())
}
