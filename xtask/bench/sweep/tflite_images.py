"""TFLite's resizes, its Fourier transform and the last steps of detectors."""

import numpy as np
from flatbuffers import flexbuffers

from .tflite_model import Int8, Operand, Operator, constant, floats, options, setting

# An operand, and the size that it gets.
RESIZES = {
    "double": (floats(1, 32, 32, 64), [64, 64]),
    "classes": (floats(1, 33, 33, 21), [257, 257]),
    "mask": (floats(1, 128, 128, 1), [512, 512]),
    "photo": (floats(1, 720, 1280, 3), [224, 224]),
}
ANCHORS = 1917


def boxes(random: np.random.Generator) -> np.ndarray:
    corners = random.uniform(0, 40, (ANCHORS, 2))
    return np.concatenate([corners, corners + random.uniform(2, 10, (ANCHORS, 2))], 1).astype(np.float32)


def suppression(version: int, variant: str = "", sigma: float = 0) -> Operator:
    """Up to 100 boxes with scores above 0.3, which overlap by less than a half."""
    thresholds = [setting(value, np.float32) for value in [0.5, 0.3, sigma][: version - 2]]
    operands = [Operand(boxes), floats(ANCHORS, between=(0, 1)), setting(100), *thresholds]
    outputs = [np.int32, np.float32, np.int32] if version == 5 else [np.int32, np.int32]
    return Operator(f"NON_MAX_SUPPRESSION_V{version}", operands, variant=variant, outputs=outputs)


def post_process(variant: str, regular: bool) -> Operator:
    """The end of an SSD for COCO, where few scores are high."""
    table = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "num_classes": 90,
        "use_regular_nms": regular,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.6,
        **{"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0},
    }
    scores = Operand(lambda random: random.beta(0.1, 10, (1, ANCHORS, 91)).astype(np.float32))
    operands = [floats(1, ANCHORS, 4), scores, constant(floats(ANCHORS, 4, between=(0.1, 0.9)))]
    packed = bytes(flexbuffers.Dumps(table))
    return Operator("TFLite_Detection_PostProcess", operands, packed, variant, outputs=[np.float32] * 4)


OPERATORS = [
    *(
        Operator(name, [x, setting(size)], options(table, halfPixelCenters=True), variant, Int8.ONE_SCALE)
        for name, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for variant, (x, size) in RESIZES.items()
    ),
    Operator("RFFT2D", [floats(96, 1, 400), setting([1, 512])], variant="frames", then="COMPLEX_ABS"),
    Operator("RFFT2D", [floats(1000, 1, 64), setting([1, 64])], variant="short", then="IMAG"),
    Operator("RFFT2D", [floats(4, 128, 128), setting([128, 128])], variant="images", then="REAL"),
    suppression(4),
    suppression(5),
    suppression(5, "soft", sigma=0.5),
    post_process("", regular=False),
    post_process("regular", regular=True),
]
