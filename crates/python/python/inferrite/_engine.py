"""`Engine`: the checks, conversions and pickling around the extension module's engine."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import Error, InputError, warn_of_absent
from ._metadata import Metadata, read_metadata
from ._per_process import PerProcess
from ._ports import FlatArray, Port, to_flat_array, to_port
from ._profile import Profile

# A larger file is not kept in memory, where its weights would be a second time beside the packed ones.
_MOST_BYTES_KEPT = 32 << 20


class Engine:
    """A TFLite or ONNX model, ready to run from any number of threads.

    Args:
        model: A file's path, or its contents. The weights of a file above 32 MiB are read when they are
            needed, and it is an `OSError` if it has been overwritten by then. It may be deleted.
        backends: The only backends that may run layers, the preferred one first.
            The default is `["simd", "reference"]`. If `"opencl"` has no device and others are listed,
            they run the model, with an `AbsentBackendWarning`.
        threads: How many threads work on a run. The default is one for each fast core.
        spin: The longest time, in seconds, that an idle thread watches for work before it sleeps.
            Zero saves power and costs time.
        affinity: The cores that the engine's threads are pinned to, in turn, on Linux and Android.
            The first is left for the calling thread, which is never pinned.
        precision: The lowest precision that float layers may be computed in.
        device: The OpenCL device: its number, or a part of its name. The default is the first GPU.
        tune: Whether OpenCL times the variants of each convolution and matrix product, and keeps the fastest.
        cache_dir: The folder for OpenCL's compiled programs and tuning results. The default is
            `INFERRITE_CACHE_DIR`, or else `inferrite` in the user's cache folder.
        disk_cache: Whether that folder is read and written at all.
        signature: The signature to run, of a TFLite model that has several. The method `signature` gives
            the others.
        tie: For each of some outputs, the input of the next run that it is, as in `{"h_out": "h_in"}`. The
            pair becomes a state, which runs neither take nor give. `("in", 1)` in place of an input's name
            also says that it grows along axis 1.
        tie_caches: Whether each output `present...` is tied to the input `past...` or `past_key_values...`
            with the same ending, which is how exporters name a decoder's KV cache.
        state_capacity: The greatest length of the tied states that grow, for which room is made at once.
            By default, the room doubles as needed.
        optimize: Whether layers are rewritten and fused.
        profile: Whether runs are timed for `take_profile`.
        mmap: Whether the file is mapped rather than read. It must then not be rewritten while the engine
            lives.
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
        spin: float | None = None,
        affinity: Iterable[int] | None = None,
        precision: Literal["f32", "f16", "bf16", "int8"] = "f32",
        device: str | int | None = None,
        tune: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        disk_cache: bool = True,
        signature: str | None = None,
        tie: Mapping[str, str | tuple[str, int | None]] | None = None,
        tie_caches: bool = False,
        state_capacity: int | None = None,
        optimize: bool = True,
        profile: bool = False,
        mmap: bool = False,
        max_memory: int | None = None,
        max_iterations: int | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        counts = {"threads": threads, "max_memory": max_memory, "max_iterations": max_iterations}
        check_not_negative({**counts, "state_capacity": state_capacity, **(limits or {})})
        all_limits = {"memory": max_memory, "loop_iterations": max_iterations, **(limits or {})}
        if isinstance(backends, str):
            backends = backends.split(",")
        cores = None if affinity is None else list(affinity)
        if cores and min(cores) < 0:
            raise ValueError(f"the affinity cannot be {cores}: cores are numbered from 0")
        # These are arguments of this method too, so that unpickling can call it with them.
        self._settings: dict[str, Any] = {
            "backends": None if backends is None else list(backends),
            "threads": threads,
            "spin": spin,
            "affinity": cores,
            "precision": precision,
            "device": None if device is None else str(device),
            "tune": tune,
            "cache_dir": None if cache_dir is None else os.path.abspath(cache_dir),
            "disk_cache": disk_cache,
            "signature": signature,
            "tie": _with_axes(tie or {}),
            "tie_caches": tie_caches,
            "state_capacity": state_capacity,
            "optimize": optimize,
            "profile": profile,
            "mmap": mmap,
            "limits": native_limits(all_limits),
        }
        if isinstance(model, bytes | bytearray | memoryview):
            self._load(bytes(model))
        else:
            self._load_file(Path(model))
        # The engine as it was built, the one that has this object's state, and the one for its signature.
        self._built = self._state = PerProcess(partial(_native.Engine, self._model, self._settings))
        self._key: str | None = None
        self._metadata: Metadata | None = None
        self._use(self._built)
        # These are the same in every process, and asking for them should not make a fork build its engine.
        built = self._built.get()
        self._signatures, self._threads = built.signatures, built.threads
        self._backends, self._absent_backends = built.backends, built.absent_backends
        warn_of_absent(self._absent_backends, stacklevel=2)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns the outputs named, or all of them in the model's order.

        Other Python threads go on meanwhile, and must not write to the inputs.
        """
        if isinstance(output_names, str):
            raise TypeError(f"output_names is a list of names, such as [{output_names!r}]")
        if type(input_feed) is not dict:
            if not isinstance(input_feed, Mapping):
                raise TypeError(f"input_feed is a dict of arrays, with the keys {[*self._inputs]}")
            input_feed = dict(input_feed)
        positions = self._output_positions
        for name in output_names or ():
            if name not in positions:
                raise InputError(f"the model has no output {name!r}; its outputs are {[*positions]}")
        outputs = self._native.get().run(input_feed, self._convert_input)
        return [outputs[positions[name]] for name in output_names] if output_names else outputs

    def signature(self, key: str) -> Self:
        """This engine, with the inputs and outputs of one of a TFLite model's `signatures`.

        The two share their weights, their threads and their state.
        """
        other, state = self._clone(), self._state
        other._settings = self._settings | {"signature": key}
        other._key, other._metadata = key, None
        other._use(PerProcess(lambda: state.get().signature(key)))
        return other

    def with_new_state(self) -> Self:
        """This engine, with a state of its own that starts anew: another conversation, or another stream.

        The two share their weights and their threads, and can run at the same time.
        """
        other, built, key = self._clone(), self._built, self._key
        other._state = other._native = PerProcess(lambda: built.get().signature(key).with_new_state())
        # Two threads that both made it, in their first runs, would each have a state.
        other._state.get()
        return other

    def get_inputs(self) -> list[Port]:
        """The name, type and shape of each array that a run takes."""
        return deepcopy([*self._inputs.values()])

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that are optional, because the model stores contents for them."""
        return deepcopy([*self._optional_inputs.values()])

    def get_outputs(self) -> list[Port]:
        """The name, type and shape of each array that a run gives, for inputs of the declared shapes."""
        return [to_port(port) for port in self._native.get().outputs()]

    @property
    def metadata(self) -> Metadata:
        """What the model's file says of itself, such as how pixels are scaled and what classes are called.

        It is read on first use. If it is damaged, this raises `ModelError`, and the engine still runs.
        """
        if self._metadata is None:
            self._metadata = read_metadata(self._signature_model(), self._inputs, self._output_positions)
        # Everything else in it is immutable.
        return replace(self._metadata, properties=dict(self._metadata.properties))

    def get_modelmeta(self) -> Metadata:
        """The `metadata`, for programs that read ONNX Runtime's `get_modelmeta().custom_metadata_map`."""
        return self.metadata

    def get_states(self) -> list[Port]:
        """The arrays that are kept between runs: the model's variables, and then the tied inputs."""
        return deepcopy([*self._states.values()])

    def get_state(self, name: str) -> NDArray[Any]:
        """A copy of a state."""
        return self._native.get().state(name)

    def set_state(self, name: str, value: ArrayLike) -> None:
        """Gives a state a copy of an array, which is converted as an input would be."""
        self._native.get().set_state(name, to_flat_array(name, value, self._states.get(name)))

    @property
    def state_length(self) -> int:
        """The length of the states that grow, such as the tokens in a KV cache. It is 0 if none does."""
        return self._native.get().state_length()

    def truncate_state(self, length: int) -> None:
        """Cuts the states that grow back to a shorter length, which copies nothing."""
        if length < 0:
            raise InputError(f"a state cannot be cut to the length {length}")
        self._native.get().truncate_state(length)

    def reset_state(self) -> None:
        """Gives every state, of every signature, its initial contents."""
        self._native.get().reset_state()

    def take_profile(self) -> Profile:
        """The times of the runs since the last call, which are kept in memory until then."""
        profile = self._native.get().take_profile()
        if profile is None:
            raise ValueError("nothing was recorded: make the engine with profile=True")
        return Profile(profile)

    @property
    def signatures(self) -> list[str]:
        """The names of a TFLite model's signatures."""
        return list(self._signatures)

    @property
    def backends(self) -> list[str]:
        """The backends in use, the preferred one first."""
        return list(self._backends)

    @property
    def absent_backends(self) -> dict[str, str]:
        """The listed backends that have no device on this machine, each with the reason."""
        return dict(self._absent_backends)

    @property
    def threads(self) -> int:
        """How many threads work on a run, the caller included."""
        return self._threads

    def __repr__(self) -> str:
        return f"<inferrite.Engine from {[*self._inputs]} to {[*self._output_positions]} on {self.backends}>"

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[bytes | Path]]:
        """Pickles the settings and the model, or its path if it is mapped or in several files. No state."""
        return partial(Engine, **self._settings), (self._lasting_source(),)

    def _load_file(self, path: Path) -> None:
        """Prefers a small file's contents to its path, so that the engine does not need the file."""
        if not self._settings["mmap"] and path.stat().st_size <= _MOST_BYTES_KEPT:
            contents = path.read_bytes()
            # If they are refused, the model may have external data, which only the path leads to. Otherwise
            # the path gives the same error again, with the file's name.
            with suppress(Error):
                self._load(contents)
                return
        self._load(path.absolute())

    def _load(self, source: bytes | Path) -> None:
        settings = self._settings
        self._model = _native.Model(source, settings["signature"], settings["mmap"], settings["limits"])
        self._source = source

    def _use(self, native: PerProcess[_native.Engine]) -> None:
        """Makes this object stand for one signature of the extension module's engine."""
        engine = native.get()
        self._native = native
        self._inputs = {port.name: port for port in map(to_port, engine.inputs())}
        self._optional_inputs = {port.name: port for port in map(to_port, engine.optional_inputs())}
        self._states = {port.name: port for port in map(to_port, engine.states())}
        self._ports = self._inputs | self._optional_inputs
        self._output_positions = {name: position for position, name in enumerate(engine.output_names())}

    def _signature_model(self) -> _native.Model:
        """The model, with the inputs and outputs of this object's signature."""
        return self._model.signature(self._key)

    def _lasting_source(self) -> bytes | Path:
        """The model's contents, which outlast its file, or its path if it is mapped or in several files."""
        if isinstance(self._source, Path) and not self._settings["mmap"]:
            return self._model.to_bytes() or self._source
        return self._source

    def _convert_input(self, name: str, value: ArrayLike) -> FlatArray:
        return to_flat_array(name, value, self._ports.get(name))

    def _clone(self) -> Self:
        """Another object with the same fields. `copy.copy` would build an engine, as unpickling does."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone


def _with_axes(tie: Mapping[str, str | tuple[str, int | None]]) -> dict[str, tuple[str, int | None]]:
    """Each tied output's input, and the axis along which they grow if it is given."""
    if not isinstance(tie, Mapping):
        raise TypeError(f"tie is a dict from outputs to inputs, such as {{'h_out': 'h_in'}}, not {tie!r}")
    ties = {output: (to, None) if isinstance(to, str) else (to[0], to[1]) for output, to in tie.items()}
    check_not_negative({f"the axis of {output!r}": axis for output, (_, axis) in ties.items()})
    return ties


def native_limits(limits: Mapping[str, float | None]) -> dict[str, int]:
    """The limits that are set, as the integers that the extension module takes."""
    return {name: int(min(value, sys.maxsize)) for name, value in limits.items() if value is not None}


def check_not_negative(counts: Mapping[str, float | None]) -> None:
    for name, count in counts.items():
        if count is not None and count < 0:
            raise ValueError(f"{name} cannot be {count}; None gives its default")
