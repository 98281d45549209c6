"""The served OpenAPI description is valid, and real requests and replies fit its schemas."""

import json
import struct
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema
import openapi_spec_validator
import pytest
from conftest import serving
from triton_repository import write_classifier

RECORDING = Path("/usr/share/pocketsphinx/test/data/cards/001.wav")
MODELS = {
    "llm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "encoder": "Xenova/all-MiniLM-L6-v2",
    "ranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "whisper": "openai/whisper-tiny",
}
TENSORS = {
    "id": "mine",
    "inputs": [{"name": "pixels", "datatype": "FP32", "shape": [1, 3, 3, 3], "data": [0.5] * 27}],
    "outputs": [{"name": "scores", "parameters": {"classification": 2}}],
}
SPEECH = {
    "model": "whisper",
    "file": RECORDING,
    "response_format": "verbose_json",
    "timestamp_granularities[]": ["word"],
}
# One f32 by another, which follow the call's 240 bytes.
PRODUCT = struct.pack("<4sI3Q2d8x2Q32x8x2Q32x80x2f", b"HGC1", 4, 1, 1, 1, 1, 0, 240, 1, 244, 1, 2, 3)
BODIES = {
    "gemm": PRODUCT,
    "infer": TENSORS,
    "inferOfVersion": TENSORS,
    "repositoryIndex": {"ready": False},
    "complete": {"model": "llm", "prompt": "One, two,", "max_tokens": 2, "logprobs": 1},
    "chat": {"model": "llm", "messages": [{"role": "user", "content": "Hello"}], "max_completion_tokens": 2},
    "respond": {"model": "llm", "input": "Hello", "max_output_tokens": 2},
    "embed": {"model": "encoder", "input": ["A cat."], "dimensions": 4},
    "rerank": {"model": "ranker", "query": "cat", "documents": ["A cat.", {"text": "A dog."}]},
    "transcribe": SPEECH,
    "translate": {"model": "whisper", "file": RECORDING},
}
ARGUMENTS = {"model": "net", "version": "1", "report": "requests", "file": "style.css"}
ARGUMENTS |= dict(zip(("owner", "name"), MODELS["llm"].split("/"), strict=True))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    write_classifier(folder / "models/net/1", 0)
    (folder / "tenants.conf").write_text("[tenant default]\nrequests = 1000/day\nconcurrency = 8\n[end]\n")
    flags = f"--model-repository={folder}/models", f"--config={folder}/tenants.conf"
    with serving(folder / "ledger.db", *(f"{name}=hf:{source}" for name, source in MODELS.items()), *flags) as address:
        yield f"http://{address}"


@pytest.fixture(scope="module")
def description(url):
    with urlopen(f"{url}/openapi.json") as reply:
        return json.load(reply)


def resolve(description, item):
    if "$ref" not in item:
        return item
    _, components, kind, name = item["$ref"].split("/")
    return description[components][kind][name]


def check(description, schema, value):
    jsonschema.validate(value, schema | {"components": description["components"]}, jsonschema.Draft202012Validator)


def encode(kind, body):
    if kind != "multipart/form-data":
        return kind, body if isinstance(body, bytes) else json.dumps(body).encode()
    parts = b""
    for name, value in body.items():
        text = value[0] if isinstance(value, list) else value
        head = f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'
        parts += head.encode() + (text.read_bytes() if isinstance(text, Path) else text.encode()) + b"\r\n"
    return f"{kind}; boundary=edge", parts + b"--edge--\r\n"


def call(description, url, method, operation, body):
    """Checks the reply against what the operation says of its status, and gives it."""
    request = Request(url, method=method.upper())
    if body is not None:
        kind, request.data = encode(next(iter(resolve(description, operation["requestBody"])["content"])), body)
        request.add_header("Content-Type", kind)
    try:
        reply = urlopen(request)
    except HTTPError as refusal:
        reply = refusal
    with reply:
        data = reply.read()
    stated = resolve(description, operation["responses"].get(str(reply.status), operation["responses"]["default"]))
    media = stated["content"].get(reply.headers.get_content_type(), stated["content"].get("*/*"))
    assert media is not None, (url, reply.headers.get_content_type())
    if "schema" in media:
        check(description, media["schema"], json.loads(data))
    if reply.status == 200:
        assert all(name in reply.headers for name in stated.get("headers", {})), url
    return reply, data


def operations(description):
    """Inference comes before the reports on it, and unloading last."""
    found = [
        (path, method, item[method])
        for path, item in description["paths"].items()
        for method in item.keys() - {"parameters"}
    ]
    return sorted(found, key=lambda each: ("unload" in each[0], "infer" not in each[0]))


def test_it_is_valid(description):
    openapi_spec_validator.validate(description)


def test_every_refusal_is_described(description, url):
    refused = set()
    for path, method, operation in operations(description):
        # As in Triton, unloading a model that is not there succeeds.
        if ("{" in path or "requestBody" in operation) and not path.endswith("/unload"):
            body = None if "requestBody" not in operation else {"model": "none"} if "audio" in path else b"["
            reply, _ = call(
                description, url + path.format_map(dict.fromkeys([*ARGUMENTS, "id"], "none")), method, operation, body
            )
            refused.add(reply.status)
    assert refused == {400, 404}


def test_every_operation_answers_as_described(description, url):
    arguments = dict(ARGUMENTS)
    for path, method, operation in operations(description):
        if path.startswith("/api/remote/") and method == "post":
            continue  # only another server speaks these, and their replies have no schema
        body = BODIES.get(operation["operationId"])
        if isinstance(body, dict):
            check(
                description,
                next(iter(resolve(description, operation["requestBody"])["content"].values()))["schema"],
                body,
            )
        target = path.format_map(arguments | ({"model": "llm"} if path.startswith("/v1") else {}))
        reply, data = call(description, url + target, method, operation, body)
        assert reply.status == 200, (path, data)
        arguments.setdefault("id", reply.headers["X-Request-Id"])
