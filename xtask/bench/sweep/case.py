"""What a case of the sweep is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from engines import Tensors


class Model(NamedTuple):
    """The contents of a model's file, and the inputs to run it on."""

    file: bytes
    inputs: Tensors


@dataclass(frozen=True)
class Case:
    """A small model that spends its time in one operator."""

    # Unique within its format.
    name: str
    # As docs/operators.md spells them, after their domain if it has a name: `com.microsoft.Attention`.
    operators: tuple[str, ...]
    # Called only if the case is selected.
    make: Callable[[np.random.Generator], Model]
    # How far a float output may lie from the other engine's (L2), relative to its size.
    tolerance: float = 1e-4
    # By how much an element of an integer output may differ: 1 where the two engines round differently.
    steps: int = 0
