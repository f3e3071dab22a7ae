//! Shape arithmetic on [symbolic](crate::symbolic) extents: the counterpart of `fold.rs` for a family of shapes.
//!
//! A model reads a shape as a tensor, and computes other shapes from it. Such a tensor is a *list*: it has an
//! [`Extent`] for each element. A layer on lists and small constants gives a list in turn, and adds no node. A list
//! whose extents are all fixed is an ordinary constant, and one that a node reads is [supplied](Supplied) by the run.

use std::sync::Arc;

use super::fold::fold;
use super::values::Contents;
use super::{StaticGraph, Supplied, ValueId};
use crate::layer::{BinaryOp, Family, Reduce, ReduceOp, Scatter, ScatterOp, UnaryOp};
use crate::{Constant, DataType, Extent, Layer, Result, Shape, Tensor, TensorInfo, ToShape, ensure};

impl StaticGraph {
    /// The most elements of a list that layers compute while planning. The run computes longer ones.
    pub const MAX_LIST_LEN: usize = 64;

    /// The contents of an integer or boolean tensor, like [`Self::ints`], without pinning those that follow from
    /// symbolic shapes.
    pub fn extents(&self, value: ValueId) -> Result<Vec<Extent>> {
        match self.contents_of(value) {
            Contents::Supplied(Supplied::List { extents, dtype }) if !dtype.is_float() => {
                Ok(extents.to_vec())
            }
            _ => Ok(self.ints(value)?.into_iter().map(Extent::from).collect()),
        }
    }

    /// The [extents](Self::extents) of a tensor with one element.
    pub fn extent(&self, value: ValueId) -> Result<Extent> {
        ensure!(self.info(value).is_single(), "expected a single value, found {}", self.info(value));
        Ok(self.extents(value)?[0])
    }

    /// The elements of a short list or constant of any plain type, if all are whole numbers.
    pub fn whole_numbers(&self, value: ValueId) -> Option<Vec<Extent>> {
        match self.contents_of(value) {
            Contents::Supplied(Supplied::List { extents, .. }) => Some(extents.to_vec()),
            Contents::Constant(constant) if is_short(constant.info()) => {
                let data = constant.read().ok()?;
                if !constant.info().dtype().is_float() {
                    return Some(data.view().to_i64s().ok()?.into_iter().map(Extent::from).collect());
                }
                // This also refuses -0, whose sign an integer would lose.
                let is_whole = |number: f64| (number as i32 as f64).to_bits() == number.to_bits();
                let whole = |number: f64| is_whole(number).then(|| Extent::from(number as i64));
                data.view().to_f64s().into_iter().map(whole).collect()
            }
            _ => None,
        }
    }

    /// Adds a tensor of this type and shape that holds `extents`, in row-major order.
    ///
    /// It is a constant if they are all fixed. Otherwise each run supplies it, so a change in them needs no new plan.
    pub fn extent_list(
        &mut self,
        dtype: DataType,
        dims: &(impl ToShape + ?Sized),
        extents: &[Extent],
    ) -> Result<ValueId> {
        let shape = dims.to_shape()?.pinned();
        ensure!(shape.elements() == extents.len(), "{} numbers do not fill shape {shape}", extents.len());
        let info = TensorInfo::plain(dtype, shape);
        if extents.iter().all(|extent| extent.is_fixed()) || !holds_exactly(dtype, extents) {
            let numbers: Vec<_> = extents.iter().map(|extent| extent.get_signed()).collect();
            let list = self.constant(Tensor::from_slice(&shape, &numbers)?);
            return self.cast(list, dtype);
        }
        Ok(self.supplied(info, Supplied::List { dtype, extents: Arc::from(extents) }))
    }

    /// The one output of a layer on lists and constants, as a list. `None` if the run must compute it.
    pub(super) fn fold_lists(
        &mut self,
        layer: &Layer,
        inputs: &[Option<ValueId>],
        outputs: &[TensorInfo],
    ) -> Result<Option<ValueId>> {
        let is_list =
            |&input: &ValueId| matches!(self.contents_of(input), Contents::Supplied(Supplied::List { .. }));
        let [output] = outputs else { return Ok(None) };
        if !inputs.iter().flatten().any(is_list) || !is_short(output) || !layer.is_fixed() {
            return Ok(None);
        }
        let Some(operands) =
            inputs.iter().flatten().map(|&x| self.whole_numbers(x)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let extents = match (layer, &operands[..]) {
            (Layer::Reshape(_), [x]) => Some(x.clone()),
            (Layer::Cast(DataType::Bool), [x]) => Some(x.iter().map(|&x| truth(x != 0)).collect()),
            (Layer::Cast(_), [x]) => Some(x.clone()),
            (Layer::Unary(op), [x]) => x.iter().map(|&x| unary(*op, x)).collect(),
            (Layer::Binary(op), [a, b]) => {
                let is_float = output.dtype().is_float();
                pairs(a, b, output)
                    .and_then(|pairs| pairs.map(|(a, b)| binary(*op, a, b, is_float)).collect())
            }
            (Layer::Compare(op), [a, b]) => {
                pairs(a, b, output).map(|pairs| pairs.map(|(a, b)| truth(op.apply(a, b))).collect())
            }
            (Layer::Reduce(Reduce { op, .. }), [x]) if output.is_single() => reduce(*op, x).map(|y| vec![y]),
            _ => self.moved(layer, inputs, output)?,
        };
        // Where the type cannot hold a result, the layer's own rule says how it wraps or rounds.
        let Some(extents) = extents.filter(|extents| holds_exactly(output.dtype(), extents)) else {
            return Ok(None);
        };
        self.extent_list(output.dtype(), output.shape(), &extents).map(Some)
    }

    /// The result of a layer that only moves elements, to places that constants name.
    ///
    /// The extents that it may move are put in a table, and the layer is folded on their positions there.
    fn moved(
        &self,
        layer: &Layer,
        inputs: &[Option<ValueId>],
        output: &TensorInfo,
    ) -> Result<Option<Vec<Extent>>> {
        let names_places = match layer {
            Layer::Select => Some(0),
            Layer::Gather(_) | Layer::Scatter(Scatter { op: ScatterOp::Replace, .. }) => Some(1),
            _ if layer.family() == Family::Movement && output.dtype() != DataType::Bool => None,
            _ => return Ok(None),
        };
        // A `Pad` fills with zeros, which are then the position of a zero.
        let mut table = vec![Extent::ZERO];
        let mut operands = Vec::new();
        for (index, &input) in inputs.iter().enumerate() {
            let Some(input) = input else { return Ok(None) };
            operands.push(Some(if names_places == Some(index) {
                let Some(places) = self.known(input) else { return Ok(None) };
                places.clone()
            } else {
                let first = table.len() as i64;
                table.extend(self.whole_numbers(input).into_iter().flatten());
                let positions = Vec::from_iter(first..table.len() as i64);
                Constant::from(Tensor::from_slice(self.info(input).shape(), &positions)?)
            }));
        }
        let mut layer = layer.clone();
        layer.map_extents(Extent::settled)?;
        let positions = TensorInfo::plain(DataType::I64, output.shape().pinned());
        let moved = fold(self.folding_backend(), layer, operands, vec![positions])?[0].read()?;
        Ok(Some(moved.values::<i64>()?.iter().map(|&position| table[position as usize]).collect()))
    }
}

/// Whether a tensor is plain, and of a fixed size that a list may have.
fn is_short(info: &TensorInfo) -> bool {
    let has_list_type = matches!(
        info.dtype(),
        DataType::I32 | DataType::I64 | DataType::F32 | DataType::F64 | DataType::Bool
    );
    let shape: &Shape = info.shape();
    has_list_type && !info.is_quantized() && shape.is_fixed() && shape.elements() <= StaticGraph::MAX_LIST_LEN
}

/// Whether a list of this type can hold these extents.
fn holds_exactly(dtype: DataType, extents: &[Extent]) -> bool {
    let limit = match dtype {
        DataType::I64 => return true,
        DataType::Bool => return extents.iter().all(|extent| extent.is_fixed()),
        DataType::I32 | DataType::F64 => i64::from(i32::MAX),
        DataType::F32 => 1 << f32::MANTISSA_DIGITS,
        _ => return false,
    };
    extents.iter().all(|&extent| extent >= -limit && extent <= limit)
}

fn truth(holds: bool) -> Extent {
    Extent::from(i32::from(holds))
}

/// The operands of each result, if each list has one element or as many as the output.
fn pairs<'a>(
    a: &'a [Extent],
    b: &'a [Extent],
    output: &TensorInfo,
) -> Option<impl Iterator<Item = (Extent, Extent)> + use<'a>> {
    let len = output.elements();
    let fits = |list: &[Extent]| list.len() == 1 || list.len() == len;
    (fits(a) && fits(b)).then(|| a.iter().copied().cycle().zip(b.iter().copied().cycle()).take(len))
}

fn unary(op: UnaryOp, x: Extent) -> Option<Extent> {
    match op {
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => Some(x),
        UnaryOp::Neg if x != 0 && is_moderate(x) => Some(-x),
        UnaryOp::Abs if is_moderate(x) => Some(x.max(-x)),
        _ => None,
    }
}

fn binary(op: BinaryOp, a: Extent, b: Extent, is_float: bool) -> Option<Extent> {
    match op {
        BinaryOp::Min => Some(a.min(b)),
        BinaryOp::Max => Some(a.max(b)),
        _ if !(is_moderate(a) && is_moderate(b)) => None,
        BinaryOp::Add => Some(a + b),
        BinaryOp::Sub => Some(a - b),
        // A product of floats could be -0, and their quotient is no whole number.
        BinaryOp::Mul if !is_float || (a >= 0 && b >= 0) => Some(a * b),
        _ if is_float || b <= 0 => None,
        BinaryOp::FloorDiv => Some(a / b),
        BinaryOp::Mod => Some(a % b),
        // These two round towards zero.
        BinaryOp::Div => Some(if a >= 0 { a / b } else { -(-a / b) }),
        BinaryOp::Rem => Some(if a >= 0 { a % b } else { -(-a % b) }),
        _ => None,
    }
}

fn reduce(op: ReduceOp, list: &[Extent]) -> Option<Extent> {
    let op = match op {
        ReduceOp::Sum => BinaryOp::Add,
        ReduceOp::Product => BinaryOp::Mul,
        ReduceOp::Min => BinaryOp::Min,
        ReduceOp::Max => BinaryOp::Max,
        ReduceOp::Mean | ReduceOp::SumSquares => return None,
    };
    let (&first, rest) = list.split_first()?;
    rest.iter().try_fold(first, |a, &b| binary(op, a, b, true))
}

/// Whether no sum or product of two such numbers overflows. An extent would saturate where a tensor wraps.
fn is_moderate(x: Extent) -> bool {
    (Extent::from(i32::MIN)..=i32::MAX.into()).contains(&x)
}
