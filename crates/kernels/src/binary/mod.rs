//! Functions of the elements at the same place in two or three slices.
//!
//! Each takes as many elements as its output has room for.

mod doubles;
mod integers;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

pub use self::integers::{IntegerOperator, IntegerType, LogicOperator, compare_integers, integers, logic};
use crate::vector::{Floats, InOut, dispatch, math};
use crate::{Isa, NonTemporal};

/// The elements that a kernel of several passes takes through all of them at a time.
const BATCH: usize = 256;

/// A function of two floats.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "most variants are the function of that name")]
#[non_exhaustive]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    SquaredDifference,
    /// `a * b` where `a` is below zero, and `a` elsewhere.
    Prelu,
    /// The quotient, rounded down.
    FloorDiv,
    /// The remainder with the dividend's sign.
    Rem,
    /// The remainder with the divisor's sign.
    Mod,
    Pow,
    /// The angle of the point `(b, a)`.
    Atan2,
}

impl Operator {
    /// About how many cycles 16 elements take, for dividing work between threads.
    pub fn cycles(self) -> usize {
        match self {
            Self::Pow => 70,
            Self::FloorDiv | Self::Rem | Self::Mod => 32,
            Self::Atan2 => 20,
            _ => 4,
        }
    }
}

/// Applies an operator to floats. With `non_temporal`, the results of the cheap operators bypass the cache.
pub fn floats(
    isa: Isa,
    operator: Operator,
    a: &[f32],
    b: &[f32],
    to: &mut [f32],
    non_temporal: Option<&NonTemporal>,
) {
    macro_rules! each {
        ($s:ident, $a:ident, $b:ident => $result:expr) => {{
            let (a, b) = (&a[..to.len()], &b[..to.len()]);
            match non_temporal {
                Some(stores) => stores.zip(
                    $s,
                    a,
                    b,
                    to,
                    #[inline(always)]
                    |$a, $b| $result,
                ),
                None => InOut::between(a, to).map_with(
                    $s,
                    [b],
                    0.0,
                    #[inline(always)]
                    |$a, [$b]| $result,
                ),
            }
        }};
    }
    dispatch!(isa, move s => match operator {
        Operator::Add => each!(s, a, b => a + b),
        Operator::Sub => each!(s, a, b => a - b),
        Operator::Mul => each!(s, a, b => a * b),
        Operator::Div => each!(s, a, b => a / b),
        Operator::Min => each!(s, a, b => a.minimum(b)),
        Operator::Max => each!(s, a, b => a.maximum(b)),
        Operator::SquaredDifference => each!(s, a, b => (a - b) * (a - b)),
        Operator::Prelu => each!(s, a, b => math::by_sign(s, a, a * b, a)),
        Operator::FloorDiv | Operator::Rem | Operator::Mod | Operator::Pow | Operator::Atan2 => {
            costly_floats(isa, operator, a, b, to)
        }
    });
}

/// The operators that take longer than their memory traffic. They are kept apart so that a call for a cheap one
/// need not set up their stack frame.
#[inline(never)]
fn costly_floats(isa: Isa, operator: Operator, a: &[f32], b: &[f32], to: &mut [f32]) {
    let (a, b) = (&a[..to.len()], &b[..to.len()]);
    dispatch!(isa, move s => match operator {
        Operator::Pow => powers(a, b, to),
        Operator::FloorDiv => zip(a, b, to, doubles::floor_quotient),
        Operator::Rem | Operator::Mod => {
            remainders(a, b, to);
            if matches!(operator, Operator::Mod) {
                for (to, &b) in to.iter_mut().zip(b) {
                    *to = doubles::with_divisors_sign(*to, b);
                }
            }
        }
        _ => InOut::between(a, to).map_with(s, [b], 0.0, #[inline(always)] |y, [x]| math::atan2(s, y, x)),
    });
}

/// Takes two passes over each batch. In one pass, each vector would be a chain of dependent instructions too long
/// for the CPU to overlap with the next vector's.
#[inline(always)]
fn powers(bases: &[f32], exponents: &[f32], to: &mut [f32]) {
    let mut logarithms = [0.0; BATCH];
    for ((to, bases), exponents) in to.chunks_mut(BATCH).zip(bases.chunks(BATCH)).zip(exponents.chunks(BATCH))
    {
        let (bases, exponents, logarithms) =
            (&bases[..to.len()], &exponents[..to.len()], &mut logarithms[..to.len()]);
        zip(bases, exponents, logarithms, doubles::log2_of_power);
        for at in 0..to.len() {
            to[at] = doubles::power(bases[at], exponents[at], logarithms[at]);
        }
    }
}

/// A small whole exponent, for which multiplying is faster than [`Operator::Pow`] and as accurate.
#[derive(Clone, Copy, Debug)]
pub struct WholeExponent(i8);

impl WholeExponent {
    /// `None` unless the exponent is a whole number from -15 to 15.
    pub fn new(exponent: f32) -> Option<Self> {
        (exponent.fract() == 0.0 && exponent.abs() < 16.0).then_some(Self(exponent as i8))
    }

    /// Writes each element of `from`, to this power, to `to`.
    pub fn apply(self, isa: Isa, from: &[f32], to: &mut [f32]) {
        let exponent = self.0.unsigned_abs();
        dispatch!(isa, move _s => if self.0 < 0 {
            zip(from, from, to, |x, _| doubles::whole_power(f64::from(x).recip(), exponent) as f32);
        } else {
            zip(from, from, to, |x, _| doubles::whole_power(x.into(), exponent) as f32);
        });
    }
}

/// `a % b`. The standard library does the rare pairs that the vector loop leaves.
#[inline(always)]
fn remainders(a: &[f32], b: &[f32], to: &mut [f32]) {
    let mut has_rare_pairs = false;
    for ((to, &a), &b) in to.iter_mut().zip(a).zip(b) {
        *to = doubles::remainder_unless_rare(a, b);
        has_rare_pairs |= to.is_nan();
    }
    if has_rare_pairs {
        for ((to, a), b) in to.iter_mut().zip(a).zip(b).filter(|((to, _), _)| to.is_nan()) {
            *to = a % b;
        }
    }
}

/// A loop that the compiler vectorises, since it knows that all three slices have one length.
#[inline(always)]
fn zip<A: Copy, B>(a: &[A], b: &[A], to: &mut [B], function: impl Fn(A, A) -> B) {
    let (a, b) = (&a[..to.len()], &b[..to.len()]);
    for at in 0..to.len() {
        to[at] = function(a[at], b[at]);
    }
}

/// How two numbers may be related. Only `NotEqual` holds for NaN.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
#[non_exhaustive]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// Writes 1 where floats are so related, and 0 elsewhere.
pub fn compare_floats(isa: Isa, relation: Relation, a: &[f32], b: &[f32], to: &mut [u8]) {
    let negated = matches!(relation, Relation::NotEqual);
    dispatch!(isa, move _s => match relation {
        Relation::Equal | Relation::NotEqual => compare_by(a, b, to, negated, |a, b| a == b),
        Relation::Less => compare_by(a, b, to, false, |a, b| a < b),
        Relation::LessOrEqual => compare_by(a, b, to, false, |a, b| a <= b),
    });
}

/// Writes 1 where `holds` does and 0 elsewhere, or the opposite if it is `negated`.
#[inline(always)]
fn compare_by<T: Copy>(a: &[T], b: &[T], to: &mut [u8], negated: bool, holds: impl Fn(T, T) -> bool) {
    zip(a, b, to, |a, b| u8::from(holds(a, b) != negated));
}

/// Copies aligned elements of 1, 2, 4 or 8 bytes from `a` where the condition is not zero, and else from `b`.
pub fn select(isa: Isa, size: usize, conditions: &[u8], a: &[u8], b: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn pick<T: Pod>(conditions: &[u8], a: &[u8], b: &[u8], to: &mut [u8]) {
        let pairs = cast_slice::<_, T>(a).iter().zip(cast_slice(b));
        for ((to, &condition), (&a, &b)) in cast_slice_mut(to).iter_mut().zip(conditions).zip(pairs) {
            *to = std::hint::select_unpredictable(condition != 0, a, b);
        }
    }
    // Only the size of `f32` is common enough to be compiled for each tier.
    match size {
        1 => pick::<u8>(conditions, a, b, to),
        2 => pick::<u16>(conditions, a, b, to),
        4 => dispatch!(isa, move _s => pick::<u32>(conditions, a, b, to)),
        _ => pick::<u64>(conditions, a, b, to),
    }
}
