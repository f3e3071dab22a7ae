"""Random 4-bit weights, in the form that onnxruntime-genai's builder gives to ONNX's `MatMulNBits`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

# By default, this many weights of an output channel share a scale.
BLOCK_SIZE = 32


class Weights(NamedTuple):
    # Two weights in a byte, each offset by 8: [channels, blocks, bytes].
    packed: np.ndarray
    # [channels, blocks]
    scales: np.ndarray


def random_weights(
    random: np.random.Generator, depth: int, channels: int, block_size: int = BLOCK_SIZE
) -> Weights:
    """A matrix whose product is about as large as its input, so that a chain of them stays finite."""
    blocks = (channels, depth // block_size)
    packed = random.integers(0, 256, (*blocks, block_size // 2), np.uint8)
    # Integers from -8 to 7 have a root mean square of 4.6. Scales of either sign cancel their mean of -0.5.
    scales = random.uniform(-1, 1, blocks) * np.sqrt(3 / depth) / 4.6
    return Weights(packed, scales.astype(np.float32))


def product_attributes(
    depth: int, channels: int, accuracy_level: int, block_size: int = BLOCK_SIZE
) -> dict[str, int]:
    """Accuracy level 4 lets an engine round the input to 8 bits, and level 0 keeps it in `f32`."""
    return {"K": depth, "N": channels, "bits": 4, "block_size": block_size, "accuracy_level": accuracy_level}


def write_product(
    target: Path,
    rows: int,
    accuracy_level: int = 4,
    block_size: int = BLOCK_SIZE,
    has_zero_points: bool = False,
) -> None:
    """Writes a model that is one product, of `rows` rows with a matrix of 1024 by 1024."""
    import onnx

    size, random = 1024, np.random.default_rng(0)
    operands = random_weights(random, size, size, block_size)._asdict()
    if has_zero_points:
        operands["zero_points"] = random.integers(0, 256, (size, size // block_size // 2), np.uint8)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 22, "com.microsoft": 1]>
        product (float[1, {rows}, {size}] x) => (float[1, {rows}, {size}] y) {{
            y = com.microsoft.MatMulNBits(x, {", ".join(operands)})
        }}""")
    for name, value in product_attributes(size, size, accuracy_level, block_size).items():
        model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, value))
    for name, array in operands.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, target)
