//! The exception that each kind of error raises. The classes are in `_errors.py`.

use inferrite::{ErrorKind, LoadError, runtime};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::{PyErr, import_exception};

import_exception!(inferrite._errors, Error);
import_exception!(inferrite._errors, DeviceError);
import_exception!(inferrite._errors, ExternalDataError);
import_exception!(inferrite._errors, InputError);
import_exception!(inferrite._errors, InternalError);
import_exception!(inferrite._errors, LimitError);
import_exception!(inferrite._errors, LoadLimitError);
import_exception!(inferrite._errors, ModelError);
import_exception!(inferrite._errors, ShapeError);
import_exception!(inferrite._errors, UnsupportedError);

/// The exception for an error.
pub fn to_exception(error: impl Into<inferrite::Error>) -> PyErr {
    use inferrite::Error::{Backend, Load, Runtime};

    let error = error.into();
    let message = error.to_string();
    match (error.kind(), &error) {
        // Programs fall back to the CPU on this exception, also when the device that they named is absent.
        (_, Backend { .. }) => DeviceError::new_err(message),
        // These three are `ModelError`s too, since programs written for release 0.1 catch them as that.
        (ErrorKind::Input, Runtime(runtime::Error::IncompatibleInputs { .. })) => {
            ShapeError::new_err(message)
        }
        (ErrorKind::Io, Load { cause, .. }) if !matches!(cause, LoadError::Io(_)) => {
            ExternalDataError::new_err(message)
        }
        (ErrorKind::Limit, Load { .. }) => LoadLimitError::new_err(message),
        (kind, _) => exception_of_kind(kind, message),
    }
}

pub fn exception_of_kind(kind: ErrorKind, message: String) -> PyErr {
    match kind {
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Model => ModelError::new_err(message),
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        ErrorKind::Input => InputError::new_err(message),
        ErrorKind::Settings => PyValueError::new_err(message),
        ErrorKind::Device => DeviceError::new_err(message),
        ErrorKind::Limit => LimitError::new_err(message),
        ErrorKind::Internal => InternalError::new_err(message),
        // Only a signal cancels a call, and then its handler's exception is raised in place of this one.
        _ => Error::new_err(message),
    }
}
