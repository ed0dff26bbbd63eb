"""The requests in a PowerShell script. Nothing is run, and any other command gives an `Unknown`."""

import base64
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from harness.cases.pasted.powershell_tokens import Token, Tokens, pieces
from harness.cases.pasted.values import MAX_DEPTH, Budget, Call, Folder, Unknown, decoded
from harness.core.errors import UsageError

_REQUESTS = ("invoke-restmethod", "invoke-webrequest", "irm", "iwr")
_SWITCHES = ("compress", "raw", "asbytestream", "usebasicparsing", "skipcertificatecheck")
_HARMLESS_CASTS = ("ordered", "pscustomobject", "hashtable", "string", "byte[]", "int", "double")
_ENDS = ("\n", ";", "|", ")", "}", "{", "")


def powershell_calls(text: str, folder: Folder, budget: Budget) -> list[Call]:
    reader = _Reader(text, folder, budget)
    while reader.next.kind:
        reader.statements()
        reader.take()
    return reader.calls


class _Reader(Tokens):
    def __init__(self, text: str, folder: Folder, budget: Budget) -> None:
        super().__init__(text, budget)
        self._folder, self._depth, self._may_not_run = folder, 0, False
        self._variables: dict[str, Any] = {"true": True, "false": False, "null": None}
        self._variables |= {"psscriptroot": ".", "pwd": "."}
        self.calls: list[Call] = []

    def statements(self) -> list[Any]:
        """The values of those up to a closing bracket."""
        found = []
        while self.next.kind not in (")", "}", ""):
            if not self.skip("\n", ";"):
                found.append(self._statement())
        return found

    def _statement(self) -> Any:
        if (
            self.next.kind == "type"
            and self.next.name in _HARMLESS_CASTS
            and self.after.kind == "variable"
        ):
            self.take()
        first = self.next
        if first.kind != "variable" or self.after.kind not in ("=", "+="):
            if first.kind == "variable" and self.after.kind == "change":
                self._variables[first.name] = Unknown(first.text + self.after.text, first.line)
            return self._pipeline()
        self.take()
        is_added = self.take().kind == "+="
        value = self._pipeline()
        if is_added:
            value = self._added(self._variable(first), value, first.line)
        self._variables[first.name] = value
        return None

    def _pipeline(self) -> Any:
        self.skip_lines()
        value = self._command([]) if self.next.kind == "word" else self._list()
        while self.skip("|"):
            self.skip_lines()
            value = self._command([value])
        return value

    def _list(self) -> Any:
        items = [self._sum()]
        while self.skip(","):
            self.skip_lines()
            items.append(self._sum())
        return items if len(items) > 1 else items[0]

    def _sum(self) -> Any:
        value = self._value()
        while self.next.kind in ("+", "parameter", "other", "type"):
            sign = self.take()
            if sign.text[0] == "[":
                _spoil(value, Unknown("The index", sign.line))
            self.skip_lines()
            more = None if self.next.kind in _ENDS else self._value()
            is_sum = sign.kind == "+"
            value = self._added(value, more, sign.line) if is_sum else Unknown(sign.text, sign.line)
        return value

    def _added(self, left: Any, right: Any, line: int) -> Any:
        if isinstance(left, list):
            self.budget.leaves([left, right])
            return left + (right if isinstance(right, list) else [right])
        if isinstance(left, str | Unknown):
            return self.budget.joined([left, _text(right, line)])
        return Unknown("The sum", line)

    def _value(self) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UsageError(f"It is nested more than {MAX_DEPTH} deep. Make it flatter.")
        value = self._single(self.take())
        while self.next.kind == "member":
            member = self.take()
            if isinstance(value, dict | list):
                value = self._entry(value, member)
            else:
                value = self._member(value, member.name, self._arguments(), member.line)
        self._depth -= 1
        return value

    def _single(self, token: Token) -> Any:
        match token.kind:
            case "number":
                return float(token.text) if "." in token.text else int(token.text)
            case "variable":
                return self._variable(token)
            case "text":
                parts = pieces(token, self.budget)
                values = [p if isinstance(p, str) else self._variable(p) for p in parts]
                return self.budget.joined([_text(value, token.line) for value in values])
            case "word":
                return token.text
            case "(" | "@(":
                values = self.statements()
                self.expect(")", token)
                if token.kind == "(":
                    return values[0] if len(values) == 1 else Unknown("The brackets", token.line)
                return values[0] if len(values) == 1 and isinstance(values[0], list) else values
            case "@{":
                return self._table(token)
            case "type" if self.next.kind == "member":
                return Unknown(token.text.lower(), token.line)
            case "type":
                value = self._value()
                return value if token.name in _HARMLESS_CASTS else Unknown(token.text, token.line)
            case "{":
                self.statements()
                self.expect("}", token)
        return Unknown("An expression", token.line)

    def _table(self, opening: Token) -> dict[str, Any]:
        table = {}
        while self.next.kind not in ("}", ""):
            if not self.skip("\n", ";"):
                key = self._value()
                self.expect("=", opening)
                table[str(key) if isinstance(key, str | int) else "**"] = self._pipeline()
        self.expect("}", opening)
        return table

    def _variable(self, token: Token) -> Any:
        return self._variables.get(token.name, Unknown(token.text[:80], token.line))

    def _arguments(self) -> list[Any] | None:
        if self.next.kind != "(" or self.next.is_spaced:
            return None
        opening = self.take()
        found = self.statements()
        self.expect(")", opening)
        return found

    def _entry(self, table: dict[str, Any] | list[Any], member: Token) -> Any:
        """As in $body.options.seed = 1."""
        if isinstance(table, list) or self.next.kind in ("(", "+=", "change") or self._may_not_run:
            self._arguments()
            return _spoil(table, Unknown(member.text[:80], member.line))
        self.budget.spend(len(table))
        key = next((one for one in table if one.lower() == member.name), member.text[1:])
        if self.skip("="):
            table[key] = self._pipeline()
        return table.get(key)

    def _member(self, owner: Any, name: str, args: list[Any] | None, line: int) -> Any:
        match name, args:
            case "readallbytes", [str(path)]:
                return self._folder.read(path, line)
            case "readalltext", [str(path)]:
                return self._read_text(path, line)
            case "tobase64string", [bytes(data)]:
                self.budget.spend(size=len(data))
                return base64.b64encode(data).decode()
            case "getbytes", [str() | Unknown() as text]:
                return text  # a body, whichever encoding it travels in
            case _, [Unknown() as given]:
                return given.onward()
            case "path" | "fullname", None if isinstance(owner, str):
                return owner
            case "trim", [] if isinstance(owner, str):
                return self.budget.joined([owner.strip()])
        return Unknown(f".{name}{'' if args is None else '()'}", line)

    def _command(self, given: list[Any]) -> Any:
        command, named = self.take(), dict[str, Any]()
        while self.next.kind not in _ENDS:
            if self.next.kind == "splat":
                table = self._variable(self.take())
                named |= {k.lower(): v for k, v in table.items()} if isinstance(table, dict) else {}
            elif self.next.kind == "parameter":
                name = self.take().name
                is_switch = name in _SWITCHES or self.next.kind in (*_ENDS, "parameter")
                named[name] = True if is_switch else self._value()
            else:
                given.append(self._value())
        if self.next.kind == "{":
            self._block(None if command.name == "try" else command)
        return self._result(command, given, named)

    def _block(self, keyword: Token | None) -> None:
        """After `if`, `foreach` and the like, what the block sets is unknown."""
        before = dict(self._variables)
        self.budget.spend(len(before))
        outer, self._may_not_run = self._may_not_run, self._may_not_run or bool(keyword)
        self._value()
        self._may_not_run = outer
        for name, value in self._variables.items():
            if keyword and value is not before.get(name):
                self._variables[name] = Unknown(f"What {keyword.text[:20]} sets", keyword.line)

    def _result(self, command: Token, given: list[Any], named: dict[str, Any]) -> Any:
        line = command.line
        first = next(
            (named[key] for key in ("inputobject", "path", "literalpath") if key in named),
            given[0] if given else None,
        )
        if command.name in _REQUESTS:
            url = named.get("uri", given[-1] if given else "")
            body = named.get("body", first if first is not url else None)
            if isinstance(named.get("infile"), str):
                body = self._read_text(named["infile"], line)
            self.calls.append(
                Call(url if isinstance(url, str) else getattr(url, "ending", ""), body, line)
            )
        elif command.name == "convertto-json":
            return self._json(first, named.get("depth", 2), line)
        elif isinstance(first, Unknown):
            return first.onward()
        elif command.name in ("get-content", "gc") and isinstance(first, str):
            if "asbytestream" in named or named.get("encoding") in ("byte", "Byte"):
                return self._folder.read(first, line)
            text = self._read_text(first, line)
            if "raw" in named or isinstance(text, Unknown):
                return text
            if "\n" not in (only_line := text.removesuffix("\n")):
                return only_line
        elif command.name in ("resolve-path", "get-item", "convert-path"):
            return first
        elif command.name == "join-path" and len(given) == 2:
            return self.budget.joined([_text(given[0], line), "/", _text(given[1], line)])
        return Unknown(command.text[:80], line)

    def _read_text(self, path: str, line: int) -> str | Unknown:
        return decoded(self._folder.read(path, line), line, self.budget)

    def _json(self, value: Any, depth: Any, line: int) -> str | Unknown:
        if unknown := self.budget.unknown_in(value, line):
            unknown = replace(unknown, dumped=value)
        if isinstance(depth, int) and (needed := _depth(value)) > depth:
            cause = (
                f"ConvertTo-Json on line {line} turns what lies over {depth} deep into the names "
                f"of types. Add -Depth {needed}."
            )
            return Unknown("", line, cause)
        with suppress(TypeError):
            return unknown or json.dumps(value)
        return Unknown("The JSON of bytes", line)


def _depth(value: Any) -> int:
    inner = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    )
    return -1 if inner is None else 1 + max(map(_depth, inner), default=-1)


def _text(value: Any, line: int) -> str | Unknown:
    if isinstance(value, str | Unknown):
        return value
    return str(value) if isinstance(value, int | float) else Unknown("An object as text", line)


def _spoil(value: Any, cause: Unknown) -> Unknown:
    """A table or a list may have been changed in a way that is not known."""
    if isinstance(value, dict):
        value["**"] = cause
    elif isinstance(value, list):
        value.append(cause)
    return cause
