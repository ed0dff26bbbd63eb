"""Which results of a baseline stand for which results of a run."""

import re

from harness.core.check import Check
from harness.core.engine import split_engine
from harness.results.run import Run, TargetKey, target_of

Pair = tuple[Check, Check | None]  # a check, and the baseline's

# The parts of a server's URL that can be spelled in several ways, and the usual spelling.
_URL_SPELLINGS = (
    (r"(/v1)?(/chat/completions)?/*$", ""),
    (r"://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?=[:/]|$)", "://localhost"),
    (r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)", r"\1\2"),
)


def engine_name(engine: str) -> str:
    """Without its version, since a baseline is there to compare versions."""
    if not engine.startswith(("http://", "https://")):
        return " ".join(split_engine(engine)[0].split())
    url = re.sub(r"^\w+://[^/]*", lambda host: host[0].lower(), engine)
    for spelling, usual in _URL_SPELLINGS:
        url = re.sub(spelling, usual, url)
    return url


def counterparts(
    run: Run, baseline: Run, across_engines: bool = False
) -> dict[TargetKey, list[TargetKey]]:
    """For each target of the run, the baseline's targets that stand for it, the closest first.

    `across_engines` pairs two runs that each have one engine, whatever its name.
    """
    ours, theirs = run.targets(), baseline.targets()
    single = across_engines and all(len({k.engine for k in keys}) == 1 for keys in (ours, theirs))
    plain = {k: k._replace(engine="" if single else engine_name(k.engine)) for k in ours + theirs}
    taken, paired = {plain[key] for key in ours}, {}
    for key in ours:
        same = [old for old in theirs if plain[old][:2] == plain[key][:2]]
        # Options may change too, where that leaves no doubt about which earlier set is meant.
        free = [old for old in same if plain[old] not in taken]
        found = [old for old in same if old.options == key.options]
        found = found or (free if len({old.options for old in free}) == 1 else [])
        paired[key] = sorted(found, key=lambda old: old.engine != key.engine)
    return paired


def pair_checks(run: Run, baseline: Run, paired: dict[TargetKey, list[TargetKey]]) -> list[Pair]:
    earlier = {(target_of(check), check.id): check for check in baseline.checks}
    return [
        (c, next(filter(None, (earlier.get((key, c.id)) for key in paired[target_of(c)])), None))
        for c in run.checks
    ]
