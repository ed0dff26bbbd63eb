"""Sets up an answer that has calls, reasoning or a format. A plain request needs none of it."""

from collections.abc import Collection
from functools import cached_property

from harness.core.request import Request
from harness.stack.guide import Grammars, Guide, demands_call
from harness.stack.refusals import NotOfferedError
from harness.stack.response_form import CALLS, ResponseForm, find_form
from harness.stack.tokenizer import Tokenizer, declared_tools
from harness.stack.turn import Turn

_UNKNOWN_FORM = "Add a response_template to its tokenizer_config.json, or use another engine."


class Structure:
    def __init__(self, tokenizer: Tokenizer, end_ids: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._end_ids = end_ids
        self._grammars = Grammars(tokenizer, end_ids)

    @cached_property
    def form(self) -> ResponseForm:
        return find_form(self._tokenizer, self._end_ids)

    @cached_property
    def marker_ids(self) -> frozenset[int]:
        added = self._tokenizer.added
        return frozenset(added[token] for token in added if self.form.has_marker(token))

    def check(self, request: Request) -> None:
        """Refuse what would be ignored."""
        may_call = bool(declared_tools(request))
        if (may_call or "tool_calls" in request.needs) and CALLS not in self.form.fields:
            raise NotOfferedError("read this model's tool calls", _UNKNOWN_FORM)
        if request.thinking_budget is not None and not self.form.thought_markers:
            raise NotOfferedError("tell where this model's reasoning ends", _UNKNOWN_FORM)
        is_strict = request.response_format or any(tool.strict for tool in request.tools)
        if may_call and is_strict and not demands_call(request):
            raise NotOfferedError(
                "keep to a response_format or a strict tool while tool_choice is auto",
                "Set it to required, to none or to a tool.",
            )

    def turn(self, request: Request, prompt: str) -> Turn | None:
        is_asked = set(request.needs) - {"model", "extra"}
        return Turn(self.form, request, prompt) if is_asked and self.form.template else None

    def guide(self, request: Request, turn: Turn | None) -> Guide | None:
        if not (
            request.response_format or demands_call(request) or "thinking_budget" in request.needs
        ):
            return None
        opener, closer = map(self._tokenizer.encode_part, self.form.thought_markers or ("", ""))
        if not self.marker_ids.issuperset(opener[:1]):
            opener = []  # an answer could begin with that token too
        matcher = self._grammars.matcher(request, self.form)
        return Guide(request, matcher, turn, (opener, closer), self._end_ids)
