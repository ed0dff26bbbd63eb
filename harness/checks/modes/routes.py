"""A server's other routes answer as its chat route does."""

from functools import partial

from harness.checks.common.requests import image_request, text_only
from harness.checks.modes.compare import (
    Checks,
    ModeCheck,
    answered,
    need_mode,
    supported,
    usual_requests,
)
from harness.checks.scenario import Finding, Subject, judged
from harness.core.request import Request, assistant, user
from harness.core.routes import ROUTES
from harness.judge.claims.contract import SameFinishReason, SamePromptTokens

# What another route may have no field for. The control leaves them out too.
_LEFT_OUT = dict.fromkeys(("top_k", "min_p", "repetition_penalty"))


def _for_route(subject: Subject) -> list[Request]:
    return [request.replace(overrides=_LEFT_OUT) for request in usual_requests(subject)]


def _ending(route: str, subject: Subject) -> Finding:
    need_mode(subject, route)
    request = text_only(subject).sampled(max_tokens=3)
    plain = answered(subject.driver.first_answer(request, "the chat route"))
    says = "An answer cut by the token limit ends with $got on $of, and with $wanted on $other"
    labels = {False: f"the {route} route", True: f"the {route} route's stream"}
    answers = [
        subject.driver.ask(request.replace(mode=route, stream=s), v) for s, v in labels.items()
    ]
    claims = [SameFinishReason(answered(one), plain, says=says) for one in answers]
    return judged(subject, f"The {route} route says why an answer ended", *claims)


def _count(route: str, subject: Subject) -> Finding:
    need_mode(subject, mode := f"{route}-count")
    ask, claims = subject.driver.ask, []
    requests = [one.sampled(max_tokens=1) for one in usual_requests(subject)]
    # Each is first, since a route may leave out the tokens that came from a cache.
    used = [subject.driver.first_answer(one.replace(mode=route), "its answer") for one in requests]
    for one in filter(lambda one: one.generation, used):
        counted = supported(ask(one.request.replace(mode=mode), "the count that it gives first"))
        claims.append(SamePromptTokens(counted, one))
    answered(used[0])
    return judged(subject, f"The {route} route counts a prompt as it then uses it", *claims)


def _stored(subject: Subject) -> Finding:
    need_mode(subject, "responses-stored")

    def continued(first: Request) -> Request:
        said = answered(subject.driver.first_answer(first.replace(mode="responses"))).content
        return first.replace(messages=(*first.messages, assistant(said), user("Go on.")))

    requests = [continued(one) for one in (text_only(subject), image_request(subject, "A"))]
    what = "Leaving the history to the server"
    return ModeCheck("responses-stored", what, "responses", requests=lambda _: requests)(subject)


CHECKS: Checks = {"chat-route": ModeCheck("chat-route", "OpenAI's chat route", requests=_for_route)}
for _route in ROUTES:
    _check = partial(ModeCheck, _route, requests=_for_route)
    CHECKS[_route] = _check(f"The {_route} route")
    CHECKS[f"{_route}-stream"] = _check(f"The {_route} route's stream", changes={"stream": True})
    CHECKS[f"{_route}-ending"] = partial(_ending, _route)
    CHECKS[f"{_route}-count"] = partial(_count, _route)
CHECKS["responses-stored"] = _stored
