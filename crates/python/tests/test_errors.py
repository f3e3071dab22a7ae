"""Each fault raises its own exception, which is also one that release 0.1's manual gave for it."""

from pathlib import Path

import inferrite
import numpy as np
import pytest
import samples
from inferrite import Engine, InputError, LimitError, ModelError, UnsupportedError
from samples import field

X = np.array([[1, 2], [3, 4]], np.float32)


def test_a_missing_file_is_an_os_error(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    with pytest.raises(FileNotFoundError):
        Engine(path)
    path.write_bytes(samples.dense(samples.external("absent.bin")))
    with pytest.raises(OSError, match="model.onnx: .*absent.bin") as raised:
        Engine(path)
    assert isinstance(raised.value, ModelError)
    with pytest.raises(ModelError, match="absent.bin"):
        Engine(path.read_bytes())


@pytest.mark.parametrize(
    ("contents", "message"), [(b"<html>", "found HTML"), (samples.dense()[:40], "truncated")]
)
def test_a_corrupt_file_is_a_plain_model_error(contents: bytes, message: str, tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(ModelError, match=f"model.onnx: .*{message}") as raised:
        Engine(path)
    assert raised.type is ModelError


def test_an_unknown_operator_is_unsupported_and_a_model_error() -> None:
    with pytest.raises(UnsupportedError, match="Frobnicate") as raised:
        Engine(samples.binary("Frobnicate"))
    assert isinstance(raised.value, ModelError)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, '"x" is missing'),
        (None, {"x": X, "z": X}, 'no input "z"'),
        (None, {"x": X[0]}, r"must be f32\[batch, 2\]"),
        (["z"], {"x": X}, "no output 'z'"),
    ],
)
def test_a_wrong_name_or_shape_is_an_input_error(
    names: list[str] | None, feed: dict[str, np.ndarray], message: str
) -> None:
    with pytest.raises(InputError, match=message) as raised:
        Engine(samples.dense()).run(names, feed)
    assert raised.type is InputError


def test_inputs_that_do_not_fit_each_other_are_an_input_error_and_a_model_error() -> None:
    with pytest.raises(inferrite.ShapeError, match="Add") as raised:
        Engine(samples.binary("Add")).run(None, {"a": [1.0, 2.0], "b": [1.0, 2.0, 3.0]})
    assert isinstance(raised.value, InputError) and isinstance(raised.value, ModelError)


def test_a_wrong_argument_is_a_value_error_or_a_type_error() -> None:
    with pytest.raises(ValueError, match="no backend"):
        Engine(samples.dense(), backends=["npu"])
    with pytest.raises(ValueError, match="threads cannot be -1"):
        Engine(samples.dense(), threads=-1)
    with pytest.raises(ValueError, match="f8"):
        Engine(samples.dense(), precision="f8")  # type: ignore[arg-type]
    with pytest.raises(ValueError, match='no limit "depth"'):
        Engine(samples.dense(), limits={"depth": 1})
    with pytest.raises(TypeError, match=r"keys \['x'\]"):
        Engine(samples.dense()).run(None, X)  # type: ignore[arg-type]


def test_an_opencl_device_that_does_not_exist_is_a_device_error() -> None:
    with pytest.raises(inferrite.DeviceError, match="abacus"):
        Engine(samples.dense(), backends=["opencl"], device="abacus")


def test_a_limit_passed_while_parsing_is_a_limit_error_and_a_model_error() -> None:
    with pytest.raises(inferrite.LoadLimitError, match="`nodes` limit is 1,") as raised:
        Engine(samples.dense(), limits={"nodes": 1, "folding": 1e30})
    assert isinstance(raised.value, LimitError) and isinstance(raised.value, ModelError)


def test_a_limit_passed_by_a_run_is_a_plain_limit_error() -> None:
    with pytest.raises(LimitError, match="memory") as raised:
        Engine(samples.dense(), max_memory=1000).run(None, {"x": np.zeros((1000, 2))})
    assert raised.type is LimitError


def test_overwritten_external_data_is_an_os_error(tmp_path: Path) -> None:
    path, weights = tmp_path / "model.onnx", tmp_path / "weights"
    w = field(5, field(1, 10_000) + field(2, samples.FLOAT) + field(8, "w") + samples.external("weights"))
    ports = samples.port("in", "x", samples.FLOAT), samples.port("out", "y", samples.FLOAT)
    path.write_bytes(samples.model(samples.node("Add", "x w", "y"), w, *ports))
    weights.write_bytes(np.ones(10_000, "<f4").tobytes())
    used, unused = Engine(path), Engine(path)
    used.run(None, {"x": 1.0})
    weights.write_bytes(b"")
    assert used.run(None, {"x": 2.0})[0][-1] == 3
    with pytest.raises(OSError, match="weights: the file has changed"):
        unused.run(None, {"x": 2.0})


def test_a_bug_is_an_error_that_no_handler_of_another_fault_catches() -> None:
    assert inferrite.InternalError.__bases__ == (inferrite.Error,)
