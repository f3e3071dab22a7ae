//! Layers that take or give positions.

use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::{DataType, Layer, Result, Tensor, TensorInfo, ValueId};

use super::movement::cargo;
use crate::harness::{Case, Kind, Tolerance, Values};

/// A way to name places in a tensor of these extents, and indices for it, some of which count from the end.
fn places(case: &mut Case, dims: &[usize]) -> Result<(Gather, ValueId)> {
    let axis = case.below(dims.len());
    let batch_dims = if case.one_in(4) { case.range(0..=axis) } else { 0 };
    let rank = case.below(3);
    let mut shape = [&dims[..batch_dims], &case.dims_within(rank, 20)].concat();
    let (gather, extents) = match case.below(4) {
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
    let (info, mut noise) =
        (TensorInfo::new(case.pick(&[DataType::I64, DataType::I32]), &shape)?, case.noise());
    let index = |at: usize| ((2.0 * noise() - 1.0) * extents[at % extents.len()] as f64).floor();
    let indices = Tensor::from_fn(info, index)?;
    Ok((gather, if case.one_in(3) { case.graph.constant(indices) } else { case.feed(indices) }))
}

fn dims(case: &mut Case) -> Vec<usize> {
    let (rank, budget) = (case.range(1..=5), if case.large() { 20_000 } else { 600 });
    case.dims_within(rank, budget)
}

pub fn gather(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims(case);
    let (layer, indices) = places(case, &dims)?;
    let mut x = cargo(case, kind, &dims)?;
    if case.graph.known(indices).is_none() && case.flag() {
        let element = case.element_of(x);
        x = case.operand(true, &element, &dims, Values::within(100.0))?;
    }
    case.graph.layer(layer, [x, indices])?;
    case.finish(Tolerance::EXACT)
}

pub fn scatter(case: &mut Case, kind: Kind) -> Result<()> {
    use ScatterOp::*;
    let (dims, element) = (dims(case), case.element(kind, 2.0)?);
    let (x, (places, indices)) = (case.input(&element, &dims, Values::Coarse(2.0))?, places(case, &dims)?);
    let picked = Layer::from(places).infer(&[Some(case.graph.info(x)), Some(case.graph.info(indices))])?;
    let updates = case.any_operand(&element, picked[0].shape(), Values::Coarse(2.0))?;
    // Narrow types may round after each update, or once.
    let combines = element.quantization.is_none() && element.dtype.size() >= 4;
    let op = case.pick(&[Replace, Replace, Min, Max, Add, Mul][..if combines { 6 } else { 4 }]);
    case.graph.layer(Scatter { places, op }, [x, indices, updates])?;
    case.finish(Tolerance::FUNCTION)
}

pub fn non_zero(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims(case);
    let element = if case.flag() { DataType::Bool.into() } else { case.element(kind, 2.0)? };
    let x = case.input(&element, &dims, Values::HostileCoarse(1.2, Values::NOT_FINITE))?;
    case.graph.node(Layer::NonZero, vec![Some(x)], &[])?;
    case.finish(Tolerance::EXACT)
}
