//! Arithmetic, logic and comparisons on integers, in the width in which they are stored.
//!
//! There is one loop for each operator and width. It sees unsigned *words*, and serves signed integers too: most
//! operators give the same bits for both, and the others are told which bit is the sign, if any.

use std::hint::select_unpredictable as select;
use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Not, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::doubles::ROUNDER;
use super::{BATCH, Relation, compare_by, zip};
use crate::Isa;
use crate::vector::dispatch;

/// How integers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerType {
    /// The bytes in an element: 1, 2, 4 or 8.
    pub size: usize,
    /// Whether the top bit is a sign.
    pub signed: bool,
}

/// A function of two integers. Arithmetic wraps, and dividing by zero gives zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "most variants are the function of that name")]
#[non_exhaustive]
pub enum IntegerOperator {
    Add,
    Sub,
    Mul,
    /// The quotient, rounded towards zero.
    Div,
    /// The quotient, rounded down.
    FloorDiv,
    /// The remainder with the dividend's sign.
    Rem,
    /// The remainder with the divisor's sign.
    Mod,
    /// A negative exponent gives the real result, truncated, and zero for a base of zero.
    Pow,
    Min,
    Max,
    /// `a * b` where `a` is below zero, and `a` elsewhere.
    Prelu,
    And,
    Or,
    Xor,
    /// A negative count, or one of the width or more, shifts every bit out.
    ShiftLeft,
    /// Shifts in copies of the sign. Counts are as for `ShiftLeft`.
    ShiftRight,
}

impl IntegerOperator {
    /// About how many cycles 16 elements take, for dividing work between threads.
    pub fn cycles(self, integers: IntegerType) -> usize {
        match self {
            Self::Pow => 12 * integers.size,
            Self::Div | Self::FloorDiv | Self::Rem | Self::Mod if integers.size == 8 => 160,
            Self::Div | Self::FloorDiv | Self::Rem | Self::Mod => 32,
            _ => integers.size,
        }
    }
}

/// The bits of an integer, with arithmetic that wraps.
trait Word:
    Pod
    + Ord
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Not<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    const TOP_BIT: Self;

    /// Zero if the count is the width or more.
    fn shift_left(self, count: Self) -> Self;

    /// Shifts in zeros, by any count.
    fn shift_right(self, count: Self) -> Self;

    /// The quotient, rounded down. The divisor is not zero.
    fn quotient(self, divisor: Self) -> Self;

    /// All ones if a condition holds, and else zero.
    #[inline(always)]
    fn mask(condition: bool) -> Self {
        select(condition, !Self::ZERO, Self::ZERO)
    }

    /// The negation where `mask` is all ones, and the same number where it is zero.
    #[inline(always)]
    fn negated_by(self, mask: Self) -> Self {
        (self ^ mask) - mask
    }
}

macro_rules! words {
    ($($unsigned:ty),*) => {$(
        impl Word for Wrapping<$unsigned> {
            const ZERO: Self = Self(0);
            const ONE: Self = Self(1);
            const TOP_BIT: Self = Self(1 << (<$unsigned>::BITS - 1));

            #[inline(always)]
            fn shift_left(self, count: Self) -> Self {
                Self(select(count.0 < <$unsigned>::BITS as _, self.0.wrapping_shl(count.0 as _), 0))
            }

            #[inline(always)]
            fn shift_right(self, count: Self) -> Self {
                Self(select(count.0 < <$unsigned>::BITS as _, self.0.wrapping_shr(count.0 as _), 0))
            }

            #[inline(always)]
            fn quotient(self, divisor: Self) -> Self {
                if size_of::<Self>() == 8 {
                    return self / divisor;
                }
                // Vectors can divide only floats. In `f64`, this quotient is too close to be on the wrong side
                // of an integer.
                let quotient = self.0 as f64 / divisor.0 as f64;
                let rounded = quotient + ROUNDER;
                Self((rounded.to_bits() - u64::from(quotient < rounded - ROUNDER)) as _)
            }
        }
    )*};
}
words!(u8, u16, u32, u64);

/// Calls a function that is generic over the [`Word`], with slices of bytes as words of this size.
macro_rules! with_word {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<Wrapping<u8>>($($argument),*),
            2 => $function::<Wrapping<u16>>($($argument),*),
            4 => $function::<Wrapping<u32>>($($argument),*),
            _ => $function::<Wrapping<u64>>($($argument),*),
        }
    };
}

/// The sign bit, or zero for unsigned integers. Inverting it makes either kind compare as words do.
#[inline(always)]
fn sign_bit<W: Word>(integers: IntegerType) -> W {
    // If the compiler saw that there are only two values, it would make each loop twice.
    std::hint::black_box(W::TOP_BIT & W::mask(integers.signed))
}

/// Applies an operator to integers. The slices must be aligned for their type.
pub fn integers(isa: Isa, operator: IntegerOperator, of: IntegerType, a: &[u8], b: &[u8], to: &mut [u8]) {
    match operator {
        // The width makes no difference to these.
        IntegerOperator::And => dispatch!(isa, move _s => zip(a, b, to, |a, b| a & b)),
        IntegerOperator::Or => dispatch!(isa, move _s => zip(a, b, to, |a, b| a | b)),
        IntegerOperator::Xor => dispatch!(isa, move _s => zip(a, b, to, |a, b| a ^ b)),
        _ => with_word!(of.size, arithmetic(isa, operator, of, a, b, to)),
    }
}

fn arithmetic<W: Word>(
    isa: Isa,
    operator: IntegerOperator,
    of: IntegerType,
    a: &[u8],
    b: &[u8],
    to: &mut [u8],
) {
    use IntegerOperator::*;
    let (a, b, to): (&[W], &[W], &mut [W]) = (cast_slice(a), cast_slice(b), cast_slice_mut(to));
    let sign = sign_bit::<W>(of);
    // One loop serves `Min` and `Max`, since inverting every bit reverses the order.
    let order = std::hint::black_box(sign ^ W::mask(operator == Max));
    dispatch!(isa, move _s => match operator {
        Add => zip(a, b, to, |a, b| a + b),
        Sub => zip(a, b, to, |a, b| a - b),
        Mul => zip(a, b, to, |a, b| a * b),
        Div | FloorDiv | Rem | Mod => divide(operator, a, b, sign, to),
        Min | Max => zip(a, b, to, |a, b| select(a ^ order < b ^ order, a, b)),
        Prelu => zip(a, b, to, |a, b| select(a & sign == W::ZERO, a, a * b)),
        ShiftLeft => zip(a, b, to, W::shift_left),
        ShiftRight => zip(a, b, to, |a, count| {
            let negative = W::mask(a & sign != W::ZERO);
            (a ^ negative).shift_right(count) ^ negative
        }),
        Pow => powers(a, b, sign, to),
        And | Or | Xor => unreachable!("{operator:?} has a loop elsewhere"),
    });
}

/// Does any of the four kinds of division. All start from the quotient that is rounded towards zero.
#[inline(always)]
fn divide<W: Word>(operator: IntegerOperator, a: &[W], b: &[W], sign: W, to: &mut [W]) {
    use IntegerOperator::*;
    let is_negative = |x: W| W::mask(x & sign != W::ZERO);
    // As masks that the compiler cannot see through, these do not multiply the loops.
    let [rounds_down, gives_remainder] = std::hint::black_box([
        W::mask(matches!(operator, FloorDiv | Mod)),
        W::mask(matches!(operator, Rem | Mod)),
    ]);
    for ((to, a), b) in to.chunks_mut(BATCH).zip(a.chunks(BATCH)).zip(b.chunks(BATCH)) {
        zip(a, b, to, |a, b| {
            let dividend = a.negated_by(is_negative(a)) & W::mask(b != W::ZERO);
            dividend.quotient(b.negated_by(is_negative(b)).max(W::ONE)).negated_by(is_negative(a ^ b))
        });
        if operator == Div {
            continue;
        }
        for ((to, &a), &b) in to.iter_mut().zip(a).zip(b) {
            let remainder = (a - *to * b) & W::mask(b != W::ZERO);
            // As a number, the mask is -1 where the quotient was rounded up but should have been rounded down.
            let too_high = rounds_down & is_negative(a ^ b) & W::mask(remainder != W::ZERO);
            let (quotient, remainder) = (*to + too_high, remainder + (b & too_high));
            *to = remainder & gives_remainder | quotient & !gives_remainder;
        }
    }
}

/// Exponentiation by squaring. A batch of elements takes each step together, until no exponent has a bit left.
#[inline(always)]
fn powers<W: Word>(bases: &[W], exponents: &[W], sign: W, to: &mut [W]) {
    let (mut squares, mut bits) = ([W::ZERO; BATCH], [W::ZERO; BATCH]);
    for ((to, bases), exponents) in to.chunks_mut(BATCH).zip(bases.chunks(BATCH)).zip(exponents.chunks(BATCH))
    {
        let len = to.len();
        let (squares, bits) = (&mut squares[..len], &mut bits[..len]);
        let (bases, exponents) = (&bases[..len], &exponents[..len]);
        for at in 0..len {
            let is_negative = exponents[at] & sign != W::ZERO;
            // Only 1 and -1 have a reciprocal that does not truncate to zero, and each is its own.
            let is_unit = (bases[at] == W::ONE) | (bases[at] == !W::ZERO);
            to[at] = select(is_negative & !is_unit, W::ZERO, W::ONE);
            squares[at] = bases[at];
            bits[at] = select(is_negative, exponents[at] & W::ONE, exponents[at]);
        }
        loop {
            let mut bits_left = W::ZERO;
            for at in 0..len {
                to[at] = to[at] * select(bits[at] & W::ONE == W::ZERO, W::ONE, squares[at]);
                squares[at] = squares[at] * squares[at];
                bits[at] = bits[at].shift_right(W::ONE);
                bits_left = bits_left | bits[at];
            }
            if bits_left == W::ZERO {
                break;
            }
        }
    }
}

/// Writes 1 where integers are so related, and 0 elsewhere. The inputs must be aligned for their type.
pub fn compare_integers(isa: Isa, relation: Relation, of: IntegerType, a: &[u8], b: &[u8], to: &mut [u8]) {
    fn words<W: Word>(isa: Isa, relation: Relation, of: IntegerType, a: &[u8], b: &[u8], to: &mut [u8]) {
        let (a, b): (&[W], &[W]) = (cast_slice(a), cast_slice(b));
        let sign = sign_bit::<W>(of);
        // Without NaN, `a <= b` is the negation of `b < a`.
        let (a, b) = if matches!(relation, Relation::LessOrEqual) { (b, a) } else { (a, b) };
        let negated = matches!(relation, Relation::NotEqual | Relation::LessOrEqual);
        dispatch!(isa, move _s => match relation {
            Relation::Equal | Relation::NotEqual => compare_by(a, b, to, negated, |a, b| a == b),
            Relation::Less | Relation::LessOrEqual => compare_by(a, b, to, negated, |a, b| a ^ sign < b ^ sign),
        });
    }
    with_word!(of.size, words(isa, relation, of, a, b, to));
}

/// A function of two booleans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum LogicOperator {
    And,
    Or,
    Xor,
}

/// Applies an operator to bytes that are true unless they are zero. It writes 0 or 1.
pub fn logic(isa: Isa, operator: LogicOperator, a: &[u8], b: &[u8], to: &mut [u8]) {
    dispatch!(isa, move _s => match operator {
        LogicOperator::And => zip(a, b, to, |a, b| a.min(b).min(1)),
        LogicOperator::Or => zip(a, b, to, |a, b| (a | b).min(1)),
        LogicOperator::Xor => zip(a, b, to, |a, b| a.min(1) ^ b.min(1)),
    });
}
