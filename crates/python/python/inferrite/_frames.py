"""`FrameConverter`: from a camera's frame to a model's input, and from the input's pixels back."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._engine import Engine
from ._errors import InputError
from ._media import require_media
from ._planes import describe


class Region(NamedTuple):
    """A rectangle of whole pixels."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Placement:
    """Where a frame's pixels lie in an input. Sizes are a width and a height."""

    frame_size: tuple[int, int]
    input_size: tuple[int, int]
    source: Region
    """The part of the frame that the input shows."""
    target: Region
    """The part of the input that shows it. The rest is a letterbox's bars."""

    def to_frame(self, coordinates: ArrayLike, *, fractions: bool = False) -> NDArray[np.float64]:
        """From the input's pixels to the whole frame's. A point in a bar falls outside `source`.

        Args:
            coordinates: Any array with x and y in turn along its last axis: points, or boxes as left, top,
                right and bottom.
            fractions: Whether they count from 0 to 1 across the input, and not in its pixels.
        """
        array = np.asarray(coordinates, np.float64)
        if array.ndim == 0 or array.shape[-1] % 2:
            raise ValueError(f"the last axis must have pairs of x and y, but the shape is {array.shape}")
        points = array.reshape(-1, 2) * (self.input_size if fractions else 1)
        source, target = np.array(self.source), np.array(self.target)
        return ((points - target[:2]) * source[2:] / target[2:] + source[:2]).reshape(array.shape)


class FrameConverter:
    """Crops or letterboxes, resizes, normalizes and quantizes frames for one of an engine's inputs.

    A setting that is `None` comes from the model's metadata, or else has its default. Any number of threads
    may use a converter at once.

    Args:
        engine: The model's engine.
        input: The input's name. It may be left out if only one is shaped like a picture.
        resize: How a frame gets the input's proportions. The default is `"stretch"`.
        filter: `"bilinear"`, the default, is OpenCV's `INTER_LINEAR`. `"antialiased"` is Pillow's `BILINEAR`,
            and is slower.
        bar_colour: The red, green and blue of a letterbox's bars. The default is black.
        normalize: How pixels are scaled: `"signed"` is -1 to 1, `"unit"` 0 to 1, and `"pixels"` 0 to 255. By
            default, `uint8` gets the pixels as they are, and `int8` gets them minus 128. Floats have
            no default.
        mean: With `std`, in place of `normalize`: `(pixel - mean) / std`. Each is one number, or one for each
            of the model's channels. They count out of 255 if any is above 1, and otherwise out of 1.
        std: The standard deviation.
        bgr: Whether the model takes blue first, whatever the frame's order is. By default it takes red first.
        layout: Where the input has its channels, if its shape could be read both ways.
        shape: The input's whole shape, if it is dynamic. The default is the size that the file suggests, or
            else 224 by 224.
        use_metadata: Whether the metadata is read at all.
    """

    def __init__(
        self,
        engine: Engine,
        input: str | None = None,
        *,
        resize: Literal["stretch", "crop", "letterbox"] | None = None,
        filter: Literal["bilinear", "antialiased"] | None = None,
        bar_colour: tuple[int, int, int] | None = None,
        normalize: Literal["imagenet", "signed", "unit", "pixels", "clip"] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        layout: Literal["nhwc", "nchw"] | None = None,
        shape: Sequence[int] | None = None,
        use_metadata: bool = True,
    ) -> None:
        require_media()
        if (mean is None) != (std is None) or (mean is not None and normalize is not None):
            raise ValueError("give either normalize, or both mean and std")
        if bar_colour is not None and (len(bar_colour) != 3 or not all(0 <= it <= 255 for it in bar_colour)):
            raise ValueError(f"bar_colour is red, green and blue from 0 to 255, not {bar_colour}")
        if shape is not None and min(shape, default=0) <= 0:
            raise ValueError(f"the shape cannot be {shape}")
        # These are arguments of this method too, so that unpickling can call it with them.
        self._settings: dict[str, Any] = {
            "resize": resize,
            "filter": filter,
            "bar_colour": None if bar_colour is None else tuple(bar_colour),
            "normalize": normalize,
            "mean": None if mean is None else np.ravel(mean).tolist(),
            "std": None if std is None else np.ravel(std).tolist(),
            "bgr": bgr,
            "layout": layout,
            "shape": None if shape is None else tuple(shape),
            "use_metadata": use_metadata,
        }
        model, ports = engine._signature_model(), {port.name: port for port in engine.get_inputs()}
        if input is None:
            candidates = [name for name in ports if len(ports) == 1 or _native.takes_picture(model, name)]
            if len(candidates) != 1:
                raise ValueError(f"name the input that takes the frames, which is one of {[*ports]}")
            [input] = candidates
        if input not in ports:
            raise ValueError(f"the model has no input {input!r}; its inputs are {[*ports]}")
        self._engine, self._port = engine, ports[input]
        self._native = _native.FrameConverter(model, input, self._settings)
        self._shape = tuple(self._native.shape)

    def convert(
        self,
        frame: Any,
        format: str,
        *,
        width: int | None = None,
        height: int | None = None,
        stride: int | None = None,
        region: tuple[int, int, int, int] | None = None,
        yuv_matrix: Literal["bt601", "bt709"] = "bt601",
        yuv_range: Literal["limited", "full"] = "limited",
        out: NDArray[Any] | None = None,
    ) -> tuple[NDArray[Any], Placement]:
        """Gives the input's array for a frame, and where the frame lies in it.

        No later call changes the array. Once its last reference has gone, its memory serves another frame.
        Other Python threads go on meanwhile, and must neither write to the frame nor use `out`.

        Args:
            frame: An array of `uint8`: `(height, width, channels)`, `(height, width)` for grey, or
                `(height * 3 / 2, width)` for NV12, NV21 and I420. Or a tuple with an array for each plane of
                those three. Or a flat buffer, such as `bytes` or an `mmap`.
            format: The order of its bytes: `"rgb"`, `"bgr"`, `"rgba"`, `"bgra"`, `"grey"`, `"nv12"`,
                `"nv21"`, `"i420"` or `"yuyv"`.
            width: The pixels in a row of a flat buffer, or of an array whose last columns are padding.
            height: The height of a frame in a flat buffer.
            stride: The bytes from the start of one row of a flat buffer to the next, if rows are padded.
                Without it, a buffer that is much longer than the frame is refused.
            region: The left, top, width and height of the part of the frame to use, as integers.
            yuv_matrix: The weights that YUV was made with. Most HD video has `"bt709"`.
            yuv_range: Whether Y goes from 16 to 235, or from 0 to 255 as in JPEG and on Android.
            out: A C-contiguous array of this converter's `shape` and `dtype`, to write to and return.
        """
        described = describe(frame, format, width, height, stride)
        region = None if region is None else _to_region(region)
        if out is not None and not isinstance(out, np.ndarray):
            raise TypeError(f"out is a NumPy array, not {type(out).__name__}")
        if out is not None and (out.shape != self._shape or out.dtype != self.dtype):
            raise InputError(f"out must be {self.dtype} of {self._shape}, not {out.dtype} of {out.shape}")
        # NumPy has no `bfloat16`, so the `float32` that stands in for it is a copy.
        destination = None if self._port.type == "tensor(bfloat16)" else out
        array, placed = self._native.convert(described, region, yuv_matrix, yuv_range, destination)
        if out is not None and array is not out:
            out[...], array = array, out
        frame_size, input_size, source, target = placed
        return array, Placement(frame_size, input_size, Region(*source), Region(*target))

    @property
    def input(self) -> str:
        """The name of the input, for `Engine.run`."""
        return self._port.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that a frame becomes."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of that array."""
        return np.dtype(self._port.dtype)

    def __repr__(self) -> str:
        return f"<inferrite.FrameConverter for {self.input!r}: {self._native.steps}>"

    def __reduce__(self) -> tuple[Callable[..., "FrameConverter"], tuple[Engine, str]]:
        """Pickles the settings and the engine."""
        return partial(FrameConverter, **self._settings), (self._engine, self.input)


def _to_region(given: Sequence[int]) -> Region:
    if len(given) != 4 or not all(isinstance(number, int | np.integer) for number in given):
        raise InputError(
            f"a region is a left, top, width and height in whole pixels, as integers, not {given}"
        )
    region = Region(*given)
    if min(region) < 0 or max(region) > sys.maxsize:
        raise InputError(f"{region} is not within the frame")
    return region
