"""Writes three Keras models through tf2onnx: exports_keras.py FOLDER. It runs in an environment of its own."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow
import tf2onnx
from keras import layers

VOCABULARY = 30_000


def convolutional() -> Any:
    """Pads, depthwise layers and ReLU6, all with channels last."""
    body = keras.applications.MobileNetV2((None, None, 3), include_top=False, weights=None, pooling="avg")
    return keras.Model(body.input, layers.Dense(1000)(body.output))


def recurrent() -> Any:
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 128)(ids)
    x = layers.Bidirectional(layers.LSTM(256, return_sequences=True))(x)
    return keras.Model(ids, layers.Dense(16)(layers.GRU(128)(x)))


def attending() -> Any:
    gelu = partial(keras.activations.gelu, approximate=True)  # tf2onnx lacks the exact form's Erfc
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 256)(ids)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, gelu)(x)))
    return keras.Model(ids, x)


def enliven(model: Any) -> None:
    """Fresh biases are zero, and fresh batch norms let the signal fade away."""
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(weight + np.random.default_rng(0).normal(0, 0.1, weight.shape))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        model(np.random.default_rng(0).normal(size=(4, 128, 128, 3)), training=True)


def write(model: Any, name: str, path: Path) -> None:
    enliven(model)
    signature = [tensorflow.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, name)]
    tf2onnx.convert.from_function(tensorflow.function(lambda x: model(x)), signature, output_path=str(path))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    write(convolutional(), "photos", Path(sys.argv[1], "cnn.onnx"))
    write(recurrent(), "ids", Path(sys.argv[1], "lstm.onnx"))
    write(attending(), "ids", Path(sys.argv[1], "attention.onnx"))
