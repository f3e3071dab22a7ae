//! Operators that read shapes, or move elements in a fixed pattern.

use inferrite_core::layer::{Axes, Pad, PadMode, SliceAxis};
use inferrite_core::{Layer, Shape, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("CenterCropPad", center_crop_pad),
    ("Concat", concat),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Pad", pad),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", |n| n.lower(|g, [x], []| Ok(g.constant(Tensor::scalar(g.info(x).elements() as i64))))),
    ("Slice", slice),
    ("Split", split),
    ("Squeeze", squeeze),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];

/// The axes that `given` names, in its order and each once; without it, the first `count`.
pub fn listed_axes(shape: &Shape, given: Option<&[i64]>, count: usize) -> Lowered<Vec<usize>> {
    let axes: Vec<_> = match given {
        Some(given) => given.iter().map(|&axis| shape.axis(axis)).collect::<Lowered<_>>()?,
        None => (0..count as i64).map(|axis| shape.axis(axis)).collect::<Lowered<_>>()?,
    };
    ensure!(axes.len() == count, "expected values for {} axes, found {count}", axes.len());
    ensure!(Axes::new(axes.iter().copied())?.iter().count() == count, "axes {axes:?} repeat");
    Ok(axes)
}

/// Slices that keep every element.
pub fn whole(shape: &Shape) -> Vec<SliceAxis> {
    shape.iter().map(|&dim| SliceAxis::range(0..dim)).collect()
}

fn shape(n: &mut Node) -> Outputs {
    let (start, end) = (n.get("start")?, n.get("end")?);
    n.lower(move |g, [x], []| {
        let SliceAxis { start, len, .. } = SliceAxis::clamped(g.rank(x), start, end, 1)?;
        let dims: Vec<_> = g.shape(x)[start..start + len].iter().map(|&dim| dim as i64).collect();
        Ok(g.constant(Tensor::from_slice(&[len], &dims)?))
    })
}

fn reshape(n: &mut Node) -> Outputs {
    let zero_copies = !n.or("allowzero", false)?;
    n.lower(move |g, [x, dims], []| {
        let (mut dims, old) = (g.list(dims)?, g.shape(x));
        for (axis, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| zero_copies && **dim == 0) {
            *dim = *old.get(axis).ok_or_else(|| invalid!("shape {old} has no axis {axis} to keep"))? as i64;
        }
        g.layer(Layer::Reshape(dims), [x])
    })
}

/// A tensor as a matrix whose columns are the axes from `axis` on.
pub fn flattened(g: &mut StaticGraph, x: ValueId, axis: usize) -> Lowered {
    let shape = g.shape(x);
    g.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn flatten(n: &mut Node) -> Outputs {
    let axis: i64 = n.or("axis", 1)?;
    n.lower(move |g, [x], []| {
        let axis = if axis == g.rank(x) as i64 { g.rank(x) } else { g.shape(x).axis(axis)? };
        flattened(g, x, axis)
    })
}

fn squeeze(n: &mut Node) -> Outputs {
    n.became_input(13, "axes", 1)?;
    n.lower(|g, [x], [axes]| {
        let shape = g.shape(x);
        let axes = match axes.filter(|&axes| g.info(axes).elements() > 0) {
            Some(axes) => Axes::resolve(&g.list(axes)?, &shape)?,
            None => Axes::new((0..shape.rank()).filter(|&axis| shape[axis] == 1))?,
        };
        ensure!(axes.elements(&shape) == 1, "axes {axes:?} of shape {shape} do not all have extent 1");
        g.reshape(x, &axes.reduce(&shape, false)?)
    })
}

fn unsqueeze(n: &mut Node) -> Outputs {
    n.became_input(13, "axes", 1)?;
    n.lower(|g, [x, axes], []| {
        let (old, axes) = (g.shape(x), g.list(axes)?);
        let ones = Shape::collect(std::iter::repeat_n(1, old.rank() + axes.len()))?;
        let added = Axes::resolve(&axes, &ones)?;
        ensure!(added.iter().count() == axes.len(), "axes {axes:?} repeat");
        let mut kept = old.iter().copied();
        let extent = |axis| if added.contains(axis) { Some(1) } else { kept.next() };
        g.reshape(x, &Shape::collect((0..ones.rank()).filter_map(extent))?)
    })
}

fn transpose(n: &mut Node) -> Outputs {
    match n.get("perm")? {
        Some(sources) => n.layer(1, inferrite_core::layer::Transpose { sources }),
        None => n.lower(|g, [x], []| g.transpose(x, &Vec::from_iter((0..g.rank(x)).rev()))),
    }
}

fn expand(n: &mut Node) -> Outputs {
    n.lower(|g, [x, dims], []| g.expand(x, &g.shape(x).broadcast(&Shape::new(&g.sizes(dims)?)?)?))
}

fn concat(n: &mut Node) -> Outputs {
    let axis = n.required("axis")?;
    n.lower_variadic(move |g, mut parts| {
        // Exporters join empty placeholders whose other extents do not match.
        if parts.iter().any(|&part| g.info(part).elements() > 0) {
            parts.retain(|&part| g.info(part).elements() > 0);
        }
        g.concat(&parts, g.shape(parts[0]).axis(axis)?)
    })
}

fn split(n: &mut Node) -> Outputs {
    n.became_input(13, "split", 1)?;
    n.expect_inputs(1, 1)?;
    let (axis, count, may_be_uneven) = (n.or("axis", 0)?, n.proto.output.len(), n.opset >= 18);
    n.only("num_outputs", count)?;
    n.add(Layer::lowering("Split", count, move |g, inputs| {
        let [x] = g.required(inputs)?;
        let axis = g.shape(x).axis(axis)?;
        let extent = g.shape(x)[axis];
        let lengths = match inputs.get(1).copied().flatten().filter(|&given| g.info(given).elements() > 0) {
            Some(given) => g.sizes(given)?,
            None if may_be_uneven => {
                let each = extent.div_ceil(count);
                (0..count).map(|part| extent.saturating_sub(part * each).min(each)).collect()
            }
            None => vec![extent / count; count],
        };
        let total = lengths.iter().try_fold(0usize, |sum, &len| sum.checked_add(len));
        ensure!(lengths.len() == count && total == Some(extent), "cannot split {extent} into {lengths:?}");
        let mut end = 0;
        let part = |len| {
            end += len;
            g.slice(x, axis, end - len..end)
        };
        lengths.into_iter().map(part).collect()
    }))
}

fn slice(n: &mut Node) -> Outputs {
    for (index, name) in ["starts", "ends", "axes"].into_iter().enumerate() {
        n.became_input(10, name, index + 1)?;
    }
    n.lower(|g, [x, starts, ends], [axes, steps]| {
        let (shape, starts, ends) = (g.shape(x), g.list(starts)?, g.list(ends)?);
        let axes = listed_axes(&shape, axes.map(|axes| g.list(axes)).transpose()?.as_deref(), starts.len())?;
        let steps = steps.map_or(Ok(vec![1; axes.len()]), |steps| g.list(steps))?;
        ensure!([ends.len(), steps.len()] == [axes.len(); 2], "starts, ends and steps differ in length");
        let mut slices = whole(&shape);
        for (index, axis) in axes.into_iter().enumerate() {
            // Unlike in Python, a backward slice that starts before the first element takes that one.
            let start = starts[index].max(-(shape[axis] as i64));
            slices[axis] = SliceAxis::clamped(shape[axis], Some(start), Some(ends[index]), steps[index])?;
        }
        if slices == whole(&shape) { Ok(x) } else { g.layer(Layer::Slice(slices), [x]) }
    })
}

fn pad(n: &mut Node) -> Outputs {
    use PadMode::*;
    let mode =
        n.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    n.became_input(11, "pads", 1)?;
    if n.opset < 11
        && let Some(value) = n.get::<f32>("value")?
    {
        n.supply(2, Tensor::scalar(value))?;
    }
    n.lower(move |g, [x, pads], [value, axes]| {
        let (shape, pads, axes) = (g.shape(x), g.list(pads)?, axes.map(|axes| g.list(axes)).transpose()?);
        let count = axes.as_ref().map_or(shape.rank(), Vec::len);
        ensure!(pads.len() == 2 * count, "pads {pads:?} do not fit {count} axes");
        let mut amounts = vec![[0; 2]; shape.rank()];
        for (index, axis) in listed_axes(&shape, axes.as_deref(), count)?.into_iter().enumerate() {
            amounts[axis] = [pads[index], pads[count + index]];
        }
        let fills = |&value: &ValueId| g.info(value).elements() > 0 && g.float(value).ok() != Some(0.0);
        let value = value.filter(|_| mode == Constant).filter(fills);
        let value = value.map(|value| g.cast(value, g.dtype(x))).transpose()?;
        pad_or_crop(g, x, &amounts, mode, value)
    })
}

/// Pads each axis, after cutting off what negative amounts say.
pub fn pad_or_crop(
    g: &mut StaticGraph,
    mut x: ValueId,
    amounts: &[[i64; 2]],
    mode: PadMode,
    value: Option<ValueId>,
) -> Lowered {
    for (axis, amount) in amounts.iter().enumerate().filter(|(_, amount)| amount.iter().any(|&by| by < 0)) {
        let ([before, after], extent) =
            (amount.map(|by| by.min(0).unsigned_abs() as usize), g.shape(x)[axis]);
        ensure!(before.saturating_add(after) <= extent, "pads {amount:?} remove more than {extent} elements");
        x = g.slice(x, axis, before..extent - after)?;
    }
    if amounts.iter().flatten().all(|&by| by <= 0) {
        return Ok(x);
    }
    let amounts = amounts.iter().map(|amount| amount.map(|by| by.max(0) as usize)).collect();
    g.layer(Pad { amounts, mode }, [Some(x), value])
}

fn center_crop_pad(n: &mut Node) -> Outputs {
    let axes: Option<Vec<i64>> = n.get("axes")?;
    n.lower(move |g, [x, target], []| {
        let (shape, target) = (g.shape(x), g.sizes(target)?);
        let mut amounts = vec![[0; 2]; shape.rank()];
        for (axis, extent) in listed_axes(&shape, axes.as_deref(), target.len())?.into_iter().zip(target) {
            let growth = extent as i64 - shape[axis] as i64;
            amounts[axis] = [growth / 2, growth - growth / 2];
        }
        pad_or_crop(g, x, &amounts, PadMode::Constant, None)
    })
}
