"""Jobs whose shapes change at every step: how each one's model is made, and what it is given."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import Tensors
from models import from_hub, python_with

# Runs a model on those of the tensors that it has inputs for.
Step = Callable[[Tensors], Tensors]
TOKENS_DECODED = 64
HEAD_DEPTH = 64


class Job(NamedTuple):
    # Writes the model to a path.
    make: Callable[[Path], None]
    # Given the names of the model's inputs, takes the steps, and yields a result of each.
    steps: Callable[[Step, list[str]], Iterator[np.ndarray]]
    has_cache: bool = False


def from_optimum(repository: str, task: str, file: str, target: Path) -> None:
    packages = ["torch==2.13.0", "optimum-onnx[onnxruntime]==0.1.0", "transformers==4.57.6"]
    command = python_with("optimum", packages).with_name("optimum-cli")
    folder = target.with_name("export")
    subprocess.run([command, "export", "onnx", "-m", repository, "--task", task, folder], check=True)
    shutil.move(folder / file, target)


def from_text(graph: str, weights: dict[str, tuple[int, ...]], target: Path) -> None:
    """Writes a graph in ONNX's text form, with seeded weights of these shapes."""
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape) / 10, name))
    onnx.save(model, target)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(1000, 20000, (1, count))


def decode(step: Step, names: list[str], prompt: int, heads: int, fixed: Tensors) -> Iterator[np.ndarray]:
    """A prompt, and then single tokens. They are seeded, so that every engine sees the same."""
    text = tokens(prompt + TOKENS_DECODED)
    cache = {name: np.zeros((1, heads, 0, HEAD_DEPTH), np.float32) for name in names if "past" in name}
    ends = range(prompt, text.size + 1)
    for start, end in zip([0, *ends], ends, strict=False):
        positions = np.arange(start, end)
        feed = {
            "input_ids": text[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([start > 0]),
        }
        outputs = step(feed | cache | fixed)
        for name, present in outputs.items():
            # Only the first step gives the encoder's keys and values.
            if name.startswith("present") and present.size:
                cache[name.replace("present", "past_key_values")] = present
        yield outputs["logits"][0, -1]


def chat(step: Step, names: list[str]) -> Iterator[np.ndarray]:
    return decode(step, names, prompt=448, heads=3, fixed={})


def transcribe(step: Step, names: list[str]) -> Iterator[np.ndarray]:
    return decode(step, names, prompt=4, heads=6, fixed={"encoder_hidden_states": noise(1, 1500, 384)})


def speak(step: Step, _: list[str]) -> Iterator[np.ndarray]:
    """Twenty sentences of different lengths, with the voice's noise turned off."""
    for length in range(21, 101, 4):
        is_phoneme = np.arange(length) % 2 == 0
        feed = {
            "input": (14 + tokens(length) % 46) * is_phoneme,
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        yield step(feed)["output"]


def embed(step: Step, _: list[str]) -> Iterator[np.ndarray]:
    """A hundred sentences of different lengths."""
    for length in np.random.default_rng(0).permutation(np.arange(4, 104)):
        ids = tokens(length)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        yield step(feed)["last_hidden_state"][0, 0]


def lengthen(shape: tuple[int, ...], step: Step, _: list[str]) -> Iterator[np.ndarray]:
    """Twelve inputs, each a row longer than the last."""
    for more in range(12):
        yield step({"x": noise(shape[0] + more, *shape[1:])})["y"][-8:]


LSTM = """g (float[T,1,32] x) => (float[T,2,1,64] y) {
    y = LSTM<hidden_size=64, direction="bidirectional">(x, w, r) }"""

APPEND = """g (float[T,64] x) => (float[T,64] y) <int64[1] one = {1}, int64[1] zero = {0}, bool go = {1}> {
    rows = Shape<end=1>(x)
    count = Squeeze(rows)
    none = SequenceEmpty<dtype=1>()
    all = Loop(count, go, none) <
        body = b (int64 i, bool c, seq(float[1,64]) s) => (bool c2, seq(float[1,64]) s2) {
            c2 = Identity(c)
            start = Unsqueeze(i, zero)
            end = Add(start, one)
            row = Slice(x, start, end, zero)
            sums = MatMul(row, w)
            h = Tanh(sums)
            s2 = SequenceInsert(s, h) }>
    y = ConcatFromSequence<axis=0>(all) }"""

BRANCH = """
    m{i} = ReduceMax<keepdims=0>(x{i})
    c{i} = Greater(m{i}, zero)
    x{next} = If(c{i}) <then_branch = t () => (float[T,2048] a{i}) {{ a{i} = Tanh(x{i}) }},
                        else_branch = e () => (float[T,2048] b{i}) {{ b{i} = Neg(x{i}) }}>"""
BRANCHES = (
    "g (float[T,2048] x) => (float[T,2048] y) <float zero = {0}> { x0 = Identity(x)"
    + "".join(BRANCH.format(i=i, next=i + 1) for i in range(100))
    + " y = Identity(x100) }"
)

SMOLLM2 = ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", "model.onnx")
WHISPER = ("openai/whisper-tiny", "automatic-speech-recognition-with-past", "decoder_model_merged.onnx")
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

JOBS = {
    "smollm2": Job(partial(from_optimum, *SMOLLM2), chat, has_cache=True),
    "whisper": Job(partial(from_optimum, *WHISPER), transcribe, has_cache=True),
    "piper": Job(partial(from_hub, *PIPER), speak),
    "minilm": Job(partial(from_hub, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), embed),
    "lstm": Job(
        partial(from_text, LSTM, {"w": (2, 256, 32), "r": (2, 256, 64)}), partial(lengthen, (4000, 1, 32))
    ),
    "append": Job(partial(from_text, APPEND, {"w": (64, 64)}), partial(lengthen, (2000, 64))),
    "branches": Job(partial(from_text, BRANCHES, {}), partial(lengthen, (1024, 2048))),
}
