"""The types of the extension module, whose source is in `src`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, final, type_check_only

from ._ports import FlatArray

VERSION: str
BACKENDS: list[str]

@type_check_only
class DeclaredQuantization(TypedDict):
    scales: list[float]
    zero_points: list[int]
    axis: int | None

@type_check_only
class DeclaredPort(TypedDict):
    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    quantization: DeclaredQuantization | None

@type_check_only
class SignatureEntry(TypedDict):
    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]
    ordered_inputs: list[int]
    ordered_outputs: list[int]

@type_check_only
class SubgraphEntry(TypedDict):
    tensor_count: int
    has_variable_tensors: bool
    inputs: list[int]
    outputs: list[int]

@type_check_only
class SparsityEntry(TypedDict):
    traversal_order: list[int]
    block_map: list[int]
    levels: list[int | tuple[list[int], list[int]]]

@type_check_only
class TensorEntry(TypedDict):
    name: str
    element: str
    shape: list[int]
    shape_signature: list[int]
    is_variable: bool
    is_constant: bool
    scales: list[float]
    zero_points: list[int]
    axis: int
    block_size: int
    sparsity: SparsityEntry | None

@final
class Contents:
    def __new__(cls, file: bytes) -> Contents: ...
    def signatures(self) -> list[SignatureEntry]: ...
    def subgraphs(self) -> list[SubgraphEntry]: ...
    def tensor(self, subgraph: int, index: int) -> TensorEntry: ...
    def data(self, subgraph: int, index: int) -> bytes: ...

@final
class Delegate:
    def __new__(cls, options: Sequence[tuple[str, str]]) -> Delegate: ...
    def engine(self, file: bytes, signature: str | None, threads: int | None) -> Engine: ...
    @property
    def absent_backends(self) -> list[tuple[str, str]]: ...

@final
class Model:
    def __new__(
        cls,
        source: bytes | PathLike[str],
        signature: str | None,
        mmap: bool,
        changed_limits: dict[str, int],
    ) -> Model: ...
    def to_bytes(self) -> bytes | None: ...

@final
class Engine:
    def __new__(cls, model: Model, settings: Mapping[str, object]) -> Engine: ...
    def signature(self, key: str | None) -> Engine: ...
    def with_new_state(self) -> Engine: ...
    def run(self, names: Sequence[str], arrays: Sequence[FlatArray]) -> list[OwnedArray]: ...
    def allocate_outputs(self, inputs: Sequence[OwnedArray]) -> list[OwnedArray | None]: ...
    def run_into(self, inputs: Sequence[OwnedArray], outputs: Sequence[OwnedArray]) -> None: ...
    def run_ordered(self, inputs: Sequence[OwnedArray]) -> list[OwnedArray]: ...
    def inputs(self) -> list[DeclaredPort]: ...
    def optional_inputs(self) -> list[DeclaredPort]: ...
    def outputs(self) -> list[DeclaredPort]: ...
    def output_names(self) -> list[str]: ...
    def reset_state(self) -> None: ...
    def take_profile(self) -> Profile | None: ...
    @property
    def process(self) -> int: ...
    @property
    def signatures(self) -> list[str]: ...
    @property
    def threads(self) -> int: ...
    @property
    def backends(self) -> list[str]: ...
    @property
    def absent_backends(self) -> list[tuple[str, str]]: ...

@final
class OwnedArray:
    @staticmethod
    def zeros(type_code: str, shape: Sequence[int]) -> OwnedArray: ...
    @property
    def __array_interface__(self) -> dict[str, Any]: ...

@final
class Profile:
    def table(self) -> str: ...
    def report_json(self) -> str: ...
    def trace_json(self, runs: int) -> str: ...
    def html(self, title: str) -> str: ...
