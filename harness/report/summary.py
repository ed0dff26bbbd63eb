"""A short Markdown summary, for a CI job's page or a pull request."""

import re

from harness.report.outline import Outline
from harness.report.wording import duration, one_line

_MOST_LISTED = 30
# What opens markup, HTML, mathematics, an emoji or a bare link on a code host.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_MENTION = re.compile(r"(?<!\w)@")


def summary_markdown(outline: Outline) -> str:
    verdict, run = outline.verdict, outline.run
    tested = "; ".join(f"{one.setup.engine} on {one.card.name}" for one in run.tested)
    blocks = [
        f"## vlm-harness: {verdict.outcome}",
        f"**{_text(verdict.headline)}**",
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
        f"Tested: {_text(tested) or 'nothing'}",
        f"Baseline: {_text(verdict.baseline or 'none')}",
        f"Time: {duration(run.seconds)}",
    ]
    blocks.append(" \u00b7 ".join(facts))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _list(rows: list[tuple[str, str, str]]) -> str:
    lines = [f"- **{word}** {_code(name)} {_text(why)}" for word, name, why in rows[:_MOST_LISTED]]
    if len(rows) > _MOST_LISTED:
        lines.append(f"- and {len(rows) - _MOST_LISTED:,} more, in index.html")
    return "\n".join(lines)


def _text(text: str) -> str:
    escaped = _SPECIAL.sub(lambda found: "\\" + found[0], one_line(text).strip())
    # No backslash stops a mention from notifying someone. An invisible joiner does.
    return _MENTION.sub("@\u2060", escaped)


def _code(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{space}{one_line(text)}{space}{fence}"
