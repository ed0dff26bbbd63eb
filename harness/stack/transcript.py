"""From tokens to text that is safe to stream: whole characters, and no part of a stop string."""

from collections.abc import Collection, Sequence

from harness.stack.tokenizer import BYTE_PIECE, Tokenizer


class Transcript:
    """The text of one answer. What it releases always adds up to the decoding of all its tokens."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self.tokenizer = tokenizer
        self.stops = [stop for stop in stops if stop]
        self.markers: Collection[int] = ()  # the special tokens that a parser has to see
        self.text = ""  # released so far
        self.stopped = False

    def advance(self, ids: Sequence[int], *, final: bool) -> str:
        """The text that the newest of `ids` releases."""
        text = self.decode(ids)
        if not final:
            text = self.whole_characters(text)
        if (stop := self.find_stop(text)) is not None:
            text, self.stopped = text[:stop], True
        elif not final:
            text = "" if self.may_change(ids) else text[: len(text) - self.held_back(text)]
        released = text[len(self.text) :]
        self.text += released
        return released

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, self.markers)

    def whole_characters(self, text: str) -> str:
        return text.removesuffix("\ufffd")

    def may_change(self, ids: Sequence[int]) -> bool:
        """SentencePiece decodes a run of byte tokens together, and one bad byte spoils them all."""
        tokenizer = self.tokenizer
        pieces = (tokenizer.piece(id_) for id_ in reversed(ids) if id_ not in tokenizer.special_ids)
        return bool(BYTE_PIECE.fullmatch(next(filter(None, pieces), "")))

    def find_stop(self, text: str) -> int | None:
        return min((at for stop in self.stops if (at := text.find(stop)) >= 0), default=None)

    def held_back(self, text: str) -> int:
        """The length of the longest ending that could still grow into a stop string."""
        longest = min(max(map(len, self.stops), default=0), len(text))
        for length in range(longest, 0, -1):
            if any(stop.startswith(text[-length:]) for stop in self.stops):
                return length
        return 0
