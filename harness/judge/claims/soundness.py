"""Claims that an answer is not broken, whatever was asked."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from harness.core.answer_text import without_thinking
from harness.core.text import first_line, quoted
from harness.judge.claims.claim import PASS, Claim, Context, Judgement, text_of
from harness.judge.damage import special_token, undecoded
from harness.judge.loops.detect import detect_loop

NEEDS_JSONSCHEMA = "Judging a schema needs the jsonschema library: pip install 'jsonschema>=4.20'"
# A model may name these as it thinks about its prompt.
_THOUGHT_OF = "<image> <tool_call>"
# One of these completes any number, escape or literal that a limit has cut.
_ENDINGS = ("11111", *(word[n:] for word in ("true", "false", "null") for n in range(1, 6)))


@dataclass(frozen=True)
class Sound(Claim):
    """It has content, no special token, nothing undecoded, and no loop in its reasoning."""

    kind = "sound"
    asked: str = ""  # the request's text: what that or the page shows may be said again
    may_be_empty: bool = False
    own_limit: bool = False  # the harness chose the token limit, so to reach it is no fault
    keeps_special: bool = False  # the request asks the server to leave special tokens in

    def test(self, context: Context) -> Judgement:
        if context.twin:
            return PASS
        answer, text = self.of.answer, text_of(self.of)
        content, is_cut = without_thinking(text), answer.finish_reason == "length"
        in_tags = re.sub("</?think>", "", text[: len(text) - len(content)])
        reasoning = (answer.reasoning or in_tags).strip()
        loop, repeats = detect_loop(reasoning, context.expected)
        # Thinking goes over the same ground by right, as long as it comes to an end.
        if loop and (loop.periodic or (is_cut and not self.own_limit)):
            return Judgement("fail", f"The reasoning loops, with {loop}", "loop", repeats)
        shown = f"{self.asked}\n{context.expected or ''}"
        for name, part, known in (
            ("answer", content, shown),
            ("reasoning", reasoning, shown + _THOUGHT_OF),
        ):
            for pattern in context.strip:
                part = re.sub(pattern, " ", part)
            if not self.keeps_special and (token := special_token(part, known)):
                reason = f"The {name} has the special token {quoted(token)} in its text"
                return Judgement("fail", reason, "special-token")
            # A limit may fall inside a character.
            if found := undecoded(part.rstrip("\ufffd") if is_cut else part, known):
                reason = f"The {name} is not decoded: it has {found[0]}, as in {quoted(found[1])}"
                return Judgement("fail", reason, "undecoded")
        if content.strip() or answer.tool_calls or (is_cut and self.own_limit):
            return PASS
        if is_cut:
            reason = "The answer is empty: the whole token limit went on "
            return Judgement("fail", reason + ("thinking" if reasoning else "no text"), "empty")
        reason = (
            f", and all was said in the reasoning: {quoted(reasoning, 80)}" if reasoning else ""
        )
        return Judgement("fail", f"The answer is empty{reason}", "empty").unless(self.may_be_empty)


@dataclass(frozen=True)
class FitsSchema(Claim):
    """The content is JSON that fits the schema. Tool calls may stand in its place."""

    kind = "schema"
    schema: dict[str, Any]
    own_limit: bool = False  # as for `Sound`
    may_be_cut: bool = False  # nothing makes it end, so a valid beginning is enough

    def test(self, context: Context) -> Judgement:
        text = text_of(self.of).strip()
        text = text if text.startswith(("{", "[")) else without_thinking(text)
        if self.of.answer.tool_calls and not text:
            return PASS
        try:
            value = json.loads(text, parse_constant=_refuse)
        except (ValueError, RecursionError) as error:
            is_cut = self.of.answer.finish_reason == "length"
            if not (is_cut and any(_begins_json(text + ending) for ending in _ENDINGS)):
                return Judgement("fail", f"The answer is not JSON ({error}): {quoted(text, 80)}")
            if self.may_be_cut and text:
                return PASS
            reason = "The token limit came before the end of the answer's JSON"
            return Judgement("skip" if self.own_limit else "fail", reason)
        return fits(value, self.schema, "The answer")


@dataclass(frozen=True)
class FitsGrammar(Claim):
    """The content is one of the grammar's sentences, which are few enough to list."""

    kind = "grammar"
    sentences: Sequence[str]

    def test(self, context: Context) -> Judgement:
        text = without_thinking(text_of(self.of)).strip()
        if text in self.sentences:
            return PASS
        is_cut = self.of.answer.finish_reason == "length"
        if is_cut and any(one.startswith(text) for one in self.sentences):
            return Judgement("skip", "The token limit came before the end of the answer")
        return Judgement("fail", f"The answer does not fit the grammar: {quoted(text, 80)}")


def fits(value: Any, schema: dict[str, Any], name: str) -> Judgement:
    """`name` is what a failure's sentence calls the value. Nothing is ever fetched for a $ref."""
    try:
        import jsonschema
        import referencing.exceptions
    except ImportError:
        return Judgement("error", NEEDS_JSONSCHEMA, "inconclusive")
    try:
        validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        validator.check_schema(schema)
        errors = validator(schema, registry=referencing.Registry()).iter_errors(value)
        error = jsonschema.exceptions.best_match(errors)
    except referencing.exceptions.Unresolvable as trouble:
        reason = f"The schema refers to {quoted(trouble.ref, 80)}, which is not fetched. Inline it"
        return Judgement("error", reason, "inconclusive")
    except (jsonschema.SchemaError, re.error, RecursionError, TypeError) as trouble:
        reason = f"The schema cannot be used ({first_line(trouble)}). Mend it"
        return Judgement("error", reason, "inconclusive")
    if error is None:
        return PASS
    reason = f"{name} does not fit the schema at {error.json_path}: {first_line(error.message)}"
    return Judgement("fail", reason)


def _begins_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        return error.pos == len(text) or error.msg.startswith("Unterminated string")
    except RecursionError:
        return True
    except ValueError:
        return False
    return True


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"it has {constant}")
