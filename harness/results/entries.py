"""Each check with the gate's view of it, and which of them share a cause."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from harness.core.check import Check
from harness.core.text import line_list
from harness.results.causes import EXPLAINS, SHARED, SHIFTS, Signature, missing, signature
from harness.results.run import Change, Place, Run, TargetKey, target_of

Group = Literal["blocking", "error", "known", "skip", "pass"]

_NAMED_BY_CODE = (("skip", "unsupported"), *(("fail", code) for code in SHIFTS))


def stand_in(check: Check) -> str:
    return check.stand_in and f"It ran on a {check.stand_in}."


@dataclass(frozen=True)
class Entry:
    """A check with the gate's view of it, or a change that no check of this run stands behind."""

    name: str
    target: TargetKey
    check: Check | None
    changes: tuple[Change, ...]

    @property
    def scenario(self) -> str:
        return "change" if self.place else self.name.partition("/")[0]

    @property
    def place(self) -> Place | None:
        """The part of a change that it says was not judged."""
        return self.changes[0].place if self.changes else None

    @property
    def blocker(self) -> Change | None:
        """The change that keeps the run from passing, one that fails it first."""
        found = [change for change in self.changes if change.blocks or change.unjudged]
        return max(found, key=lambda change: change.blocks, default=None)

    @cached_property
    def signature(self) -> Signature:
        if self.check and (self.check.status != "pass" and self.word != "not comparable"):
            return signature(self.check)
        if package := missing(self.sentence):
            return Signature("missing", package)
        # Only the comparison with the baseline speaks against it.
        return Signature(self.word, re.sub(r"[\d.,]+", "", self.sentence))

    @property
    def group(self) -> Group:
        if self.blocker:
            return "blocking" if self.blocker.blocks else "error"
        if self.check is None:
            return "skip"
        return "known" if self.check.status == "fail" else self.check.status

    @property
    def word(self) -> str:
        """The status in a word or two."""
        if self.check is None:
            return "not judged" if self.place else self.changes[0].kind
        if self.blocker and self.blocker.kind != "newly failing":
            return self.blocker.kind
        if (self.check.status, self.check.code) in _NAMED_BY_CODE:
            return self.check.code
        failed_before = any(change.kind == "still failing" for change in self.changes)
        return "still failing" if failed_before and not self.blocker else self.check.status

    @property
    def sentence(self) -> str:
        if self.check is None:
            return self.changes[0].reason
        excuse = self.check.listed if self.group == "known" else None
        reason = (self.blocker or self.check).reason
        return " ".join(filter(None, (reason, stand_in(self.check), excuse)))

    @property
    def anchor(self) -> str:
        """The same in every report, so that a link outlives a rerun."""
        key = ascii((*filter(None, self.target), self.name, self.check is None and self.sentence))
        slug = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")[:48]
        return f"{slug}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def entries_of(run: Run, found: Sequence[Change]) -> list[Entry]:
    changes: defaultdict[tuple[TargetKey, str | None], list[Change]] = defaultdict(list)
    for change in found:
        changes[target_of(change), change.check].append(change)
    entries = [
        Entry(c.id, target_of(c), c, tuple(changes.pop((target_of(c), c.id), ())))
        for c in run.checks
    ]
    return entries + [
        Entry(_name_of(change), target_of(change), None, (change,))
        for unmatched in changes.values()
        for change in unmatched
        if change.blocks or change.unjudged
    ]


def _name_of(change: Change) -> str:
    if place := change.place:
        where = line_list(place.file, place.lines) if place.lines else place.file
        return f"{place.name} in {where}".removeprefix(" in ") + " (deleted)" * place.deleted
    return change.check or ("changed lines" if change.kind == "untested" else "all cases")


def by_cause(entries: list[Entry]) -> list[list[Entry]]:
    signed = [(entry, entry.signature) for entry in entries]
    present = {(entry.target, found.kind) for entry, found in signed}
    causes: defaultdict[object, list[Entry]] = defaultdict(list)
    for entry, found in signed:
        roots = (root for root, kinds in EXPLAINS.items() if found.kind in kinds)
        root = next((root for root in roots if (entry.target, root) in present), None)
        where = None if found.kind in SHARED else entry.target
        causes[where, Signature(root) if root else found].append(entry)
    # With --base, whatever fails on the very same changed lines has one cause.
    merged: defaultdict[object, list[Entry]] = defaultdict(list)
    for key, group in causes.items():
        lines = (lead := min(group, key=_tells_least)).check and lead.check.lines
        merged[repr(lines) if lines and lead.group == "blocking" else key] += group
    return [sorted(one, key=_tells_least) for one in merged.values()]


def _tells_least(entry: Entry) -> tuple[bool, bool, bool]:
    has_evidence = entry.check and entry.check.evidence.exchanges
    is_located = entry.check and entry.check.lines and entry.check.evidence.stage
    return not is_located, entry.signature.kind not in EXPLAINS, not has_evidence
