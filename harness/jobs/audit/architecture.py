"""What a config calls for, according to transformers. No weights are made, and no code of the
checkpoint's own is run."""

import copy
import re
import warnings
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from harness.core.checkpoint import Config
from harness.core.errors import missing_extra
from harness.core.text import first_line
from harness.jobs.audit.contents import Contents, Problem, Tensor
from harness.jobs.audit.errors import NotJudgedError


def with_defaults(contents: Contents) -> Config:
    """A published config leaves out what equals the default, and has old spellings."""
    try:
        config = _config(contents)
    except Exception as error:  # each config class has errors of its own
        what = f"is refused by transformers ({first_line(' '.join(str(error).split()))})"
        contents.problems.append(Problem("config.json", what, "It will not load there"))
        return contents.config
    return config.to_dict() if config else contents.config


def expected_tensors(contents: Contents) -> list[list[Tensor]]:
    """The tensors in the published layout and in transformers' own, if it knows the type."""
    if not (config := _config(contents)):
        return []
    if not find_spec("torch"):
        raise missing_extra("reference", "Knowing which tensors a config calls for")
    import torch
    import transformers
    from transformers.core_model_loading import revert_weight_conversion

    autos = (
        transformers.AutoModelForImageTextToText,
        transformers.AutoModelForMultimodalLM,
        transformers.AutoModelForCausalLM,
    )
    if not (auto := next((one for one in autos if type(config) in one._model_mapping), None)):
        return []
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            model = auto.from_config(config, trust_remote_code=False)
    except Exception as error:  # a bad size, or a package that this model needs
        cause = f"transformers cannot build the model of config.json ({first_line(error)})"
        raise NotJudgedError(f"{cause}. Mend that, or name its source with --source") from error
    state, tied = model.state_dict(), model.all_tied_weights_keys
    learned = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    ignored = "|".join(model._keys_to_ignore_on_load_missing or ["$^"])
    needed = {n for n in learned if n not in tied and not re.search(ignored, n)}

    def tensors(named: dict[str, Any], optional: bool) -> list[Tensor]:
        return [
            Tensor(n, "config.json", tuple(t.shape), optional=optional) for n, t in named.items()
        ]

    # Published checkpoints hold some tensors that the model is known to pass over.
    unused = "|".join(model._keys_to_ignore_on_load_unexpected or ["$^"])
    spare = [replace(one, optional=True) for one in contents.tensors if re.search(unused, one.name)]
    parts = {
        False: {name: one for name, one in state.items() if name in needed},
        True: {name: one for name, one in state.items() if name not in needed},
    }
    return [
        [tensor for optional, part in parts.items() for tensor in tensors(laid_out(part), optional)]
        + spare
        for laid_out in (lambda part: revert_weight_conversion(model, part), dict)
    ]


def _config(contents: Contents) -> Any:
    import transformers

    if contents.architecture not in transformers.CONFIG_MAPPING:
        return None
    transformers.logging.set_verbosity_error()
    kept = {key: value for key, value in contents.config.items() if "quantization" not in key}
    try:
        return transformers.CONFIG_MAPPING[contents.architecture].from_dict(copy.deepcopy(kept))
    except Exception:
        if "auto_map" in kept:  # written for the vendor's code, under a name that both use
            return None
        raise
