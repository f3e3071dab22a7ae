//! Convolutions, matrix products and attention.
//!
//! A product with constant weights is described as a [`Unit`], together with the activation and residual that
//! follow it, and becomes a [`Stage`]: something that computes any run of output pixels. One stage makes a
//! workload, or a few run depth-first as a [`Block`].

mod attention;
mod batched;
mod block;
mod dense;
mod depthwise;
mod dynamic;
mod epilogue;
mod filter;
mod geometry;
mod pages;
mod patches;
mod slim;
mod stage;
mod transposed;
mod unit;
mod weights;
mod wide;
mod winograd;

use inferrite_core::backend::{Context, Implementation, Operation, Prepared, Record, Unsupported, Workload};
use inferrite_core::{DataType, Layer, Result, ValueId};

use self::block::Block;
use self::stage::Single;
use self::unit::{Arithmetic, Unit};
use crate::cpu::CpuModel;

/// A validated product.
enum Product<'a> {
    Constant(Unit<'a>),
    Batched(batched::Spec<'a>),
    Transposed(transposed::Spec<'a>),
    Attention,
}

impl<'a> Product<'a> {
    fn new(operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let constant = |index| operation.optional(index).is_none_or(|operand| operand.constant.is_some());
        match operation.layer {
            Layer::Conv(conv) => Unit::conv(conv, operation).map(Self::Constant),
            Layer::TransposeConv(conv) => transposed::Spec::new(conv, operation).map(Self::Transposed),
            Layer::MatMul(matmul) if constant(1) && constant(2) && Unit::fits(matmul, operation) => {
                Unit::matmul(matmul, operation).map(Self::Constant)
            }
            Layer::MatMul(matmul) => batched::Spec::new(matmul, operation).map(Self::Batched),
            Layer::Attention(_) => match operation.input(1).info {
                key if key.dtype() != DataType::F32 => Err(Unsupported::element("key", key)),
                key if key.elements() == 0 => Err(Unsupported::shape("key", key, "it must not be empty")),
                _ => Ok(Self::Attention),
            },
            other => Err(Unsupported::Operator(other.name().into())),
        }
    }
}

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    Product::new(operation).map(drop)
}

/// The products with constant weights at the start of a chain, each feeding the next, with what they absorb.
fn units<'a>(mut chain: &[Operation<'a>]) -> impl Iterator<Item = Unit<'a>> {
    let mut feeding: Option<ValueId> = None;
    std::iter::from_fn(move || {
        let Ok(Product::Constant(mut unit)) = Product::new(chain.first()?) else { return None };
        unit.absorb(&chain[1..]);
        if feeding.is_some_and(|id| id != unit.input.id || Some(id) == unit.residual) {
            return None;
        }
        (feeding, chain) = (Some(unit.output.id), &chain[unit.layers..]);
        Some(unit)
    })
}

pub(crate) fn claim(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
    let units: Vec<_> = units(chain).take(Block::MAX_UNITS).collect();
    // Winograd's memory is asked for here, in the model's order, since early layers gain the most for each byte.
    if let Some(unit) = units.first() {
        winograd::Winograd::variant(cpu, stage::format(cpu.isa, unit, context.precision), unit, context);
    }
    let fused = Block::worthwhile(cpu, &units, context).max(1);
    units.iter().take(fused).map(|unit| unit.layers).sum::<usize>().max(1)
}

pub(crate) fn create(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
    match Product::new(&chain[0])? {
        Product::Batched(spec) => batched::create(cpu, &spec, context),
        Product::Transposed(spec) => transposed::create(cpu, &spec, context),
        Product::Attention => attention::create(cpu, &chain[0], context),
        Product::Constant(_) => match &units(chain).collect::<Vec<_>>()[..] {
            [unit] if matches!(unit.arithmetic, Arithmetic::Dynamic(_)) => {
                dynamic::create(cpu, unit, context)
            }
            [unit] if unit.arithmetic == Arithmetic::Wide => wide::create(cpu, unit, context),
            [unit] => Ok(Single::new(cpu, unit, context)?.prepared(unit)),
            units => Block::create(cpu, units, context),
        },
    }
}

fn prepared(
    workload: impl Workload + 'static,
    reads: Vec<ValueId>,
    scratch_bytes: usize,
    record: Record,
) -> Prepared {
    Prepared { implementation: Implementation::Host(Box::new(workload)), reads, scratch_bytes, record }
}

/// Takes `bytes` from the front of some scratch, leaving the rest aligned.
fn take<'a, T: bytemuck::Pod>(scratch: &mut &'a mut [u8], bytes: usize) -> &'a mut [T] {
    let (taken, rest) = std::mem::take(scratch).split_at_mut(crate::parallel::padded(bytes));
    *scratch = rest;
    if bytes == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut taken[..bytes]) }
}

/// Cuts `0..count` wherever `first` plus the index is a multiple of `period`.
fn pieces(first: usize, count: usize, period: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let piece = done..count.min(done + period - (first + done) % period);
        done = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
