//! What every layer's `create` function takes, a [`LayerContext`], and what it gives, a [`LayerWorkload`].
//!
//! A workload sees its output as a matrix of bytes, and estimates its work in cycles. From that the context
//! derives a [`Split`]: the number of threads, and the size of the [regions](crate::parallel) that they fill. The
//! estimates affect only speed.

use inferrite_core::backend::{
    Buffers, Executor, Implementation, Operation, Precision, Prepared, Record, TableBudget, Workload,
};
use inferrite_core::{DataType, Result, ValueId};
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{Isa, MatMut, RegionOrigin, RegionSize};

use super::encoding::EncodedElement;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A row is cut into regions at multiples of this many elements, which are whole vectors and cache lines
/// of any type.
pub(super) const REGION_ALIGNMENT: usize = 64;

/// The machine and the limits that a workload is made for.
#[derive(Clone, Copy)]
pub(super) struct LayerContext<'a> {
    pub cpu: &'a CpuModel,
    pub executor: &'a dyn Executor,
    /// The lowest precision that the user permits.
    pub precision: Precision,
    /// Limits the memory of tables that are worked out ahead, whose size a model could otherwise make huge.
    pub tables: &'a TableBudget,
}

impl LayerContext<'_> {
    /// About how many cycles it takes to read or write this many bytes.
    pub fn cycles_to_move(self, bytes: usize) -> usize {
        bytes / self.cpu.l2_bytes_per_cycle
    }

    /// How many of `count` items make one task, if all of them together take this many cycles.
    pub fn items_per_task(self, count: usize, cycles: usize) -> usize {
        items_per_task(count, self.cpu.threads_for(cycles, self.executor))
    }

    /// Divides work of this many cycles into regions of a given size, whose columns are bytes.
    pub fn split_regions(self, region: RegionSize, cycles: usize) -> Split {
        Split { region, threads: self.cpu.threads_for(cycles, self.executor), scratch: 0 }
    }

    /// Divides work of this many cycles into regions of whole rows.
    pub fn split_rows(self, rows: usize, cycles: usize) -> Split {
        self.split_rows_up_to(usize::MAX, rows, cycles)
    }

    /// Like [`Self::split_rows`], with at most `max_region_rows` in a region.
    pub fn split_rows_up_to(self, max_region_rows: usize, rows: usize, cycles: usize) -> Split {
        split_rows_up_to(self.cpu, self.executor, max_region_rows, rows, cycles)
    }

    /// Divides work of this many cycles on an output that is seen as a single row.
    pub fn split_flat(self, elements: usize, element_size: usize, cycles: usize) -> Split {
        let region_elements = self.items_per_task(elements, cycles).next_multiple_of(REGION_ALIGNMENT);
        self.split_regions(RegionSize { rows: 1, columns: region_elements * element_size }, cycles)
    }
}

fn items_per_task(count: usize, threads: usize) -> usize {
    /// With several tasks each, threads can even out their loads.
    const TASKS_PER_THREAD: usize = 4;

    if threads == 1 { count } else { count.div_ceil(TASKS_PER_THREAD * threads) }
}

/// Divides work of this many cycles into regions of at most `max_region_rows` whole rows.
pub(super) fn split_rows_up_to(
    cpu: &CpuModel,
    executor: &dyn Executor,
    max_region_rows: usize,
    rows: usize,
    cycles: usize,
) -> Split {
    let threads = cpu.threads_for(cycles, executor);
    let region_rows = items_per_task(rows, threads).min(max_region_rows).max(1);
    Split { region: RegionSize::whole_rows(region_rows), threads, scratch: 0 }
}

/// One region of an output, and the scratch of the thread that computes it.
pub(super) struct OutputRegion<'a> {
    /// The output row at which it starts.
    pub first_row: usize,
    /// The byte of that row at which it starts.
    pub first_byte: usize,
    /// The region itself, to be filled.
    pub bytes: MatMut<'a, u8>,
    pub scratch: &'a mut [u8],
}

/// A layer's workload, and what the runtime must know about it.
pub(super) struct LayerWorkload {
    /// The name that `inspect` and the profiler show.
    pub algorithm: &'static str,
    /// The type that it computes in.
    pub arithmetic: DataType,
    /// The values that a run gets as its inputs.
    pub reads: Vec<ValueId>,
    pub scratch_bytes: usize,
    pub workload: Box<dyn Workload>,
}

impl LayerWorkload {
    /// A workload that reads all inputs of `operation`, and computes in the first one's type.
    pub fn new(
        algorithm: &'static str,
        operation: &Operation<'_>,
        scratch_bytes: usize,
        run: impl Fn(Buffers<'_, '_>, &dyn Executor) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let reads = operation.inputs.iter().flatten().map(|input| input.id).collect();
        let arithmetic = operation.input(0).info.dtype();
        Self { algorithm, arithmetic, reads, scratch_bytes, workload: Box::new(ClosureWorkload(run)) }
    }

    /// Like [`Self::new`], where `task` gets the inputs and one region of an output that has `rows` rows.
    pub fn by_regions(
        algorithm: &'static str,
        operation: &Operation<'_>,
        rows: usize,
        split: Split,
        task: impl Fn(&[&[u8]], OutputRegion<'_>) + Send + Sync + 'static,
    ) -> Self {
        let row_bytes = operation.output().info.byte_len().checked_div(rows).unwrap_or(0);
        let split = split.within(rows, row_bytes);
        Self::new(algorithm, operation, split.scratch_bytes(), move |buffers, executor| {
            let Buffers { inputs, outputs, scratch } = buffers;
            let output = MatMut::new(outputs[0], rows, row_bytes);
            for_each_region(&split, executor, output, scratch, |region| task(inputs, region));
            Ok(())
        })
    }

    /// For a layer that has nothing to read, and whose results are then all zero bytes.
    pub fn zeros(operation: &Operation<'_>) -> Self {
        Self::new("zeros", operation, 0, |buffers, _| {
            buffers.outputs.iter_mut().for_each(|output| output.fill(0));
            Ok(())
        })
    }

    pub fn into_prepared(self, isa: Isa) -> Prepared {
        let Self { algorithm, arithmetic, reads, scratch_bytes, workload } = self;
        let record =
            Record { algorithm: algorithm.into(), instruction_set: isa.vector_name().into(), arithmetic };
        Prepared { implementation: Implementation::Host(workload), reads, scratch_bytes, record }
    }
}

/// An output as a matrix with this many rows.
pub(super) fn as_rows(output: &mut [u8], rows: usize) -> MatMut<'_, u8> {
    let row_bytes = output.len().checked_div(rows).unwrap_or(0);
    MatMut::new(output, rows, row_bytes)
}

/// Fills `to` with copies of an element.
pub(super) fn fill_with(isa: Isa, element: EncodedElement, to: &mut [u8]) {
    copy::repeat(isa, element.bytes().len(), Strided::same(element.bytes()), as_rows(to, 1));
}

/// Runs `task` on each region of `output`.
#[inline]
pub(super) fn for_each_region(
    split: &Split,
    executor: &dyn Executor,
    output: MatMut<'_, u8>,
    scratch: &mut [u8],
    task: impl Fn(OutputRegion<'_>) + Sync,
) {
    split.run(executor, output, scratch, &|RegionOrigin { row, column }, mut bytes, scratch| {
        let scratch = &mut scratch[..split.scratch];
        task(OutputRegion { first_row: row, first_byte: column, bytes: bytes.reborrow(), scratch });
    });
}

struct ClosureWorkload<F>(F);

impl<F: Fn(Buffers<'_, '_>, &dyn Executor) -> Result<()> + Send + Sync> Workload for ClosureWorkload<F> {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        self.0(buffers, executor)
    }
}
