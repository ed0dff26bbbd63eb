"""Request histories for Hypothesis to draw. Every choice shrinks towards the plainest request."""

from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from harness.checks.common.requests import (
    SIZES,
    code_image,
    corrupt,
    describe,
    image_request,
    text_only,
)
from harness.checks.scenario import Subject
from harness.core.request import Request, assistant, system, user

MAX_REQUESTS = 8

_SAMPLINGS: dict[str, dict[str, Any]] = {
    "short": {"max_tokens": 3},
    "penalised": {"repetition_penalty": 2.0},
    "sampled": {"temperature": 1.5, "seed": 7},
}
_REPLIES = {"second turn": "It is a card.", "edited turn": "It is a page."}


@dataclass(frozen=True)
class Move:
    """One request of a history. An empty field means the default."""

    subject: str  # a test image's label, "text only" or "corrupt"
    name: str = ""
    layout: str = ""
    sampling: str = ""
    delivery: str = ""

    @property
    def judged(self) -> bool:
        """Whether its answer is compared. Other requests only leave state behind."""
        return (
            self.subject != "corrupt"
            and self.sampling != "sampled"
            and self.delivery != "cancelled"
        )

    def request(self, subject: Subject) -> Request:
        if self.subject == "corrupt":
            return corrupt(subject)
        request = text_only(subject)
        if self.subject in SIZES:
            name = "image.png" if self.name else f"{self.subject}.png"
            image = code_image(subject, self.subject).replace(name=name)
            request = image_request(subject, image, text_first=self.layout == "text first")
        messages = request.messages
        if self.layout in _REPLIES:
            messages += (assistant(_REPLIES[self.layout]), user("Say more about it."))
        if self.layout == "system prompt":
            messages = (system("Answer briefly."), *messages)
        return request.sampled(**_SAMPLINGS.get(self.sampling, {})).replace(
            messages=messages,
            stream=bool(self.delivery),
            cancel_after=2 if self.delivery == "cancelled" else None,
        )

    def detail(self, request: Request) -> str:
        if self.subject == "corrupt":
            return "a corrupt image"
        ways = (self.name, self.layout, self.sampling, self.delivery)
        return ", ".join(filter(None, (describe(request), *ways)))


def histories(*, streams: bool) -> st.SearchStrategy[tuple[Move, ...]]:
    def sometimes(*ways: str) -> st.SearchStrategy[str]:
        # Mostly plain, so that requests recur: a cache goes wrong where two are nearly alike.
        return st.sampled_from(["", ""] * len(ways) + list(ways))

    moves = st.builds(
        Move,
        # "" means no request and comes first, so shrinking drops requests before it simplifies.
        subject=st.sampled_from(["", *"AAABBCCDE", "text only", "corrupt"]),
        name=sometimes("named image.png"),
        layout=sometimes("text first", *_REPLIES, "system prompt"),
        sampling=sometimes(*_SAMPLINGS),
        delivery=sometimes("streamed", "cancelled") if streams else st.just(""),
    )
    return st.lists(moves, min_size=2, max_size=MAX_REQUESTS).map(
        lambda drawn: tuple(move for move in drawn if move.subject)
    )
