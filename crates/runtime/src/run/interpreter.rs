//! Walks through a program, a segment or a loop at a time.
//!
//! For most models that is one step: find the segment for the inputs' shapes, and execute it.

use std::collections::HashMap;

use inferrite_core::{Tensor, ValueId};

use super::context::{Observer, OutputTargets, RunContext};
use super::execute::execute;
use super::loop_outputs::LoopOutputs;
use super::loops::{LoopCall, LoopState};
use super::slots::Slots;
use crate::error::Result;
use crate::program::{Action, Form, LoopBody, Program, RunValue, ValueLookup};
use crate::segment::{RecentSegments, Segment, SegmentRequest};

/// What one runner keeps for one program, from run to run.
#[derive(Default)]
pub(crate) struct Interpreter {
    recent_segments: RecentSegments,
    slots: Slots,
    /// The tensors that the current segment or loop writes. They are moved out of their slots meanwhile, so that
    /// the other slots can be read.
    being_written: Vec<Tensor>,
    /// The form of each result of the last run.
    result_forms: Vec<Form>,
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
        self.slots.release_before(usize::MAX);
        let mut position = 0;
        loop {
            run.stop.check()?;
            self.slots.release_before(position);
            if let Action::Loop(body) = &program.instructions[position].action {
                // A model that only returns the loop's outputs needs no last segment to copy them.
                if program.ends_with_outputs_of(position)
                    && matches!(run.observer, Observer::None)
                    && targets.on_device.iter().all(Option::is_none)
                {
                    let outputs = match targets.callers {
                        [] => LoopOutputs::Owned(targets.owned),
                        buffers => LoopOutputs::Callers(buffers, run.output_names),
                    };
                    return self.run_loop(program, position, body, inputs, outputs, run);
                }
                self.run_loop_into_slots(program, position, body, inputs, run)?;
                position += 1;
                continue;
            }

            let values = ValuesSoFar { program, inputs, slots: &self.slots };
            let request = SegmentRequest { program, start: position, values: &values };
            let segment = self.recent_segments.get_or_plan(request, run.segments, run.planner, run.stop)?;
            if let Observer::Segments(observer) = &mut run.observer {
                observer(&segment);
            }
            if run.is_started {
                run.workspace.devices.note_unfinished(&segment);
            }
            let Some(next) = segment.family.next else {
                self.result_forms.clone_from(&segment.family.forms);
                let supplied = segment
                    .family
                    .supply(&mut self.recent_segments.member, run.planner.settings.limits.memory)?;
                return execute(&segment, &values, supplied, targets, run);
            };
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
        let Self { slots, being_written, recent_segments, .. } = self;
        let family = &*segment.family;
        let outputs = family.outputs.iter().zip(&segment.plan.outputs);
        being_written.clear();
        being_written.extend(outputs.map(|(&value, info)| slots.take(program, value, Some(info.byte_len()))));

        let supplied = family.supply(&mut recent_segments.member, run.planner.settings.limits.memory)?;
        let values = ValuesSoFar { program, inputs, slots };
        let executed = execute(segment, &values, supplied, OutputTargets::all_owned(being_written), run);
        for ((&value, tensor), &form) in family.outputs.iter().zip(being_written.drain(..)).zip(&family.forms)
        {
            slots.put(value, tensor, form);
        }
        for output in &family.constant_outputs {
            slots.put_constant(program, output.value, output.constant.clone());
        }
        executed
    }

    /// Runs the loop at `position`, and keeps its results for the segments that follow.
    fn run_loop_into_slots(
        &mut self,
        program: &Program,
        position: usize,
        body: &LoopBody,
        inputs: &dyn ValueLookup,
        run: &mut RunContext<'_, '_>,
    ) -> Result<()> {
        let values = &program.instructions[position].outputs;
        let mut tensors = std::mem::take(&mut self.being_written);
        tensors.clear();
        tensors.extend(values.iter().map(|&value| self.slots.take(program, value, None)));
        let ran = self.run_loop(program, position, body, inputs, LoopOutputs::Owned(&mut tensors), run);
        let state = &self.loops.entry(position).or_default().state;
        for (index, (&value, tensor)) in values.iter().zip(tensors.drain(..)).enumerate() {
            self.slots.put(value, tensor, state.output_form(body, index));
        }
        self.being_written = tensors;
        ran
    }

    /// Runs the loop at `position`, and writes its results to `outputs`.
    fn run_loop(
        &mut self,
        program: &Program,
        position: usize,
        body: &LoopBody,
        inputs: &dyn ValueLookup,
        outputs: LoopOutputs<'_, '_>,
        run: &mut RunContext<'_, '_>,
    ) -> Result<()> {
        let Self { slots, loops, .. } = self;
        let instruction = &program.instructions[position];
        let nested = loops.entry(position).or_default();
        // A loop keeps its tensors on the host.
        for &id in instruction.inputs.iter().flatten().filter(|id| id.0 < run.device_inputs.len()) {
            inputs.value(id).require_on_host(id)?;
        }
        let device_inputs = std::mem::take(&mut run.device_inputs);

        let call = LoopCall { instruction, body, outer: &ValuesSoFar { program, inputs, slots } };
        let ran = nested.state.run(call, outputs, run, &mut |arguments, targets, forms, run| {
            nested.body.run(&body.program, arguments, targets, run)?;
            forms.clone_from(&nested.body.result_forms);
            Ok(())
        });
        run.device_inputs = device_inputs;
        ran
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
        self.slots.value(id)
    }

    fn form(&self, id: ValueId) -> Form {
        match self.program.values[id.0].declared_form {
            Some(form) => form,
            None if id.0 < self.program.input_count => self.inputs.form(id),
            None => self.slots.form(id),
        }
    }
}
