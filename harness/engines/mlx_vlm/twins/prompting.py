"""A tokenizer, a chat template and processor settings for a folder, from what its source names."""

import json
import re
from dataclasses import dataclass, replace

from tokenizers import Tokenizer

from harness.checkpoints.twins.generic.shrink import sections
from harness.checkpoints.twins.parts import content_template
from harness.checkpoints.twins.vocabulary import Vocabulary, byte_level
from harness.core.plain import Json
from harness.engines.mlx_vlm.twins.table import Row

MARKER, IMAGE_ID = "@IMAGE@", -7777  # `build` replaces them by what the processor turns out to use
MOST_MARKERS = 8
_USUAL = {"eos": "<|im_end|>", "pad": "<|endoftext|>", "bos": "<|endoftext|>"}
_ID_KEY = re.compile(r"(\w+?)(?:_token_id|_token_index|_id|_token)")
_IMAGE_ROLE = r"image|img|im_patch|image_patch|image_high_res|img_context|media_placeholder"
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] + '\\n' }}"
    + content_template(MARKER)
    + "<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)


@dataclass(frozen=True)
class Prompting:
    files: Json
    vocabulary: Vocabulary
    size: int  # of the embeddings
    first_special: int
    markers: dict[str, int]  # what may stand for an image in a prompt, the likeliest first


def prompting(config: Json, described: Json, row: Row, *, sees: bool) -> Prompting:
    """Also renumbers the tokens in `config`."""
    written = [*row.tokens.values(), *row.ids, *described["tokens"]] if sees else []
    keys = [
        (section, key, match[1])
        for section in sections(config)
        for key, value in section.items()
        if (match := _ID_KEY.fullmatch(key))
        and "layer" not in key
        and not re.search("_n_|per_", key)
        if isinstance(value, list) or (type(value) is int and value >= 0)
    ]
    roles = {role: _spelling(role, written) for _, _, role in keys} | _USUAL | row.tokens
    special = list(dict.fromkeys(["<|im_start|>", *roles.values(), "<image>", *written]))
    vocabulary = _with_ids(byte_level(special, pad=roles["pad"]), row.ids)
    size = -(-len(vocabulary) // 64) * 64
    for section, key, role in keys:
        is_image = re.fullmatch(_IMAGE_ROLE, role) and role not in row.tokens
        token = IMAGE_ID if is_image else vocabulary[roles[role]]
        section[key] = [token] if isinstance(section[key], list) else token
    for key in described["fields"] if sees else ():
        if (match := _ID_KEY.fullmatch(key)) and re.fullmatch(_IMAGE_ROLE, match[1]):
            config.setdefault(key, IMAGE_ID)
    config.setdefault("eos_token_id", vocabulary[roles["eos"]])
    for section in (config, config.get("text_config", {})):
        for key in section:
            if re.fullmatch(r"(org_|unpadded_)?vocab_size\w*|embedding_size|num_vocab", key):
                section[key] = size
    usual = {f"{role}_token": roles[role] for role in _USUAL}
    files = vocabulary.files(_TEMPLATE, **usual, model_input_names=["input_ids", "attention_mask"])
    files["tokenizer_config.json"] |= row.tokenizer
    if not row.has_template:
        files.pop("chat_template.jinja", None)
        files["tokenizer_config.json"].pop("chat_template", None)
    files["generation_config.json"] = {f"{key}_id": vocabulary[usual[key]] for key in usual}
    if sees:
        files["preprocessor_config.json"] = _geometry(config, described) | row.pixels
        files |= {"processor_config.json": row.processor} if row.processor else {}
    likely = (one for one in written if re.search("im(age|g)|media|patch", one, re.IGNORECASE))
    likely = (one for one in likely if not re.search("start|end|begin|/", one, re.IGNORECASE))
    markers = [row.image] if row.image else [*dict.fromkeys(["<image>", *likely])][:MOST_MARKERS]
    ids = {marker: vocabulary.tokenizer.encode(marker).ids for marker in markers}
    middle = {marker: own[len(own) // 2] for marker, own in ids.items()}
    return Prompting(files, vocabulary, size, vocabulary["<|im_start|>"], middle)


def _with_ids(vocabulary: Vocabulary, ids: dict[str, int]) -> Vocabulary:
    """With these special tokens moved, and unused ones in the gaps."""
    if not ids:
        return vocabulary
    saved = json.loads(vocabulary.tokenizer.to_str())
    for added in saved["added_tokens"]:
        added["id"] = ids.get(added["content"], added["id"])
    tokens = {number: token for token, number in (vocabulary.tokenizer.get_vocab() | ids).items()}
    saved["model"]["vocab"] = {tokens.get(n, f"<unused{n}>"): n for n in range(max(tokens) + 1)}
    return replace(vocabulary, tokenizer=Tokenizer.from_str(json.dumps(saved)))


def _spelling(role: str, written: list[str]) -> str:
    """The shortest token in the source that has each word of a role such as `vision_start`."""
    words = [word.replace("image", "im(age|g)?") for word in role.split("_")]
    fitting = (one for one in written if all(re.search(w, one, re.IGNORECASE) for w in words))
    return min(fitting, key=len, default=f"<|{role}|>")


def _geometry(config: Json, described: Json) -> Json:
    """What the processor may have to know about the tower, as far as its source names it."""
    tower = config.get("vision_config", {})
    known = {key: tower.get(key) for key in ("patch_size", "temporal_patch_size")}
    known["merge_size"] = tower.get("spatial_merge_size")
    return {k: v for k, v in known.items() if v and k in described["processor_words"]}
