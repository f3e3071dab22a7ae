//! Runs a [`Loop`](inferrite_core::layer::Loop).

use inferrite_core::{DataType, Error, Shape, Tensor, TensorInfo, ValueId, ensure, with_element};

use super::frame::Values;
use super::{Frame, Run, Targets};
use crate::Result;
use crate::error::label;
use crate::program::{Body, Feed, Feeds, Instruction};

/// What a runner keeps for one loop.
#[derive(Default)]
pub(super) struct Repeat {
    frame: Frame,
    /// The body's inputs but for the captures: the iteration, the condition and the carried values.
    arguments: Vec<Tensor>,
    /// The body's outputs: the condition, the carried values and the scanned ones.
    results: Vec<Tensor>,
    stacks: Vec<Stack>,
}

/// A scanned value of each iteration so far.
#[derive(Default)]
struct Stack {
    item: Option<TensorInfo>,
    bytes: Vec<u8>,
}

struct Arguments<'a> {
    own: &'a [Tensor],
    /// All inputs of the loop, of which the last are the captures.
    inputs: &'a [Option<ValueId>],
    outer: &'a Values<'a>,
}

impl Feeds for Arguments<'_> {
    fn feed(&self, index: usize) -> Feed<'_> {
        match self.inputs[index] {
            Some(capture) if index >= self.own.len() => self.outer.feed(capture.0),
            _ => (&self.own[index]).into(),
        }
    }
}

impl Repeat {
    pub fn run(
        &mut self,
        instruction: &Instruction,
        body: &Body,
        outer: &Values<'_>,
        outputs: &mut [Tensor],
        run: &mut Run<'_, '_>,
    ) -> Result<()> {
        self.iterate(&instruction.inputs, body, outer, outputs, run).map_err(|error| match error {
            crate::Error::Core(error) => {
                let origin = instruction.origins.first().map(|origin| &**origin);
                error.in_layer(label(origin, "Loop", [])).into()
            }
            other => other,
        })
    }

    fn iterate(
        &mut self,
        inputs: &[Option<ValueId>],
        body: &Body,
        outer: &Values<'_>,
        outputs: &mut [Tensor],
        run: &mut Run<'_, '_>,
    ) -> Result<()> {
        let Self { frame, arguments, results, stacks } = self;
        let (limits, carried) = (&run.shared.planner.settings.limits, body.carried);
        let given = |position: usize| inputs[position].map(|value| outer.feed(value.0));
        let trips = given(0).map(|count| single("trip count", count)).transpose()?.unwrap_or(i64::MAX);
        let conditional = inputs[1].is_some();

        arguments.resize_with(2 + carried, Tensor::default);
        results.resize_with(1 + outputs.len(), Tensor::default);
        stacks.resize_with(body.unscanned.len(), Stack::default);
        for stack in stacks.iter_mut() {
            stack.item = None;
            stack.bytes.clear();
        }
        let [counter, truth] = [DataType::I64, DataType::Bool].map(|t| TensorInfo::plain(t, Shape::SCALAR));
        assign(&mut arguments[0], Feed::Tensor(&counter, &[0; 8]))?;
        for (position, argument) in arguments.iter_mut().enumerate().skip(1) {
            assign(argument, given(position).unwrap_or(Feed::Tensor(&truth, &[1])))?;
        }

        let mut done = 0;
        while done < trips && single("condition", (&arguments[1]).into())? != 0 {
            run.iterations += 1;
            Error::check_limit("loop_iterations", run.iterations, limits.loop_iterations)?;
            arguments[0].bytes_mut().copy_from_slice(&done.to_ne_bytes());
            let feeds = Arguments { own: arguments, inputs, outer };
            frame.run(&body.program, &feeds, Targets::owned(results), run)?;

            let first = usize::from(!conditional);
            arguments[1 + first..].swap_with_slice(&mut results[first..=carried]);
            for (stack, item) in stacks.iter_mut().zip(&results[1 + carried..]) {
                stack.push(item, limits.memory)?;
            }
            done += 1;
        }

        let (last, stacked) = outputs.split_at_mut(carried);
        for (output, value) in last.iter_mut().zip(&arguments[2..]) {
            assign(output, value.into())?;
        }
        if done == 0 && !stacks.is_empty() {
            // Only the body's plan knows the shapes, if it has one: the empty case may well make no sense.
            let feeds = Arguments { own: arguments, inputs, outer };
            match run.shared.segments.get(&body.program, 0, &feeds, &run.shared.planner, run.stop) {
                Ok(whole) if whole.next.is_none() => {
                    let scanned = stacks.iter_mut().zip(&whole.plan.outputs[1 + carried..]);
                    scanned.for_each(|(stack, info)| stack.item = Some(info.clone()));
                }
                Err(error @ crate::Error::Cancelled) => return Err(error),
                _ => {}
            }
        }
        for ((output, stack), declared) in stacked.iter_mut().zip(&*stacks).zip(&body.unscanned) {
            let info = match &stack.item {
                Some(item) => {
                    item.with_shape(&Shape::collect([done as usize].iter().chain(&**item.shape()).copied())?)?
                }
                None => declared.clone(),
            };
            assign(output, Feed::Tensor(&info, &stack.bytes))?;
        }
        Ok(())
    }
}

impl Stack {
    fn push(&mut self, item: &Tensor, limit: usize) -> Result<(), Error> {
        let first = self.item.get_or_insert_with(|| item.info().clone());
        ensure!(first == item.info(), "a scanned value changes from {first} to {}", item.info());
        let total = self.bytes.len() + item.bytes().len();
        Error::check_limit("memory", total, limit)?;
        self.bytes.try_reserve(item.bytes().len()).map_err(|_| Error::OutOfMemory(total))?;
        self.bytes.extend_from_slice(item.bytes());
        Ok(())
    }
}

fn assign(to: &mut Tensor, from: Feed<'_>) -> Result<(), Error> {
    to.reuse(from.info())?;
    to.bytes_mut().copy_from_slice(from.bytes());
    Ok(())
}

fn single(role: &str, feed: Feed<'_>) -> Result<i64, Error> {
    let info = feed.info();
    ensure!(info.elements() == 1 && !info.is_real(), "the {role} must be one integer or bool, not {info}");
    let view = inferrite_core::TensorView::from_bytes(info.clone(), feed.bytes())?;
    Ok(with_element!(info.dtype(), T => inferrite_core::Element::to_f64(view.values::<T>()?[0])) as i64)
}
