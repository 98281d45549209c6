"""Our template engine beside Jinja2: the same text, or a failure from both."""

import random

import pytest
from chat_driver import drive, peer_text

VARIABLES = {
    "people": [
        {"name": "bo", "age": 31, "tags": ["x", "y"], "pet": {"kind": "Cat"}},
        {"name": "Al", "age": 7, "tags": [], "pet": {"kind": "ant"}, "title": None},
        {"name": "\xc9va", "age": 31, "tags": ["y"], "pet": {"kind": "cat"}, "title": "Dr"},
    ],
    "odd": 'it\'s "so"\t\\ \x00\x1f\x7f\xa0\xe9\u200b\u2028\U0001f600\U000e0001 <&>',
    "text": "  One two,three\r\n\n\xe9 Four\x1c ",
    "reals": [0.0, -0.0, 1.0, 0.1, 1e-4, 1e-5, 1e15, 1e16, 123456789.125, 5e-324, 1.7976931348623157e308, -2.5e-7],
    "schema": {"type": "array", "items": {"b": [1, {}], "a": [[], None, True]}},
    "nothing": None,
}

EXPRESSIONS = r"""
people
[odd, "'", '"', (), (1,), (1, 2), {1: none, 'a': false}, missing]
reals, reals | tojson
odd | tojson, odd | tojson(true)
schema | tojson(indent=2), schema | tojson(indent='\t', sort_keys=true), schema | tojson(separators=(',', ':'))
{1: 2, none: 3, 1.5: 4, false: 5} | tojson(indent=0)
missing | tojson
'a\x41\u00e9\U0001F600\101\n\q' "b" 'c'
1_000 + 1e3, 2.5E-1, people.0.tags.1
1 + 2 * 3 ** 2 ** 2 - 7 // 2 % 3, 2 * 3 ~ 4
-2 ** 2, - 3 | abs, +true, 7 / 2, -7 // 2, -7 % 3, 7 % -3, 7.5 // -2, -7.5 % 2, 2 ** -1
1 / 0
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'B', [1, 2] < [1, 3], (1,) == [1], not 1 in [1], 1 not in [2]
1 < 'a'
0 or '' or [] or 'last', 1 and 'b', nothing and 1, 'x' if 0, 1 if 0 else 2 if 0 else 3
'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), 1 ~ none ~ missing ~ [1]
'a' + 1
'a' + missing
missing.field
nothing.field, nothing[0], people[9], people[-1].name, people['x'], text[2], text[-3], schema.other
schema['items'], schema.items is callable, schema.pop is defined, {'pop': 1}['pop'], {}['keys'] is defined
text[3:], text[:-4], text[::-1], text[1:12:3], text[-2:3:-2], people[1:][::-1] | length, (1, 2, 3)[5:], text[99:]
text.split(), text.split(None, 1), text.rsplit(None, 2), text.split(',', 1), text.rsplit('o', 1), ''.split(',')
text.split('')
text.strip(), text.lstrip(' On'), text.rstrip(), text.strip(''), 'x\u00e9x'.strip('\u00e9x'), text | trim
text.splitlines(), text.splitlines(true), text.partition(','), text.rpartition('o'), text.rpartition('?')
text.startswith(('x', ' ')), text.endswith('r', 0, -2), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
text.find('F'), text.rfind('o'), text.find('o', 9), text.find('?'), text.count('o'), text.count(''), text.index('t')
text.replace('o', '00', 2), 'a\u00e9'.replace('', '-'), 'abc'.replace('', '-', 2), 12 | replace(1, 3)
text.upper(), text.lower(), "it's a-b".title(), "it's (a-b" | title, 'hELLO wORLD' | capitalize, 'a\u00df' | upper
'12'.isdigit(), ''.isdigit(), 'a\u00e9'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), 'A' is upper
'{} {{{}}} {x}'.format(1, 'b', x=[1]), '{1}{0}'.format('a', 'b'), '-'.join(['a', 'b'])
'%s: %d%% %5.2f %03d %r' % ('a', 5.9, 1 / 3, 7, 'q'), '%s' % [1], '%s-%s' | format(1, 2)
'%s %s' % 1
schema.get('type'), schema.get('no'), schema.get('no', 1), schema.keys() | list, schema['items'].values() | list
[1, 2, 1].count(1), [1, 2].index(2), schema.copy() == schema
{'a': 1, 'b': 2, 'a': 3}, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
people.append(1)
dict(schema, type=1, **{'z': 2}), dict([('a', 1)]), range(*[2, 9, 3]) | list, range(3, 0, -1) | list, range(0) | list
range(100001)
missing | default('d'), nothing | default('d'), '' | d('d', true), missing | length, missing | string, missing | list
'12' | int, ' 1.9 ' | int, 'x' | int(7), 'ff' | int(base=16), nothing | int, -1.9 | int, '1e2' | float, 'x' | float
2.5 | round, 2.675 | round(2), 2.1 | round(method='ceil'), 3 | round, 2.99 | round(1, 'floor')
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('> ', true, true), '' | indent(first=true)
(odd | e, '<' | safe + odd, odd + '<' | safe, '<' | safe ~ odd, odd | safe | e, '<' | safe | trim + '<') | join('|')
people | map(attribute='pet.kind') | unique | list, people | map(attribute='title', default='?') | list
people | map(attribute='name') | map('replace', 'l', 'L') | join('/'), people | join(', ', attribute='age')
people | selectattr('age', '>', 7) | rejectattr('title', 'defined') | list, people | selectattr('tags') | list | length
[0, 1, 2, 3] | select | list, [1, 2, 3] | reject('odd') | list
[1, 2] | select('in', [2]) | first, nothing | select | list
'yes' if [] | select else 'no', 'yes' if {} | items else 'no', 'yes' if {}.items() else 'no'
people | sort(attribute='age', reverse=true) | map(attribute='name') | list, ['b', 'A', 'a'] | sort(case_sensitive=true)
{'b': 1, 'A': 2, 'c': 0} | dictsort, {'b': 1, 'c': 0} | dictsort(by='value')
schema | items | list, missing | items | list
people | sum(attribute='age'), people | max(attribute='age'), ['b', 'A'] | min, [] | max, [] | first, text | last
text | reverse, [1, 2] | reverse | list, schema | list, 'a\u00e9' | list, schema | count, text | length
6 is divisibleby 3, 6 is not even, 1 is sameas true, none is sameas none, 1 is in [1], 2 is gt(1), 0 is false
raise_exception('no')
strftime_now('%Y%z') | length
""".strip().splitlines()

STATEMENTS = [
    "{% for p in people if p.age > 7 %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.last }}{{ loop.length }}"
    "{{ loop.previtem }}{{ loop.nextitem is defined }}{{ loop.cycle('a', 'b') }}{% else %}none{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for k, (a, b) in {'x': 'pq'}.items() %}{{ k, a, b }}{% endfor %}{% for k in schema %}{{ k }}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for x in nothing %}{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 5 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% set x = 1 %}{% for i in 1, 2 %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% for i in 'ab' %}{% for j in 'c' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}"
    "{% with a = 3, c = a %}{{ a }}{{ c }}{% endwith %}{{ c }}",
    "{% set ns = namespace(all='', seen=[]) %}{% for p in people %}"
    "{% set old = ns.all %}{% set ns.all = old + p.name %}"
    "{% set ns.seen = ns.seen + [old ~ '!'] %}{% endfor %}{{ ns.all }}{{ ns['seen'] }}{{ ns.other }}",
    "{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b + b }}",
    "{% set schema.type = 1 %}",
    "{% set x | upper | trim %} a{% set y = 1 %} {% endset %}[{{ x }}{{ y }}]"
    "{% filter replace('a', 'b') %}aa{% endfilter %}",
    "{% macro f(n, by=n + 1) %}{{ n }}{{ by }}{{ late }}{{ f(n - 1) if n }}{% set late = 0 %}{% endmacro %}"
    "{% set late = '.' %}{{ f(2) | length }}{{ f(by=9, n=0) }}{{ late }}",
    "{% macro outer(a) %}{% macro inner() %}{{ a }}{{ p }}{% endmacro %}{{ inner() }}{% endmacro %}"
    "{% for p in 'xy' %}{{ outer(p) }}{{ outer() }}{% endfor %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "a\n  {% generation %}\nb{% set z = 1 %}{% endgeneration %}\n{{ z }}c\n",
    "a\r\nb\rc{{ 'd\r\ne' }}\n\n",
    " {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': '}}'}} }}{ {{ '%}' }} }",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{{ (1 }}",
    "{{ 1 2 }}",
    "{{ }}",
    "{# open",
]


def compare(templates):
    answers = drive([{"template": template, "variables": VARIABLES} for template in templates])
    for template, answer in zip(templates, answers, strict=True):
        assert answer.get("text") == peer_text(template, VARIABLES), (template, answer)


@pytest.mark.parametrize("template", ["{{ " + each + " }}" for each in EXPRESSIONS] + STATEMENTS)
def test_written(template):
    compare([template])


def test_each_test_on_each_kind():
    values = ["missing", "none", "true", "0", "1.0", "'a'", "[]", "(1,)", "{}", "{}.keys()", "[] | select", "range"]
    names = "defined undefined none boolean integer float number string mapping sequence iterable callable true false"
    compare([f"{{{{ ({value}) is {name} }}}}" for value in values for name in names.split()])


def test_white_space_around_tags():
    draw = random.Random(1)

    def tag():
        start, body, end = draw.choice([("{%", "set a = 1", "%}"), ("{{", "1", "}}"), ("{#", "note", "#}")])
        end_signs = ["", "", "-"] + ["+"] * (end != "}}")
        return f"{start}{draw.choice(['', '', '-', '+'])} {body} {draw.choice(end_signs)}{end}"

    gaps = [" ", "\t", "\n", "\n", "\r\n", "\xa0", "x"]
    compare(["".join(tag() if draw.random() < 0.35 else draw.choice(gaps) for _ in range(9)) for _ in range(1000)])


def test_random_slices_and_arithmetic():
    draw = random.Random(2)

    def index():
        return draw.choice(["", *map(str, range(-8, 9))])

    def term():
        return draw.choice(["7", "-3", "2", "0", "2.5", "-0.5", "true"])

    def operator():
        return draw.choice(["+", "-", "*", "/", "//", "%", "~", "<", "==", "and", "or"])

    wholes = ["'a\xe9\U0001f600bc'", "[1, 2, 3, 4, 5]"]
    slices = [f"{{% set a = {draw.choice(wholes)} %}}{{{{ a[{index()}:{index()}:{index()}] }}}}" for _ in range(400)]
    compare(slices + [f"{{{{ {term()} {operator()} {term()} {operator()} {term()} }}}}" for _ in range(600)])


def test_floats_are_written_as_python_writes_them():
    draw = random.Random(3)
    reals = [round(draw.uniform(-10, 10), draw.randint(0, 17)) * 10.0 ** draw.randint(-30, 30) for _ in range(2000)]
    assert drive([{"template": "{{ reals }}", "variables": {"reals": reals}}])[0]["text"] == str(reals)
