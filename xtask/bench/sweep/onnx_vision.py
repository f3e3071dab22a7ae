"""ONNX's operators that resample images, pick detections and transform signals."""

from typing import Any

import numpy as np

from .onnx_graph import IMAGE, PHOTO, Drawn, case, flags, indices, noise, uint8, uniform, weights

MAPS = noise(*IMAGE)
FRAME = (1, 3, 480, 640)
GRID = uniform(-1, 1, 1, 56, 56, 2)
# A tensor, its new shape, and the attributes.
RESIZES: dict[str, tuple[Drawn, tuple[int, ...], dict[str, Any]]] = {
    "nearest": (MAPS, (1, 64, 112, 112), {"mode": "nearest"}),
    "nearest-u8": (uint8(*FRAME), PHOTO, {"mode": "nearest"}),
    "linear": (MAPS, (1, 64, 112, 112), {"mode": "linear"}),
    "linear-corners": (
        MAPS,
        (1, 64, 97, 97),
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ),
    "linear-photo": (noise(*FRAME), PHOTO, {"mode": "linear"}),
    "linear-u8": (uint8(*FRAME), PHOTO, {"mode": "linear"}),
    "linear-pixels-u8": (uint8(1, 480, 640, 3), (1, 320, 320, 3), {"mode": "linear"}),
    "linear-antialias": (noise(*FRAME), PHOTO, {"mode": "linear", "antialias": 1}),
    "linear-signal": (noise(1, 9, 1, 400), (1, 9, 1, 24000), {"mode": "linear"}),
    "linear-3d": (noise(1, 8, 16, 16, 16), (1, 8, 32, 32, 32), {"mode": "linear"}),
    "cubic": (noise(1, 3, 160, 160), PHOTO, {"mode": "cubic"}),
    "cubic-antialias": (noise(*FRAME), PHOTO, {"mode": "cubic", "antialias": 1}),
}


def boxes(*shape: int) -> Drawn:
    def draw(rng: np.random.Generator) -> np.ndarray:
        corners = rng.uniform(0, 40, (*shape, 2))
        return np.concatenate([corners, corners + rng.uniform(2, 10, corners.shape)], -1, dtype=np.float32)

    return Drawn(draw)


CASES = [
    *(
        case(f"resize-{name}", "Resize", x, None, None, shape, steps=1, **attributes)
        for name, (x, shape, attributes) in RESIZES.items()
    ),
    case("upsample", "Upsample", MAPS, [1.0, 1.0, 2.0, 2.0], version=9),
    *(
        case(f"grid-sample-{mode}", "GridSample", MAPS, GRID, mode=mode)
        for mode in ["linear", "nearest", "cubic"]
    ),
    case(
        "grid-sample-photo",
        "GridSample",
        noise(*PHOTO),
        uniform(-1, 1, 1, 256, 256, 2),
        padding_mode="border",
    ),
    case("grid-sample-3d", "GridSample", noise(1, 8, 16, 32, 32), uniform(-1, 1, 1, 16, 32, 32, 3)),
    case("microsoft-grid-sample", "com.microsoft.GridSample", MAPS, GRID),
    case("affine-grid", "AffineGrid", noise(4, 2, 3), [4, 3, 128, 128]),
    *(
        case(
            f"roi-align-{mode}",
            "RoiAlign",
            MAPS,
            boxes(100),
            [0] * 100,
            mode=mode,
            output_height=7,
            output_width=7,
            version=21,
        )
        for mode in ["avg", "max"]
    ),
    case("deform-conv", "DeformConv", noise(1, 64, 28, 28), weights(64, 64, 3, 3), noise(1, 18, 26, 26)),
    case("non-max-suppression", "NonMaxSuppression", boxes(1, 8400), noise(1, 80, 8400), [100], [0.5], [3.0]),
    case("non-max-suppression-all", "NonMaxSuppression", boxes(1, 2000), noise(1, 1, 2000), [2000], [0.5]),
    case(
        "non-max-suppression-unlimited",
        "NonMaxSuppression",
        boxes(1, 8400),
        noise(1, 80, 8400),
        [1 << 62],
        [0.5],
        [3.0],
    ),
    case("non-zero", "NonZero", flags(512, 512, share=0.1)),
    case("non-zero-f32", "NonZero", noise(100000)),
    case("unique", "Unique", indices(1000, 20000), outputs=4),
    case("det", "Det", noise(2000, 3, 3)),
    case("det-large", "Det", noise(4, 32, 32), tolerance=1e-3),
    case("dft-real", "DFT", noise(96, 512, 1), onesided=1),
    case("dft-inverse", "DFT", noise(96, 512, 2), inverse=1),
    case("dft-400", "DFT", noise(32, 400, 1), onesided=1, tolerance=1e-3),
    case("stft", "STFT", noise(1, 16000, 1), 160, weights(512)),
]
