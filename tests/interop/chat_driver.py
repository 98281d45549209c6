"""Our templates, grammars and chat through tests/models/text/chat/driver.c, and Jinja as `transformers` sets it up."""

import json
import os
import subprocess
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


def drive(jobs: list[dict[str, Any]], *tokenizer: str) -> list[dict[str, Any]]:
    driver = Path(os.environ["HELMGEMM"]).parent / "tests/models/text/chat/chat_driver"
    lines = "\n".join(map(json.dumps, jobs)).encode()
    output = subprocess.run([driver, *tokenizer], input=lines, stdout=subprocess.PIPE, check=True).stdout
    answers = [json.loads(line) for line in output.splitlines()]
    assert len(answers) == len(jobs)
    return answers


class Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


@cache
def peer_template(source: str) -> jinja2.Template:
    extensions = [Generation, jinja2.ext.loopcontrols]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = to_json
    environment.globals |= {"raise_exception": refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(source)


def peer_text(source: str, variables: dict[str, Any]) -> str | None:
    """None if Jinja fails."""
    try:
        return peer_template(source).render(variables)
    except Exception:
        return None
