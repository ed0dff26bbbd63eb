"""A checkpoint's tokenizer and chat template."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import NoReturn, assert_never

import jinja2
import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.core.request import Image, Message, Part
from harness.core.text import first_line

# These are read from tokenizer.json. transformers rebuilds the others from their
# settings, so it is asked, at the cost of importing it.
_AS_WRITTEN = re.compile(r"(GPT2Tokenizer|Qwen2Tokenizer|PreTrainedTokenizer|TokenizersBackend)")
BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")  # SentencePiece's spelling of one byte


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        config = checkpoint.read("tokenizer_config.json")
        self._backend = _backend(checkpoint, config)
        self._backend.no_truncation()
        self._backend.no_padding()
        named = {**checkpoint.read("special_tokens_map.json"), **config}
        self.named: dict[str, str] = {  # "bos_token" and the like
            name: value["content"] if isinstance(value, dict) else value
            for name, value in named.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        added = self._backend.get_added_tokens_decoder()
        self.special_ids = frozenset(id_ for id_, token in added.items() if token.special)

    def id_of(self, token: str) -> int:
        found: int | None = self._backend.token_to_id(token)
        if found is None:
            raise UsageError(
                f"The tokenizer in {self._checkpoint.folder} has no {token!r} token. "
                "Use the tokenizer files that were published with the weights."
            )
        return found

    def encode(self, text: str) -> list[int]:
        """Adds the tokenizer's own start token, unless the template has written it."""
        start = self.named.get("bos_token")
        add = not (start and text.startswith(start))
        return list(self._backend.encode(text, add_special_tokens=add).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=True))

    def piece(self, token: int) -> str:
        """The vocabulary's entry. Embedding tables are often padded past the last one."""
        return self._backend.id_to_token(token) or ""

    def spell(self, token: int) -> str:
        """One token as it reads in the middle of a text."""
        text = str(self._backend.decode([token], skip_special_tokens=False))
        lost_space = self.piece(token).startswith("▁") and not text.startswith(" ")
        return " " + text if lost_space else text

    def utf8(self, token: int) -> bytes:
        """The token's bytes, which may be only part of a character."""
        text, piece = self.spell(token), self.piece(token)
        if "\ufffd" not in text:
            return text.encode()
        if BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(piece[3:5])
        # Byte-level BPE writes the bytes that are not visible in Latin-1 from U+0100 upwards.
        hidden = [*range(33), *range(127, 161), 173]
        table = {256 + index: byte for index, byte in enumerate(hidden)}
        return piece.translate(table).encode("latin-1", errors="replace")

    def render(self, messages: Sequence[Message], *, plain_marker: str | None = None) -> str:
        """A template that knows only text is given strings, with `plain_marker` for an image."""
        marker = None if "image" in (self.template_source or "") else plain_marker
        turns = [{"role": each.role, "content": _content(each, marker)} for each in messages]
        try:
            return self._template.render(self.named, messages=turns, add_generation_prompt=True)
        except (jinja2.TemplateError, TypeError) as error:
            raise UsageError(f"The model's chat template refuses the messages: {error}") from error

    @cached_property
    def template_source(self) -> str | None:
        return self._checkpoint.chat_template

    @cached_property
    def _template(self) -> jinja2.Template:
        if (source := self.template_source) is None:
            folder = self._checkpoint.folder
            raise UsageError(f"{folder} has no chat template. Add chat_template.jinja.")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        # Generation blocks only mark the assistant's text for training.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
        return environment.from_string(source)


def marked(message: Message, marker: str) -> str:
    """The message's text, with `marker` for each image."""
    return "".join(_typed(part).get("text", marker) for part in message.parts)


def _content(message: Message, marker: str | None) -> str | list[dict[str, str]]:
    return [*map(_typed, message.parts or ("",))] if marker is None else marked(message, marker)


def _typed(part: Part) -> dict[str, str]:
    if isinstance(part, Image):
        return {"type": "image"}
    return {"type": "text", "text": part} if isinstance(part, str) else assert_never(part)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _backend(checkpoint: Checkpoint, config: Config) -> tokenizers.Tokenizer:
    file, kind = checkpoint.folder / "tokenizer.json", config.get("tokenizer_class") or ""
    try:
        if _AS_WRITTEN.match(kind) and file.exists():
            backend = tokenizers.Tokenizer.from_file(str(file))
            if kind.startswith("GPT2"):
                # As transformers does, though SmolVLM's file also splits at digits.
                prefix = bool(config.get("add_prefix_space"))
                backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=prefix)
            return backend
        from transformers import AutoTokenizer

        trusted = checkpoint.trust_remote_code
        loaded = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trusted)
        return loaded.backend_tokenizer
    except Exception as error:  # the tokenizers library raises nothing more specific
        step = (
            "If you trust its code, pass --trust-remote-code or set trust_remote_code in the card."
            if "trust_remote_code" in str(error)
            else "Download its files again."
        )
        reason = first_line(error)
        raise UsageError(
            f"Cannot load the tokenizer in {checkpoint.folder}: {reason} {step}"
        ) from error
