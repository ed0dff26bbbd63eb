import itertools
from pathlib import Path

import pytest

from harness.checks.scenario import make_check
from harness.core.generation import Generation
from harness.jobs.hunt.scripts import script_scenario
from harness.jobs.hunt.search import Budget, hunt_scenario
from tests.broken_modes import rewriting
from tests.toy import Toy, fail, subject_of


def hunt(engine, budget=Budget(600, histories=150)):  # noqa: B008
    subject = subject_of(engine)
    [planned] = hunt_scenario(budget).checks(subject)
    return make_check(subject, "hunt", planned)


def history_of(check):
    """The labels of the requests in the process that went wrong."""
    wrong = check.evidence.exchanges[check.evidence.focus]
    return [e.label for e in check.evidence.exchanges if e.label.startswith("request")], wrong


class SecondCallCrashes(Toy):
    def answer(self, request):
        if self.previous:
            raise fail("crashed", "ValueError: shapes")
        return super().answer(request)


class WrongFromTheThird(Toy):
    def read(self, request):
        return super().read(request) + ["stale"] * (self.calls > 2)


class CachesBySize(Toy):
    def see(self, image):
        return vars(self).setdefault(f"{image.width}x{image.height}", super().see(image))


class LeaksAfterACancel(Toy):
    def read(self, request):
        return super().read(request) + ["stale"] * bool(
            self.previous and self.previous.cancel_after
        )


@pytest.mark.parametrize(
    ("engine", "shortest"),
    [
        (SecondCallCrashes, ["image A", "image A"]),
        (WrongFromTheThird, ["image A"] * 3),
        (CachesBySize, ["image A", "image B"]),
        (LeaksAfterACancel, ["image A, cancelled", "image A"]),
    ],
)
def test_a_fault_shrinks_to_its_shortest_and_plainest_history(engine, shortest):
    check = hunt(engine)
    labels, wrong = history_of(check)
    assert check.status == "fail"
    assert sorted(label.partition(" (")[2][:-1] for label in labels) == sorted(shortest)
    assert wrong.label == labels[-1]


def test_a_healthy_engine_passes_and_leaves_nothing_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check = hunt(Toy, Budget(600, histories=15))
    assert check.status == "pass"
    assert "in 15 histories" in check.reason
    assert check.reason == hunt(Toy, Budget(600, histories=15)).reason
    assert not list(tmp_path.iterdir())


def test_a_spent_budget_ends_the_hunt_after_its_first_history():
    assert "in 1 history " in hunt(Toy, Budget(0)).reason


def test_an_engine_with_one_answer_for_everything_is_no_pass():
    class Deaf(Toy):
        def answer(self, request):
            return Generation(text="Yes.")

    check = hunt(Deaf, Budget(600, histories=3))
    assert check.status == "error"
    assert "a mix-up could not be seen" in check.reason


def test_an_engine_that_varies_by_itself_is_no_finding():
    counter = itertools.count()

    class Noisy(Toy):
        def read(self, request):
            return [*super().read(request), next(counter)]

    check = hunt(Noisy)
    assert check.status == "error"
    assert "varies by itself" in check.reason


def test_a_tie_is_no_finding():
    class Level(Toy):
        def logits(self, context, ids):
            logits = super().logits(context, ids)
            if not ids:
                logits[:2] = [7, 7 + (1e-5 if self.calls > 1 else -1e-5)]
            return logits

    assert hunt(Level, Budget(600, histories=6)).status == "pass"


def test_a_request_that_no_process_answers_does_not_distract_from_state():
    class NeedsAnImage(CachesBySize):
        def answer(self, request):
            if not request.images or len(request.messages) > 1:
                raise fail("crashed", "one image and one turn only")
            return super().answer(request)

    assert hunt(NeedsAnImage).evidence.claims[0].kind == "same_text"


def test_the_command_writes_a_reproduction_of_a_planted_fault(command):
    asked = ("--engine", "planted", "--engine-option", "fault=weight-reshaped")
    status, printed = command("hunt", *asked, "--model", "tiny-llava-next", "--out", "out")
    assert status == 1
    assert "Request 2 (image A) crashed" in printed
    assert Path("out/index.html").exists()
    assert command("replay", "out/reproduction")[0] == 1
    assert command("replay", "out/reproduction", "--engine", "mlx")[0] == 0


def hunt_scripts(engine, count):
    subject = subject_of(engine)
    [planned] = script_scenario(Budget(600, histories=count)).checks(subject)
    return make_check(subject, "hunt", planned)


def test_scripts_arrive_as_they_are_on_a_correct_engine():
    assert hunt_scripts(Toy, 20).reason == "All 20 scripts arrive as they are."


def test_a_text_that_is_garbled_shrinks_to_the_character_that_matters():
    check = hunt_scripts(rewriting(lambda text: text.replace("\r", "")), 200)
    assert check.status == "fail"
    assert check.evidence.exchanges[0].request.script.text() == "x\rz"


def test_an_engine_that_cannot_load_a_scripted_twin_is_skipped():
    check = hunt_scripts(lambda _: Toy(), 5)
    assert (check.status, "another model" in check.reason) == ("skip", True)
