//! Concatenation. Its output is a matrix, and each part is a *band* of the columns.
//!
//! A part that nothing else reads is written in place: the layers that compute it [join](super::fusion::joins) this
//! workload, and their epilogue stores into the band. `concat.cl` copies the other parts, many in one launch.

use inferrite_core::Result;
use inferrite_core::backend::{Operand, Operation};

use super::ClaimedChain;
use super::fusion::Producers;
use crate::codegen::{
    AccessPattern, BufferRef, Destination, Epilogue, Kernel, KernelSequence, files, stored_type,
};

/// The most parts that one kernel copies. It keeps the arguments within the 1,024 bytes that every device allows.
const MAX_PARTS_PER_KERNEL: usize = 16;

/// One input of a concatenation, and its columns in the output.
#[derive(Clone, Copy)]
struct Band<'a> {
    part: Operand<'a>,
    start: usize,
    len: usize,
}

impl ClaimedChain<'_> {
    pub(super) fn concat(self, axis: usize) -> Result<KernelSequence> {
        let rows = self.output().shape().around(axis).outer;
        let pitch = self.output().elements() / rows;
        let mut sequence = KernelSequence::new("strided copy", self.output().dtype());
        let mut algorithms = Vec::new();
        let mut most_flops = 0;
        let mut copied = Vec::new();
        let mut start = 0;
        for &part in self.head.inputs.iter().flatten().filter(|part| part.info.elements() > 0) {
            let len = part.info.elements() / rows;
            if let Some(producer) = self.producers.of(part.id) {
                let pattern = AccessPattern::new(&[rows, len], &[pitch, 1]).offset_by(start);
                let written =
                    self.write_in_place(producer, &Destination { pattern, bytes: self.output().byte_len() })?;
                if !algorithms.contains(&written.record.algorithm) {
                    algorithms.push(written.record.algorithm.clone());
                }
                // The profiler holds the workload against the ceiling of the part with the most arithmetic.
                let flops = producer[0].flops();
                if flops >= most_flops {
                    (sequence.record, most_flops) = (written.record.clone(), flops);
                }
                sequence.append(written);
            } else {
                copied.push(Band { part, start, len });
            }
            start += len;
        }
        if !algorithms.is_empty() {
            sequence.record.algorithm = format!("{}, in place", algorithms.join(" and ")).into();
        }
        for bands in copied.chunks(MAX_PARTS_PER_KERNEL) {
            sequence.kernels.push(self.copy_bands(bands, rows, pitch)?);
        }
        Ok(sequence)
    }

    /// The kernels of the layers that compute a part. Reshapes at their end move no element, and are left out.
    fn write_in_place(self, producer: &[Operation<'_>], destination: &Destination) -> Result<KernelSequence> {
        let layers = producer.iter().take_while(|operation| !operation.layer.is_view()).count();
        let (head, tail) = (&producer[0], &producer[1..layers]);
        ClaimedChain { head, tail, producers: Producers::NONE, destination: Some(destination), ..self }
            .kernels()
    }

    fn copy_bands(self, bands: &[Band<'_>], rows: usize, pitch: usize) -> Result<Kernel> {
        /// The rows over which a work-item spreads the cost of finding its part, if that leaves enough work-items.
        const ITEM_ROWS: usize = 4;
        const ITEMS_PER_UNIT: usize = 512;

        // A power of two that divides this divides each start and each length.
        let width = self.vector_width(bands.iter().fold(pitch, |bits, band| bits | band.start | band.len));
        let vectors = bands.iter().map(|band| band.len / width).sum::<usize>();
        let is_large = rows / ITEM_ROWS * vectors >= self.device().compute_units * ITEMS_PER_UNIT;
        let item_rows = if is_large { ITEM_ROWS } else { 1 };
        let mut kernel = Kernel::with_work_items(
            "concat",
            files::CONCAT,
            self.device(),
            rows.div_ceil(item_rows) * vectors,
        );
        kernel.define("ITEM_ROWS", item_rows).pass_divisor("vectors", vectors);
        kernel.pass_int("rows", rows).pass_int("y_pitch", pitch);

        let dtype = self.input_to_copy().element.dtype;
        let mut each_part = String::new();
        let mut end = 0;
        // The count is rounded up, so that many concatenations share a program. No position reaches a surplus part.
        for (index, band) in bands.iter().cycle().take(bands.len().next_power_of_two()).enumerate() {
            end += if index < bands.len() { band.len } else { 0 };
            each_part += &format!("DO({index}) ");
            kernel.pass_input(&format!("x_{index}"), stored_type(dtype), BufferRef::input(band.part));
            kernel.pass_int(&format!("end_{index}"), end).pass_int(&format!("start_{index}"), band.start);
        }
        kernel.define("EACH_PART(DO)", each_part).define_vector_type("x", dtype, width);
        self.finish_with_copy(Epilogue::new(&mut kernel, width, stored_type(dtype)), "result")?;
        Ok(kernel)
    }
}
