//! Generators of the layers that only move elements.

use inferrite_core::layer::{Pad, PadMode, SliceAxis, Transpose};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};

use crate::harness::{Case, Kind, Tolerance, Values};

/// These layers must be exact whatever the elements are.
pub(super) const ANYTHING: Values = Values::Hostile(100.0, Values::NOT_FINITE);

/// Adds an input for a layer that does not look at its elements, which so may also be booleans.
pub(super) fn movable_input(case: &mut Case, kind: Kind, dims: &[usize]) -> Result<ValueId> {
    let element = if case.one_in(12) { DataType::Bool.into() } else { case.element(kind, 2.0)? };
    case.input(&element, dims, ANYTHING)
}

pub fn transpose(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = case.dims(0);
    let x = movable_input(case, kind, &dims)?;
    let rank = dims.len();
    let any_order = Transpose::from_sources(&case.permutation(rank));
    let layers =
        [Transpose::to_channels_last(rank), Transpose::to_channels_first(rank), any_order.clone(), any_order];
    let layer = case.pick(&layers);
    case.graph.layer(layer, [x])?;
    case.finish(Tolerance::EXACT)
}

pub fn broadcast(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = case.dims(0);
    let input_dims = case.broadcastable(&dims);
    let x = movable_input(case, kind, &input_dims)?;
    case.graph.layer(Layer::Broadcast(Shape::new(&dims)?), [x])?;
    case.finish(Tolerance::EXACT)
}

/// A random slice of a tensor of this shape. About half of its axes stay whole.
pub fn slice_axes(case: &mut Case, dims: &[usize]) -> Result<Vec<SliceAxis>> {
    let axis = |&extent: &usize| {
        if case.flag() {
            return Ok(SliceAxis::range(0..extent));
        }
        let step = case.pick(&[1, 1, 1, 2, 3, -1, -2]);
        let start = case.below(extent) as i64;
        let end = start + step * case.range(1..=extent.max(1)) as i64;
        SliceAxis::clamped(extent, Some(start.into()), (end >= 0).then_some(end.into()), step)
    };
    dims.iter().map(axis).collect()
}

pub fn slice(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = case.dims(0);
    let x = movable_input(case, kind, &dims)?;
    let axes = slice_axes(case, &dims)?;
    case.graph.layer(Layer::Slice(axes), [x])?;
    case.finish(Tolerance::EXACT)
}

pub fn concat(case: &mut Case, kind: Kind) -> Result<()> {
    let mut dims = case.dims(1);
    let axis = dims.len() - 1 - case.below(dims.len());
    let mut parts = vec![movable_input(case, kind, &dims)?];
    let element = case.element_of(parts[0]);
    let most = dims[axis];
    for _ in 0..case.pick(&[1, 1, 2, 3, 0, 9]) {
        dims[axis] = if case.one_in(10) { 0 } else { case.extent(most) };
        let repeated = parts[case.below(parts.len())];
        parts.push(if case.one_in(6) { repeated } else { case.any_operand(&element, &dims, ANYTHING)? });
    }
    case.graph.layer(Layer::Concat(axis), parts)?;
    case.finish(Tolerance::EXACT)
}

pub fn pad(case: &mut Case, kind: Kind) -> Result<()> {
    use PadMode::*;
    let dims = case.dims(0);
    let x = movable_input(case, kind, &dims)?;
    let modes = [Constant, Constant, Constant, Reflect, Symmetric, Edge, Wrap];
    let mode = if dims.contains(&0) { Constant } else { case.pick(&modes) };
    let mut amounts = vec![[0, 0]; dims.len()];
    for _ in 0..dims.len().min(3) {
        amounts[case.below(dims.len())] = [case.below(4), case.below(4)];
    }
    let element = case.element_of(x);
    let has_value = mode == Constant && case.flag();
    let value = if has_value { Some(case.any_operand(&element, &[], ANYTHING)?) } else { None };
    case.graph.layer(Pad { amounts, mode }, [Some(x), value])?;
    case.finish(Tolerance::EXACT)
}
