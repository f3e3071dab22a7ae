"""Each file format's cases, and which of its operators they leave out."""

import re
from pathlib import Path
from typing import NamedTuple

from . import onnx_cases, tflite_cases
from .case import Case

OPERATORS = Path(__file__).parents[3] / "docs/operators.md"


class Format(NamedTuple):
    """A file format. In lower case, its name is the suffix of its files."""

    name: str
    cases: list[Case]
    # Why an operator has no case, and the operators of which that is true.
    untimed: dict[str, list[str]]

    @property
    def suffix(self) -> str:
        return f".{self.name.lower()}"

    def full_name(self, case: Case) -> str:
        return f"{self.name.lower()}/{case.name}"

    def operators(self) -> set[str]:
        """Those that Inferrite reads."""
        section = rf"^## {self.name} operators(?: of `(.+)`)?\n([^#]*)"
        return {
            f"{domain}.{operator}" if domain else operator
            for domain, listing in re.findall(section, OPERATORS.read_text(), re.MULTILINE)
            for operator in re.findall(r"`(\w+)`", listing)
        }

    def forgotten(self) -> list[str]:
        """The operators that have neither a case nor a reason for having none."""
        timed = (case.operators for case in self.cases)
        return sorted(self.operators().difference(*timed, *self.untimed.values()))


FORMATS = [
    Format("ONNX", onnx_cases.CASES, onnx_cases.UNTIMED),
    Format("TFLite", tflite_cases.CASES, tflite_cases.UNTIMED),
]
