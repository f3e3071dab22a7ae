//! How failures and panics reach C: a call returns a status, and leaves its message with the calling thread.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use inferrite::ErrorKind;

/// How a call ended. Unless it is INFERRITE_STATUS_OK, `inferrite_last_error` has the details.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InferriteStatus {
    /// All is well.
    Ok = 0,
    /// A pointer is null, an index is out of range, or an option cannot be used.
    Argument = 1,
    /// A file cannot be read, or has changed since the engine was made.
    Io = 2,
    /// The model is corrupt, or breaks its format's rules.
    Model = 3,
    /// The model needs an operator or a type that Inferrite lacks, or that no listed backend runs.
    Unsupported = 4,
    /// A tensor or a frame is missing, or has the wrong type, shape, size, alignment or values.
    Tensor = 5,
    /// A backend cannot start, or its device has failed.
    Device = 6,
    /// The model needs more than one of the limits allows.
    Limit = 7,
    /// A bug in Inferrite. Free the runner that it happened in.
    Internal = 8,
    /// `inferrite_canceller_cancel` stopped the run. The runner is as it was before.
    Cancelled = 9,
}

/// Why a call failed, as C is told.
pub(crate) struct Failure {
    status: InferriteStatus,
    message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn argument(message: impl Into<String>) -> Self {
        Self { status: InferriteStatus::Argument, message: message.into() }
    }

    pub fn tensor(message: impl Into<String>) -> Self {
        Self { status: InferriteStatus::Tensor, message: message.into() }
    }

    /// Says which of a run's tensors is at fault. `role` is "input" or "output".
    pub fn in_tensor(self, role: &str, index: usize) -> Self {
        Self { message: format!("{role} {index}: {}", self.message), ..self }
    }

    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        // `panic!` carries a `String` if it formats arguments, and otherwise a `&str`.
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self { status: InferriteStatus::Internal, message: format!("internal error: {text}") }
    }
}

impl<E: Into<inferrite::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.kind() {
            // Programs fall back to the CPU on this status, also when the device that they named is absent.
            _ if matches!(error, inferrite::Error::Backend { .. }) => InferriteStatus::Device,
            ErrorKind::Io => InferriteStatus::Io,
            ErrorKind::Model => InferriteStatus::Model,
            ErrorKind::Unsupported => InferriteStatus::Unsupported,
            ErrorKind::Input => InferriteStatus::Tensor,
            ErrorKind::Settings => InferriteStatus::Argument,
            ErrorKind::Device => InferriteStatus::Device,
            ErrorKind::Limit => InferriteStatus::Limit,
            ErrorKind::Cancelled => InferriteStatus::Cancelled,
            // `ErrorKind::Internal`, and any kind that has no status yet.
            _ => InferriteStatus::Internal,
        };
        Self { status, message: error.to_string() }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last failure, in UTF-8. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of an exported function, so that no panic leaves it.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> InferriteStatus {
    let Failure { status, message } = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return InferriteStatus::Ok,
        Ok(Err(failure)) => failure,
        Err(payload) => Failure::from_panic(&*payload),
    };
    // This fails only while the thread is ending.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// A zero byte would end the string early, so it is written as `\0`.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_invariant_is_internal() {
        let broken = inferrite::core::Error::new(ErrorKind::Internal, "no such buffer");
        assert_eq!(guard(|| Err(broken.into())), InferriteStatus::Internal);
        assert_eq!(LAST_ERROR.take().to_str(), Ok("no such buffer"));
    }

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("lost\0")), InferriteStatus::Internal);
        assert_eq!(LAST_ERROR.take().to_str(), Ok("internal error: lost\\0"));
    }
}
