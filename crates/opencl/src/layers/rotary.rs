//! Rotary position embedding, with `rotary.cl`.
//!
//! Queries and keys are often slices of a joint projection. Such a slice [joins](super::fusion::joins) the workload, and
//! is read where it lies.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::layer::Rotary;
use inferrite_core::{DataType, Layer, Result, Shape};

use super::ClaimedChain;
use super::movement::slice_pattern;
use crate::codegen::{AccessPattern, Epilogue, KernelSequence, TypedBuffer, files};

/// Whether a rotary embedding can read the result of these layers from their input.
pub(super) fn can_read_through(producer: &[Operation<'_>], rotary: &Operation<'_>) -> bool {
    let is_read_as =
        |position| producer.last().is_some_and(|last| last.output().id == rotary.input(position).id);
    is_read_as(0) && !is_read_as(1) && !is_read_as(2) && sliced(producer).is_some()
}

/// The input of a slice that only reshapes follow, and where the result's elements lie in it.
fn sliced<'a>(producer: &[Operation<'a>]) -> Option<(Operand<'a>, AccessPattern)> {
    let (slice, reshapes) = producer.split_first()?;
    let Layer::Slice(axes) = slice.layer else { return None };
    let source = slice.input(0);
    reshapes
        .iter()
        .all(|reshape| reshape.layer.is_view())
        .then(|| (source, slice_pattern(source.info.shape(), axes)))
}

impl ClaimedChain<'_> {
    pub(super) fn rotary(self, &Rotary { pairs, interleaved }: &Rotary) -> Result<KernelSequence> {
        let [x, cosines, sines] = [0, 1, 2].map(|position| self.head.input(position));
        let (rows, depth) = split_last_axis(x.info.shape())?;
        let (table_rows, table_width) = split_last_axis(cosines.info.shape())?;
        // A vector must not cross the end of a row, of the rotated features or, if pairs are apart, of their first half.
        let run = if interleaved { 2 * pairs } else { pairs };
        let width = self.vector_width(depth).min(self.vector_width(run));
        let whole = || (x, AccessPattern::new(&[x.info.elements()], &[1]));
        let (source, x_at) = self.producers.of(x.id).and_then(sliced).unwrap_or_else(whole);
        let width = if x_at.is_vectorised(width) { width } else { 1 };
        let table_vector = if interleaved { width.div_ceil(2) } else { width };

        let mut kernel = self.kernel_over_output("rotary", files::ROTARY, width);
        kernel.define_flag("INTERLEAVED", interleaved).pass_divisor("depth", depth);
        kernel.pass_int("pairs", pairs).pass_int("second_angles", table_width - pairs);
        kernel.pass_numbers("x", &TypedBuffer::input(source), width).define_access("x_at", &x_at);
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
