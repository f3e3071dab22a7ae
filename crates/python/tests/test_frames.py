"""`FrameConverter`. How pixels are resized and converted is tested in `crates/media`."""

import ctypes
import mmap
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import described_samples
import inferrite
import numpy as np
import pytest
import samples
from inferrite import FrameConverter, InputError
from numpy.typing import NDArray

HEIGHT, WIDTH = 6, 8


def converter_for(
    element: int = samples.UINT8, shape: Any = (1, HEIGHT, WIDTH, 3), **settings: Any
) -> FrameConverter:
    return FrameConverter(inferrite.Engine(samples.echo(element, image=shape)), **settings)


def noise(*shape: int) -> NDArray[np.uint8]:
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def padded(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The frame with 4 more columns."""
    return np.concatenate([frame, np.zeros_like(frame[:, :4])], axis=1)


def frames_and_colours() -> dict[str, tuple[NDArray[np.uint8], NDArray[Any]]]:
    rgba = noise(HEIGHT, WIDTH, 4)
    rgb, y = rgba[..., :3].copy(), rgba[..., 3].copy()
    chroma = noise(HEIGHT // 2, WIDTH // 2, 2)
    u, v = (chroma - 128.0).repeat(2, 0).repeat(2, 1).transpose(2, 0, 1)
    from_yuv = 1.164 * (y.clip(16, 235)[..., None] - 16.0) + np.dstack(
        [1.596 * v, -0.392 * u - 0.813 * v, 2.017 * u]
    )
    luma, from_yuv = y.clip(16, 235), from_yuv.clip(0, 255)
    return {
        "rgb": (rgb, rgb),
        "BGR": (rgb, rgb[..., ::-1]),
        "rgba": (rgba, rgb),
        "bgra": (rgba, rgb[..., ::-1]),
        "gray": (y, np.dstack([y] * 3)),
        "nv12": (np.vstack([luma, chroma.reshape(-1, WIDTH)]), from_yuv),
        "nv21": (np.vstack([luma, chroma[..., ::-1].reshape(-1, WIDTH)]), from_yuv),
        "i420": (np.vstack([luma, chroma.transpose(2, 0, 1).reshape(-1, WIDTH)]), from_yuv),
        "yuyv": (np.dstack([luma, chroma.reshape(-1, WIDTH).repeat(2, 0)]), from_yuv),
    }


FRAMES = frames_and_colours()


@pytest.mark.parametrize("format", FRAMES)
def test_each_format_in_each_kind_of_memory(format: str) -> None:
    frame, expected = FRAMES[format]
    convert = converter_for().convert
    pixels, _ = convert(frame, format)
    assert np.abs(pixels[0].astype(float) - expected).max() <= (1 if expected.dtype == float else 0)

    size = {"width": WIDTH, "height": HEIGHT}
    mapped = mmap.mmap(-1, frame.size)
    mapped.write(frame.tobytes())
    for same in [padded(frame)[:, :WIDTH], np.asfortranarray(frame), frame[::-1].copy()[::-1]]:
        assert (convert(same, format)[0] == pixels).all()
    for flat in [frame.tobytes(), ctypes.create_string_buffer(frame.tobytes()), mapped, frame.reshape(1, -1)]:
        assert (convert(flat, format, **size)[0] == pixels).all()

    wider = padded(frame)
    if format == "i420":
        # As in V4L2 and Picamera2, each row of chroma has half the padding.
        halves = np.pad(frame[HEIGHT:].reshape(-1, WIDTH // 2), [(0, 0), (0, 2)])
        wider[HEIGHT:] = halves.reshape(-1, WIDTH + 4)
    assert (convert(wider, format, width=WIDTH)[0] == pixels).all()
    assert (convert(wider.tobytes(), format, stride=wider.strides[0], **size)[0] == pixels).all()


def test_planes_may_lie_apart() -> None:
    convert, (frame, _) = converter_for().convert, FRAMES["nv12"]
    y, uv = padded(frame)[:HEIGHT, :WIDTH], frame[HEIGHT:].reshape(HEIGHT // 2, -1, 2)
    expected, _ = convert(frame, "nv12")
    assert (convert((y, uv), "nv12")[0] == expected).all()
    assert (convert([y, uv[..., 0], uv[..., 1]], "i420")[0] == expected).all()


def test_the_matrix_and_the_range_of_yuv() -> None:
    frame = np.uint8([[[123, 91], [123, 175]]])
    pixels, _ = converter_for().convert(frame, "yuyv", yuv_matrix="bt709", yuv_range="full")
    assert np.abs(pixels - np.array([197, 108, 54])).max() <= 1


def test_scaling_comes_from_the_settings_and_then_from_the_metadata() -> None:
    engine, frame = inferrite.Engine(described_samples.detector()), np.uint8([[[20, 40, 60]]])

    def first_pixel(**settings: Any) -> Any:
        converter = pickle.loads(pickle.dumps(FrameConverter(engine, **settings)))
        return converter.convert(frame, "rgb")[0][0, 0, 0].tolist()

    assert first_pixel() == [5, 10, 15]
    assert first_pixel(normalize="pixels", bgr=True) == [60, 40, 20]
    assert first_pixel(mean=20, std=[1, 2, 8]) == [0, 10, 5]
    with pytest.raises(ValueError, match="give normalize"):
        first_pixel(use_metadata=False)


def test_damaged_metadata_can_be_ignored() -> None:
    engine = inferrite.Engine(samples.colours() + samples.DAMAGED_METADATA)
    with pytest.raises(inferrite.ModelError, match="names"):
        FrameConverter(engine, normalize="unit")
    assert FrameConverter(engine, normalize="unit", use_metadata=False).shape == (1, 3, 224, 224)


def test_a_size_from_the_file_keeps_to_the_limit_on_memory() -> None:
    stated = samples.properties({"author": "Ultralytics", "imgsz": "[8000, 8000]"})
    engine = inferrite.Engine(samples.echo(samples.FLOAT, image=[1, 3, "h", "w"]) + stated, max_memory=10**7)
    with pytest.raises(inferrite.LimitError, match="memory"):
        FrameConverter(engine)
    assert FrameConverter(engine, shape=(1, 3, 64, 64)).shape == (1, 3, 64, 64)


def test_a_region_is_letterboxed_and_boxes_map_back() -> None:
    engine = inferrite.Engine(samples.echo(samples.UINT8, size=[2], image=[1, 1, "height", "width"]))
    converter = FrameConverter(engine, resize="letterbox", bar_colour=(7, 7, 7), shape=(1, 1, 4, 2))
    pixels, placement = converter.convert(np.full((50, 100), 90, np.uint8), "grey", region=(60, 10, 20, 20))
    assert (converter.input, pixels.ravel().tolist()) == ("image", [7, 7, 90, 90, 90, 90, 7, 7])
    assert placement == inferrite.Placement((100, 50), (2, 4), (60, 10, 20, 20), (0, 1, 2, 2))
    assert placement.to_frame([0.5, 3]).tolist() == [65, 30]
    assert placement.to_frame([[0, 0.25, 1, 0.5]], fractions=True).tolist() == [[60, 10, 80, 20]]
    assert placement.to_frame(np.zeros((0, 4))).shape == (0, 4)


def test_memory_is_reused_only_once_nothing_refers_to_it() -> None:
    convert, frame = converter_for().convert, noise(HEIGHT, WIDTH, 3)
    kept = convert(frame, "rgb")[0][0]
    addresses, others = set(), []
    for _ in range(10):
        pixels, _ = convert(~frame, "rgb")
        addresses.add(pixels.ctypes.data)
        # This would take the memory if that had been freed.
        others.append(pixels.copy())
    assert len(addresses) == 2 and (kept == frame).all()


def test_a_slice_of_a_frame_is_not_copied() -> None:
    convert, frame = converter_for().convert, noise(600, 800, 3)[100:500, 200:700]
    tracemalloc.start()
    convert(frame, "bgr")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frame.size / 10


@pytest.mark.parametrize("element", [samples.FLOAT, samples.FLOAT16, samples.BFLOAT16])
def test_out_is_written(element: int) -> None:
    converter, frame = converter_for(element, normalize="pixels"), noise(HEIGHT, WIDTH, 3)
    batch = np.zeros((2, *converter.shape), converter.dtype)
    out = batch[1]
    assert converter.convert(frame, "rgb", out=out)[0] is out
    assert (batch[1] == frame).all() and not batch[0].any()


def test_threads_share_a_converter() -> None:
    convert = converter_for(shape=(1, 64, 64, 3)).convert
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda level: convert(np.full((99, 99), level, np.uint8), "grey")[0], range(40))
    assert [np.unique(pixels).tolist() for pixels in results] == [[level] for level in range(40)]


RGB = noise(HEIGHT, WIDTH, 3)


@pytest.mark.parametrize(
    ("frame", "format", "arguments", "message"),
    [
        (None, "bgr", {}, "not NoneType"),
        (RGB / 255, "rgb", {}, "not float64"),
        (RGB, "rgba", {}, r"\(height, width, 4\), not \(6, 8, 3\)"),
        (RGB[:0], "rgb", {}, r"not \(0, 8, 3\)"),
        (noise(7, 8), "nv12", {}, "cannot be 7"),
        (RGB, "rgb", {"width": 4, "height": 4}, "only for a flat buffer"),
        (RGB, "rgb", {"width": 9}, "8 columns"),
        (bytes(99), "rgb", {}, "needs its width and height"),
        (bytes(99), "rgb", {"width": 8, "height": 6}, "takes 144 bytes, but there are 99"),
        (bytes(40000), "rgb", {"width": 100, "height": 100}, "30000 bytes, but there are 40000.*stride"),
        (b"", "rgb", {"width": 8, "height": 6}, "but there are 0"),
        (bytes(99), "rgb", {"width": 8, "height": 2, "stride": 8}, "a row takes 24"),
        (bytes(99), "rgb", {"width": -8, "height": 2}, "width cannot be -8"),
        ((noise(6, 8), noise(3, 4)), "nv12", {}, "3 rows of 8 bytes"),
        ((noise(6, 8), noise(3, 4)), "i420", {}, "planes in I420 is 3, not 2"),
        (RGB, "rgb", {"region": (4, 0, 5, 1)}, "not within"),
        (RGB, "rgb", {"region": (-1, 0, 5, 1)}, "not within"),
        (RGB, "rgb", {"region": (0, 0, 2**70, 1)}, "not within"),
        (RGB, "rgb", {"region": (0.5, 0, 5, 1)}, "whole pixels"),
        (RGB, "rgb", {"region": np.array([1, 1, 5])}, "left, top, width and height"),
        (RGB, "rgb", {"out": np.zeros((1, 6, 8, 3), np.int8)}, "out must be uint8"),
        (RGB, "rgb", {"out": np.zeros((1, 6, 8, 6), np.uint8)[..., ::2]}, "contiguous"),
        (RGB, "rgb", {"out": np.frombuffer(bytes(144), np.uint8).reshape(1, 6, 8, 3)}, "writable"),
        (RGB, "rgb", {"out": RGB[None]}, "overlap"),
    ],
)
def test_wrong_frames_are_refused(frame: Any, format: str, arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        converter_for().convert(frame, format, **arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": "absent"}, "its inputs are"),
        ({"resize": "squash"}, "stretch, crop, letterbox"),
        ({"mean": 1}, "both mean and std"),
        ({"mean": 1, "std": 0}, "above 0"),
        ({"bar_colour": (0, 0, 256)}, "0 to 255"),
    ],
)
def test_wrong_settings_are_refused(settings: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        converter_for(samples.FLOAT, **settings)
