"""The stages before the text model: prompt, token ids, image tokens, pixels, vision features."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.checks.decoding.tokens import Tokens, piece
from harness.checks.stages.claims import close_array, same_value
from harness.checks.stages.sides import Difference
from harness.core.generation import Exchange, Observable, Trace
from harness.core.text import quoted, shared_start
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import PromptTokens

Array = NDArray[np.float32]

# In normalised units, about three grey levels. Image libraries round differently by one.
PIXEL_TOLERANCE = 0.04
# Templates differ by a few tokens, and the smallest tile of an image is larger than this.
_SMALLEST_TILE = 16


@dataclass(frozen=True)
class Inputs:
    """What two engines made of one request."""

    ours: Exchange
    theirs: Exchange
    names: tuple[str, str]
    tokens: Tokens | None
    feature_tolerance: float
    counts_tokens: Callable[[], bool]

    @property
    def traces(self) -> tuple[Trace, Trace]:
        return self.ours.answer.trace, self.theirs.answer.trace

    def same(self, field: Observable) -> Claim:
        return same_value(self.ours, self.theirs, field)

    def close(self, field: Observable, limit: float) -> Claim:
        return close_array(self.ours, self.theirs, field, limit)

    def same_count(self) -> Claim:
        return PromptTokens(self.ours, value=_counts(self)[1])

    def both(self, ours: object, theirs: object) -> str:
        return f"{ours} on {self.names[0]} and {theirs} on {self.names[1]}"


# Whether the stage could be seen, and how it differs if it does.
StageResult = tuple[bool, Difference | None]


def compare_inputs(inputs: Inputs) -> dict[str, StageResult]:
    stages: dict[str, Callable[[Inputs], StageResult]] = {
        "prompt": _prompt,
        "token ids": _token_ids,
        "image tokens": _image_tokens,
        "pixels": _pixels,
        "vision features": _features,
    }
    return {stage: compare(inputs) for stage, compare in stages.items()}


@np.errstate(over="ignore", invalid="ignore")  # a broken engine gives huge values
def relative_error(got: Array, wanted: Array) -> float:
    error = float(np.linalg.norm(got.ravel() - wanted.ravel()) / (np.linalg.norm(wanted) or 1))
    return math.inf if math.isnan(error) else error


def _prompt(inputs: Inputs) -> StageResult:
    ours, theirs = inputs.traces
    if ours.prompt is None or theirs.prompt is None:
        return False, None
    # Equal ids mean that only the notation differs, such as a start token written out.
    same_ids = ours.prompt_ids is not None and ours.prompt_ids == theirs.prompt_ids
    if ours.prompt == theirs.prompt or same_ids:
        return True, None
    at = shared_start(ours.prompt, theirs.prompt)
    place = f"after {quoted(ours.prompt[max(0, at - 20) : at])}" if at else "at its start"
    follows = inputs.both(quoted(ours.prompt[at:], 12), quoted(theirs.prompt[at:], 12))
    claim = inputs.same("prompt_ids" if ours.prompt_ids and theirs.prompt_ids else "prompt")
    return True, Difference("prompt", f"{place} comes {follows}", claim, theirs.prompt, ours.prompt)


def _token_ids(inputs: Inputs) -> StageResult:
    ours, theirs = (trace.prompt_ids for trace in inputs.traces)
    if _image_tokens(inputs)[1]:
        return True, None  # that difference moves the ids too, and is the cause
    if ours is None or theirs is None:
        if not (counts := _unequal_counts(inputs)):
            return False, None
        detail = f"the prompt's length is {inputs.both(*counts)}"
        return True, Difference("token ids", detail, inputs.same_count())
    if ours == theirs:
        return True, None
    at = shared_start(ours, theirs)

    def name(ids: list[int]) -> str:
        return f"{quoted(piece(inputs.tokens, ids[at]))} ({ids[at]})" if ids[at:] else "missing"

    detail = f"prompt token {at + 1} is {inputs.both(name(ours), name(theirs))}"
    expected, actual = (" ".join(map(str, ids)) for ids in (theirs, ours))
    return True, Difference("token ids", detail, inputs.same("prompt_ids"), expected, actual)


def _image_tokens(inputs: Inputs) -> StageResult:
    ours, theirs = (trace.image_tokens for trace in inputs.traces)
    if ours is not None and theirs is not None:
        detail, claim = f"there are {inputs.both(ours, theirs)}", inputs.same("image_tokens")
        difference = Difference("image tokens", detail, claim, str(theirs), str(ours))
        return True, None if ours == theirs else difference
    counts = _unequal_counts(inputs)
    if counts and abs(counts[0] - counts[1]) >= _SMALLEST_TILE and 0 not in (ours, theirs):
        detail = f"the prompt's length is {inputs.both(*counts)}, more than a template explains"
        return True, Difference("image tokens", detail, inputs.same_count())
    return False, None


def _counts(inputs: Inputs) -> tuple[int, int]:
    ours, theirs = (
        len(one.answer.trace.prompt_ids or ()) or one.answer.prompt_tokens or 0
        for one in (inputs.ours, inputs.theirs)
    )
    return ours, theirs


def _unequal_counts(inputs: Inputs) -> tuple[int, int] | None:
    ours, theirs = counts = _counts(inputs)
    return counts if ours and theirs and ours != theirs and inputs.counts_tokens() else None


def _pixels(inputs: Inputs) -> StageResult:
    ours, theirs = (trace.pixels for trace in inputs.traces)
    if ours is None or theirs is None:
        return False, None
    if ours.squeeze().shape != theirs.squeeze().shape:
        if _features(inputs) == (True, None):
            return True, None  # padding or layout, which the vision tower undoes
        shapes = inputs.both(ours.shape, theirs.shape)
        later = _features(inputs)[1]
        claim = later.claim if later else inputs.close("pixels", PIXEL_TOLERANCE**2)
        return True, Difference("pixels", f"the image is resized or tiled to {shapes}", claim)
    largest = float(np.abs(ours.squeeze() - theirs.squeeze()).max(initial=0))
    if largest <= PIXEL_TOLERANCE:
        return True, None
    claim = inputs.close("pixels", PIXEL_TOLERANCE**2 * ours.size)
    return True, Difference("pixels", _explain_pixels(ours, theirs, largest), claim)


def _explain_pixels(ours: Array, theirs: Array, largest: float) -> str:
    """Normalising maps each channel through a line, and resizing does not."""
    lines, residual = [], 0.0
    for got, wanted in zip(_channels(ours), _channels(theirs), strict=True):
        centred = wanted - wanted.mean()
        scale = float(centred @ got / (centred @ centred)) if centred.any() else 1.0
        shift = float(got.mean() - scale * wanted.mean())
        residual = max(residual, float(np.abs(got - scale * wanted - shift).max()))
        lines.append((scale, shift))
    if residual <= PIXEL_TOLERANCE and math.isfinite(largest):
        scale, shift = max(lines, key=lambda line: abs(line[0] - 1) + abs(line[1]))
        return f"the image is normalised differently (scaled by {scale:.3g}, moved by {shift:.2g})"
    return (
        f"the image is resized or decoded differently (values differ by up to {largest:.2g}, "
        "which no mean and scale explain)"
    )


def _channels(pixels: Array) -> NDArray[np.float64]:
    """[channel, value], from whole images or from Qwen's rows of flattened patches."""
    if pixels.ndim >= 3 and pixels.shape[-3] == 3:
        return np.moveaxis(pixels, -3, 0).reshape(3, -1).astype(np.float64)
    if pixels.ndim == 2 and pixels.shape[1] % 3 == 0:
        return pixels.reshape(len(pixels), 3, -1).swapaxes(0, 1).reshape(3, -1).astype(np.float64)
    return pixels.reshape(1, -1).astype(np.float64)


def _features(inputs: Inputs) -> StageResult:
    ours, theirs = (trace.features for trace in inputs.traces)
    if ours is None or theirs is None:
        return False, None
    if ours.size != theirs.size:
        detail = f"their shape is {inputs.both(ours.shape, theirs.shape)}"
    elif (error := relative_error(ours, theirs)) > (most := inputs.feature_tolerance):
        detail = f"their relative error is {error:.2g}, where {most:.2g} is allowed"
    else:
        return True, None
    limit = (inputs.feature_tolerance * float(np.linalg.norm(theirs))) ** 2
    return True, Difference("vision features", detail, inputs.close("features", limit))
