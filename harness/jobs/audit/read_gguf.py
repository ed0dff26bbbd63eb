"""The contents of a GGUF model, in one file or split, and of its mmproj."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from harness.core.text import first_line
from harness.jobs.audit.contents import Array, Contents, Problem, Setting, Tensor, Vocabulary
from harness.jobs.audit.errors import NotJudgedError
from harness.jobs.audit.read_safetensors import NO_LOAD

_TOKENS = "tokenizer.ggml."
_FRAMES = ("v.patch_embd.weight", "v.patch_embd.weight.1")
# The rules that `splitting_rule` tells apart. llama.cpp has many more names, some for these too.
_SPLITTING = ("gpt-2", "smollm", "llama-bpe", "dbrx")
# llama.cpp also stops at tokens with these texts, whatever the metadata says.
_ENDS_BY_NAME = (
    *("</s>", "<eos>", "[EOS]", "[EOT]", "<EOT>", "_<EOT>", "<end_of_turn>", "<turn|>"),
    *("<end_of_utterance>", "<|endoftext|>", "<|end_of_text|>", "<|end|>", "<|im_end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>"),
)
# GGUF's keys, by their names in config.json. {} is the architecture.
_MODEL_KEYS = {
    "text_config.hidden_size": "{}.embedding_length",
    "text_config.num_attention_heads": "{}.attention.head_count",
    "text_config.num_key_value_heads": "{}.attention.head_count_kv",
    "text_config.rms_norm_eps": "{}.attention.layer_norm_rms_epsilon",
    "text_config.rope_parameters.rope_theta": "{}.rope.freq_base",
    "vision_config.num_attention_heads": "clip.vision.attention.head_count",
    "vision_config.patch_size": "clip.vision.patch_size",
    "scale_factor": "clip.vision.projector.scale_factor",
}
_IMAGE_KEYS = {
    "image_mean": "clip.vision.image_mean",
    "image_std": "clip.vision.image_std",
    "size.longest_edge": "clip.vision.preproc_image_size",
    "max_image_size.longest_edge": "clip.vision.image_size",
    "crop_size.height": "clip.vision.image_size",
}


def read_gguf(model: Path, mmproj: Path) -> Contents:
    contents = Contents("gguf")
    found: dict[str, Setting] = {}
    for path in (*_parts(model), mmproj):
        try:
            reader = gguf.GGUFReader(path)
        except (OSError, ValueError, IndexError, KeyError) as error:
            what = f"is absent, cut short or no GGUF file ({first_line(error)})"
            contents.problems.append(Problem(path.name, what, f"{NO_LOAD}; download it again"))
            continue
        for key, field in reader.fields.items():
            found.setdefault(key, Setting(f"{path.name}: {key}", field.contents()))
        contents.tensors += _with_frames_joined(list(_tensors(path, reader)))
    contents.config = config = {key: setting.value for key, setting in found.items()}
    contents.architecture = architecture = str(config.get("general.architecture"))
    if contents.problems:
        return contents

    def under(keys: dict[str, str]) -> dict[str, Setting]:
        named = {ours: theirs.format(architecture) for ours, theirs in keys.items()}
        return {ours: found[theirs] for ours, theirs in named.items() if theirs in found}

    contents.model_settings, contents.image_settings = under(_MODEL_KEYS), under(_IMAGE_KEYS)
    contents.template = found.get("tokenizer.chat_template")
    if f"{_TOKENS}tokens" not in config:
        what = "has no vocabulary, so it is not the text model"
        contents.problems.append(Problem(model.name, what, NO_LOAD))
    elif not any(tensor.name.startswith("v.") for tensor in contents.tensors):
        contents.problems.append(Problem(mmproj.name, "has no vision tower", NO_LOAD))
    else:
        _read_tokens(model.name, contents)
    return contents


def _parts(model: Path) -> list[Path]:
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", model.name)):
        return [model]
    numbers = range(1, int(split[2]) + 1)
    return [model.with_name(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in numbers]


def _tensors(path: Path, reader: Any) -> Iterator[Tensor]:
    shapes = {one.name: tuple(map(int, one.shape[::-1])) for one in reader.tensors}
    # Older projectors name the two layers of a block's MLP the wrong way round, which is legal.
    rows, columns = shapes.get("v.blk.0.ffn_down.weight", (0, 0))
    swap = {"ffn_down": "ffn_up", "ffn_up": "ffn_down"} if rows > columns else {}
    for one in reader.tensors:
        name = ".".join(swap.get(word, word) for word in one.name.split("."))
        tensor = Tensor(name, path.name, shapes[one.name])
        kind = one.tensor_type
        if one.n_bytes and not re.fullmatch(r"I\d+|F64", kind.name):
            bits = re.match(r"[IT]?Q(\d)", kind.name)
            tensor = replace(
                tensor,
                read=partial(_read, path, one.data_offset, one.n_bytes, kind, tensor.shape),
                bits=int(bits[1]) if bits else 3 if "FP4" in kind.name else None,
            )
        yield tensor


def _with_frames_joined(tensors: list[Tensor]) -> list[Tensor]:
    """GGUF has no 3-D convolution, so a patch embedding of two frames is stored as two tensors."""
    frames = [one for one in tensors if one.name in _FRAMES]
    reads = [one.read for one in frames if one.read and one.shape == frames[0].shape]
    if len(reads) != len(_FRAMES) or len(shape := frames[0].shape) != 4:
        return tensors
    reads = reads if frames[0].name == _FRAMES[0] else reads[::-1]
    whole = replace(
        frames[0],
        name=_FRAMES[0],
        shape=(*shape[:2], len(reads), *shape[2:]),
        read=lambda: np.stack([read() for read in reads], axis=2),
    )
    return [whole, *(one for one in tensors if one not in frames)]


def _read(path: Path, offset: int, size: int, kind: Any, shape: tuple[int, ...]) -> Array:
    """Not through the reader's own map of the file, which would keep every page in memory."""
    packed = np.fromfile(path, np.uint8, size, offset=offset).reshape(*shape[:-1], -1)
    try:
        return np.asarray(gguf.quants.dequantize(packed, kind), np.float32).reshape(shape)
    except NotImplementedError as error:
        raise NotJudgedError(f"{path.name}: {kind.name} cannot be dequantised here") from error


def _read_tokens(file: str, contents: Contents) -> None:
    said = {
        key.removeprefix(_TOKENS): value
        for key, value in contents.config.items()
        if key.startswith(_TOKENS)
    }
    tokens = dict(enumerate(said["tokens"]))
    whole = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, gguf.TokenType.UNKNOWN)
    rules = {}
    if "add_bos_token" in said:
        where = f"{file}: {_TOKENS}add_bos_token"
        rules["adds a first token"] = Setting(where, said["add_bos_token"])
    if said.get("model") == "gpt2":
        where, rule = f"{file}: {_TOKENS}pre", said.get("pre", "default")
        rules["has a splitting rule"] = Setting(where, rule != "default")
        if rule in _SPLITTING:
            rules["splitting"] = Setting(where, rule)
    added = frozenset(n for n, kind in enumerate(said.get("token_type", ())) if kind in whole)
    contents.vocabulary = Vocabulary(file, tokens, added, said.get("merges", []), rules)
    contents.special_tokens = {
        f"{role}_token": tokens[number]
        for role in ("bos", "eos")
        if (number := said.get(f"{role}_token_id")) in tokens
    }
    declared = {said[key] for key in said.keys() & {"eos_token_id", "eot_token_id", "eom_token_id"}}
    contents.ends = frozenset(declared | {n for n in tokens if tokens[n] in _ENDS_BY_NAME})
    contents.ends_where = f"{file}: {_TOKENS}eos_token_id"
