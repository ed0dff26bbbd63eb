"""Text that says next to nothing new, though it has no period."""

import random

import pytest

from harness.core.files import bundled
from harness.judge.scores import score

PAGE = (bundled("datasets") / "pages/clean.gt.txt").read_text()
LINES = ["Total due on receipt", "Thank you for calling", "Keep this for your files", "No refunds"]


def shuffled(units, count, between):
    return between.join(random.Random(0).choices(units, k=count))


def figures(template, count):
    pick = random.Random(1).randrange
    return "".join(template.format(*(pick(10, 999) for _ in range(4))) for _ in range(count))


TAILS = {
    "lines in no order": shuffled(LINES, 90, "\n"),
    "words in no order": shuffled(["amber", "slate", "copper", "fern", "moss"], 400, " "),
    "a growing unit": "\n".join("and then " * n + "home" for n in range(1, 25)),
    "new coordinates": figures('<box x="{}" y="{}" w="{}" h="{}">label</box>\n', 120),
    "new table rows": figures("| item | {} | {}.{} | {} |\n", 150),
}


@pytest.mark.parametrize("shape", TAILS)
def test_it_is_a_loop_from_about_where_it_begins(shape):
    found = score(f"{PAGE}\n{TAILS[shape]}", PAGE)
    assert found.repeats > 0
    assert abs(found.loop.onset - len(PAGE)) < 120


@pytest.mark.parametrize("shape", TAILS)
def test_what_the_reference_holds_too_is_no_loop(shape):
    text = f"{PAGE}\n{TAILS[shape]}"
    assert score(text.replace("e", "c", 3), text).repeats == 0


@pytest.mark.parametrize("mark", "!G\u7684")
def test_a_short_answer_of_one_character(mark):
    assert score(mark * 12, PAGE).loop.copies == 12


def test_a_column_of_one_code_is_a_loop_only_if_the_page_never_goes_on():
    column = "Items bought today\n" + "SR-\n" * 20
    assert score(column + "Total sales, with the tax that is due on them", None).repeats == 0
    assert score(column, None).repeats == 19
