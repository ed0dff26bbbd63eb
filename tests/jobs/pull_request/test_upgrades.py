"""`--engine NAME@NEW --base OLD`, on scripted releases."""

from pathlib import Path

import pytest

from harness.core.engine import StartError
from harness.core.errors import UsageError
from harness.engines import driver
from tests.broken import reporting
from tests.invoices import DEARER, INVOICE, saying, write_invoice
from tests.toy import Toy


@pytest.fixture
def upgrade(command, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(Path("cache").resolve()))
    Path("mine.toml").write_text('served = "mine"')
    Path("harness.toml").write_text('[[matrix]]\nmodels = ["mine.toml"]\ndatasets = ["invoices"]')

    def upgrade(old, new, *words, truth=None, reference=None, scenario="ocr"):
        write_invoice(truth)
        engines = {"mlx-vlm@1.0": old, "mlx-vlm@2.0": new, "transformers": reference}
        monkeypatch.setattr(driver, "start_engine", lambda s, recipes: engines[s.engine](s))
        against = ("--against", "transformers" if reference else "none")
        named = ("--engine", "mlx-vlm@2.0", "--base", "1.0", "--scenario", scenario)
        return command("run", *named, *against, *words)

    return upgrade


def test_the_same_answers_pass(upgrade, command):
    status, printed = upgrade(saying(INVOICE), saying(INVOICE))
    assert (status, "An upgrade from mlx-vlm@1.0 to mlx-vlm@2.0" in printed) == (0, True)
    with pytest.raises(UsageError, match="compares two releases"):
        command("accept", "reports/run")


def test_a_changed_invoice_blocks_and_is_shown(upgrade):
    status, printed = upgrade(saying(INVOICE), saying(DEARER))
    assert (status, "1,250 EUR" in printed, "7,250 USD" in printed) == (1, True, True)
    assert "harness accept" not in printed
    assert "In the baseline" in Path("reports/run/index.html").read_text()


@pytest.mark.parametrize("judge", ["truth", "reference"])
@pytest.mark.parametrize(("right", "status"), [(INVOICE, 1), (DEARER, 0)], ids=["old", "new"])
def test_the_truth_or_the_reference_says_which_is_right(upgrade, judge, right, status):
    how = {"truth": right} if judge == "truth" else {"reference": saying(right)}
    ended, printed = upgrade(saying(INVOICE), saying(DEARER), **how)
    assert (ended, "regression ocr/one" in printed) == (status, bool(status)), printed


def test_a_tie_is_shown_and_does_not_block(upgrade):
    status, printed = upgrade(saying(DEARER, 1e-4), saying(INVOICE, 1e-4))
    assert (status, "They part at a tie" in printed) == (0, True), printed


def test_other_counts_and_other_samples_do_not_block(upgrade):
    def changed(request, answer):
        text = answer.text + " and so on" * (request.sampling.temperature > 0)
        return answer.replace(text=text, prompt_tokens=answer.prompt_tokens + 1)

    status, printed = upgrade(Toy, reporting(changed), "--check", "params/seed", scenario="params")
    assert status == 0, printed


def test_a_release_that_gains_log_probabilities_is_still_judged(upgrade):
    class Plain(Toy):
        info = Toy.info.replace(features=())

    status, printed = upgrade(Plain, Toy, "--check", "outputs/two-images")
    assert status == 0, printed


def test_an_old_release_that_does_not_start_is_no_pass(upgrade):
    def missing(_):
        raise StartError("It cannot be installed.")

    with pytest.raises(StartError, match="cannot be installed"):
        upgrade(missing, saying(INVOICE))
