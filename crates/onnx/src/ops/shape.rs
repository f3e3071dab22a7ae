//! Operators that read shapes, or move elements in a fixed pattern.

use inferrite_core::layer::{Axes, Pad, PadMode, SliceAxis, Transpose};
use inferrite_core::lowering::{ExpandDims, Flatten, Parts, Split, Squeeze, Tile, Trilu};
use inferrite_core::{Layer, Shape, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("CenterCropPad", center_crop_pad),
    ("Concat", concat),
    ("Expand", expand),
    ("Flatten", |n| n.or("axis", 1).and_then(|axis| n.layer(1, Flatten { axis }))),
    ("Pad", pad),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", |n| n.lower(|g, [x], []| Ok(g.constant(Tensor::scalar(g.info(x).elements() as i64))))),
    ("Slice", slice),
    ("Split", split),
    ("Squeeze", squeeze),
    ("Tile", |n| n.lower(|g, [x, repeats], []| g.layer(Tile { repeats: g.sizes(repeats, "size")? }, [x]))),
    ("Transpose", transpose),
    ("Trilu", trilu),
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
fn whole(shape: &Shape) -> Vec<SliceAxis> {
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

fn squeeze(n: &mut Node) -> Outputs {
    n.became_input(13, "axes", 1)?;
    n.lower(|g, [x], [axes]| {
        let axes = axes.map(|axes| g.list(axes)).transpose()?.filter(|axes| !axes.is_empty());
        g.layer(Squeeze { axes }, [x])
    })
}

fn unsqueeze(n: &mut Node) -> Outputs {
    if n.opset < 13 {
        return n.required("axes").and_then(|axes| n.layer(1, ExpandDims { axes }));
    }
    n.lower(|g, [x, axes], []| g.layer(ExpandDims { axes: g.list(axes)? }, [x]))
}

fn transpose(n: &mut Node) -> Outputs {
    match n.get("perm")? {
        Some(sources) => n.layer(1, Transpose { sources }),
        None => n.lower(|g, [x], []| g.transpose(x, &Vec::from_iter((0..g.rank(x)).rev()))),
    }
}

fn expand(n: &mut Node) -> Outputs {
    n.lower(|g, [x, dims], []| g.broadcast(x, &g.shape(x).broadcast(&Shape::new(&g.sizes(dims, "size")?)?)?))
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
    let (axis, count) = (n.or("axis", 0)?, n.proto.output.len());
    n.only("num_outputs", count)?;
    let even = if n.opset < 18 { Parts::Equal(count) } else { Parts::Chunks(count) };
    n.add(Layer::lowering("Split", count, move |g, inputs| {
        let parts = match inputs.get(1).copied().flatten().map(|sizes| g.list(sizes)).transpose()? {
            Some(sizes) if !sizes.is_empty() => {
                ensure!(sizes.len() == count, "sizes {sizes:?} do not make {count} parts");
                Parts::Sizes(sizes)
            }
            _ => even.clone(),
        };
        g.node(Split { axis, parts }.into(), inputs[..1].to_vec(), &[])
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
        let (shape, target) = (g.shape(x), g.sizes(target, "size")?);
        let mut amounts = vec![[0; 2]; shape.rank()];
        for (axis, extent) in listed_axes(&shape, axes.as_deref(), target.len())?.into_iter().zip(target) {
            let growth = extent as i64 - shape[axis] as i64;
            amounts[axis] = [growth / 2, growth - growth / 2];
        }
        pad_or_crop(g, x, &amounts, PadMode::Constant, None)
    })
}

fn trilu(n: &mut Node) -> Outputs {
    let upper = n.or("upper", true)?;
    n.lower(move |g, [x], [k]| g.layer(Trilu { upper, diagonal: k.map_or(Ok(0), |k| g.int(k))? }, [x]))
}
