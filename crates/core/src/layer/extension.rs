//! The two ways to add an operator without adding a [`Layer`] variant: a [`Lowering`], which is written in terms of
//! other layers, and a [`CustomLayer`], which brings its own arithmetic.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Layer;
use crate::{ElementType, Result, StaticGraph, TensorInfo, TensorMut, TensorView, ValueId};

/// An operator that is written in terms of other layers, once the shapes of its inputs are known.
///
/// This is how a graph says anything that depends on ranks, extents or the contents of a tensor: an axis that
/// counts from the end, a shape given as an input. It runs once for each
/// [family of shapes](crate::symbolic), which is a single shape if it reads open dimensions as `usize`.
///
/// Its layers may be written on `f16` or `bf16` values: the graph keeps what passes between them in `f32`, so that
/// only the operator's results are rounded.
pub trait Lowering: fmt::Debug + Send + Sync + 'static {
    /// The operator's name, for people.
    fn name(&self) -> &str;

    /// How many values [`Self::lower`] returns.
    fn output_count(&self) -> usize {
        1
    }

    /// Adds the layers that compute the outputs, and returns those.
    ///
    /// It may ask for the contents of its `inputs` with [`StaticGraph::contents`]. If only a run can tell,
    /// it must pass the error on: it is then called again when the answer is known.
    fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> Result<Vec<ValueId>>;

    /// [`Self::lower`], for an operator that can itself produce the types `declared` for its outputs. An output
    /// of another type is converted afterwards.
    fn lower_as(
        &self,
        graph: &mut StaticGraph,
        inputs: &[Option<ValueId>],
        _declared: &[Option<&ElementType>],
    ) -> Result<Vec<ValueId>> {
        self.lower(graph, inputs)
    }
}

impl<L: Lowering> From<L> for Layer {
    fn from(lowering: L) -> Self {
        Self::Lowering(Arc::new(lowering))
    }
}

impl Layer {
    /// A [`Lowering`] from a closure.
    pub fn lowering<F>(name: &'static str, output_count: usize, lower: F) -> Self
    where
        F: Fn(&mut StaticGraph, &[Option<ValueId>]) -> Result<Vec<ValueId>> + Send + Sync + 'static,
    {
        Closure { name, output_count, lower }.into()
    }
}

struct Closure<F> {
    name: &'static str,
    output_count: usize,
    lower: F,
}

impl<F> Lowering for Closure<F>
where
    F: Fn(&mut StaticGraph, &[Option<ValueId>]) -> Result<Vec<ValueId>> + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        self.name
    }

    fn output_count(&self) -> usize {
        self.output_count
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> Result<Vec<ValueId>> {
        (self.lower)(graph, inputs)
    }
}

impl<F> fmt::Debug for Closure<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// An operator with its own shape rule and arithmetic.
///
/// The CPU backends run it through [`Self::run`]. Another backend can recognise it by downcasting.
pub trait CustomLayer: Any + fmt::Debug + Send + Sync {
    /// The operator's name, for people.
    fn name(&self) -> &str;

    /// How many tensors it produces.
    fn output_count(&self) -> usize {
        1
    }

    /// Whether it has kept no [`Shape`](crate::Shape) or [`Extent`](crate::Extent) from the lowering that made it.
    /// Only then does it serve other shapes than those that it was made for.
    fn holds_no_shape(&self) -> bool {
        false
    }

    /// Validates the inputs and gives the outputs.
    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>>;

    /// Writes every element of the outputs.
    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> Result<()>;
}
