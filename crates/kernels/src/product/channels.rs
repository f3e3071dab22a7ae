//! Arithmetic with one number for each channel, on the pixels just before or after a product.

use crate::Isa;
use crate::vector::{InOut, SimdToken, dispatch, math};

/// A function of an element and its channel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelOperator {
    /// Their sum.
    Add,
    /// Their product.
    Mul,
    /// Their product where the element is below zero, and the element elsewhere.
    Prelu,
}

/// Combines the elements of `from`, or else those of `to`, with `operands`, which start again whenever they end.
pub fn combine_channels(
    isa: Isa,
    operator: ChannelOperator,
    operands: &[f32],
    from: Option<&[f32]>,
    to: &mut [f32],
) {
    let data = match from {
        Some(from) => InOut::between(from, to),
        None => InOut::in_place(to),
    };
    dispatch!(isa, move s => combine(s, operator, operands, data));
}

#[inline(always)]
fn combine<S: SimdToken>(s: S, operator: ChannelOperator, operands: &[f32], mut data: InOut<'_, f32>) {
    macro_rules! each {
        ($x:ident, $operand:ident => $result:expr) => {
            for start in (0..data.len()).step_by(operands.len()) {
                data.part(start, operands.len().min(data.len() - start)).map_with(
                    s,
                    [operands],
                    0.0,
                    #[inline(always)]
                    |$x, [$operand]| $result,
                )
            }
        };
    }
    match operator {
        ChannelOperator::Add => each!(x, term => x + term),
        ChannelOperator::Mul => each!(x, factor => x * factor),
        ChannelOperator::Prelu => each!(x, slope => math::by_sign(s, x, x * slope, x)),
    }
}
