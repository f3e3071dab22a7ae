//! Running a product with [subnormal numbers flushed to zero](inferrite_kernels::subnormals), on all its threads.

use std::ops::Deref;
use std::sync::Arc;

use inferrite_core::backend::{
    Buffers, Executor, Implementation, Operation, Prepared, RowWise, RowWorkload, Workload,
};
use inferrite_core::layer::UnaryOp;
use inferrite_core::{DataType, Layer, Result};
use inferrite_kernels::subnormals::{flushed, unflushed};

/// Whether a chain with a product or a recurrence flushes. Integer products give the same bits on every machine, so
/// they do not. Nor do those of `f64`, which a model chooses for its range.
fn flushes(chain: &[Operation<'_>]) -> bool {
    let mut inputs = chain.iter().flat_map(|operation| operation.inputs.iter().flatten());
    cfg!(target_arch = "x86_64")
        && chain[0].input(0).info.dtype() == DataType::F32
        && !inputs.any(|input| input.info.is_quantized())
}

/// Whether a layer makes subnormal numbers on purpose, mostly to keep a logarithm after it finite. It must then not
/// share a product's workload.
pub(crate) fn are_needed(operation: &Operation<'_>) -> bool {
    if !(cfg!(target_arch = "x86_64") && operation.output().info.dtype() == DataType::F32) {
        return false;
    }
    match *operation.layer {
        Layer::Unary(UnaryOp::Exp) => true,
        Layer::Unary(UnaryOp::Clamp { min: a, max: b } | UnaryOp::Linear { scale: a, offset: b }) => {
            a.is_subnormal() || b.is_subnormal()
        }
        Layer::Binary(_) => {
            let scalars = operation.inputs.iter().flatten().filter(|input| input.info.elements() == 1);
            let mut constants = scalars.filter_map(|scalar| scalar.constant?.read().ok());
            constants.any(|scalar| scalar.values::<f32>().is_ok_and(|value| value[0].is_subnormal()))
        }
        _ => false,
    }
}

/// The workload of such a chain, flushing if that should.
pub(crate) fn flush(chain: &[Operation<'_>], mut product: Prepared) -> Prepared {
    if flushes(chain)
        && let Implementation::Host(workload) = product.implementation
    {
        product.implementation = Implementation::Host(Box::new(Flushing(workload)));
    }
    product
}

/// [`flush`] for each number of rows.
pub(crate) fn flush_row_wise(chain: &[Operation<'_>], product: Box<dyn RowWise>) -> Box<dyn RowWise> {
    if flushes(chain) { Box::new(Flushing(product)) } else { product }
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
        // That may call the application, and any thread that it starts would keep the mode for good.
        let mut should_stop = false;
        unflushed(&mut || should_stop = self.0.should_stop());
        should_stop
    }
}
