"""A greedy answer that is not the baseline's, where its score alone blocks nothing."""

import re
from collections import Counter
from typing import Literal

from harness.core.answer_text import normalise
from harness.core.check import Check, Parting
from harness.core.record import digest
from harness.core.text import quoted, quoted_at_parting, shared_start

Effect = Literal["shown", "unjudged", "blocks"]

_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_HOW_TO_TELL = (
    "Nothing shows whether that is a tie or is worse. Give the case its true text, run with "
    "--baseline and --against, or accept the run."
)


def changed_answer(check: Check, before: Check, *, is_alike: bool) -> tuple[Effect, str] | None:
    """`is_alike` says that both ran on one engine with one set of options.

    Two engines, or two precisions, part beyond a tie with no fault on either side.
    """
    now, old = check.evidence.actual, before.evidence.actual
    if now is None or old is None or not (check.score and before.score) or not old.strip():
        return None
    if before.score.repeats:  # inside a loop one tie changes all that follows
        return None
    shorter, longer = sorted((normalise(now), normalise(old)), key=len)
    are_cut = check.score.truncated and before.score.truncated
    if shorter == longer or (are_cut and longer.startswith(shorter)):
        return None
    said = went_from(old, now)
    parting = check.parting
    parting = parting if parting and parting.before == digest(old) else Parting(before="")
    if parting.excuse:
        return "shown", f"{said} {parting.excuse}"
    proof = parting.proof if is_alike else ""
    if (cer := check.score.cer) is not None and (old_cer := before.score.cer) is not None:
        said += f" CER went from {old_cer:.3f} to {cer:.3f}."
        if lost := _lost_figure(now, old, check.evidence.expected or ""):
            return "blocks", f"{said} It has lost the true figure {quoted(lost)}."
        return ("blocks", f"{said} {proof}") if proof and cer > old_cer else ("shown", said)
    if proof:
        return "blocks", f"{said} {proof}"
    if _parts_at_a_figure(now, old):
        return "blocks", f"{said} A figure changed, and nothing shows that the new one is right."
    return "unjudged", f"{said} {_HOW_TO_TELL}"


def went_from(old: str, now: str) -> str:
    return "The answer went from {} to {}.".format(*quoted_at_parting(old.strip(), now.strip()))


def _figures(text: str) -> list[str]:
    """Their digits alone, since 1,250 and 1250 are one figure."""
    return [re.sub(r"\D", "", figure) for figure in _FIGURE.findall(normalise(text))]


def _lost_figure(now: str, old: str, truth: str) -> str | None:
    """One wrong digit hardly moves the CER of a page, and may be all that matters on it."""
    right_now, right_before = (
        Counter(_figures(one)) & Counter(_figures(truth)) for one in (now, old)
    )
    if right_now.total() >= right_before.total():
        return None
    lost = right_before - right_now
    written = (found[0] for found in _FIGURE.finditer(normalise(truth)))
    return next(one for one in written if _figures(one)[0] in lost)


def _parts_at_a_figure(now: str, old: str) -> bool:
    """After any other parting, the rest of two answers may differ with no fault."""
    words = [normalise(text).split() for text in (now, old)]
    at = shared_start(*words)
    first, second = (_figures("".join(one[at : at + 1])) for one in words)
    return bool(first and second and first != second)
