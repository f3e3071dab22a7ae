"""One subgraph of an `Interpreter`: its signature in the engine, and the arrays of its inputs and outputs.

LiteRT's calls go through these states, and so do the methods here:

    made --allocate--> ready --invoke--> ready
                       ready --resize to another shape--> not ready --allocate--> ready

The engine reads and writes the arrays in place. Tensors are known by their index in the file.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._details import NUMERIC_TYPES, details
from ._errors import Error
from ._per_process import PerProcess

if TYPE_CHECKING:
    from ._native import SubgraphEntry, TensorEntry

_USE_THE_DELEGATE = "use LiteRT's interpreter, with the delegate at inferrite.delegate_path()"

# What a shape signature has for a dimension that may have any size.
_ANY_SIZE = -1


class Subgraph:
    """`inputs` and `outputs` are in the order of the engine's, which `make_engine` gives."""

    def __init__(
        self,
        contents: _native.Contents,
        entry: "SubgraphEntry",
        index: int,
        inputs: list[int],
        outputs: list[int],
        make_engine: Callable[[], _native.Engine],
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.tensor_count = entry["tensor_count"]
        self._has_run = False
        self._contents = contents
        self._index = index
        self._has_variable_tensors = entry["has_variable_tensors"]
        self._engine = PerProcess(make_engine).get
        self._is_ready = False
        self._shapes = {tensor: tuple(self._entry(tensor)["shape"]) for tensor in inputs + outputs}
        # The memory of the tensors that have any, as NumPy sees it and as the engine does.
        self._arrays: dict[int, NDArray[Any]] = {}
        self._input_memory: list[_native.OwnedArray] = []
        # `None` if only a run can tell the shape of some output.
        self._output_memory: list[_native.OwnedArray] | None = None

    def details(self, index: int) -> dict[str, Any]:
        tensor = self._entry(index)
        return details(tensor, index, self._shapes.get(index, tensor["shape"]))

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if index in self.inputs and shape == self._shapes[index]:
            return
        try:
            tensor = self._entry(index)
        except ValueError as error:
            raise RuntimeError(str(error)) from None
        refusal = f"cannot resize {_label(tensor, index)} to {list(shape)}"
        if tensor["is_constant"] or tensor["is_variable"]:
            raise RuntimeError(f"{refusal}: the model fixes the shapes of its weights and its state")
        if any(size < 0 for size in shape):
            raise RuntimeError(f"{refusal}: a size is negative")
        declared = tensor["shape_signature"] or list(self._shapes.get(index, tensor["shape"]))
        if strict and not _fits(shape, declared):
            raise RuntimeError(f"{refusal}: strict resizing changes only what is -1 in {declared}")
        # Programs resize outputs too. That has no lasting effect, since their shapes follow from the inputs'.
        if index in self._shapes and shape != self._shapes[index]:
            self._shapes[index] = shape
            self._arrays.pop(index, None)
            self._is_ready = False

    def allocate(self) -> None:
        """Plans for the present shapes of the inputs. An input that has kept its shape keeps its contents."""
        if self._is_ready:
            return
        try:
            engine = self._engine()
            memory = [self._memory_of_input(position) for position in range(len(self.inputs))]
            outputs = engine.allocate_outputs(memory)
        except (Error, ValueError) as error:
            raise RuntimeError(f"cannot allocate the tensors: {error}") from error
        arrays = {index: self._as_array(index, one) for index, one in zip(self.inputs, memory, strict=True)}
        self.reset_variable_tensors()
        self._arrays = arrays
        self._input_memory = memory
        self._expose_outputs(outputs)
        fixed = [output for output in outputs if output is not None]
        self._output_memory = fixed if len(fixed) == len(outputs) else None
        self._is_ready = True

    def invoke(self) -> None:
        if not self._is_ready:
            raise RuntimeError("the model is not ready: call allocate_tensors() first, and after resizing")
        try:
            if self._output_memory is None:
                self._expose_outputs(self._engine().run_ordered(self._input_memory))
            else:
                self._engine().run_into(self._input_memory, self._output_memory)
        except Error as error:
            raise RuntimeError(str(error)) from error
        self._has_run = True

    def reset_variable_tensors(self) -> None:
        """Resets the state of recurrent operators. As in LiteRT, resource variables keep their values."""
        if self._has_variable_tensors and self._has_run:
            self._engine().reset_variable_tensors()

    def array(self, index: int) -> NDArray[Any]:
        """The memory of an input or output, or a read-only copy of a constant."""
        array = self._arrays.get(operator.index(index))
        return self._constant(index) if array is None else array

    def set(self, index: int, value: ArrayLike) -> None:
        array = self.array(index)
        given = np.asarray(value)
        if not array.flags.writeable:
            problem = "it is a constant"
        # Either byte order will do.
        elif given.dtype != array.dtype and given.dtype.newbyteorder() != array.dtype:
            problem = f"expected the type {array.dtype}, found {given.dtype}"
        elif given.shape != array.shape:
            problem = f"expected the shape {list(array.shape)}, found {list(given.shape)}"
        else:
            array[...] = given
            return
        raise ValueError(f"cannot set {_label(self._entry(index), index)}: {problem}")

    def _entry(self, index: int) -> "TensorEntry":
        if not 0 <= index < self.tensor_count:
            raise ValueError(f"there is no tensor {index}: the subgraph has {self.tensor_count}")
        return self._contents.tensor(self._index, index)

    def _dtype(self, index: int) -> np.dtype[Any]:
        tensor = self._entry(index)
        if tensor["element"] not in NUMERIC_TYPES:
            problem = f"{_label(tensor, index)} is {tensor['element']}, which inferrite.Interpreter lacks"
            raise RuntimeError(f"{problem}: {_USE_THE_DELEGATE}")
        return np.dtype(NUMERIC_TYPES[tensor["element"]])

    def _memory_of_input(self, position: int) -> _native.OwnedArray:
        index = self.inputs[position]
        if index in self._arrays:
            return self._input_memory[position]
        dtype, shape = self._dtype(index), self._shapes[index]
        # To the engine, a complex number is two floats along a last axis.
        if dtype.kind == "c":
            dtype, shape = np.finfo(dtype).dtype, (*shape, 2)
        return _native.OwnedArray.zeros(dtype.str[1:], shape)

    def _as_array(self, index: int, memory: _native.OwnedArray) -> NDArray[Any]:
        dtype = self._dtype(index)
        array = memory.to_numpy()
        return array.view(dtype)[..., 0] if dtype.kind == "c" else array

    def _expose_outputs(self, memory: Sequence[_native.OwnedArray | None]) -> None:
        for index, one in zip(self.outputs, memory, strict=True):
            # An output that is also an input has that one's array.
            if one is not None and index not in self.inputs:
                self._arrays[index] = self._as_array(index, one)
                self._shapes[index] = self._arrays[index].shape

    def _constant(self, index: int) -> NDArray[Any]:
        """The contents of a tensor that has no array, or else an error that says why it has none."""
        tensor = self._entry(index)
        label = _label(tensor, index)
        if not tensor["is_constant"]:
            if index not in self._shapes:
                raise ValueError(f"{label} is no input, output or constant, and the engine keeps no others")
            first = "invoke()" if self._is_ready else "allocate_tensors()"
            raise ValueError(f"{label} has no memory yet: call {first} first")
        is_plain = tensor["element"] in NUMERIC_TYPES and tensor["element"] in np.sctypeDict
        if tensor["sparsity"] or not is_plain:
            raise ValueError(f"{label} is sparse, packed or not numeric, so it cannot be read as an array")
        data = self._contents.data(self._index, index)
        return np.frombuffer(data, tensor["element"]).reshape(tensor["shape"])


def _fits(shape: Sequence[int], signature: Sequence[int]) -> bool:
    pairs = zip(shape, signature, strict=False)
    return len(shape) == len(signature) and all(declared in (size, _ANY_SIZE) for size, declared in pairs)


def _label(tensor: "TensorEntry", index: int) -> str:
    return f"tensor {index} ({tensor['name']!r})"
