"""Which models and scenarios a change calls for, and why."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from operator import or_
from pathlib import PurePosixPath

from harness.core.text import few
from harness.jobs.pull_request.base import Before
from harness.jobs.pull_request.diff import Diff


class Depth(IntEnum):
    OUTPUTS = 0
    CORE = 1  # those of `CORE` that run a changed line, or all of them if coverage cannot tell
    REACHING = 2  # all that run a changed line
    ALL = 3


# Where a model's own code meets state, batches, caches and conversion. The other checks take the
# same path through it as the requests whose outputs are compared.
CORE = (
    *("repeat/same-request", "repeat/other-sizes", "swap/same-bytes", "long/small-steps"),
    *("modes/converted", "modes/4bit", "modes/kv-8bit", "modes/prefill", "modes/prompt-cache"),
    *("modes/batch-image-sizes", "modes/batch-text-lengths", "modes/batch-prompt-lengths"),
    *("modes/good-draft", "modes/bad-draft", "modes/frames", "modes/video"),
)
_WORDS = {
    Depth.CORE: "the checks of state, batches, caches and conversion",
    Depth.REACHING: "every check that runs a changed line",
    Depth.ALL: "every check",
}


@dataclass
class Choice:
    depths: dict[str, Depth] = field(default_factory=dict)  # by model
    served: dict[str, Depth] = field(default_factory=dict)  # by model, on the engine's server
    reasons: list[str] = field(default_factory=list)

    def add(self, model: str, depth: Depth, why: str = "", *, served: bool = False) -> None:
        depths = self.served if served else self.depths
        if why and depth > depths.get(model, -1):
            where = " on the server" * served
            self.reasons.append(f"{model}{where} gets {_WORDS[depth]}, {why}.")
        depths[model] = max(depth, depths.get(model, depth))


def choose(
    diff: Diff,
    standard: tuple[str, ...],
    architectures: dict[str, str | None],
    survey: Callable[[], dict[str, list[Before]]],
    *,
    has_server: bool,
) -> Choice:
    """`architectures` has a twin for each name that a path may hold, where there is one.

    `survey` gives, for each model, the base's lines on a few requests.
    """
    choice, surveyed = Choice(), survey() if diff.edits else {}
    compared: list[str] = []
    for file in (*diff.others, *diff.edits):
        ran = {model: _union(one.ran(file) for one in checks) for model, checks in surveyed.items()}
        wanted = diff.edits[file].old if file in diff.edits else ()
        users = [model for model, lines in ran.items() if any(lines & one for one in wanted)]
        compared += users
        # What a plain call does not run may be run by a batch, a cache or the server.
        is_plain = all(_union(ran.values()) & one for one in wanted)
        # The base's coverage says nothing of a new file, which may be found at run time.
        is_unknown = file in diff.others or diff.edits[file].is_new_file
        is_plain = is_plain and not is_unknown and not diff.edits[file].defines
        further = Depth.ALL if is_unknown else Depth.CORE if is_plain else Depth.REACHING
        if named := _architecture_of(file, architectures):
            own = architectures[named] or next((m for m in (*users, *ran) if ran[m]), None)
            if own is None:
                choice.reasons.append(f"{named} has no twin, so nothing runs {file}.")
            elif ran.get(own):
                choice.add(own, further, f"for the change to {file}")
            else:
                choice.add(own, Depth.ALL, f"because {file} belongs to {named}")
            if own and users and own not in users:
                choice.add(users[0], further, f"because it runs the change to {file}")
            continue
        kind = "is new" if is_unknown else "is shared code"
        kind = "has no line coverage" if file in diff.others else kind
        first, *rest = standard
        choice.add(first, max(further, Depth.REACHING), f"because {file} {kind}")
        for model in rest:
            choice.add(model, Depth.CORE, "as one of the standard set")
        if has_server:
            choice.add(first, further, f"because {file} {kind}", served=True)
            for model in rest[-1:]:  # what already fails on the first would hide a new fault
                choice.add(model, Depth.CORE, "as one of the standard set", served=True)
        if users and not set(users) & set(standard):
            choice.add(users[0], Depth.CORE, f"because it runs the change to {file}")
    if others := [model for model in dict.fromkeys(compared) if model not in choice.depths]:
        choice.reasons.append(f"Outputs are compared on {few(others)}, which run changed lines.")
    if not (diff.edits or diff.others):
        choice.reasons.append(f"No code changed, so only {standard[0]}'s outputs are compared.")
    for model in others or standard[: not choice.depths]:
        choice.add(model, Depth.OUTPUTS)
    return choice


def _architecture_of(file: str, architectures: Iterable[str]) -> str | None:
    """By a folder's name, or else the file's. Projects write qwen3_vl, qwen3-vl and qwen3vl."""
    path, names = PurePosixPath(file), {_bare(name): name for name in architectures}
    parts = map(_bare, (*path.parent.parts, path.stem))
    return next((names[part] for part in parts if part in names), None)


def _bare(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower())


def _union(parts: Iterable[int]) -> int:
    return reduce(or_, parts, 0)
