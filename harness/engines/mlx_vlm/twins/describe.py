"""Writes what a model folder declares about itself, as JSON. It runs in the engine's environment.

describe OUT FOLDER_NAME
"""

from __future__ import annotations

import ast
import dataclasses
import importlib
import inspect
import json
import re
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlx_vlm
from mlx_vlm import prompt_utils

from harness.core.plain import Json
from harness.engines.mlx_vlm.twins.sources import sources

REQUIRED = "?"  # stands for a field with no default, and is followed by its type
MOST_EXAMPLES = 2
_TOKEN = re.compile(r"<[^<>\s{}()\\%]{1,40}>|\[/?[A-Z_]{3,20}\]")
_PACKAGE = Path(mlx_vlm.__file__).parent


def describe(name: str) -> Json:
    module = importlib.import_module(f"mlx_vlm.models.{name}")
    folder = _PACKAGE / "models" / name
    config = module.ModelConfig
    processing = [file for file in sources(folder) if "process" in file.name]
    written = _strings([*processing, *sorted(folder.glob("*.py")), Path(prompt_utils.__file__)])
    return {
        "fields": _fields(config, module),
        "examples": [*_examples(name, config)][:MOST_EXAMPLES],
        "tokens": list(dict.fromkeys(token for text in written for token in _TOKEN.findall(text))),
        "config_words": _words([Path(inspect.getfile(config))]),
        "processor_words": _words(processing),
        "prompted_types": list(getattr(prompt_utils, "MODEL_CONFIG", ())),
    }


def _fields(config: Any, module: Any) -> Json:
    """Each field's default, with the configs within it opened."""
    hints: Json = {}
    with suppress(NameError, TypeError):
        hints = typing.get_type_hints(config)
    found: Json = {}
    for field in dataclasses.fields(config):
        hint, default = hints.get(field.name, field.type), field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        # The loader finds the class of a `text_config` by the name TextConfig.
        named = getattr(module, field.name.title().replace("_", ""), None)
        kinds = (named, type(default), hint, *typing.get_args(hint))
        inner = next((kind for kind in kinds if dataclasses.is_dataclass(kind)), None)
        if not field.init:
            continue
        if inner and inner is not config:
            is_spare = default is None and re.search("audio|sound|tts|depth", field.name)
            found[field.name] = None if is_spare else _fields(inner, module)
        else:
            found[field.name] = f"{REQUIRED}{hint}" if default is dataclasses.MISSING else default
    return found


def _strings(files: list[Path]) -> Iterator[str]:
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _words(files: list[Path]) -> list[str]:
    return sorted({word for file in files for word in re.findall(r"\w+", file.read_text("utf-8"))})


def _examples(name: str, config: Any) -> Iterator[Json]:
    """The configs of this class that the engine's own tests make."""
    for file in sorted([*_PACKAGE.glob("tests/*.py"), *_PACKAGE.parent.glob("tests/*.py")]):
        source = file.read_text("utf-8")
        if not re.search(rf"models(\.| import .*\b){name}\b", source):
            continue
        lines, top = source.splitlines(), ast.parse(source)
        shared: Json = {"__name__": "examples", "__package__": "mlx_vlm.tests"}
        for statement in top.body:
            if isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef):
                _run(statement, shared)
        for function in (node for node in ast.walk(top) if isinstance(node, ast.FunctionDef)):
            text = "\n".join(lines[function.lineno - 1 : function.end_lineno])
            is_about = re.search(rf"\b{name}\b", text) or name in file.stem
            if is_about and "Config" in text and (made := _made(function, shared, config)):
                yield dataclasses.asdict(made)


def _made(function: ast.FunctionDef, shared: Json, config: Any) -> Any:
    """Runs a test's imports and assignments, up to the first that gives a config."""
    names = dict(shared)
    for statement in function.body:
        if isinstance(statement, ast.Return) and statement.value:
            statement = ast.parse(f"returned = {ast.unparse(statement.value)}").body[0]
        if isinstance(statement, ast.Import | ast.ImportFrom | ast.Assign):
            _run(statement, names)
        if made := next((value for value in names.values() if type(value) is config), None):
            return made
    return None


def _run(statement: ast.stmt, names: Json) -> None:
    with suppress(Exception):  # it may need a fixture, or a library that only the tests have
        exec(compile(ast.Module([statement], []), "<test>", "exec"), names)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(describe(sys.argv[2]), default=lambda _: None))
