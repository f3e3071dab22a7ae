//! The backend's own errors. The engine sees them as the source of an [`inferrite_core::Error`] of the same kind.

use inferrite_core::ErrorKind;
use opencl3::error_codes::ClError;

/// What can go wrong with an OpenCL device.
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no OpenCL library, or it knows no usable device.
    #[error(
        "no OpenCL device was found: install your GPU's OpenCL driver and a loader (Debian and Ubuntu: \
         ocl-icd-libopencl1, and pocl-opencl-icd to run on the CPU), or set OPENCL_DYLIB_PATH to the library"
    )]
    NoDevice,
    /// [`Options::device`](crate::Options::device) names none of the devices.
    #[error("no OpenCL device matches {wanted:?}; the devices are {}", available.join(", "))]
    NoSuchDevice {
        /// The index or name that was asked for.
        wanted: String,
        /// Each device's index and name.
        available: Vec<String>,
    },
    /// A caller's command queue cannot be used, for this reason.
    #[error("cannot use the OpenCL queue: {0}")]
    UnusableQueue(&'static str),
    /// A caller's buffer cannot be used, for this reason.
    #[error("cannot use the OpenCL buffer: {0}")]
    UnusableBuffer(&'static str),
    /// The driver's compiler refused a kernel.
    #[error("the OpenCL kernel {kernel} did not build: {log}")]
    Build {
        /// The kernel's name.
        kernel: &'static str,
        /// What the compiler said.
        log: String,
    },
    /// A kernel has built, but the device cannot launch it.
    #[error("the OpenCL kernel {kernel} needs {needed} {resource} in a work-group, but its limit is {limit}")]
    DoesNotFit {
        /// The kernel's name.
        kernel: &'static str,
        /// What it has too many of: work-items, or bytes of local memory.
        resource: &'static str,
        /// How many it needs.
        needed: usize,
        /// How many the driver allows it.
        limit: usize,
    },
    /// An environment variable has a value that cannot be used.
    #[error("{name}: {reason}")]
    BadVariable {
        /// The variable.
        name: &'static str,
        /// What is wrong with its value.
        reason: String,
    },
    /// A buffer would be larger than the device allows.
    #[error("cannot allocate {bytes} bytes on the OpenCL device, whose limit is {limit}")]
    TooLarge {
        /// The size that was asked for.
        bytes: usize,
        /// The size of the largest allocation.
        limit: usize,
    },
    /// The device failed while several layers were queued, of which the error names the last.
    #[error("{cause}, in this layer or one of the {before} before it")]
    Earlier {
        /// How many others were queued.
        before: usize,
        /// The driver's error.
        #[source]
        cause: Box<Error>,
    },
    /// A call to the driver failed, as when the device is lost or out of memory.
    #[error("OpenCL could not {action}: {}", ClError(*code))]
    Driver {
        /// What was being done.
        action: &'static str,
        /// OpenCL's error code.
        code: i32,
    },
}

impl Error {
    /// Where its cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NoDevice | Self::Build { .. } | Self::DoesNotFit { .. } | Self::Driver { .. } => {
                ErrorKind::Device
            }
            Self::NoSuchDevice { .. } | Self::BadVariable { .. } | Self::UnusableQueue(_) => {
                ErrorKind::Settings
            }
            Self::UnusableBuffer(_) => ErrorKind::Input,
            Self::TooLarge { .. } => ErrorKind::Limit,
            Self::Earlier { cause, .. } => cause.kind(),
        }
    }
}

impl From<Error> for inferrite_core::Error {
    fn from(error: Error) -> Self {
        Self::backend(error.kind(), error)
    }
}

/// An error for what cannot happen while this backend and its caller keep to the contract of
/// [`Backend`](inferrite_core::backend::Backend).
pub(crate) fn broken_contract(message: impl Into<String>) -> inferrite_core::Error {
    inferrite_core::Error::new(ErrorKind::Internal, message)
}

/// The result of a call to the driver, whose error is only a code.
pub(crate) trait DriverResult<T> {
    /// Turns the code into an [`Error::Driver`], which reads "OpenCL could not `action`".
    fn or_could_not(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<ClError>> DriverResult<T> for Result<T, E> {
    fn or_could_not(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|error| Error::Driver { action, code: error.into().0 })
    }
}
