//! What planning a layer takes, and what it gives.

use inferrite_core::backend::{
    Buffers, Executor, Implementation, Operation, Prepared, Record, TableBudget, Workload,
};
use inferrite_core::{DataType, Result, ValueId};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use crate::Isa;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// The machine that a layer is planned for.
#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub isa: Isa,
    pub cpu: &'a CpuModel,
    pub executor: &'a dyn Executor,
    pub tables: &'a TableBudget,
}

impl Planner<'_> {
    /// Counts a table of `count` entries against the memory limit, before it is worked out.
    pub fn reserve<Entry>(self, count: usize) -> Result<()> {
        self.tables.reserve::<Entry>(count)
    }

    /// Work of about this many cycles, in tiles of a given size.
    pub fn tiles(self, tile: [usize; 2], cycles: usize) -> Split {
        Split {
            tile: TileSize { rows: tile[0], columns: tile[1] },
            threads: self.cpu.threads_for(cycles, self.executor),
            scratch: 0,
        }
    }

    /// Work of about this many cycles, in tiles of at most `most` whole rows.
    pub fn rows(self, rows: usize, most: usize, cycles: usize) -> Split {
        self.tiles([self.share(rows, cycles).min(most).max(1), usize::MAX], cycles)
    }

    /// Work of about this many cycles, on an output that is one row of bytes. Tiles are multiples of 64 elements.
    pub fn flat(self, elements: usize, size: usize, cycles: usize) -> Split {
        self.tiles([1, self.share(elements, cycles).next_multiple_of(64) * size], cycles)
    }

    /// How many of `count` items make a task, so that threads can even out their loads.
    pub fn share(self, count: usize, cycles: usize) -> usize {
        match self.cpu.threads_for(cycles, self.executor) {
            1 => count,
            threads => count.div_ceil(4 * threads),
        }
    }
}

/// One tile of an output.
pub(super) struct Tile<'a> {
    /// The row at which it starts.
    pub row: usize,
    /// The byte of that row at which it starts.
    pub column: usize,
    pub bytes: MatMut<'a, u8>,
    pub scratch: &'a mut [u8],
}

/// A layer's workload, and what the runtime must know about it.
pub(super) struct Plan {
    pub algorithm: &'static str,
    pub arithmetic: DataType,
    pub reads: Vec<ValueId>,
    pub scratch: usize,
    pub workload: Box<dyn Workload>,
}

impl Plan {
    /// A workload that reads all inputs of `operation`, and computes in the first one's type.
    pub fn new(
        algorithm: &'static str,
        operation: &Operation<'_>,
        scratch: usize,
        run: impl Fn(Buffers<'_, '_>, &dyn Executor) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let reads = operation.inputs.iter().flatten().map(|input| input.id).collect();
        let arithmetic = operation.input(0).info.dtype();
        Self { algorithm, arithmetic, reads, scratch, workload: Box::new(Closure(run)) }
    }

    /// Like [`Self::new`], where `task` gets the inputs and a tile of the output, seen as `rows` rows of bytes.
    pub fn tiled(
        algorithm: &'static str,
        operation: &Operation<'_>,
        rows: usize,
        split: Split,
        task: impl Fn(&[&[u8]], Tile<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self::new(algorithm, operation, split.scratch_bytes(), move |buffers, executor| {
            let Buffers { inputs, outputs, scratch } = buffers;
            for_each_tile(&split, executor, outputs[0], rows, scratch, &|tile| task(inputs, tile));
            Ok(())
        })
    }

    pub fn prepare(self, isa: Isa) -> Prepared {
        let Self { algorithm, arithmetic, reads, scratch, workload } = self;
        let record =
            Record { algorithm: algorithm.into(), instruction_set: isa.vector_name().into(), arithmetic };
        Prepared { implementation: Implementation::Host(workload), reads, scratch_bytes: scratch, record }
    }
}

/// Runs `task` on each tile of `output`, seen as `rows` rows of bytes.
pub(super) fn for_each_tile(
    split: &Split,
    executor: &dyn Executor,
    output: &mut [u8],
    rows: usize,
    scratch: &mut [u8],
    task: &(dyn Fn(Tile<'_>) + Sync),
) {
    let columns = output.len().checked_div(rows).unwrap_or(0);
    split.run(
        executor,
        MatMut::new(output, rows, columns),
        scratch,
        &|TileOrigin { row, column }, mut bytes, scratch| {
            task(Tile { row, column, bytes: bytes.reborrow(), scratch: &mut scratch[..split.scratch] });
        },
    );
}

struct Closure<F>(F);

impl<F: Fn(Buffers<'_, '_>, &dyn Executor) -> Result<()> + Send + Sync> Workload for Closure<F> {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        self.0(buffers, executor)
    }
}
