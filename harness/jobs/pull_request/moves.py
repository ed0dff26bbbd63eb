"""Compares all the outputs of one check with the base's."""

from collections.abc import Callable
from dataclasses import dataclass, field

from harness.checks.scenario import Finding, Subject
from harness.core.generation import Exchange
from harness.jobs.pull_request import judging
from harness.jobs.pull_request.base import Before
from harness.jobs.pull_request.judging import Kind
from harness.jobs.pull_request.outputs import first_difference, key_of
from harness.jobs.pull_request.recording import Recorded
from harness.judge.precision import output_noise

Ruling = tuple[Kind, Finding]
_AS_OTHERS = {
    "regression": "Its outputs changed too, as did others that are now further from the reference.",
    "changed": "Its outputs changed too, as did others that nothing can judge.",
}


@dataclass
class Moves:
    blocker: Finding | None = None
    fixed: str | None = None  # how some of them came closer to the reference
    is_whole: bool = True  # every request was answered, and its outputs were compared
    is_open: bool = False  # some moved along with a fix, in a way that the reference cannot judge


@dataclass
class Rulings:
    """Those of one target. A change to a model alters hundreds of requests."""

    fixed: dict[str, Ruling] = field(default_factory=dict)  # by the very request that was judged
    # A run that is red stays red, so other requests of that kind need not be looked into.
    blocking: dict[object, Kind] = field(default_factory=dict)


def moves_of(
    made: Recorded,
    before: Before,
    head: Subject,
    base: Callable[[], Subject],
    rulings: Rulings,
    *,
    is_explained: bool,
    by_answers: bool = False,
) -> Moves:
    """`is_explained` says that the check was put right, so its outputs were bound to move.

    `by_answers` is for two releases, whose libraries round and draw samples differently. What only
    the newer one offers cannot have got worse.
    """
    moves = Moves(is_whole=not made.overlaps and any(e.generation for e in made.exchanges.values()))
    for key, seen in reversed(made.exchanges.items()):
        old, precision = before.outputs.get(key), judging.finer(head, before.precision)
        if seen.failure and seen.failure.kind not in ("refused", "unsupported"):
            moves.is_whole = False
        noise = output_noise(head.card, precision)
        if old and not first_difference(made.outputs[key], old, noise):
            continue
        if by_answers and seen.generation and head.driver.info.samples(seen.request):
            continue
        asked, kind = seen, _kind_of(seen)
        if not old or old["outcome"] == "unsupported":
            asked = judging.as_both_take(head, base(), seen)
            moves.is_whole &= by_answers or key_of(asked) == key
        elif not is_explained and (
            like := rulings.blocking.get(None) or rulings.blocking.get(kind)
        ):
            moves.blocker = Finding("fail", _AS_OTHERS[like], code=like)
            break
        plain = judging.plain_request(asked.request).fingerprint()
        if asked.failure or not (ruled := rulings.fixed.get(plain)):
            shift = judging.confirmed(head, base(), asked, precision, differed=bool(old))
            if not isinstance(shift, judging.Shift):
                moves.is_whole &= shift == "same"
                continue
            if not (ruled := judging.rule(head, base(), shift, by_answers=by_answers)):
                continue
            if ruled[0] == "changed" and shift.is_first_answer:
                moves.is_whole = False  # it cannot have got worse, and only its claims can judge it
                continue
        if ruled[0] == "fixed":
            rulings.fixed[plain] = ruled
            if judging.is_plain(asked.request):
                moves.fixed = ruled[1].reason
            else:
                moves.is_whole, moves.is_open = False, True
        elif ruled[0] == "regression" or not is_explained:
            rulings.blocking[None if ruled[0] == "regression" else kind] = ruled[0]
            moves.blocker = ruled[1]
            break
    return moves


def _kind_of(seen: Exchange) -> object:
    request = seen.request
    shape = len(request.images), len(request.messages) > 1
    return *shape, judging.is_plain(request), seen.failure is None
