"""A script's pydantic models, rebuilt from their fields so that their JSON schemas are known."""

import ast
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Optional, Union

import pydantic

from harness.cases.pasted.values import Budget, Unknown
from harness.core.errors import UsageError

_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, list, dict, tuple)},
    **{"List": list, "Dict": dict, "Tuple": tuple, "Any": Any},
    **{"Optional": Optional, "Union": Union, "Literal": Literal},
}
_FIELD_KEYS = {
    "default",
    "description",
    "title",
    "ge",
    "gt",
    "le",
    "lt",
    "min_length",
    "max_length",
}


@dataclass(eq=False)
class Model:
    made: type[pydantic.BaseModel]
    cost: int  # of making its schema, in steps

    def schema(self) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            return self.made.model_json_schema()

    def strict_schema(self) -> dict[str, Any]:
        """As OpenAI's client sends it: each field is required, and no other is allowed."""
        whole = self.schema()

        def strict(part: Any) -> Any:
            if "$ref" in part and len(part) > 1:
                named = whole["$defs"][part["$ref"].rpartition("/")[2]]
                part = named | {key: value for key, value in part.items() if key != "$ref"}
            part = {key: value for key, value in part.items() if (key, value) != ("default", None)}
            if part.get("type") == "object":
                part.setdefault("additionalProperties", False)
            for key in part.keys() & {"$defs", "properties"}:
                part[key] = {name: strict(one) for name, one in part[key].items()}
            part |= {"required": list(part["properties"])} if "properties" in part else {}
            part |= {"items": strict(part["items"])} if "items" in part else {}
            return part | ({"anyOf": [*map(strict, part["anyOf"])]} if "anyOf" in part else {})

        return dict(strict(whole))


def model_of(
    node: ast.ClassDef, value: Callable[[ast.expr], Any], budget: Budget
) -> Model | Unknown:
    """Unknown for any other class, and for a model with more to it than fields."""
    cost = 500

    def plain(given: Any) -> Any:
        if budget.unknown_in(given, 0):
            raise TypeError
        return given

    def kind(given: Any) -> Any:
        nonlocal cost
        cost += given.cost if isinstance(given, Model) else 50
        budget.spend(50)
        if isinstance(given, Model | None):
            return given and given.made
        if isinstance(given, tuple):
            return tuple(map(kind, given))
        name, bracket, _ = given.name.partition("[")
        found = _TYPES[name.removeprefix("typing.")]
        return found[(plain if found is Literal else kind)(given.given)] if bracket else found

    def default(given: Any) -> Any:
        if not isinstance(given, Unknown):
            return plain(given)
        args, named = given.given if given.name != "..." else ([], {})
        if named.keys() - _FIELD_KEYS:
            raise TypeError
        args = [one for one in args if not (isinstance(one, Unknown) and one.name == "...")]
        return pydantic.Field(*plain(args), **plain(named))

    doc, fields = ast.get_docstring(node), {}
    try:
        [base] = map(value, node.bases)
        if base.name.removeprefix("pydantic.") != "BaseModel" or node.keywords:
            raise TypeError
        for line in node.body[bool(doc) :]:
            if not (isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name)):
                raise TypeError
            given = default(value(line.value)) if line.value else ...
            fields[line.target.id] = (kind(value(line.annotation)), given)
        budget.spend(cost)
        with warnings.catch_warnings(action="ignore"):
            model = Model(pydantic.create_model(node.name, __doc__=doc, **fields), cost)  # type: ignore[call-overload]
        model.schema()
    except UsageError:
        raise
    except Exception:  # pydantic has many ways to refuse a model
        return Unknown(f"The class {node.name}", node.lineno).onward()
    return model
