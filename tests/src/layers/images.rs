//! Windows, pooling and resizing.

use inferrite_core::Result;
use inferrite_core::layer::{
    Coordinates, Interpolation, Padding, Pool, PoolKind, Resize, ResizeAxis, Rounding, Window,
};

use crate::harness::{Case, Kind, Tolerance, Values};

/// Spatial extents with about `pixels` positions at most, a kernel, and a way to slide it that fits them.
pub fn sliding(case: &mut Case, pixels: usize) -> (Vec<usize>, Vec<usize>, Window) {
    let rank = case.pick(&[2, 2, 2, 2, 2, 2, 1, 3]);
    let regular = !case.one_in(3);
    let mut per_axis = |usual: &[usize], unusual: &[usize]| match regular {
        true => vec![case.pick(usual); rank],
        false => (0..rank).map(|_| case.pick(unusual)).collect(),
    };
    let kernel = per_axis(&[1, 1, 3, 3, 3, 3, 5, 7, 2][..if rank == 3 { 4 } else { 9 }], &[1, 2, 3, 4]);
    let strides = per_axis(&[1, 1, 2], &[1, 1, 2, 3]);
    let dilations = per_axis(&[1, 1, 1, 1, 1, 1, 2], &[1, 1, 2, 3]);
    let amounts: Vec<_> = kernel.iter().map(|&taps| [(); 2].map(|()| case.below(taps + 1))).collect();
    let explicit = Padding::Explicit(amounts.clone());
    let padding =
        case.pick(&[Padding::Valid, Padding::SameUpper, Padding::SameUpper, Padding::SameLower, explicit]);
    let mut spatial = case.dims_within(rank, pixels);
    for (axis, extent) in spatial.iter_mut().enumerate() {
        let span = (kernel[axis] - 1) * dilations[axis] + 1;
        *extent = match padding {
            Padding::Valid => span.max(*extent),
            Padding::Explicit(_) => span.saturating_sub(amounts[axis].iter().sum()).max(*extent),
            Padding::SameUpper | Padding::SameLower => *extent,
        };
    }
    (spatial, kernel, Window { strides, dilations, padding })
}

pub fn pool(case: &mut Case, kind: Kind) -> Result<()> {
    let large = case.large();
    let (spatial, mut kernel, mut window) = sliding(case, if large { 900 } else { 100 });
    if case.one_in(8) {
        (kernel, window) = (spatial.clone(), Window::new(&window.strides, Padding::Valid));
    }
    let op = case.pick(&[PoolKind::Max, PoolKind::Max, PoolKind::Average, PoolKind::Average, PoolKind::L2]);
    let layer = Pool { kind: op, kernel, window, round_up: case.one_in(4), count_padding: case.flag() };
    let dims =
        [&[case.pick(&[1, 1, 2])], &spatial[..], &[case.extent(if large { 140 } else { 70 })]].concat();
    let values = Values::Hostile(2.0, if op == PoolKind::Max { Values::NOT_FINITE } else { &[] });
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, values)?;
    if case.flag() { case.compute(layer, [x], 2.0) } else { case.graph.layer(layer, [x]) }?;
    case.finish(Tolerance::FUNCTION.with_terms(2.0))
}

pub fn resize(case: &mut Case, kind: Kind) -> Result<()> {
    use Coordinates::*;
    let rounding = case.pick(&[Rounding::Floor, Rounding::HalfDown, Rounding::HalfUp, Rounding::Ceil]);
    let (nearest, linear) = (Interpolation::Nearest(rounding), Interpolation::Linear);
    let interpolation = case.pick(&[nearest, nearest, linear, linear, linear, Interpolation::Cubic(-0.75)]);
    let stepped = Stepped { align_corners: case.one_in(2), half_pixel: case.one_in(2) };
    let coordinates = match case.one_in(4) {
        false => case.pick(&[Asymmetric, HalfPixel, AlignCorners, stepped]),
        true => case.pick(&[PixelCenter, PytorchHalfPixel, HalfPixelSymmetric, Crop(-0.2, 0.9)]),
    };
    let most = if case.large() { 30 } else { 9 };
    let mut dims = vec![case.pick(&[1, 1, 2]), case.range(1..=most), case.range(1..=most), case.extent(36)];
    let resized: &[usize] = case.pick(&[&[1, 2][..], &[1, 2], &[1, 2], &[1, 2], &[2, 3], &[1], &[0, 2, 1]]);
    dims.truncate(if resized.len() == 1 { case.range(2..=4) } else { 4 });
    let axes = resized.iter().map(|&axis| {
        let (any, scale) =
            (case.range(1..=2 * most), case.pick(&[None, None, None, Some(2.0), Some(1.5), Some(1.2)]));
        let len = match scale {
            Some(scale) => (dims[axis] as f32 * scale) as usize,
            None => case.pick(&[2 * dims[axis], any]),
        };
        ResizeAxis { axis, len, scale, coordinates }
    });
    let axes = axes.collect();
    let layer =
        Resize { axes, interpolation, antialias: case.one_in(8), exclude_outside: case.one_in(8), fill: 0.5 };
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, Values::within(2.0))?;
    if case.one_in(3) { case.compute(layer, [x], 2.0) } else { case.graph.layer(layer, [x]) }?;
    case.finish(Tolerance::FUNCTION.with_terms(2.0))
}
