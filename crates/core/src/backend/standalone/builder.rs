//! Describes one layer's operands, from which a [`PreparedLayer`] is made.

use super::PreparedLayer;
use crate::backend::{Backend, Executor, Operand, Operation, PlanResources, Precision, Sequential};
use crate::{Constant, ElementType, Error, ErrorKind, Layer, Result, TensorInfo, ValueId};

/// A layer and its inputs, which are added in the order that the [`Layer`] lists them.
#[must_use]
pub struct LayerBuilder<'a> {
    layer: Layer,
    inputs: Vec<Option<Input>>,
    output_type: Option<ElementType>,
    precision: Precision,
    executor: &'a dyn Executor,
}

struct Input {
    info: TensorInfo,
    /// Absent for an input that each run gives.
    constant: Option<Constant>,
}

impl<'a> LayerBuilder<'a> {
    pub(super) fn new(layer: Layer) -> Self {
        Self {
            layer,
            inputs: Vec::new(),
            output_type: None,
            precision: Precision::F32,
            executor: &Sequential,
        }
    }

    /// Adds an input that each run gives.
    pub fn input(mut self, info: TensorInfo) -> Self {
        self.inputs.push(Some(Input { info, constant: None }));
        self
    }

    /// Adds an input that is the same in every run, so that the backend can pack it.
    pub fn constant(mut self, constant: impl Into<Constant>) -> Self {
        let constant = constant.into();
        self.inputs.push(Some(Input { info: constant.info().clone(), constant: Some(constant) }));
        self
    }

    /// Leaves out an optional input that comes before a given one.
    pub fn skip_input(mut self) -> Self {
        self.inputs.push(None);
        self
    }

    /// The scale and zero point of a quantized output, which otherwise are those of the first input.
    pub fn output_type(mut self, element: impl Into<ElementType>) -> Self {
        self.output_type = Some(element.into());
        self
    }

    /// Lets the backend compute an `f32` layer in a lower precision.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// The threads that pack the weights and run the layer. The default is the calling thread alone.
    pub fn executor(mut self, executor: &'a dyn Executor) -> Self {
        self.executor = executor;
        self
    }

    /// Validates the layer, and has the backend make its workload.
    pub fn prepare(&self, backend: &dyn Backend) -> Result<PreparedLayer<'a>> {
        let outputs = self.outputs()?;
        let inputs = self.inputs.iter().enumerate().map(|(id, input)| {
            let Input { info, constant } = input.as_ref()?;
            Some(Operand { id: ValueId(id), info, constant: constant.as_ref() })
        });
        let operation = Operation::numbered(&self.layer, inputs.collect(), &outputs);
        if operation.needs_workload() {
            backend.is_supported(&operation)?;
        }
        let variables: Vec<_> =
            operation.inputs.iter().flatten().filter(|input| input.constant.is_none()).copied().collect();
        let resources = PlanResources::default();
        let context = resources.context(self.precision, self.executor);
        PreparedLayer::new(backend, &[operation], &variables, &context, self.executor)
    }

    fn outputs(&self) -> Result<Vec<TensorInfo>> {
        let infos: Vec<_> = self.inputs.iter().map(|input| Some(&input.as_ref()?.info)).collect();
        // There is no model here: operands that do not fit the layer are the caller's.
        let mut outputs = self.layer.infer(&infos).map_err(Error::blame_caller)?;
        if let (Some(wanted), Some(first)) = (&self.output_type, outputs.first_mut()) {
            if !self.layer.can_produce(first, wanted) {
                let message = format!("{} gives {first}, and cannot give {wanted}", self.layer.name());
                return Err(Error::new(ErrorKind::Input, message));
            }
            *first = TensorInfo::new(wanted.clone(), first.shape())?;
        }
        Ok(outputs)
    }
}
