"""TFLite's operators that combine the elements along axes or in windows."""

import numpy as np

from .tflite_model import Int8, Operand, Operator, Quantization, flags, floats, integers, options, setting

OWN, ONE = Int8.OWN_SCALES, Int8.ONE_SCALE
SAME, VALID = 0, 1
PROBABILITIES = Quantization(1 / 256, -128)

# Rows from very short ones, as after a segmenter, to a vocabulary.
ROWS = {
    "2": floats(1, 256, 256, 2),
    "5": floats(1, 192, 192, 5),
    "21": floats(1, 129, 129, 21),
    "91": floats(1, 1917, 91),
    "384": floats(4, 128, 384),
    "vocabulary": floats(1, 128256),
}
# An operand, and the axes to reduce.
AXES = {
    **{f"rows-{name}": (x, [-1]) for name, x in ROWS.items()},
    "pixels": (floats(1, 56, 56, 72), [1, 2]),
    "few-pixels": (floats(1, 7, 7, 1280), [1, 2]),
    "three-channels": (floats(1, 224, 224, 3), [1, 2]),
    "middle": (floats(64, 32, 100), [1]),
    "middle-narrow": (floats(2048, 16, 4), [1]),
    "outer": (floats(8, 32768), [0]),
    "all": (floats(1, 56, 56, 64), [0, 1, 2, 3]),
}
# The operators that share their loops with another take only these.
FEW_AXES = {name: AXES[name] for name in ["rows-384", "pixels"]}
SINGLE_AXES = {name: (x, axes[0]) for name, (x, axes) in AXES.items() if len(axes) == 1}


def reduction(name: str, variant: str, x: Operand, axes: list[int], int8: Int8 | None) -> Operator:
    return Operator(name, [x, setting(axes)], options("Reducer"), variant, int8, tolerance=1e-3)


def search(name: str, variant: str, x: Operand, axis: int) -> Operator:
    table = options(name.title().replace("_", ""), outputType=2)
    return Operator(name, [x, setting([axis])], table, variant, ONE, [np.int32])


def pool(name: str, variant: str, x: Operand, window: tuple[int, int], stride: int, padding: int) -> Operator:
    height, width = window
    table = options(
        "Pool2D", padding=padding, strideW=stride, strideH=stride, filterWidth=width, filterHeight=height
    )
    return Operator(name, [x], table, variant, None if name == "L2_POOL_2D" else ONE)


WINDOWS = {
    "2x2": (floats(1, 112, 112, 32), (2, 2), 2, VALID),
    "3x3": (floats(1, 112, 112, 64), (3, 3), 2, SAME),
    "3x3-dense": (floats(1, 35, 35, 192), (3, 3), 1, SAME),
    "13x13": (floats(1, 20, 20, 256), (13, 13), 1, SAME),
    "global": (floats(1, 7, 7, 1024), (7, 7), 1, VALID),
    "one-channel": (floats(1, 256, 256, 1), (2, 2), 2, VALID),
    "three-channels": (floats(1, 224, 224, 3), (3, 3), 2, SAME),
    "eight-channels": (floats(1, 128, 128, 8), (2, 2), 2, VALID),
    "heat-map": (floats(1, 128, 128, 17), (3, 3), 1, SAME),
    "over-time": (floats(1, 2000, 1, 64), (4, 1), 2, VALID),
    "small-image": (floats(16, 6, 6, 24), (2, 2), 2, VALID),
}

OPERATORS = [
    *(reduction("MEAN", variant, x, axes, OWN) for variant, (x, axes) in AXES.items()),
    *(reduction("REDUCE_MAX", variant, x, axes, ONE) for variant, (x, axes) in AXES.items()),
    *(reduction("SUM", variant, x, axes, OWN) for variant, (x, axes) in FEW_AXES.items()),
    *(reduction("REDUCE_MIN", variant, x, axes, ONE) for variant, (x, axes) in FEW_AXES.items()),
    reduction("REDUCE_PROD", "", floats(4096, 32, between=(0.9, 1.1)), [1], None),
    Operator(
        "SUM", [integers(512, 384, below=9), setting([1])], options("Reducer"), "int32", None, [np.int32]
    ),
    *(
        Operator(name, [flags(*shape, true=true), setting([1])], options("Reducer"), variant, None, [bool])
        for name, true in [("REDUCE_ALL", 0.99), ("REDUCE_ANY", 0.01)]
        for variant, shape in [("", (2048, 100)), ("rows-4", (32768, 4))]
    ),
    *(search("ARG_MAX", variant, x, axis) for variant, (x, axis) in SINGLE_AXES.items()),
    Operator(
        "ARG_MAX",
        [integers(2000, 77, below=900), setting([1])],
        options("ArgMax", outputType=2),
        "int32",
        None,
        [np.int32],
    ),
    search("ARG_MIN", "", *SINGLE_AXES["rows-384"]),
    *(
        Operator("CUMSUM", [x, setting(axis)], options("Cumsum"), variant)
        for variant, (x, axis) in SINGLE_AXES.items()
    ),
    Operator(
        "CUMSUM", [integers(64, 2048, below=2), setting(1)], options("Cumsum"), "int32", None, [np.int32]
    ),
    *(Operator("SOFTMAX", [x], options("Softmax", beta=1), name, PROBABILITIES) for name, x in ROWS.items()),
    # Most of the powers are too small for a float, or nearly so.
    Operator("SOFTMAX", [floats(12, 128, 128, between=(-100, 20))], options("Softmax", beta=1), "far-apart"),
    *(Operator("LOG_SOFTMAX", [x], None, name, Quantization(1 / 16, 127)) for name, x in ROWS.items()),
    *(
        Operator("TOPK_V2", [x, setting(k)], None, f"{k}-of-{name}", ONE, [np.float32, np.int32], steps=0)
        for name, x, counts in [
            ("8", floats(4096, 8), [2]),
            ("91", ROWS["91"], [1, 5]),
            ("1000", floats(32, 1000), [5, 100, 1000]),
            ("vocabulary", ROWS["vocabulary"], [1, 40, 5000]),
        ]
        for k in counts
    ),
    Operator(
        "TOPK_V2", [floats(64, 4000, between=(0, 0)), setting(10)], None, "ties", None, [np.float32, np.int32]
    ),
    *(
        Operator("L2_NORMALIZATION", [ROWS[name]], options("L2Norm"), name, Quantization(1 / 128))
        for name in ["2", "21", "384"]
    ),
    *(
        Operator(
            "LOCAL_RESPONSE_NORMALIZATION",
            [floats(1, 55, 55, 96)],
            options("LocalResponseNormalization", radius=2, bias=1, alpha=1e-2, beta=beta),
            variant,
        )
        for variant, beta in [("", 0.75), ("root", 0.5)]
    ),
    *(
        pool(name, variant, *rest)
        for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]
        for variant, rest in WINDOWS.items()
    ),
    *(pool("L2_POOL_2D", variant, *WINDOWS[variant]) for variant in ["3x3", "global"]),
]
