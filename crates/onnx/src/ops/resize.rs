//! Resampling on a regular grid.

use inferrite_core::layer::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding};
use inferrite_core::{Shape, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use super::shape::listed_axes;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] =
    &[("Resize", |n| if n.opset < 11 { upsample(n) } else { resize(n) }), ("Upsample", upsample)];

/// The contents of a list with a few floats for each axis.
fn floats(g: &StaticGraph, list: ValueId) -> Lowered<Vec<f32>> {
    ensure!(g.info(list).elements() <= 2 * Shape::MAX_RANK, "{} is too long a list", g.info(list));
    Ok(g.floats(list)?.into_iter().map(|value| value as f32).collect())
}

fn scaled(extent: usize, scale: f32) -> usize {
    (extent as f32 * scale) as usize
}

/// Whether a resize gives its input. As in ONNX Runtime and PyTorch, scales that change no extent move nothing.
fn changes_nothing(axes: &[ResizeAxis], shape: &Shape) -> bool {
    axes.iter().all(|axis| axis.len == shape[axis.axis] && !is_cropped(axis))
}

fn is_cropped(axis: &ResizeAxis) -> bool {
    matches!(axis.coordinates, Coordinates::Crop(start, end) if (start, end) != (0.0, 1.0))
}

fn apply(g: &mut StaticGraph, x: ValueId, mut resize: Resize) -> Lowered {
    let shape = g.shape(x);
    resize.axes.retain(|axis| {
        is_cropped(axis) || axis.len != shape[axis.axis] || axis.scale.is_some_and(|scale| scale != 1.0)
    });
    match resize.interpolation {
        _ if resize.axes.is_empty() => Ok(x),
        Interpolation::Linear | Interpolation::Cubic(_) if !g.dtype(x).is_float() => {
            g.widened(x, |g, x| g.layer(resize, [x]))
        }
        _ => g.layer(resize, [x]),
    }
}

/// `Upsample`, and `Resize` in opset 10.
fn upsample(n: &mut Node) -> Outputs {
    let linear = n.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    if n.opset < 9 {
        let scales: Vec<f32> = n.required("scales")?;
        n.supply(1, Tensor::from_slice(&[scales.len()], &scales)?)?;
    }
    n.lower(move |g, [x, scales], []| {
        let (shape, scales) = (g.shape(x), floats(g, scales)?);
        ensure!(scales.len() == shape.rank(), "scales {scales:?} do not fit shape {shape}");
        let axis = |(axis, &scale): (usize, &f32)| {
            let len = scaled(shape[axis], scale);
            ResizeAxis { axis, len, scale: Some(scale), coordinates: Coordinates::Asymmetric }
        };
        let axes: Vec<_> = scales.iter().enumerate().map(axis).collect();
        if changes_nothing(&axes, &shape) {
            return Ok(x);
        }
        // The nearest neighbour is the one before when growing, and the one after when shrinking.
        let (shrinking, growing) = axes.into_iter().partition(|axis| !linear && axis.scale < Some(1.0));
        [(shrinking, Rounding::Ceil), (growing, Rounding::Floor)].into_iter().try_fold(
            x,
            |x, (axes, rounding)| {
                let interpolation =
                    if linear { Interpolation::Linear } else { Interpolation::Nearest(rounding) };
                apply(
                    g,
                    x,
                    Resize { axes, interpolation, antialias: false, exclude_outside: false, fill: 0.0 },
                )
            },
        )
    })
}

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

const COORDINATES: &[(&str, Coordinates)] = &[
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::PixelCenter),
    ("tf_crop_and_resize", Coordinates::Crop(0.0, 1.0)),
];

/// Picks, of the scales that each axis would need, the one that all get.
type AspectPolicy = Option<fn(f32, f32) -> f32>;

const POLICIES: &[(&str, AspectPolicy)] =
    &[("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];

fn resize(n: &mut Node) -> Outputs {
    let modes = [
        ("nearest", Interpolation::Nearest(n.choice("nearest_mode", ROUNDINGS)?)),
        ("linear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic(n.or("cubic_coeff_a", -0.75)?)),
    ];
    let settings = Resize {
        axes: Vec::new(),
        interpolation: n.choice("mode", &modes)?,
        antialias: n.or("antialias", false)?,
        exclude_outside: n.or("exclude_outside", false)?,
        fill: n.or("extrapolation_value", 0.0)?,
    };
    let coordinates = n.choice("coordinate_transformation_mode", COORDINATES)?;
    let (policy, axes) = (n.choice("keep_aspect_ratio_policy", POLICIES)?, n.get::<Vec<i64>>("axes")?);
    n.lower(move |g, [x], [region, scales, sizes]| {
        let shape = g.shape(x);
        let count = axes.as_ref().map_or(shape.rank(), Vec::len);
        let axes = listed_axes(&shape, axes.as_deref(), count)?;
        let given = |input: Option<ValueId>| input.filter(|&input| g.info(input).elements() > 0);
        let extents = axes.iter().map(|&axis| shape[axis]);

        let targets: Vec<(usize, Option<f32>)> = match (given(scales), given(sizes)) {
            (Some(scales), None) if g.info(scales).elements() == count => {
                extents.zip(floats(g, scales)?).map(|(extent, by)| (scaled(extent, by), Some(by))).collect()
            }
            (None, Some(sizes)) if g.info(sizes).elements() == count => {
                let sizes = g.sizes(sizes, "size")?;
                let ratios = sizes.iter().zip(extents.clone()).map(|(&new, old)| new as f32 / old as f32);
                match policy.and_then(|pick| ratios.reduce(pick)) {
                    Some(by) => {
                        extents.map(|extent| ((extent as f32 * by).round() as usize, Some(by))).collect()
                    }
                    None => sizes.into_iter().map(|len| (len, None)).collect(),
                }
            }
            _ => return Err(invalid!("needs either scales or sizes, one for each of {count} axes")),
        };
        let crop = given(region).filter(|_| matches!(coordinates, Coordinates::Crop(..)));
        let crop = crop.map(|region| floats(g, region)).transpose()?;
        ensure!(
            crop.as_ref().is_none_or(|crop| crop.len() == 2 * count),
            "the region does not fit {count} axes"
        );

        let axis = |(index, (axis, (len, scale)))| {
            let region =
                crop.as_ref().map(|crop: &Vec<f32>| Coordinates::Crop(crop[index], crop[count + index]));
            ResizeAxis { axis, len, scale, coordinates: region.unwrap_or(coordinates) }
        };
        let axes: Vec<_> = axes.into_iter().zip(targets).enumerate().map(axis).collect();
        if changes_nothing(&axes, &shape) {
            return Ok(x);
        }
        apply(g, x, Resize { axes, ..settings.clone() })
    })
}
