//! Walks through a program, a segment or a loop at a time, and keeps the values that pass between them.
//!
//! For most models that is one step: find the segment for the inputs' shapes, and execute it.

use std::collections::HashMap;

use inferrite_core::{Constant, Tensor, ValueId};

use super::context::{Observer, OutputTargets, RunContext};
use super::execute::execute;
use super::loops::{LoopCall, LoopState};
use crate::error::Result;
use crate::program::{Action, LoopBody, Program, RunValue, ValueLookup};
use crate::segment::{RecentSegments, Segment, SegmentRequest};

/// What one runner keeps for one program, from run to run.
#[derive(Default)]
pub(crate) struct Interpreter {
    recent_segments: RecentSegments,
    slots: Slots,
    /// The tensors that the current segment or loop writes. They are moved out of their slots meanwhile, so that
    /// the other slots can be read.
    being_written: Vec<Tensor>,
    /// The state of each `Loop`, by the position of its instruction.
    loops: HashMap<usize, NestedLoop>,
}

/// What a runner keeps for one `Loop` instruction.
#[derive(Default)]
struct NestedLoop {
    state: LoopState,
    body: Interpreter,
}

impl Interpreter {
    /// Runs a program from `inputs`, and writes its results to `targets`.
    pub fn run(
        &mut self,
        program: &Program,
        inputs: &dyn ValueLookup,
        targets: OutputTargets<'_, '_>,
        run: &mut RunContext<'_, '_>,
    ) -> Result<()> {
        let mut position = 0;
        loop {
            run.stop.check()?;
            if let Action::Loop(body) = &program.instructions[position].action {
                self.run_loop(program, position, body, inputs, run)?;
                position += 1;
                continue;
            }

            let values = ValuesSoFar { program, inputs, slots: &self.slots };
            let request = SegmentRequest { program, start: position, values: &values };
            let segment = self.recent_segments.get_or_plan(request, run.segments, run.planner, run.stop)?;
            if let Observer::Segments(observer) = &mut run.observer {
                observer(&segment);
            }
            let Some(next) = segment.next else { return execute(&segment, &values, targets, run) };
            self.execute_into_slots(program, &segment, inputs, run)?;
            position = next;
        }
    }

    /// Executes a segment that is not the last, and keeps its results for those that follow.
    fn execute_into_slots(
        &mut self,
        program: &Program,
        segment: &Segment,
        inputs: &dyn ValueLookup,
        run: &mut RunContext<'_, '_>,
    ) -> Result<()> {
        let Self { slots, being_written, .. } = self;
        slots.take_tensors(program, &segment.outputs, being_written);
        execute(
            segment,
            &ValuesSoFar { program, inputs, slots },
            OutputTargets::all_owned(being_written),
            run,
        )?;
        slots.return_tensors(&segment.outputs, being_written);
        for output in &segment.constant_outputs {
            slots.0[output.value.0] = Slot::Constant(output.constant.clone());
        }
        Ok(())
    }

    /// Runs the loop at `position`, and keeps its results for the segments that follow.
    fn run_loop(
        &mut self,
        program: &Program,
        position: usize,
        body: &LoopBody,
        inputs: &dyn ValueLookup,
        run: &mut RunContext<'_, '_>,
    ) -> Result<()> {
        let Self { slots, being_written, loops, .. } = self;
        let instruction = &program.instructions[position];
        let nested = loops.entry(position).or_default();

        slots.take_tensors(program, &instruction.outputs, being_written);
        let call = LoopCall { instruction, body, outer: &ValuesSoFar { program, inputs, slots } };
        nested.state.run(call, being_written, run, &mut |arguments, results, run| {
            nested.body.run(&body.program, arguments, OutputTargets::all_owned(results), run)
        })?;
        slots.return_tensors(&instruction.outputs, being_written);
        Ok(())
    }
}

/// The values that pass from one segment or loop to later ones, by [`ValueId`]. It stays empty if there are none.
#[derive(Default)]
struct Slots(Vec<Slot>);

#[derive(Default)]
enum Slot {
    #[default]
    Unset,
    Constant(Constant),
    /// Its memory is reused by run after run. It is boxed because most slots stay unset.
    Tensor(Box<Tensor>),
}

impl Slots {
    /// Moves the tensors of `values` into `tensors`, to be written.
    fn take_tensors(&mut self, program: &Program, values: &[ValueId], tensors: &mut Vec<Tensor>) {
        self.0.resize_with(program.values.len(), Slot::default);
        tensors.clear();
        tensors.extend(values.iter().map(|value| std::mem::take(self.0[value.0].make_tensor())));
    }

    /// Moves them back.
    fn return_tensors(&mut self, values: &[ValueId], tensors: &mut Vec<Tensor>) {
        for (value, tensor) in values.iter().zip(tensors.drain(..)) {
            *self.0[value.0].make_tensor() = tensor;
        }
    }
}

impl Slot {
    /// The slot's tensor. If it holds none, it gets an empty one first.
    fn make_tensor(&mut self) -> &mut Tensor {
        match self {
            Self::Tensor(tensor) => tensor,
            Self::Unset | Self::Constant(_) => {
                *self = Self::Tensor(Box::default());
                self.make_tensor()
            }
        }
    }
}

/// All values of a program that have been given or computed so far.
struct ValuesSoFar<'a> {
    program: &'a Program,
    inputs: &'a dyn ValueLookup,
    slots: &'a Slots,
}

impl ValueLookup for ValuesSoFar<'_> {
    fn value(&self, id: ValueId) -> RunValue<'_> {
        if id.0 < self.program.input_count {
            return self.inputs.value(id);
        }
        if let Some(stored) = &self.program.values[id.0].constant {
            return RunValue::Constant(stored);
        }
        match self.slots.0.get(id.0) {
            Some(Slot::Constant(constant)) => RunValue::Constant(constant),
            Some(Slot::Tensor(tensor)) => RunValue::from(&**tensor),
            Some(Slot::Unset) | None => unreachable!("a program computes every value before it reads it"),
        }
    }
}
