//! How much arithmetic an operation takes: for the profiler's rates, and to bound constant folding.

use super::Operation;
use crate::Layer;
use crate::layer::RoiAlign;

/// So many elements, at so many operations each.
fn times(elements: usize, operations_each: usize) -> u64 {
    (elements as u64).saturating_mul(operations_each as u64)
}

impl Operation<'_> {
    /// The arithmetic operations of a direct implementation, counting a multiply-add as two.
    ///
    /// It is zero for a layer that only moves or converts elements, or whose work depends on their values.
    pub fn flops(&self) -> u64 {
        let shape = |input: usize| self.input(input).info.shape();
        let outputs = self.output_elements();
        match self.layer {
            Layer::Conv(_) => {
                let weights_per_output = shape(1).elements() / shape(1)[0].max(1);
                times(outputs, 2 * weights_per_output)
            }
            Layer::TransposeConv(_) => {
                let channels = shape(0)[shape(0).rank() - 1];
                times(shape(0).elements(), 2 * shape(1).elements() / channels.max(1))
            }
            Layer::MatMul(matmul) => {
                times(outputs, matmul.dims(shape(0), shape(1)).map_or(0, |dims| 2 * dims.k))
            }
            Layer::Attention(_) => {
                // Each element of the query, and each of the result, takes a multiply-add for every key.
                let keys = shape(1)[1];
                times(shape(0).elements() + outputs, 2 * keys)
            }
            Layer::Pool(pool) => {
                times(outputs, pool.kernel.iter().fold(1, |taps, &k| k.saturating_mul(taps)))
            }
            Layer::Unary(_) | Layer::Binary(_) | Layer::Compare(_) | Layer::Cumulative(_) => {
                times(outputs, 1)
            }
            Layer::Reduce(_) | Layer::ArgReduce(_) => times(shape(0).elements(), 1),
            Layer::Softmax(_) | Layer::LayerNorm(_) => times(outputs, 5),
            Layer::Select
            | Layer::Cast(_)
            | Layer::Quantize(_)
            | Layer::Dequantize(_)
            | Layer::Reinterpret(_)
            | Layer::Reshape(_)
            | Layer::Transpose(_)
            | Layer::Broadcast(_)
            | Layer::Slice(_)
            | Layer::Concat(_)
            | Layer::Pad(_)
            | Layer::Gather(_)
            | Layer::NonZero
            | Layer::If(_)
            | Layer::Loop(_)
            | Layer::Lowering(_)
            | Layer::Custom(_) => 0,
            // `worst_case` bounds these.
            Layer::Resize(_)
            | Layer::GridSample(_)
            | Layer::RoiAlign(_)
            | Layer::Dft(_)
            | Layer::TopK(_)
            | Layer::Scatter(_)
            | Layer::NonMaxSuppression(_)
            | Layer::DetectionPostProcess(_) => 0,
        }
    }

    /// Like [`Self::flops`], with the most that sampling, sorting and searching can take whatever the contents.
    pub fn worst_case(&self) -> u64 {
        let shape = |input: usize| self.input(input).info.shape();
        let outputs = self.output_elements();
        let bound = match self.layer {
            Layer::TransposeConv(_) => times(outputs, shape(1)[1..].iter().product()),
            Layer::RoiAlign(align) => {
                let side =
                    if align.sampling_ratio > 0 { align.sampling_ratio } else { RoiAlign::MAX_SAMPLES };
                // A bilinear sample is four multiply-adds.
                times(outputs, side.saturating_mul(side).saturating_mul(8))
            }
            // Cubic sampling has four taps along each spatial axis.
            Layer::GridSample(_) => times(outputs, 4usize.pow(shape(0).rank() as u32 - 2)),
            Layer::Resize(_) => times(shape(0).elements().max(outputs), 8),
            // These take `n log n`, and no axis that is folded is longer than 2³².
            Layer::Dft(_) | Layer::TopK(_) => times(shape(0).elements().max(outputs), 32),
            Layer::Scatter(_) => times(shape(2).elements(), 1),
            // Each score's box may be compared with every box that is picked.
            Layer::NonMaxSuppression(rule) => times(shape(1).elements(), rule.max_per_class.min(shape(1)[2])),
            Layer::DetectionPostProcess(rule) => {
                times(shape(1).elements(), rule.max_detections.min(shape(1)[1]))
            }
            _ => 0,
        };
        self.flops().max(bound)
    }

    fn output_elements(&self) -> usize {
        self.outputs.first().map_or(0, |output| output.info.elements())
    }
}
