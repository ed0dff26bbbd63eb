"""Which tokens may come next: under a format, a call that is demanded, or a thinking budget."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from harness.core.errors import UsageError
from harness.core.request import Request
from harness.core.text import first_line
from harness.core.tools import GrammarFormat, JsonSchema, NamedTool, SchemaFormat
from harness.stack.refusals import NotOfferedError
from harness.stack.response_form import ResponseForm
from harness.stack.sampler import Logits
from harness.stack.tokenizer import Tokenizer
from harness.stack.turn import Turn

Matcher = Any  # llguidance's, which is imported only when a request needs it
# With free white space, a weak model may write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# The model cuts fixed text into tokens, since the tokenizer would make markers of some of it.
_OPTIONS = '%llguidance {"no_forcing": true}\n'


def demands_call(request: Request) -> bool:
    return request.tool_choice not in (None, "auto", "none")


class Grammars:
    """Compiles what a request demands, for one model."""

    def __init__(self, tokenizer: Tokenizer, end_ids: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._end_ids = end_ids

    def matcher(self, request: Request, form: ResponseForm) -> Matcher | None:
        if not (request.response_format or demands_call(request)):
            return None
        from llguidance import LLMatcher

        if demands_call(request):
            rules = self._any_call(request, form)
        elif isinstance(asked := request.response_format, GrammarFormat):
            rules = _from_gbnf(asked.grammar)
        else:
            rules = "start: " + _json(
                asked.json_schema if isinstance(asked, SchemaFormat) else None
            )
        grammar = LLMatcher.grammar_from_lark(_OPTIONS + rules)
        return _checked(LLMatcher(self._vocabulary, grammar, log_level=0))

    @cached_property
    def _vocabulary(self) -> Any:
        from llguidance import LLTokenizer

        try:
            return LLTokenizer(self._tokenizer.as_json(), eos_token=sorted(self._end_ids) or None)
        except ValueError as error:
            raise NotOfferedError(f"hold this model to a format ({first_line(error)})") from error

    def _any_call(self, request: Request, form: ResponseForm) -> str:
        choice, rules = request.tool_choice, []
        for tool in request.tools:
            if not isinstance(choice, NamedTool) or choice.name == tool.name:
                if not (around := form.around_arguments(tool.name)):
                    raise NotOfferedError("force a call whose arguments are not written as JSON")
                before, after = (" ".join(self._literals(text)) for text in around)
                rules.append(f"{before} {_json(tool.parameters)} {after}")
        if not rules:
            raise UsageError("tool_choice demands a tool that is not in tools. Add it there.")
        return "start: " + " | ".join(rules)

    def _literals(self, text: str) -> Iterator[str]:
        """A grammar names a marker by its id."""
        added = self._tokenizer.added
        markers = [one for one in added if self._vocabulary.is_special_token(added[one])]
        pattern = "|".join(re.escape(one) for one in markers if one in text) or "(?!)"
        for part in filter(None, re.split(f"({pattern})", text)):
            yield f"<[{added[part]}]>" if part in markers else json.dumps(part, ensure_ascii=False)


class Guide:
    """One answer's way through its grammar, which begins where the reasoning ends."""

    def __init__(
        self,
        request: Request,
        matcher: Matcher | None,
        turn: Turn | None,
        markers: tuple[list[int], list[int]],
        end_ids: Collection[int],
    ) -> None:
        """`markers` are the ids that let a model open its reasoning, and those that close it."""
        self.matcher = matcher
        self._turn = turn
        self._opener, self._closer = markers
        self._end_ids = end_ids
        self._budget = request.thinking_budget
        self._is_content = not demands_call(request)
        self._forced: list[int] = []
        self._thought = 0  # tokens
        if request.thinking is False or not turn or turn.has_thought:
            self._opener = []

    @property
    def _is_thinking(self) -> bool:
        return bool(self._turn and self._turn.is_thinking)

    def masked(self, logits: Logits) -> Logits:
        if self._is_thinking and not self._forced and self._thought == self._budget:
            self._forced = [*self._closer]
        allowed = np.zeros(len(logits), bool)
        if self._forced:
            allowed[self._forced[0]] = True
        elif self.matcher is None:
            return logits
        elif self._is_thinking:
            allowed[:] = True
            allowed[[*self._end_ids]] = False  # the answer is still to come
        else:
            fitting = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8)[: len(logits)]
            _checked(self.matcher)
            allowed[: len(fitting)] = fitting
            allowed[self._opener[:1]] = True
        return np.where(allowed, logits, np.float32(-np.inf))

    def took(self, token: int) -> None:
        opener, self._opener = self._opener, []
        if self._forced:
            self._forced.pop(0)
        elif self._is_thinking:
            self._thought += 1
        elif self.matcher is not None and [token] == opener[:1]:
            self._forced = opener[1:]
        elif self.matcher is not None and token not in self._end_ids:
            self.matcher.consume_token(token)
            if self._turn and self._is_content:
                self._turn.stop_parsing()


def _json(schema: JsonSchema | None) -> str:
    """With no schema, it is any object."""
    given = {"type": "object"} if schema is None else schema
    return f"%json {json.dumps({**given, 'x-guidance': _LAYOUT})}"


def _from_gbnf(grammar: str) -> str:
    from llguidance.gbnf_to_lark import gbnf_to_lark

    try:
        return str(gbnf_to_lark(grammar.encode().decode()))  # which refuses half a character
    except Exception as error:  # the converter raises nothing more specific
        raise _unusable(str(error)) from error


def _checked(matcher: Matcher) -> Matcher:
    if matcher.is_error():
        raise _unusable(matcher.get_error())
    return matcher


def _unusable(reason: str) -> UsageError:
    return UsageError(f"The schema or grammar cannot be used: {first_line(reason)}. Change it.")
