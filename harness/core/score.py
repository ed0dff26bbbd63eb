"""How a text compares with its reference."""

from harness.core.loop import Loop
from harness.core.record import Record


class Edits(Record):
    """An alignment's counts. Rates over many cases sum these before dividing."""

    hits: int
    substitutions: int
    deletions: int
    insertions: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def reference_length(self) -> int:
        return self.hits + self.substitutions + self.deletions

    @property
    def rate(self) -> float:
        return self.errors / max(self.reference_length, 1)


class Score(Record):
    length: int  # characters in the hypothesis
    repeats: int = 0  # copies of the most repeated passage beyond those in the reference
    loop: Loop | None = None
    characters: Edits | None = None  # None without a reference
    words: Edits | None = None
    anls: float | None = None  # 1 less the edits over the longer text, and 0 from a half down
    exact: float | None = None  # 1 or 0 for one case. Over many, this and `anls` are means.
    truncated: bool = False  # the answer ended at the token limit

    @property
    def cer(self) -> float | None:
        return self.characters.rate if self.characters else None

    @property
    def wer(self) -> float | None:
        return self.words.rate if self.words else None
