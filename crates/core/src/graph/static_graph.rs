//! The graph that plans are made from: every type and shape in it is known.
//!
//! The runtime makes one by adding a [`Graph`](super::Graph)'s layers to it, in order, for one set of input shapes.
//! [`StaticGraph::node`] does the work:
//!
//! ```text
//! layer ──> a lowering? ──yes──> it adds other layers, each of which comes through here
//!               │ no
//!           its shape rule gives the types and shapes of its outputs
//!               │
//!           only constant inputs? ──yes──> its outputs become constants (see `fold.rs`)
//!               │ no
//!           it becomes a node
//! ```
//!
//! A lowering's layers on 16-bit floats take a detour through `lowering/rounding.rs`. The methods that lowerings are
//! written with, such as `add` and `concat`, are in `lowering/helpers/`.

use std::ops::Range;
use std::sync::Arc;

use super::fold::fold;
use super::{Node, Origin, ValueId};
use crate::backend::{Backend, Operand, Operation};
use crate::layer::{SliceAxis, Transpose};
use crate::lowering::Roundings;
use crate::{
    Constant, ConstantData, DataType, ElementType, Error, ErrorKind, Layer, Result, TensorInfo, ensure,
};

/// How many values count as one node against [`StaticGraph::max_nodes`]. A layer that is folded adds only values.
const VALUES_PER_NODE: usize = 4;

/// The most elements of a tensor that is read as a list of settings, such as a shape or some axes.
const MAX_LIST_ELEMENTS: usize = 1 << 20;

/// Layers whose every type and shape is known: a [`Graph`](super::Graph), or a part of one, for one set of
/// input shapes.
///
/// Adding a layer validates it, expands it if it is a [`Lowering`](crate::layer::Lowering), and folds it if its
/// inputs are constants. Methods panic if given a [`ValueId`] of another graph.
#[derive(Clone)]
pub struct StaticGraph {
    /// The layers, in an order in which they can run.
    pub nodes: Vec<Node>,
    /// The values that must be provided.
    pub inputs: Vec<ValueId>,
    /// The values that must be computed. One may repeat, or be an input or a constant.
    pub outputs: Vec<ValueId>,
    /// The model's layers that are being expanded. Each node that is added gets these as its [`Node::origins`].
    pub origins: Vec<Arc<Origin>>,
    /// Adding a layer fails beyond this many nodes, or four times as many values, which stops a lowering that
    /// unrolls too far. There is no limit at first.
    pub max_nodes: usize,
    /// The most bytes that the graph's [tables](Self::computed) may take together. There is no limit at first.
    pub max_table_bytes: usize,
    /// What those tables take so far.
    table_bytes: usize,
    values: Vec<StaticValue>,
    /// Computes the layers whose inputs are all constants.
    folding_backend: Arc<dyn Backend>,
    /// Present while a lowering runs: see `lowering/rounding.rs`.
    pub(crate) roundings: Option<Roundings>,
}

#[derive(Clone)]
struct StaticValue {
    info: TensorInfo,
    constant: Option<Constant>,
    name: Option<Arc<str>>,
}

impl StaticGraph {
    /// An empty graph that folds constants on `folding_backend`, which is usually the reference backend.
    pub fn new(folding_backend: Arc<dyn Backend>) -> Self {
        Self {
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            origins: Vec::new(),
            max_nodes: usize::MAX,
            max_table_bytes: usize::MAX,
            table_bytes: 0,
            values: Vec::new(),
            folding_backend,
            roundings: None,
        }
    }

    /// One more than the greatest [`ValueId`].
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A value's type and shape.
    pub fn info(&self, value: ValueId) -> &TensorInfo {
        &self.values[value.0].info
    }

    /// A value's name in the model, if it has one.
    pub fn name(&self, value: ValueId) -> Option<&Arc<str>> {
        self.values[value.0].name.as_ref()
    }

    /// Names a value, unless it has a name.
    pub fn set_name(&mut self, value: ValueId, name: &Arc<str>) {
        self.values[value.0].name.get_or_insert_with(|| name.clone());
    }

    /// The constant that a value is, if it is one.
    pub fn known(&self, value: ValueId) -> Option<&Constant> {
        self.values[value.0].constant.as_ref()
    }

    /// A value's contents, or [`Error::NotKnown`] if only a run can tell.
    pub fn contents(&self, value: ValueId) -> Result<ConstantData> {
        self.known(value).ok_or(Error::NotKnown(value))?.read()
    }

    /// The [contents](Self::contents) of an integer or boolean tensor of at most 2²⁰ elements.
    pub fn ints(&self, value: ValueId) -> Result<Vec<i64>> {
        let list = self.short_list(value)?;
        ensure!(!self.info(value).dtype().is_float(), "expected integers, found {}", self.info(value));
        list.view().to_i64s()
    }

    /// The [contents](Self::contents) of a tensor with one integer or boolean element.
    pub fn int(&self, value: ValueId) -> Result<i64> {
        ensure!(self.info(value).elements() == 1, "expected a single value, found {}", self.info(value));
        Ok(self.ints(value)?[0])
    }

    /// The stored [contents](Self::contents) of a tensor of any type and at most 2²⁰ elements.
    pub fn floats(&self, value: ValueId) -> Result<Vec<f64>> {
        Ok(self.short_list(value)?.view().to_f64s())
    }

    /// The contents of a tensor that holds settings, and so is small enough to widen and copy freely.
    fn short_list(&self, value: ValueId) -> Result<ConstantData> {
        let info = self.info(value);
        if info.elements() > MAX_LIST_ELEMENTS {
            return Err(Error::new(ErrorKind::Limit, format!("expected a short list, found {info}")));
        }
        self.contents(value)
    }

    /// The first `N` of a lowering's inputs, or an error if one is absent.
    pub fn required<const N: usize>(&self, inputs: &[Option<ValueId>]) -> Result<[ValueId; N]> {
        let mut found = [ValueId(0); N];
        for (index, slot) in found.iter_mut().enumerate() {
            *slot = inputs.get(index).copied().flatten().ok_or_else(|| Error::missing_input(index))?;
        }
        Ok(found)
    }

    /// A node as backends see it.
    pub fn operation<'a>(&'a self, node: &'a Node) -> Operation<'a> {
        let operand = |id: ValueId| Operand { id, info: self.info(id), constant: self.known(id) };
        Operation {
            layer: &node.layer,
            inputs: node.inputs.iter().map(|input| input.map(operand)).collect(),
            outputs: node.outputs.iter().copied().map(operand).collect(),
        }
    }

    /// Adds an input.
    pub fn input(&mut self, info: TensorInfo) -> ValueId {
        let value = self.value(info, None);
        self.inputs.push(value);
        value
    }

    /// Adds a constant.
    pub fn constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        self.value(constant.info().clone(), Some(constant))
    }

    /// Adds a table: a constant that holds `at(i)` at each row-major position `i`, such as a window function.
    ///
    /// A model may choose its size, so it counts against [`Self::max_table_bytes`].
    pub fn computed(&mut self, info: TensorInfo, at: impl FnMut(usize) -> f64) -> Result<ValueId> {
        self.table_bytes = self.table_bytes.saturating_add(info.byte_len());
        Error::check_limit("memory", self.table_bytes, self.max_table_bytes)?;
        self.numbers(info, at)
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&mut self, dtype: DataType, value: f64) -> Result<ValueId> {
        self.numbers(TensorInfo::new(dtype, &[])?, |_| value)
    }

    /// Adds a layer with one output. Inputs are [`ValueId`]s, or `Option`s of them where some are absent.
    pub fn layer(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Result<ValueId> {
        single_output(self.node(layer.into(), inputs.into_iter().map(Into::into).collect(), &[])?)
    }

    /// Adds a layer whose one output has the given type.
    pub fn layer_as(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
        element: &ElementType,
    ) -> Result<ValueId> {
        single_output(self.node(
            layer.into(),
            inputs.into_iter().map(Into::into).collect(),
            &[Some(element)],
        )?)
    }

    /// Adds a layer. Each output has the type `declared` for it, if any: the layer produces that itself if it
    /// [can](Layer::can_produce), and is followed by a [conversion](Self::convert) if not.
    pub fn node(
        &mut self,
        layer: Layer,
        mut inputs: Vec<Option<ValueId>>,
        declared: &[Option<&ElementType>],
    ) -> Result<Vec<ValueId>> {
        layer.check_output_count()?;
        let size = self.nodes.len().max(self.values.len() / VALUES_PER_NODE);
        Error::check_limit("nodes", size, self.max_nodes)?;
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        let mut outputs = if let Layer::Lowering(lowering) = &layer {
            self.within_operator(|graph| lowering.lower_as(graph, &inputs, declared))?
        } else if self.tracks_rounding_of(&layer, &inputs) {
            self.add_tracking_rounding(layer, inputs)?
        } else {
            self.push_or_fold(layer, inputs, declared.first().copied().flatten())?
        };
        for (output, element) in outputs.iter_mut().zip(declared) {
            if let Some(element) = element {
                *output = self.convert(*output, element)?;
            }
        }
        Ok(outputs)
    }

    /// Adds whichever of `Quantize`, `Dequantize` and `Cast` gives `x` this type, if it has another.
    pub fn convert(&mut self, x: ValueId, to: &ElementType) -> Result<ValueId> {
        let layer = match self.info(x) {
            from if from.element() == to => return Ok(x),
            _ if to.quantization.is_some() => Layer::Quantize(to.clone()),
            from if from.is_quantized() => Layer::Dequantize(to.dtype),
            _ => Layer::Cast(to.dtype),
        };
        self.layer(layer, [x])
    }

    /// Adds a [`Layer::Reshape`], unless `x` has these extents.
    pub fn reshape(&mut self, x: ValueId, dims: &[usize]) -> Result<ValueId> {
        if **self.info(x).shape() == *dims {
            return Ok(x);
        }
        self.layer(Layer::Reshape(dims.iter().map(|&dim| dim.try_into().unwrap_or(i64::MAX)).collect()), [x])
    }

    /// Adds a [`Transpose`] in NumPy's convention, unless it moves nothing.
    pub fn transpose(&mut self, x: ValueId, sources: &[usize]) -> Result<ValueId> {
        if sources.iter().copied().eq(0..self.info(x).rank()) {
            return Ok(x);
        }
        self.layer(Transpose::from_sources(sources), [x])
    }

    /// Adds a [`Layer::Slice`] that cuts one axis.
    pub fn slice(&mut self, x: ValueId, axis: usize, range: Range<usize>) -> Result<ValueId> {
        let shape = self.info(x).shape();
        shape.check_axis(axis)?;
        let mut axes: Vec<_> = shape.iter().map(|&dim| SliceAxis::range(0..dim)).collect();
        axes[axis] = SliceAxis::range(range);
        self.layer(Layer::Slice(axes), [x])
    }

    /// A node's outputs as constants, if all its inputs are. Unlike [`Self::node`], it also folds a `Dequantize`.
    pub fn folded(&mut self, node: &Node) -> Result<Option<Vec<ValueId>>> {
        let Some(constants) = self.constant_inputs(&node.inputs) else { return Ok(None) };
        let infos = node.outputs.iter().map(|&output| self.info(output).clone()).collect();
        self.fold(node.layer.clone(), constants, infos).map(Some)
    }

    /// Adds a layer that is not a lowering. Its first output has the `declared` type if the layer can produce that.
    fn push_or_fold(
        &mut self,
        layer: Layer,
        inputs: Vec<Option<ValueId>>,
        declared: Option<&ElementType>,
    ) -> Result<Vec<ValueId>> {
        let operands: Vec<_> = inputs.iter().map(|input| input.map(|value| self.info(value))).collect();
        let mut infos = layer.infer(&operands)?;
        if let (Some(info), Some(element)) = (infos.first_mut(), declared)
            && layer.can_produce(info, element)
        {
            *info = TensorInfo::new(element.clone(), info.shape())?;
        }
        layer.check_inferred(&infos)?;
        // Dequantized weights are not folded yet: rewrites look for them, to multiply by them in integers.
        let may_fold = !matches!(layer, Layer::Dequantize(_));
        match self.constant_inputs(&inputs) {
            Some(constants) if may_fold => self.fold(layer, constants, infos),
            _ => Ok(self.push(layer, inputs, infos)),
        }
    }

    /// The inputs as constants, if all that are present are constants.
    fn constant_inputs(&self, inputs: &[Option<ValueId>]) -> Option<Vec<Option<Constant>>> {
        let all_known = inputs.iter().flatten().all(|&input| self.known(input).is_some());
        all_known.then(|| inputs.iter().map(|input| self.known((*input)?).cloned()).collect())
    }

    fn fold(
        &mut self,
        layer: Layer,
        inputs: Vec<Option<Constant>>,
        infos: Vec<TensorInfo>,
    ) -> Result<Vec<ValueId>> {
        Ok(fold(&self.folding_backend, layer, inputs, infos)?
            .into_iter()
            .map(|folded| self.constant(folded))
            .collect())
    }

    fn push(&mut self, layer: Layer, inputs: Vec<Option<ValueId>>, infos: Vec<TensorInfo>) -> Vec<ValueId> {
        let outputs: Vec<_> = infos.into_iter().map(|info| self.value(info, None)).collect();
        self.nodes.push(Node { layer, inputs, outputs: outputs.clone(), origins: self.origins.clone() });
        outputs
    }

    fn value(&mut self, info: TensorInfo, constant: Option<Constant>) -> ValueId {
        self.values.push(StaticValue { info, constant, name: None });
        ValueId(self.values.len() - 1)
    }
}

fn single_output(outputs: Vec<ValueId>) -> Result<ValueId> {
    ensure!(outputs.len() == 1, "a layer with {} outputs must be added with `node`", outputs.len());
    Ok(outputs[0])
}
