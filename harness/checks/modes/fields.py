"""Fields that are left out get their defaults. Invalid values are refused, and do no harm."""

from functools import partial

from pydantic import JsonValue

from harness.checks.common.comparing import judged_same
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import image_request, text_only
from harness.checks.modes.compare import Checks, answered, need_mode
from harness.checks.scenario import Finding, Subject, judged, skipped
from harness.judge.claims.contract import Refuses, Survives
from harness.judge.claims.sameness import SameText

# No engine documents a meaning for these.
_INVALID: dict[str, dict[str, JsonValue]] = {
    "type": {"temperature": "hot"},
    "range": {"temperature": 1.0, "top_p": -0.5},
}
# Some engines give these a meaning, so only what follows them is judged.
_ODD: list[dict[str, JsonValue]] = [
    {"temperature": -1.0},
    {"temperature": 1.0, "top_k": 10**9},
    {"repetition_penalty": -1.0},
    {"max_tokens": 0},
]


def _left_out(mode: str, source: str, subject: Subject) -> Finding:
    need_mode(subject, mode)
    driver = subject.driver
    if subject.card.gguf.model:
        return skipped("Ready-made GGUF files may hold defaults of their own", "unsupported")
    defaults = {
        k: v for k, v in driver.info.modes[mode].defaults.items() if k in driver.info.sampling
    }
    listed = ", ".join(f"{name}={value}" for name, value in defaults.items())
    for seed in (1, 2):
        request = image_request(subject, "A").sampled(**defaults, seed=seed).replace(mode=mode)
        given = answered(driver.first_answer(request, f"a request with {listed}"))
        left = driver.first_answer(
            request.replace(overrides=dict.fromkeys(defaults)), "one without them"
        )
        says = f"Fields that are left out do not get {source}: {listed} gives another answer"
        if (finding := judged_same(subject, SameText(left, given, says=says))).passed:
            continue
        if left.generation and driver.control(request).said != given.said:
            return skipped("A sampled request does not repeat its answer, so defaults cannot show")
        return finding
    return finding.reworded(f"Fields that are left out get {source}")


def _refused(values: dict[str, JsonValue], subject: Subject) -> Finding:
    need_mode(subject, "overrides")
    plain = answered(subject.driver.first_answer(text_only(subject)))
    request = plain.request.replace(mode="overrides", overrides=values)
    name, value = list(values.items())[-1]
    answer = subject.driver.ask(request, f"a request with {name}={value!r}")
    return judged(subject, "", Refuses(answer))


def _afterwards(subject: Subject) -> Finding:
    need_mode(subject, "overrides")
    plain = answered(subject.driver.first_answer(text_only(subject)))
    valid, requests, details = plain.request.replace(mode="overrides"), [], []
    for values in (*_INVALID.values(), *_ODD):
        requests += [valid.replace(overrides=values), valid]
        details += [f"with {values}", f"after one with {values}"]
    history = run_history(subject, requests, details)
    if (failure := history[-1].failure) and failure.fatal and history[-1].request.overrides:
        return judged(subject, "", Survives(history[-1]), context=history)
    passed = "After each invalid request, a valid one gets its usual answer"
    return consistent(subject, history, passed, unjudged=range(0, len(history), 2))


CHECKS: Checks = {
    "defaults": partial(_left_out, "defaults", "the documented defaults"),
    "generation-config": partial(_left_out, "generation-config", "generation_config.json's values"),
    **{f"invalid-{name}": partial(_refused, values) for name, values in _INVALID.items()},
    "after-invalid": _afterwards,
}
