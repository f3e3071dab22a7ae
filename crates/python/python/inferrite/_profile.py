"""The result of `Engine.take_profile`."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from . import _native


class Profile:
    """The time of each layer over some runs. Printing it gives a table."""

    def __init__(self, native: _native.Profile) -> None:
        self._native = native

    def __str__(self) -> str:
        return self._native.table()

    def report(self) -> dict[str, Any]:
        """The medians of each layer and operator, as `inferrite profile --json` gives them."""
        return json.loads(self._native.report_json())

    def write_trace(self, path: str | PathLike[str], runs: int = 10) -> None:
        """Writes the first runs as a Chrome trace, which ui.perfetto.dev opens."""
        Path(path).write_text(self._native.trace_json(runs), encoding="utf-8")

    def write_html(self, path: str | PathLike[str]) -> None:
        """Writes a web page with the timeline and a sortable table."""
        Path(path).write_text(self._native.html(Path(path).stem), encoding="utf-8")
