"""A loop in a text. It is no `Record`, since `reproduce.py` finds loops too."""

from dataclasses import dataclass

from harness.core.text import quoted


@dataclass(frozen=True)
class Loop:
    passage: str  # one copy
    onset: int  # where the first copy starts, in characters of the text as given
    end: int  # where the last copy ends
    period: int  # characters a copy
    copies: int
    # Otherwise the text only reuses its words: `copies` is how often it uses each, on average,
    # and `passage` is the first of that many equal parts.
    periodic: bool = True

    def __str__(self) -> str:
        if self.periodic:
            return f"{self.copies} copies of {quoted(self.passage)}"
        return f"the same few words some {self.copies} times over, beginning {quoted(self.passage)}"
