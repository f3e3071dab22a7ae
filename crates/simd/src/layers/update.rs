//! [`Update`]: writes rows into a tensor, in place if the runtime asks for that.
//!
//! Seen as bytes, the tensor is a matrix with a *line* for each position before the axis. The rows are one run of
//! bytes in each line. They are few beside a model's other work, so one thread copies them.

use bytemuck::cast_slice;
use inferrite_core::backend::{Buffers, Executor, Operation, Workload};
use inferrite_core::layer::Update;
use inferrite_core::{AxisSplit, DataType, Error, Layer, Result};

use super::workload::LayerWorkload;

pub(super) fn create(layer: &Update, operation: &Operation<'_>) -> LayerWorkload {
    let [x, rows, offsets] = [0, 1, 2].map(|position| operation.input(position));
    let AxisSplit { outer: lines, len, inner } = x.info.shape().around(layer.axis);
    let workload = UpdateWorkload {
        lines_per_offset: lines / offsets.info.elements().max(1),
        len,
        rows: rows.info.shape()[layer.axis],
        row_bytes: inner * x.info.dtype().size(),
        offset_type: offsets.info.dtype(),
    };
    LayerWorkload {
        algorithm: "row update",
        arithmetic: x.info.dtype(),
        reads: vec![x.id, rows.id, offsets.id],
        scratch_bytes: 0,
        workload: Box::new(workload),
    }
}

/// Whether a chain starts with a concatenation and an update of its result, as for a cache that grows.
pub(super) fn fuses_concat(chain: &[Operation<'_>]) -> bool {
    let [concat, update, ..] = chain else { return false };
    let is_joined = |position: usize| update.input(position).id == concat.output().id;
    matches!((concat.layer, update.layer), (Layer::Concat(_), Layer::Update(_)))
        && [0, 1, 2].map(is_joined) == [true, false, false]
}

/// Runs the workload of a [fused](fuses_concat) concatenation, and then updates its output in place.
pub(super) fn after(concat: LayerWorkload, layer: &Update, operation: &Operation<'_>) -> LayerWorkload {
    let update = create(layer, operation);
    let parts = concat.reads.len();
    let reads = [&concat.reads, &update.reads[1..]].concat();
    let run = move |Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, executor: &dyn Executor| {
        concat.workload.run(Buffers { inputs: &inputs[..parts], outputs, scratch }, executor)?;
        let in_place = [&[], inputs[parts], inputs[parts + 1]];
        update.workload.run(Buffers { inputs: &in_place, outputs, scratch }, executor)
    };
    LayerWorkload { reads, ..LayerWorkload::new("copy; row update", operation, concat.scratch_bytes, run) }
}

struct UpdateWorkload {
    lines_per_offset: usize,
    /// The size of the tensor along the axis.
    len: usize,
    /// How many of those positions are written.
    rows: usize,
    /// The size of one position in one line.
    row_bytes: usize,
    offset_type: DataType,
}

impl UpdateWorkload {
    /// The offset at this position, if the rows fit there.
    fn offset(&self, offsets: &[u8], position: usize) -> Result<usize> {
        let offset = match self.offset_type {
            DataType::I32 => cast_slice::<u8, i32>(offsets)[position].into(),
            _ => cast_slice::<u8, i64>(offsets)[position],
        };
        let index = match usize::try_from(offset) {
            Ok(offset) if offset <= self.len - self.rows => return Ok(offset),
            Ok(_) => offset.saturating_add(self.rows as i64 - 1),
            Err(_) => offset,
        };
        Err(Error::IndexOutOfRange { index, len: self.len })
    }
}

impl Workload for UpdateWorkload {
    fn run(&self, Buffers { inputs, outputs, .. }: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        let (&[x, rows, offsets], [y, saved @ ..]) = (inputs, outputs) else {
            unreachable!("Update has three inputs and an output")
        };
        if !x.is_empty() {
            y.copy_from_slice(x);
        }
        if rows.is_empty() {
            return Ok(());
        }
        // All are checked first, so that a failure leaves a tensor that is updated in place as it was.
        for position in 0..offsets.len() / self.offset_type.size() {
            self.offset(offsets, position)?;
        }
        let run_bytes = self.rows * self.row_bytes;
        let lines = y.chunks_exact_mut(self.len * self.row_bytes).zip(rows.chunks_exact(run_bytes));
        for (index, (line, run)) in lines.enumerate() {
            let start = self.offset(offsets, index / self.lines_per_offset)? * self.row_bytes;
            let target = &mut line[start..][..run_bytes];
            if let [saved] = saved {
                saved[index * run_bytes..][..run_bytes].copy_from_slice(target);
            }
            target.copy_from_slice(run);
        }
        Ok(())
    }

    fn can_update_in_place(&self) -> bool {
        true
    }
}
