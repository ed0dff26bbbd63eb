"""Requests that differ in one respect, sent in turn with the plain request.

This finds a cache whose key leaves that respect out, and a value that outlives its request.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from harness.cases.lookalikes import SUBTLE, TINT_STEP, VISIBLE, lookalike
from harness.checks.common.comparing import different, with_logprobs
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import answer_length, fitted, image_request, in_depth
from harness.checks.common.variation import known_to_vary
from harness.checks.scenario import Finding, Subject, judged, unanswered
from harness.core.generation import Exchange
from harness.core.request import Request, Sampling, assistant, system, user
from harness.judge.claims.sameness import DifferentText

# Each number gives a copy of one request that means the same to a model and is new to a cache.
Copies = Callable[[int], Request]
_TRIALS = 7  # with no cache, all come out as a cache would make them less than once in 16,000
_LONG = "Look at all of the picture, from its top to its foot, before you answer. " * 4
_TEXTS = {
    "system prompt": "Answer in English.",
    "earlier question": "Name a river, please.",
    "earlier reply": "The Nile is a river.",
    "start of the question": "Please read it. ",
    "middle of the question": "Take your time. ",
    "end of the question": "Which letters are there?",
}
# As long as the text that it replaces, so that only its content tells it apart.
_OTHER_TEXT = "Reply in Spanish, and say what colours this has."


class Variant(NamedTuple):
    request: Copies
    must_show: bool  # a model that tells the copies apart has to notice this too


def near_images(subject: Subject) -> Finding:
    def request(change: str, copy: int) -> Request:
        return with_logprobs(subject, image_request(subject, lookalike(change, copy)))

    changes = [*VISIBLE, *SUBTLE] if in_depth(subject) else ["another right"]
    variants = {name: Variant(partial(request, name), name in VISIBLE) for name in changes}
    finding = _kept_apart(subject, partial(request, ""), variants)
    return finding.reworded("An image is not taken for one that differs in a region or a property")


def near_prompts(subject: Subject) -> Finding:
    def request(part: str, copy: int) -> Request:
        texts = (
            _OTHER_TEXT[: len(text)] if name == part else text for name, text in _TEXTS.items()
        )
        instruction, question, reply, *pieces = texts
        last = (_LONG if in_depth(subject) else " ").join(pieces)
        turns = (user(question), assistant(reply), user(lookalike("", copy), last))
        sampling = Sampling(max_tokens=answer_length(subject))
        asked = Request(messages=(system(instruction), *turns), sampling=sampling)
        return with_logprobs(subject, fitted(subject, asked))

    parts = list(_TEXTS) if in_depth(subject) else ["system prompt"]
    variants = {f"another {part}": Variant(partial(request, part), True) for part in parts}
    finding = _kept_apart(subject, partial(request, ""), variants)
    return finding.reworded("A conversation is not taken for one that differs in one part")


def near_settings(subject: Subject) -> Finding:
    """Each field of a request is set to its example. One with no effect moves to the next base."""
    fields = Sampling.model_fields | Request.model_fields
    examples = {name: field.examples[0] for name, field in fields.items() if field.examples}
    pending = {f"{name}={value}": {name: value} for name, value in examples.items()}

    def request(values: Mapping[str, Any], copy: int) -> Request:
        asked = image_request(subject, lookalike("", copy))
        own = {name: value for name, value in values.items() if name in Request.model_fields}
        return asked.replace(**own).sampled(**{n: v for n, v in values.items() if n not in own})

    bases: list[dict[str, Any]] = [{}, {"repetition_penalty": 1.5}, {"temperature": 1.0}]
    if not in_depth(subject):
        offered = {n: v for n, v in examples.items() if n in subject.driver.info.sampling}
        bases, pending = bases[:1], {"every sampling value set": offered}
    finding = Finding("pass", "")
    for base in bases:
        if base.get("temperature") and not _is_seeded(
            subject, request(base, _copy_number(subject, 0))
        ):
            break
        variants = {n: Variant(partial(request, base | v), False) for n, v in pending.items()}
        found = _kept_apart(subject, partial(request, base), variants)
        if base and found.status == "skip":
            continue
        if not (finding := found).passed:
            break
        plain, *answers = found.evidence.exchanges
        inert = (not one.failure and one.said == plain.said for one in answers[::2])
        pending = {n: v for (n, v), idle in zip(pending.items(), inert, strict=False) if idle}
    return finding.reworded("A request's values count in that request, and end with it")


def _copy_number(subject: Subject, offset: int) -> int:
    return 100 * TINT_STEP * subject.seed + offset


def _is_seeded(subject: Subject, request: Request) -> bool:
    """params/seed reports an engine that is not."""
    samples = run_history(subject, [request] * 3)
    return all(one.generation and one.said == samples[0].said for one in samples)


def _kept_apart(subject: Subject, base: Copies, variants: Mapping[str, Variant]) -> Finding:
    """A fault can move an answer where a tie could too, so that is tried on other images."""
    first = finding = _in_turn(subject, base, variants, 0)
    for trial in range(1, _TRIALS if in_depth(subject) else 1):
        if not finding.passed or "Ties" not in finding.evidence.facts:
            break
        if known_to_vary(subject) and not first.evidence.exchanges[0].answer.steps:
            break  # its variation was measured, and no tie was assumed
        plain, *answers = first.evidence.exchanges
        after = zip(variants, answers[1::2], strict=False)
        moved = {name: variants[name] for name, again in after if again.said != plain.said}
        finding = _in_turn(subject, base, moved or variants, trial)
    return finding if finding.failed else first


def _in_turn(
    subject: Subject, base: Copies, variants: Mapping[str, Variant], trial: int
) -> Finding:
    copy, restartable = _copy_number(subject, trial * TINT_STEP), subject.driver.info.restartable
    if (first := subject.driver.first_answer(base(copy), "a first call")).failure:
        return unanswered(subject, [first])
    requests, details = [base(copy)], ["the plain request"]
    for name, variant in variants.items():
        requests += [variant.request(copy), base(copy)]
        details += [f"with {name}", f"the plain request again, after one with {name}"]
    history = run_history(subject, requests, details)
    # A variant that gets an answer of its own was not taken for the plain request.
    varied = range(1, len(history), 2)
    suspects = [i for i in varied if history[i].failure or history[i].said == first.said]
    judgeable = {
        i for i in suspects if restartable and subject.driver.first_answer(requests[i]).generation
    }
    finding = consistent(subject, history, "", unjudged={*varied} - judgeable)
    if finding.passed and len(history) < len(requests):
        return unanswered(subject, history)
    for index in (i for i in suspects if finding.passed and history[i].generation):
        name, variant = list(variants.items())[index // 2]
        says = (
            f"A request with {name} is answered as the request before it, which did not have that"
        )
        if restartable:
            found = _in_probabilities(subject, first, history[: index + 2], says)
        else:
            trials = partial(_in_unseen_copies, subject, base, variant, says)
            found = trials(1) or trials(TINT_STEP)
        if found and found.failed:
            return found
    return finding


def _in_probabilities(
    subject: Subject, first: Exchange, history: list[Exchange], says: str
) -> Finding | None:
    """The variant moves a fresh process's log-probabilities, so it has to move these too."""
    *_, variant, plain = history
    fresh = subject.driver.first_answer(variant.request, "a fresh process")
    if not first.answer.steps or not different(subject, fresh, first).passed:
        return None
    claim = DifferentText(variant, plain, says=says, may_agree=True)
    return judged(subject, "", claim, context=history)


def _in_unseen_copies(
    subject: Subject, base: Copies, variant: Variant, says: str, step: int
) -> Finding | None:
    """With no fresh process, a variant is seen cold in a copy that no request has used."""
    if not in_depth(subject):
        return None
    plain, cold = [], []
    for trial in range(1, _TRIALS + 1):
        copy = _copy_number(subject, step * (_TRIALS + 2 * trial))
        requests = [variant.request(copy + step), base(copy), variant.request(copy)]
        trio = run_history(subject, requests, ["the variant, cold", "plain", "the variant"])
        if any(one.failure for one in trio) or not trio[0].said != trio[1].said == trio[2].said:
            return None
        cold.append(trio[0].said)
        plain.append(trio[1].said)
    # Otherwise the cold answers may differ only because they are other copies.
    is_shorter = 2 * max(map(len, cold)) < min(map(len, plain))
    if not (variant.must_show or len(set(plain)) == 1 or is_shorter):
        return None
    return judged(subject, "", DifferentText(trio[2], trio[1], says=says))
