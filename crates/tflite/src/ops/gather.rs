//! Operators that read elements by their indices.

use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::lowering::non_negative;
use inferrite_core::{DataType, Quantization, StaticGraph, Tensor, ValueId};

use super::product::mislabelled_signed_type;
use super::{OperatorDef, def};
use crate::operator::{FileOperator, builtin_options};
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("EMBEDDING_LOOKUP", 2..=2, embedding_lookup),
    def("GATHER", 2..=2, gather),
    def("GATHER_ND", 2..=2, gather_nd),
];

fn gather(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Gather);
    let axis = i64::from(options.axis()?);
    let batch_dims = i64::from(options.batch_dims()?);
    op.lower(move |graph, [x, indices]| {
        // A negative number of batch dimensions counts from the rank of the indices.
        let batch_dims = if batch_dims < 0 { batch_dims + graph.rank(indices) as i64 } else { batch_dims };
        let batch_dims = non_negative(batch_dims, "batch_dims")?;
        let axis = graph.shape(x).axis(axis)?;
        let indices = as_indices(graph, indices)?;
        graph.layer(Gather::Slices { axis, batch_dims }, [x, indices])
    })
}

fn gather_nd(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, indices]| {
        let indices = as_indices(graph, indices)?;
        graph.layer(Gather::Nd { batch_dims: 0 }, [x, indices])
    })
}

/// Indices in a type that layers take. TFLite also allows `i16`, to which a converter may give a scale.
fn as_indices(graph: &mut StaticGraph, indices: ValueId) -> CoreResult<ValueId> {
    let indices = graph.strip_quantization(indices)?;
    if graph.dtype(indices) == DataType::I16 { graph.cast(indices, DataType::I32) } else { Ok(indices) }
}

/// Picks rows of a table. For a float output only those rows are dequantized, so that a large table stays small.
fn embedding_lookup(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let gives_floats = op.output_type()?.dtype.is_float();
    op.lower(move |graph, [indices, mut table]| {
        if gives_floats {
            if let Some(signed) = mislabelled_signed_type(graph.info(table).element()) {
                table = graph.reinterpret(table, &signed)?;
            }
            if let Some(quantization) = graph.element_type(table).quantization
                && quantization.axis() == Some(0)
            {
                return dequantize_rows(graph, table, &quantization, indices);
            }
        }
        // If the rows are quantized and the output is not, `lower` dequantizes them.
        graph.gather(table, 0, indices)
    })
}

/// Picks rows of a table that has a scale and zero point for each, by picking those too.
fn dequantize_rows(
    graph: &mut StaticGraph,
    table: ValueId,
    quantization: &Quantization,
    indices: ValueId,
) -> CoreResult<ValueId> {
    // The shape of one number for each row, which broadcasts along the rows.
    let mut column_dims = vec![1; graph.rank(table)];
    column_dims[0] = graph.shape(table)[0];
    let zero_points = Tensor::from_slice(&column_dims, quantization.zero_points())?;
    let scales = Tensor::from_slice(&column_dims, quantization.scales())?;

    let stored = graph.strip_quantization(table)?;
    let rows = graph.gather(stored, 0, indices)?;
    let mut rows = graph.cast(rows, DataType::F32)?;
    for (function, of_all_rows) in [(BinaryOp::Sub, zero_points), (BinaryOp::Mul, scales)] {
        let of_all_rows = graph.constant(of_all_rows);
        let picked = graph.gather(of_all_rows, 0, indices)?;
        let picked = graph.cast(picked, DataType::F32)?;
        rows = graph.binary(function, rows, picked)?;
    }
    Ok(rows)
}
