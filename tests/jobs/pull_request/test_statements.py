import pytest

from harness.jobs.pull_request.statements import EVERY_LINE, as_lines, edit_between

SOURCE = """\
LIMIT = 3


def clip(values, floor=0):
    "Doc."
    total = sum(
        values,
        floor,
    )
    if total > LIMIT:
        total = LIMIT
    return total
"""


def edit(old, new):
    assert old in SOURCE
    return edit_between(SOURCE.encode(), SOURCE.replace(old, new).encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 3", "= (3)  # a comment"),
        ('"Doc."', "'''Another\n    text.'''"),
        ("\n", "\r\n"),
        ("LIMIT = 3", "\ufeffLIMIT = 3"),
        ("(\n        values,\n        floor,\n    )", "(values, floor)"),
        ("    ", "\t"),
    ],
)
def test_comments_and_layout_are_no_change(old, new):
    assert not edit(old, new).text


def test_a_changed_line_has_run_once_its_statement_has():
    found = edit("        floor,", "        floor + 1,")
    assert found.new == {8: as_lines(range(6, 10))}
    assert found.old == (as_lines(range(6, 10)),)


def test_a_condition_is_apart_from_its_body():
    assert edit("total > LIMIT", "total < LIMIT").old == (as_lines([10]),)


def test_a_default_counts_only_where_its_function_is_called():
    assert edit("floor=0", "floor=1").new == {4: as_lines(range(5, 13))}


def test_indentation_alone_is_a_change():
    assert edit("    return total", "        return total").new == {12: as_lines([12])}


def test_a_new_statement_is_reached_by_whatever_enters_its_function():
    found = edit("    return total", "    total += 1\n    return total")
    assert (found.old, [*found.new]) == ((as_lines(range(5, 13)),), [12])


def test_a_new_function_may_matter_to_whatever_imports_the_file():
    assert edit("LIMIT = 3\n", "LIMIT = 3\ndef hook():\n    pass\n").old == (EVERY_LINE,)


def test_a_deletion_has_no_new_line_and_is_still_reached():
    found = edit("    if total > LIMIT:\n        total = LIMIT\n", "")
    assert (found.new, found.old) == ({}, (as_lines([10]), as_lines([11])))
