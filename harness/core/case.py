"""One item of a dataset."""

from typing import Literal

from pydantic import Field

from harness.core.record import Record
from harness.core.request import Image, Message, Request, Sampling, user


class TextRule(Record):
    """Something that must hold of an answer, where no whole reference text is known."""

    id: str
    kind: Literal["present", "absent", "order", "unsupported"]
    text: str = ""  # for "order", what comes first; for "unsupported", the dataset's own type
    then: str = ""
    max_diffs: int = 0
    case_sensitive: bool = True
    first_n: int | None = None  # look only at the first or last so many characters
    last_n: int | None = None


class Case(Record):
    name: str
    images: tuple[Image, ...] = ()
    prompt: str | None = None  # None takes the card's
    reference: str | None = None
    alternatives: tuple[str, ...] = ()  # other answers that are as right as the reference
    rules: tuple[TextRule, ...] = ()
    longest_edge: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    turns: tuple[Message, ...] = ()  # the conversation, where it is more than images and a prompt
    body: Request | None = None  # a ready-made request, sent as it is
    scenarios: tuple[str, ...] = ()  # the scenarios that it is meant for; empty is any

    @property
    def accepted(self) -> tuple[str, ...]:
        return () if self.reference is None else (self.reference, *self.alternatives)

    def request(self, default_prompt: str, default_max_tokens: int) -> Request:
        return self.body or Request(
            messages=self.turns or (user(*self.images, self.prompt or default_prompt),),
            sampling=Sampling(max_tokens=self.max_tokens or default_max_tokens),
            longest_edge=self.longest_edge,
        )
