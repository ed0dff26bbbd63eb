"""A sweep's figures against the swept value, with their spread over the seeds."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Literal

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.core.text import one_line
from harness.results.sweep import Sweep, shown

Measure = Literal["cer", "repeats"]

# The page's light colours, by the names under which it has dark ones too.
_COLOURS = {
    "link": "#1b57c4",
    "amber": "#8a5600",
    "violet": "#6b3fb8",
    "ink": "#1a1d23",
    "green": "#146c3a",
    "quiet": "#5b6370",
    "line": "#dfe2e8",
}
_LINES = (("link", "o-"), ("amber", "s--"), ("violet", "^:"), ("ink", "D-."))
_TITLES = {"cer": "Character error rate", "repeats": "Repeats"}


def measures(sweep: Sweep) -> list[Measure]:
    scored = any(setting.cer for engine in sweep.engines for setting in engine.settings)
    return ["cer", "repeats"] if scored else ["repeats"]


def png(sweep: Sweep) -> bytes:
    return _drawn(sweep, measures(sweep), "png")


def svg(sweep: Sweep, measure: Measure) -> Markup:
    """An element for the page, in the page's own colours."""
    drawing = _drawn(sweep, [measure], "svg").decode()
    drawing = re.sub(r"<metadata>.*?</metadata>", "", drawing, flags=re.DOTALL)
    for name, colour in _COLOURS.items():
        drawing = drawing.replace(f": {colour}", f": var(--{name})")
    opening = f'<svg role="img" aria-label="{_TITLES[measure]} against the value" '
    return Markup(opening + drawing.partition("<svg ")[2])


def _drawn(sweep: Sweep, which: Sequence[Measure], kind: Literal["png", "svg"]) -> bytes:
    file = io.BytesIO()
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": which[0], "text.parse_math": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.4 * len(which), 2.9), layout="constrained")
        for index, measure in enumerate(which, 1):
            _plot(figure.add_subplot(1, len(which), index), sweep, measure)
        figure.savefig(file, format=kind, dpi=150, transparent=kind == "svg")
    return file.getvalue()


def _plot(axes: Axes, sweep: Sweep, measure: Measure) -> None:
    """Values are spaced evenly, because a sweep's own spacing is dense where it matters."""
    [axis], quiet = sweep.axes, _COLOURS["quiet"]
    handles = []
    for engine, (colour, style) in zip(sweep.engines, cycle(_LINES)):
        points = sorted(
            (axis.values.index(setting.values[axis.name]), spread.mean, spread.low, spread.high)
            for setting in engine.settings
            if (spread := setting.cer if measure == "cer" else setting.repeats)
        )
        x, mean, low, high = ([point[column] for point in points] for column in range(4))
        handles += axes.plot(x, mean, style, color=_COLOURS[colour], markersize=5, clip_on=False)
        axes.fill_between(x, low, high, color=_COLOURS[colour], alpha=0.18, linewidth=0)
        best = engine.recommendation.values
        if best and (at := axis.values.index(best[axis.name])) in x:
            axes.scatter(
                at, mean[x.index(at)], 190, "none", edgecolors=_COLOURS["green"], clip_on=False
            )
    every = -(-len(axis.values) // 12)
    axes.set_xticks(range(len(axis.values))[::every], [shown(v) for v in axis.values[::every]])
    axes.set_xlabel(one_line(axis.name), color=quiet, size=9)
    axes.set_title(_TITLES[measure], color=_COLOURS["ink"], size=10, loc="left", weight="bold")
    axes.set_ylim(0, max(axes.get_ylim()[1], 1 if measure == "repeats" else 0.01))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=measure == "repeats"))
    axes.tick_params(colors=quiet, labelsize=9, length=0, pad=9)
    axes.grid(axis="y", color=_COLOURS["line"])
    axes.spines[:].set_visible(False)
    if len(handles) > 1:
        names = [one_line(engine.engine)[:40] for engine in sweep.engines]
        axes.legend(handles, names, frameon=False, fontsize=8, labelcolor=quiet)
