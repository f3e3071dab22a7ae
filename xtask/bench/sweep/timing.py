"""Checks and times one case, in Inferrite and in the format's own engine."""

import argparse
import json
import statistics
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import engines
import numpy as np

from .case import Case


class Failure(Exception):
    """An engine refused a case, or the two disagree."""


class Times(NamedTuple):
    """The milliseconds that a run takes."""

    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        """Inferrite's speed as a multiple of the other engine's."""
        return self.theirs / self.ours


def inferrite(args: argparse.Namespace, *words: object) -> str:
    """What a command prints. Only the SIMD backend may run layers, so a fallback shows as a refusal."""
    command = [str(word) for word in [args.binary, *words, "--backends", "simd"]]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise Failure(f"refused: {finished.stderr or f'exit status {finished.returncode}'}")
    return finished.stdout


def compare(case: Case, ours: engines.Tensors, theirs: engines.Tensors) -> None:
    """Fails unless the outputs agree as closely as the case asks."""
    for name, expected in theirs.items():
        found = ours[name]
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            wanted = f"{expected.dtype}{list(expected.shape)}"
            raise Failure(f"wrong: {name} is {found.dtype}{list(found.shape)}, not {wanted}")
        if np.array_equal(found, expected, equal_nan=True):
            continue
        if expected.dtype.kind == "f":
            error, limit = engines.distance({name: found}, {name: expected}), case.tolerance
        else:
            error, limit = np.abs(found.astype(np.int64) - expected.astype(np.int64)).max(), case.steps
        # Written so that NaN fails.
        if not error <= limit:
            raise Failure(f"wrong: {name} is off by {error:.3g}, and {limit:.3g} is allowed")


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """The median of at least five runs, as in `inferrite bench`."""
    timer = timeit.Timer(run)
    return 1e3 * statistics.median(timer.repeat(max(5, int(seconds / timer.timeit(1))), 1))


def race(args: argparse.Namespace, case: Case, model: Path, threads: int) -> Times:
    """Writes the case to `model`, with its inputs beside it, and gives each engine's best round."""
    file, inputs = case.make(np.random.default_rng(0))
    feed, produced = model.with_name("inputs.npz"), model.with_name("outputs.npz")
    model.write_bytes(file)
    np.savez(feed, allow_pickle=False, **inputs)
    engine = engines.NATIVE[model.suffix]
    try:
        peer = engines.ENGINES[engine][1](model, inputs, threads)
        expected = peer.answer()
    except Exception as error:  # The engines' errors have no closer base class in common.
        raise Failure(f"refused by {engine}: {error}") from error

    options = [model, "--input", feed, "--threads", threads]
    inferrite(args, "run", *options, "--output", produced)
    with np.load(produced) as outputs:
        compare(case, dict(outputs), expected)

    def ours() -> float:
        return json.loads(inferrite(args, "bench", *options, "--seconds", args.seconds, "--json"))[
            "median_ms"
        ]

    rounds = [Times(ours(), median_ms(peer.run, args.seconds)) for _ in range(args.rounds)]
    return Times(min(times.ours for times in rounds), min(times.theirs for times in rounds))
