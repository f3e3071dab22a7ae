"""ONNX's elementwise operators, activations, conversions and random numbers."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from .onnx_graph import IMAGE, TOKENS, Node, case, dashed, flags, given, noise, uint8, uniform, weights

X = noise(*TOKENS)
POSITIVE = uniform(1, 9, *TOKENS)
FRACTION = uniform(-0.99, 0.99, *TOKENS)
HALVES = noise(*TOKENS, dtype=np.float16)
INT32 = uniform(1, 1000, *TOKENS, dtype=np.int32)
INT64 = uniform(1, 1000, *TOKENS, dtype=np.int64)
BYTES = uint8(*TOKENS)
FLAGS = flags(*TOKENS)
CHANNELS = weights(64, 1, 1)

UNARY = {
    X: """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu
        Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tanh ThresholdedRelu""",
    POSITIVE: "Acosh Log Reciprocal Sqrt",
    FRACTION: "Acos Asin Atanh Tan",
    INT32: "BitwiseNot",
    FLAGS: "Not",
}
# By the suffix of the cases' names.
BINARY = {
    "": (X, "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub"),
    "-i32": (INT32, "Add BitwiseAnd BitwiseOr BitwiseXor Div Equal Max Mod Mul"),
    "-i64": (INT64, "Add Div Equal Less Min Mod Mul"),
    "-u8": (BYTES, "BitwiseAnd Max"),
    "-bool": (FLAGS, "And Or Xor"),
}
CASTS = {
    "f32-f16": (X, TensorProto.FLOAT16),
    "f16-f32": (HALVES, TensorProto.FLOAT),
    "f32-i32": (POSITIVE, TensorProto.INT32),
    "f32-i64": (POSITIVE, TensorProto.INT64),
    "f32-u8": (POSITIVE, TensorProto.UINT8),
    "f32-bool": (X, TensorProto.BOOL),
    "u8-f32": (BYTES, TensorProto.FLOAT),
    "i64-f32": (INT64, TensorProto.FLOAT),
    "i64-i32": (INT64, TensorProto.INT32),
    "i32-i64": (INT32, TensorProto.INT64),
    "bool-f32": (FLAGS, TensorProto.FLOAT),
}
# The two engines draw different numbers, so only the shape and the type are compared. ONNX Runtime lacks
# later versions of these operators.
RANDOM: dict[str, Any] = {"tolerance": math.inf, "version": 21}

CASES = [
    *(case(dashed(op), op, x) for x, ops in UNARY.items() for op in ops.split()),
    *(case(dashed(op) + kind, op, x, x) for kind, (x, ops) in BINARY.items() for op in ops.split()),
    *(case(f"cast-{types}", "Cast", x, to=to) for types, (x, to) in CASTS.items()),
    case("cast-like", "CastLike", BYTES, given(0, np.float32)),
    case("bit-cast", "BitCast", X, to=TensorProto.INT32, version=26),
    case("add-f16", "Add", HALVES, HALVES, tolerance=1e-3),
    case("add-row", "Add", X, weights(768)),
    case("add-channels", "Add", noise(*IMAGE), CHANNELS),
    case("add-outer", "Add", noise(512, 1), noise(1, 512)),
    case("mul-scalar", "Mul", X, 0.5),
    case("mul-column", "Mul", X, noise(256, 1)),
    case("sub-rgb", "Sub", noise(1, 320, 320, 3), weights(3)),
    case("div-i64-scalar", "Div", INT64, 80),
    case("mod-float", "Mod", X, POSITIVE, fmod=1),
    case("pow", "Pow", POSITIVE, X),
    case("pow-square", "Pow", X, 2.0),
    case("pow-cube", "Pow", X, 3.0),
    case("pow-scalar", "Pow", POSITIVE, 0.3),
    case("bit-shift", "BitShift", BYTES, np.uint8(4), direction="RIGHT"),
    case("sum", "Sum", X, X, X),
    case("mean", "Mean", X, X, X),
    case("clip", "Clip", X, 0.0, 6.0),
    case("clip-i64", "Clip", INT64, 10, 500),
    case("prelu", "PRelu", noise(*IMAGE), CHANNELS),
    case("where", "Where", FLAGS, X, X),
    case("where-mask", "Where", flags(1, 1, 128, 128), noise(1, 12, 128, 128), -1e4),
    case("where-i64", "Where", FLAGS, INT64, INT64),
    case("gelu-tanh", "Gelu", X, approximate="tanh"),
    case("binarizer", "ai.onnx.ml.Binarizer", X),
    case("microsoft-gelu", "com.microsoft.Gelu", X),
    case("quick-gelu", "com.microsoft.QuickGelu", X),
    case("fast-gelu", "com.microsoft.FastGelu", X, weights(768)),
    case("bias-gelu", "com.microsoft.BiasGelu", X, weights(768)),
    case("random-normal", "Add", X, Node("RandomNormal", shape=TOKENS), **RANDOM),
    case("random-uniform", "Add", X, Node("RandomUniform", shape=TOKENS), **RANDOM),
    case("random-normal-like", "RandomNormalLike", X, **RANDOM),
    case("random-uniform-like", "RandomUniformLike", X, **RANDOM),
    case("bernoulli", "Bernoulli", uniform(0, 1, *TOKENS), **RANDOM),
]
