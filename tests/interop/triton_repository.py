"""A model repository as a Triton user has it, and a server on it."""

import os
from contextlib import contextmanager

import numpy as np
from conftest import serving
from onnx import TensorProto, helper, numpy_helper, save

LABELS = [f"class {n}" for n in range(10)]

CLASSIFIER = """name: "classifier"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [
  {
    name: "pixels"
    data_type: TYPE_FP32
    format: FORMAT_NCHW
    dims: [ 3, 16, 16 ]  # the file leaves the size free
  }
]
output [
  {
    name: "scores"
    data_type: TYPE_FP32
    dims: [ 10 ]
    reshape { shape: [ 10, 1, 1 ] }
    label_filename: "labels.txt"
  }
]
version_policy: { latest: { num_versions: 2 } }
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2, kind: KIND_CPU } ]
"""

MINILM = """backend: "onnxruntime"
max_batch_size: 16
input { name: "input_ids" data_type: TYPE_INT64 dims: -1 }
input { name: "attention_mask" data_type: TYPE_INT64 dims: -1 }
input { name: "token_type_ids" data_type: TYPE_INT64 dims: -1 }
"""


def write_classifier(folder, seed, side="side"):
    """Writes model.onnx there, and gives its path."""
    weights = np.random.default_rng(seed).standard_normal((10, 3, 3, 3), dtype=np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["pixels", "w"], ["maps"]),
            helper.make_node("GlobalAveragePool", ["maps"], ["scores"]),
        ],
        "classifier",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, side, side])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", 10, 1, 1])],
        [numpy_helper.from_array(weights, "w")],
    )
    folder.mkdir(parents=True)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx")
    return folder / "model.onnx"


@contextmanager
def serving_repository(folder, *more_flags):
    """Fills `folder`/models, and gives the HOST:PORT of a server that has loaded all of it."""
    models = folder / "models"
    for version in 1, 2, 3:
        write_classifier(models / f"classifier/{version}", version)
    (models / "classifier/config.pbtxt").write_text(CLASSIFIER)
    (models / "classifier/labels.txt").write_text("\n".join(LABELS) + "\n")
    write_classifier(models / "unconfigured/1", 0, side=16)
    (models / "minilm/1").mkdir(parents=True)
    (models / "minilm/1/model.onnx").symlink_to(os.environ["HELMGEMM_TEST_MINILM"])
    (models / "minilm/config.pbtxt").write_text(MINILM)
    flags = f"--model-repository={models}", "--follow-links"
    with serving(folder / "ledger.db", *flags, *more_flags) as address:
        yield address
