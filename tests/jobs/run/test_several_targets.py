"""Models that do not load, and one engine with two sets of options."""

from harness.core.secrets import placeholder
from harness.jobs.run.store import load_run

ENTRY = """
[[matrix]]
engines = ["toy"]
models = ["{model}"]
scenarios = ["load", "repeat"]
against = "none"
options = {{ {options} }}
"""

RAISES = f"second_call={placeholder('raise')}"
CHECKS = ("--check", "repeat/same-request", "--check", "load/answers")


def configure(shell, *entries):
    matrix = "".join(ENTRY.format(model=model, options=options) for model, options in entries)
    (shell.folder / "harness.toml").write_text(f'baseline = "baseline.json"\n{matrix}')


def results(shell, path="reports/run"):
    checks = load_run(shell.folder / path).checks
    return [(c.model, c.options, c.status) for c in checks if c.id == "repeat/same-request"]


def test_a_model_that_does_not_load_costs_only_its_own_checks(shell):
    starts = shell.folder / "starts"
    configure(
        shell,
        ("tiny-glm-ocr", f'start = "unsupported", starts = "{starts}"'),
        ("tiny-llava", 'colour = "red"'),
        ("tiny-qwen3-vl", 'start = "crash"'),
        ("tiny-idefics3", ""),
    )
    shell("run", *CHECKS, status=3)
    assert [(check["status"], check["code"]) for check in shell.saved()["checks"]] == [
        *[("skip", "unsupported")] * 2,
        *[("error", "rejected")] * 2,
        *[("error", "not-started")] * 2,
        *[("pass", "")] * 2,
    ]
    assert starts.read_text() == "started\n"


def test_an_unsupported_model_passes_only_beside_one_that_was_checked(shell):
    unsupported = ("tiny-glm-ocr", 'start = "unsupported"')
    configure(shell, unsupported)
    assert "Nothing was checked" in shell("run", *CHECKS, status=3)
    configure(shell, unsupported, ("tiny-idefics3", ""))
    shell("run", *CHECKS)


def test_an_option_that_every_model_rejects_is_bad_usage(shell):
    configure(shell, ("tiny-llava", 'colour = "red"'), ("tiny-idefics3", 'colour = "red"'))
    assert "no such option" in shell("run", *CHECKS, status=2)


def test_two_sets_of_options_are_kept_apart(shell):
    plain, faulty = ("tiny-idefics3", ""), ("tiny-idefics3", 'second_call = "raise"')
    both = [("tiny-idefics3", "", "pass"), ("tiny-idefics3", RAISES, "fail")]
    configure(shell, plain, faulty)
    printed = shell("run", *CHECKS, status=1)
    assert results(shell) == both
    assert f"toy ({RAISES}) on tiny-idefics3" in printed
    assert f"""--engine-option 'second_call="{placeholder("raise")}"'""" in printed
    shell("replay", "reports/run", "--engine-option", "second_call=raise", status=1)
    shell("accept", "reports/run")

    configure(shell, plain)
    shell("run", *CHECKS)
    shell("accept", "reports/run")
    assert results(shell, "baseline.json") == both

    # The failure that was accepted for one set does not excuse a new set's.
    configure(shell, faulty, ("tiny-idefics3", 'second_call = "raise", delay = 0'), plain)
    shell("run", *CHECKS, status=1)
    changes = shell.saved()["verdict"]["changes"]
    assert [(c["options"], c["kind"]) for c in changes if c["check"] == "repeat/same-request"] == [
        (RAISES, "still failing"),
        (f"delay=0, {RAISES}", "newly failing"),
    ]
