"""Puts first the checks that are likeliest to show a fault, in parts that each end soon."""

import glob
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from harness.checks.scenario import Subject
from harness.core.engine import Setup, StartError
from harness.core.errors import HarnessError
from harness.engines.driver import Driver
from harness.jobs.pull_request import calls, outputs
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.uses import Code
from harness.jobs.pull_request.words import stems, words_near
from harness.jobs.run.units import Unit

_PART = 8  # checks; a unit's results come together, and one thread makes them all
_NAMED = 3  # the weight of a word in the name of a changed file or function
_OUR_WORDS = {"audio": "sound", "apc": "prefix cache", "specu": "draft", "quant": "4bit"}


def in_order(units: Sequence[Unit], diff: Diff, code: Code) -> list[Unit]:
    """Outputs show most changes, and soonest. A check is likely if it is named like the change."""
    quick = (outputs.SCENARIO, calls.SCENARIO)
    first = [unit for unit in units if unit.scenario in quick]
    rest = [(unit, _listed(unit)) for unit in units if unit.scenario not in quick]
    # Where its checks cannot be listed, the patterns that chose them stand in.
    names = {name for unit, ids in rest for name in ids or unit.choices.checks}
    scores = _scores(names, diff, code)
    parts: list[tuple[float, Unit]] = []
    for unit, ids in rest:
        ids.sort(key=lambda id_: -scores[id_])
        if len(ids) <= _PART * 3 // 2:
            parts.append((max((scores[n] for n in ids or unit.choices.checks), default=0), unit))
            continue
        for start in range(0, len(ids), _PART):
            own = replace(unit.choices, checks=tuple(map(glob.escape, ids[start : start + _PART])))
            parts.append((scores[ids[start]], replace(unit, choices=own)))
    ranked = [unit for _, unit in sorted(parts, key=lambda part: -part[0])]
    return [*first[:1], *ranked[:1], *first[1:], *ranked[1:]]


def _scores(ids: set[str], diff: Diff, code: Code) -> dict[str, float]:
    weights: dict[str, float] = {}
    for file, edit in diff.edits.items():
        weights |= dict.fromkeys(stems(words_near(code, file, edit)), 1)
    for file in diff.digests:
        changed = (*own.come, *own.went) if (own := diff.edits.get(file)) else ()
        names = (file.partition("/")[2] or file, *(one.name for one in changed))
        weights |= dict.fromkeys(stems(names), _NAMED)
    for theirs in [stem for stem in _OUR_WORDS if stem in weights]:
        weights |= dict.fromkeys(stems([_OUR_WORDS[theirs]]), weights[theirs])
    by_id = {id_: sorted(stems([id_])) for id_ in ids}
    counts = Counter(stem for found in by_id.values() for stem in found)
    return {
        id_: sum(weights.get(stem, 0) * math.log(len(ids) / counts[stem]) for stem in found)
        for id_, found in by_id.items()
    }


def _listed(unit: Unit) -> list[str]:
    """The ids of its checks, or none if only a started engine can tell them."""

    def refuse(_: Setup) -> NoReturn:
        raise StartError("The plan starts no engine.")

    choices, target = unit.choices, unit.target
    own = Driver(target.setup, starter=refuse)
    other = Driver(target.reference, starter=refuse) if target.reference else None
    subject = Subject(own, other, seed=choices.seed, thorough=choices.thorough)
    try:
        names = [name for name, _ in unit.scenario.checks(subject, unit.case)]
    except HarnessError:
        return []
    return [id_ for name in names if choices.selects(id_ := f"{unit.scenario.name}/{name}")]
