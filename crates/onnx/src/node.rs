//! One node on its way into the graph: all that an operator's import function sees.
//!
//! Such a function reads the node's attributes (`attributes.rs`), and then says what the node computes, usually in
//! one of two ways:
//!
//! - [`OnnxNode::layer`], if one layer does it whatever the shapes are.
//! - [`OnnxNode::lower`], with a closure that adds layers once the shapes are known. It runs for each
//!   [family of shapes](inferrite_core::symbolic).

use inferrite_core::{Constant, Graph, GraphBuilder, Layer, StaticGraph, Tensor, ValueId, ensure};

use crate::attributes::NamedAttribute;
use crate::import::{Importer, Scope, WeightUses};
use crate::{Result, proto};

/// What an import function gives: a value for each of the node's outputs.
pub type Outputs = Result<Vec<ValueId>>;

/// What a lowering gives. It runs in the runtime, so its errors are core's.
pub type Lowered<T = ValueId> = inferrite_core::Result<T>;

/// A node of the file, with its inputs resolved, and the graph that it is being added to.
pub struct OnnxNode<'a> {
    /// The operator's name, which its lowering takes too.
    pub op_type: &'static str,
    /// The version of the standard operator set that applies.
    pub opset: i64,
    /// What the next layer will read. An operator of several stages replaces these between them.
    pub inputs: Vec<Option<ValueId>>,
    /// The attributes that the import function has not read. Any that it leaves are an error.
    pub unread_attributes: Vec<NamedAttribute<'a>>,
    pub proto: &'a proto::Node,
    pub builder: &'a mut GraphBuilder,
    pub scope: &'a Scope<'a>,
    pub weight_uses: &'a WeightUses<'a>,
    pub importer: &'a Importer<'a>,
}

/// What a closure for [`OnnxNode::lower`] may return: one value, or an array of them. The graph must be told the
/// number of outputs long before the closure runs, so its type says how many.
pub trait LoweredValues {
    const COUNT: usize;

    fn into_vec(self) -> Vec<ValueId>;
}

impl LoweredValues for ValueId {
    const COUNT: usize = 1;

    fn into_vec(self) -> Vec<ValueId> {
        vec![self]
    }
}

impl<const N: usize> LoweredValues for [ValueId; N] {
    const COUNT: usize = N;

    fn into_vec(self) -> Vec<ValueId> {
        self.into()
    }
}

impl OnnxNode<'_> {
    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.input(index).is_some()
    }

    /// An input's contents, if it is an initializer or comes from a `Constant` node.
    pub fn constant_input(&self, index: usize) -> Option<&Constant> {
        self.builder.graph().constant(self.input(index)?)
    }

    /// The width of an input's integers, if they are narrower than a byte. Its type is then `u8` or `i8`.
    pub fn input_bits(&self, index: usize) -> Option<usize> {
        self.scope.narrow.bits(self.input(index)?)
    }

    /// Whether the model names an output. Nothing can read the others, so a lowering may give any value for them.
    pub fn wants_output(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Checks that there are `required` inputs, then at most `optional` more.
    pub fn expect_inputs(&self, required: usize, optional: usize) -> Result<()> {
        let given = self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let most = required + optional;
        ensure!(given <= most, "takes at most {most} inputs, but has {given}");
        for index in 0..required {
            ensure!(self.has_input(index), "input {index} is missing");
        }
        Ok(())
    }

    /// The inputs of an operator that takes one or more, none of which is optional.
    pub fn variadic_inputs(&self) -> Result<Vec<ValueId>> {
        self.expect_inputs(self.inputs.len().max(1), 0)?;
        Ok(self.inputs.iter().flatten().copied().collect())
    }

    /// Makes a constant the input at `index`. So a setting that was an attribute in early opsets reaches the
    /// lowering in the same way as in later ones.
    pub fn supply_input(&mut self, index: usize, tensor: Tensor) -> Result<()> {
        ensure!(!self.has_input(index), "input {index} is not taken in opset {}", self.opset);
        self.inputs.resize(self.inputs.len().max(index + 1), None);
        self.inputs[index] = Some(self.builder.constant(tensor));
        Ok(())
    }

    /// [Supplies](Self::supply_input) an attribute that is a list of integers, if the node has it.
    pub fn move_attr_to_input(&mut self, name: &str, index: usize) -> Result<()> {
        match self.attr::<Vec<i64>>(name)? {
            Some(values) => self.supply_input(index, Tensor::from_slice(&[values.len()], &values)?),
            None => Ok(()),
        }
    }

    /// Imports graph attributes, and gives the values that they capture from around them. Each graph takes its own
    /// inputs, and then all of those.
    pub fn subgraphs<const N: usize>(&mut self, names: [&str; N]) -> Result<([Graph; N], Vec<ValueId>)> {
        let protos: Vec<_> = names.iter().map(|name| self.required_attr(name)).collect::<Result<_>>()?;
        let (mut graphs, captures) = self.importer.import_subgraphs(&protos, self.builder, self.scope)?;
        Ok((std::array::from_fn(|index| std::mem::take(&mut graphs[index])), captures))
    }

    /// Adds the node as one layer, which takes exactly `input_count` inputs.
    pub fn layer(&mut self, input_count: usize, layer: impl Into<Layer>) -> Outputs {
        self.expect_inputs(input_count, 0)?;
        self.add_layer(layer.into())
    }

    /// Adds the node as a lowering with `N` required inputs and `M` optional ones after them.
    ///
    /// The closure's patterns give both numbers: `node.lower(|graph, [x, weights], [bias]| ...)`.
    pub fn lower<const N: usize, const M: usize, V: LoweredValues>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, [ValueId; N], [Option<ValueId>; M]) -> Lowered<V> + Send + Sync + 'static,
    ) -> Outputs {
        self.expect_inputs(N, M)?;
        self.add_layer(Layer::lowering(self.op_type, V::COUNT, move |graph, inputs| {
            let (required, optional) = graph.unpack_inputs(inputs)?;
            lower(graph, required, optional).map(V::into_vec)
        }))
    }

    /// Like [`Self::lower`], for [variadic inputs](Self::variadic_inputs).
    pub fn lower_variadic<V: LoweredValues>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, Vec<ValueId>) -> Lowered<V> + Send + Sync + 'static,
    ) -> Outputs {
        self.variadic_inputs()?;
        self.add_layer(Layer::lowering(self.op_type, V::COUNT, move |graph, inputs| {
            lower(graph, inputs.iter().flatten().copied().collect()).map(V::into_vec)
        }))
    }

    /// Adds a layer on the node's inputs, which the caller has checked.
    pub fn add_layer(&mut self, layer: Layer) -> Outputs {
        Ok(self.builder.node(layer, self.inputs.iter().copied()))
    }
}
