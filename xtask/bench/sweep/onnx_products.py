"""ONNX's convolutions, matrix products, recurrences and attention, in floats."""

from typing import Any

import numpy as np

from .onnx_graph import Drawn, case, given, noise, stored, uniform, weights

MAPS = noise(1, 64, 28, 28)
# 128 tokens, and the same as six heads.
X = noise(1, 128, 384)
HEADS = noise(1, 6, 128, 64)
MATRIX, ROW = weights(384, 384), weights(384)
SAME: dict[str, Any] = {"pads": [1] * 4}
# An input, the weights, and the attributes.
CONVOLUTIONS: dict[str, tuple[Drawn, Drawn, dict[str, Any]]] = {
    "3x3": (MAPS, weights(64, 64, 3, 3), SAME),
    "1x1": (MAPS, weights(128, 64, 1, 1), {}),
    "stem": (noise(1, 3, 224, 224), weights(16, 3, 3, 3), {"strides": [2, 2], **SAME}),
    "patches": (noise(1, 3, 224, 224), weights(96, 3, 16, 16), {"strides": [16, 16]}),
    "depthwise": (noise(1, 96, 56, 56), weights(96, 1, 3, 3), {"group": 96, **SAME}),
    "grouped": (MAPS, weights(64, 4, 3, 3), {"group": 16, **SAME}),
    "dilated": (MAPS, weights(64, 64, 3, 3), {"dilations": [2, 2]}),
    "one-channel": (noise(1, 1, 480, 640), weights(1, 1, 5, 5), {}),
    "1d": (noise(1, 64, 1000), weights(64, 64, 5), {}),
    "1d-depthwise": (noise(1, 256, 200), weights(256, 1, 31), {"group": 256, "pads": [15, 15]}),
    "3d": (noise(1, 16, 8, 28, 28), weights(16, 16, 3, 3, 3), {}),
    "computed-weights": (MAPS, noise(64, 64, 3, 3), SAME),
    "1d-depthwise-3-taps": (noise(1, 512, 1000), weights(512, 1, 3), {"group": 512, "pads": [1, 1]}),
    "grouped-1x1": (noise(8, 16, 28, 28), weights(16, 4, 1, 1), {"group": 4}),
    "groups-2-to-1": (noise(1, 16, 64, 64), weights(8, 2, 3, 3), {"group": 8, **SAME}),
    "tiny-image": (noise(32, 256, 1, 1), weights(256, 256, 3, 3), SAME),
    "correlation": (noise(1, 256, 29, 29), noise(256, 1, 5, 5), {"group": 256}),
}
TRANSPOSED: dict[str, tuple[Drawn, Drawn, dict[str, Any]]] = {
    "2x2": (MAPS, weights(64, 32, 2, 2), {"strides": [2, 2]}),
    "4x4": (MAPS, weights(64, 32, 4, 4), {"strides": [2, 2], **SAME}),
    "depthwise": (MAPS, weights(64, 1, 4, 4), {"strides": [2, 2], "group": 64, **SAME}),
    "one-channel": (noise(1, 16, 128, 128), weights(16, 1, 2, 2), {"strides": [2, 2]}),
    "grouped": (noise(1, 8, 64, 64), weights(8, 2, 4, 4), {"strides": [2, 2], "group": 4, **SAME}),
    "few-inputs": (noise(1, 3, 64, 64), weights(3, 32, 4, 4), SAME),
    "1d": (noise(1, 128, 200), weights(128, 64, 16), {"strides": [8]}),
    "computed-weights": (MAPS, noise(64, 32, 3, 3), {"strides": [2, 2]}),
}
EINSUMS = {
    "scores": ("bhid,bhjd->bhij", HEADS, HEADS),
    "masks": ("bqc,bchw->bqhw", noise(1, 100, 64), MAPS),
    "relative": ("bhwc,hkc->bhwk", noise(12, 14, 14, 64), weights(14, 14, 64)),
    "outer": ("i,j->ij", noise(2048), noise(64)),
    "row-dots": ("bij,bij->bi", noise(1, 512, 384), noise(1, 512, 384)),
    "channel-weights": ("bchw,bc->bhw", noise(2, 64, 56, 56), noise(2, 64)),
    "rotations": ("bij,bj->bi", noise(10000, 3, 3), noise(10000, 3)),
    "transpose": ("bhid->bihd", HEADS),
    "diagonal": ("bii->bi", noise(256, 32, 32)),
}
STEPS = noise(50, 1, 128)
ANGLES = stored(uniform(-1, 1, 512, 32))
POSITIONS = given([range(128)])
PAST = noise(1, 2, 511, 64)
IDS = uniform(0, 2000, 1, 128, dtype=np.int32)
SEGMENTS = uniform(0, 2, 1, 128, dtype=np.int32)
MS = "com.microsoft."
LINEAR: dict[str, Any] = {
    "q_num_heads": 6,
    "kv_num_heads": 6,
    "update_rule": "linear",
    "version": 27,
    "outputs": 2,
}


def gates(count: int, directions: int = 1) -> list[Drawn]:
    """The weights and biases of a recurrence of 128 units."""
    return [*[weights(directions, count * 128, 128)] * 2, weights(directions, count * 256)]


CASES = [
    *(case(f"conv-{name}", "Conv", x, w, **more) for name, (x, w, more) in CONVOLUTIONS.items()),
    *(
        case(f"conv-transpose-{name}", "ConvTranspose", x, w, **more)
        for name, (x, w, more) in TRANSPOSED.items()
    ),
    *(case(f"einsum-{name}", "Einsum", *xs, equation=equation) for name, (equation, *xs) in EINSUMS.items()),
    case("fused-conv", MS + "FusedConv", MAPS, weights(64, 64, 3, 3), weights(64), activation="Relu"),
    case("mat-mul", "MatMul", X, MATRIX),
    case("mat-mul-row", "MatMul", noise(1, 1024), weights(1024, 1024)),
    case("mat-mul-column", "MatMul", noise(1024, 512), noise(512)),
    case("mat-mul-computed", "MatMul", HEADS, noise(1, 6, 64, 128)),
    case("mat-mul-tiny", "MatMul", noise(5000, 3, 3), noise(5000, 3, 3)),
    case("mat-mul-points", "MatMul", noise(50000, 3), noise(3, 3)),
    case("mat-mul-f64", "MatMul", *[uniform(-1, 1, 128, 128, dtype=np.float64)] * 2),
    case("gemm-transposed-column", "Gemm", noise(16, 10000), noise(16, 1), transA=1),
    case("gemm-short-sums", "Gemm", noise(8, 3), noise(8192, 3), transB=1),
    case("gemm", "Gemm", noise(128, 384), MATRIX, ROW, transB=1),
    case(
        "gemm-scaled",
        "Gemm",
        noise(384, 128),
        noise(384, 384),
        noise(128, 384),
        transA=1,
        alpha=0.5,
        beta=2.0,
    ),
    case("fused-gemm", MS + "FusedGemm", noise(128, 384), MATRIX, ROW, activation="Relu"),
    case("fused-mat-mul", MS + "FusedMatMul", HEADS, HEADS, transB=1, alpha=0.125),
    case("transpose-mat-mul", MS + "TransposeMatMul", HEADS, HEADS, transA=1),
    case("rnn", "RNN", STEPS, *gates(1), hidden_size=128),
    case("gru", "GRU", STEPS, *gates(3), hidden_size=128, linear_before_reset=1),
    case("lstm", "LSTM", STEPS, *gates(4), hidden_size=128),
    case("lstm-batch", "LSTM", noise(20, 8, 128), *gates(4, 2), hidden_size=128, direction="bidirectional"),
    case("attention", "Attention", HEADS, HEADS, HEADS),
    case("attention-causal", "Attention", X, X, X, q_num_heads=6, kv_num_heads=6, is_causal=1),
    case("microsoft-attention", MS + "Attention", X, weights(384, 1152), weights(1152), num_heads=6),
    case("multi-head-attention", MS + "MultiHeadAttention", X, X, X, num_heads=6),
    case(
        "group-query-attention",
        MS + "GroupQueryAttention",
        *[noise(1, 1, 512), noise(1, 1, 128), noise(1, 1, 128), PAST, PAST],
        *[given([511], np.int32), given(512, np.int32)],
        num_heads=8,
        kv_num_heads=2,
        outputs=3,
    ),
    case("linear-attention", "LinearAttention", X, X, X, **LINEAR),
    case("rotary-embedding", "RotaryEmbedding", HEADS, ANGLES, ANGLES, POSITIONS),
    case(
        "microsoft-rotary-embedding", MS + "RotaryEmbedding", HEADS, POSITIONS, ANGLES, ANGLES, interleaved=1
    ),
    *(
        case(
            name,
            domain + "CausalConvWithState",
            noise(1, 512, 128),
            weights(512, 1, 4),
            version=27,
            outputs=2,
        )
        for name, domain in {"causal-conv-with-state": "", "microsoft-causal-conv-with-state": MS}.items()
    ),
    case(
        "embed-layer-normalization",
        MS + "EmbedLayerNormalization",
        *[IDS, SEGMENTS, weights(2000, 384), weights(512, 384), weights(2, 384), ROW, ROW],
        outputs=2,
    ),
]
