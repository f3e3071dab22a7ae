//! A layer with its operands, as a backend sees it. It borrows from a static graph.

use std::fmt;

use crate::{Constant, Layer, TensorInfo, ValueId};

/// A tensor that an [`Operation`] reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Names it among the operations of a chain, and in [`Prepared::reads`](super::Prepared::reads).
    pub id: ValueId,
    /// Its type and shape.
    pub info: &'a TensorInfo,
    /// Its contents, if they are the same in every run.
    pub constant: Option<&'a Constant>,
}

/// A validated layer with its operands: all that a backend is told.
#[derive(Clone, Debug)]
pub struct Operation<'a> {
    /// What to compute.
    pub layer: &'a Layer,
    /// The inputs, of which optional ones may be `None` or missing from the end.
    pub inputs: Vec<Option<Operand<'a>>>,
    /// The outputs.
    pub outputs: Vec<Operand<'a>>,
}

impl<'a> Operation<'a> {
    /// An operation outside any graph, whose inputs' ids are their positions. The outputs' ids follow those.
    pub(crate) fn numbered(
        layer: &'a Layer,
        inputs: Vec<Option<Operand<'a>>>,
        outputs: &'a [TensorInfo],
    ) -> Self {
        let output = |(id, info)| Operand { id: ValueId(id), info, constant: None };
        let outputs = (inputs.len()..).zip(outputs).map(output).collect();
        Self { layer, inputs, outputs }
    }

    /// An input that the layer requires. Panics if it is absent, which validation rules out.
    pub fn input(&self, index: usize) -> Operand<'a> {
        self.optional(index).expect("a validated layer has its required inputs")
    }

    /// An optional input.
    pub fn optional(&self, index: usize) -> Option<Operand<'a>> {
        self.inputs.get(index).copied().flatten()
    }

    /// The first output.
    pub fn output(&self) -> Operand<'a> {
        self.outputs[0]
    }

    /// Whether there is nothing to write.
    pub fn has_empty_outputs(&self) -> bool {
        self.outputs.iter().all(|output| output.info.elements() == 0)
    }

    /// Whether a backend is asked about it. A view shares its input's memory, and empty outputs take no work.
    pub fn needs_workload(&self) -> bool {
        !self.layer.is_view() && !self.has_empty_outputs()
    }
}

impl fmt::Display for Operation<'_> {
    /// Such as `Add(f32[2, 3], f32[3])`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<_> = self.inputs.iter().flatten().map(|input| input.info.to_string()).collect();
        write!(f, "{}({})", self.layer.name(), inputs.join(", "))
    }
}
