"""The sweep's ONNX cases."""

from . import onnx_elementwise, onnx_movement, onnx_products, onnx_quantized, onnx_reductions, onnx_vision

CASES = [
    *onnx_elementwise.CASES,
    *onnx_reductions.CASES,
    *onnx_movement.CASES,
    *onnx_vision.CASES,
    *onnx_products.CASES,
    *onnx_quantized.CASES,
]
# Why an operator has no case, and the operators of which that is true.
UNTIMED = {
    "It passes its input on as it is": """Dropout Flatten Identity OptionalGetElement Reshape Squeeze
        Unsqueeze""".split(),
    "Its result is known before the run": """BlackmanWindow Constant HammingWindow HannWindow MelWeightMatrix
        OptionalHasElement SequenceLength Shape Size""".split(),
    "ONNX Runtime does not run it on a CPU": [
        *"Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp SwiGLU ai.onnx.preview.FlexAttention".split(),
        *(
            f"com.microsoft.{operator}"
            for operator in """BiasAdd BiasSplitGelu GemmFastGelu GroupNorm NhwcConv NhwcFusedConv
                RelativePositionBias SkipGroupNorm""".split()
        ),
    ],
}
