"""Refuses floats that a quantized input would mostly clip, by the rule of the command's `inputs/range.rs`.

An input's range comes from calibration, so some values of ordinary data lie a little beyond it. Data that was
scaled for another model lies far beyond it, and clipping that gives a confident, wrong answer.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError


class _Tolerance(NamedTuple):
    """Values are refused if more than `share` of them lie beyond the range by over `distance` widths."""

    distance: float
    share: float


_USUAL = _Tolerance(distance=0.25, share=0.1)
# For data such as a digit on a black ground.
_SPARSE = _Tolerance(distance=4, share=0.01)


def check_range(
    values: NDArray[Any], dtype: np.dtype[Any], scales: NDArray[np.float32], zero_points: NDArray[np.int64]
) -> None:
    """`dtype` is the stored type. The scales and the zero points broadcast against the values."""
    if values.size == 0:
        return
    stored = np.iinfo(dtype.name)
    low, high = (stored.min - zero_points) * scales, (stored.max - zero_points) * scales
    width = high - low
    least, greatest = float(values.min()), float(values.max())
    # Ordinary data passes on its extremes alone.
    if (np.maximum(low - least, greatest - high) <= _USUAL.distance * width).all():
        return
    distances = np.maximum(low - values, values - high) / width
    if any(np.mean(distances > tolerance.distance) > tolerance.share for tolerance in (_USUAL, _SPARSE)):
        raise InputError(
            f"the values run from {least:.4g} to {greatest:.4g}, but this quantized input holds "
            f"{low.min():.4g} to {high.max():.4g}, so {np.mean(distances > 0):.0%} of them would be clipped: "
            + _likely_cause(least, greatest, dtype, are_whole=bool((values == np.trunc(values)).all()))
        )


def _likely_cause(least: float, greatest: float, dtype: np.dtype[Any], *, are_whole: bool) -> str:
    def within(low: float, high: float) -> bool:
        return low <= least and greatest <= high

    stored = np.iinfo(dtype.name)
    may_be_stored = are_whole and within(stored.min, stored.max)
    looks = {
        "scaled from 0 to 1": within(0, 1),
        "scaled from -1 to 1": within(-1, 1),
        "normalized with ImageNet's mean and deviation": least < 0 and not are_whole and within(-2.2, 2.7),
        "like pixels from 0 to 255, or stored values, given as floats": within(0, 255) and may_be_stored,
        "like pixels from 0 to 255": within(0, 255),
        "like stored values given as floats": may_be_stored,
        "like 16-bit samples": are_whole and within(-(2**15), 2**15 - 1),
    }
    causes = (f"they look {look}" for look, applies in looks.items() if applies)
    cause = next(causes, "they were probably scaled for another model")
    alternative = f", or give them as {dtype} integers, which are taken as stored" if may_be_stored else ""
    return f"{cause}. Scale them as the model expects{alternative}"
