"""What the model says comes back as it was said: reasoning, text and calls."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from harness.checkpoints.templates.template import UnwritableError
from harness.checkpoints.twins.vocabulary import WORDS
from harness.checks.common.generating import shrunk_example
from harness.checks.scenario import Finding, judged, skipped
from harness.checks.tools import values
from harness.checks.tools.speaker import Case, Route, Said, Speaker, writable
from harness.checks.tools.turns import OTHER_CALL, TEXT, THOUGHT, VALUE, Call, Turn
from harness.core.check import UNPARSED
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.core.text import quoted
from harness.core.tools import NamedTool
from harness.judge.claims.claim import Claim
from harness.judge.claims.reading import Contains
from harness.judge.claims.tools import ObeysChoice, ReturnsTurn, StopsThinking

_CALL, _BOTH = Turn((Call(),)), Turn((Call(), OTHER_CALL))
_PASSED = "The turn comes back as the model said it, whole and streamed"
_EXAMPLES, _THOROUGH_EXAMPLES, _SHRINKS = 8, 100, 30
_BUDGET = 6  # tokens


def _control(part: str, turn: Turn, speaker: Speaker, route: Route) -> Finding:
    """The simplest turn with this part. An engine that returns it as text has no parser for it."""
    if route:
        return _unread(speaker, part) or _round_trip(turn, speaker, route)
    said = speaker.write(turn)
    request = speaker.request(said, speaker.twin.tokens(said.written))
    answers = list(speaker.answers(request, None))

    def is_raw(answer: Exchange) -> bool:
        if not (got := answer.generation):
            return False
        if part == "call":
            return not got.tool_calls and VALUE in answer.said
        if part == "reasoning":
            return not got.reasoning and THOUGHT in got.text
        return TEXT in got.text and got.text.strip() != TEXT != said.written.text.strip()

    if all(map(is_raw, answers)):
        why = f"The engine has no parser for this template's {part}: the markup comes back as text"
        facts = {UNPARSED: answers[0].said} if part == "call" else None
        return skipped(why, "unsupported").showing(facts)
    claims = [_claim(speaker, said, one, reads_text=part == "text" or None) for one in answers]
    return _unless_steered(judged(speaker.subject, _PASSED, *claims), speaker, request, said)


def _unread(speaker: Speaker, *parts: str) -> Finding | None:
    """A skip, if one of these parts of a turn cannot be judged."""
    controls = (speaker.outcome(None, part) for part in parts)
    return next((found for found in controls if found.status == "skip"), None)


def _claim(speaker: Speaker, said: Said, answer: Exchange, reads_text: bool | None = None) -> Claim:
    turn = speaker.reading(said, answer)
    reads_text = reads_text or not _unread(speaker, "text")
    return ReturnsTurn(
        answer,
        reasoning=turn.reasoning or "" if reads_text else None,
        text="".join(map(str, turn.parts)) if reads_text else None,
        calls=[(call.name, call.arguments) for call in turn.tool_calls],
        finish="tool_calls" if turn.tool_calls else "stop",
    )


def _needs(turn: Turn) -> list[str]:
    parts = {"call": turn.calls, "text": turn.text, "reasoning": turn.reasoning}
    return [part for part, given in parts.items() if given]


def _round_trip(
    turn: Turn, speaker: Speaker, route: Route, *, split_markers: bool = False, **fields: Any
) -> Finding:
    if skip := _unread(speaker, *_needs(turn)):
        return skip
    said = speaker.write(turn)
    ids = speaker.twin.tokens(said.written, split_markers=split_markers)
    request = speaker.request(said, ids, **fields)
    answers = speaker.answers(request, route)
    finding = _each(speaker, answers, lambda answer: [_claim(speaker, said, answer)])
    return _unless_steered(finding, speaker, request, said)


def _unless_steered(finding: Finding, speaker: Speaker, request: Request, said: Said) -> Finding:
    """An engine may hold calls to a grammar. A model would adapt to it, and a twin cannot."""
    if not finding.failed:
        return finding
    answer = speaker.ask(request.replace(logprobs=1), None, "the answer's tokens").generation
    for step in (answer and answer.steps) or ():
        # The twin is all but certain of each token, so an unlikely one was forced on it.
        if step.top and step.chosen.logprob < -1 < step.top[0].logprob:
            why = f"The engine's grammar does not let the model write {quoted(step.top[0].text)}"
            return skipped(f"{why} where its template does", "unsupported")
    return finding.showing({"The model said": said.written.text})


def _each(
    speaker: Speaker,
    answers: Iterator[Exchange],
    claims: Callable[[Exchange], list[Claim]],
    passed: str = _PASSED,
) -> Finding:
    """The first answer that does not pass decides, and stands alone in the evidence."""
    held: list[Claim] = []
    for answer in answers:
        held += (own := claims(answer))
        if not (finding := judged(speaker.subject, passed, *own)).passed:
            return finding
    return judged(speaker.subject, passed, *held)


def _arguments(call: Call, speaker: Speaker, route: Route) -> Finding:
    """If they do not pass together, the first that fails alone is the smaller call."""
    together = writable(partial(_round_trip, Turn((call,)), speaker, route))
    if together.passed or len(call.arguments) < 2 or _unread(speaker, "call"):
        return together
    for argument in call.arguments:
        alone = Turn((replace(call, arguments=(argument,)),))
        if (finding := writable(partial(_round_trip, alone, speaker, route))).failed:
            return finding
        together = finding if together.status == "skip" else together
    return together


def _markers_in_string(turn: Turn, speaker: Speaker, route: Route) -> Finding:
    """The template's own markers for that turn, as an agent that edits a parser would write."""
    plain = speaker.markers(Turn(text=TEXT)) if turn.calls else []
    own = [marker for marker in speaker.markers(turn) if marker not in plain]
    if not own:
        raise UnwritableError("The template writes this with no markers that a string can hold")
    strings = dict.fromkeys((f"a {own[0]} b", f"c {own[-1]} d"))
    return _arguments(values.call_with(*strings), speaker, route)


def _split(speaker: Speaker, route: Route) -> Finding:
    for turn in (replace(_CALL, reasoning=THOUGHT), _CALL):
        found = writable(partial(_round_trip, turn, speaker, route, split_markers=True))
        if found.code != "unsupported":
            break
    return found


def _cut(turn: Turn, word: str, speaker: Speaker, route: Route) -> Finding:
    """The limit falls just after the word, in the reasoning or in a call's argument."""
    if skip := _unread(speaker, *_needs(turn)):
        return skip
    said = speaker.write(turn)
    ids = speaker.twin.tokens(said.written)
    limit = next(n for n in range(len(ids)) if word in speaker.twin.decode(ids[:n]))
    spoken = speaker.twin.decode(ids[:limit])
    answers = speaker.answers(speaker.request(said, ids).sampled(max_tokens=limit), route)

    def claims(answer: Exchange) -> list[Claim]:
        if not turn.reasoning:
            return [ReturnsTurn(answer, finish="length")]
        # An engine that opens the reasoning in its prompt leaves room for a little more of it.
        least = spoken[spoken.find(THOUGHT[:3]) :]
        got = ((answer.generation and answer.generation.reasoning) or "").strip()
        thought = got if THOUGHT.startswith(got) and got.startswith(least) else least
        return [ReturnsTurn(answer, thought, "", finish="length")]

    return _each(speaker, answers, claims, "The answer says that it was cut off")


def _not_called(fields: dict[str, Any], speaker: Speaker, route: Route) -> Finding:
    """The model writes a call that the request does not allow."""
    if skip := _unread(speaker, "call"):
        return skip
    said = speaker.write(_CALL)
    request = speaker.request(said, speaker.twin.tokens(said.written), **fields)

    def claims(answer: Exchange) -> list[Claim]:
        return [ReturnsTurn(answer, calls=(), says="$of has a call, and the request allows none")]

    return _each(speaker, speaker.answers(request, route), claims, "No call comes back")


def _enforced(speaker: Speaker, route: Route) -> Finding:
    """The model calls another tool than the one that the request names."""
    if skip := _unread(speaker, "call"):
        return skip
    said, choice = speaker.write(_CALL), NamedTool(name=OTHER_CALL.name)
    ids = speaker.twin.tokens(said.written)
    request = speaker.request(said, ids, tools=_BOTH.tools, tool_choice=choice)
    answers = speaker.answers(request, route)
    passed = "No other tool is called than the one that tool_choice names"
    return _each(speaker, answers, lambda one: [ObeysChoice(one, [choice.name])], passed)


def _budget(speaker: Speaker, route: Route) -> Finding:
    """Engines end the reasoning with </think>, unless they are told another marker."""
    if skip := _unread(speaker, "reasoning", "text"):
        return skip
    words = WORDS.split()[: 4 * _BUDGET]
    said = speaker.write(Turn(text=TEXT, reasoning=" ".join(words)))
    if "</think>" not in speaker.markers(said.turn):
        raise UnwritableError("The template does not end its reasoning with </think>")
    ids = speaker.twin.tokens(said.written)
    cue = speaker.twin.cue(ids, ids[ids.index(*speaker.twin.encode("</think>")) :])
    request = speaker.request(said, ids, cue, thinking_budget=_BUDGET)

    def claims(answer: Exchange) -> list[Claim]:
        return [StopsThinking(answer, words[2 * _BUDGET]), Contains(answer, value=TEXT)]

    passed = "The reasoning ends at its budget, and the answer follows"
    return _each(speaker, speaker.answers(request, route), claims, passed)


def _generated(speaker: Speaker, route: Route) -> Finding:
    if not (simplest := speaker.outcome(route, "call")).passed:
        return simplest
    used = (*values.VALUES, "two-calls", "text-and-call", "reasoning-and-call")
    passing = [name for name in used if speaker.outcome(route, name).passed]
    examples = _THOROUGH_EXAMPLES if speaker.subject.thorough else _EXAMPLES
    tried: dict[str, Finding] = {}

    def fails(turn: Turn) -> bool:
        if repr(turn) not in tried and len(tried) < examples + _SHRINKS:
            tried[repr(turn)] = writable(partial(_round_trip, turn, speaker, route))
        return tried.get(repr(turn), simplest).failed

    if smallest := shrunk_example(values.turns(passing), fails, speaker.subject.seed, examples):
        return tried[repr(smallest)]
    passed = sum(finding.passed for finding in tried.values())
    worst = min(tried.values(), key=lambda one: ("error", "pass", "skip").index(one.status))
    return worst.reworded(f"{passed} generated turns come back as the model said them")


def _trip(turn: Turn, *builds_on: str, every_route: bool = True, **fields: Any) -> Case:
    return Case(partial(_round_trip, turn, **fields), (*_needs(turn), *builds_on), every_route)


_ON_EVERY_ROUTE = ("no-arguments", "unicode")  # routes write arguments in ways of their own
_REASONED = Turn(text=TEXT, reasoning=THOUGHT)
CASES = {
    "text": Case(partial(_control, "text", Turn(text=TEXT)), ("prompt-thinking-off",), True),
    "call": Case(partial(_control, "call", _CALL), ("text",), True),
    "reasoning": Case(partial(_control, "reasoning", _REASONED), ("text",), True),
    "text-and-call": _trip(replace(_CALL, text=TEXT)),
    "reasoning-and-call": _trip(replace(_CALL, reasoning=THOUGHT)),
    "two-calls": _trip(_BOTH),
    "same-call-twice": _trip(Turn((Call(), Call())), "two-calls", every_route=False),
    "all-parts": _trip(
        Turn(_BOTH.calls, TEXT, THOUGHT), "text-and-call", "reasoning-and-call", "two-calls"
    ),
    "markup-in-text": _trip(Turn(text="a < b, <b>c</b> [d] {e} <tool"), every_route=False),
    "markup-beside-call": _trip(
        replace(_CALL, text="a < b, <b>c</b> <|d|> e"), "text-and-call", every_route=False
    ),
    "split-markers": Case(_split, ("call", "reasoning-and-call")),
    **{
        kind: Case(
            partial(_arguments, call),
            ("call", *values.BUILDS_ON.get(kind, ())),
            kind in _ON_EVERY_ROUTE,
        )
        for kind, call in values.calls().items()
    },
    "think-markers-in-string": Case(partial(_markers_in_string, _REASONED), ("call",)),
    "call-markers-in-string": Case(partial(_markers_in_string, _CALL), ("call",)),
    "cut-in-reasoning": Case(partial(_cut, _REASONED, " in"), ("reasoning",), True),
    "cut-in-call": Case(partial(_cut, _CALL, "red"), ("call",), True),
    "no-tools": Case(partial(_not_called, {"tools": ()}), (), True),
    "choice-none": Case(partial(_not_called, {"tool_choice": "none"}), ("no-tools",), True),
    "choice-required": _trip(_CALL, tool_choice="required"),
    "choice-named": _trip(_CALL, tools=_BOTH.tools, tool_choice=NamedTool(name=Call().name)),
    "choice-enforced": Case(_enforced, ("choice-named",)),
    "thinking-budget": Case(_budget, ("reasoning",)),
    "generated": Case(_generated, ("call",)),
}
