"""ONNX's operators on quantized tensors."""

from typing import Any

import numpy as np

from .case import Case
from .onnx_graph import (
    IMAGE,
    TOKENS,
    Node,
    case,
    flags,
    indices,
    int8_weights,
    noise,
    stored,
    uint8,
    uniform,
    weights,
)
from .onnx_products import IDS, MS, SEGMENTS


def scales(*shape: int) -> object:
    return stored(uniform(0.01, 0.02, *shape))


def linear(name: str, operator: str, *operands: object, **attributes: Any) -> Case:
    """A case whose bytes may be rounded either way."""
    return case(name, operator, *operands, steps=1, **attributes)


# A scale and a zero point: for inputs, for weights, and for results that are larger than the inputs.
NARROW = (0.02, np.uint8(120))
SYMMETRIC = (0.002, np.int8(0))
WIDE = (0.1, np.uint8(128))
# Bytes with their scale and zero point.
X = (uint8(*TOKENS), *NARROW)
MAPS = (uint8(*IMAGE), *NARROW)
PIXELS = (uint8(1, 56, 56, 64), *NARROW)
SMALL_MAPS = uint8(1, 64, 28, 28)
ROWS = uint8(128, 384)
FILTERS = int8_weights(64, 64, 3, 3)
MATRIX = int8_weights(384, 384)
PROBABILITY = (1 / 256, np.uint8(0))
FOUR_BITS: dict[str, Any] = {"K": 1024, "N": 1024, "block_size": 32}
BLOCKS = (stored(uint8(1024, 32, 16)), scales(1024, 32))

CASES = [
    linear("quantize-linear", "QuantizeLinear", noise(*TOKENS), *NARROW),
    linear("quantize-linear-i16", "QuantizeLinear", noise(*TOKENS), 0.001, np.int16(0)),
    linear("quantize-linear-channels", "QuantizeLinear", noise(*IMAGE), scales(64), np.zeros(64, np.int8)),
    linear("quantize-linear-computed", "QuantizeLinear", noise(*TOKENS), uniform(0.01, 0.02), uint8()),
    linear(
        "quantize-linear-computed-i8",
        "QuantizeLinear",
        noise(*TOKENS),
        uniform(0.01, 0.02),
        uniform(-9, 9, dtype=np.int8),
    ),
    linear(
        "quantize-linear-blocks",
        "QuantizeLinear",
        noise(256, 768),
        scales(256, 24),
        stored(uint8(256, 24)),
        block_size=32,
    ),
    linear("microsoft-quantize-linear", MS + "QuantizeLinear", noise(*TOKENS), *NARROW),
    linear("dynamic-quantize-linear", "DynamicQuantizeLinear", noise(*TOKENS), outputs=3),
    case("dequantize-linear", "DequantizeLinear", *X),
    case("dequantize-linear-channels", "DequantizeLinear", uint8(*IMAGE), scales(64), stored(uint8(64))),
    case("dequantize-linear-computed", "DequantizeLinear", uint8(*TOKENS), uniform(0.01, 0.02), uint8()),
    case("dequantize-linear-blocks", "DequantizeLinear", uint8(256, 768), scales(256, 24), block_size=32),
    case(
        "dequantize-linear-blocks-of-rows",
        "DequantizeLinear",
        uint8(256, 768),
        uniform(0.01, 0.02, 8, 768),
        uint8(8, 768),
        axis=0,
        block_size=32,
    ),
    case("microsoft-dequantize-linear", MS + "DequantizeLinear", *X),
    linear("qdq-sigmoid", "QuantizeLinear", Node("Sigmoid", Node("DequantizeLinear", *X)), *PROBABILITY),
    linear("qlinear-add", MS + "QLinearAdd", *X, *X, *WIDE),
    linear("qlinear-mul", MS + "QLinearMul", *X, *X, *WIDE),
    linear("qlinear-sigmoid", MS + "QLinearSigmoid", *X, *PROBABILITY),
    linear("qlinear-leaky-relu", MS + "QLinearLeakyRelu", *X, *NARROW),
    linear("qlinear-softmax", MS + "QLinearSoftmax", *X, *PROBABILITY, axis=-1, opset=13),
    linear("qlinear-where", MS + "QLinearWhere", flags(*TOKENS), *X, *X, *WIDE),
    linear("qlinear-concat", MS + "QLinearConcat", *WIDE, *MAPS, *MAPS, axis=1),
    linear(
        "qlinear-average-pool", MS + "QLinearAveragePool", *MAPS, *NARROW, kernel_shape=[2, 2], strides=[2, 2]
    ),
    linear("qlinear-global-average-pool", MS + "QLinearGlobalAveragePool", *MAPS, *NARROW),
    linear("qlinear-conv", "QLinearConv", SMALL_MAPS, *NARROW, FILTERS, *SYMMETRIC, *WIDE),
    linear(
        "qlinear-conv-depthwise", "QLinearConv", *MAPS, int8_weights(64, 1, 3, 3), *SYMMETRIC, *WIDE, group=64
    ),
    linear(
        "microsoft-qlinear-conv", MS + "QLinearConv", *PIXELS, FILTERS, *SYMMETRIC, *WIDE, channels_last=1
    ),
    linear("qlinear-mat-mul", "QLinearMatMul", ROWS, *NARROW, MATRIX, *SYMMETRIC, *WIDE),
    linear(
        "qlinear-mat-mul-computed",
        "QLinearMatMul",
        ROWS,
        *NARROW,
        uint8(384, 128),
        *NARROW,
        1.0,
        np.uint8(128),
    ),
    linear("qgemm", MS + "QGemm", ROWS, *NARROW, MATRIX, *SYMMETRIC, None, *WIDE),
    case("conv-integer", "ConvInteger", SMALL_MAPS, stored(uint8(64, 64, 3, 3)), uint8(), np.uint8(128)),
    case("mat-mul-integer-computed", "MatMulInteger", uint8(6, 128, 64), uint8(6, 64, 128), uint8(), uint8()),
    case("mat-mul-integer", "MatMulInteger", ROWS, MATRIX, uint8()),
    case(
        "mat-mul-integer-to-float",
        MS + "MatMulIntegerToFloat",
        ROWS,
        MATRIX,
        uniform(0.01, 0.02),
        0.002,
        uint8(),
    ),
    case(
        "dynamic-quantize-mat-mul",
        MS + "DynamicQuantizeMatMul",
        noise(128, 384),
        MATRIX,
        0.002,
        tolerance=1e-3,
    ),
    case("mat-mul-n-bits-row", MS + "MatMulNBits", noise(1, 1024), *BLOCKS, **FOUR_BITS),
    case("mat-mul-n-bits", MS + "MatMulNBits", noise(32, 1024), *BLOCKS, **FOUR_BITS),
    case(
        "mat-mul-n-bits-rounded",
        MS + "MatMulNBits",
        noise(32, 1024),
        *BLOCKS,
        accuracy_level=4,
        tolerance=1e-2,
        **FOUR_BITS,
    ),
    case(
        "mat-mul-bnb4",
        MS + "MatMulBnb4",
        noise(8, 1024),
        stored(uint8(1 << 19)),
        scales(1 << 15),
        quant_type=1,
        **FOUR_BITS,
    ),
    case(
        "gather-block-quantized",
        MS + "GatherBlockQuantized",
        stored(uint8(2000, 256)),
        indices(2000, 256),
        scales(2000, 16),
        block_size=32,
    ),
    case(
        "qattention",
        MS + "QAttention",
        *[uint8(1, 128, 384), int8_weights(384, 1152), weights(1152), 0.02, 0.001, None, np.uint8(128)],
        num_heads=6,
    ),
    case(
        "qembed-layer-normalization",
        MS + "QEmbedLayerNormalization",
        *[
            IDS,
            SEGMENTS,
            *(stored(uint8(*shape)) for shape in [(2000, 384), (512, 384), (2, 384), (384,), (384,)]),
        ],
        *[None, *[0.02] * 5, *[np.uint8(128)] * 5],
        outputs=2,
    ),
    # ONNX Runtime also rounds the input and the state to bytes.
    case(
        "dynamic-quantize-lstm",
        MS + "DynamicQuantizeLSTM",
        *[
            noise(50, 1, 128),
            *[int8_weights(1, 128, 512)] * 2,
            *[None] * 5,
            *[[0.002], np.zeros(1, np.int8)] * 2,
        ],
        hidden_size=128,
        tolerance=0.03,
    ),
]
