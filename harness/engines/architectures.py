"""The architectures of an engine that finds a model's code by its type, read from its source."""

import ast
import subprocess
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from harness.core.engine import Setup
from harness.engines.environments import checkouts
from harness.engines.environments.environments import Package, environment, named_path

_WHERE = "import importlib.util as u, sys; print(u.find_spec(sys.argv[1]).origin)"


def by_model_type(
    package: Package, pattern: str, left_out: tuple[str, ...], setup: Setup
) -> dict[str, list[str]]:
    """Each module in `models` that fits `pattern`, with the model types that are sent to it.

    Nothing is imported, so a broken module is still listed, and a checkout needs no environment.
    """
    folder = source_folder(package, setup)
    others = _remapping(folder / "utils.py")
    found = (path.relative_to(folder).parts[1] for path in folder.glob(f"models/{pattern}"))
    return {
        name: list(dict.fromkeys([name, *(other for other in others if others[other] == name)]))
        for name in sorted(one.removesuffix(".py") for one in found)
        if not any(fnmatchcase(name, one) for one in left_out)
    }


def source_folder(package: Package, setup: Setup) -> Path:
    module = package.imported_as
    if (path := named_path(setup)) and path.is_dir():
        return checkouts.import_root(path, package.name, module) / module
    return _installed(environment(package, setup).python, module)


@cache
def _installed(python: Path, module: str) -> Path:
    command = [str(python), "-c", _WHERE, module]
    found = subprocess.run(command, capture_output=True, text=True, cwd=python.parent)
    return Path(found.stdout.strip()).parent


def _remapping(file: Path) -> dict[str, str]:
    with suppress(OSError, SyntaxError, ValueError):  # the checks report a broken checkout
        for node in ast.parse(file.read_bytes()).body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value and name == "MODEL_REMAPPING":
                        return dict(ast.literal_eval(value))
    return {}
