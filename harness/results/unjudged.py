"""Which parts of a change no judged check used, why not, and what to do about it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from harness.core.check import Check
from harness.core.text import first_line
from harness.results.failures import culprit
from harness.results.run import Change, Place, Run

NO_BASE = "no-base"  # the code of a check that fails where the base could not start

_UNREACHED = {
    "code": "No check ran its changed lines.",
    "definition": "No check is known to use it, and an import does not count.",
    "data": "No check read this file on both sides, or used what an import read from it.",
    "built": "This engine is built, so it has no line coverage to show that the change ran.",
}
_REACH = "Name a model, scenario or dataset that reaches it, or accept it unjudged."
_MEND = "Remove that cause, or accept the change unjudged."
_ADD = "If a package is missing, pass --with PACKAGE, or add it to packages in harness.toml."
_ACCEPT = "Test it in another way, and accept it unjudged."


def unjudged(run: Run) -> Iterator[Change]:
    """A change for each function, definition or file. An unfinished run cannot tell."""
    if not (run.base and run.finished):
        return
    judged = run.judged_places()
    parts: dict[str, dict[int, Place]] = defaultdict(dict)
    for number, place in run.places_to_judge().items():
        parts[place.title][number] = place
    for places in parts.values():
        left = [place for number, place in places.items() if number not in judged]
        is_partly = len(left) < len(places)
        ran = {
            one.lines for number, one in places.items() if number in judged and one.way is not None
        }
        one_way = [one for one in left if one.way is not None and one.lines in ran]
        is_strict = run.base.strict_lines and any(not one.deleted for one in left)
        if is_partly and not (is_strict or one_way):
            continue
        left = one_way if is_partly and not is_strict else left
        first = min(left, key=lambda place: place.deleted)
        lines = sorted({n for place in left if place.deleted == first.deleted for n in place.lines})
        reaching = [check for check in run.checks if (places.keys() - judged) & {*check.reached}]
        yield Change(
            kind="untested",
            reason=_why(first, reaching, run),
            place=first.replace(lines=lines),
            blocks=run.base.strict_lines,
            unjudged=True,
            engine="",
            model="",
        )


def _why(place: Place, reaching: list[Check], run: Run) -> str:
    if place.way is not None and not reaching:
        return f"No judged check found its changed condition {str(place.way).lower()}. {_REACH}"
    if place.kind == "built":
        return f"{_UNREACHED['built']} {_ACCEPT}"
    if reaching:
        check = min(reaching, key=lambda check: check.status == "pass")
        return f"Only checks that were not judged on both sides ran it. {_example(check)}"
    if run.checks and not any(check.judged for check in run.checks):
        return f"No check was judged on both sides. {_example(run.checks[0])}"
    if place.deleted and place.kind == "code":
        return f"No check ran its deleted lines on the base. {_REACH}"
    return f"{_UNREACHED[place.kind]} {_REACH}"


def _example(check: Check) -> str:
    named = f"{check.id} on {check.model}"
    if check.code == NO_BASE:
        return f"{named} could not start on the base. {_MEND}"
    if check.status == "pass":
        if not check.base or check.base.status == "pass":
            return (
                f"{named} passes, but its outputs could not be compared with the base's. {_ACCEPT}"
            )
        named, check = f"On the base, {named}", check.base
    failure = (wrong := culprit(check)) and wrong.failure
    said = first_line(failure.message if failure else check.reason, 300).rstrip(".")
    return f"{named} says: {said}. {_ADD if re.search('ImportError|No module', said) else _MEND}"
