"""What a model declares about its inputs and outputs, and the conversions that keep an array's meaning."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._errors import InputError

if TYPE_CHECKING:
    from ._native import _Declaration

# ONNX's name for each type, which NumPy knows too, except for the first two.
_TYPES = {
    "f32": "float",
    "bf16": "bfloat16",
    "f16": "float16",
    "f64": "double",
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Quantization:
    """What stored integers stand for: `real = scale * (stored - zero_point)`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    """The axis that the scales run along, unless there is only one."""

    def dequantize(self, stored: ArrayLike) -> NDArray[np.float32]:
        """The real numbers that stored integers stand for."""
        array = np.asarray(stored, np.int64)
        scales, zero_points = self._broadcast(array.ndim)
        return (array - zero_points).astype(np.float32) * scales

    def quantize(self, real: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
        """The nearest stored integers. Numbers beyond their range saturate."""
        array, limits = np.asarray(real, np.float32), np.iinfo(np.dtype(dtype).name)
        if np.isnan(array).any():
            raise InputError("NaN cannot be quantized")
        scales, zero_points = self._broadcast(array.ndim)
        return np.asarray(np.clip(np.rint(array / scales) + zero_points, limits.min, limits.max), dtype)

    def _broadcast(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points).reshape(shape)


@dataclass(frozen=True)
class Port:
    """An input or output. What the model leaves open is `None`."""

    name: str
    type: str | None
    """ONNX Runtime's name for the type, such as `tensor(float)`."""
    shape: list[int | str | None] | None
    """Each extent, or its name if the caller chooses it."""
    dtype: np.dtype[Any] | None
    """The type of its arrays, which is `float32` for `bfloat16`."""
    quantization: Quantization | None


def declared(declaration: "_Declaration") -> Port:
    name, element, shape, grid = declaration
    quantization = Quantization(tuple(grid[0]), tuple(grid[1]), grid[2]) if grid else None
    if element is None:
        return Port(name, None, shape, None, None)
    dtype = np.dtype(np.float32 if element in ("f32", "bf16") else _TYPES[element])
    return Port(name, f"tensor({_TYPES[element]})", shape, dtype, quantization)


def to_array(value: ArrayLike, name: str, port: Port | None) -> NDArray[Any]:
    """A value as a dense array of its input's type. It is not copied if it is one already."""
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    try:
        if array.dtype.kind not in "biuf":
            raise InputError(f"expected numbers, found {array.dtype}")
        if port and port.dtype is not None and array.dtype != port.dtype:
            array = _convert(array, port.dtype, port.quantization, is_literal=not hasattr(value, "dtype"))
    except InputError as error:
        raise InputError(f'input "{name}": {error}') from None
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _convert(
    array: NDArray[Any], dtype: np.dtype[Any], quantization: Quantization | None, *, is_literal: bool
) -> NDArray[Any]:
    is_float, wants_float = array.dtype.kind == "f", dtype.kind == "f"
    if is_float and quantization:
        return quantization.quantize(array, dtype)
    # An image of bytes that is given to a float model has almost always missed its scaling.
    if is_float != wants_float and array.size and not (is_literal and wants_float):
        raise InputError(f"expected {dtype}, found {array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    lost = np.isinf(converted) & np.isfinite(array) if wants_float else converted != array
    if lost.any():
        raise InputError(f"{array[lost][0]} does not fit in {dtype}")
    return converted
