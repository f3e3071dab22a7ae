//! Running sums and products (prefix scans) along an axis.
//!
//! The input is seen as `outer` matrices of `len` rows and `inner` columns, and each column is one scan. A region
//! holds a strip of columns of some whole matrices. Floats accumulate in `f64`, so long scans do not drift.

use bytemuck::{Pod, cast_slice};
use inferrite_core::backend::Operation;
use inferrite_core::layer::Cumulative;
use inferrite_core::{AxisSplit, DataType, Result};
use inferrite_kernels::RegionSize;

use super::encoding::{all_operands_are, compute_type};
use super::sequence::widened;
use super::workload::{LayerContext, LayerWorkload, OutputRegion};

/// The most columns in a region. Their totals are kept on the stack.
const STRIP: usize = 256;

pub(super) fn create(
    context: LayerContext,
    layer: &Cumulative,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    const CYCLES_PER_ELEMENT: usize = 2;

    let x = operation.input(0).info;
    let dtype = compute_type(x);
    if !all_operands_are(dtype, operation) {
        return widened(context, operation);
    }
    let layer = *layer;
    let AxisSplit { outer, len, inner } = x.shape().around(layer.axis);
    let cycles = CYCLES_PER_ELEMENT * x.elements();
    let region_size =
        RegionSize { rows: context.items_per_task(outer, cycles) * len, columns: STRIP * dtype.size() };
    let split = context.split_regions(region_size, cycles);
    Ok(LayerWorkload::by_regions("scan", operation, outer * len, split, move |inputs, region| {
        let scan = Scan { layer, len, inner, input: inputs[0] };
        let to_f32 = |total: f64| total as f32;
        match (dtype, layer.product) {
            (DataType::F32, false) => scan.run(region, 0.0, |total, x: f32| total + f64::from(x), to_f32),
            (DataType::F32, true) => scan.run(region, 1.0, |total, x: f32| total * f64::from(x), to_f32),
            (_, false) => scan.run(region, 0, i64::wrapping_add, |total| total),
            (_, true) => scan.run(region, 1, i64::wrapping_mul, |total| total),
        }
    }))
}

/// One run of the layer, on an input of `[outer, len, inner]`.
struct Scan<'a> {
    layer: Cumulative,
    len: usize,
    inner: usize,
    input: &'a [u8],
}

impl Scan<'_> {
    /// Fills a region. Totals start at `neutral`, take in each element with `combine`, and are stored by `narrow`.
    fn run<T: Pod, Total: Copy>(
        &self,
        region: OutputRegion<'_>,
        neutral: Total,
        combine: impl Fn(Total, T) -> Total,
        narrow: impl Fn(Total) -> T,
    ) {
        let Self { layer: Cumulative { exclusive, reverse, .. }, len, inner, .. } = *self;
        let from =
            &cast_slice::<_, T>(self.input)[region.first_row * inner + region.first_byte / size_of::<T>()..];
        let mut to = region.bytes.cast::<T>();
        let totals = &mut [neutral; STRIP][..to.columns()];
        for matrix_top in (0..to.rows()).step_by(len) {
            totals.fill(neutral);
            for index in 0..len {
                let row = matrix_top + if reverse { len - 1 - index } else { index };
                for ((to, total), &x) in to.row(row).iter_mut().zip(&mut *totals).zip(&from[row * inner..]) {
                    let before = *total;
                    *total = combine(before, x);
                    *to = narrow(if exclusive { before } else { *total });
                }
            }
        }
    }
}
