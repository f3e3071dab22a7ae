"""What a model declares about its inputs and outputs, and the conversions that keep an array's meaning."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._errors import InputError
from ._range import check_range

if TYPE_CHECKING:
    from ._native import DeclaredPort

# ONNX's name for each of Rust's types. NumPy reads these names the same way, except for the first two.
_ONNX_TYPE_NAMES = {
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
    """The axis with a scale and a zero point for each channel; `None` if the tensor has one of each."""

    def dequantize(self, stored: ArrayLike) -> NDArray[np.float32]:
        """The real numbers that stored integers stand for."""
        array = np.asarray(stored, np.int64)
        scales, zero_points = self._broadcast(array.ndim)
        return (array - zero_points).astype(np.float32) * scales

    def quantize(self, real: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
        """The nearest stored integers. Numbers beyond their range saturate."""
        array = np.asarray(real, np.float32)
        limits = np.iinfo(np.dtype(dtype).name)
        if np.isnan(array).any():
            raise InputError("NaN cannot be quantized")
        scales, zero_points = self._broadcast(array.ndim)
        return np.asarray(np.clip(np.rint(array / scales) + zero_points, limits.min, limits.max), dtype)

    def _broadcast(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The scales and the zero points, shaped to broadcast against an array of this rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points).reshape(shape)


@dataclass(frozen=True)
class Port:
    """An input or output. What the model leaves open is `None`."""

    name: str
    type: str | None
    """ONNX Runtime's name for the type, such as `tensor(float)`."""
    shape: list[int | str | None] | None
    """The size of each dimension. A dynamic one, such as the batch size, has its name or `None`."""
    dtype: np.dtype[Any] | None
    """The type of its arrays, which is `float32` for `bfloat16`."""
    quantization: Quantization | None


FlatArray = tuple[str, tuple[int, ...], NDArray[Any]]
"""An array in the form that the extension module reads without a copy.

That is NumPy's code for its type without the byte order, such as `f4`, its shape, and its elements: dense,
aligned, in the machine's byte order, and in one dimension.
"""


def to_port(declared: "DeclaredPort") -> Port:
    """The public form of what the extension module says about an input or output."""
    name, rust_type, shape = declared["name"], declared["dtype"], declared["shape"]
    if rust_type is None:
        return Port(name, type=None, shape=shape, dtype=None, quantization=None)
    onnx_type = _ONNX_TYPE_NAMES[rust_type]
    dtype = np.dtype(np.float32 if rust_type in ("f32", "bf16") else onnx_type)
    quantization = None
    if stated := declared["quantization"]:
        quantization = Quantization(tuple(stated["scales"]), tuple(stated["zero_points"]), stated["axis"])
    return Port(name, type=f"tensor({onnx_type})", shape=shape, dtype=dtype, quantization=quantization)


def to_flat_array(name: str, value: ArrayLike, port: Port | None) -> FlatArray:
    """A value as a dense array of the type of its input or state. It is not copied if it is one already.

    `port` is `None` for a name that the model does not have, which the extension module then reports.
    """
    array = np.asarray(value)
    if port is None or port.dtype is None or array.dtype != port.dtype:
        try:
            array = _to_numbers(array, port, is_literal=not hasattr(value, "dtype"))
        except InputError as error:
            raise InputError(f'input "{name}": {error}') from None
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = np.array(array, order="C")
    return array.dtype.str[1:], array.shape, array.ravel()


def _to_numbers(array: NDArray[Any], port: Port | None, *, is_literal: bool) -> NDArray[Any]:
    """The array in the machine's byte order, and of the port's type if it has one."""
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    # NumPy's kinds for booleans, signed and unsigned integers, and floats.
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers, found {array.dtype}")
    if port and port.dtype is not None and array.dtype != port.dtype:
        return _convert(array, port.dtype, port.quantization, is_literal=is_literal)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _convert(
    array: NDArray[Any], dtype: np.dtype[Any], quantization: Quantization | None, *, is_literal: bool
) -> NDArray[Any]:
    """The array as `dtype`, if that keeps its meaning. A literal is a Python number or list, with no type."""
    is_float = array.dtype.kind == "f"
    wants_float = dtype.kind == "f"
    if is_float and quantization:
        stored = quantization.quantize(array, dtype)
        check_range(array, dtype, *quantization._broadcast(array.ndim))
        return stored
    # An image of bytes that is given to a float model has almost always missed its scaling. But `[1, 2]` may
    # well mean floats, and an empty array means nothing.
    is_harmless = (is_literal and wants_float) or array.size == 0
    if is_float != wants_float and not is_harmless:
        raise InputError(f"expected {dtype}, found {array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    # A float may be rounded, but not overflow. An integer must be kept exactly.
    lost = np.isinf(converted) & np.isfinite(array) if wants_float else converted != array
    if lost.any():
        raise InputError(f"{array[lost][0]} does not fit in {dtype}")
    return converted
