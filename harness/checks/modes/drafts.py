"""Speculative decoding changes no answer, whatever the draft proposes."""

from functools import partial

from harness.checks.common.consistency import together
from harness.checks.common.requests import image_request, text_only
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode
from harness.checks.params import FILTERS
from harness.checks.scenario import Finding, Subject, judged
from harness.core.request import Request
from harness.judge.claims.contract import Answers
from harness.judge.claims.sameness import DifferentText

# Each samples, and yet leaves only the best token, so the answer is known.
_CERTAIN = {name: {"temperature": 1.5, name: FILTERS[name]} for name in ("top_k", "top_p")}


def _greedy(subject: Subject) -> list[Request]:
    return [image_request(subject, "A"), text_only(subject)]


def _sampled(mode: str, subject: Subject) -> Finding:
    greedy = image_request(subject, "A")
    finding = ModeCheck(mode, "Speculative decoding", requests=lambda _: [greedy])(subject)
    if finding.status == "skip":
        return finding
    # Held to greedy speculation, so that a fault of that is not reported twice.
    control = subject.driver.first_answer(greedy.replace(mode=mode), "greedy speculation")
    for name, values in _CERTAIN.items():
        plain = subject.driver.first_answer(greedy.sampled(**values))
        if plain.failure or plain.said != subject.driver.first_answer(greedy).said:
            continue  # `params` reports that
        check = ModeCheck(mode, f"Sampled speculation with {name}={values[name]}")
        got = subject.driver.first_answer(
            control.request.sampled(**values), f"sampled speculation with {name}={values[name]}"
        )
        if not (finding := check.equal(subject, got, control)).passed:
            return finding
    hot = [control.request.sampled(temperature=1.0, top_p=0.9, seed=seed) for seed in (1, 2, 3)]
    first, *more = (subject.driver.ask(request, "a sample") for request in hot)
    plain = subject.driver.first_answer(hot[0].replace(mode=None))
    if (
        plain.failure or plain.said == subject.driver.first_answer(greedy).said
    ):  # too sure to leave it
        return judged(subject, "Sampled speculation keeps to its filters", Answers(first))
    says = "Sampled speculation ignores the temperature"
    claim = DifferentText(first, control, tries=more, says=says)
    return judged(subject, "Sampled speculation samples, and keeps to its filters", claim)


def _batch(mode: str, subject: Subject) -> Finding:
    need_mode(subject, mode)
    first, second = (one.replace(mode=mode) for one in _greedy(subject))
    answered(subject.driver.first_answer(first, "speculation alone"))
    return together(subject, [[first, second, first.sampled(max_tokens=5)]])


# "draft" is the engine's plainest kind of drafter.
_KINDS = {"draft": "draft", "dflash2": "DFlash 2 draft", "dspark": "DSpark draft"}
_KINDS |= {"mtp": "MTP head", "eagle3": "EAGLE-3 head"}
CHECKS: Checks = {}
for _kind, _words in _KINDS.items():
    for _quality in ("good", "bad"):
        _mode, _what = f"{_quality}-{_kind}", f"Speculating with a {_quality} {_words}"
        CHECKS[_mode] = ModeCheck(_mode, _what, requests=_greedy)
        if _kind == "draft" or _quality == "bad":
            CHECKS[f"{_mode}-sampled"] = partial(_sampled, _mode)
    CHECKS[f"bad-{_kind}-batch"] = partial(_batch, f"bad-{_kind}")
