"""Tiny random-weight checkpoints of real architectures, made on demand."""

import hashlib
import importlib
from functools import cache
from pathlib import Path
from typing import Literal

from harness.core.errors import unknown_name
from harness.core.files import cached

Layout = Literal["transformers", "mlx-vlm"]

# A recipe is a function from a seed to a `parts.Twin`, imported only when it must be built.
RECIPES = {
    "idefics3": "idefics3:idefics3",
}
MLX_VLM_RECIPES: dict[str, str] = {}


def twin(recipe: str, *, seed: int = 0, layout: Layout = "transformers") -> Path:
    if recipe not in RECIPES:
        raise unknown_name("twin", recipe, RECIPES)
    recipes = RECIPES | MLX_VLM_RECIPES if layout == "mlx-vlm" else RECIPES
    module, _, function = recipes[recipe].partition(":")

    def build(folder: Path) -> None:
        getattr(importlib.import_module(f"{__name__}.{module}"), function)(seed).save(folder)

    return cached("twins", f"{function}-{seed}-{_source_digest()}", build)


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
