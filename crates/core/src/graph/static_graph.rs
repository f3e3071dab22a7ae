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
//!           arithmetic on symbolic shapes? ──yes──> its output becomes a list of extents (see `lists.rs`)
//!               │ no
//!           it becomes a node
//! ```
//!
//! A lowering's layers on 16-bit floats take a detour through `lowering/rounding.rs`. The methods that lowerings are
//! written with, such as `add` and `concat`, are in `lowering/helpers/`.

use std::collections::HashMap;
use std::sync::Arc;

use super::fold::fold;
use super::values::{Contents, StaticValue, Values};
use super::{Node, Origin, Supplied, ValueId};
use crate::backend::{Backend, Operand, Operation};
use crate::layer::Transpose;
use crate::lowering::Roundings;
use crate::symbolic::{Source, TermId, pin_everything};
use crate::{
    Constant, ConstantData, DataType, ElementType, Error, ErrorKind, Extent, Layer, Result, Shape,
    TensorInfo, ToShape, ensure,
};

/// How many values count as one node against [`StaticGraph::max_nodes`]. A layer that is folded adds only values.
const VALUES_PER_NODE: usize = 4;

/// The most elements of a tensor that is read as a list of settings, such as a shape or some axes.
const MAX_LIST_ELEMENTS: usize = 1 << 20;

/// Layers whose every type and shape is known: a [`Graph`](super::Graph), or a part of one, for one set of
/// input shapes, or for a whole [family](crate::symbolic) of them.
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
    pub(super) values: Values,
    /// The values that runs supply.
    pub(super) supplied: HashMap<SuppliedKey, ValueId>,
    /// Computes the layers whose inputs are all constants.
    folding_backend: Arc<dyn Backend>,
    /// Present while a lowering runs: see `lowering/rounding.rs`.
    pub(crate) roundings: Option<Roundings>,
}

/// What tells one supplied value from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SuppliedKey {
    dtype: DataType,
    rank: usize,
    /// The term and the present value of each extent of its shape, and then of its contents.
    extents: Vec<(TermId, i64)>,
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
            values: Values::default(),
            supplied: HashMap::new(),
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
        self.values.info(value)
    }

    /// A value's name in the model, if it has one.
    pub fn name(&self, value: ValueId) -> Option<&Arc<str>> {
        self.values.name(value)
    }

    /// Names a value, unless it has a name.
    pub fn set_name(&mut self, value: ValueId, name: &Arc<str>) {
        self.values.make_mut()[value.0].name.get_or_insert_with(|| name.clone());
    }

    /// The constant that a value is, if it is one.
    pub fn known(&self, value: ValueId) -> Option<&Constant> {
        if let Contents::Constant(constant) = self.contents_of(value) { Some(constant) } else { None }
    }

    /// Whether a value's [contents](Self::contents) can be had without a run.
    pub fn has_contents(&self, value: ValueId) -> bool {
        matches!(self.contents_of(value), Contents::Constant(_) | Contents::Supplied(_))
    }

    /// A value's contents, or [`Error::NotKnown`] if only a run can tell. This pins any extents among them.
    #[track_caller]
    pub fn contents(&self, value: ValueId) -> Result<ConstantData> {
        match self.contents_of(value) {
            Contents::Constant(constant) => constant.read(),
            Contents::Supplied(supplied) => supplied.pinned(self.info(value))?.read(),
            Contents::FromShapes | Contents::Unknown => Err(Error::NotKnown(value)),
        }
    }

    /// The [contents](Self::contents) of an integer or boolean tensor of at most 2²⁰ elements.
    #[track_caller]
    pub fn ints(&self, value: ValueId) -> Result<Vec<i64>> {
        let list = self.short_list(value)?;
        ensure!(!self.info(value).dtype().is_float(), "expected integers, found {}", self.info(value));
        list.view().to_i64s()
    }

    /// The [contents](Self::contents) of a tensor with one integer or boolean element.
    #[track_caller]
    pub fn int(&self, value: ValueId) -> Result<i64> {
        ensure!(self.info(value).is_single(), "expected a single value, found {}", self.info(value));
        Ok(self.ints(value)?[0])
    }

    /// The stored [contents](Self::contents) of a tensor of any type and at most 2²⁰ elements.
    #[track_caller]
    pub fn floats(&self, value: ValueId) -> Result<Vec<f64>> {
        Ok(self.short_list(value)?.view().to_f64s())
    }

    /// The contents of a tensor that holds settings, and so is small enough to widen and copy freely.
    #[track_caller]
    fn short_list(&self, value: ValueId) -> Result<ConstantData> {
        let info = self.info(value);
        if info.volume() > MAX_LIST_ELEMENTS {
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
        let value = self.value(info, Contents::Unknown);
        self.inputs.push(value);
        value
    }

    /// Adds a constant.
    pub fn constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        self.value(constant.info().clone(), Contents::Constant(constant))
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
        self.check_size()?;
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        // One that a lowering has made may have kept a shape, which would not change with the symbols.
        if matches!(&layer, Layer::Custom(custom) if self.roundings.is_some() && !custom.holds_no_shape()) {
            pin_everything();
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
    pub fn reshape(&mut self, x: ValueId, dims: &(impl ToShape + ?Sized)) -> Result<ValueId> {
        self.reshape_to(x, dims.to_shape()?)
    }

    /// The layer cannot say a symbolic shape, so its output's is set here.
    fn reshape_to(&mut self, x: ValueId, shape: Shape) -> Result<ValueId> {
        if *self.info(x).shape() == shape {
            return Ok(x);
        }
        self.check_size()?;
        let output = self.info(x).reshaped(&shape)?;
        let layer = Layer::Reshape(shape.extents().map(|extent| extent.present).collect());
        let y = self.add_inferred(layer.clone(), vec![Some(x)], vec![output])?[0];
        self.note_reshape(layer, x, y);
        Ok(y)
    }

    /// Adds a [`Transpose`] in NumPy's convention, unless it moves nothing.
    pub fn transpose(&mut self, x: ValueId, sources: &[usize]) -> Result<ValueId> {
        if sources.iter().copied().eq(0..self.info(x).rank()) {
            return Ok(x);
        }
        self.layer(Transpose::from_sources(sources), [x])
    }

    /// A node's outputs as constants, if all its inputs are. Unlike [`Self::node`], it also folds a `Dequantize`.
    pub fn folded(&mut self, node: &Node) -> Result<Option<Vec<ValueId>>> {
        let Some(constants) = self.constant_inputs(&node.inputs) else { return Ok(None) };
        let infos: Vec<_> = node.outputs.iter().map(|&output| self.info(output).clone()).collect();
        if !is_fixed(&node.layer, &infos) {
            return Ok(None);
        }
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
        self.add_inferred(layer, inputs, infos)
    }

    /// Adds a layer that has passed its shape rule: as constants, as a list or else as a node.
    fn add_inferred(
        &mut self,
        layer: Layer,
        inputs: Vec<Option<ValueId>>,
        infos: Vec<TensorInfo>,
    ) -> Result<Vec<ValueId>> {
        let contents = match self.constant_inputs(&inputs) {
            Some(_) if !layer.folds_at_once() => Contents::Unknown,
            Some(constants) if is_fixed(&layer, &infos) => return self.fold(layer, constants, infos),
            _ => match self.fold_lists(&layer, &inputs, &infos)? {
                Some(list) => return Ok(vec![list]),
                None if self.computes_from_shapes(&layer, &inputs, &infos) => Contents::FromShapes,
                None => Contents::Unknown,
            },
        };
        let outputs: Vec<_> = infos.into_iter().map(|info| self.value(info, contents.clone())).collect();
        self.nodes.push(Node { layer, inputs, outputs: outputs.clone(), origins: self.origins.clone() });
        Ok(outputs)
    }

    /// Whether a layer's results depend only on constants and open dimensions.
    fn computes_from_shapes(
        &self,
        layer: &Layer,
        inputs: &[Option<ValueId>],
        outputs: &[TensorInfo],
    ) -> bool {
        let extents = || outputs.iter().flat_map(|output| output.shape().extents()).chain(layer.extents());
        inputs.iter().flatten().all(|&input| self.follows_from_shapes(input))
            && extents().all(|extent| extent.source() != Some(Source::Contents))
    }

    /// A graph with this one's ports and limits, no nodes, and these values.
    pub(super) fn with_values(&self, values: Values) -> Self {
        Self {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            values,
            max_nodes: self.max_nodes,
            max_table_bytes: self.max_table_bytes,
            table_bytes: self.table_bytes,
            ..Self::new(self.folding_backend.clone())
        }
    }

    fn check_size(&self) -> Result<()> {
        Error::check_limit("nodes", self.nodes.len().max(self.values.len() / VALUES_PER_NODE), self.max_nodes)
    }

    pub(super) fn contents_of(&self, value: ValueId) -> &Contents {
        self.values.contents(value)
    }

    pub(super) fn folding_backend(&self) -> &Arc<dyn Backend> {
        &self.folding_backend
    }

    /// The value that runs supply in this way. Equal ones are one value, so that what reads them can be merged too.
    pub(crate) fn supplied(&mut self, info: TensorInfo, supplied: Supplied) -> ValueId {
        let extents = info.shape().extents().chain(supplied.extents().iter().copied());
        let extents = extents.map(|extent| (extent.term, extent.present)).collect();
        let key = SuppliedKey { dtype: info.dtype(), rank: info.rank(), extents };
        if let Some(&known) = self.supplied.get(&key) {
            return known;
        }
        let value = self.value(info, Contents::Supplied(supplied));
        self.supplied.insert(key, value);
        value
    }

    /// The inputs as constants, if all that are present are constants.
    fn constant_inputs(&self, inputs: &[Option<ValueId>]) -> Option<Vec<Option<Constant>>> {
        let all_known = inputs.iter().flatten().all(|&input| self.known(input).is_some());
        all_known.then(|| inputs.iter().map(|input| self.known((*input)?).cloned()).collect())
    }

    fn fold(
        &mut self,
        mut layer: Layer,
        inputs: Vec<Option<Constant>>,
        infos: Vec<TensorInfo>,
    ) -> Result<Vec<ValueId>> {
        layer.map_extents(Extent::settled)?;
        let infos = infos.into_iter().map(TensorInfo::pinned).collect();
        Ok(fold(&self.folding_backend, layer, inputs, infos)?
            .into_iter()
            .map(|folded| self.constant(folded))
            .collect())
    }

    fn value(&mut self, info: TensorInfo, contents: Contents) -> ValueId {
        self.values.push(StaticValue { info, contents, name: None })
    }
}

/// Whether a layer and the shapes of its outputs are the same for all members of the family.
fn is_fixed(layer: &Layer, outputs: &[TensorInfo]) -> bool {
    outputs.iter().all(|output| output.shape().is_fixed()) && layer.is_fixed()
}

fn single_output(outputs: Vec<ValueId>) -> Result<ValueId> {
    ensure!(outputs.len() == 1, "a layer with {} outputs must be added with `node`", outputs.len());
    Ok(outputs[0])
}
