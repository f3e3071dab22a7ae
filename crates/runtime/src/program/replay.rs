//! Replays instructions into a [`StaticGraph`], until one needs what only a run can tell.

use std::collections::HashSet;
use std::sync::Arc;

use inferrite_core::backend::trace::{REPLAY, TARGET};
use inferrite_core::{Constant, ElementType, Error, Layer, Result, StaticGraph, Tensor, ValueId, ensure};

use super::segment::Assumption;
use super::{Action, Feed, Feeds, Instruction, Program, Value};
use crate::error::label;
use crate::plan::Planner;
use crate::stop::Stop;
use crate::value_map::ValueMap;

pub(super) struct Replayed {
    pub graph: StaticGraph,
    pub assumptions: Vec<(ValueId, Assumption)>,
    /// The program's value for each of the graph's inputs.
    pub imports: Vec<ValueId>,
    /// The program's value for each of the graph's outputs, unless the program has returned.
    pub exports: Vec<ValueId>,
    pub next: Option<usize>,
}

pub(super) fn replay(
    program: &Program,
    start: usize,
    feeds: &dyn Feeds,
    planner: &Planner,
    stop: Stop<'_>,
) -> crate::Result<Replayed> {
    let _span = tracing::debug_span!(target: TARGET, REPLAY).entered();
    let (assumptions, imports, exports, values, imported, settled, declared) = Default::default();
    let done = Replayed { graph: planner.graph(), assumptions, imports, exports, next: None };
    let mut replay = Replay { program, feeds, done, values, imported, settled, declared };

    let (mut position, mut fetched, mut inputs) = (start, start, Vec::new());
    loop {
        if position >= fetched {
            fetched = fetch(program, position);
        }
        stop.check()?;
        let instruction = &program.instructions[position];
        if let Action::Loop(_) = instruction.action {
            return Ok(replay.cut(position));
        }
        inputs.clear();
        inputs.extend(instruction.inputs.iter().map(|input| input.map(|value| replay.value(value))));
        if let Action::Return = instruction.action {
            replay.done.graph.outputs = inputs.into_iter().flatten().collect();
            return Ok(replay.done);
        }

        let mark = replay.done.graph.nodes.len();
        let error = match replay.step(instruction, &inputs) {
            Ok(jump) => {
                position = jump.unwrap_or(position + 1);
                continue;
            }
            Err(error) => error,
        };
        let demanded = match *error.root_cause() {
            Error::NotKnown(value) => replay.undo(mark, value, &inputs),
            _ => Vec::new(),
        };
        if demanded.is_empty() {
            let origin = instruction.origins.first().map(|origin| &**origin);
            let infos = inputs.iter().flatten().map(|&input| replay.done.graph.info(input));
            return Err(error.in_layer(label(origin, "", infos)).into());
        }
        if !replay.settle(&demanded)? {
            return Ok(replay.cut(position));
        }
    }
}

/// Brings what some instructions point to into the cache, and gives the position after them.
///
/// A run of any size evicts all of it. Here the loads overlap, whereas each clone of an `Arc` would wait for its own.
fn fetch(program: &Program, start: usize) -> usize {
    let end = program.instructions.len().min(start + 64);
    let mut sum = 0usize;
    for Instruction { action, inputs, outputs, origins } in &program.instructions[start..end] {
        if let Action::Layer(Layer::Lowering(lowering)) = action {
            sum ^= Arc::strong_count(lowering);
        }
        sum ^= origins.first().map_or(0, Arc::strong_count);
        for id in inputs.iter().flatten().chain(outputs) {
            let Value { name, constant, .. } = &program.values[id.0];
            sum ^= name.as_ref().map_or(0, Arc::strong_count);
            sum ^= constant
                .as_ref()
                .map_or(0, |constant| constant.info().shape().first().map_or(0, |&extent| extent));
        }
    }
    std::hint::black_box(sum);
    end
}

struct Replay<'a> {
    program: &'a Program,
    feeds: &'a dyn Feeds,
    done: Replayed,
    /// The graph's value for each of the program's.
    values: ValueMap<ValueId>,
    /// The program's value for each of the graph's inputs.
    imported: ValueMap<ValueId>,
    /// The constant that stands for an input whose contents were demanded.
    settled: ValueMap<ValueId>,
    /// The types that the current instruction's outputs must have.
    declared: Vec<Option<&'a ElementType>>,
}

impl Replay<'_> {
    /// The graph's value for one of the program's, which is brought in if the segment has not met it yet.
    fn value(&mut self, id: ValueId) -> ValueId {
        if let Some(value) = self.values.get(&id) {
            return *self.settled.get(value).unwrap_or(value);
        }
        let Replayed { graph, assumptions, imports, .. } = &mut self.done;
        let value = match &self.program.values[id.0].constant {
            Some(constant) => graph.constant(constant.clone()),
            None => match self.feeds.feed(id.0) {
                Feed::Constant(constant) => {
                    assumptions.push((id, Assumption::Constant(constant.id())));
                    graph.constant(constant.clone())
                }
                Feed::Tensor(info, _) | Feed::Described(info) => {
                    assumptions.push((id, Assumption::Info(info.clone())));
                    imports.push(id);
                    let input = graph.input(info.clone());
                    self.imported.insert(input, id);
                    input
                }
            },
        };
        self.bind(id, value);
        value
    }

    fn bind(&mut self, id: ValueId, value: ValueId) {
        if let Some(name) = &self.program.values[id.0].name {
            self.done.graph.set_name(value, name);
        }
        self.values.insert(id, value);
    }

    /// Adds an instruction's layers, and says where it jumps to.
    fn step(&mut self, instruction: &Instruction, inputs: &[Option<ValueId>]) -> Result<Option<usize>> {
        let graph = &mut self.done.graph;
        graph.origins.clone_from(&instruction.origins);
        let declared = &mut self.declared;
        declared.clear();
        declared.extend(instruction.outputs.iter().map(|id| self.program.values[id.0].declared.as_ref()));
        let outputs = match &instruction.action {
            Action::Layer(layer) => graph.node(layer.clone(), inputs.to_vec(), declared)?,
            Action::Move => (inputs.iter().flatten().zip(&*declared))
                .map(|(&input, declared)| declared.map_or(Ok(input), |to| graph.convert(input, to)))
                .collect::<Result<_>>()?,
            Action::JumpUnless(target) => {
                let [condition] = graph.required(inputs)?;
                return Ok((graph.int(condition)? == 0).then_some(*target));
            }
            Action::Jump(target) => return Ok(Some(*target)),
            Action::Loop(_) | Action::Return => unreachable!("these end a segment"),
        };
        ensure!(outputs.len() == declared.len(), "it gave {} of {} outputs", outputs.len(), declared.len());
        for (&id, value) in instruction.outputs.iter().zip(outputs) {
            self.bind(id, value);
            self.done.exports.push(id);
        }
        Ok(None)
    }

    /// Takes back the nodes from `mark` on, and gives those of `inputs` that `unknown` waits for.
    fn undo(&mut self, mark: usize, unknown: ValueId, inputs: &[Option<ValueId>]) -> Vec<ValueId> {
        let graph = &mut self.done.graph;
        let mut awaited = HashSet::from([unknown]);
        for node in graph.nodes.drain(mark..).rev() {
            if node.outputs.iter().any(|output| awaited.contains(output)) {
                awaited.extend(node.inputs.into_iter().flatten());
            }
        }
        let inputs = inputs.iter().flatten().copied();
        inputs.filter(|&input| awaited.remove(&input) && graph.known(input).is_none()).collect()
    }

    /// Makes constants of values, if all of them were computed before this segment.
    fn settle(&mut self, demanded: &[ValueId]) -> Result<bool> {
        let available = |value: &ValueId| {
            let id = *self.imported.get(value)?;
            let Feed::Tensor(info, bytes) = self.feeds.feed(id.0) else { return None };
            Some((*value, id, info, bytes))
        };
        let Some(found) = demanded.iter().map(available).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        for (value, id, info, bytes) in found {
            let contents = Constant::from(Tensor::from_bytes(info.clone(), bytes)?);
            self.done.assumptions.push((id, Assumption::Contents(contents.read()?)));
            self.settled.insert(value, self.done.graph.constant(contents));
        }
        Ok(true)
    }

    /// Ends the segment before an instruction. Whatever it made that is read from there on is an output.
    fn cut(mut self, position: usize) -> Replayed {
        let mut exports = std::mem::take(&mut self.done.exports);
        exports.retain(|id| self.program.values[id.0].last_read >= position);
        self.done.graph.outputs = exports.iter().map(|&id| self.value(id)).collect();
        Replayed { exports, next: Some(position), ..self.done }
    }
}
