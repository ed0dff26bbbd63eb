"""From a card to a local folder that every engine can load."""

import json
from pathlib import Path

from harness.checkpoints.forms import republished
from harness.checkpoints.twins import Layout, dictated_twin, twin
from harness.checkpoints.twins.generic import generic_twin, takes_images
from harness.checkpoints.twins.generic.source import find_source
from harness.checkpoints.untrusted import without_code
from harness.core.cards import TWIN, Card, card_names
from harness.core.checkpoint import Checkpoint, find_checkpoint
from harness.core.engine import UnsupportedModelError
from harness.core.errors import HarnessError, UsageError
from harness.core.files import cached
from harness.core.record import digest
from harness.core.script import Dictation

PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"  # transformers 5 nests the image settings in this one
GENERATION = "generation_config.json"


def checkpoint(card: Card, *, layout: Layout = "transformers") -> Path:
    """The card's weights, with its longest edge written into the preprocessor's settings.

    Unless the card trusts it, the checkpoint's own Python is not among the files.
    `layout` matters only for the twins of architectures that were published in two.
    """
    if isinstance(card.script, Dictation):
        folder = dictated_twin(card.script.template, layout)
    elif card.own_type:
        if not card.weights:
            raise UnsupportedModelError(f"This engine does not make or read {card.twin}")
        folder = Path(card.weights)
    elif card.twin and card.twin.startswith(TWIN):
        folder = generic_twin(
            card.twin, seed=card.seed, revision=card.revision, trusted=card.trust_remote_code
        )
    elif card.twin:
        folder = twin(card.twin, seed=card.seed, layout=layout, script=card.script)
    elif card.weights is None:
        raise UsageError(
            f"The model {card.name!r} has no weights that this engine can load. "
            "Name a hub id or a folder, with --model or as `weights` in the card."
        )
    else:
        code = card.trust_remote_code
        found = find_checkpoint(card.weights, revision=card.revision, trust_remote_code=code)
        folder = found.folder.resolve()
    if not card.trust_remote_code and (harmless := without_code(folder, is_twin=bool(card.twin))):
        folder = _linked(folder, harmless)
    folder = republished(folder, card.form) if card.form else folder
    edited = _longest_edge_files(folder, card) if card.longest_edge else {}
    if card.trust_remote_code and "." in folder.name:
        # transformers 4 takes the folder's name for a module's, in which a dot cannot stand.
        edited["config.json"] = (folder / "config.json").read_text("utf-8")
    if card.generation is not None:
        own = Checkpoint(folder).read(GENERATION)
        tokens = {key: value for key, value in own.items() if key.endswith("token_id")}
        edited[GENERATION] = json.dumps(tokens | card.generation)
    return _linked(folder, edited) if edited else folder


def architecture(card: Card) -> str | None:
    """The model's `model_type`, without fetching weights. None for the bundled cards' own."""
    if card.twin:
        is_named = card.twin.startswith(TWIN)
        return find_source(card.twin, card.revision).model_type if is_named else card.own_type
    try:
        is_bundled = card.name in card_names()
        return (
            None if is_bundled else find_source(f"{TWIN}{card.weights}", card.revision).model_type
        )
    except HarnessError:  # the engine's start reports it
        return None


def sees(card: Card) -> bool:
    """Whether the model takes images, without fetching weights or making a twin."""
    if card.sees is not None:
        return card.sees
    name = card.twin or f"{TWIN}{card.weights}"
    is_unread = not card.twin and (card.served or not card.weights or card.name in card_names())
    try:
        is_named = name.startswith(TWIN) and not is_unread
        return not is_named or takes_images(find_source(name, card.revision))
    except HarnessError:  # the engine's start reports it
        return True


def is_vendors(card: Card) -> bool:
    """Whether the card trusts code of the checkpoint's own that defines the model."""
    name = card.twin or f"{TWIN}{card.weights}"
    try:
        is_trusted = card.trust_remote_code and name.startswith(TWIN)
        return is_trusted and find_source(name, card.revision, trusted=True).is_vendors
    except HarnessError:  # the engine's start reports it
        return False


def _longest_edge_files(folder: Path, card: Card) -> dict[str, str]:
    """The new text of each file that gives another longest edge than the card."""
    edited, found = {}, False
    for name in (PREPROCESSOR, PROCESSOR):
        settings = Checkpoint(folder).read(name)
        size = settings.get("image_processor", settings).get("size")
        # Qwen-VL and GLM use the same key, beside `shortest_edge`, for a number of pixels.
        if isinstance(size, dict) and set(size) == {"longest_edge"}:
            found = True
            if size["longest_edge"] != card.longest_edge:
                size["longest_edge"] = card.longest_edge
                edited[name] = json.dumps(settings, indent=2)
    if not found:
        raise UsageError(
            f"longest_edge = {card.longest_edge} does not apply to {card.name}, whose processor "
            "does not size images by their longest edge. Remove it."
        )
    return edited


def _linked(folder: Path, edited: dict[str, str]) -> Path:
    """A folder of links to the files of `folder`, but for the edited ones."""
    opened = {parent for name in edited for parent in Path(name).parents}
    files = sorted(path for part in opened for path in (folder / part).glob("[!.]*"))

    def link(target: Path) -> None:
        for part in opened:
            (target / part).mkdir(parents=True, exist_ok=True)
        for name, text in edited.items():
            (target / name).write_text(text)
        for path in files:
            if not (copy := target / path.relative_to(folder)).exists():
                copy.symlink_to(path)

    return cached("checkpoints", f"edited-{digest((files, edited))}", link)
