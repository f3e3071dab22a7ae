"""A neural-network inference engine for TFLite and ONNX models on CPUs and OpenCL GPUs.

engine = inferrite.Engine("model.onnx")
[scores] = engine.run(None, {"input": pixels})
"""

from . import _native
from ._bundle import Bundle
from ._delegate import Delegate, delegate_path, load_delegate
from ._engine import Engine
from ._errors import (
    AbsentBackendWarning,
    DeviceError,
    Error,
    ExternalDataError,
    InputError,
    InternalError,
    LimitError,
    LoadLimitError,
    ModelError,
    ShapeError,
    UnsupportedError,
)
from ._frames import FrameConverter, Placement, Region
from ._generate import Conversation, Generation, GenerationOptions, LanguageModel
from ._metadata import BoxFormat, Metadata, Normalization, ScoreCalibration, Sigmoid, Stats, TensorMetadata
from ._ports import Port, Quantization
from ._profile import Profile
from .interpreter import Interpreter, OpResolverType, SignatureRunner

__version__: str = _native.VERSION

BACKENDS: tuple[str, ...] = tuple(_native.BACKENDS)
"""The names of the backends in this build."""

__all__ = [
    "BACKENDS",
    "AbsentBackendWarning",
    "BoxFormat",
    "Bundle",
    "Conversation",
    "Delegate",
    "DeviceError",
    "Engine",
    "Error",
    "ExternalDataError",
    "FrameConverter",
    "Generation",
    "GenerationOptions",
    "InputError",
    "InternalError",
    "Interpreter",
    "LanguageModel",
    "LimitError",
    "LoadLimitError",
    "Metadata",
    "ModelError",
    "Normalization",
    "OpResolverType",
    "Placement",
    "Port",
    "Profile",
    "Quantization",
    "Region",
    "ScoreCalibration",
    "ShapeError",
    "Sigmoid",
    "SignatureRunner",
    "Stats",
    "TensorMetadata",
    "UnsupportedError",
    "delegate_path",
    "load_delegate",
]
