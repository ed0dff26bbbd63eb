"""What matters in a run, most urgent first. Every kind of output is written from this."""

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from harness.core.cards import card_names
from harness.core.check import Check
from harness.core.engine import split_engine
from harness.report.wording import shell, shown_path
from harness.reproduce.replay_source import chooses_code, runs_own_code
from harness.runs.record import RUN_FILE, Change, Run, TargetKey, Verdict, target_of

Group = Literal["blocking", "error", "known", "skip", "pass"]

GROUPS: dict[Group, str] = {
    "blocking": "Blocking",
    "error": "Not judged",
    "known": "Known failures",
    "skip": "Skipped",
    "pass": "Passed",
}
_ONE_OFF = ("hunt", "replay")  # scenarios whose runs make no baseline
_UNJUDGED = Verdict(outcome="not judged", headline="The gate has not judged this run.")


@dataclass(frozen=True)
class Entry:
    """A check with the gate's view of it, or a change that no check of this run stands behind."""

    name: str
    target: TargetKey
    check: Check | None
    changes: tuple[Change, ...]

    @property
    def scenario(self) -> str:
        return self.name.partition("/")[0]

    @property
    def blocker(self) -> Change | None:
        return next((change for change in self.changes if change.blocks), None)

    @property
    def group(self) -> Group:
        if self.blocker:
            return "blocking"
        if self.check is None:
            return "skip"
        return "known" if self.check.status == "fail" else self.check.status

    @property
    def word(self) -> str:
        """The status in a word or two."""
        if self.check is None:
            return self.changes[0].kind
        if self.blocker and self.blocker.kind != "newly failing":
            return self.blocker.kind
        failed_before = any(change.kind == "still failing" for change in self.changes)
        return "still failing" if failed_before and not self.blocker else self.check.status

    @property
    def sentence(self) -> str:
        if self.check is None:
            return self.changes[0].reason
        return (self.blocker or self.check).reason

    @property
    def anchor(self) -> str:
        """The same in every report, so that a link outlives a rerun."""
        key = ascii((*filter(None, self.target), self.name, self.check is None and self.sentence))
        slug = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")[:48]
        return f"{slug}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Advice:
    text: str
    command: str | None = None


class Outline:
    def __init__(self, run: Run, out_dir: Path | None) -> None:
        self.run = run
        self.verdict = run.verdict or _UNJUDGED
        self.run_file = None if out_dir is None else shown_path(out_dir / RUN_FILE)
        self.entries = _entries(run, self.verdict)
        self.targets = list(dict.fromkeys(entry.target for entry in self.entries))
        self.several = len(self.targets) > 1
        self.has_variants = len({key[:2] for key in self.targets}) < len(self.targets)
        self.groups: dict[Group, list[Entry]] = {group: [] for group in GROUPS}
        for entry in self.entries:
            self.groups[entry.group].append(entry)
        self.urgent = _mixed(self.groups["blocking"]) + _mixed(self.groups["error"])

    def counts(self) -> str:
        words = {"known": "known to fail"}
        return ", ".join(
            f"{len(entries):,} {words.get(group, GROUPS[group].lower())}"
            for group, entries in self.groups.items()
            if entries
        )

    def where(self, entry: Entry) -> str:
        return f"{entry.name} ({entry.target})" if self.several else entry.name

    def news(self) -> list[Change]:
        """Changes that do not block, and that a maintainer would still want to hear of."""
        kinds = ("fixed", "better", "worse", "drift", "not comparable", "missing")
        changes = [c for c in self.verdict.changes if not c.blocks and c.kind in kinds]
        return sorted(changes, key=lambda change: kinds.index(change.kind))

    def replay(self, entry: Entry) -> str | None:
        check = entry.check
        if not (self.run_file and check and check.evidence.exchanges):
            return None
        setup = self.run.tested_by(check).setup
        words = ["harness", "replay", self.run_file, "--check", check.id]
        # A replay runs a command, or calls an address, only if its own flags name it.
        untrusted = chooses_code(setup) or runs_own_code(setup.card)
        if self.several or untrusted:
            words += ["--engine", check.engine, "--model", check.model]
        for key, value in setup.options.items() if untrusted or self.has_variants else ():
            words += ["--engine-option", f"{key}={json.dumps(value, ensure_ascii=False)}"]
        return shell(words)

    def advice(self) -> list[Advice]:
        """What to do next."""
        advice = []
        blocking, errors = self.groups["blocking"], self.groups["error"]
        if command := next(filter(None, map(self.replay, blocking)), None):
            text = "See it again. Add --save DIR for a reproduction to attach to an issue."
            advice.append(Advice(text, command))
        if command := self._bisect(blocking[0]) if blocking else None:
            advice.append(Advice("Another release passes. Find the one that changed it.", command))
        if any(e.check and e.check.score and e.check.score.repeats for e in blocking):
            text = "To learn what ends a loop, run harness sweep --param repetition_penalty on it."
            advice.append(Advice(text))
        if errors:
            text = "Some checks could not be made. Remove the cause that each names, and run again."
            advice.append(Advice(text))
        if not self.run.complete:
            advice.append(Advice("The run is unfinished. Repeat its command with --resume."))
        elif self.run_file and not errors and any(e.scenario not in _ONE_OFF for e in blocking):
            text = (
                "If the change is intended, make this run the baseline."
                if self.verdict.baseline
                else "To block only on new failures from now on, make this run the baseline."
            )
            advice.append(Advice(text, shell(["harness", "accept", self.run_file])))
        return advice

    def _bisect(self, failed: Entry) -> str | None:
        name, bad = split_engine(failed.target.engine)
        model = failed.target.model
        for entry in self.groups["pass"]:
            other, good = split_engine(entry.target.engine)
            releases = all(version and version[0].isdigit() for version in (good, bad))
            same = (other, entry.target.model, entry.name) == (name, model, failed.name)
            if releases and same and model in card_names():
                subject = ["--engine", name, "--model", model, "--check", failed.name]
                return shell(
                    ["harness", "bisect", *subject, "--good", f"{good}", "--bad", f"{bad}"]
                )
        return None


def _entries(run: Run, verdict: Verdict) -> list[Entry]:
    changes: defaultdict[tuple[TargetKey, str | None], list[Change]] = defaultdict(list)
    for change in verdict.changes:
        changes[target_of(change), change.check].append(change)
    entries = [
        Entry(c.id, target_of(c), c, tuple(changes.pop((target_of(c), c.id), ())))
        for c in run.checks
    ]
    return entries + [
        Entry(change.check or "all cases", target_of(change), None, (change,))
        for unmatched in changes.values()
        for change in unmatched
        if change.blocks
    ]


def _mixed(entries: list[Entry]) -> list[Entry]:
    """One from each scenario in turn, so that a flood from one cannot bury the others."""
    kinds: defaultdict[tuple[TargetKey, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        kinds[entry.target, entry.scenario].append(entry)
    return [entry for turn in zip_longest(*kinds.values()) for entry in turn if entry]
