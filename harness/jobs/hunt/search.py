"""Hunting for a history that changes an answer, and shrinking it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.generating import OutOfBudget, shrunk_example
from harness.checks.common.requests import image_request
from harness.checks.scenario import Finding, Scenario, Subject, unanswered
from harness.core.check import Evidence
from harness.core.generation import Exchange
from harness.core.text import first_line
from harness.jobs.hunt.histories import Move, histories

Moves = tuple[Move, ...]


@dataclass(frozen=True)
class Budget:
    seconds: float  # to find a fault, and as many again to shrink it
    histories: int | None = None


def hunt_scenario(budget: Budget, say: Callable[[str], None] = lambda _: None) -> Scenario:
    return Scenario("hunt", lambda subject: iter([("history", _Hunt(subject, budget, say).run)]))


class _Hunt:
    def __init__(self, subject: Subject, budget: Budget, say: Callable[[str], None]) -> None:
        self._subject, self._budget, self._say = subject, budget, say
        self._deadline = 0.0
        self._clean: list[Moves] = []
        self._failing: dict[Moves, list[Exchange]] = {}  # each ends with its wrong answer
        self._first: Finding | None = None
        self._compared = 0
        self._answers: set[str] = set()
        self._unanswerable: dict[str, None] = {}

    def run(self) -> Finding:
        driver = self._subject.driver
        plain = driver.first_answer(image_request(self._subject, "A"), "a first call (image A)")
        if plain.failure:
            return unanswered(self._subject, [plain])
        self._deadline = time.monotonic() + self._budget.seconds
        strategy = histories(streams="stream" in driver.info.features)
        found = shrunk_example(strategy, self._fails, self._subject.seed)
        return self._conclude(shrunk=found is not None)

    def _fails(self, moves: Moves) -> bool:
        # A prefix of a clean history is clean, and a history with a failing prefix fails.
        if any(moves[:length] in self._failing for length in range(1, len(moves) + 1)):
            return True
        if len(moves) < 2 or any(clean[: len(moves)] == moves for clean in self._clean):
            return False
        enough = not self._first and len(self._clean) == self._budget.histories
        if enough or (time.monotonic() > self._deadline and (self._clean or self._first)):
            raise OutOfBudget
        requests = [move.request(self._subject) for move in moves]
        details = [move.detail(request) for move, request in zip(moves, requests, strict=True)]
        history = run_history(self._subject, requests, details)
        for index, exchange in enumerate(history):
            # Confirming a failure costs several processes, so only the shrunk result gets it.
            if self._differs(moves[index], exchange) and (
                self._first or self._begin_shrinking(history[: index + 1])
            ):
                self._failing[moves[: index + 1]] = history[: index + 1]
                return True
        self._clean.append(moves)
        return False

    def _differs(self, move: Move, exchange: Exchange) -> bool:
        if not move.judged:
            return False
        fresh = self._subject.driver.first_answer(exchange.request, "a fresh process")
        if fresh.failure:
            self._unanswerable[first_line(fresh.failure.message, 200)] = None
            return False
        self._compared += 1
        self._answers.add(fresh.said)
        return exchange.failure is not None or exchange.said != fresh.said

    def _confirm(self, history: list[Exchange]) -> Finding:
        return consistent(self._subject, history, "", unjudged=range(len(history) - 1))

    def _begin_shrinking(self, history: list[Exchange]) -> bool:
        finding = self._confirm(history)
        if finding.status == "pass":
            return False
        self._first = finding
        if finding.status != "fail":
            raise OutOfBudget
        self._say(f"History {len(self._clean) + 1} fails at request {len(history)}. Shrinking it.")
        self._deadline = time.monotonic() + self._budget.seconds
        return True

    def _conclude(self, *, shrunk: bool) -> Finding:
        facts = {"Seed": str(self._subject.seed)}
        if self._unanswerable:
            facts["Not compared, as a fresh process fails too"] = "\n".join(self._unanswerable)
        if self._first is None:
            return self._nothing_found(facts)
        finding = self._first
        # Of two that are equally short, the later is the simpler.
        latest_first = list(reversed(self._failing))
        for moves in sorted(latest_first, key=len):
            if (confirmed := self._confirm(self._failing[moves])).status == "fail":
                finding, found = confirmed, len(next(iter(self._failing)))
                ending = "" if shrunk else ", which ran out of time"
                facts["Requests"] = f"{found} when found, {len(moves)} after shrinking{ending}"
                break
        return finding.showing(facts)

    def _nothing_found(self, facts: dict[str, str]) -> Finding:
        evidence = Evidence(facts=facts)
        if len(self._answers) < 2:
            reason = "No two requests got different answers, so a mix-up could not be seen"
            return Finding(
                "error",
                f"{reason}; raise --budget or try another model",
                evidence,
                code="inconclusive",
            )
        tried = f"{len(self._clean)} {'history' if len(self._clean) == 1 else 'histories'}"
        reason = f"All {self._compared} answers in {tried} equal fresh ones"
        return Finding("pass", reason, evidence)
