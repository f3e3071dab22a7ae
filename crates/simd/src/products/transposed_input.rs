//! A matrix product whose left-hand matrices are stored transposed. They are put into rows in scratch first.

use inferrite_core::backend::{Buffers, Executor, Implementation, Prepared, Workload};
use inferrite_core::layer::{MatMul, MatMulDims};
use inferrite_core::{Result, TensorInfo};
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::arithmetic::Arithmetic;
use super::geometry::Geometry;
use super::product::Product;
use super::scratch::take;
use super::stage;
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::ranges::cut_offsets;

/// The two matrices and the bias.
const MAX_OPERANDS: usize = 3;

/// Threads divide the rows at multiples of this many, which are whole squares of the transposing kernels.
const ROW_GRANULE: usize = 16;

struct TransposedInput {
    isa: Isa,
    /// The workload that multiplies rows.
    product: Box<dyn Workload>,
    dims: MatMulDims,
    /// The bytes of an input element.
    size: usize,
    split: Split,
}

/// Whether the left-hand matrices lie otherwise than their rows would.
pub(super) fn is_needed(matmul: &MatMul, dims: &MatMulDims) -> bool {
    matmul.transpose_a && dims.m > 1 && dims.k > 1
}

/// A product of floats whose right-hand matrices are one column, as the product of that row and the stored left-hand
/// matrices. It has the same results, and needs no transposition. Any other product stays as it is.
pub(super) fn avoid(product: Product<'_>) -> Product<'_> {
    let Some((matmul, dims)) = product.matmul else { return product };
    let is_plain =
        product.arithmetic == Arithmetic::Float && product.bias.is_none() && product.input.constant.is_none();
    if !(is_plain && dims.n == 1 && is_needed(&matmul, &dims)) {
        return product;
    }
    let matmul = MatMul { transpose_a: false, transpose_b: false, ..matmul };
    Product {
        geometry: Geometry::matrix(dims.batch.elements(), dims.k, dims.m),
        input: product.weights,
        weights: product.input,
        matmul: Some((matmul, MatMulDims { m: 1, n: dims.m, ..dims })),
        ..product
    }
}

/// Puts the transposition of the `input` before the workload `of_rows`, if the product needs one.
pub(super) fn before(
    cpu: &CpuModel,
    (matmul, &dims): (&MatMul, &MatMulDims),
    input: &TensorInfo,
    of_rows: Prepared,
    executor: &dyn Executor,
) -> Prepared {
    if !is_needed(matmul, &dims) {
        return of_rows;
    }
    let Implementation::Host(workload) = of_rows.implementation else { return of_rows };
    let threads = cpu.threads_for(input.byte_len() / cpu.shared_cache_bytes_per_cycle, executor);
    let rows = (input.elements() / dims.k).div_ceil(threads).next_multiple_of(ROW_GRANULE);
    let split = Split { region: RegionSize::whole_rows(rows), threads, scratch: 0 };
    let workload =
        TransposedInput { isa: cpu.isa, product: workload, dims, size: input.dtype().size(), split };
    stage::prepared(workload, of_rows.reads, padded(input.byte_len()) + of_rows.scratch_bytes, of_rows.record)
}

impl Workload for TransposedInput {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, mut scratch } = buffers;
        let MatMulDims { m, k, .. } = self.dims;
        let (stored, row_bytes) = (inputs[0], k * self.size);
        let rows = take::<u8>(&mut scratch, stored.len());
        let target = MatMut::new(rows, stored.len() / row_bytes, row_bytes);
        self.split.run(executor, target, &mut [], &|origin, mut task, _| {
            for part in cut_offsets(origin.row, task.rows(), m) {
                let first = origin.row + part.start;
                let from = &stored[(first / m * m * k + first % m) * self.size..];
                transpose(self.isa, self.size, from, m * self.size, task.block(part, 0..row_bytes));
            }
        });

        let mut operands = [&*rows; MAX_OPERANDS];
        operands[1..inputs.len()].copy_from_slice(&inputs[1..]);
        let outputs = &mut [&mut *outputs[0]];
        self.product.run(Buffers { inputs: &operands[..inputs.len()], outputs, scratch }, executor)
    }
}
