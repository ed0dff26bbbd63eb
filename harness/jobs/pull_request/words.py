"""The names and constants that changed code mentions. They hint at the inputs that reach it."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from harness.jobs.pull_request.statements import Definition, Edit, Statement
from harness.jobs.pull_request.uses import Code

_MOST_NAMES, _MOST_USES = 6, 30  # every file that mentions a name has to be parsed


def outer_names(edit: Edit) -> set[str]:
    """Of the classes, functions and constants by which other files know the changed code."""
    names = (one.name.partition(".")[0] for one in (*edit.come, *edit.went))
    return set(filter(str.isidentifier, names))


def callers_of(code: Code, file: str, names: set[str]) -> set[str]:
    """The file's other classes and functions that use these, however indirectly."""
    tops = [one for one in code.statements(file) if not one.within]
    uses = {one.name: words_in([one.node]) for one in tops if isinstance(one.node, Definition)}
    found = set(names)
    while new := {name for name, words in uses.items() if words & found} - found:
        found |= new
    return found - names


def guards_of(code: Code, file: str, changed: Iterable[Statement]) -> list[ast.expr]:
    """The conditions under which these statements of the checkout run."""
    lines = {one.span[0] for one in changed}
    return [
        one.node.test
        for one in code.statements(file)
        if isinstance(one.node, ast.If | ast.While)
        and lines.intersection(range(one.node.lineno, (one.node.end_lineno or 0) + 1))
    ]


def words_near(code: Code, file: str, edit: Edit) -> set[str]:
    """In the changed statements and their conditions. Of a long table, only what changed."""
    new, old = (words_in(one.head for one in side) for side in (edit.come, edit.went))
    small = (one.head for one in (*edit.come, *edit.went) if len(one.span) <= 20)
    return (new ^ old) | words_in((*small, *guards_of(code, file, edit.come)))


def words_around(code: Code, file: str, edit: Edit) -> set[str]:
    """In the changed functions, and in the calls of them that the same file makes."""
    changed = {one.name for one in (*edit.come, *edit.went)}
    called = {name.rpartition(".")[2] for name in changed}
    heads = (
        one.head
        for one in code.statements(file)
        if one.name in changed or (not one.at_import and called & words_in([one.head]))
    )
    return words_in((*heads, *(one.head for one in edit.went)))


def words_at_calls(code: Code, file: str, edit: Edit) -> set[str]:
    """In the statements of other files that use the changed code, and in their conditions."""
    names = outer_names(edit)
    names |= callers_of(code, file, names)
    public = sorted(name for name in names if not name.startswith("_"))
    uses = [one for name in public[:_MOST_NAMES] for one in code.named(file, name)]
    others = [one for one in uses if one.file != file and not one.statement.at_import]
    heads = ((one.statement.head, *guards_of(code, one.file, [one.statement])) for one in others)
    return words_in(chain.from_iterable(islice(heads, _MOST_USES)))


def words_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {word for node in nodes for word in _words(node)}


def stems(words: Iterable[str]) -> set[str]:
    """Cut short, so that `make_sampler` meets "sampling", and `BatchKVCache` meets "kv-8bit"."""
    pieces = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", " ".join(words))
    return {piece.lower()[:5] for piece in pieces}


def _words(node: ast.AST) -> Iterator[str]:
    for one in ast.walk(node):
        match one:
            case (
                ast.Name(word)
                | ast.Attribute(_, word)
                | ast.keyword(str(word))
                | ast.arg(word)
                | ast.Constant(str(word))
            ) if word.isidentifier():
                yield word
