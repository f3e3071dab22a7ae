"""What a model's file says of itself. The classes are made from the JSON that Rust's `Metadata` becomes."""

import json
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from . import _native
from ._media import require_media

Labels = tuple[str | None, ...]
"""The name of each class, by its number. It is `None` where the file has none."""

Made = TypeVar("Made")


@dataclass(frozen=True)
class Normalization:
    """A value becomes `(value - mean) / std`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Stats:
    """The range of a tensor's values as they are stored. Each has one number, or one for each channel."""

    min: tuple[float, ...]
    max: tuple[float, ...]


@dataclass(frozen=True)
class BoxFormat:
    """What the four numbers of a box mean."""

    kind: Literal["boundaries", "upper_left", "center"]
    """Left, top, right and bottom; or the upper left corner or the centre, and then width and height."""
    index: tuple[int, int, int, int]
    """Where in the tensor each of those lies."""
    in_pixels: bool
    """Whether they count pixels of the model's input, and not fractions of its width and height."""


@dataclass(frozen=True)
class Sigmoid:
    """The curve `scale / (1 + exp(-(slope * x + offset)))`, for scores above any `min_score`."""

    scale: float
    slope: float
    offset: float
    min_score: float | None


@dataclass(frozen=True)
class ScoreCalibration:
    """A curve for each class, from the score that the model gives to the one that should be shown."""

    transformation: Literal["identity", "log", "inverse_logistic"]
    """What is done to every score first."""
    default_score: float
    """The result where no curve applies."""
    classes: tuple[Sigmoid | None, ...] = field(repr=False)


@dataclass(frozen=True)
class TensorMetadata:
    """What a file says of one input or output. What it does not say is `None`."""

    name: str | None
    """Its role, such as `image` or `score`. That need not be the tensor's name."""
    description: str | None
    content: Literal["image", "audio", "boxes"] | None
    color_space: Literal["gray", "rgb", "bgr", "rgba", "bgra"] | None
    normalization: Normalization | None
    """How a pixel, from 0 to 255, becomes the real number that the model takes."""
    sample_rate: int | None
    channels: int | None
    """The channels of a waveform, which are interleaved."""
    box_format: BoxFormat | None
    stats: Stats | None
    labels: Labels | None = field(repr=False)
    """The names of the classes along its last axis, or of the class numbers that it holds."""
    score_threshold: float | None
    """The score below which a result should be dropped, after any calibration."""
    score_calibration: ScoreCalibration | None


@dataclass(frozen=True)
class Metadata:
    """What a model's file says of itself. What it does not say is `None`, or empty."""

    name: str | None
    description: str | None
    version: str | None
    author: str | None
    license: str | None
    producer: str | None
    """The program that wrote an ONNX file, and its version."""
    inputs: tuple[TensorMetadata, ...]
    """One for each of `get_inputs()`, in their order."""
    outputs: tuple[TensorMetadata, ...]
    """One for each of `get_outputs()`, in their order."""
    properties: Mapping[str, str]
    """ONNX's `metadata_props`, or the entries of the file that Ultralytics packs into a TFLite model."""
    labels: Labels | None = field(repr=False)
    """Class names that belong to no particular output, as Ultralytics' `names` do."""
    files: tuple[str, ...]
    """The names of the files that are packed into a TFLite model."""
    custom_entries: tuple[str, ...]
    """The names of entries that are meant for one library and are not read."""
    notes: tuple[str, ...]
    """What the file says that does not fit the model and was left out, each as a sentence."""

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        """ONNX Runtime's name for the `properties`."""
        return dict(self.properties)


def read_metadata(model: _native.Model, inputs: Container[str], outputs: Container[str]) -> Metadata:
    """`inputs` and `outputs` are the names of an engine's, which lack those that it has tied."""
    require_media()
    stated = json.loads(_native.metadata_json(model))

    def tensors(entries: list[Any], names: list[str], wanted: Container[str]) -> tuple[TensorMetadata, ...]:
        return tuple(_tensor(entry) for entry, name in zip(entries, names, strict=True) if name in wanted)

    return Metadata(
        name=stated["name"],
        description=stated["description"],
        version=stated["version"],
        author=stated["author"],
        license=stated["license"],
        producer=stated["producer"],
        inputs=tensors(stated["inputs"], model.input_names(), inputs),
        outputs=tensors(stated["outputs"], model.output_names(), outputs),
        properties=stated["properties"],
        labels=_frozen(stated["labels"]),
        files=tuple(stated["files"]),
        custom_entries=tuple(stated["custom_entries"]),
        notes=tuple(stated["notes"]),
    )


def _tensor(stated: dict[str, Any]) -> TensorMetadata:
    content = stated["content"] or {}
    if calibration := stated["score_calibration"]:
        calibration["classes"] = [_make(Sigmoid, curve) for curve in calibration["classes"]]
    return TensorMetadata(
        name=stated["name"],
        description=stated["description"],
        content=content.get("type"),
        color_space=stated["color_space"],
        normalization=_make(Normalization, stated["normalization"]),
        sample_rate=content.get("sample_rate"),
        channels=content.get("channels"),
        box_format=_make(BoxFormat, stated["box_format"]),
        stats=_make(Stats, stated["stats"]),
        labels=_frozen(stated["labels"]),
        score_threshold=stated["score_threshold"],
        score_calibration=_make(ScoreCalibration, calibration),
    )


def _make(kind: Callable[..., Made], stated: dict[str, Any] | None) -> Made | None:
    """A class whose fields are the keys of a JSON object."""
    return None if stated is None else kind(**{key: _frozen(value) for key, value in stated.items()})


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
