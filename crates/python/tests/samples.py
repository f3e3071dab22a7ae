"""Small ONNX models, written without the onnx package. The numbers of fields are those in `onnx.proto`."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

# ONNX's numbers for the types of elements.
FLOAT, UINT8, INT32, INT64, BOOL, FLOAT16, DOUBLE, BFLOAT16 = 1, 2, 6, 7, 9, 10, 11, 16

# A converted TFLite model with several signatures, which `convert.py` beside it describes.
LISTENER = Path(__file__).parents[2] / "inferrite/tests/signatures/listener.tflite"


def field(number: int, value: int | str | bytes) -> bytes:
    """A protobuf field."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    contents = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(contents)) + contents


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def node(op: str, inputs: str, output: str, **integers: int) -> bytes:
    """A node that is named after its output. Spaces separate the names of its inputs."""
    names = b"".join(field(1, name) for name in inputs.split())
    attributes = b"".join(
        field(5, field(1, key) + field(3, it) + field(20, 2)) for key, it in integers.items()
    )
    return field(1, names + field(2, output) + field(3, output) + field(4, op) + attributes)


def port(
    role: Literal["in", "out"], name: str, element: int, shape: Sequence[int | str] | None = None
) -> bytes:
    dims = b"".join(field(1, field(1 if isinstance(dim, int) else 2, dim)) for dim in shape or ())
    tensor = field(1, element) + (b"" if shape is None else field(2, dims))
    return field({"in": 11, "out": 12}[role], field(1, name) + field(2, field(1, tensor)))


def external(location: str) -> bytes:
    """The fields of a tensor whose contents are in another file."""
    return field(13, field(1, "location") + field(2, location)) + field(14, 1)


def model(*parts: bytes) -> bytes:
    """A file of opset 17, whose graph has these nodes, initializers and ports."""
    return field(1, 8) + field(7, b"".join(parts)) + field(8, field(2, 17))


def identity(element: int) -> bytes:
    return model(node("Identity", "x", "y"), port("in", "x", element), port("out", "y", element))


def binary(op: str) -> bytes:
    """`y = op(a, b)`, on inputs of any shape."""
    return model(
        node(op, "a b", "y"), port("in", "a", FLOAT), port("in", "b", FLOAT), port("out", "y", FLOAT)
    )


WEIGHTS = np.array([[1, -1], [2, -2]], "<f4")


def dense(weights: bytes = field(9, WEIGHTS.tobytes())) -> bytes:
    """`product = x @ WEIGHTS` and `y = relu(product)`."""
    return model(
        node("MatMul", "x w", "product"),
        node("Relu", "product", "y"),
        field(5, field(1, 2) + field(1, 2) + field(2, FLOAT) + field(8, "w") + weights),
        port("in", "x", FLOAT, ["batch", 2]),
        port("out", "y", FLOAT, ["batch", 2]),
        port("out", "product", FLOAT, ["batch", 2]),
    )


def decoder() -> bytes:
    """A language model of 8 tokens with Optimum's ports. Its logits depend on the sum of the cache."""
    table = np.sin(np.arange(64, dtype="<f4") ** 2)
    cache = ["batch", "past", 8]
    return model(
        field(5, field(1, 8) + field(1, 8) + field(2, FLOAT) + field(8, "table") + field(9, table.tobytes())),
        node("Gather", "table input_ids", "tokens"),
        node("Gather", "table position_ids", "places"),
        node("Add", "tokens places", "rows"),
        node("Concat", "past_key_values.0.key rows", "present.0.key", axis=1),
        node("MatMul", "present.0.key table", "values"),
        node("ReduceSum", "values axes", "sums"),
        field(5, field(1, 1) + field(2, INT64) + field(8, "axes") + field(7, 1)),
        node("Mul", "rows sums", "logits"),
        *(port("in", name, INT64, ["batch", "new"]) for name in ["input_ids", "position_ids"]),
        port("in", "attention_mask", INT64, ["batch", "all"]),
        port("in", "past_key_values.0.key", FLOAT, cache),
        port("out", "logits", FLOAT, ["batch", "new", 8]),
        port("out", "present.0.key", FLOAT, ["batch", "all", 8]),
    )


LETTERS = "abcdefghijklmnopqrstuvwxyz"


def language_model(folder: Path) -> Path:
    """Fills a folder with a decoder of `LETTERS`, whose template puts each role's initial before its text."""
    size = len(LETTERS)
    scores = field(1, size) * 2 + field(2, FLOAT) + field(9, np.eye(size, dtype="<f4").tobytes())
    graph = model(
        field(5, scores + field(8, "scores")),
        field(5, field(2, INT64) + field(8, "size") + field(7, size)),
        field(5, field(1, 1) + field(2, INT64) + field(8, "one") + field(7, 1)),
        node("Add", "input_ids one", "terms"),
        node("Concat", "past.0 terms", "present.0", axis=1),
        node("ReduceSum", "present.0 one", "sum"),
        node("Mod", "sum size", "next"),
        node("Gather", "scores next", "logits"),
        port("in", "input_ids", INT64, [1, "new"]),
        port("in", "past.0", INT64, [1, "past"]),
        port("out", "logits", FLOAT),
        port("out", "present.0", INT64),
    )
    tokens = {"type": "BPE", "vocab": {letter: LETTERS.index(letter) for letter in LETTERS}, "merges": []}
    tokenizer = {"version": "1.0", "model": tokens, "decoder": {"type": "Fuse"}}
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(graph)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text('{"max_position_embeddings": 3000}')
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] + m.content }}{% endfor %}a"
    )
    return folder


def detector(element: int = FLOAT) -> bytes:
    """A recurrence whose state `h_in` sums its frames."""
    return model(
        node("Add", "h_in frame", "h_out"),
        node("Neg", "h_out", "score"),
        *(port("in", name, element, ["batch", 2]) for name in ["frame", "h_in"]),
        *(port("out", name, element, ["batch", 2]) for name in ["score", "h_out"]),
    )


def endless() -> bytes:
    """A loop that negates `x` as often as `trips` says."""
    body = [port("in", "i", INT64), port("in", "go", BOOL), port("in", "v", FLOAT)]
    body += [node("Neg", "v", "next"), port("out", "go", BOOL), port("out", "next", FLOAT)]
    attribute = field(5, field(1, "body") + field(6, b"".join(body)) + field(20, 5))
    loop = field(1, "trips") + field(1, "") + field(1, "x") + field(2, "y") + field(4, "Loop") + attribute
    return model(field(1, loop), port("in", "trips", INT64), port("in", "x", FLOAT), port("out", "y", FLOAT))


def slow_to_fold() -> bytes:
    """A model whose output is the sine of the sine of ... a million zeros."""
    shape = field(5, field(1, 1) + field(2, INT64) + field(8, "shape") + field(7, 1_000_000))
    sines = (node("Sin", f"v{index}", f"v{index + 1}") for index in range(20_000))
    return model(shape, node("ConstantOfShape", "shape", "v0"), *sines, port("out", "v20000", FLOAT))


def colours() -> bytes:
    """A classifier whose classes are red, green and blue."""
    return model(
        node("GlobalAveragePool", "input", "means"),
        node("Flatten", "means", "logits"),
        port("in", "input", FLOAT, ["batch", 3, 224, 224]),
        port("out", "logits", FLOAT, ["batch", 3]),
    )


def echo(element: int, **shapes: Sequence[int | str]) -> bytes:
    """A model that gives each of its inputs back, with `_out` after its name."""
    return model(
        *(
            node("Identity", name, f"{name}_out")
            + port("in", name, element, shape)
            + port("out", f"{name}_out", element, shape)
            for name, shape in shapes.items()
        )
    )


def properties(entries: Mapping[str, str]) -> bytes:
    """The `metadata_props`, to append to a file."""
    return b"".join(field(14, field(1, key) + field(2, value)) for key, value in entries.items())


# Ultralytics' names are cut short.
DAMAGED_METADATA = properties({"author": "Ultralytics", "names": "{0: 'cat"})


def zip_of(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, contents in files.items():
            writer.writestr(name, contents)
    return archive.getvalue()
