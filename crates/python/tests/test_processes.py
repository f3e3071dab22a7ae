"""Engines in other processes."""

import multiprocessing
import pickle
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import inferrite
import pytest
import samples
from inferrite import Engine

# Forking a process that has threads is what is being tested.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def check(engine: Engine) -> None:
    assert engine.run(["y"], {"x": [[1, 2]]})[0].tolist() == [[5, 0]]


def succeeds(method: str, target: Callable[..., None], *arguments: object) -> bool:
    """Whether `target` ends well in a child process that is started by this method of multiprocessing."""
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    process = multiprocessing.get_context(method).Process(target=target, args=arguments)  # type: ignore[attr-defined]
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode == 0


def test_a_pickle_holds_the_model_and_the_settings(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(samples.dense())
    pickled = pickle.dumps(Engine(path, threads=3, backends="reference"))
    path.unlink()
    engine = pickle.loads(pickled)
    assert (engine.threads, engine.backends) == (3, ["reference"])
    assert succeeds("spawn", check, engine)


def test_a_large_file_stays_on_disk_and_is_pickled_as_it_was_opened(tmp_path: Path) -> None:
    unused = samples.field(1, 33 << 20) + samples.field(2, samples.UINT8) + samples.field(9, bytes(33 << 20))
    large = samples.dense() + samples.field(7, samples.field(5, unused + samples.field(8, "unused")))
    deleted, overwritten = tmp_path / "deleted.onnx", tmp_path / "overwritten.onnx"
    deleted.write_bytes(large)
    overwritten.write_bytes(large)
    tracemalloc.start()
    engines = [Engine(deleted), Engine(overwritten)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(large) / 10

    deleted.unlink()
    check(engines[0])
    check(pickle.loads(pickle.dumps(engines[0])))
    overwritten.write_bytes(b"")
    with pytest.raises(OSError, match="has changed"):
        pickle.dumps(engines[1])


def test_external_data_is_found_again_from_another_folder(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "model.onnx").write_bytes(samples.dense(samples.external("weights")))
    (tmp_path / "weights").write_bytes(samples.WEIGHTS.tobytes())
    monkeypatch.chdir(tmp_path)
    engine = Engine("model.onnx")
    monkeypatch.chdir("..")
    check(pickle.loads(pickle.dumps(engine)))


def test_a_fork_can_run_an_engine_or_drop_it() -> None:
    engines = [Engine(samples.dense(), threads=3) for _ in range(2)]
    check(engines[0])

    def child() -> None:
        check(engines[0])
        engines.clear()

    assert succeeds("fork", child)
    check(engines[0])


def test_opencl_refuses_a_fork() -> None:
    engine = Engine(samples.dense(), backends=["opencl"])
    check(engine)

    def child() -> None:
        with pytest.raises(inferrite.DeviceError, match="spawn"):
            check(engine)
        with pytest.raises(inferrite.DeviceError, match="spawn"):
            Engine(samples.dense(), backends=["opencl"])
        check(Engine(samples.dense()))

    assert succeeds("fork", child)
    check(engine)
