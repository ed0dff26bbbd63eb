"""Claims on the answer of a scripted twin, which is known exactly."""

from __future__ import annotations

import re

from harness.core.answer_text import quoted_at_parting, without_thinking
from harness.judge.claims.rule import Json, Ruling, rule, text_of


@rule("says_script")
def says_script(claim: Json) -> Ruling:
    """The text is `value`. Where that has U+FFFD, an engine may drop the bytes or replace them.

    With `trimmed`, white space at the ends does not count.
    """
    got, wanted = text_of(claim["of"]), claim["value"]
    kept, ending = wanted, ""
    if claim.get("trimmed"):
        got, kept = got.strip(), wanted.strip()
        if kept.endswith("\ufffd"):  # without those bytes, what came before them is the end
            kept, ending = kept.rstrip("\ufffd").rstrip(), "[\\s\ufffd]*"
    pattern = "\ufffd*".join(map(re.escape, re.split("\ufffd+", kept))) + ending
    return _ruling(claim, bool(re.fullmatch(pattern, got)), got, wanted)


@rule("thinks_script")
def thinks_script(claim: Json) -> Ruling:
    """Whether or not the engine takes the reasoning out of the text, no word is lost or moved."""

    def words(text: str) -> str:
        return " ".join(re.sub("</?think>", " ", text).split())

    text, wanted = text_of(claim["of"]), claim["value"]
    whole = words(f"{claim['of'].get('reasoning') or ''} {text}")
    if whole != words(wanted):
        return _ruling(claim, False, whole, words(wanted))
    answer, expected = without_thinking(text).strip(), without_thinking(wanted).strip()
    return _ruling(claim, answer == expected, answer, expected)


@rule("token_ids")
def token_ids(claim: Json) -> Ruling:
    """They are `value`, with or without the `end` token."""
    got, wanted = claim["of"].get("token_ids"), claim["value"]
    if got is None:
        return Ruling(None, "The engine does not report token ids", code="unsupported")
    detail = f"{claim['of']['label']} has the token ids {list(got)}, and the model chose {wanted}"
    return Ruling(list(got) in (wanted, [one for one in wanted if one != claim["end"]]), detail)


def _ruling(claim: Json, holds: bool, got: str, wanted: str) -> Ruling:
    shown = quoted_at_parting(got, wanted)
    detail = f"{claim['of']['label']} is {shown[0]} where the model said {shown[1]}"
    return Ruling(holds, "" if holds else detail, code="script")
