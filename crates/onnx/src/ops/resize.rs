//! `Resize` and `Upsample`. The [`Resize`] layer does the resampling: these work out each axis's new size and
//! scale.

use inferrite_core::layer::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding, UnaryOp};
use inferrite_core::{DataType, Extent, Shape, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use super::common::{listed_axes, shape_from, unless_empty};
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[("Resize", resize), ("Upsample", upsample)];

const NEAREST_MODES: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

/// A crop to the whole axis.
const UNCROPPED: Coordinates = Coordinates::Crop(0.0, 1.0);

const COORDINATE_MODES: &[(&str, Coordinates)] = &[
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::PixelCenter),
    ("tf_crop_and_resize", UNCROPPED),
];

/// What the input `sizes` means.
#[derive(Clone, Copy)]
enum AspectRatioPolicy {
    /// Each axis gets its size.
    Stretch,
    /// All axes get one scale, the greatest with which none exceeds its size.
    NotLarger,
    /// All axes get one scale, the least with which each reaches its size.
    NotSmaller,
}

const ASPECT_RATIO_POLICIES: &[(&str, AspectRatioPolicy)] = &[
    ("stretch", AspectRatioPolicy::Stretch),
    ("not_larger", AspectRatioPolicy::NotLarger),
    ("not_smaller", AspectRatioPolicy::NotSmaller),
];

fn resize(node: &mut OnnxNode) -> Outputs {
    if node.opset < 11 {
        return upsample(node);
    }
    let modes = [
        ("nearest", Interpolation::Nearest(node.attr_choice("nearest_mode", NEAREST_MODES)?)),
        ("linear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic(node.attr_or("cubic_coeff_a", -0.75)?)),
    ];
    let settings = Resize {
        axes: Vec::new(),
        interpolation: node.attr_choice("mode", &modes)?,
        antialias: node.attr_or("antialias", false)?,
        exclude_outside: node.attr_or("exclude_outside", false)?,
        fill: node.attr_or("extrapolation_value", 0.0)?,
    };
    let coordinates = node.attr_choice("coordinate_transformation_mode", COORDINATE_MODES)?;
    let policy = node.attr_choice("keep_aspect_ratio_policy", ASPECT_RATIO_POLICIES)?;
    let named_axes: Option<Vec<i64>> = node.attr("axes")?;

    node.lower(move |graph, [x], [region, scales, sizes]| {
        let shape = graph.shape(x);
        let count = named_axes.as_ref().map_or(shape.rank(), Vec::len);
        let mut axes =
            unchanged_axes(&shape, listed_axes(&shape, named_axes.as_deref(), count)?, coordinates);
        match (unless_empty(graph, scales), unless_empty(graph, sizes)) {
            (Some(scales), None) if graph.info(scales).elements() == count => {
                set_scales(&mut axes, &float_list(graph, scales)?);
            }
            (None, Some(sizes)) if graph.info(sizes).elements() == count => {
                set_sizes(&mut axes, &shape_from(graph, sizes)?, policy);
            }
            _ => return Err(invalid!("needs either scales or sizes, one for each of {count} axes")),
        }
        if coordinates == UNCROPPED
            && let Some(region) = unless_empty(graph, region)
        {
            set_region(&mut axes, &float_list(graph, region)?)?;
        }
        if changes_nothing(&axes, &shape) {
            return Ok(x);
        }
        add_resize(graph, x, Resize { axes, ..settings.clone() })
    })
}

/// `Upsample`, and `Resize` in opset 10.
fn upsample(node: &mut OnnxNode) -> Outputs {
    let is_linear = node.attr_choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    if node.opset < 9 {
        let scales: Vec<f32> = node.required_attr("scales")?;
        node.supply_input(1, Tensor::from_slice(&[scales.len()], &scales)?)?;
    }
    node.lower(move |graph, [x, scales], []| {
        let shape = graph.shape(x);
        let scales = float_list(graph, scales)?;
        ensure!(scales.len() == shape.rank(), "scales {scales:?} do not fit shape {shape}");
        let mut axes = unchanged_axes(&shape, 0..shape.rank(), Coordinates::Asymmetric);
        set_scales(&mut axes, &scales);
        if changes_nothing(&axes, &shape) {
            return Ok(x);
        }

        let layer = |axes, interpolation| Resize {
            axes,
            interpolation,
            antialias: false,
            exclude_outside: false,
            fill: 0.0,
        };
        if is_linear {
            return add_resize(graph, x, layer(axes, Interpolation::Linear));
        }
        // The nearest neighbour is the one after when shrinking, and the one before when growing.
        let (shrinking, growing) = axes.into_iter().partition(|axis| axis.scale < Some(1.0));
        let x = add_resize(graph, x, layer(shrinking, Interpolation::Nearest(Rounding::Ceil)))?;
        add_resize(graph, x, layer(growing, Interpolation::Nearest(Rounding::Floor)))
    })
}

/// The contents of a list with one or two floats for each axis.
fn float_list(graph: &StaticGraph, list: ValueId) -> Lowered<Vec<f32>> {
    ensure!(graph.info(list).elements() <= 2 * Shape::MAX_RANK, "{} is too long a list", graph.info(list));
    Ok(graph.floats(list)?.into_iter().map(|value| value as f32).collect())
}

/// Axes that still have the input's sizes, for [`set_scales`] or [`set_sizes`] to change.
fn unchanged_axes(
    shape: &Shape,
    axes: impl IntoIterator<Item = usize>,
    coordinates: Coordinates,
) -> Vec<ResizeAxis> {
    axes.into_iter()
        .map(|axis| ResizeAxis { axis, len: shape.extent(axis), scale: None, coordinates })
        .collect()
}

/// Multiplies each size by its scale, and rounds down.
fn set_scales(axes: &mut [ResizeAxis], scales: &[f32]) {
    const MAX_HALVINGS: u32 = 8;

    for (axis, &scale) in axes.iter_mut().zip(scales) {
        // A scale such as 2 or 0.5 keeps a symbolic size, as far as the product is exact in `f32`.
        let as_fraction = (0..=MAX_HALVINGS).find_map(|halvings| {
            let denominator = 1 << halvings;
            let numerator = scale * denominator as f32;
            (numerator.fract() == 0.0 && numerator >= 1.0)
                .then(|| (axis.len * (numerator as i32), denominator))
        });
        axis.len = match as_fraction {
            Some((product, denominator)) if product <= 1 << f32::MANTISSA_DIGITS => product / denominator,
            _ => scaled(axis.len, |len| len * scale),
        };
        axis.scale = Some(scale);
    }
}

/// A formula on a size in `f32`, rounded down.
fn scaled(len: Extent, formula: impl FnOnce(f32) -> f32) -> Extent {
    Extent::from(formula(len.get() as f32) as usize)
}

fn set_sizes(axes: &mut [ResizeAxis], sizes: &Shape, policy: AspectRatioPolicy) {
    let ratios =
        axes.iter().zip(sizes.extents()).map(|(axis, size)| size.get() as f32 / axis.len.get() as f32);
    let common_scale = match policy {
        AspectRatioPolicy::Stretch => None,
        AspectRatioPolicy::NotLarger => ratios.reduce(f32::min),
        AspectRatioPolicy::NotSmaller => ratios.reduce(f32::max),
    };
    for (axis, size) in axes.iter_mut().zip(sizes.extents()) {
        axis.len = match common_scale {
            Some(scale) => scaled(axis.len, |len| (len * scale).round()),
            None => size,
        };
        axis.scale = common_scale;
    }
}

/// Crops to a region of interest, which lists where each axis starts and then where each ends.
fn set_region(axes: &mut [ResizeAxis], region: &[f32]) -> Lowered<()> {
    ensure!(region.len() == 2 * axes.len(), "the region does not fit {} axes", axes.len());
    let (starts, ends) = region.split_at(axes.len());
    for (index, axis) in axes.iter_mut().enumerate() {
        axis.coordinates = Coordinates::Crop(starts[index], ends[index]);
    }
    Ok(())
}

/// Whether a resize gives its input. As in ONNX Runtime and PyTorch, scales that change no size move nothing.
fn changes_nothing(axes: &[ResizeAxis], shape: &Shape) -> bool {
    axes.iter().all(|axis| axis.len == shape.extent(axis.axis) && !is_cropped(axis))
}

fn is_cropped(axis: &ResizeAxis) -> bool {
    matches!(axis.coordinates, Coordinates::Crop(..)) && axis.coordinates != UNCROPPED
}

/// Adds the layer, without the axes that it leaves alone.
fn add_resize(graph: &mut StaticGraph, x: ValueId, mut resize: Resize) -> Lowered {
    let shape = graph.shape(x);
    resize.axes.retain(|axis| {
        let is_scaled = axis.scale.is_some_and(|scale| scale != 1.0);
        is_scaled || is_cropped(axis) || axis.len != shape.extent(axis.axis)
    });
    if resize.axes.is_empty() {
        return Ok(x);
    }
    let blends_elements = matches!(resize.interpolation, Interpolation::Linear | Interpolation::Cubic(_));
    if blends_elements && !graph.dtype(x).is_float() {
        return blend_integers(graph, x, resize);
    }
    graph.layer(resize, [x])
}

/// As in ONNX Runtime, integers are interpolated in `f32`, and then rounded if the resize antialiases and truncated
/// if not. It has no resize of 64-bit integers, for which this takes `f64`.
fn blend_integers(graph: &mut StaticGraph, x: ValueId, resize: Resize) -> Lowered {
    /// More than the relative error of an interpolation in `f32`.
    const MARGIN: f32 = 1.0 / (1 << 20) as f32;
    /// Keeps the margin of a large number from carrying a real fraction over to the next integer.
    const MAX_MARGIN: f32 = 1.0 / 256.0;

    let dtype = graph.dtype(x);
    let rounds = resize.antialias;
    let reals = graph.cast(x, if dtype.size() < 8 { DataType::F32 } else { DataType::F64 })?;
    let y = graph.layer(resize, [reals])?;
    // Without a margin, a blend of equal pixels could come out just under their value, and be truncated.
    let y = if rounds {
        graph.unary(UnaryOp::Round, y)?
    } else if dtype.size() == 1 {
        graph.scale(y, 1.0 + MARGIN)?
    } else {
        let margin = graph.scale(y, MARGIN)?;
        let margin = graph.clamp(margin, -MAX_MARGIN, MAX_MARGIN)?;
        graph.add(y, margin)?
    };
    graph.cast(y, dtype)
}
