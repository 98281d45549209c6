"""NVIDIA's tritonclient.http against the server, with ONNX Runtime and NumPy for the right answers."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from conftest import TYPES
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

RECORDING = Path(__file__).parents[1] / "server/end_to_end/minilm.json"
SENTENCES = [sentence["ids"] for sentence in json.loads(RECORDING.read_text())["sentences"]]
STATES = "last_hidden_state"
both_encodings = pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])


@pytest.fixture
def client(address):
    with triton.InferenceServerClient(address, concurrency=8) as opened:
        yield opened


@pytest.fixture(scope="module")
def runtime():
    return onnxruntime.InferenceSession(os.environ["HELMGEMM_TEST_MINILM"], providers=["CPUExecutionProvider"])


def make_inputs(arrays, binary=True):
    inputs = [triton.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)) for name, a in arrays.items()]
    # The client will send BF16 only as binary.
    return [each.set_data_from_numpy(arrays[each.name()], binary or each.datatype() == "BF16") for each in inputs]


def pad(sentences):
    length = max(map(len, sentences))
    ids = np.array([ids + [0] * (length - len(ids)) for ids in sentences], dtype=np.int64)
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def check_states(result, runtime, arrays):
    actual, (expected,) = result.as_numpy(STATES), runtime.run([STATES], arrays)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


def test_health_and_metadata(client, runtime):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("minilm") and client.is_model_ready("minilm", "1")
    assert not client.is_model_ready("minilm", "2") and not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    expected = [{"name": each.name, "datatype": "INT64", "shape": [-1, -1]} for each in runtime.get_inputs()]
    assert client.get_model_metadata("minilm")["inputs"] == expected
    assert client.get_model_config("minilm")["output"][0]["dims"] == [-1, -1, 384]
    index = client.get_model_repository_index()
    assert {each["name"]: each["state"] for each in index} == {"minilm": "READY", "transposer": "READY"}


@both_encodings
@pytest.mark.parametrize("sentences", [SENTENCES[:1], SENTENCES[2:], SENTENCES * 3], ids=["short", "long", "padded"])
def test_minilm_gives_onnx_runtimes_answers(client, runtime, sentences, binary):
    arrays = pad(sentences)
    result = client.infer("minilm", make_inputs(arrays, binary), outputs=[triton.InferRequestedOutput(STATES, binary)])
    check_states(result, runtime, arrays)
    assert ("data" in result.get_output(STATES)) != binary
    assert result.as_numpy(STATES).tobytes() == client.infer("minilm", make_inputs(arrays)).as_numpy(STATES).tobytes()


def extremes(name):
    dtype = np.dtype(triton_to_np_dtype(name))
    if "INT" in name:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, 2, 3, 4]
    else:
        values = [np.nan, np.inf, -np.inf, 0.0, 0.1, -1 / 3, 65504, 1e-7, 1]
    return np.array(values, dtype=dtype).reshape(3, 3)


@both_encodings
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_every_type_keeps_its_values(client, binary, compression):
    arrays = {name: extremes(name) for name in TYPES}
    outputs = [triton.InferRequestedOutput(f"{name}_out", binary) for name in reversed(TYPES)]
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer("transposer", make_inputs(arrays, binary), outputs=outputs, **options)
    for name, array in arrays.items():
        assert result.as_numpy(f"{name}_out").tobytes() == array.T.tobytes(), name


def test_request_options_and_the_ledger(client, ledger):
    request_id = 'caf\u00e9 "7"\n'
    inputs = make_inputs(pad(SENTENCES[:1]))
    options = {"priority": 1, "timeout": 60_000_000, "parameters": {"note": "x"}, "query_params": {"a": 1}}
    assert client.infer("minilm", inputs, "1", request_id=request_id, **options).get_response()["id"] == request_id
    with closing(sqlite3.connect(ledger)) as db:
        rows = db.execute("SELECT model, status, energy_uj > 0 FROM requests WHERE caller_id = ?", [request_id])
        assert rows.fetchall() == [("minilm", 200, 1)]


def test_concurrent_requests_get_their_own_answers(client, runtime):
    batches = [pad([[101, 2000 + i, *SENTENCES[i % 2][1:]]]) for i in range(16)]
    pending = [client.async_infer("minilm", make_inputs(arrays)) for arrays in batches]
    for arrays, request in zip(batches, pending, strict=True):
        check_states(request.get_result(), runtime, arrays)


def test_the_asyncio_client(address, runtime):
    async def infer(arrays):
        async with triton_aio.InferenceServerClient(address) as client:
            return await client.infer("minilm", make_inputs(arrays))

    check_states(asyncio.run(infer(pad(SENTENCES))), runtime, pad(SENTENCES))


@both_encodings
@pytest.mark.parametrize(
    ("model", "change", "options", "status", "words"),
    [
        ("other", {}, {}, "404", "transposer, minilm"),
        ("minilm", {"input_ids": np.zeros((1, 4), np.float32)}, {}, "400", "input_ids.*INT64"),
        ("minilm", {"input_ids": np.zeros(4, np.int64)}, {}, "400", r"input_ids.*\[4\]"),
        ("minilm", {"ids": np.zeros(4, np.int64)}, {}, "400", '"ids".*input_ids'),
        ("minilm", {"input_ids": np.array([b"text"], object)}, {}, "400", "input_ids.*BYTES"),
        ("minilm", {}, {"sequence_id": 5}, "400", "sequence_id"),
    ],
)
def test_errors_reach_the_caller(client, binary, model, change, options, status, words):
    with pytest.raises(InferenceServerException, match=words) as raised:
        client.infer(model, make_inputs(pad([[101, 2000, 2001, 102]]) | change, binary), **options)
    assert raised.value.status() == status
    assert client.is_server_ready()
