"""Converts SmolLM2 from Hugging Face for llama.cpp. Usage: to_gguf.py REPOSITORY TARGET

Every matrix is Q4_0, as with `llama-quantize --pure`. Without that option, the embeddings, which also give
the logits, would have 8 bits, and llama.cpp would read more bytes for each token than the other engines.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def interleave_halves(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint's rotary embedding pairs rows half a head apart, and llama.cpp's pairs neighbours."""
    halves = matrix.reshape(-1, 2, head_size // 2, matrix.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(matrix.shape)


def add_weights(writer: gguf.GGUFWriter, weights: dict[str, np.ndarray], config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in weights.items():
        array = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            array = interleave_halves(array, config["hidden_size"] // config["num_attention_heads"])
        kind = gguf.GGMLQuantizationType.Q4_0 if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(array, kind), raw_dtype=kind)


def main() -> None:
    repository, target = sys.argv[1:]
    config, tokenizer = (
        json.loads(Path(hf_hub_download(repository, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(target, "llama")
    add_sizes(writer, config)
    add_tokenizer(writer, tokenizer, config)
    add_weights(writer, load_file(hf_hub_download(repository, "model.safetensors")), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
