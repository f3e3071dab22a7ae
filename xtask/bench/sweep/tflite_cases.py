"""The sweep's TFLite cases."""

from .case import Case

CASES: list[Case] = []
# Why an operator has no case, and the operators of which that is true.
UNTIMED: dict[str, list[str]] = {}
