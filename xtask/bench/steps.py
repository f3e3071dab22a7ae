"""Times jobs whose shapes change at every step, through Python's `run`, beside ONNX Runtime."""

import argparse
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import models
import numpy as np
from engines import Tensors
from jobs import JOBS

THEIRS, OURS, TIED = "ONNX Runtime", "Inferrite", "With a tied cache"
# The median step's relative L2 error may be this much.
MAX_ERROR = 1e-3


class Measurement(NamedTuple):
    # The mean of the steps after the first.
    ms: float
    peak_mb: float
    results: list[np.ndarray]


def open_session(engine: str, model: Path, threads: int) -> Any:  # noqa: ANN401
    if engine == THEIRS:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(model, options)

    import inferrite

    return inferrite.Engine(model, threads=threads, tie_caches=engine == TIED)


def measure(engine: str, job: str, model: Path, threads: int) -> Measurement:
    session = open_session(engine, model, threads)
    inputs, outputs = (
        [port.name for port in ports] for ports in (session.get_inputs(), session.get_outputs())
    )
    seconds = []

    def step(tensors: Tensors) -> Tensors:
        feed = {name: tensors[name] for name in inputs}
        start = time.perf_counter()
        results = session.run(None, feed)
        seconds.append(time.perf_counter() - start)
        return dict(zip(outputs, results, strict=True))

    # A view would keep the whole output in memory.
    results = [result.copy() for result in JOBS[job].steps(step, inputs)]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Measurement(1e3 * statistics.mean(seconds[1:]), peak_mb, results)


def race(job: str, model: Path, threads: int, rounds: int) -> dict[str, Measurement]:
    """Each engine's fastest round. They take turns, each time in a new process."""
    engines = [THEIRS, OURS, TIED] if JOBS[job].has_cache else [THEIRS, OURS]
    best: dict[str, Measurement] = {}
    for engine in engines * rounds:
        with multiprocessing.get_context("forkserver").Pool(1) as process:
            latest = process.apply(measure, (engine, job, model, threads))
        best[engine] = min(best.get(engine, latest), latest, key=lambda measurement: measurement.ms)
    for engine in engines[1:]:
        pairs = zip(best[engine].results, best[THEIRS].results, strict=True)
        error = statistics.median(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
        if not error <= MAX_ERROR:
            sys.exit(f"{job}: {engine} is {error:.1e} from {THEIRS}")
    return best


def main() -> None:
    parser = argparse.ArgumentParser("cargo xtask bench-steps", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--threads", type=int, action="append", help="may be repeated (default: 1 and 2)")
    parser.add_argument("--rounds", type=int, default=3, help="each engine's best one counts (default: 3)")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {', '.join(sorted(unknown))}")

    files = {job: models.fetch(f"{job}.onnx", JOBS[job].make) for job in args.jobs}
    install = "-m pip install --quiet --no-deps --force-reinstall ./crates/python"
    subprocess.run([sys.executable, *install.split()], check=True)

    print(f"| Job | Threads | {THEIRS}, ms | {OURS}, ms | Ratio | {TIED} | {THEIRS}, MB | {OURS}, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for job, model in files.items():
        for threads in args.threads or [1, 2]:
            best = race(job, model, threads, args.rounds)
            theirs, ours = best[THEIRS], best[OURS]
            tied = f"{theirs.ms / best[TIED].ms:.2f}x" if TIED in best else ""
            times = f"{theirs.ms:.1f} | {ours.ms:.1f} | {theirs.ms / ours.ms:.2f}x | {tied}"
            print(f"| {job} | {threads} | {times} | {theirs.peak_mb:.0f} | {ours.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
