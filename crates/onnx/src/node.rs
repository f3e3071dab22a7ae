//! One node on its way into the graph: all that an operator's import function sees.

use std::ops::{Deref, DerefMut};

use inferrite_core::{Constant, Graph, GraphBuilder, Layer, StaticGraph, Tensor, ValueId, ensure};

use crate::attributes::Attributes;
use crate::import::{Importer, Scope};
use crate::{Result, proto};

/// The values of a node's outputs.
pub type Outputs = Result<Vec<ValueId>>;

/// What a lowering gives.
pub type Lowered<T = ValueId> = inferrite_core::Result<T>;

/// A node, which reads as its [`Attributes`].
pub struct Node<'a> {
    pub op: &'static str,
    /// The version of the standard operator set that applies.
    pub opset: i64,
    pub inputs: Vec<Option<ValueId>>,
    pub attributes: Attributes<'a>,
    pub proto: &'a proto::Node,
    pub builder: &'a mut GraphBuilder,
    pub scope: &'a Scope<'a>,
    pub importer: &'a Importer<'a>,
}

impl<'a> Deref for Node<'a> {
    type Target = Attributes<'a>;

    fn deref(&self) -> &Self::Target {
        &self.attributes
    }
}

impl DerefMut for Node<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.attributes
    }
}

/// One value, or a fixed number of them.
pub trait Values {
    const COUNT: usize;

    fn into_vec(self) -> Vec<ValueId>;
}

impl Values for ValueId {
    const COUNT: usize = 1;

    fn into_vec(self) -> Vec<ValueId> {
        vec![self]
    }
}

impl<const N: usize> Values for [ValueId; N] {
    const COUNT: usize = N;

    fn into_vec(self) -> Vec<ValueId> {
        self.into()
    }
}

impl Node<'_> {
    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    /// An input's contents, if the model stores them.
    pub fn stored(&self, index: usize) -> Option<&Constant> {
        self.builder.graph().constant(self.input(index)?)
    }

    /// Whether the model names an output. A lowering need not compute the others.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// Checks that there are `required` inputs, then at most `optional` more.
    pub fn expect_inputs(&self, required: usize, optional: usize) -> Result<()> {
        let given = self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let most = required + optional;
        ensure!(given <= most, "takes at most {most} inputs, but has {given}");
        for index in 0..required {
            ensure!(self.input(index).is_some(), "input {index} is missing");
        }
        Ok(())
    }

    /// The inputs of an operator that takes one or more.
    pub fn variadic(&self) -> Result<Vec<ValueId>> {
        self.expect_inputs(self.inputs.len().max(1), 0)?;
        Ok(self.inputs.iter().flatten().copied().collect())
    }

    /// Makes a constant the input at `index`, for a setting that was an attribute in early opsets.
    pub fn supply(&mut self, index: usize, tensor: Tensor) -> Result<()> {
        ensure!(self.input(index).is_none(), "input {index} is not taken in opset {}", self.opset);
        self.inputs.resize(self.inputs.len().max(index + 1), None);
        self.inputs[index] = Some(self.builder.constant(tensor));
        Ok(())
    }

    /// [Supplies](Self::supply) a list of integers that became an input in opset `since`.
    pub fn became_input(&mut self, since: i64, name: &str, index: usize) -> Result<()> {
        if self.opset < since
            && let Some(values) = self.get::<Vec<i64>>(name)?
        {
            self.supply(index, Tensor::from_slice(&[values.len()], &values)?)?;
        }
        Ok(())
    }

    /// Imports graph attributes. Each takes its own inputs, then the returned captures.
    pub fn subgraphs<const N: usize>(&mut self, names: [&str; N]) -> Result<([Graph; N], Vec<ValueId>)> {
        let graphs: Vec<_> = names.iter().map(|name| self.required(name)).collect::<Result<_>>()?;
        let (mut graphs, captures) = self.importer.subgraphs(&graphs, self.builder, self.scope)?;
        Ok((std::array::from_fn(|index| std::mem::take(&mut graphs[index])), captures))
    }

    /// The node is one layer, which takes its `count` inputs.
    pub fn layer(&mut self, count: usize, layer: impl Into<Layer>) -> Outputs {
        self.expect_inputs(count, 0)?;
        self.add(layer.into())
    }

    /// The node becomes layers once the shapes of its `N` required and `M` optional inputs are known.
    pub fn lower<const N: usize, const M: usize, V: Values>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, [ValueId; N], [Option<ValueId>; M]) -> Lowered<V> + Send + Sync + 'static,
    ) -> Outputs {
        self.expect_inputs(N, M)?;
        self.add(Layer::lowering(self.op, V::COUNT, move |g, inputs| {
            let optional = std::array::from_fn(|index| inputs.get(N + index).copied().flatten());
            lower(g, g.required(inputs)?, optional).map(V::into_vec)
        }))
    }

    /// Like [`Self::lower`], for any number of inputs.
    pub fn lower_variadic(
        &mut self,
        lower: impl Fn(&mut StaticGraph, Vec<ValueId>) -> Lowered + Send + Sync + 'static,
    ) -> Outputs {
        self.expect_inputs(self.inputs.len().max(1), 0)?;
        self.add(Layer::lowering(self.op, 1, move |g, inputs| {
            Ok(vec![lower(g, inputs.iter().flatten().copied().collect())?])
        }))
    }

    /// Adds a layer on the node's inputs, which the caller has checked.
    pub fn add(&mut self, layer: Layer) -> Outputs {
        Ok(self.builder.node(layer, self.inputs.iter().copied()))
    }
}
