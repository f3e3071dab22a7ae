//! Runs a [`Loop`](inferrite_core::layer::Loop): counts its iterations, carries values between them, and stacks
//! what each one scans. [`LoopBody`] lists the operands.
//!
//! The interpreter runs the body like any other program, so a carried value may change its shape: that iteration
//! just finds another plan. One that only grows at its end is appended to in place, and needs none.

use inferrite_core::{
    DataType, Element, Error as CoreError, Shape, Tensor, TensorInfo, TensorView, ValueId, ensure,
    with_element,
};

use super::context::{OutputTargets, RunContext};
use super::loop_outputs::{LoopOutputs, Stacks, stack_of};
use crate::error::{Error, Result, layer_label};
use crate::program::{Form, Instruction, LoopBody, RunValue, ValueLookup};
use crate::segment::SegmentRequest;

/// A loop's instruction, and the values of the program around it.
#[derive(Clone, Copy)]
pub(super) struct LoopCall<'a> {
    pub instruction: &'a Instruction,
    pub body: &'a LoopBody,
    pub outer: &'a dyn ValueLookup,
}

impl<'a> LoopCall<'a> {
    /// The loop's input at a position, unless it is left out.
    fn input(self, position: usize) -> Option<RunValue<'a>> {
        self.instruction.inputs[position].map(|id| self.outer.value(id))
    }

    fn form_of_input(self, position: usize) -> Form {
        self.instruction.inputs[position].map_or_else(Form::default, |id| self.outer.form(id))
    }
}

/// Runs one iteration: it takes the body's inputs, where its outputs go, and a list for their forms.
type RunBody<'a> = dyn FnMut(&dyn ValueLookup, OutputTargets<'_, '_>, &mut Vec<Form>, &mut RunContext<'_, '_>) -> Result<()>
    + 'a;

/// The tensors of one loop. A runner keeps them, so that their memory is reused.
#[derive(Default)]
pub(super) struct LoopState {
    /// The body's inputs, apart from the captures: the iteration number, the condition and the carried values.
    arguments: Vec<Tensor>,
    /// For each of those, the axes that were open as the loop began, or that have changed since.
    argument_forms: Vec<Form>,
    /// The body's first outputs: the condition and the carried values.
    results: Vec<Tensor>,
    /// For those, and then for the scanned values.
    result_forms: Vec<Form>,
}

impl LoopState {
    /// Runs all iterations, and writes the loop's `outputs`. It adds the loop's name to a layer's error.
    pub fn run(
        &mut self,
        call: LoopCall<'_>,
        mut outputs: LoopOutputs<'_, '_>,
        run: &mut RunContext<'_, '_>,
        run_body: &mut RunBody<'_>,
    ) -> Result<()> {
        let written = self.iterate(call, outputs.skip(call.body.carried), run, run_body).and_then(|()| {
            let mut carried = self.arguments[LoopBody::FIRST_CARRIED_INPUT..].iter().enumerate();
            carried.try_for_each(|(position, value)| outputs.write(position, value.into()))
        });
        written.map_err(|error| match error {
            Error::Core(error) => error.in_layer(layer_label(&call.instruction.origins, "Loop", [])).into(),
            other => other,
        })
    }

    /// The form of one of the loop's outputs, after it has run.
    pub fn output_form(&self, body: &LoopBody, output: usize) -> Form {
        if output < body.carried {
            return self
                .argument_forms
                .get(LoopBody::FIRST_CARRIED_INPUT + output)
                .copied()
                .unwrap_or_default();
        }
        let item =
            self.result_forms.get(LoopBody::FIRST_CARRIED_OUTPUT + output).copied().unwrap_or_default();
        Form::open_where(|axis| axis == 0 || item.is_open(axis - 1))
    }

    /// Runs the body until the trip count is reached or the condition fails. Scanned values go to `stacks`.
    fn iterate(
        &mut self,
        call: LoopCall<'_>,
        mut stacks: LoopOutputs<'_, '_>,
        run: &mut RunContext<'_, '_>,
        run_body: &mut RunBody<'_>,
    ) -> Result<()> {
        let limits = &run.planner.settings.limits;
        let trip_count = match call.input(LoopBody::COUNT_INPUT) {
            Some(count) => single_integer("trip count", count)?,
            None => i64::MAX,
        };
        self.reset(call)?;

        let mut iteration = 0i64;
        while iteration < trip_count && self.condition_holds()? {
            run.loop_iterations += 1;
            CoreError::check_limit("loop_iterations", run.loop_iterations, limits.loop_iterations)?;
            self.arguments[LoopBody::COUNT_INPUT].bytes_mut().copy_from_slice(&iteration.to_ne_bytes());
            let inputs = BodyInputs { arguments: &self.arguments, forms: &self.argument_forms, call };
            let stacks =
                Stacks { outputs: stacks.skip(0), iteration: iteration as usize, max_bytes: limits.memory };
            let targets =
                OutputTargets { stacks: Some(stacks), ..OutputTargets::all_owned(&mut self.results) };
            run_body(&inputs, targets, &mut self.result_forms, run)?;

            self.carry_results_over(call, limits.memory)?;
            iteration += 1;
        }
        if iteration == 0 && !call.body.empty_stacks.is_empty() {
            return self.write_empty_stacks(call, stacks, run);
        }
        stacks.check_filled(iteration as usize)
    }

    /// Sets the arguments for the first iteration.
    fn reset(&mut self, call: LoopCall<'_>) -> Result<()> {
        let body = call.body;
        self.arguments.resize_with(LoopBody::FIRST_CARRIED_INPUT + body.carried, Tensor::default);
        self.results.resize_with(body.first_scanned_output(), Tensor::default);
        self.result_forms.clear();
        self.argument_forms.clear();
        let forms = (0..self.arguments.len()).map(|position| call.form_of_input(position));
        self.argument_forms.extend(forms.map(|form| Form::open_where(|axis| form.is_open(axis))));

        let integer = TensorInfo::plain(DataType::I64, Shape::SCALAR);
        let zero = RunValue::Tensor { info: &integer, bytes: &0i64.to_ne_bytes() };
        copy_into(&mut self.arguments[LoopBody::COUNT_INPUT], zero)?;
        // The condition and the carried values start as the loop's inputs. Only the condition can be absent, and is
        // true then.
        let boolean = TensorInfo::plain(DataType::Bool, Shape::SCALAR);
        let truth = RunValue::Tensor { info: &boolean, bytes: &[1] };
        for (position, argument) in self.arguments.iter_mut().enumerate().skip(LoopBody::CONDITION_INPUT) {
            copy_into(argument, call.input(position).unwrap_or(truth))?;
        }
        Ok(())
    }

    fn condition_holds(&self) -> Result<bool> {
        Ok(single_integer("condition", RunValue::from(&self.arguments[LoopBody::CONDITION_INPUT]))? != 0)
    }

    /// Makes an iteration's results the arguments of the next. That copies nothing but tails.
    fn carry_results_over(&mut self, call: LoopCall<'_>, max_bytes: usize) -> Result<(), CoreError> {
        let Self { arguments, argument_forms, results, result_forms, .. } = self;
        // A loop that is given no condition ignores its body's.
        if call.instruction.inputs[LoopBody::CONDITION_INPUT].is_some() {
            std::mem::swap(
                &mut arguments[LoopBody::CONDITION_INPUT],
                &mut results[LoopBody::CONDITION_OUTPUT],
            );
        }
        for carried in 0..call.body.carried {
            let (input, output) =
                (LoopBody::FIRST_CARRIED_INPUT + carried, LoopBody::FIRST_CARRIED_OUTPUT + carried);
            let (argument, result) = (&mut arguments[input], &mut results[output]);
            let before = *argument.info().shape();
            if let Form::Tail { axis } = result_forms[output] {
                CoreError::check_limit("memory", argument.bytes().len() + result.bytes().len(), max_bytes)?;
                argument.append(axis, result)?;
            } else {
                std::mem::swap(argument, result);
            }
            let (after, form) = (argument.info().shape(), argument_forms[input]);
            if *after != before {
                argument_forms[input] =
                    Form::open_where(|axis| form.is_open(axis) || after.get(axis) != before.get(axis));
            }
        }
        Ok(())
    }

    /// If no iteration ran, only a plan of the body can tell the shapes of the scanned values.
    ///
    /// There need not be one: the body may be cut, or make no sense for these arguments. The declared shapes are
    /// used then, so a failure to plan is no error.
    fn write_empty_stacks(
        &self,
        call: LoopCall<'_>,
        mut stacks: LoopOutputs<'_, '_>,
        run: &RunContext<'_, '_>,
    ) -> Result<()> {
        let inputs = BodyInputs { arguments: &self.arguments, forms: &self.argument_forms, call };
        let request = SegmentRequest { program: &call.body.program, start: 0, values: &inputs };
        match run.segments.get_or_plan(request, run.planner, run.stop) {
            Ok(segment) if segment.is_last() => {
                let scanned = &segment.plan.outputs[call.body.first_scanned_output()..];
                for (position, item) in scanned.iter().enumerate() {
                    stacks.write(position, RunValue::Tensor { info: &stack_of(0, item)?, bytes: &[] })?;
                }
            }
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Ok(_) | Err(_) => {
                for (position, info) in call.body.empty_stacks.iter().enumerate() {
                    stacks.write(position, RunValue::Tensor { info, bytes: &[] })?;
                }
            }
        }
        Ok(())
    }
}

/// The inputs of a loop's body: the loop's own tensors, then the values that it captures from the outer program.
struct BodyInputs<'a> {
    arguments: &'a [Tensor],
    forms: &'a [Form],
    call: LoopCall<'a>,
}

impl ValueLookup for BodyInputs<'_> {
    fn value(&self, id: ValueId) -> RunValue<'_> {
        match self.arguments.get(id.0) {
            Some(argument) => RunValue::from(argument),
            None => self.call.input(id.0).expect("flattening checks that no capture is missing"),
        }
    }

    fn form(&self, id: ValueId) -> Form {
        self.forms.get(id.0).copied().unwrap_or_else(|| self.call.form_of_input(id.0))
    }
}

/// Makes `to` a copy of the tensor `from`, in the memory that it has if that is large enough.
fn copy_into(to: &mut Tensor, from: RunValue<'_>) -> Result<(), CoreError> {
    to.reuse(from.info())?;
    to.bytes_mut().copy_from_slice(from.bytes());
    Ok(())
}

/// The one element of an integer or boolean tensor, which an error calls by its `role`.
fn single_integer(role: &str, tensor: RunValue<'_>) -> Result<i64, CoreError> {
    let info = tensor.info();
    ensure!(info.elements() == 1 && !info.is_real(), "the {role} must be one integer or bool, not {info}");
    let view = TensorView::from_bytes(info.clone(), tensor.bytes())?;
    Ok(with_element!(info.dtype(), T => Element::to_f64(view.values::<T>()?[0])) as i64)
}
