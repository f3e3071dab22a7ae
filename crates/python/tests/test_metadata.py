"""`Engine.metadata` and `Bundle`."""

import dataclasses
import pickle
import tracemalloc
from pathlib import Path

import described_samples
import inferrite
import numpy as np
import pytest
import samples


def test_tflite_metadata_is_typed() -> None:
    metadata = inferrite.Engine(described_samples.detector()).metadata
    assert (metadata.name, metadata.description, metadata.author) == ("Sample", "It finds things.", None)
    assert (metadata.files, metadata.notes) == (("labels.txt", "curves.csv"), ())
    [image], [boxes, classes, scores, _] = metadata.inputs, metadata.outputs
    assert (image.name, image.content, image.color_space, image.sample_rate) == (
        "photo",
        "image",
        "rgb",
        None,
    )
    assert image.normalization == inferrite.Normalization(mean=(10, 20, 30), std=(2,))
    assert image.stats == inferrite.Stats(min=(-16,), max=(128,))
    assert boxes.box_format == inferrite.BoxFormat("boundaries", (1, 0, 3, 2), in_pixels=False)
    assert (classes.labels, boxes.labels, scores.score_threshold) == (("cat", "dog"), None, 0.5)
    curves = (None, inferrite.Sigmoid(1, 2, 3, None))
    assert scores.score_calibration == inferrite.ScoreCalibration("log", 0.25, curves)


def test_onnx_properties_are_read_only_and_survive_pickling(tmp_path: Path) -> None:
    entries = {"names": "{0: 'café', 2: 'dog'}", "task": "detect"}
    path = tmp_path / "model.onnx"
    path.write_bytes(samples.dense() + samples.properties(entries))
    engine = inferrite.Engine(path)
    path.unlink()
    metadata = engine.metadata
    assert (metadata.labels, len(metadata.inputs), len(metadata.outputs)) == (("café", None, "dog"), 1, 2)
    assert pickle.loads(pickle.dumps(engine)).metadata == pickle.loads(pickle.dumps(metadata)) == metadata
    with pytest.raises(dataclasses.FrozenInstanceError):
        metadata.name = "mine"
    metadata.properties.clear()
    assert engine.metadata.properties == engine.get_modelmeta().custom_metadata_map == entries


def test_entries_follow_the_ports_of_a_signature() -> None:
    engine = inferrite.Engine(described_samples.listener())
    for signature in [engine, engine.signature("listen")]:
        ports = zip(signature.get_inputs(), signature.metadata.inputs, strict=True)
        found = {port.name: (entry.sample_rate, entry.channels) for port, entry in ports}
        assert found == {"wave": (16000, 2), "gain": (None, None)}
    look = engine.signature("look")
    assert [entry.name for entry in look.metadata.inputs] == [None]
    assert inferrite.FrameConverter(look, normalize="unit").input == "picture"


def test_a_signatures_metadata_does_not_copy_the_file(tmp_path: Path) -> None:
    path, size = tmp_path / "large.tflite", 33 << 20
    with path.open("wb") as file:
        file.write(described_samples.listener())
        file.truncate(size)
    look = inferrite.Engine(path).signature("look")
    tracemalloc.start()
    assert len(look.metadata.inputs) == 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size / 10


def test_tied_ports_have_no_entries() -> None:
    engine = inferrite.Engine(described_samples.listener(), tie={"louder": "wave"})
    assert ([entry.name for entry in engine.metadata.inputs], engine.metadata.outputs) == (["factor"], ())


def test_damaged_metadata_does_not_stop_a_run() -> None:
    engine = inferrite.Engine(samples.dense() + samples.DAMAGED_METADATA)
    with pytest.raises(inferrite.ModelError, match="names"):
        _ = engine.metadata
    assert engine.run(["y"], {"x": np.ones((1, 2), np.float32)})[0].tolist() == [[3, 0]]


def test_a_bundle_lists_its_models_and_opens_one(tmp_path: Path) -> None:
    inner = samples.zip_of({"finder.tflite": described_samples.detector()})
    path = tmp_path / "both.task"
    path.write_bytes(samples.zip_of({"dense.onnx": samples.dense(), "notes.txt": b"", "inner.task": inner}))
    bundle = pickle.loads(pickle.dumps(inferrite.Bundle(path)))
    assert bundle.models == ["dense.onnx", "inner.task/finder.tflite"]
    assert bundle.read("dense.onnx") == samples.dense()
    engine = bundle.engine("finder", backends="reference")
    assert (engine.metadata.name, engine.backends) == ("Sample", ["reference"])
    assert inferrite.Bundle(inner).engine().metadata == engine.metadata
    for name in [None, "absent"]:
        with pytest.raises(ValueError, match="both.task.*dense.onnx"):
            bundle.engine(name)


def test_a_bad_bundle_is_refused(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="absent.task"):
        inferrite.Bundle(tmp_path / "absent.task")
    with pytest.raises(inferrite.ModelError, match="cut short"):
        inferrite.Bundle(samples.zip_of({"dense.onnx": samples.dense()})[:100])
