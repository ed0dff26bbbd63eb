import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cases.datasets import bundled_cases
from harness.judge.loops import tandem
from harness.judge.loops.detect import find_loop
from harness.judge.scores import score

PROSE = next(case.reference for case in bundled_cases() if case.name == "dense")
GOOD = PROSE[:499] + "\n"
BLOCK = "THE OLD MILL\nThe wheel turned all night, and the miller lay awake counting his debts.\n\n"
WORDS = sorted({word for word in PROSE.lower().split() if word.isalpha() and len(word) > 3})
DICE = random.Random(0)


def lines(make, count):
    return "\n".join(make(number) for number in range(1, count + 1))


def test_54_copies_are_53_repeats_against_a_reference_that_has_one():
    result = score(GOOD + BLOCK * 54, GOOD + BLOCK + PROSE[500:])
    assert result.repeats == 53
    assert result.loop.passage == BLOCK.strip()
    assert (result.loop.onset, result.loop.period, result.loop.copies) == (500, len(BLOCK), 54)


@pytest.mark.parametrize(("reference", "repeats"), [(None, 53), (GOOD, 54), (BLOCK * 4, 50)])
def test_repeats_are_the_copies_beyond_the_references(reference, repeats):
    assert score((GOOD + BLOCK * 54).strip(), reference).repeats == repeats


def test_a_loop_cut_off_by_the_token_limit_counts_whole_copies():
    assert find_loop(GOOD + BLOCK * 6 + BLOCK[:40]).copies == 6


@pytest.mark.parametrize(
    ("passage", "copies"),
    [
        ("the ", 20),
        ("!", 96),
        ("1865, ", 16),
        ("said the Duchess, ", 9),
        ("He had been in the Marsh for 20 years. ", 5),
        ("ha", 30),
        ("春の海ひねもすのたり", 12),
        ("<|pad|>", 40),
        (".", 400),
        ("| total | none |\n", 60),
    ],
)
def test_a_token_or_phrase_loop_is_found_with_or_without_spaces(passage, copies):
    loop = find_loop(GOOD + passage * copies)
    assert (loop.passage, loop.onset, loop.copies) == (passage.strip(), 500, copies)


def test_endless_blank_lines_are_a_loop():
    assert score("Done." + "\n" * 500, "Done.").repeats == 500


@pytest.mark.parametrize("seed", range(20))
def test_copies_that_vary_slightly_are_one_loop(seed):
    dice = random.Random(seed)

    def slip(text):
        at = dice.randrange(5, len(text) - 8)
        return text[:at] + dice.choice(["", "x", "xy"]) + text[at + 1 :]

    loop = find_loop(GOOD + "".join(slip(slip(BLOCK)) for _ in range(30)))
    assert loop.copies == 30
    assert abs(loop.onset - 500) < 5


@pytest.mark.parametrize("pattern", ["{}, ", "Page {} of the survey. ", "{}. The same again\n"])
def test_copies_that_count_upwards_are_a_loop(pattern):
    text = GOOD + "".join(pattern.format(number) for number in range(1, 121))
    assert (find_loop(text).onset, find_loop(text).copies) == (500, 120)
    assert score(text, text).repeats == 0


def test_a_loop_with_a_smaller_one_inside_is_reported_whole():
    assert find_loop((BLOCK + "no " * 15 + "\n") * 7).copies == 7


ORDINARY = {
    "prose": PROSE,
    "a refrain": "The quick brown dog jumped over the lazy fox. " * 4,
    "a receipt": "COFFEE 3.50\n" * 6 + lines(lambda n: f"{WORDS[n]}  {n * 37 % 11}.95", 40),
    "stock lines": lines(lambda n: f"Item {n}  qty {n * 7 % 5}  {n * 1.5:.2f}", 80),
    "a table": "|---|---|---|\n" + lines(lambda n: f"| {n} | {n * n} | {n * 3} |", 200),
    "a table of ticks": lines(lambda n: f"| {WORDS[n]} " + "| yes " * 12 + "|", 30),
    "an HTML table": lines(lambda n: f"<tr><td>{WORDS[n]}</td>{'<td></td>' * 9}</tr>", 30),
    "measurements": lines(lambda n: f"Station {n} reported a depth of {DICE.random():.1f}", 50),
    "zeros": lines(lambda n: f"{WORDS[n]} " + "0 " * 12, 20),
    "dotted leaders": lines(lambda n: f"Chapter {n} {'.' * 70} {n * n + 3}", 30),
    "spaced leaders": lines(lambda n: f"{WORDS[n]} {'. ' * 45}{n * 9}", 30),
    "a numbered list": lines(lambda n: f"{n}. Check the {WORDS[n]}", 60),
    "short steps": lines(lambda n: f"Step {n}", 12),
    "a calendar": " ".join(map(str, range(1, 32))),
    "a blank form": lines(lambda n: "_" * 60, 10) + "\n" + "=" * 100,
    "a large number": "1,000,000,000,000,000,000 or 1000000000000000000000",
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_documents_raise_no_alarm_even_without_a_reference(kind):
    assert find_loop(ORDINARY[kind]) is None


def test_a_common_word_in_the_reference_does_not_excuse_a_run_of_it():
    assert score(GOOD + "the " * 20, PROSE).repeats == 19


def test_a_repetitive_page_read_with_a_slip_is_no_loop():
    page = GOOD + BLOCK * 8
    assert score(page.replace("wheel", "whee1", 1).upper(), page).repeats == 0


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=20, unique=True), st.integers(12, 60))
def test_any_planted_loop_is_counted(words, copies):
    passage = " ".join(words) + " "
    loop = find_loop("Heading:\n" + passage * copies)
    assert (loop.onset, loop.period, loop.copies) == (9, len(passage), copies)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.text("ab 1\n.İß\t", max_size=9), st.integers(1, 60)), max_size=4))
def test_a_loop_lies_in_its_text_and_is_none_against_that_text(pieces):
    text = "".join(piece * times for piece, times in pieces)
    if loop := find_loop(text):
        assert text[loop.onset : loop.onset + loop.period].strip() == loop.passage.strip()
        assert 0 <= loop.onset < loop.end <= len(text)
    assert score(text, text).repeats == 0


def test_a_long_text_tries_no_long_periods_by_chance_and_still_finds_one(monkeypatch):
    tried, extent = [], tandem.extent
    monkeypatch.setattr(tandem, "extent", lambda *a: tried.append(len(a[1])) or extent(*a))
    text = " ".join(random.Random(0).choices(PROSE.split(), k=60_000))
    assert not [period for _, period, _ in tandem.tandems(text) if period > 100]
    assert max(tried) < 1000
    loop = find_loop(text[:100_000] + text[-7000:] * 3)
    assert (loop.period, loop.copies) == (7000, 3)
