"""Tiny random-weight checkpoints of real architectures, made on demand."""

import hashlib
import importlib
import json
from functools import cache
from pathlib import Path
from typing import Literal

from harness.core.errors import unknown_name
from harness.core.files import cached
from harness.core.record import digest
from harness.core.script import Script

Layout = Literal["transformers", "original"]
SCRIPT_IDS = "script_ids.json"  # in a scripted twin's folder: the tokens that it says

# A recipe is a function from a seed to a `parts.Twin`, imported only when it must be built.
RECIPES = {
    "idefics3": "idefics3:idefics3",
    "llava": "llava:llava",
    "llava-mistral": "llava:llava_mistral",
    "llava-qwen2": "llava:llava_qwen2",
    "llava-phi3": "llava:llava_phi3",
    "llava-phi-3-template": "llava:llava_phi_3_template",
    "llava-next": "llava:llava_next",
    "qwen3-vl": "qwen3_vl:qwen3_vl",
    "glm-ocr": "glm_ocr:glm_ocr",
    "deepseek-vl": "deepseek_vl:deepseek_vl",
    "deepseek-vl-hybrid": "deepseek_vl:deepseek_vl_hybrid",
}
# The same weights in their makers' own layout, which some engines read and transformers does not.
ORIGINAL_RECIPES = {
    "deepseek-vl": "multi_modality:multi_modality",
    "deepseek-vl-hybrid": "multi_modality:multi_modality_hybrid",
}
# Architectures that only other engines implement.
FOREIGN_RECIPES = {"moondream": "moondream:moondream"}


def twin(
    recipe: str, *, seed: int = 0, layout: Layout = "transformers", script: Script | None = None
) -> Path:
    recipes = RECIPES | FOREIGN_RECIPES | (ORIGINAL_RECIPES if layout == "original" else {})
    if recipe not in recipes:
        raise unknown_name("twin", recipe, recipes)
    module, _, function = recipes[recipe].partition(":")

    def build(folder: Path) -> None:
        made = getattr(importlib.import_module(f"{__name__}.{module}"), function)(seed)
        if script:
            from harness.checkpoints.twins.scripted import scripted

            made, ids = scripted(made, script)
            (folder / SCRIPT_IDS).write_text(json.dumps(ids))
        made.save(folder)

    name = f"{function}-{seed}-{_source_digest()}"
    return cached("twins", f"{name}-{script.fingerprint()}" if script else name, build)


def dictated_twin(template: str, layout: Layout = "transformers") -> Path:
    """In the original layout, the twin of a template that takes no images is a text model."""
    from harness.checkpoints.templates import find_template
    from harness.checkpoints.twins.dictated import dictated

    found = find_template(template)
    text_only = layout == "original" and not found.image_marker
    key = digest([found, text_only, _source_digest()])
    return cached(
        "twins",
        f"dictated-{key}",
        lambda folder: dictated(found, text_only=text_only).save(folder),
    )


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
