"""Putting modules of the harness into one file that runs without it."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path(__file__).parents[2]
# Under another name, so that a plug-in can still import the harness that is installed.
PREFIX = "embedded"

LOADER = """\
# The rest of this file is machinery: the code with which vlm-harness itself drives this engine and
# judges its answers. Each "#: module" line starts a module, which this class makes importable.
class Embedded:
    with open(__file__, encoding="utf-8") as file:
        parts = re.split(r"^#: module (\\S+)$", file.read(), flags=re.MULTILINE)
    names = parts[1::2]

    def find_spec(self, name, *_):
        if any(f"{known}.".startswith(f"{name}.") for known in self.names):
            return importlib.util.spec_from_loader(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        if module.__name__ in self.names:
            place = 2 * self.names.index(module.__name__) + 2
            lines_before = "\\n" * "".join(self.parts[:place]).count("\\n")  # for tracebacks
            exec(compile(lines_before + self.parts[place], __file__, "exec"), vars(module))


sys.meta_path.insert(0, Embedded())"""


def embedded_name(name: str) -> str:
    return PREFIX + name.removeprefix("harness")


def embed(modules: Iterable[str]) -> str:
    """These modules, and those of the harness that they import, as sections for `LOADER`."""
    sections: dict[str, str] = {}
    pending = list(modules)
    for name in pending:
        path = _ROOT.joinpath(*name.split(".")[1:])
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if name in sections or not path.is_file():
            continue
        source = path.read_text(encoding="utf-8")
        tree = ast.parse(source)
        run = [n for n in tree.body if not (isinstance(n, ast.If) and _is_for_mypy(n))]
        for node in (node for statement in run for node in ast.walk(statement)):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("harness."):
                pending += [str(node.module), *(f"{node.module}.{n.name}" for n in node.names)]
        if len(tree.body) > 1:
            # The future import may stand only at the top of the file, from where it is inherited.
            source = re.sub(r"(?m)^from __future__ .*\n+", "", source)
            source = re.sub(r"(?m)^( *from )harness\.", rf"\1{PREFIX}.", source)
            sections[name] = f"#: module {embedded_name(name)}\n{source}"
    return "\n\n".join(sections.values())


def _is_for_mypy(block: ast.If) -> bool:
    return ast.unparse(block.test) == "TYPE_CHECKING"
