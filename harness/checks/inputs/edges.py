"""What holds for any value at all: it gets an answer or a refusal, and it does no harm."""

from collections.abc import Sequence

from harness.checks.common.consistency import consistent, run_history
from harness.checks.modes.compare import answered
from harness.checks.scenario import Finding, Subject, judged, skipped
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.judge.claims.contract import Answers


def harmless(subject: Subject, history: Sequence[Exchange], passed: str) -> Finding:
    """The last exchange is a usual request, and those before it have the values."""
    for index, exchange in enumerate(history):
        if (failure := exchange.failure) and failure.kind == "unsupported":
            return skipped(failure.message, "unsupported")
        if failure and failure.kind not in ("refused", "unreachable"):  # 503 is a refusal too
            # The smallest reproduction is the one request, if that fails without the others.
            alone = subject.driver.first_answer(exchange.request, exchange.label)
            if alone.failure and alone.failure.kind == failure.kind:
                return judged(subject, "", Answers(alone))
            return judged(subject, "", Answers(exchange), context=history[: index + 1])
    return consistent(subject, history, passed, unjudged=range(len(history) - 1))


def sent(subject: Subject, usual: Request, requests: dict[str, Request]) -> list[Exchange]:
    """To one new process, and then the usual one."""
    answered(subject.driver.first_answer(usual))
    return run_history(subject, [*requests.values(), usual], [*requests, "a usual one after them"])
