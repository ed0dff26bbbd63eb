"""Other ways in which one model is published. transformers reads each of them as the same model."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from harness.checkpoints import layouts
from harness.checkpoints.twins.generic.shrink import sections
from harness.core.checkpoint import Checkpoint
from harness.core.engine import UnsupportedModelError
from harness.core.files import cached, stamps
from harness.core.plain import Json
from harness.core.record import digest

_WEIGHTS, _TEMPLATE = "model.safetensors", "chat_template.jinja"
_ROPE = ("rope_theta", "partial_rotary_factor")
_SHARDS = 3


def republished(folder: Path, form: str) -> Path:
    """A copy of a twin. Raises if that form would be no different."""

    def build(copy: Path) -> None:
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        words, change = FORMS.get(form) or (f"the layout {form}", layouts.LAYOUTS[form])
        if not change(copy):
            raise UnsupportedModelError(f"This checkpoint cannot be written with {words}")

    code = [Path(file).read_bytes() for file in (__file__, layouts.__file__)]
    key = digest((stamps(sorted(folder.iterdir())), code))
    return cached("checkpoints", f"{form}-{key}", build, expires=True)


def _in_config(respell: Callable[[Json], object]) -> Callable[[Path], bool]:
    def change(folder: Path) -> bool:
        config = json.loads(before := (folder / "config.json").read_text("utf-8"))
        for section in list(sections(config)):
            respell(section)
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        return bool(config != json.loads(before))

    return change


def _swap(settings: Json, one: str, other: str) -> None:
    if (one in settings) != (other in settings):
        old, new = (one, other) if one in settings else (other, one)
        settings[new] = settings.pop(old)


def _rope_layout(section: Json) -> None:
    """transformers 5 gathers what 4 has in several keys."""
    if "rope_theta" in (rope := section.get("rope_parameters") or {}):
        section |= {key: rope.pop(key) for key in _ROPE if key in rope}
        del section["rope_parameters"]
        section["rope_scaling"] = None if rope == {"rope_type": "default"} else rope
    elif "rope_theta" in section and not rope:
        rope = section.pop("rope_scaling", None) or {"rope_type": "default"}
        section["rope_parameters"] = rope | {
            key: section.pop(key) for key in _ROPE if key in section
        }


def _rope_type(section: Json) -> None:
    rope = section.get("rope_scaling") or section.get("rope_parameters") or {}
    if rope.keys() >= {"type", "rope_type"}:
        del rope["type"]
    else:
        _swap(rope, "type", "rope_type")


def _end_tokens(section: Json) -> None:
    if type(end := section.get("eos_token_id")) is int:
        section["eos_token_id"] = [end]


def _template_in_config(folder: Path) -> bool:
    if not (template := folder / _TEMPLATE).exists():
        return False
    text = {"chat_template": template.read_text("utf-8")}
    settings = Checkpoint(folder).read("tokenizer_config.json")
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, **text}))
    if Checkpoint(folder).image_config:
        (folder / "chat_template.json").write_text(json.dumps(text))
    template.unlink()
    return True


def _shards(folder: Path) -> bool:
    tensors, placed = load_file(folder / _WEIGHTS), dict[str, str]()
    with safe_open(folder / _WEIGHTS, "numpy") as file:
        metadata = file.metadata()
    for number in range(_SHARDS):
        name = f"model-{number + 1:05}-of-{_SHARDS:05}.safetensors"
        own = sorted(tensors)[number::_SHARDS]
        save_file({key: tensors[key] for key in own}, folder / name, metadata)
        placed |= dict.fromkeys(own, name)
    index = {"metadata": {}, "weight_map": placed}
    (folder / f"{_WEIGHTS}.index.json").write_text(json.dumps(index))
    (folder / _WEIGHTS).unlink()
    return True


def _tied_copy(folder: Path) -> bool:
    tensors = load_file(folder / _WEIGHTS)
    tables = [name for name in tensors if name.endswith("model.embed_tokens.weight")]
    if len(tables) != 1 or any("lm_head" in name for name in tensors):
        return False
    owner = "language_model." if tables[0].startswith("language_model.") else ""
    copy = {f"{owner}lm_head.weight": tensors[tables[0]].copy()}
    save_file(tensors | copy, folder / _WEIGHTS, {"format": "pt"})
    return True


# Each has its words, and changes a folder. It returns whether there was anything to change.
FORMS: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "shards": ("its weights in shards", _shards),
    "tied-copy": ("a copy of its tied output layer", _tied_copy),
    "rope-layout": ("the other layout of its rotary settings", _in_config(_rope_layout)),
    "rope-type": ("the other spelling of rope_type", _in_config(_rope_type)),
    "dtype": (
        "the other spelling of dtype",
        _in_config(lambda one: _swap(one, "dtype", "torch_dtype")),
    ),
    "end-tokens": ("its end token in a list", _in_config(_end_tokens)),
    "template-in-config": ("its chat template in a JSON file", _template_in_config),
}
