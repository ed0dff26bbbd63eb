import re

import pytest
from playwright.sync_api import expect

from benchmarks.reporting import many_cases
from harness.core.engine import EngineInfo
from harness.report import write_run
from harness.report.bisect import write_bisect
from harness.report.outline import Outline
from harness.report.sweep_page import write_sweep
from tests.report.records import (
    HOSTILE,
    LOOPING,
    PAGE,
    bisection_of,
    check,
    diverged,
    hostile_run,
    read,
    run_of,
    swapped,
    sweep_of,
)

FAILED = run_of(
    check("load/call"),
    swapped(),
    diverged(),
    read("clean", PAGE),
    read("dense", LOOPING, "fail"),
    check("chat/turns", "error", "The server is gone."),
    check("long/prompt", "skip"),
    check("crosscheck/one-tile", "known"),
)


def anchor(name):
    return "#" + next(entry.anchor for entry in Outline(FAILED, None).entries if entry.name == name)


def visible(page):
    return page.locator(".check > summary:visible code").all_inner_texts()


def test_the_first_screen_says_what_broke_and_what_to_do(view):
    page = view(write_run, FAILED)
    expect(page.locator("h1")).to_have_text("Failed")
    for sentence in (swapped().reason, "The engines part.", "The server is gone."):
        expect(page.locator(".top").get_by_text(sentence)).to_be_in_viewport(ratio=1)
    command = page.locator(".next code").first
    expect(command).to_be_in_viewport(ratio=1)
    expect(command).to_contain_text("run.json --check swap/image-first")
    assert not {"load/call", "ocr/clean", "long/prompt"} & set(visible(page))


def test_a_swap_is_a_row_of_images_with_their_answers(view):
    turns = view(write_run, FAILED).locator(f"{anchor('swap/image-first')} .turn")
    pictures = [picture.bounding_box() for picture in turns.get_by_role("img").all()]
    assert len(pictures) == 3
    assert len({box["y"] for box in pictures}) == 1
    assert turns.locator(".output").all_inner_texts() == ["code a", "code b", "code b", "code c"]
    expect(turns.last).to_have_class(re.compile("focus"))
    expect(turns.last).to_contain_text("A fresh process answers")


def test_a_failure_leads_to_its_divergence_token_by_token(view):
    page = view(write_run, FAILED)
    page.locator(".top").get_by_text("The engines part.").click()
    evidence = page.locator(anchor("crosscheck/wide"))
    expect(evidence.locator(".output.tokens .heat4.parts")).to_have_text(" quay")
    expect(evidence.get_by_role("cell", name='" harbour"')).to_be_in_viewport()


def test_a_link_opens_a_check_that_was_out_of_the_way(view):
    page = view(write_run, FAILED, anchor=anchor("ocr/clean"))
    expect(page.locator(f"{anchor('ocr/clean')} .evidence")).to_be_in_viewport()
    page.locator("#search").fill("swap")
    page.locator("#scores ~ * a", has_text="ocr/dense").click()
    expect(page.locator(f"{anchor('ocr/dense')} .panes .loop")).to_be_visible()


def test_filters_combine(view):
    page = view(write_run, FAILED)
    page.get_by_label("Scenario").select_option("ocr")
    assert visible(page) == ["ocr/dense", "ocr/clean"]
    page.get_by_label("Status").select_option("pass")
    assert visible(page) == ["ocr/clean"]
    page.locator("#search").fill("nothing")
    expect(page.locator("#matches")).to_have_text("0 matching")


def test_the_keyboard_filters_moves_and_opens(view):
    page = view(write_run, FAILED)
    for key in "jjj":
        page.keyboard.press(key)
    page.keyboard.press("Enter")
    expect(page.locator(f"{anchor('crosscheck/wide')} .evidence")).to_be_visible()
    page.keyboard.type("/server gone")
    assert visible(page) == ["chat/turns"]
    page.keyboard.press("Escape")
    assert len(visible(page)) == 5


def test_each_status_has_a_word_and_a_sign_of_its_own(view):
    badges = view(write_run, FAILED).locator(".check > summary .badge")
    pairs = badges.evaluate_all(
        "all => all.map(b => [b.textContent, getComputedStyle(b).getPropertyValue('--sign')])"
    )
    signs = dict(pairs)
    assert set(signs) == {"fail", "error", "known", "skip", "pass"}
    assert len(set(signs.values())) == 5


def test_the_theme_follows_the_system_and_can_be_switched(view):
    page = view(write_run, FAILED, scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")
    page.get_by_role("button", name="Light / dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_server_that_cannot_be_restarted_is_called_weaker_evidence(view):
    page = view(write_run, run_of(check("load/call"), info=EngineInfo(restartable=False)))
    expect(page.locator("h1")).to_have_text("Passed")
    expect(page.get_by_text("Weaker evidence")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("write", "record"),
    [
        (write_run, hostile_run()),
        (write_sweep, sweep_of(name=HOSTILE, engines=(HOSTILE, "mlx"), clean=HOSTILE)),
        (write_bisect, bisection_of(HOSTILE)),
    ],
    ids=["run", "sweep", "bisect"],
)
def test_hostile_text_stays_text_and_fits_a_narrow_screen(write, record, view):
    page = view(write, record, width=360)
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert page.evaluate("window.ran") is None
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    text = page.locator("main").inner_text()
    assert "<script>window.ran=1</script>" in text
    assert "{{ 7 * 7 }}" in text
    assert not re.search("[\x00\x07\x1b\u202e]", text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_forbids_scripts_that_are_not_its_own(browser, tmp_path):
    write_run(FAILED, tmp_path)
    file = tmp_path / "index.html"
    file.write_text(file.read_text().replace("<main>", "<main><script>window.ran=1</script>"))
    with browser.new_page() as page:
        page.goto(file.as_uri())
        assert page.evaluate("window.ran") is None
        expect(page.locator("#search")).to_be_visible()


def test_a_sweep_shows_its_advice_plots_and_strips(view):
    page = view(write_sweep, sweep_of())
    expect(page.locator("h1")).to_have_text("Use repetition_penalty 1.2")
    expect(page.get_by_role("img", name="against the value")).to_have_count(2)
    expect(page.locator(".strip").first.locator(".looping")).to_be_visible()
    expect(page.locator(".output-row .badge")).to_have_text(["loops", "clean", "false cure"])


def test_a_grid_is_a_heat_map(view):
    cells = view(write_sweep, sweep_of(grid=True)).locator(".heat-map tbody td")
    expect(cells).to_have_count(6)
    shades = cells.evaluate_all("all => all.map(td => getComputedStyle(td).backgroundColor)")
    assert len(set(shades)) == 3
    expect(cells.nth(2)).to_have_class("best")


def test_a_bisect_shows_its_timeline_and_both_sides(view):
    page = view(write_bisect, bisection_of())
    expect(page.locator("h1")).to_have_text("Broke between 0.4 and 0.6")
    expect(page.locator(".timeline li")).to_have_text(
        ["0.1good", "2 not tried", "0.4good", "0.5skip", "0.6bad"]
    )
    expect(page.locator("section > .panes .output")).to_have_text(["code c", "code b"])


def test_one_case_among_ten_thousand_can_be_found(view):
    page = view(write_run, many_cases(10_000))
    expect(page.locator(".top li")).to_have_count(1)  # they share a cause
    page.locator("#search").fill("page-09871")
    expect(page.locator("#matches")).to_have_text("1 matching")
    expect(page.locator(".check:not([hidden]) .name code")).to_have_text("ocr/page-09871")


def test_several_engines_get_an_overview_and_a_filter(view):
    page = view(write_run, run_of(swapped(), check("swap/image-first", engine="llama-cpp")))
    expect(page.locator(".overview .badge")).to_have_text(["fail", "pass"])
    page.get_by_label("Engine and model").select_option(label="llama-cpp on tiny")
    expect(page.locator(".check:visible .badge")).to_have_text("pass")
