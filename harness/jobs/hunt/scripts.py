"""Hunting for a text that an engine does not pass on as the model said it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from hypothesis import strategies as st

from harness.checks import scripts
from harness.checks.common.consistency import isolated
from harness.checks.common.generating import OutOfBudget, shrunk_example
from harness.checks.scenario import Finding, Scenario, Subject
from harness.core.script import PROMPT_ENDINGS, Script, spelled
from harness.jobs.hunt.search import Budget

_FRAGMENTS = (
    *'ab .\n\t\r<>|/\\"é雨🙂\u2028',
    "  ",
    "\n\n",
    "data: ",
    "[DONE]",
    "<|im",
    "</",
    "&lt;",
)


@dataclass(frozen=True)
class Trial:
    script: Script
    limit: int  # max_tokens
    stop: tuple[str, ...]


@st.composite
def trials(draw: st.DrawFn) -> Trial:
    """Any text between two words, cut into tokens at any bytes."""
    text = "".join(["x", *draw(st.lists(st.sampled_from(_FRAGMENTS), max_size=10)), "z"])
    data, pieces = text.encode(), list[str]()
    while data:
        size = draw(st.integers(1, 5))
        taken = {*map(spelled, pieces), *PROMPT_ENDINGS}
        while data[:size] in taken and size < len(data):
            size += 1
        pieces.append(_written(data[:size]))
        data = data[size:]
    start = draw(st.integers(1, len(text) - 1))
    passage = text[start : start + draw(st.integers(1, 4))]
    stop = draw(st.sampled_from([(), (passage,), (f"{passage}?",)]))
    return Trial(Script(pieces=pieces), len(pieces) + 1 - draw(st.integers(0, len(pieces))), stop)


def _written(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return "".join(f"<0x{byte:02X}>" for byte in data)


def script_scenario(budget: Budget, say: Callable[[str], None] = lambda _: None) -> Scenario:
    return Scenario("hunt", lambda subject: iter([("script", lambda: _hunt(subject, budget, say))]))


def _hunt(subject: Subject, budget: Budget, say: Callable[[str], None]) -> Finding:
    scripts.need_scripts(subject)
    deadline = time.monotonic() + budget.seconds
    found: dict[Trial, Finding] = {}
    failures: list[Finding] = []

    def fails(trial: Trial) -> bool:
        nonlocal deadline
        if trial not in found:
            enough = not failures and len(found) == budget.histories
            if enough or (found and time.monotonic() > deadline):
                raise OutOfBudget
            stop = trial.stop if "stop" in subject.driver.info.sampling else ()
            found[trial] = isolated(
                subject, lambda ask: scripts.stopped(trial.script, stop, subject, ask, trial.limit)
            )
            if found[trial].failed:
                if not failures:
                    say(f"Script {len(found)} fails. Shrinking it.")
                    deadline = time.monotonic() + budget.seconds
                failures.append(found[trial])
        return found[trial].failed

    shrunk_example(trials(), fails, subject.seed)
    passed = sum(finding.passed for finding in found.values())
    if not (failures or passed):
        return next(iter(found.values()))
    result = (
        failures[-1] if failures else Finding("pass", f"All {passed} scripts arrive as they are")
    )
    return result.showing({"Seed": str(subject.seed)})
