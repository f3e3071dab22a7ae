//! C's pointers as Rust's values. Null is an error wherever it has no meaning of its own.
//!
//! Most pointers need no `unsafe` here, because Rust's own types have the same layout and stand for null as `None`:
//!
//! | In C | In Rust |
//! |---|---|
//! | `const T *`, a handle that is borrowed | `Option<&T>` |
//! | `T *`, a handle that is freed | `Option<Box<T>>` |
//! | `T *`, a place for a result | `Option<&mut MaybeUninit<T>>` |
//!
//! The `name` that these functions take is that of the argument, for the error message.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::InferriteStatus;
use crate::status::{Failure, Result, guard};

/// Where a function leaves a result.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// What a pointer that must not be null points to.
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| is_null(name))
}

fn is_null(name: &str) -> Failure {
    Failure::argument(format!("{name} is null"))
}

/// Leaves a new handle in `out`, or null if it cannot be made.
pub(crate) fn create_handle<T>(
    out: Out<'_, Option<Box<T>>>,
    make: impl FnOnce() -> Result<T>,
) -> InferriteStatus {
    guard(|| {
        let handle = required(out, "the place for the handle")?.write(None);
        *handle = Some(Box::new(make()?));
        Ok(())
    })
}

/// Drops a handle, without letting a panic in its destructor reach C.
pub(crate) fn free_handle<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// The item at an index that the caller gave.
pub(crate) fn item_at<'a, T>(items: &'a [T], index: usize, name: &str) -> Result<&'a T> {
    let missing = || Failure::argument(format!("there is no {name} {index}, only {} of them", items.len()));
    items.get(index).ok_or_else(missing)
}

/// An array, whose pointer may be null if it is empty.
///
/// # Safety
/// `start` is null, or `len` values lie there and do not change during `'a`.
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// Like [`slice()`], for an array that is written.
///
/// # Safety
/// `start` is null, or `len` values lie there and nothing else uses them during `'a`.
pub(crate) unsafe fn slice_mut<'a, T>(start: *mut T, len: usize, name: &str) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    if start.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// A string, or `None` for null.
///
/// # Safety
/// `start` is null, or a string that ends in a zero byte and does not change during `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<Option<&'a str>> {
    if start.is_null() {
        return Ok(None);
    }
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = unsafe { CStr::from_ptr(start) };
    text.to_str().map(Some).map_err(|_| Failure::argument(format!("{name} is not UTF-8")))
}

/// Copies a struct that may be that of an older or a newer release, as the `options` module explains. Null gives the
/// defaults. Here `name` is that of the type.
///
/// # Safety
/// `start` is null, or points to `size` bytes. `T` has no padding, and its fields may hold any bytes.
pub(crate) unsafe fn read_sized<T: Default>(start: *const T, size: usize, name: &str) -> Result<T> {
    let mut copy = T::default();
    if start.is_null() {
        return Ok(copy);
    }
    // Any other size would cut a field in two.
    if size == 0 || !size.is_multiple_of(size_of::<usize>()) {
        return Err(Failure::argument(format!("no {name} has a size of {size} bytes")));
    }
    // SAFETY: the caller vouches for the size, and for the lack of padding.
    let bytes = unsafe { slice(start.cast::<u8>(), size, name) }?;
    let (known, unknown) = bytes.split_at(size.min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        return Err(Failure::argument(format!(
            "a field of {name} is set that Inferrite {version} does not have"
        )));
    }
    // SAFETY: `known` is no longer than `copy`, whose fields may hold any bytes.
    unsafe { known.as_ptr().copy_to_nonoverlapping((&raw mut copy).cast(), known.len()) };
    Ok(copy)
}
