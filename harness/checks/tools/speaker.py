"""A dictated twin behind an engine: how to make it say a turn, and what must come back."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.checkpoints.templates.template import (
    QUESTION,
    ChatTemplate,
    UnwritableError,
    Written,
    any_of,
)
from harness.checkpoints.twins.dictated import Dictated
from harness.checks.scenario import Finding, Subject, if_offered, skipped
from harness.checks.tools.turns import THOUGHT, VALUE, Call, Turn
from harness.core.generation import Exchange, Probe
from harness.core.request import Message, Request, prompt
from harness.core.script import Dictation

Route = str | None  # a mode of the engine; None is its usual route
_SPARE_TOKENS = 8
_NO_PROBE = Probe()


def route_name(route: str) -> str:
    return route.removesuffix("-route")


class Said(NamedTuple):
    """A turn as the template writes it."""

    turn: Turn  # with reasoning added, if the template cannot do without
    thinking: bool
    written: Written


@dataclass
class Prompted(ABC):
    """A model whose template is known, behind an engine."""

    subject: Subject
    script: Dictation | None  # None for the model that the engine was given
    _asked: dict[str, Exchange] = field(default_factory=dict, init=False)

    @property
    @abstractmethod
    def template(self) -> ChatTemplate: ...

    @abstractmethod
    def encode(self, prompt: str) -> list[int]: ...

    def switch(self, thinking: bool) -> bool | None:
        """Without a switch, an engine gives the template's default."""
        return thinking if "thinking" in self.subject.driver.info.takes else None

    def ask(self, request: Request, route: Route, label: str, probe: Probe = _NO_PROBE) -> Exchange:
        """Checks share the answer to a request."""
        request = request.replace(mode=route, script=self.script)
        if (key := request.fingerprint()) not in self._asked:
            on_route = f" on the {route_name(route)} route" if route else ""
            self._asked[key] = self.subject.driver.ask(request, label + on_route, probe)
        return self._asked[key]


@dataclass
class Speaker(Prompted):
    folder: Callable[[], Path]  # called when the twin is first needed, which may download
    cases: Mapping[str, "Case"]
    _found: dict[tuple[Route, str], Finding] = field(default_factory=dict, init=False)

    def outcome(self, route: Route, name: str) -> Finding:
        """Each case is tried once, and only when some check needs it."""
        if (route, name) not in self._found:
            find = partial(writable, partial(self.cases[name].find, self, route))
            self._found[route, name] = if_offered(find, self.subject)
        return self._found[route, name]

    def cause(self, route: Route, name: str) -> tuple[Route, str]:
        """The simplest case that fails with this one."""
        simpler = [(route, other) for other in self.cases[name].builds_on]
        for on, other in [(None, name), *simpler] if route else simpler:
            if (self.cases[other].every_route or not on) and self.outcome(on, other).failed:
                return self.cause(on, other)
        return route, name

    @cached_property
    def twin(self) -> Dictated:
        return Dictated(self.folder())

    @property
    def template(self) -> ChatTemplate:
        return self.twin.template

    def encode(self, prompt: str) -> list[int]:
        return self.twin.encode(prompt)

    def write(self, turn: Turn) -> Said:
        """With the thinking switch set so that the model could say it."""
        ways = [(turn, True), (replace(turn, reasoning=turn.reasoning or THOUGHT), True)]
        for way, thinking in ways[:1] if turn.reasoning else [(turn, False), *ways]:
            try:
                written = self.template.written(way.message, way.tools, thinking)
            except UnwritableError as error:
                refusal = error
                continue
            self._check_whole(way, written.text)
            return Said(way, thinking, written)
        raise refusal

    def request(self, said: Said, ids: list[int], cue: str = "", **fields: Any) -> Request:
        asked = prompt(QUESTION + (cue or self.twin.cue(ids)), max_tokens=len(ids) + _SPARE_TOKENS)
        thinking = self.switch(said.thinking)
        return asked.replace(**{"tools": said.turn.tools, "thinking": thinking} | fields)

    def answers(self, request: Request, route: Route) -> Iterator[Exchange]:
        yield self.ask(request, route, "the whole answer")
        if self.subject.offers("stream"):
            yield self.ask(request.replace(stream=True), route, "the stream")

    def reading(self, said: Said, answer: Exchange) -> Message:
        """The turn that was said, or the answer's own if the template writes the two alike.

        Such a template cannot tell "1" from 1, say. The schema still can, but it cannot bring back
        a value that the template left out.
        """
        from jsonschema import Draft202012Validator as Validator

        meant, got = said.turn.message, answer.generation
        if not got or [c.name for c in got.tool_calls] != [c.name for c in meant.tool_calls]:
            return meant
        if any(one in got.text and one not in said.turn.text for one in self.template.tokens):
            return meant  # markup that leaks into the text is written alike too
        pairs = list(zip(got.tool_calls, meant.tool_calls, strict=True))
        read = meant.replace(
            parts=[got.text.strip()] if got.text.strip() else [],
            reasoning=(got.reasoning or "").strip() or None,
            tool_calls=[call.replace(id=ours.id) for call, ours in pairs],
        )
        with suppress(UnwritableError, ValueError):
            fits = all(
                error.validator == "required"
                for call, ours in zip(got.tool_calls, said.turn.calls, strict=True)
                for error in Validator(ours.tool.parameters or {}).iter_errors(
                    json.loads(call.arguments)
                )
            )
            written = self.template.written(read, said.turn.tools, said.thinking)
            return read if fits and written == said.written else meant
        return meant

    def markers(self, turn: Turn) -> list[str]:
        """The added tokens with which the template writes this turn. Special ones are no text."""
        tokens = self.template.tokens
        found = re.findall(any_of([*tokens]), self.write(turn).written.text)
        return [token for token in found if not tokens[token]]

    def _check_whole(self, turn: Turn, text: str) -> None:
        """Templates leave out what their model never writes."""
        for part, what in ((turn.reasoning, "reasoning"), (turn.text, "text")):
            if part not in text:
                raise UnwritableError(f"The template leaves out this turn's {what}")
        names = [call.name for call in turn.calls]
        if any(text.count(name) < names.count(name) for name in names):
            raise UnwritableError("The template leaves out a call")
        for argument in (one for call in turn.calls for one in call.arguments):
            value = argument.value
            is_awkward = isinstance(value, str) and value != VALUE and value in text
            if is_awkward and self.closer in str(value):
                raise UnwritableError(f"The template cannot write {self.closer} in a string")

    @cached_property
    def closer(self) -> str:
        """What ends a string argument."""
        after = self.write(Turn((Call(),))).written.text.partition(VALUE)[2]
        found = re.search(rf"{any_of([*self.template.tokens])}|<[^<>]+>|\S", after)
        return found[0] if found else "\n"


class Case(NamedTuple):
    find: Callable[[Speaker, Route], Finding]
    builds_on: tuple[str, ...] = ()  # simpler cases, whose failure would explain this one's
    every_route: bool = False


def writable(find: Callable[[], Finding]) -> Finding:
    try:
        return find()
    except UnwritableError as error:
        return skipped(str(error), "unsupported")
