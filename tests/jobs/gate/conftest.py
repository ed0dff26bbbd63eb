from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.cases.codes import draw_code
from harness.jobs.run.store import load_run
from harness.results.run import Run
from tests.toy import Toy, pixels
from tests.toy_server import serving


class Ran(NamedTuple):
    status: int
    printed: str
    run: Run

    def having(self, status):
        return [check for check in self.run.checks if check.status == status]


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda engine=Toy, **habits: stack.enter_context(serving(engine, **habits))


@pytest.fixture
def run(command):
    """`harness run` on a server, or on the matrix of harness.toml."""

    def run(server, *words):
        named = ("--engine", server.url, "--model", "toy") if server else ()
        status, printed = command("run", *named, *words)
        return Ran(status, printed, load_run(Path("reports/run")))

    return run


@pytest.fixture
def pages(command):
    """Writes a dataset, and gives an engine that says `misread(number, text)` for each page."""

    def write(count, misread=lambda _, text: text):
        Path("pages").mkdir(exist_ok=True)
        texts = {}
        for number in range(count):
            image = draw_code("A", (64, 64 + number)).read()
            text = f"Page {number} says that the ferry leaves at nine and returns before dark."
            Path(f"pages/{number:02}.png").write_bytes(image)
            Path(f"pages/{number:02}.gt.txt").write_text(text)
            texts[pixels(image)] = misread(number, text)

        class Reading(Toy):
            def answer(self, request):
                seen = self.see(request.images[0]) if request.images else None
                answer = super().answer(request.sampled(max_tokens=4))
                return answer.replace(text=texts.get(seen, answer.text), finish_reason="stop")

        return Reading

    return write


@pytest.fixture
def settle(command):
    """Writes a harness.toml that gates a server on a baseline."""

    def write(server, *scenarios, more=""):
        Path("harness.toml").write_text(
            f'baseline = "accepted.json"\n[[matrix]]\nengines = ["{server.url}"]\n'
            f'models = ["toy"]\nscenarios = {list(scenarios)}\n{more}'
        )

    return write
