//! Walks the operators of a subgraph, and builds the graph.
//!
//! A file's operators are in the order in which they run, and name their tensors by index. The graph has values
//! instead, so the walk keeps a map from each index to the value that the tensor has now. A tensor gets its first
//! value in one of four ways: it is an input of the subgraph, an operator writes it, it is a constant, or it is a
//! variable tensor, which becomes a state of the graph. The last two are read when an operator first uses them.
//!
//! Subgraphs of the file and graphs do not correspond one to one. [`GraphTranslator::inline_subgraph`] adds a
//! subgraph's layers to the graph at hand, once for each use. Only a branch or a loop's body gets a graph of
//! its own.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use inferrite_core::{ElementType, Graph, GraphBuilder, Origin, Port, TensorInfo, ValueId, ensure, invalid};

use crate::file::ModelFile;
use crate::operator::{FileOperator, VariableUpdate, lowering_of};
use crate::schema::{OperatorRef, SubgraphRef};
use crate::sharing::SharedVariables;
use crate::signature::{EntryPoint, NamedTensor};
use crate::tensor::FileTensor;
use crate::variables::Variables;
use crate::{Error, Result, VARIABLE_TENSOR_PREFIX, ops, weights};

/// The tensor index with which an operator leaves out an optional input.
const ABSENT_INPUT: i32 = -1;

/// Each output takes memory, so this many of them count as one more operator towards the `nodes` limit.
const OUTPUTS_PER_NODE: usize = 4;

/// Builds one graph: the model, a branch of an `IF`, or the body of a `WHILE`.
pub struct GraphTranslator<'a> {
    pub file: &'a ModelFile<'a>,
    pub builder: GraphBuilder,
    pub variables: Variables,
    /// The subgraphs that are being translated, outermost first.
    call_stack: Vec<i32>,
}

/// A tensor of the file, and the value that it has in the graph.
#[derive(Clone)]
pub struct BoundTensor<'a> {
    pub tensor: Rc<FileTensor<'a>>,
    pub value: ValueId,
}

/// The tensors of one use of a subgraph.
struct TensorBindings<'a> {
    subgraph: SubgraphRef<'a>,
    /// The tensors that have a value so far, by their index in the subgraph.
    by_index: HashMap<i32, BoundTensor<'a>>,
    variable_tensors: Vec<VariableTensor>,
}

/// A tensor that is marked `is_variable`: the state of a recurrent operator, which overwrites it in place.
struct VariableTensor {
    index: i32,
    /// The graph's state, which is the tensor's value at the start of a run.
    state: ValueId,
}

impl<'a> TensorBindings<'a> {
    fn new(subgraph: SubgraphRef<'a>) -> Self {
        Self { subgraph, by_index: HashMap::new(), variable_tensors: Vec::new() }
    }

    /// Gives a tensor its value. It must not have one.
    fn bind(&mut self, index: i32, tensor: Rc<FileTensor<'a>>, value: ValueId) -> Result<()> {
        match self.by_index.insert(index, BoundTensor { tensor, value }) {
            Some(earlier) => Err(Error::from(invalid!("it has two sources")).in_tensor(&earlier.tensor.name)),
            None => Ok(()),
        }
    }
}

/// The graph of a whole model.
pub fn translate_model<'a>(file: &'a ModelFile<'a>, entry_point: &EntryPoint) -> Result<Graph> {
    let shared = SharedVariables::of(file, entry_point.subgraph)?;
    let initializers = shared.as_ref().map(|shared| shared.borrowed_initializers.clone());
    let mut translator = GraphTranslator {
        file,
        builder: GraphBuilder::new(),
        variables: Variables::outermost(shared),
        call_stack: vec![entry_point.subgraph],
    };
    let mut bindings = TensorBindings::new(file.subgraph(entry_point.subgraph)?);
    translator.declare_inputs(&mut bindings, &entry_point.inputs)?;
    for initializer in initializers.unwrap_or_default() {
        translator.initialize_variables(initializer)?;
    }
    translator.translate_operators(&mut bindings)?;
    translator.declare_outputs(&mut bindings, &entry_point.outputs)?;
    translator.variables.carry_into_next_run(&mut translator.builder);
    Ok(translator.builder.finish()?)
}

/// Whether any tensor has `has_rank` set. Older converters did not know that field.
fn uses_has_rank<'a>(file: &ModelFile<'a>, subgraph: SubgraphRef<'a>) -> Result<bool> {
    for tensor in file.iter(subgraph.tensors())? {
        if tensor?.has_rank()? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<'a> GraphTranslator<'a> {
    fn declare_inputs(&mut self, bindings: &mut TensorBindings<'a>, inputs: &[NamedTensor]) -> Result<()> {
        let file = self.file;
        // In a file that never sets `has_rank`, an empty shape is most likely a scalar's, and is listed as that.
        let empty_shape_is_scalar = !uses_has_rank(file, bindings.subgraph)?;
        for input in inputs {
            let tensor = FileTensor::read(file, bindings.subgraph, input.index)?;
            let dims = if tensor.has_known_rank()? || empty_shape_is_scalar {
                Some(tensor.dims(file)?)
            } else {
                None
            };
            let value = self.builder.declare_input(&input.name, Some(tensor.element()), dims);
            self.builder.allow_resizing(value, tensor.resizable(file)?);
            bindings.bind(input.index, tensor.into(), value)?;
        }
        Ok(())
    }

    fn declare_outputs(&mut self, bindings: &mut TensorBindings<'a>, outputs: &[NamedTensor]) -> Result<()> {
        for output in outputs {
            let BoundTensor { tensor, value } = self.look_up(bindings, output.index)?;
            let has_known_rank = tensor.has_known_rank()?;
            let dims = tensor.dims(self.file)?;
            let dims = has_known_rank.then_some(dims);
            self.builder.declare_output(Port::new(output.name.clone(), value, Some(tensor.element()), dims));
        }
        Ok(())
    }

    /// Starts an empty graph for a branch or a loop's body.
    pub fn nested(&self) -> Self {
        Self {
            file: self.file,
            builder: GraphBuilder::new(),
            variables: Variables::nested(),
            call_stack: self.call_stack.clone(),
        }
    }

    /// Ends a [nested](Self::nested) graph, which gives these values.
    pub fn finish_nested(mut self, outputs: impl IntoIterator<Item = ValueId>) -> Result<Arc<Graph>> {
        for value in outputs {
            self.builder.output("", value);
        }
        Ok(self.builder.finish()?.into())
    }

    /// Adds the layers of a subgraph, with `arguments` as its inputs, and returns its outputs.
    pub fn inline_subgraph(&mut self, index: i32, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let file = self.file;
        ensure!(!self.call_stack.contains(&index), "subgraph {index} calls itself");
        inferrite_core::Error::check_limit("subgraph_depth", self.call_stack.len(), file.options.max_depth)?;
        let mut bindings = TensorBindings::new(file.subgraph(index)?);
        let inputs = file.list(bindings.subgraph.inputs())?;
        ensure!(
            inputs.len() == arguments.len(),
            "subgraph {index} takes {} inputs, but is given {}",
            inputs.len(),
            arguments.len()
        );
        for (&input, &argument) in inputs.iter().zip(arguments) {
            let tensor = FileTensor::read(file, bindings.subgraph, input)?;
            let value = self.reinterpret_as(argument, tensor.info.element())?;
            bindings.bind(input, tensor.into(), value)?;
        }
        self.call_stack.push(index);
        self.translate_operators(&mut bindings)?;
        self.call_stack.pop();
        let outputs = file.iter(bindings.subgraph.outputs())?;
        outputs.map(|output| Ok(self.look_up(&mut bindings, output)?.value)).collect()
    }

    /// The stored integers of `value`, under the scales and zero points of `to`.
    ///
    /// This is what LiteRT does where it copies bytes from one tensor to another, as into a subgraph or a
    /// variable. A value whose stored type is not that of `to` stays as it is.
    pub fn reinterpret_as(&mut self, value: ValueId, to: &ElementType) -> Result<ValueId> {
        let can_be_quantized = to.dtype.quantized_range().is_some();
        if !can_be_quantized || self.variables.is_handle(value) {
            return Ok(value);
        }
        // A constant stays one, so that it can be a variable's first value.
        if let Some(constant) = self.builder.graph().constant(value) {
            let info = constant.info();
            if info.dtype() != to.dtype || info.element() == to {
                return Ok(value);
            }
            let constant = constant.reinterpreted(TensorInfo::new(to.clone(), info.shape())?)?;
            return Ok(self.builder.constant(constant));
        }
        let to = to.clone();
        let reinterpret = lowering_of("Reinterpret", move |graph, [x]| {
            // The types differ for blockwise weights, which are declared as integers but are floats in the graph.
            if graph.dtype(x) == to.dtype { graph.reinterpret(x, &to) } else { Ok(x) }
        });
        Ok(self.builder.layer(reinterpret, [value]))
    }

    fn translate_operators(&mut self, bindings: &mut TensorBindings<'a>) -> Result<()> {
        let file = self.file;
        for (index, operator) in file.iter(bindings.subgraph.operators())?.enumerate() {
            file.nodes.charge(1)?;
            let operator = operator?;
            let code = file.operator_code(operator)?;
            self.translate_operator(bindings, index, operator).map_err(|cause| Error::InOperator {
                index,
                op: code.name.clone(),
                cause: cause.into(),
            })?;
        }
        for VariableTensor { index, state } in &bindings.variable_tensors {
            self.builder.update_state(*state, bindings.by_index[index].value);
        }
        Ok(())
    }

    /// Adds the layers of the operator at `position` in its subgraph, and binds its outputs.
    fn translate_operator(
        &mut self,
        bindings: &mut TensorBindings<'a>,
        position: usize,
        raw: OperatorRef<'a>,
    ) -> Result<()> {
        let file = self.file;
        let subgraph = bindings.subgraph;
        let input_indices = file.list(raw.inputs())?;
        let output_indices = file.list(raw.outputs())?;
        let code = file.operator_code(raw)?;

        file.nodes.charge(output_indices.len() / OUTPUTS_PER_NODE)?;
        let mut outputs = Vec::new();
        for &index in &output_indices {
            outputs.push(Rc::new(FileTensor::read(file, subgraph, index)?));
        }

        // Operators have no names, so errors and profiles call one by its first output.
        let name = match outputs.first() {
            Some(first) => first.name.clone(),
            None => format!("{}_{position}", code.name),
        };
        file.charge_work(code.name.len())?;
        self.builder.origin(Origin { index: position, name, op: code.name.clone() });

        let mut inputs = Vec::new();
        for &index in &input_indices {
            inputs.push(if index == ABSENT_INPUT { None } else { Some(self.look_up(bindings, index)?) });
        }

        let mut op = FileOperator::new(self, subgraph, raw, inputs, outputs.clone());
        let values = ops::translate(code, &mut op)?;
        let variable_updates = op.variable_updates;
        ensure!(values.len() == outputs.len(), "gives {} outputs, but has {}", values.len(), outputs.len());

        for VariableUpdate { input, value } in variable_updates {
            bindings.by_index.entry(input_indices[input]).and_modify(|bound| bound.value = value);
        }
        for ((index, tensor), value) in output_indices.into_iter().zip(outputs).zip(values) {
            // An operator may pass on a value that has a name already.
            if self.builder.graph().name(value).is_none() {
                self.builder.name(value, &tensor.name);
            }
            bindings.bind(index, tensor, value)?;
        }
        Ok(())
    }

    /// A tensor with its present value. One that has none yet must be a constant or a variable tensor.
    fn look_up(&mut self, bindings: &mut TensorBindings<'a>, index: i32) -> Result<BoundTensor<'a>> {
        if let Some(known) = bindings.by_index.get(&index) {
            return Ok(known.clone());
        }
        let tensor = Rc::new(FileTensor::read(self.file, bindings.subgraph, index)?);
        let value = self
            .add_constant_or_state(bindings, index, &tensor)
            .map_err(|error| error.in_tensor(&tensor.name))?;
        self.builder.name(value, &tensor.name);
        bindings.bind(index, tensor.clone(), value)?;
        Ok(BoundTensor { tensor, value })
    }

    fn add_constant_or_state(
        &mut self,
        bindings: &mut TensorBindings<'a>,
        index: i32,
        tensor: &FileTensor<'a>,
    ) -> Result<ValueId> {
        if tensor.raw.is_variable()? {
            // Unlike a resource variable, it belongs to its subgraph. Another's may have the same name.
            let subgraph = self.call_stack.last().copied().unwrap_or_default();
            let state = self.add_zeroed_state(
                &format!("{VARIABLE_TENSOR_PREFIX}{subgraph}/{}", tensor.name),
                &tensor.info,
            )?;
            bindings.variable_tensors.push(VariableTensor { index, state });
            return Ok(state);
        }
        let constant = weights::load(self.file, bindings.subgraph, tensor, &mut self.builder)?;
        Ok(constant.ok_or_else(|| invalid!("it has no data, and no earlier operator writes it"))?)
    }
}
