"""Claims on an assistant's turn whose parts are known, and on the prompt that a template gives."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness.core.text import quoted, quoted_at_parting
from harness.judge.claims.claim import PASS, Claim, Context, Judgement, Pair, not_reported, text_of

if TYPE_CHECKING:
    from harness.core.generation import Exchange, Trace


@dataclass(frozen=True)
class ReturnsTurn(Claim):
    """The answer is the turn that the model said. A part that is None is not judged."""

    kind, must_answer = "returns_turn", True
    reasoning: str | None = None
    text: str | None = None
    calls: Sequence[Sequence[str]] | None = None  # each a name, and its arguments as JSON
    finish: str | None = None

    def test(self, context: Context) -> Judgement:
        for code, fault in self._faults():
            return Judgement("fail", f"{self.of.label} {fault}", code)
        return PASS

    def _faults(self) -> Iterator[tuple[str, str]]:
        answer = self.of.answer
        if self.calls is not None:
            yield from call_faults(self.of, self.calls)
        for part, got, said in (
            ("reasoning", answer.reasoning or "", self.reasoning),
            ("text", text_of(self.of), self.text),
        ):
            if said is not None and got.strip() != said.strip():
                shown = quoted_at_parting(got.strip(), said.strip())
                yield part, f"has the {part} {shown[0]} where the model said {shown[1]}"
        ids = [call.id for call in answer.tool_calls]
        if not all(ids) or len(set(ids)) < len(ids):
            yield "call-ids", f"gives its calls the ids {ids}, which do not tell them apart"
        if self.finish not in (None, answer.finish_reason):
            yield "finish_reason", f"ends with {answer.finish_reason!r}, not {self.finish!r}"


@dataclass(frozen=True)
class ObeysChoice(Claim):
    """An answer that was not cut off calls one of the tools in `value`, and no other."""

    kind = "tool_choice"
    value: Sequence[str]

    def test(self, context: Context) -> Judgement:
        names = [call.name for call in self.of.answer.tool_calls]
        is_cut = self.of.answer.finish_reason == "length"
        holds = set(names) <= set(self.value) and (names or is_cut)
        reason = (
            f"{self.of.label} calls {', '.join(names) or 'no tool'}, "
            f"although tool_choice demands {' or '.join(self.value)}"
        )
        return Judgement("fail", reason).unless(holds)


@dataclass(frozen=True)
class StopsThinking(Claim):
    """The reasoning ends before `passage`, which lies beyond its budget."""

    kind, must_answer = "thinking_budget", True
    passage: str

    def test(self, context: Context) -> Judgement:
        reason = f"{self.of.label} thinks on to {quoted(self.passage)}, beyond its budget"
        thought = self.of.answer.reasoning or ""
        return Judgement("fail", reason).unless(self.passage not in thought)


class SameCalls(Pair):
    kind, must_answer = "same_calls", True

    def test(self, context: Context) -> Judgement:
        calls = [(call.name, call.arguments) for call in self.other.answer.tool_calls]
        for code, fault in call_faults(self.of, calls, f"{self.other.label} has"):
            return Judgement("fail", f"{self.of.label} {fault}", code)
        return PASS


@dataclass(frozen=True)
class HasPrompt(Claim):
    """The prompt has one of `counts` tokens, beyond those of `other` if there is one.

    Where the engine shows its prompt as text or ids, that is one of `prompts`.
    """

    kind, must_answer = "template_prompt", True
    counts: Sequence[int]
    prompts: Sequence[str | list[int]] = ()
    other: Exchange | None = None

    def test(self, context: Context) -> Judgement:
        label, shown = self.of.label, shown_prompt(self.of)
        wanted = [one for one in self.prompts if isinstance(one, type(shown))]
        if wanted and shown not in wanted:
            ours, theirs = quoted_at_parting(str(shown), str(wanted[0]))
            return Judgement("fail", f"{label} has {ours} in its prompt, and the template {theirs}")
        got, before = self.of.answer.prompt_tokens, self.other and self.other.answer.prompt_tokens
        if got is None or (self.other and before is None):
            return not_reported("prompt_tokens")
        got -= before or 0
        counted = f"more prompt tokens than {self.other.label}" if self.other else "prompt tokens"
        reason = f"{label} has {got} {counted}, and by the template {self.counts[0]}"
        return Judgement("fail", reason).unless(got in self.counts)


def shown_prompt(exchange: Exchange) -> str | list[int] | None:
    if exchange.failure:
        return None
    trace: Trace = exchange.answer.trace
    return trace.prompt_ids or trace.prompt


def call_faults(
    of: Exchange, calls: Sequence[Sequence[str]], source: str = "the model said"
) -> Iterator[tuple[str, str]]:
    """A code and the end of a sentence, for each way in which its calls are not these."""
    got = of.answer.tool_calls
    names, wanted_names = [call.name for call in got], [name for name, _ in calls]
    if names != wanted_names:
        shown = [", ".join(map(quoted, each)) or "no tool" for each in (names, wanted_names)]
        yield "calls", f"calls {shown[0]} where {source} {shown[1]}"
    for call, (name, arguments) in zip(got, calls, strict=False):
        if not _same(_parsed(call.arguments), _parsed(arguments)):
            ours, theirs = (_shown(text) for text in (call.arguments, arguments))
            yield "arguments", f"calls {name} with {ours} where {source} {theirs}"


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return (arguments,)  # equal to no JSON value


def _shown(arguments: str) -> str:
    value = _parsed(arguments)
    if isinstance(value, tuple):
        return f"{quoted(arguments, 120)}, which is not JSON,"
    return quoted(json.dumps(value, ensure_ascii=False), 120)[1:-1]


def _same(one: Any, other: Any) -> bool:
    """As JSON values: 2 is 2.0, but 1 is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
