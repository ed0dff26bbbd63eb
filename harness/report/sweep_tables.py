"""A sweep as rows: for the terminal, for the page, and as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness.core.text import printable
from harness.report.terminal import Screen
from harness.report.wording import figure, rate
from harness.results.sweep import EngineSweep, Output, Setting, Spread, Sweep, shown

_FIGURES = ("CER", "WER", "Repeats", "Length", "Finish")
_CSV_COLUMNS = (
    *("case", "seed", "verdict", "false_cure", "recommended", "cer", "wer", "repeats", "length"),
    *("finish_reason", "completion_tokens", "same_as_control", "reason", "text"),
)


def columns(sweep: Sweep) -> list[str]:
    return [*(axis.name for axis in sweep.axes), *_FIGURES]


def cells(setting: Setting) -> list[str]:
    finishes = Counter(output.finish_reason for output in setting.outputs if output.finish_reason)
    finish = ", ".join(
        f"{count} {reason}" if len(finishes) > 1 else reason for reason, count in finishes.items()
    )
    return [
        *map(shown, setting.values.values()),
        spread(setting.cer, rate),
        spread(setting.wer, rate),
        spread(setting.repeats, figure),
        spread(setting.length, "{:,.0f}".format),
        finish or figure(None),
    ]


def spread(figures: Spread | None, spell: Callable[[float], str]) -> str:
    if figures is None:
        return figure(None)
    mean, low, high = (spell(value) for value in (figures.mean, figures.low, figures.high))
    return mean if low == high else f"{mean} ({low} to {high})"


def verdict(judged: Setting | Output) -> str:
    return f"{judged.verdict}: false cure" if judged.false_cure else judged.verdict


def role(engine: EngineSweep, setting: Setting) -> str:
    roles = {
        "control": setting.control,
        "recommended": setting.values == engine.recommendation.values,
    }
    return ", ".join(name for name, holds in roles.items() if holds)


def print_sweep(sweep: Sweep, out_dir: Path | None = None) -> None:
    screen = Screen()
    for engine in sweep.engines:
        screen.line()
        screen.line((f"{engine.engine} on {sweep.model}", "bold"))
        rows = [[*cells(one), verdict(one), role(engine, one)] for one in engine.settings]
        screen.table([*columns(sweep), "Verdict", ""], rows)
        screen.line()
        screen.line((engine.recommendation.reason, "bold"))
        for effect in engine.effects:
            screen.line(f"{effect.parameter} on {effect.case}: {effect.outcome}. {effect.reason}")
            for detail in effect.details:
                screen.line("  ", detail)
        for note in engine.notes:
            screen.line("Note: ", note)
    screen.report(out_dir)


def sweep_csv(sweep: Sweep) -> str:
    """A row for each output."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(map(_inert, ["engine", "model", *(a.name for a in sweep.axes), *_CSV_COLUMNS]))
    for engine in sweep.engines:
        for setting in engine.settings:
            recommended = setting.values == engine.recommendation.values
            for output in setting.outputs:
                score = output.score
                row = [
                    *(engine.engine, sweep.model, *setting.values.values()),
                    *(output.case, output.seed, output.verdict, output.false_cure, recommended),
                    *((score.cer, score.wer, score.repeats, score.length) if score else [None] * 4),
                    *(output.finish_reason, output.completion_tokens, output.same_as_control),
                    *(output.reason, output.text),
                ]
                writer.writerow(map(_inert, row))
    return file.getvalue()


def _inert(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
