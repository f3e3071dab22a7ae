"""ONNX's operators that move elements, and its sequences and control flow."""

import numpy as np
from onnx.parser import parse_graph

from .onnx_graph import IMAGE, PHOTO, TOKENS, Drawn, Node, case, flags, given, indices, noise, uint8, weights

X = noise(*TOKENS)
MAPS = noise(*IMAGE)
# Tensors with short rows: a photo with its channels last, boxes, and complex numbers.
PIXELS = (1, 320, 320, 3)
BOXES = noise(1, 25200, 4)
PAIRS = noise(257, 400, 2)
END = 1 << 31
BORDER = [0, 0, 1, 1] * 2


def distinct(count: int, *shape: int) -> Drawn:
    """Indices below `count` that do not repeat along the last axis."""
    return Drawn(lambda rng: rng.random((*shape[:-1], count)).argsort()[..., : shape[-1]].copy())


def places(count: int, *extents: int) -> Drawn:
    """The coordinates of `count` different elements of a tensor."""
    return Drawn(
        lambda rng: np.stack(np.unravel_index(rng.permutation(np.prod(extents))[:count], extents), 1)
    )


def everywhere(*extents: int) -> np.ndarray:
    """The coordinates of each element of a tensor, as exporters spell an assignment to a slice."""
    return np.moveaxis(np.indices(extents), 0, -1)


TRANSPOSES = {
    "matrix": (X, [0, 2, 1]),
    "heads": (noise(1, 256, 12, 64), [0, 2, 1, 3]),
    "keys": (noise(1, 256, 12, 64), [0, 2, 3, 1]),
    "to-channels-last": (MAPS, [0, 2, 3, 1]),
    "to-channels-last-u8": (uint8(*IMAGE), [0, 2, 3, 1]),
    "to-planes": (noise(*PIXELS), [0, 3, 1, 2]),
    "to-planes-u8": (uint8(*PIXELS), [0, 3, 1, 2]),
    "to-pixels": (noise(*PHOTO), [0, 2, 3, 1]),
    "to-pixels-u8": (uint8(*PHOTO), [0, 2, 3, 1]),
    "to-pixels-f16": (noise(1, 4, 200, 200, dtype=np.float16), [0, 2, 3, 1]),
    "eight-planes-u8": (uint8(1, 200, 200, 8), [0, 3, 1, 2]),
    "twelve-channels-u8": (uint8(1, 12, 200, 200), [0, 2, 3, 1]),
    "small-matrices": (noise(4000, 7, 7), [0, 2, 1]),
    "pairs": (PAIRS, [1, 0, 2]),
    "shuffle": (noise(1, 2, 58, 28, 28), [0, 2, 1, 3, 4]),
    "shuffle-channels-last": (noise(1, 28, 28, 2, 58), [0, 1, 2, 4, 3]),
    "windows": (noise(1, 8, 7, 8, 7, 96), [0, 1, 3, 2, 4, 5]),
    "i64": (indices(1000, 4, 25000), [1, 0]),
}
# A tensor, then the starts, ends, axes and steps.
SLICES = {
    "channels": (MAPS, [0], [32], [1]),
    "half-rows": (noise(1, 12, 256, 64), [32], [END], [3]),
    "crop": (MAPS, [4, 4], [-4, -4], [2, 3]),
    "corners": (BOXES, [0], [2], [2]),
    "column": (BOXES, [3], [4], [2]),
    "every-other": (noise(*PHOTO), [0, 1], [END, END], [2, 3], [2, 2]),
    "every-other-u8": (uint8(*PIXELS), [0, 1], [END, END], [1, 2], [2, 2]),
    "computed-start": (noise(2, 80000), given([100]), given([64100]), [1]),
    "computed-crop": (noise(*PHOTO), given([20, 30]), given([244, 254]), [2, 3]),
    "reverse": (X, [-1], [-END], [2], [-1]),
    "reverse-rgb-u8": (uint8(*PIXELS), [-1], [-END], [3], [-1]),
}
PADS = {
    "image": (MAPS, BORDER),
    "small-image": (noise(1, 512, 14, 14), BORDER),
    "pixels-u8": (uint8(*PIXELS), [0, 8, 8, 0] * 2),
    "signal": (noise(1, 160000), [0, 200] * 2),
}
BRANCH = parse_graph("branch () => (float[1,256,768] r) { r = Relu(x1) }")
LOOP = parse_graph("""step (int64 i, bool go, float[64,256] h)
    => (bool more, float[64,256] next, float[64,256] y) {
    more = Identity(go)  next = Tanh(h)  y = Neg(next) }""")
SCAN = parse_graph("""step (float[16,256] h, float[16,256] x) => (float[16,256] next, float[16,256] y) {
    next = Add(h, x)  y = Tanh(next) }""")
ROWS = Node("SplitToSequence", X, 16, axis=1)

CASES = [
    *(case(f"transpose-{name}", "Transpose", x, perm=order) for name, (x, order) in TRANSPOSES.items()),
    *(case(f"slice-{name}", "Slice", *operands) for name, operands in SLICES.items()),
    *(
        case(f"pad-{mode}-{name}", "Pad", *operands, mode=mode)
        for mode in ["constant", "reflect", "edge", "wrap"]
        for name, operands in PADS.items()
    ),
    case("pad-reflect-wide", "Pad", noise(1, 3, 256, 256), [0, 0, 40, 40] * 2, mode="reflect"),
    case("pad-edge-7x7", "Pad", noise(1, 2048, 7, 7), BORDER, mode="edge"),
    case("pad-and-crop", "Pad", MAPS, [0, 0, 2, -2, 0, 0, -2, 2]),
    case("pad-channels", "Pad", MAPS, [0, 0, 0, 0, 0, 32, 0, 0]),
    case("pad-alpha", "Pad", noise(*PIXELS), [0] * 7 + [1], 1.0),
    case("center-crop-pad", "CenterCropPad", noise(256, 341, 3), [288, 288], axes=[0, 1]),
    case("concat-channels", "Concat", MAPS, MAPS, axis=1),
    case("concat-half-rows", "Concat", *[noise(1, 12, 256, 32)] * 2, axis=3),
    case("concat-boxes", "Concat", BOXES, noise(1, 25200, 1), noise(1, 25200, 1), axis=2),
    case("concat-rgb-u8", "Concat", *[uint8(1, 320, 320, 1)] * 3, axis=3),
    case("concat-many", "Concat", *[noise(64, 1, 64)] * 50, axis=1),
    case("split-channels", "Split", MAPS, axis=1, num_outputs=2, outputs=2),
    case("split-rows", "Split", X, axis=2, num_outputs=3, outputs=3),
    case("split-boxes", "Split", BOXES, axis=2, num_outputs=4, outputs=4),
    case("split-rgb-u8", "Split", uint8(*PIXELS), axis=3, num_outputs=3, outputs=3),
    case("expand-rows", "Expand", noise(1, 1, 768), TOKENS),
    case("expand-columns", "Expand", noise(1, 256, 1), TOKENS),
    case("expand-heads", "Expand", noise(1, 4, 1, 256, 64), [1, 4, 3, 256, 64]),
    case("expand-grey", "Expand", noise(1, 320, 320, 1), PIXELS),
    case("expand-grey-u8", "Expand", uint8(1, 320, 320, 1), PIXELS),
    case("tile-outer", "Tile", noise(1, 300, 256), [4, 1, 1]),
    case("tile-inner", "Tile", noise(256, 64), [1, 8]),
    case("tile-short", "Tile", noise(25200, 2), [1, 2]),
    case("tile-three-axes", "Tile", noise(16, 20, 24), [3, 4, 5]),
    case("tile-indices", "Tile", indices(8400, 1, 300, 1), [1, 1, 256]),
    case("depth-to-space", "DepthToSpace", MAPS, blocksize=2),
    case("depth-to-space-crd", "DepthToSpace", MAPS, blocksize=2, mode="CRD"),
    case("depth-to-space-photo", "DepthToSpace", noise(1, 27, 96, 96), blocksize=3, mode="CRD"),
    case("depth-to-space-u8", "DepthToSpace", uint8(1, 48, 96, 96), blocksize=4, mode="CRD"),
    case("space-to-depth", "SpaceToDepth", noise(*PHOTO), blocksize=2),
    case("gather-embeddings", "Gather", weights(4000, 384), indices(4000, 1, 512)),
    case("gather-boxes", "Gather", BOXES, indices(25200, 20000), axis=1),
    case("gather-elements-of-table", "Gather", weights(1000), indices(1000, 256, 256)),
    case("gather-columns", "Gather", X, indices(768, 384), axis=2),
    case("gather-real-part", "Gather", PAIRS, 0, axis=2),
    case("gather-bgr-u8", "Gather", uint8(*PIXELS), [2, 1, 0], axis=3),
    case("gather-elements-inner", "GatherElements", X, indices(768, 1, 256, 256), axis=2),
    case("gather-elements-outer", "GatherElements", X, indices(256, 1, 100, 768), axis=1),
    case("gather-elements-boxes", "GatherElements", BOXES, indices(25200, 1, 10000, 4), axis=1),
    case("gather-elements-one", "GatherElements", noise(20000, 10), indices(10, 20000, 1), axis=1),
    case("gather-nd-rows", "GatherND", noise(56, 56, 64), places(3000, 56, 56)),
    case("gather-nd-elements", "GatherND", MAPS, places(30000, *IMAGE)),
    case("gather-nd-batched", "GatherND", noise(8, 512, 64), indices(512, 8, 256, 1), batch_dims=1),
    case("array-feature-extractor", "ai.onnx.ml.ArrayFeatureExtractor", noise(2000, 100), indices(100, 40)),
    case("scatter", "Scatter", X, distinct(768, 1, 256, 64), noise(1, 256, 64), axis=2, version=10),
    case("scatter-elements", "ScatterElements", X, distinct(768, 1, 256, 256), noise(1, 256, 256), axis=2),
    *(
        case(f"scatter-elements-{how}", "ScatterElements", *operands, reduction=how)
        for operands in [(noise(1000, 64), indices(1000, 2000, 64), noise(2000, 64))]
        for how in ["add", "max"]
    ),
    case("scatter-nd-rows", "ScatterND", noise(56, 56, 64), places(1000, 56, 56), noise(1000, 64)),
    case("scatter-nd-elements", "ScatterND", MAPS, places(30000, *IMAGE), noise(30000)),
    # No row repeats, since ONNX Runtime's threads would race for it.
    case(
        "scatter-nd-add", "ScatterND", noise(3000, 64), places(2000, 3000), noise(2000, 64), reduction="add"
    ),
    case(
        "scatter-nd-slice", "ScatterND", noise(3, 40, 40, 10), everywhere(3, 40, 40, 2), noise(3, 40, 40, 2)
    ),
    case("tensor-scatter", "TensorScatter", noise(1, 8, 512, 64), noise(1, 8, 16, 64), given([100])),
    case("compress-rows", "Compress", noise(8400, 84), flags(8400), axis=0),
    case("compress-elements", "Compress", X, flags(256 * 768)),
    case("compress-columns", "Compress", X, flags(768), axis=2),
    case("one-hot", "OneHot", indices(1000, 256), 1000, [0.0, 1.0]),
    case("one-hot-short", "OneHot", indices(4, 50000), 4, [0.0, 1.0]),
    case("one-hot-channels", "OneHot", indices(21, 1, 128, 128), 21, [0, 1], axis=1),
    case("trilu", "Trilu", noise(512, 512)),
    case("trilu-batched", "Trilu", noise(12, 128, 128), given(1), upper=0),
    case("eye-like", "Add", noise(512, 512), Node("EyeLike", noise(512, 512))),
    case("range", "Range", given(0), given(100000), 1),
    case("range-f32", "Range", 0.0, given(50000, np.float32), 0.5),
    case("constant-of-shape", "ConstantOfShape", given(TOKENS)),
    case("reverse-sequence", "ReverseSequence", noise(200, 16, 256), indices(201, 16)),
    case(
        "reverse-sequence-batch",
        "ReverseSequence",
        noise(64, 1000),
        indices(1001, 64),
        batch_axis=0,
        time_axis=1,
    ),
    case("col2im", "Col2Im", noise(1, 32 * 9, 62 * 62), [64, 64], [3, 3]),
    case("col2im-patches", "Col2Im", noise(1, 3 * 256, 14 * 14), [224, 224], [16, 16], strides=[16, 16]),
    case("col2im-7x7", "Col2Im", noise(1, 8 * 49, 58 * 58), [64, 64], [7, 7]),
    case(
        "col2im-strided", "Col2Im", noise(1, 64 * 9, 28 * 28), [56, 56], [3, 3], strides=[2, 2], pads=[1] * 4
    ),
    case("sequence-split", "ConcatFromSequence", Node("SequenceErase", ROWS), axis=1),
    case("sequence-at", "SequenceAt", Node("SequenceConstruct", X, X), given(1)),
    case("sequence-insert", "ConcatFromSequence", Node("SequenceInsert", Node("SequenceEmpty"), X), axis=1),
    case("if", "Add", Node("If", given(True), then_branch=BRANCH, else_branch=BRANCH), X),
    case("loop", "Loop", given(20), True, noise(64, 256), body=LOOP, outputs=2),
    case("scan", "Scan", noise(16, 256), noise(50, 16, 256), body=SCAN, num_scan_inputs=1, outputs=2),
]
