"""Writes `listener.tflite`, whose signatures share weights and variables. It needs TensorFlow 2.15."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

WIDTH = 48
ROW = tf.TensorSpec([1, WIDTH])
ROWS = tf.TensorSpec([None, WIDTH])


class Listener(tf.Module):
    def __init__(self) -> None:
        self.weights = tf.constant(np.sin(np.arange(WIDTH * WIDTH)).reshape(WIDTH, WIDTH) / 8, tf.float32)
        self.total = tf.Variable(tf.fill([1, WIDTH], 0.5), name="total")
        self.count = tf.Variable([0.0], name="count")

    @tf.function(input_signature=[ROW])
    def feed(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        self.total.assign_add(tf.tanh(x @ self.weights))
        return {"count": self.count.assign_add([1.0])}

    @tf.function(input_signature=[ROW])
    def read(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": (self.total + x) @ self.weights}

    @tf.function(input_signature=[ROW])
    def store(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """Assigns a variable without reading it."""
        self.total.assign(x)
        return {"y": -x}

    @tf.function(input_signature=[ROW])
    def noise(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """Has an operator that Inferrite lacks."""
        return {"y": x + tf.random.uniform([1, WIDTH])}

    @tf.function(input_signature=[tf.TensorSpec([4, WIDTH]), ROWS])
    def prefill(self, x: tf.Tensor, past: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.remember(x, past)

    @tf.function(input_signature=[ROW, ROWS])
    def decode(self, x: tf.Tensor, past: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.remember(x, past)

    def remember(self, x: tf.Tensor, past: tf.Tensor) -> dict[str, tf.Tensor]:
        """Uses no variable: its cache is an input and an output, as in a converted language model."""
        present = tf.concat([past, x @ self.weights], 0)
        return {"y": tf.reduce_sum(present, 0, keepdims=True), "present": present}


model = Listener()
keys = ["feed", "read", "store", "noise", "prefill", "decode"]
with tempfile.TemporaryDirectory() as folder:
    tf.saved_model.save(model, folder, {key: getattr(model, key) for key in keys})
    converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=keys)
    Path(__file__).with_name("listener.tflite").write_bytes(converter.convert())
