//! The steps of a program.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_kernels::binary::{self, IntegerOperator, Operator, Relation};
use inferrite_kernels::convert::{Format, convert};
use inferrite_kernels::quantize::ByteArithmetic;
use inferrite_kernels::unary::{self, Function};
use inferrite_kernels::{Bypass, table};

use crate::Isa;

/// A function of one to three dense slices.
pub(super) enum Kernel {
    Convert(Format, Format),
    Function(Function),
    Floats(Operator),
    Integers(IntegerOperator),
    Bytes(ByteArithmetic),
    CompareFloats(Relation),
    CompareIntegers(Relation),
    /// Of elements with this size.
    Select(usize),
    Table(Box<[u8; 256]>),
    /// The bounds and the flip of [`table::clamp`].
    ClampBytes([u8; 2], u8),
}

impl Kernel {
    /// The bytes in an element of the result.
    pub fn size(&self) -> usize {
        match self {
            Self::Convert(_, to) => to.size(),
            Self::Function(_) | Self::Floats(_) => 4,
            Self::Integers(_) => 8,
            Self::Select(size) => *size,
            _ => 1,
        }
    }

    /// About how many cycles 16 elements take.
    pub fn cycles(&self) -> usize {
        match self {
            Self::Function(function) => function.cycles(),
            Self::Floats(Operator::Scalar(_)) => 600,
            Self::Integers(IntegerOperator::Scalar(_)) => 100,
            Self::Table(_) | Self::ClampBytes(..) => 1,
            _ => 4,
        }
    }

    pub fn run(&self, isa: Isa, [a, b, c]: [&[u8]; 3], to: &mut [u8], bypass: Option<&Bypass>) {
        match *self {
            Self::Convert(from, format) => convert(isa, from, a, format, to),
            Self::Function(function) => unary::map(isa, function, cast_slice(a), cast_slice_mut(to)),
            Self::Floats(op) => {
                binary::floats(isa, op, cast_slice(a), cast_slice(b), cast_slice_mut(to), bypass)
            }
            Self::Integers(op) => binary::integers(isa, op, cast_slice(a), cast_slice(b), cast_slice_mut(to)),
            Self::Bytes(arithmetic) => arithmetic.apply(isa, a, b, to),
            Self::CompareFloats(relation) => {
                binary::compare_floats(isa, relation, cast_slice(a), cast_slice(b), to)
            }
            Self::CompareIntegers(relation) => {
                binary::compare_integers(isa, relation, cast_slice(a), cast_slice(b), to)
            }
            Self::Select(size) => binary::select(isa, size, a, b, c, to),
            Self::Table(ref entries) => table::lookup(isa, entries, a, to),
            Self::ClampBytes(bounds, flip) => table::clamp(isa, bounds, flip, a, to),
        }
    }
}
