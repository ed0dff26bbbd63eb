"""Where a checkout uses what its modules define, read from its source.

A constant, a default or a table's entry runs whenever its module is imported, which shows nothing.
These are the lines inside functions whose running does. What cannot be traced has no such lines.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from harness.engines.environments.git import git
from harness.jobs.pull_request.statements import (
    Definition,
    Function,
    Lines,
    Statement,
    lines_of,
    statements_of,
)

Site = tuple[str, Lines]  # a file, and lines of which any shows the use


@dataclass(frozen=True, eq=False)
class Mention:
    file: str
    statement: Statement
    node: ast.AST  # a name, an attribute, a string or an import's alias
    parent: ast.AST

    @property
    def call(self) -> ast.Call | None:
        parent = self.parent
        return parent if isinstance(parent, ast.Call) and parent.func is self.node else None

    @property
    def is_test(self) -> bool:
        """Whether it asks only if the thing is there."""
        match self.parent:
            case ast.Compare(_, [ast.Is() | ast.IsNot()]) | ast.UnaryOp(ast.Not()) | ast.BoolOp():
                return True
        return getattr(self.parent, "test", None) is self.node


class Code:
    """The Python files of one side. Each is parsed only once a name is looked for in it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.statements, self._index = cache(self._parsed), cache(self._indexed)

    def naming(self, path: str) -> list[Mention]:
        """The strings that end in a file's name, in modules that also name its folder."""
        *folders, name = PurePosixPath(path).parts
        near = "/".join(folders)
        return [
            one
            for file in self._holding(name)
            if not folders
            or near == _folder(file)
            or re.search(rf"""["'/]{re.escape(folders[-1])}["'/]""", self.texts[file])
            for word, found in self._index(file).items()
            if word.rpartition("/")[2] == name
            for one in found
            if isinstance(one.node, ast.Constant)
        ]

    def named(self, file: str, name: str, *, exported: bool = True) -> list[Mention]:
        """The mentions of a module's global, there and in the modules that import it."""
        found, todo = list[Mention](), [(file, name)]
        for origin, word in todo:
            own = (one for one in self._index(origin).get(word, ()) if not _is_local(one, word))
            found += [one for one in own if isinstance(one.node, ast.Name)]
            for one in self._importers(origin, word) if exported else ():
                if not isinstance(one.node, ast.alias):
                    found.append(one)
                elif (bound := (one.file, one.node.asname or word)) not in todo:
                    todo.append(bound)
        return found

    def read(self, file: str, attribute: str) -> list[Mention]:
        """The mentions of an attribute beside its class or, with none there, further off."""
        holding, (parent, _, own) = self._holding(attribute), _folder(file).rpartition("/")
        near = [one for one in holding if _folder(one) == _folder(file)]
        # Other architectures have attributes of the same name.
        is_nested = "/" in parent
        far = (
            one
            for one in holding
            if not (is_nested and _folder(_folder(one)) == parent) or own in self.texts[one]
        )
        for files in (near, far):
            mentions = (one for name in files for one in self._index(name).get(attribute, ()))
            if found := [one for one in mentions if _reads_attribute(one)]:
                return found
        return []

    def sites(self, mentions: Iterable[Mention], *, tests: bool = False) -> list[Site]:
        """Mentions in functions, and the uses of whatever the other mentions help to define."""
        found = list[Site]()
        todo = [one for one in mentions if tests or not one.is_test]
        seen = set(todo)
        for one in todo:
            statement, further = one.statement, list[Mention]()
            if not statement.at_import:
                found.append((one.file, lines_of(one.node)))
            elif parameter := _default_holding(one):
                further = self.omitting(one.file, statement, parameter)
            elif isinstance(statement.node, Definition):
                found += self.bodies(one.file, statement)
            else:
                further = self.users(one.file, statement)
            todo += [new for new in further if new not in seen and not new.is_test]
            seen.update(further)
        return found

    def users(self, file: str, statement: Statement) -> list[Mention]:
        """The mentions of what an assignment at import binds or fills."""
        found = []
        for target in statement.targets:
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Attribute):
                found += self.read(file, target.attr)
            elif isinstance(target, ast.Name):
                found += (self.read if statement.within else self.named)(file, target.id)
        return found

    def bodies(self, file: str, definition: Statement) -> list[Site]:
        """A function's body, or those of a class's methods."""
        return [
            (file, one.sign)
            for one in self.statements(file)
            if isinstance(one.node, Function) and definition.node in (one.node, *one.within)
        ]

    def defined(self, file: str, name: str) -> list[Site]:
        """The bodies of what a module calls `name`, wherever it has that from."""
        found = []
        for other in self._holding(name):
            if re.search(rf"\b(def|class) {name}\b", self.texts[other]) and (
                other == file or (self._may_import(file, other) and self._has(file, other, name))
            ):
                own = (one for one in self.statements(other) if one.name == name and one.at_import)
                found += [site for one in own for site in self.bodies(other, one)]
        return found

    def omitting(self, file: str, statement: Statement, parameter: str) -> list[Mention]:
        """The calls that surely leave a parameter, or a record's field, to its default."""
        node, within = statement.node, statement.within
        if isinstance(node, Function) and node.name != "__init__":
            callers = (self.read if within else self.named)(file, node.name)
        else:
            callers = self.named(file, within[-1].name) if within else []
        before = 0  # the arguments that may come by position
        if isinstance(node, Function):
            order = [one.arg for one in (*node.args.posonlyargs, *node.args.args)]
            order = order[1:] if within and order[:1] in (["self"], ["cls"]) else order
            before = [*order, parameter].index(parameter)
        return [
            one
            for one in callers
            if (call := one.call)
            and len(call.args) <= before
            and not any(isinstance(given, ast.Starred) for given in call.args)
            and not {None, parameter} & {keyword.arg for keyword in call.keywords}
        ]

    def _has(self, file: str, origin: str, name: str) -> bool:
        return any(one.file == file for one in self.named(origin, name))

    def _importers(self, origin: str, word: str) -> Iterator[Mention]:
        module = _module(origin)
        for file in (one for one in self._holding(word) if self._may_import(one, origin)):
            for one in self._index(file).get(word, ()):
                match one.parent, one.node:
                    case ast.ImportFrom(source, _, level), ast.alias():
                        start = PurePosixPath(file).parts[:-level] if level else ()
                        parts = (*start, *(source.split(".") if source else ()))
                        if parts == module[-len(parts) :]:
                            yield one
                    case _, ast.Attribute(ast.Name(owner) | ast.Attribute(attr=owner)):
                        if (owner,) == module[-1:]:
                            yield one

    def _may_import(self, file: str, origin: str) -> bool:
        """By its text alone, since an engine has hundreds of files that say `config` or `Model`."""
        inside = file.startswith(_folder(origin))
        words = _module(origin)[-2:] if not inside else _module(origin)[-1:]
        is_package = inside and origin.endswith("__init__.py")
        return is_package or all(word in self.texts[file] for word in words if word != "src")

    def _holding(self, word: str) -> list[str]:
        return [file for file, text in self.texts.items() if word in text]

    @cached_property
    def texts(self) -> dict[str, str]:
        listed = git(self._root, "ls-files", "-z", "-co", "--exclude-standard", "--", "*.py")
        texts = {}
        for name in listed.split("\0"):
            with suppress(OSError):
                if not re.search(r"(^|/)tests?/|^(docs?|examples|benchmarks)/", name):
                    texts[name] = (self._root / name).read_text("utf-8", "replace")
        return texts

    def _parsed(self, file: str) -> list[Statement]:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            return statements_of((self._root / file).read_bytes())
        return []

    def _indexed(self, file: str) -> dict[str, list[Mention]]:
        index = defaultdict(list)
        for statement in self.statements(file):
            for parent in ast.walk(statement.head):
                for node in ast.iter_child_nodes(parent):
                    match node:
                        case (
                            ast.Name(word, ast.Load())
                            | ast.Attribute(_, word, ast.Load())
                            | ast.Constant(str(word))
                            | ast.alias(word)
                        ):
                            index[word].append(Mention(file, statement, node, parent))
        return index


def defaults(function: Function) -> dict[str, ast.expr]:
    given = function.args
    by_position = zip(
        reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False
    )
    pairs = (*by_position, *zip(given.kwonlyargs, given.kw_defaults, strict=True))
    return {parameter.arg: value for parameter, value in pairs if value}


def field_of(statement: Statement) -> str | None:
    """The field of a dataclass, or of a class without behaviour, to which it gives a default."""
    match statement.node, statement.within[-1:]:
        case ast.AnnAssign(ast.Name(name), hint, ast.expr()), [ast.ClassDef() as owner]:
            acts = any(isinstance(one, Function) and not one.decorator_list for one in owner.body)
            is_record = owner.decorator_list or (owner.bases and not acts)
            return name if is_record and "ClassVar" not in ast.unparse(hint) else None
    return None


def _default_holding(mention: Mention) -> str | None:
    if isinstance(function := mention.statement.node, Function):
        values = defaults(function).items()
        return next((name for name, value in values if mention.node in ast.walk(value)), None)
    return field_of(mention.statement)


def _reads_attribute(mention: Mention) -> bool:
    match mention.parent, mention.node:
        case (_, ast.Attribute()) | (ast.Call(ast.Name("getattr" | "hasattr")), ast.Constant()):
            return True
    return False


def _is_local(mention: Mention, name: str) -> bool:
    functions = (one for one in mention.statement.within if isinstance(one, Function))
    return any(name in _locals(function) for function in functions)


@cache
def _locals(function: Function) -> set[str]:
    bound, shared = set[str](), set[str]()
    for node in ast.walk(function):
        match node:
            case ast.arg(name) | ast.Name(name, ast.Store()):
                bound.add(name)
            case ast.Global(names):
                shared.update(names)
    return bound - shared


def _folder(file: str) -> str:
    return file.rpartition("/")[0]


def _module(file: str) -> tuple[str, ...]:
    return PurePosixPath(file.removesuffix(".py").removesuffix("__init__")).parts
