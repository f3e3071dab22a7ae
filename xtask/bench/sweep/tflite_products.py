"""TFLite's convolutions, matrix products and recurrences."""

import numpy as np

from .tflite_model import (
    Int8,
    Operand,
    Operator,
    Quantization,
    bias,
    floats,
    options,
    quantized,
    setting,
    state,
    weights,
)

OWN = Int8.OWN_SCALES
RELU, TANH = 1, 4
WEIGHT_BYTES = Quantization(0.1 / 127)
# The sizes of the recurrences.
STEPS, FEATURES, UNITS = 50, 80, 128


def conv(variant: str, x: Operand, filters: tuple[int, ...], stride: int = 1, dilation: int = 1) -> Operator:
    table = options(
        "Conv2D", strideW=stride, strideH=stride, dilationWFactor=dilation, dilationHFactor=dilation
    )
    return Operator("CONV_2D", [x, weights(*filters), bias(filters[0])], table, variant, OWN)


def depthwise(
    variant: str, x: Operand, filters: tuple[int, ...], stride: int = 1, multiplier: int = 1
) -> Operator:
    table = options("DepthwiseConv2D", strideW=stride, strideH=stride, depthMultiplier=multiplier)
    return Operator(
        "DEPTHWISE_CONV_2D", [x, weights(1, *filters, axis=3), bias(filters[-1])], table, variant, OWN
    )


def dense(variant: str, rows: int, inputs: int, outputs: int) -> Operator:
    operands = [floats(rows, inputs), weights(outputs, inputs, axis=None), bias(outputs)]
    return Operator("FULLY_CONNECTED", operands, options("FullyConnected"), variant, OWN)


CONVOLUTIONS = [
    conv("", floats(1, 28, 28, 64), (64, 3, 3, 64)),
    conv("pointwise", floats(1, 28, 28, 96), (32, 1, 1, 96)),
    conv("first", floats(1, 224, 224, 3), (16, 3, 3, 3), stride=2),
    conv("dilated", floats(1, 33, 33, 32), (32, 3, 3, 32), dilation=4),
    conv("grouped", floats(1, 28, 28, 128), (128, 3, 3, 8)),
    conv("one-output", floats(1, 128, 128, 16), (1, 3, 3, 16)),
    conv("over-time", floats(1, 500, 1, 64), (64, 5, 1, 64)),
    Operator(
        "CONV_2D",
        [floats(1, 28, 28, 64), floats(64, 3, 3, 64), floats(64)],
        options("Conv2D", strideW=1, strideH=1),
        "computed-weights",
    ),
    Operator(
        "CONV_2D",
        [floats(1, 28, 28, 64), quantized(weights(64, 3, 3, 64), WEIGHT_BYTES), bias(64)],
        options("Conv2D", strideW=1, strideH=1),
        "dynamic-range",
        tolerance=0.02,
    ),
    depthwise("", floats(1, 56, 56, 96), (3, 3, 96)),
    depthwise("5x5", floats(1, 28, 28, 120), (5, 5, 120), stride=2),
    depthwise("eight-channels", floats(1, 128, 128, 8), (3, 3, 8)),
    depthwise("multiplier", floats(1, 112, 112, 3), (3, 3, 24), multiplier=8),
    depthwise("over-time", floats(1, 500, 1, 64), (9, 1, 64)),
    Operator(
        "CONV_3D",
        [floats(1, 8, 16, 16, 16), weights(3, 3, 3, 16, 32), bias(32)],
        options("Conv3D", strideD=1, strideW=1, strideH=1),
    ),
    Operator(
        "CONV_3D_TRANSPOSE",
        [setting([1, 16, 16, 16, 16]), weights(2, 2, 2, 16, 32), floats(1, 8, 8, 8, 32), bias(16)],
        options("Conv3D", strideD=2, strideW=2, strideH=2),
    ),
    *(
        Operator(
            "TRANSPOSE_CONV",
            [setting([1, 56, 56, 32]), weights(32, side, side, 64), floats(1, 28, 28, 64), bias(32)],
            options("TransposeConv", strideW=2, strideH=2),
            f"{side}x{side}",
            OWN,
        )
        for side in [2, 4]
    ),
    Operator(
        "TRANSPOSE_CONV",
        [setting([1, 40, 40, 32]), weights(32, 4, 4, 4), floats(1, 40, 40, 4), bias(32)],
        options("TransposeConv", strideW=1, strideH=1),
        "few-inputs",
        OWN,
    ),
]

PRODUCTS = [
    dense("", 128, 384, 384),
    dense("one-row", 1, 1280, 1000),
    dense("narrow", 8192, 16, 4),
    Operator(
        "FULLY_CONNECTED",
        [floats(128, 384), quantized(weights(384, 384), WEIGHT_BYTES), bias(384)],
        options("FullyConnected", asymmetricQuantizeInputs=True),
        "dynamic-range",
        tolerance=0.02,
    ),
    Operator("BATCH_MATMUL", [floats(6, 128, 128), floats(6, 128, 64)], options("BatchMatMul"), int8=OWN),
    Operator("BATCH_MATMUL", [floats(6, 128, 64)] * 2, options("BatchMatMul", adjY=True), "scores", OWN),
    Operator("BATCH_MATMUL", [floats(2048, 4, 4)] * 2, options("BatchMatMul"), "small"),
    Operator(
        "BATCH_MATMUL", [floats(1, 1, 1024), floats(1, 1024, 1024)], options("BatchMatMul"), "one-row", OWN
    ),
]

SEQUENCE = floats(1, STEPS, FEATURES)
HIDDEN = state(1, UNITS)
RNN = [weights(UNITS, FEATURES), weights(UNITS, UNITS), bias(UNITS), HIDDEN]


def lstm(
    inputs: Operand = RNN[0], recurrent: Operand = RNN[1], offset: Operand = RNN[2]
) -> list[Operand | None]:
    """One direction's parameters, with no peepholes and no projection."""
    return [*[inputs] * 4, *[recurrent] * 4, None, None, None, *[offset] * 4, None, None]


def svdf(variant: str, operands: list[Operand], output: Quantization | type = np.float32) -> Operator:
    table = options("SVDF", rank=2, fusedActivationFunction=RELU)
    return Operator("SVDF", operands, table, variant, outputs=[output])


BYTES = Quantization(1 / 32, 3)
HIDDEN_BYTES = Quantization(1 / 128)
SVDF = [floats(4, FEATURES), weights(512, FEATURES), weights(512, 32), bias(256), state(4, 512 * 32)]
INTEGER_SVDF = [
    BYTES,
    WEIGHT_BYTES,
    Quantization(1e-4, 0, np.int16),
    Quantization(1e-7, 0, np.int32),
    Quantization(1e-3, 0, np.int16),
]

RECURRENCES = [
    Operator("RNN", [floats(1, FEATURES), *RNN], options("RNN", fusedActivationFunction=TANH)),
    Operator(
        "UNIDIRECTIONAL_SEQUENCE_RNN", [SEQUENCE, *RNN], options("SequenceRNN", fusedActivationFunction=TANH)
    ),
    Operator(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [SEQUENCE, *RNN, *RNN, None, None, None],
        options("BidirectionalSequenceRNN", fusedActivationFunction=TANH, mergeOutputs=True),
    ),
    Operator(
        "LSTM", [floats(1, FEATURES), *lstm(), HIDDEN, HIDDEN], options("LSTM", fusedActivationFunction=TANH)
    ),
    Operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [SEQUENCE, *lstm(), HIDDEN, HIDDEN],
        options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH),
    ),
    Operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [
            quantized(SEQUENCE, BYTES),
            *lstm(
                quantized(RNN[0], WEIGHT_BYTES),
                quantized(RNN[1], WEIGHT_BYTES),
                quantized(RNN[2], Quantization(BYTES.scale * WEIGHT_BYTES.scale, 0, np.int32)),
            ),
            quantized(HIDDEN, HIDDEN_BYTES),
            quantized(HIDDEN, Quantization(2**-11, 0, np.int16)),
        ],
        options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH),
        "int8",
        outputs=[HIDDEN_BYTES],
        intermediates=[Quantization(2**-12, 0, np.int16)] * 4 + [HIDDEN_BYTES],
    ),
    Operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [SEQUENCE, *lstm(), *lstm(), *[HIDDEN] * 4, *[None] * 9],
        options(
            "BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True, timeMajor=False
        ),
    ),
    svdf("", SVDF),
    svdf("int8", list(map(quantized, SVDF, INTEGER_SVDF)), BYTES),
]

OPERATORS = CONVOLUTIONS + PRODUCTS + RECURRENCES
