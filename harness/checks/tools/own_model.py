"""What needs no script, on the model that the engine was given."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

from harness.checkpoints.templates import read_encoder, read_template
from harness.checkpoints.templates.template import ChatTemplate, UnwritableError
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask, answer_length
from harness.checks.scenario import Finding, Planned, Subject, if_offered, judged, skipped
from harness.checks.tools import inward
from harness.checks.tools.speaker import Prompted, writable
from harness.checks.tools.turns import Call
from harness.core.download import download_settings
from harness.core.errors import HarnessError
from harness.core.request import prompt
from harness.core.text import first_line
from harness.judge.claims.contract import SameFinishReason
from harness.judge.claims.tools import SameCalls

_ROOM = 96  # tokens, for a call


class _Model(Prompted):
    @cached_property
    def _folder(self) -> Path:
        card = self.subject.card
        if not card.weights:
            raise UnwritableError("The model's template is unknown. Set `weights` in its card")
        if Path(card.weights).is_dir():
            return Path(card.weights)
        return download_settings(card.weights, revision=card.revision)

    @cached_property
    def template(self) -> ChatTemplate:
        try:
            template = read_template(self._folder)
        except HarnessError as error:
            raise UnwritableError(first_line(error)) from error
        if "tools" not in template.source:
            raise UnwritableError("The model's template takes no tools")
        return template

    @cached_property
    def _encoder(self) -> Callable[[str], list[int]]:
        return read_encoder(self._folder, self.subject.card.trust_remote_code)

    def encode(self, prompt: str) -> list[int]:
        return self._encoder(prompt)


def plan(subject: Subject) -> Iterator[Planned]:
    if subject.card.twin:
        return
    model = _Model(subject, None)
    for name, check in inward.CHECKS.items():
        find = partial(writable, partial(check, model, None))
        yield f"model/{name}", partial(if_offered, find, subject)
    find = partial(isolated, subject, partial(_stream, subject))
    yield "model/stream", partial(if_offered, find, subject)


def _stream(subject: Subject, ask: Ask) -> Finding:
    question = 'Call the tool "look" for the word "red door".'
    request = prompt(question, max_tokens=answer_length(subject) + _ROOM)
    request = request.replace(tools=[Call().tool])
    whole, again = (ask(request, label) for label in ("the whole answer", "the answer again"))
    if whole.said != again.said:
        return skipped("The engine answers one request in two ways, so no stream can be compared")
    stream = ask(request.replace(stream=True), "the stream")
    if not (whole.answer.tool_calls or stream.answer.tool_calls):
        return skipped("The model calls no tool when it is asked to", "unsupported")
    claims = SameCalls(stream, whole), SameFinishReason(stream, whole)
    return judged(subject, "The stream has the whole answer's calls", *claims)
