"""Floats that lie outside a quantized input's range."""

from typing import Any

import numpy as np
import pytest
from inferrite import Engine, InputError
from numpy.typing import NDArray
from tflite_samples import File, table


def run(values: NDArray[Any], scales: list[float], zero_point: int) -> NDArray[Any]:
    """What a `uint8` input stores. With several scales, its channels are along the first axis."""
    file = File()
    quantization = table("QuantizationParameters", scale=scales, zeroPoint=[zero_point] * len(scales))
    x = file.tensor("x", values.shape, "uint8", quantization=quantization)
    file.ports({"x": x}, {"x": x})
    return Engine(file.finish(), backends="reference").run(None, {"x": values})[0]


def spread(least: float, greatest: float) -> NDArray[Any]:
    return np.linspace(least, greatest, 1000, dtype=np.float32)


def sparse(count: int, value: float) -> NDArray[Any]:
    """Zeros, but for `count` of a thousand."""
    return np.where(np.arange(1000) < count, value, 0)


@pytest.mark.parametrize("values", [spread(-1, 1), spread(-1.5, 1.5), sparse(10, 1e6), sparse(100, -5.0)])
def test_overshoot_and_outliers_are_clipped(values: NDArray[Any]) -> None:
    assert (run(values, [1 / 128], 128) == np.rint(values * 128 + 128).clip(0, 255)).all()


@pytest.mark.parametrize(
    ("zero_point", "values", "reason"),
    [
        (
            128,
            spread(0, 255).round(),
            '"x".* 0 to 255, but this quantized input holds -1 to 0.9922.*as uint8',
        ),
        (128, sparse(11, 200.5), "like pixels from 0 to 255"),
        (128, spread(-2.1, 2.6), "ImageNet"),
        (128, spread(-9000, 9000).round(), "16-bit samples"),
        (128, sparse(101, -5.5), "another model"),
        (128, sparse(11, np.inf), "0 to inf"),
        (0, spread(-1, 1), "50% of them would be clipped: they look scaled from -1 to 1"),
    ],
)
def test_another_scaling_is_named(zero_point: int, values: NDArray[Any], reason: str) -> None:
    with pytest.raises(InputError, match=reason):
        run(values, [1 / 128], zero_point)


def test_each_channel_has_its_own_range() -> None:
    values = np.array([[1.0], [200.0]])
    assert run(values, [0.01, 1], 0).tolist() == [[100], [200]]
    with pytest.raises(InputError, match="50% of them"):
        run(values[::-1], [0.01, 1], 0)
