"""A short Markdown summary, for a CI job's page or a pull request."""

from harness.core.markdown import code, text
from harness.report.outline import Cause, Outline
from harness.report.wording import duration

_MOST_LISTED = 30
_MOST_NAMED = 5


def summary_markdown(outline: Outline) -> str:
    verdict, run = outline.verdict, outline.run
    tested = "; ".join(map(str, outline.targets[:_MOST_LISTED]))
    blocks = [
        f"## vlm-harness: {verdict.outcome}",
        f"**{text(verdict.headline)}**",
        _list([_cause(outline, cause) for cause in outline.causes]),
    ]
    for advice in outline.advice():
        blocks += [advice.text, f"    {advice.command}" if advice.command else ""]
    known = [_item(e.word, outline.where(e), e.sentence) for e in outline.groups["known"]]
    news = [_item(c.kind, c.check or "all cases", c.reason) for c in outline.news()]
    if known or news:
        blocks += ["### Not blocking", _list(known + news)]
    blocks += map(text, outline.without_twin())
    blocks.append(_list([f"- {text(sentence)}" for sentence in outline.scope()]))
    facts = [
        f"Checks: {outline.counts() or 'none'}",
        f"Tested: {text(tested) or 'nothing'}",
        f"Baseline: {text(verdict.baseline or 'none')}",
        f"Time: {duration(run.seconds)}",
    ]
    blocks.append(" \u00b7 ".join(facts))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _cause(outline: Outline, cause: Cause) -> str:
    lines = [_item(cause.lead.word, outline.where(cause.lead), cause.lead.sentence)]
    lines += [text(cause.hint)] if cause.hint else []
    if cause.others:
        most = _MOST_LISTED if cause.lead.place else _MOST_NAMED
        names = ", ".join(code(entry.name) for entry in cause.others[:most])
        lines.append(f"{cause.also}: {names}{', …' if cause.others[most:] else ''}")
    return "\n  - ".join(lines)


def _item(word: str, name: str, sentence: str) -> str:
    return f"- **{word}** {code(name)} {text(sentence)}"


def _list(items: list[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return "\n".join([*items[:_MOST_LISTED], *[f"- and {rest:,} more, in index.html"] * (rest > 0)])
