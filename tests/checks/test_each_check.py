"""Every check passes on a correct engine, and fails for the right reason on a broken one."""

import random

import pytest

from harness.checks import find_scenarios
from tests.broken import altering, opened, raise_, reporting, seeing, spoiled_after
from tests.broken_modes import BROKEN
from tests.toy import Toy, check_of, checks_of, fail, subject_of

SCENARIOS = (
    "load",
    "repeat",
    "swap",
    "chat",
    "params",
    "stream",
    "concurrent",
    "images",
    "long",
    "modes",
)


@pytest.mark.parametrize("thorough", [True, False])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_correct_engine_passes(scenario, thorough):
    checks = checks_of(Toy, scenario, thorough=thorough)
    assert checks
    assert [(check.id, check.reason) for check in checks if check.status != "pass"] == []


@pytest.mark.parametrize("check_id", BROKEN)
def test_a_broken_engine_fails_for_the_right_reason(check_id):
    engine, reason = BROKEN[check_id]
    check = check_of(engine, check_id)
    assert check.status == "fail", check.reason
    assert reason in check.reason
    assert check.evidence.claims
    assert all(claim.of < len(check.evidence.exchanges) for claim in check.evidence.claims)


def test_every_check_has_a_broken_engine():
    planned = {
        f"{scenario.name}/{name}"
        for scenario in find_scenarios(SCENARIOS)
        for name, _ in scenario.checks(subject_of(Toy))
    }
    assert planned == set(BROKEN)


def test_the_short_form_of_repeat_has_every_interruption():
    engine, _ = BROKEN["repeat/after-refused"]
    spoiled = spoiled_after(lambda p, _: bool(p.images) and not p.images[0].width)
    assert check_of(engine, "repeat/same-request", thorough=False).status == "pass"
    assert check_of(spoiled, "repeat/interrupted", thorough=False).status == "fail"


def test_a_seed_that_does_not_repeat_its_sample_fails():
    rng = random.Random(0)
    check = check_of(altering(lambda _, r: r.sampled(seed=rng.randrange(10**6))), "params/seed")
    assert (check.status, "one seed gives two samples" in check.reason) == ("fail", True)


def test_a_value_that_the_engine_refuses_is_a_skip():
    picky = altering(lambda _, r: raise_(fail("refused", "no min_p")) if r.sampling.min_p else r)
    check = check_of(picky, "params/min_p")
    assert (check.status, "no min_p" in check.reason) == ("skip", True)


def test_a_leak_is_not_taken_for_an_ignored_parameter():
    check = check_of(spoiled_after(lambda *_: True), "params/top_k")
    assert check.status == "fail"
    assert "where a fresh process says" in check.reason


def test_a_model_with_one_word_for_every_card_still_sees_them():
    terse = reporting(lambda _, generation: generation.replace(text="Code"))
    assert check_of(terse, "load/image-changes-answer").status == "pass"


def test_a_model_that_opens_every_answer_alike_still_sees_the_image():
    class Wordy(Toy):
        info = Toy.info.replace(features=())

        def logits(self, context, ids):
            return super().logits(context if len(ids) > 30 else "", ids)

    assert check_of(Wordy, "load/image-changes-answer").status == "pass"


def test_a_one_word_answer_is_no_sign_of_an_ignored_temperature():
    terse = reporting(lambda _, g: g.replace(text="Code", completion_tokens=None))
    assert check_of(terse, "params/temperature").status == "skip"


def test_max_tokens_holds_on_an_engine_with_no_finish_reason():
    silent = reporting(lambda _, generation: generation.replace(finish_reason=None))
    assert check_of(silent, "params/max_tokens").status == "pass"


@pytest.mark.parametrize(("kind", "status"), [("refused", "skip"), ("crashed", "fail")])
def test_an_engine_may_decline_webp_but_not_crash_on_it(kind, status):
    engine = seeing(lambda _, i: opened(i).format == "WEBP" and raise_(fail(kind, "no WebP")))
    check = check_of(engine, "images/webp")
    assert (check.status, "no WebP" in check.reason) == (status, True)


def test_a_crash_on_a_cut_character_does_not_hide_an_ignored_seed():
    def change(_, request):
        if request.sampling.max_tokens > 20:
            raise fail("crashed", "'utf-8' codec can't decode byte 0xe2")
        return request.sampled(seed=0)

    assert "seed is ignored" in check_of(altering(change), "params/seed").reason


@pytest.mark.parametrize(
    ("check_id", "crashes"),
    [
        ("chat/image-place", lambda request: isinstance(request.messages[0].parts[0], str)),
        ("images/exif-rotation", lambda request: "sideways" in request.images[0].name),
        ("load/image-changes-answer", lambda request: request.images[0].name == "B.png"),
    ],
)
def test_a_crash_is_not_excused_as_a_trait_of_the_model(check_id, crashes):
    engine = altering(lambda _, r: raise_(fail("crashed", "no kernel")) if crashes(r) else r)
    check = check_of(engine, check_id)
    assert (check.status, "no kernel" in check.reason) == ("fail", True)


def test_a_reply_with_a_bar_goes_back_as_one_part():
    table = reporting(lambda _, generation: generation.replace(text="| a | b |"))
    second = check_of(table, "chat/continued").evidence.exchanges
    assert {one.request.messages[1].parts for one in second if one.request.messages[1:]} == {
        ("| a | b |",)
    }
