use std::collections::HashMap;

use inferrite_core::{Constant, Tensor, ValueId};

use super::repeat::Repeat;
use super::{Run, Targets, Watch};
use crate::Result;
use crate::engine::Shared;
use crate::program::{Action, Feed, Feeds, Program, RecentSegments};

/// What a runner keeps for one program: the values between its segments, and the segments it has used.
#[derive(Default)]
pub(crate) struct Frame {
    /// By value. Empty until the program is first cut.
    slots: Vec<Slot>,
    recent: RecentSegments,
    /// By the position of their instruction.
    loops: HashMap<usize, Repeat>,
    /// The tensors of slots that are being written, while others are read.
    staged: Vec<Tensor>,
}

#[derive(Default)]
enum Slot {
    #[default]
    Unset,
    Constant(Constant),
    Tensor(Box<Tensor>),
}

impl Slot {
    /// The slot's tensor, whose memory serves run after run.
    fn tensor(&mut self) -> &mut Tensor {
        match self {
            Self::Tensor(tensor) => tensor,
            _ => {
                *self = Self::Tensor(Box::default());
                self.tensor()
            }
        }
    }
}

/// All values of a program that have been given or computed so far.
pub(super) struct Values<'a> {
    program: &'a Program,
    inputs: &'a dyn Feeds,
    slots: &'a [Slot],
}

impl Feeds for Values<'_> {
    fn feed(&self, index: usize) -> Feed<'_> {
        if index < self.program.input_count {
            return self.inputs.feed(index);
        }
        match (&self.program.values[index].constant, self.slots.get(index)) {
            (Some(constant), _) | (_, Some(Slot::Constant(constant))) => Feed::Constant(constant),
            (_, Some(Slot::Tensor(tensor))) => (&**tensor).into(),
            _ => unreachable!("a program computes every value before it reads it"),
        }
    }
}

impl Frame {
    pub fn run(
        &mut self,
        program: &Program,
        inputs: &dyn Feeds,
        targets: Targets<'_, '_>,
        run: &mut Run<'_, '_>,
    ) -> Result<()> {
        let Self { slots, recent, loops, staged } = self;
        let Shared { planner, segments, .. } = run.shared;
        let mut position = 0;
        loop {
            run.stop.check()?;
            let instruction = &program.instructions[position];
            if let Action::Loop(body) = &instruction.action {
                stage(slots, program, &instruction.outputs, staged);
                let repeat = loops.entry(position).or_default();
                repeat.run(instruction, body, &Values { program, inputs, slots }, staged, run)?;
                unstage(slots, &instruction.outputs, staged);
                position += 1;
                continue;
            }

            let values = Values { program, inputs, slots };
            let segment = &match recent.find(position, &values, segments) {
                Some(segment) => segment,
                None => {
                    let segment = segments.get(program, position, &values, planner, run.stop)?;
                    recent.insert(position, &segment);
                    segment
                }
            };
            if let Watch::Segments(watch) = &mut run.watch {
                watch(segment);
            }
            let Some(next) = segment.next else { return run.execute(segment, &values, targets) };

            stage(slots, program, &segment.exports, staged);
            run.execute(segment, &Values { program, inputs, slots }, Targets::owned(staged))?;
            unstage(slots, &segment.exports, staged);
            for (value, constant) in &segment.folded {
                slots[value.0] = Slot::Constant(constant.clone());
            }
            position = next;
        }
    }
}

fn stage(slots: &mut Vec<Slot>, program: &Program, values: &[ValueId], staged: &mut Vec<Tensor>) {
    slots.resize_with(program.values.len(), Slot::default);
    staged.clear();
    staged.extend(values.iter().map(|value| std::mem::take(slots[value.0].tensor())));
}

fn unstage(slots: &mut [Slot], values: &[ValueId], staged: &mut Vec<Tensor>) {
    values.iter().zip(staged.drain(..)).for_each(|(value, tensor)| *slots[value.0].tensor() = tensor);
}
