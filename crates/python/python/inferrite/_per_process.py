"""`PerProcess`: an engine or a language model of the extension module that is made again after a fork."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

from . import _native

Native = TypeVar("Native", "_native.Engine", "_native.LanguageModel")


class PerProcess(Generic[Native]):
    """A fork has none of its parent's threads, which may have held locks, so it needs engines of its own."""

    def __init__(self, make: Callable[[], Native]) -> None:
        self._make: Callable[[], Native] = make
        self._engine: Native | None = None

    def get(self) -> Native:
        """The engine for this process. The first call in each makes it."""
        if self._engine is None or self._engine.process != os.getpid():
            self._engine = self._make()
        return self._engine
