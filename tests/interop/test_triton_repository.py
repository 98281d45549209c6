"""tritonclient.http against a repository, with ONNX Runtime for the answers and Triton's own messages for the forms."""

import json

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from google.protobuf import json_format, text_format
from triton_repository import CLASSIFIER, LABELS, serving_repository, write_classifier
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.utils import InferenceServerException

PIXELS = np.random.default_rng(7).standard_normal((3, 3, 16, 16), dtype=np.float32)


@pytest.fixture
def client(tmp_path):
    with serving_repository(tmp_path) as address, triton.InferenceServerClient(address) as opened:
        yield opened


def infer(client, version="", pixels=PIXELS, **output):
    inputs = [triton.InferInput("pixels", list(pixels.shape), "FP32").set_data_from_numpy(pixels)]
    outputs = [triton.InferRequestedOutput("scores", **output)]
    return client.infer("classifier", inputs, version, outputs).as_numpy("scores")


def expected(tmp_path, version):
    session = onnxruntime.InferenceSession(tmp_path / f"models/classifier/{version}/model.onnx")
    return session.run(None, {"pixels": PIXELS})[0].reshape(3, 10)


def test_versions_reshape_labels_and_statistics(client, tmp_path):
    assert {"classification", "model_repository", "statistics"} <= set(client.get_server_metadata()["extensions"])
    assert client.get_model_metadata("classifier")["versions"] == ["2", "3"]
    np.testing.assert_allclose(infer(client, "2"), expected(tmp_path, 2), atol=1e-5)
    scores = expected(tmp_path, 3)
    for row, best in zip(scores, infer(client, class_count=2), strict=True):
        found = [
            (float(value), int(index), label) for value, index, label in (each.decode().split(":") for each in best)
        ]
        assert found == [(pytest.approx(row[i], abs=1e-5), i, LABELS[i]) for i in np.argsort(-row)[:2]]
    with pytest.raises(InferenceServerException, match="max_batch_size, 8"):
        infer(client, pixels=np.tile(PIXELS, (3, 1, 1, 1)))

    statistics = client.get_inference_statistics("classifier", "3")
    (newest,) = json_format.ParseDict(statistics, service_pb2.ModelStatisticsResponse()).model_stats
    assert (newest.inference_count, newest.execution_count, newest.inference_stats.fail.count) == (3, 1, 1)
    assert len(client.get_inference_statistics()["model_stats"]) == 4


def test_the_config_is_the_one_that_protobuf_reads(client):
    written = text_format.Parse(CLASSIFIER, model_config_pb2.ModelConfig())
    served = json_format.ParseDict(client.get_model_config("classifier"), model_config_pb2.ModelConfig())
    for field in "name", "max_batch_size", "input", "output", "version_policy":
        assert getattr(served, field) == getattr(written, field), field


def test_a_config_may_come_with_the_load(client):
    config = text_format.Parse(CLASSIFIER, model_config_pb2.ModelConfig())
    config.max_batch_size = 2
    config.version_policy.specific.versions.append(1)
    client.load_model("classifier", config=json_format.MessageToJson(config))
    assert client.get_model_metadata("classifier")["versions"] == ["1"]
    served = client.get_model_config("classifier")
    client.load_model("classifier", config=json.dumps(served | {"max_batch_size": 3}))
    assert client.get_model_config("classifier") == served | {"max_batch_size": 3}
    with pytest.raises(InferenceServerException, match=r"file:4/model\.onnx"):
        client.load_model("classifier", config="{}", files={"file:4/model.onnx": b"bytes"})


def test_load_and_unload(client, tmp_path):
    def states():
        index = client.get_model_repository_index()
        return {each["version"]: each["state"] for each in index if each["name"] == "classifier"}

    newest = write_classifier(tmp_path / "models/classifier/4", 4)
    client.load_model("classifier")
    assert states() == {"3": "READY", "4": "READY"}
    scores = expected(tmp_path, 4)
    newest.write_bytes(b"half a file")
    with pytest.raises(InferenceServerException, match="version 4: damaged"):
        client.load_model("classifier")
    np.testing.assert_allclose(infer(client), scores, atol=1e-5)
    client.unload_model("classifier")
    assert set(states().values()) == {"UNAVAILABLE"} and not client.is_model_ready("classifier")
