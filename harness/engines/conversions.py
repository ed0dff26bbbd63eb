"""Running a recipe's conversions. Each result is cached for that engine's release or source."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from harness.core.files import cached, stamps
from harness.core.record import digest
from harness.engines.environments.environments import Environment
from harness.engines.process import lines_folder, run_to_end
from harness.engines.spec import Recipe
from harness.engines.workers.protocol import filled

RecipeT = TypeVar("RecipeT", bound=Recipe)
_OUT = "model"  # inside the cache folder, since a tool may refuse a folder that exists
_LINES = "lines"  # what the converter ran, which counts for whoever uses its result


def converted(recipe: RecipeT, time_limit: float) -> RecipeT:
    found = recipe.environment
    for command in recipe.conversions:
        source = recipe.files["weights"]
        key = digest((command, stamps(source.iterdir()), found.python, found.versions, found.env))
        convert = partial(_convert, command, source, found, time_limit)
        folder = cached("converted", key, convert, expires=bool(found.checkout))
        if (wanted := lines_folder.get()) and (folder / _LINES).exists():
            shutil.copytree(folder / _LINES, wanted, dirs_exist_ok=True)
        recipe = replace(recipe, files=recipe.files | {"weights": folder / _OUT})
    return recipe


def _convert(
    command: list[str], source: Path, found: Environment, time_limit: float, folder: Path
) -> None:
    values = {"python": found.python, "weights": source, "out": folder / _OUT}
    token = lines_folder.set(lines_folder.get() and folder / _LINES)
    try:
        run_to_end(found, [filled(word, values) for word in command], time_limit, "Its converter")
    finally:
        lines_folder.reset(token)
