"""Generates greedy text with another engine, and prints the figures that `inferrite generate --json` gives.

Usage: peers.py ENGINE MODEL PROMPT_FILE TOKENS THREADS

As in Inferrite's command, the prompt is the first thing that the model runs, and loading is not timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Loaded(NamedTuple):
    """A model that is ready to read its prompt."""

    prompt_tokens: int
    # Does the work for each token when it is asked for it. No token stops it.
    tokens: Iterator[int]
    to_text: Callable[[list[int]], str]


def genai(folder: Path, prompt: str, count: int, threads: int) -> Loaded:
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)
    prompt_ids = tokenizer.encode(prompt)
    # The greatest length is that of the cache, and the least keeps the model from stopping.
    length = len(prompt_ids) + count
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
    generator = og.Generator(model, parameters)

    def tokens() -> Iterator[int]:
        generator.append_tokens(prompt_ids)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return Loaded(len(prompt_ids), tokens(), tokenizer.decode)


def llama(file: Path, prompt: str, count: int, threads: int, flash_attention: bool) -> Loaded:
    import llama_cpp

    # The prompt may be this long.
    batch_size = 512
    model = llama_cpp.Llama(
        str(file),
        n_ctx=batch_size + count,
        n_batch=batch_size,
        # It reads a prompt a little faster in parts of this size than all at once.
        n_ubatch=128,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attention,
        # With a mapped file, the first prompt would pay for the page faults of loading.
        use_mmap=False,
        verbose=False,
    )
    prompt_ids = model.tokenize(prompt.encode(), add_bos=False)

    def tokens() -> Iterator[int]:
        """Calls the C functions, which compute only the last position's logits, and copy nothing."""
        ids = prompt_ids
        while True:
            array = (llama_cpp.llama_token * len(ids))(*ids)
            if status := llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(array, len(ids))):
                sys.exit(f"llama_decode returned {status}")
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            ids = [int(np.ctypeslib.as_array(logits, [model.n_vocab()]).argmax())]
            yield ids[0]

    return Loaded(len(prompt_ids), tokens(), lambda ids: model.detokenize(ids).decode(errors="replace"))


ENGINES: dict[str, Callable[[Path, str, int, int], Loaded]] = {
    "genai": genai,
    "llama-flash": partial(llama, flash_attention=True),
    "llama-plain": partial(llama, flash_attention=False),
}


def measure(loaded: Loaded, count: int) -> dict[str, object]:
    start = time.perf_counter()
    generated = [next(loaded.tokens)]
    first = time.perf_counter()
    generated += [next(loaded.tokens) for _ in range(count - 1)]
    end = time.perf_counter()
    return {
        "text": loaded.to_text(generated),
        "prompt_tokens": loaded.prompt_tokens,
        "generated_tokens": count,
        "prompt_tokens_per_second": loaded.prompt_tokens / (first - start),
        "tokens_per_second": (count - 1) / (end - first),
    }


if __name__ == "__main__":
    engine, model, prompt_file, count, threads = sys.argv[1:]
    loaded = ENGINES[engine](Path(model), Path(prompt_file).read_text(), int(count), int(threads))
    print(json.dumps(measure(loaded, int(count))))
