"""Small edits to Python source: ones that should change what it does, and ones that should not."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SWAPS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult},
    **{ast.FloorDiv: ast.Mult, ast.And: ast.Or, ast.Or: ast.And},
    **{ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is},
    **{ast.Lt: ast.GtE, ast.GtE: ast.Lt, ast.Gt: ast.LtE, ast.LtE: ast.Gt},
    **{ast.In: ast.NotIn, ast.NotIn: ast.In},
}
# Logging and timing are no part of an answer.
_REPORTING = re.compile(
    r"\blog(ger|ging|_\w+)\b|print\(|perf_counter|time\b|_tps|verbose|tqdm|memory"
)


@dataclass(frozen=True)
class Rewrite:
    """New text for some consecutive lines of a file, counted from 1."""

    line: int
    lines: tuple[str, ...]

    def applied(self, source: str) -> str:
        lines = source.split("\n")
        lines[self.line - 1 : self.line - 1 + len(self.lines)] = self.lines
        return "\n".join(lines)


def functions(source: str) -> list[Function]:
    nodes = ast.walk(ast.parse(source))
    return [node for node in nodes if isinstance(node, Function)]


def mutants(source: str, statement: ast.stmt) -> Iterator[Rewrite]:
    """Each changes one operator or constant of the statement's own expressions."""
    lines = source.split("\n")
    own = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]
    if isinstance(statement, ast.Raise) or _REPORTING.search(" ".join(map(ast.unparse, own))):
        return
    for node in (node for child in own for node in ast.walk(child)):
        if (
            isinstance(node, ast.expr)
            and node.lineno == node.end_lineno
            and (new := _mutated(node))
        ):
            yield Rewrite(node.lineno, (_with(lines[node.lineno - 1], node, new),))


def _mutated(node: ast.expr) -> str | None:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _SWAPS:
            return f"({ast.unparse(ast.BinOp(left, _SWAPS[type(op)](), right))})"
        case ast.BoolOp(op, values):
            return f"({ast.unparse(ast.BoolOp(_SWAPS[type(op)](), values))})"
        case ast.Compare(left, [op], rights):
            return f"({ast.unparse(ast.Compare(left, [_SWAPS[type(op)]()], rights))})"
        case ast.UnaryOp(ast.Not(), operand):
            return f"({ast.unparse(operand)})"
        case ast.Constant(bool(value)):
            return str(not value)
        case ast.Constant(int(value) | float(value)):
            return str(value + 1)
    return None


def _with(line: str, node: ast.expr, text: str) -> str:
    data = line.encode()  # columns count bytes
    return data[: node.col_offset].decode() + text + data[node.end_col_offset :].decode()


def harmless(source: str, function: Function) -> dict[str, Rewrite]:
    """By kind, one rewrite of each kind that the function allows."""
    lines, last = source.split("\n"), function.end_lineno or 0
    found = {"comment": Rewrite(last, (f"{lines[last - 1]}  # this changes nothing",))}
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    taken = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    own = [name.id for name in names if isinstance(name.ctx, ast.Store) and name.id not in taken]
    text = lines[function.lineno - 1 : last]
    if own and not re.search(r"""global|nonlocal|locals\(|import |f["']""", "".join(text)):
        for name in sorted((n for n in names if n.id == own[0]), key=lambda n: -n.col_offset):
            row = name.lineno - function.lineno
            text[row] = _with(text[row], name, f"{name.id}_renamed")
        found["rename"] = Rewrite(function.lineno, tuple(text))
    for one, other in pairwise(function.body):
        if other.end_lineno == one.lineno + 1 and _independent(one, other):
            found["reorder"] = Rewrite(one.lineno, (lines[one.lineno], lines[one.lineno - 1]))
    match function.name, function.body[-1]:
        # The last layer of a block gives an array, whose rounding this moves.
        case "__call__", ast.Return(ast.Call(ast.Attribute(attr=layer)) as call):
            if re.search("proj|fc2", layer) and call.lineno == last:
                same = _with(lines[last - 1], call, f"{ast.unparse(call)} * 3 / 3")
                found["formula"] = Rewrite(last, (same,))
    return found


def _independent(one: ast.stmt, other: ast.stmt) -> bool:
    """Two assignments without calls, of which neither mentions what the other sets."""
    return all(
        isinstance(first, ast.Assign)
        and not any(isinstance(node, ast.Call | ast.Subscript) for node in ast.walk(first))
        and not any(
            word in ast.unparse(second)
            for word in re.findall(r"[\w.]+", ast.unparse(first.targets[0]))
        )
        for first, second in ((one, other), (other, one))
    )
