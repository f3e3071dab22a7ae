"""Starts an engine in a process of its own, and measures its memory from outside."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import models

GENAI = "onnxruntime-genai==0.18.0"
LLAMA_CPP = "llama-cpp-python==0.3.38"
# What the other engines run with: NumPy starts no threads beside theirs, and ONNX Runtime reports to nobody.
QUIET = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


class Job(NamedTuple):
    prompt_file: Path
    # How many tokens to generate.
    tokens: int
    threads: int


class Run(NamedTuple):
    text: str
    prompt_tokens: int
    # Up to the first generated token.
    prompt_tokens_per_second: float
    # After the first generated token.
    tokens_per_second: float
    # The resident set of the whole process.
    peak_memory_bytes: int


def genai_python() -> Path:
    """A Python that has onnxruntime-genai."""
    return models.python_with("onnxruntime-genai", [GENAI, "onnxruntime==1.32.0"])


def llama_python() -> Path:
    """A Python that has llama.cpp, compiled for this very CPU and without its library for images."""
    os.environ["CMAKE_ARGS"] = "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"
    packages = [LLAMA_CPP, "gguf==0.19.0", "huggingface-hub", "ml-dtypes", "safetensors"]
    return models.python_with("llama-cpp", packages)


def build_inferrite() -> Path:
    subprocess.run(["cargo", "build", "--release", "--package", "inferrite-cli"], check=True)
    return models.TARGET / "release/inferrite"


def inferrite(binary: Path, folder: Path, job: Job) -> Run:
    greedy = ["--raw", "--temperature", 0, "--ignore-stop", "--json"]
    options = ["--prompt-file", job.prompt_file, "--max-tokens", job.tokens, "--threads", job.threads]
    return measure([binary, "generate", folder, *options, *greedy], job)


def peer(python: Path, engine: str, model: Path, job: Job) -> Run:
    """Runs one of `peers.ENGINES`."""
    script = Path(__file__).with_name("peers.py")
    return measure([python, script, engine, model, job.prompt_file, job.tokens, job.threads], job)


def measure(command: list[object], job: Job) -> Run:
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=os.environ | QUIET) as process:
        assert process.stdout
        output = process.stdout.read()
        # A child's peak starts at that of its parent, so this process must stay smaller than the engines.
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{' '.join(words)}` failed with status {os.waitstatus_to_exitcode(status)}")
    figures = json.loads(output) | {"peak_memory_bytes": 1024 * usage.ru_maxrss}
    if figures["generated_tokens"] != job.tokens:
        sys.exit(f"`{' '.join(words)}` generated {figures['generated_tokens']} tokens")
    return Run(*(figures[name] for name in Run._fields))
