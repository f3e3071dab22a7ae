"""The sizes that an engine's memory is compared with, for a folder in onnxruntime-genai's layout."""

import json
from pathlib import Path


def file_bytes(folder: Path) -> int:
    """The graph and its weights."""
    return sum(file.stat().st_size for file in folder.glob("model.onnx*"))


def cache_bytes(folder: Path, tokens: int) -> int:
    """The keys and values of that many tokens, in `f32`."""
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    keys: int = tokens * decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
    return 2 * 4 * keys


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f}"


def memory_report(peak_bytes: int, folder: Path, tokens: int) -> str:
    """A sentence that sets a peak against the sizes of the files and of the cache."""
    file, cache = file_bytes(folder), cache_bytes(folder, tokens)
    return (
        f"{megabytes(peak_bytes)} MB, which is {(peak_bytes - cache) / file:.2f} times the model's "
        f"{megabytes(file)} MB, plus {megabytes(cache)} MB for a cache of {tokens} tokens"
    )
