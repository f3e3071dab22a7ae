//! Matrix products of `f64`, and of plain integers of 32 or 64 bits.

use bytemuck::cast_slice;
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Record, Workload};
use inferrite_core::layer::{MatMul, MatMulDims};
use inferrite_core::{DataType, Result};
use inferrite_kernels::product::PlainFactors;
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::computed::Broadcast;
use super::{stage, transposed_input};
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::ranges::cut_offsets;

/// The estimated bytes of the right-hand matrix that are multiplied in a cycle.
const BYTES_PER_CYCLE: usize = 16;

struct PlainProduct {
    isa: Isa,
    dims: MatMulDims,
    transpose_b: bool,
    a: Broadcast,
    b: Broadcast,
    /// The bytes of an element.
    size: usize,
    is_float: bool,
    split: Split,
}

/// Whether a matrix product has these types.
pub(super) fn applies(operation: &Operation<'_>) -> bool {
    let a = operation.input(0).info;
    a.dtype() == DataType::F64 || (a.dtype().is_integer() && !a.is_quantized() && a.dtype().size() >= 4)
}

pub(super) fn create(
    cpu: &CpuModel,
    matmul: &MatMul,
    operation: &Operation<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let (a, b) = (operation.input(0).info, operation.input(1).info);
    let dims = matmul.dims(a.shape(), b.shape())?;
    let (rows, size) = (dims.batch.elements() * dims.m, a.dtype().size());
    let threads =
        cpu.threads_for(rows.saturating_mul(dims.k * dims.n * size) / BYTES_PER_CYCLE, context.executor);
    let is_float = a.dtype() == DataType::F64;
    // Sums of floats keep their order, so the vectors cannot run along them, and `b` is put into rows.
    let scratch = if is_float && matmul.transpose_b { dims.k * dims.n * size } else { 0 };
    let workload = PlainProduct {
        isa: cpu.isa,
        dims,
        transpose_b: matmul.transpose_b,
        a: Broadcast::new(a, &dims.batch)?,
        b: Broadcast::new(b, &dims.batch)?,
        size,
        is_float,
        split: Split { region: RegionSize::whole_rows(rows.div_ceil(threads)), threads, scratch },
    };
    let scratch_bytes = workload.split.scratch_bytes();
    let reads = operation.inputs.iter().flatten().map(|input| input.id).collect();
    let record = Record {
        algorithm: if is_float { "plain doubles" } else { "plain integers" }.into(),
        instruction_set: cpu.isa.name().into(),
        arithmetic: a.dtype(),
    };
    let of_rows = stage::prepared(workload, reads, scratch_bytes, record);
    Ok(transposed_input::before(cpu, (matmul, &dims), a, of_rows, context.executor))
}

impl PlainProduct {
    /// Adds the product of one pair of matrices to the sums of some rows, from `row` on.
    fn add_product(
        &self,
        inputs: &[&[u8]],
        matrix: usize,
        row: usize,
        sums: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        let MatMulDims { ref batch, m, k: depth, n } = self.dims;
        let a = &inputs[0][(self.a.source_of(matrix, batch) * m + row) * depth * self.size..];
        let b = &inputs[1][self.b.source_of(matrix, batch) * depth * n * self.size..];
        let transpose_b = self.transpose_b;
        if self.is_float {
            let b = if transpose_b {
                let rows = &mut scratch[..depth * n * self.size];
                transpose(self.isa, self.size, b, depth * self.size, MatMut::new(rows, depth, n * self.size));
                rows
            } else {
                b
            };
            let factors =
                PlainFactors::<f64> { a: cast_slice(a), b: cast_slice(b), depth, transpose_b: false };
            factors.add_product(self.isa, sums.cast());
        } else if self.size == size_of::<u32>() {
            let factors = PlainFactors::<u32> { a: cast_slice(a), b: cast_slice(b), depth, transpose_b };
            factors.add_product(self.isa, sums.cast());
        } else {
            let factors = PlainFactors::<u64> { a: cast_slice(a), b: cast_slice(b), depth, transpose_b };
            factors.add_product(self.isa, sums.cast());
        }
    }
}

impl Workload for PlainProduct {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let MatMulDims { batch, m, k, n } = self.dims;
        let output = MatMut::new(outputs[0], batch.elements() * m, n * self.size);
        self.split.run(executor, output, scratch, &|task, mut sums, scratch| {
            for row in 0..sums.rows() {
                match inputs.get(2) {
                    Some(bias) => sums.row(row).copy_from_slice(bias),
                    None => sums.row(row).fill(0),
                }
            }
            for rows in cut_offsets(task.row, sums.rows(), m).filter(|_| k > 0) {
                let first = task.row + rows.start;
                self.add_product(inputs, first / m, first % m, sums.block(rows, 0..sums.columns()), scratch);
            }
        });
        Ok(())
    }
}
