"""The value of a Python expression, as far as it can be known."""

import ast
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from harness.cases.pasted.python_library import Library
from harness.cases.pasted.values import Budget, Folder, Unknown

Scope = ChainMap[str, Any]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# Calls that only hand their first argument on, to be called with the rest.
_HANDING_ON = (".to_thread", ".submit")


@dataclass(eq=False)
class Function:
    node: Definition
    scope: Scope
    defaults: dict[str, Any]


class Expressions(ABC):
    def __init__(self, folder: Folder, budget: Budget) -> None:
        self.budget, self.library = budget, Library(folder, budget)

    @abstractmethod
    def enter(self, function: Function, args: list[Any], named: dict[str, Any]) -> Any:
        """What one of the script's own functions returns."""

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self.budget.spend()
        library, line = self.library, node.lineno
        match node:
            case ast.Constant(value=int(number)) if number.bit_length() > 256:
                return Unknown("The number", line)
            case ast.Constant(value=value) if value is not ...:
                return value
            case ast.Name(id=name):
                found = scope.get(name, Unknown(name, line))
                is_import = isinstance(found, Unknown) and found.line == 0
                return replace(found, line=line) if is_import else found
            case ast.Attribute(value=owner, attr=name):
                return library.attribute(self.value(owner, scope), name, line)
            case ast.List(elts=items):
                return self._spread(items, scope)
            case ast.Tuple(elts=items):
                return tuple(self._spread(items, scope))
            case ast.Dict(keys=keys, values=values):
                return self._mapping(
                    [
                        (k and self.value(k, scope), not k, v)
                        for k, v in zip(keys, values, strict=True)
                    ],
                    scope,
                )
            case ast.JoinedStr(values=parts):
                return self.budget.joined([self.value(part, scope) for part in parts])
            case ast.FormattedValue(value=inner, conversion=how, format_spec=spec):
                shown = self.value(inner, scope)
                if how != -1:
                    shown = library.function("str" if how == ord("s") else "repr", [shown], line)
                return library.function(
                    "format", [shown, self.value(spec, scope) if spec else ""], line
                )
            case ast.BinOp(left=left, op=op, right=right):
                return library.operate(op, self.value(left, scope), self.value(right, scope), line)
            case ast.Compare(left=left, ops=[test], comparators=[right]):
                return library.operate(
                    test, self.value(left, scope), self.value(right, scope), line
                )
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return library.operate(ast.Sub(), 0, self.value(operand, scope), line)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                holds = self.truth(operand, scope)
                return holds if isinstance(holds, Unknown) else not holds
            case ast.BoolOp(op=op, values=operands):
                for operand in operands:
                    found = self.value(operand, scope)
                    if isinstance(found, Unknown) or bool(found) == isinstance(op, ast.Or):
                        break
                return found
            case ast.IfExp(test=test, body=body, orelse=other):
                holds = self.truth(test, scope)
                return (
                    holds
                    if isinstance(holds, Unknown)
                    else self.value(body if holds else other, scope)
                )
            case ast.Subscript(value=owner, slice=key):
                return library.item(self.value(owner, scope), self.value(key, scope), line)
            case ast.Slice():
                ends = [n and self.value(n, scope) for n in (node.lower, node.upper, node.step)]
                return self.budget.unknown_in(ends, line) or slice(*ends)
            case ast.Call():
                return self.call(node, scope)
            case ast.Await(value=inner):
                return self.value(inner, scope)
            case ast.NamedExpr(target=target, value=inner):
                self.assign(target, self.value(inner, scope), scope)
                return scope.get(target.id)
            case ast.Lambda():
                return self.function(node, scope)
            case ast.ListComp() | ast.GeneratorExp():
                rounds = self._rounds(node.generators, scope.new_child())
                return [
                    one if isinstance(one, Unknown) else self.value(node.elt, one) for one in rounds
                ]
            case ast.DictComp(key=key, value=inner):
                made: dict[Any, Any] = {}
                for one in self._rounds(node.generators, scope.new_child()):
                    pair = (
                        [one] * 2 if isinstance(one, Unknown) else self._spread([key, inner], one)
                    )
                    library.store(made, pair[0], pair[1], line)
                return made
        return Unknown("..." if isinstance(node, ast.Constant) else "An expression", line)

    def truth(self, node: ast.expr, scope: Scope) -> bool | Unknown:
        found = self.value(node, scope)
        return found.onward() if isinstance(found, Unknown) else bool(found)

    def items(self, node: ast.expr, scope: Scope) -> list[Any] | Unknown:
        return self.library.listed(self.value(node, scope), node.lineno)

    def function(self, node: Definition, scope: Scope) -> Function:
        takes = node.args
        places = reversed([*takes.posonlyargs, *takes.args])
        given = [
            *zip(places, reversed(takes.defaults), strict=False),
            *zip(takes.kwonlyargs, takes.kw_defaults, strict=True),
        ]
        return Function(node, scope, {p.arg: self.value(d, scope) for p, d in given if d})

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(id=name) if f"outer {name}" in scope.maps[0]:
                holder = next((one for one in scope.maps[1:] if name in one), scope.maps[-1])
                holder[name] = self.library.doubt or value
            case ast.Name(id=name):
                scope[name] = value
            case ast.Subscript(value=owner, slice=key):
                place = self.value(owner, scope), self.value(key, scope)
                self.library.store(*place, self.library.doubt or value, target.lineno)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                values = self.library.listed(value, target.lineno)
                if isinstance(values, list) and len(values) != len(targets):
                    values = Unknown("What is unpacked", target.lineno)
                for index, one in enumerate(targets):
                    self.assign(
                        one, values if isinstance(values, Unknown) else values[index], scope
                    )
            case ast.Starred(value=inner):
                self.assign(inner, Unknown("What is unpacked", target.lineno), scope)

    def call(self, node: ast.Call, scope: Scope, *, for_effect: bool = False) -> Any:
        func, line = node.func, node.lineno
        owner = self.value(func.value if isinstance(func, ast.Attribute) else func, scope)
        args = self._spread(node.args, scope)
        named = self._mapping([(one.arg, not one.arg, one.value) for one in node.keywords], scope)
        if isinstance(func, ast.Attribute):
            if not isinstance(owner, Unknown):
                return self.library.method(owner, func.attr, args, named, line)
            if func.attr == "encode" and owner.dumped is not None:
                return owner
            owner = self.library.attribute(owner, func.attr, line)
        if isinstance(owner, Unknown) and owner.name.endswith(_HANDING_ON) and args:
            owner, *args = args
        if isinstance(owner, Function):
            return self.enter(owner, args, named)
        return self.library.call(owner, args, named, line, for_effect=for_effect)

    def _spread(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items = self.items(node.value, scope)
                found += [items.as_doubt()] if isinstance(items, Unknown) else items
            else:
                found.append(self.value(node, scope))
        return found

    def _mapping(self, entries: list[tuple[Any, bool, ast.expr]], scope: Scope) -> dict[Any, Any]:
        """Each entry has its key, whether it is spread with **, and its value."""
        made: dict[Any, Any] = {}
        for key, is_spread, node in entries:
            value = self.value(node, scope)
            if is_spread and isinstance(value, dict):
                self.budget.spend(len(value))
                made |= value
            else:
                self.library.store(made, "**" if is_spread else key, value, node.lineno)
        return made

    def _rounds(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope | Unknown]:
        if not loops:
            yield scope
            return
        items = self.items(loops[0].iter, scope)
        if isinstance(items, Unknown):
            yield items.as_doubt()
        for item in [items] if isinstance(items, Unknown) else items:
            self.assign(loops[0].target, item, scope)
            tests = [self.truth(test, scope) for test in loops[0].ifs]
            yield from (test.as_doubt() for test in tests if isinstance(test, Unknown))
            if all(tests):
                yield from self._rounds(loops[1:], scope)
