"""Claims on the answer of a scripted twin, which is known exactly."""

from __future__ import annotations

import re
from dataclasses import dataclass

from harness.core.answer_text import without_thinking
from harness.core.text import quoted_at_parting
from harness.judge.claims.claim import Claim, Context, Judgement, not_reported, text_of


@dataclass(frozen=True)
class SaysScript(Claim):
    """The text is `value`. Where that has U+FFFD, an engine may drop the bytes or replace them."""

    kind, must_answer = "says_script", True
    value: str
    trimmed: bool = False  # white space at the ends does not count

    def test(self, context: Context) -> Judgement:
        got, kept, ending = text_of(self.of), self.value, ""
        if self.trimmed:
            got, kept = got.strip(), kept.strip()
            if kept.endswith("\ufffd"):  # without those bytes, what came before them is the end
                kept, ending = kept.rstrip("\ufffd").rstrip(), "[\\s\ufffd]*"
        pattern = "\ufffd*".join(map(re.escape, re.split("\ufffd+", kept))) + ending
        return _off_script(self, got, self.value).unless(re.fullmatch(pattern, got))


@dataclass(frozen=True)
class ThinksScript(Claim):
    """Whether or not the engine takes the reasoning out of the text, no word is lost or moved."""

    kind, must_answer = "thinks_script", True
    value: str

    def test(self, context: Context) -> Judgement:
        def words(text: str) -> str:
            return " ".join(re.sub("</?think>", " ", text).split())

        text = text_of(self.of)
        got, wanted = words(f"{self.of.answer.reasoning or ''} {text}"), words(self.value)
        if got == wanted:
            got, wanted = without_thinking(text).strip(), without_thinking(self.value).strip()
        return _off_script(self, got, wanted).unless(got == wanted)


@dataclass(frozen=True)
class TokenIds(Claim):
    """They are `value`, with or without the `end` token."""

    kind = "token_ids"
    value: list[int]
    end: int

    def test(self, context: Context) -> Judgement:
        if self.of.answer.token_ids is None:
            return not_reported("token ids")
        got, unended = list(self.of.answer.token_ids), [i for i in self.value if i != self.end]
        reason = f"{self.of.label} has the token ids {got}, and the model chose {self.value}"
        return Judgement("fail", reason).unless(got in (self.value, unended))


def _off_script(claim: Claim, got: str, wanted: str) -> Judgement:
    shown = quoted_at_parting(got, wanted)
    reason = f"{claim.of.label} is {shown[0]} where the model said {shown[1]}"
    return Judgement("fail", reason, "script")
