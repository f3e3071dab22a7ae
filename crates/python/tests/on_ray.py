"""The manual's Ray example, on an instance of its own. Install `ray[data]` and name this file to pytest."""

import os
import re
from pathlib import Path

import pytest
import samples
from PIL import Image

# Ray reads these when it is imported. The second keeps it on the loopback interface.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def test_each_photo_gets_its_class(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    import ray

    monkeypatch.chdir(tmp_path)
    # Without this file, Ray asks the clouds' metadata servers where it runs, even with its statistics off.
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    Path("mobilenet_v2.onnx").write_bytes(samples.colours())
    Path("photos").mkdir()
    for number, colour in enumerate(["red", "green", "blue"] * 2):
        Image.new("RGB", (30 + number, 20), colour).save(f"photos/{number}.png")
    page = (Path(__file__).parents[3] / "docs/python.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n([^`]*import ray[^`]*)```", page)

    ray.init("local", num_cpus=5, num_gpus=0, include_dashboard=False, object_store_memory=200_000_000)
    try:
        names: dict = {"__name__": "__main__"}
        exec(example, names)
    finally:
        ray.shutdown()
    assert {int(Path(row["path"]).stem): row["class"] for row in names["rows"]} == {
        n: n % 3 for n in range(6)
    }
