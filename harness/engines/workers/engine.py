"""The harness's side of the worker protocol."""

from collections.abc import Sequence

from pydantic import ValidationError

from harness.core.engine import EngineInfo, RequestError, Setup, UnsupportedModelError
from harness.core.errors import describe_invalid
from harness.core.generation import Failure, Generation, Probe, Trace
from harness.core.request import Image, Request
from harness.engines.base import Engine, Outcome, StartError, StartRefusedError
from harness.engines.process import Launch, Process
from harness.engines.workers.protocol import Json, decode, encode


class WorkerEngine(Engine):
    """An engine in a worker process. `extras` reach the worker beside the setup's own fields."""

    def __init__(self, setup: Setup, launch: Launch, extras: Json | None = None) -> None:
        self._time_limit = setup.time_limit
        self._process = Process(launch, setup.time_limit)
        self._lines = self._process.channel.makefile("rb")
        try:
            reply = self._call({"op": "start", "setup": setup.model_dump() | (extras or {})})
            if "failure" in reply:
                failure = self._failure(reply["failure"])
                errors = {"refused": StartRefusedError, "unsupported": UnsupportedModelError}
                raise errors.get(failure.kind, StartError)(
                    f"{setup.engine} could not load {setup.card.name}: {failure.message}",
                    failure.log,
                )
            self.info = EngineInfo.model_validate(reply["info"])
        except BaseException:
            self.close()
            raise

    def generate(self, request: Request, probe: Probe) -> Generation:
        asked = {**vars(probe), "inject": vars(probe.inject)}
        outcome = self._outcome(
            self._call({"op": "generate", "request": _dump(request), "probe": asked})
        )
        if isinstance(outcome, Failure):
            raise RequestError(outcome)
        return outcome

    def overlap(self, requests: Sequence[Request]) -> list[Outcome]:
        return self._many("overlap", requests)

    def sweep(self, requests: Sequence[Request]) -> list[Outcome]:
        if "sweep" not in self.info.features:
            return super().sweep(requests)
        return self._many("sweep", requests)

    def alive(self) -> bool:
        return self._process.exit_status() is None

    def memory(self) -> int | None:
        return self._process.memory()

    def close(self) -> None:
        self._lines.close()
        self._process.close()

    def _many(self, op: str, requests: Sequence[Request]) -> list[Outcome]:
        message = {"op": op, "requests": [_dump(request) for request in requests]}
        reply = self._call(message, len(requests))
        return [self._outcome(one) for one in reply.get("replies", [reply] * len(requests))]

    def _call(self, message: Json, requests: int = 1) -> Json:
        limit = self._time_limit * requests
        self._process.channel.settimeout(limit)
        try:
            self._process.channel.sendall(encode(message))
            line = self._lines.readline()
        except TimeoutError:
            self._process.kill()
            return {"failure": {"kind": "hung", "message": f"no answer within {limit:g} s"}}
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            ending = f"the process {self._process.ending()}"
            self._process.kill()
            return {"failure": {"kind": "crashed", "message": ending, "fatal": True}}
        return decode(line)

    def _outcome(self, reply: Json) -> Outcome:
        if "failure" in reply:
            return self._failure(reply["failure"])
        fields = reply["generation"]
        try:
            return Generation.model_validate({**fields, "trace": Trace(**fields.get("trace", {}))})
        except ValidationError as error:
            return self._failure({"kind": "malformed", "message": describe_invalid(error)})

    def _failure(self, fields: Json) -> Failure:
        message = fields["message"].encode(errors="replace").decode()
        log, fatal = self._process.log_tail(), fields.get("fatal", False)
        return Failure(kind=fields["kind"], message=message, log=log, fatal=fatal)


def _dump(request: Request) -> Json:
    dumped = request.model_dump()
    for message, fields in zip(request.messages, dumped["messages"], strict=True):
        for part, part_fields in zip(message.parts, fields["parts"], strict=True):
            if isinstance(part, Image):
                part_fields["data"] = part.read()
    return dumped
