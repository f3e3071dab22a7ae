"""Inferrite's exceptions. `src/error.rs` chooses among them.

A fault that has two sides has a class with two bases, so that a handler of either catches it.
"""

import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of Inferrite's exceptions."""


class ModelError(Error):
    """The model cannot be used. Unless it is one of the subclasses, its file is corrupt."""


class UnsupportedError(ModelError):
    """The model needs an operator or a type that Inferrite lacks, or that no listed backend runs."""


class ExternalDataError(ModelError, OSError):
    """A file that holds an ONNX model's weights cannot be read."""


class InputError(Error, ValueError):
    """A tensor or a frame is missing, or has the wrong name, type, shape or values."""


class ShapeError(InputError, ModelError):
    """Each input fits its declaration, but a layer does not fit them, as when two differ in batch size."""


class DeviceError(Error):
    """A backend cannot start, or its device has failed."""


class LimitError(Error):
    """The model needs more than one of the limits allows."""


class LoadLimitError(LimitError, ModelError):
    """The model's file passes a limit as it is read, for instance by having too many nodes."""


class InternalError(Error):
    """A bug in Inferrite."""


class AbsentBackendWarning(RuntimeWarning):
    """A listed backend has no device on this machine, so the others run the model."""


def warn_of_absent(backends: Iterable[tuple[str, str]], stacklevel: int) -> None:
    """Warns of each backend, given as its name and the reason. `stacklevel` counts from the caller."""
    for name, reason in backends:
        warnings.warn(f"running without the {name} backend: {reason}", AbsentBackendWarning, stacklevel + 1)
