"""ONNX's reductions, searches, normalisations and pooling."""

from typing import Any

import numpy as np

from .onnx_graph import IMAGE, PHOTO, TOKENS, Drawn, case, dashed, noise, stored, uint8, uniform, weights

X = noise(*TOKENS)
MAPS = noise(*IMAGE)
# Near 1, so that a product neither overflows nor vanishes.
NEAR_ONE = uniform(0.99, 1.01, *TOKENS)
# The class scores of a segmentation model and of a detector.
SEGMENTS = noise(1, 21, 128, 128)
DETECTIONS = noise(1, 8400, 80)
ROW, CHANNELS = weights(768), weights(64)
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
HALVING: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
OVERLAPPING: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}


def peaks(rng: np.random.Generator) -> np.ndarray:
    """The index of one element of each 2x2 window of an `IMAGE`."""
    corners = np.arange(np.prod(IMAGE)).reshape(IMAGE)[..., ::2, ::2]
    return corners + rng.choice([0, 1, IMAGE[3], IMAGE[3] + 1], corners.shape)


CASES = [
    *(
        case(f"{dashed('Reduce' + kind)}-{place}", "Reduce" + kind, NEAR_ONE, [axis])
        for kind in REDUCTIONS.split()
        for place, axis in {"inner": 2, "outer": 1}.items()
    ),
    case("reduce-mean-image", "ReduceMean", MAPS, [2, 3]),
    case("reduce-sum-all", "ReduceSum", NEAR_ONE),
    case("reduce-sum-short", "ReduceSum", noise(65536, 4), [1]),
    case("reduce-max-classes", "ReduceMax", DETECTIONS, [2]),
    case("reduce-sum-i64", "ReduceSum", uniform(0, 9, *TOKENS, dtype=np.int64), [2]),
    case("reduce-l2-i32", "ReduceL2", uniform(0, 99, 20000, 3, dtype=np.int32), [1]),
    case("reduce-max-u8", "ReduceMax", uint8(*TOKENS), [2]),
    case("arg-max-inner", "ArgMax", DETECTIONS, axis=2),
    case("arg-max-channels", "ArgMax", SEGMENTS, axis=1),
    case("arg-max-vocabulary", "ArgMax", noise(1, 150000), axis=1),
    case("arg-min-last", "ArgMin", X, axis=2, select_last_index=1),
    case("top-k-vocabulary", "TopK", noise(1, 150000), [50], outputs=2),
    case("top-k-rows", "TopK", X, [5], outputs=2),
    case("top-k-one", "TopK", DETECTIONS, [1], outputs=2),
    case("top-k-channels", "TopK", SEGMENTS, [3], axis=1, outputs=2),
    case("top-k-one-of-pairs", "TopK", noise(10000, 2, 5), [1], axis=1, outputs=2),
    case("top-k-sort", "TopK", noise(1, 8400), [8400], outputs=2),
    case("cum-sum-inner", "CumSum", X, 2),
    case("cum-sum-outer", "CumSum", X, 1),
    case("cum-sum-i64", "CumSum", uniform(0, 2, 64, 512, dtype=np.int64), 1),
    case("cum-prod", "CumProd", NEAR_ONE, 2, version=26),
    *(
        case(f"{dashed(op)}-{place}", op, x, axis=axis)
        for op in ["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"]
        for place, (x, axis) in {"inner": (X, 2), "channels": (SEGMENTS, 1)}.items()
    ),
    case("softmax-short", "Softmax", noise(65536, 2)),
    case("lp-normalization-l1", "LpNormalization", X, p=1),
    case("layer-normalization", "LayerNormalization", X, ROW, ROW),
    case("layer-normalization-short", "LayerNormalization", noise(8192, 32), weights(32), weights(32)),
    case("layer-normalization-statistics", "LayerNormalization", X, ROW, ROW, outputs=3),
    case("rms-normalization", "RMSNormalization", X, ROW),
    case("simplified-layer-normalization", "SimplifiedLayerNormalization", X, ROW),
    case("skip-layer-normalization", "com.microsoft.SkipLayerNormalization", X, X, ROW, ROW, ROW),
    case("skip-simplified-layer-normalization", "com.microsoft.SkipSimplifiedLayerNormalization", X, X, ROW),
    case("batch-normalization", "BatchNormalization", MAPS, *[CHANNELS] * 3, stored(uniform(1, 2, 64))),
    case(
        "batch-normalization-1d",
        "BatchNormalization",
        noise(4, 64, 500),
        *[CHANNELS] * 3,
        stored(uniform(1, 2, 64)),
    ),
    case("instance-normalization", "InstanceNormalization", MAPS, CHANNELS, CHANNELS),
    case("group-normalization", "GroupNormalization", MAPS, CHANNELS, CHANNELS, num_groups=8),
    case("mean-variance-normalization", "MeanVarianceNormalization", MAPS),
    case("lrn", "LRN", MAPS, size=5),
    case("max-pool-2x2", "MaxPool", MAPS, **HALVING),
    case("max-pool-3x3", "MaxPool", MAPS, **OVERLAPPING),
    case("max-pool-5x5", "MaxPool", noise(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4),
    case("max-pool-heatmap", "MaxPool", noise(1, 1, 480, 640), kernel_shape=[9, 9], pads=[4] * 4),
    case("max-pool-1d", "MaxPool", noise(1, 64, 4000), kernel_shape=[3], strides=[3]),
    case("max-pool-3d", "MaxPool", noise(1, 16, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3),
    case("max-pool-u8", "MaxPool", uint8(*IMAGE), **OVERLAPPING),
    case("max-pool-indices-2x2", "MaxPool", MAPS, outputs=2, **HALVING),
    case("max-pool-indices-3x3", "MaxPool", MAPS, outputs=2, **OVERLAPPING),
    case("nhwc-max-pool", "com.microsoft.NhwcMaxPool", uint8(1, 112, 112, 64), **OVERLAPPING),
    case("max-unpool", "MaxUnpool", noise(1, 64, 28, 28), Drawn(peaks), **HALVING),
    case("average-pool-2x2", "AveragePool", MAPS, **HALVING),
    case("average-pool-3x3", "AveragePool", MAPS, kernel_shape=[3, 3], pads=[1] * 4),
    case("average-pool-padded", "AveragePool", MAPS, count_include_pad=1, ceil_mode=1, **OVERLAPPING),
    case("average-pool-photo", "AveragePool", noise(*PHOTO), **HALVING),
    case("average-pool-1d", "AveragePool", noise(1, 64, 4000), kernel_shape=[4], strides=[2]),
    case("lp-pool", "LpPool", MAPS, **HALVING),
    case("lp-pool-cubes", "LpPool", MAPS, p=3, **HALVING),
    *(
        case(dashed(op), op, MAPS, version=21)
        for op in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]
    ),
    case("global-average-pool-7x7", "GlobalAveragePool", noise(1, 2048, 7, 7)),
]
