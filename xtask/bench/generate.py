"""Times `inferrite generate` beside onnxruntime-genai and llama.cpp, on SmolLM2-135M in 4 bits.

Each run is a new process, which reads a prompt of 500 tokens and then generates greedily.
The engines take turns.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chat import runs, sizes, smollm2
from chat.runs import Job, Run
from models import HERE, TARGET
from results import OURS, processors

ENGINES = ["inferrite", "genai", "llama"]
# It ends in the middle of a sentence, without a line break.
PROMPT_FILE = HERE / "chat/prompt.txt"
PROMPT_TOKENS = 500


class Entrant(NamedTuple):
    """An engine with one choice of settings."""

    name: str
    file_bytes: int
    run: Callable[[Job], Run]


class Result(NamedTuple):
    """An entrant's rounds at one thread count."""

    name: str
    threads: int
    file_bytes: int
    rounds: list[Run]

    def prompt_speed(self) -> float:
        return statistics.median(run.prompt_tokens_per_second for run in self.rounds)

    def decode_speed(self) -> float:
        return statistics.median(run.tokens_per_second for run in self.rounds)

    def peak_bytes(self) -> int:
        return max(run.peak_memory_bytes for run in self.rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("cargo xtask bench generate", description=__doc__)
    add = parser.add_argument
    add("--engine", choices=ENGINES, action="append", help="may be repeated (default: all)")
    add("--threads", type=int, action="append", help="may be repeated (default: 1 and 2)")
    add("--rounds", type=int, default=5, help="their median counts (default: 5)")
    add("--tokens", type=int, default=64, help="how many to generate (default: 64)")
    add("--binary", type=Path, help="time this inferrite, and do not build one")
    add("--output", type=Path, default=TARGET / "bench/generate", help="gets the endings .md and .json")
    args = parser.parse_args()
    if args.tokens < 2 or args.rounds < 1:
        parser.error("this needs at least one round, and two tokens, as the first comes from the prompt")
    return args


def entrants(engines: list[str], binary: Path | None) -> list[Entrant]:
    """Installs the engines and makes their models.

    The other engines enter twice each, as their best settings differ between prompts and decoding, and
    between CPUs.
    """
    found = []
    if "inferrite" in engines:
        folder = smollm2.onnx_folder()
        run = partial(runs.inferrite, binary or runs.build_inferrite(), folder)
        found.append(Entrant(OURS, sizes.file_bytes(folder), run))
    if "genai" in engines:
        for name, folder in {
            "onnxruntime-genai": smollm2.onnx_folder(),
            "onnxruntime-genai, last logits only": smollm2.pruned_onnx_folder(),
        }.items():
            run = partial(runs.peer, runs.genai_python(), "genai", folder)
            found.append(Entrant(name, sizes.file_bytes(folder), run))
    if "llama" in engines:
        file = smollm2.gguf_file()
        for name, engine in {
            "llama.cpp, flash attention": "llama-flash",
            "llama.cpp, plain attention": "llama-plain",
        }.items():
            run = partial(runs.peer, runs.llama_python(), engine, file)
            found.append(Entrant(name, file.stat().st_size, run))
    return found


def race(field: list[Entrant], job: Job, rounds: int) -> list[Result]:
    results = [Result(entrant.name, job.threads, entrant.file_bytes, []) for entrant in field]
    for _ in range(rounds):
        for entrant, result in zip(field, results, strict=True):
            run = entrant.run(job)
            if run.prompt_tokens != PROMPT_TOKENS:
                sys.exit(f"{entrant.name} read {run.prompt_tokens} tokens, and not {PROMPT_TOKENS}")
            speeds = f"{run.prompt_tokens_per_second:.0f} and {run.tokens_per_second:.1f} tokens a second"
            print(f"{entrant.name}, threads {job.threads}: {speeds}", file=sys.stderr)
            result.rounds.append(run)
    return results


def table(results: list[Result]) -> list[str]:
    lines = [
        "| Engine | Threads | Prompt, tokens/s | Decoding, tokens/s | Peak memory, MB | File, MB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for result in results:
        speeds = f"{result.prompt_speed():.0f} | {result.decode_speed():.1f}"
        memory = f"{sizes.megabytes(result.peak_bytes())} | {sizes.megabytes(result.file_bytes)}"
        lines.append(f"| {result.name} | {result.threads} | {speeds} | {memory} |")
    return lines


def standing(ours: Result, results: list[Result], tokens: int) -> list[str]:
    """Inferrite's speeds over the best of any other entrant with as many threads, and its memory."""
    lines = ["", f"{OURS}, threads {ours.threads}:", ""]
    if others := [each for each in results if each.threads == ours.threads and each.name != OURS]:
        for title, speed in {"Prompt": Result.prompt_speed, "Decoding": Result.decode_speed}.items():
            best = max(others, key=speed)
            lines.append(f"- {title}: {speed(ours) / speed(best):.2f}x the fastest other ({best.name}).")
    memory = sizes.memory_report(ours.peak_bytes(), smollm2.onnx_folder(), PROMPT_TOKENS + tokens)
    return [*lines, f"- Peak memory: {memory}."]


def report(results: list[Result], tokens: int) -> str:
    lines = [f"{processors()}; {runs.GENAI}, {runs.LLAMA_CPP}.".replace("==", " "), "", *table(results)]
    for result in results:
        if result.name == OURS:
            lines += standing(result, results, tokens)
    # The engines round differently, so their texts part ways. A reader can tell whether each makes sense.
    texts = {result.name: result.rounds[0].text for result in results}
    lines += ["", "What each wrote:", "", *(f"- {name}: {text!r}" for name, text in texts.items())]
    return "\n".join(lines) + "\n"


def main() -> None:
    args = parse_arguments()
    field = entrants(args.engine or ENGINES, args.binary)
    jobs = [Job(PROMPT_FILE, args.tokens, threads) for threads in args.threads or [1, 2]]
    results = [result for job in jobs for result in race(field, job, args.rounds)]

    rounds = [{"engine": r.name, "threads": r.threads, **run._asdict()} for r in results for run in r.rounds]
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.with_suffix(".json").write_text(
        json.dumps({"machine": processors(), "runs": rounds}, indent=1)
    )
    text = report(results, args.tokens)
    args.output.with_suffix(".md").write_text(text)
    print(text, end="")


if __name__ == "__main__":
    main()
