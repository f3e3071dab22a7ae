class Error(Exception):
    """The base of Inferrite's exceptions."""


class ModelError(Error):
    """The model is malformed or not understood, or its layers do not fit the shapes of these inputs."""


class UnsupportedError(ModelError):
    """None of the listed backends runs one of the model's layers. The message has each one's reason."""


class InputError(Error, ValueError):
    """A tensor is missing, or has the wrong name, type, shape or values."""


class DeviceError(Error):
    """A backend cannot start, or its device has failed."""


class LimitError(Error):
    """The model needs more than one of the limits allows."""
