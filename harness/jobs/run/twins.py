"""Which twins stand for each architecture of an engine."""

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from harness.checkpoints.twins.generic import expand, twin_names
from harness.checkpoints.weights import checkpoint
from harness.core.cards import OWN, TWIN, card_names, find_card
from harness.core.checkpoint import Checkpoint
from harness.core.engine import Setup
from harness.core.errors import HarnessError, UsageError
from harness.engines.registry import find_spec, own_twins


def twins_by_architecture(setup: Setup, generic: Sequence[str]) -> dict[str, list[str]]:
    """The plainest first. One of `generic` is preferred, since it has a reference."""
    spec, own = find_spec(setup), own_twins(setup)
    maker = spec.own_twins
    read = [name for name in generic if not (maker and maker.unread(name.partition("+")[0]))]
    # An engine that lists no architectures is taken to name them as transformers does.
    offered = spec.architectures(setup) or {name: [name] for name in generic if "+" not in name}
    return {
        architecture: [TWIN + name for one in types for name in read if name.split("+")[0] == one]
        or [card for card, kind in _tiny_types().items() if kind in types]
        or [OWN + architecture] * (architecture in own)
        for architecture, types in offered.items()
    }


def models_named(name: str, setup: Setup, base: Path) -> list[str]:
    """Those that fit a pattern. `twin:*` has the engine's own twins too, where it needs them."""
    if name.startswith(OWN) and set("*?[") & set(name):
        if found := [OWN + one for one in own_twins(setup) if fnmatchcase(OWN + one, name)]:
            return found
        raise UsageError(f"{setup.name} makes no twin that matches {name!r}. Try twin:* instead.")
    models = expand(name, base)
    if name == f"{TWIN}*":
        with suppress(HarnessError):  # its checks say why it cannot be installed
            needed = twins_by_architecture(setup, twin_names()).values()
            models += [one for twins in needed for one in twins if one.startswith(OWN)]
    return models


@cache
def _tiny_types() -> dict[str, str]:
    """Some of the bundled twins are in a vendor's layout, which has a type of its own."""
    cards = (find_card(name) for name in card_names() if name.startswith("tiny-"))
    folders = {card.name: checkpoint(card, layout="original") for card in cards}
    return {name: Checkpoint(one).config.get("model_type", "") for name, one in folders.items()}
