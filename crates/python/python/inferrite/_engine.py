import os
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import InputError, ModelError
from ._ports import Port, declared, to_array
from ._profile import Profile


class Engine:
    """A TFLite or ONNX model, ready to run from any number of threads.

    Args:
        model: A file's path, or its contents.
        backends: The only backends that may run layers, the preferred one first.
            The default is `["simd", "reference"]`.
        threads: How many threads work on a run. The default is one for each fast core.
        precision: The lowest precision that float layers may be computed in.
        device: The OpenCL device: its number, or a part of its name. The default is the first GPU.
        signature: The signature to run, of a TFLite model that has several.
        optimize: Whether layers are rewritten and fused.
        profile: Whether runs are timed for `take_profile`.
        mmap: Whether the file is mapped rather than read. That saves its size in memory, but it must
            not be rewritten while the engine lives.
        max_memory: The most bytes that the model's tensors may take.
        max_iterations: The most iterations that the model's loops may take in one run.
        limits: Any limits, by the names that errors give them: `memory`, `nodes`, `subgraph_depth`,
            `folding`, `loop_iterations`, `plans` and `plan_memory`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        backends: str | Sequence[str] | None = None,
        threads: int | None = None,
        precision: Literal["f32", "f16", "bf16"] = "f32",
        device: str | int | None = None,
        signature: str | None = None,
        optimize: bool = True,
        profile: bool = False,
        mmap: bool = False,
        max_memory: int | None = None,
        max_iterations: int | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        if isinstance(backends, str):
            backends = backends.split(",")
        self._settings: dict[str, Any] = {
            "backends": None if backends is None else list(backends),
            "threads": threads,
            "precision": precision,
            "device": None if device is None else str(device),
            "signature": signature,
            "optimize": optimize,
            "profile": profile,
            "mmap": mmap,
        }
        counts = {"threads": threads, "max_memory": max_memory, "max_iterations": max_iterations}
        for name, count in {**counts, **(limits or {})}.items():
            if (count or 0) < 0:
                raise ValueError(f"{name} cannot be {count}; None gives its default")
        chosen = {"memory": max_memory, "loop_iterations": max_iterations, **(limits or {})}
        self._settings["limits"] = {
            name: int(min(value, sys.maxsize)) for name, value in chosen.items() if value is not None
        }
        if isinstance(model, bytes | bytearray | memoryview):
            self._load(bytes(model))
        elif mmap:
            self._load(Path(model).absolute())
        else:
            try:
                self._load(Path(model).read_bytes())
            except ModelError:
                # It has external data, or else this gives the same error with the file's name.
                self._load(Path(model).absolute())
        self._inputs = {port.name: port for port in map(declared, self._model.inputs())}
        self._optional_inputs = {port.name: port for port in map(declared, self._model.optional_inputs())}
        self._outputs = [declared(port) for port in self._model.outputs()]
        self._positions = {port.name: position for position, port in enumerate(self._outputs)}
        self._native = _native.Engine(self._model, self._settings)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns the outputs named, or all of them in the model's order.

        Other Python threads go on meanwhile, and must not write to the inputs.
        """
        if isinstance(output_names, str):
            raise TypeError(f"output_names is a list of names, such as [{output_names!r}]")
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed is a dict of arrays, with the keys {[*self._inputs]}")
        for name in output_names or ():
            if name not in self._positions:
                raise InputError(f"the model has no output {name!r}; its outputs are {[*self._positions]}")
        feeds = []
        for name, value in input_feed.items():
            array = to_array(value, name, self._inputs.get(name) or self._optional_inputs.get(name))
            feeds.append((name, array.dtype.str[1:], array.shape, array.ravel()))
        outputs = [np.asarray(output) for output in self._engine().run(feeds)]
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[Port]:
        """What a run takes."""
        return deepcopy([*self._inputs.values()])

    def get_overridable_initializers(self) -> list[Port]:
        """What a run may be given too, in place of the contents that the model stores."""
        return deepcopy([*self._optional_inputs.values()])

    def get_outputs(self) -> list[Port]:
        """What a run gives."""
        return deepcopy(self._outputs)

    def reset_state(self) -> None:
        """Gives the tensors that a model keeps between runs, such as an LSTM's, their initial contents."""
        self._engine().reset_state()

    def take_profile(self) -> Profile:
        """The times of the runs since the last call, which are kept in memory until then."""
        profile = self._engine().take_profile()
        if profile is None:
            raise ValueError("nothing was recorded: make the engine with profile=True")
        return Profile(profile)

    @property
    def backends(self) -> list[str]:
        """The backends in use, the preferred one first."""
        return self._native.backends

    @property
    def threads(self) -> int:
        """How many threads work on a run, the caller included."""
        return self._native.threads

    def __repr__(self) -> str:
        return f"<inferrite.Engine from {[*self._inputs]} to {[*self._positions]} on {self.backends}>"

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[bytes | Path]]:
        """Pickles the settings and the model, or its path if it stays in its files, but no state."""
        return partial(Engine, **self._settings), (self._source,)

    def _load(self, source: bytes | Path) -> None:
        options = (self._settings[name] for name in ("signature", "mmap", "limits"))
        self._source, self._model = source, _native.Model(source, *options)

    def _engine(self) -> _native.Engine:
        # A fork has none of its parent's threads, which may have held locks.
        if self._native.process != os.getpid():
            self._native = _native.Engine(self._model, self._settings)
        return self._native
