//! Checks of operands' counts and types that the layers' shape rules share.
//!
//! Each function is named after what it requires: `operands::real(x)?` refuses an `x` that is not real.

use crate::error::ensure_operands;
use crate::{DataType, Error, Result, TensorInfo, ensure, ensure_supported};

/// A layer's inputs, of which optional ones may be absent.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a>(pub &'a [Option<&'a TensorInfo>]);

/// `N` required inputs, and `M` optional ones.
type Unpacked<'a, const N: usize, const M: usize> = ([&'a TensorInfo; N], [Option<&'a TensorInfo>; M]);

impl<'a> Operands<'a> {
    /// Exactly `N` inputs.
    pub fn exactly<const N: usize>(self) -> Result<[&'a TensorInfo; N]> {
        Ok(self.split::<N, 0>()?.0)
    }

    /// `N` required inputs, then up to `M` optional ones.
    pub fn split<const N: usize, const M: usize>(self) -> Result<Unpacked<'a, N, M>> {
        let at = |index: usize| self.0.get(index).copied().flatten();
        ensure_operands!(self.0.len() <= N + M, "takes at most {} inputs, but has {}", N + M, self.0.len());
        let present = |index: usize| at(index).ok_or_else(|| Error::missing_input(index));
        let mut required = [present(0)?; N];
        for (index, slot) in required.iter_mut().enumerate() {
            *slot = present(index)?;
        }
        Ok((required, std::array::from_fn(|index| at(N + index))))
    }
}

/// Plain, or quantized with a single scale.
pub(super) fn single_scale(x: &TensorInfo) -> Result<()> {
    let has_one_scale = x.quantization().is_none_or(|quantization| quantization.axis().is_none());
    ensure_supported!(has_one_scale, "{x} must have a single scale");
    Ok(())
}

/// Floats, or quantized with a single scale.
pub(super) fn real(x: &TensorInfo) -> Result<()> {
    ensure_operands!(x.is_real(), "needs floats or quantized values, not {x}");
    single_scale(x)
}

/// Anything with arithmetic: [`real`], or plain integers.
pub(super) fn numeric(x: &TensorInfo) -> Result<()> {
    ensure_operands!(x.dtype() != DataType::Bool, "needs numbers, not {x}");
    single_scale(x)
}

/// One plain type, or any two quantized types with single scales.
pub(super) fn alike(a: &TensorInfo, b: &TensorInfo) -> Result<()> {
    ensure_operands!(
        a.element() == b.element() || (a.is_quantized() && b.is_quantized()),
        "{a} and {b} differ in type"
    );
    single_scale(a).and(single_scale(b))
}

/// One type, quantization included.
pub(super) fn identical(a: &TensorInfo, b: &TensorInfo) -> Result<()> {
    ensure_operands!(a.element() == b.element(), "{a} and {b} differ in type");
    single_scale(a)
}

/// Plain `i32` or `i64`.
pub(super) fn indices(x: &TensorInfo) -> Result<()> {
    let fits = matches!(x.dtype(), DataType::I32 | DataType::I64) && !x.is_quantized();
    ensure_operands!(fits, "indices must be i32 or i64, not {x}");
    Ok(())
}

/// The types of a convolution or matrix product, whose output channels run along `axis` of the weights.
/// [`MatMul`](super::MatMul) has a table of them.
pub(super) fn product(
    x: &TensorInfo,
    weights: &TensorInfo,
    axis: usize,
    bias: Option<&TensorInfo>,
) -> Result<()> {
    numeric(x)?;
    match weights.quantization() {
        None => identical(x, weights)?,
        Some(quantization) => {
            let follows_channels = quantization.axis().is_none_or(|scale_axis| scale_axis == axis);
            ensure_supported!(follows_channels, "the scales of {weights} must run along axis {axis}");
            let weight_bytes = weights.dtype().size();
            let is_integer_product = x.is_quantized() && x.dtype().size() <= 2 && weight_bytes <= 2;
            let is_dynamic_range = x.dtype() == DataType::F32 && weight_bytes == 1;
            ensure_supported!(
                is_integer_product || is_dynamic_range,
                "{x} cannot be multiplied by {weights}"
            );
        }
    }
    let Some(bias) = bias else { return Ok(()) };
    let channels = weights.shape()[axis];
    ensure!(**bias.shape() == [channels], "the bias {bias} must have shape [{channels}]");
    if x.is_quantized() {
        ensure_operands!(
            matches!(bias.dtype(), DataType::I32 | DataType::I64),
            "the bias {bias} must be i32 or i64"
        );
        return Ok(());
    }
    identical(x, bias)
}
