"""TFLite's operators that move elements, by a rule or by indices."""

import numpy as np

from .tflite_model import (
    Int8,
    Operand,
    Operator,
    Quantization,
    constant,
    flags,
    floats,
    given,
    integers,
    options,
    quantized,
    setting,
)

X = floats(1, 56, 56, 64)
PHOTO = floats(1, 224, 224, 3)
TABLE = constant(floats(8000, 256))
TOKENS = integers(512, below=8000)
BORDER = setting([[0, 0], [1, 1], [1, 1], [0, 0]])
CACHE = floats(1, 8, 512, 64)


def moving(
    name: str, operands: list[Operand], table: object = None, variant: str = "", count: int = 1
) -> Operator:
    """An operator that copies the same way in floats and in bytes, to `count` outputs."""
    return Operator(name, operands, table, variant, Int8.ONE_SCALE, [np.float32] * count, steps=0)


def strided(variant: str, x: Operand, begin: list[int], end: list[int], strides: list[int]) -> Operator:
    return moving(
        "STRIDED_SLICE", [x, *map(setting, [begin, end, strides])], options("StridedSlice"), variant
    )


def places(count: int, *shape: int) -> Operand:
    """The coordinates of different elements of a tensor, in order."""

    def draw(random: np.random.Generator) -> np.ndarray:
        offsets = np.sort(random.choice(np.prod(shape), count, replace=False))
        return np.stack(np.unravel_index(offsets, shape), -1).astype(np.int32)

    return Operand(draw)


SHAPES = [
    moving("EXPAND_DIMS", [X, setting(1)]),
    moving("RESHAPE", [X, setting([1, 3136, 64])]),
    moving("SQUEEZE", [X], options("Squeeze")),
    moving("FILL", [setting([1, 56, 56, 64]), floats()]),
    Operator("RANGE", [given(0), given(50000), given(1)], outputs=[np.int32]),
    Operator("ZEROS_LIKE", [X]),
]

BY_RULE = [
    moving("BATCH_TO_SPACE_ND", [floats(4, 33, 33, 64), setting([2, 2]), setting([[0, 1], [0, 1]])]),
    moving("SPACE_TO_BATCH_ND", [floats(1, 65, 65, 64), setting([2, 2]), setting([[2, 3], [2, 3]])]),
    moving("BROADCAST_TO", [floats(1, 1, 1, 64), setting([1, 56, 56, 64])], variant="channels"),
    moving("BROADCAST_TO", [floats(1, 224, 224, 1), setting([1, 224, 224, 3])], variant="pixels"),
    moving("CONCATENATION", [X, X], options("Concatenation", axis=3)),
    moving("CONCATENATION", [X, X], options("Concatenation", axis=1), "outer"),
    moving("CONCATENATION", [PHOTO, floats(1, 224, 224, 1)], options("Concatenation", axis=3), "narrow"),
    moving("DEPTH_TO_SPACE", [X], options("DepthToSpace", blockSize=2)),
    moving("DEPTH_TO_SPACE", [floats(1, 90, 160, 27)], options("DepthToSpace", blockSize=3), "photo"),
    moving("SPACE_TO_DEPTH", [X], options("SpaceToDepth", blockSize=2)),
    moving("SPACE_TO_DEPTH", [PHOTO], options("SpaceToDepth", blockSize=2), "photo"),
    moving("MIRROR_PAD", [X, BORDER], options("MirrorPad")),
    moving("MIRROR_PAD", [PHOTO, BORDER], options("MirrorPad", mode=1), "photo"),
    moving("PAD", [X, BORDER]),
    moving("PAD", [floats(1, 64, 64, 24), setting([[0, 0]] * 3 + [[0, 4]])], variant="channels"),
    moving("PADV2", [X, BORDER, constant(floats())]),
    moving("PACK", [X] * 3, options("Pack", valuesCount=3, axis=0)),
    moving("PACK", [floats(25000)] * 4, options("Pack", valuesCount=4, axis=1), "inner"),
    moving("UNPACK", [floats(3, 197, 384)], options("Unpack", num=3, axis=0), count=3),
    moving("UNPACK", [floats(25000, 4)], options("Unpack", num=4, axis=1), "inner", count=4),
    Operator(
        "REVERSE_SEQUENCE",
        [floats(16, 200, 64), integers(16, below=200)],
        options("ReverseSequence", seqDim=1),
    ),
    moving("REVERSE_V2", [X, setting([2])]),
    moving("REVERSE_V2", [PHOTO, setting([3])], variant="colours"),
    moving("SLICE", [X, setting([0, 4, 4, 0]), setting([1, 48, 48, 64])]),
    moving("SLICE", [floats(1, 8400, 84), setting([0, 0, 0]), setting([1, 8400, 4])], variant="narrow"),
    moving("SPLIT", [setting(3), X], options("Split", numSplits=2), count=2),
    moving(
        "SPLIT_V",
        [floats(1, 2100, 85), setting([4, 1, 80]), setting(2)],
        options("SplitV", numSplits=3),
        count=3,
    ),
    strided("", X, [0, 0, 0, 32], [1, 56, 56, 64], [1, 1, 1, 1]),
    strided("pixels", PHOTO, [0, 0, 0, 0], [1, 224, 224, 3], [1, 2, 2, 1]),
    strided("channels", X, [0, 0, 0, 1], [1, 56, 56, 64], [1, 1, 1, 2]),
    moving("TILE", [floats(1, 14, 14, 64), setting([1, 4, 4, 1])]),
    moving("TILE", [floats(1, 224, 224, 1), setting([1, 1, 1, 3])], variant="inner"),
    moving("TRANSPOSE", [X, setting([0, 3, 1, 2])]),
    moving("TRANSPOSE", [PHOTO, setting([0, 3, 1, 2])], variant="photo"),
    moving("TRANSPOSE", [floats(1, 197, 12, 64), setting([0, 2, 1, 3])], variant="heads"),
    moving("TRANSPOSE", [floats(1, 28, 28, 2, 58), setting([0, 1, 2, 4, 3])], variant="shuffle"),
]

BY_INDICES = [
    moving("DYNAMIC_UPDATE_SLICE", [CACHE, floats(1, 8, 1, 64), given([0, 0, 100, 0])]),
    moving("DYNAMIC_UPDATE_SLICE", [floats(512, 512), floats(200, 200), given([50, 60])], variant="block"),
    Operator("EMBEDDING_LOOKUP", [TOKENS, TABLE]),
    Operator("EMBEDDING_LOOKUP", [TOKENS, quantized(TABLE, Quantization(1 / 32))], variant="dequantizing"),
    Operator(
        "EMBEDDING_LOOKUP",
        [TOKENS, quantized(TABLE, Quantization(np.linspace(1 / 32, 1 / 16, 8000)))],
        variant="scaled-rows",
    ),
    moving("GATHER", [TABLE, TOKENS], options("Gather")),
    moving("GATHER", [X, constant(integers(48, below=64))], options("Gather", axis=3), "channels"),
    moving("GATHER", [floats(20000, 4), integers(10000, below=20000)], options("Gather"), "boxes"),
    moving("GATHER_ND", [floats(128, 128, 32), integers(4096, 2, below=128)]),
    moving("GATHER_ND", [floats(256, 256), integers(20000, 2, below=256)], variant="elements"),
    moving("MATRIX_DIAG", [floats(16, 128)]),
    moving("MATRIX_DIAG", [floats(8192, 4)], variant="small"),
    moving("MATRIX_SET_DIAG", [floats(16, 128, 128), floats(16, 128)]),
    moving("MATRIX_SET_DIAG", [floats(8192, 4, 4), floats(8192, 4)], variant="small"),
    *(
        Operator(
            "ONE_HOT",
            [integers(count, below=depth), setting(depth), setting(1, np.float32), setting(0, np.float32)],
            options("OneHot", axis=-1),
            str(depth),
        )
        for count, depth in [(65536, 3), (16384, 21), (256, 1000)]
    ),
    Operator("SCATTER_ND", [places(2000, 64, 64), floats(2000, 64), setting([64, 64, 64])]),
    Operator("SCATTER_ND", [places(20000, 512, 512), floats(20000), setting([512, 512])], variant="elements"),
    Operator(
        "SPARSE_TO_DENSE",
        [places(20000, 512, 512), setting([512, 512]), floats(20000), setting(0, np.float32)],
        options("SparseToDense"),
    ),
    Operator("SEGMENT_SUM", [floats(4096, 64), setting(np.arange(4096) // 8)]),
    Operator("SEGMENT_SUM", [floats(4096, 64), given(np.arange(4096) // 8)], variant="computed-ids"),
    *(
        Operator(f"UNSORTED_SEGMENT_{name}", [x, integers(rows, below=512), setting([512])], variant=variant)
        for name in ["MAX", "MIN", "PROD", "SUM"]
        for variant, x, rows in [
            ("", floats(4096, 64, between=(0.5, 1.5)), 4096),
            ("elements", floats(30000, between=(0.9, 1.1)), 30000),
        ]
    ),
    Operator(
        "BUCKETIZE",
        [X],
        options("Bucketize", boundaries=np.linspace(-4, 4, 100).tolist()),
        outputs=[np.int32],
    ),
    Operator("UNIQUE", [integers(20000, below=2000)], options("Unique"), outputs=[np.int32, np.int32]),
    Operator("WHERE", [flags(400, 500, true=0.05)], outputs=[np.int64]),
]

OPERATORS = SHAPES + BY_RULE + BY_INDICES
