"""After any history, an answer equals that of a fresh process."""

from collections.abc import Callable, Sequence

from harness.cases.codes import code_of
from harness.core.check import Claim, Evidence
from harness.core.generation import Exchange, Probe
from harness.core.request import Request
from harness.core.text import quoted
from harness.engines.driver import History
from harness.scenarios.inputs import SIZES, describe, numbered
from harness.scenarios.margins import margin_between
from harness.scenarios.scenario import Finding, Subject, attempt, held, sentence, unanswered

Ask = Callable[[Request, str], Exchange]

WEAKER = (
    "Weaker than usual: the server cannot be restarted, so answers are compared across orders of "
    "requests and not with a fresh process."
)


def run_history(
    subject: Subject, requests: Sequence[Request], details: Sequence[str] = ()
) -> list[Exchange]:
    """Send the requests to one new process, up to the one that fails for its death."""
    with subject.driver.history() as history:
        for index, request in enumerate(requests):
            if not history.can_take(request) and history.exchanges[-1].failure:
                break
            history.ask(request, numbered(index + 1, request, details[index] if details else ""))
        return history.exchanges


def consistent(
    subject: Subject, history: Sequence[Exchange], passed: str, *, unjudged: Sequence[int] = ()
) -> Finding:
    """Hold each exchange of one process, but the `unjudged` and the abandoned, to a fresh one."""
    ties = []
    for index, exchange in enumerate(history):
        if index in unjudged or exchange.request.cancel_after:
            continue
        finding = judge(subject, history, index)
        if finding and finding.status != "pass":
            return finding
        if finding:
            ties.append(finding.reason)
    facts = {"Ties": " ".join(ties)} if ties else {}
    return Finding(
        "pass", passed, Evidence(exchanges=tuple(history), facts=facts | _strength(subject))
    )


def judge(subject: Subject, history: Sequence[Exchange], index: int) -> Finding | None:
    """None if exchange `index` equals a fresh answer, and a passing finding for a tie."""
    exchange = history[index]
    # What overlaps a request can affect it even if it was sent later.
    context = history if exchange.overlapped else history[: index + 1]
    fresh = subject.driver.fresh(
        exchange.request, f"a fresh process ({describe(exchange.request)})"
    )
    if fresh.failure:
        return unanswered(
            subject, [fresh.replace(label=f"a first call ({describe(fresh.request)})")]
        )
    if exchange.failure:
        return _lost(subject, context, index)
    if exchange.text == fresh.text:
        return None
    if varied := _self_variation(subject, history, index, fresh):
        return varied

    facts = _strength(subject)
    margin = margin_between(subject, fresh, exchange.text)
    if margin and margin.is_tie:
        return held(f"{sentence(exchange.label)} parts from the fresh answer at {margin}.")
    if margin:
        facts["Where they part"] = str(margin)
    source = _source(subject, history, index, fresh)
    if source:
        reason = f"{exchange.label} was answered with {source}'s text"
    else:
        usual = "a fresh process says" if subject.driver.info.restartable else "another order gave"
        reason = f"{exchange.label} said {quoted(exchange.text)} where {usual} {quoted(fresh.text)}"
    if cached := exchange.answer.cached_tokens:
        reason += f"; {cached} of its prompt tokens came from a cache"
    evidence = Evidence(
        exchanges=(fresh, *context),
        focus=index + 1,
        claims=(Claim(kind="same_text", of=index + 1, other=0),),
        expected=fresh.text,
        actual=exchange.text,
        facts=facts,
    )
    return _with_state(subject, context, Finding("fail", sentence(reason), evidence))


def isolated(subject: Subject, find: Callable[[Ask], Finding]) -> Finding:
    """Make a check that is not about state, cheaply, and without taking a leak for its fault.

    The check first runs in a process that stays loaded. If it does not hold there, it runs again
    with a new process for each request. Should that hold, what went wrong at first is judged as
    state, so the second run never hides the first.
    """
    driver = subject.driver
    asked: list[Exchange] = []
    earlier: dict[History, int] = {}  # each process used, and how many requests it had had

    def ask_loaded(request: Request, label: str) -> Exchange:
        shared = driver.shared(request)
        earlier.setdefault(shared, len(shared.exchanges))
        asked.append(shared.ask(request, label))
        return asked[-1]

    first = attempt(subject, lambda: find(ask_loaded))
    if first.status != "fail":
        return first
    driver.close()
    if not driver.info.restartable:
        return _steady(subject, first, asked)
    again = attempt(subject, lambda: find(driver.control))
    if again.status == "fail":
        return _steady(subject, again, again.evidence.exchanges)
    for history, count in earlier.items():
        leak = consistent(subject, history.exchanges, "", unjudged=range(count))
        if leak.status in ("fail", "error"):
            return leak
    return again


def _steady(subject: Subject, failure: Finding, exchanges: Sequence[Exchange]) -> Finding:
    """`failure`, unless it rests on equal texts from an engine that varies by itself."""
    if any(claim.kind in ("same_text", "text") for claim in failure.evidence.claims):
        for exchange in exchanges:
            if exchange.generation and not exchange.request.sampling.temperature:
                controls = [subject.driver.control(exchange.request, "a control") for _ in range(2)]
                if varied := _varies([exchange, *controls]):
                    return varied
    return failure


def _self_variation(
    subject: Subject, history: Sequence[Exchange], index: int, fresh: Exchange
) -> Finding | None:
    request = fresh.request
    count = 4 if subject.in_depth else 2
    if subject.driver.info.restartable:
        controls = [subject.driver.control(request, "another fresh process") for _ in range(count)]
        return _varies([fresh, *controls])
    # The nearest thing to equal state is the same run-up, played again.
    run_up = [exchange.request for exchange in history[max(index - 2, 0) : index + 1]]
    return _varies([run_history(subject, run_up)[-1] for _ in range(count + 1)])


def _varies(controls: Sequence[Exchange]) -> Finding | None:
    texts = list(dict.fromkeys(control.text for control in controls))
    if len(texts) == 1:
        return None
    return Finding(
        "error",
        f"The engine varies by itself: {len(controls)} equal requests from equal state got "
        f"{len(texts)} different answers, so its answers cannot be compared",
        Evidence(exchanges=tuple(controls), expected=texts[0], actual=texts[1]),
    )


def _lost(subject: Subject, context: Sequence[Exchange], index: int) -> Finding:
    """The finding for a request that a fresh process answers and this one did not."""
    finding = unanswered(subject, context[: index + 1])
    failure = context[index].failure
    assert failure
    if failure.kind == "unreachable" or (failure.kind == "refused" and context[index].overlapped):
        return finding
    reason = finding.reason.rstrip(".") + ", though a fresh process answers it"
    evidence = finding.evidence.replace(exchanges=tuple(context), focus=index)
    return _with_state(subject, context, Finding("fail", reason, evidence))


def _source(
    subject: Subject, history: Sequence[Exchange], index: int, fresh: Exchange
) -> str | None:
    """The other image whose answer, or whose code, is in this answer."""
    exchange = history[index]
    own = {image.digest for image in exchange.request.images}
    others = history if exchange.overlapped else history[:index]
    for other in reversed(others):
        images = other.request.images
        if len(images) != 1 or images[0].digest in own:
            continue
        name = describe(other.request)
        # Its own request, or this one with its image.
        suspects = [other.request, *([_with_image(exchange, other)] if len(own) == 1 else [])]
        if any(_fresh_text(subject, suspect) == exchange.text for suspect in suspects):
            return name
        if images[0].label in SIZES:
            code = code_of(images[0].label, subject.seed).casefold()
            if code in exchange.text.casefold() and code not in fresh.text.casefold():
                return name
    return None


def _with_image(exchange: Exchange, other: Exchange) -> Request:
    [image] = other.request.images
    messages = [
        message.replace(parts=[p if isinstance(p, str) else image for p in message.parts])
        for message in exchange.request.messages
    ]
    return exchange.request.replace(messages=messages)


def _fresh_text(subject: Subject, request: Request) -> str | None:
    generation = subject.driver.fresh(request, "a fresh process").generation
    return generation.text if generation else None


def _with_state(subject: Subject, context: Sequence[Exchange], finding: Finding) -> Finding:
    """Add the model attributes that change when the history is played again under watch."""
    if "watch_state" not in subject.driver.info.features or context[-1].overlapped:
        return finding
    changes: dict[str, None] = {}
    with subject.driver.history() as history:
        for exchange in context:
            if exchange.generation and history.can_take(exchange.request):
                watched = history.ask(exchange.request, "watching state", Probe(watch_state=True))
                changes |= dict.fromkeys(watched.answer.state_changes if watched.generation else ())
    if not changes:
        return finding
    facts = {"Changed by a call": "\n".join(changes), **finding.evidence.facts}
    reason = f"{finding.reason}; a call changed the model's {next(iter(changes))}"
    return Finding(finding.status, reason, finding.evidence.replace(facts=facts))


def _strength(subject: Subject) -> dict[str, str]:
    return {} if subject.driver.info.restartable else {"Evidence": WEAKER}
