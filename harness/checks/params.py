"""Each sampling value has its certain effect, with an image and without one."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from harness.checks.common.comparing import different, same
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask, code_image, describe, in_depth
from harness.checks.common.usage import longer_than, trusted
from harness.checks.common.variation import varies_on
from harness.checks.scenario import Finding, Planned, Scenario, Subject, attempt, judged, skipped
from harness.core.generation import Exchange, Generation
from harness.core.request import Request, prompt
from harness.engines.http.dialects import OPENAI
from harness.engines.spec import dialects
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import FinishReason, MaxCompletionTokens
from harness.judge.claims.sameness import DifferentText, Repeatable, SameText

REPETITIVE = "Write a long list of the colours, shapes and words that a card like this can have."
HOT = 2.0  # the highest temperature that OpenAI's schema allows
SEEDS = (1, 2, 3, 4)
ORDINARY_TOKEN = 70  # a printable character in byte-level and SentencePiece vocabularies alike

# Each leaves only the best token, at any temperature.
FILTERS = {"top_k": 1, "top_p": 2e-4, "min_p": 1.0}
# One that forbids repeating, and one that forces it: together they change any answer. The milder
# pair is for servers that keep to OpenAI's range, and proves nothing if it has no effect.
PENALTIES = {
    "repetition_penalty": ((50.0, 0.02), (2.0,)),
    "frequency_penalty": ((50.0, -50.0), (2.0, -2.0)),
    "presence_penalty": ((50.0, -50.0), (2.0, -2.0)),
}

Test = Callable[[Subject, Ask, Request], Finding]


def plan(subject: Subject) -> Iterator[Planned]:
    for name, test in TESTS.items():
        yield name, partial(isolated, subject, partial(_with_and_without_image, subject, test))


def _with_and_without_image(subject: Subject, test: Test, ask: Ask) -> Finding:
    length = 24 if in_depth(subject) else 12

    def cooler(request: Request, label: str) -> Exchange:
        """A cooler sample holds fewer stray bytes."""
        warm = request.sampled(temperature=min(request.sampling.temperature, 1.0))
        return ask(warm, label.replace(f"temperature={HOT}", "temperature=1.0"))

    findings = []
    for images in ([code_image(subject, "A")], []) if subject.sees else ([],):
        for shorter in range(length, 3, -3):
            request = prompt(*images, REPETITIVE, max_tokens=shorter)
            finding = attempt(
                subject, partial(test, subject, ask if shorter == length else cooler, request)
            )
            if not _broke_on_bytes(subject, finding):
                break
        findings.append(finding)
        if findings[-1].status in ("fail", "error") or not subject.sees:
            return findings[-1]
    seeing, blind = findings
    if seeing.passed and blind.passed:
        both = seeing.showing(exchanges=(*seeing.evidence.exchanges, *blind.evidence.exchanges))
        return both.reworded(f"{seeing.reason}, with an image and without")
    return blind if blind.passed else seeing


def _broke_on_bytes(subject: Subject, finding: Finding) -> bool:
    """Scripted twins show that fault, and here it would hide what the parameter does."""
    info = subject.driver.info
    words = (dialects()[info.wire.dialect] if info.wire else OPENAI).bad_bytes
    return finding.code == "crashed" and info.restartable and bool(re.search(words, finding.reason))


def _with(ask: Ask, request: Request, **values: object) -> Exchange:
    setting = ", ".join(f"{name}={value}" for name, value in values.items()) or "the control"
    return ask(request.sampled(**values), f"{setting} ({describe(request)})")


def _max_tokens(subject: Subject, ask: Ask, request: Request) -> Finding:
    control, short = _with(ask, request), _with(ask, request, max_tokens=3)
    count = MaxCompletionTokens(short, value=3, says="max_tokens=3 gave $got tokens")
    if (finding := judged(subject, "", count)).failed and trusted(subject, "completion"):
        return finding
    if not longer_than(subject, control, 4):
        return skipped("The model's whole answer is too short to cut")
    claims: list[Claim] = [DifferentText(short, control, says="max_tokens is ignored")]
    if short.answer.finish_reason or control.answer.finish_reason:
        says = "An answer cut by max_tokens ends with $got, not 'length'"
        claims.append(FinishReason(short, value="length", says=says))
    return judged(subject, "max_tokens=3 ends the answer", *claims)


def _samples(ask: Ask, request: Request, unlike: Exchange) -> list[Exchange]:
    """Hot samples, up to the first that leaves this answer."""
    samples = []
    for seed in SEEDS:
        samples.append(_with(ask, request, temperature=HOT, seed=seed))
        if samples[-1].said != unlike.said:
            break
    return samples


def _temperature(subject: Subject, ask: Ask, request: Request) -> Finding:
    greedy = _with(ask, request)
    *tries, sample = _samples(ask, request, greedy)
    if sample.said == greedy.said and not longer_than(subject, greedy, 2):
        return skipped("The model's whole answer is too short for a temperature to show")
    says = f"temperature is ignored: $of and {len(tries)} more seeds are greedy"
    claim = DifferentText(sample, greedy, tries=tries, says=says)
    return judged(
        subject,
        f"temperature={sample.request.sampling.temperature} leaves the greedy answer",
        claim,
    )


def _seed(subject: Subject, ask: Ask, request: Request) -> Finding:
    sampled = partial(_with, ask, request, temperature=HOT, seed=SEEDS[0])
    first, says = sampled(), f"seed is ignored: one seed gives two samples ({describe(request)})"
    finding = judged(subject, "", SameText(sampled(), first, says=says))
    if finding.failed and varies_on(subject, request, 1):
        more = [sampled() for _ in range(6)]
        alike = Repeatable(sampled(), first, more, says="seed is ignored: $detail")
        finding = judged(subject, "", alike)
    if not finding.passed:
        return finding
    *tries, last = _samples(ask, request, first)
    if last.said == first.said == _with(ask, request).said:
        return skipped("Sampling gives the greedy answer, so a seed cannot show")
    says = f"seed is ignored: {len(SEEDS)} seeds give one sample ({describe(request)})"
    claim = DifferentText(last, first, tries=tries, says=says)
    return judged(subject, "One seed repeats its sample and another changes it", claim)


def _filter(name: str, subject: Subject, ask: Ask, request: Request) -> Finding:
    greedy = _with(ask, request)
    sample = _samples(ask, request, greedy)[-1]
    if sample.said == greedy.said:
        return skipped(f"Sampling gives the greedy answer, so {name} cannot show")
    filtered = _with(ask, sample.request, **{name: FILTERS[name]})
    hot = filtered.request.sampling.temperature
    effect = "is ignored" if filtered.said == sample.said else "lets other tokens through"
    says = f"{name} {effect}: $of at temperature {hot} is not the greedy answer"
    passed = f"{name}={FILTERS[name]} makes hot sampling greedy"
    return same(subject, filtered, greedy, says).reworded(passed)


def _penalty(name: str, subject: Subject, ask: Ask, request: Request) -> Finding:
    control = _with(ask, request)
    extreme, mild = PENALTIES[name]
    unchanged: list[Exchange] = []
    for value in (*extreme, *mild):
        tried = _with(ask, request, **{name: value})
        if tried.failure and tried.failure.kind == "refused":
            continue
        says = f"{name} is ignored: $of changes nothing"
        if not (found := different(subject, tried, control, says, tries=unchanged[:])).failed:
            return found.reworded(f"{name}={value} changes the answer")
        if tried.failure:
            return found
        if value in extreme:
            finding = found
            unchanged.append(tried)
        if len(unchanged) == len(extreme):
            break
    is_certain = len(unchanged) == len(extreme) or (unchanged and _repeats(control.answer))
    if is_certain and longer_than(subject, control, 2):
        return finding
    return skipped(f"The engine takes no {name} strong enough to be sure of an effect")


def _window(subject: Subject, ask: Ask, request: Request) -> Finding:
    strict = request.sampled(
        repetition_penalty=subject.driver.info.penalty_up_to(50.0), max_tokens=48
    )
    narrow, wide = _with(ask, strict, penalty_window=1), _with(ask, strict, penalty_window=64)
    if narrow.said == wide.said:
        if narrow.said == _with(ask, strict, repetition_penalty=1.0).said:
            return skipped("The penalty changes nothing here, so its window cannot show")
        # The answer forced to repeat the last token differs from one forced to repeat any of 64.
        eager = strict.sampled(repetition_penalty=0.02)
        one, many = _with(ask, eager, penalty_window=1), _with(ask, eager, penalty_window=64)
        if one.generation and many.generation and one.said != many.said:
            narrow, wide = one, many
        elif not longer_than(subject, narrow, 47):
            return skipped("The answer is too short for the penalty's window to show")
    says = f"penalty_window is ignored: 1 and 64 give the same 48 tokens ({describe(request)})"
    claim = DifferentText(wide, narrow, says=says)
    return judged(subject, "The penalty's window changes the answer", claim)


def _logit_bias(subject: Subject, ask: Ask, request: Request) -> Finding:
    control, biased = _with(ask, request), _with(ask, request, logit_bias={ORDINARY_TOKEN: 100.0})
    finding = different(subject, biased, control, "logit_bias is ignored: $of changes nothing")
    return finding.reworded("A logit bias of 100 changes the answer")


def _repeats(generation: Generation) -> bool:
    """Whether some token occurs twice. A word after the first is a fair stand-in for a token."""
    tokens = generation.token_ids or generation.text.split(" ")[1:]
    return len(set(tokens)) < len(tokens)


TESTS: dict[str, Test] = {
    "max_tokens": _max_tokens,
    "temperature": _temperature,
    "seed": _seed,
    **{name: partial(_filter, name) for name in FILTERS},
    **{name: partial(_penalty, name) for name in PENALTIES},
    "penalty_window": _window,
    "logit_bias": _logit_bias,
}
SCENARIO = Scenario("params", plan)
