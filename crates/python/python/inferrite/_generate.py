"""`LanguageModel`, with `Generation` for one answer and `Conversation` for a chat."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, TypedDict, Unpack

from . import _native
from ._engine import check_not_negative, native_limits
from ._errors import warn_of_absent
from ._per_process import PerProcess


class GenerationOptions(TypedDict, total=False):
    """The keyword arguments for one answer. Sampling that is left out is as the model's folder recommends.

    Attributes:
        max_tokens: The most tokens to generate. The default is 1024.
        temperature: A higher one gives more varied text, and 0 always the likeliest token.
        top_k: Samples among this many of the likeliest tokens. 0 keeps all.
        top_p: Samples among the fewest likeliest tokens whose probabilities add up to this. 1 keeps all.
        seed: Makes sampling repeatable.
        ignore_stop: Whether to go on past the model's stop tokens.
    """

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    ignore_stop: bool


class Generation:
    """One answer, as an iterator over its pieces of text. The model runs as each is asked for."""

    def __init__(self, native: "_native.Generation") -> None:
        self._native = native

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece = self._native.next_piece()
        if piece is None:
            raise StopIteration
        return piece

    def finish(self) -> str:
        """Generates the rest of the answer, and returns all of it."""
        for _ in self:
            pass
        return self.text

    @property
    def text(self) -> str:
        """The pieces so far, joined."""
        return self._native.progress()["text"]

    @property
    def tokens(self) -> list[int]:
        """The ids of the tokens so far, without the prompt's and the stop token that ends the answer."""
        return self._native.progress()["tokens"]

    @property
    def stop_reason(self) -> Literal["stop_token", "max_tokens", "context_full"] | None:
        """Why the answer has ended. It is `None` until then, and if the answer was interrupted."""
        return self._native.progress()["stop_reason"]

    @property
    def prompt_tokens(self) -> int:
        """The number of the prompt's tokens, with those of the chat template and of earlier turns."""
        return self._native.progress()["prompt_tokens"]

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens were in the KV cache already."""
        return self._native.progress()["cached_tokens"]

    @property
    def generated_tokens(self) -> int:
        """The number of `tokens`."""
        return len(self.tokens)

    @property
    def prompt_tokens_per_second(self) -> float | None:
        """How fast the prompt was read, up to the first token. It is `None` before that."""
        return self._native.progress()["prompt_tokens_per_second"]

    @property
    def tokens_per_second(self) -> float | None:
        """How fast tokens came after the first. It is `None` before the second."""
        return self._native.progress()["tokens_per_second"]


class Conversation:
    """A chat, which keeps its KV cache from turn to turn. `LanguageModel.conversation` starts one."""

    def __init__(self, native: "_native.Conversation") -> None:
        self._native = native

    def send(self, text: str, **options: Unpack[GenerationOptions]) -> Generation:
        """Adds a message from the user, and starts the answer. An earlier answer ends where it is."""
        return Generation(self._native.send(text, _with_defaults(options)))

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy of the messages so far, each with its `role` and `content`."""
        return self._native.messages()


class LanguageModel:
    """A decoder with its tokenizer, chat template and stop tokens. Threads may share it.

    Args:
        folder: A folder from Optimum or onnxruntime-genai, one of its ONNX files, or `hf:OWNER/REPO[/PATH]`.

    The other arguments are those of `Engine`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        backends: str | Sequence[str] | None = None,
        threads: int | None = None,
        spin: float | None = None,
        affinity: Iterable[int] | None = None,
        precision: Literal["f32", "f16", "bf16", "int8"] = "f32",
        device: str | int | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        if not hasattr(_native, "LanguageModel"):
            raise NotImplementedError("this build of Inferrite does not have the feature `generate`")
        cores = None if affinity is None else list(affinity)
        check_not_negative({"threads": threads, "affinity": min(cores or [0]), **(limits or {})})
        if isinstance(backends, str):
            backends = backends.split(",")
        source = os.fspath(folder)
        self._source = source if source.startswith("hf:") else os.path.abspath(source)
        # These are arguments of this method too, so that unpickling can call it with them.
        self._settings: dict[str, Any] = {
            "backends": None if backends is None else list(backends),
            "threads": threads,
            "spin": spin,
            "affinity": cores,
            "precision": precision,
            "device": None if device is None else str(device),
            "limits": native_limits(limits or {}),
        }
        settings = self._settings | _OTHER_ENGINE_SETTINGS
        self._native = PerProcess(partial(_native.LanguageModel, self._source, settings, settings["limits"]))
        warn_of_absent(self._native.get().absent_backends, stacklevel=2)

    def generate(
        self,
        prompt: str | Iterable[Mapping[str, str]],
        *,
        system: str | None = None,
        raw: bool = False,
        **options: Unpack[GenerationOptions],
    ) -> Generation:
        """Starts the answer to a prompt, or to messages such as `[{"role": "user", "content": "Hello"}]`.

        A prompt is the user's message. With `raw`, or if the model has no chat template, it is a text that
        the model continues.
        """
        model = self._native.get()
        is_text = isinstance(prompt, str) and system is None
        if raw and not is_text:
            raise ValueError("raw=True continues a text, and takes neither messages nor a system message")
        if isinstance(prompt, str):
            if is_text and (raw or not model.has_chat_template):
                return Generation(model.complete(prompt, _with_defaults(options)))
            prompt = [{"role": "user", "content": prompt}]
        return Generation(model.reply(_after_system(system, prompt), _with_defaults(options)))

    def conversation(
        self, messages: Iterable[Mapping[str, str]] = (), *, system: str | None = None
    ) -> Conversation:
        """Starts a chat, or goes on from the `messages` of an earlier one."""
        return Conversation(self._native.get().conversation(_after_system(system, messages)))

    @property
    def has_chat_template(self) -> bool:
        """Whether it can answer messages. A base model, such as GPT-2, only continues text."""
        return self._native.get().has_chat_template

    @property
    def context_length(self) -> int | None:
        """The most tokens that a prompt and its answer may have together, if the folder says."""
        return self._native.get().context_length

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self._source, **self._settings), ()


# The extension module takes all of an engine's settings. It ties a language model's cache itself.
_OTHER_ENGINE_SETTINGS: dict[str, Any] = {
    "tune": False,
    "cache_dir": None,
    "disk_cache": True,
    "optimize": True,
    "profile": False,
    "tie": {},
    "tie_caches": False,
    "state_capacity": None,
}


def _with_defaults(options: GenerationOptions) -> dict[str, Any]:
    known = GenerationOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {[*known]}")
    complete: dict[str, Any] = {**dict.fromkeys(known), "ignore_stop": False, **options}
    check_not_negative({name: complete[name] for name in ["max_tokens", "top_k", "seed"]})
    return complete


def _after_system(system: str | None, messages: Iterable[Mapping[str, str]]) -> list[Mapping[str, str]]:
    listed = [*messages] if system is None else [{"role": "system", "content": system}, *messages]
    for message in listed:
        if not (isinstance(message, Mapping) and {"role", "content"} <= message.keys()):
            raise TypeError(f"a message is a dict with a 'role' and a 'content', not {message!r}")
    return listed
