"""How a model writes its reasoning and its calls, as a response template of transformers says."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.request import Message, Request, user
from harness.core.tools import Tool, ToolCall
from harness.stack.families import MODULES
from harness.stack.tokenizer import REASONING_FIELDS, Tokenizer

CALLS = "tool_calls"
_TEXT = "Here it is."
_CALL = ToolCall(name="sample_tool", arguments='{"word": "red"}', id="call00001")
_SAMPLE = Request(
    messages=(user("Go on."), Message(role="assistant", parts=(_TEXT,), tool_calls=(_CALL,))),
    tools=(Tool(name=_CALL.name, description="Look.", parameters={"type": "object"}),),
)
# A string that is still open matches up to the end of the text, which makes the parser wait.
_SKIP_STRINGS = r'"(?:\\.|[^"\\])*+(?:"(*SKIP)(*FAIL)|\\?\Z)|'


@dataclass(frozen=True)
class ResponseForm:
    template: Json = field(default_factory=dict)  # empty if the model's form is unknown
    sample_call: str = ""  # as the chat template writes it

    @property
    def fields(self) -> Json:
        return dict(self.template.get("fields", {}))

    @property
    def thought_markers(self) -> tuple[str, str] | None:
        """The texts that open and close the reasoning."""
        for name in REASONING_FIELDS:
            match self.fields.get(name):
                case {"open": str(opener), "close": str(closer)}:
                    return opener, closer
        return None

    def around_arguments(self, name: str) -> tuple[str, str] | None:
        """The text before and after them in a call of this tool, if they are written as JSON."""
        before, found, after = self.sample_call.partition(_CALL.arguments)
        if not found:
            return None
        return before.replace(_CALL.name, name), after.replace(_CALL.name, name)

    def has_marker(self, token: str) -> bool:
        return token in json.dumps(self.template, ensure_ascii=False).replace("\\", "")


def find_form(tokenizer: Tokenizer, end_ids: Collection[int]) -> ResponseForm:
    """The checkpoint's own, or else the first of transformers' that reads its sample call."""
    before = call = ""
    with suppress(UsageError):  # many templates refuse a call
        before, text, call = tokenizer.render(_SAMPLE, open_turn=False).rpartition(_TEXT)
        for end in filter(None, map(tokenizer.piece, end_ids)):
            call = call.partition(end)[0]
        before, call = before + text, call.strip() if text else ""
    if own := tokenizer.response_template:
        return ResponseForm(_checked(own), call)
    known = _known_templates() if _CALL.name in call else ()
    found = next((one for one in known if _reads(one, before, call)), None)
    return ResponseForm(_checked(found), call) if found else ResponseForm()


def _known_templates() -> Iterator[Json]:
    """Those that transformers' own server has for the families of the stack."""
    from transformers.cli.serving.utils import get_response_template

    configs = (SimpleNamespace(model_type=name) for name in MODULES)
    yield from filter(None, (get_response_template(None, config) for config in configs))


def _reads(template: Json, before: str, call: str) -> bool:
    from transformers.utils.chat_parsing import parse_response

    function = {"name": _CALL.name, "arguments": json.loads(_CALL.arguments)}
    with suppress(ValueError):
        turn = parse_response(call, template, prefix=before)
        functions = [one["function"] for one in turn.get(CALLS, ())]
        return (turn.get("content"), functions) == (_TEXT, [function])
    return False


def _checked(template: Json) -> Json:
    """Valid, and amended so that a closing marker inside a JSON string does not end the call."""
    from transformers.utils.chat_parsing import ResponseParser

    try:
        ResponseParser(template, prefix="")
    except ValueError as error:
        raise UsageError(
            f"The response_template in tokenizer_config.json is not valid: {error} Mend it."
        ) from error
    match template["fields"].get(CALLS):
        case {"close": str(closer), **rest} if (
            rest.get("content") == "json" and "content_args" not in rest
        ):
            calls = rest | {"close_pattern": _SKIP_STRINGS + re.escape(closer)}
            return template | {"fields": template["fields"] | {CALLS: calls}}
    return template
