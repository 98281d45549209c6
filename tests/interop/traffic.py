"""A server with two tiny models behind a trusted gateway address, and requests to it under any tenant's name."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy
from conftest import serving
from onnx import TensorProto, helper, numpy_helper, save

WIDTH = 256
# Markup, a label's end, a formula and a letter outside ASCII.
HOSTILE = '<img src=x onerror="document.title=1">"}\\ =1+1,&%# é'
LAYERS = ["first", "<b>second</b>", "third"]


def write_network(path):
    values = ["x", "a", "b", "y"]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [values[i], f"w{i}"], [values[i + 1]], name) for i, name in enumerate(LAYERS)],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", WIDTH])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", WIDTH])],
        [numpy_helper.from_array(numpy.eye(WIDTH, dtype="f") * (i + 1), f"w{i}") for i in range(len(LAYERS))],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@contextmanager
def serving_tiny_models(folder, *options):
    """`net` takes tensors, and `llm` generates. The ledger is ledger.db in the folder."""
    writer = Path(os.environ["HELMGEMM"]).parent / "tests/models/checkpoint/write_checkpoint"
    subprocess.run([writer, folder / "llm", "LlamaForCausalLM", "{}"], check=True)
    write_network(folder / "net.onnx")
    arguments = [folder / "net.onnx", folder / "llm", "--gateway", "127.0.0.1", *options]
    with serving(folder / "ledger.db", *arguments) as address:
        yield address


def write_config(path, sections):
    """Gives each section, besides its settings, a new key, and returns those."""
    keys, text = {}, ""
    for heading, settings in sections.items():
        made = subprocess.run([os.environ["HELMGEMM"], "key", "new"], capture_output=True, text=True, check=True)
        keys[heading], line = made.stdout.splitlines()
        text += f"[{heading}]\n{line}\n{settings}\n"
    path.write_text(text + "[end]\n")
    return keys


def ask(address, path, body=None, tenant=None):
    """Gives the status and the body."""
    connection = HTTPConnection(address, timeout=60)
    try:
        headers = {"Helmgemm-Tenant": tenant.encode()} if tenant else {}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def infer(address, tenant, model="net"):
    inputs = [{"name": "x", "datatype": "FP32", "shape": [8, WIDTH], "data": [1] * 8 * WIDTH}]
    return ask(address, f"/v2/models/{model}/infer", {"inputs": inputs}, tenant)[0]


def complete(address, tenant, model="llm"):
    """Gives the reply's usage, or None if it was refused."""
    body = {"model": model, "prompt": "Once upon a time", "max_tokens": 20, "temperature": 0}
    return json.loads(ask(address, "/v1/completions", body, tenant)[1]).get("usage")


def wait_for(condition):
    """Gives the first true value that it returns."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return value
