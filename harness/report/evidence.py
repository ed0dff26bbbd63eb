"""A check's evidence, arranged as the page shows it."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.check import TokenGap
from harness.core.generation import Exchange
from harness.core.request import Request, Sampling
from harness.report.diff import diff, folded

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


def rows(exchanges: Sequence[Exchange], focus: int | None) -> list[Row]:
    """A row for each history, and one for each engine's lone requests that are not in those."""
    processes: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for index, exchange in enumerate(exchanges):
        # A history's first answer is a fresh one, so it may be listed again as the control.
        again = any(_is_same(exchange, later) for later in exchanges[index + 1 : index + 2])
        processes[exchange.engine, -1 - index if again else exchange.process].append(index)

    def key(index: int) -> tuple[str, str]:
        return exchanges[index].engine, exchanges[index].request.fingerprint()

    lone = [
        indices[0] for (_, process), indices in processes.items() if process and not indices[1:]
    ]
    fresh = {key(index): index for index in reversed(lone)}
    several = len({engine for engine, _ in processes}) > 1
    found, beside = [], set()

    def add(title: str, engine: str, pairs: list[tuple[int, int | None]]) -> None:
        turns = [
            Turn(exchanges[at], at == focus, None if other is None else exchanges[other])
            for at, other in pairs
        ]
        last = next((n for n, turn in enumerate(turns) if turn.focus), 0)
        shown = turns[max(0, last + 1 - _MOST_TURNS) :][:_MOST_TURNS]
        found.append(
            Row(f"{engine}: {title}" if several else title, shown, len(turns) - len(shown))
        )

    for (engine, process), indices in processes.items():
        if indices[0] not in lone:
            pairs = [(index, fresh.get(key(index))) for index in indices]
            beside |= {other for _, other in pairs}
            where = "one process" if process else "the running server"
            order = "at once" if exchanges[indices[-1]].overlapped else "in order"
            add(f"Sent to {where}, {order}", engine, pairs)
    alone: defaultdict[str, list[tuple[int, int | None]]] = defaultdict(list)
    for index in lone:
        if index not in beside or index == focus:
            alone[exchanges[index].engine].append((index, None))
    for engine, pairs in alone.items():
        add("Sent to separate processes" if pairs[1:] else "The request", engine, pairs)
    return found


def _is_same(one: Exchange, other: Exchange) -> bool:
    return one.label != other.label and {**vars(one), "label": ""} == {**vars(other), "label": ""}


def asked(request: Request) -> list[str]:
    """The settings in which a request departs from plain greedy decoding."""
    values = request.sampling.model_dump(exclude_defaults=True)
    values.setdefault("max_tokens", Sampling().max_tokens)
    values |= request.model_dump(exclude={"messages", "sampling"}, exclude_defaults=True)
    return settings(values)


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
    calls = (asked, diff, folded, heat, rows, settings, worst_steps)
    return {"pictures": Pictures(thumbnails), **{call.__name__: call for call in calls}}
