"""Each form that a conversation can take on each route. conversations.json has the bodies."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.checks.common.comparing import same
from harness.checks.common.requests import code_image, text_only
from harness.checks.inputs.edges import harmless, sent
from harness.checks.modes.compare import answered
from harness.checks.scenario import Finding, Planned, Subject, skipped
from harness.core.plain import Json
from harness.core.request import Request
from harness.core.routes import ROUTES

_BODIES = Path(__file__).with_name("conversations.json")


def plan(subject: Subject) -> Iterator[Planned]:
    wire = subject.driver.info.wire
    if not (wire and wire.route.endswith("/chat/completions")):
        return
    for kind, groups in json.loads(_BODIES.read_bytes()).items():
        for name, bodies in groups.items():
            if subject.sees or "image" not in name:
                check = _spelling if kind == "spelling" else _forms
                yield f"{kind}-{name}", partial(check, subject, name, bodies)


def _requests(subject: Subject, name: str, bodies: Json) -> tuple[Request, dict[str, Request]]:
    """A usual request on the route that `name` starts with, and one with each body's fields."""
    route = next((one for one in ROUTES if name.startswith(f"{one}-")), None)
    usual, text = text_only(subject).replace(mode=route), json.dumps(bodies)
    if "image" in name:
        data = base64.b64encode(code_image(subject, "A").read()).decode()
        text = text.replace("<url>", "data:image/png;base64,<png>").replace("<png>", data)
    return usual, {words: usual.replace(extra=one) for words, one in json.loads(text).items()}


def _spelling(subject: Subject, name: str, bodies: Json) -> Finding:
    """The route's reference says that all the bodies mean the same."""
    asked = _requests(subject, name, bodies)[1]
    if name.startswith("max_"):
        if name not in subject.driver.info.fields:
            return skipped(f"The server does not declare {name}", "unsupported")
        asked = {k: one.replace(overrides={"max_tokens": None}) for k, one in asked.items()}
    first, *others = (subject.driver.first_answer(one, words) for words, one in asked.items())
    says = f"Two spellings of {name} get different answers: $of said $got, and $other $wanted"
    findings = [same(subject, other, answered(first), says) for other in others]
    finding = next((one for one in findings if not one.passed), findings[0])
    return finding.reworded(f"{len(asked)} spellings of {name} agree")


def _forms(subject: Subject, name: str, bodies: Json) -> Finding:
    usual, asked = _requests(subject, name, bodies)
    passed = f"It takes or refuses {len(asked)} forms of a conversation"
    return harmless(subject, sent(subject, usual, asked), passed)
