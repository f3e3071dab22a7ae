"""Measures the peak memory of `inferrite generate` on a Llama of 3 billion random 4-bit weights (2 GB)."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import models
from chat import random_llama, runs, sizes

PROMPT = "The weights are random, so the answer means nothing."


def main() -> None:
    parser = argparse.ArgumentParser("cargo xtask bench generate-3b", description=__doc__)
    add = parser.add_argument
    add("--engine", choices=["inferrite", "genai"], default="inferrite", help="(default: inferrite)")
    add("--threads", type=int, default=2, help="(default: 2)")
    add("--tokens", type=int, default=8, help="how many to generate (default: 8)")
    add("--binary", type=Path, help="measure this inferrite, and do not build one")
    args = parser.parse_args()
    if args.tokens < 2:
        parser.error("--tokens must be at least 2, as the first comes from the prompt")

    folder = models.fetch("random_llama_3b", partial(random_llama.write, random_llama.LLAMA_3B))
    with TemporaryDirectory() as scratch:
        job = runs.Job(Path(scratch, "prompt.txt"), args.tokens, args.threads)
        job.prompt_file.write_text(PROMPT)
        if args.engine == "genai":
            run = runs.peer(runs.genai_python(), "genai", folder, job)
        else:
            run = runs.inferrite(args.binary or runs.build_inferrite(), folder, job)
    print(f"{folder} decodes {run.tokens_per_second:.1f} tokens a second: {run.text!r}")
    memory = sizes.memory_report(run.peak_memory_bytes, folder, run.prompt_tokens + job.tokens)
    print(f"Peak memory is {memory}.")


if __name__ == "__main__":
    main()
