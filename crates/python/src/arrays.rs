//! NumPy's memory as tensors, and the reverse, without copies.
//!
//! Neither direction links to NumPy: both go through Python's buffer protocol. NumPy has no `bf16`, so Python gives and
//! gets `f32` in its place, which takes a copy.

use std::ffi::c_int;

use inferrite::core::Result;
use inferrite::{DataType, Tensor, TensorInfo, TensorView};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::error::{InputError, to_exception};
use crate::spares::WayBack;

/// An array, as `_ports.py` describes it in its type of the same name: its [`type_code`], its shape, and its elements
/// in one dimension.
pub type FlatArray<'py> = (Bound<'py, PyString>, Vec<usize>, Bound<'py, PyAny>);

/// An input's array, held so that it is neither freed nor resized while a run goes on without the GIL.
pub struct HeldInput {
    buffer: PyUntypedBuffer,
    info: TensorInfo,
    /// The copy that stands in for it if the model takes `bf16`.
    as_bf16: Option<Tensor>,
}

/// A tensor whose memory NumPy's arrays share. It is never resized, so that memory stays where it is.
#[pyclass(module = "inferrite._native")]
pub struct OwnedArray {
    pub tensor: Tensor,
    way_back: Option<WayBack>,
}

impl HeldInput {
    pub fn new((type_code, shape, elements): FlatArray<'_>) -> PyResult<Self> {
        let info = tensor_info(type_code.to_str()?, &shape)?;
        let buffer = PyUntypedBuffer::get(&elements)?;
        if !buffer.is_c_contiguous() {
            return Err(InputError::new_err("the array is not contiguous"));
        }
        Ok(Self { buffer, info, as_bf16: None })
    }

    /// The value as it is, if it is a dense array of this type, as nearly all inputs are. Python converts the others.
    pub fn if_ready(value: &Bound<'_, PyAny>, dtype: DataType) -> Option<Self> {
        if !value.is_exact_instance(ndarray(value.py()).ok()?) {
            return None;
        }
        let buffer = PyUntypedBuffer::get(value).ok()?;
        // These are the letters of Python's `struct`. Any other byte order than the machine's has a mark before them.
        let kind = match buffer.format().to_bytes() {
            b"e" | b"f" | b"d" => 'f',
            b"b" | b"h" | b"i" | b"l" | b"q" => 'i',
            b"B" | b"H" | b"I" | b"L" | b"Q" => 'u',
            b"?" => 'b',
            _ => return None,
        };
        let is_ready = dtype != DataType::BF16
            && type_code(dtype).starts_with(kind)
            && buffer.item_size() == dtype.size()
            && buffer.is_c_contiguous()
            && buffer.buf_ptr().addr().is_multiple_of(dtype.size());
        let info = TensorInfo::new(dtype, buffer.shape()).ok().filter(|_| is_ready)?;
        Some(Self { buffer, info, as_bf16: None })
    }

    /// Makes [`Self::view`] give `bf16`, if the array has floats.
    pub fn round_to_bf16(&mut self) -> Result<()> {
        if self.info.dtype().is_float() {
            self.as_bf16 = Some(cast(&self.view()?, DataType::BF16)?);
        }
        Ok(())
    }

    #[expect(unsafe_code, reason = "Python describes a buffer by its address")]
    pub fn view(&self) -> Result<TensorView<'_>> {
        if let Some(copy) = &self.as_bf16 {
            return Ok(copy.view());
        }
        let bytes = match self.buffer.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and its owner keeps it in place until `self` releases it.
            // Callers of `run` are told not to write to an input meanwhile, as with NumPy's own functions.
            len => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast::<u8>(), len) },
        };
        TensorView::from_bytes(self.info.clone(), bytes)
    }
}

impl OwnedArray {
    /// An array of `f32` stands in for `bf16`.
    pub fn new(tensor: Tensor, way_back: Option<WayBack>) -> Result<Self> {
        if tensor.info().dtype() == DataType::BF16 {
            return Ok(cast(&tensor.view(), DataType::F32)?.into());
        }
        Ok(Self { tensor, way_back })
    }

    pub fn into_numpy(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Self::to_numpy(&Bound::new(py, self)?)
    }
}

impl From<Tensor> for OwnedArray {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, way_back: None }
    }
}

impl Drop for OwnedArray {
    fn drop(&mut self) {
        if let Some(way_back) = self.way_back.take() {
            way_back.send(std::mem::take(&mut self.tensor));
        }
    }
}

#[pymethods]
impl OwnedArray {
    #[staticmethod]
    fn zeros(type_code: &str, shape: Vec<usize>) -> PyResult<Self> {
        Tensor::zeros(tensor_info(type_code, &shape)?).map(Self::from).map_err(to_exception)
    }

    /// An array on the same memory, which keeps this object alive.
    pub fn to_numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let owned = this.try_borrow()?;
        let info = owned.tensor.info();
        let arguments = (PyTuple::new(py, info.shape().iter())?, numpy_type(py, info.dtype())?, this);
        drop(owned);
        ndarray(py)?.call1(arguments)
    }

    /// Lends out the tensor's bytes.
    #[expect(unsafe_code, reason = "Python describes a buffer by its address")]
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let mut owned = this.try_borrow_mut()?;
        let bytes = owned.tensor.bytes_mut();
        let (start, len, is_read_only) = (bytes.as_mut_ptr().cast(), bytes.len().cast_signed(), 0);
        // SAFETY: Python gives a view to fill in. That keeps this object alive, and so its memory in place.
        let status = unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, is_read_only, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    NDARRAY.import(py, "numpy", "ndarray")
}

/// NumPy's `dtype`, which is made once for each type.
fn numpy_type(py: Python<'_>, dtype: DataType) -> PyResult<&Py<PyAny>> {
    static TYPES: [PyOnceLock<Py<PyAny>>; DataType::ALL.len()] = [const { PyOnceLock::new() }; _];
    let make = || py.import("numpy")?.call_method1("dtype", (type_code(dtype),)).map(Bound::unbind);
    TYPES[dtype as usize].get_or_try_init(py, make)
}

/// A copy in another float type.
fn cast(view: &TensorView<'_>, dtype: DataType) -> Result<Tensor> {
    let values = view.to_f64s();
    Tensor::from_fn(TensorInfo::plain(dtype, *view.info().shape()), |index| values[index])
}

/// The type and shape of an array that Python describes. See [`type_code`].
fn tensor_info(code: &str, shape: &[usize]) -> PyResult<TensorInfo> {
    let Some(dtype) = DataType::ALL.into_iter().find(|&dtype| type_code(dtype) == code) else {
        return Err(InputError::new_err(format!("no tensor has NumPy's type {code}")));
    };
    // In a model, too high a rank is unsupported. Here it is the caller's array that is wrong.
    TensorInfo::new(dtype, shape).map_err(|error| InputError::new_err(error.to_string()))
}

/// NumPy's code for a type, without the byte order: a kind and a size in bytes, such as `f4`.
fn type_code(dtype: DataType) -> &'static str {
    match dtype {
        DataType::F16 => "f2",
        DataType::F32 => "f4",
        DataType::F64 => "f8",
        // No array has this code.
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
