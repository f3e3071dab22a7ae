//! Converts an array to the type of its input, where that keeps the array's meaning.
//!
//! Integers and floats are never converted to each other: an image of bytes that is given to a float model has
//! almost always missed its scaling.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use inferrite::AxisSplit;
use inferrite::quantized::QuantParams;
use inferrite::{DataType, Port, Tensor, TensorInfo};

/// An array as the type that an input declares.
pub fn to_type_of(port: &Port, array: Tensor) -> Result<Tensor> {
    let Some(element) = &port.element else { return Ok(array) };
    let from = array.info().clone();
    let to = TensorInfo::new(element.clone(), from.shape())?;
    if from.dtype() == to.dtype() {
        return Ok(array.reinterpreted(to)?);
    }
    match (from.dtype().is_float(), to.dtype().is_float()) {
        (true, _) if to.is_real() => from_reals(&array.view().to_f64s(), to),
        (false, false) => from_integers(&integers_of(&array)?, to),
        _ => bail!("expected {port}, found {from}"),
    }
}

/// Quantizes or rounds. It fails if a finite value overflows a float type.
pub fn from_reals(values: &[f64], to: TensorInfo) -> Result<Tensor> {
    if to.is_quantized() {
        return quantize(values, to);
    }
    let dtype = to.dtype();
    let converted = Tensor::from_fn(to, |index| values[index])?;
    for (value, rounded) in values.iter().zip(converted.view().to_f64s()) {
        ensure!(rounded.is_finite() || !value.is_finite(), "{value:e} does not fit in {dtype}");
    }
    Ok(converted)
}

/// Applies the input's scale and zero point, or those of each of its channels.
fn quantize(values: &[f64], to: TensorInfo) -> Result<Tensor> {
    ensure!(!values.iter().any(|value| value.is_nan()), "NaN cannot be quantized");
    // With one scale for the whole tensor, all of it is one channel.
    let axis = to.quantization().and_then(|quantization| quantization.axis());
    let AxisSplit { len: channels, inner, .. } = axis.map_or(AxisSplit::UNIT, |axis| to.shape().around(axis));
    let params: Vec<_> = (0..channels).filter_map(|channel| QuantParams::at(to.element(), channel)).collect();
    let params_at = |index: usize| params[index / inner % channels];
    super::range::check(values, to.dtype(), params_at)?;
    Ok(Tensor::from_fn(to, |index| params_at(index).quantize(values[index] as f32) as f64)?)
}

/// The values as `i128`, which unlike `f64` holds every one.
fn integers_of(array: &Tensor) -> Result<Vec<i128>> {
    Ok(match array.values::<u64>() {
        Ok(values) => values.iter().map(|&value| value.into()).collect(),
        Err(_) => array.view().to_i64s()?.into_iter().map(Into::into).collect(),
    })
}

/// Keeps each value exactly, or fails.
pub fn from_integers(values: &[i128], to: TensorInfo) -> Result<Tensor> {
    let dtype = to.dtype();
    let size = dtype.size();
    let range = integer_range(dtype);
    let low_bytes =
        if cfg!(target_endian = "little") { 0..size } else { size_of::<i128>() - size..size_of::<i128>() };
    let mut tensor = Tensor::zeros(to)?;
    for (slot, value) in tensor.bytes_mut().chunks_exact_mut(size).zip(values) {
        ensure!(range.contains(value), "{value} does not fit in {dtype}");
        slot.copy_from_slice(&value.to_ne_bytes()[low_bytes.clone()]);
    }
    Ok(tensor)
}

/// The values that an integer or boolean type holds.
fn integer_range(dtype: DataType) -> Range<i128> {
    let count = 1i128 << (8 * dtype.size());
    match dtype {
        DataType::Bool => 0..2,
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => 0..count,
        _ => -count / 2..count / 2,
    }
}

#[cfg(test)]
mod tests {
    use inferrite::{Element, ElementType, Quantization, ValueId};

    use super::*;

    fn convert<T: Element>(values: &[T], element: impl Into<ElementType>) -> Result<Tensor> {
        let port = Port::new("x", ValueId(0), Some(element.into()), None);
        to_type_of(&port, Tensor::from_slice(&[values.len()], values)?)
    }

    #[test]
    fn numbers_that_fit_are_kept_exactly() -> Result<()> {
        assert_eq!(convert(&[i64::from(i32::MIN), 7], DataType::I32)?.values::<i32>()?, [i32::MIN, 7]);
        assert_eq!(convert(&[(1u64 << 62) + 1], DataType::I64)?.values::<i64>()?, [(1 << 62) + 1]);
        assert_eq!(convert(&[0i64, 1], DataType::Bool)?.bytes(), [0, 1]);
        assert_eq!(convert(&[0.5, f64::INFINITY], DataType::F32)?.values::<f32>()?, [0.5, f32::INFINITY]);
        Ok(())
    }

    #[test]
    fn floats_are_quantized_and_integers_are_taken_as_stored() -> Result<()> {
        let element = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.5, 3)?);
        assert_eq!(convert(&[1.0, 0.25, -90.0], element.clone())?.values::<i8>()?, [5, 3, -128]);
        assert!(convert(&[-900.0], element.clone()).unwrap_err().to_string().contains("holds -65.5 to 62"));
        assert_eq!(convert(&[1i64, -128], element)?.values::<i8>()?, [1, -128]);
        Ok(())
    }

    #[test]
    fn whatever_would_change_its_meaning_is_refused() {
        let cases = [
            (convert(&[1i64 << 31], DataType::I32), "2147483648 does not fit in i32"),
            (convert(&[u64::MAX], DataType::I64), "18446744073709551615 does not fit in i64"),
            (convert(&[-1i8], DataType::U8), "-1 does not fit in u8"),
            (convert(&[2i32], DataType::Bool), "2 does not fit in bool"),
            (convert(&[1e300], DataType::F32), "1e300 does not fit in f32"),
            (convert(&[255u8], DataType::F32), "expected f32[...], found u8[1]"),
            (convert(&[1.5f32], DataType::I32), "expected i32[...], found f32[1]"),
        ];
        for (outcome, message) in cases {
            assert_eq!(outcome.unwrap_err().to_string(), message);
        }
    }
}
