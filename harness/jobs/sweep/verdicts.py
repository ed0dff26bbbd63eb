"""What a swept answer is worth, what a setting is worth, and which one to recommend."""

from collections.abc import Callable, Sequence
from statistics import fmean

from rapidfuzz.distance import LCSseq, Levenshtein

from harness.core.answer_text import normalise
from harness.core.score import Score
from harness.judge import scores as scoring
from harness.judge.claims.claim import PASS, Judgement
from harness.results.sweep import (
    Output,
    Recommendation,
    Setting,
    Spread,
    TextVerdict,
    Value,
)

# Transcripts that differ only in layout and headers stay well inside both.
LEAST_KEPT = 0.85  # of the text's length
GARBLED_CER = 0.2
# Settings closer than this in CER are equally good, and the milder one wins.
EQUAL_CER = 0.01

_WORST_FIRST: tuple[TextVerdict, ...] = ("unanswered", "loops", "garbled", "truncated", "clean")


def judge_output(
    case: str,
    text: str,
    finish_reason: str | None,
    reference: str | None,
    control: Output | None = None,
    soundness: Judgement = PASS,
) -> Output:
    """Without a reference text, what the control read before any loop stands in for it."""
    score = scoring.score(text, reference, truncated=finish_reason == "length")
    verdict, reason, loses_text = _verdict(text, score, reference, control)
    # An empty answer is told by its length, above.
    if soundness.status == "fail" and soundness.code != "empty" and verdict != "loops":
        verdict = "loops" if soundness.code == "loop" else "garbled"
        reason, loses_text = f"{soundness.reason}.", True
    cured = control is not None and control.verdict == "loops" and verdict != "loops"
    return Output(
        case=case,
        verdict=verdict,
        reason=reason,
        false_cure=cured and loses_text,
        text=text,
        score=score,
        finish_reason=finish_reason,
        same_as_control=text == control.text if control and control.score else None,
    )


def summarise(values: dict[str, Value], outputs: Sequence[Output], *, control: bool) -> Setting:
    by_seed: dict[int, list[Score]] = {}
    for output in outputs:
        if output.score:
            by_seed.setdefault(output.seed, []).append(output.score)

    def spread(figure: Callable[[list[Score]], float | None]) -> Spread | None:
        found = [value for scores in by_seed.values() if (value := figure(scores)) is not None]
        return Spread(mean=fmean(found), low=min(found), high=max(found)) if found else None

    return Setting(
        values=values,
        control=control,
        verdict=min((output.verdict for output in outputs), key=_WORST_FIRST.index),
        false_cure=any(output.false_cure for output in outputs),
        cer=spread(lambda scores: scoring.combined(scores).cer),
        wer=spread(lambda scores: scoring.combined(scores).wer),
        repeats=spread(lambda scores: sum(score.repeats for score in scores)),
        length=spread(lambda scores: sum(score.length for score in scores)),
        outputs=tuple(outputs),
    )


def recommend(
    settings: Sequence[Setting], severity: Callable[[dict[str, Value]], float]
) -> Recommendation:
    """The mildest of the best that end every loop and spoil nothing. The control is first."""
    control = settings[0]
    healthy = {o.case for o in control.outputs} - {o.case for o in _unclean(control)}
    # A page that the control cuts short or misreads is not for a setting to mend.
    excused = {
        (o.case, o.verdict) for o in control.outputs if o.verdict in ("garbled", "truncated")
    }
    working = [
        setting
        for setting in settings
        if not setting.false_cure
        and all((output.case, output.verdict) in excused for output in _unclean(setting))
        and len(_unclean(setting)) < len(setting.outputs)
    ]
    if not working:
        return Recommendation(values=None, reason=_why_none(settings))
    fewest = min(len(_unclean(setting)) / len(setting.outputs) for setting in working)
    working = [s for s in working if len(_unclean(s)) / len(s.outputs) == fewest]
    lowest = min(_cer(setting) for setting in working)
    best = min(
        (setting for setting in working if _cer(setting) <= lowest + EQUAL_CER),
        key=lambda setting: severity(setting.values),
    )
    if best is control:
        reason = f"Keep {best.label}: nothing loops, and no other setting reads clearly better."
        return Recommendation(values=best.values, reason=reason, healthy_cost=0.0)

    looped = any(output.verdict == "loops" for output in control.outputs)
    gain = "ends every loop without losing text" if looped else "reads the cases best"
    reason = f"Use {best.label}, the mildest setting that {gain}."
    before, after = (_cer_on(setting, healthy) for setting in (control, best))
    if before is None or after is None:
        unscored = "" if best.cer else " With no reference text, what follows a loop is unchecked."
        return Recommendation(values=best.values, reason=reason + unscored)
    reason += f" On the cases that were clean, CER goes from {before:.3f} to {after:.3f}."
    return Recommendation(values=best.values, reason=reason, healthy_cost=after - before)


def _verdict(
    text: str, score: Score, reference: str | None, control: Output | None
) -> tuple[TextVerdict, str, bool]:
    """The verdict, its reason, and whether text is lost."""
    if loop := score.loop:
        return "loops", f"It has {loop}.", False
    got, source = normalise(text), "the reference"
    if reference is not None:
        wanted = normalise(reference)
    else:
        wanted, source = normalise(_sound_part(control)), "the control"
    if wanted and len(got) < LEAST_KEPT * len(wanted) and not score.truncated:
        return "truncated", f"It ends at {len(got)} characters; {source} has {len(wanted)}.", True
    # The token limit is not the setting's doing, so only what came before it is judged.
    wanted = wanted[: len(got)] if score.truncated and got else wanted
    if reference is not None:
        errors = Levenshtein.distance(wanted, got)
    else:  # more text than the control's may well be right
        errors = len(wanted) - LCSseq.similarity(wanted, got[: len(wanted) * 3 // 2])
    if (rate := errors / max(len(wanted), 1)) > GARBLED_CER:
        return "garbled", f"It differs from {source} in {rate:.0%} of the characters.", True
    if score.truncated:
        return "truncated", "It ends at the token limit.", False
    if not got and reference is None:
        return "truncated", "It is empty.", True
    return "clean", "", False


def _sound_part(control: Output | None) -> str:
    loop = control.score.loop if control and control.score else None
    text = control.text if control else ""
    return text[: loop.onset + loop.period] if loop else text


def _why_none(settings: Sequence[Setting]) -> str:
    groups: dict[str, list[str]] = {}
    for setting in settings:
        outcome = "a false cure" if setting.false_cure else setting.verdict
        groups.setdefault(outcome, []).append(setting.label)
    wording = {
        "loops": "the answer loops",
        "a false cure": "a loop ends only by losing text (a false cure)",
        "garbled": "the text is garbled",
        "truncated": "the text is cut short",
        "unanswered": "there is no answer",
    }
    one_axis = len(settings[0].values) == 1
    clauses = []
    for group, labels in groups.items():
        values = ", ".join(label.partition("=")[2] for label in labels)
        where = f"at {values}" if one_axis else f"in {len(labels)} of {len(settings)}"
        clauses.append(f"{wording[group]} {where}")
    return f"No setting works: {'; '.join(clauses)}."


def _unclean(setting: Setting) -> list[Output]:
    return [output for output in setting.outputs if output.verdict != "clean"]


def _cer(setting: Setting) -> float:
    return setting.cer.mean if setting.cer else 0.0


def _cer_on(setting: Setting, cases: set[str]) -> float | None:
    scores = [o.score for o in setting.outputs if o.score and o.case in cases]
    return scoring.combined(scores).cer if scores else None
