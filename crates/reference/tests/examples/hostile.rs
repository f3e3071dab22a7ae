//! Extreme settings on awkward tensors give a result or an error, and never a panic.

use inferrite_core::layer::*;
use inferrite_core::lowering::*;
use inferrite_core::{DataType, Layer, Tensor, TensorInfo};

use crate::notation::{element, graph, results};

/// Most kinds of layer and lowering for tensors of this rank. Each size in their settings is `n`, each signed
/// integer `i` and each float `x`.
fn layers(n: usize, i: i64, x: f32, rank: usize) -> Vec<Layer> {
    let axes = Axes::new([n % 8]).unwrap();
    let spatial = rank.saturating_sub(2);
    let flag = i < 0;
    let ones = vec![1; spatial];
    let margins = vec![[n, i as usize]; spatial];
    let paddings = [Padding::SameLower, Padding::Explicit(margins.clone())];
    let windows =
        paddings.map(|padding| Window { strides: vec![n; spatial], dilations: vec![n; spatial], padding });
    let output = vec![2.into(); spatial];
    let crop = vec![i as isize; spatial];
    let mask = n as u32;
    let order = if flag { DepthOrder::BlocksFirst } else { DepthOrder::ChannelsFirst };
    let begin = vec![i];
    let end = vec![n as i64];
    let strides = vec![i];
    let mut layers: Vec<Layer> = vec![
        UnaryOp::Clamp { min: x, max: -x }.into(),
        Layer::Select,
        Layer::Cast(DataType::Bool),
        Layer::Quantize(element("i16:0.5:0")),
        Layer::Reshape(vec![i, n as i64]),
        Layer::Slice(vec![SliceAxis { start: n.into(), len: n.into(), step: i as isize }; rank]),
        Layer::Concat(n),
        Update { axis: n }.into(),
        Layer::NonZero,
        Transpose::from_destinations(&[n, 0]).into(),
        TransposeConv { strides: vec![n; spatial], dilations: ones, crop, output, groups: 1 }.into(),
        MatMul { transpose_a: flag, ..MatMul::default() }.into(),
        Attention::new(x).into(),
        Reduce { op: ReduceOp::Mean, axes, keep_dims: flag }.into(),
        ArgReduce { extreme: Extreme::Max, axes, keep_dims: flag, last: flag, index_type: DataType::I32 }
            .into(),
        Cumulative { axis: n, product: flag, exclusive: flag, reverse: flag }.into(),
        TopK { axis: n, k: i as usize, extreme: Extreme::Min }.into(),
        Softmax { axis: n, beta: x, log: flag }.into(),
        LayerNorm { axes, epsilon: x, center: flag }.into(),
        Dft { axis: i as usize, len: n, inverse: n == 1, onesided: true }.into(),
        GridSample { interpolation: Sampling::Cubic, outside: Outside::Reflection, align_corners: flag }
            .into(),
        Squeeze { axes: Some(vec![i]) }.into(),
        ExpandDims { axes: vec![i, n as i64] }.into(),
        Flatten { axis: i }.into(),
        Fill.into(),
        Range.into(),
        Tile { repeats: vec![n.into(); rank] }.into(),
        OneHot { axis: i, depth: n, wrap_negative: true }.into(),
        Trilu { upper: flag, diagonal: i.into() }.into(),
        Split { axis: 0, parts: Parts::Sizes(vec![i.into(), n.into()]) }.into(),
        Split { axis: i, parts: Parts::Chunks(n % 8) }.into(),
        Stack { axis: i }.into(),
        StridedSlice {
            begin: crate::notation::extents(&begin),
            end: crate::notation::extents(&end),
            strides,
            shrink_mask: mask,
            end_is_offset: flag,
            ..Default::default()
        }
        .into(),
        Reverse { axes: vec![i] }.into(),
        ReverseSequence { batch_axis: i, time_axis: n as i64 }.into(),
        ChannelShuffle { axis: i, groups: n }.into(),
        SpaceToDepth { block: n, order }.into(),
        DepthToSpace { block: n, order }.into(),
        SpaceToBatch { block: vec![n; spatial], padding: margins.clone() }.into(),
        BatchToSpace { block: vec![n; spatial], crops: margins }.into(),
        BatchNorm { epsilon: x }.into(),
        GroupNorm { groups: n, epsilon: x }.into(),
        L2Norm { axis: i, epsilon: x }.into(),
        LocalResponseNorm { size: n, alpha: x, beta: x, bias: x, across_channels: flag }.into(),
        FakeQuantize { min: -x, max: x, bits: mask, narrow_range: flag }.into(),
        FullyConnected { keep_dims: flag }.into(),
        RotaryEmbedding { interleaved: flag }.into(),
        Stft { frame_len: n, step: i as usize, onesided: flag }.into(),
        Rfft2d { lengths: [n, i as usize] }.into(),
    ];
    for window in windows {
        layers.push(Conv { window: window.clone(), groups: i as usize }.into());
        layers
            .push(Pool { round_up: flag, ..Pool::new(PoolKind::Average, &vec![n; spatial], window) }.into());
    }
    for places in [
        Gather::Slices { axis: n, batch_dims: i as usize },
        Gather::Elements { axis: n },
        Gather::Nd { batch_dims: n },
    ] {
        layers.extend([places.into(), Scatter { places, op: ScatterOp::Mul }.into()]);
    }
    for coordinates in [Coordinates::HalfPixelSymmetric, Coordinates::Crop(-x, x)] {
        let axes = vec![ResizeAxis { axis: i as usize, len: n.into(), scale: Some(x), coordinates }];
        let interpolation =
            if n == 1 { Interpolation::Nearest(Rounding::Ceil) } else { Interpolation::Cubic(x) };
        layers.push(Resize { axes, interpolation, antialias: true, exclude_outside: true, fill: x }.into());
    }
    layers.extend(
        [PadMode::Constant, PadMode::Reflect].map(|mode| Pad { amounts: vec![[n, 0]; rank], mode }.into()),
    );
    layers.extend([BinaryOp::Pow, BinaryOp::Mod, BinaryOp::ShiftLeft].map(Layer::from));
    layers.extend(
        ["...ii", "...a,a...->a", ",->...", "é...,..."].map(|text| Einsum { equation: text.into() }.into()),
    );
    layers
}

/// Adds a layer on inputs of these types, and runs it unless that would need large tensors. Returns
/// whether it ran.
fn attempt(layer: &Layer, inputs: &[&TensorInfo]) -> bool {
    let mut graph = graph();
    let mut input = |info: &TensorInfo| match info.elements() {
        0..100 => graph.constant(Tensor::from_fn(info.clone(), |index| (index % 3) as f64 - 1.0).unwrap()),
        _ => graph.input(info.clone()),
    };
    let inputs = inputs.iter().map(|info| Some(input(info))).collect();
    let Ok(outputs) = graph.node(layer.clone(), inputs, &[]) else { return false };
    let mut values = (0..graph.value_count()).map(inferrite_core::ValueId);
    values.all(|value| graph.info(value).elements() < 1000) && results(&graph, &outputs).is_ok()
}

#[test]
fn no_descriptor_panics() {
    const HUGE: usize = 1 << (usize::BITS - 6);
    let shapes: [&[usize]; 8] =
        [&[], &[0], &[2, 2], &[2, 0, 1], &[1, 2, 2, 2], &[1, HUGE, 1], &[0, 1, HUGE, 1], &[1; 8]];
    let sizes = [0, 1, 2, (1 << 28) - 1, i32::MAX as usize, usize::MAX].into_iter();
    let settings = sizes.flat_map(|n| [i64::MIN, -1, 0, 1, i64::MAX].map(|i| (n, i)));
    let reals = [1.0, f32::NAN, f32::MAX, 1e-45, 0.5, f32::INFINITY].into_iter().cycle();
    let mut types = ["f32", "i64", "u8:0.5:3", "f32", "bool", "f16", "i8"].map(element).into_iter().cycle();
    let mut ran = 0;
    for ((n, i), x) in settings.zip(reals) {
        for dims in shapes {
            let data = &TensorInfo::new(types.next().unwrap(), dims).unwrap();
            let indices = &TensorInfo::plain(DataType::I64, *data.shape());
            let input_lists: [&[&TensorInfo]; 5] =
                [&[data], &[data, data], &[data, indices], &[data, data, data], &[data, indices, data]];
            for layer in layers(n, i, x, dims.len()) {
                ran += input_lists.iter().filter(|inputs| attempt(&layer, inputs)).count();
            }
        }
    }
    assert!(ran > 2000, "only {ran} attempts were valid");
}

#[test]
fn no_box_or_point_panics() {
    let contents = [0.5, -1e30, f64::INFINITY, f64::NAN];
    for n in 0..3 {
        for limit in [0, 1, usize::MAX] {
            for value in contents {
                try_boxes_and_points(n, limit, value);
            }
        }
    }
}

/// Folds each layer that reads boxes or points, on `n` of them that hold `value`, with `limit` as its
/// count of results.
fn try_boxes_and_points(n: usize, limit: usize, value: f64) {
    let suppression = NonMaxSuppression {
        max_per_class: limit,
        iou_threshold: 0.5,
        score_threshold: f32::NEG_INFINITY,
        soft_sigma: 0.5,
        centered: n == 1,
    };
    let detection = DetectionPostProcess {
        max_detections: limit,
        classes_per_detection: 3,
        detections_per_class: limit,
        classes: 2,
        score_threshold: f32::NEG_INFINITY,
        iou_threshold: 0.5,
        scales: [1.0; 4],
        regular: n == 1,
    };
    let align =
        RoiAlign { output: [1, limit], sampling_ratio: n, spatial_scale: 1.0, half_pixel: true, max: n == 1 };
    let sample =
        GridSample { interpolation: Sampling::Cubic, outside: Outside::Reflection, align_corners: true };
    let cases: [(Layer, &[&[usize]]); 4] = [
        (suppression.into(), &[&[2, n, 4], &[2, 2, n]]),
        (detection.into(), &[&[2, n, 4], &[2, n, 3], &[n, 4]]),
        (align.into(), &[&[1, n, 2, 1], &[2, 4], &[2]]),
        (sample.into(), &[&[1, n, 2, 1], &[1, 1, 2, 2]]),
    ];
    for (layer, shapes) in cases {
        let mut graph = graph();
        let input = |dims: &&[usize]| {
            let indices = dims.len() == 1;
            let info = TensorInfo::new(if indices { DataType::I32 } else { DataType::F32 }, dims).unwrap();
            let element = |index| if indices || index % 3 == 0 { 0.0 } else { value };
            Some(graph.constant(Tensor::from_fn(info, element).unwrap()))
        };
        let inputs = shapes.iter().map(input).collect();
        let ordinary = n > 0 && limit == 1 && value == 0.5;
        assert!(graph.node(layer, inputs, &[]).is_ok() || !ordinary);
    }
}
