"""Writes a Llama of random 4-bit weights, with the operators and files of onnxruntime-genai's builder.

Each matrix goes to the data file as soon as it is drawn, so the model is never in memory.
"""

import itertools
import json
import string
from pathlib import Path
from typing import BinaryIO, NamedTuple

import four_bit
import numpy as np
import onnx

DATA_FILE = "model.onnx.data"
END_OF_TEXT = "<|endoftext|>"
EPSILON = 1e-5


class Shape(NamedTuple):
    layers: int
    heads: int
    key_heads: int
    head_size: int
    feed_forward: int
    vocabulary: int
    context: int

    @property
    def hidden(self) -> int:
        return self.heads * self.head_size


# 3.2 billion weights. The real model's context is 131072.
LLAMA_3B = Shape(
    layers=28, heads=24, key_heads=8, head_size=128, feed_forward=8192, vocabulary=128256, context=8192
)

# The graph's start: GroupQueryAttention takes two lengths in place of the mask.
LENGTHS = """lengths () => () {
    axes = Constant<value = int64[1] {1}>()
    ones = Constant<value = int64[1] {1}>()
    counts = ReduceSum<keepdims = 0>(attention_mask, axes)
    last = Sub(counts, ones)
    last_positions = Cast<to = 6>(last)
    mask_shape = Shape(attention_mask)
    one = Constant<value = int64 {1}>()
    length = Gather<axis = 0>(mask_shape, one)
    total_length = Cast<to = 6>(length)
}"""


class Decoder:
    """A graph that is being built. Each method adds to it, and returns the name of its result."""

    def __init__(self, shape: Shape, data: BinaryIO) -> None:
        self.shape, self.data = shape, data
        self.random = np.random.default_rng(0)
        self.graph = onnx.parser.parse_graph(LENGTHS)
        self.graph.name = "random_llama"

    def store(self, name: str, array: np.ndarray) -> str:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = self.graph.initializer.add(name=name, data_type=dtype, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": DATA_FILE, "offset": self.data.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(array.data)
        return name

    def matrix(self, name: str, depth: int, channels: int) -> tuple[str, str]:
        packed, scales = four_bit.random_weights(self.random, depth, channels)
        return self.store(f"{name}.weight_Q4", packed), self.store(f"{name}.weight_scales", scales)

    def node(self, operator: str, inputs: list[str], outputs: list[str], **attributes: object) -> str:
        """`operator` may start with a domain."""
        domain, _, kind = operator.rpartition(".")
        node = onnx.helper.make_node(kind, inputs, outputs, outputs[0], domain=domain, **attributes)
        self.graph.node.append(node)
        return outputs[0]

    def multiply(self, name: str, x: str, matrix: tuple[str, str], depth: int, channels: int) -> str:
        attributes = four_bit.product_attributes(depth, channels, accuracy_level=4)
        return self.node("com.microsoft.MatMulNBits", [x, *matrix], [name], **attributes)

    def project(self, name: str, x: str, depth: int, channels: int) -> str:
        return self.multiply(name, x, self.matrix(name, depth, channels), depth, channels)

    def gains(self, name: str) -> str:
        return self.store(f"{name}.weight", np.ones(self.shape.hidden, np.float32))

    def add_and_normalize(self, name: str, residual: str, x: str) -> tuple[str, str]:
        """The normalized sum, and the sum."""
        operator = "com.microsoft.SkipSimplifiedLayerNormalization"
        self.node(operator, [residual, x, self.gains(name)], [name, "", "", f"{name}.sum"], epsilon=EPSILON)
        return name, f"{name}.sum"

    def embed(self, matrix: tuple[str, str]) -> str:
        packed, scales = matrix
        rows = onnx.numpy_helper.from_array(np.array([self.shape.vocabulary, self.shape.hidden // 2]))
        table = self.node("Reshape", [packed, self.node("Constant", [], ["rows"], value=rows)], ["table"])
        attributes = {"bits": 4, "block_size": four_bit.BLOCK_SIZE, "gather_axis": 0, "quantize_axis": 1}
        inputs = [table, "input_ids", scales]
        return self.node("com.microsoft.GatherBlockQuantized", inputs, ["embeddings"], **attributes)

    def attend(self, layer: int, x: str) -> str:
        shape, name = self.shape, f"layers.{layer}.attention"
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        present = [f"present.{layer}.{kind}" for kind in ("key", "value")]
        for ports, names, length in (self.graph.input, past, "past"), (self.graph.output, present, "total"):
            dims = ["batch_size", shape.key_heads, f"{length}_sequence_length", shape.head_size]
            ports.extend(onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, dims) for n in names)

        qkv = self.project(
            f"{name}.qkv", x, shape.hidden, shape.hidden + 2 * shape.key_heads * shape.head_size
        )
        mixed = self.node(
            "com.microsoft.GroupQueryAttention",
            [qkv, "", "", *past, "last_positions", "total_length", "cos_cache", "sin_cache"],
            [name, *present],
            num_heads=shape.heads,
            kv_num_heads=shape.key_heads,
            scale=shape.head_size**-0.5,
            do_rotary=1,
        )
        return self.project(f"{name}.output", mixed, shape.hidden, shape.hidden)

    def feed_forward(self, layer: int, x: str) -> str:
        shape, name = self.shape, f"layers.{layer}.mlp"
        gate = self.project(f"{name}.gate", x, shape.hidden, shape.feed_forward)
        up = self.project(f"{name}.up", x, shape.hidden, shape.feed_forward)
        silu = self.node("Mul", [gate, self.node("Sigmoid", [gate], [f"{name}.sigmoid"])], [f"{name}.silu"])
        gated = self.node("Mul", [silu, up], [f"{name}.gated"])
        return self.project(f"{name}.down", gated, shape.feed_forward, shape.hidden)

    def build(self) -> onnx.ModelProto:
        shape, port = self.shape, onnx.helper.make_tensor_value_info
        tokens = ["batch_size", "sequence_length"]
        self.graph.input.append(port("input_ids", onnx.TensorProto.INT64, tokens))
        mask = ["batch_size", "total_sequence_length"]
        self.graph.input.append(port("attention_mask", onnx.TensorProto.INT64, mask))
        self.graph.output.append(port("logits", onnx.TensorProto.FLOAT, [*tokens, shape.vocabulary]))

        frequencies = 500_000.0 ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        angles = np.outer(np.arange(shape.context), frequencies)
        self.store("cos_cache", np.cos(angles).astype(np.float32))
        self.store("sin_cache", np.sin(angles).astype(np.float32))

        # One matrix gives both the embeddings and the logits.
        tied = self.matrix("lm_head", shape.hidden, shape.vocabulary)
        residual = self.embed(tied)
        inputs = [residual, self.gains("norm")]
        x = self.node(
            "SimplifiedLayerNormalization", inputs, ["norm"], epsilon=EPSILON, axis=-1, stash_type=1
        )
        for layer in range(shape.layers):
            x, residual = self.add_and_normalize(f"layers.{layer}.norm1", residual, self.attend(layer, x))
            x, residual = self.add_and_normalize(
                f"layers.{layer}.norm2", residual, self.feed_forward(layer, x)
            )
        self.multiply("logits", x, tied, shape.hidden, shape.vocabulary)

        opsets = [onnx.helper.make_opsetid("", 22), onnx.helper.make_opsetid("com.microsoft", 1)]
        return onnx.helper.make_model(self.graph, ir_version=10, opset_imports=opsets)


def tokenizer(size: int) -> dict[str, object]:
    """A byte-level BPE of that many tokens: the end of text, each byte, and then runs of letters."""
    # Such a tokenizer writes the 68 bytes that are not printable as the characters from 256 up.
    codes = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100 + 68)]
    single = [END_OF_TEXT, *map(chr, codes)]
    runs = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(2))
    words = list(map("".join, itertools.islice(itertools.chain.from_iterable(runs), size - len(single))))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": END_OF_TEXT, "special": True, **plain}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(single + words)},
            "merges": [[word[:-1], word[-1]] for word in words],
        },
    }


def genai_config(shape: Shape) -> dict[str, object]:
    decoder = {
        "filename": "model.onnx",
        "head_size": shape.head_size,
        "hidden_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_hidden_layers": shape.layers,
        "num_key_value_heads": shape.key_heads,
        "inputs": {
            "input_ids": "input_ids",
            "attention_mask": "attention_mask",
            "past_key_names": "past_key_values.%d.key",
            "past_value_names": "past_key_values.%d.value",
        },
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
    }
    model = {"type": "llama", "context_length": shape.context, "vocab_size": shape.vocabulary}
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    return {
        "model": {**model, **special, "decoder": decoder},
        "search": {"do_sample": False, "max_length": shape.context, "past_present_share_buffer": True},
    }


def write(shape: Shape, folder: Path) -> None:
    folder.mkdir()
    with (folder / DATA_FILE).open("wb") as data:
        (folder / "model.onnx").write_bytes(Decoder(shape, data).build().SerializeToString())
    settings = {
        "genai_config.json": genai_config(shape),
        "tokenizer.json": tokenizer(shape.vocabulary),
        "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"}
        | dict.fromkeys(["bos_token", "eos_token", "unk_token"], END_OF_TEXT),
    }
    for name, contents in settings.items():
        (folder / name).write_text(json.dumps(contents, indent=1))
