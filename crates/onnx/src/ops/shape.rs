//! Operators that read or change a shape, or that repeat, join or reorder whole tensors.

use inferrite_core::layer::{SliceAxis, Transpose};
use inferrite_core::lowering::{ExpandDims, Flatten, Squeeze, Tile, Trilu};
use inferrite_core::{DataType, Extent, ensure, ensure_supported};

use super::Operator;
use super::common::{extent_list, int_list, optional_int_list, reverse_axes, shape_from};
use crate::node::{OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Concat", concat),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", size),
    ("Squeeze", squeeze),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Trilu", trilu),
    ("Unsqueeze", unsqueeze),
];

/// `x.shape[start:end]`. The graph does the arithmetic on it while planning.
fn shape(node: &mut OnnxNode) -> Outputs {
    let start = node.attr::<i64>("start")?.map(Extent::from);
    let end = node.attr::<i64>("end")?.map(Extent::from);
    node.lower(move |graph, [x], []| {
        let SliceAxis { start, len, .. } = SliceAxis::clamped(graph.rank(x), start, end, 1)?;
        let extents: Vec<_> = graph.shape(x).extents().skip(start.get()).take(len.get()).collect();
        graph.extent_list(DataType::I64, &[len], &extents)
    })
}

fn size(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| graph.extent_list(DataType::I64, &[], &[graph.info(x).volume()]))
}

/// A dimension of -1 takes what the others leave. One of 0 keeps the input's, unless the node has `allowzero`.
fn reshape(node: &mut OnnxNode) -> Outputs {
    ensure_supported!(!node.has_attr("shape"), "the shape as an attribute, before opset 5, is not supported");
    let allow_zero = node.attr_or("allowzero", false)?;
    node.lower(move |graph, [x, dims], []| {
        let shape = graph.shape(x);
        let mut dims = extent_list(graph, dims)?;
        for (axis, dim) in dims.iter_mut().enumerate() {
            if !allow_zero && *dim == 0 {
                ensure!(axis < shape.rank(), "shape {shape} has no axis {axis} to keep");
                *dim = shape.extent(axis);
            }
        }
        graph.reshape(x, &graph.info(x).shape_with_rest(&dims)?)
    })
}

fn flatten(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 1)?;
    node.layer(1, Flatten { axis })
}

/// An empty list of axes means the same as none: all that have size 1.
fn squeeze(node: &mut OnnxNode) -> Outputs {
    if node.opset < 13 {
        node.move_attr_to_input("axes", 1)?;
    }
    node.lower(|graph, [x], [axes]| {
        let axes = optional_int_list(graph, axes)?.filter(|axes| !axes.is_empty());
        graph.layer(Squeeze { axes }, [x])
    })
}

fn unsqueeze(node: &mut OnnxNode) -> Outputs {
    if node.opset < 13 {
        let axes = node.required_attr("axes")?;
        return node.layer(1, ExpandDims { axes });
    }
    node.lower(|graph, [x, axes], []| graph.layer(ExpandDims { axes: int_list(graph, axes)? }, [x]))
}

fn transpose(node: &mut OnnxNode) -> Outputs {
    match node.attr("perm")? {
        Some(sources) => node.layer(1, Transpose { sources }),
        None => node.lower(|graph, [x], []| reverse_axes(graph, x)),
    }
}

/// The input and the shape broadcast against each other, so a 1 in the shape keeps the input's dimension.
fn expand(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, dims], []| {
        let shape = graph.shape(x).broadcast(&shape_from(graph, dims)?)?;
        graph.broadcast(x, &shape)
    })
}

fn tile(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x, repeats], []| {
        let repeats = extent_list(graph, repeats)?;
        graph.layer(Tile { repeats }, [x])
    })
}

fn concat(node: &mut OnnxNode) -> Outputs {
    let axis = node.required_attr("axis")?;
    node.lower_variadic(move |graph, mut parts| {
        // Exporters join empty placeholders whose other dimensions do not match.
        if parts.iter().any(|&part| !graph.info(part).is_empty()) {
            parts.retain(|&part| !graph.info(part).is_empty());
        }
        let axis = graph.shape(parts[0]).axis(axis)?;
        graph.concat(&parts, axis)
    })
}

fn trilu(node: &mut OnnxNode) -> Outputs {
    let upper = node.attr_or("upper", true)?;
    node.lower(move |graph, [x], [diagonal]| {
        let diagonal = diagonal.map_or(Ok(Extent::ZERO), |diagonal| graph.extent(diagonal))?;
        graph.layer(Trilu { upper, diagonal }, [x])
    })
}
