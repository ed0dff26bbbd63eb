"""The contents of a Hugging Face or MLX checkpoint's folder."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jmespath
from pydantic import TypeAdapter, ValidationError
from tokenizers import Tokenizer

from harness.checkpoints.gguf_vocabulary import adds_bos, splitting_rule
from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.core.text import first_line
from harness.jobs.audit.architecture import with_defaults
from harness.jobs.audit.contents import Contents, Problem, Setting, Vocabulary, flattened
from harness.jobs.audit.read_safetensors import INDEX, NO_LOAD, read_tensors

_TOKENIZER = "tokenizer.json"
_OBJECT, _IDS = (dict, "an object"), (int | list[int], "a token's id or a list of them")
# By file, the keys that the audit relies on: each one's type, and what that is called.
_TYPES: dict[str, dict[str, tuple[Any, str]]] = {
    "config.json": {
        **dict.fromkeys(("text_config", "quantization", "quantization_config"), _OBJECT),
        **dict.fromkeys(("eos_token_id", "text_config.eos_token_id"), _IDS),
    },
    "generation_config.json": {"eos_token_id": _IDS},
    "processor_config.json": {"image_processor": _OBJECT},
    INDEX: {"weight_map": (dict[str, str], "an object of file names")},
}


def read_folder(folder: Path) -> Contents:
    contents = Contents("safetensors")
    for path in sorted(folder.glob("*.json")):
        contents.problems += _malformed(path)
    if contents.problems:
        return contents
    checkpoint = Checkpoint(folder)
    contents.config = checkpoint.config
    contents.architecture = str(contents.config.get("model_type", ""))
    read_tensors(folder, contents, checkpoint.read(INDEX))
    config = with_defaults(contents)
    contents.model_settings = _settings("config.json", config)
    processor = checkpoint.read("processor_config.json")
    image_file = "processor" if processor.pop("image_processor", None) else "preprocessor"
    contents.image_settings = _settings("processor_config.json", processor) | _settings(
        f"{image_file}_config.json", checkpoint.image_config
    )
    tokenizer = checkpoint.read("special_tokens_map.json") | checkpoint.read(
        "tokenizer_config.json"
    )
    for key, named in tokenizer.items():
        token = named.get("content") if isinstance(named, dict) else named
        if key.endswith("_token") and isinstance(token, str):
            contents.special_tokens[key] = token
    try:
        if template := checkpoint.chat_template:
            contents.template = Setting("The chat template", template)
    except UnicodeDecodeError:
        contents.problems.append(Problem("chat_template.jinja", "is not UTF-8", NO_LOAD))
    _read_vocabulary(checkpoint, contents)
    _read_ends(checkpoint, contents)
    return contents


def _malformed(path: Path) -> Iterator[Problem]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        yield Problem(path.name, f"is not JSON ({error})", NO_LOAD)
        return
    for key, (kind, called) in _TYPES.get(path.name, {}).items():
        try:
            if (value := jmespath.search(key, content)) is not None:
                TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError:
            yield Problem(f"{path.name}: {key}", f"is {value!r:.60}, and not {called}", NO_LOAD)


def _settings(file: str, settings: Config) -> dict[str, Setting]:
    return {key: Setting(f"{file}: {key}", value) for key, value in flattened(settings).items()}


def _read_vocabulary(checkpoint: Checkpoint, contents: Contents) -> None:
    if not (described := checkpoint.read(_TOKENIZER)):
        others = ("*.model", "*.tiktoken", "vocab.*", "tekken.json")
        if not any(any(checkpoint.folder.glob(pattern)) for pattern in others):
            contents.problems.append(Problem("The folder", "has no tokenizer", NO_LOAD))
        return
    try:
        tokenizer = Tokenizer.from_file(str(checkpoint.folder / _TOKENIZER))
    except Exception as error:  # the library has no error type of its own
        what = f"is not a tokenizer ({first_line(error)})"
        contents.problems.append(Problem(_TOKENIZER, what, NO_LOAD))
        return
    rules = {"adds a first token": Setting(f"{_TOKENIZER}: post_processor", adds_bos(described))}
    where = f"{_TOKENIZER}: pre_tokenizer"
    rules["has a splitting rule"] = Setting(where, bool(described.get("pre_tokenizer")))
    with suppress(UsageError):
        rules["splitting"] = Setting(where, splitting_rule(described))
    merges = described["model"].get("merges", ())
    contents.vocabulary = Vocabulary(
        _TOKENIZER,
        tokens={number: token for token, number in tokenizer.get_vocab().items()},
        added=frozenset(tokenizer.get_added_tokens_decoder()),
        merges=[pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        rules=rules,
        encode=lambda text: list(tokenizer.encode(text).ids),
    )


def _read_ends(checkpoint: Checkpoint, contents: Contents) -> None:
    """The first of these places that names an end token is the one that engines obey."""
    config = contents.config
    tokens = contents.vocabulary.tokens if contents.vocabulary else {}
    eos = contents.special_tokens.get("eos_token")
    places = {
        "generation_config.json: eos_token_id": checkpoint.read("generation_config.json"),
        "config.json: eos_token_id": config,
        "config.json: text_config.eos_token_id": config.get("text_config") or {},
        "tokenizer_config.json: eos_token": {
            "eos_token_id": [number for number, token in tokens.items() if token == eos]
        },
    }
    for where, settings in places.items():
        contents.ends_where = where
        if (ends := settings.get("eos_token_id")) not in (None, []):
            contents.ends = frozenset(ends if isinstance(ends, list) else [ends])
            return
