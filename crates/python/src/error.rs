use inferrite::ErrorKind;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::{PyErr, import_exception};

import_exception!(inferrite._errors, Error);
import_exception!(inferrite._errors, DeviceError);
import_exception!(inferrite._errors, InputError);
import_exception!(inferrite._errors, LimitError);
import_exception!(inferrite._errors, ModelError);
import_exception!(inferrite._errors, UnsupportedError);

/// The exception for an error.
pub fn raise(error: impl Into<inferrite::Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Model => ModelError::new_err(message),
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        ErrorKind::Input => InputError::new_err(message),
        ErrorKind::Settings => PyValueError::new_err(message),
        ErrorKind::Device => DeviceError::new_err(message),
        ErrorKind::Limit => LimitError::new_err(message),
        _ => Error::new_err(message),
    }
}
