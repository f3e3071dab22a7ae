//! How much arithmetic an operation takes: for the profiler's rates, and to bound constant folding.

use super::{Operand, Operation};
use crate::layer::{self, Layer};

/// The operations for each element of a softmax or a layer norm, roughly.
const NORMALIZATION_FLOPS: usize = 5;
/// A bilinear sample is four multiply-adds.
const BILINEAR_FLOPS: usize = 8;
/// Sorting and Fourier transforms take `n log n`. This stands for the logarithm, as if `n` were 2³².
const MAX_LOG_LEN: usize = 32;

/// The arithmetic of one operation.
#[derive(Default)]
struct Cost {
    /// See [`Operation::flops`].
    flops: u64,
    /// The most that it can take, where `flops` does not cover that.
    bound: u64,
}

impl Cost {
    /// Exactly so many operations for each of so many elements.
    fn exactly(elements: usize, operations_each: usize) -> Self {
        Self { flops: times(elements, operations_each), bound: 0 }
    }

    /// For a recurrence, in which each step of each sequence takes a multiply-add for every weight.
    fn of_steps(sums: Operand<'_>, weights: Operand<'_>, projection: Option<Operand<'_>>) -> Self {
        let rows = sums.info.shape()[0].saturating_mul(sums.info.shape()[1]);
        let weights = weights.info.elements() + projection.map_or(0, |projection| projection.info.elements());
        // A step takes time even if it has no weights.
        Self { bound: rows as u64, ..Self::exactly(rows, weights.saturating_mul(2)) }
    }

    /// For work that depends on the tensors' contents, or on the algorithm.
    fn at_most(elements: usize, operations_each: usize) -> Self {
        Self { flops: 0, bound: times(elements, operations_each) }
    }
}

fn times(elements: usize, operations_each: usize) -> u64 {
    (elements as u64).saturating_mul(operations_each as u64)
}

impl Operation<'_> {
    /// The arithmetic operations of a direct implementation, counting a multiply-add as two.
    ///
    /// It is zero for a layer that only moves or converts elements, or whose work depends on their values.
    pub fn flops(&self) -> u64 {
        self.cost().flops
    }

    /// Like [`Self::flops`], with the most that sampling, sorting and searching can take whatever the contents.
    pub fn worst_case(&self) -> u64 {
        let Cost { flops, bound } = self.cost();
        flops.max(bound)
    }

    /// The match has no wildcard: a new layer that counted as free would escape the limit on folding.
    fn cost(&self) -> Cost {
        use Layer::*;
        let shape = |input: usize| self.input(input).info.shape();
        let outputs = self.outputs.first().map_or(0, |output| output.info.elements());
        match self.layer {
            Conv(_) => {
                let weights_per_output = shape(1).elements() / shape(1)[0].max(1);
                Cost::exactly(outputs, 2 * weights_per_output)
            }
            TransposeConv(_) => {
                let channels = shape(0)[shape(0).rank() - 1];
                Cost {
                    flops: times(shape(0).elements(), 2 * shape(1).elements() / channels.max(1)),
                    // The output may be far larger than the input, and each of its elements may try every tap.
                    bound: times(outputs, shape(1)[1..].iter().product()),
                }
            }
            MatMul(matmul) => {
                Cost::exactly(outputs, matmul.dims(shape(0), shape(1)).map_or(0, |dims| 2 * dims.k))
            }
            Attention(attention) => {
                // Each element of the query, and each of the result, takes a multiply-add for every key.
                let keys = shape(1)[attention.key_axis()];
                Cost::exactly(shape(0).elements() + outputs, 2 * keys)
            }
            Recurrence(_) => {
                let given = layer::RecurrenceOperands::from_list(&self.inputs);
                given.map_or(Cost::default(), |given| {
                    Cost::of_steps(given.sums, given.weights, given.projection)
                })
            }
            IntegerLstm(_) => {
                let given = layer::IntegerLstmOperands::from_list(&self.inputs);
                given.map_or(Cost::default(), |given| {
                    Cost::of_steps(given.sums, given.weights, given.projection)
                })
            }
            Pool(pool) => Cost::exactly(outputs, pool.kernel.iter().copied().fold(1, usize::saturating_mul)),
            Unary(_) | Binary(_) | Compare(_) | Cumulative(_) => Cost::exactly(outputs, 1),
            Reduce(_) | ArgReduce(_) => Cost::exactly(shape(0).elements(), 1),
            Softmax(_) | LayerNorm(_) => Cost::exactly(outputs, NORMALIZATION_FLOPS),
            // Two products and their sum.
            Rotary(_) => Cost::exactly(outputs, 3),

            RoiAlign(align) => {
                let side = match align.sampling_ratio {
                    0 => layer::RoiAlign::MAX_SAMPLES,
                    given => given,
                };
                Cost::at_most(outputs, side.saturating_mul(side).saturating_mul(BILINEAR_FLOPS))
            }
            // Cubic sampling has four taps along each spatial axis.
            GridSample(_) => Cost::at_most(outputs, 4usize.pow(shape(0).rank() as u32 - 2)),
            Resize(_) => Cost::at_most(shape(0).elements().max(outputs), BILINEAR_FLOPS),
            Dft(_) | TopK(_) => Cost::at_most(shape(0).elements().max(outputs), MAX_LOG_LEN),
            Scatter(_) => Cost::at_most(shape(2).elements(), 1),
            // Each score's box may be compared with every box that is picked.
            NonMaxSuppression(rule) => {
                Cost::at_most(shape(1).elements(), rule.max_per_class.min(shape(1)[2]))
            }
            DetectionPostProcess(rule) => {
                Cost::at_most(shape(1).elements(), rule.max_detections.min(shape(1)[1]))
            }

            // These only move or convert elements.
            Select | Cast(_) | Quantize(_) | Dequantize(_) | Reinterpret(_) | Reshape(_) => Cost::default(),
            Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Gather(_) => Cost::default(),
            Update(_) | NonZero => Cost::default(),
            // Nothing is known of these.
            If(_) | Loop(_) | Lowering(_) | Custom(_) => Cost::default(),
        }
    }
}
