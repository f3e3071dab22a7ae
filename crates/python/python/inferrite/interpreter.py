"""LiteRT's `Interpreter` on Inferrite, for programs written for `tflite_runtime` or `ai_edge_litert`.

Only the import changes:

    from inferrite.interpreter import Interpreter, load_delegate

The calls raise the exceptions that LiteRT's do, which are `ValueError` and `RuntimeError`. Where one comes
from the engine, its `__cause__` is Inferrite's own.
"""

import enum
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._delegate import Delegate, load_delegate
from ._errors import Error
from ._per_process import PerProcess
from ._subgraph import Subgraph

if TYPE_CHECKING:
    from ._native import SignatureEntry

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


class OpResolverType(enum.Enum):
    """LiteRT's sets of kernels. `BUILTIN_REF` is the `reference` backend, and the others are the default."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a TFLite model through LiteRT's calls. As with LiteRT, one thread at a time may use it.

    Args:
        model_path: The model's file.
        model_content: Its bytes, in place of a path.
        experimental_delegates: At most one result of `inferrite.load_delegate`.
        num_threads: How many threads work on a run, unless the delegate has `number-of-threads`. The default
            is one, as in LiteRT, or with a delegate one for each fast core.
        experimental_op_resolver_type: `BUILTIN_REF` runs on the `reference` backend, if there is no delegate.
        experimental_preserve_all_tensors: It must be false, as intermediate tensors are not kept.
        experimental_disable_delegate_clustering: It has no effect, as the model is not partitioned.
        experimental_default_delegate_latest_features: It has no effect, as it is about XNNPACK.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
    ) -> None:
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        if experimental_preserve_all_tensors:
            raise ValueError(
                "inferrite.Interpreter keeps no intermediate tensors: "
                "`inferrite run MODEL --dump FOLDER` saves them"
            )
        file = _read_model(model_path, model_content)
        delegate = _choose_delegate(experimental_delegates or [], experimental_op_resolver_type)
        threads = num_threads or (None if experimental_delegates else 1)
        self._engine = _SharedEngine(partial(delegate._engine, file, threads=threads))
        self._contents = _native.Contents(file)
        self._entries = self._contents.subgraphs()
        self._signatures = {signature["key"]: signature for signature in self._contents.signatures()}
        self._subgraphs: dict[int, Subgraph] = {}
        self._main = self._subgraph(0)
        self._loans: WeakSet[_Loan] = WeakSet()

    def allocate_tensors(self) -> None:
        """Plans the model and packs its weights. Call it before the first run, and after resizing."""
        self._check_no_views()
        self._main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        """Each input's `name`, `index`, `shape`, `dtype` and quantization."""
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        """The same for each output. `allocate_tensors` updates the shapes, or else `invoke` does."""
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """The same for each tensor that NumPy has a type for. Intermediate ones have the file's shapes."""
        subgraph = self._subgraph(subgraph_index)
        found = []
        for index in range(subgraph.tensor_count):
            with suppress(ValueError):
                found.append(subgraph.details(index))
        return found

    def num_subgraphs(self) -> int:
        """How many subgraphs the file has."""
        return len(self._entries)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies an array of exactly the input's type and shape into it."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an output, an input or a constant."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives a writable view of an input or output, with no copy.

        Keep the function, but no view: while one exists, `invoke` and the calls that move memory raise.
        """

        def view() -> NDArray[Any]:
            loan = _Loan(self._main.array(tensor_index))
            self._loans.add(loan)
            return np.asarray(loan)

        return view

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Gives an input another shape. With `strict`, only sizes that are -1 in its signature may change."""
        self._check_no_views()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"a shape is a list of sizes, not {tensor_size!r}")
        self._main.resize(input_index, tuple(shape.tolist()), strict)

    def invoke(self) -> None:
        """Runs the model. Other Python threads go on meanwhile."""
        self._check_no_views()
        self._main.invoke()

    def reset_all_variables(self) -> None:
        """Resets the state of recurrent operators. As in LiteRT, resource variables keep their values."""
        self._main.reset_variable_tensors()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of the `inputs` and `outputs` of each signature."""
        return {
            key: {"inputs": list(signature["inputs"]), "outputs": list(signature["outputs"])}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """A function that runs a signature. The key may be left out if the model has only one."""
        keys = list(self._signatures)
        if signature_key is None and len(keys) == 1:
            [signature_key] = keys
        if signature_key is None or signature_key not in keys:
            raise ValueError(f"signature_key must be one of the model's {keys}, not {signature_key!r}")
        return SignatureRunner(self, self._signatures[signature_key])

    def _subgraph(self, index: int) -> Subgraph:
        """A subgraph, which `invoke` and every runner of its signature share."""
        if index in self._subgraphs:
            return self._subgraphs[index]
        if not 0 <= index < len(self._entries):
            raise ValueError(f"there is no subgraph {index}: the model has {len(self._entries)}")
        key, inputs, outputs = None, self._entries[index]["inputs"], self._entries[index]["outputs"]
        # The engine reads any subgraph but the first through a signature, and takes its order from that.
        for signature in self._signatures.values():
            if index != 0 and signature["subgraph"] == index:
                key, inputs, outputs = (
                    signature["key"],
                    signature["ordered_inputs"],
                    signature["ordered_outputs"],
                )
        make_engine = partial(self._engine.signature, key)
        subgraph = Subgraph(self._contents, self._entries[index], index, inputs, outputs, make_engine)
        self._subgraphs[index] = subgraph
        return subgraph

    def _check_no_views(self) -> None:
        """A view that outlived these calls could be of memory that the model no longer uses."""
        if self._loans:
            raise RuntimeError(
                "an array or slice from tensor() still refers to the interpreter's memory: "
                "keep only the function that tensor() gives, or use get_tensor()"
            )


class SignatureRunner:
    """One of a model's signatures, as a function. `Interpreter.get_signature_runner` makes it."""

    def __init__(self, interpreter: Interpreter, signature: "SignatureEntry") -> None:
        self._subgraph = interpreter._subgraph(signature["subgraph"])
        self._inputs = signature["inputs"]
        self._outputs = signature["outputs"]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Runs the signature on arrays of any shapes that fit it, and gives new arrays."""
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes the inputs {[*self._inputs]}, not {[*inputs]}")
        subgraph = self._subgraph
        arrays = {self._inputs[name]: np.asarray(value) for name, value in inputs.items()}
        for index, array in arrays.items():
            subgraph.resize(index, array.shape, strict=False)
        subgraph.allocate()
        for index, array in arrays.items():
            subgraph.set(index, array)
        subgraph.invoke()
        return {name: subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        """The details of each input, by its name in the signature."""
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        """The details of each output, by its name in the signature."""
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class _SharedEngine:
    """The one engine of all an interpreter's subgraphs, which therefore share weights and variables."""

    def __init__(self, build: Callable[[str | None], _native.Engine]) -> None:
        self._build = build
        self._first_subgraph = PerProcess(partial(build, None))
        # If Inferrite cannot read the first subgraph, the engine is built with a signature that it can.
        self._stand_in: PerProcess[_native.Engine] | None = None

    def signature(self, key: str | None) -> _native.Engine:
        """`None` is the first subgraph."""
        if key is None:
            return self._first_subgraph.get()
        if self._stand_in is None:
            try:
                engine = self._first_subgraph.get()
            except Error:
                stand_in = PerProcess(partial(self._build, key))
                engine = stand_in.get()
                self._stand_in = stand_in
        else:
            engine = self._stand_in.get()
        return engine.signature(key)


class _Loan:
    """Lends an array's memory. NumPy keeps it alive for just as long as any view of that memory."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_struct__ = array.__array_struct__


def _read_model(path: str | os.PathLike[str] | None, content: bytes | bytearray | memoryview | None) -> bytes:
    if content and not path:
        return content if isinstance(content, bytes) else memoryview(content).tobytes()
    if content or not path:
        raise ValueError("give either model_path or model_content")
    try:
        return Path(os.fsdecode(path)).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot open the model: {error}") from error


def _choose_delegate(delegates: Sequence[Delegate], resolver: OpResolverType) -> Delegate:
    if not isinstance(resolver, OpResolverType):
        raise ValueError(f"{resolver!r} is not an inferrite.OpResolverType")
    if not delegates:
        return Delegate({"backends": "reference"} if resolver is OpResolverType.BUILTIN_REF else {})
    if len(delegates) > 1 or not isinstance(delegates[0], Delegate):
        raise ValueError(
            "inferrite.Interpreter takes one delegate, from inferrite.load_delegate, whose option `backends` "
            f"may list several; it was given {delegates!r}"
        )
    return delegates[0]
