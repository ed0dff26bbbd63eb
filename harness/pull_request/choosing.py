"""Which models and scenarios a change calls for, and why."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import PurePosixPath

from harness.core.text import few
from harness.pull_request.base import Before
from harness.pull_request.diff import Diff


@dataclass
class Choice:
    """`deep` models get every scenario, and `shallow` ones only have their outputs compared."""

    deep: list[str] = field(default_factory=list)
    served: list[str] = field(default_factory=list)  # deep ones that the engine's server gets too
    shallow: list[str] = field(default_factory=list)
    whole: set[str] = field(default_factory=set)  # where coverage cannot say which checks matter
    reasons: list[str] = field(default_factory=list)


def choose(
    diff: Diff,
    standard: tuple[str, ...],
    architectures: dict[str, str | None],
    survey: Callable[[], dict[str, list[Before]]],
) -> Choice:
    """`architectures` has a twin for each name that a path may hold, where there is one.

    `survey` gives, for each model, the base's lines on a few requests.
    """
    choice, surveyed = Choice(), survey() if diff.edits else {}
    shared: list[str] = []
    for file in (*diff.edits, *diff.others):
        named = _architecture_of(file, architectures)
        own = architectures[named] if named else None
        ran = {model: _union(one.ran(file) for one in checks) for model, checks in surveyed.items()}
        wanted = diff.edits[file].old if file in diff.edits else ()
        users = [model for model, lines in ran.items() if any(lines & one for one in wanted)]
        choice.shallow += users
        if own and not ran.get(own):
            choice.whole.add(own)
            choice.reasons.append(f"{own} gets every check, for {file} belongs to {named}.")
        elif own or (named and any(ran.values())):
            own = own or next(iter(users or [model for model in ran if ran[model]]))
            choice.reasons.append(f"{own} gets the checks that run the change to {file}.")
            # A server batches, and so takes paths through a model that one call does not.
            choice.served += [own] * (not all(ran[own] & one for one in wanted))
        elif named:
            choice.reasons.append(f"{named} has no twin, so nothing runs {file}.")
        else:
            shared.append(file)
            if users and not set(users) & set(standard):
                own = users[0]
                choice.reasons.append(f"{own} gets the checks that run the change to {file}.")
        choice.deep += [own] if own else []
    if others := [model for model in dict.fromkeys(choice.shallow) if model not in choice.deep]:
        choice.reasons.append(f"Outputs are compared on {few(others)}, which run changed lines.")
    if opaque := [file for file in shared if file in diff.others]:
        choice.whole.update(standard)
        choice.reasons.append(
            f"The standard set ({few(standard)}) gets every check, because line coverage does "
            f"not follow {few(opaque)}."
        )
    elif shared:
        choice.reasons.append(
            f"The standard set ({few(standard)}) gets the checks that run the change to shared "
            f"code: {few(shared)}."
        )
    if shared:
        choice.deep, choice.served = [*standard, *choice.deep], [*standard[:1], *choice.served]
    if not (diff.edits or diff.others):
        choice.reasons.append(f"No code changed, so only {standard[0]}'s outputs are compared.")
    choice.reasons = list(dict.fromkeys(choice.reasons))
    return choice


def _architecture_of(file: str, architectures: Iterable[str]) -> str | None:
    """By a folder's or the file's own name. Projects write qwen3_vl, qwen3-vl and qwen3vl."""
    path = PurePosixPath(file)
    parts = {_bare(part) for part in (*path.parent.parts, path.stem)}
    return next((name for name in architectures if _bare(name) in parts), None)


def _bare(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower())


def _union(parts: Iterable[int]) -> int:
    return reduce(or_, parts, 0)
