"""SmolLM2-135M in 4 bits, in each engine's format. Each is made on first use."""

import subprocess
from functools import partial
from pathlib import Path

import models

from chat import runs

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def export(options: list[str], target: Path) -> None:
    """Writes a folder with onnxruntime-genai's builder."""
    packages = [runs.GENAI, "torch==2.13.0", "transformers==5.27.1", "onnx==1.24.0", "onnx-ir==1.2.0"]
    builder = [str(models.python_with("genai", packages)), "-m", "onnxruntime_genai.models.builder"]
    what = ["--model_name", REPOSITORY, "--precision", "int4", "--execution_provider", "cpu"]
    where = [f"--output={target}", f"--cache_dir={target.with_name('downloads')}"]
    subprocess.run([*builder, *what, *where, "--extra_options", "hf_token=false", *options], check=True)


def convert(target: Path) -> None:
    script = Path(__file__).with_name("to_gguf.py")
    subprocess.run([runs.llama_python(), script, REPOSITORY, target], check=True)


def onnx_folder() -> Path:
    """What the builder makes by default."""
    return models.fetch("smollm2_int4", partial(export, []))


def pruned_onnx_folder() -> Path:
    """The same weights, in a graph that gives the logits of only the prompt's last position."""
    return models.fetch("smollm2_int4_pruned", partial(export, ["prune_lm_head=true"]))


def gguf_file() -> Path:
    return models.fetch("smollm2_q4_0.gguf", convert)
