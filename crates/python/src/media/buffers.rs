//! The memory of a frame and of `out`, held so that it is neither freed nor resized while the GIL is released.
//!
//! `_frames.py` explains to users what is wrong with an array. The checks here are those that the slices rest on.

use std::ops::Range;

use inferrite_media::frame::Plane;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;

use crate::error::InputError;

/// Rows of bytes, which may have gaps between them, as a slice of a wider array has.
pub struct HeldPlane {
    buffer: PyUntypedBuffer,
    /// From the start of the first row to the end of the last.
    len: usize,
    stride: usize,
}

/// A dense array that is written.
pub struct HeldOut(PyUntypedBuffer);

impl HeldPlane {
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(array)?;
        let has_bytes = buffer.item_size() == 1 && buffer.suboffsets().is_none();
        let (len, stride) = match (buffer.shape(), buffer.strides()) {
            (&[_, row_bytes], _) if has_bytes && buffer.is_c_contiguous() => (buffer.len_bytes(), row_bytes),
            (&[rows @ (1..), row_bytes], &[stride @ (0..), step])
                if has_bytes && (step == 1 || row_bytes == 1) =>
            {
                ((rows - 1) * stride.cast_unsigned() + row_bytes, stride.cast_unsigned())
            }
            _ => return Err(InputError::new_err("a plane must be rows of bytes")),
        };
        Ok(Self { buffer, len, stride })
    }

    #[expect(unsafe_code, reason = "Python describes a buffer by its address")]
    pub fn plane(&self) -> Plane<'_> {
        let bytes = match self.len {
            0 => &[],
            // SAFETY: an array's rows lie in one allocation, which its owner keeps in place until `self` releases it.
            // Callers of `convert` are told not to write to a frame meanwhile.
            len => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast::<u8>(), len) },
        };
        Plane { bytes, stride: self.stride }
    }
}

impl HeldOut {
    /// `planes` are read while this is written.
    pub fn new(array: &Bound<'_, PyAny>, planes: &[HeldPlane]) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(array)?;
        if buffer.readonly() || !buffer.is_c_contiguous() {
            return Err(InputError::new_err("out must be writable and C-contiguous"));
        }
        let written = addresses(&buffer, buffer.len_bytes());
        let mut read = planes.iter().map(|plane| addresses(&plane.buffer, plane.len));
        if read.any(|read| read.start < written.end && written.start < read.end) {
            return Err(InputError::new_err("out must not overlap the frame"));
        }
        Ok(Self(buffer))
    }

    #[expect(unsafe_code, reason = "Python describes a buffer by its address")]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self.0.len_bytes() {
            0 => &mut [],
            // SAFETY: the buffer is writable and contiguous, overlaps no plane, and stays in place until `self`
            // releases it. Callers of `convert` are told not to use it meanwhile.
            len => unsafe { std::slice::from_raw_parts_mut(self.0.buf_ptr().cast::<u8>(), len) },
        }
    }
}

fn addresses(buffer: &PyUntypedBuffer, len: usize) -> Range<usize> {
    buffer.buf_ptr().addr()..buffer.buf_ptr().addr() + len
}
