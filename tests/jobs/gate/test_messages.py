"""What a maintainer reads: each cause once, in words that point the right way."""

from pathlib import Path

import pytest

from harness.core.errors import UsageError
from tests.broken import ignoring, reporting

TWIN = ("--model", "tiny-idefics3", "--against", "none")


def test_a_stale_image_is_one_cause_everywhere(run):
    planted = ("--engine", "planted", "--engine-option", "fault=stale-features")
    ran = run(None, *planted, *TWIN, "--scenario", "swap")
    assert len(ran.having("fail")) >= 4
    page, summary = (Path("reports/run", name).read_text() for name in ("index.html", "summary.md"))
    for text in (ran.printed, page, summary):
        assert text.count("Where to look (a guess)") == 1
        assert "more checks with probably the same cause" in text


def test_an_engine_that_cannot_start_says_why_once_in_the_verdict(run):
    engine = "cmd:python3 -c 'import a_missing_module' {port}"
    ran = run(None, "--engine", engine, "--model", "toy", "--scenario", "all")
    assert (ran.status, len(ran.having("error")) > 44) == (3, True)
    assert ran.printed.count("No module named") == 2  # as it happens, and in the verdict


def test_texts_are_quoted_where_they_part(serve, run):
    webp = reporting(
        lambda r, g: g.replace(text=g.text + " END") if r.images[0].read()[:4] == b"RIFF" else g
    )
    [check] = run(serve(webp), "--check", "images/webp").run.checks
    assert ' END"' in check.reason


def test_a_twins_noise_is_not_quoted_and_a_bystander_is_not_blamed(run):
    planted = ("--engine", "planted", "--engine-option", "fault=kept-kv-cache")
    [check] = run(None, *planted, *TWIN, "--check", "repeat/same-request").run.checks
    assert '"' not in check.reason
    assert "changed the model's" not in check.reason


def test_a_fields_name_keeps_its_spelling(serve, run):
    ran = run(serve(ignoring("max_tokens", 24)), "--check", "params/max_tokens")
    assert ran.run.checks[0].reason.startswith("max_tokens is ignored")
    assert "Max_tokens" not in ran.printed


def test_an_empty_settings_file_starts_nothing(command):
    Path("harness.toml").write_text("# nothing yet\n")
    with pytest.raises(UsageError, match=r"harness\.toml is empty"):
        command("run")


def test_accepting_needs_no_cache(serve, run, command, monkeypatch):
    run(serve(), "--scenario", "load")
    Path("file").touch()
    monkeypatch.setenv("HARNESS_CACHE", "file/cache")  # which not even root can write to
    assert "Accepted 3 checks" in command("accept", "reports/run")[1]


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("run.json", '{"format": 1, "machine": NEST}', ("accept", "run.json")),
        ("request.json", '{"messages": NEST}', ("replay", "request.json")),
        ("harness.toml", "[[matrix]]\noptions.a = NEST", ("run",)),
        ("cases.jsonl", '{"image": NEST}', ("run", "--dataset", "cases.jsonl")),
        ("cases.json", '[{"image": NEST}]', ("run", "--dataset", "cases.json")),
        ("card.toml", "prompt = NEST", ("run", "--model", "card.toml")),
        (
            "a.json",
            '[{"text": NEST}]',
            ("score", "--reference", "a.json", "--hypothesis", "a.json"),
        ),
    ],
)
def test_deep_nesting_is_bad_input(command, name, text, words, depth):
    Path(name).write_text(text.replace("NEST", "[" * depth + "]" * depth))
    with pytest.raises(UsageError):
        command(*words)
