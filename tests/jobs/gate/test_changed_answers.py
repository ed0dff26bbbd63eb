"""A greedy answer that is not the baseline's."""

import itertools
import json
from pathlib import Path

import pytest

from tests.invoices import DEARER, INVOICE, REWORDED, saying, write_invoice

OCR = ("--scenario", "ocr", "--dataset", "invoices")
GATED = (*OCR, "--baseline", "old.json")


@pytest.fixture
def accepted(command, serve, run):
    def accepted(text=INVOICE, truth=None):
        write_invoice(truth)
        server = serve(saying(text))
        run(server, *OCR)
        command("accept", "reports/run", "--baseline", "old.json")
        return server

    return accepted


@pytest.mark.parametrize(
    ("old", "new", "truth", "status", "words"),
    [
        (INVOICE, DEARER, None, 1, "A figure changed"),
        (INVOICE, DEARER, INVOICE, 1, 'lost the true figure "1,250"'),
        (DEARER, INVOICE, INVOICE, 0, "CER went from 0.027 to 0.000"),
        (INVOICE, REWORDED, None, 3, "Nothing shows whether that is a tie"),
        (INVOICE, REWORDED, INVOICE, 0, "CER went from 0.000"),
    ],
    ids=["a figure", "a true figure", "a mended figure", "a word", "a word, within the threshold"],
)
def test_two_saved_runs(accepted, run, command, old, new, truth, status, words):
    server = accepted(old, truth)
    server.toy = saying(new)(None)
    run(server, *OCR)
    ended, printed = command("compare", "old.json", "reports/run", "--out", "compared")
    assert (ended, words in printed, "The answer went from" in printed) == (status, True, True)
    assert "In the baseline" in Path("compared/index.html").read_text()


@pytest.mark.parametrize(
    ("new", "lead", "truth", "status", "words"),
    [
        (DEARER, 0.2, None, 0, "They part at a tie"),
        (DEARER, 5, None, 1, "That is no tie"),
        (REWORDED, 5, None, 1, "That is no tie"),
        (REWORDED, 5, INVOICE, 1, "That is no tie"),
        (REWORDED, 5, REWORDED, 0, "to 0.000"),
    ],
)
def test_a_run_measures_the_tie(accepted, run, command, new, lead, truth, status, words):
    server = accepted(truth=truth)
    server.toy = saying(new, lead)(None)
    ran = run(server, *GATED)
    assert (ran.status, words in ran.printed) == (status, True), ran.printed
    assert command("compare", "old.json", "reports/run")[0] == status


@pytest.mark.parametrize(("theirs", "status"), [(REWORDED, 0), (INVOICE, 1)], ids=["new", "old"])
def test_the_reference_says_which_is_right(accepted, serve, run, theirs, status):
    server = accepted()
    server.toy = saying(REWORDED)(None)
    assert run(server, *GATED, "--against", serve(saying(theirs)).url).status == status


def test_a_server_that_varies_raises_no_alarm(accepted, run):
    server, turns = accepted(), itertools.cycle([saying(DEARER)(None), saying(INVOICE)(None)])
    server.toy.answer = lambda request: next(turns).answer(request)
    ran = run(server, *GATED)
    assert (ran.status, "vary as much" in ran.printed) == (0, True)


def test_another_engine_may_part_beyond_a_tie(accepted, serve, run):
    accepted(truth=INVOICE)
    ran = run(serve(saying(REWORDED, 5)), *GATED)
    assert (ran.status, "The answer went from" in ran.printed) == (0, True)


def test_spacing_and_an_answer_that_the_baseline_lacks_are_no_change(accepted, run):
    server = accepted()
    server.toy = saying(INVOICE.replace(". ", ".\n\n") + " ")(None)
    ran = run(server, *GATED)
    assert (ran.status, ran.run.verdict.changes, server.toy.calls) == (0, (), 1)
    stored = json.loads(Path("old.json").read_text())
    del stored["checks"][0]["evidence"]
    Path("old.json").write_text(json.dumps(stored))
    server.toy = saying(DEARER)(None)
    assert run(server, *GATED).status == 0
