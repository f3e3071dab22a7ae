"""Times a few layers beside ONNX Runtime, along inner and outer axes, in the cache and far beyond it."""

import argparse
import json
import math
import subprocess
import timeit
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import engines
import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, save

# A megabyte of f32. For the large runs, every dimension grows by the same factor.
IN_CACHE = (32, 64, 128)


@dataclass
class Case:
    """A model of one ONNX operator."""

    op: str
    attributes: dict[str, Any] = field(default_factory=dict)
    # The axes along which a second operand is broadcast. `None` if there is no second operand.
    repeated: tuple[int, ...] | None = None
    # The axes of a reduction.
    reduced: tuple[int, ...] | None = None

    def shapes(self, dims: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        """Each input's shape, given that of the first."""
        if self.repeated is None:
            return {"x": dims}
        return {"x": dims, "z": tuple(1 if axis in self.repeated else n for axis, n in enumerate(dims))}

    def write(self, dims: tuple[int, ...], path: Path) -> None:
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in self.shapes(dims).items()
        ]
        axes = [numpy_helper.from_array(np.array(self.reduced, np.int64), "axes")] if self.reduced else []
        names = [operand.name for operand in inputs] + [operand.name for operand in axes]
        node = helper.make_node(self.op, names, ["y"], **self.attributes)
        output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph([node], "layer", inputs, [output], axes)
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


CASES = {
    "add": Case("Add", repeated=()),
    "add-repeat-inner": Case("Add", repeated=(2,)),
    "add-repeat-outer": Case("Add", repeated=(0, 1)),
    "sum-inner": Case("ReduceSum", reduced=(2,)),
    "sum-middle": Case("ReduceSum", reduced=(1,)),
    "sum-outer": Case("ReduceSum", reduced=(0,)),
    "mean-all": Case("ReduceMean", reduced=(0, 1, 2)),
    "max-inner": Case("ReduceMax", reduced=(2,)),
    "max-outer": Case("ReduceMax", reduced=(0,)),
    "softmax-inner": Case("Softmax", {"axis": 2}),
    "softmax-outer": Case("Softmax", {"axis": 0}),
    "permute-inner": Case("Transpose", {"perm": (0, 2, 1)}),
    "permute-outer": Case("Transpose", {"perm": (1, 0, 2)}),
    "permute-all": Case("Transpose", {"perm": (2, 1, 0)}),
}


def beyond_cache() -> tuple[int, ...]:
    """A shape whose f32 elements take ten times the size of the largest cache."""
    listing = subprocess.check_output(["lscpu", "--caches=ONE-SIZE", "--bytes", "--json"])
    caches = json.loads(listing)["caches"]
    growth = 10 * max(int(cache["one-size"]) for cache in caches) / (4 * math.prod(IN_CACHE))
    return tuple(math.ceil(extent * growth ** (1 / 3)) for extent in IN_CACHE)


def onnxruntime_ms(model: Path, inputs: engines.Tensors, threads: int, seconds: float) -> float:
    """The median time of a run. Buffers are bound ahead, so that it allocates and copies nothing."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, value in inputs.items():
        bound = ort.OrtValue.ortvalue_from_shape_and_type(value.shape, np.float32)
        bound.update_inplace(value)
        binding.bind_ortvalue_input(name, bound)
    shape = session.get_outputs()[0].shape
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32))
    timer = timeit.Timer(lambda: session.run_with_iobinding(binding))
    repeats = max(5, int(seconds / min(timer.repeat(2, 1))))
    return 1e3 * float(np.median(timer.repeat(repeats, 1)))


def race(
    args: argparse.Namespace, case: Case, dims: tuple[int, ...], threads: int, model: Path
) -> np.ndarray:
    """The milliseconds that Inferrite and ONNX Runtime take."""
    case.write(dims, model)
    command = [args.binary, "bench", model, "--threads", threads, "--seconds", args.seconds, "--json"]
    inputs = random_inputs(case, dims)
    times = []
    for _ in range(args.rounds):
        ours = json.loads(subprocess.check_output([str(word) for word in command]))["median_ms"]
        times.append([ours, onnxruntime_ms(model, inputs, threads, args.seconds)])
    return np.min(times, axis=0)


def random_inputs(case: Case, dims: tuple[int, ...]) -> engines.Tensors:
    random = np.random.default_rng(0)
    return {name: random.random(shape, np.float32) for name, shape in case.shapes(dims).items()}


def check(binary: Path, case: Case, model: Path) -> None:
    """Fails unless Inferrite's output matches ONNX Runtime's."""
    case.write(IN_CACHE, model)
    inputs = random_inputs(case, IN_CACHE)
    feed = model.with_name("x.npz")
    produced = model.with_name("y.npz")
    np.savez(feed, allow_pickle=False, **inputs)
    subprocess.run([binary, "run", model, "--input", feed, "--output", produced], check=True)
    np.testing.assert_allclose(
        np.load(produced)["y"], engines.onnxruntime(model, inputs, 1).answer()["y"], rtol=1e-4
    )


def report(args: argparse.Namespace, names: list[str]) -> None:
    """Prints a table of the cases called `names`."""
    ort.disable_telemetry_events()
    print("Microseconds a run, less those of the same call on a single element:\n")
    print("| Layer | Shape | Threads | Inferrite | ONNX Runtime | Ratio |\n|---|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        model = Path(scratch) / "layer.onnx"
        for name in names:
            check(args.binary, CASES[name], model)
            overhead = race(args, CASES[name], (1, 1, 1), 1, model)
            for size in args.size or ["cache", "memory"]:
                dims = IN_CACHE if size == "cache" else beyond_cache()
                for threads in args.threads or [1, 2]:
                    ours, theirs = 1e3 * (race(args, CASES[name], dims, threads, model) - overhead)
                    cells = f"{name} | {'x'.join(map(str, dims))} | {threads} | {ours:.1f} | {theirs:.1f}"
                    print(f"| {cells} | {theirs / ours:.2f}x |", flush=True)
