"""Writes an ONNX case as one expression: `case("add", "Add", noise(64, 64), weights(64))`."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, helper, numpy_helper

from .case import Case, Model

OPSET = 24
# Typical shapes, of about a megabyte as floats: images with their channels first, and a transformer's tokens.
IMAGE = (1, 64, 56, 56)
PHOTO = (1, 3, 320, 320)
TOKENS = (1, 256, 768)


@dataclass(frozen=True)
class Drawn:
    """A tensor whose values are drawn when its case is made, and afresh for each use."""

    draw: Callable[[np.random.Generator], np.ndarray]
    # Whether it is an initializer, rather than an input of the model.
    stored: bool = False


def noise(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1) -> Drawn:
    return Drawn(lambda rng: (scale * rng.standard_normal(shape, np.float32)).astype(dtype))


def uniform(low: float, high: float, *shape: int, dtype: DTypeLike = np.float32) -> Drawn:
    """From `low` up to, and for integers without, `high`."""
    if np.dtype(dtype).kind == "f":
        return Drawn(lambda rng: np.asarray(rng.uniform(low, high, shape), dtype))
    return Drawn(lambda rng: np.asarray(rng.integers(int(low), int(high), shape), dtype))


def indices(count: int, *shape: int) -> Drawn:
    return uniform(0, count, *shape, dtype=np.int64)


def uint8(*shape: int) -> Drawn:
    return uniform(0, 256, *shape, dtype=np.uint8)


def flags(*shape: int, share: float = 0.5) -> Drawn:
    return Drawn(lambda rng: rng.random(shape) < share)


def given(value: object, dtype: DTypeLike | None = None) -> Drawn:
    """An input of the model with this value."""
    return Drawn(lambda _: np.asarray(value, dtype))


def stored(tensor: Drawn) -> Drawn:
    return replace(tensor, stored=True)


def weights(*shape: int) -> Drawn:
    return stored(noise(*shape, scale=1 / math.sqrt(math.prod(shape[1:]))))


def int8_weights(*shape: int) -> Drawn:
    """Of seven bits, with which ONNX Runtime's sums cannot saturate on AVX2."""
    return stored(uniform(-64, 64, *shape, dtype=np.int8))


class Node:
    """An operator and its operands. As an operand, it stands for its first output.

    An operand is a `Drawn`, a `Node`, `None` to leave one out, or a constant, whose Python floats become
    `float32`. An operator of another domain is written as `com.microsoft.Gelu`.
    """

    def __init__(self, operator: str, *operands: object, outputs: int = 1, **attributes: Any) -> None:
        self.operator, self.operands, self.outputs, self.attributes = operator, operands, outputs, attributes

    def operators(self) -> Iterator[str]:
        """Its own, and those of the nodes that it depends on."""
        yield self.operator
        for operand in self.operands:
            if isinstance(operand, Node):
                yield from operand.operators()


class Builder:
    """Turns a `Node` and all that it depends on into a graph."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.graph = GraphProto(name="case")
        self.inputs: dict[str, np.ndarray] = {}

    def node(self, node: Node) -> NodeProto:
        operands = [self.operand(operand) for operand in node.operands]
        outputs = [f"y{len(self.graph.node)}_{index}" for index in range(node.outputs)]
        domain, _, operator = node.operator.rpartition(".")
        self.graph.node.append(
            helper.make_node(operator, operands, outputs, domain=domain, **node.attributes)
        )
        return self.graph.node[-1]

    def operand(self, operand: object) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Node):
            return self.node(operand).output[0]
        value = operand.draw(self.rng) if isinstance(operand, Drawn) else np.asarray(operand)
        if isinstance(operand, Drawn) and not operand.stored:
            name = f"x{len(self.inputs)}"
            self.inputs[name] = value
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            self.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
        else:
            name = f"w{len(self.graph.initializer)}"
            value = value.astype(np.float32) if value.dtype == np.float64 else value
            self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name


def case(
    name: str,
    operator: str,
    *operands: object,
    version: int = OPSET,
    tolerance: float = Case.tolerance,
    steps: int = Case.steps,
    **attributes: Any,
) -> Case:
    """A model of the opset `version`, which gives the outputs of one `Node`."""
    last = Node(operator, *operands, **attributes)

    def make(rng: np.random.Generator) -> Model:
        builder = Builder(rng)
        builder.graph.output.extend(map(helper.make_empty_tensor_value_info, builder.node(last).output))
        domains = {node.domain: 1 for node in builder.graph.node} | {"": version}
        opsets = [helper.make_opsetid(*domain) for domain in domains.items()]
        model = helper.make_model(builder.graph, ir_version=11, opset_imports=opsets)
        return Model(model.SerializeToString(), builder.inputs)

    return Case(name, tuple(last.operators()), make, tolerance, steps)


def dashed(operator: str) -> str:
    """A case's name for an operator: `reduce-log-sum` for `ReduceLogSum`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z].)", "-", operator.rpartition(".")[2]).lower()
