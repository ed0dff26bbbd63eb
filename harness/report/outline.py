"""What matters in a run, most urgent first. Every kind of output is written from this."""

import json
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from harness.core.cards import card_names
from harness.core.engine import split_engine
from harness.core.text import counted, few, line_list
from harness.engines.trust import chooses_code, runs_own_code
from harness.report.wording import shell, shown_path
from harness.results.causes import story
from harness.results.entries import Entry, Group, by_cause, entries_of
from harness.results.run import ONE_OFF, RUN_FILE, Change, Run, TargetKey, Verdict, target_of
from harness.results.unjudged import NO_BASE

GROUPS: dict[Group, str] = {
    "blocking": "Blocking",
    "error": "Not judged",
    "known": "Known failures",
    "skip": "Skipped",
    "pass": "Passed",
}
_UNJUDGED = Verdict(outcome="not judged", headline="The gate has not judged this run.")


@dataclass(frozen=True)
class Cause:
    """Entries that probably have one cause. The first one stands for them all."""

    lead: Entry
    others: list[Entry]
    story: dict[str, str]  # what was asked, what was expected and what came

    @property
    def hint(self) -> str | None:
        if (found := self.lead.signature).kind == "missing":
            return f"The engine lacks a package. To add it, pass --with {found.detail}."
        if self.lead.check and (lines := self.lead.check.lines):
            return f"Changed lines that it ran: {', '.join(starmap(line_list, lines.items()))}"
        hint = self.lead.signature.hint if self.lead.group == "blocking" else None
        return hint and f"Where to look (a guess): {hint}."

    @property
    def also(self) -> str:
        if self.lead.place:
            return f"{counted(len(self.others), 'more part')} of the change, for the same reason"
        models = len({entry.target for entry in (self.lead, *self.others)})
        where = f", on {models} engines or models" if models > 1 else ""
        return f"{counted(len(self.others), 'more check')} with probably the same cause{where}"


@dataclass(frozen=True)
class Advice:
    text: str
    command: str | None = None


class Outline:
    def __init__(self, run: Run, out_dir: Path | None) -> None:
        self.run = run
        self.verdict = run.verdict or _UNJUDGED
        self.run_file = None if out_dir is None else shown_path(out_dir / RUN_FILE)
        self.entries = entries_of(run, self.verdict.changes)
        self.targets = list(
            dict.fromkeys(entry.target for entry in self.entries if entry.target.engine)
        )
        self.several = len(self.targets) > 1
        self.has_variants = len({key[:2] for key in self.targets}) < len(self.targets)
        self.groups: dict[Group, list[Entry]] = {group: [] for group in GROUPS}
        for entry in self.entries:
            self.groups[entry.group].append(entry)
        twins = {target_of(tested.setup) for tested in run.tested if tested.card.twin}
        self.causes = [
            Cause(lead, others, story(lead.check, lead.target in twins) if lead.check else {})
            for group in ("blocking", "error")
            for lead, *others in by_cause(self.groups[group])
        ]
        self.urgent = [c.lead for c in self.causes] + [e for c in self.causes for e in c.others]
        checks = (entry for entry in self.entries if not entry.place)
        self.scenarios = list(dict.fromkeys(e.scenario for e in checks if "/" in e.name))

    def matrix(self) -> dict[TargetKey, list[Entry | None]]:
        """For each engine and model, the most urgent check of each scenario."""
        found: dict[tuple[TargetKey, str], Entry] = {}
        for group in ("blocking", "error", "known", "pass", "skip"):
            for entry in self.groups[group]:
                found.setdefault((entry.target, entry.scenario), entry)
        return {key: [found.get((key, name)) for name in self.scenarios] for key in self.targets}

    def without_twin(self) -> list[str]:
        return [
            f"{counted(len(names), 'architecture')} of {engine} had no twin: {', '.join(names)}."
            for engine, names in self.run.without_twin.items()
        ]

    def scope(self) -> list[str]:
        """For a run with --base: what was chosen and why, and what nothing looked at."""
        if not (base := self.run.base):
            return []
        ran = dict.fromkeys(check.scenario for check in self.run.checks)
        modes = dict.fromkeys(
            c.id.partition("/")[2] for c in self.run.checks if c.scenario == "modes"
        )
        loaded = {file for check in self.run.checks for file in check.untracked}
        idle = sorted({place.file for place in base.places if place.stray} - loaded)
        return [
            *base.reasons,
            f"Scenarios: {', '.join(ran)}." + f" Modes: {few(modes)}." * bool(modes),
            *(f"Untested: {line_list(*place)}" for place in self.run.untested().items()),
            *(f"Not followed line by line: {file}" for file in base.unfollowed if file not in idle),
            *[f"Untracked and never loaded, so not judged: {few(idle)}."] * bool(idle),
        ]

    def counts(self) -> str:
        words = {"known": "known to fail"}
        return ", ".join(
            f"{count:,} {words.get(group, GROUPS[group].lower())}"
            for group, entries in self.groups.items()
            if (count := sum(not entry.place for entry in entries))
        )

    def where(self, entry: Entry) -> str:
        return (
            f"{entry.name} ({entry.target})" if self.several and entry.target.engine else entry.name
        )

    def news(self) -> list[Change]:
        """Changes that do not block, and that a maintainer would still want to hear of."""
        kinds = ("fixed", "better", "changed", "newly skipped", "not comparable", "missing")
        changes = [c for c in self.verdict.changes if c.kind in kinds]
        changes = [change for change in changes if not (change.blocks or change.unjudged)]
        if self.run.base:  # one fix to a model is seen by most checks
            changes = list({(c.kind, c.reason): c for c in reversed(changes)}.values())[::-1]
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
        blocking = [entry for entry in self.urgent if entry.group == "blocking"]
        errors = sum(c.status == "error" and c.code != NO_BASE for c in self.run.checks)
        if command := next(filter(None, map(self.replay, blocking)), None):
            text = "See it again. Add --save DIR for a reproduction to attach to an issue."
            advice.append(Advice(text, command))
        if command := self._bisect(blocking[0]) if blocking else None:
            advice.append(Advice("Another release passes. Find the one that changed it.", command))
        if any(e.check and e.check.score and e.check.score.repeats for e in blocking):
            text = "To learn what ends a loop, run harness sweep --param repetition_penalty on it."
            advice.append(Advice(text))
        again = "repeat the command" + " with --resume" * self.run.resumable
        if errors:
            advice.append(Advice(f"Some checks could not be made. Remove the cause, and {again}."))
        if not self.run.complete:
            advice.append(Advice(f"The run is unfinished, so {again}."))
        elif self.run.base and self.run.base.is_release:
            return advice
        elif self.run_file and not errors and any(e.scenario not in ONE_OFF for e in self.urgent):
            text = "To block only on new failures from now on, make this run the baseline."
            if self.run.base and not any(entry.check for entry in blocking):
                text = (
                    "List what is not about generation under not_generation in harness.toml. "
                    "To merge the rest unjudged, accept it and commit the file."
                )
            elif self.verdict.baseline:
                step = "accept it" if self.run.base else "make this run the baseline"
                text = f"If the change is intended, {step}."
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
