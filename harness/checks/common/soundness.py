"""A sound answer, as every check asks for it where a real model speaks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.cases.chat_body import DEFAULT_MAX_TOKENS
from harness.cases.images import is_blank
from harness.checks.scenario import Finding, Planned, Subject, judged
from harness.core.engine import StartError
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.core.tools import SchemaFormat
from harness.judge.claims.soundness import FitsSchema, Sound


def sound(exchange: Exchange, *, own_limit: bool, expected: str | None = None) -> Sound:
    """A page that is blank, by its true text or else by its pixels, may get an empty answer."""
    request = exchange.request
    asked = [part for turn in request.messages for part in turn.parts if isinstance(part, str)]
    if expected is not None:
        blank = not expected.strip()
    else:
        is_empty = exchange.generation is not None and not exchange.content.strip()
        blank = is_empty and bool(request.images) and all(map(is_blank, request.images))
    # A pasted body has the field as it was written, and an option shows in what was sent.
    sent = (exchange.generation and exchange.generation.sent) or {}
    keeps = sent.get("skip_special_tokens") is False
    return Sound(exchange, "\n".join(asked), blank, own_limit, keeps_special=keeps)


def other_answers(request: Request, prefix: str = "") -> Iterator[Planned]:
    """A check that cannot pass, if the request asks for more answers than the one that is read."""
    if request.written and request.written.values.get("n") not in (None, 1):
        reason = "Only the first of its n answers was read. Set n to 1"
        yield f"{prefix}other-answers", partial(Finding, "error", reason, code="inconclusive")


def at_own_limit(subject: Subject, exchange: Exchange, pasted: Request | None = None) -> bool:
    """Whether it ran to a limit that the harness chose. `pasted` may have had one of its own."""
    if subject.card.twin:  # it never ends its answer, whoever set the limit
        return True
    if pasted:
        given = pasted.written.values.values() if pasted.written else ()
        is_set = pasted.sampling.max_tokens != DEFAULT_MAX_TOKENS or DEFAULT_MAX_TOKENS in given
        if is_set or subject.driver.info.speaks(pasted):
            return False
    # The count may show that something else cut it, such as a server's context.
    count = exchange.answer.completion_tokens
    return not count or count * 2 > exchange.request.sampling.max_tokens


def in_format(exchange: Exchange, *, own_limit: bool) -> list[FitsSchema]:
    """One claim if the request asks for JSON."""
    asked = exchange.request.response_format
    if isinstance(asked, SchemaFormat):
        return [FitsSchema(exchange, asked.json_schema, own_limit)]
    # Some servers' JSON mode allows any value, and not only an object.
    return [FitsSchema(exchange, {}, own_limit)] if asked == "json" else []


def unbroken(subject: Subject, claim: Sound, passed: str, expected: str | None = None) -> Finding:
    """A broken answer fails, unless the reference's is broken in the same way."""
    finding = judged(subject, passed, claim, expected=expected)
    if not finding.failed or claim.of.failure or subject.reference is None:
        return finding
    try:
        theirs = subject.reference.first_answer(claim.of.request, "the request, on the reference")
    except StartError:
        return finding
    if theirs.failure:
        return finding
    finding = finding.showing(exchanges=(*finding.evidence.exchanges, theirs))
    if judged(subject, "", replace(claim, of=theirs), expected=expected).code != finding.code:
        return replace(finding, reason=f"{finding.reason}, and {theirs.engine} does not do so")
    reason = f"{finding.reason}; {theirs.engine} does so too, so it is the model's doing"
    return Finding("pass", reason, finding.evidence.replace(claims=()))
