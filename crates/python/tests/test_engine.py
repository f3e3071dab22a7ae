"""Loading, running and converting arrays."""

import json
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import inferrite
import numpy as np
import pytest
import samples
from inferrite import Engine, InputError
from numpy.testing import assert_array_equal

X = np.array([[1, 2], [3, 4]], np.float32)


def test_it_is_called_as_onnx_runtime_is() -> None:
    engine = Engine(samples.dense())
    [x] = engine.get_inputs()
    assert (x.name, x.type, x.shape, x.dtype) == ("x", "tensor(float)", ["batch", 2], np.float32)
    assert [port.name for port in engine.get_outputs()] == ["y", "product"]
    y, product = engine.run(None, {"x": X})
    assert (y.tolist(), product.tolist()) == ([[5, 0], [11, 0]], [[5, -5], [11, -11]])
    assert [array.tolist() for array in engine.run(["product"], input_feed={"x": [[1, 0]]})] == [[[1, -1]]]


@pytest.mark.parametrize(
    ("element", "given", "dtype"),
    [
        (samples.FLOAT, np.arange(12.0).reshape(3, 4).T[::-1], np.float32),
        (samples.FLOAT, np.array([1.5, np.inf], ">f4"), np.float32),
        (samples.FLOAT, np.frombuffer(bytes(9), np.float32, offset=1), np.float32),
        (samples.FLOAT, np.zeros((0, 3), np.float32), np.float32),
        (samples.FLOAT, np.arange(6, dtype=np.float32).reshape(2, 3).T, np.float32),
        (samples.FLOAT, np.array(2.5, np.float32), np.float32),
        (samples.FLOAT16, np.float16(2.5), np.float16),
        (samples.FLOAT16, np.array([[2.5, -1]], np.float16), np.float16),
        (samples.BFLOAT16, np.array([1.5, -3.0], np.float16), np.float32),
        (samples.INT32, np.array([7, 8], np.uint32), np.int32),
        (samples.INT64, np.array([-3], np.longlong), np.int64),
        (samples.BOOL, np.array([True, False]), np.bool_),
        (samples.BFLOAT16, [1.5, -3.0], np.float32),
        (samples.DOUBLE, [0.1], np.float64),
        (samples.INT32, np.array([-(2**31)]), np.int32),
        (samples.INT64, 2**62 + 1, np.int64),
        (samples.BOOL, [True, False], np.bool_),
    ],
)
def test_values_come_back_as_they_went_in(element: int, given: Any, dtype: type) -> None:
    [y] = Engine(samples.identity(element)).run(None, {"x": given})
    assert_array_equal(y, np.asarray(given, dtype), strict=True)


@pytest.mark.parametrize(
    ("element", "given", "message"),
    [
        (samples.FLOAT, np.zeros(2, np.uint8), "expected float32, found uint8"),
        (samples.FLOAT, np.zeros(2, np.int32), "expected float32, found int32"),
        (samples.FLOAT, np.zeros([1] * 9, np.float32), "rank 9"),
        (samples.UINT8, np.array([-1], np.int8), "-1 does not fit in uint8"),
        (samples.FLOAT, [1e300], "1e\\+300 does not fit in float32"),
        (samples.FLOAT, ["a"], "expected numbers"),
        (samples.FLOAT, np.zeros([1] * 9), "rank 9"),
        (samples.INT32, [1.5], "expected int32, found float64"),
        (samples.UINT8, np.int8(-1), "-1 does not fit in uint8"),
    ],
)
def test_whatever_would_change_its_meaning_is_refused(element: int, given: Any, message: str) -> None:
    with pytest.raises(InputError, match=message):
        Engine(samples.identity(element)).run(None, {"x": given})


def test_quantization_rounds_to_even_and_saturates() -> None:
    quantization = inferrite.Quantization((0.5,), (3,), None)
    assert quantization.quantize([1.0, 0.25, -900.0], np.int8).tolist() == [5, 3, -128]
    assert quantization.dequantize(np.array([0, 255], np.uint8)).tolist() == [-1.5, 126.0]
    assert inferrite.Quantization((1, 2), (0, 1), 0).dequantize([[2], [2]]).tolist() == [[2], [2]]


def test_numpy_copies_nothing_and_outputs_are_the_callers_own() -> None:
    engine, x = Engine(samples.identity(samples.FLOAT)), np.ones(1 << 20, np.float32)
    tracemalloc.start()
    [first] = engine.run(None, {"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    first[0] = 7
    engine.run(None, {"x": x * 2})
    del engine
    assert (first[:2].tolist(), x[0]) == ([7, 1], 1)


def test_the_memory_of_an_output_is_used_again_only_once_it_is_freed() -> None:
    engine = Engine(samples.identity(samples.FLOAT))

    def run(value: float, length: int = 1 << 16) -> Any:
        return engine.run(None, {"x": np.full(length, value, np.float32)})[0]

    part, second = run(1)[:2], run(2)
    address = second.ctypes.data
    del second
    # Had the allocator got the memory back, it would give it to this.
    other = np.ones((1 << 16) + 15, np.float32)
    third = run(3)
    assert third.ctypes.data == address != other.ctypes.data
    assert (part.tolist(), third[-1]) == ([1, 1], 3)
    del third
    # A small output does not keep a large one's memory.
    assert run(4, length=2).ctypes.data != address


def test_a_file_may_be_rewritten_once_it_is_read(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(samples.dense())
    engine = Engine(str(path))
    path.write_bytes(b"")
    assert engine.run(["y"], {"x": X})[0].tolist() == [[5, 0], [11, 0]]


def test_an_initializer_that_is_an_input_may_be_given() -> None:
    engine = Engine(samples.dense() + samples.field(7, samples.port("in", "w", samples.FLOAT, [2, 2])))
    assert [port.name for port in engine.get_inputs() + engine.get_overridable_initializers()] == ["x", "w"]
    assert engine.run(["y"], {"x": X, "w": np.eye(2)})[0].tolist() == X.tolist()
    assert engine.run(["y"], {"x": X})[0].tolist() == [[5, 0], [11, 0]]


def test_threads_share_an_engine() -> None:
    engine = Engine(samples.dense(), threads=2)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: engine.run(None, {"x": np.full((n, 2), 1.0 * n)})[0], range(1, 40))
        assert [y.tolist() for y in results] == [[[3 * n, 0]] * n for n in range(1, 40)]


def test_other_threads_go_on_during_a_run() -> None:
    engine, feed = Engine(samples.dense(), threads=1), {"x": np.ones((4096, 2), np.float32)}
    engine.run(None, feed)
    asked, answered = threading.Event(), threading.Event()

    def answer() -> None:
        asked.wait()
        answered.set()

    threading.Thread(target=answer).start()
    # From here on, the other thread gets the interpreter only if this one gives it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        asked.set()
        assert any(engine.run(None, feed) and answered.is_set() for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)


def test_a_profile_has_the_layers_and_runs_of_its_own_engine(tmp_path: Path) -> None:
    engine, other = Engine(samples.dense(), profile=True, optimize=False, threads=2), Engine(samples.dense())
    for each in (engine, other) * 4:
        each.run(None, {"x": X})
    profile = engine.take_profile()
    assert [layer["op"] for layer in profile.report()["layers"]] == ["MatMul", "Clamp"]
    assert profile.report()["runs"] == 3
    assert "product" in str(profile)
    profile.write_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert engine.take_profile().report()["runs"] == 0
    with pytest.raises(ValueError, match="profile=True"):
        other.take_profile()


def test_an_output_has_the_shape_that_the_inputs_fix() -> None:
    ports = [samples.port("in", "x", samples.FLOAT, [2, 3, 4]), samples.port("out", "y", samples.FLOAT)]
    assert Engine(samples.model(samples.node("Flatten", "x", "y"), *ports)).get_outputs()[0].shape == [2, 12]
