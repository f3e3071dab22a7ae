//! NumPy's memory as tensors, and the reverse, without copies.

use inferrite::{DataType, Tensor, TensorInfo, TensorView};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::error::{InputError, raise};

/// An array, held so that it is neither freed nor resized.
pub struct Input {
    buffer: PyUntypedBuffer,
    info: TensorInfo,
}

/// A tensor that `numpy.asarray` takes over.
#[pyclass(module = "inferrite._native")]
pub struct Output(Tensor);

impl Input {
    /// `flat` has the elements in one dimension.
    pub fn new(typestr: &str, shape: &[usize], flat: &Bound<'_, PyAny>) -> PyResult<Self> {
        let dtype = DataType::ALL.into_iter().find(|&dtype| numpy_type(dtype) == typestr);
        let dtype =
            dtype.ok_or_else(|| InputError::new_err(format!("no tensor has NumPy's type {typestr}")))?;
        let buffer = PyUntypedBuffer::get(flat)?;
        if !buffer.is_c_contiguous() {
            return Err(InputError::new_err("the array is not contiguous"));
        }
        Ok(Self { buffer, info: TensorInfo::new(dtype, shape).map_err(raise)? })
    }

    #[expect(unsafe_code, reason = "Python describes a buffer by its address")]
    pub fn view(&self) -> inferrite::core::Result<TensorView<'_>> {
        let bytes = match self.buffer.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and its owner keeps it in place until `self` releases it.
            // Callers of `run` are told not to write to an input meanwhile, as with NumPy's own functions.
            len => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast::<u8>(), len) },
        };
        TensorView::from_bytes(self.info.clone(), bytes)
    }
}

impl Output {
    /// NumPy has no `bf16`, which becomes `f32`.
    pub fn new(tensor: Tensor) -> inferrite::core::Result<Self> {
        let is_bf16 = tensor.info().dtype() == DataType::BF16;
        Ok(Self(if is_bf16 { cast(&tensor.view(), DataType::F32)? } else { tensor }))
    }
}

#[pymethods]
impl Output {
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (interface, read_only) = (PyDict::new(py), false);
        interface.set_item("version", 3)?;
        interface.set_item("shape", PyTuple::new(py, self.0.info().shape().iter())?)?;
        interface.set_item("typestr", format!("={}", numpy_type(self.0.info().dtype())))?;
        interface.set_item("data", (self.0.bytes_mut().as_mut_ptr().expose_provenance(), read_only))?;
        Ok(interface)
    }
}

pub fn cast(view: &TensorView<'_>, dtype: DataType) -> inferrite::core::Result<Tensor> {
    let values = view.to_f64s();
    Tensor::from_fn(TensorInfo::plain(dtype, *view.info().shape()), |index| values[index])
}

/// A kind and a size, such as `f4`.
fn numpy_type(dtype: DataType) -> &'static str {
    match dtype {
        DataType::F16 => "f2",
        DataType::F32 => "f4",
        DataType::F64 => "f8",
        DataType::BF16 => "bf16",
        DataType::I8 => "i1",
        DataType::I16 => "i2",
        DataType::I32 => "i4",
        DataType::I64 => "i8",
        DataType::U8 => "u1",
        DataType::U16 => "u2",
        DataType::U32 => "u4",
        DataType::U64 => "u8",
        DataType::Bool => "b1",
    }
}
