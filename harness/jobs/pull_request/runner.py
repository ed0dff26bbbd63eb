"""Runs a unit's checks on the checkout, and holds each to what the base did."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from harness.checkpoints.weights import architecture
from harness.checks.scenario import Finding, Subject, as_check
from harness.core.check import Check, Parting
from harness.core.generation import Exchange
from harness.core.record import digest
from harness.core.text import first_line
from harness.jobs.pull_request import calls, outputs, races
from harness.jobs.pull_request.accepted import Accepted
from harness.jobs.pull_request.base import Before, base_results, is_start, narrowed, on_base
from harness.jobs.pull_request.calls.comparing import compare_tests
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.moves import Moves, Rulings, moves_of
from harness.jobs.pull_request.proofs import Proof
from harness.jobs.pull_request.recording import Ran, Recorded, Recorder
from harness.jobs.run.answers import went_from
from harness.jobs.run.baselines import for_the_gate
from harness.jobs.run.changes import JUDGED, is_scored
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit
from harness.results.failures import NO_ANSWER, how_it_changed
from harness.results.run import TargetKey, lines_by_file, target_of
from harness.results.unjudged import NO_BASE

_OLD_RACE = "It comes and goes, and further runs of both sides do not show that it is new."


@dataclass(frozen=True)
class Gating:
    """What the threads of one run share."""

    diff: Diff
    # The targets and scenarios whose checks all run. The others' must reach a changed line.
    whole: set[tuple[TargetKey, str]]
    proofs: list[Proof]
    accepted: Accepted
    by_answers: bool = False  # for an upgrade, in which other outputs may move
    # By whether their checks are accepted too, since those block nothing.
    rulings: dict[tuple[TargetKey, bool], Rulings] = field(default_factory=dict)
    one_sided: set[tuple[TargetKey, bool]] = field(default_factory=set)
    judged: set[int] = field(default_factory=set)  # the proofs that hold so far


class BaseRunner(Runner):
    def __init__(self, gating: Gating, on_exchange: Callable[[Exchange], None]) -> None:
        super().__init__(on_exchange)
        self._gating, self._diff = gating, gating.diff
        self._head = Recorder(self._diff.checkout, on_exchange)
        self._base = Recorder(self._diff.base, on_exchange)

    def subject(self, unit: Unit) -> Subject:
        return self._head.subject(unit)

    def close(self) -> None:
        self._head.close()
        self._base.close()

    def checks(self, unit: Unit) -> Iterator[Check]:
        for check in self._calls(unit) if unit.scenario is calls.SCENARIO else self._requests(unit):
            if check.status != "pass" and self._gating.accepted.excuses(check):
                check = check.replace(status="known", listed="This was accepted with the change.")
            yield check
        self.close()

    def _calls(self, unit: Unit) -> Iterator[Check]:
        named = [one.removeprefix("calls/").partition("::") for one in unit.choices.checks]
        file, tests = named[0][0], [test for *_, test in named]
        for name, one in compare_tests(unit, self._diff, file, tests).items():
            check = as_check(self.subject(unit), f"calls/{file}::{name}", one.finding)
            check = check.replace(judged=check.status != "skip")
            yield self._with_places(unit, check, one.head, one.base)

    def _requests(self, unit: Unit) -> Iterator[Check]:
        earlier = base_results(unit, self._diff, self._base)
        start = next((one for id_, one in earlier.items() if is_start(id_) and one.crashed), None)
        asked = unit
        if not (start or (target_of(unit.target.setup), unit.scenario.name) in self._gating.whole):
            if not (reaching := [id_ for id_, one in earlier.items() if one.reaches(self._diff)]):
                return
            asked = unit if any(map(is_start, reaching)) else narrowed(unit, reaching)
        for made in self._head.recorded(asked):
            if before := earlier.get(made.check.id, start):
                check = self._compared(unit, made, before)
            else:  # the base does not offer it
                check = made.check.replace(judged=made.check.status == "pass")
            yield self._with_places(unit, check, made.ran, before.coverage() if before else Ran())

    def _compared(self, unit: Unit, made: Recorded, before: Before) -> Check:
        check, old = made.check, before.check.replace(id=made.check.id)
        if check.status == "error" and check.code == old.code != "harness":
            reason = f"{check.reason} The base cannot make this check either."
            return check.replace(status="skip", reason=reason)
        if check.status == "error" and check.code in ("not-started", "rejected"):
            check = check.replace(status="fail", code="crashed")
        is_unstarted = old.code in ("not-started", "crashed") and not before.outputs
        is_unstarted &= old.status == "error" or not made.overlaps
        if made.overlaps and not is_unstarted:
            check = check.replace(severity=None)  # timing decides which answer is spoilt, and where
            if _is_worse(check, old) and not self._is_race_of(unit, check, the_base=False):
                return check.replace(status="known", listed=_OLD_RACE)
            is_cured = (old.status, check.status) == ("fail", "pass")
            if is_cured and not self._is_race_of(unit, old, the_base=True):
                old = for_the_gate(check)
        elif (_is_worse(check, old) or check.code in NO_ANSWER) and not is_unstarted:
            # A fault that comes and goes may have spared the base at first, or struck it just once.
            old = self._again(unit, check, on_the_base=True)
        moves = Moves() if _is_worse(check, old) else self._moves(unit, made, before, old)
        if moves.blocker:
            blocked = as_check(self._head.subject(unit), check.id, _told(moves.blocker, check, old))
            check = blocked.replace(options=check.options)
        elif moves.is_whole and _reads_otherwise(check, old) and not _is_truer(check, old):
            tie = Parting(before=digest(old.evidence.actual), excuse="They part at a tie.")
            check = check.replace(parting=tie)
        if is_unstarted and check.status == "fail" and _is_worse(check, old):
            why = first_line(old.reason.replace(old.engine, "it")).rstrip(".")
            reason = f"The base could not start ({why}), so this may not be new. {check.reason}"
            return check.replace(status="error", code=NO_BASE, reason=reason)
        return check.replace(
            base=old.replace(engine=check.engine),
            fixed=None if moves.blocker else moves.fixed,
            judged=_is_judged(check, old, moves),
        )

    def _moves(self, unit: Unit, made: Recorded, before: Before, old: Check) -> Moves:
        head, check = self._head.subject(unit), made.check
        # A check that was put right explains its own outputs, unless it only shows them, or the
        # base answered none of its requests.
        is_explained = _is_truer(check, old) or (
            (old.status, check.status) == ("fail", "pass")
            and check.scenario != outputs.SCENARIO.name
            and any(one["outcome"] == "answered" for one in before.outputs.values())
        )

        def base() -> Subject:
            return replace(self._base.subject(on_base(unit, self._diff)), reference=head.reference)

        accepted = self._gating.accepted.excuses(check.replace(untracked=self._loaded(made.ran)))
        rulings = self._gating.rulings.setdefault((target_of(check), accepted), Rulings())
        how = {"is_explained": is_explained, "by_answers": self._gating.by_answers}
        return moves_of(made, before, head, base, rulings, **how)

    def _alone(self, unit: Unit, check: Check, *, on_the_base: bool) -> Recorded:
        """The check again, in processes that share no request with any other."""
        unit = narrowed(on_base(unit, self._diff) if on_the_base else unit, [check.id])
        root = self._diff.base if on_the_base else self._diff.checkout
        with Recorder(root, self._on_exchange) as recorder:
            return recorder.recorded(replace(unit, choices=replace(unit.choices, keep_going=True)))[
                0
            ]

    def _again(self, unit: Unit, check: Check, *, on_the_base: bool) -> Check:
        return for_the_gate(self._alone(unit, check, on_the_base=on_the_base).check)

    def _is_race_of(self, unit: Unit, failed: Check, *, the_base: bool) -> bool:
        """Whether only one side has this fault. Once that is shown, it stands for its others."""
        key, again = (target_of(unit.target.setup), the_base), partial(self._again, unit, failed)
        if key not in self._gating.one_sided and races.is_one_sided(
            lambda: again(on_the_base=the_base).status != "pass",
            lambda: not _is_worse(failed.replace(severity=None), again(on_the_base=not the_base)),
        ):
            self._gating.one_sided.add(key)
        return key in self._gating.one_sided

    def _with_places(self, unit: Unit, check: Check, head: Ran, base: Ran) -> Check:
        gating = self._gating
        reached = self._reached(unit, check, head, base)
        # A process that took other checks' requests too may have run these lines for those alone.
        if check.judged and (new := reached - gating.judged):
            needs = {gating.proofs[number].place.deleted for number in new}
            if False in needs and not head.is_alone:
                head = self._alone(unit, check, on_the_base=False).ran
            if True in needs and not base.is_alone:
                base = self._alone(unit, check, on_the_base=True).ran
            reached = self._reached(unit, check, head, base)
            gating.judged.update(reached)
        return check.replace(
            reached=sorted(reached),
            lines=lines_by_file(gating.proofs[number].place for number in reached),
            untracked=self._loaded(head),
        )

    def _reached(self, unit: Unit, check: Check, head: Ran, base: Ran) -> set[int]:
        proofs, card = dict(enumerate(self._gating.proofs)), unit.target.setup.card
        model_type = architecture(card) if any(one.key for one in proofs.values()) else None
        reached = {n for n, proof in proofs.items() if proof.holds(head, base, model_type)}
        # Where one definition is all that changed, another result shows that it was used.
        was = check.base and check.base.status
        moved = (check.fixed and was != "error") or (check.status, was) == ("fail", "pass")
        is_sole = len(self._diff.digests) == len({one.place.title for one in proofs.values()}) == 1
        if moved and is_sole:
            reached |= {n for n, one in proofs.items() if one.place.kind in ("definition", "data")}
        return reached

    def _loaded(self, ran: Ran) -> list[str]:
        return [file for file in self._diff.untracked if file in ran.lines]


def _reads_otherwise(check: Check, old: Check) -> bool:
    texts = {check.evidence.actual, old.evidence.actual}
    return is_scored((check, old)) and None not in texts and len(texts) == 2


def _rates(check: Check, old: Check) -> list[float]:
    """The old CER and the new one, for another answer to a case with a true text."""
    scores = (old.score, check.score) if _reads_otherwise(check, old) else ()
    return [score.cer for score in scores if score and score.cer is not None]


def _is_truer(check: Check, old: Check) -> bool:
    """Whether the true text says that another answer is no worse."""
    rates = _rates(check, old)
    return bool(rates) and rates[-1] <= rates[0]


def _told(blocker: Finding, check: Check, old: Check) -> Finding:
    """With both answers to a case, and what its true text says of them."""
    if not _reads_otherwise(check, old):
        return blocker
    said = went_from(old.evidence.actual or "", check.evidence.actual or "")
    blocker = blocker.showing(actual=check.evidence.actual)
    if (rates := _rates(check, old)) and rates[0] < rates[-1]:
        said += (
            f" That is further from the true text: CER went from {rates[0]:.3f} to {rates[-1]:.3f}."
        )
        if blocker.code == "changed":
            return replace(blocker, reason=said, code="regression")
    return replace(blocker, reason=f"{said} {blocker.reason}")


def _is_judged(check: Check, old: Check, moves: Moves) -> bool:
    """Whether the lines that it ran count. One fault hides another, unless outputs are compared."""
    if check.status not in JUDGED:
        return False
    if moves.blocker or _is_worse(check, old):
        return True
    if check.status != "pass" or check.scenario == outputs.SCENARIO.name:
        return moves.is_whole
    is_cured = old.status in ("fail", "known")
    has_own_claims = (old.status == "pass" or old.code == "unsupported") and not moves.is_open
    return is_cured or has_own_claims or moves.is_whole


def _is_worse(check: Check, old: Check) -> bool:
    if check.status == "fail":
        return old.status != "fail" or bool(how_it_changed(check, old))
    return check.status in ("skip", "error") and old.status == "pass"
