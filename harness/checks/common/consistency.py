"""After any history, an answer equals that of a fresh process."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from harness.cases.codes import code_of
from harness.checks.common.comparing import judged_same
from harness.checks.common.requests import SIZES, Ask, describe
from harness.checks.scenario import Finding, Subject, attempt, judged, unanswered
from harness.core.generation import Exchange, Probe
from harness.core.request import Request
from harness.engines.driver import History
from harness.judge.claims.contract import Answers
from harness.judge.claims.sameness import SameText

WEAKER = (
    "Weaker than usual: the server cannot be restarted, so answers are compared across orders of "
    "requests and not with a fresh process."
)


def run_history(
    subject: Subject, requests: Sequence[Request], details: Sequence[str] = ()
) -> list[Exchange]:
    """Send the requests to one new process, until one of them kills it."""
    with subject.driver.history() as history:
        for index, request in enumerate(requests):
            if not history.can_take(request) and history.exchanges[-1].failure:
                break
            detail = details[index] if details else ""
            history.ask(request, f"request {index + 1} ({detail or describe(request)})")
        return history.exchanges


def consistent(
    subject: Subject, history: Sequence[Exchange], passed: str, *, unjudged: Collection[int] = ()
) -> Finding:
    """Hold each exchange of one process, but the `unjudged` and the cancelled, to a fresh one."""
    facts = {} if subject.driver.info.restartable else {"Evidence": WEAKER}
    excuses = []
    for index, exchange in enumerate(history):
        if index not in unjudged and not exchange.request.cancel_after:
            finding = _against_fresh(subject, history, index)
            if not finding.passed:
                return finding.showing(facts)
            excuses += [f"{finding.reason}."] if finding.reason else []
    if excuses:
        facts["Ties"] = " ".join(dict.fromkeys(excuses))
    return Finding("pass", passed).showing(facts, exchanges=history)


def together(subject: Subject, orders: Sequence[Sequence[Request]]) -> Finding:
    """Send each order's requests at once, to a new process, and hold each to its answer alone."""
    for order in orders:
        labels = [
            f"request {number} of {len(order)} at once ({describe(request)})"
            for number, request in enumerate(order, 1)
        ]
        with subject.driver.history() as history:
            exchanges = history.overlap(order, labels)
        for exchange in exchanges:  # a cancelled one too, which is not compared
            if exchange.failure and exchange.failure.kind == "unsupported":
                return unanswered(subject, [exchange])
        passed = f"{len(order)} requests at once are each answered as they are alone"
        if not (finding := consistent(subject, exchanges, passed)).passed:
            break
    return finding


def isolated(subject: Subject, find: Callable[[Ask], Finding]) -> Finding:
    """Make a check that is not about state, cheaply, and without taking a leak for its fault.

    The check first runs in a process that stays loaded. If it fails there, it runs again with a
    new process for each request. Should that pass, what went wrong at first is judged as state,
    so the second run never hides the first.
    """
    driver = subject.driver
    earlier: dict[History, int] = {}  # each process used, and how many requests it had had

    def ask_loaded(request: Request, label: str) -> Exchange:
        shared = driver.shared(request)
        earlier.setdefault(shared, len(shared.exchanges))
        return shared.ask(request, label)

    first = attempt(subject, lambda: find(ask_loaded))
    if first.status != "fail" or not driver.info.restartable:
        return first
    driver.close()
    again = attempt(subject, lambda: find(driver.control))
    if again.status != "fail":
        for history, count in earlier.items():
            leak = consistent(subject, history.exchanges, "", unjudged=range(count))
            if leak.status in ("fail", "error"):
                return leak
    return again


def _alone(request: Request) -> Request:
    """A member of a batch is held to the plain call, and not to a batch of one."""
    return request.replace(mode=None) if request.mode == "batch" else request


def _against_fresh(subject: Subject, history: Sequence[Exchange], index: int) -> Finding:
    exchange, what = history[index], describe(history[index].request)
    # What overlaps a request can affect it even if it was sent later.
    context = history if exchange.overlapped else history[: index + 1]
    fresh = subject.driver.first_answer(_alone(exchange.request), f"a fresh process ({what})")
    in_batch = fresh.request.mode != exchange.request.mode
    if fresh.failure:
        return unanswered(subject, [fresh.replace(label=f"a first call ({what})")])
    if exchange.failure:
        # A busy server may turn away a request that overlaps others.
        says = "$detail, though a fresh process answers it"
        claim = Answers(exchange, says=says, may_refuse=exchange.overlapped and not in_batch)
        finding = judged(subject, "", claim, context=context)
    else:
        usual = "a fresh process says" if subject.driver.info.restartable else "another order gave"
        says = f"$of said $got where {usual} $wanted"
        if exchange.said != fresh.said and (source := _source(subject, context, exchange, fresh)):
            says = f"$of was answered with {source}'s text"
        if cached := exchange.answer.cached_tokens:
            says += f"; {cached} of its prompt tokens came from a cache"
        elif (counted := exchange.answer.prompt_tokens) != (cold := fresh.answer.prompt_tokens):
            says += f"; it counts {counted} prompt tokens, and the other {cold}"
        says = f"A batch changes the answer: {says}" if in_batch else says
        equal = SameText(exchange, fresh, says=says, trimmed=in_batch, may_refuse=not in_batch)
        finding = judged_same(subject, equal, context)
    return _with_state(subject, context, fresh, finding) if finding.status == "fail" else finding


def _source(
    subject: Subject, context: Sequence[Exchange], exchange: Exchange, fresh: Exchange
) -> str | None:
    """The other image whose answer, or whose code, is in this answer."""
    own = {image.digest for image in exchange.request.images}
    others = {one.request.fingerprint(): one.request for one in reversed(context)}
    for other in others.values():
        if len(other.images) != 1 or other.images[0].digest in own:
            continue
        [image] = other.images
        # Its own request, or this one with its image.
        suspects = [other, *([exchange.request.with_images([image])] if len(own) == 1 else [])]
        answers = (subject.driver.first_answer(_alone(one), "a fresh process") for one in suspects)
        if any(answer.generation and answer.said == exchange.said for answer in answers):
            return describe(other)
        if image.label in SIZES:
            code = code_of(image.label, subject.seed).casefold()
            if code in exchange.said.casefold() and code not in fresh.said.casefold():
                return describe(other)
    return None


def _with_state(
    subject: Subject, context: Sequence[Exchange], fresh: Exchange, finding: Finding
) -> Finding:
    """Add the model's attributes that calls change. One is the cause if restoring it is a cure."""
    if not subject.offers("watch_state") or context[-1].overlapped:
        return finding

    def watched(restore: tuple[str, ...]) -> list[Exchange]:
        with subject.driver.history() as history:
            for request in (exchange.request for exchange in context):
                if history.can_take(request):
                    history.ask(request, "watching state", Probe(watch_state=True, restore=restore))
            return history.exchanges

    def cures(restore: tuple[str, ...]) -> bool:
        *before, last = watched(restore)
        return len(before) + 1 == len(context) and not last.failure and last.said == fresh.said

    answers = [exchange.answer for exchange in watched(()) if exchange.generation]
    changes = {c.partition(": ")[0]: c for answer in answers for c in answer.state_changes}
    if not changes:
        return finding
    if not cures(tuple(changes)):
        return finding.showing(
            {"Changed by a call, but not the cause": "\n".join(changes.values())}
        )
    cause = next((name for name in changes if len(changes) == 1 or cures((name,))), None)
    blamed = changes[cause] if cause else " and ".join(changes)
    reason = f"{finding.reason}; a call changed the model's {blamed}, and undoing that is a cure"
    return replace(finding, reason=reason).showing(
        {"Changed by a call": "\n".join(changes.values())}
    )
