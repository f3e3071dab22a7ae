"""Signatures, variables and tied outputs, through `Engine`."""

import pickle
from typing import Any

import numpy as np
import pytest
from inferrite import Engine, UnsupportedError
from samples import LISTENER
from test_processes import succeeds

ROW = np.linspace(-1, 1, 48, dtype=np.float32)[None]


def first(engine: Engine, **inputs: Any) -> float:
    """The first element of the first output."""
    return float(engine.run(None, inputs)[0].flat[0])


def test_signatures_share_their_variables() -> None:
    engine = Engine(LISTENER, signature="feed")
    assert engine.signatures == ["decode", "feed", "noise", "prefill", "read", "store"]
    read, store = engine.signature("read"), engine.signature("store")
    assert [[port.name for port in it.get_outputs()] for it in (engine, read)] == [["count"], ["y"]]
    at_first = first(read, x=ROW)
    assert [first(engine, x=ROW), first(read.signature("feed"), x=ROW)] == [1, 2]
    assert first(read, x=ROW) != at_first
    store.run(None, {"x": -ROW})
    assert first(read, x=ROW) == 0
    # This one has no variable of its own.
    engine.signature("decode").reset_state()
    assert [first(read, x=ROW), first(engine, x=ROW)] == [at_first, 1]


def test_a_signature_that_cannot_be_used_spares_the_others() -> None:
    engine = Engine(LISTENER)
    with pytest.raises(UnsupportedError, match="RANDOM_UNIFORM"):
        engine.signature("noise")
    with pytest.raises(ValueError, match='no signature "absent".*"feed"'):
        engine.signature("absent")
    assert first(engine.signature("feed"), x=ROW) == 1


def test_a_new_state_is_shared_by_its_own_signatures_only() -> None:
    feed = Engine(LISTENER).signature("feed")
    assert first(feed, x=ROW) == 1
    other = feed.with_new_state()
    again = other.signature("read").signature("feed")
    assert [first(it, x=ROW) for it in (other, again, feed, other)] == [1, 2, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_pickles_and_forks_keep_the_signature_and_start_the_state_anew() -> None:
    feed = Engine(LISTENER).signature("feed")
    same, other = feed.signature("feed"), feed.with_new_state()
    assert [first(it, x=ROW) for it in (feed, other)] == [1, 1]
    assert first(pickle.loads(pickle.dumps(feed)), x=ROW) == 1

    def child() -> None:
        assert [first(it, x=ROW) for it in (feed, same, other)] == [1, 2, 1]

    assert succeeds("fork", child)
