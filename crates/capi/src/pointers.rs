//! C's pointers as Rust's values. Null is an error wherever it is not a meaning.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Failure, Result, guard};

/// Where a function leaves a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::argument(format!("{name} is null")))
}

/// Leaves a new handle in `out`, or null if it cannot be made.
pub fn create<T>(out: Out<'_, Option<Box<T>>>, make: impl FnOnce() -> Result<T>) -> crate::InferriteStatus {
    guard(|| {
        let handle = required(out, "the place for the handle")?.write(None);
        *handle = Some(Box::new(make()?));
        Ok(())
    })
}

pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

pub fn at<'a, T>(items: &'a [T], index: usize, role: &str) -> Result<&'a T> {
    let missing = || Failure::argument(format!("there is no {role} {index}, only {} of them", items.len()));
    items.get(index).ok_or_else(missing)
}

/// # Safety
/// `start` is null, or `len` values lie there and do not change during `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// `start` is null, or a string that ends in a zero byte and does not change during `'a`.
pub unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|_| Failure::argument(format!("{name} is not UTF-8")))
}
