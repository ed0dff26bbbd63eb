"""A cache that is on changes no answer, and is hit."""

from functools import partial

from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import answer_length, code_image, filler
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode, supported
from harness.checks.scenario import Finding, Subject, judged
from harness.core.generation import Exchange
from harness.core.request import Request, assistant, prompt, user
from harness.judge.claims.contract import CacheCount, CacheHit

# Each cache, and the count in which its hits show.
_CACHES: dict[str, CacheCount] = {
    "prompt-cache": "cached_tokens",
    "prefix-cache": "cached_tokens",
    "vision-cache": "cached_images",
}


def _history(subject: Subject, mode: str, *, with_image: bool) -> list[Exchange]:
    """Requests that share a long start. A change of image is the matter of `swap`."""
    need_mode(subject, mode)
    images = [code_image(subject, "C")] * with_image

    def asking(question: str) -> Request:
        return prompt(
            *images, f"{filler(subject, 48)} {question}", max_tokens=answer_length(subject)
        )

    first = asking("Say it again.")
    plain = answered(subject.driver.first_answer(first, "the plain way"))
    more = (assistant(plain.content.strip() or "No."), user("Go on."))
    requests = {
        "the first turn": first,
        "the next turn": first.replace(messages=(*first.messages, *more)),
        "the first turn again": first,
        "another question": asking("What is it?"),
    }
    # A cache that cannot be cut back hits only if a turn goes on from exactly what it holds.
    brief = asking("Say one word.").sampled(max_tokens=1)
    word = subject.driver.first_answer(brief)
    for name, space in (("as it came", ""), ("after a space", " ")) if word.generation else ():
        more = (assistant(space + word.content.strip()), user("Go on."))
        requests[f"one word, to go on from {name}"] = brief
        requests[f"that word {name}"] = brief.replace(messages=(*brief.messages, *more))
    history = run_history(subject, [r.replace(mode=mode) for r in requests.values()], [*requests])
    supported(history[0])
    return history


def _unchanged(mode: str, subject: Subject, *, with_image: bool) -> Finding:
    history = _history(subject, mode, with_image=with_image)
    plain = subject.driver.first_answer(history[0].request.replace(mode=None), "the plain way")
    if (first := ModeCheck(mode, "The cache").equal(subject, history[0], plain)).failed:
        return first
    return consistent(subject, history, "Requests with a common prefix get fresh answers")


def _hits(mode: str, subject: Subject, *, with_image: bool) -> Finding:
    history = [*map(answered, _history(subject, mode, with_image=with_image))]
    claim = CacheHit(history[-1], _CACHES[mode], tries=history[1:-1])
    passed = "A request with an earlier one's prefix hits the cache"
    return judged(subject, passed, claim, context=history)


CHECKS: Checks = {}
for _mode in _CACHES:
    for _with_image in (True,) if _mode == "vision-cache" else (True, False):
        _name = _mode if _with_image else f"{_mode}-text"
        CHECKS[_name] = partial(_unchanged, _mode, with_image=_with_image)
        CHECKS[f"{_name}-hits"] = partial(_hits, _mode, with_image=_with_image)
