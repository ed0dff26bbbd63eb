"""The interface of a running engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, assert_never, cast

from pydantic import ValidationError

from harness.core.engine import EngineInfo, RequestError
from harness.core.errors import describe_invalid
from harness.core.generation import Failure, Generation, Probe, Trace
from harness.core.plain import Json, PlainImage, PlainPart, PlainProbe, PlainRequest
from harness.core.request import Image, Part, Request
from harness.core.secrets import hidden, hidden_in_answer, hidden_setting
from harness.engines.environments.environments import Environment
from harness.engines.workers.protocol import staggered

AnswerOrFailure = Generation | Failure


class Engine(ABC):
    """One process or server with its model loaded."""

    info: EngineInfo
    failure: Failure | None = None  # the outcome of every request, if it could not start
    lines_folder: Path | None = None  # where its processes leave the lines that they ran

    @abstractmethod
    def generate(self, request: Request, probe: Probe) -> Generation:
        """Answer within the time limit, or raise `RequestError`."""

    @abstractmethod
    def close(self) -> None:
        """End whatever was started for this engine."""

    def alive(self) -> bool:
        return True

    def memory(self) -> int | None:
        """Resident bytes, where the process is ours to look at."""
        return None

    def log(self) -> str:
        """The end of its output."""
        return ""

    def attempt(self, request: Request, probe: Probe) -> AnswerOrFailure:
        try:
            return self.unknown_field([request]) or self.generate(request, probe)
        except RequestError as error:
            return error.failure

    def overlap(self, requests: Sequence[Request]) -> list[AnswerOrFailure]:
        return staggered(lambda request: self.attempt(request, Probe()), requests)

    def sweep(self, requests: Sequence[Request]) -> list[AnswerOrFailure]:
        return [self.attempt(request, Probe()) for request in requests]

    def unknown_field(self, requests: Sequence[Request]) -> Failure | None:
        for request in requests:
            if names := self.info.untaken(request):
                message = f"The engine takes no {' and no '.join(names)}"
                return Failure(kind="unsupported", message=message)
        return None


class Unstarted(Engine):
    """Stands for an engine that did not start in the mode that a request asks for."""

    failure: Failure

    def __init__(
        self, info: EngineInfo, kind: Literal["unsupported", "crashed"], why: str, log: str = ""
    ) -> None:
        self.info, self.failure = info, Failure(kind=kind, message=why, log=log)

    def generate(self, request: Request, probe: Probe) -> Generation:
        raise RequestError(self.failure)

    def alive(self) -> bool:
        return False

    def close(self) -> None:
        """Nothing runs."""


class PlainEngine(Engine):
    """An engine behind a worker or the HTTP client, which speak the protocol's plain data."""

    @abstractmethod
    def reply(self, request: Request, probe: Probe) -> Json: ...

    def generate(self, request: Request, probe: Probe) -> Generation:
        outcome = self.outcome(self.reply(request, probe))
        if isinstance(outcome, Failure):
            raise RequestError(outcome)
        return outcome

    def record(self, found: Environment) -> None:
        """Add the environment's versions and notes to the engine's own."""
        info = self.info
        self.info = info.replace(
            versions=info.versions | found.versions, notes=info.notes + found.notes
        )

    def outcome(self, reply: Json) -> AnswerOrFailure:
        if "failure" in reply:
            failure = Failure.model_validate(reply["failure"])
            return failure.replace(message=hidden(failure.message))
        fields = _without_secrets(reply["generation"])
        try:
            return Generation.model_validate({**fields, "trace": Trace(**fields.get("trace", {}))})
        except ValidationError as error:
            return Failure(kind="malformed", message=describe_invalid(error))


def plain(request: Request, *, with_defaults: bool = True) -> PlainRequest:
    """Only a plug-in's worker, which has the records, can do without the defaults."""

    def part_of(part: Part) -> PlainPart:
        if isinstance(part, Image):
            fields = part.model_dump(exclude_defaults=not with_defaults)
            return cast(PlainImage, fields | {"data": part.read()})
        return part if isinstance(part, str) else assert_never(part)

    settled = {"mode", "script"}  # by how the process was started
    dumped = request.model_dump(mode="json", exclude=settled, exclude_defaults=not with_defaults)
    for message, fields in zip(request.messages, dumped["messages"], strict=True):
        fields["parts"] = [*map(part_of, message.parts)]
    return cast(PlainRequest, dumped)


def plain_probe(probe: Probe) -> PlainProbe:
    return cast(PlainProbe, {**vars(probe), "inject": vars(probe.inject)})


def _without_secrets(generation: Json) -> Json:
    if isinstance(sent := generation.get("sent"), dict):
        generation = generation | {"sent": {name: hidden_setting(v) for name, v in sent.items()}}
    safe: Json = hidden_in_answer(generation)
    if any(safe.get(name) != generation.get(name) for name in ("text", "reasoning", "tool_calls")):
        # Chunks and tokens would spell the secret in pieces.
        chunks = safe.get("chunks") and [safe["text"]]
        safe |= {"chunks": chunks, "steps": None, "token_ids": None}
    return safe
