//! Running sums and products.

use bytemuck::{Pod, cast_slice};
use inferrite_core::backend::Operation;
use inferrite_core::layer::Cumulative;
use inferrite_core::{AxisSplit, DataType, Result};

use super::compose::{all_of, widened};
use super::format::lane;
use super::plan::{Plan, Planner, Tile};

/// How many neighbouring runs advance together.
const STRIP: usize = 256;

pub(super) fn plan(planner: Planner, layer: &Cumulative, operation: &Operation<'_>) -> Result<Plan> {
    let (layer, x) = (*layer, operation.input(0).info);
    let (dtype, AxisSplit { outer, len: count, inner }) = (lane(x), x.shape().around(layer.axis));
    if !all_of(dtype, operation) {
        return widened(planner, operation);
    }
    let cycles = 2 * x.elements();
    let split = planner.tiles([planner.share(outer, cycles) * count, STRIP * dtype.size()], cycles);
    Ok(Plan::tiled("scan", operation, outer * count, split, move |inputs, tile| {
        let scan = Scan { layer, count, inner, from: inputs[0] };
        match (dtype, layer.product) {
            (DataType::F32, false) => scan.run(tile, 0.0, |sum, x: f32| sum + f64::from(x), |sum| sum as f32),
            (DataType::F32, true) => scan.run(tile, 1.0, |all, x: f32| all * f64::from(x), |all| all as f32),
            (_, false) => scan.run(tile, 0, i64::wrapping_add, |sum| sum),
            (_, true) => scan.run(tile, 1, i64::wrapping_mul, |all| all),
        }
    }))
}

struct Scan<'a> {
    layer: Cumulative,
    count: usize,
    inner: usize,
    from: &'a [u8],
}

impl Scan<'_> {
    /// Runs from `neutral` on, in a type that may be wider than the elements'.
    fn run<T: Pod, W: Copy>(
        &self,
        tile: Tile<'_>,
        neutral: W,
        step: impl Fn(W, T) -> W,
        narrow: impl Fn(W) -> T,
    ) {
        let Self { layer: Cumulative { exclusive, reverse, .. }, count, inner, .. } = *self;
        let from = &cast_slice::<_, T>(self.from)[tile.row * inner + tile.column / size_of::<T>()..];
        let (mut to, mut totals) = (tile.bytes.cast::<T>(), [neutral; STRIP]);
        let totals = &mut totals[..to.columns()];
        for first in (0..to.rows()).step_by(count) {
            totals.fill(neutral);
            for index in 0..count {
                let row = first + if reverse { count - 1 - index } else { index };
                for ((to, total), &x) in to.row(row).iter_mut().zip(&mut *totals).zip(&from[row * inner..]) {
                    let before = std::mem::replace(total, step(*total, x));
                    *to = narrow(if exclusive { before } else { *total });
                }
            }
        }
    }
}
