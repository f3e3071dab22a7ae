//! Reduce, ArgMin and ArgMax: a [`ReductionTree`] whose last stage has the epilogue.

use inferrite_core::Result;
use inferrite_core::layer::{ArgReduce, Axes, ReduceOp};

use super::reduction_tree::{OpenStage, ReductionTree};
use super::statistic::Statistic;
use super::{ClaimedChain, arithmetic_type};
use crate::codegen::{Epilogue, KernelSequence, TypedBuffer};

impl<'a> ClaimedChain<'a> {
    pub(super) fn reduce(self, op: ReduceOp, axes: Axes) -> Result<KernelSequence> {
        let count = axes.elements(self.input().info.shape());
        let tree = self.statistic_of_input(Statistic::Combined(op), axes);
        self.reduce_to_output(&tree, |epilogue| match op {
            ReduceOp::Mean if self.input().info.is_real() => {
                format!("divide(result, {})", epilogue.pass_float("count", count as f32))
            }
            // The mean of no integers is zero.
            ReduceOp::Mean => format!("result / {}", epilogue.pass_int("count", count.max(1) as i32)),
            _ => "result".into(),
        })
    }

    pub(super) fn arg_reduce(self, reduce: &ArgReduce) -> Result<KernelSequence> {
        let statistic = Statistic::Position { extreme: reduce.extreme, last: reduce.last };
        let mut tree = self.statistic_of_input(statistic, reduce.axes);
        // Quantized values are in the same order as the numbers that they stand for, so they need no decoding.
        tree.input.element.quantization = None;
        self.reduce_to_output(&tree, |_| "INDEX_OF(result)".into())
    }

    /// The tree that computes a statistic of the head's input.
    pub(super) fn statistic_of_input(self, statistic: Statistic, axes: Axes) -> ReductionTree<'a> {
        let input = self.input();
        ReductionTree {
            device: self.device(),
            statistic,
            input: TypedBuffer::input(input),
            shape: *input.info.shape(),
            axes,
        }
    }

    /// The kernels of a tree. `output_number` gives the layer's output from `result`, which is the final
    /// `Partial`.
    fn reduce_to_output(
        self,
        tree: &ReductionTree<'_>,
        output_number: impl Fn(&mut Epilogue<'_>) -> String,
    ) -> Result<KernelSequence> {
        let mut sequence = KernelSequence::unnamed(arithmetic_type(self.input().info));
        let OpenStage { mut kernel, width, .. } = tree.append_to(&mut sequence);
        kernel.define_flag("HAS_EPILOGUE", true);
        let mut epilogue = Epilogue::new(&mut kernel, width, "Partial");
        let number = output_number(&mut epilogue);
        self.finish_with_number(epilogue, &number)?;
        sequence.kernels.push(kernel);
        sequence.record.algorithm = format!("{}-stage tree", sequence.kernels.len()).into();
        Ok(sequence)
    }
}
