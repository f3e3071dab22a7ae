//! Generators of the layers that take or give indices.

use inferrite_core::layer::{Gather, Scatter, ScatterOp, Update};
use inferrite_core::{DataType, Layer, Result, Tensor, TensorInfo, ValueId};

use super::movement::movable_input;
use crate::harness::{Case, Kind, Tolerance, Values};

/// A kind of gather from a tensor of this shape, and valid indices for it, some of which count from the end.
pub(super) fn places(case: &mut Case, dims: &[usize]) -> Result<(Gather, ValueId)> {
    let axis = case.below(dims.len());
    let batch_dims = if case.one_in(4) { case.range(0..=axis) } else { 0 };
    let rank = case.below(3);
    let most = if case.large() { 700 } else { 20 };
    let mut shape = [&dims[..batch_dims], &case.dims_within(rank, most)].concat();
    let (gather, indexed_dims) = match case.below(4) {
        0 | 1 => (Gather::Slices { axis, batch_dims }, &dims[axis..=axis]),
        2 => {
            shape = dims.iter().map(|&dim| if case.one_in(4) { case.extent(dim) } else { dim }).collect();
            shape[axis] = case.extent(12);
            (Gather::Elements { axis }, &dims[axis..=axis])
        }
        _ => {
            shape.push(axis + 1 - batch_dims);
            (Gather::Nd { batch_dims }, &dims[batch_dims..=axis])
        }
    };
    let info = TensorInfo::new(case.pick(&[DataType::I64, DataType::I32]), &shape)?;
    let mut noise = case.noise();
    // Slices and windows give evenly spaced indices, for which a backend may have other loops.
    let step = case.one_in(3).then(|| case.pick(&[1, 1, 2, 0]));
    let index = |at: usize| {
        let extent = indexed_dims[at % indexed_dims.len()];
        match step {
            Some(step) => (at / indexed_dims.len() * step % extent) as f64,
            None => ((2.0 * noise() - 1.0) * extent as f64).floor(),
        }
    };
    let indices = Tensor::from_fn(info, index)?;
    Ok((gather, if case.one_in(3) { case.graph.constant(indices) } else { case.feed(indices) }))
}

/// A shape with at least one axis, and never empty, so that there is something to index.
fn dims(case: &mut Case) -> Vec<usize> {
    let rank = case.range(1..=5);
    let budget = if case.large() { 20_000 } else { 600 };
    case.dims_within(rank, budget)
}

pub fn gather(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims(case);
    let (layer, indices) = places(case, &dims)?;
    let mut x = movable_input(case, kind, &dims)?;
    if case.graph.known(indices).is_none() && case.flag() {
        // A constant table with variable indices, as in an embedding.
        let element = case.element_of(x);
        x = case.constant(&element, &dims, Values::within(100.0))?;
    }
    case.graph.layer(layer, [x, indices])?;
    case.finish(Tolerance::EXACT)
}

pub fn scatter(case: &mut Case, kind: Kind) -> Result<()> {
    use ScatterOp::*;
    let dims = dims(case);
    let element = case.element(kind, 2.0)?;
    let x = case.input(&element, &dims, Values::Coarse(2.0))?;
    let (places, indices) = places(case, &dims)?;
    let picked = Layer::from(places).infer(&[Some(case.graph.info(x)), Some(case.graph.info(indices))])?;
    let updates = case.any_operand(&element, picked[0].shape(), Values::Coarse(2.0))?;
    // Narrow real types may round after each update or only once, so they get no sums or products.
    let is_wide = element.quantization.is_none() && (element.dtype.size() >= 4 || element.dtype.is_integer());
    let op = case.pick(if is_wide {
        &[Replace, Replace, Min, Max, Add, Mul]
    } else {
        &[Replace, Replace, Min, Max]
    });
    case.graph.layer(Scatter { places, op }, [x, indices, updates])?;
    case.finish(Tolerance::FUNCTION)
}

pub fn update(case: &mut Case, kind: Kind) -> Result<()> {
    let mut dims = dims(case);
    let axis = case.below(dims.len());
    let len = dims[axis];
    let x = movable_input(case, kind, &dims)?;
    dims[axis] = case.range(0..=len);
    let element = case.element_of(x);
    let rows = case.any_operand(&element, &dims, Values::within(100.0))?;

    let count = if axis > 0 && case.flag() { dims[0] } else { 1 };
    let info = TensorInfo::new(case.pick(&[DataType::I64, DataType::I32]), &[count])?;
    let offsets = Tensor::from_fn(info, |_| case.range(0..=len - dims[axis]) as f64)?;
    let offsets = if case.one_in(3) { case.graph.constant(offsets) } else { case.feed(offsets) };
    case.graph.layer(Update { axis }, [x, rows, offsets])?;
    case.finish(Tolerance::EXACT)
}

pub fn non_zero(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims(case);
    let element = if case.flag() { DataType::Bool.into() } else { case.element(kind, 2.0)? };
    let x = case.input(&element, &dims, Values::HostileCoarse(1.2, Values::NOT_FINITE))?;
    case.graph.node(Layer::NonZero, vec![Some(x)], &[])?;
    case.finish(Tolerance::EXACT)
}
