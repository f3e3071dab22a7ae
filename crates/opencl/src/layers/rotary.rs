//! Rotary position embedding, with `rotary.cl`.

use inferrite_core::layer::Rotary;
use inferrite_core::{DataType, Result, Shape};

use super::ClaimedChain;
use crate::codegen::{AccessPattern, Epilogue, KernelSequence, TypedBuffer, files};

impl ClaimedChain<'_> {
    pub(super) fn rotary(self, &Rotary { pairs, interleaved }: &Rotary) -> Result<KernelSequence> {
        let [x, cosines, sines] = [0, 1, 2].map(|position| self.head.input(position));
        let (rows, depth) = split_last_axis(x.info.shape())?;
        let (table_rows, table_width) = split_last_axis(cosines.info.shape())?;
        // A vector must not cross the end of a row, of the rotated features or, if pairs are apart, of their first half.
        let run = if interleaved { 2 * pairs } else { pairs };
        let width = self.vector_width(depth).min(self.vector_width(run));
        let table_vector = if interleaved { width.div_ceil(2) } else { width };

        let mut kernel = self.kernel_over_output("rotary", files::ROTARY, width);
        kernel.define_flag("INTERLEAVED", interleaved).pass_divisor("depth", depth);
        kernel.pass_int("pairs", pairs).pass_int("second_angles", table_width - pairs);
        kernel.pass_numbers("x", &TypedBuffer::input(x), width);
        kernel.pass_vectors("cosines", &TypedBuffer::input(cosines), table_vector);
        kernel.pass_vectors("sines", &TypedBuffer::input(sines), table_vector);
        kernel.define_access(
            "table_row",
            &AccessPattern::broadcast(&table_rows, &rows).of_records(table_width),
        );
        self.finish_with_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(KernelSequence::new("rotation", DataType::F32).then(kernel))
    }
}

/// A shape's leading axes, and the extent of its last.
fn split_last_axis(shape: &Shape) -> Result<(Shape, usize)> {
    let last = shape.rank() - 1;
    Ok((Shape::new(&shape[..last])?, shape[last]))
}
