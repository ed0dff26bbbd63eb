"""A server answers as a fresh one does, whatever it has loaded, unloaded or kept on disk."""

from harness.checkpoints.weights import checkpoint
from harness.checks.common.comparing import same
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import answer_length, filler, image_request
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode
from harness.checks.scenario import Finding, Subject, skipped
from harness.core.cards import find_card
from harness.core.request import prompt


def _switching(subject: Subject) -> Finding:
    need_mode(subject, "switching")
    other = str(checkpoint(find_card("tiny-idefics3").replace(seed=1), layout="original"))
    own = image_request(subject, "A")
    requests = [own, own.replace(model=other)] * 2
    for request in requests[:2]:
        answered(subject.driver.first_answer(request, "a first call"))
    history = run_history(subject, requests, ["its own model", "another model"] * 2)
    return consistent(subject, history, "After each switch of model, it answers as a fresh one")


def _restarted(subject: Subject) -> Finding:
    need_mode(subject, "disk-cache")
    start, length = filler(subject, 120), answer_length(subject)
    asked = [prompt(f"{start} {end}", max_tokens=length) for end in ("Go on.", "Say it again.")]
    asked += [image_request(subject, label) for label in "AB"]
    plain = [answered(subject.driver.first_answer(one, "the plain way")) for one in asked]
    kept = [one.replace(mode="disk-cache") for one in asked]
    before = run_history(subject, kept[::2] * 2)  # twice, since it writes in the background
    says = "With a cache on disk, $of said $got after a restart, where $other said $wanted"
    after = run_history(subject, kept[::-1])
    for got, wanted in zip(after, plain[::-1], strict=False):
        if not (finding := same(subject, got, wanted, says, before)).passed:
            return finding
    # The first text that this process gets can have its start from nowhere else.
    if not after[2].answer.cached_tokens:
        return skipped("The engine took nothing from its cache on disk")
    return finding.reworded("A cache on disk changes no answer after a restart")


def _evicting(subject: Subject) -> Finding:
    need_mode(subject, "small-cache")
    words, length = filler(subject, 120), answer_length(subject)
    texts = (f"{start} {words} {end}" for end in ("Go on.", "Again.") for start in "ABA")
    asked = [prompt(text, max_tokens=length).replace(mode="small-cache") for text in texts]
    passed = "A cache that is too small for its requests changes no answer"
    return consistent(subject, run_history(subject, asked), passed)


CHECKS: Checks = {
    "switching": _switching,
    "unloading": ModeCheck("unloading", "Unloading the model after each request"),
    "cache-reset": ModeCheck("cache-reset", "Resetting the cache after each request"),
    "small-cache": _evicting,
    "disk-cache": _restarted,
}
