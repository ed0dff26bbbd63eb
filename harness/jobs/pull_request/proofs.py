"""For each changed place, what a check must have run to have used it."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.recording import OPENED, Ran
from harness.jobs.pull_request.relevance import in_package
from harness.jobs.pull_request.statements import (
    Definition,
    Edit,
    Function,
    Lines,
    Statement,
    as_lines,
    lines_of,
    spelled,
)
from harness.jobs.pull_request.uses import Code, Mention, Site, defaults, field_of
from harness.results.run import Place

# Every check runs on what these declare.
_PACKAGING = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|MANIFEST\.in|requirements.*\.txt|[^/]*\.lock"
)
_ABOUT_THE_MODULE = ("__all__", "__version__")


@dataclass(frozen=True)
class Proof:
    place: Place
    direct: Lines = 0  # in its own file, lines that show its use if they run after the imports
    # Otherwise, one of these has to run at any time, and then a site of each list in `uses`.
    loaded: Lines = 0
    uses: tuple[list[Site], ...] = ()
    key: str | None = None  # of an entry; a model of that type stands for the last list
    both_open: bool = False  # the base has to open its own copy, or both sides may have read one
    # For one way of a condition: its own lines, and those of the branch that it guards.
    fork: tuple[Lines, Lines] = (0, 0)

    def holds(self, head: Ran, base: Ran, model_type: str | None) -> bool:
        file, ran = self.place.file, base if self.place.deleted else head
        if self.place.way is not None:
            own, branch = self.fork
            ends = (
                max(to, 0) for at, line, to in ran.arcs if at == file and own >> max(line, 0) & 1
            )
            return any(bool(branch >> to & 1) == self.place.way for to in ends if not own >> to & 1)
        if self.both_open and file not in base.lines:
            return False
        uses = self.uses[:-1] if self.key and self.key == model_type else self.uses
        return bool(self.direct & ran.live.get(file, 0)) or (
            bool(self.loaded & ran.lines.get(file, 0))
            and all(any(lines & ran.live.get(f, 0) for f, lines in sites) for sites in uses)
        )

    def files(self) -> set[str]:
        return {self.place.file, *(file for sites in self.uses for file, _ in sites)}


def proofs_of(diff: Diff, is_declared: Callable[[str], bool], *, followed: bool) -> list[Proof]:
    """`is_declared` tells the paths that are not about generation, and so need none."""
    head, base, found = Code(diff.checkout), Code(diff.base), list[Proof]()
    for file in (*diff.edits, *diff.others):
        if is_declared(file) or (followed and _PACKAGING.fullmatch(file)):
            continue
        if edit := diff.edits.get(file):
            own = [
                proof
                for statement in (*edit.come, *edit.deleted)
                for proof in _of_statement(head, base, file, edit, statement)
            ]
        elif followed:
            deleted = not (diff.checkout / file).exists()
            code, place = base if deleted else head, Place(file=file, kind="data", deleted=deleted)
            at_import = (one for one in code.naming(file) if one.statement.at_import)
            has_old = (diff.base / file).exists()
            own = [Proof(place, OPENED, OPENED, (code.sites(at_import),), both_open=has_old)]
        else:
            own = [Proof(Place(file=file, kind="built"))]
        # Any folder of modules may be a namespace package.
        is_own = "/" in file if file.endswith(".py") else in_package(diff.checkout, file)
        is_stray = followed and file in diff.untracked and not is_own
        found += [replace(one, place=one.place.replace(stray=is_stray)) for one in own]
    return found


def _of_statement(
    head: Code, base: Code, file: str, edit: Edit, changed: Statement
) -> Iterator[Proof]:
    deleted = changed in edit.deleted
    code, other = (base, head) if deleted else (head, base)
    signs = {changed.span[0]: changed.sign} if deleted else edit.new
    own = {line: signs[line] for line in changed.span if line in signs}
    # A name may be defined once for each backend, or as a getter and a setter.
    nth = sum(
        one.name == changed.name and one.span[0] <= changed.span[0]
        for one in code.statements(file)
        if one.at_import or isinstance(one.node, Function)
    )
    place = Place(
        file=file, name=changed.name + f" #{nth}" * (nth > 1), lines=tuple(own), deleted=deleted
    )
    if not changed.at_import:
        # A function that only runs at import, as a factory does, counts where its product is used.
        outer = changed.within[0]
        callers = (
            code.named(file, outer.name, exported=False) if isinstance(outer, Function) else []
        )
        made = code.sites(one for one in callers if one.statement.at_import)
        for sign in dict.fromkeys(own.values()):
            lines = tuple(line for line in own if own[line] == sign)
            yield Proof(place.replace(lines=lines), sign, sign, (made,))
        if not (deleted or made) and (fork := _fork(changed, edit)):
            yield from (Proof(place.replace(way=way), fork=fork) for way in (True, False))
    elif changed.name not in _ABOUT_THE_MODULE:
        alike = (one for one in code.statements(file) if one.span == changed.span)
        statement = next((one for one in alike if one.text == changed.text), changed)
        proof = Proof(place.replace(kind="definition"), loaded=as_lines(changed.span))
        yield from _of_definition(code, other, proof, statement)


def _fork(changed: Statement, edit: Edit) -> tuple[Lines, Lines] | None:
    """Of a condition whose meaning may be new. One that was only moved or renamed is not."""
    node = changed.node
    if not isinstance(node, ast.If) or node.body[0].lineno in changed.span:
        return None
    conditions = (one.node.test for one in edit.went if isinstance(one.node, ast.If))
    if _shape(node.test) in map(_shape, conditions) and _has_new_names(node.test, edit):
        return None
    if any(spelled(one.head) == spelled(changed.head) for one in edit.went):
        return None
    return as_lines(changed.span), as_lines(range(changed.span.stop, node.body[-1].lineno + 1))


def _shape(test: ast.expr) -> str:
    return re.sub(r"Name\(id='\w+'", "Name(", ast.dump(test))


def _has_new_names(test: ast.expr, edit: Edit) -> bool:
    """Whether the change itself binds a variable that it reads, as a renaming does."""
    bound = (one for statement in edit.come for one in ast.walk(statement.head))
    names = {
        one.id for one in bound if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    }
    return any(isinstance(one, ast.Name) and one.id in names for one in ast.walk(test))


def _of_definition(code: Code, other: Code, proof: Proof, statement: Statement) -> Iterator[Proof]:
    file, node = proof.place.file, statement.node
    former = next((one for one in other.statements(file) if one.name == statement.name), None)
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield _of_import(code, other, proof, statement)
    elif isinstance(node, Function):
        had_defaults = defaults(former.node) if former and isinstance(former.node, Function) else {}
        moved = [
            code.sites(code.omitting(file, statement, name))
            for name, value in defaults(node).items()
            if name in had_defaults and spelled(value) != spelled(had_defaults[name])
        ]
        place = proof.place if moved else proof.place.replace(kind="code")
        yield replace(proof, place=place, uses=(code.bodies(file, statement), *moved))
    elif entries := _changed_entries(statement, former):
        readers = code.users(file, statement)
        for key, value in entries:
            yield _of_entry(code, proof, readers, key, value)
    else:
        yield replace(proof, uses=_uses(code, file, statement, former))


def _of_import(code: Code, other: Code, proof: Proof, statement: Statement) -> Proof:
    """It is enough that it runs, unless a name in use now means something else, or nothing."""
    file = proof.place.file
    theirs = [one for one in other.statements(file) if one.at_import]
    had = {pair for one in theirs for pair in _imports(one)}
    names = {name for name, source in _imports(statement) if (name, source) not in had}
    exported = file.endswith("__init__.py")
    if proof.place.deleted:
        names -= {name for name, _ in had} | {one.name for one in theirs}
        is_missed = any(other.named(file, name, exported=exported) for name in names)
        return replace(proof, uses=([],) * is_missed)
    named = [one for name in names for one in code.named(file, name, exported=exported)]
    sites = code.sites(named, tests=True)
    return replace(proof, uses=(sites,) if sites else ())


def _uses(
    code: Code, file: str, statement: Statement, former: Statement | None = None
) -> tuple[list[Site], ...]:
    """Of any other statement that runs at import."""
    node = statement.node
    if isinstance(node, Definition):
        mentioned = code.sites(code.named(file, node.name))
        return (code.bodies(file, statement) or mentioned,)
    if isinstance(node, ast.Assert | ast.Raise | ast.Pass | ast.Import | ast.ImportFrom):
        return ()
    if hasattr(node, "body") or hasattr(node, "cases"):
        inside = set(ast.walk(node)) - {node}
        inner = (one for one in code.statements(file) if one.at_import and one.node in inside)
        needs = [found[0] for one in inner if (found := _uses(code, file, one))]
        return ([site for sites in needs for site in sites],) if needs else ()
    if not statement.targets:
        return (_of_call(code, file, node),)
    # That a kernel is not None says nothing of its source.
    is_plain = not any(isinstance(one, ast.Call) for one in ast.walk(node))
    readers = code.users(file, statement)
    sites = code.sites(readers, tests=is_plain)
    if former and (field := field_of(statement)):
        return sites, code.sites(code.omitting(file, statement, field))
    owner = next((o for o in code.statements(file) if (o.node,) == statement.within[-1:]), None)
    if owner is None:
        return (sites,)
    # An attribute that the checkout never reads is there for a base class or a framework.
    in_use = code.bodies(file, owner) + code.sites(code.named(file, owner.name))
    return (sites, in_use) if readers else (in_use,)


def _of_call(code: Code, file: str, node: ast.AST) -> list[Site]:
    """It registers the functions and classes that it is given, or else sets up a library."""
    names = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
    called = [one.func for one in ast.walk(node) if isinstance(one, ast.Call)][:1]
    given = [site for one in names if one not in called for site in code.defined(file, one.id)]
    imports = (one for one in code.statements(file) if isinstance(one.node, ast.Import))
    libraries = {name for one in imports for name, _ in _imports(one)} & {one.id for one in names}
    return given or code.sites(
        one for name in libraries for one in code.named(file, name, exported=False)
    )


def _changed_entries(
    statement: Statement, former: Statement | None
) -> list[tuple[ast.expr, ast.expr]]:
    """Those of a table that both sides have, or the one that `TABLE[key] = value` adds."""
    match statement.node:
        case ast.Assign([ast.Subscript(_, key)], value):
            return [(key, value)]
    now, before = _entries(statement), _entries(former) if former else {}
    both = before | now if before and now else {}
    return [pair for text, pair in both.items() if (text in now) != (text in before)]


def _entries(statement: Statement) -> dict[str, tuple[ast.expr, ast.expr]]:
    table = getattr(statement.node, "value", None) if statement.targets else None
    while isinstance(table, ast.Call) and len(table.args) == 1:
        table = table.args[0]
    pairs = []
    if isinstance(table, ast.Dict):
        pairs = [(key or value, value) for key, value in zip(table.keys, table.values, strict=True)]
    elif isinstance(table, ast.List | ast.Tuple | ast.Set):
        named = (one for one in table.elts if isinstance(one, ast.Name) or _string(one))
        pairs = [(one, one) for one in named]
    return {spelled(list(pair)): pair for pair in pairs}


def _of_entry(
    code: Code, proof: Proof, readers: list[Mention], key: ast.expr, value: ast.expr
) -> Proof:
    """The table was read, and either with this key, or what only this entry names was called."""
    file, name = proof.place.file, proof.place.name
    in_functions = (one for one in readers if not one.statement.at_import)
    sites = code.sites(one for one in in_functions if spelled(key) in spelled(one.statement.head))
    match value:
        case ast.Name(called) | ast.Call(ast.Name(called)) if len(code.named(file, called)) == 1:
            sites += code.defined(file, called)
    lines = tuple(n for n in proof.place.lines if (lines_of(key) | lines_of(value)) >> n & 1)
    place = proof.place.replace(
        name=name if name.endswith("]") else f"{name}[{ast.unparse(key)[:60]}]",
        lines=lines or proof.place.lines,
    )
    return replace(proof, place=place, uses=(code.sites(readers), sites), key=_string(key))


def _imports(statement: Statement) -> list[tuple[str, object]]:
    """Each name that it binds, and where from."""
    node = statement.node
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    origin = (getattr(node, "level", 0), getattr(node, "module", ""))
    return [(one.asname or one.name.partition(".")[0], (*origin, one.name)) for one in node.names]


def _string(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
