//! Running sums and products (prefix scans) along an axis.
//!
//! The input is seen as `outer` matrices of `len` rows and `inner` columns, and each column is one scan. A region
//! holds a strip of columns of some whole matrices.

use inferrite_core::backend::Operation;
use inferrite_core::layer::Cumulative;
use inferrite_core::{AxisSplit, DataType, Result};
use inferrite_kernels::RegionSize;
use inferrite_kernels::reduce::{Scan, ScanType};

use super::encoding::all_operands_are;
use super::sequence::widened;
use super::workload::{LayerContext, LayerWorkload, REGION_ALIGNMENT};

pub(super) fn create(
    context: LayerContext,
    layer: &Cumulative,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let isa = context.cpu.isa;
    let x = operation.input(0).info;
    let element = match x.dtype() {
        dtype if !all_operands_are(dtype, operation) => return widened(context, operation),
        DataType::F32 => ScanType::F32,
        DataType::I32 => ScanType::I32,
        DataType::I64 => ScanType::I64,
        _ => return widened(context, operation),
    };
    let Cumulative { axis, product, exclusive, reverse } = *layer;
    let AxisSplit { outer, len, inner } = x.shape().around(axis);
    let scan = Scan { element, len, width: inner, product, exclusive, reverse };

    // About one for each element.
    let cycles = x.elements();
    let size = x.dtype().size();
    // Matrices are cut into strips to fit the kernel, or if they are too few for the threads.
    let task_columns = context.items_per_task(outer * inner, cycles);
    let strip = task_columns.next_multiple_of(REGION_ALIGNMENT).min(Scan::MAX_COLUMNS);
    let region_size = RegionSize { rows: context.items_per_task(outer, cycles) * len, columns: strip * size };
    let split = context.split_regions(region_size, cycles);
    Ok(LayerWorkload::by_regions("scan", operation, outer * len, split, move |inputs, region| {
        scan.run(isa, &inputs[0][region.first_row * inner * size + region.first_byte..], region.bytes);
    }))
}
