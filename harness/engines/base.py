"""The interface of a running engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from harness.core.engine import EngineInfo, RequestError
from harness.core.engine import StartError as StartError
from harness.core.engine import StartRefusedError as StartRefusedError
from harness.core.engine import UnsupportedModelError as UnsupportedModelError
from harness.core.generation import Failure, Generation, Probe
from harness.core.request import Request
from harness.environments.environments import Environment

Outcome = Generation | Failure

# Short enough that even a twin is still answering when its neighbour arrives.
STAGGER_SECONDS = 0.01


class Engine(ABC):
    """One process or server with its model loaded. Each kind has a `start(setup)` function."""

    info: EngineInfo

    @abstractmethod
    def generate(self, request: Request, probe: Probe) -> Generation:
        """Answer within the time limit, or raise `RequestError`."""

    @abstractmethod
    def close(self) -> None:
        """End whatever was started for this engine."""

    def recorded(self, found: Environment) -> "Engine":
        """This engine, with its environment's versions and notes added to its own."""
        self.info = self.info.replace(
            versions=self.info.versions | found.versions, notes=self.info.notes + found.notes
        )
        return self

    def alive(self) -> bool:
        return True

    def memory(self) -> int | None:
        """Resident bytes, where the process is ours to look at."""
        return None

    def attempt(self, request: Request, probe: Probe) -> Outcome:
        try:
            return self.generate(request, probe)
        except RequestError as error:
            return error.failure

    def overlap(self, requests: Sequence[Request]) -> list[Outcome]:
        with ThreadPoolExecutor(len(requests)) as pool:
            pending = []
            for request in requests:
                pending.append(pool.submit(self.attempt, request, Probe()))
                time.sleep(STAGGER_SECONDS)
            return [future.result() for future in pending]

    def sweep(self, requests: Sequence[Request]) -> list[Outcome]:
        return [self.attempt(request, Probe()) for request in requests]
