"""Writes TFLite models of one operator, in floats and as a converter would quantize them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import ArrayLike, DTypeLike

from .case import Case, Model


class Role(Enum):
    """Where an operand's values come from."""

    INPUT = auto()
    CONSTANT = auto()
    # These two are constants that have rules of their own for quantization.
    WEIGHTS = auto()
    BIAS = auto()
    # A variable tensor, which starts as zeros.
    STATE = auto()


class Quantization(NamedTuple):
    """`real = scale * (stored - zero_point)`. Several scales run along `axis`."""

    scale: float | np.ndarray
    zero_point: int = 0
    dtype: DTypeLike = np.int8
    axis: int = 0

    @staticmethod
    def covering(*arrays: np.ndarray) -> "Quantization":
        least = min(0, *(float(array.min()) for array in arrays))
        scale = (max(0, *(float(array.max()) for array in arrays)) - least) / 255 or 1
        return Quantization(scale, round(-128 - least / scale))

    def stored(self, real: np.ndarray) -> np.ndarray:
        scale = np.reshape(self.scale, [-1 if axis == self.axis else 1 for axis in range(real.ndim)])
        limits = np.iinfo(np.dtype(self.dtype).name)
        steps = np.clip(np.round(real / scale) + self.zero_point, limits.min, limits.max)
        return np.asarray(steps, self.dtype)


@dataclass(frozen=True)
class Operand:
    """An operator's input, before its values are drawn."""

    draw: Callable[[np.random.Generator], np.ndarray]
    role: Role = Role.INPUT
    # For weights: the axis of the output channels, if each has its own scale.
    axis: int | None = None
    # For a tensor that is quantized whatever the others are.
    quantization: Quantization | None = None


def floats(*shape: int, between: tuple[float, float] = (-4, 4)) -> Operand:
    return Operand(lambda random: np.asarray(random.uniform(*between, shape), np.float32))


def integers(*shape: int, below: int, dtype: DTypeLike = np.int32) -> Operand:
    return Operand(lambda random: np.asarray(random.integers(0, below, shape), dtype))


def flags(*shape: int, true: float = 0.5) -> Operand:
    return Operand(lambda random: random.random(shape) < true)


def given(values: ArrayLike, dtype: DTypeLike = np.int32) -> Operand:
    return Operand(lambda _: np.asarray(values, dtype))


def constant(operand: Operand) -> Operand:
    return replace(operand, role=Role.CONSTANT)


def setting(values: ArrayLike, dtype: DTypeLike = np.int32) -> Operand:
    """A small constant, such as a shape or a list of axes."""
    return constant(given(values, dtype))


def weights(*shape: int, axis: int | None = 0) -> Operand:
    return replace(floats(*shape, between=(-0.1, 0.1)), role=Role.WEIGHTS, axis=axis)


def bias(channels: int) -> Operand:
    return replace(floats(channels, between=(-1, 1)), role=Role.BIAS)


def state(*shape: int) -> Operand:
    return Operand(lambda _: np.zeros(shape, np.float32), Role.STATE)


def quantized(operand: Operand, quantization: Quantization) -> Operand:
    return replace(operand, quantization=quantization)


def options(table: str, **fields: object) -> Any:
    """One of the schema's tables of options: `options("Gelu", approximate=True)`."""
    return getattr(schema, f"{table}OptionsT")(**fields)


class Int8(Enum):
    """How the floats of an operator become bytes, if its output has no fixed `Quantization`."""

    # Each tensor's scale covers its own range.
    OWN_SCALES = auto()
    # All tensors share a scale.
    ONE_SCALE = auto()


class Tensor(NamedTuple):
    """A tensor of the model. An output's values give only its type, its shape and its range."""

    real: np.ndarray
    role: Role = Role.INPUT
    quantization: Quantization | None = None

    @property
    def stored(self) -> np.ndarray:
        return self.quantization.stored(self.real) if self.quantization else self.real

    def entry(self, name: str, model: Any) -> Any:
        """Its entry in the file. A constant also adds its buffer to `model`."""
        stored = self.stored
        dtype = getattr(schema.TensorType, stored.dtype.name.upper())
        entry = schema.TensorT(list(stored.shape), dtype, name=name, hasRank=True)
        entry.isVariable = self.role == Role.STATE
        if self.role not in (Role.INPUT, Role.STATE):
            entry.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(np.frombuffer(stored.tobytes(), np.uint8)))
        if self.quantization:
            scales = np.ravel(self.quantization.scale).tolist()
            entry.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=[self.quantization.zero_point] * len(scales),
                quantizedDimension=self.quantization.axis,
            )
        return entry


@dataclass(frozen=True)
class Operator:
    """A row of the tables of cases: a case as it stands, and another in `int8` if that says how."""

    name: str
    # `None` leaves an optional one out.
    operands: Sequence[Operand | None]
    # The bytes of a custom operator's options, or a builtin's table.
    options: Any = None
    # Tells the cases of one operator apart.
    variant: str = ""
    int8: Int8 | Quantization | None = None
    outputs: Sequence[DTypeLike | Quantization] = (np.float32,)
    # The scales that an integer LSTM takes from tensors without data.
    intermediates: Sequence[Quantization] = ()
    # An operator that makes floats of a complex output, which the two engines would give in different forms.
    then: str | None = None
    # As in `Case`, for the outputs that are floats and those that are quantized.
    tolerance: float = 1e-4
    steps: int = 1

    def cases(self) -> list[Case]:
        name = "-".join(filter(None, [self.name.lower().replace("_", "-"), self.variant]))
        steps = self.steps if any(isinstance(output, Quantization) for output in self.outputs) else 0
        operators = (self.name, self.then) if self.then else (self.name,)
        cases = [Case(name, operators, self.make, self.tolerance, steps)]
        if self.int8:
            steps = self.steps if np.float32 in self.outputs else 0
            cases.append(Case(f"{name}-int8", operators, self.make_int8, self.tolerance, steps))
        return cases

    def make(self, random: np.random.Generator) -> Model:
        return self.write(*self.tensors(random))

    def make_int8(self, random: np.random.Generator) -> Model:
        inputs, outputs = self.tensors(random)

        def is_float(tensor: Tensor) -> bool:
            return tensor.real.dtype == np.float32

        def calibrated(tensor: Tensor) -> Quantization:
            sharing = filter(None, inputs + outputs) if self.int8 == Int8.ONE_SCALE else [tensor]
            return Quantization.covering(*(tensor.real for tensor in sharing if is_float(tensor)))

        # The product of the scales so far. A bias comes last, and counts in steps of that.
        product: float | np.ndarray = 1.0
        for index, (operand, tensor) in enumerate(zip(self.operands, inputs, strict=True)):
            if operand and tensor and is_float(tensor):
                if operand.role == Role.WEIGHTS:
                    quantization = symmetric(tensor.real, operand.axis)
                elif operand.role == Role.BIAS:
                    quantization = Quantization(product, dtype=np.int32)
                else:
                    quantization = calibrated(tensor)
                product = product * quantization.scale
                inputs[index] = tensor._replace(quantization=quantization)
        fixed = self.int8 if isinstance(self.int8, Quantization) else None
        return self.write(
            inputs, [y._replace(quantization=fixed or calibrated(y)) if is_float(y) else y for y in outputs]
        )

    def tensors(self, random: np.random.Generator) -> tuple[list[Tensor | None], list[Tensor]]:
        """Draws the inputs, and runs LiteRT's plain kernel on them for the outputs."""
        inputs = [Tensor(x.draw(random), x.role, x.quantization) if x else None for x in self.operands]
        scalars = [
            Tensor(np.zeros(()), quantization=y) if isinstance(y, Quantization) else Tensor(np.zeros((), y))
            for y in self.outputs
        ]
        file, feeds = self.write(inputs, scalars)
        plain_kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=file, experimental_op_resolver_type=plain_kernels)
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feeds[port["name"]])
        interpreter.invoke()
        results = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
        return inputs, [y._replace(real=np.asarray(real)) for y, real in zip(scalars, results, strict=True)]

    def write(self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> Model:
        model = schema.ModelT(version=3, buffers=[schema.BufferT()])
        entries: list[Any] = []

        def add(tensor: Tensor | None, name: str) -> int:
            if not tensor:
                return -1
            entries.append(tensor.entry(name, model))
            return len(entries) - 1

        node = schema.OperatorT(
            inputs=[add(x, f"x{index}") for index, x in enumerate(inputs)],
            outputs=[add(y, f"y{index}") for index, y in enumerate(outputs)],
            intermediates=[add(Tensor(np.zeros(0), quantization=q), "") for q in self.intermediates],
        )
        if isinstance(self.options, bytes):
            code = schema.BuiltinOperator.CUSTOM
            node.customOptions = list(self.options)
        else:
            code = getattr(schema.BuiltinOperator, self.name)
            if self.options:
                node.builtinOptions = self.options
                table = type(self.options).__name__.removesuffix("T")
                node.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        custom_code = self.name if node.customOptions else None
        # LiteRT picks a kernel by the operands' types, and accepts version 1 of all operators but this.
        version = 2 if self.name == "BROADCAST_TO" else 1
        model.operatorCodes = [schema.OperatorCodeT(min(code, 127), custom_code, version, code)]
        nodes = [node]
        if self.then:
            numbers = add(Tensor(outputs[0].real.astype(np.complex64)), "complex")
            nodes.append(schema.OperatorT(1, [numbers], node.outputs))
            node.outputs = [numbers]
            model.operatorCodes.append(
                schema.OperatorCodeT(127, None, 1, getattr(schema.BuiltinOperator, self.then))
            )
        fed = {at: x for at, x in zip(node.inputs, inputs, strict=True) if x and x.role == Role.INPUT}
        model.subgraphs = [schema.SubGraphT(entries, list(fed), nodes[-1].outputs, nodes)]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return Model(bytes(builder.Output()), {entries[at].name: x.stored for at, x in fed.items()})


def symmetric(values: np.ndarray, axis: int | None) -> Quantization:
    """The quantization of weights, with a scale for each index along `axis` if there is one."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    return Quantization(np.abs(values).max(others) / 127, axis=axis or 0)
