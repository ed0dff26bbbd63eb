"""From `--against` and `--against-model` to a reference: an engine, or a recording of one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from harness.checkpoints.weights import architecture, is_vendors
from harness.core.cards import Card, card_names, find_card
from harness.core.case import Case
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.text import few
from harness.engines.recorded import key_of
from harness.engines.registry import AUTHORITY, DEFAULT_ENGINE, DEFAULT_REFERENCE, check_name
from harness.engines.spec import specs
from harness.jobs.run.units import NO_REFERENCE, Target, Unit
from harness.results.recording import Recording, read_recording


def reference_for(
    setup: Setup,
    against: str | None,
    options: dict[str, JsonValue] | None = None,
    model: str | None = None,
    base: Path = Path(),
) -> Setup | None:
    """The reference that `against` names, or the usual one. It runs `model`, or else the same."""
    if setup.card.own_type and not model:  # no other engine knows its tensors' names
        return None
    if against == NO_REFERENCE and model:
        raise UsageError(f"--against none leaves nothing to run {model!r}. Remove one of them.")
    reference = Setup(
        engine=against or "",
        options=options or {},
        role="reference",
        card=setup.card,
        time_limit=setup.time_limit,
    ).without_secrets()
    if model and base != Path() and (base / model).exists():
        model = str(base / model)
    if against and (file := recording_file(against, base)):
        return _recorded(reference, file, model)
    if model:
        card = find_card(model, served=reference.is_server)
        # Both must size images alike, and a bundled card's edge is only there to save time.
        own_edge = None if model in card_names() else card.longest_edge
        card = card.replace(longest_edge=setup.card.longest_edge or own_edge)
        reference = reference.replace(card=card)
    if not against:
        reference = reference.replace(engine=_usual_reference(setup.replace(card=reference.card)))
    if reference.engine == NO_REFERENCE:
        if model:
            raise UsageError(f"Name the engine that is to run {model!r}, with --against.")
        return None
    check_name(reference)
    return reference


def _usual_reference(setup: Setup) -> str:
    # A server's model may be far larger than this machine should download unasked.
    if not (setup.card.twin or (setup.card.weights and not setup.card.served)):
        return DEFAULT_REFERENCE if setup.name == DEFAULT_ENGINE else NO_REFERENCE
    if is_vendors(setup.card):
        return AUTHORITY
    if (kind := architecture(setup.card)) and not specs()[DEFAULT_ENGINE].runs(kind):
        return AUTHORITY
    return DEFAULT_REFERENCE if setup.name == DEFAULT_ENGINE else DEFAULT_ENGINE


def recording_file(against: str, base: Path = Path()) -> Path | None:
    """The file that --against names, if it names no engine."""
    named = Setup(engine=against, card=Card())
    if named.is_server or against == NO_REFERENCE or named.name in specs():
        return None
    path = base / Path(against).expanduser()
    return path.absolute() if path.suffix.lower() == ".json" or path.is_file() else None


def recording_of(target: Target) -> Recording | None:
    file = target.reference and target.reference.recording
    return read_recording(Path(file)) if file else None


def _recorded(reference: Setup, file: Path, model: str | None) -> Setup:
    """It goes by the recorded engine's name, so that engine's authority and defects apply."""
    recording, card = read_recording(file), reference.card
    if reference.options:
        raise UsageError(f"{file.name} is a recording, and has no options. Remove them.")
    made = recording.card
    named = find_card(model, served=True) if model and model != made.name else card
    if model != made.name and not _is_same_model(named, made):
        raise UsageError(
            f"{file.name} is a recording of {made.name}, and not of {named.name}. Record this "
            f"model or, if it is a copy of that one, add --against-model {made.name}."
        )
    # The user vouches for a server's image size by naming the model.
    for name in ("prompt",) if model and card.served else ("prompt", "longest_edge"):
        if getattr(card, name) != getattr(made, name):
            raise UsageError(
                f"{file.name} was recorded with {name} = {getattr(made, name)!r}, and {card.name} "
                f"has {getattr(card, name)!r}. Set it in a card, or record this model."
            )
    # The file may come from a stranger, so it chooses no weights and no code.
    card = card.replace(name=made.name, longest_edge=made.longest_edge)
    return reference.replace(
        engine=f"{recording.engine}@{file.name}", card=card, recording=str(file)
    )


def _is_same_model(card: Card, made: Card) -> bool:
    ours, theirs = ({one.name, one.weights, one.served} - {None} for one in (card, made))
    revisions = {card.revision, made.revision} - {None}
    is_same_twin = card.served or made.served or (card.twin, card.seed) == (made.twin, made.seed)
    return bool(ours & theirs and len(revisions) < 2 and is_same_twin)


def case_key(case: Case) -> str:
    """Of what it asks. Its name and its true text may change."""
    return key_of(case.request("", 1).replace(longest_edge=None))


def for_recording(units: Sequence[Unit]) -> Sequence[Unit]:
    """The units of one target. If its reference is a recording, that must hold their cases."""
    if not (units and (recording := recording_of(units[0].target))):
        return units
    first = units[0]
    name = first.target.reference and first.target.reference.version
    held = [unit for unit in units if unit.scenario.name in recording.cases]
    if not held:
        raise UsageError(
            f"{name} holds {', '.join(recording.cases)}, and none of these scenarios. "
            "Name one of those with --scenario, or record the others."
        )
    if first.choices.seed != recording.seed:
        raise UsageError(f"{name} was recorded with another seed. Add --seed {recording.seed}.")
    if lacking := {
        unit.case.name: None
        for unit in held
        if unit.case and case_key(unit.case) not in recording.cases[unit.scenario.name]
    }:
        raise UsageError(
            f"{name} is a recording of other cases: it lacks {few(lacking)}. "
            "Name the --dataset that it was made with, or record this one."
        )
    if not first.target.setup.is_url or first.target.setup.card.longest_edge:
        return units
    # To learn whether a model takes a bundled case's edge, its weights would have to be fetched.
    return [
        replace(unit, case=unit.case.replace(longest_edge=None))
        if unit.case and unit.case.scenarios
        else unit
        for unit in units
    ]
