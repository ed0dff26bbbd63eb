"""Claims small enough to store, which this engine breaks and any agreeing engine keeps."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.checks.decoding.tokens import Tokens
from harness.core.generation import Exchange, Observable
from harness.judge.claims.claim import Claim
from harness.judge.claims.probabilities import CloseValues, SameValue, kl_share
from harness.judge.claims.reading import AvoidsOpening, IsNotText
from harness.judge.distances import Logits, log_probabilities

_PLACES = 256


def same_value(ours: Exchange, theirs: Exchange, field: Observable) -> Claim:
    return SameValue(ours, field=field, value=getattr(theirs.answer.trace, field))


def close_array(ours: Exchange, theirs: Exchange, field: Observable, limit: float) -> Claim:
    """`limit` is on the sum of squared differences."""
    got, wanted = (getattr(one.answer.trace, field).ravel() for one in (ours, theirs))
    claim = CloseValues(ours, field, limit, size=wanted.size)
    if got.size != wanted.size:
        return claim
    places, bound = _furthest((got.astype(float) - wanted) ** 2, limit)
    return replace(claim, places=places.tolist(), value=wanted[places].tolist(), limit=bound)


def close_logits(ours: Exchange, reference: Logits, limit: float) -> Claim:
    """`limit` is on the mean KL divergence. A reproduction forces the same tokens."""
    rows = list(log_probabilities(reference, ours.answer.trace.logits))
    # Each step's few largest terms, so that no third array of all logits is made.
    cells, terms = [], []
    for step, (p, q) in enumerate(rows):
        row = kl_share(p, q, np.exp)
        tokens = _furthest(row, 0)[0]
        cells += [[step, int(token)] for token in tokens]
        terms += row[tokens].tolist()
    chosen, bound = _furthest(np.array(terms), limit * len(rows))
    places = [cells[index] for index in chosen]
    wanted = [float(rows[step][0][token]) for step, token in places]
    forced = ours.replace(force=ours.answer.token_ids, observe=("logits",))
    return CloseValues(forced, field="logits", places=places, value=wanted, limit=bound)


def avoids_token(ours: Exchange, ids: tuple[int, ...], step: int, tokens: Tokens | None) -> Claim:
    """That the answer does not take this wrong token. The next ones cover a part of a character."""
    start = tokens.decode(ids[: step + 3], special=False).rstrip("\ufffd").strip() if tokens else ""
    is_start = start and ours.text.strip().startswith(start) and len(ids) > step + 3
    return AvoidsOpening(ours, value=start) if is_start else IsNotText(ours, value=ours.text)


def _furthest(terms: NDArray[np.float64], limit: float) -> tuple[NDArray[np.intp], float]:
    """The places of the largest terms, and a limit for their sum, which is a part of the whole."""
    terms = np.nan_to_num(terms, nan=1e30, posinf=1e30)
    places = np.argsort(-terms, kind="stable")[:_PLACES]
    return places, min(limit, float(terms[places].sum()) / 2)
