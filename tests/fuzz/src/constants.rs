//! New contents for a constant whose type or shape is mutated, so that the parser still accepts its length.

use inferrite_core::{DataType, Tensor, TensorInfo};

/// A constant may grow to this many elements, or to twice what it had.
const MAX_ELEMENTS: usize = 2048;

/// The bytes of a few numbers in some type.
pub fn encode(dtype: DataType, values: &[f64]) -> Vec<u8> {
    let info = TensorInfo::new(dtype, &[values.len()]).expect("a short list");
    Tensor::from_fn(info, |index| values[index]).expect("a short list").bytes().to_vec()
}

/// Fills the shape `dims` with the values that `bytes` holds in the type `from`, repeated and converted to `to`.
///
/// Without old values, it is filled with ones. `None` if the shape is invalid, or much larger than before.
pub fn refill(bytes: &[u8], from: DataType, to: DataType, dims: &[i64]) -> Option<Vec<u8>> {
    let old_count = bytes.len() / from.size();
    let count = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.try_into().ok()?))?;
    if count > MAX_ELEMENTS.max(2 * old_count) {
        return None;
    }
    let old_info = TensorInfo::new(from, &[old_count]).ok()?;
    let old = Tensor::from_bytes(old_info, &bytes[..old_count * from.size()]).ok()?;
    let values = old.view().to_f64s().into_iter().cycle().chain(std::iter::repeat(1.0));
    Some(encode(to, &values.take(count).collect::<Vec<_>>()))
}

/// A constant of ones. `None` if the shape is invalid or large.
pub fn ones(dtype: DataType, dims: &[i64]) -> Option<Vec<u8>> {
    refill(&[], dtype, dtype, dims)
}
