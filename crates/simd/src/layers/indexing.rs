//! Layers that read or write at places that a tensor names.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Operation, Unsupported};
use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::{DataType, Error, Result};
use inferrite_kernels::copy;

use super::layout::Layout;
use super::plan::{Plan, Planner, for_each_tile};

/// How many places are resolved at a time.
const BATCH: usize = 128;

/// The blocks of neighbouring elements that indices name, in the order of a gather's result.
struct Places {
    count: usize,
    /// The elements in a block.
    len: usize,
    /// Where each block would start if its indices were zero.
    origins: Layout,
    /// Where each block's indices start.
    indices: Layout,
    /// The extent and stride of the axis that each of a block's indices runs along.
    axes: Vec<[usize; 2]>,
    wide: bool,
}

impl Places {
    fn new(gather: &Gather, operation: &Operation<'_>) -> Self {
        let (x, at) = (operation.input(0).info.shape(), operation.input(1).info.shape());
        let product = |dims: &[usize]| dims.iter().product::<usize>();
        let mut strides = x.strides();
        let (dims, origins, indices, indexed, len) = match *gather {
            Gather::Slices { axis, batch_dims } => {
                let (picks, dims) =
                    (product(&at[batch_dims..]), [&x[..batch_dims], &x[batch_dims..axis]].map(product));
                let origins = vec![product(&x[batch_dims..]), product(&x[axis..]), 0];
                (vec![dims[0], dims[1], picks], origins, vec![picks, 0, 1], axis..axis + 1, strides[axis])
            }
            Gather::Elements { axis } => {
                strides[axis] = 0;
                (at.to_vec(), strides, at.strides(), axis..axis + 1, 1)
            }
            Gather::Nd { batch_dims } => {
                let (rows, depth) = (product(&at[batch_dims..at.rank() - 1]), at[at.rank() - 1]);
                let (dims, origins) =
                    (vec![product(&x[..batch_dims]), rows], vec![product(&x[batch_dims..]), 0]);
                let end = batch_dims + depth;
                (dims, origins, vec![rows * depth, depth], batch_dims..end, product(&x[end..]))
            }
        };
        Self {
            count: product(&dims),
            len,
            origins: Layout::strided(&dims, &origins),
            indices: Layout::strided(&dims, &indices),
            axes: indexed.map(|axis| [x[axis], x.around(axis).inner]).collect(),
            wide: operation.input(1).info.dtype() == DataType::I64,
        }
    }

    fn index(&self, indices: &[u8], at: usize) -> i64 {
        if self.wide { cast_slice(indices)[at] } else { cast_slice::<_, i32>(indices)[at].into() }
    }

    /// Finds the first index that lies outside its axis.
    fn check(&self, indices: &[u8]) -> Result<()> {
        let count = indices.len() / if self.wide { 8 } else { 4 };
        for (at, &[len, _]) in (0..count).zip(self.axes.iter().cycle()) {
            let index = self.index(indices, at);
            if !(-(len as i64)..len as i64).contains(&index) {
                return Err(Error::IndexOutOfRange { index, len });
            }
        }
        Ok(())
    }

    /// Where up to [`BATCH`] blocks start, from the one at `first` on. The indices must have been checked.
    fn resolve<'a>(&self, indices: &[u8], first: usize, starts: &'a mut [usize]) -> &'a [usize] {
        let mut positions = [0; BATCH];
        self.origins.offsets(first, starts);
        self.indices.offsets(first, &mut positions[..starts.len()]);
        for (depth, &[extent, stride]) in self.axes.iter().enumerate() {
            for (start, position) in starts.iter_mut().zip(&positions) {
                let index = self.index(indices, position + depth);
                *start += (if index < 0 { index + extent as i64 } else { index }) as usize * stride;
            }
        }
        starts
    }

    /// Combines each element of `updates` with the one at its place in `target`.
    fn update<T: Pod>(&self, indices: &[u8], updates: &[u8], target: &mut [u8], combine: impl Fn(T, T) -> T) {
        let (target, mut starts) = (cast_slice_mut(target), [0; BATCH]);
        for (batch, updates) in cast_slice(updates).chunks(BATCH * self.len).enumerate() {
            let starts = self.resolve(indices, batch * BATCH, &mut starts[..updates.len() / self.len]);
            for (&start, block) in starts.iter().zip(updates.chunks_exact(self.len)) {
                target[start..]
                    .iter_mut()
                    .zip(block)
                    .for_each(|(held, &update)| *held = combine(*held, update));
            }
        }
    }
}

pub(super) fn gather(planner: Planner, gather: &Gather, operation: &Operation<'_>) -> Plan {
    let (isa, places, y) = (planner.isa, Places::new(gather, operation), operation.output().info);
    let size = y.dtype().size();
    let split = planner.rows(
        places.count,
        BATCH,
        2 * y.byte_len() / planner.cpu.l2_bytes_per_cycle + 6 * places.count,
    );
    Plan::new("indexed copy", operation, 0, move |Buffers { inputs, outputs, scratch }, executor| {
        places.check(inputs[1])?;
        for_each_tile(&split, executor, outputs[0], places.count, scratch, &|mut tile| {
            let mut starts = [0; BATCH];
            let starts = places.resolve(inputs[1], tile.row, &mut starts[..tile.bytes.rows()]);
            tile.bytes.for_each_run(|to| copy::picks(isa, inputs[0], starts, size, places.len * size, to));
        });
        Ok(())
    })
}

pub(super) fn check(scatter: &Scatter, operation: &Operation<'_>) -> Result<(), Unsupported> {
    let x = operation.input(0).info;
    let combines = !x.is_quantized() && matches!(x.dtype(), DataType::F32 | DataType::I32 | DataType::I64);
    if combines || scatter.op == ScatterOp::Replace { Ok(()) } else { Err(Unsupported::element("input", x)) }
}

/// Updates may collide and have an order, so one thread applies them.
pub(super) fn scatter(scatter: &Scatter, operation: &Operation<'_>) -> Plan {
    let (op, places) = (scatter.op, Places::new(&scatter.places, operation));
    let dtype = operation.input(0).info.dtype();
    Plan::new("indexed update", operation, 0, move |Buffers { inputs, outputs, .. }, _| {
        let (indices, updates, target) = (inputs[1], inputs[2], &mut *outputs[0]);
        target.copy_from_slice(inputs[0]);
        if updates.is_empty() {
            return Ok(());
        }
        places.check(indices)?;
        match (op, dtype) {
            (ScatterOp::Replace, _) => match dtype.size() {
                1 => places.update::<u8>(indices, updates, target, |_, update| update),
                2 => places.update::<u16>(indices, updates, target, |_, update| update),
                4 => places.update::<u32>(indices, updates, target, |_, update| update),
                _ => places.update::<u64>(indices, updates, target, |_, update| update),
            },
            (_, DataType::F32) => places.update(indices, updates, target, |a, b| combine_floats(op, a, b)),
            (_, DataType::I32) => {
                places.update(indices, updates, target, |a: i32, b| {
                    combine_integers(op, a.into(), b.into()) as i32
                });
            }
            _ => places.update(indices, updates, target, |a, b| combine_integers(op, a, b)),
        }
        Ok(())
    })
}

fn combine_floats(op: ScatterOp, held: f32, update: f32) -> f32 {
    match op {
        ScatterOp::Add => held + update,
        ScatterOp::Mul => held * update,
        ScatterOp::Min if held.is_nan() || held < update => held,
        ScatterOp::Max if held.is_nan() || held > update => held,
        _ => update,
    }
}

fn combine_integers(op: ScatterOp, held: i64, update: i64) -> i64 {
    match op {
        ScatterOp::Add => held.wrapping_add(update),
        ScatterOp::Mul => held.wrapping_mul(update),
        ScatterOp::Min => held.min(update),
        ScatterOp::Max => held.max(update),
        ScatterOp::Replace => update,
    }
}
