"""Model families. Each module defines `FAMILY`."""

import importlib
from typing import TYPE_CHECKING

from harness.stack.refusals import not_implemented

if TYPE_CHECKING:  # it imports MLX, which a process that only plans a run must not
    from harness.stack.family import Family

# A config's `model_type`, and the module that implements it.
MODULES = {
    "idefics3": "idefics3",
    "smolvlm": "idefics3",
    "llava": "llava",
    "llava_next": "llava_next",
    "qwen3_vl": "qwen3_vl",
    "glm_ocr": "glm_ocr",
    "deepseek_vl": "deepseek_vl",
    "deepseek_vl_hybrid": "deepseek_vl",
    "multi_modality": "multi_modality",
}


def find_family(model_type: str) -> "Family":
    if model_type not in MODULES:
        raise not_implemented("model_type", model_type, MODULES)
    family: Family = importlib.import_module(f"{__name__}.{MODULES[model_type]}").FAMILY
    return family
