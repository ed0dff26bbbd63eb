"""Which statements differ between two versions of a Python file. Comments and layout do not."""

import ast
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from rapidfuzz.distance import LCSseq

# A set of lines is a number, with bit N set for line N.
Lines = int
EVERY_LINE: Lines = -1
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.AST
    path: str  # the statements that it lies in
    within: tuple[Definition, ...]  # the classes and functions among them, outermost first
    span: range  # its own lines
    sign: Lines  # it has run if any of these has
    scope: Lines  # the body of its function; every line if it runs when the file is imported

    @cached_property
    def head(self) -> ast.AST:
        """Without the statements inside it."""
        head = copy.copy(self.node)
        vars(head).update({name: [] for name in _BLOCKS if name in head._fields})
        return head

    @cached_property
    def text(self) -> str:
        return f"{self.path} {spelled(self.head)}"

    @property
    def at_import(self) -> bool:
        return self.scope == EVERY_LINE

    @property
    def targets(self) -> list[ast.expr]:
        """What it assigns to."""
        whole = getattr(self.node, "targets", None) or [getattr(self.node, "target", None)]
        return [one for target in whole if target for one in getattr(target, "elts", [target])]

    @cached_property
    def name(self) -> str:
        """Of its function or, outside any, of what it defines."""
        names = [one.name for one in self.within]
        if isinstance(self.node, Function if not self.at_import else Definition):
            names.append(self.node.name)
        elif self.at_import:
            own = ", ".join(map(ast.unparse, self.targets))
            names.append(own or ast.unparse(self.head).partition("\n")[0].rstrip(":")[:80])
        return ".".join(names)


@dataclass(frozen=True)
class Edit:
    """What changed in one file."""

    old: tuple[Lines, ...]  # for each edit, the base's lines that show that a run reaches it
    new: dict[int, Lines]  # each changed line, and the lines that show that it ran
    text: tuple[str, ...]  # what tells this edit from any other
    come: tuple[Statement, ...] = ()
    deleted: tuple[Statement, ...] = ()  # of the base, with nothing in their place
    is_new_file: bool = False
    went: tuple[Statement, ...] = ()  # of the base, whether or not others took their place
    around: Lines = 0  # on the base, the outermost classes and functions that hold the edits

    @property
    def defines(self) -> bool:
        """Whether it changes what the module offers, which may be used anywhere."""
        changed = (one for one in (*self.come, *self.deleted) if one.at_import)
        return any(not isinstance(one.node, ast.Import | ast.ImportFrom) for one in changed)


def as_lines(numbers: Iterable[int]) -> Lines:
    return sum(1 << number for number in set(numbers))


def lines_of(node: ast.AST) -> Lines:
    return as_lines(range(_start(node), getattr(node, "end_lineno", 0) + 1))


def spelled(node: object) -> str:
    """Like `ast.dump`, but alike on every version of Python, since digests of it are committed."""
    match node:
        case ast.Constant(value):
            return ascii(value)
        case ast.JoinedStr(parts):
            return "f" + spelled([one for one in parts if getattr(one, "value", None) != ""])
        case ast.AST():
            fields = (f"{k}={spelled(v)}" for k, v in ast.iter_fields(node) if v not in (None, []))
            return f"{type(node).__name__}({' '.join(fields)})"
        case list():
            return f"[{' '.join(map(spelled, node))}]"
    return ascii(node)


def statements_of(source: bytes) -> list[Statement]:
    """Raises `SyntaxError` or `ValueError` if it is not Python."""
    return list(_statements(ast.parse(source)))


def edit_between(before: bytes, after: bytes) -> Edit:
    old, new = statements_of(before), statements_of(after)
    typed = {
        line + 1
        for *_, start, end in _differences(before.splitlines(), after.splitlines())
        for line in range(start, end)
    }
    reached: list[Lines] = []
    went, came, deleted = list[Statement](), list[Statement](), list[Statement]()
    for first, last, start, end in _differences([s.text for s in old], [s.text for s in new]):
        gone, come = old[first:last], new[start:end]
        went, came, kept = went + gone, came + come, {one.name for one in come}
        deleted += [one for one in gone if one.name not in kept]
        reached += [one.sign for one in gone]
        if len(gone) == len(come) == 1 and gone[0].name in kept:
            continue
        if any(one.at_import for one in come):
            reached.append(EVERY_LINE)
        elif come:
            # New statements may run where none of their neighbours does.
            around = old[max(first - 1, 0) : last]
            reached += [one.sign if one.at_import else one.scope for one in around]
    changed = {
        line: _sign_of_line(statement, line)
        for statement in came
        for line in typed.intersection(statement.span) or statement.span[:1]
    }
    # With the rest of each function, since the same edit may be made in two of its places.
    names = {one.name for one in (*went, *came)}
    text = [f"-{one.text}" for one in went] + [one.text for one in new if one.name in names]
    reached = list(dict.fromkeys(reached))
    outer = {name.partition(".")[0] for name in names}
    holders = (one for one in old if not one.within and one.name in outer)
    return Edit(
        old=tuple(reached),
        new=changed,
        text=tuple(text),
        come=tuple(came),
        deleted=tuple(deleted),
        is_new_file=not before,
        went=tuple(went),
        around=sum({lines_of(one.node) for one in holders if isinstance(one.node, Definition)}),
    )


def _sign_of_line(statement: Statement, line: int) -> Lines:
    """A statement may run without a branch, a lambda or a loop's body that has lines of its own."""
    sign = statement.sign
    for node in () if isinstance(statement.node, Function) else ast.walk(statement.head):
        match node:
            case ast.IfExp(_, body, other):
                optional = [body, other]
            case ast.BoolOp(_, [_, *rest]):
                optional = rest
            case ast.Lambda(_, body) | ast.ListComp(body) | ast.GeneratorExp(body):
                optional = [body]
            case _:
                optional = []
        sign = next((lines for lines in map(lines_of, optional) if lines >> line & 1), sign)
    return sign


def _differences(old: list[str] | list[bytes], new: list[str] | list[bytes]) -> list[list[int]]:
    """Where each stretch that differs starts and ends, in `old` and then in `new`."""
    # difflib takes over a minute on a table of 7,000 similar lines.
    blocks = LCSseq.editops(old, new).as_matching_blocks()
    same = [(0, 0, 0), *((block.a, block.b, block.size) for block in blocks)]
    gaps = (
        [a + size, next_a, b + size, next_b] for (a, b, size), (next_a, next_b, _) in pairwise(same)
    )
    return [gap for gap in gaps if gap[0] < gap[1] or gap[2] < gap[3]]


def _statements(
    node: ast.AST, path: str = "", within: tuple[Definition, ...] = (), scope: Lines = EVERY_LINE
) -> Iterator[Statement]:
    for block, child in _children(node):
        if _does_nothing(child):
            continue
        inner = [one for _, one in _children(child)]
        first = min(_start(one) for one in (child, *getattr(child, "decorator_list", ())))
        last = getattr(child, "end_lineno", None) or first
        span = range(first, max(_start(inner[0]) - 1, first) + 1 if inner else last + 1)
        sign, own_scope, own = as_lines(span), scope, within
        if isinstance(child, Function):
            # Its signature and decorators matter to those who call it.
            sign = own_scope = as_lines(range(_start(inner[0]), last + 1))
        elif isinstance(child, ast.Global | ast.Nonlocal) or getattr(child, "value", 0) is None:
            sign = sign if isinstance(child, ast.Return) else scope  # it compiles to nothing
        yield Statement(child, f"{path}/{block}", within, span, sign, scope)
        kind = type(child).__name__
        if isinstance(child, Definition):
            kind, own = child.name, (*within, child)
        yield from _statements(child, f"{path}/{block} {kind}", own, own_scope)


def _does_nothing(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Constant()):  # a docstring
            return True
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _children(node: ast.AST) -> list[tuple[str, ast.AST]]:
    return [(block, child) for block in _BLOCKS for child in getattr(node, block, ())]


def _start(node: ast.AST) -> int:
    return int(getattr(getattr(node, "pattern", node), "lineno", 0))
