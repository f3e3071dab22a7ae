//! The fixed-point arithmetic that defines TFLite's integer LSTM, as layers on `i64` tensors.
//!
//! A number "with `n` whole bits" is an `i16` that stands for itself times `2^(n - 15)`.

use std::sync::OnceLock;

use inferrite_core::layer::{BinaryOp, Gather, UnaryOp};
use inferrite_core::{Constant, DataType, StaticGraph, Tensor, ValueId, ensure};

use crate::op::Lowered;

/// The greatest number with no whole bits, which stands in for 1.
pub const ONE: i64 = i16::MAX as i64;

/// The most whole bits that the argument of [`tanh`] may have.
pub const MAX_WHOLE_BITS: u32 = 6;

/// A multiplication of each column by a real factor.
///
/// It rounds twice: after a product with the factor's 31-bit mantissa (halves up), and after the shift by its
/// exponent (halves away from zero). Both roundings are folded into one sum and one shift.
pub struct Rescale {
    mantissas: ValueId,
    offsets: ValueId,
    /// How much smaller the offsets are for negative numbers.
    ties: ValueId,
    shifts: ValueId,
}

impl Rescale {
    pub fn new(graph: &mut StaticGraph, factors: &[f32]) -> Lowered<Self> {
        let mut columns: [Vec<i64>; 4] = Default::default();
        for &factor in factors {
            ensure!(factor < 2f32.powi(30), "the scales make a factor of {factor}, which is too large");
            let bits = i64::from(factor.to_bits());
            let (mantissa, exponent) = ((bits & 0x7f_ffff | 0x80_0000) << 7, (bits >> 23) - 126);
            let column = match exponent {
                ..-31 => [0; 4],
                0.. => [mantissa, 1 << (30 - exponent), 0, 31 - exponent],
                _ => [mantissa, (1 << 30) + (1 << (30 - exponent)), 1 << 31, 31 - exponent],
            };
            columns.iter_mut().zip(column).for_each(|(all, number)| all.push(number));
        }
        let [mantissas, offsets, ties, shifts] =
            columns.map(|all| Tensor::from_slice(&[all.len()], &all).map(|all| graph.constant(all)));
        Ok(Self { mantissas: mantissas?, offsets: offsets?, ties: ties?, shifts: shifts? })
    }

    /// Takes integers that fit in 32 bits.
    pub fn apply(&self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let x = graph.convert(x, &DataType::I64.into())?;
        let negative = clamp(graph, x, -1, 0)?;
        let tie = graph.layer(BinaryOp::Mul, [negative, self.ties])?;
        let steps = [
            (BinaryOp::Mul, self.mantissas),
            (BinaryOp::Add, self.offsets),
            (BinaryOp::Add, tie),
            (BinaryOp::ShiftRight, self.shifts),
        ];
        steps.into_iter().try_fold(x, |x, (step, operand)| graph.layer(step, [x, operand]))
    }
}

/// `a * b / 2^bits`, with halves away from zero.
pub fn multiply(graph: &mut StaticGraph, a: ValueId, b: ValueId, bits: u32) -> Lowered {
    let product = graph.layer(BinaryOp::Mul, [a, b])?;
    let negative = clamp(graph, product, -1, 0)?;
    let sum = graph.layer(BinaryOp::Add, [product, negative])?;
    let sum = with(graph, BinaryOp::Add, sum, 1 << (bits - 1))?;
    with(graph, BinaryOp::ShiftRight, sum, bits.into())
}

pub fn with(graph: &mut StaticGraph, function: BinaryOp, x: ValueId, number: i64) -> Lowered {
    let number = graph.constant(Tensor::scalar(number));
    graph.layer(function, [x, number])
}

pub fn clamp(graph: &mut StaticGraph, x: ValueId, min: i16, max: i16) -> Lowered {
    graph.layer(UnaryOp::Clamp { min: min.into(), max: max.into() }, [x])
}

pub fn saturating_add(graph: &mut StaticGraph, a: ValueId, b: ValueId) -> Lowered {
    let sum = graph.layer(BinaryOp::Add, [a, b])?;
    clamp(graph, sum, i16::MIN, i16::MAX)
}

/// From three whole bits to none.
pub fn sigmoid(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    static TABLE: OnceLock<Constant> = OnceLock::new();
    look_up(graph, x, &TABLE, |x| match saturate(2 * two_over_one_plus(exp(-x.abs(), 3))) {
        _ if x == 0 => 1 << 14,
        upper if x > 0 => upper,
        upper => ONE - upper,
    })
}

/// From `whole_bits` to none.
pub fn tanh(graph: &mut StaticGraph, x: ValueId, whole_bits: u32) -> Lowered {
    static TABLES: [OnceLock<Constant>; MAX_WHOLE_BITS as usize + 1] = [const { OnceLock::new() }; _];
    look_up(graph, x, &TABLES[whole_bits as usize], |x| {
        x.signum() * saturate(4 * (two_over_one_plus(exp(-x.abs(), whole_bits + 1)) - (1 << 13)))
    })
}

/// Negative indices count from the end, so a table is in the order of its arguments' bit patterns.
fn look_up(
    graph: &mut StaticGraph,
    x: ValueId,
    table: &OnceLock<Constant>,
    f: impl Fn(i64) -> i64,
) -> Lowered {
    let table = match table.get() {
        Some(known) => known,
        None => {
            let values: Vec<_> = (0..=u16::MAX).map(|bits| f((bits as i16).into())).collect();
            let values = Tensor::from_slice(&[values.len()], &values)?;
            table.get_or_init(|| values.into())
        }
    };
    let table = graph.constant(table.clone());
    graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, x])
}

fn saturate(x: i64) -> i64 {
    x.clamp(-ONE - 1, ONE)
}

/// The product, which has the whole bits of both factors.
fn times(a: i64, b: i64) -> i64 {
    (a * b + (1 << 14)) >> 15
}

fn halved(x: i64, times: u32) -> i64 {
    (x + (1 << (times - 1)) - i64::from(x < 0)) >> times
}

fn fixed(real: f64, whole_bits: i32) -> i64 {
    (real * 2f64.powi(15 - whole_bits)).round() as i64
}

/// `e^x` for `x <= 0`: a polynomial around -1/8, times a factor for each bit from the quarters up.
fn exp(x: i64, whole_bits: u32) -> i64 {
    let quarter = 1 << (13 - whole_bits);
    let rest = (x & (quarter - 1)) - quarter;
    let d = (rest << whole_bits) + (1 << 12);
    let (square, center) = (times(d, d), fixed((-0.125f64).exp(), 0));
    let higher = times(halved(times(square, square), 2) + times(square, d), fixed(1.0 / 3.0, 0)) + square;
    let near = saturate(center + times(center, d + halved(higher, 1)));
    match (rest - x) / quarter {
        _ if x == 0 => ONE,
        128.. => 0,
        quarters => (0..7)
            .filter(|bit| quarters >> bit & 1 == 1)
            .fold(near, |power, bit| times(power, fixed((-0.25 * f64::from(1 << bit)).exp(), 0))),
    }
}

/// `2 / (1 + x)` with two whole bits, for `x` from 0 to 1, by three steps of Newton's method.
fn two_over_one_plus(x: i64) -> i64 {
    let half = (x + ONE + 1) / 2;
    let guess = fixed(48.0 / 17.0, 2) + times(half, fixed(-32.0 / 17.0, 2));
    (0..3).fold(guess, |y, _| y + saturate(4 * times(y, (1 << 13) - times(half, y))))
}
