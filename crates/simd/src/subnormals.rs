//! Running a product with [subnormal numbers flushed to zero](inferrite_kernels::subnormals), on all its threads.

use std::ops::Deref;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{
    Buffers, Executor, Implementation, Operation, Prepared, RowWise, RowWorkload, Workload,
};
use inferrite_kernels::subnormals::flushed;

/// Whether a chain that starts with this product or recurrence flushes. Integer products give the same bits on every
/// machine, so they do not.
fn flushes(first: &Operation<'_>) -> bool {
    let is_quantized = first.inputs.iter().flatten().any(|input| input.info.is_quantized());
    cfg!(target_arch = "x86_64") && first.input(0).info.dtype().is_float() && !is_quantized
}

/// The workload of a chain that starts with `first`, flushing if that should.
pub(crate) fn flush(first: &Operation<'_>, mut product: Prepared) -> Prepared {
    if flushes(first)
        && let Implementation::Host(workload) = product.implementation
    {
        product.implementation = Implementation::Host(Box::new(Flushing(workload)));
    }
    product
}

/// [`flush`] for each number of rows.
pub(crate) fn flush_row_wise(first: &Operation<'_>, product: Box<dyn RowWise>) -> Box<dyn RowWise> {
    if flushes(first) { Box::new(Flushing(product)) } else { product }
}

/// A workload, a maker of workloads or an executor, all of whose work flushes.
struct Flushing<T>(T);

impl<W: Deref<Target = dyn Workload> + Send + Sync> Workload for Flushing<W> {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let mut result = Ok(());
        flushed(&mut || result = self.0.run(Buffers { inputs, outputs, scratch }, &Flushing(executor)));
        result
    }
}

impl RowWise for Flushing<Box<dyn RowWise>> {
    fn with_rows(&self, rows: usize, executor: &dyn Executor) -> RowWorkload {
        let RowWorkload { workload, scratch_bytes } = self.0.with_rows(rows, executor);
        RowWorkload { workload: Arc::new(Flushing(workload)), scratch_bytes }
    }
}

impl Executor for Flushing<&dyn Executor> {
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.0.run(count, &|index, worker| flushed(&mut || task(index, worker)));
    }

    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }
}
