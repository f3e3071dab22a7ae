//! A matrix product with a batch of right-hand matrices. The output's matrices are stacked, and a block of it may
//! reach from one into the next.

use inferrite_core::backend::Record;
use inferrite_core::layer::MatMulDims;
use inferrite_core::{Result, Shape, TensorInfo};
use inferrite_kernels::MatMut;

use crate::cpu::CpuModel;
use crate::products::partition::WorkEstimate;
use crate::products::product::Product;
use crate::products::stage::{DynamicScales, OutputIndex, Pixels, Stage, StageInputs};
use crate::ranges::divide;

/// The estimated cost of starting on a matrix.
const MATRIX_CYCLES: usize = 100;

/// With this many matrices, few are packed twice however the rows are divided.
const MANY_MATRICES: usize = 32;

pub(super) struct Batched {
    /// The stage for one pair of matrices.
    one: Box<dyn Stage>,
    dims: MatMulDims,
    a: Broadcast,
    b: Broadcast,
    /// The size of one of `b`'s matrices.
    weight_bytes: usize,
}

/// Which of an operand's matrices goes into each of the output's.
pub(in crate::products) enum Broadcast {
    None,
    /// The distance between matrices along each axis of the batch, in matrices.
    Strides(Vec<usize>),
}

impl Broadcast {
    pub fn new(operand: &TensorInfo, batch: &Shape) -> Result<Self> {
        let own = Shape::new(&operand.shape()[..operand.rank() - 2])?;
        let is_whole = own.elements() == batch.elements();
        Ok(if is_whole {
            Self::None
        } else {
            Self::Strides(own.broadcast_strides(batch).into_iter().collect())
        })
    }

    #[inline]
    pub fn source_of(&self, mut matrix: usize, batch: &Shape) -> usize {
        let Self::Strides(strides) = self else { return matrix };
        let mut source = 0;
        for (&size, stride) in batch.iter().zip(strides).rev() {
            let (outer, index) = divide(matrix, size);
            source += index * stride;
            matrix = outer;
        }
        source
    }
}

impl Batched {
    pub fn new(product: &Product<'_>, dims: MatMulDims, one: Box<dyn Stage>) -> Result<Self> {
        Ok(Self {
            one,
            dims,
            a: Broadcast::new(product.input.info, &dims.batch)?,
            b: Broadcast::new(product.weights.info, &dims.batch)?,
            weight_bytes: dims.k * dims.n * product.weights.info.dtype().size(),
        })
    }
}

impl Stage for Batched {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let MatMulDims { ref batch, m, .. } = self.dims;
        let (mut matrix, mut row) = divide(at.pixel, m);
        let mut operands = *inputs;
        let mut done = 0;
        while done < output.rows() {
            let first_row = self.a.source_of(matrix, batch) * m;
            operands.input = Pixels::whole(inputs.input.starting_at(first_row), inputs.input.pixel_bytes);
            operands.computed.weights =
                &inputs.computed.weights[self.b.source_of(matrix, batch) * self.weight_bytes..];
            if let Some(DynamicScales { params: of_rows @ [_, _, ..], .. }) = inputs.dynamic {
                operands.dynamic =
                    Some(DynamicScales { params: &of_rows[first_row..], output_pixels_per_scale: 1 });
            }
            let rows = done..output.rows().min(done + m - row);
            done = rows.end;
            let block = output.block(rows, 0..output.columns());
            self.one.run(&operands, OutputIndex { pixel: row, ..at }, block, scratch);
            (matrix, row) = (matrix + 1, 0);
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.one.scratch_bytes()
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let (one, matrices) = (self.one.estimate(cpu), self.dims.batch.elements());
        let cycles = one.cycles.saturating_add(one.weight_cycles + MATRIX_CYCLES).saturating_mul(matrices);
        // Parts of the rows repeat only the packing of the one matrix in which they meet.
        WorkEstimate { cycles: cycles - one.weight_cycles, ..one.scaled(1, matrices) }
    }

    fn packs_in_each_task(&self) -> bool {
        self.one.packs_in_each_task() && self.dims.batch.elements() < MANY_MATRICES
    }

    fn record(&self) -> Record {
        self.one.record()
    }
}
