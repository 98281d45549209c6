"""Chat with templates of our own in each family's format: prompts beside Jinja2's, replies, and forced calls."""

import json
from pathlib import Path

import pytest
from chat_driver import drive, peer_text
from huggingface_hub import hf_hub_download
from jsonschema import validate

FRAME = """{{ bos_token }}{{ tools | tojson if tools }}
{% for m in messages %}
<{{ m.role }}>{{ m.content | trim if m.content }}{% if m.tool_calls %}CALLS{% endif %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<assistant>{{ opening }}{% endif %}"""
EACH = "{% for c in m.tool_calls %}{% set f = c.function %}BODY{% endfor %}"
SHORT_ID = "{{ raise_exception('a bad id') if c.id | length != 9 }}"
FAMILIES = {
    "tagged": EACH.replace("BODY", "<tool_call>\n{{ f | tojson }}\n</tool_call>"),
    "xml": EACH.replace(
        "BODY",
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}<parameter={{ k }}>\n"
        "{{ v | tojson if v is mapping else v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
    ),
    "list": "[TOOL_CALLS] {{ m.tool_calls | map(attribute='function') | list | tojson }}",
    "named": EACH.replace(
        "BODY", SHORT_ID + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"
    ),
    "bare": EACH.replace("BODY", "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"),
}
PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "days": {"type": "integer", "maximum": 9}, "more": {}, "on": {}},
    "required": ["code", "days"],
}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": PARAMETERS}}]
TOOLS += [{"type": "function", "function": {"name": "now"}}]
STRICT = [{"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS]
CALLS = [["look_up", {"code": "12", "days": 3, "more": {"a": '\xe9"}\n'}, "on": True}], ["now", {}]]
QUESTION = {"role": "user", "content": "Well?"}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def source_of(family):
    return FRAME.replace("CALLS", FAMILIES[family])


def ask(folder, source, request, **job):
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS | {"chat_template": source}))
    return drive([{"folder": str(folder), "request": {"messages": [QUESTION]} | request} | job])[0]


def calling(arguments_as):
    calls = [{"name": name, "arguments": arguments_as(arguments)} for name, arguments in CALLS]
    tool_calls = [{"id": "abcDEF123", "type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


@pytest.mark.parametrize("family", FAMILIES)
def test_calls_go_in_and_come_back(tmp_path, family):
    source = source_of(family)
    expected = peer_text(source, TOKENS | {"messages": [QUESTION, calling(dict)], "tools": TOOLS})
    written = expected.split("<assistant>")[1].split("</s>")[0]
    replies = [written, written.replace("look_up", "other").replace("now", "then"), written[:30], " Plain {text} \n"]
    request = {"messages": [QUESTION, calling(json.dumps)], "tools": TOOLS, "add_generation_prompt": False}
    answer = ask(tmp_path, source, request, replies=replies)
    assert answer["text"] == expected
    assert answer["replies"][0] == {"reasoning": "", "content": "", "calls": CALLS}
    assert answer["replies"][1:] == [{"reasoning": "", "content": text, "calls": []} for text in replies[1:]]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("opening", ["", "<think>\n"])
@pytest.mark.parametrize(
    "demand",
    [
        {"tools": TOOLS, "tool_choice": "required"},
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "look_up"}}},
        {"tools": STRICT, "parallel_tool_calls": False},
        {"tools": STRICT, "response_format": {"type": "json_schema", "json_schema": {"schema": PARAMETERS}}},
    ],
    ids=["required", "named", "strict", "or-json"],
)
def test_forced_replies_parse(tmp_path, family, opening, demand):
    request = demand | {"chat_template_kwargs": {"opening": opening}}
    walks = ask(tmp_path, source_of(family), request, walks=60)["walks"]
    texts = [bytes.fromhex(walk).decode(errors="replace") for walk in walks]
    replies = ask(tmp_path, source_of(family), request, replies=texts)["replies"]
    assert any(reply["calls"] for reply in replies)
    for text, reply in zip(texts, replies, strict=True):
        names = [name for name, _ in reply["calls"]]
        for name, arguments in reply["calls"]:
            validate(arguments, PARAMETERS if name == "look_up" else {"const": {}})
        if "tool_choice" in demand:
            assert not reply["content"], text
            assert names if demand["tool_choice"] == "required" else names == ["look_up"], text
        elif "response_format" not in demand:
            assert len(names) <= 1, text
        elif not names:
            validate(json.loads(reply["content"]), PARAMETERS)


def test_a_published_template():
    path = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer_config.json"))
    source, folder = json.loads(path.read_text())["chat_template"], str(path.parent)
    parts = [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief."}]
    requests = [
        {"messages": [{"role": "developer", "content": parts}, QUESTION]},
        {"messages": [QUESTION], "tools": TOOLS},
    ]
    plain, with_tools = drive([{"folder": folder, "request": request} for request in requests])
    messages = [{"role": "system", "content": "Be\nbrief."}, QUESTION]
    assert plain["text"] == peer_text(source, {"messages": messages, "add_generation_prompt": True})
    assert with_tools == {"error": "the model's chat template has no place for tools", "field": "tools"}
