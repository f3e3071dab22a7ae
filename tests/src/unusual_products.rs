//! The CPU backend takes every unusual convolution and matrix product, and agrees with the reference on it.

use inferrite_core::layer::{Conv, MatMul, Padding, Transpose, TransposeConv, UnaryOp, Window};
use inferrite_core::{DataType, Layer, Result, ValueId};

use crate::harness::{Case, Coverage, Kind, Tolerance, Values, agrees_with_reference, for_all_covering};
use crate::layers::{
    Operands, WINOGRAD_ERROR_FACTOR, Weights, convolve_with, dense_conv_with, depthwise_conv_with,
    finish_product, images, matrix_product_with, product, transpose_conv_with,
};
use crate::subjects;

/// Any product whose weights or bias a run computes.
fn computed_product(case: &mut Case, kind: Kind) -> Result<()> {
    let y = match case.below(4) {
        0 => dense_conv_with(case, kind, Operands::Computed)?,
        1 => depthwise_conv_with(case, kind, Operands::Computed)?,
        2 => matrix_product_with(case, kind, Operands::Computed)?,
        _ => return transpose_conv_with(case, kind, Operands::Computed),
    };
    finish_product(case, kind, y)
}

/// A 3x3 convolution with enough pixels to repay transforming a computed filter for Winograd's algorithm.
fn computed_winograd(case: &mut Case, kind: Kind) -> Result<()> {
    let spatial = [case.range(16..=22), case.range(16..=22)];
    let (inputs, outputs) = case.pick(&[(32, 32), (33, 47), (24, 80)]);
    let x = images(case, kind, &spatial, inputs)?;
    let conv =
        Conv { window: Window::new(&[1, 1], case.pick(&[Padding::SameUpper, Padding::Valid])), groups: 1 };
    let y = convolve_with(case, (kind, Operands::Computed), x, conv, &[3, 3], outputs)?;
    case.finish(Tolerance::products(WINOGRAD_ERROR_FACTOR, case.element_of(y).dtype, case.precision))
}

/// A convolution whose computed filter is channels-first, as ONNX's are, and so comes from a transpose.
fn channels_first_filter(case: &mut Case, kind: Kind) -> Result<()> {
    let (size, taps) = case.pick(&[(20, 3), (5, 3), (6, 2), (7, 5)]);
    let groups = case.pick(&[1, 1, 1, 2]);
    let (inputs, outputs) = (case.extent(48), 8 + case.extent(72));
    let x = images(case, kind, &[size, size], inputs * groups)?;
    let magnitude = (3.0 / (inputs * taps * taps) as f64).sqrt();
    let filter =
        case.input(&case.element_of(x), &[outputs * groups, inputs, taps, taps], Values::within(magnitude))?;
    let filter = case.graph.transpose(filter, &[0, 2, 3, 1])?;
    case.graph.layer(Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups }, [x, filter])?;
    case.finish(Tolerance::products(WINOGRAD_ERROR_FACTOR, case.element_of(x).dtype, case.precision))
}

/// A dilated convolution of a signal that is long enough for some blocks of patches to reach no padding.
fn long_signal(case: &mut Case, kind: Kind) -> Result<()> {
    let window = Window {
        dilations: vec![case.pick(&[1, 2, 40])],
        ..Window::new(&[case.range(1..=2)], Padding::SameUpper)
    };
    let (steps, inputs, outputs) = (case.range(400..=900), case.extent(8), case.extent(20));
    let x = images(case, kind, &[steps], inputs)?;
    let y = convolve_with(case, (kind, Operands::Usual), x, Conv { window, groups: 1 }, &[3], outputs)?;
    finish_product(case, kind, y)
}

/// A long filter over time, in a signal or a narrow image: depthwise, or over one channel. Many have only a few outputs,
/// as a step of a streaming model has.
fn filter_over_time(case: &mut Case, kind: Kind) -> Result<()> {
    let taps = case.extent(40);
    let (stride, dilation) = (case.pick(&[1, 1, 1, 2, 3]), case.pick(&[1, 1, 1, 2, 5]));
    let (channels, outputs) = if case.one_in(4) {
        (1, case.range(1..=4))
    } else {
        let channels = case.extent(130);
        (channels, channels * case.pick(&[1, 1, 1, 1, 2, 4]))
    };
    let steps =
        if case.flag() { case.range(1..=8) } else { case.extent((200_000 / (taps * outputs)).min(1200)) };
    let padding = case.pick(&[Padding::Valid, Padding::SameUpper]);
    let beyond_first = if padding == Padding::Valid { (taps - 1) * dilation } else { 0 };
    let width = case.pick(&[1, 1, 1, 2, 3, 5]);
    let mut spatial = [(steps - 1) * stride + 1 + beyond_first, width];
    let mut kernel = [taps, case.pick(&[1, width.min(3)])];
    let mut window = Window { dilations: vec![dilation, 1], ..Window::new(&[stride, 1], padding) };
    if case.one_in(3) {
        [&mut spatial[..], &mut kernel, &mut window.strides, &mut window.dilations]
            .into_iter()
            .for_each(<[_]>::reverse);
    }
    let operands = case.pick(&[Operands::Usual, Operands::Usual, Operands::Computed]);
    let x = images(case, kind, &spatial, channels)?;
    let y = convolve_with(case, (kind, operands), x, Conv { window, groups: channels }, &kernel, outputs)?;
    finish_product(case, kind, y)
}

/// A transposed convolution with long filters and strides, as in vocoders and upsampling. Half are depthwise.
fn upsampling(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.pick(&[1, 1, 2, 2, 3]);
    let spatial = case.dims_within(rank, [150, 30, 12][rank - 1]);
    let mut layer = TransposeConv {
        strides: Vec::new(),
        dilations: Vec::new(),
        crop: Vec::new(),
        output: Vec::new(),
        groups: 1,
    };
    let mut kernel = Vec::new();
    for &extent in &spatial {
        let stride = case.range(1..=[9, 4, 2][rank - 1]);
        let dilation = case.pick(&[1, 1, 1, 2]);
        let taps = case.range(1..=2 * stride + 1);
        let crop = case.range(0..=taps + 1).cast_signed() - 2;
        let uncropped = (extent - 1) * stride + (taps - 1) * dilation + 1 + case.below(2);
        kernel.push(taps);
        layer.strides.push(stride);
        layer.dilations.push(dilation);
        layer.crop.push(crop);
        layer.output.push((uncropped.saturating_add_signed(-2 * crop).max(1)).into());
    }
    let (per_group, outputs) = if case.flag() {
        layer.groups = case.extent(100);
        (1, layer.groups)
    } else {
        (case.extent(8), case.extent(40))
    };
    let x = images(case, kind, &spatial, per_group * layer.groups)?;
    let dims = &[&[outputs], &kernel[..], &[per_group]].concat();
    let constants = Operands::Usual.draw(case, 4);
    let y = product(
        case,
        kind,
        layer.into(),
        x,
        Weights { dims, axis: 0, depth: dims[1..].iter().product(), constants },
    )?;
    finish_product(case, kind, y)
}

/// A layer of `f32` with a few channels in each group, often between channels-first tensors and before an activation.
fn narrow_groups(case: &mut Case, kind: Kind) -> Result<()> {
    let spatial = match case.below(5) {
        0 => vec![case.extent(3000)],
        1 => vec![case.extent(6), case.extent(8), case.extent(24)],
        2 => vec![case.extent(12), case.extent(300)],
        _ => vec![case.extent(40), case.extent(40)],
    };
    let rank = spatial.len();
    let (groups, inputs, outputs) = (case.pick(&[1, 1, 2, 3, 9]), case.extent(3), case.extent(4));
    let mut draw = |choices: &[usize]| (0..rank).map(|_| case.pick(choices)).collect::<Vec<_>>();
    let (kernel, strides, dilations) =
        (draw(&[1, 2, 3, 4]), draw(&[1, 1, 1, 2, 2, 3, 5]), draw(&[1, 1, 1, 2]));
    let layer = if case.flag() {
        let strides: Vec<_> =
            strides.iter().map(|&stride| if rank > 1 { stride.min(3) } else { stride }).collect();
        scatter(case, &spatial, &kernel, [strides, dilations], groups)
    } else {
        Conv { window: Window { dilations, ..Window::new(&strides, Padding::SameUpper) }, groups }.into()
    };
    let x = if case.one_in(3) {
        images(case, kind, &spatial, groups * inputs)?
    } else {
        let dims = [&[case.range(1..=2), groups * inputs], &spatial[..]].concat();
        let planes = case.input(&DataType::F32.into(), &dims, Values::UNIT)?;
        case.graph.layer(Transpose::to_channels_last(rank + 2), [planes])?
    };
    let mut y = filtered(case, kind, layer, x, &[&[groups * outputs], &kernel[..], &[inputs]].concat())?;
    if case.one_in(3) {
        y = case.graph.layer(UnaryOp::Clamp { min: -0.5, max: 4.0 }, [y])?;
    }
    if !case.one_in(3) {
        case.graph.layer(Transpose::to_channels_first(rank + 2), [y])?;
    }
    finish_product(case, kind, y)
}

/// A transposed convolution that crops or extends its output by a little at each end.
fn scatter(
    case: &mut Case,
    spatial: &[usize],
    kernel: &[usize],
    [strides, dilations]: [Vec<usize>; 2],
    groups: usize,
) -> Layer {
    let (mut crop, mut output) = (Vec::new(), Vec::new());
    for axis in 0..spatial.len() {
        let uncropped = (spatial[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
        let [before, after] = [(); 2].map(|()| case.pick(&[0, 0, 1, 1, 2, -1]));
        crop.push(before);
        output.push(uncropped.saturating_add_signed(-before - after).max(1).into());
    }
    TransposeConv { strides, dilations, crop, output, groups }.into()
}

/// Adds a convolution or a transposed one, with a filter of these sizes.
fn filtered(case: &mut Case, kind: Kind, layer: Layer, x: ValueId, dims: &[usize]) -> Result<ValueId> {
    let constants = Operands::Usual.draw(case, 8);
    product(case, kind, layer, x, Weights { dims, axis: 0, depth: dims[1..].iter().product(), constants })
}

/// A transposed convolution with enough pixels to compute its partial sums a few at a time.
fn large_upsampling(case: &mut Case, kind: Kind) -> Result<()> {
    let spatial = match case.below(4) {
        0 => vec![case.range(1500..=2500)],
        1 => vec![case.range(30..=40), 6, case.range(6..=8)],
        _ => vec![case.range(60..=80), case.range(20..=30)],
    };
    let mut draw = |choices: &[usize]| spatial.iter().map(|_| case.pick(choices)).collect::<Vec<_>>();
    let kernel = draw(&[2, 1, 2, 3, 4][..if spatial.len() == 3 { 3 } else { 5 }]);
    let steps = [draw(&[2, 2, 1]), draw(&[1])];
    let layer = scatter(case, &spatial, &kernel, steps, 1);
    let (inputs, outputs) = (case.extent(4), case.pick(&[16, 17]));
    let x = images(case, kind, &spatial, inputs)?;
    let y = filtered(case, kind, layer, x, &[&[outputs], &kernel[..], &[inputs]].concat())?;
    if kind == Kind::F32 && case.flag() {
        case.graph.layer(UnaryOp::Clamp { min: -0.5, max: 4.0 }, [y])?;
    }
    finish_product(case, kind, y)
}

/// A convolution whose filter is larger than its image.
fn tiny_image(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.range(1..=3);
    let mut draw = |choices: &[usize]| (0..rank).map(|_| case.pick(choices)).collect::<Vec<_>>();
    let (spatial, kernel) = (draw(&[1, 1, 2, 3]), draw(&[1, 3, 4, 7]));
    let (strides, dilations) = (draw(&[1, 1, 2, 3]), draw(&[1, 1, 2, 5]));
    let window = Window { dilations, ..Window::new(&strides, Padding::SameUpper) };
    let (groups, inputs, outputs) = (case.pick(&[1, 1, 2]), case.extent(12), case.extent(20));
    let x = images(case, kind, &spatial, groups * inputs)?;
    let y =
        convolve_with(case, (kind, Operands::Usual), x, Conv { window, groups }, &kernel, groups * outputs)?;
    finish_product(case, kind, y)
}

/// A transposed convolution with infinite weights, which must not reach the outputs where their taps miss the input.
fn infinite_taps(case: &mut Case, kind: Kind) -> Result<()> {
    let (spatial, kernel) = ([case.range(2..=9), case.range(30..=70)], [case.range(1..=4), 4]);
    let steps = [vec![case.range(1..=2), case.range(1..=2)], vec![1, 1]];
    let (groups, outputs) = case.pick(&[(1, 1), (2, 4), (1, 16)]);
    let layer = scatter(case, &spatial, &kernel, steps, groups);
    let x = images(case, kind, &spatial, groups)?;
    let (constant, values) = (case.flag(), Values::Hostile(1.0, &[f64::INFINITY]));
    let filter =
        case.operand(constant, &DataType::F32.into(), &[outputs, kernel[0], kernel[1], 1], values)?;
    let y = case.graph.layer(layer, [x, filter])?;
    finish_product(case, kind, y)
}

/// One row times a computed matrix.
fn row_times_matrix(case: &mut Case, kind: Kind) -> Result<()> {
    let (batch, depth, columns) = (case.pick(&[1, 1, 3]), case.extent(300), case.extent(300));
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &[batch, 1, depth], Values::UNIT)?;
    let constants = Operands::Computed.draw(case, 1);
    let weights = Weights { dims: &[batch, depth, columns], axis: 2, depth, constants };
    let y = product(case, kind, MatMul::default().into(), x, weights)?;
    finish_product(case, kind, y)
}

/// A matrix product of `f64`, of whole numbers so that its sums are exact.
fn doubles(case: &mut Case, _: Kind) -> Result<()> {
    let (m, k, n) = (case.extent(20), case.extent(20), case.extent(50));
    let matmul = MatMul { transpose_a: case.flag(), transpose_b: case.flag(), ..MatMul::default() };
    let mut operand = |dims: [usize; 2], is_transposed: bool| {
        let dims = [case.pick(&[1, 3]), dims[usize::from(is_transposed)], dims[usize::from(!is_transposed)]];
        let integers = case.input(&DataType::I32.into(), &dims, Values::within(1e6))?;
        case.graph.cast(integers, DataType::F64)
    };
    let operands = [operand([m, k], matmul.transpose_a)?, operand([k, n], matmul.transpose_b)?];
    case.graph.layer(matmul, operands)?;
    case.finish(Tolerance::EXACT)
}

/// A convolution or a transposed one with nothing to sum, whose results are its bias.
fn empty_sums(case: &mut Case, kind: Kind) -> Result<()> {
    let is_transposed = case.flag();
    // Padding alone, under floats, is not among these.
    let has_no_pixels = (is_transposed || kind != Kind::F32) && case.flag();
    let (length, channels) = if has_no_pixels { (0, 3) } else { (case.extent(20), 0) };
    let layer = if is_transposed {
        let output = vec![(2 * length + 3).into()];
        TransposeConv { strides: vec![2], dilations: vec![1], crop: vec![0], output, groups: 1 }.into()
    } else {
        Conv { window: Window::new(&[1], Padding::Explicit(vec![[2, 2]])), groups: 1 }.into()
    };
    let x = images(case, kind, &[length], channels)?;
    let dims = &[case.extent(70), 3, channels];
    let constants = Operands::Usual.draw(case, 2);
    let y = product(case, kind, layer, x, Weights { dims, axis: 0, depth: 1, constants })?;
    finish_product(case, kind, y)
}

/// A row is `test name: generator(kind of types), number of cases;`.
macro_rules! families {
    ($($name:ident: $generator:ident($kind:ident), $cases:literal;)*) => {$(
        #[test]
        fn $name() {
            let generate = |case: &mut Case| $generator(case, Kind::$kind);
            let agrees = |case: &Case| agrees_with_reference(subjects::simd(), case);
            for_all_covering($cases, Coverage::Percent(100), generate, agrees);
        }
    )*};
}

families! {
    computed_f32: computed_product(F32), 64;
    computed_half: computed_product(Half), 16;
    computed_q8: computed_product(Q8), 64;
    computed_q16: computed_product(Q16), 24;
    computed_dynamic: computed_product(Dynamic), 48;
    computed_winograd_f32: computed_winograd(F32), 8;
    channels_first_f32: channels_first_filter(F32), 12;
    long_signal_f32: long_signal(F32), 8;
    long_signal_q8: long_signal(Q8), 8;
    over_time_f32: filter_over_time(F32), 48;
    over_time_q8: filter_over_time(Q8), 48;
    over_time_dynamic: filter_over_time(Dynamic), 16;
    upsampling_f32: upsampling(F32), 32;
    upsampling_q8: upsampling(Q8), 32;
    upsampling_dynamic: upsampling(Dynamic), 16;
    narrow_groups_f32: narrow_groups(F32), 96;
    large_upsampling_f32: large_upsampling(F32), 12;
    large_upsampling_q8: large_upsampling(Q8), 12;
    tiny_image_f32: tiny_image(F32), 32;
    tiny_image_q8: tiny_image(Q8), 32;
    tiny_image_dynamic: tiny_image(Dynamic), 16;
    infinite_taps_f32: infinite_taps(F32), 16;
    row_times_matrix_q8: row_times_matrix(Q8), 32;
    doubles_f64: doubles(Integer), 32;
    empty_sums_f32: empty_sums(F32), 12;
    empty_sums_q8: empty_sums(Q8), 12;
    empty_sums_dynamic: empty_sums(Dynamic), 12;
}
