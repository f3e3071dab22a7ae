"""From the arrays and buffers that cameras' libraries give to a frame's size and planes, without a copy."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError

Bytes = NDArray[np.uint8]

# For each format with one plane, the last axis of its arrays. The others have their chroma below their Y.
_CHANNELS = {"RGB": 3, "BGR": 3, "RGBA": 4, "BGRA": 4, "YUYV": 2, "grey": 1}


class DescribedFrame(NamedTuple):
    """A frame in the form that the extension module reads."""

    format: str
    width: int
    height: int
    planes: list[Bytes]
    """Rows of bytes: each of the format's planes, or one array that holds them all."""
    stride: int | None = None
    """For one array, in place of its own stride. 0 means rows without padding."""


def describe(
    frame: Any, format: str, width: int | None, height: int | None, stride: int | None
) -> DescribedFrame:
    """The arguments are those of `FrameConverter.convert`."""
    format = _native.pixel_format(format)
    for name, size in (("width", width), ("height", height), ("stride", stride)):
        if size is not None and not 0 < operator.index(size) <= sys.maxsize:
            raise InputError(f"a frame's {name} cannot be {size}")

    if isinstance(frame, list | tuple):
        found = _of_planes([_to_bytes(plane) for plane in frame], format)
    else:
        array = _to_bytes(frame)
        # OpenCV gives a frame that it has not converted as one long row.
        if array.ndim == 1 or (array.shape == (1, array.size) and height not in (None, 1)):
            if width is None or height is None:
                raise InputError("a frame in a flat buffer needs its width and height")
            return DescribedFrame(format, width, height, [_rows(array.reshape(1, -1))], stride or 0)
        found = _of_array(array, format)

    if height not in (None, found.height) or stride not in (None, found.planes[0].strides[0]):
        raise InputError(
            f"the frame has {found.height} rows of {found.planes[0].strides[0]} bytes: "
            "height and stride are only for a flat buffer"
        )
    if width is None:
        return found
    if width > found.width:
        raise InputError(f"the frame's width cannot be {width}: its array has {found.width} columns")
    return found._replace(width=width)


def _of_array(array: Bytes, format: str) -> DescribedFrame:
    channels = _CHANNELS.get(format, 1)
    if array.ndim < 2 or (array.shape[2:] or (1,)) != (channels,) or array.size == 0:
        rows = "height" if format in _CHANNELS else "height * 3 / 2"
        expected = f"({rows}, width, {channels})" if channels > 1 else f"({rows}, width)"
        raise InputError(f"a frame in {format} has the shape {expected}, not {array.shape}")
    height, width = array.shape[:2]
    if format not in _CHANNELS:
        if height % 3 == 1:
            raise InputError(f"a frame in {format} has height * 3 / 2 rows, which cannot be {height}")
        height = height * 2 // 3
    if format == "I420":
        # A row of this array holds two of chroma. With gaps between its rows, those have no one stride.
        array = np.ascontiguousarray(array)
    return DescribedFrame(format, width, height, [_rows(array)])


def _of_planes(planes: Sequence[Bytes], format: str) -> DescribedFrame:
    shapes = [plane.shape for plane in planes]
    if format in _CHANNELS or len(planes) < 2 or planes[0].ndim != 2 or any(it.ndim < 2 for it in planes):
        raise InputError(f"planes are the arrays of rows of NV12, NV21 or I420, not {shapes} of {format}")
    height, width = shapes[0]
    rows = [_rows(plane) for plane in planes]
    chroma = ((height + 1) // 2, (width + 1) // 2 * (1 if format == "I420" else 2))
    if any(plane.shape != chroma for plane in rows[1:]):
        raise InputError(
            f"each plane of chroma must be {chroma[0]} rows of {chroma[1]} bytes, not {shapes[1:]}"
        )
    return DescribedFrame(format, width, height, rows)


def _to_bytes(frame: Any) -> Bytes:
    # NumPy would take `bytes` for one string.
    array = np.asarray(memoryview(frame) if isinstance(frame, bytes) else frame)
    # A buffer of C's `char`, as ctypes makes.
    if array.dtype == "S1":
        return array.view(np.uint8)
    if array.dtype != np.uint8:
        found = type(frame).__name__ if array.dtype == object else array.dtype
        raise InputError(f"a frame is an array or a buffer of uint8, not {found}")
    return array


def _rows(array: Bytes) -> Bytes:
    """The array in two dimensions. It is copied only if a row has gaps, or rows overlap or run upwards."""
    rows = array.reshape(len(array), array.size // max(len(array), 1))
    stride, step = rows.strides
    return rows if step == 1 and stride >= rows.shape[1] else np.ascontiguousarray(rows)
