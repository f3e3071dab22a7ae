//! Conversions to and from `ndarray`.

use ndarray::{ArrayRef, ArrayViewD, Dimension};

use crate::core::{Error, Result};
use crate::{Element, ErrorKind, Tensor, TensorInfo, TensorView};

/// An `ndarray` array as a tensor.
///
/// ```
/// use inferrite::{AsArray, AsTensor, ErrorKind};
///
/// let rows = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
/// assert_eq!(rows.as_tensor()?.as_array::<f32>()?[[1, 0]], 3.0);
///
/// // A transposed view is not row-major, so it has to be copied.
/// assert_eq!(rows.t().as_tensor().unwrap_err().kind(), ErrorKind::Input);
/// assert_eq!(rows.t().to_tensor()?.values::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), inferrite::Error>(())
/// ```
pub trait AsTensor {
    /// Borrows an array that is dense and row-major.
    fn as_tensor(&self) -> Result<TensorView<'_>>;

    /// Copies an array of any layout.
    fn to_tensor(&self) -> Result<Tensor>;
}

/// A tensor as an `ndarray` array.
pub trait AsArray {
    /// Borrows the stored values, if they are of type `T`.
    fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>>;
}

impl<T: Element, D: Dimension> AsTensor for ArrayRef<T, D> {
    fn as_tensor(&self) -> Result<TensorView<'_>> {
        let Some(values) = self.as_slice() else {
            let message =
                format!("an array with strides {:?} is not row-major: use `to_tensor`", self.strides());
            return Err(Error::new(ErrorKind::Input, message));
        };
        TensorView::new(self.shape(), values)
    }

    fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(TensorInfo::new(T::DATA_TYPE, self.shape())?)?;
        tensor.values_mut()?.iter_mut().zip(self.iter()).for_each(|(slot, &value)| *slot = value);
        Ok(tensor)
    }
}

impl AsArray for Tensor {
    fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        array_view(self.info(), self.values()?)
    }
}

impl AsArray for TensorView<'_> {
    fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        array_view(self.info(), self.values()?)
    }
}

fn array_view<'a, T>(info: &TensorInfo, values: &'a [T]) -> Result<ArrayViewD<'a, T>> {
    ArrayViewD::from_shape(&**info.shape(), values)
        .map_err(|error| Error::new(ErrorKind::Input, format!("{info}: {error}")))
}
