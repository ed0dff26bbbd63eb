"""Kinds of argument. Each is a check of its own, so that one fault hides no other."""

from collections.abc import Collection

from hypothesis import strategies as st
from pydantic import JsonValue

from harness.checks.tools.turns import STRING, TEXT, THOUGHT, Argument, Call, Turn
from harness.core.tools import JsonSchema

_NAMES = ("word", "line", "page", "key", "card", "code")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_INTEGER: JsonSchema = {"type": "integer"}
_NULL: JsonSchema = {"type": "null"}

STRINGS = {
    "empty-string": ("",),
    "string-like-value": ("1", "true", "null", "[1]", '{"a": 1}', "None"),
    "quotes": ('say "oak"', "it's", "C:\\new\\table", "hill\\"),
    "lines": ("oak\nrain", "sun\n\ntide", "wind\tvine"),
    "outer-space": (" oak ", "\nrain", "sun\n", "    tide"),
    "unicode": ("東京", "é 🙂", "שלום"),
    "punctuation": ("a, b: c = d", "{oak}", "[sun] (rain)", "} ]", "x=1, y=2"),
    "markup": ("<b>oak</b>", "a < b > c", "R&D &amp;"),
}
VALUES: dict[str, tuple[JsonValue, ...]] = {
    **STRINGS,
    "integer": (0, -7, 1234567890123),
    "number": (1.5, -0.25, 2.0, 1e-07),
    "boolean": (True, False),
    "null": (None,),
    "array": ([1, 2], ["oak", "sun"]),
    "object": ({"row": 1, "ink": "red"},),
    "empty-containers": ([], {}),
    "nested": ([{"row": 1}, {"row": 2}], {"box": [[1, 2], [3, 4]], "at": {"ink": "red"}}),
    "nested-literals": ([True, False], {"on": True, "at": None}),
    "nested-strings": (['a "b"', "c, d"], {"ink": "it's {e}\nf"}, ["1", "é"]),
}
# Ways to write a schema, beside a plain `type`.
FORMS: dict[str, tuple[tuple[JsonSchema, JsonValue], ...]] = {
    "type-list": (
        ({"type": ["string", "null"]}, "oak"),
        ({"type": ["integer", "null"]}, 3),
        ({"type": ["integer", "null"]}, None),
    ),
    "any-of": (
        ({"anyOf": [STRING, _NULL]}, "oak"),
        ({"anyOf": [_INTEGER, _NULL]}, 3),
        ({"oneOf": [{"type": "boolean"}, _NULL]}, True),
        ({"anyOf": [{"type": "array", "items": STRING}, _NULL]}, ["sun"]),
    ),
    "reference": (({"$ref": "#/$defs/Count"}, 3), ({"$ref": "#/$defs/Place"}, {"row": 1})),
    "enum": (
        ({"type": "string", "enum": ["oak", "sun"]}, "sun"),
        ({"enum": ["oak", "sun"]}, "oak"),
        ({"enum": [1, 2]}, 2),
    ),
    "open-containers": (
        ({"type": "object"}, {"ink": "red"}),
        ({"type": "array"}, ["oak"]),
        ({"type": "object", "additionalProperties": _INTEGER}, {"row": 1}),
    ),
    "any-value": (({"description": "Anything."}, "oak"), ({"description": "Anything."}, [1])),
}
NAMED = {
    "tool-name-hyphen": Call(name="read-page"),
    "tool-name-dot": Call(name="page.read"),
    "argument-name-hyphen": Call((Argument("page-key", STRING, "oak"),)),
    "argument-name-keyword": Call(
        tuple(Argument(name, STRING, name[::-1]) for name in ("from", "name", "arguments", "type"))
    ),
    "optional-argument": Call(left_out=("line",)),
    "no-arguments": Call(()),
}
# The simpler kinds whose failure would explain one's own.
BUILDS_ON = {
    **dict.fromkeys(("reference", "enum"), ("any-of",)),
    **dict.fromkeys(("nested", "nested-strings", "open-containers"), ("array", "object")),
    "nested-literals": ("array", "object", "boolean"),
    "tool-name-dot": ("tool-name-hyphen",),
}


def calls() -> dict[str, Call]:
    """For each kind, one call that holds all of its examples."""
    typed = {kind: call_with(*values) for kind, values in VALUES.items()}
    formed = {
        kind: Call(tuple(Argument(name, *one) for name, one in zip(_NAMES, given, strict=False)))
        for kind, given in FORMS.items()
    }
    return typed | formed | NAMED


def call_with(*values: JsonValue, name: str = "look") -> Call:
    named = zip(_NAMES, values, strict=False)
    return Call(tuple(Argument(key, schema_of(value), value) for key, value in named), name)


def schema_of(value: JsonValue) -> JsonSchema:
    """An array's items are all like its first."""
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0]) if value else STRING}
    if isinstance(value, dict):
        properties: JsonSchema = {key: schema_of(one) for key, one in value.items()}
        return {"type": "object", "properties": properties, "required": [*value]}
    return {"type": _TYPES[type(value)]}


def turns(passing: Collection[str]) -> st.SearchStrategy[Turn]:
    """Mixtures of the cases that pass alone, so that a failure here has a cause of its own.

    Every draw is from a small range. Hypothesis fills wider ones with constants from whatever
    modules are loaded, and a seed would then not give the same turns twice.
    """

    def where(case: str, strategy: st.SearchStrategy[JsonValue]) -> st.SearchStrategy[JsonValue]:
        return strategy if case in passing else st.nothing()

    fragments = ["oak", *(one for kind in STRINGS if kind in passing for one in STRINGS[kind])]
    strings = st.lists(st.sampled_from(fragments), min_size=1, max_size=3, unique=True).map("".join)
    small = st.integers(-99, 99)
    numbers = where("integer", small) | where("number", small.map(lambda n: n / 8))
    literals = where("boolean", st.booleans()) | where("null", st.none())
    leaves = st.just("oak") | numbers | where("nested-strings", strings)
    leaves |= where("nested-literals", literals)

    def holding(inner: st.SearchStrategy[JsonValue]) -> st.SearchStrategy[JsonValue]:
        objects = st.dictionaries(st.sampled_from(_NAMES), inner, min_size=1, max_size=2)
        return where("array", inner.map(lambda value: [value])) | where("object", objects)

    containers = holding(leaves) | where("nested", holding(holding(leaves)))
    values = st.lists(strings | numbers | literals | containers, min_size=1, max_size=3)
    first = values.map(lambda given: call_with(*given))
    second = values.map(lambda given: call_with(*given, name="say"))
    return st.builds(
        Turn,
        st.tuples(first) | (st.tuples(first, second) if "two-calls" in passing else st.nothing()),
        st.just("") | where("text-and-call", st.just(TEXT)),
        st.just("") | where("reasoning-and-call", st.just(THOUGHT)),
    )
