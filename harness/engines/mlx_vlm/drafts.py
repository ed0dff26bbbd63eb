"""Draft models with random weights, of each kind that the engine takes."""

import json
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness.checkpoints.twins.generic import TwinError
from harness.checkpoints.twins.generic.table import merged
from harness.checkpoints.twins.parts import HEAD_WIDTH, Twin, Weights
from harness.core.checkpoint import Checkpoint
from harness.core.engine import StartError, UnsupportedModelError
from harness.core.files import cached
from harness.core.plain import Json
from harness.core.record import digest
from harness.engines.environments.environments import Environment
from harness.engines.process import run_to_end

_TIME_LIMIT = 60


def _text_config(target: Path) -> Json:
    config = Checkpoint(target).config
    return {**config, **config.get("thinker_config", config).get("text_config", {})}


def _dflash(text: Json) -> Json:
    width, depth = text.get("hidden_size", 0), text.get("num_hidden_layers", 0)
    return {
        "model_type": "qwen3",
        **{"hidden_size": width, "intermediate_size": 64, "vocab_size": text.get("vocab_size")},
        **{"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": HEAD_WIDTH},
        **{"num_hidden_layers": 1, "num_target_layers": depth, "block_size": 4},
        "dflash_config": {"mask_token_id": 1, "target_layer_ids": [0]},
    }


def _settings(name: str, model_type: str, text: Json) -> Json:
    """For the drafter in the folder `name`. drafters.toml explains a row."""
    rows = tomllib.loads(Path(__file__).with_name("drafters.toml").read_text("utf-8"))
    row = next(row for pattern, row in rows.items() if fnmatchcase(name, pattern))
    small, own = _dflash(text), {k: v for k, v in text.items() if not k.endswith("_config")}
    known = small | {"name": name, "target": model_type, "small": small, "text": own}

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(filled, value)]
        if not isinstance(value, dict):
            return known[value[1:]] if str(value).startswith("$") else value
        more = {key: filled(one) for key, one in value.items()}
        return merged(more.pop("like", {}), more)

    return dict(filled(row))


def own_draft(target: Path, kind: str, package: Path, found: Environment) -> Path:
    """The architecture's own drafter of that kind, or else the one that fits any target."""
    drafters = package / "speculative" / "drafters"
    model_type = Checkpoint(target).config.get("model_type", "")
    folders = {path.stem for path in drafters.glob("*")}
    families = (model_type, re.sub("_(moe|mm_model|vl)$", "", model_type))
    ends = (kind, "assistant") if kind == "mtp" else (kind,)
    names = (*(f"{family}_{end}" for family in families for end in ends), kind)
    name = next((one for one in names if one in folders), None)
    if kind == "dflash" and not name:
        return _plain_draft(target)
    if not name:
        raise UnsupportedModelError(f"This release has no {kind} drafter for {model_type}")
    settings = _settings(name, model_type, _text_config(target))

    def build(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(settings))
        words = [str(found.python), "-m", f"{__package__}.twins.drafter", str(folder)]
        try:
            run_to_end(found, words, _TIME_LIMIT, "Its maker")
        except StartError as error:
            raise TwinError(f"No {kind} drafter can be made for {model_type}. {error}") from None

    code = [path.read_bytes() for path in sorted(drafters.rglob("*.py"))]
    return cached("twins", f"{kind}-{digest((json.dumps(settings), code))}", build, expires=True)


def _plain_draft(target: Path) -> Path:
    """One layer in DFlash's published layout, which needs no class of the engine's."""
    settings = _dflash(_text_config(target))
    width = settings["hidden_size"]

    def build(folder: Path) -> None:
        weights, attention = Weights(0), "layers.0.self_attn"
        shapes = {
            "fc": (width, width),
            **{f"{attention}.{name}_proj": (HEAD_WIDTH, width) for name in "qkv"},
            f"{attention}.o_proj": (width, HEAD_WIDTH),
            **{f"layers.0.mlp.{name}_proj": (64, width) for name in ("gate", "up")},
            "layers.0.mlp.down_proj": (width, 64),
        }
        for name, shape in shapes.items():
            weights.linear(name, *shape)
        for name in (
            "hidden_norm",
            "norm",
            "layers.0.input_layernorm",
            "layers.0.post_attention_layernorm",
        ):
            weights.norm(name, width)
        for name in "qk":
            weights.norm(f"{attention}.{name}_norm", HEAD_WIDTH)
        Twin(weights.tensors, {"config.json": settings}).save(folder)

    return cached("twins", f"draft-{digest(json.dumps(settings))}", build)
