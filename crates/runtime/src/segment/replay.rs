//! Replay: adds a program's instructions to a [`StaticGraph`] one by one, for the values that a run has at hand.
//!
//! The graph validates each layer, expands lowerings, and folds what depends only on constants and shapes. Jumps are
//! followed, so only the chosen branch of an `If` is added. An [earlier value](super::earlier) enters the graph when
//! it is first read, with a [`Guard`] on its type and shape.
//!
//! A lowering or a jump may need the contents of a value that is not a constant. The graph then answers
//! [`NotKnown`](inferrite_core::Error::NotKnown), whatever the instruction has added is removed, and one of
//! these follows:
//!
//! - The value existed before the segment, so the run has its contents. They become symbols or a constant, and the
//!   instruction is tried again.
//! - The segment computes the value from open dimensions alone. Those are pinned, which makes it a constant, and the
//!   instruction is tried again.
//! - The segment computes the value from more. It is cut before the instruction, which starts the next segment.
//!
//! The program and the graph each number their values. Here `id` is always the program's number.

use std::collections::HashSet;
use std::sync::Arc;

use inferrite_core::backend::trace::{REPLAY, TARGET};
use inferrite_core::symbolic::Trace;
use inferrite_core::{ElementType, Error as CoreError, ErrorKind, Layer, StaticGraph, ValueId, ensure};

use super::earlier::EarlierValues;
use super::guard::Guard;
use super::planned::SegmentRequest;
use crate::error::{Error, Result, join, layer_label};
use crate::program::{Action, Instruction, Program, ProgramValue};
use crate::stop::StopCheck;
use crate::value_map::ValueMap;

/// How many instructions are [prefetched](prefetch) at a time.
const PREFETCHED_INSTRUCTIONS: usize = 64;

/// A segment's graph, and how it connects to the program.
pub(super) struct Replayed {
    pub graph: StaticGraph,
    pub guards: Vec<Guard>,
    /// The program's value for each of the graph's inputs.
    pub inputs: Vec<ValueId>,
    /// The program's value for each of the graph's outputs. It is empty if those are the program's results.
    pub outputs: Vec<ValueId>,
    /// The position of the instruction before which the segment was cut, or `None` if the program has returned.
    pub next: Option<usize>,
}

/// Replays into the empty `graph`, from the requested instruction until the program returns or must be cut.
pub(super) fn replay(
    request: SegmentRequest<'_>,
    trace: Option<&Trace>,
    graph: StaticGraph,
    stop: StopCheck<'_>,
) -> Result<Replayed> {
    let _span = tracing::debug_span!(target: TARGET, REPLAY).entered();
    let SegmentRequest { program, start, .. } = request;
    let mut replay = Replay::new(program, EarlierValues::new(request, trace), graph);
    let mut position = start;
    let mut prefetched_until = start;
    // The graph's values for the current instruction's inputs.
    let mut operands = Vec::new();
    loop {
        if position >= prefetched_until {
            prefetched_until = program.instructions.len().min(position + PREFETCHED_INSTRUCTIONS);
            prefetch(program, &program.instructions[position..prefetched_until]);
        }
        stop.check()?;
        let instruction = &program.instructions[position];
        if let Action::Loop(_) = instruction.action {
            return replay.cut_before(position);
        }
        operands.clear();
        for input in &instruction.inputs {
            operands.push(input.map(|id| replay.graph_value(id)).transpose()?);
        }
        if let Action::Return = instruction.action {
            return Ok(replay.finish(operands));
        }

        let nodes_before = replay.graph.nodes.len();
        match replay.add_instruction(instruction, &operands) {
            Ok(jump_target) => position = jump_target.unwrap_or(position + 1),
            Err(error) => {
                // The operands whose contents it lacks. If there are none, the error is a real one.
                let needed = match *error.root_cause() {
                    CoreError::NotKnown(unknown) => replay.roll_back(nodes_before, unknown, &operands),
                    _ => Vec::new(),
                };
                if needed.is_empty() {
                    return Err(replay.explain(error, position, &operands));
                }
                // Unless it cuts, the position stays, so the instruction is tried again.
                if !replay.learn_contents(&needed, position)? {
                    return replay.cut_before(position);
                }
            }
        }
    }
}

/// Brings what some instructions point to into the processor's cache, by reading a word of each.
///
/// Any earlier run has pushed all of it out. Here the loads overlap, whereas in the replay each clone of an `Arc` would
/// wait for its own cache miss.
fn prefetch(program: &Program, instructions: &[Instruction]) {
    let mut checksum = 0usize;
    for Instruction { action, inputs, outputs, origins } in instructions {
        if let Action::Layer(Layer::Lowering(lowering)) = action {
            checksum ^= Arc::strong_count(lowering);
        }
        checksum ^= origins.first().map_or(0, Arc::strong_count);
        for id in inputs.iter().flatten().chain(outputs) {
            let ProgramValue { name, constant, .. } = &program.values[id.0];
            checksum ^= name.as_ref().map_or(0, Arc::strong_count);
            if let Some(constant) = constant {
                checksum ^= constant.info().shape().first().copied().unwrap_or(0);
            }
        }
    }
    std::hint::black_box(checksum);
}

/// A replay in progress.
struct Replay<'a> {
    program: &'a Program,
    /// The values that exist before the segment.
    earlier: EarlierValues<'a>,
    graph: StaticGraph,
    /// The program's values that the segment has computed.
    computed: Vec<ValueId>,
    /// The graph's value for each of the program's that has been met.
    graph_values: ValueMap<ValueId>,
    /// For each of the graph's inputs whose contents were needed, the value that stands for it since.
    specialized: ValueMap<ValueId>,
    /// Which instructions needed those contents. Only error messages use this.
    contents_reads: Vec<ContentsRead>,
    /// The types that the current instruction's outputs must have. It is a field so that its memory is reused.
    declared_types: Vec<Option<&'a ElementType>>,
}

/// The instruction at `position` needed the contents of the program's value `id`.
struct ContentsRead {
    position: usize,
    id: ValueId,
}

impl<'a> Replay<'a> {
    fn new(program: &'a Program, earlier: EarlierValues<'a>, graph: StaticGraph) -> Self {
        Self {
            program,
            earlier,
            graph,
            computed: Vec::new(),
            graph_values: ValueMap::default(),
            specialized: ValueMap::default(),
            contents_reads: Vec::new(),
            declared_types: Vec::new(),
        }
    }

    /// The graph's value for one of the program's, which is added if the segment has not met it yet.
    fn graph_value(&mut self, id: ValueId) -> Result<ValueId> {
        if let Some(value) = self.graph_values.get(&id) {
            return Ok(*self.specialized.get(value).unwrap_or(value));
        }
        let value = match &self.program.values[id.0].constant {
            Some(stored) => self.graph.constant(stored.clone()),
            None => self.earlier.add(&mut self.graph, id)?,
        };
        self.define(id, value);
        Ok(value)
    }

    /// Records that the graph's `value` is the program's `id`.
    fn define(&mut self, id: ValueId, value: ValueId) {
        if let Some(name) = &self.program.values[id.0].name {
            self.graph.set_name(value, name);
        }
        self.graph_values.insert(id, value);
    }

    /// Adds an instruction's layers to the graph. If the instruction is a jump that is taken, this gives its target.
    fn add_instruction(
        &mut self,
        instruction: &Instruction,
        operands: &[Option<ValueId>],
    ) -> Result<Option<usize>, CoreError> {
        let Self { program, graph, declared_types, .. } = self;
        graph.origins.clone_from(&instruction.origins);
        declared_types.clear();
        declared_types
            .extend(instruction.outputs.iter().map(|id| program.values[id.0].declared_type.as_ref()));

        let results = match &instruction.action {
            Action::Layer(layer) => graph.node(layer.clone(), operands.to_vec(), declared_types)?,
            Action::Move => {
                let convert = |(&operand, declared): (&ValueId, &Option<&ElementType>)| match declared {
                    Some(element) => graph.convert(operand, element),
                    None => Ok(operand),
                };
                operands.iter().flatten().zip(&*declared_types).map(convert).collect::<Result<_, _>>()?
            }
            Action::JumpUnless(target) => {
                let [condition] = graph.required(operands)?;
                let holds = graph.extent(condition)? != 0;
                return Ok(if holds { None } else { Some(*target) });
            }
            Action::Jump(target) => return Ok(Some(*target)),
            Action::Loop(_) | Action::Return => unreachable!("these end a segment"),
        };
        let expected = instruction.outputs.len();
        ensure!(results.len() == expected, "it gave {} of {expected} outputs", results.len());
        for (&id, value) in instruction.outputs.iter().zip(results) {
            self.define(id, value);
            self.computed.push(id);
        }
        Ok(None)
    }

    /// Removes the nodes that an instruction added before it asked for the contents of `unknown`, and gives the
    /// operands whose contents it needs: `unknown` itself, or those that the removed nodes computed it from.
    fn roll_back(
        &mut self,
        nodes_before: usize,
        unknown: ValueId,
        operands: &[Option<ValueId>],
    ) -> Vec<ValueId> {
        let mut sources = HashSet::from([unknown]);
        for node in self.graph.nodes.drain(nodes_before..).rev() {
            if node.outputs.iter().any(|output| sources.contains(output)) {
                sources.extend(node.inputs.into_iter().flatten());
            }
        }
        // Removing each from the set lists it only once, even if it is several operands.
        let needed = operands.iter().flatten().copied().filter(|operand| sources.remove(operand));
        needed.filter(|&operand| !self.graph.has_contents(operand)).collect()
    }

    /// Makes the contents of some of the graph's values known, for the instruction at `position` and all later ones.
    /// It gives `false` if one of them must be computed by a run first.
    fn learn_contents(&mut self, values: &[ValueId], position: usize) -> Result<bool> {
        let (given, computed): (Vec<_>, Vec<_>) =
            values.iter().partition(|&&value| self.earlier.with_contents(value).is_some());
        if !computed.is_empty() && !self.graph.pin_contents(&computed)? {
            return Ok(false);
        }
        for input in given {
            let contents = self.earlier.add_contents(&mut self.graph, input)?;
            self.specialized.insert(input, contents);
            self.contents_reads
                .extend(self.earlier.with_contents(input).map(|id| ContentsRead { position, id }));
        }
        Ok(true)
    }

    /// Ends the segment before an instruction. Whatever it computed that is read from there on is an output.
    fn cut_before(mut self, position: usize) -> Result<Replayed> {
        let mut outputs = std::mem::take(&mut self.computed);
        outputs.retain(|id| self.program.values[id.0].last_read >= position);
        self.graph.outputs = outputs.iter().map(|&id| self.graph_value(id)).collect::<Result<_>>()?;
        Ok(Replayed {
            graph: self.graph,
            guards: self.earlier.guards,
            inputs: self.earlier.inputs,
            outputs,
            next: Some(position),
        })
    }

    /// Ends the segment with the program, whose results are these values of the graph.
    fn finish(mut self, results: Vec<Option<ValueId>>) -> Replayed {
        self.graph.outputs = results.into_iter().flatten().collect();
        Replayed {
            graph: self.graph,
            guards: self.earlier.guards,
            inputs: self.earlier.inputs,
            outputs: Vec::new(),
            next: None,
        }
    }

    /// Names the instruction that failed, and blames the caller's inputs if their contents decided its shapes.
    fn explain(&self, error: CoreError, position: usize, operands: &[Option<ValueId>]) -> Error {
        let origins = &self.program.instructions[position].origins;
        let infos = operands.iter().flatten().map(|&operand| self.graph.info(operand));
        let error = Error::from(error.in_layer(layer_label(origins, "", infos)));
        if !matches!(error.kind(), ErrorKind::Model | ErrorKind::Input) || error.is_about_operands() {
            return error;
        }
        let inputs = self.inputs_that_shaped(position);
        if inputs.is_empty() {
            return error;
        }
        let name = |id: ValueId| match &self.program.values[id.0].name {
            Some(name) => format!("input {name:?}"),
            None => format!("input {}", id.0),
        };
        let given = format!("the contents of {}", join(inputs.into_iter().map(name), " and "));
        Error::IncompatibleInputs { given, cause: Box::new(error) }
    }

    /// The caller's inputs whose contents were read, directly or not, by the instruction at `position` or by one
    /// that its operands come from.
    fn inputs_that_shaped(&self, position: usize) -> Vec<ValueId> {
        let Program { instructions, caller_input_count, .. } = self.program;
        if *caller_input_count == 0 || self.contents_reads.is_empty() {
            return Vec::new();
        }
        let upstream = self.program.dependencies(instructions[position].inputs.iter().flatten().copied());
        let is_relevant = |read: &&ContentsRead| {
            let outputs = &instructions[read.position].outputs;
            read.position == position || outputs.iter().any(|output| upstream.contains(output))
        };
        let sources =
            self.program.dependencies(self.contents_reads.iter().filter(is_relevant).map(|read| read.id));
        (0..*caller_input_count).map(ValueId).filter(|input| sources.contains(input)).collect()
    }
}
