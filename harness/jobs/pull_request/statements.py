"""Which statements differ between two versions of a Python file. Comments and layout do not."""

import ast
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from rapidfuzz.distance import LCSseq

# A set of lines is a number, with bit N set for line N.
Lines = int
EVERY_LINE: Lines = -1
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Statement:
    text: str  # without the statements inside it, and with those that it lies in
    span: range  # its own lines
    sign: Lines  # it has run if any of these has
    scope: Lines  # the body of its function; every line if it runs when the file is imported


@dataclass(frozen=True)
class Edit:
    """What changed in one file."""

    old: tuple[Lines, ...]  # for each edit, the base's lines that show that a run reaches it
    new: dict[int, Lines]  # each changed line, and the lines that show that it ran
    text: tuple[str, ...]  # of the statements that went and came


def as_lines(numbers: Iterable[int]) -> Lines:
    return sum(1 << number for number in set(numbers))


def edit_between(before: bytes, after: bytes) -> Edit:
    """Raises `SyntaxError` or `ValueError` if either is not Python."""
    old, new = (list(_statements(ast.parse(source))) for source in (before, after))
    typed = {
        line + 1
        for *_, start, end in _differences(before.splitlines(), after.splitlines())
        for line in range(start, end)
    }
    reached: list[Lines] = []
    changed: dict[int, Lines] = {}
    text: list[str] = []
    for first, last, start, end in _differences([s.text for s in old], [s.text for s in new]):
        gone, come = old[first:last], new[start:end]
        text += [statement.text for statement in (*gone, *come)]
        if len(gone) == len(come) == 1 or not come:
            reached += [statement.sign for statement in gone]
        elif any(statement.scope == EVERY_LINE for statement in come):
            reached.append(EVERY_LINE)
        else:
            # New statements may run where none of their neighbours does.
            around = old[max(first - 1, 0) : last]
            reached += [one.sign if one.scope == EVERY_LINE else one.scope for one in around]
        for statement in come:
            own = typed.intersection(statement.span) or statement.span[:1]
            changed |= dict.fromkeys(own, statement.sign)
    return Edit(tuple(dict.fromkeys(reached)), changed, tuple(text))


def _differences(old: list[str] | list[bytes], new: list[str] | list[bytes]) -> list[list[int]]:
    """Where each stretch that differs starts and ends, in `old` and then in `new`."""
    # difflib takes over a minute on a table of 7,000 similar lines.
    blocks = LCSseq.editops(old, new).as_matching_blocks()
    same = [(0, 0, 0), *((block.a, block.b, block.size) for block in blocks)]
    gaps = (
        [a + size, next_a, b + size, next_b] for (a, b, size), (next_a, next_b, _) in pairwise(same)
    )
    return [gap for gap in gaps if gap[0] < gap[1] or gap[2] < gap[3]]


def _statements(node: ast.AST, path: str = "", scope: Lines = EVERY_LINE) -> Iterator[Statement]:
    for block, child in _children(node):
        if isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant):
            continue  # a docstring
        inner = [one for _, one in _children(child)]
        first = min(_start(one) for one in (child, *getattr(child, "decorator_list", ())))
        last = getattr(child, "end_lineno", None) or first
        span = range(first, max(_start(inner[0]) - 1, first) + 1 if inner else last + 1)
        head = copy.copy(child)
        vars(head).update({name: [] for name in _BLOCKS if name in child._fields})
        sign, own_scope = as_lines(span), scope
        if isinstance(child, _FUNCTIONS):
            # Its defaults and decorators matter to those who call it.
            sign = own_scope = as_lines(range(_start(inner[0]), last + 1))
        elif isinstance(child, ast.Global | ast.Nonlocal) or getattr(child, "value", 0) is None:
            sign = sign if isinstance(child, ast.Return) else scope  # it compiles to nothing
        yield Statement(f"{path}/{block} {ast.dump(head)}", span, sign, scope)
        yield from _statements(child, f"{path}/{block} {type(child).__name__}", own_scope)


def _children(node: ast.AST) -> list[tuple[str, ast.AST]]:
    return [(block, child) for block in _BLOCKS for child in getattr(node, block, ())]


def _start(node: ast.AST) -> int:
    return int(getattr(getattr(node, "pattern", node), "lineno", 0))
