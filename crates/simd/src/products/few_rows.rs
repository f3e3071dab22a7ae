//! Float matrix products `a x b` where `b` changes in each run, and `a` has so few rows that packing `b` would not pay.
//!
//! These are the two products of a decoder's attention, where the model also reads the weights and so keeps them
//! apart. Their kernels read `b` once, where it lies.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::DataType;
use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Workload};
use inferrite_core::layer::{MatMul, MatMulDims};
use inferrite_kernels::attention::{Rows, scores, weighted_sums};
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::attention::MAX_DIRECT_ROWS;
use super::batched::Factor;
use super::stage;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// Threads divide the columns at multiples of this many, which are whole tiles of both kernels.
const COLUMN_GRANULE: usize = 64;

struct FewRows {
    isa: Isa,
    dims: MatMulDims,
    a: Factor,
    b: Factor,
    transpose_b: bool,
    /// Each task is some columns of one matrix.
    split: Split,
}

/// Whether this algorithm suits a product.
pub(super) fn applies(matmul: &MatMul, dims: &MatMulDims, operation: &Operation<'_>) -> bool {
    let is_float = |index| operation.input(index).info.dtype() == DataType::F32;
    let has_plain_rows = !matmul.transpose_a || dims.m == 1;
    let has_bias = operation.optional(2).is_some();
    is_float(0) && is_float(1) && has_plain_rows && !has_bias && dims.m <= MAX_DIRECT_ROWS && dims.k > 0
}

pub(super) fn create(
    cpu: &CpuModel,
    matmul: &MatMul,
    dims: MatMulDims,
    operation: &Operation<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let format = ProductFormat::f32(cpu.isa);
    let [a, b] = Factor::both(matmul, &dims, operation)?;
    let multiply_adds = usize::try_from(operation.flops() / 2).unwrap_or(usize::MAX);
    let reading_cycles = operation.input(1).info.byte_len() / cpu.shared_cache_bytes_per_cycle;
    let threads = cpu.threads_for(reading_cycles.max(multiply_adds / format.rate()), context.executor);
    let columns = dims.n.div_ceil(threads.div_ceil(dims.batch.elements())).next_multiple_of(COLUMN_GRANULE);
    let split = Split { region: RegionSize { rows: dims.m, columns }, threads, scratch: 0 };

    let workload = FewRows { isa: cpu.isa, dims, a, b, transpose_b: matmul.transpose_b, split };
    let reads = vec![operation.input(0).id, operation.input(1).id];
    Ok(stage::prepared(workload, reads, 0, stage::record("few rows, without packing".into(), format)))
}

impl Workload for FewRows {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let MatMulDims { batch, m, k, n } = self.dims;
        let output = MatMut::new(cast_slice_mut::<_, f32>(outputs[0]), batch.elements() * m, n);
        self.split.run(executor, output, scratch, &|task, block, _| {
            let a = cast_slice(self.a.matrix(inputs[0], &batch, task.row / m));
            let b: &[f32] = cast_slice(self.b.matrix(inputs[1], &batch, task.row / m));
            let a = Rows { data: a, count: m, len: k, stride: k };
            let columns = block.columns();
            if self.transpose_b {
                scores(
                    self.isa,
                    a,
                    Rows { data: &b[task.column * k..], count: columns, len: k, stride: k },
                    block,
                );
            } else {
                weighted_sums(
                    self.isa,
                    a,
                    Rows { data: &b[task.column..], count: k, len: columns, stride: n },
                    block,
                );
            }
        });
        Ok(())
    }
}
