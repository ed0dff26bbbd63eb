"""From a case to the request for it."""

from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card
from harness.core.case import Case
from harness.core.errors import HarnessError
from harness.core.request import Request

_TWIN_TOKENS = 48  # a twin never ends its answer
_UNKNOWN_PAGE_TOKENS = 1024
_RULED_PAGE_TOKENS = 8000  # what olmOCR-bench allows; its rules reach to the foot of a page
_MOST_TOKENS = 8192


def case_request(card: Card, case: Case, default_max_tokens: int) -> Request:
    """A bundled case's longest edge applies only to the models that have one."""
    edge = case.longest_edge
    if edge and (edge == card.longest_edge or (case.scenarios and not takes_edge(card, edge))):
        case = case.replace(longest_edge=None)
    return case.request(card.prompt, default_max_tokens)


def transcription(card: Card, case: Case) -> Request:
    """Unless the case has a token limit, there is room for its text and for a loop to show."""
    if card.twin:
        return case_request(card, case, _TWIN_TOKENS)
    if case.reference is None:
        return case_request(card, case, _RULED_PAGE_TOKENS if case.rules else _UNKNOWN_PAGE_TOKENS)
    # Prose takes a token for four bytes. Figures and markup can take one for each.
    longest = max(case.accepted, key=len)
    figures = sum(not (letter.isalpha() or letter == " ") for letter in longest)
    needed = len(longest.encode()) // 2 + figures + 96
    return case_request(card, case, min(needed * (2 if card.strip else 1), _MOST_TOKENS))


def takes_edge(card: Card, edge: int) -> bool:
    if card.served or card.gguf.model:
        return False
    if card.longest_edge:
        return True
    try:
        checkpoint(card.replace(longest_edge=edge))
    except HarnessError:  # any other trouble with the model is for the engine's start to report
        return False
    return True
