//! The symbols that programs compiled with release 0.1's header call. They are given no size with their options.
//!
//! The header does not declare them: it has inline functions of the same names, which pass the size.

use std::ffi::{c_char, c_void};
use std::mem::{MaybeUninit, offset_of};

use crate::{
    InferriteEngine, InferriteOptions, InferriteStatus, inferrite_engine_from_bytes_sized,
    inferrite_engine_open_sized,
};

/// Release 0.1's options ended where `limits` starts.
const OPTIONS_SIZE: usize = offset_of!(InferriteOptions, limits);
const _: () = assert!(OPTIONS_SIZE == 6 * size_of::<usize>(), "new options must go at the end");

#[unsafe(no_mangle)]
unsafe extern "C" fn inferrite_engine_open(
    path: *const c_char,
    options: *const InferriteOptions,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the caller keeps the crate's pointer rules, with a struct of this size.
    unsafe { inferrite_engine_open_sized(path, options, OPTIONS_SIZE, engine) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn inferrite_engine_from_bytes(
    data: *const c_void,
    size: usize,
    options: *const InferriteOptions,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the caller keeps the crate's pointer rules, with a struct of this size.
    unsafe { inferrite_engine_from_bytes_sized(data, size, options, OPTIONS_SIZE, engine) }
}
