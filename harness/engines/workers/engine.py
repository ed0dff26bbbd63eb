"""The harness's side of the worker protocol."""

from collections.abc import Sequence

from harness.core.engine import (
    EngineInfo,
    LoadCrashedError,
    Setup,
    StartError,
    StartRefusedError,
    UnsupportedModelError,
)
from harness.core.generation import Probe
from harness.core.plain import Json
from harness.core.request import Request
from harness.engines.base import AnswerOrFailure, PlainEngine, plain, plain_probe
from harness.engines.process import Launch, Process
from harness.engines.spec import WorkerRecipe
from harness.engines.workers.protocol import decode, encode

_START_ERRORS = {
    "crashed": LoadCrashedError,
    "refused": StartRefusedError,
    "unsupported": UnsupportedModelError,
}


def start_worker(setup: Setup, recipe: WorkerRecipe) -> "WorkerEngine":
    try:
        return WorkerEngine(setup, recipe)
    except StartError as error:
        if another := recipe.retry(error):
            return WorkerEngine(setup, another)
        raise


class WorkerEngine(PlainEngine):
    def __init__(self, setup: Setup, recipe: WorkerRecipe) -> None:
        found, self._time_limit = recipe.environment, setup.time_limit
        self._with_defaults = not recipe.is_plugin
        self._process = Process(Launch((), recipe.worker, found), setup.time_limit)
        self._lines = self._process.channel.makefile("rb")
        try:
            files = {name: str(path) for name, path in recipe.files.items()}
            reply = self._call({"op": "start", "setup": recipe.settings | files})
            if failure := reply.get("failure"):
                is_missing = failure["message"].startswith(("ImportError", "ModuleNotFoundError"))
                raise _START_ERRORS.get("" if is_missing else failure["kind"], StartError)(
                    f"{setup.engine} could not load {setup.card.name}: {failure['message']}",
                    failure["log"],
                )
            self.info = EngineInfo.model_validate(reply["info"])
            self.record(found)
        except BaseException:
            self.close()
            raise

    def reply(self, request: Request, probe: Probe) -> Json:
        asked = plain(request, with_defaults=self._with_defaults)
        return self._call({"op": "generate", "request": asked, "probe": plain_probe(probe)})

    def overlap(self, requests: Sequence[Request]) -> list[AnswerOrFailure]:
        return self._many("overlap", requests)

    def sweep(self, requests: Sequence[Request]) -> list[AnswerOrFailure]:
        if "sweep" not in self.info.features or self.unknown_field(requests):
            return super().sweep(requests)
        return self._many("sweep", requests)

    def alive(self) -> bool:
        return self._process.exit_status() is None

    def memory(self) -> int | None:
        return self._process.memory()

    def log(self) -> str:
        return self._process.log_tail()

    def close(self) -> None:
        self._lines.close()
        self._process.close()

    def _many(self, op: str, requests: Sequence[Request]) -> list[AnswerOrFailure]:
        if unknown := self.unknown_field(requests):
            return [unknown] * len(requests)
        asked = [plain(request, with_defaults=self._with_defaults) for request in requests]
        reply = self._call({"op": op, "requests": asked}, len(requests))
        return [self.outcome(one) for one in reply.get("replies", [reply] * len(requests))]

    def _call(self, message: Json, requests: int = 1) -> Json:
        reply = self._exchange(message, self._time_limit * requests)
        for one in reply.get("replies", [reply]):
            if failure := one.get("failure"):
                failure["message"] = failure["message"].encode(errors="replace").decode()
                failure["log"] = self._process.log_tail()
        return reply

    def _exchange(self, message: Json, limit: float) -> Json:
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
