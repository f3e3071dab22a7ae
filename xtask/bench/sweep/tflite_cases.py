"""The sweep's TFLite cases."""

from . import tflite_elementwise, tflite_images, tflite_movement, tflite_products, tflite_reductions
from .case import Case

TOPICS = [tflite_elementwise, tflite_reductions, tflite_movement, tflite_products, tflite_images]
CASES: list[Case] = [case for topic in TOPICS for operator in topic.OPERATORS for case in operator.cases()]
# Why an operator has no case, and the operators of which that is true.
UNTIMED: dict[str, list[str]] = {
    "Its result is known before a run": ["BROADCAST_ARGS", "DENSIFY", "RANK", "SHAPE"],
    "Its time is that of the operators in its subgraphs": ["CALL_ONCE", "IF", "STABLEHLO_COMPOSITE", "WHILE"],
    "It only names a state, which other operators compute": [
        "ASSIGN_VARIABLE",
        "READ_VARIABLE",
        "VAR_HANDLE",
    ],
    "LiteRT has no kernel for it: MediaPipe supplies one": ["Convolution2DTransposeBias"],
}
