"""Writes the JSON files beside this one: what ONNX Runtime and LiteRT answer for the tests' inputs.

Needs: pip install ai-edge-litert huggingface-hub onnxruntime scikit-image 'tokenizers<1'
Usage: record.py face_detection_short_range.tflite, from the wheel that faces.rs names
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

HERE = Path(__file__).parent
MINILM = "Xenova/all-MiniLM-L6-v2"
PADDING = 0
# Two pairs that mean the same, and share hardly a word.
SENTENCES = [
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "Shares fell sharply on Monday.",
    "The stock market started the week with losses.",
]


def rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def write(name: str, records: list[dict]) -> None:
    (HERE / name).write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


def sentences() -> list[dict]:
    """Each sentence is run alone, and its embedding is the mean of its tokens' vectors, at length one."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    session = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"))
    records = []
    for text in SENTENCES:
        tokens = [token for token in tokenizer.encode(text).ids if token != PADDING]
        ids = np.array([tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        records.append({"text": text, "tokens": tokens, "embedding": rounded(mean / np.linalg.norm(mean))})
    return records


def faces(model: str) -> list[dict]:
    """The anchors at which the detector finds a face more likely than not."""
    pixels = skimage.data.astronaut().reshape(1, 128, 4, 128, 4, 3).mean(axis=(2, 4)) / 127.5 - 1
    interpreter = Interpreter(model)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels.astype(np.float32))
    interpreter.invoke()
    outputs = {
        port["name"]: interpreter.get_tensor(port["index"])[0] for port in interpreter.get_output_details()
    }
    logits, regressors = outputs["classificators"][:, 0], outputs["regressors"]
    return [
        {"anchor": int(anchor), "logit": rounded(logits)[anchor], "regressors": rounded(regressors[anchor])}
        for anchor in np.flatnonzero(logits > 0)
    ]


write("sentences.json", sentences())
write("faces.json", faces(sys.argv[1]))
