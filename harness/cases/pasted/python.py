"""The requests in a Python script, from its syntax tree. Nothing in it is imported or run.

Statements are followed over plain data. Whatever else a script does gives an `Unknown`.
"""

import ast
import re
import uuid
import warnings
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness.cases.pasted.python_clients import sends_request
from harness.cases.pasted.python_expressions import Expressions, Function, Scope
from harness.cases.pasted.python_schemas import model_of
from harness.cases.pasted.values import Budget, Call, Folder, Unknown
from harness.core.errors import UsageError

LEAST_DATA = 1000  # characters of base64 in a row, from which on they count as data
_MOST_CALLS_DEEP = 12
_Jump = ast.Return | ast.Break | ast.Continue | ast.Raise


def parse(text: str) -> ast.Module:
    """With the lines that only a notebook or a prompt takes left out."""
    if re.match(r"\s*>>> ", text):
        text = "\n".join(s[4:] if s[:3] in (">>>", "...") else "" for s in text.split("\n"))
    runs: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        # The parser takes a kilobyte for each token, and base64 outside a string is all tokens.
        if len(found[0]) < LEAST_DATA:
            return found[0]
        runs.append(found[0][10:])  # its start may be the end of an escape
        return f"{found[0][:10]}_{mark}_{len(runs) - 1}_"

    mark = uuid.uuid4().hex
    text = re.sub(r"[A-Za-z0-9+/]++", set_aside, re.sub(r"(?m)^[!%]pip .*", "", text))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise UsageError(f"Line {line} is not valid Python: {cause}. Mend it.") from error
    for node in ast.walk(tree) if runs else ():
        if isinstance(node, ast.Constant) and isinstance(old := node.value, str | bytes):
            short = old if isinstance(old, str) else old.decode("latin-1")
            whole = re.sub(rf"_{mark}_(\d+)_", lambda found: runs[int(found[1])], short)
            node.value = whole if isinstance(old, str) else whole.encode("latin-1")
    return tree


def python_calls(tree: ast.Module, folder: Folder, budget: Budget) -> list[Call]:
    reader = _Statements(folder, budget)
    scope: Scope = ChainMap({"__name__": "__main__", "__file__": "script.py"})
    reader.block(tree.body, scope)
    # A test, or a function without its caller, may have been pasted.
    functions = [one for one in scope.values() if isinstance(one, Function)]
    for lacks_arguments in (False, True):
        for one in [] if reader.library.calls else functions:
            if (len(one.node.args.args) > len(one.defaults)) == lacks_arguments:
                reader.enter(one, [], {})
    return reader.library.calls


def call_in_class(tree: ast.Module) -> str | None:
    """What to tell of a request that a method makes, since methods are not followed."""
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in ast.walk(owner):
            if isinstance(node, ast.Call) and sends_request(_dotted(node.func)):
                return (
                    f"The call on line {node.lineno} is inside the class {owner.name:.60}, and "
                    "methods are not followed. Move the call and its values out of the class."
                )
    return None


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return _dotted(node.func) + "()" if isinstance(node, ast.Call) else getattr(node, "id", "")


class _Statements(Expressions):
    _depth = 0

    def block(self, statements: list[ast.stmt], scope: Scope) -> _Jump | None:
        for statement in statements:
            self.budget.spend()
            if jump := self._statement(statement, scope):
                return jump
        return None

    def enter(self, function: Function, args: list[Any], named: dict[str, Any]) -> Any:
        node, takes = function.node, function.node.args
        if self._depth >= _MOST_CALLS_DEEP:
            raise UsageError(f"Line {node.lineno}: calls nest over {_MOST_CALLS_DEEP} deep.")
        places = [one.arg for one in (*takes.posonlyargs, *takes.args)]
        names = [*places, *(one.arg for one in takes.kwonlyargs)]
        self.budget.spend(len(names))
        own: dict[str, Any] = {name: Unknown(name, node.lineno) for name in names}
        own |= function.defaults | dict(zip(places, args, strict=False))
        own |= {name: value for name, value in named.items() if name in names}
        if takes.vararg:
            own[takes.vararg.arg] = tuple(args[len(places) :])
        if takes.kwarg:
            own[takes.kwarg.arg] = {name: v for name, v in named.items() if name not in names}
        scope, doubt = function.scope.new_child(own), self.library.doubt
        self._depth += 1
        if isinstance(node, ast.Lambda):
            result = self.value(node.body, scope)
        else:
            jump = self.block(node.body, scope)
            result = (
                Unknown("raise", jump.lineno) if isinstance(jump, ast.Raise) else own.get("return")
            )
        self._depth -= 1
        result = result if self.library.doubt is doubt else self.library.doubt
        self.library.doubt = doubt
        return result

    def _statement(self, node: ast.stmt, scope: Scope) -> _Jump | None:
        match node:
            case ast.Expr(value=ast.Call() as call):
                self.call(call, scope, for_effect=True)
            case ast.Expr(value=value):
                self.value(value, scope)
            case ast.Assign(targets=targets, value=value):
                found = self.value(value, scope)
                for target in targets:
                    self.assign(target, found, scope)
            case ast.AnnAssign(target=target, value=value) if value:
                self.assign(target, self.value(value, scope), scope)
            case ast.AugAssign(target=target, op=op, value=value):
                old, more = self.value(target, scope), self.value(value, scope)
                if isinstance(old, list | dict) and isinstance(op, ast.Add | ast.BitOr):
                    change = "extend" if isinstance(old, list) else "update"
                    self.library.method(old, change, [more], {}, node.lineno)
                else:
                    self.assign(target, self.library.operate(op, old, more, node.lineno), scope)
            case ast.Delete(targets=targets):
                for target in targets:
                    if isinstance(target, ast.Subscript):
                        owner, key = (self.value(n, scope) for n in (target.value, target.slice))
                        self.library.method(owner, "pop", [key], {}, node.lineno)
            case ast.Import(names=names):
                scope.update({n.asname: Unknown(n.name, 0) for n in names if n.asname})
            case ast.ImportFrom(module=module, names=names):
                for one in names:
                    scope[one.asname or one.name] = Unknown(f"{module}.{one.name}", 0)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                scope.maps[0].update({f"outer {name}": True for name in names})
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope[node.name] = self.function(node, scope)
            case ast.ClassDef():
                scope[node.name] = model_of(node, lambda n: self.value(n, scope), self.budget)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    found = self.value(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, found, scope)
                return self.block(node.body, scope)
            case ast.Try():
                jump = self.block([*node.body, *node.orelse], scope)
                return self.block(node.finalbody, scope) or jump
            case ast.If():
                holds = self.truth(node.test, scope)
                if not isinstance(holds, Unknown):
                    return self.block(node.body if holds else node.orelse, scope)
                self._maybe([node.body, node.orelse], holds, scope)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, scope)
            case ast.Match():
                self._maybe([one.body for one in node.cases], Unknown("match", node.lineno), scope)
            case ast.Return():
                scope["return"] = node.value and self.value(node.value, scope)
                return node
            case ast.Break() | ast.Continue() | ast.Raise():
                return node
        return None

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> _Jump | None:
        if isinstance(node, ast.While):
            if holds := self.truth(node.test, scope):
                rounds = holds if isinstance(holds, Unknown) else Unknown("A loop", node.lineno)
                self._maybe([node.body], rounds, scope)
            return None
        items = self.items(node.iter, scope)
        if isinstance(items, Unknown):
            self.assign(node.target, items, scope)
            self._maybe([node.body, node.orelse], items, scope)
            return None
        doubt = self.library.doubt
        for item in items:
            self.assign(node.target, item, scope)
            jump = self.block(node.body, scope)
            if isinstance(jump, ast.Break):
                return None
            if jump and not isinstance(jump, ast.Continue):
                return jump
        if self.library.doubt is not doubt:  # it may have ended sooner
            self._forget(node.body, self.library.doubt, scope)
        return self.block(node.orelse, scope)

    def _maybe(self, branches: list[list[ast.stmt]], doubt: Unknown, scope: Scope) -> None:
        """Branches that may not run. Their requests count, and what they change is unknown."""
        doubt, leaves = doubt.as_doubt(), False
        for branch in branches:
            with self._doubting(doubt):
                jump = self.block(branch, scope)
                leaves |= self.library.doubt is not doubt
            leaves |= jump is not None and not isinstance(jump, ast.Raise)
            self._forget(branch, doubt, scope)
        if leaves:  # so what follows may not run either
            self.library.doubt = doubt

    def _forget(self, branch: list[ast.stmt], doubt: Unknown | None, scope: Scope) -> None:
        for node in (inner for statement in branch for inner in ast.walk(statement)):
            self.budget.spend()
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.assign(node, doubt, scope)

    @contextmanager
    def _doubting(self, doubt: Unknown) -> Iterator[None]:
        before, self.library.doubt = self.library.doubt, doubt
        yield
        self.library.doubt = before
