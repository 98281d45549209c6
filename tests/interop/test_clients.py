"""The snippets of docs/clients.md as they stand, hgctl beside NumPy and on a terminal, and the installed library."""

import hashlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from conftest import serving

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["HELMGEMM"]).parent
RECORDING = "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0930.wav"
KEY = "a-key-for-the-manual"
SHOWN = {
    "hgctl": [
        r"minilm +1 +READY",
        r"input_ids +INT64",
        "Paris",
        r"00:00:00,000 --> .*\n.*might even",
        r"\n(\S+ ){3}\S+\n(\S+ ){3}\S+\n",
        r"FP32 \[1,3,384\] saved as hidden.npy",
        r"\nwhisper +\d+ ",
    ],
    "curl": ["Paris", "might even", r"Helmgemm-Energy-Joules: \d", r"model,requests,"],
    "OpenAI's client": [r"Paris.*\nthe answer took \d", r"384 dimensions took \d", "might even"],
    "Triton's client": [r"\(1, 3, 384\)"],
}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a command where the page's server is up and its variables are set."""
    folder = tmp_path_factory.mktemp("clients")
    shutil.copy(RECORDING, folder / "talk.wav")
    (folder / "keys.ini").write_text(f"[tenant a]\nkey = sha256:{hashlib.sha256(KEY.encode()).hexdigest()}\n[end]\n")
    models = re.search(r"helmgemm serve (.*) &", (ROOT / "docs/clients.md").read_text())[1].split()
    with serving(folder / "ledger.db", *models, "--config", folder / "keys.ini") as address:
        settings = {"HELMGEMM_SERVER": f"http://{address}", "HELMGEMM_KEY": KEY}
        settings["PATH"] = f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"

        def run(script, language="sh", **streams):
            command = ["bash", "-e", "-o", "pipefail"] if language == "sh" else [sys.executable]
            streams = {"stdout": subprocess.PIPE} | streams
            environment = os.environ | settings
            return subprocess.run(
                [*command, "-c", script], cwd=folder, env=environment, text=True, check=True, **streams
            ).stdout

        run.folder = folder
        yield run


@pytest.mark.parametrize("heading", SHOWN)
def test_the_manuals_snippets_run(shell, heading):
    page = (ROOT / "docs/clients.md").read_text()
    assert len(re.findall(r"```(sh|python)", page)) == 1 + len(SHOWN)
    language, code = re.search(rf"## {heading}\n\n```(\w+)\n(.*?)```", page, re.DOTALL).groups()
    output = shell(code, language)
    assert [pattern for pattern in SHOWN[heading] if not re.search(pattern, output)] == [], output


def test_hgctl_reads_and_writes_numpys_files(shell):
    numpy.save(shell.folder / "ids.npy", numpy.array([[101, 101], [7592, 2088], [102, 102]], ">i8").T)
    infer = "hgctl infer minilm attention_mask=[[1,1,1],[1,1,1]] token_type_ids=[[0,0,0],[0,0,0]]"
    shell(f"{infer} input_ids=@ids.npy --output last_hidden_state=out.npy")
    (wanted,) = json.loads(shell(f"{infer} input_ids=[[101,7592,102],[101,2088,102]] --json"))["outputs"]
    saved = numpy.load(shell.folder / "out.npy")
    assert saved.shape == (2, 3, 384)
    assert numpy.array_equal(saved.ravel(), numpy.float32(wanted["data"]))


def test_hgctl_transcribes_a_pipe(shell):
    reply = json.loads(shell("cat talk.wav | hgctl transcribe whisper - --json --language en"))
    assert "might even" in reply["text"] and reply["helmgemm"]["energy_joules"] > 0


def test_a_terminal_gets_a_conversation_that_remembers(shell):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Say hello.\n\nSay hello.\n\x04")
    shell("hgctl chat chat --max-tokens 2", stdin=terminal, stdout=terminal, stderr=terminal)
    os.write(terminal, b"end of screen")
    screen = ""
    while "end of screen" not in screen:
        screen += os.read(keyboard, 65536).decode()
    ids = re.findall(r" J \(\S+\), plan \S+, request (\S+)", screen)
    first, second = (json.loads(shell(f"hgctl energy request {each} --json"))["rows"][0]["tokens_in"] for each in ids)
    assert second > first + 2


def test_the_examples_build_against_the_installed_component(shell):
    shell(f"cmake --install '{BUILD}' --component clients --prefix usr")
    (library,) = shell.folder.glob("usr/**/libhelmgemm.so.0")
    exported = shell(f"nm -D --defined-only --format=just-symbols {library}").split()
    header = (shell.folder / "usr/include/helmgemm.h").read_text()
    declared = re.findall(r"^(?!typedef)\w.*?\b(helmgemm_\w+)\(", header, re.MULTILINE)
    assert sorted(exported) == sorted(declared)
    output = shell(f"""
        export PKG_CONFIG_PATH={library.parent}/pkgconfig LD_LIBRARY_PATH={library.parent}
        c++ -fsyntax-only -Wall -Wextra -Werror -x c++ usr/include/*.h
        for name in infer stream; do
            cc -std=c99 -pedantic -Werror usr/share/doc/helmgemm/examples/$name.c $(pkg-config --cflags --libs helmgemm)
            ./a.out
        done
        usr/bin/hgctl --version""")
    assert re.search(r"1152 values.*\nrequest \S+ took .* J\n(.*chat.completion.chunk.*\n)+plan cpu-f32 took", output)
