"""A short Markdown summary, for a CI job's page or a pull request."""

from harness.core.markdown import code, text
from harness.report.outline import Outline
from harness.report.wording import duration

_MOST_LISTED = 30


def summary_markdown(outline: Outline) -> str:
    verdict, run = outline.verdict, outline.run
    tested = "; ".join(map(str, outline.targets))
    blocks = [
        f"## vlm-harness: {verdict.outcome}",
        f"**{text(verdict.headline)}**",
        _list([(e.word, outline.where(e), e.sentence) for e in outline.urgent]),
    ]
    for advice in outline.advice():
        blocks += [advice.text, f"    {advice.command}" if advice.command else ""]
    known = [(e.word, outline.where(e), e.sentence) for e in outline.groups["known"]]
    news = [(change.kind, change.check or "all cases", change.reason) for change in outline.news()]
    if known or news:
        blocks += ["### Not blocking", _list(known + news)]
    facts = [
        f"Checks: {outline.counts() or 'none'}",
        f"Tested: {text(tested) or 'nothing'}",
        f"Baseline: {text(verdict.baseline or 'none')}",
        f"Time: {duration(run.seconds)}",
    ]
    blocks.append(" \u00b7 ".join(facts))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _list(rows: list[tuple[str, str, str]]) -> str:
    lines = [f"- **{word}** {code(name)} {text(why)}" for word, name, why in rows[:_MOST_LISTED]]
    if len(rows) > _MOST_LISTED:
        lines.append(f"- and {len(rows) - _MOST_LISTED:,} more, in index.html")
    return "\n".join(lines)
