//! Small graphs with extreme sizes and settings, most of a kind that fuzzing has found. Each gives the reference's
//! result or a clear error on the SIMD backend, and at once.

use std::sync::Arc;

use inferrite_core::backend::PreparedLayer;
use inferrite_core::layer::{
    Axes, BinaryOp, Conv, NonMaxSuppression, Reduce, ReduceOp, RoiAlign, TransposeConv, Window,
};
use inferrite_core::layer::{Coordinates, Interpolation, Pad, PadMode, Padding, Pool, PoolKind, Resize};
use inferrite_core::lowering::{Fill, Parts, Split, Unstack};
use inferrite_core::{DataType, Graph, GraphBuilder, Layer, Shape, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Result, Settings};
use inferrite_simd::{Isa, Simd};

fn ones(dims: &[usize]) -> Tensor {
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims).unwrap(), |_| 1.0).unwrap()
}

/// A graph from the `f32` input `x` to the output `y`.
fn model(dims: &[usize], body: impl FnOnce(&mut GraphBuilder, ValueId) -> ValueId) -> Result<Graph> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, dims.iter().copied());
    let y = body(&mut builder, x);
    builder.output("y", y);
    Ok(builder.finish()?)
}

/// An engine with this limit on its memory. The shapes are fixed, so building it makes its plan.
fn plan(graph: Result<Graph>, memory: usize) -> Result<Engine> {
    let settings = Settings::default().with_threads(1).with_limits(Limits { memory, ..Limits::default() });
    Engine::new(graph?, vec![Arc::new(Simd::with_isa(Isa::best())), Arc::new(Reference)], settings)
}

#[track_caller]
fn assert_refused<T, E: ToString>(outcome: Result<T, E>, reason: &str) {
    let message = outcome.map(drop).map_err(|error| error.to_string()).expect_err(reason);
    assert!(message.contains(reason), "{message}");
}

#[test]
fn planning_takes_no_time_or_memory_for_each_output_position() -> Result<()> {
    const LONG: usize = 1 << if usize::BITS < 64 { 26 } else { 40 };

    let spread = model(&[1, 2, 1], |builder, x| {
        let layer = TransposeConv {
            strides: vec![LONG >> 10],
            dilations: vec![1],
            crop: vec![0],
            output: vec![LONG.into()],
            groups: 1,
        };
        let filter = builder.constant(ones(&[1, 3, 1]));
        builder.layer(layer, [x, filter])
    });
    let window = Window::new(&[1], Padding::SameUpper);
    let pooled =
        model(&[1, LONG, 1], |builder, x| builder.layer(Pool::new(PoolKind::Average, &[3], window), [x]));
    for graph in [spread, pooled] {
        let engine = plan(graph, usize::MAX)?;
        let input = engine.inputs()[0].fixed_info().expect("it is fixed")?;
        assert_eq!(engine.describe(&[input])?.workloads[0].backend, "simd");
    }
    Ok(())
}

#[test]
fn an_arena_beyond_32_bits_meets_the_default_limit() {
    // Forty tensors of 256 MiB, which are all alive when the first two are added.
    let graph = model(&[1 << 26], |builder, x| {
        let mut powers = vec![x];
        for _ in 0..40 {
            powers.push(builder.layer(BinaryOp::Mul, [powers[powers.len() - 1], x]));
        }
        powers.into_iter().rev().reduce(|sum, power| builder.layer(BinaryOp::Add, [sum, power])).unwrap()
    });
    let engine = Engine::new(graph.unwrap(), vec![Arc::new(Reference)], Settings::default().with_threads(1));
    assert_refused(engine, "the `memory` limit");
}

#[test]
fn products_with_more_than_32_bits_of_work_are_planned() -> Result<()> {
    for kernel in [1, 3] {
        let graph = model(&[2, 256, 256, 256], |builder, x| {
            let filter = builder.constant(ones(&[256, kernel, kernel, 256]));
            builder.layer(Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 }, [x, filter])
        });
        let engine = plan(graph, 1 << 30)?;
        let input = engine.inputs()[0].fixed_info().expect("it is fixed")?;
        assert_eq!(engine.describe(&[input])?.workloads[0].backend, "simd");
    }
    Ok(())
}

/// In bytes, these steps do not fit in 32 bits.
#[test]
fn a_vast_step_that_is_never_taken_does_no_harm() -> Result<()> {
    const VAST: usize = (1 << 28) - 1;
    const CHANNELS: usize = 32;

    let strided = Window::new(&[VAST, VAST], Padding::Valid);
    let dilated = Window { dilations: vec![VAST, VAST], ..Window::new(&[1, 1], Padding::Valid) };
    for (window, kernel) in [(strided.clone(), 1), (strided, 3), (dilated, 1)] {
        let conv = |groups| {
            let layer = Layer::from(Conv { window: window.clone(), groups });
            let filter = ones(&[CHANNELS, kernel, kernel, CHANNELS / groups]);
            (layer, Some(filter), kernel * kernel * CHANNELS / groups)
        };
        let pool = (Pool::new(PoolKind::Average, &[kernel, kernel], window.clone()).into(), None, 1);
        for (layer, filter, expected) in [conv(1), conv(CHANNELS), pool] {
            let dims = [1, 5, 5, CHANNELS];
            let graph = model(&dims, |builder, x| match filter {
                Some(filter) => {
                    let filter = builder.constant(filter);
                    builder.layer(layer, [x, filter])
                }
                None => builder.layer(layer, [x]),
            });
            let outputs = plan(graph, 1 << 20)?.runner().run([("x", &ones(&dims))])?.into_tensors();
            assert!(outputs[0].values::<f32>()?.iter().all(|&value| value == expected as f32));
        }
    }
    Ok(())
}

#[test]
fn tables_count_against_the_memory_limit_together() {
    let resize = |len| Resize::image([1, len], Interpolation::Linear, Coordinates::HalfPixel).into();
    let pad = |len| Pad { amounts: vec![[0, 0], [0, 0], [0, len], [0, 0]], mode: PadMode::Reflect }.into();
    let pool = |len| {
        let window = Window::new(&[1, 1], Padding::Explicit(vec![[0, 0], [0, len]]));
        Pool::new(PoolKind::Average, &[1, 2], window).into()
    };
    let layers: [&dyn Fn(usize) -> Layer; 3] = [&resize, &pad, &pool];
    for layer in layers {
        // Each repetition has a table of its own. Its result is cut back, so the tensors stay small and
        // share memory.
        let repeated = |count: usize| {
            model(&[1, 1, 2, 1], |builder, x| {
                (0..count).fold(x, |x, _| {
                    let wide = builder.layer(layer(1000), [x]);
                    let two = builder.constant(Tensor::scalar(2i64));
                    let rows = builder.layer(Layer::Reshape(vec![-1]), [wide]);
                    let rows = builder.leading_rows(rows, two);
                    builder.layer(Layer::Reshape(vec![1, 1, 2, 1]), [rows])
                })
            })
        };
        assert!(plan(repeated(2), 1 << 19).is_ok());
        assert_refused(plan(repeated(80), 1 << 19), "the `memory` limit");
    }
}

#[test]
fn a_layer_without_an_engine_has_a_limit_on_its_tables_too() {
    const WIDTH: usize = 1 << 20;

    // With this scale, antialiasing gives every output a tap on every input.
    let mut resize = Resize::image([1, WIDTH], Interpolation::Linear, Coordinates::HalfPixel);
    resize.antialias = true;
    resize.axes[1].scale = Some(1e-9);
    let layer =
        PreparedLayer::builder(resize).input(TensorInfo::new(DataType::F32, &[1, 1, WIDTH, 1]).unwrap());
    assert_refused(layer.prepare(&Simd::with_isa(Isa::best())), "the `memory` limit");
}

#[test]
fn a_count_of_outputs_is_checked_before_they_are_made() {
    let count = usize::MAX / 64;
    let splits = [Parts::Equal(count), Parts::Chunks(count)].map(|parts| Split { axis: 0, parts }.into());
    for layer in splits.into_iter().chain([Layer::from(Unstack { axis: 1, count })]) {
        assert_refused(
            model(&[0, count], |builder, x| builder.node(layer.clone(), [x])[0]),
            "a layer has at most 65536",
        );
        let mut graph = StaticGraph::new(Arc::new(Reference));
        let x = graph.input(TensorInfo::new(DataType::F32, &[0, count]).unwrap());
        assert_refused(graph.node(layer, vec![Some(x)], &[]), "a layer has at most 65536");
    }
}

#[test]
fn a_list_of_settings_is_not_computed_if_it_is_vast() {
    let filled = model(&[], |builder, x| {
        let one = builder.constant(Tensor::scalar(1u8));
        let dims = builder.layer(
            Layer::Broadcast(Shape::new(&[1 << if usize::BITS < 64 { 26 } else { 30 }]).unwrap()),
            [one],
        );
        builder.layer(Fill, [dims, x])
    });
    assert_refused(plan(filled, usize::MAX), "expected a short list");
}

#[test]
fn a_constant_meets_the_limit_before_it_is_allocated() {
    let summed = model(&[], |builder, x| {
        let one = builder.constant(ones(&[]));
        let vast = builder.layer(Layer::Broadcast(Shape::new(&[1 << (usize::BITS - 9)]).unwrap()), [one]);
        let sum = builder
            .layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([0]).unwrap(), keep_dims: false }, [vast]);
        builder.layer(BinaryOp::Add, [x, sum])
    });
    let generous = Limits { folding: usize::MAX, memory: 1 << 20, ..Limits::default() };
    let settings = Settings::default().with_threads(1).with_limits(generous);
    assert_refused(Engine::new(summed.unwrap(), vec![Arc::new(Reference)], settings), "the `memory` limit");
}

#[test]
fn folding_counts_sampling_and_searching() {
    let align = RoiAlign {
        output: [256, 256],
        sampling_ratio: 1000,
        spatial_scale: 1.0,
        half_pixel: true,
        max: false,
    };
    let regions = vec![ones(&[1, 2, 2, 1]), ones(&[1, 4]), Tensor::from_slice(&[1], &[0i64]).unwrap()];
    let suppress = NonMaxSuppression {
        max_per_class: 1 << 16,
        iou_threshold: 0.5,
        score_threshold: 0.0,
        soft_sigma: 0.0,
        centered: false,
    };
    let spread = TransposeConv {
        strides: vec![1],
        dilations: vec![1],
        crop: vec![0],
        output: vec![(1 << 20).into()],
        groups: 1,
    };
    let cases: [(Layer, _); 3] = [
        (align.into(), regions),
        (suppress.into(), vec![ones(&[1, 1 << 16, 4]), ones(&[1, 1, 1 << 16])]),
        (spread.into(), vec![ones(&[1, 1, 1]), ones(&[1, 1 << 16, 1])]),
    ];
    for (layer, operands) in cases {
        let constant = model(&[], |builder, _| {
            let operands: Vec<_> = operands.into_iter().map(|operand| builder.constant(operand)).collect();
            builder.node(layer, operands)[0]
        });
        assert_refused(plan(constant, usize::MAX), "the `folding` limit");
    }
}
