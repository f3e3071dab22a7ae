"""TFLite models with metadata. A table's fields are in the order of `crates/media/metadata.fbs`."""

from typing import Any

import flatbuffers
import numpy as np
from samples import zip_of
from tflite_samples import File, table

IMAGE, BOXES, AUDIO = 2, 3, 4
NORMALIZATION, CALIBRATION, THRESHOLDING = 1, 2, 3
VALUE_LABELS, SCORE_CALIBRATION = 3, 4


def _write(builder: flatbuffers.Builder, value: Any) -> Any:
    """A tuple is a table, a list a vector of tables, and NumPy's types are scalars and vectors of them."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if not isinstance(value, list | tuple):
        return value
    parts = [_write(builder, part) for part in value]
    if isinstance(value, list):
        builder.StartVector(4, len(parts), 4)
        for part in reversed(parts):
            builder.PrependUOffsetTRelative(part)
        return builder.EndVector()
    builder.StartObject(len(parts))
    for slot, part in enumerate(parts):
        if isinstance(part, np.generic):
            getattr(builder, f"Prepend{part.dtype.name.title()}Slot")(slot, part.item(), 0)
        elif part is not None:
            builder.PrependUOffsetTRelativeSlot(slot, part, 0)
    return builder.EndObject()


def _tensor(name: str, content: Any = None, steps: Any = (), stats: Any = None, files: Any = ()) -> Any:
    def union(kind: int, fields: Any) -> Any:
        return np.uint8(kind), fields

    packed = [(file, None, np.int8(kind)) for file, kind in files]
    return name, None, None, content and union(*content), [union(*step) for step in steps], stats, packed


def _finish(file: File, inputs: list[Any], outputs: list[Any], packed: dict[str, bytes]) -> bytes:
    builder = flatbuffers.Builder()
    metadata = ("Sample", "It finds things.", "v2", [(None, None, inputs, outputs)], None, "MIT")
    builder.Finish(_write(builder, metadata), b"M001")
    file.model.buffers.append(table("Buffer", data=np.frombuffer(builder.Output(), np.uint8)))
    file.model.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=len(file.model.buffers) - 1)]
    return file.finish() + (zip_of(packed) if packed else b"")


def detector() -> bytes:
    """SSD's ports. Whatever it is given, it finds a dog, and something with a low score."""
    file = File()
    image = file.tensor("image", [1, 4, 4, 3])
    found = {
        "boxes": [[[0.25, 0.5, 0.75, 1], [0, 0, 1, 1]]],
        "classes": [[1, 0]],
        "scores": [[0.9, 0.1]],
        "count": [2],
    }
    outputs = {name: file.tensor(name, np.shape(values)) for name, values in found.items()}
    for name, values in found.items():
        file.add("ABS", [file.constant(f"{name}_value", np.array(values, np.float32))], [outputs[name]])
    file.ports({"image": image}, outputs)

    scaling = (NORMALIZATION, (np.float32([10, 20, 30]), np.float32([2])))
    extremes = (np.float32([128]), np.float32([-16]))
    steps = [(CALIBRATION, (np.int8(1), np.float32(0.25))), (THRESHOLDING, (np.float32(0.5),))]
    described = [
        _tensor("location", (BOXES, (np.uint32([1, 0, 3, 2]), np.int8(1)))),
        _tensor("category", files=[("labels.txt", VALUE_LABELS)]),
        _tensor("score", steps=steps, files=[("curves.csv", SCORE_CALIBRATION)]),
        _tensor("number of detections"),
    ]
    packed = {"labels.txt": b"cat\ndog\n", "curves.csv": b"\n1,2,3\n"}
    return _finish(file, [_tensor("photo", (IMAGE, (np.int8(1),)), [scaling], extremes)], described, packed)


def listener() -> bytes:
    """Two signatures. The metadata describes the first, which lists its inputs in the opposite order."""
    file = File()
    wave, gain, louder = (file.tensor(name, [1, 8]) for name in ["wave", "gain", "louder"])
    file.add("MUL", [wave, gain], [louder], "MulOptions")
    file.ports({"wave": wave, "gain": gain}, {"louder": louder}, "listen")
    file.begin()
    image, negative = file.tensor("image", [1, 2, 2, 3]), file.tensor("negative", [1, 2, 2, 3])
    file.add("NEG", [image], [negative])
    file.ports({"picture": image}, {"negative": negative}, "look")
    inputs = [_tensor("sound", (AUDIO, (np.uint32(16000), np.uint32(2)))), _tensor("factor")]
    return _finish(file, inputs, [_tensor("result")], {})
