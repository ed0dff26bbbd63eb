"""The checks of `stream` whose expected text is known, because a twin was made to say it."""

from collections.abc import Callable, Iterator
from functools import partial
from json import loads

from harness.checkpoints.twins import SCRIPT_IDS
from harness.checkpoints.weights import checkpoint
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask
from harness.checks.scenario import Finding, Planned, SkipError, Subject, if_offered, judged
from harness.core.generation import Exchange
from harness.core.request import prompt
from harness.core.script import Script
from harness.core.text import quoted
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import FinishReason, MaxCompletionTokens, MinCompletionTokens
from harness.judge.claims.scripts import SaysScript, ThinksScript, TokenIds

Claims = Callable[[Exchange], list[Claim]]

PLAIN = Script(pieces=("The", " fer", "ry", " leaves", " at", " nine", "."))
_SPLIT = Script(
    pieces=(
        *("caf", "<0xC3>", "<0xA9>", " <0xE6>", "<0x9D><0xB1><0xE4>", "<0xBA>", "<0xAC>", " is"),
        *(" <0xF0><0x9F>", "<0x99>", "<0x82>", "!"),
    )
)
_FALLBACK = ("Go", " to", "<0xE6>", "<0x9D>", "<0xB1>", " or", "<0xC3>", "<0xA9>", "<0x0A>", "Z")
_MARKUP = (
    *("a", " <", "b", " <|im", "_x", " <end_of", " <thin", "g>", " <tool", " &amp;", ' \\n"'),
    *("\n\ndata: ", "[DONE]", "\r\n", "\u2028", "\t", " </", "c <"),
)
_THOUGHT = ("<think>", "\n", "Let", " me", " see")
_SAID = {
    "characters": _SPLIT,
    "byte-fallback": Script(pieces=_FALLBACK, tokenizer="sentencepiece"),
    "broken-bytes": Script(pieces=("one", "<0xE2>", " two", "<0x99>", " three", "<0xF0><0x9F>")),
    "markup": Script(pieces=_MARKUP),
    "leading-space": Script(pieces=("    ", "if", " x", "\n\n", "  ", "y")),
    "trailing-space": Script(pieces=("A", " row", "  ", "\n")),
    "second-end": PLAIN.replace(end=1),
}
_THINKING = {
    "reasoning": Script(pieces=(*_THOUGHT, ".\n", "</", "think>", "\n\n", "It", " is", " so")),
    "open-reasoning": Script(pieces=_THOUGHT),
}
# Across tokens, inside one, the earlier of two, and the answer's very end.
_STOPS = (("rry lea",), ("eav",), (" nine", "y l"), ("ne.",))
# Each starts like the text and then leaves it. The last is cut off by the answer's end.
_NEAR_MISSES = (("ferry lost",), ("The fern", " at noon"), ("nine..",))


def plan(subject: Subject) -> Iterator[Planned]:
    tests: dict[str, Callable[[Subject, Ask], Finding]] = {
        "text": partial(_says, PLAIN),
        "cut": partial(_cut_anywhere, PLAIN, _text),
        "finish-reason": partial(_cut_anywhere, PLAIN, _finish_reason),
        "usage": partial(_cut_anywhere, PLAIN, _usage),
        "token-ids": partial(_cut_anywhere, PLAIN, partial(_token_ids, subject)),
        "stop": partial(_stops, _STOPS),
        "near-stop": partial(_stops, _NEAR_MISSES),
        "cut-characters": partial(_cut_anywhere, _SPLIT, _text),
        **{name: partial(_says, script) for name, script in _SAID.items()},
        **{name: partial(_thinks, script) for name, script in _THINKING.items()},
    }
    for name, test in tests.items():
        find = partial(isolated, subject, partial(_if_scripted, subject, test))
        yield f"script-{name}", partial(if_offered, find, subject)


def _if_scripted(subject: Subject, test: Callable[[Subject, Ask], Finding], ask: Ask) -> Finding:
    need_scripts(subject)
    return test(subject, ask)


def need_scripts(subject: Subject) -> None:
    """Skip if the engine does not load the model that it is given, or cannot run that one."""
    request = prompt("Go on.", max_tokens=len(PLAIN.pieces)).replace(script=PLAIN)
    answer = subject.driver.first_answer(request, "a scripted twin")
    if answer.failure or not any(piece.strip() in answer.said for piece in PLAIN.pieces[1:4]):
        why = answer.failure.message if answer.failure else "It answers with another model"
        raise SkipError(f"The engine cannot run a scripted twin. {why}", "unsupported")


def _answers(
    subject: Subject, ask: Ask, script: Script, what: str = "", **sampling: object
) -> list[Exchange]:
    request = prompt("Go on.", **{"max_tokens": len(script.pieces) + 4} | sampling)
    labels = {False: "the whole answer", True: "the stream"}
    return [
        ask(request.replace(script=script, stream=stream), f"{label} {what}".strip())
        for stream, label in labels.items()
        if subject.offers("stream") or not stream
    ]


def _parts(answer: Exchange) -> tuple[Script, int]:
    assert isinstance(answer.request.script, Script)
    return answer.request.script, answer.request.sampling.max_tokens


def _text(answer: Exchange) -> list[Claim]:
    script, limit = _parts(answer)
    return [SaysScript(answer, value=script.text(limit), trimmed=True)]


def _finish_reason(answer: Exchange) -> list[Claim]:
    script, limit = _parts(answer)
    return [FinishReason(answer, value="stop" if limit > len(script.pieces) else "length")]


def _usage(answer: Exchange) -> list[Claim]:
    """The end token may be counted or not."""
    script, limit = _parts(answer)
    if answer.request.stream and answer.answer.completion_tokens is None:
        return []
    return [
        MinCompletionTokens(answer, value=min(limit, len(script.pieces))),
        MaxCompletionTokens(answer, value=min(limit, len(script.pieces) + 1)),
    ]


def _token_ids(subject: Subject, answer: Exchange) -> list[Claim]:
    folder = checkpoint(subject.card.for_request(answer.request))
    ids = loads((folder / SCRIPT_IDS).read_text())
    return [TokenIds(answer, value=ids[: _parts(answer)[1]], end=ids[-1])]


def _says(script: Script, subject: Subject, ask: Ask) -> Finding:
    answers = _answers(subject, ask, script)
    claims = [SaysScript(one, value=script.text()) for one in answers]
    return judged(subject, "The whole answer and the stream are exactly the script", *claims)


def _thinks(script: Script, subject: Subject, ask: Ask) -> Finding:
    answers = _answers(subject, ask, script)
    claims = [ThinksScript(one, value=script.text()) for one in answers]
    return judged(subject, "Reasoning and answer arrive whole, each in its place", *claims)


def _cut_anywhere(script: Script, claims: Claims, subject: Subject, ask: Ask) -> Finding:
    for limit in range(1, len(script.pieces) + 3):
        answers = _answers(subject, ask, script, f"at max_tokens={limit}", max_tokens=limit)
        finding = judged(subject, "", *(claim for one in answers for claim in claims(one)))
        if not finding.passed:
            break
    return finding.reworded("The answer agrees with the script wherever max_tokens cuts it")


def _stops(lists: tuple[tuple[str, ...], ...], subject: Subject, ask: Ask) -> Finding:
    for stop in lists:
        if not (finding := stopped(PLAIN, stop, subject, ask, len(PLAIN.pieces) + 1)).passed:
            break
    return finding.reworded("The answer ends just before a stop string, and only there")


def stopped(
    script: Script, stop: tuple[str, ...], subject: Subject, ask: Ask, limit: int
) -> Finding:
    """That the answer is the script's first `limit` tokens, up to any stop string."""
    text, what = script.text(limit), f"with stop={', '.join(map(quoted, stop))}" * bool(stop)
    end = min((text.index(one) for one in stop if one in text), default=len(text))
    answers = _answers(subject, ask, script, what, stop=stop, max_tokens=limit)
    return judged(
        subject,
        "",
        *(SaysScript(one, value=text[:end], trimmed=True) for one in answers),
    )
