"""Tool calls and reasoning come back as the model said them, and go in as its template says.

The model's chat template is the oracle, so nothing here parses a call or knows a family.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.checkpoints.templates import standard_names
from harness.checkpoints.twins import dictated_twin
from harness.checks.scenario import Finding, Planned, Scenario, Subject, if_offered, skipped
from harness.checks.tools import formats, inward, outward, own_model
from harness.checks.tools.speaker import Case, Route, Speaker, route_name
from harness.core.cards import TWIN, Card, split_twin
from harness.core.check import CAUSE
from harness.core.routes import ROUTES
from harness.core.script import DICTATION_FILE, Dictation

_OTHER_ROUTES = (*ROUTES, "chat-route")
CASES = outward.CASES | {
    name: Case(find, inward.BUILDS_ON.get(name, ()), every_route=True)
    for name, find in inward.CHECKS.items()
}
CASES |= formats.CASES
# The ids of all other checks.
WITHOUT_TEMPLATE = ("tools/calls", *(f"tools/{name}/*" for name in ("model", *formats.FORMATS)))


def plan(subject: Subject) -> Iterator[Planned]:
    """Ids are tools/TEMPLATE/CASE, with any other route than the usual one before the case."""
    routes = [None, *(route for route in _OTHER_ROUTES if route in subject.driver.info.modes)]
    speakers = _speakers(subject)
    yield from formats.plan(subject, routes, sees=subject.sees and "served" not in speakers)
    if "tools" not in subject.driver.info.takes:
        skip = partial(skipped, "The engine takes no tools", "unsupported")
        yield "calls", partial(if_offered, skip, subject)
        return
    if "served" not in speakers:
        yield from own_model.plan(subject)
    for template, speaker in speakers.items():
        # A route's checks stand together, since each route has a process of its own.
        for route in routes:
            for name, case in CASES.items():
                if case.every_route or not route:
                    yield f"{template}/{_id(route, name)}", partial(_check, speaker, route, name)


def _speakers(subject: Subject) -> dict[str, Speaker]:
    """The twin that is the engine's model already, or those that it can be started with."""
    card = subject.card
    if card.weights and (Path(card.weights) / DICTATION_FILE).is_file():
        return {"served": Speaker(subject, None, partial(Path, card.weights), CASES)}
    if not subject.driver.info.restartable:
        return {}
    own = _own_template(card)
    names = {"own": own} if own else {name: name for name in standard_names()}
    return {
        shown: Speaker(subject, Dictation(template=name), partial(dictated_twin, name), CASES)
        for shown, name in names.items()
    }


def _own_template(card: Card) -> str | None:
    source = split_twin(card.twin)[0] if card.twin and card.twin.startswith(TWIN) else ""
    return TWIN + source if "/" in source else None


def _id(route: Route, name: str) -> str:
    return f"{route_name(route)}/{name}" if route else name


def _check(speaker: Speaker, route: Route, name: str) -> Finding:
    finding = speaker.outcome(route, name)
    # A conversation that gets no answer fails those that go on from it, all with one message.
    if not finding.failed or (name in inward.CHECKS and finding.evidence.actual is None):
        return finding
    return finding.showing({CAUSE: _id(*speaker.cause(route, name))})


SCENARIO = Scenario("tools", plan, ignores=lambda card: bool(card.twin) and not _own_template(card))
