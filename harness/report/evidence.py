"""A check's evidence, arranged as the page shows it."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.check import Evidence, TokenGap
from harness.core.generation import Exchange
from harness.report.diff import diff, folded
from harness.results.evidence import processes

_THUMBNAIL = re.compile(r"data:image/(?:png|jpeg|webp|gif);base64,[A-Za-z0-9+/=]+")
_MOST_TURNS = 24  # of one process; those nearest the failure are kept


@dataclass(frozen=True)
class Turn:
    """One request of a history, with what a fresh process answered to it."""

    exchange: Exchange
    focus: bool
    fresh: Exchange | None

    @property
    def differs(self) -> bool:
        ours, theirs = self.exchange.generation, self.fresh and self.fresh.generation
        return self.fresh is not None and (ours and ours.text) != (theirs and theirs.text)


@dataclass(frozen=True)
class Row:
    title: str
    turns: list[Turn]
    omitted: int

    def echoed(self, turn: Turn) -> Exchange | None:
        """The request that went wrong, if it got this other request's answer."""
        answer = turn.exchange.generation
        for wrong in (one.exchange for one in self.turns if one.focus and one.differs):
            same = answer and wrong.generation and answer.text == wrong.text
            if same and wrong.request.images != turn.exchange.request.images:
                return wrong
        return None


class Pictures:
    """The thumbnails that a page has used, each of which it holds once."""

    def __init__(self, thumbnails: Mapping[str, str]) -> None:
        self._thumbnails = thumbnails
        self.used: dict[str, int] = {}

    def number(self, digest: str) -> int | None:
        uri = self._thumbnails.get(digest, "")
        if uri not in self.used and not _THUMBNAIL.fullmatch(uri):
            return None
        return self.used.setdefault(uri, len(self.used))


def rows(evidence: Evidence) -> list[Row]:
    """A row for each history, and one for the lone requests that are not shown beside those."""
    exchanges = evidence.exchanges
    groups = [[index for step in steps for index in step] for steps in processes(evidence)]
    lone = [group[0] for group in groups if len(group) == 1]
    several = len({exchange.engine for exchange in exchanges}) > 1

    def key(index: int) -> tuple[str, str]:
        return exchanges[index].engine, exchanges[index].request.fingerprint()

    fresh = {key(index): index for index in reversed(lone)}
    found, beside = [], set()
    for group in (group for group in groups if len(group) > 1):
        pairs = [(index, fresh.get(key(index))) for index in group]
        beside |= {other for _, other in pairs}
        last = exchanges[group[-1]]
        where = "one process" if last.process else "the running server"
        order = "at once" if last.overlapped else "in order"
        title = f"Sent to {where}{f' of {last.engine}' if several else ''}, {order}"
        found.append(_row(title, evidence, pairs))
    if rest := [(index, None) for index in lone if index not in beside or index == evidence.focus]:
        found.append(_row("Sent to separate processes" if rest[1:] else "Sent", evidence, rest))
    return found


def _row(title: str, evidence: Evidence, pairs: Sequence[tuple[int, int | None]]) -> Row:
    exchanges = evidence.exchanges
    turns = [
        Turn(exchanges[at], at == evidence.focus, None if other is None else exchanges[other])
        for at, other in pairs
    ]
    last = next((n for n, turn in enumerate(turns) if turn.focus), 0)
    shown = turns[max(0, last + 1 - _MOST_TURNS) :][:_MOST_TURNS]
    return Row(title, shown, len(turns) - len(shown))


def settings(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def heat(token: TokenGap) -> int:
    """From 0 to 4: a step for each tenfold rise in KL from 1e-4, or in logit gap from 0.01."""
    size = max((token.kl or 0.0) / 1e-4, (token.gap or 0.0) / 1e-2)
    if math.isnan(size) or size >= 1000:
        return 4
    return int(math.log10(size)) + 1 if size >= 1 else 0


def worst_steps(tokens: Sequence[TokenGap], most: int = 6) -> list[tuple[int, TokenGap]]:
    """The first step where the engines choose differently and the furthest apart, in order."""
    steps = [(n, token) for n, token in enumerate(tokens, 1) if heat(token) or token.engine_best]
    first = [step for step in steps if step[1].engine_best][:1]
    furthest = sorted(steps, key=lambda step: (step[1].kl or 0, step[1].gap or 0), reverse=True)
    return sorted(dict(first + furthest[: most - len(first)]).items())


def evidence_context(thumbnails: Mapping[str, str]) -> dict[str, object]:
    """What the macros of evidence.html call."""
    calls = (diff, folded, heat, rows, settings, worst_steps)
    return {"pictures": Pictures(thumbnails), **{call.__name__: call for call in calls}}
