"""Starts at the edges: each declared flag and config key, and each published form of a twin."""

from collections.abc import Iterator
from functools import partial

from pydantic import JsonValue

from harness.checkpoints.forms import FORMS
from harness.checks.common.requests import image_request, text_only
from harness.checks.crosscheck import crosscheck
from harness.checks.modes.compare import ModeCheck, answered
from harness.checks.scenario import Finding, Planned, Subject, attempt, judged, skipped
from harness.core.cards import TWIN
from harness.core.engine import Mode
from harness.core.request import Request
from harness.engines.registry import find_spec
from harness.engines.spec import Setting
from harness.judge.claims.contract import Answers


def plan(subject: Subject) -> Iterator[Planned]:
    setup = subject.driver.setup
    if not subject.driver.info.restartable:
        return
    spec = find_spec(setup)
    for name, setting in spec.settings(setup).items():
        if setting.declared.values(name):
            yield name, partial(_setting, subject, name, setting)
    # Only where transformers has written the checkpoint is it known what it accepts.
    if spec.architectures(setup) and str(subject.card.twin).startswith(TWIN):
        for form, (words, _) in FORMS.items():
            what = f"Publishing the checkpoint with {words}"
            check = ModeCheck(Mode(form=form).spelled, what, logprobs=True, requests=_one)
            yield f"checkpoint-{form}", partial(check, subject)


def _one(subject: Subject) -> list[Request]:
    return [image_request(subject, "A")]


def _setting(subject: Subject, name: str, setting: Setting) -> Finding:
    key, declared = name.partition("-")[2], setting.declared
    beside = setting.mode(None)
    without = image_request(subject, "A").replace(mode=beside.spelled if beside.options else None)
    answered(subject.driver.first_answer(without, f"a request without {key}"))
    values, findings = declared.values(name), list[Finding]()
    for value in (*[declared.default] * (declared.default not in (None, False)), *values):
        findings.append(attempt(subject, partial(_value, subject, key, setting, value)))
        if findings[-1].status in ("fail", "error"):
            return findings[-1]
    passed = [finding for finding in findings if finding.passed]
    said = f"{len(passed)} of {len(findings)} values of {key} work, and any other is refused"
    return passed[0].reworded(said) if passed else findings[0]


def _value(subject: Subject, key: str, setting: Setting, value: JsonValue) -> Finding:
    mode, what = setting.mode(value), f"{key}={value}"
    if value == setting.declared.default:
        left_out, what = setting.mode(None).spelled, f"Writing out the default {what}"
        return ModeCheck(mode.spelled, what, left_out, requests=_one)(subject)
    if setting.control:
        control = setting.control(value).spelled
        return ModeCheck(mode.spelled, what, control, logprobs=True, requests=_one)(subject)
    request = image_request(subject, "A")
    if mode.variant and subject.reference and crosscheck(subject, request, chunked=False).passed:
        finding = crosscheck(subject, request.replace(mode=mode.spelled), chunked=False)
        # transformers does not have every key that an engine has.
        return skipped(finding.reason, "unsupported") if finding.status == "error" else finding
    with subject.driver.history() as history:
        asked = [one.replace(mode=mode.spelled) for one in (request, text_only(subject))]
        if (first := history.ask(asked[0], f"a request with {what}")).failure:
            is_edge = not setting.declared.choices and setting.declared.kind != "boolean"
            is_ended = setting.is_command and first.failure.kind != "hung"
            if first.failure.kind == "refused" or (
                is_edge and (is_ended or not history.has_started)
            ):
                return skipped(f"It refuses {what}", "refused")
            return judged(subject, "", Answers(first))
        labels = [f"request {number} of 2 at once, with {what}" for number in (1, 2)]
        more = history.overlap(asked, labels) if subject.offers("overlap") else []
        claims = [Answers(one, may_refuse=True) for one in (first, *more)]
        return judged(subject, f"It answers with {what}", *claims)
