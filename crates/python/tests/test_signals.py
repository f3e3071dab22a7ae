"""Ctrl-C. Neither model here would end in any reasonable time."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
import samples
from inferrite import Engine


@contextmanager
def interrupted() -> Iterator[None]:
    """Sends SIGINT after half a second, and expects the block to end in `KeyboardInterrupt`."""
    # A job that a script starts in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)


def test_it_stops_a_run_and_the_engine_stays_usable() -> None:
    engine = Engine(samples.endless(), max_iterations=2**62)
    with interrupted():
        engine.run(None, {"trips": 2**62, "x": [1.0]})
    assert engine.run(None, {"trips": 3, "x": [1.0]})[0].tolist() == [-1]


def test_a_handler_cannot_wait_for_the_run_that_it_has_interrupted() -> None:
    engine = Engine(samples.endless(), max_iterations=2**62)

    def handle(*_: object) -> None:
        with pytest.raises(RuntimeError, match="signal handler"):
            engine.run(None, {"trips": 1, "x": [1.0, 2.0]})
        raise KeyboardInterrupt

    with interrupted():
        signal.signal(signal.SIGINT, handle)
        engine.run(None, {"trips": 2**62, "x": [1.0]})


def test_it_stops_a_load() -> None:
    model = samples.slow_to_fold()
    with interrupted():
        Engine(model, limits={"folding": 1e18})
