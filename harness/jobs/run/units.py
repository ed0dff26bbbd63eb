"""A unit of work: one scenario, or one case of it, on one engine and model."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from harness.checks.scenario import Scenario
from harness.core.case import Case
from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.settings import Settings

NO_REFERENCE = "none"


@dataclass(frozen=True)
class Target:
    """An engine with its model and options, and the reference that it is compared with."""

    setup: Setup
    reference: Setup | None = None
    reference_required: bool = True  # named by the user, so its absence is an error, not a skip


@dataclass(frozen=True)
class Choices:
    """The options that every unit of a run shares."""

    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    thorough: bool = False
    checks: tuple[str, ...] = ()  # patterns of the ids to run; empty is all
    narrowed: bool = False  # to some checks, or to a dataset that the settings need not list
    whole: bool = False  # the settings' matrix as it is written
    ad_hoc: bool = False  # another engine or model than the matrix names
    keep_going: bool = False  # an engine that rejects its model or options does not end the run
    every_twin: bool = False

    def selects(self, check_id: str) -> bool:
        return any(matches(check_id, pattern) for pattern in self.checks or ("*",))


@dataclass(frozen=True)
class Unit:
    """A scenario, or one case of it. One machine runs it from start to end."""

    target: Target
    scenario: Scenario
    case: Case | None
    choices: Choices
    earlier: Check | None = None  # the baseline's result for its case

    @property
    def may_have_checks(self) -> bool:
        """False where --check surely selects none. Only a started engine can list them."""
        own = f"{self.scenario.name}/{self.case.name if self.case else ''}"
        openings = [re.split(r"[*?\[]", pattern)[0] for pattern in self.choices.checks or ("*",)]
        return any(own.startswith(one) or one.startswith(own) for one in openings)


def matches(check_id: str, pattern: str) -> bool:
    return check_id == pattern or fnmatchcase(check_id, pattern)
