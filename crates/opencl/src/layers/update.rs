//! [`Update`], as two kernels: a copy of the tensor, and then `update.cl`.
//!
//! An update in place leaves the first out. The second keeps the rows that it overwrites in the scratch memory, or
//! wherever the runtime wants them: see [`OpenClWorkload`](crate::workload::OpenClWorkload).

use inferrite_core::AxisSplit;
use inferrite_core::layer::Update;

use super::ClaimedChain;
use super::movement::widest_type_dividing;
use crate::codegen::{AccessPattern, BufferRef, Kernel, KernelSequence, files, stored_type};

impl ClaimedChain<'_> {
    pub(super) fn update(self, &Update { axis }: &Update) -> KernelSequence {
        let [x, rows, offsets] = [0, 1, 2].map(|position| self.head.input(position));
        let AxisSplit { outer: lines, len, inner } = x.info.shape().around(axis);
        let row_bytes = inner * x.info.dtype().size();
        let (size, c_type) = widest_type_dividing(row_bytes);
        let stride = row_bytes / size;
        let y = BufferRef::Output { bytes: x.info.byte_len() };
        let mut sequence = KernelSequence::new("row update", x.info.dtype());
        sequence.updated_bytes = Some(rows.info.byte_len());

        let all_vectors = x.info.byte_len() / size;
        let mut copy = Kernel::with_work_items("copy", files::COPY, self.device(), all_vectors);
        copy.pass_input("x", c_type, BufferRef::input(x));
        copy.pass_output("y", c_type, y.clone());

        let row_count = rows.info.shape()[axis];
        let vectors = rows.info.byte_len() / size;
        let offset_count = offsets.info.elements();
        let mut update = Kernel::with_work_items("update", files::UPDATE, self.device(), vectors);
        update.include(files::FAULT).pass_fault_record();
        update.pass_input("rows", c_type, BufferRef::input(rows));
        update.pass_input("offsets", stored_type(offsets.info.dtype()), BufferRef::input(offsets));
        update.pass_output("y", c_type, y);
        update.pass_output("saved", c_type, sequence.allocate_scratch(rows.info.byte_len()));
        update.pass_int("extent", len).pass_int("row_count", row_count).pass_int("stride", stride);
        // Without rows no work-item runs, but a pattern must not be empty.
        let run = (row_count * stride).max(1);
        update.define_access("y_at", &AccessPattern::new(&[lines, run], &[len * stride, 1]));
        let by_offset = AccessPattern::new(&[offset_count, lines / offset_count * run], &[1, 0]);
        update.define_access("offsets_at", &by_offset);
        sequence.then(copy).then(update)
    }
}
