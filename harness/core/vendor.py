"""A model that its checkpoint's own Python defines. Workers import this too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# transformers' classes under which a vendor may list a whole model, the most fitting first.
_LOADERS = (
    *("AutoModelForImageTextToText", "AutoModelForVision2Seq"),
    *("AutoModelForCausalLM", "AutoModel"),
)


def vendor_loader(config: Mapping[str, Any]) -> str | None:
    """The class of transformers that loads the vendor's model, if the config names one."""
    return next((name for name in _LOADERS if name in (config.get("auto_map") or ())), None)


def vendor_release(config: Mapping[str, Any]) -> str | None:
    """The release of transformers that it was saved with. Some say so only in an inner config."""
    sections = (config, *(one for one in config.values() if isinstance(one, dict)))
    named = (re.match(r"\d+\.\d+\.\d+", str(one.get("transformers_version"))) for one in sections)
    return next((found[0] for found in named if found), None)


def vendor_decoder(model: Any) -> Any:
    """Its text model, which it need not name: the innermost model that holds the embeddings."""
    embeddings = model.get_input_embeddings()
    models = (one for one in model.modules() if hasattr(one, "get_input_embeddings"))
    return [one for one in models if embeddings in one.modules()][-1]
