"""A small tokenizer, a chat template and processor settings, for a source that brings none."""

import inspect
import json
import re
from typing import Any

import transformers
from transformers.models.auto import feature_extraction_auto as audio_auto
from transformers.models.auto import image_processing_auto as image_auto
from transformers.models.auto import processing_auto as processor_auto

from harness.checkpoints.twins.generic.shrink import sections, text_section
from harness.checkpoints.twins.generic.table import Row
from harness.checkpoints.twins.parts import content_template
from harness.checkpoints.twins.vocabulary import byte_level, sentencepiece
from harness.core.plain import Json

GRID = 8  # patches along the edge of a tile
_SPECIAL = re.compile(r"\]<\][^\[]+\[>\[|<[^<>\s]+>|\[/?[A-Za-z_]+\]")
_ID_KEY = re.compile(r"_?(\w+?)(?:_token_id|_token_index|_id)")


def chat_template(row: Row) -> str:
    def said(text: str) -> str:
        return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" if text else ""

    def around(role: str) -> list[str]:
        turn = row.turns.get(role, row.turn).replace("{role}", row.roles.get(role, role))
        return turn.split("{content}")

    content = content_template(row.image.replace("\n", "\\n"), images_first="first" in row.style)
    if not row.image:  # a text model's template knows no parts
        content = "{{ message['content'] }}"
    if "video" in row.tokens:
        video = said(row.image.replace(row.tokens["image"], row.tokens["video"]))
        content = content.replace(
            "{% elif ", f"{{% elif part['type'] == 'video' %}}{video}{{% elif "
        )
    branches = [
        f"if message['role'] == '{role}' %}}{said(around(role)[0])}{content}{said(around(role)[1])}"
        for role in ("system", "user", "assistant")
    ]
    return (
        f"{said(row.start)}{{% for message in messages %}}{{% {'{% el'.join(branches)}"
        "{% endif %}{% endfor %}"
        f"{{% if add_generation_prompt %}}{said(around('assistant')[0].rstrip(' '))}{{% endif %}}"
    )


def own_template(settings: Json, row: Row) -> Any:
    """A tokenizer may keep its text model's template, which knows no images."""
    template = settings.get("chat_template")
    return template if "image" in str(template) or not row.image else None


def tokenizer_files(row: Row, config: Json, real: Json) -> dict[str, Any]:
    """Also renumbers the tokens in `config`. `real` is the source's tokenizer_config.json."""
    roles = dict(row.tokens)
    keys = [
        (section, key, match[1])
        for section in sections(config)
        for key in section
        if (match := _ID_KEY.fullmatch(key)) and not re.search("layer|speaker|codec", key)
    ]
    for section, key, role in keys:
        if section[key] is not None:
            roles.setdefault(role, roles["pad"] if role == "bos" else f"<|{role}|>")
    written = [row.start, row.turn, *row.turns.values(), *row.roles.values(), row.image]
    special = [*roles.values(), *_SPECIAL.findall(" ".join(written)), *row.more_tokens.split()]
    if any("<row_" in token or "_row_" in token for token in special):  # marks for a grid's tiles
        mark = special.pop()
        special += [mark.format(r, c) for r in range(1, 7) for c in range(1, 7)]
    special += [token["content"] for token in real.get("added_tokens_decoder", {}).values()]
    special = list(dict.fromkeys(special))
    if row.sentencepiece:
        vocabulary = sentencepiece(special)
    else:
        # Engines count on Gemma's padding token being the first.
        bos = row.tokens["bos"] if "bos" in row.style else None
        vocabulary = byte_level(special, bos=bos, pad=row.tokens["pad"])

    for section, key, role in keys:
        if role in roles:
            section[key] = vocabulary[roles[role]]
    config.setdefault("eos_token_id", vocabulary[roles["eos"]])
    size = len(vocabulary) if "unpadded" in row.style else -(-len(vocabulary) // 64) * 64
    was = text_section(config).get("vocab_size")
    text_section(config)["vocab_size"] = size
    for section in sections(config):
        for key in ("vocab_size", "vocab_size_per_layer_input", "unpadded_vocab_size"):
            if section.get(key) and (section[key] == was or key != "vocab_size"):
                section[key] = size
    usual = {
        f"{role}_token": row.tokens[role] for role in ("bos", "eos", "pad") if role in row.tokens
    }
    named = {f"{role}_token": token for role, token in row.tokens.items()}
    files = vocabulary.files(
        own_template(real, row) or chat_template(row),
        **usual,
        extra_special_tokens={key: token for key, token in named.items() if key not in usual},
        model_input_names=["input_ids", "attention_mask"],
        added_tokens_decoder={
            vocabulary[token]: {"content": token, "special": True, "normalized": False}
            for token in special
        },
    )
    files["generation_config.json"] = {f"{key}_id": vocabulary[usual[key]] for key in usual}
    return files


def processor_files(row: Row, config: Json) -> dict[str, Any]:
    """The settings of the type's real processor class, sized to fit the vision tower."""
    # The older release that a vendor's twin is made with may lack this.
    from transformers.models.auto import video_processing_auto as video_auto

    model_type = config["model_type"]
    images = image_auto.IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type) or {}
    videos = video_auto.VIDEO_PROCESSOR_MAPPING_NAMES.get(model_type) or {}
    names = {
        "processor": processor_auto.PROCESSOR_MAPPING_NAMES.get(model_type),
        "image_processor": images.get("torchvision") or images.get("pil"),
        "video_processor": videos.get("torchvision") if isinstance(videos, dict) else videos,
        "feature_extractor": audio_auto.FEATURE_EXTRACTOR_MAPPING_NAMES.get(model_type),
    } | row.classes
    if not (names["processor"] and names["image_processor"]):
        raise ValueError("transformers names no processor for it")
    processor = getattr(transformers, names["processor"])
    known = _geometry(config)
    label = {"processor_class": names["processor"]}
    parts = {
        part: _settings(getattr(transformers, names[part]), known, row.pixels)
        for part in processor.get_attributes()
        if names.get(part)
    }
    takes = inspect.signature(processor.__init__).parameters
    own = {key: value for key, value in known.items() if key in takes} | row.processor | label
    files = {
        "preprocessor_config.json": parts["image_processor"] | label,
        "processor_config.json": own,
    }
    if "video_processor" in parts:
        files["video_preprocessor_config.json"] = parts["video_processor"] | label
    if "feature_extractor" in parts or "v4" not in row.style:
        own |= parts  # as transformers 5 saves them
    return files


def _geometry(config: Json) -> Json:
    """What a processor may have to know about the model, under the names that processors use."""
    top = config.get("thinker_config", config)
    both = top | (top.get("vision_config") or {})
    known = {
        key: both[key]
        for key in (
            "patch_size",
            "image_size",
            "temporal_patch_size",
            "spatial_merge_size",
            "image_grid_pinpoints",
            "vision_feature_select_strategy",
            "downsample_factor",
            "downsample_rate",
        )
        if both.get(key)
    }
    for key in ("patch_size", "image_size"):
        if isinstance(known.get(key), list):
            known[key] = known[key][0]
    known["merge_size"] = known.get("spatial_merge_size", 2)
    if "patch_size" in known and "image_size" in known:
        step = both.get("scale_factor") or round(1 / both.get("downsample_ratio", 1))
        tokens = (known["image_size"] // known["patch_size"] // step) ** 2
        counts = ("image_seq_len", "image_seq_length", "num_image_tokens")
        known |= dict.fromkeys(counts, both.get("mm_tokens_per_image", tokens))
        known["img_size"] = known["image_size"]
    return known


def _settings(part: Any, known: Json, given: Json) -> Json:
    usual = json.loads(part().to_json_string())
    settings = {key: known[key] for key in usual.keys() & known.keys()}
    for key in ("size", "crop_size", "max_image_size"):
        edges = usual.get(key)
        # A longest edge of over 10,000 is an area, and engines hold their own copy of that limit.
        is_area = isinstance(edges, dict) and edges.get("longest_edge", 0) > 10_000
        if isinstance(edges, dict) and not is_area and "image_size" in known:
            settings[key] = dict.fromkeys(edges, known["image_size"])
    if "image_processor_type" not in usual:
        given = {key: value for key, value in given.items() if key in usual}
    return dict(usual | settings | given)
