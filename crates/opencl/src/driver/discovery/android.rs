//! Finds the OpenCL library on Android, where each maker puts it somewhere else, and none under the usual name.

use std::env;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The only way to give `cl3` another library than `libOpenCL.so.1`. It tries each of a list with `;` in between.
#[cfg(target_os = "android")]
const LIBRARY_VARIABLE: &str = "OPENCL_DYLIB_PATH";

/// Loads the maker's library, unless the user has named one.
#[cfg(target_os = "android")]
pub(in crate::driver) fn load_library() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        if env::var_os(LIBRARY_VARIABLE).is_none() {
            with_variable(LIBRARY_VARIABLE, &libraries().join(";"), cl3::is_opencl_runtime_available);
        }
    });
}

/// The libraries to try, in order.
///
/// An app may open only bare names, and only those that the maker has made public. A program that is started
/// from a shell may need the path.
fn libraries() -> Vec<String> {
    // The standard name, then the drivers of Mali and PowerVR themselves.
    const FILES: [&str; 3] = ["libOpenCL.so", "egl/libGLES_mali.so", "libPVROCL.so"];
    const PARTITIONS: [&str; 3] = ["/vendor", "/system/vendor", "/system"];

    let folder = if cfg!(target_pointer_width = "64") { "lib64" } else { "lib" };
    let names = FILES.map(|file| file.trim_start_matches("egl/").to_owned());
    let paths = FILES.map(|file| PARTITIONS.map(|partition| format!("{partition}/{folder}/{file}")));
    names.into_iter().chain(paths.into_iter().flatten()).collect()
}

/// Calls `action` while the environment has one more variable.
///
/// `setenv` would not do in an app, whose other threads may be reading the list that it frees. So the list is
/// swapped for a longer copy and back, as POSIX permits, and neither is ever changed or freed.
fn with_variable<T>(name: &str, value: &str, action: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }

    let entry = |name: &OsStr, value: &OsStr| {
        CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok().map(CString::into_raw)
    };
    let mut entries: Vec<_> = env::vars_os().filter_map(|(name, value)| entry(&name, &value)).collect();
    entries.extend(entry(name.as_ref(), value.as_ref()));
    entries.push(ptr::null_mut());
    let longer = entries.leak().as_mut_ptr();

    // SAFETY: `environ` is an aligned pointer that lives as long as the process. A thread that reads it meanwhile
    // gets one of two lists, both of which are complete and stay valid.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let original = list.swap(longer, Ordering::SeqCst);
    let result = action();
    // If a variable has been set meanwhile, the list that holds it stays.
    list.compare_exchange(longer, original, Ordering::SeqCst, Ordering::SeqCst).ok();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_an_app_may_open_come_before_the_paths() {
        let libraries = libraries();
        assert_eq!(libraries[..3], ["libOpenCL.so", "libGLES_mali.so", "libPVROCL.so"]);
        assert!(libraries[3..].iter().all(|path| path.starts_with('/')));
        let is_malis =
            |path: &String| path.starts_with("/vendor/lib") && path.ends_with("/egl/libGLES_mali.so");
        assert!(libraries.iter().any(is_malis));
    }

    #[test]
    fn a_variable_is_added_to_the_others_for_one_call() {
        const NAME: &str = "INFERRITE_TEST_VARIABLE";

        let before: Vec<_> = env::vars_os().collect();
        let (value, count) = with_variable(NAME, "a;b", || (env::var(NAME), env::vars_os().count()));
        assert_eq!((value.as_deref(), count), (Ok("a;b"), before.len() + 1));
        assert!(env::vars_os().eq(before));
    }
}
