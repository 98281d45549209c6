"""OpenAI's own client, unmodified, on the routes that generate text."""

import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal

import openai
import pydantic
import pytest
from conftest import serving

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
CHAT = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
RESPONSE = {"model": MODEL, "input": QUESTION, "temperature": 0}


pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # of /v1/completions


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Zürich"]
    is_capital: bool


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("openai") / "ledger.db"


@pytest.fixture(scope="module")
def url(ledger):
    """SmolLM2's template has no place for tools, so a tiny model with seeded weights calls those."""
    writer = Path(os.environ["HELMGEMM"]).parent / "tests/models/checkpoint/write_checkpoint"
    tiny = ledger.parent / "tiny"
    subprocess.run([writer, tiny, "LlamaForCausalLM", '{"max_position_embeddings": 2048}'], check=True)
    with serving(ledger, f"hf:{REPOSITORY}", tiny) as address:
        yield f"http://{address}/v1"


@pytest.fixture(scope="module")
def client(url):
    """It checks each reply against the client's own types."""
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0, _strict_response_validation=True) as made:
        yield made


@pytest.fixture(scope="module")
def completions(url):
    """This route's types have no room for the nulls that OpenAI itself sends."""
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as made:
        yield made.completions


def row(ledger, request_id):
    with closing(sqlite3.connect(ledger)) as db:
        query = "SELECT status, tokens_in, tokens_out, reply_uj FROM requests WHERE id = ?"
        return db.execute(query, (request_id,)).fetchone()


def test_models(client):
    assert [model.id for model in client.models.list()] == [MODEL, "tiny"]
    assert client.models.retrieve(REPOSITORY).id == MODEL
    with pytest.raises(openai.NotFoundError, match=MODEL):
        client.models.retrieve("gpt-4")


def test_chat(client, ledger):
    raw = client.chat.completions.with_raw_response.create(**CHAT | {"model": REPOSITORY})
    answer = raw.parse()
    assert answer.choices[0].message.content == "The capital of France is Paris."
    assert answer.choices[0].finish_reason == "stop"
    energy_uj = round(1e6 * float(raw.headers["Helmgemm-Energy-Joules"]))
    assert row(ledger, raw.request_id) == (200, answer.usage.prompt_tokens, answer.usage.completion_tokens, energy_uj)


def test_streamed_chat_equals_unstreamed(client, ledger):
    request = CHAT | {"temperature": 1.5, "seed": 7, "n": 2, "max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    whole = client.chat.completions.create(**request)
    stream = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    *chunks, last = stream
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        assert [entry for each in own if each.logprobs for entry in each.logprobs.content] == choice.logprobs.content
        assert own[-1].finish_reason == choice.finish_reason
    assert whole.choices[0].message.content != whole.choices[1].message.content
    assert last.usage.prompt_tokens_details.cached_tokens > 0
    energy_uj = round(1e6 * last.helmgemm["energy_joules"])
    expected = (200, whole.usage.prompt_tokens, whole.usage.completion_tokens, energy_uj)
    assert row(ledger, stream.response.headers["X-Request-Id"]) == expected


def test_an_answer_among_eight_others(client):
    def ask(seed):
        return client.chat.completions.create(**CHAT | {"temperature": 1.5, "seed": seed, "max_tokens": 8}).choices

    with ThreadPoolExecutor(9) as pool:
        together = list(pool.map(ask, range(9)))
    assert together[4] == ask(4)


def test_chat_parses_a_schema(client):
    place = client.chat.completions.parse(**CHAT, response_format=Place).choices[0].message.parsed
    assert isinstance(place, Place)
    with client.chat.completions.stream(**CHAT, response_format=Place) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == place
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**CHAT, response_format=Place, max_tokens=2)


def test_chat_calls_a_tool(client):
    tools = [openai.pydantic_function_tool(Place)]
    request = CHAT | {"model": "tiny", "tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    choice = client.chat.completions.parse(**request).choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert isinstance(call.function.parsed_arguments, Place)
    with client.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function == call.function
    messages = [*CHAT["messages"], choice.message, {"role": "tool", "tool_call_id": call.id, "content": "It is."}]
    assert client.chat.completions.create(model="tiny", messages=messages, tools=tools, max_tokens=2).choices


def test_completions(completions):
    request = {"model": MODEL, "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ["8"]}
    assert completions.create(**request).choices[0].text == " 5, 6, 7, "
    assert "".join(chunk.choices[0].text for chunk in completions.create(**request, stream=True)) == " 5, 6, 7, "


def test_completions_score_a_text_as_lm_eval_does(completions):
    prompts = [f"The capital of Japan, 日本, is {city}" for city in ("Tokyo", "Berlin")]
    answer = completions.create(model=MODEL, prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0)
    right, wrong = (choice.logprobs for choice in answer.choices)
    assert right.token_logprobs[0] is None
    assert right.token_logprobs[:-2] == wrong.token_logprobs[:-2]
    assert right.token_logprobs[-2] > wrong.token_logprobs[-2]
    assert answer.choices[0].text[right.text_offset[-2] :].startswith(" Tokyo")
    assert right.token_logprobs[-1] == max(right.top_logprobs[-1].values())


def test_responses(client):
    whole = client.responses.create(**RESPONSE, top_logprobs=1)
    assert whole.output_text == "The capital of France is Paris."
    with client.responses.stream(**RESPONSE, top_logprobs=1) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert "".join(deltas) == final.output_text == whole.output_text
    assert final.output[0].content[0].logprobs == whole.output[0].content[0].logprobs
    assert final.helmgemm["energy_joules"] > 0

    history = [{"role": "user", "content": QUESTION}, *whole.output, {"role": "user", "content": "And of Italy?"}]
    assert "Rome" in client.responses.create(**RESPONSE | {"input": history}, max_output_tokens=16).output_text
    assert client.responses.create(**RESPONSE, max_output_tokens=1).incomplete_details.reason == "max_output_tokens"


def test_responses_parse_a_schema_and_call_a_tool(client):
    place = client.responses.parse(**RESPONSE, text_format=Place).output_parsed
    assert isinstance(place, Place)
    with client.responses.stream(**RESPONSE, text_format=Place) as stream:
        assert stream.get_final_response().output_parsed == place

    tools = [openai.pydantic_function_tool(Place)]
    request = RESPONSE | {"model": "tiny", "tools": tools, "parallel_tool_calls": False}
    with client.responses.stream(**request, tool_choice={"type": "function", "name": "Place"}) as stream:
        (call,) = stream.get_final_response().output
    assert isinstance(call.parsed_arguments, Place)
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "It is."}
    history = [{"role": "user", "content": QUESTION}, call, output]
    assert client.responses.parse(**request | {"input": history}, max_output_tokens=2).output


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "param", "code"),
    [
        ({"messages": []}, "messages", "invalid_value"),
        ({"messages": [{"role": "user", "content": "word " * 9000}]}, "messages", "context_length_exceeded"),
        ({"logit_bias": {"49152": 1}}, "logit_bias", "invalid_value"),
        ({"extra_body": {"mirostat": 2}}, "mirostat", "unknown_parameter"),
    ],
)
def test_refusals(client, ledger, stream, change, param, code):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**CHAT | change, stream=stream)
    assert (caught.value.param, caught.value.code, caught.value.type) == (param, code, "invalid_request_error")
    assert row(ledger, caught.value.request_id)[0] == 400
