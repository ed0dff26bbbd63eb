"""The bundled MLX inference stack.

model = load("HuggingFaceTB/SmolVLM-500M-Instruct")
model.generate(prompt(image("page.png"), "Transcribe this page.", max_tokens=200)).text
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cases.images import image
from harness.core.request import prompt
from harness.stack import blas

if TYPE_CHECKING:
    from harness.stack.model import Model

__all__ = ["image", "load", "prompt"]

# MLX binds its BLAS as it is imported, so this comes before every module of the package.
blas.preload()
os.environ.setdefault("MLX_ENABLE_TF32", "0")  # or an M5 chip's float32 has only 10 bits


def load(
    source: str | Path,
    *,
    revision: str | None = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
    prompt_cache: bool = True,
) -> Model:
    """The model in a folder or at a hub id. `dtype` is float32 on a CPU, else the weights' own."""
    from harness.stack.loader import load_parts
    from harness.stack.model import Model
    from harness.stack.prompt_cache import PromptCache

    parts = load_parts(source, revision=revision, dtype=dtype, trust_remote_code=trust_remote_code)
    return Model(parts, PromptCache() if prompt_cache else None)
