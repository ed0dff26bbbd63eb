"""What `modes` blames on a mode and what it does not, and the real engines' modes."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.checks.modes import same_answer, video
from harness.core.cards import Card
from harness.core.engine import Mode, StartError
from harness.engines.driver import Driver
from harness.jobs.run.store import load_run
from tests.broken import altering, raise_, reporting, spoiled_after
from tests.broken_modes import CRASHING, WRONG, in_mode
from tests.toy import Toy, check_of, checks_of, fail, subject_of
from tests.toy_server import varying


def failing(checks):
    return [check.id for check in checks if check.status in ("fail", "error")]


def test_a_fault_of_one_mode_fails_no_other():
    assert failing(checks_of(in_mode("kv-8bit", WRONG), "modes")) == ["modes/kv-8bit"]


def test_a_fault_of_the_plain_way_is_not_blamed_on_a_mode():
    two_images_crash = altering(
        lambda _, r: raise_(fail("crashed", "no")) if len(r.images) == 2 else r
    )
    assert failing(checks_of(two_images_crash, "modes")) == []
    assert check_of(two_images_crash, "modes/converted").reason.endswith("in 3 of 4 requests.")
    assert check_of(CRASHING, "modes/converted").status == "skip"


def test_state_fails_a_mode_only_if_the_plain_way_keeps_none():
    leaking = spoiled_after(lambda *_: True)
    assert check_of(leaking, "modes/thread").status == "pass"
    assert check_of(in_mode("thread", leaking), "modes/thread").status == "fail"


@pytest.mark.parametrize(("noise", "status"), [(0.02, "pass"), (1.0, "fail")])
def test_rounding_may_turn_a_text_but_not_move_its_probabilities_far(noise, status):
    assert check_of(in_mode("bfloat16", varying(Toy, noise)), "modes/bfloat16").status == status


def test_rounding_that_the_reference_shows_too_is_the_models():
    magnifying = in_mode("bfloat16", varying(Toy, 1.0))
    subject = subject_of(magnifying)
    subject = replace(subject, reference=Driver(subject.reference.setup, starter=magnifying))
    assert same_answer.CHECKS["bfloat16"](subject).status == "pass"


def test_quantised_weights_are_held_to_their_dequantised_copy():
    def coarse(setup):
        return (WRONG if "4bit" in setup.options.get("way", "") else Toy)(setup)

    assert check_of(coarse, "modes/4bit").status == "pass"
    assert check_of(in_mode("4bit", varying(Toy, 0.1)), "modes/4bit").status == "fail"


@pytest.mark.parametrize(
    ("log", "status", "code"),
    [("unrecognized arguments: --kv-bits", "skip", "unsupported"), ("KeyError", "fail", "crashed")],
)
def test_a_mode_that_does_not_start_fails_unless_the_release_lacks_it(log, status, code):
    class Starting(Toy):
        info = Toy.info.replace(
            modes={"kv-8bit": Mode(options={"x": 1}, unsupported_if="unrecognized")}
        )

        def __init__(self, setup):
            if setup.options:
                raise StartError("It exited", log)
            super().__init__(setup)

    check = check_of(Starting, "modes/kv-8bit")
    assert (check.status, check.code) == (status, code)


def test_an_engine_that_answers_with_its_own_model_is_not_held_to_a_script():
    check = check_of(lambda setup: Toy(), "stream/script-text")
    assert (check.status, check.code) == ("skip", "unsupported")


def run_modes(command, engine, *checks):
    flags = [word for check in checks for word in ("--check", check)]
    status, output = command("run", "--engine", engine, "--model", "tiny-idefics3", *flags)
    return status, output, {c.id: c for c in load_run(Path("reports/run")).checks}


@pytest.mark.parametrize(("engine", "count"), [("mlx", 35), ("mlx-server", 38)])
def test_the_stack_passes_every_mode_that_it_has(command, engine, count):
    Path("harness.toml").write_text("strict_skips = true")
    status, output, checks = run_modes(command, engine, "modes/*", "stream/script-*")
    assert status == 0, output
    assert {c.code for c in checks.values() if c.status != "pass"} == {"unsupported"}
    assert sum(check.status == "pass" for check in checks.values()) == count


def test_llama_cpp_quantises_speculates_and_takes_a_url(command):
    names = ("4bit", "kv-8bit", "*-draft", "image-url", "defaults")
    _, output, checks = run_modes(command, "llama-cpp", *(f"modes/{name}" for name in names))
    assert [check.status for check in checks.values()] == ["pass"] * 6, output


def test_a_scripted_twin_shows_that_llama_cpp_python_overruns_max_tokens(command, script):
    check_id = "stream/script-cut-characters"
    _, _, checks = run_modes(command, "llama-cpp", check_id)
    assert 'max_tokens=2 is "café"' in checks[check_id].reason
    assert command("replay", "reports/run", "--check", check_id, "--save", "kept")[0] == 1
    assert script("kept", python=(sys.executable,))[0] == 1


@pytest.mark.releases
def test_a_reproduction_converts_with_the_engine_that_runs_it(command, script):
    from harness.engines.registry import find_recipe, find_setup

    model, check_id = "twin:qwen3_5", "modes/converted"
    assert (
        command("run", "--engine", "mlx-vlm@0.6.4", "--model", model, "--check", check_id)[0] == 1
    )
    assert command("replay", "reports/run", "--check", check_id, "--save", "kept")[0] == 1
    for release, status in (("0.6.4", 1), ("0.6.5", 0)):
        found = find_recipe(find_setup(f"mlx-vlm@{release}", model)).environment
        python = ("env", f"LD_PRELOAD={found.env.get('LD_PRELOAD', '')}", found.python)
        assert script("kept", python=python)[0] == status


def test_a_cache_that_is_wrong_from_its_first_request_fails():
    check = check_of(in_mode("prefix-cache", WRONG), "modes/prefix-cache")
    assert (check.status, "The cache changes the answer" in check.reason) == ("fail", True)


def test_a_scripted_check_names_the_twin_that_ran(command, tmp_path):
    asked = ("--check", "stream/script-byte-fallback", "--out", str(tmp_path / "out"))
    status, printed = command("run", "--engine", "mlx", "--model", "tiny-idefics3", *asked)
    [check] = harness.load_run(tmp_path / "out").checks
    assert (status, check.model, check.model_run) == (0, "tiny-idefics3", "scripted tiny-llava")
    assert "It ran on a scripted tiny-llava." in printed


def test_a_disk_cache_that_is_never_read_is_not_judged():
    missing = in_mode("disk-cache", reporting(lambda _, g: g.replace(cached_tokens=0)))
    check = check_of(missing, "modes/disk-cache")
    assert (check.status, "took nothing from its cache" in check.reason) == ("skip", True)


@pytest.mark.parametrize(("room", "status"), [(0, "skip"), (16, "fail")])
def test_a_twin_is_blamed_for_deafness_only_if_its_prompt_holds_the_sound(room, status):
    class Deaf(Toy):
        def read(self, request):
            heard = ["silence"] * room * len(request.images)
            return [*heard, *(text for turn in request.messages for text in turn.texts)]

    subject = subject_of(Deaf)
    setup = subject.driver.setup.replace(card=Card(name="toy", twin="twin:toy", sees=True))
    subject = replace(subject, driver=Driver(setup, starter=Deaf))
    assert video.CHECKS["sound"](subject).status == status
