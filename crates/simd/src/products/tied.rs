//! Looking up the columns of a large constant matrix of floats, in the panels that a product multiplies by.
//!
//! The runtime writes the embedding of a model that ties it to its last product in this form. The two then hold the
//! weights once.

use std::sync::Arc;

use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Record, Workload};
use inferrite_core::layer::{Gather, MatMul};
use inferrite_core::{DataType, Element, Error, Layer, Result, bf16, f16};
use inferrite_kernels::product::ProductFormat;

use super::geometry::Geometry;
use super::patches::Patches;
use super::stage;
use super::weights::{Filter, PackedWeights};
use crate::cpu::CpuModel;

/// A smaller matrix is not worth sharing, and the runtime leaves it as it is.
const MIN_MATRIX_BYTES: usize = 1 << 20;

struct ColumnLookup {
    weights: Arc<PackedWeights>,
    dtype: DataType,
    index_type: DataType,
}

/// The workload for such a gather, or `None` for any other layer.
pub(crate) fn create(
    cpu: &CpuModel,
    operation: &Operation<'_>,
    context: &Context<'_>,
) -> Result<Option<Prepared>> {
    let Layer::Gather(Gather::Slices { axis: 1, batch_dims: 0 }) = operation.layer else { return Ok(None) };
    let (matrix, indices) = (operation.input(0), operation.input(1));
    let dtype = matrix.info.dtype();
    let is_large_matrix = matrix.info.rank() == 2 && matrix.info.byte_len() >= MIN_MATRIX_BYTES;
    let fits_panels = is_large_matrix && matches!(dtype, DataType::F32 | DataType::F16 | DataType::BF16);
    let Some(constant) = matrix.constant.filter(|matrix| fits_panels && !matrix.is_block_quantized()) else {
        return Ok(None);
    };
    let filter =
        Filter { constant, is_row_major: true, columns_per_channel: 1, matmul: Some(MatMul::default()) };
    let geometry = Geometry::matrix(1, matrix.info.shape()[0], matrix.info.shape()[1]);
    let layout = Patches::weight_layout(&geometry, ProductFormat::f32(cpu.isa));
    let weights = PackedWeights::shared(cpu, filter, layout, context)?;
    let record = Record {
        algorithm: "lookup in packed columns".into(),
        instruction_set: "scalar".into(),
        arithmetic: dtype,
    };
    let lookup = ColumnLookup { weights, dtype, index_type: indices.info.dtype() };
    Ok(Some(stage::prepared(lookup, vec![indices.id], 0, record)))
}

impl ColumnLookup {
    /// Fills a matrix that has a column for each index.
    fn gather<T: Element>(
        &self,
        indices: impl ExactSizeIterator<Item = i64>,
        output: &mut [T],
        narrow: impl Fn(f32) -> T,
    ) -> Result<()> {
        let (count, len) = (indices.len(), self.weights.layout.group_columns);
        for (position, index) in indices.enumerate() {
            if !(-(len as i64)..len as i64).contains(&index) {
                return Err(Error::IndexOutOfRange { index, len });
            }
            let column = self.weights.column(index.rem_euclid(len as i64) as usize);
            for (row, element) in output[position..].iter_mut().step_by(count).enumerate() {
                *element = narrow(column.get(row));
            }
        }
        Ok(())
    }
}

impl Workload for ColumnLookup {
    fn run(&self, mut buffers: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        let bytes = buffers.inputs[0];
        let indices = (0..bytes.len() / self.index_type.size()).map(|at| match self.index_type {
            DataType::I64 => bytemuck::cast_slice(bytes)[at],
            _ => i64::from(bytemuck::cast_slice::<_, i32>(bytes)[at]),
        });
        match self.dtype {
            DataType::F16 => self.gather(indices, buffers.output(0)?, f16::from_f32),
            DataType::BF16 => self.gather(indices, buffers.output(0)?, bf16::from_f32),
            _ => self.gather(indices, buffers.output(0)?, |weight| weight),
        }
    }
}
