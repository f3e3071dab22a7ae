"""`PerProcess`: an engine of the extension module that is made again after a fork."""

import os
from collections.abc import Callable

from . import _native


class PerProcess:
    """A fork has none of its parent's threads, which may have held locks, so it needs engines of its own."""

    def __init__(self, make: Callable[[], _native.Engine]) -> None:
        self._make = make
        self._engine: _native.Engine | None = None

    def get(self) -> _native.Engine:
        """The engine for this process. The first call in each makes it."""
        if self._engine is None or self._engine.process != os.getpid():
            self._engine = self._make()
        return self._engine
