"""A chat template as an oracle: the prompt for a conversation, and how its model writes a turn."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from pydantic import JsonValue

from harness.core.request import Image, Message, user
from harness.core.text import first_line
from harness.core.tools import Tool, ToolCall

QUESTION = "Go on."
_ARGUMENTS = json.dumps({"word": "red", "line": [1, True, None, {"key": "a"}], "page": False})
_CALL = ToolCall(name="look", arguments=_ARGUMENTS, id="call00001")
# A conversation with a call, and its tools.
SAMPLE = (
    [user(QUESTION), Message(role="assistant", parts=(), tool_calls=[_CALL])],
    [Tool(name="look", description="Look.", parameters={"type": "object", "properties": {}})],
)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


class UnwritableError(Exception):
    """The template has no way to write this, so no engine can be held to it."""


@dataclass(frozen=True)
class Form:
    """The choices that a server is free to make when it hands messages to a template."""

    parts: bool = False  # text as a list of parts, and not as a string
    null: bool = False  # None for the content of a turn that has only calls
    sorted_tools: bool = False  # with the keys of every schema in alphabetical order
    raw_arguments: bool = False  # as JSON text, which older templates want


@dataclass(frozen=True)
class Written:
    """What a model says for a turn, after the prompt that it is given."""

    prompt: str
    text: str
    end: str  # the token that follows the text


@dataclass(frozen=True, eq=False)
class ChatTemplate:
    source: str
    named: dict[str, str]  # bos_token and the like, which the template may read
    ends: tuple[str, ...]
    tokens: dict[str, bool]  # the added tokens that it writes, and whether each is special
    response_template: JsonValue = None  # how transformers reads an answer, if that is given

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        thinking: bool | None = None,
        *,
        form: Form | None = None,
        open_turn: bool = True,
    ) -> str:
        """By transformers, which is what templates are written for."""
        from transformers.utils.chat_template_utils import render_jinja_template

        declared = [
            {"type": "function", "function": tool.model_dump(exclude_none=True)} for tool in tools
        ]
        form = form or self._form
        declared = json.loads(json.dumps(declared, sort_keys=form.sorted_tools))
        try:
            [text], _ = render_jinja_template(
                [[_as_dict(message, form) for message in messages]],
                tools=declared or None,
                chat_template=self.source,
                add_generation_prompt=open_turn,
                **self.named | ({} if thinking is None else {"enable_thinking": thinking}),
            )
        except Exception as error:  # a template may raise anything that Python can
            raise UnwritableError(f"The template refuses it: {first_line(error)}") from error
        return str(text)

    def prompts(
        self, messages: Sequence[Message], tools: Sequence[Tool], thinking: bool | None
    ) -> Iterator[str]:
        """The prompt under each form that the template takes, the usual one first."""
        yield self.render(messages, tools, thinking)
        for parts, null, in_order in product({False, self.takes_parts}, *[(False, True)] * 2):
            form = Form(parts, null, in_order, self._form.raw_arguments)
            with suppress(UnwritableError):
                yield self.render(messages, tools, thinking, form=form)

    def written(self, turn: Message, tools: Sequence[Tool], thinking: bool | None) -> Written:
        """The turn is what the template adds to the prompt, up to the first end token."""
        prompt = self.render([user(QUESTION)], tools, thinking)
        whole = self.render([user(QUESTION), turn], tools, thinking, open_turn=False)
        if not whole.startswith(prompt):
            raise UnwritableError("The template's turn does not go on from its prompt")
        text, end, *_ = *re.split(f"({any_of(self.ends)})", whole[len(prompt) :]), self.ends[0]
        return Written(prompt, text, end)

    @cached_property
    def image_marker(self) -> str | None:
        """The token that it writes once for an image, if it takes images."""
        with suppress(UnwritableError):
            plain = self.render([user(QUESTION)], form=Form(parts=True))
            seeing = self.render([user(Image(digest="0"), QUESTION)])
            new = (t for t in ("<image>", *self.tokens) if t not in plain and seeing.count(t) == 1)
            return next(new, None)
        return None

    @cached_property
    def takes_parts(self) -> bool:
        with suppress(UnwritableError):
            listed = self.render([user(QUESTION)], form=Form(parts=True))
            return QUESTION in listed and repr(QUESTION) not in listed
        return False

    @cached_property
    def _form(self) -> Form:
        for parts, raw_arguments in product((False, True), repeat=2):
            form = Form(parts=parts, raw_arguments=raw_arguments)
            with suppress(UnwritableError):
                if QUESTION in self.render(*SAMPLE, form=form):
                    return form
        return Form()


def any_of(tokens: Sequence[str]) -> str:
    """A pattern that prefers the longest."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


def _as_dict(message: Message, form: Form) -> dict[str, Any]:
    texts = [part for part in message.parts if isinstance(part, str)]
    fields: dict[str, Any] = {"role": message.role, "content": "".join(texts)}
    if len(texts) < len(message.parts) or (form.parts and texts and message.role != "tool"):
        fields["content"] = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in message.parts
        ]
    elif form.null and not texts:
        fields["content"] = None
    if message.reasoning is not None:
        fields |= dict.fromkeys(_REASONING_FIELDS, message.reasoning)
    for call in message.tool_calls:
        arguments = call.arguments if form.raw_arguments else json.loads(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        fields.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function}
        )
    if message.role == "tool":
        fields |= {"tool_call_id": message.tool_call_id, "name": message.tool_name}
    return fields
