"""TFLite's functions of single elements, and its conversions."""

import numpy as np

from .tflite_model import (
    Int8,
    Operand,
    Operator,
    Quantization,
    constant,
    flags,
    floats,
    integers,
    options,
    quantized,
    setting,
)

# An activation in the middle of a small image network.
IMAGE = (1, 56, 56, 64)
X = floats(*IMAGE)
POSITIVE = floats(*IMAGE, between=(0.5, 4))
CHANNELS = constant(floats(64))
FLAGS = flags(*IMAGE)
INTEGERS = integers(*IMAGE, below=1000)
SHIFTS = integers(*IMAGE, below=16)
BYTES = Quantization(1 / 32, 3)
OWN = Int8.OWN_SCALES
ARITHMETIC = ["Add", "Sub", "Mul"]
COMPARISONS = ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]

UNARY = [
    *(Operator(name, [X]) for name in ["CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"]),
    *(Operator(name, [X], int8=OWN) for name in ["ABS", "ELU", "EXP", "HARD_SWISH"]),
    *(Operator(name, [X], int8=OWN) for name in ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"]),
    *(Operator(name, [POSITIVE], int8=OWN) for name in ["LOG", "RSQRT", "SQRT"]),
    Operator("GELU", [X], options("Gelu"), int8=OWN),
    Operator("GELU", [X], options("Gelu", approximate=True), "tanh"),
    Operator("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.1), int8=OWN),
    Operator("LOGISTIC", [X], int8=Quantization(1 / 256, -128)),
    Operator("TANH", [X], int8=Quantization(1 / 128)),
    Operator("LOGICAL_NOT", [FLAGS], outputs=[bool]),
    Operator("FAKE_QUANT", [X], options("FakeQuant", min=-3, max=3, numBits=8), tolerance=1e-3),
]

BINARY = [
    *(
        Operator(name.upper(), operands, options(name), variant, OWN)
        for name in ARITHMETIC
        for variant, operands in {
            "": [X, X],
            "channels": [X, CHANNELS],
            "pixels": [X, floats(*IMAGE[:3], 1)],
            "three-channels": [floats(1, 224, 224, 3), constant(floats(3))],
        }.items()
    ),
    *(Operator(n.upper(), [INTEGERS] * 2, options(n), "int32", outputs=[np.int32]) for n in ARITHMETIC),
    # In bytes, LiteRT gives wrong quotients for a dividend that is one step below zero.
    Operator("DIV", [POSITIVE, POSITIVE], options("Div"), int8=OWN),
    Operator("ATAN2", [X, X]),
    Operator("POW", [POSITIVE, X]),
    Operator("POW", [X, setting(3, np.float32)], variant="cube"),
    *(Operator(name, [X, POSITIVE]) for name in ["FLOOR_DIV", "FLOOR_MOD"]),
    *(
        Operator(name, [INTEGERS, setting(7)], variant="int32", outputs=[np.int32])
        for name in ["FLOOR_DIV", "FLOOR_MOD"]
    ),
    *(Operator(name, [X, X], int8=Int8.ONE_SCALE) for name in ["MAXIMUM", "MINIMUM"]),
    Operator("PRELU", [X, constant(floats(1, 1, 64, between=(0, 0.5)))], int8=OWN),
    Operator("SQUARED_DIFFERENCE", [X, X], int8=OWN),
    *(Operator(name, [X, X], int8=Int8.ONE_SCALE, outputs=[bool]) for name in COMPARISONS),
    *(Operator(name, [FLAGS, FLAGS], outputs=[bool]) for name in ["LOGICAL_AND", "LOGICAL_OR"]),
    *(Operator(f"STABLEHLO_{name}", [X, X]) for name in ["ADD", "MAXIMUM", "MINIMUM", "MULTIPLY"]),
    *(
        Operator(name, [INTEGERS, SHIFTS], outputs=[np.int32])
        for name in ["BITWISE_XOR", "RIGHT_SHIFT", "STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT"]
    ),
    Operator("ADD_N", [X] * 4),
    *(Operator(name, [FLAGS, X, X], int8=Int8.ONE_SCALE) for name in ["SELECT", "SELECT_V2"]),
    Operator("SELECT_V2", [flags(1, 1, 128, 128), floats(1, 12, 128, 128), floats()], variant="mask"),
]

CONVERSIONS = [
    Operator("BITCAST", [X], outputs=[np.int32]),
    Operator("BITCAST", [X], variant="to-bytes", outputs=[np.uint8]),
    Operator("CAST", [X], variant="to-int32", outputs=[np.int32]),
    Operator("CAST", [integers(*IMAGE, below=256, dtype=np.uint8)], variant="from-uint8"),
    Operator("CAST", [FLAGS], variant="from-bool"),
    Operator("CAST", [INTEGERS], variant="to-int64", outputs=[np.int64]),
    Operator("DEQUANTIZE", [quantized(X, BYTES)]),
    Operator("DEQUANTIZE", [Operand(lambda random: X.draw(random).astype(np.float16))], variant="f16"),
    Operator("QUANTIZE", [X], outputs=[BYTES]),
    Operator("QUANTIZE", [quantized(X, BYTES)], variant="rescale", outputs=[Quantization(1 / 20, -5)]),
    Operator(
        "QUANTIZE", [quantized(X, Quantization(1 / 32, 131, np.uint8))], variant="uint8", outputs=[BYTES]
    ),
]

OPERATORS = UNARY + BINARY + CONVERSIONS
