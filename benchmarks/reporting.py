"""How the gate and the report grow with ten times the cases."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.scoring import Work, growth, prose
from harness.core.cards import Card
from harness.core.check import Check, Evidence
from harness.core.engine import Setup
from harness.core.generation import Exchange, Generation
from harness.core.request import Image, prompt
from harness.jobs.run.gate import gate
from harness.judge.scores import score
from harness.report import write_run
from harness.results.run import RUN_FILE, Run, Tested

_PAGES = 100  # different texts; scoring them is another benchmark's subject


def many_cases(count: int, *, failing_every: int = 50) -> Run:
    """A judged OCR run with a few misread letters on most pages, and a loop on the failing ones."""
    setup = Setup(engine="mlx", card=Card(name="model"))
    pages = [_page(number, loops=number % failing_every == 0) for number in range(_PAGES)]
    checks = [pages[n % _PAGES].model_copy(update={"id": f"ocr/page-{n:05}"}) for n in range(count)]
    return gate(Run(tested=(Tested(setup=setup),), checks=tuple(checks)))


def _page(number: int, *, loops: bool) -> Check:
    reference = prose(600, number)
    text = reference[:200] + reference[200:240] * 30 if loops else reference
    text = text.replace("e", "c", 0 if loops else number % 17 * (number % 4))
    scored = score(text, reference, truncated=loops)
    exchange = Exchange(
        request=prompt(Image(digest=f"{number:024x}"), "Transcribe all the text in this image."),
        generation=Generation(text=text, finish_reason="length" if loops else "stop"),
        engine="mlx",
    )
    return Check(
        id="ocr/page",
        scenario="ocr",
        status="fail" if loops else "pass",
        reason=f"The answer has a CER of {scored.cer:.3f} and {scored.repeats} repeats.",
        engine="mlx",
        model="model",
        score=scored,
        evidence=Evidence(exchanges=(exchange,), expected=reference, actual=text),
    )


def reporting(run: Run, out: Path) -> Work:
    def work() -> None:
        judged = gate(run)
        (out / RUN_FILE).write_text(judged.model_dump_json(), encoding="utf-8")
        write_run(judged, out)

    return work


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        reporting(many_cases(10), Path(folder))()  # compiles the templates
        for name, every in (("one case in 50 fails", 50), ("every case fails", 1)):
            runs = (many_cases(count, failing_every=every) for count in (1_000, 10_000))
            small, large = (reporting(run, Path(folder)) for run in runs)
            yield from growth(f"Reporting 10,000 cases, where {name}", small, large)
