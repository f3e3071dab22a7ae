//! A gather from weights in blocks, which unpacks just the elements that it picks.

use inferrite_core::layer::Gather;
use inferrite_core::{DataType, Result};

use super::PackedInput;
use crate::codegen::{Epilogue, KernelSequence};
use crate::layers::ClaimedChain;

impl ClaimedChain<'_> {
    pub(in crate::layers) fn block_lookup(
        self,
        gather: Gather,
        table: PackedInput<'_>,
    ) -> Result<KernelSequence> {
        let lines = self.input().info.shape().around(table.axis);
        let (mut kernel, width) = self.gather_kernel("block_lookup", gather);
        kernel.define_flag("IN_BLOCKS", true);
        kernel.pass_divisor("line_len", lines.len).pass_divisor("inner", lines.inner);
        self.pass_block_weights(&mut kernel, table.blocks)?;
        self.finish_with_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(KernelSequence::new("lookup in packed blocks", DataType::F32).then(kernel))
    }
}
