"""What an engine says of one field, flag or config key, and the values that are worth sending."""

from typing import Any, Literal, Self

from pydantic import JsonValue

from harness.core.record import Record

Kind = Literal["boolean", "integer", "number", "string"]
KINDS: dict[type, Kind] = {bool: "boolean", int: "integer", float: "number", str: "string"}
BIT_WIDTHS = (2, 3, 4, 5, 6, 8)
_EDGES: dict[Kind, tuple[JsonValue, ...]] = {
    "boolean": (True, False),
    "integer": (0, 1),
    "number": (0.0, 0.5, 1.0, 2.0),
    "string": (),  # it may be a path or a name, so only listed choices are sent
}


class Declared(Record):
    kind: Kind
    default: JsonValue = None
    choices: tuple[JsonValue, ...] = ()
    least: float | None = None
    most: float | None = None
    is_strict: bool = True  # False if only its default is known, so that no value is invalid

    @classmethod
    def of_schema(cls, schema: dict[str, Any]) -> Self | None:
        """From JSON Schema. None for a field that holds a structure."""
        one = next((one for one in schema.get("anyOf", ()) if one.get("type") in _EDGES), schema)
        if one.get("type") not in _EDGES:
            return None
        step = 1 if one["type"] == "integer" else 1e-6
        above, below = one.get("exclusiveMinimum"), one.get("exclusiveMaximum")
        return cls(
            kind=one["type"],
            default=schema.get("default"),
            choices=one.get("enum", ()),
            least=one.get("minimum") if above is None else above + step,
            most=one.get("maximum") if below is None else below - step,
        )

    @classmethod
    def of_default(cls, default: object) -> Self | None:
        kind = KINDS.get(type(default))
        return cls(kind=kind, default=default, is_strict=False) if kind else None

    def values(self, name: str, *more: int) -> list[JsonValue]:
        """Its choices, or its edges and those of `more` that it allows. Never its default."""
        edges = BIT_WIDTHS if name.endswith("bits") else _EDGES[self.kind]
        edges = (*edges, *more) if self.kind == "integer" else edges
        return [one for one in self.choices or filter(self._allows, edges) if one != self.default]

    def invalid(self) -> list[JsonValue]:
        if not self.is_strict:
            return []
        below = [] if self.least is None else [int(self.least) - 2]
        above = [] if self.most is None else [int(self.most) + 2]
        return [*below, *above, *["many"] * bool(self.kind != "string" or self.choices)]

    def _allows(self, value: Any) -> bool:
        return (self.least is None or value >= self.least) and (
            self.most is None or value <= self.most
        )
