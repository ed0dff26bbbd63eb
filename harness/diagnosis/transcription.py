"""The request for a case that is to be read to its end."""

from harness.core.cards import Card
from harness.core.case import Case
from harness.core.request import Request

_TWIN_TOKENS = 48  # a twin never ends its answer
_UNKNOWN_PAGE_TOKENS = 1024
_MOST_TOKENS = 8192


def transcription(card: Card, case: Case) -> Request:
    """Unless the case has a token limit, there is room for its text and for a loop to show."""
    if card.twin:
        return case.request(card.prompt, _TWIN_TOKENS)
    if case.reference is None:
        return case.request(card.prompt, _UNKNOWN_PAGE_TOKENS)
    # Prose takes a token for four bytes. Figures and markup can take one for each.
    figures = sum(not (letter.isalpha() or letter == " ") for letter in case.reference)
    needed = len(case.reference.encode()) // 2 + figures + 96
    return case.request(card.prompt, min(needed * (2 if card.strip else 1), _MOST_TOKENS))
