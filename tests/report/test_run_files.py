import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from harness.report import write_run
from harness.report.diff import diff, folded
from harness.report.outline import Outline
from tests.report.records import (
    HOSTILE,
    LOOPING,
    PAGE,
    check,
    hostile_run,
    read,
    run_of,
    swapped,
)


def junit(run, folder):
    write_run(run, folder)
    return ElementTree.parse(folder / "junit.xml").getroot()


def results(root):
    return {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}


def test_junit_fails_exactly_where_the_gate_blocks(tmp_path):
    old = check("repeat/old", "fail")
    run = run_of(
        swapped(),
        old,
        read("page", LOOPING),
        check("load/call"),
        check("chat/turns", "error"),
        check("long/prompt", "skip"),
        check("crosscheck/one-tile", "known"),
        baseline=run_of(old, read("page", PAGE)),
    )
    root = junit(run, tmp_path)
    assert results(root) == {
        "swap/image-first": ["failure"],
        "repeat/old": ["skipped"],
        "ocr/page": ["failure"],
        "load/call": [],
        "chat/turns": ["error"],
        "long/prompt": ["skipped"],
        "crosscheck/one-tile": ["skipped"],
    }
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("7213")
    assert "The answer loops" in root.find(".//*[@name='ocr/page']/failure").get("message")


def test_drift_over_all_cases_fails_though_no_check_does(tmp_path):
    before = run_of(*(read(n, PAGE) for n in range(20)))
    run = run_of(*(read(n, PAGE[:-8]) for n in range(20)), baseline=before)
    assert results(junit(run, tmp_path))["all cases"] == ["failure"]
    for name in ("summary.md", "index.html"):
        assert "CER rose by" in (tmp_path / name).read_text()


@pytest.mark.parametrize("run", [run_of(), run_of(check("load/call"), units=2, done={0: 1})])
def test_an_empty_or_unfinished_run_is_not_green_in_junit(run, tmp_path):
    assert results(junit(run, tmp_path))["verdict"] == ["error"]
    assert "not judged" in (tmp_path / "summary.md").read_text()


def test_hostile_text_stays_text_in_junit(tmp_path):
    root = junit(hostile_run(), tmp_path)
    assert {element.tag for element in root.iter()} == {
        *("testsuites", "testsuite", "testcase", "failure")
    }
    message = root.find(".//failure").get("message")
    assert "<script>window.ran=1</script>" in message
    assert "\\x1b[2J" in message


def test_hostile_text_stays_text_in_the_summary(tmp_path):
    write_run(hostile_run(), tmp_path)
    summary = (tmp_path / "summary.md").read_text()
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(summary)
    assert set(re.findall(r"<(\w+)", html)) == {"h2", "p", "strong", "ul", "li", "code", "pre"}
    assert html.count("<h2>") == 1
    assert "<strong>bold" not in html
    assert "[link](x) ![image](x) **bold**" in html
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", summary)


def test_the_replay_command_names_engine_and_model_only_among_several():
    one = Outline(run_of(swapped()), Path("my reports"))
    assert one.replay(one.entries[0]) == (
        "harness replay 'my reports/run.json' --check swap/image-first"
    )
    two = Outline(run_of(swapped(), swapped("mlx-vlm@0.4.0")), Path.cwd() / "out")
    assert two.replay(two.entries[1]) == (
        "harness replay out/run.json --check swap/image-first --engine mlx-vlm@0.4.0 --model tiny"
    )


@pytest.mark.parametrize("name", ["it's $(echo x) `echo y`; z", HOSTILE.replace("\x00", "")])
def test_a_shell_reads_the_replay_command_back_exactly(name):
    outline = Outline(run_of(read(name, PAGE, "fail")), Path("out"))
    script = 'harness() { printf %s "$4"; }; ' + outline.replay(outline.entries[0])
    said = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert said.decode() == f"ocr/{name}"


def test_a_flood_from_one_scenario_does_not_bury_another():
    run = run_of(*(check(f"ocr/{n}", "fail") for n in range(50)), swapped())
    assert [entry.name for entry in Outline(run, None).urgent[:2]] == ["ocr/0", "swap/image-first"]


def test_links_are_distinct_and_survive_other_checks_coming_and_going():
    checks = [check("ocr/a b"), check("ocr/a-b"), check("ocr/a-b", engine="llama-cpp")]
    anchors = [entry.anchor for entry in Outline(run_of(*checks), None).entries]
    assert len(set(anchors)) == 3
    assert Outline(run_of(checks[1]), None).entries[0].anchor == anchors[1]


def changed(pieces):
    return [piece.text for piece in pieces if piece.kind == "changed"]


def test_a_diff_ignores_what_scores_ignore_unless_it_is_exact():
    texts = "The harbour\nopens at six", "the harbour opens at ten"
    assert [changed(side) for side in diff(*texts, exact=False)] == [["six"], ["ten"]]
    assert changed(diff(*texts, exact=True)[1]) == ["the harbour ", "ten"]


def test_a_loop_is_shown_once_with_its_count():
    pieces = folded(LOOPING + "The end.")
    assert [piece.kind for piece in pieces] == ["same", "loop", "same"]
    assert pieces[0].text.count("SKIPPERS") == 1
    assert pieces[1].text.startswith("39 more copies")
    assert pieces[2].text.endswith("The end.")


def test_a_late_difference_in_a_long_text_is_still_shown():
    long = " ".join(f"{n * n * 7919:x}z" for n in range(5000))
    _, pieces = diff(f"{long} left", f"{long} right", exact=True)
    assert changed(pieces) == ["right"]
    assert sum(len(piece.text) for piece in pieces) < 2000


def test_a_release_that_passes_leads_to_a_bisect():
    def on(version, status):
        return check("repeat/x", status, engine=f"mlx-vlm@{version}", model="tiny-llava-next")

    advice = Outline(run_of(on("0.4.0", "fail"), on("0.6.0", "pass")), None).advice()
    assert [step.command for step in advice] == [
        "harness bisect --engine mlx-vlm --model tiny-llava-next --check repeat/x"
        " --good 0.6.0 --bad 0.4.0"
    ]


def test_the_replay_command_names_an_engine_that_a_file_may_not_choose():
    outline = Outline(run_of(swapped("cmd:serve --port {port}")), Path("out"))
    assert "--engine 'cmd:serve --port {port}'" in outline.replay(outline.entries[0])


def test_the_replay_command_names_a_model_whose_converter_would_run():
    run = run_of(swapped("llama-cpp"))
    [tested] = run.tested
    card = tested.card.replace(gguf=tested.card.gguf.replace(converter="llama.cpp"))
    run = run.replace(tested=(tested.replace(setup=tested.setup.replace(card=card)),))
    outline = Outline(run, Path("out"))
    assert f"--model {card.name}" in outline.replay(outline.entries[0])
