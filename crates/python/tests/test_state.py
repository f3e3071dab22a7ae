"""Signatures, variables and tied outputs, through `Engine`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import samples
from inferrite import Engine, InputError, LimitError, UnsupportedError
from numpy.testing import assert_allclose, assert_array_equal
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


PAST = "past_key_values.0.key"


def step(engine: Engine, tokens: list[int], start: int, **more: Any) -> list[Any]:
    """Runs `samples.decoder` on tokens that follow `start` others."""
    end = start + len(tokens)
    feed = {"input_ids": [tokens], "position_ids": [np.arange(start, end) % 8], "attention_mask": [[1] * end]}
    return engine.run(None, feed | more)


def converse(engine: Engine, tokens: list[int]) -> Any:
    """The logits of each token, with a tied cache."""
    return np.array([step(engine, [token], engine.state_length)[0] for token in tokens])


@pytest.mark.parametrize(
    "settings",
    [
        {"tie_caches": True},
        {"tie": {"present.0.key": PAST}, "state_capacity": 100},
        {"tie": {"present.0.key": (PAST, 1)}},
    ],
)
def test_a_tied_cache_gives_the_untied_results(settings: dict[str, Any]) -> None:
    untied, tied = (
        Engine(samples.decoder()),
        pickle.loads(pickle.dumps(Engine(samples.decoder(), **settings))),
    )
    ports = [[port.name for port in it] for it in (tied.get_inputs(), tied.get_outputs(), tied.get_states())]
    assert ports == [["input_ids", "position_ids", "attention_mask"], ["logits"], [PAST]]
    past = np.zeros((1, 0, 8), np.float32)
    for tokens in [[1, 2, 3], *([token % 8] for token in range(80))]:
        [found] = step(tied, tokens, tied.state_length)
        expected, past = step(untied, tokens, past.shape[1], **{PAST: past})
        assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
    assert_array_equal(tied.get_state(PAST), past)


def test_a_cache_outlasts_mistakes_and_can_be_cut_back() -> None:
    engine = Engine(samples.decoder(), tie_caches=True, state_capacity=4)
    logits = converse(engine, [1, 2, 3])
    for mistake, error, message in [
        (lambda: step(engine, [99], 3), InputError, "99"),
        (lambda: step(engine, [1, 2], 3), LimitError, "4"),
        (lambda: step(engine, [1], 3, **{PAST: engine.get_state(PAST)}), InputError, "tied"),
        (lambda: engine.truncate_state(4), InputError, "4"),
        (lambda: engine.truncate_state(-1), InputError, "-1"),
        (lambda: engine.get_state("absent"), InputError, PAST),
        (lambda: engine.set_state(PAST, np.zeros((1, 2, 3))), InputError, PAST),
    ]:
        with pytest.raises(error, match=message):
            mistake()
        assert engine.state_length == 3
    engine.truncate_state(1)
    assert_array_equal(converse(engine, [2, 3]), logits[1:])


def test_conversations_run_side_by_side() -> None:
    engine = Engine(samples.decoder(), tie_caches=True)
    talks = [[(number * position) % 8 for position in range(40)] for number in range(6)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda talk: converse(engine.with_new_state(), talk), talks))
    for talk, found in zip(talks, together, strict=True):
        engine.reset_state()
        assert_array_equal(found, converse(engine, talk))


def test_threads_take_turns_with_one_state() -> None:
    engine = Engine(samples.detector(), tie={"h_out": "h_in"})
    with ThreadPoolExecutor(4) as pool:
        scores = pool.map(lambda _: first(engine, frame=[[-1, 0]]), range(200))
        assert sorted(scores) == list(range(1, 201))


@pytest.mark.parametrize("element", [samples.FLOAT, samples.BFLOAT16])
def test_a_state_is_converted_as_an_input_is(element: int) -> None:
    engine = Engine(samples.detector(element), tie={"h_out": "h_in"})
    engine.set_state("h_in", [[1, 2], [3, 4]])
    engine.run(None, {"frame": np.ones((2, 2))})
    assert_array_equal(engine.get_state("h_in"), np.array([[2, 3], [4, 5]], np.float32), strict=True)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"tie": {"h_out": "absent"}}, ValueError, "absent"),
        ({"tie": {"h_out": ("h_in", -1)}}, ValueError, "axis of 'h_out'"),
        ({"tie": [("h_out", "h_in")]}, TypeError, "dict"),
        ({"tie_caches": True}, ValueError, "present"),
        ({"state_capacity": -1}, ValueError, "state_capacity"),
    ],
)
def test_ties_are_checked(settings: dict[str, Any], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        Engine(samples.detector(), **settings)
