"""Each sampling value has its certain effect, with an image and without one."""

from collections.abc import Callable, Iterator
from functools import partial

from harness.core.generation import Exchange, Generation
from harness.core.request import Request, prompt
from harness.scenarios.consistency import Ask, isolated
from harness.scenarios.inputs import code_image, describe
from harness.scenarios.margins import mismatch
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, broken, held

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

Test = Callable[[Ask, Request], Finding]


def plan(subject: Subject) -> Iterator[Planned]:
    tests: dict[str, Test] = {
        "max_tokens": _max_tokens,
        "temperature": _temperature,
        "seed": _seed,
        **{name: partial(_filter, subject, name) for name in FILTERS},
        **{name: partial(_penalty, name) for name in PENALTIES},
        "penalty_window": _window,
        "logit_bias": _logit_bias,
    }
    for name, test in tests.items():
        yield name, partial(isolated, subject, partial(_with_and_without_image, subject, test))


def _with_and_without_image(subject: Subject, test: Test, ask: Ask) -> Finding:
    length = 24 if subject.in_depth else 12
    findings = []
    for images in ([code_image(subject, "A")], []):
        findings.append(test(ask, prompt(*images, REPETITIVE, max_tokens=length)))
        if findings[-1].status in ("fail", "error"):
            return findings[-1]
    seeing, blind = findings
    if seeing.status == blind.status == "pass":
        exchanges = (*seeing.evidence.exchanges, *blind.evidence.exchanges)
        return held(f"{seeing.reason}, with an image and without", *exchanges)
    return blind if blind.status == "pass" else seeing


def _with(ask: Ask, request: Request, **values: object) -> Exchange:
    setting = ", ".join(f"{name}={value}" for name, value in values.items()) or "the control"
    return ask(request.sampled(**values), f"{setting} ({describe(request)})")


def _max_tokens(ask: Ask, request: Request) -> Finding:
    control, short = _with(ask, request), _with(ask, request, max_tokens=3)
    count = short.answer.completion_tokens
    if count is not None and count > 3:
        return broken(f"max_tokens=3 gave {count} tokens", "completion_tokens", short, value=3)
    if (control.answer.completion_tokens or len(control.text.split())) <= 4:
        return Finding("skip", "The model's whole answer is too short to cut")
    if short.text == control.text:
        return broken("max_tokens is ignored", "different_text", short, control)
    if short.answer.finish_reason is control.answer.finish_reason is None:
        return held("max_tokens=3 ends the answer", control, short)
    if short.answer.finish_reason != "length":
        reason = (
            f"An answer cut by max_tokens ends with {short.answer.finish_reason!r}, not 'length'"
        )
        return broken(reason, "finish_reason", short, value="length")
    return held("max_tokens=3 ends the answer with 'length'", control, short)


def _stray(ask: Ask, request: Request, greedy: Exchange) -> Exchange | None:
    """A hot sample that leaves the greedy answer."""
    samples = (_with(ask, request, temperature=HOT, seed=seed) for seed in SEEDS)
    return next((sample for sample in samples if sample.text != greedy.text), None)


def _temperature(ask: Ask, request: Request) -> Finding:
    greedy = _with(ask, request)
    if sample := _stray(ask, request, greedy):
        return held(f"temperature={HOT} leaves the greedy answer", greedy, sample)
    if (greedy.answer.completion_tokens or len(greedy.text.split())) <= 2:
        return Finding("skip", "The model's whole answer is too short for a temperature to show")
    sample = _with(ask, request, temperature=HOT, seed=SEEDS[0])
    reason = f"temperature is ignored: {sample.label} and {len(SEEDS) - 1} more seeds are greedy"
    return broken(reason, "different_text", sample, greedy)


def _seed(ask: Ask, request: Request) -> Finding:
    first = _with(ask, request, temperature=HOT, seed=SEEDS[0])
    again = _with(ask, request, temperature=HOT, seed=SEEDS[0])
    if again.text != first.text:
        reason = f"seed is ignored: one seed gives two samples ({describe(request)})"
        return broken(reason, "same_text", again, first)
    other = _stray(ask, request, first)
    if other is None:
        if first.text == _with(ask, request).text:
            return Finding("skip", "Sampling gives the greedy answer, so a seed cannot show")
        last = _with(ask, request, temperature=HOT, seed=SEEDS[-1])
        reason = f"seed is ignored: {len(SEEDS)} seeds give one sample ({describe(request)})"
        return broken(reason, "different_text", last, first)
    return held("One seed repeats its sample and another changes it", first, other)


def _filter(subject: Subject, name: str, ask: Ask, request: Request) -> Finding:
    greedy = _with(ask, request)
    sample = _stray(ask, request, greedy)
    if sample is None:
        return Finding("skip", f"Sampling gives the greedy answer, so {name} cannot show")
    filtered = _with(ask, sample.request, **{name: FILTERS[name]})
    effect = "is ignored" if filtered.text == sample.text else "lets other tokens through"
    reason = f"{name} {effect}: {filtered.label} at temperature {HOT} is not the greedy answer"
    return mismatch(subject, greedy, filtered, reason) or held(
        f"{name}={FILTERS[name]} makes hot sampling greedy", greedy, sample, filtered
    )


def _penalty(name: str, ask: Ask, request: Request) -> Finding:
    control = _with(ask, request)
    extreme, mild = PENALTIES[name]
    unchanged = []
    for value in (*extreme, *mild):
        tried = _with(ask, request, **{name: value})
        if tried.failure and tried.failure.kind == "refused":
            continue
        if tried.text != control.text:
            return held(f"{name}={value} changes the answer", control, tried)
        if value in extreme:
            unchanged.append(tried)
        if len(unchanged) == len(extreme):
            break
    several_tokens = (control.answer.completion_tokens or len(control.text.split())) > 2
    if several_tokens and (
        len(unchanged) == len(extreme) or (unchanged and _repeats(control.answer))
    ):
        reason = f"{name} is ignored: {unchanged[0].label} changes nothing"
        return broken(reason, "different_text", unchanged[0], control)
    return Finding("skip", f"The engine takes no {name} strong enough to be sure of an effect")


def _window(ask: Ask, request: Request) -> Finding:
    strict = request.sampled(repetition_penalty=50.0, max_tokens=48)
    narrow, wide = _with(ask, strict, penalty_window=1), _with(ask, strict, penalty_window=64)
    if narrow.text != wide.text:
        return held("The penalty's window changes the answer", narrow, wide)
    if narrow.text == _with(ask, strict, repetition_penalty=1.0).text:
        return Finding("skip", "The penalty changes nothing here, so its window cannot show")
    # The answer forced to repeat the last token differs from one forced to repeat any of 64.
    eager = strict.sampled(repetition_penalty=0.02)
    one, many = _with(ask, eager, penalty_window=1), _with(ask, eager, penalty_window=64)
    if one.generation and many.generation and one.text != many.text:
        return held("The penalty's window changes the answer", one, many)
    if (narrow.answer.completion_tokens or 0) < 48:
        return Finding("skip", "The answer is too short for the penalty's window to show")
    reason = f"penalty_window is ignored: 1 and 64 give the same 48 tokens ({describe(request)})"
    return broken(reason, "different_text", wide, narrow)


def _logit_bias(ask: Ask, request: Request) -> Finding:
    control, biased = _with(ask, request), _with(ask, request, logit_bias={ORDINARY_TOKEN: 100.0})
    if biased.text != control.text:
        return held("A logit bias of 100 changes the answer", control, biased)
    reason = f"logit_bias is ignored: {biased.label} changes nothing"
    return broken(reason, "different_text", biased, control)


def _repeats(generation: Generation) -> bool:
    """Whether some token occurs twice. A word after the first is a fair stand-in for a token."""
    tokens = generation.token_ids or generation.text.split(" ")[1:]
    return len(set(tokens)) < len(tokens)


SCENARIO = Scenario("params", plan)
