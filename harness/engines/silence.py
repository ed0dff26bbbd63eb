"""Giving up a server that cannot be restarted, so that it does not cost every check its time."""

from collections.abc import Sequence

from harness.core.engine import Setup, StartError
from harness.core.generation import Failure, Probe
from harness.core.request import prompt
from harness.engines.base import AnswerOrFailure, Engine

SLOW_SECONDS = 3.0  # a quicker failure costs little, and the next request may do better
MOST_IN_A_ROW = 5


class Silence:
    """Watches one server's requests for those that take long and get no answer."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._in_a_row = 0
        self._given_up = ""

    def raise_if_given_up(self) -> None:
        if self._given_up:
            advice = "When it is back, repeat the command; 'harness run' takes --resume."
            raise StartError(f"Gave up on {self._setup.engine}: {self._given_up} {advice}")

    def note(self, engine: Engine, outcomes: Sequence[AnswerOrFailure], seconds: float) -> None:
        """Raises if the server answers nothing any more: then the fault may lie on the way."""
        costly = ("hung", "unreachable") if seconds >= SLOW_SECONDS else ("hung",)
        kinds = [one.kind for one in outcomes if isinstance(one, Failure)]
        if engine.info.restartable or not any(kind in costly for kind in kinds):
            self._in_a_row = 0
            return
        self._in_a_row += 1
        least = engine.attempt(prompt("Hi", max_tokens=1), Probe())
        if isinstance(least, Failure) and least.kind in ("hung", "unreachable"):
            why = least.message.rstrip(".")
            self._given_up = f"even a request for one token failed ({why:.80})."
            self.raise_if_given_up()
        if self._in_a_row == MOST_IN_A_ROW:
            self._given_up = f"{MOST_IN_A_ROW} requests in a row got no answer."
