"""The toy engine as a plug-in, with ways to go wrong that only a real process has."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from harness.core.engine import EngineInfo, RequestError, unsupported
from harness.core.errors import UsageError
from harness.core.generation import Failure
from harness.engines.workers.plugin import Plugin
from tests.broken_modes import BROKEN
from tests.toy import Toy


class ToyPlugin(Plugin):
    def __init__(self, setup):
        super().__init__(setup)
        self.toy = Toy()
        self.info = EngineInfo(
            features=("stream",), versions={"toy": os.environ.get("TOY_VERSION", "1")}
        )
        if setup.options.keys() - {"second_call", "pids", "delay", "start", "starts"}:
            raise UsageError("The toy has no such option.")
        if starts := setup.options.get("starts"):
            with Path(starts).open("a") as file:
                print("started", file=file)
        if setup.options.get("start") == "unsupported":
            raise unsupported("The toy does not have this architecture.")
        if setup.options.get("start") == "crash":
            import a_missing_module  # noqa: F401

    def generate(self, request, probe):
        options = self.setup.options
        if pids := options.get("pids"):
            helper = subprocess.Popen(["sleep", "600"])
            with Path(pids).open("a") as file:
                print(os.getpid(), helper.pid, file=file)
        if self.toy.calls and (trouble := options.get("second_call")):
            print("last words before the trouble")
            if trouble == "segfault":
                ctypes.string_at(0)
            if trouble == "hang":
                time.sleep(600)
            raise ValueError("shapes differ")
        time.sleep(options.get("delay", 0))
        try:
            limit = min(request.sampling.max_tokens, 64)  # it never ends an answer by itself
            return self.toy.generate(request.sampled(max_tokens=limit), probe)
        except RequestError as error:
            raise UsageError(str(error)) from None


class BrokenPlugin(Plugin):
    """The engine that the check named in the file `broken` must fail, or else the healthy toy."""

    def __init__(self, setup):
        super().__init__(setup)
        named = "" if setup.role == "reference" else Path("broken").read_text()
        self.toy = BROKEN.get(named, [Toy])[0](setup)
        self.info, self.ballast = self.toy.info, b""

    def generate(self, request, probe):
        [outcome] = self.translated([self.toy.attempt(request, probe)])
        self.ballast = b"x" * (self.toy.memory() - Toy.memory(self.toy))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def overlap(self, requests):
        return self.translated(self.toy.overlap(requests))

    def translated(self, outcomes):
        errors = {"refused": UsageError, "crashed": RuntimeError}
        return [errors[o.kind](o.message) if isinstance(o, Failure) else o for o in outcomes]
