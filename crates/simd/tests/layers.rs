//! What random layers of moderate size do not reach: very long sums, wide quantized types, refusals and
//! bad indices.

use std::sync::Arc;

use inferrite_core::backend::{Sequential, Unsupported, evaluate, run_layer};
use inferrite_core::layer::{
    Axes, BinaryOp, Conv, Coordinates, Gather, Interpolation, LayerNorm, Padding, Pool, PoolKind, Reduce,
    ReduceOp, Resize, ResizeAxis, Softmax, Transpose, Window,
};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{
    DataType, ElementType, Error, Layer, Quantization, Result, Shape, StaticGraph, Tensor, TensorInfo,
};
use inferrite_simd::{Isa, Simd};

/// The layer's output on each tier.
fn run(layer: impl Into<Layer>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let layer = layer.into();
    let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
    let on = |isa| Ok(run_layer(&Simd::with_isa(isa), layer.clone(), &views)?.remove(0));
    Isa::available().into_iter().map(on).collect()
}

fn reduce(op: ReduceOp, axis: usize) -> Result<Reduce> {
    Ok(Reduce { op, axes: Axes::new([axis])?, keep_dims: false })
}

#[test]
fn long_sums_do_not_drift() -> Result<()> {
    // Adding 0.1 this many times, one after another, is off by over 0.1%.
    const COUNT: usize = 300_007;
    for (dims, axis) in [([1, COUNT], 1), ([COUNT, 3], 0)] {
        let x = Tensor::from_slice(&dims, &vec![0.1f32; dims[0] * dims[1]])?;
        for mean in run(reduce(ReduceOp::Mean, axis)?, &[&x])? {
            assert!(mean.values::<f32>()?.iter().all(|mean| (mean - 0.1).abs() < 1e-6), "{mean:?}");
        }
    }
    let scores = Tensor::from_slice(&[COUNT], &[&[0.0f32][..], &vec![-2.3; COUNT - 1]].concat())?;
    let first = 1.0 / (1.0 + (COUNT - 1) as f64 * f64::from(-2.3f32).exp());
    for shares in run(Softmax::along(0), &[&scores])? {
        assert!((f64::from(shares.values::<f32>()?[0]) / first - 1.0).abs() < 1e-5);
    }
    Ok(())
}

#[test]
fn sums_of_extreme_bytes_do_not_overflow() -> Result<()> {
    let element = ElementType::quantized(DataType::U8, Quantization::per_tensor(0.5, 7)?);
    let x = Tensor::from_bytes(TensorInfo::new(element, &[700, 45])?, &[255; 700 * 45])?;
    assert!(run(reduce(ReduceOp::Mean, 0)?, &[&x])?.iter().all(|mean| mean.bytes() == [255; 45]));
    Ok(())
}

/// Winograd's algorithm leaves an integer sum 26 or 30 bits, which these fill at the most channels that it takes.
#[test]
fn the_largest_sums_of_a_3x3_convolution_are_exact() -> Result<()> {
    let bytes =
        |zero| Quantization::per_tensor(1.0, zero).map(|params| ElementType::quantized(DataType::I8, params));
    let filled = |element, dims: &[usize]| Tensor::from_fn(TensorInfo::new(element, dims)?, |_| -128.0);
    let conv = Conv { window: Window::new(&[1, 1], Padding::Valid), groups: 1 };
    for (channels, zero) in [(227, 0), (228, 0), (114, 127), (115, 127), (1827, 127), (1828, 127)] {
        let x = filled(bytes(0)?, &[1, 12, 12, channels])?;
        let sum = 9 * channels as i32 * 128 * (128 + zero);
        let mut graph = StaticGraph::new(Arc::new(Simd::with_isa(Isa::BASELINE)));
        let inputs = [
            graph.input(x.info().clone()),
            graph.constant(filled(bytes(zero)?, &[32, 3, 3, channels])?),
            graph.constant(Tensor::from_slice(&[32], &[7 - sum; 32])?),
        ];
        graph.layer_as(conv.clone(), inputs, &bytes(0)?)?;
        for isa in Isa::available() {
            let operation = graph.operation(&graph.nodes[0]);
            let feeds = [(inputs[0], x.view())];
            let y = evaluate(&Simd::with_isa(isa), &operation, &feeds, &Sequential)?;
            assert!(y[0].bytes().iter().all(|&byte| byte == 7), "{channels} channels on {isa}");
        }
    }
    Ok(())
}

#[test]
fn wide_and_per_axis_quantization_follows_the_rounding_rule() -> Result<()> {
    let reals = [0.25, 0.75, -3e9, 3e19, f32::NAN, -1.0];
    for dtype in [DataType::U16, DataType::I32, DataType::I64] {
        let element = ElementType::quantized(dtype, Quantization::per_axis(1, &[0.5, 0.25], &[3, 100])?);
        let params = |at: usize| QuantParams::at(&element, at % 2).expect("the type is quantized");
        let stored: Vec<_> = (0..6).map(|at| params(at).quantize(reals[at])).collect();
        let restored: Vec<_> = (0..6).map(|at| params(at).dequantize(stored[at])).collect();
        for quantized in run(Layer::Quantize(element.clone()), &[&Tensor::from_slice(&[3, 2], &reals)?])? {
            assert_eq!(quantized.view().to_i64s()?, stored);
            assert_eq!(run(Layer::Dequantize(DataType::F32), &[&quantized])?[0].values::<f32>()?, restored);
        }
    }
    Ok(())
}

#[test]
fn booleans_reduce_to_zero_or_one() -> Result<()> {
    let x = Tensor::from_bytes(TensorInfo::new(DataType::Bool, &[3, 2])?, &[0, 0, 7, 0, 2, 200])?;
    let none = Tensor::from_bools(&[1, 0], &[])?;
    for (op, some, empty) in [(ReduceOp::Max, [0, 1, 1], [0]), (ReduceOp::Min, [0, 0, 1], [1])] {
        assert!(run(reduce(op, 1)?, &[&x])?.iter().all(|y| y.bytes() == some));
        assert!(run(reduce(op, 1)?, &[&none])?.iter().all(|y| y.bytes() == empty));
    }
    Ok(())
}

#[test]
fn an_index_outside_its_axis_is_an_error() -> Result<()> {
    let x = Tensor::from_slice(&[3, 2], &[0f32; 6])?;
    for (gather, indices, wrong, extent) in [
        (Gather::Slices { axis: 0, batch_dims: 0 }, [-3, 3], 3, 3),
        (Gather::Elements { axis: 1 }, [i64::MIN, 0], i64::MIN, 2),
        (Gather::Nd { batch_dims: 0 }, [2, 2], 2, 2),
    ] {
        let result = run(gather, &[&x, &Tensor::from_slice(&[1, 2], &indices)?]);
        assert!(
            matches!(result, Err(Error::IndexOutOfRange { index, len }) if (index, len) == (wrong, extent))
        );
    }
    Ok(())
}

#[test]
fn refusals_carry_the_offending_value() -> Result<()> {
    let double = Tensor::scalar(1f64);
    let refusal = run(BinaryOp::Add, &[&double, &double]);
    assert!(
        matches!(refusal, Err(Error::Unsupported(Unsupported::Type { found, .. })) if found.dtype == DataType::F64)
    );

    let window = Window::new(&[1 << 27], Padding::Explicit(vec![[1 << 27, 0]]));
    let refusal = run(Pool::new(PoolKind::Max, &[1], window), &[&Tensor::from_slice(&[1, 1, 1], &[0f32])?]);
    assert!(matches!(refusal, Err(Error::Unsupported(Unsupported::Limit { value, .. })) if value > 1 << 27));
    Ok(())
}

#[test]
fn outputs_too_large_for_any_cache_are_written_whole() -> Result<()> {
    const ROWS: usize = 2999;
    const COLUMNS: usize = 2801;

    let simd = Simd::with_isa(Isa::best());
    let numbers = |count: usize| (0..count as u64).collect::<Vec<_>>();
    let row = Tensor::from_slice(&[COLUMNS], &numbers(COLUMNS))?;
    let rows = run_layer(&simd, Layer::Broadcast(Shape::new(&[ROWS, COLUMNS])?), &[row.view()])?.remove(0);
    assert!(rows.bytes().chunks(COLUMNS * 8).all(|copy| copy == row.bytes()));
    let columns = run_layer(&simd, Transpose::from_sources(&[1, 0]), &[rows.view()])?.remove(0);
    let mut lines = columns.values::<u64>()?.chunks(ROWS).zip(numbers(COLUMNS));
    assert!(lines.all(|(line, number)| line[0] == number && line[1..] == line[..ROWS - 1]));
    Ok(())
}

#[test]
fn floats_too_many_for_any_cache_are_added_and_summed() -> Result<()> {
    const ROWS: usize = 5003;
    const COLUMNS: usize = 3357;

    let simd = Simd::with_isa(Isa::best());
    let numbers = |count: usize| (0..count).map(|number| (number % 997) as f32).collect::<Vec<_>>();
    let (row, column) = (numbers(COLUMNS), numbers(ROWS));
    let terms = [Tensor::from_slice(&[COLUMNS], &row)?, Tensor::from_slice(&[ROWS, 1], &column)?];
    let table = run_layer(&simd, BinaryOp::Add, &[terms[0].view(), terms[1].view()])?.remove(0);
    let expected: Vec<Vec<f32>> = numbers(997).iter().map(|y| row.iter().map(|x| x + y).collect()).collect();
    let mut rows = table.bytes().chunks(COLUMNS * 4).zip(expected.iter().cycle());
    assert!(rows.all(|(found, expected)| found == bytemuck::cast_slice::<_, u8>(expected)));

    let sums = run_layer(&simd, reduce(ReduceOp::Sum, 1)?, &[table.view()])?.remove(0);
    let total: f32 = row.iter().sum();
    assert_eq!(sums.values::<f32>()?, column.iter().map(|y| total + y * COLUMNS as f32).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_long_softmax_keeps_its_least_normal_results() -> Result<()> {
    const LEN: usize = 20_000;
    for (dims, axis) in [([1, LEN], 1), ([LEN, 2], 0)] {
        let scores =
            Tensor::from_fn(TensorInfo::new(DataType::F32, &dims)?, |at| if at < 2 { 0.0 } else { -82.0 })?;
        for y in run(Softmax::along(axis), &[&scores])? {
            let y = y.values::<f32>()?;
            assert!((y[2] / y[0] / (-82f32).exp() - 1.0).abs() < 1e-5, "{:e} in {dims:?}", y[2]);
        }
    }
    Ok(())
}

#[test]
fn an_infinity_makes_zeros_of_its_column_in_an_rms_norm() -> Result<()> {
    let info = TensorInfo::new(DataType::F32, &[1, 100, 4])?;
    let x = Tensor::from_fn(info, |at| if at == 4 { f64::INFINITY } else { 1.0 })?;
    for y in run(LayerNorm { axes: Axes::new([1])?, epsilon: 0.0, center: false }, &[&x])? {
        assert_eq!(y.values::<f32>()?[..4], [0.0, 1.0, 1.0, 1.0]);
    }
    Ok(())
}

#[test]
fn the_fill_value_of_a_crop_is_not_interpolated() -> Result<()> {
    // Shrinking goes by the height first, growing by the width, and axes that are apart one by one.
    for (axes, len) in [([0, 1], 7), ([0, 1], 45), ([0, 2], 7)] {
        let x = Tensor::from_fn(TensorInfo::new(DataType::F32, &[20, 20, 20])?, |_| 1.0)?;
        let coordinates = Coordinates::Crop(-0.3, 1.2);
        let resize = Resize {
            axes: axes.map(|axis| ResizeAxis { axis, len: len.into(), scale: None, coordinates }).into(),
            interpolation: Interpolation::Cubic(-0.75),
            antialias: false,
            exclude_outside: false,
            fill: f32::INFINITY,
        };
        for y in run(resize, &[&x])? {
            let y = y.values::<f32>()?;
            assert!(y[0] == f32::INFINITY && y.iter().all(|&y| y == f32::INFINITY || (y - 1.0).abs() < 1e-5));
        }
    }
    Ok(())
}

#[test]
fn a_filter_over_one_channel_adds_its_terms_in_order() -> Result<()> {
    const TAPS: usize = 64;
    // In order, the ones before the large term's negative are lost, and the last one is not.
    let term = |tap| {
        [1e9, -1e9, 1.0][if tap == 0 {
            0
        } else if tap == TAPS - 2 {
            1
        } else {
            2
        }]
    };
    let filter = Tensor::from_fn(TensorInfo::new(DataType::F32, &[1, TAPS, 1])?, term)?;
    let signal = Tensor::from_fn(TensorInfo::new(DataType::F32, &[1, 200, 1])?, |_| 1.0)?;
    for stride in [1, 2] {
        for y in run(Conv { window: Window::new(&[stride], Padding::Valid), groups: 1 }, &[&signal, &filter])?
        {
            assert!(y.values::<f32>()?.iter().all(|&sum| sum == 1.0), "stride {stride}");
        }
    }
    Ok(())
}
