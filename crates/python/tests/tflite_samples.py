"""Small TFLite models, written with the classes that LiteRT generates from its schema."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray


def table(name: str, /, **fields: Any) -> Any:
    """A table of the schema with these fields set."""
    made = getattr(schema, f"{name}T")()
    vars(made).update(fields)
    return made


class File:
    """A model as it is built. Tensors and operators go to the subgraph that was begun last."""

    def __init__(self) -> None:
        self.model = table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")], signatureDefs=[]
        )
        self.begin()

    def begin(self) -> None:
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, name: str, shape: Sequence[int], element: str = "float32", **fields: Any) -> int:
        """A size of -1 is open, and 1 at first."""
        if -1 in shape:
            fields["shapeSignature"] = list(shape)
        kind = getattr(schema.TensorType, element.upper())
        sizes = [abs(size) for size in shape]
        self.graph.tensors.append(table("Tensor", name=name, shape=sizes, type=kind, **fields))
        return len(self.graph.tensors) - 1

    def constant(self, name: str, values: NDArray[Any], **fields: Any) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return self.tensor(
            name, values.shape, values.dtype.name, buffer=len(self.model.buffers) - 1, **fields
        )

    def add(self, op: str, inputs: list[int], outputs: list[int], options: str = "", **fields: Any) -> None:
        code = getattr(schema.BuiltinOperator, op)
        codes = self.model.operatorCodes
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        operator = table("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = table(options, **fields)
        self.graph.operators.append(operator)

    def ports(self, inputs: dict[str, int], outputs: dict[str, int], signature: str = "") -> None:
        """The names are those of the signature, which lists them in the opposite order to the subgraph."""
        self.graph.inputs, self.graph.outputs = [*inputs.values()], [*outputs.values()]
        if signature:
            entry = table("SignatureDef", signatureKey=signature, subgraphIndex=len(self.model.subgraphs) - 1)
            entry.inputs, entry.outputs = (
                [table("TensorMap", name=name, tensorIndex=index) for name, index in reversed(ports.items())]
                for ports in (inputs, outputs)
            )
            self.model.signatureDefs.append(entry)

    def handle(self, variable: str) -> int:
        handle = self.tensor(variable, [], "resource")
        self.add("VAR_HANDLE", [], [handle], "VarHandleOptions", container="", sharedName=variable)
        return handle

    def finish(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def scales(*scale: float, zero_point: int = 0) -> Any:
    return table("QuantizationParameters", scale=list(scale), zeroPoint=[zero_point] * len(scale))


def convolution() -> bytes:
    """An `int8` convolution, then `DEQUANTIZE`. It has no shape signatures, and no rank for its output."""
    file = File()
    weights = (np.arange(18, dtype=np.int8) - 9).reshape(2, 3, 3, 1)
    kernel = file.constant("kernel", weights, quantization=scales(0.5, 0.25))
    bias = file.constant("bias", np.array([4, -8], np.int32), quantization=scales(0.25, 0.125))
    real = file.tensor("real", [])
    image = file.tensor("image", [1, 4, 4, 1], "int8", quantization=scales(0.5, zero_point=3))
    sums = file.tensor("sums", [1, 2, 2, 2], "int8", quantization=scales(0.125, zero_point=-1))
    window = {"padding": schema.Padding.VALID, "strideW": 1, "strideH": 1}
    file.add("CONV_2D", [image, kernel, bias], [sums], "Conv2DOptions", **window)
    file.add("DEQUANTIZE", [sums], [real])
    file.ports({"image": image}, {"real": real})
    return file.finish()


def arithmetic() -> bytes:
    """Two signatures, each with two inputs of any length."""
    file = File()
    for key, op in [("subtract", "SUB"), ("divide", "DIV")]:
        if key == "divide":
            file.begin()
        result, negated, left, right = (file.tensor(f"{key}:{part}", [-1, 2]) for part in range(4))
        file.add(op, [left, right], [result], f"{op.title()}Options")
        file.add("NEG", [left], [negated])
        file.ports({"left": left, "right": right}, {"result": result, "negated": negated}, key)
    return file.finish()


def where() -> bytes:
    """One output whose shape depends on the input's contents, one whose shape does not, and the input."""
    file = File()
    mask, opposite = file.tensor("mask", [4], "bool"), file.tensor("opposite", [4], "bool")
    positions = file.tensor("positions", [-1, 1], "int64")
    file.add("WHERE", [mask], [positions])
    file.add("LOGICAL_NOT", [mask], [opposite])
    file.ports({"mask": mask}, {"positions": positions, "opposite": opposite, "mask": mask})
    return file.finish()


def cast(source: str, target: str, shape: Sequence[int]) -> bytes:
    file = File()
    x, y = file.tensor("x", shape, source, hasRank=True), file.tensor("y", shape, target, hasRank=True)
    file.add("CAST", [x], [y])
    file.ports({"x": x}, {"y": y})
    return file.finish()


def sparse() -> bytes:
    """`x + [[7, 0, 8], [0, 9, 0]]`, of which only three are stored."""
    file = File()
    narrow = schema.SparseIndexVector.Uint8Vector
    columns = table(
        "DimensionMetadata",
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=narrow,
        arraySegments=table("Uint8Vector", values=[0, 2, 3]),
        arrayIndicesType=narrow,
        arrayIndices=table("Uint8Vector", values=[0, 2, 1]),
    )
    levels = [table("DimensionMetadata", denseSize=2), columns]
    sparsity = table("SparsityParameters", traversalOrder=[0, 1], dimMetadata=levels)
    stored = file.constant("stored", np.array([7, 8, 9], np.float32), sparsity=sparsity)
    file.graph.tensors[stored].shape = [2, 3]
    dense, x, y = (file.tensor(name, [2, 3]) for name in ["dense", "x", "y"])
    file.add("DENSIFY", [stored], [dense])
    file.add("ADD", [x, dense], [y], "AddOptions")
    file.ports({"x": x}, {"y": y})
    return file.finish()


def recurrent(with_resource: bool = False) -> bytes:
    """An RNN that sums its inputs, in a variable tensor. Its second input only passes through.

    With a resource variable, the result is added to that too.
    """
    file = File()
    one = file.constant("one", np.ones((1, 1), np.float32))
    zero = file.constant("zero", np.zeros(1, np.float32))
    x, y, other = (file.tensor(name, [1, 1]) for name in ["x", "y", "other"])
    file.add("RNN", [x, one, one, zero, file.tensor("state", [1, 1], isVariable=True)], [y], "RNNOptions")
    if with_resource:
        file.add("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)
        handle, old, step = file.handle("total"), file.tensor("old", [1, 1]), y
        y = file.tensor("new", [1, 1])
        file.add("READ_VARIABLE", [handle], [old])
        file.add("ADD", [old, step], [y], "AddOptions")
        file.add("ASSIGN_VARIABLE", [handle, y], [])
    file.ports({"x": x, "other": other}, {"y": y, "other": other})
    if with_resource:
        file.begin()
        ten = file.constant("ten", np.array([[10]], np.float32))
        file.add("ASSIGN_VARIABLE", [file.handle("total"), ten], [])
    return file.finish()


def counter(initializing: Sequence[str] = ("add", "peek", "other"), unknown: str = "") -> bytes:
    """Signatures that add to a resource variable, read it, and read one that nothing changes.

    Those in `initializing` give the variables their first values. `unknown` has an operator that no one has.
    """
    file = File()
    initializer = 3
    for key, variable in [("add", "total"), ("peek", "total"), ("other", "fixed")]:
        if key in initializing:
            file.add("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=initializer)
        if key == unknown:
            file.add("CUSTOM", [], [])
            file.model.operatorCodes[-1].customCode = "Unheard"
        handle = file.handle(variable)
        x, old, y = (file.tensor(name, [1]) for name in ["x", "old", "y"])
        file.add("READ_VARIABLE", [handle], [old])
        file.add("ADD", [old, x], [y], "AddOptions")
        if key == "add":
            file.add("ASSIGN_VARIABLE", [handle, y], [])
        file.ports({"x": x}, {"y": y}, key)
        file.begin()
    ten = file.constant("ten", np.array([10], np.float32))
    for variable in ["total", "fixed"]:
        file.add("ASSIGN_VARIABLE", [file.handle(variable), ten], [])
    return file.finish()


def gather() -> bytes:
    file = File()
    rows = file.constant("rows", np.array([5, 6], np.float32))
    index, row = file.tensor("index", [1], "int32"), file.tensor("row", [1])
    file.add("GATHER", [rows, index], [row], "GatherOptions")
    file.ports({"index": index}, {"row": row})
    return file.finish()


def unknown_operator() -> bytes:
    file = File()
    x, y = file.tensor("x", [1]), file.tensor("y", [1])
    file.add("CUSTOM", [x], [y])
    file.model.operatorCodes[0].customCode = "Unheard"
    file.ports({"x": x}, {"y": y})
    return file.finish()
