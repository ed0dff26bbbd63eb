"""What is, and what is not, reported as leaking state."""

import itertools

import pytest

from harness.checks.common.requests import text_only
from harness.checks.common.variation import STEADY_ANSWERS, varies_on
from harness.core.engine import Wire
from tests import toy_server
from tests.toy import Toy, check_of, checks_of, fail, subject_of


def tied(lead):
    class Tied(Toy):
        """Two first words are `lead` apart, and the second wins in a process that is warm."""

        def logits(self, context, ids):
            logits = super().logits(context, ids)
            if not ids:
                logits[:2] = [8.0, 8.0 + (lead if self.calls > 1 else -lead)]
            return logits

    return Tied


def shared(engine):
    """The engine as a server that cannot be restarted."""
    server = engine(None)
    server.info = server.info.replace(restartable=False, features=("stream",))
    return lambda _: server


def varying():
    calls = itertools.count()

    class Varying(Toy):
        def read(self, request):
            return [*super().read(request), next(calls)]

    return Varying


class OneBehind(Toy):
    def answer(self, request):
        return super().answer(self.previous or request)


def test_a_tie_is_no_failure():
    check = check_of(tied(1e-5), "repeat/same-request")
    assert check.status == "pass"
    assert "a tie" in check.evidence.facts["Ties"]


def test_a_clear_lead_that_is_overturned_fails_and_shows_the_margin():
    check = check_of(tied(0.5), "repeat/same-request")
    assert check.status == "fail"
    assert "no tie" in check.evidence.facts["Where they part"]


def test_an_engine_that_varies_by_itself_is_reported_as_such():
    for engine in (varying(), shared(varying())):
        for check_id in ("repeat/same-request", "swap/image-first", "params/top_k"):
            check = check_of(engine, check_id)
            assert (check.status, "varies by itself" in check.reason) == ("error", True)


def test_a_server_that_cannot_be_restarted_passes_on_weaker_evidence():
    check = check_of(shared(Toy), "swap/image-first")
    assert check.status == "pass"
    assert "Weaker" in check.evidence.facts["Evidence"]


def test_reordering_finds_a_stale_image_in_a_server_that_cannot_be_restarted():
    check = check_of(shared(OneBehind), "swap/image-first")
    assert check.status == "fail"
    assert "Weaker" in check.evidence.facts["Evidence"]


@pytest.mark.parametrize("culprit", ["newline", None])
def test_a_changed_attribute_is_named_as_the_cause_only_if_restoring_it_is_a_cure(culprit):
    class Reshaping(Toy):
        info = Toy.info.replace(features=("watch_state",))
        spoiled = False

        def generate(self, request, probe):
            if self.spoiled:
                raise fail("crashed", "ValueError: shapes differ")
            self.spoiled = culprit not in probe.restore
            changes = ("deltas: None became 3", "newline: shape (4,) became (1, 4)")
            answer = super().generate(request, probe)
            return answer.replace(state_changes=changes * probe.watch_state)

    check = check_of(Reshaping, "repeat/same-request")
    assert check.status == "fail"
    assert check.reason.startswith("Request 2 (image A) crashed: ValueError: shapes differ")
    assert ("newline: shape (4,) became (1, 4)" in check.reason) == bool(culprit)
    assert "deltas" not in check.reason
    assert check.evidence.log == "the log's end"


def test_memory_that_settles_is_no_leak():
    class Settling(Toy):
        def memory(self):
            return min(self.calls, 11) * 50 * 2**20

    assert check_of(Settling, "repeat/memory").status == "pass"


def test_an_engine_that_is_out_of_reach_is_not_blamed():
    class Gone(Toy):
        def answer(self, request):
            raise fail("unreachable", "connection refused")

    assert check_of(Gone, "load/answers").status == "error"


def test_an_engine_that_dies_just_after_its_answer_fails():
    class Dying(Toy):
        def alive(self):
            return not self.calls

        def generate(self, request, probe):
            if self.calls:
                raise fail("crashed", "the process was killed by SIGSEGV")
            return super().generate(request, probe)

    check = check_of(Dying, "repeat/same-request")
    assert (check.status, "Request 2 (image A) crashed" in check.reason) == ("fail", True)


def test_a_crash_is_not_hidden_by_the_process_that_replaces_it():
    class DiesOnThirdCall(Toy):
        def alive(self):
            return self.calls < 3

        def answer(self, request):
            if self.calls == 3:
                raise fail("crashed", "the process was killed by SIGSEGV")
            return super().answer(request)

    # The first check makes two calls, so the second loses its process on its first.
    joined, multibyte, *_ = checks_of(DiesOnThirdCall, "stream")
    assert (joined.status, multibyte.status) == ("pass", "fail")
    assert "though a fresh process answers it" in multibyte.reason


def mortal(dies):
    class Mortal(Toy):
        dead = False

        def alive(self):
            return not self.dead

        def memory(self):
            return None if self.dead else self.calls * 2**30

        def answer(self, request):
            if dies(self, request):
                self.dead = True
                raise fail("crashed", "the process was killed by SIGKILL")
            return super().answer(request)

    return Mortal


def test_a_process_that_a_text_only_call_kills_fails():
    check = check_of(mortal(lambda _, request: not request.images), "repeat/after-text-only")
    assert (check.status, "(text-only) crashed" in check.reason) == ("fail", True)


def test_a_process_that_grows_until_it_is_killed_fails():
    check = check_of(mortal(lambda toy, _: toy.calls > 4), "repeat/memory", thorough=False)
    assert (check.status, "SIGKILL" in check.reason) == ("fail", True)


@pytest.mark.parametrize(
    ("noise", "is_ours", "count"),
    [(0, True, 6), (1e-9, True, STEADY_ANSWERS), (0, False, STEADY_ANSWERS)],
)
def test_only_our_own_server_is_soon_taken_for_steady_and_only_if_exact(noise, is_ours, count):
    class Server(toy_server.varying(Toy, noise)):
        wire = Wire(dialect="openai", route="", model="", names={})
        info = Toy.info.replace(wire=wire, restartable=is_ours)

    subject = subject_of(Server)
    assert not varies_on(subject, text_only(subject), 1)
    assert sum(one.label == "measuring variation" for one in subject.driver.log) == count
