"""Runs a unit's checks on the checkout, and holds each to what the base did."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from harness.checks.scenario import Finding, Subject, as_check
from harness.core.check import Check
from harness.core.generation import Exchange
from harness.core.request import Sampling
from harness.jobs.pull_request import outputs, races
from harness.jobs.pull_request.accepted import acceptance
from harness.jobs.pull_request.base import Before, base_results, on_base
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.judging import Kind, confirmed, noise_of, rule
from harness.jobs.pull_request.recording import Recorded, Recorder
from harness.jobs.run.baselines import for_the_gate
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit
from harness.results.failures import how_it_changed
from harness.results.run import TargetKey, target_of

Ruling = tuple[Kind, Finding]
_OLD_RACE = "It comes and goes, and further runs of both sides do not show that it is new."
_NOT_OFFERED: outputs.Output = {"outcome": "unsupported"}  # the base did not even start


@dataclass(frozen=True)
class Gating:
    """What the threads of one run share."""

    diff: Diff
    # The targets and scenarios whose checks all run. The others' must reach a changed line.
    whole: set[tuple[TargetKey, str]]
    accepted: tuple[str, ...] = ()
    rulings: dict[tuple[TargetKey, object], Ruling] = field(default_factory=dict)
    one_sided: set[tuple[TargetKey, bool]] = field(default_factory=set)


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
        earlier = base_results(unit, self._diff, self._base)
        asked = unit
        if (target_of(unit.target.setup), unit.scenario.name) not in self._gating.whole:
            if not (reaching := [id_ for id_, one in earlier.items() if one.reaches(self._diff)]):
                return
            asked = _narrowed(unit, reaching)
        for made in self._head.recorded(asked):
            check = made.check
            if before := earlier.get(check.id):
                check = self._compared(unit, made, before)
            if check.status != "pass" and acceptance(check) in self._gating.accepted:
                check = check.replace(status="known", listed="This was accepted with the change.")
            yield check.replace(lines=self._changed_lines(made))
        self.close()

    def _compared(self, unit: Unit, made: Recorded, before: Before) -> Check:
        check, old = made.check, before.check
        if check.status == "error" and check.code == old.code != "harness":
            reason = f"{check.reason} The base cannot make this check either."
            return check.replace(status="skip", reason=reason)
        if check.status == "error" and check.code in ("not-started", "rejected"):
            check = check.replace(status="fail", code="crashed")
        if made.overlaps:
            check = check.replace(severity=None)  # timing decides which answer is spoilt, and where
            if _is_worse(check, old) and not self._is_race_of(self._head, unit, check):
                return check.replace(status="known", listed=_OLD_RACE)
            is_cured = (old.status, check.status) == ("fail", "pass")
            if is_cured and not self._is_race_of(self._base, unit, old):
                old = for_the_gate(check)
        elif _is_worse(check, old):
            # A fault that comes and goes may have spared the base when it was first run.
            old = self._again(self._base, unit, check)
        # A check that was put right explains its own outputs, unless it only shows them.
        is_explained = old.status == "fail" and check.scenario != outputs.SCENARIO.name
        if not (_is_worse(check, old) or (check.status == "pass" and is_explained)):
            check = self._with_outputs(unit, made, before) or check
        return check.replace(base=old.replace(engine=check.engine))

    def _again(self, side: Recorder, unit: Unit, check: Check) -> Check:
        asked = _narrowed(on_base(unit, self._diff) if side is self._base else unit, [check.id])
        return for_the_gate(side.recorded(asked)[0].check)

    def _is_race_of(self, side: Recorder, unit: Unit, failed: Check) -> bool:
        """Whether only `side` has this fault. Once that is shown, it stands for its others."""
        other = self._base if side is self._head else self._head
        key = (target_of(unit.target.setup), side is self._head)
        if key not in self._gating.one_sided and races.is_one_sided(
            lambda: self._again(side, unit, failed).status != "pass",
            lambda: not _is_worse(failed.replace(severity=None), self._again(other, unit, failed)),
        ):
            self._gating.one_sided.add(key)
        return key in self._gating.one_sided

    def _with_outputs(self, unit: Unit, made: Recorded, before: Before) -> Check | None:
        head, check = self._head.subject(unit), made.check
        ruled = None
        for key, exchange in reversed(made.exchanges.items()):
            old = before.outputs.get(key) if before.outputs else _NOT_OFFERED
            if old and outputs.first_difference(made.outputs[key], old, noise_of(head)):
                ruled = self._ruling(unit, exchange) or ruled
                if ruled and ruled[0] != "fixed":
                    return as_check(head, check.id, ruled[1]).replace(options=check.options)
        return ruled and check.replace(fixed=ruled[1].reason)

    def _ruling(self, unit: Unit, exchange: Exchange) -> Ruling | None:
        """One request stands for all of its kind, since a change to a model alters hundreds."""
        request, target = exchange.request, target_of(unit.target.setup)
        is_plain = request.sampling == Sampling(max_tokens=request.sampling.max_tokens)
        kind = (len(request.images), len(request.messages) > 1, is_plain, request.script is None)
        rulings = self._gating.rulings
        if known := rulings.get((target, "regression")) or rulings.get((target, kind)):
            said = (
                "Its outputs changed too"
                + {
                    "fixed": ", as did others that are now closer to the reference.",
                    "regression": ", as did others that are now further from the reference.",
                    "changed": ", as did others that nothing can judge.",
                }[known[0]]
            )
            return known[0], Finding(known[1].status, said, code=known[1].code)
        head, base = self._head.subject(unit), self._base.subject(on_base(unit, self._diff))
        base = replace(base, reference=head.reference)
        if not (shift := confirmed(head, base, exchange)):
            return None
        ruled = rule(head, base, shift)
        rulings[target, "regression" if ruled[0] == "regression" else kind] = ruled
        return ruled

    def _changed_lines(self, made: Recorded) -> dict[str, list[int]]:
        ran = {
            file: [line for line, sign in edit.new.items() if sign & made.lines.get(file, 0)]
            for file, edit in self._diff.edits.items()
        }
        return {file: sorted(lines) for file, lines in ran.items() if lines}


def _is_worse(check: Check, old: Check) -> bool:
    if check.status == "fail":
        return old.status != "fail" or bool(how_it_changed(check, old))
    return check.status in ("skip", "error") and old.status == "pass"


def _narrowed(unit: Unit, ids: list[str]) -> Unit:
    return replace(unit, choices=replace(unit.choices, checks=tuple(map(glob.escape, ids))))
