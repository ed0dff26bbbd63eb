"""Draft models with random weights, of each kind that the engine takes."""

import json
from pathlib import Path

from harness.checkpoints.twins.generic import TwinError
from harness.checkpoints.twins.parts import HEAD_WIDTH, Twin, Weights
from harness.core.checkpoint import Checkpoint
from harness.core.engine import StartError, UnsupportedModelError
from harness.core.files import cached
from harness.core.plain import Json
from harness.core.record import digest
from harness.engines.environments.environments import Environment
from harness.engines.process import run_to_end

_HEADS = ("mtp", "assistant")  # how the name of an architecture's own drafter ends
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


def _own_settings(text: Json, kind: str, model_type: str, folders: set[str]) -> Json | None:
    """A head is the target's own kind of layer, and the others are the same for any target."""
    small = _dflash(text)
    if kind == "dspark":
        more = {"projector_type": "dspark", "markov_rank": 16}
        return small | {"dflash_config": small["dflash_config"] | more}
    if kind == "eagle3":
        layer = small | {"model_type": "llama"}
        sizes = {"draft_vocab_size": text.get("vocab_size"), "target_layer_ids": [1, 2, 3]}
        return {"model_type": kind, "transformer_layer_config": layer, "block_size": 4, **sizes}
    names = (
        f"{one}_{end}" for one in (model_type, model_type.removesuffix("_moe")) for end in _HEADS
    )
    if not (name := next((one for one in names if one in folders), None)):
        return None
    text = {key: value for key, value in text.items() if not key.endswith("_config")}
    if name.endswith("assistant"):  # all its layers read the target's keys and values
        text |= {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
    text |= {"num_nextn_predict_layers": 1}
    own = {"model_type": name, "backbone_hidden_size": text.get("hidden_size"), "block_size": 3}
    return own | {"text_config": text}


def own_draft(target: Path, kind: str, package: Path, found: Environment) -> Path:
    """The engine's own class gives its tensors' names and shapes."""
    drafters = package / "speculative" / "drafters"
    model_type = Checkpoint(target).config.get("model_type", "")
    folders = {path.stem for path in drafters.glob("*")}
    settings = _own_settings(_text_config(target), kind, model_type, folders)
    if not (settings and (kind == "mtp" or kind in folders)):
        raise UnsupportedModelError(f"This release has no {kind} drafter for {model_type}")

    def build(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(settings))
        words = [str(found.python), "-m", f"{__package__}.twins.drafter", str(folder)]
        try:
            run_to_end(found, words, _TIME_LIMIT, "Its maker")
        except StartError as error:
            raise TwinError(f"No {kind} drafter can be made for {model_type}. {error}") from None

    code = [path.read_bytes() for path in sorted(drafters.rglob("*.py"))]
    return cached("twins", f"{kind}-{digest((json.dumps(settings), code))}", build, expires=True)


def random_draft(target: Path) -> Path:
    """One layer in DFlash's published layout."""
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
