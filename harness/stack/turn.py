"""Splits an answer into reasoning, content and calls as it comes, with transformers' parser."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

from harness.core.plain import Json
from harness.core.request import Request
from harness.core.tools import ToolCall
from harness.stack.response_form import CALLS, ResponseForm
from harness.stack.tokenizer import REASONING_FIELDS, declared_tools


@dataclass(frozen=True)
class Said:
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


class Turn:
    """What it releases always adds up to `said`."""

    def __init__(self, form: ResponseForm, request: Request, prompt: str) -> None:
        from transformers.utils.chat_parsing import ResponseParser

        tools, fields = declared_tools(request), form.fields
        if not tools:
            fields.pop(CALLS, None)
        self._parser = ResponseParser(form.template | {"fields": fields}, prompt, tools=tools)
        self._most_calls = 1 if request.parallel_tool_calls is False else None
        self.said = Said()
        self.is_thinking = self.has_thought = False
        self._text = self._reasoning = self._verbatim = ""
        self._calls: list[ToolCall] = []
        self._unplaced = ""  # what the parser has been fed, and has not yet given back
        self._parses = True
        for event in self._parser.initial_events:  # the prompt may open the reasoning
            self._follow_thinking(event)

    @property
    def is_complete(self) -> bool:
        return len(self.said.calls) == self._most_calls

    def stop_parsing(self) -> None:
        """The rest is content as it stands, whatever markers it holds."""
        self._parses = self.is_thinking = False

    def advance(self, text: str, *, final: bool) -> Said:
        """What this text adds."""
        if self._parses:
            self._parse(text, final)
        else:
            self._verbatim += text
        content = self._text.lstrip("\n").rstrip() + self._verbatim
        calls = tuple(self._calls[: self._most_calls])
        old, self.said = self.said, Said(content, self._reasoning.strip(), calls)
        return Said(
            content[len(old.text) :],
            self.said.reasoning[len(old.reasoning) :],
            calls[len(old.calls) :],
        )

    def call(self, parsed: Any) -> ToolCall:
        """Its id has nine letters and digits, which some templates insist on."""
        match parsed:
            case {"function": {"name": str(name), **rest}}:
                arguments = rest.get("arguments", {})
                if not isinstance(arguments, str):
                    arguments = json.dumps(arguments, ensure_ascii=False)
                return ToolCall(name=name, arguments=arguments, id=uuid.uuid4().hex[:9])
        raise ValueError("the call names no tool")

    def _parse(self, text: str, final: bool) -> None:
        self._unplaced += text
        try:
            for event in self._parser.feed(text):
                self._place(event)
            for event in self._parser.finalize()[1] if final else ():
                self._place(event)
        except (ValueError, KeyError, RecursionError):  # a broken or cut call comes back as text
            self._verbatim = self._unplaced
            self.stop_parsing()

    def _place(self, event: Json) -> None:
        self._follow_thinking(event)
        match event:
            case {"type": "region_chunk", "dirty": False, "text": text, "field": field}:
                self._reasoning += text if field in REASONING_FIELDS else ""
                self._text += text if field == "content" else ""
                self._unplaced = self._unplaced.partition(text)[2]
            case {"type": "region_close", "value": value, "field": field} if field != "content":
                if field == CALLS:
                    self._calls += map(self.call, value if isinstance(value, list) else [value])
                self._unplaced = ""

    def _follow_thinking(self, event: Json) -> None:
        if event["field"] in REASONING_FIELDS:
            self.is_thinking, self.has_thought = event["type"] != "region_close", True
