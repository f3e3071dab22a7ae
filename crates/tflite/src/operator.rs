//! One operator of a file, and the ways to add layers for it.
//!
//! Each function in `ops` gets a [`FileOperator`], reads its options with [`builtin_options!`], and returns a
//! value for each of its outputs. Most need one call:
//!
//! | Method | For an operator that |
//! |---|---|
//! | [`layer`](FileOperator::layer) | Is one layer, whatever its inputs' shapes |
//! | [`lower`](FileOperator::lower) | Needs its inputs' shapes or contents to choose its layers |
//! | [`lower_with_optional`](FileOperator::lower_with_optional) | Also has optional inputs |
//! | [`lower_many`](FileOperator::lower_many) | Has several outputs, or any number of inputs |
//!
//! The closure that a `lower` method takes is not called while the file is read, but for each plan. So it can
//! capture options and types, but nothing that borrows the file.

use std::rc::Rc;

use inferrite_core::layer::UnaryOp;
use inferrite_core::{ElementType, GraphBuilder, Layer, StaticGraph, ValueId, invalid, unsupported};

use crate::file::ModelFile;
use crate::schema::{Activation, OperatorRef, SubgraphRef};
use crate::tensor::FileTensor;
use crate::translator::{BoundTensor, GraphTranslator};
use crate::{CoreResult, Result};

/// A function that adds the layers for one kind of operator, and gives a value for each of its outputs.
pub type TranslateFn = fn(&mut FileOperator) -> Result<Vec<ValueId>>;

/// An operator of the file, while it is being translated.
pub struct FileOperator<'t, 'a> {
    /// The graph that its layers go into.
    pub translator: &'t mut GraphTranslator<'a>,
    /// The subgraph that it belongs to.
    pub subgraph: SubgraphRef<'a>,
    /// Its table in the file.
    pub raw: OperatorRef<'a>,
    /// Its name in the table of operators, which its lowerings take too. `ops::translate` sets it.
    pub name: &'static str,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<BoundTensor<'a>>>,
    pub outputs: Vec<Rc<FileTensor<'a>>>,
    /// What it writes to those of its inputs that are variable tensors.
    pub variable_updates: Vec<VariableUpdate>,
}

/// The new contents of a variable tensor, which an operator overwrites in place.
pub struct VariableUpdate {
    /// The tensor's position among the operator's inputs.
    pub input: usize,
    pub value: ValueId,
}

/// A FlatBuffer whose root is a table without fields, so that each field reads as its default.
///
/// It has the root's offset (8), a vtable with only its own size and the table's (4 and 4), and the table's
/// distance from that vtable (4).
pub const EMPTY_TABLE: &[u8] = &[8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0];

/// An operator's table of options, which must be one of the given variants of the schema's `BuiltinOptions`.
///
/// An operator without options gets the defaults. On an error, this returns from the function that it is used in.
macro_rules! builtin_options {
    ($op:expr, $($variant:ident)|+) => {
        match $op.raw.options()? {
            $(Some($crate::schema::BuiltinOptionsRef::$variant(options)) => options,)+
            None => planus::ReadAsRoot::read_as_root($crate::operator::EMPTY_TABLE)?,
            Some(_) => return Err(inferrite_core::invalid!("its options are another operator's").into()),
        }
    };
}
pub(crate) use builtin_options;

impl<'t, 'a> FileOperator<'t, 'a> {
    pub fn new(
        translator: &'t mut GraphTranslator<'a>,
        subgraph: SubgraphRef<'a>,
        raw: OperatorRef<'a>,
        inputs: Vec<Option<BoundTensor<'a>>>,
        outputs: Vec<Rc<FileTensor<'a>>>,
    ) -> Self {
        Self { translator, subgraph, raw, name: "", inputs, outputs, variable_updates: Vec::new() }
    }

    pub fn file(&self) -> &'a ModelFile<'a> {
        self.translator.file
    }

    pub fn builder(&mut self) -> &mut GraphBuilder {
        &mut self.translator.builder
    }

    /// An input that the file may leave out.
    pub fn optional_input(&self, index: usize) -> Option<BoundTensor<'a>> {
        self.inputs.get(index)?.clone()
    }

    /// An input that must be there.
    pub fn input(&self, index: usize) -> Result<BoundTensor<'a>> {
        Ok(self.optional_input(index).ok_or_else(|| invalid!("input {index} is missing"))?)
    }

    /// The value of every input, none of which may be left out.
    pub fn required_input_values(&self) -> Result<Vec<ValueId>> {
        (0..self.inputs.len()).map(|index| Ok(self.input(index)?.value)).collect()
    }

    fn input_values(&self) -> Vec<Option<ValueId>> {
        self.inputs.iter().map(|input| Some(input.as_ref()?.value)).collect()
    }

    /// Makes the layers that are added from now on read `value` for an input that is present.
    pub fn replace_input_value(&mut self, index: usize, value: ValueId) {
        if let Some(Some(input)) = self.inputs.get_mut(index) {
            input.value = value;
        }
    }

    /// The tensors of the inputs that are present, and then of the outputs.
    pub fn tensors(&self) -> impl Iterator<Item = &Rc<FileTensor<'a>>> {
        self.inputs.iter().flatten().map(|input| &input.tensor).chain(&self.outputs)
    }

    /// The first output.
    pub fn output(&self) -> Result<Rc<FileTensor<'a>>> {
        Ok(self.outputs.first().ok_or_else(|| invalid!("it has no output"))?.clone())
    }

    /// The type of the first output, with its scale and zero point.
    pub fn output_type(&self) -> Result<ElementType> {
        Ok(self.output()?.element())
    }

    /// Adds one layer on all the operator's inputs. Its results are converted to the outputs' types.
    pub fn layer(&mut self, layer: impl Into<Layer>) -> Result<Vec<ValueId>> {
        let inputs = self.input_values();
        let values = self.builder().node(layer, inputs);
        Ok(self.with_output_types(values))
    }

    /// Declares each value to have the type of the operator's output at its position. If a layer gives another, the
    /// graph converts the real numbers.
    pub fn with_output_types(&mut self, values: Vec<ValueId>) -> Vec<ValueId> {
        for (&value, tensor) in values.iter().zip(&self.outputs) {
            self.translator.builder.declare_type(value, tensor.element());
        }
        values
    }

    /// Gives the stored integers of each value the scale and zero point of the operator's own output.
    pub fn reinterpret_as_outputs(&mut self, mut values: Vec<ValueId>) -> Result<Vec<ValueId>> {
        for (value, tensor) in values.iter_mut().zip(&self.outputs) {
            *value = self.translator.reinterpret_as(*value, tensor.info.element())?;
        }
        Ok(values)
    }

    /// Adds a lowering that has `N` inputs and one output. See [`Self::lower_many`] for the output's type.
    pub fn lower<const N: usize>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, [ValueId; N]) -> CoreResult<ValueId> + Send + Sync + 'static,
    ) -> Result<Vec<ValueId>> {
        self.lower_with_optional(move |graph, required, []| lower(graph, required))
    }

    /// Like [`Self::lower`], where up to `M` optional inputs follow the `N` required ones.
    pub fn lower_with_optional<const N: usize, const M: usize>(
        &mut self,
        lower: impl Fn(&mut StaticGraph, [ValueId; N], [Option<ValueId>; M]) -> CoreResult<ValueId>
        + Send
        + Sync
        + 'static,
    ) -> Result<Vec<ValueId>> {
        self.lower_many(1, move |graph, inputs| {
            let (required, optional) = graph.unpack_inputs(inputs)?;
            Ok(vec![lower(graph, required, optional)?])
        })
    }

    /// Adds a lowering on all the operator's inputs.
    ///
    /// Each result then gets its output's type through [`reinterpret_or_convert`], which does not requantize. A
    /// lowering that computes must therefore produce the output's scale itself, with `StaticGraph::layer_as`.
    pub fn lower_many(
        &mut self,
        output_count: usize,
        lower: impl Fn(&mut StaticGraph, &[Option<ValueId>]) -> CoreResult<Vec<ValueId>> + Send + Sync + 'static,
    ) -> Result<Vec<ValueId>> {
        let output_types: Vec<_> = self.outputs.iter().map(|tensor| tensor.element()).collect();
        let layer = Layer::lowering(self.name, output_count, move |graph, inputs| {
            let mut outputs = lower(graph, inputs)?;
            for (output, element) in outputs.iter_mut().zip(&output_types) {
                *output = reinterpret_or_convert(graph, *output, element)?;
            }
            Ok(outputs)
        });
        let inputs = self.input_values();
        Ok(self.builder().node(layer, inputs))
    }

    /// Follows each value with the operator's fused activation, as a layer that keeps its scale and zero point.
    pub fn activate(&mut self, values: Vec<ValueId>, activation: Activation) -> Result<Vec<ValueId>> {
        let Some(function) = activation_function(activation)? else { return Ok(values) };
        Ok(values.into_iter().map(|value| self.builder().layer(function, [value])).collect())
    }
}

/// The function that a fused activation applies, if any.
pub fn activation_function(activation: Activation) -> Result<Option<UnaryOp>> {
    Ok(match activation {
        Activation::None => None,
        Activation::Relu => Some(UnaryOp::RELU),
        Activation::ReluN1To1 => Some(UnaryOp::Clamp { min: -1.0, max: 1.0 }),
        Activation::Relu6 => Some(UnaryOp::RELU6),
        Activation::Tanh => Some(UnaryOp::Tanh),
        Activation::SignBit => return Err(unsupported!("the activation SIGN_BIT is not supported").into()),
    })
}

/// A [`Layer::lowering`] that has `N` inputs and one output.
pub fn lowering_of<const N: usize>(
    name: &'static str,
    lower: impl Fn(&mut StaticGraph, [ValueId; N]) -> CoreResult<ValueId> + Send + Sync + 'static,
) -> Layer {
    Layer::lowering(name, 1, move |graph, inputs| Ok(vec![lower(graph, graph.required(inputs)?)?]))
}

/// Gives `x` the type `to`. If only the scales and zero points differ, the stored integers stay as they are.
///
/// That is what LiteRT's operators that move elements do, whatever scale the file gives to their output.
pub fn reinterpret_or_convert(graph: &mut StaticGraph, x: ValueId, to: &ElementType) -> CoreResult<ValueId> {
    if graph.dtype(x) == to.dtype { graph.reinterpret(x, to) } else { graph.convert(x, to) }
}
