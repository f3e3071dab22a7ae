//! A scale and a zero point among a node's inputs, and how they become a tensor's quantized type.
//!
//! They are nearly always constants. Then the import reads and checks them once ([`ImportedParams`]), and every plan
//! shares the result. Otherwise each lowering asks for their contents. [`BoundParams`] hides that difference.
//!
//! A file's scales may be zero or negative, and those of a type may not. So [`StatedQuantization`] *restates*
//! integers under positive scales, and *stores* results under the file's. With positive scales, each of those only
//! changes the type.

use inferrite_core::{
    Constant, DataType, ElementType, StatedQuantization, StaticGraph, ValueId, ensure, invalid,
};

use crate::node::{Lowered, OnnxNode};
use crate::{Error, Result};

/// The quantization parameters of one tensor, as far as the import can tell them.
#[derive(Default)]
pub struct ImportedParams {
    /// `None` unless they are constants. Their axis depends on the tensor's rank, so each lowering sets it.
    pub stated: Option<StatedQuantization>,
}

impl ImportedParams {
    /// Those of the input at `index`, which follow it.
    pub fn of_input(node: &OnnxNode, index: usize) -> Result<Self> {
        Self::read(node, index + 1, node.proto.input.get(index))
    }

    /// Those of the output, which are the inputs from `scale_index` on.
    pub fn of_output(node: &OnnxNode, scale_index: usize) -> Result<Self> {
        Self::read(node, scale_index, node.proto.output.first())
    }

    /// Reads the scale at `scale_index` and the zero point after it. An error names the tensor that they belong to.
    pub fn read(node: &OnnxNode, scale_index: usize, tensor_name: Option<&String>) -> Result<Self> {
        let zero_point = node.constant_input(scale_index + 1);
        let zero_point_is_computed = zero_point.is_none() && node.has_input(scale_index + 1);
        let scale = match node.constant_input(scale_index) {
            Some(scale) if !zero_point_is_computed => scale,
            _ => return Ok(Self::default()),
        };
        // Many nodes may share these constants, but each keeps a copy, which counts against the `nodes` limit.
        let count =
            scale.info().elements().max(zero_point.map_or(0, |zero_point| zero_point.info().elements()));
        node.importer.count_bytes(count * size_of::<f32>())?;
        let stated = read_constants(scale, zero_point).map_err(|error| in_tensor(tensor_name, error))?;
        Ok(Self { stated: Some(stated) })
    }

    /// For use in a lowering, whose values for the same two inputs are `scale` and `zero_point`.
    pub fn bind(&self, scale: ValueId, zero_point: impl Into<Option<ValueId>>) -> BoundParams<'_> {
        BoundParams { imported: self, scale, zero_point: zero_point.into() }
    }
}

/// The quantization parameters of one tensor, during a lowering.
#[derive(Clone, Copy)]
pub struct BoundParams<'a> {
    imported: &'a ImportedParams,
    pub scale: ValueId,
    pub zero_point: Option<ValueId>,
}

impl BoundParams<'_> {
    /// Whether they can be read without running a part of the model.
    pub fn are_known(self, graph: &StaticGraph) -> bool {
        [self.scale].into_iter().chain(self.zero_point).all(|value| graph.known(value).is_some())
    }

    /// Their contents, which run along `axis` if there are several. If only a run can tell them, asking cuts the
    /// plan into segments here.
    pub fn along(self, graph: &StaticGraph, axis: usize) -> Lowered<StatedQuantization> {
        if let Some(stated) = &self.imported.stated {
            return Ok(stated.along(axis));
        }
        let constant = |value| graph.known(value).ok_or(inferrite_core::Error::NotKnown(value));
        let stated = read_constants(constant(self.scale)?, self.zero_point.map(constant).transpose()?)?;
        Ok(stated.along(axis))
    }

    /// Gives plain integers the quantized type that they stand for.
    pub fn attach(self, graph: &mut StaticGraph, integers: ValueId, axis: usize) -> Lowered {
        self.along(graph, axis)?.restate(graph, integers)
    }

    /// The quantized type of a result with one scale. It is stored as its zero point is, or else as `default`.
    pub fn result_type(self, graph: &StaticGraph, default: DataType) -> Lowered<ElementType> {
        let dtype = self.zero_point.map_or(default, |zero_point| graph.dtype(zero_point));
        self.along(graph, 0)?.restated_type(dtype)
    }

    /// Turns a result of the [`result_type`](Self::result_type) into the plain integers that the node gives.
    pub fn detach(self, graph: &mut StaticGraph, result: ValueId) -> Lowered {
        self.along(graph, 0)?.store(graph, result)
    }
}

/// Pairs scales with zero points. A single one of either stands for all, and the zero point is 0 by default.
fn read_constants(scale: &Constant, zero_point: Option<&Constant>) -> Lowered<StatedQuantization> {
    ensure!(scale.info().dtype().is_float(), "scales must be floats, not {}", scale.info());
    let mut scales: Vec<_> = scale.read()?.view().to_f64s().into_iter().map(|scale| scale as f32).collect();
    let mut zero_points = zero_point.map_or(Ok(vec![0]), read_zero_points)?;
    if let [only] = zero_points[..] {
        zero_points.resize(scales.len(), only);
    } else if let [only] = scales[..] {
        scales.resize(zero_points.len(), only);
    }
    StatedQuantization::per_axis(0, &scales, &zero_points)
}

fn read_zero_points(constant: &Constant) -> Lowered<Vec<i32>> {
    ensure!(!constant.info().dtype().is_float(), "zero points must be integers, not {}", constant.info());
    let narrow =
        |number: i64| i32::try_from(number).map_err(|_| invalid!("zero point {number} is out of range"));
    constant.read()?.view().to_i64s()?.into_iter().map(narrow).collect()
}

/// Names the tensor whose quantization is at fault.
pub fn in_tensor(name: Option<&String>, error: inferrite_core::Error) -> Error {
    Error::from(error).within(format!("tensor {:?}", name.map_or("", String::as_str)))
}
