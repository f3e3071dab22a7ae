use std::fmt;

use crate::layer::{MatMulDims, RoiAlign};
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
    pub(crate) fn on_constants(
        layer: &'a Layer,
        inputs: &'a [Option<Constant>],
        outputs: &'a [TensorInfo],
    ) -> Self {
        let input = |(id, constant): (usize, &'a Option<Constant>)| {
            let constant = constant.as_ref()?;
            Some(Operand { id: ValueId(id), info: constant.info(), constant: Some(constant) })
        };
        let output = |(id, info)| Operand { id: ValueId(id), info, constant: None };
        let outputs = (inputs.len()..).zip(outputs).map(output).collect();
        Self { layer, inputs: inputs.iter().enumerate().map(input).collect(), outputs }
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

    /// The arithmetic operations of a direct implementation, counting a multiply-add as two.
    pub fn flops(&self) -> u64 {
        let count = |operand: Operand| operand.info.elements() as u64;
        let extent = |input: usize, axis: usize| self.input(input).info.shape()[axis] as u64;
        let outputs = self.outputs.first().map_or(0, |&output| count(output));
        let (elements, each) = match self.layer {
            Layer::Conv(_) => (outputs, 2 * count(self.input(1)) / extent(1, 0).max(1)),
            Layer::TransposeConv(_) => {
                let channels = extent(0, self.input(0).info.rank() - 1);
                (count(self.input(0)), 2 * count(self.input(1)) / channels.max(1))
            }
            Layer::MatMul(matmul) => {
                let dims = matmul.dims(self.input(0).info.shape(), self.input(1).info.shape());
                (outputs, dims.map_or(0, |MatMulDims { k, .. }| 2 * k as u64))
            }
            Layer::Attention(_) => (count(self.input(0)) + outputs, 2 * extent(1, 1)),
            Layer::Pool(pool) => (outputs, pool.kernel.iter().fold(1u64, |n, &k| n.saturating_mul(k as u64))),
            Layer::Unary(_) | Layer::Binary(_) | Layer::Compare(_) | Layer::Cumulative(_) => (outputs, 1),
            Layer::Reduce(_) | Layer::ArgReduce(_) => (count(self.input(0)), 1),
            Layer::Softmax(_) | Layer::LayerNorm(_) => (outputs, 5),
            _ => (0, 0),
        };
        elements.saturating_mul(each)
    }

    /// Like [`Self::flops`], with the most that sampling, sorting and searching can take whatever the contents.
    pub fn worst_case(&self) -> u64 {
        let count = |input: usize| self.input(input).info.elements();
        let outputs = self.outputs.first().map_or(0, |output| output.info.elements());
        let (elements, each) = match self.layer {
            Layer::TransposeConv(_) => (outputs, self.input(1).info.shape()[1..].iter().product()),
            Layer::RoiAlign(align) => {
                let samples =
                    if align.sampling_ratio > 0 { align.sampling_ratio } else { RoiAlign::MAX_SAMPLES };
                (outputs, samples.saturating_mul(samples).saturating_mul(8))
            }
            Layer::GridSample(_) => (outputs, 4usize.pow(self.input(0).info.rank() as u32 - 2)),
            Layer::Resize(_) => (count(0).max(outputs), 8),
            Layer::Dft(_) | Layer::TopK(_) => (count(0).max(outputs), 32),
            Layer::Scatter(_) => (count(2), 1),
            Layer::NonMaxSuppression(rule) => {
                (count(1), rule.max_per_class.min(self.input(1).info.shape()[2]))
            }
            Layer::DetectionPostProcess(rule) => {
                (count(1), rule.max_detections.min(self.input(1).info.shape()[1]))
            }
            _ => (0, 0),
        };
        self.flops().max((elements as u64).saturating_mul(each as u64))
    }
}

impl fmt::Display for Operation<'_> {
    /// Such as `Add(f32[2, 3], f32[3])`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<_> = self.inputs.iter().flatten().map(|input| input.info.to_string()).collect();
        write!(f, "{}({})", self.layer.name(), inputs.join(", "))
    }
}
