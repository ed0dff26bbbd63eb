"""From the fields of a folder's config classes to small configs that are worth trying."""

import copy
import re
from collections.abc import Iterator
from itertools import product

from harness.checkpoints.twins.generic.shrink import TOWER_WIDTH, WIDTH, sections, shrink
from harness.checkpoints.twins.generic.table import merged
from harness.core.plain import Json
from harness.engines.mlx_vlm.twins.table import Row, table

_REQUIRED = "?"  # as `describe` marks a field with no default
_BY_TYPE: Json = {
    "ptional|None": None,
    "ist|uple": [],
    "ict": {},
    "bool": True,
    "float": 1.0,
    "int": 2,
}
_SIZE = r".*(dims?|size|units|width|embed|_ff|inner)"
_NO_SIZE = r"vocab|position|window|image_size|img_size|crop|patch_size|chunk|embedding_size"
LEAST_CONTEXT = 16384


def candidates(described: Json, model_type: str, row: Row) -> Iterator[Json]:
    """The likeliest first: the classes' defaults, and then what the engine's tests use."""
    fields, examples = described["fields"], described["examples"]
    sources = [
        *((_filled(fields, model_type, switched_on=on), True) for on in (True, False)),
        *((_filled(_enlarged(one), model_type, switched_on=False), True) for one in examples),
        *((_filled(one, model_type, switched_on=False), False) for one in examples),
    ]
    seen = []
    for source, is_large in sources[: 1 if row.is_large else None]:
        config = merged(source, row.config) | {"model_type": model_type}
        config = merged(_cut(config) if is_large else config, row.final)
        for section, key in product(list(sections(config)), row.left_out):
            section.pop(key, None)
        if config not in seen:
            seen.append(copy.deepcopy(config))
            yield config


def as_published(config: Json, described: Json) -> Json:
    """With the text model's settings in each place where the class may look for them."""
    text = config.get("text_config", {})
    others = {"language_config", "llm_config"} & {*described["config_words"]}
    return {**text, **config, **dict.fromkeys(sorted(others) if text else (), text)}


def _usual(key: str, kind: str = "usual") -> object:
    return next((value for keys, value in table()[kind].items() if re.fullmatch(keys, key)), None)


def _filled(fields: Json, model_type: str, *, switched_on: bool) -> Json:
    """A value for each field that needs one. `switched_on` also fills those that None turns off."""
    config: Json = {}
    for key, value in fields.items():
        if isinstance(value, dict) and key.endswith("_config"):
            value = _filled(value, model_type, switched_on=switched_on)
        elif isinstance(value, str) and value.startswith(_REQUIRED):
            plain = (plain for kind, plain in _BY_TYPE.items() if re.search(kind, value))
            usual = _usual(key)
            config[key] = copy.deepcopy(next(plain, model_type) if usual is None else usual)
            continue
        elif value is None and switched_on and _usual(key, "switches"):
            value = _usual(key)
        if value is not None:
            config[key] = value
    return config


def _enlarged(example: Json) -> Json:
    """A test's config with the usual widths, since its own are too small to quantise."""
    config = copy.deepcopy(example)
    for section in sections(config):
        for key, value in section.items():
            is_width = type(value) is int and re.search("size|dim|heads|rank", key)
            if is_width and not re.search(_NO_SIZE, key):
                section[key] = _usual(key) or value
    return config


def _cut(config: Json) -> Json:
    """Cut as transformers' configs are, under transformers' names."""
    config, renamed = copy.deepcopy(config), []
    for section in sections(config):
        renamed.append(names := dict[str, str]())
        for usual, others in table()["names"].items():
            own = next((key for key in section if re.fullmatch(others, key)), None)
            if own and usual not in section and type(section[own]) is int:
                names[usual], section[usual] = own, section.pop(own)
    small = shrink(config, copy.deepcopy)
    text: Json = config.get("text_config") or config
    tower: Json = config.get("vision_config") or {}
    tower = tower.get("vit_config", tower)
    widths = {tower.get("embed_dim") or tower.get("hidden_size"): TOWER_WIDTH}
    widths[text.get("hidden_size")] = WIDTH
    for before, after, names in zip(sections(config), sections(small), renamed, strict=True):
        for key, value in before.items():
            is_own = key in ("hidden_size", "embed_dim") and value == tower.get(key)
            if type(value) is int and re.fullmatch(_SIZE, key) and not re.search(_NO_SIZE, key):
                # Widths that were equal stay so, since one part feeds the other.
                if value in widths and not (is_own or re.search("intermediate|head", key)):
                    after[key] = widths[value]
                elif after[key] > WIDTH:
                    after[key] = WIDTH // 2
            elif re.fullmatch(r"vit_layers|vision_feature_layer", key) and isinstance(value, list):
                after[key] = [-1 - number % 2 for number in range(len(value))]
            elif value and (most := _usual(key, "most")) and type(value) is int:
                after[key] = min(value, most)  # type: ignore[call-overload]
        if "max_position_embeddings" in after:
            after["max_position_embeddings"] = max(after["max_position_embeddings"], LEAST_CONTEXT)
        after |= {own: after.pop(usual) for usual, own in names.items()}
    return small
