"""The HTML report of a sweep."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.core.files import write_atomically
from harness.report import sweep_tables
from harness.report.diff import diff, folded
from harness.report.page import PAGE_FILE, render
from harness.report.strips import Stretch, strips
from harness.results.sweep import EngineSweep, Output, Setting, Sweep, SweptCase, shown

_MOST_STRIPS = 400  # for one engine; the CSV has every output
_TONES = {"clean": "pass", "loops": "known", "unanswered": "skip"}


@dataclass(frozen=True)
class CaseStrips:
    case: SweptCase
    rows: list[tuple[Setting, Output, list[Stretch]]]


def write_sweep(sweep: Sweep, out_dir: Path) -> None:
    """Write index.html, sweep.csv and, unless the sweep is a grid, sweep.png."""
    write_atomically(out_dir / "sweep.csv", sweep_tables.sweep_csv(sweep))
    drawings = []
    if len(sweep.axes) == 1:
        from harness.report import plots  # matplotlib takes a second to import

        write_atomically(out_dir / "sweep.png", plots.png(sweep))
        drawings = [plots.svg(sweep, measure) for measure in plots.measures(sweep)]
    else:
        (out_dir / "sweep.png").unlink(missing_ok=True)  # an earlier one would pass for this one's
    calls = (diff, folded, shown, case_strips, heat_map, tone)
    context = {call.__name__: call for call in calls}
    page = render("sweep.html", context | {"sweep": sweep, "plots": drawings, "rows": sweep_tables})
    write_atomically(out_dir / PAGE_FILE, page)


def tone(judged: Setting | Output) -> str:
    return "blocking" if judged.false_cure else _TONES.get(judged.verdict, "error")


def case_strips(sweep: Sweep, engine: EngineSweep) -> list[CaseStrips]:
    """As many cases as fit, those that go wrong most often first."""
    outputs: defaultdict[str, list[tuple[Setting, Output]]] = defaultdict(list)
    for setting in engine.settings:
        for output in setting.outputs:
            outputs[output.case].append((setting, output))
    found, room = [], _MOST_STRIPS
    for case in sorted(
        sweep.cases, key=lambda case: sum(o.verdict == "clean" for _, o in outputs[case.name])
    ):
        if pairs := outputs[case.name][:room]:
            drawn = strips(case.reference, [output for _, output in pairs])
            rows = [(*pair, strip) for pair, strip in zip(pairs, drawn, strict=True)]
            found.append(CaseStrips(case, rows))
            room -= len(pairs)
    return found


def heat_map(sweep: Sweep, engine: EngineSweep) -> dict[str, list[tuple[Setting, float] | None]]:
    """Columns follow the last axis, and rows the others. Heat is CER, or else repeats, up to 1."""
    last = sweep.axes[-1]
    most = max((one.repeats.mean for one in engine.settings if one.repeats), default=0) or 1
    rows: dict[str, list[tuple[Setting, float] | None]] = {}
    for setting in engine.settings:
        label = ", ".join(shown(setting.values[axis.name]) for axis in sweep.axes[:-1])
        repeats = setting.repeats.mean / most if setting.repeats else 0.0
        heat = min(setting.cer.mean, 1.0) if setting.cer else repeats
        row = rows.setdefault(label, [None] * len(last.values))
        row[last.values.index(setting.values[last.name])] = setting, heat
    return rows
