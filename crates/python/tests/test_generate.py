"""Language models, on a tiny one whose answers `expected` works out."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import inferrite
import pytest
import samples


def expected(prompt: str, count: int) -> str:
    """The model's greedy answer: each token is the sum of those before it, plus their number."""
    text = prompt
    for _ in range(count):
        text += samples.LETTERS[(sum(map(samples.LETTERS.index, text)) + len(text)) % len(samples.LETTERS)]
    return text[len(prompt) :]


@pytest.fixture
def model(tmp_path: Path) -> inferrite.LanguageModel:
    return inferrite.LanguageModel(samples.language_model(tmp_path), threads=2)


def test_an_answer_streams_and_reports(model: inferrite.LanguageModel) -> None:
    answer = model.generate("hi", system="be", max_tokens=9)
    assert (answer.text, answer.stop_reason, answer.tokens_per_second) == ("", None, None)
    assert [*answer] == [*expected("sbeuhia", 9)]
    assert answer.tokens == [samples.LETTERS.index(letter) for letter in answer.finish()]
    assert (answer.prompt_tokens, answer.generated_tokens, answer.stop_reason) == (7, 9, "max_tokens")
    assert min(answer.prompt_tokens_per_second or 0, answer.tokens_per_second or 0) > 0


def test_a_prompt_is_messages_or_a_raw_text(model: inferrite.LanguageModel, tmp_path: Path) -> None:
    assert model.generate([{"role": "tool", "content": "hi"}], max_tokens=5).finish() == expected("thia", 5)
    assert model.generate("hi", raw=True, max_tokens=5).finish() == expected("hi", 5)
    (tmp_path / "chat_template.jinja").unlink()
    base = inferrite.LanguageModel(tmp_path)
    assert (base.has_chat_template, base.generate("hi", max_tokens=5).finish()) == (False, expected("hi", 5))
    with pytest.raises(inferrite.InputError, match="no chat template"):
        base.conversation()


def test_a_conversation_keeps_its_cache_and_its_earlier_answers(model: inferrite.LanguageModel) -> None:
    chat = model.conversation(system="be")
    first = chat.send("hi")
    start = next(first) + next(first)
    with pytest.raises(inferrite.InputError, match="context holds 3000"):
        chat.send("a" * 3000)
    start += next(first)
    second = chat.send("more", max_tokens=4)
    assert ([*first], first.text) == ([], expected("sbeuhia", 3))
    assert (second.finish(), second.cached_tokens) == (expected(f"sbeuhia{start}umorea", 4), 9)
    assert [message["content"] for message in chat.messages] == ["be", "hi", start, "more", second.text]
    resumed = model.conversation(chat.messages)
    assert resumed.send("go", max_tokens=6).finish() == chat.send("go", max_tokens=6).finish()


def test_threads_share_a_model_and_a_seed_fixes_the_text(model: inferrite.LanguageModel) -> None:
    def sample(seed: int) -> str:
        return model.generate("hi", temperature=1, top_k=10, top_p=0.9, seed=seed, max_tokens=30).finish()

    with ThreadPoolExecutor(4) as pool:
        texts = [*pool.map(sample, [1, 2, 1, 2])]
    assert texts[:2] == texts[2:] and texts[0] != texts[1]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"temperature": -1}, ValueError, "temperature"),
        ({"top_k": -1}, ValueError, "top_k"),
        ({"max_new_tokens": 5}, TypeError, "max_new_tokens"),
        ({"raw": True, "system": "be"}, ValueError, "raw"),
        ({"prompt": ["hi"]}, TypeError, "a message is a dict"),
    ],
)
def test_wrong_arguments_are_named(
    model: inferrite.LanguageModel, arguments: dict[str, Any], error: type[Exception], cause: str
) -> None:
    with pytest.raises(error, match=cause):
        model.generate(**{"prompt": "hi", **arguments})


def test_a_missing_file_is_an_os_error(tmp_path: Path) -> None:
    with pytest.raises(OSError, match=r"has no tokenizer\.json"):
        inferrite.LanguageModel(tmp_path)


def test_a_model_can_be_pickled(model: inferrite.LanguageModel) -> None:
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.context_length, copy.generate("hi", max_tokens=5).finish()) == (3000, expected("uhia", 5))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_loads_the_model_again_and_cannot_go_on_with_an_answer(model: inferrite.LanguageModel) -> None:
    answer = model.generate("hi", max_tokens=5)
    if (child := os.fork()) == 0:
        status = 1
        try:
            pytest.raises(RuntimeError, answer.finish)
            del answer
            status = int(model.generate("hi", max_tokens=5).finish() != expected("uhia", 5))
        finally:
            os._exit(status)
    assert (os.waitpid(child, 0)[1], answer.finish()) == (0, expected("uhia", 5))
