"""Constrained decoding beside the `jsonschema` package: what a grammar writes is valid, and what is valid it takes."""

import ipaddress
import json
import random
import uuid
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal
from urllib.parse import urlsplit

import pytest
from chat_driver import drive
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: Annotated[float, Field(gt=0, lt=99.5)] | None = None


class Owner(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=12, pattern=r"^[A-Z]\w*$")]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[float, bool]
    debt: Decimal
    notes: dict[str, list[int]] = {}
    heirs: list["Owner"] = Field(default=[], max_length=2)


OWNER = {"name": "Al", "pet": {"kind": "dog", "weight": 1.5}, "place": [-1e-9, True], "debt": "1.20"}
NODE = {"$ref": "#"}
SCHEMAS = [
    ({}, [None, True, -1.5e-7, 'a"\\\n\x00\xe9\U0001f600', [[], {}], {"": {"a": [1]}}]),
    (Owner.model_json_schema(), [OWNER, OWNER | {"notes": {"a": [1]}, "heirs": [OWNER]}]),
    ({"type": ["string", "null"], "minLength": 2, "maxLength": 18}, [None, "\U0001f600\n", "seventeen letters!"]),
    ({"enum": ["a", "ab", 'q"\n', 1, 1.5, None, [1, {"a": 2}]], "maxLength": 2}, ["ab", 1.5, [1, {"a": 2}]]),
    ({"type": "integer", "enum": [1, 2, 2.5, 30, "x"], "exclusiveMinimum": 1, "allOf": [{"enum": [1, 2.0]}]}, [2]),
    (
        {"type": "array", "prefixItems": [{"const": 1}, {"type": "null"}], "items": False, "minItems": 1},
        [[1], [1, None]],
    ),
    (
        {"type": "array", "prefixItems": [True], "items": {"type": "boolean"}, "minItems": 3, "maxItems": 4},
        [[0, True, True]],
    ),
    ({"type": "array", "maxItems": 0}, [[]]),
    ({"type": "object", "properties": {"a": True, "b": False, "c": {"const": 0}}}, [{}, {"c": 0}, {"a": 1, "c": 0}]),
    (
        {"properties": {"a": {"type": "null"}}, "required": ["z"], "additionalProperties": {"const": 1}},
        [{"z": 1, "ab": 1}],
    ),
    (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 1, "maxProperties": 2},
        [{"b": 1, "a": 2}],
    ),
    ({"type": "object", "properties": {"a": {}, "bb": {}}, "propertyNames": {"minLength": 2}}, [{"bb": 1}]),
    (
        {"type": "object", "properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"b": 1}],
    ),
    (
        {"allOf": [{"type": "number", "minimum": 3}, {"$ref": "#/$defs/a~1b%20"}], "$defs": {"a/b ": {"maximum": 4}}},
        [3.5],
    ),
    (
        {
            "anyOf": [
                {"not": {}},
                {"type": "object", "properties": {"a": NODE}, "required": ["a"]},
                {"type": ["integer", "string"]},
            ]
        },
        [{"a": {"a": 0}}],
    ),
    (
        {
            "type": "object",
            "properties": {"endless": {"$ref": "#/$defs/e"}},
            "$defs": {"e": {"type": "array", "items": {"$ref": "#/$defs/e"}, "minItems": 1}},
        },
        [{}],
    ),
    ({"oneOf": [{"type": "string"}, {"const": 1}, {"enum": [2, None]}]}, ["", 1, None]),
    ({"type": "string", "pattern": "b+c"}, ["abbcd"]),
    (
        {"type": "string", "pattern": r"^(?:[^\W\d]|-){2,3}?\.(x|yz)*$|^\u00e9[\x00-\x22\\]{2}", "maxLength": 7},
        ["a-.xyz", '\xe9\n"'],
    ),
    ({"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)(?=.*\d)[a-c1.]+$", "minLength": 4}, ["a.1.", "1111b"]),
    ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 7}, ["abab", "ababab"]),
    ({"type": "string", "pattern": "^[\u07f0-\U00010100]{3}a{,x$"}, ["\u07f0\uffff\U00010100a{,x"]),
]
STYLES = [{}, {"separators": (",", ":")}, {"indent": 2}]


def refuse_constant(name):
    raise ValueError(name)


def walked(answer, **options):
    assert "error" not in answer, answer
    texts = [bytes.fromhex(walk).decode() for walk in answer["walks"]]
    assert texts
    return [json.loads(text, parse_constant=refuse_constant, **options) for text in texts]


@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_written(schema, values):
    validator = Draft202012Validator(schema)
    texts = [json.dumps(value, ensure_ascii=False, **style) for value in values for style in STYLES]
    (answer,) = drive([{"schema": schema, "walks": 150, "texts": texts}])
    for value in values + walked(answer):
        validator.validate(value)
        json.dumps(value, ensure_ascii=False).encode()  # no half of a surrogate pair
    assert all(answer["fits"]), list(zip(texts, answer["fits"], strict=True))


def test_numbers_in_random_ranges():
    draw = random.Random(1)
    ends = [0, 1, -1, 7, 10, 99, 100, 1203, -35, -100, 0.5, 0.001, -2.25, 19.99, 1e-30, 1e30, -9007199254740991]
    keywords = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    probes = [str(n) for n in (*range(-40, 120), 1202, 1203, 1204, 5000)]
    fractions = [
        "0.5",
        "0.50",
        "0.49",
        "0.001",
        "0.0009",
        "-2.25",
        "-2.26",
        "-0.5",
        "19.99",
        "19.991",
        "7.0",
        "0.0",
        "1.75",
    ]
    jobs = []
    for _ in range(150):
        schema = {"type": draw.choice(["integer", "number"])} | {
            key: draw.choice(ends) for key in draw.sample(keywords, 2)
        }
        if draw.random() < 0.4:
            schema["multipleOf"] = draw.choice([3, 5, 20, 0.25, 0.01, 1.5])
        jobs.append({"schema": schema, "walks": 20, "texts": probes + fractions * (schema["type"] == "number")})
    for job, answer in zip(jobs, drive(jobs), strict=True):
        step = Fraction(str(job["schema"].pop("multipleOf", "1e-20")))  # the peer divides floats
        validator = Draft202012Validator(job["schema"])
        valid = [validator.is_valid(json.loads(text)) and not Fraction(text) % step for text in job["texts"]]
        assert answer.get("fits", [False] * len(valid)) == valid, (job["schema"], step, answer.get("error"))
        for text in (bytes.fromhex(walk).decode() for walk in answer.get("walks", [])):
            assert validator.is_valid(json.loads(text)), (job["schema"], text)
            assert not Fraction(text) % step


def random_schema(draw, depth):
    def inner():
        return random_schema(draw, depth - 1)

    names = draw.sample(["a", "b", "ab"], draw.randint(0, 2))
    simple = [
        lambda: {"type": draw.sample(["null", "boolean", "integer", "number", "string", "array", "object"], 4)},
        lambda: {"enum": draw.sample([None, 1, 2.5, "a", "abc", True], 3)},
        lambda: {draw.choice(["minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum"]): 2},
        lambda: {"pattern": draw.choice(["a", "^[a-c]*$", "c$"])},
        lambda: {"required": names},
    ]
    nested = [
        lambda: {"properties": {name: inner() for name in names}},
        lambda: {draw.choice(["items", "additionalProperties"]): draw.choice([inner(), False, NODE])},
        lambda: {draw.choice(["anyOf", "allOf", "oneOf", "prefixItems"]): [inner(), inner()]},
    ]
    return {
        key: value for make in draw.choices(simple + nested * 2 * (depth > 0), k=3) for key, value in make().items()
    }


def test_random_schemas():
    draw = random.Random(2)
    jobs = [{"schema": random_schema(draw, 2), "walks": 20} for _ in range(300)]
    answers = [(job["schema"], answer) for job, answer in zip(jobs, drive(jobs), strict=True) if answer.get("walks")]
    assert len(answers) > 150
    for schema, answer in answers:
        validator = Draft202012Validator(schema)
        for value in walked(answer):
            validator.validate(value)


FORMATS = {
    "date": (date.fromisoformat, ["2024-02-29", "2000-02-29", "1999-12-31"], ["1900-02-29", "2023-04-31"]),
    "time": (time.fromisoformat, ["23:59:59.5+01:00"], ["24:00:00Z"]),
    "date-time": (datetime.fromisoformat, ["2026-01-02T03:04:05Z"], ["2026-01-02"]),
    "duration": (str, ["P1Y2M3DT4H5M6S", "PT5M", "P2W"], ["P", "P1DT", "P1S"]),
    "email": (lambda text: text.index("@"), ["a.b+c@d-e.org"], ["a..b@c.org", "a@b"]),
    "hostname": (lambda text: text.encode("idna"), ["a-b.example.org"], ["-a", "a..b"]),
    "ipv4": (ipaddress.IPv4Address, ["0.10.199.255"], ["1.2.3.256", "01.2.3.4"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "::1", "fe80::1:2", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "uuid": (uuid.UUID, [str(uuid.NAMESPACE_DNS)], ["6ba7b810"]),
    "uri": (lambda text: urlsplit(text).port, ["https://a.org:80/b%20c?d=e&f#g", "urn:a:b"], ["a b", "/a"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_format(name):
    parse, good, bad = FORMATS[name]
    job = {"schema": {"type": "string", "format": name}, "walks": 300, "texts": list(map(json.dumps, good + bad))}
    (answer,) = drive([job])
    assert answer["fits"] == [True] * len(good) + [False] * len(bad)
    for text in walked(answer):
        parse(text)


def test_schemas_of_the_largest_size_that_openai_takes():
    properties = {f"field_{n}": {"type": "string", "maxLength": 1 + n % 50} for n in range(4999)}
    schema = {"type": "object", "properties": properties | {"last": {"enum": [f"value {n}" for n in range(1000)]}}}
    texts = [json.dumps({"field_7": "a", "field_4321": "b", "last": f"value {n}"}, indent=9) for n in (999, 1000)]
    assert drive([{"schema": schema, "texts": texts}])[0].get("fits") == [True, False]
