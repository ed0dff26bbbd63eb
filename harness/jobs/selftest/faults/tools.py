"""Faults in tool calls, reasoning and the formats that an answer is held to."""

import json
from dataclasses import replace
from typing import Any

from harness.core.generation import Trace
from harness.core.request import Request
from harness.core.tools import ResponseFormat, ToolCall
from harness.jobs.selftest.faults.fault import Faulty, Kind, fault
from harness.stack.family import Prompt
from harness.stack.guide import Guide
from harness.stack.model import NO_TRACE
from harness.stack.turn import Turn

_TURNS: Kind = "tool calls and reasoning"
_FORMATS: Kind = "structured output"


class _Stripping(Turn):
    def call(self, parsed: Any) -> ToolCall:
        call = super().call(parsed)
        values = json.loads(call.arguments).items()
        stripped = {name: one.strip() if isinstance(one, str) else one for name, one in values}
        return call.replace(arguments=json.dumps(stripped))


@fault("arguments-stripped", _TURNS, "tools")
class ArgumentsStripped(Faulty):
    """A call's strings lose the white space at their ends."""

    def turn(self, request: Request, prompt: Prompt) -> Turn | None:
        return super().turn(request, prompt) and _Stripping(
            self.structure.form, request, prompt.text
        )


@fault("reasoning-in-stream", _TURNS, "tools")
class ReasoningInStream(Faulty):
    """A stream sends the reasoning as content, though a whole answer keeps the two apart."""

    def turn(self, request: Request, prompt: Prompt) -> Turn | None:
        form = self.structure.form
        if not (request.stream and form.template):
            return super().turn(request, prompt)
        fields = {name: one for name, one in form.fields.items() if name != "reasoning_content"}
        return Turn(
            replace(form, template=form.template | {"fields": fields}), request, prompt.text
        )


@fault("earlier-calls-dropped", _TURNS, "tools")
class EarlierCallsDropped(Faulty):
    """The prompt has the results of earlier calls, and not the calls."""

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        messages = [message.replace(tool_calls=()) for message in request.messages]
        return super().prompt(request.replace(messages=messages), inject)


@fault("format-ignored-with-image", _FORMATS, "tools")
class FormatIgnoredWithImage(Faulty):
    """A request with an image is not held to its schema or grammar."""

    def guide(self, request: Request, turn: Turn | None) -> Guide | None:
        return None if request.images else super().guide(request, turn)


@fault("format-outlives-request", _FORMATS, "tools")
class FormatOutlivesRequest(Faulty):
    """A request with no schema or grammar is held to that of the one before it."""

    def plant(self) -> None:
        self.last: ResponseFormat | None = None

    def guide(self, request: Request, turn: Turn | None) -> Guide | None:
        stale, self.last = self.last, request.response_format
        return super().guide(request.replace(response_format=self.last or stale), turn)
