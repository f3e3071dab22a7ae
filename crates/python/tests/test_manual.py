"""The examples in the manual, on small models that stand in for those that they name."""

import re
from pathlib import Path
from typing import Any

import described_samples
import pytest
import samples
from PIL import Image

ROOT = Path(__file__).parents[3]


def python_blocks(page: str) -> list[str]:
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/python.md", "crates/python/README.md"])
def test_the_examples_run(
    page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.chdir(tmp_path)
    Path("mobilenet_v2.onnx").write_bytes(samples.colours())
    Path("model.tflite").write_bytes((ROOT / "crates/tflite/tests/relu.tflite").read_bytes())
    detector = described_samples.detector()
    Path("ssd_mobilenet_v1.tflite").write_bytes(detector)
    Path("hand_landmarker.task").write_bytes(samples.zip_of({"hand_detector.tflite": detector}))
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (30, 20), "green").save("cat.jpg")
    # `on_ray.py` runs the one that needs Ray.
    exec("\n".join(block for block in python_blocks(page) if "import ray" not in block), {})
    printed = capsys.readouterr().out
    assert printed.startswith("green\n")
    assert page != "docs/python.md" or "dog 960.0 0.0 1920.0 1080.0\n" in printed


def test_the_examples_with_state_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("decoder.onnx").write_bytes(samples.decoder())
    Path("detector.onnx").write_bytes(samples.detector())
    Path("listener.tflite").write_bytes(samples.LISTENER.read_bytes())
    names: dict[str, Any] = {}
    exec("\n".join(python_blocks("docs/state.md")), names)
    assert (names["score"].tolist(), names["other"].state_length) == ([[-3, -3]], 4)


def test_the_example_that_generates_runs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    samples.language_model(Path("SmolLM2-135M-Instruct"))
    names: dict[str, Any] = {}
    exec("\n".join(python_blocks("docs/generate.md")), names)
    assert len(names["chat"].messages) == 5
