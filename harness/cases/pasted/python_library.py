"""The operators, functions and methods of Python that a script may use on plain data."""

import ast
import base64
import codecs
import json
import mimetypes
import operator
import posixpath
import re
import string
import textwrap
from collections.abc import Callable, MappingView, Sized
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, cast

from harness.cases.pasted import python_clients
from harness.cases.pasted.python_files import FAILURES, Files, Stateful
from harness.cases.pasted.python_schemas import Model
from harness.cases.pasted.values import DOUBT, MAX_STEPS, Budget, Call, Folder, Unknown

_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Pow: operator.pow},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (str, repr, format, int, float, bool, len)},
    **{f"base64.{n}": getattr(base64, n) for n in ("b64encode", "standard_b64encode", "b64decode")},
    **{f"os.path.{n}": getattr(posixpath, n) for n in ("join", "basename", "dirname", "splitext")},
    **dict.fromkeys(("os.path.abspath", "os.path.expanduser", "os.fspath"), str),
    **dict.fromkeys(("os.path.exists", "os.path.isfile"), bool),  # a missing one is named when read
    **{"min": lambda a, b: min(a, b), "max": lambda a, b: max(a, b)},
    "json.loads": json.loads,
    "json.dumps": json.dumps,
    "mimetypes.guess_type": mimetypes.guess_type,
    "textwrap.dedent": textwrap.dedent,
}
_TEXT_METHODS = (
    *("encode", "decode", "strip", "lstrip", "rstrip", "lower", "upper", "replace", "join"),
    *("split", "rsplit", "splitlines", "startswith", "endswith", "format", "removeprefix"),
)
_CHANGES = ("append", "extend", "insert", "update", "setdefault", "pop", "clear")
_LOOKS = ("get", "copy", "items", "keys", "values")
_SHOWING = re.compile(r"print|pprint|display|\blog(ger|ging)?\b|json\.dump")


class Library:
    def __init__(self, folder: Folder, budget: Budget) -> None:
        self._budget, self._files = budget, Files(folder, budget)
        self.calls: list[Call] = []
        self.doubt: Unknown | None = None  # why the present statement may not run

    def attribute(self, owner: Any, name: str, line: int) -> Any:
        if isinstance(owner, Unknown):
            return Unknown(f"{owner.name}.{name}"[-200:], line, owner.cause)
        return self._files.attribute(owner, name, line)

    def item(self, owner: Any, key: Any, line: int) -> Any:
        if isinstance(owner, Unknown):
            shown = f"[{key!r:.40}]" if isinstance(key, str) else "[...]"
            return Unknown((owner.name + shown)[-200:], line, owner.cause, given=key)
        if unknown := self._unsure(owner) or (
            None if isinstance(key, slice) else self._budget.unknown_in(key, line)
        ):
            return unknown
        found = self._tried("The item", line, lambda: owner[key])
        return self._paid(found) if isinstance(key, slice) else found

    def store(self, owner: Any, key: Any, value: Any, line: int) -> None:
        is_place = (
            isinstance(owner, list) and type(key) is int and key in range(-len(owner), len(owner))
        )
        if isinstance(key, str | int) and (is_place or isinstance(owner, dict)):
            owner[key] = value
        else:
            self._spoil([owner], key if isinstance(key, Unknown) else Unknown("The key", line))

    def listed(self, value: Any, line: int) -> list[Any] | Unknown:
        if not isinstance(value, list | tuple | dict | str):
            return value.onward() if isinstance(value, Unknown) else Unknown("The loop", line)
        self._budget.spend(len(value))
        return self._unsure(value) or list(value)

    def operate(self, op: ast.AST, left: Any, right: Any, line: int) -> Any:
        match op, left, right:
            case ast.Add(), str() | Unknown(), str() | Unknown():
                return self._budget.joined([left, right])
            case (ast.Add(), list(), list()) | (ast.Add(), tuple(), tuple()):
                return self._paid(left + right)
            case ast.BitOr(), dict(), dict():
                return self._paid(left | right)
            case ast.BitOr(), Unknown() | Model() | None, Unknown() | Model() | None:
                return Unknown("Union[...]", line, given=(left, right))
            case ast.Div(), PurePosixPath(), str() | PurePosixPath():
                return self._files.function("Path", [left, right], {}, line)
            case ast.Is() | ast.IsNot(), _, None | bool() if not isinstance(left, Unknown):
                return (left is right) == isinstance(op, ast.Is)
            case ast.Mult(), int(), str() | bytes() | list() | tuple():
                return self.operate(op, right, left, line)
            case ast.Mult(), list() | tuple(), int():
                self._budget.spend(len(left) * max(right, 0))
                return self._tried("The product", line, lambda: left * right)
            case ast.Mult(), str() | bytes(), int():
                self._budget.spend(size=len(left) * right)
            case ast.Mod(), str() | bytes(), _:
                return self._formatted(left, "%", [right], line, lambda: left % right)
            case ast.Pow(), _, int() if right > 64:
                return Unknown("The power", line)
        if unknown := self._budget.unknown_in([left, right], line):
            return unknown
        return self._tried("The result", line, lambda: _OPERATORS[type(op)](left, right))

    def call(
        self, callee: Any, args: list[Any], named: dict[str, Any], line: int, *, for_effect: bool
    ) -> Any:
        if not isinstance(callee, Unknown):
            return Unknown("The call", line)
        name = callee.name
        if call := python_clients.request_of(name, args, named, line, self._files):
            self.calls.append(call._replace(body=self._copied(call.body)))
            return Unknown("the reply", line).onward()
        if (found := self.function(name, args, line, named)) is not NotImplemented:
            return found
        result = Unknown(f"{name}()", line, callee.cause).onward()
        if name.endswith("Field"):
            return replace(result, given=(args, named))
        if not _SHOWING.search(name):
            given = [*args, *named.values()]
            self._spoil([one for one in given if for_effect or isinstance(one, Stateful)], result)
        return result

    def function(
        self, name: str, args: list[Any], line: int, named: dict[str, Any] | None = None
    ) -> Any:
        """NotImplemented for one that is not known here."""
        named = named or {}
        match name, args:
            case "format" | "str", [Unknown() as unknown, *_]:
                return unknown
            case "dict", [] | [dict()]:
                return self._paid((args[0] if args else {}) | named)
            case "ollama.Options" | "ollama.Message", []:
                return {key: value for key, value in named.items() if value is not None}
            case "copy.deepcopy", [value]:
                return self._copied(value)
            case "asyncio.run" | "tqdm.tqdm", [value]:
                return value
            case "range", [int(), *_] if all(isinstance(one, int) for one in args):
                numbers = self._tried("range()", line, lambda: range(*args)[: MAX_STEPS + 1])
                return numbers if isinstance(numbers, Unknown) else self._paid(list(numbers))
            case "list" | "tuple" | "enumerate" | "zip", [_, *_] if not named:
                lists = [self.listed(one, line) for one in args]
                unsure = next((one for one in lists if isinstance(one, Unknown)), None)
                makers: dict[str, Any] = {"enumerate": enumerate, "zip": zip}
                return unsure or self._tried(
                    name, line, lambda: list(makers.get(name, list)(*lists))
                )
        if name not in _FUNCTIONS:
            return self._files.function(name, args, named, line)
        args = [str(one) if isinstance(one, PurePosixPath) else one for one in args]
        if lack := self._budget.unknown_in([args, named], line):
            is_json = name == "json.dumps" and args
            return replace(lack, dumped=self._copied(args[0])) if is_json else lack
        is_wide = name == "format" and re.search(r"\d{4}", str(args[1:]))
        spacing = [named.get("indent"), named.get("separators")]
        if is_wide or len(str(spacing)) > 30 or re.search(r"\d\d", str(spacing)):
            return Unknown("The width", line)
        if name == "str" and not all(map(_is_usual_codec, [*args[1:2], *named.values()])):
            return Unknown("The encoding", line)
        return self._paid(self._tried(f"{name}()", line, lambda: _FUNCTIONS[name](*args, **named)))

    def method(
        self, owner: Any, name: str, args: list[Any], named: dict[str, Any], line: int
    ) -> Any:
        def result() -> Any:
            return getattr(owner, name)(*args, **named)

        what = f".{name}()"
        if isinstance(owner, Model) and name in ("model_json_schema", "schema") and not named:
            self._budget.spend(owner.cost)
            return owner.schema()
        if isinstance(owner, list | dict):
            # What is put in may be unknown, but not where it goes or how much of it there is.
            decides = args[:1] if name != "append" else []
            unsure = next((one for one in decides if isinstance(one, Unknown)), None)
            self._budget.leaves(decides)
            if name in _LOOKS:
                found = unsure or self._unsure(owner) or self._tried(what, line, result)
                return self._paid([*cast(Any, found)] if isinstance(found, MappingView) else found)
            self._budget.spend(sum(len(one) for one in decides if isinstance(one, Sized)))
            unsure = unsure or self.doubt or (None if name in _CHANGES else Unknown(what, line))
            self._spoil([owner] if unsure else [], unsure)
            return unsure or self._tried(what, line, result)
        if not isinstance(owner, str | bytes):
            return self._files.method(owner, name, args, named, line, self.doubt)
        if name == "format":
            return self._formatted(owner, "{", [args, named], line, result)
        if unknown := self._budget.unknown_in([owner, args, named], line):
            return unknown
        is_coded = name in ("encode", "decode")
        codec = args[0] if args else named.get("encoding", "utf-8")
        if name not in _TEXT_METHODS or (is_coded and not _is_usual_codec(codec)):
            return Unknown(what, line)
        self._budget.spend(size=_growth(owner, name, args))
        return self._paid(self._tried(what, line, result))

    def _formatted(
        self, template: Any, sign: str, values: Any, line: int, made: Callable[[], Any]
    ) -> Any:
        self._budget.spend(template.count(sign) if isinstance(template, str) else 0)
        if not isinstance(template, str) or _is_odd_format(template, sign):
            return Unknown("The format", line)
        if unknown := self._budget.unknown_in(values, line):
            return replace(unknown, ending=re.split(r"\}|%\w", template)[-1])
        size = sum(len(str(leaf)) + 1000 for leaf in self._budget.leaves(values))
        self._budget.spend(size=len(template) + template.count(sign) * size)
        return self._tried("The format", line, made)

    def _tried(self, what: str, line: int, made: Callable[[], Any]) -> Any:
        try:
            found = made()
        except FAILURES as error:
            cause = f"{what} on line {line} fails with {type(error).__name__}. Mend it."
            return Unknown(what, line, cause)
        is_huge = isinstance(found, int) and found.bit_length() > 256
        return Unknown("The number", line) if is_huge else found

    def _paid(self, value: Any) -> Any:
        if isinstance(value, str | bytes):
            self._budget.spend(size=len(value))
        elif isinstance(value, list | tuple | dict):
            self._budget.spend(len(value))
        return value

    def _copied(self, value: Any) -> Any:
        def copy(one: Any) -> Any:
            if isinstance(one, dict):
                return {key: copy(item) for key, item in one.items()}
            return [*map(copy, one)] if isinstance(one, list | tuple) else one

        self._budget.leaves(value)
        return copy(value)

    def _spoil(self, changed: list[Any], cause: Unknown | None) -> None:
        """These were changed in a way that is not known."""
        cause = cause and cause.as_doubt()
        for one in changed:
            if isinstance(one, list):
                one.append(cause)
            elif isinstance(one, dict):
                one["**"] = cause
            elif isinstance(one, Stateful):
                one.spoiled = cause

    def _unsure(self, value: Any) -> Unknown | None:
        """Why a list's length or a dictionary's keys are not known, if they are not."""
        last = value[-1] if isinstance(value, list) and value else None
        mark = value.get("**") if isinstance(value, dict) else last
        return mark if isinstance(mark, Unknown) and mark.name == DOUBT else None


def _is_odd_format(template: str, sign: str) -> bool:
    """Whether a width is large or computed, or a field looks inside its value."""
    if sign == "%":
        return bool(re.search(r"[%)][-+ #]*+(\d{0,3}+\.)?(\*|\d{4})", template))
    try:
        fields = (
            f"{name}:{spec}"
            for _, name, spec, _ in string.Formatter().parse(template)
            if name is not None
        )
        return any(
            not re.fullmatch(r"\w*:[^{]{0,8}", one) or re.search(r":.*\d{4}", one, re.DOTALL)
            for one in fields
        )
    except ValueError:
        return True


def _is_usual_codec(name: Any) -> bool:
    try:
        return codecs.lookup(name).name in ("utf-8", "ascii", "iso8859-1")
    except FAILURES:
        return False


def _growth(text: Any, method: str, args: list[Any]) -> int:
    """The most that a method of a string can add to what it is given."""
    try:
        if method == "replace":
            return int((text.count(args[0]) + 1) * len(args[1]))
        if method.endswith("strip"):
            return len(text) * (len(args[0]) // 64)
        if "split" in method:
            return 64 * int(text.count(args[0]) if args else len(text))
        return len(text) * len(args[0]) if method == "join" else 0
    except FAILURES:
        return 0
