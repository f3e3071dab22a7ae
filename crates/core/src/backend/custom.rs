//! The workload of a custom layer, which is the same for every backend that runs on the host.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Buffers, Executor, Implementation, Operation, Prepared, Record, Workload};
use crate::layer::CustomLayer;
use crate::{Result, TensorInfo, TensorMut, TensorView, unsupported};

/// A run's inputs or outputs. Only a layer with more than eight makes a run allocate.
type Tensors<T> = SmallVec<[T; 8]>;

impl Prepared {
    /// A workload that calls [`CustomLayer::run`] on the operands of `operation`, whose layer is `custom`.
    pub fn custom(custom: &Arc<dyn CustomLayer>, operation: &Operation<'_>) -> Result<Self> {
        let inputs = || operation.inputs.iter().flatten();
        // A custom layer may have no inputs.
        let first_operand = inputs().chain(&operation.outputs).next();
        let arithmetic =
            first_operand.ok_or_else(|| unsupported!("{operation} has no operands"))?.info.dtype();
        let workload = CustomWorkload {
            layer: Arc::clone(custom),
            inputs: operation.inputs.iter().map(|input| input.map(|input| input.info.clone())).collect(),
            outputs: operation.outputs.iter().map(|output| output.info.clone()).collect(),
        };
        Ok(Self {
            implementation: Implementation::Host(Box::new(workload)),
            reads: inputs().map(|input| input.id).collect(),
            scratch_bytes: 0,
            record: Record { algorithm: "custom".into(), instruction_set: "scalar".into(), arithmetic },
        })
    }
}

struct CustomWorkload {
    layer: Arc<dyn CustomLayer>,
    /// `None` for an optional input that is absent.
    inputs: Vec<Option<TensorInfo>>,
    outputs: Vec<TensorInfo>,
}

impl Workload for CustomWorkload {
    fn run(&self, buffers: Buffers<'_, '_>, _executor: &dyn Executor) -> Result<()> {
        if buffers.outputs.iter().all(|bytes| bytes.is_empty()) {
            return Ok(());
        }
        // Only the inputs that are present have a buffer.
        let mut input_bytes = buffers.inputs.iter();
        let mut inputs = Tensors::new();
        for info in &self.inputs {
            let view = |info: &TensorInfo| Some(TensorView::from_bytes(info.clone(), input_bytes.next()?));
            inputs.push(info.as_ref().and_then(view).transpose()?);
        }
        let mut outputs = Tensors::new();
        for (info, bytes) in self.outputs.iter().zip(buffers.outputs) {
            outputs.push(TensorMut::from_bytes(info.clone(), bytes)?);
        }
        self.layer.run(&inputs, &mut outputs)
    }
}
