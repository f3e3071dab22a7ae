//! Raw tensors: the stored values and nothing else, row-major and little-endian.

use anyhow::{Context, Result, bail, ensure};
use inferrite::{DataType, Tensor, TensorInfo};

use super::Target;

/// The tensor that a file of this size holds for an input.
pub fn info_for(file_bytes: u64, target: &Target<'_>) -> Result<TensorInfo> {
    ensure!(file_bytes > 0, "it is empty");
    let element = target
        .port
        .element
        .clone()
        .with_context(|| format!("{target} declares no type, so it needs an .npy file"))?;
    let (dtype, pattern) = (element.dtype, target.pattern(1)?);
    let size = dtype.size() as u64;
    if let Some(dims) = pattern.dims_for(file_bytes / size).filter(|_| file_bytes.is_multiple_of(size)) {
        return target.check_size(TensorInfo::new(element, &dims)?);
    }
    let cause = likely_cause(file_bytes, pattern.step(), dtype);
    bail!("it has {file_bytes} bytes, and {target} takes {}: {cause}", pattern.describe_size(dtype.size()))
}

fn likely_cause(file_bytes: u64, values: u64, dtype: DataType) -> String {
    let expected_bytes = values.saturating_mul(dtype.size() as u64);
    let other_type = match file_bytes.checked_div(values).filter(|_| file_bytes.is_multiple_of(values)) {
        Some(1) => Some("u8 or i8"),
        Some(2) => Some("f16 or i16"),
        Some(4) => Some("f32 or i32"),
        Some(8) => Some("f64 or i64"),
        _ => None,
    };
    match other_type {
        Some(other) => format!("it probably holds {other} values, and a raw file must hold {dtype}"),
        None if file_bytes.is_multiple_of(expected_bytes) => {
            format!("it may hold a batch of {}", file_bytes / expected_bytes)
        }
        None if file_bytes < expected_bytes => "it is cut short, or was made for another shape".into(),
        None => "it has a header, or was made for another shape".into(),
    }
}

pub fn parse(mut bytes: Vec<u8>, info: TensorInfo) -> Result<Tensor> {
    swap_if_big_endian(&mut bytes, info.dtype());
    Ok(Tensor::from_bytes(info, &bytes)?)
}

pub fn to_file(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = tensor.bytes().to_vec();
    swap_if_big_endian(&mut bytes, tensor.info().dtype());
    bytes
}

fn swap_if_big_endian(bytes: &mut [u8], dtype: DataType) {
    if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}
