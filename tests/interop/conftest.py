"""Servers for the tests, each on a loopback port that it picks."""

import os
import re
import subprocess
from contextlib import contextmanager

import pytest
from onnx import TensorProto, helper, save

# The protocol's type names, and ONNX's.
TYPES = {
    name: getattr(TensorProto, name) for name in ["BOOL"] + [f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)]
}
TYPES |= {
    "FP16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
    "FP32": TensorProto.FLOAT,
    "FP64": TensorProto.DOUBLE,
}


def write_transposer(path):
    """A model with an input of every type, which it transposes into `NAME_out`."""
    graph = helper.make_graph(
        [helper.make_node("Transpose", [name], [f"{name}_out"]) for name in TYPES],
        "transposer",
        [helper.make_tensor_value_info(name, kind, ["rows", "columns"]) for name, kind in TYPES.items()],
        [helper.make_tensor_value_info(f"{name}_out", kind, ["columns", "rows"]) for name, kind in TYPES.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@contextmanager
def serving(ledger, *models):
    """Runs `helmgemm serve` on these models, and gives its HOST:PORT."""
    command = [os.environ["HELMGEMM"], "serve", *models, "--listen", "127.0.0.1:0", "--db", ledger, "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                print(line, end="")
                if listening := re.search(r"listening on https?://(\S+)", line):
                    break
            else:
                pytest.fail("the server did not start")
            yield listening[1]
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="session")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("ledger") / "ledger.db"


@pytest.fixture(scope="session")
def address(tmp_path_factory, ledger):
    transposer = tmp_path_factory.mktemp("models") / "transposer.onnx"
    write_transposer(transposer)
    with serving(ledger, transposer, f"minilm={os.environ['HELMGEMM_TEST_MINILM']}") as where:
        yield where
