"""A checkpoint's tokenizer and chat template."""

import json
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, assert_never

import jinja2
import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.request import Image, Message, Part, Request
from harness.core.text import first_line

# These are read from tokenizer.json. transformers rebuilds the others from their
# settings, so it is asked, at the cost of importing it.
_AS_WRITTEN = re.compile(r"(GPT2Tokenizer|Qwen2Tokenizer|PreTrainedTokenizer|TokenizersBackend)")
BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")  # SentencePiece's spelling of one byte
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")  # templates differ in the name
_SAMPLE = "Go on."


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
        self.added: dict[str, int] = {token.content: id_ for id_, token in added.items()}
        self.response_template: Json | None = config.get("response_template")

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

    def encode_part(self, text: str) -> list[int]:
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int], kept: Collection[int] = ()) -> str:
        """Without special tokens, but for those that are `kept`."""
        shown = [id_ for id_ in ids if id_ in kept or id_ not in self.special_ids] if kept else ids
        return str(self._backend.decode(shown, skip_special_tokens=not kept))

    def as_json(self) -> str:
        return str(self._backend.to_str())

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

    def render(
        self, request: Request, *, plain_marker: str | None = None, open_turn: bool = True
    ) -> str:
        """A template that knows only text is given strings, with `plain_marker` for an image."""
        marker = None if "image" in (self.template_source or "") else plain_marker
        if self._wants_strings:
            marker = plain_marker or ""
        switch = {} if request.thinking is None else {"enable_thinking": request.thinking}
        return self._rendered(
            [_turn(each, marker) for each in request.messages],
            tools=declared_tools(request) or None,
            add_generation_prompt=open_turn,
            **switch,
        )

    def _rendered(self, turns: list[Json], **values: object) -> str:
        try:
            return self._template.render(self.named, messages=turns, **values)
        except (jinja2.TemplateError, TypeError) as error:
            raise UsageError(f"The model's chat template refuses the messages: {error}") from error

    @cached_property
    def _wants_strings(self) -> bool:
        """Such a template drops a list of parts, or prints it as Python does."""

        def writes(content: object) -> bool:
            try:
                text = self._rendered([{"role": "user", "content": content}], tools=None)
            except UsageError:
                return False
            return _SAMPLE in text and repr(_SAMPLE) not in text

        return not writes([_typed(_SAMPLE)]) and writes(_SAMPLE)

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
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        # Generation blocks only mark the assistant's text for training.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
        return environment.from_string(source)


def marked(message: Message, marker: str) -> str:
    """The message's text, with `marker` for each image."""
    return "".join(_typed(part).get("text", marker) for part in message.parts)


def declared_tools(request: Request) -> list[Json]:
    """A model that may call no tool is told of none."""
    tools = () if request.tool_choice == "none" else request.tools
    return [{"type": "function", "function": one.model_dump(exclude_none=True)} for one in tools]


def _turn(message: Message, marker: str | None) -> Json:
    turn: Json = {"role": message.role, "content": _content(message, marker)}
    if message.reasoning is not None:
        turn |= dict.fromkeys(REASONING_FIELDS, message.reasoning)
    if message.role == "tool":
        turn |= {"tool_call_id": message.tool_call_id, "name": message.tool_name}
    for call in message.tool_calls:
        try:
            function = {"name": call.name, "arguments": json.loads(call.arguments or "{}")}
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"The earlier call of {call.name!r:.80} has arguments that are not JSON: "
                f"{call.arguments!r:.80}. Mend them."
            ) from error
        made = {"id": call.id, "type": "function", "function": function}
        turn.setdefault("tool_calls", []).append(made)
    return turn


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _content(message: Message, marker: str | None) -> str | list[dict[str, str]]:
    # Templates expect a string for a result in text, and for a turn that has only calls.
    is_result = message.role == "tool" and message.texts == message.parts
    if is_result or (message.tool_calls and not message.parts):
        return "".join(message.texts)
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
