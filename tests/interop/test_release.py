"""Every name that a release offered to programs is still offered.

HELMGEMM_TEST_WRITE_RELEASE=X.Y writes this release's list.
"""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.request import urlopen

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / "tests/release"
HELMGEMM = Path(os.environ["HELMGEMM"])


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def words_in(node, document, owner, seen=()):
    """The parameters, headers, fields and choices below a node of the OpenAPI description, however it is factored."""
    if isinstance(node, list):
        for item in node:
            yield from words_in(item, document, owner, seen)
    if not isinstance(node, dict):
        return
    if "in" in node:
        yield f"{owner}:{node['in']}", node["name"]
        owner += f".{node['name']}"
    for key, value in node.items():
        if key == "$ref" and value not in seen:
            *_, kind, name = value.split("/")
            yield from words_in(document["components"][kind][name], document, owner, (*seen, value))
        elif key in ("properties", "headers"):
            for name, member in value.items():
                yield owner, name
                yield from words_in(member, document, f"{owner}.{name}", seen)
        elif key in ("enum", "const"):
            yield from ((owner, f"={choice}") for choice in (value if key == "enum" else [value]))
        else:
            part = f" {key}" if key in ("requestBody", "responses") else ""
            yield from words_in(value, document, owner + part, seen)


def routes(address):
    document = json.load(urlopen(f"http://{address}/openapi.json"))
    for path, item in document["paths"].items():
        for method, operation in item.items():
            if method != "parameters":
                yield path, method
            yield from words_in(operation, document, f"{path} {method}")


def flags():
    for program in HELMGEMM, HELMGEMM.with_name("hgctl"):
        for command in re.findall(r"^  ([a-z]+) ", run(program, "--help"), re.MULTILINE):
            yield program.name, command
            for flag in re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run(program, command, "--help"), re.MULTILINE):
                yield f"{program.name} {command}", flag


def settings(folder):
    """A section lists its settings when it refuses one."""
    for section in "server", "tenant a", "operator a", "admin a", "model a":
        (folder / "config.ini").write_text(f"[{section}]\nunknown = 1\n[end]\n")
        for name in re.search("it has: (.*)", run(HELMGEMM, "config", "check", folder / "config.ini"))[1].split(", "):
            yield f"[{section}]", name


def declarations(folder):
    """As the compiler reads them. test_clients.py holds the library's symbols against its header."""
    for header in ROOT / "clients/library/helmgemm.h", ROOT / "clients/blas/helmgemm-blas.h":
        assert not run("cc", "-fsyntax-only", "-aux-info", folder / "declared", "-x", "c", header)
        for result, name, parameters in re.findall(
            r"extern (.*?)(helmgemm_\w+) (\(.*\));", (folder / "declared").read_text()
        ):
            yield name, (result + parameters).replace(" ", "")
        for name, value in re.findall(r"(HELMGEMM_\w+) = (\d+)", header.read_text()):
            yield header.name, f"{name}={value}"


def test_no_released_name_is_gone(address, tmp_path):
    offered = {}
    for owner, word in *routes(address), *flags(), *settings(tmp_path), *declarations(tmp_path):
        offered.setdefault(owner, set()).add(word)
    if release := os.environ.get("HELMGEMM_TEST_WRITE_RELEASE"):
        lines = (f"{owner}\t{' '.join(sorted(words))}\n" for owner, words in sorted(offered.items()))
        (RELEASES / release / "names.tsv").write_text("".join(lines))
    rows = [line.split("\t") for file in RELEASES.glob("*/names.tsv") for line in file.read_text().splitlines()]
    assert rows
    assert [
        (owner, word) for owner, words in rows for word in words.split() if word not in offered.get(owner, ())
    ] == []
