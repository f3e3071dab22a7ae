"""Times Inferrite beside other engines: each in its own process, taking turns, and at full precision."""

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import engines
import models
import numpy as np
from engines import NATIVE, PACKAGES
from models import TARGET
from results import OURS, Result, chart, processors, table

RUST_ENGINES = TARGET / "release/rust-engines"
DEFAULT_MODELS = [name for name in models.SOURCES if name not in models.TINY | models.PRODUCTS]
# What the engines' JSON may hold. Each is also a field of `Result`.
FIGURES = {"median_ms", "first_result_ms", "peak_memory_bytes"}


def parse_arguments() -> argparse.Namespace:
    epilog = "For language models, see `cargo xtask bench generate --help` and `generate-3b --help`."
    parser = argparse.ArgumentParser("cargo xtask bench", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=DEFAULT_MODELS,
        help=f"files, or patterns for: {', '.join(models.SOURCES)}",
    )
    add("--threads", type=int, action="append", help="may be repeated (default: 1 and 2)")
    add("--rounds", type=int, default=3, help="each engine's best one counts (default: 3)")
    add("--seconds", type=float, default=1, help="for each round and engine (default: 1)")
    add("--no-rust-engines", action="store_true", help="leave out tract and rten, which take long to build")
    add("--binary", type=Path, help="time this inferrite, and do not build one")
    add("--output", type=Path, default=TARGET / "bench/results", help="gets the endings .md, .svg and .json")
    return parser.parse_args()


def prepare(args: argparse.Namespace) -> None:
    """Installs OpenVINO and builds the Rust programs, unless that is done or not wanted."""
    if not importlib.util.find_spec("openvino"):  # without its dependencies, one of which sends telemetry
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "openvino==2026.5.1"], check=True
        )
    if not args.binary:
        subprocess.run(["cargo", "build", "--release", "--package", "inferrite-cli"], check=True)
        args.binary = TARGET / "release/inferrite"
    if not args.no_rust_engines:
        manifest = models.HERE / "rust-engines/Cargo.toml"
        subprocess.run(
            ["cargo", "build", "--release", "--manifest-path", manifest, "--target-dir", TARGET], check=True
        )


def distance(binary: Path, model: Path, feed: Path) -> float:
    """How far Inferrite's outputs lie from those of the format's own engine, relative to their size."""
    produced = feed.with_name("outputs.npz")
    subprocess.run([binary, "run", model, "--input", feed, "--output", produced], check=True)
    _, load = engines.ENGINES[NATIVE[model.suffix]]
    return engines.distance(dict(np.load(produced)), load(model, dict(np.load(feed)), 1).answer())


def commands(args: argparse.Namespace, model: Path, feed: Path, threads: int) -> dict[str, list[object]]:
    """For each engine, the command that times the model and prints its figures as JSON."""
    ours = [args.binary, "bench", model, "--input", feed, "--threads", threads, "--seconds", args.seconds]
    found = {OURS: [*ours, "--json"]}
    for engine in (NATIVE[model.suffix], "OpenVINO"):
        found[engine] = [sys.executable, "-B", engines.__file__, engine, model, threads, args.seconds, feed]
    if not args.no_rust_engines:
        arrays = [feed.with_name(f"{index}.npy") for index in range(len(np.load(feed)))]
        for engine in ["tract", "rten"] if model.suffix == ".onnx" else ["tract"]:
            found[engine] = [RUST_ENGINES, engine, model, threads, args.seconds, *arrays]
    return found


def race(result: Result, entrants: dict[str, list[object]], rounds: int) -> None:
    """Keeps each engine's best round, as noise only ever adds time."""
    for _ in range(rounds):
        for engine, command in list(entrants.items()):
            done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
            if done.returncode:
                reason = f"{engine} cannot run {result.model}: {' '.join(done.stderr.split())[-200:]}"
                if engine in (OURS, *NATIVE.values()):
                    sys.exit(reason)
                print(reason, file=sys.stderr)
                del entrants[engine]
                continue
            figures = json.loads(done.stdout)
            for name in FIGURES & figures.keys():
                best = getattr(result, name)
                best[engine] = min(figures[name], best.get(engine, figures[name]))


def measure(args: argparse.Namespace, model: Path, scratch: Path) -> list[Result]:
    """Checks Inferrite's outputs for one model, then times every engine at each thread count."""
    feed = scratch / "inputs.npz"
    inputs = models.inputs(model)
    np.savez(feed, allow_pickle=False, **inputs)
    for index, array in enumerate(inputs.values()):
        np.save(scratch / f"{index}.npy", array)
    apart = distance(args.binary, model, feed)
    inspection = subprocess.check_output([args.binary, "inspect", model, "--input", feed, "--json"])
    layers = json.loads(inspection)["layers"]
    quantized = any(tensor["quantization"] for layer in layers for tensor in layer["inputs"])
    # On quantized models, established engines differ among themselves by tens of percent.
    if not apart <= (0.5 if quantized else 1e-3):
        sys.exit(f"{model.name}: the outputs are {apart:.2%} away from those of {NATIVE[model.suffix]}")

    results = [Result(model.name, threads, apart) for threads in args.threads or [1, 2]]
    for result in results:
        race(result, commands(args, model, feed, result.threads), args.rounds)
        times = ", ".join(f"{engine} {ms:.2f}" for engine, ms in result.median_ms.items())
        print(f"{model.name}, threads {result.threads}: {times} ms; {result.ratio():.2f}x", file=sys.stderr)
    return results


def machine() -> str:
    """The CPU and the other engines' versions, for the report."""
    versions = ", ".join(f"{engine} {importlib.metadata.version(name)}" for engine, name in PACKAGES.items())
    return f"{processors()}; {versions}"


def main() -> None:
    args = parse_arguments()
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0"}
    files = [file for pattern in args.models for file in models.select(pattern)]
    prepare(args)
    with TemporaryDirectory() as scratch:
        results = [result for model in files for result in measure(args, model, Path(scratch))]

    data = {"machine": machine(), "results": [dataclasses.asdict(result) for result in results]}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.with_suffix(".json").write_text(json.dumps(data, indent=1))
    args.output.with_suffix(".md").write_text(table(results, machine()))
    args.output.with_suffix(".svg").write_text(chart(results, machine()), encoding="utf-8")
    print(f"{table(results, machine())}\nThe chart is {args.output.with_suffix('.svg')}")


if __name__ == "__main__":
    main()
