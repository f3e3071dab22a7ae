"""Times camera frames on their way to a model's input, beside OpenCV's cvtColor and resize on one thread."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

TO_RGB = {
    "NV12": cv2.COLOR_YUV2RGB_NV12,
    "NV21": cv2.COLOR_YUV2RGB_NV21,
    "I420": cv2.COLOR_YUV2RGB_I420,
    "YUYV": cv2.COLOR_YUV2RGB_YUYV,
    "BGR": cv2.COLOR_BGR2RGB,
    "RGBA": cv2.COLOR_RGBA2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
    "RGB": None,
}
BYTES_PER_PIXEL = {"YUYV": 2, "BGR": 3, "RGB": 3, "RGBA": 4, "grey": 1}
FULL_HD = (1920, 1080)


class Case(NamedTuple):
    format: str
    size: tuple[int, int] = FULL_HD
    new_size: tuple[int, int] = (300, 300)
    filter: str = "bilinear"


CASES = [
    *(Case(name) for name in TO_RGB),
    Case("NV12", new_size=(640, 360)),
    Case("NV12", size=(3840, 2160)),
    Case("YUYV", size=(640, 480), new_size=(224, 224)),
    Case("NV12", size=(320, 240), new_size=(513, 513)),
    Case("NV12", filter="antialiased"),
    Case("RGB", filter="antialiased"),
]


def build() -> Path:
    command = "cargo build --release -p inferrite-media --no-default-features --bench frames"
    arguments = [*command.split(), "--message-format=json-render-diagnostics"]
    messages = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


def frames(case: Case) -> list[np.ndarray]:
    """Noise, which is mostly beyond the range of RGB; the extremes of each sample; and smooth shades."""
    width, height = case.size
    depth = BYTES_PER_PIXEL.get(case.format)
    shape = (height, width, depth) if depth else (height * 3 // 2, width, 1)
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, shape, np.uint8)
    extremes = random.choice(np.array([0, 16, 128, 235, 240, 255], np.uint8), shape)
    return [noise, extremes, cv2.resize(noise[:24, :32], shape[1::-1]).reshape(shape)]


def ours(program: Path, case: Case, frame: np.ndarray, runs: int) -> tuple[float, np.ndarray]:
    """The median milliseconds, and the pixels."""
    arguments = map(str, [program, case.format, *case.size, *case.new_size, case.filter, runs])
    output = subprocess.run(list(arguments), input=frame.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    milliseconds, pixels = output.split(b"\n", 1)
    return float(milliseconds), np.frombuffer(pixels, np.uint8).reshape(*case.new_size[::-1], 3)


def theirs(case: Case, frame: np.ndarray) -> Callable[[], np.ndarray]:
    """OpenCV's steps, into buffers that are kept. It has no antialiased filter, so that one is Pillow's."""
    code = TO_RGB[case.format]
    rgb = np.empty((*case.size[::-1], 3), np.uint8)
    resized = np.empty((*case.new_size[::-1], 3), np.uint8)

    def convert() -> np.ndarray:
        source = frame if code is None else cv2.cvtColor(frame, code, rgb)
        if case.filter == "antialiased":
            return np.asarray(Image.fromarray(source).resize(case.new_size, Image.Resampling.BILINEAR))
        return cv2.resize(source, case.new_size, resized, interpolation=cv2.INTER_LINEAR)

    return convert


def median_ms(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser("cargo xtask bench-frames", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each side's best one counts (default: 5)")
    parser.add_argument("--runs", type=int, default=50, help="in each round (default: 50)")
    parser.add_argument("--program", type=Path, help="a build of crates/media/benches/frames.rs to use")
    args = parser.parse_args()
    program = args.program or build()
    cv2.setNumThreads(1)

    print(f"OpenCV {cv2.__version__}, and Pillow {Image.__version__} for the antialiased filter\n")
    print("| Frame | Input | Filter | Inferrite, ms | OpenCV, ms | Ratio | Greatest difference |")
    print("|---|---|---|--:|--:|--:|--:|")
    for case in CASES:
        samples = frames(case)
        differences = (ours(program, case, one, 1)[1].astype(int) - theirs(case, one)() for one in samples)
        difference = max(np.abs(each).max() for each in differences)
        # The sides take turns, so that a busy spell of the machine slows both.
        rounds = [
            (ours(program, case, samples[0], args.runs)[0], median_ms(theirs(case, samples[0]), args.runs))
            for _ in range(args.rounds)
        ]
        our_ms, their_ms = np.min(rounds, axis=0)
        size, new_size = (f"{width}x{height}" for width, height in (case.size, case.new_size))
        times = f"{our_ms:.2f} | {their_ms:.2f} | {their_ms / our_ms:.2f}x"
        print(f"| {size} {case.format} | {new_size} | {case.filter} | {times} | {difference} |", flush=True)


if __name__ == "__main__":
    main()
