//! One operator of a file, and the ways to turn it into layers.

use std::rc::Rc;

use inferrite_core::layer::UnaryOp;
use inferrite_core::{ElementType, Layer, StaticGraph, ValueId, invalid};

use crate::Result;
use crate::declaration::Declaration;
use crate::schema::{Activation, OperatorRef, SubgraphRef};
use crate::scope::{Operand, Scope};

/// What converting an operator gives: a value for each of its outputs.
pub type Outputs = Result<Vec<ValueId>>;

/// What a lowering gives.
pub type Lowered<T = ValueId> = inferrite_core::Result<T>;

pub struct Op<'s, 'a> {
    pub scope: &'s mut Scope<'a>,
    pub subgraph: SubgraphRef<'a>,
    pub raw: OperatorRef<'a>,
    /// The name that its lowering goes by.
    pub name: &'static str,
    pub inputs: Vec<Option<ValueId>>,
    /// What the file says about each input.
    pub operands: Vec<Option<Rc<Declaration<'a>>>>,
    /// What the file says about each output.
    pub results: Vec<Rc<Declaration<'a>>>,
    /// New values for inputs that are variable tensors.
    pub updates: Vec<(usize, ValueId)>,
}

/// A table without fields, in which every option has its default.
pub const NO_OPTIONS: &[u8] = &[8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0];

/// An operator's options, which must be one of the given variants or absent.
macro_rules! options {
    ($op:expr, $($variant:ident)|+) => {
        match $op.raw.options()? {
            $(Some($crate::schema::BuiltinOptionsRef::$variant(options)) => options,)+
            None => planus::ReadAsRoot::read_as_root($crate::op::NO_OPTIONS)?,
            Some(_) => return Err(inferrite_core::invalid!("its options are another operator's").into()),
        }
    };
}
pub(crate) use options;

impl<'s, 'a> Op<'s, 'a> {
    pub fn new(
        scope: &'s mut Scope<'a>,
        subgraph: SubgraphRef<'a>,
        raw: OperatorRef<'a>,
        operands: Vec<Option<Operand<'a>>>,
        results: Vec<Rc<Declaration<'a>>>,
    ) -> Self {
        let (operands, inputs) = operands.into_iter().map(Option::unzip).unzip();
        Self { scope, subgraph, raw, name: "", inputs, operands, results, updates: Vec::new() }
    }

    pub fn input(&self, index: usize) -> Result<ValueId> {
        Ok(self.inputs.get(index).copied().flatten().ok_or_else(|| invalid!("input {index} is missing"))?)
    }

    /// Every input, none of which may be absent.
    pub fn all_inputs(&self) -> Outputs {
        (0..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    pub fn operand(&self, index: usize) -> Result<Rc<Declaration<'a>>> {
        Ok(self.operands.get(index).cloned().flatten().ok_or_else(|| invalid!("input {index} is missing"))?)
    }

    pub fn result(&self) -> Result<Rc<Declaration<'a>>> {
        Ok(self.results.first().ok_or_else(|| invalid!("it has no output"))?.clone())
    }

    /// The type of the first output.
    pub fn output_type(&self) -> Result<ElementType> {
        Ok(self.result()?.element())
    }

    /// The operator as one layer on all its inputs. Real results are converted to the outputs' types.
    pub fn layer(&mut self, layer: impl Into<Layer>) -> Outputs {
        let builder = &mut self.scope.builder;
        let outputs = builder.node(layer, self.inputs.iter().copied());
        outputs.iter().zip(&self.results).for_each(|(&y, tensor)| builder.declare_type(y, tensor.element()));
        Ok(outputs)
    }

    /// The operator as a function of its first `N` inputs and their shapes. See [`Self::lower_all`].
    pub fn lower<const N: usize>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, [ValueId; N]) -> Lowered + Send + Sync + 'static,
    ) -> Outputs {
        self.lower_all(1, move |graph, inputs| Ok(vec![lower(graph, graph.required(inputs)?)?]))
    }

    /// The operator as a lowering with `count` outputs, which are then [retyped] as the file declares.
    pub fn lower_all(
        &mut self,
        count: usize,
        lower: impl Fn(&mut StaticGraph, &[Option<ValueId>]) -> Lowered<Vec<ValueId>> + Send + Sync + 'static,
    ) -> Outputs {
        let types: Vec<_> = self.results.iter().map(|tensor| tensor.element()).collect();
        let layer = Layer::lowering(self.name, count, move |graph, inputs| {
            let mut outputs = lower(graph, inputs)?;
            for (output, element) in outputs.iter_mut().zip(&types) {
                *output = retyped(graph, *output, element)?;
            }
            Ok(outputs)
        });
        Ok(self.scope.builder.node(layer, self.inputs.iter().copied()))
    }

    /// Follows the operator's output with its fused activation, on the same grid.
    pub fn activate(&mut self, outputs: Vec<ValueId>, activation: Activation) -> Outputs {
        let Some(function) = function(activation)? else { return Ok(outputs) };
        Ok(outputs.into_iter().map(|y| self.scope.builder.layer(function, [y])).collect())
    }
}

pub fn function(activation: Activation) -> Result<Option<UnaryOp>> {
    Ok(match activation {
        Activation::None => None,
        Activation::Relu => Some(UnaryOp::RELU),
        Activation::ReluN1To1 => Some(UnaryOp::Clamp { min: -1.0, max: 1.0 }),
        Activation::Relu6 => Some(UnaryOp::RELU6),
        Activation::Tanh => Some(UnaryOp::Tanh),
        Activation::SignBit => Err(inferrite_core::unsupported!("the activation SIGN_BIT is not supported"))?,
    })
}

/// Gives `x` another type. Stored values stay as they are if they can: operators that only move elements
/// copy them, whatever scale the file gives to their output.
pub fn retyped(graph: &mut StaticGraph, x: ValueId, to: &ElementType) -> Lowered {
    let from = graph.info(x).element();
    if from != to && from.dtype == to.dtype {
        return graph.layer(Layer::Reinterpret(to.clone()), [x]);
    }
    graph.convert(x, to)
}

/// Brings `x` onto the grid of `to`, if both have one.
pub fn requantized(graph: &mut StaticGraph, x: ValueId, to: &ElementType) -> Lowered {
    match graph.info(x).is_quantized() && to.quantization.is_some() {
        true => graph.convert(x, to),
        false => retyped(graph, x, to),
    }
}

/// The stored values of `x`, without their quantization.
pub fn plain(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    retyped(graph, x, &graph.info(x).dtype().into())
}
