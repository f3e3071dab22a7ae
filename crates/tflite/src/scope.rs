//! Turns subgraphs into layers.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use inferrite_core::{
    ElementType, Graph, GraphBuilder, Layer, Origin, Port, TensorInfo, ValueId, ensure, invalid,
};

use crate::declaration::Declaration;
use crate::file::File;
use crate::op::{Op, retyped};
use crate::schema::{OperatorRef, SubgraphRef};
use crate::signature::Signature;
use crate::variables::Variables;
use crate::{Error, Result, ops, stored};

/// A graph under construction: the model, a branch, or the body of a loop.
pub struct Scope<'a> {
    pub file: &'a File<'a>,
    pub builder: GraphBuilder,
    pub variables: Variables,
    /// The subgraphs that are being read, outermost first.
    callers: Vec<i32>,
}

/// A tensor and its present value.
pub type Operand<'a> = (Rc<Declaration<'a>>, ValueId);

/// One use of a subgraph.
struct Frame<'a> {
    subgraph: SubgraphRef<'a>,
    tensors: HashMap<i32, Operand<'a>>,
    /// The variable tensors, each with its state.
    states: Vec<(i32, ValueId)>,
}

impl<'a> Frame<'a> {
    fn new(subgraph: SubgraphRef<'a>) -> Self {
        Self { subgraph, tensors: HashMap::new(), states: Vec::new() }
    }

    fn bind(&mut self, index: i32, tensor: Rc<Declaration<'a>>, value: ValueId) -> Result<()> {
        match self.tensors.insert(index, (tensor, value)) {
            Some((tensor, _)) => Err(Error::from(invalid!("it has two sources")).in_tensor(&tensor.name)),
            None => Ok(()),
        }
    }
}

/// Whether the file's writer knew the `has_rank` mark. If not, an empty shape is most likely a scalar's.
fn marks_ranks<'a>(file: &File<'a>, subgraph: SubgraphRef<'a>) -> Result<bool> {
    for tensor in file.tables(subgraph.tensors())? {
        if tensor?.has_rank()? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<'a> Scope<'a> {
    pub fn model(file: &'a File<'a>, signature: &Signature) -> Result<Graph> {
        let (builder, variables) = Default::default();
        let mut scope = Self { file, builder, variables, callers: vec![signature.subgraph] };
        let mut frame = Frame::new(file.subgraph(signature.subgraph)?);
        let marks_ranks = marks_ranks(file, frame.subgraph)?;
        for (name, index) in &signature.inputs {
            let tensor = Declaration::read(file, frame.subgraph, *index)?;
            let dims = (tensor.is_ranked()? || !marks_ranks).then(|| tensor.dims(file)).transpose()?;
            let value = scope.builder.declare_input(name, Some(tensor.element()), dims);
            scope.builder.allow_resizing(value, tensor.resizable(file)?);
            frame.bind(*index, tensor.into(), value)?;
        }
        scope.operators(&mut frame)?;
        for (name, index) in &signature.outputs {
            let (tensor, value) = scope.operand(&mut frame, *index)?;
            let ranked = tensor.is_ranked()?;
            let (element, dims) = (Some(tensor.element()), Some(tensor.dims(file)?).filter(|_| ranked));
            scope.builder.declare_output(Port::new(name.clone(), value, element, dims));
        }
        scope.variables.keep(&mut scope.builder);
        Ok(scope.builder.finish()?)
    }

    /// An empty graph for a branch or a loop's body. It has no states of its own.
    pub fn nested(&self) -> Self {
        let (builder, variables) = (GraphBuilder::new(), Variables::nested());
        Self { file: self.file, builder, variables, callers: self.callers.clone() }
    }

    /// The finished graph of a [nested](Self::nested) scope.
    pub fn finish(mut self, outputs: impl IntoIterator<Item = ValueId>) -> Result<Arc<Graph>> {
        outputs.into_iter().for_each(|value| self.builder.output("", value));
        Ok(self.builder.finish()?.into())
    }

    /// Adds the layers of a subgraph, and returns its outputs.
    pub fn call(&mut self, index: i32, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        ensure!(!self.callers.contains(&index), "subgraph {index} calls itself");
        let file = self.file;
        inferrite_core::Error::check_limit("subgraph_depth", self.callers.len(), file.options.max_depth)?;
        let mut frame = Frame::new(file.subgraph(index)?);
        let inputs = file.list(frame.subgraph.inputs())?;
        let (takes, given) = (inputs.len(), arguments.len());
        ensure!(takes == given, "subgraph {index} takes {takes} inputs, but is given {given}");
        for (&input, &value) in inputs.iter().zip(arguments) {
            let tensor = Declaration::read(file, frame.subgraph, input)?;
            let value = self.received(value, tensor.info.element())?;
            frame.bind(input, tensor.into(), value)?;
        }
        self.callers.push(index);
        self.operators(&mut frame)?;
        self.callers.pop();
        file.tables(frame.subgraph.outputs())?.map(|output| Ok(self.operand(&mut frame, output)?.1)).collect()
    }

    /// `value` as a tensor of type `to` receives it: the stored integers stay, and take that tensor's grid.
    pub fn received(&mut self, value: ValueId, to: &ElementType) -> Result<ValueId> {
        if to.dtype.quantized_range().is_none() || self.variables.handles.contains_key(&value) {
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
        let receive = Layer::lowering("Reinterpret", 1, move |graph, inputs| {
            let [x] = graph.required(inputs)?;
            // Blockwise weights are declared as integers, but are floats in the graph.
            Ok(vec![if graph.info(x).dtype() == to.dtype { retyped(graph, x, &to)? } else { x }])
        });
        Ok(self.builder.layer(receive, [value]))
    }

    fn operators(&mut self, frame: &mut Frame<'a>) -> Result<()> {
        let file = self.file;
        for (index, operator) in file.tables(frame.subgraph.operators())?.enumerate() {
            file.nodes.take(1)?;
            let (operator, code) = (operator?, file.code(operator?)?);
            self.operator(frame, index, operator).map_err(|cause| Error::InOperator {
                index,
                op: code.name.clone(),
                cause: cause.into(),
            })?;
        }
        for (index, state) in &frame.states {
            self.builder.update_state(*state, frame.tensors[index].1);
        }
        Ok(())
    }

    fn operator(&mut self, frame: &mut Frame<'a>, index: usize, raw: OperatorRef<'a>) -> Result<()> {
        let (file, subgraph) = (self.file, frame.subgraph);
        let (reads, writes, code) = (file.list(raw.inputs())?, file.list(raw.outputs())?, file.code(raw)?);
        // Each result takes memory, so an operator with many counts as several.
        file.nodes.take(writes.len() / 4)?;
        let declare = |&index| Ok(Rc::new(Declaration::read(file, subgraph, index)?));
        let results: Vec<_> = writes.iter().map(declare).collect::<Result<_>>()?;
        let name =
            results.first().map_or_else(|| format!("{}_{index}", code.name), |first| first.name.clone());
        file.spend(code.name.len())?;
        self.builder.origin(Origin { index, name, op: code.name.clone() });

        let optional = |&index| (index != -1).then(|| self.operand(frame, index)).transpose();
        let operands: Vec<_> = reads.iter().map(optional).collect::<Result<_>>()?;
        let mut op = Op::new(self, subgraph, raw, operands, results);
        let outputs = ops::convert(code, &mut op)?;
        let Op { results, updates, .. } = op;
        ensure!(outputs.len() == writes.len(), "gives {} outputs, but has {}", outputs.len(), writes.len());

        for (input, value) in updates {
            frame.tensors.entry(reads[input]).and_modify(|operand| operand.1 = value);
        }
        for ((index, tensor), value) in writes.into_iter().zip(results).zip(outputs) {
            if self.builder.graph().name(value).is_none() {
                self.builder.name(value, &tensor.name);
            }
            frame.bind(index, tensor, value)?;
        }
        Ok(())
    }

    fn operand(&mut self, frame: &mut Frame<'a>, index: i32) -> Result<Operand<'a>> {
        if let Some(known) = frame.tensors.get(&index) {
            return Ok(known.clone());
        }
        let tensor = Rc::new(Declaration::read(self.file, frame.subgraph, index)?);
        let value = self.unwritten(frame, index, &tensor).map_err(|error| error.in_tensor(&tensor.name))?;
        self.builder.name(value, &tensor.name);
        frame.bind(index, tensor.clone(), value)?;
        Ok((tensor, value))
    }

    /// The value of a tensor that no operator has written.
    fn unwritten(&mut self, frame: &mut Frame<'a>, index: i32, tensor: &Declaration<'a>) -> Result<ValueId> {
        if tensor.raw.is_variable()? {
            let state = self.zeroed_state(&tensor.name, &tensor.info)?;
            frame.states.push((index, state));
            return Ok(state);
        }
        let stored = stored::load(self.file, frame.subgraph, tensor, &mut self.builder)?;
        Ok(stored.ok_or_else(|| invalid!("it has no data, and no earlier operator writes it"))?)
    }
}
