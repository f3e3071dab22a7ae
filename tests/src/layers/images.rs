//! Generators of the layers that pool, resize, sample and transform images, and of the windows that convolutions
//! share with them.

use inferrite_core::layer::{
    Coordinates, Dft, GridSample, Interpolation, Outside, Padding, Pool, PoolKind, Resize, ResizeAxis,
    RoiAlign, Rounding, Sampling, Transpose, Window,
};
use inferrite_core::{DataType, Result, ValueId};

use crate::harness::{Case, Kind, Tolerance, Values};

/// The size of an image, and a kernel that fits it, with a way to slide it.
pub struct SlidingWindow {
    /// The image's size along each spatial axis.
    pub spatial: Vec<usize>,
    pub kernel: Vec<usize>,
    pub window: Window,
}

/// A window over an image of one to three spatial axes, and of about `pixels` pixels at most.
pub fn sliding_window(case: &mut Case, pixels: usize) -> SlidingWindow {
    let rank = case.pick(&[2, 2, 2, 2, 2, 2, 1, 3]);
    // Most windows are the same along every axis, with the settings that real models have and kernels
    // specialize in.
    let is_usual = !case.one_in(3);
    let mut per_axis = |usual: &[usize], unusual: &[usize]| {
        if is_usual { vec![case.pick(usual); rank] } else { (0..rank).map(|_| case.pick(unusual)).collect() }
    };
    let usual_kernels: &[usize] = if rank == 3 { &[1, 1, 3, 3] } else { &[1, 1, 3, 3, 3, 3, 5, 7, 2] };
    let kernel = per_axis(usual_kernels, &[1, 2, 3, 4]);
    let strides = per_axis(&[1, 1, 2], &[1, 1, 2, 3]);
    let dilations = per_axis(&[1, 1, 1, 1, 1, 1, 2], &[1, 1, 2, 3]);
    let amounts: Vec<_> = kernel.iter().map(|&taps| [case.below(taps + 1), case.below(taps + 1)]).collect();
    let explicit = Padding::Explicit(amounts.clone());
    let padding =
        case.pick(&[Padding::Valid, Padding::SameUpper, Padding::SameUpper, Padding::SameLower, explicit]);
    let mut spatial = case.dims_within(rank, pixels);
    // The padded image must hold at least one window.
    for (axis, size) in spatial.iter_mut().enumerate() {
        let span = (kernel[axis] - 1) * dilations[axis] + 1;
        *size = match padding {
            Padding::Valid => span.max(*size),
            Padding::Explicit(_) => span.saturating_sub(amounts[axis].iter().sum()).max(*size),
            Padding::SameUpper | Padding::SameLower => *size,
        };
    }
    SlidingWindow { spatial, kernel, window: Window { strides, dilations, padding } }
}

pub fn pool(case: &mut Case, kind: Kind) -> Result<()> {
    let large = case.large();
    let SlidingWindow { spatial, mut kernel, mut window } =
        sliding_window(case, if large { 900 } else { 100 });
    if case.one_in(8) {
        // A global pool.
        kernel = spatial.clone();
        window = Window::new(&window.strides, Padding::Valid);
    }
    let op = case.pick(&[PoolKind::Max, PoolKind::Max, PoolKind::Average, PoolKind::Average, PoolKind::L2]);
    let layer = Pool { kind: op, kernel, window, round_up: case.one_in(4), count_padding: case.flag() };
    let batch = case.pick(&[1, 1, 2]);
    let channels = case.extent(if large { 140 } else { 70 });
    let dims = [&[batch], &spatial[..], &[channels]].concat();
    let values = Values::Hostile(2.0, if op == PoolKind::Max { Values::NOT_FINITE } else { &[] });
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, values)?;
    if case.flag() { case.compute(layer, [x], 2.0) } else { case.graph.layer(layer, [x]) }?;
    case.finish(Tolerance::FUNCTION.with_terms(2.0))
}

pub fn resize(case: &mut Case, kind: Kind) -> Result<()> {
    use Coordinates::*;
    let rounding = case.pick(&[Rounding::Floor, Rounding::HalfDown, Rounding::HalfUp, Rounding::Ceil]);
    let nearest = Interpolation::Nearest(rounding);
    let linear = Interpolation::Linear;
    let interpolation = case.pick(&[nearest, nearest, linear, linear, linear, Interpolation::Cubic(-0.75)]);
    let stepped = Stepped { align_corners: case.one_in(2), half_pixel: case.one_in(2) };
    let coordinates = if case.one_in(4) {
        case.pick(&[PixelCenter, PytorchHalfPixel, HalfPixelSymmetric, Crop(-0.2, 0.9)])
    } else {
        case.pick(&[Asymmetric, HalfPixel, AlignCorners, stepped])
    };
    let max_side = if case.large() { 30 } else { 9 };
    let mut dims =
        vec![case.pick(&[1, 1, 2]), case.range(1..=max_side), case.range(1..=max_side), case.extent(36)];
    let resized: &[usize] = case.pick(&[&[1, 2][..], &[1, 2], &[1, 2], &[1, 2], &[2, 3], &[1], &[0, 2, 1]]);
    dims.truncate(if resized.len() == 1 { case.range(2..=4) } else { 4 });
    let axes = resized.iter().map(|&axis| {
        let any_len = case.range(1..=2 * max_side);
        let scale = case.pick(&[None, None, None, Some(2.0), Some(1.5), Some(1.2)]);
        let len = match scale {
            Some(scale) => (dims[axis] as f32 * scale) as usize,
            None => case.pick(&[2 * dims[axis], any_len]),
        };
        ResizeAxis { axis, len: len.into(), scale, coordinates }
    });
    let axes = axes.collect();
    let layer =
        Resize { axes, interpolation, antialias: case.one_in(8), exclude_outside: case.one_in(8), fill: 0.5 };
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, Values::within(2.0))?;
    if case.one_in(3) { case.compute(layer, [x], 2.0) } else { case.graph.layer(layer, [x]) }?;
    case.finish(Tolerance::FUNCTION.with_terms(2.0))
}

/// A resize of many pixels with few channels, in either layout, that may shrink them a long way.
///
/// Plain integers and some quantized values are first converted to `f32`, unless they are only copied.
pub fn picture_resize(case: &mut Case, kind: Kind) -> Result<()> {
    use Coordinates::*;
    let nearest = Interpolation::Nearest(Rounding::Floor);
    let interpolation = case.pick(&[nearest, Interpolation::Linear, Interpolation::Cubic(-0.5)]);
    let coordinates = case.pick(&[Asymmetric, Asymmetric, HalfPixel, Crop(-0.3, 1.2), Crop(1.1, 0.4)]);
    let rank = case.pick(&[2, 2, 2, 1, 3]);
    let max_side = [300, 50, 12][rank - 1];
    let spatial: Vec<_> = (0..rank).map(|_| case.range(1..=max_side)).collect();
    let channels = [case.pick(&[1, 3, 3, 4])];
    let first_axis = case.range(1..=2);
    let dims = match first_axis {
        1 => [&[case.pick(&[1, 2, 20 / rank.pow(2)])], &spatial[..], &channels].concat(),
        _ => [&[1], &channels, &spatial[..]].concat(),
    };
    let axes = (first_axis..).zip(spatial).map(|(axis, size)| {
        let any_len = case.range(1..=max_side);
        let len = case.pick(&[2 * size, 4 * size.min(max_side / 2), size.div_ceil(7), any_len, any_len]);
        ResizeAxis { axis, len: len.into(), scale: None, coordinates }
    });
    let axes = axes.collect();
    let layer =
        Resize { axes, interpolation, antialias: case.flag(), exclude_outside: case.flag(), fill: 1.0 };
    let element = case.element(kind, 2.0)?;
    let mut x = case.input(&element, &dims, Values::Between(0.0, 2.4))?;
    if interpolation != nearest && (kind == Kind::Integer || case.flag()) {
        x = case.graph.convert(x, &DataType::F32.into())?;
    }
    case.graph.layer(layer, [x])?;
    case.finish(Tolerance::FUNCTION.with_terms(2.0))
}

pub fn grid_sample(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.pick(&[2, 2, 1, 3]);
    let spatial = case.dims_within(rank, 60);
    let channels = case.extent(90);
    let x = super::images(case, kind, &spatial, channels)?;
    sample_at_random_points(case, x)?;
    case.finish(Tolerance::FUNCTION.with_terms(4.0))
}

/// A `GridSample` with one or both of the transposes that a channels-first model has around it.
pub fn planar_grid_sample(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.pick(&[2, 2, 1, 3]);
    let spatial = case.dims_within(rank, 60);
    let channels = case.extent(40);
    let (before, after) = case.pick(&[(true, true), (true, false), (false, true)]);
    let x = match before {
        true => transposed_images(case, kind, &spatial, channels)?,
        false => super::images(case, kind, &spatial, channels)?,
    };
    let y = sample_at_random_points(case, x)?;
    if after {
        case.graph.layer(Transpose::to_channels_first(rank + 2), [y])?;
    }
    case.finish(Tolerance::FUNCTION.with_terms(4.0))
}

/// Adds a channels-first input, and its transpose to channels-last.
fn transposed_images(case: &mut Case, kind: Kind, spatial: &[usize], channels: usize) -> Result<ValueId> {
    let dims = [&[case.range(1..=3), channels], spatial].concat();
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, Values::UNIT)?;
    case.graph.layer(Transpose::to_channels_last(dims.len()), [x])
}

fn sample_at_random_points(case: &mut Case, x: ValueId) -> Result<ValueId> {
    let layer = GridSample {
        interpolation: case.pick(&[Sampling::Linear, Sampling::Nearest, Sampling::Cubic]),
        outside: case.pick(&[Outside::Zeros, Outside::Border, Outside::Reflection]),
        align_corners: case.flag(),
    };
    let rank = case.dims_of(x).len() - 2;
    let mut points = case.dims_within(rank, 40);
    if case.one_in(3) {
        points = [vec![case.range(100..=300)], vec![1; rank - 1]].concat();
    }
    let grid_dims = [&case.dims_of(x)[..1], &points, &[rank]].concat();
    // The image reaches from -1 to 1, so some points lie outside it. Coarse ones lie on pixels, or just between two.
    let far: &[f64] = match layer.outside {
        Outside::Reflection => &[f64::NAN, 1001.25, -77.5],
        Outside::Zeros | Outside::Border => &[f64::NAN, f64::INFINITY, -1e30],
    };
    let values = case.pick(&[Values::Hostile(1.5, far), Values::HostileCoarse(6.0, far)]);
    let grid = case.any_operand(&case.element_of(x), &grid_dims, values)?;
    case.graph.layer(layer, [x, grid])
}

pub fn roi_align(case: &mut Case, kind: Kind) -> Result<()> {
    let spatial = case.dims_within(2, 100);
    let channels = case.extent(90);
    let x = super::images(case, kind, &spatial, channels)?;
    pool_random_regions(case, x)
}

/// A `RoiAlign` of channels-first images, of which it often reads only a little.
pub fn planar_roi_align(case: &mut Case, kind: Kind) -> Result<()> {
    let spatial = [case.range(8..=40), case.range(8..=40)];
    let channels = case.extent(6);
    let x = transposed_images(case, kind, &spatial, channels)?;
    pool_random_regions(case, x)
}

fn pool_random_regions(case: &mut Case, x: ValueId) -> Result<()> {
    let layer = RoiAlign {
        output: [case.range(1..=4), case.range(1..=4)],
        sampling_ratio: case.below(3),
        spatial_scale: case.pick(&[1.0, 0.5]),
        half_pixel: case.flag(),
        max: case.one_in(4),
    };
    let count = case.range(1..=5);
    let last_image = case.dims_of(x)[0] - 1;
    // Some regions reach outside the image, and some end before they start.
    let regions = case.any_operand(&case.element_of(x), &[count, 4], Values::Between(-2.0, 12.0))?;
    let index_type = case.pick(&[DataType::I64, DataType::I32]).into();
    let images = case.any_operand(&index_type, &[count], Values::Between(0.0, last_image as f64 + 0.4))?;
    case.graph.layer(layer, [x, regions, images])?;
    case.finish(Tolerance::FUNCTION.with_terms(4.0))
}

/// Transforms of the lengths that models have, or of any other, and enough of them for several threads.
pub fn large_dft(case: &mut Case, kind: Kind) -> Result<()> {
    let any_len = case.range(100..=600);
    let len = case.pick(&[256, 400, 509, any_len]);
    let layer = Dft { axis: 1, len, inverse: case.flag(), onesided: case.flag() };
    let [outer, inner] = case.pick(&[[7, 1], [2, 3], [1, 18]]);
    let dims = [outer, case.pick(&[len, len, len / 2 + 1, len + 9]), inner, case.range(1..=2)];
    let element = case.element(kind, 1.0)?;
    let x = case.input(&element, &dims, Values::UNIT)?;
    case.graph.layer(layer, [x])?;
    // The results are about as large as this, and errors grow only with the logarithm of the length.
    let size = (len as f64).powf(if layer.inverse { -0.5 } else { 0.5 });
    case.finish(Tolerance::FUNCTION.with_terms(size))
}
