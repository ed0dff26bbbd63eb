"""From what `--engine` says to a started engine."""

import re
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from harness.core.cards import OWN, Card, find_card
from harness.core.check import Check
from harness.core.engine import Setup, UnsupportedModelError, split_engine
from harness.core.errors import UnavailableError, UsageError, missing_extra, unknown_name
from harness.core.secrets import KEY_VARIABLE, each_text, hidden, hidden_in_answer
from harness.engines.base import Engine
from harness.engines.conversions import converted
from harness.engines.environments import checkouts
from harness.engines.environments.environments import Package, installed_version, named_path
from harness.engines.http import command
from harness.engines.http.engine import connect
from harness.engines.http.local import start_server
from harness.engines.plugins import checkout_recipe, plugin_recipe
from harness.engines.recorded import Playback
from harness.engines.spec import AnyRecipe, ServerRecipe, Spec, specs
from harness.engines.workers.engine import start_worker
from harness.results.recording import read_recording

DEFAULT_ENGINE = "mlx"
DEFAULT_REFERENCE = "llama-cpp"  # for the default engine
AUTHORITY = "transformers"  # where engines disagree about an architecture


def find_setup(
    engine: str, model: str, *, mmproj: Path | None = None, options: dict[str, Any] | None = None
) -> Setup:
    """The setup for the names that a user gave. A mistyped one is a usage error."""
    setup = Setup(engine=engine, card=Card(), options=options or {}).without_secrets()
    check_name(setup)
    card = find_card(model, mmproj=mmproj, served=setup.is_server)
    if card.own_type:
        if card.own_type not in (offered := own_twins(setup)):
            raise unknown_name(f"twin of {setup.name}", model, [OWN + name for name in offered])
        card = card.replace(sees=offered[card.own_type])
    return setup.replace(card=card)


def own_twins(setup: Setup) -> dict[str, bool]:
    """The architectures of which the engine makes a twin, and whether each takes images."""
    maker = find_spec(setup).own_twins
    return maker.offered(setup) if maker else {}


def check_name(setup: Setup) -> None:
    if setup.is_url and "@" in setup.engine.split("/")[2]:
        raise UsageError(
            f"{setup.engine} has a login in it, which is never sent. Leave that out, and set "
            f"{KEY_VARIABLE} to the key, or to 'Basic ' and the base64 of USER:PASSWORD."
        )
    find_spec(setup)


def find_spec(setup: Setup) -> Spec:
    if setup.is_server:
        return Spec(setup.engine, command.recipe)
    if setup.name in specs():
        return specs()[setup.name]
    found, path = plugins(), named_path(setup)
    if path and path.is_dir():
        found |= checkouts.own_engines(path)[1]
        if setup.name in found:
            return Spec(
                setup.name, partial(checkout_recipe, plugin=found[setup.name], checkout=path)
            )
    if setup.name in found:
        return Spec(setup.name, partial(plugin_recipe, plugin=found[setup.name]))
    raise unknown_name("engine", setup.name, [*specs(), *found])


def find_recipe(setup: Setup) -> AnyRecipe:
    """For any engine but a URL. The environment and the model's files are made if need be."""
    spec = find_spec(setup)
    if spec.extra and setup.version is None and not installed_version(spec.needs):
        raise missing_extra(spec.extra, f"The {spec.name} engine")
    return spec.recipe(setup)


def start_engine(setup: Setup, recipes: dict[str, AnyRecipe] | None = None) -> Engine:
    """`recipes` keeps what was prepared for each setup, which costs more than a twin's start."""
    if setup.recording:
        return Playback(setup, read_recording(Path(setup.recording)))
    check_name(setup)
    given = setup.with_secrets()
    try:
        engine = (
            connect(given) if setup.is_url else _start(given, {} if recipes is None else recipes)
        )
    except (UnavailableError, UsageError) as error:
        error.args, log = (hidden(str(error)),), getattr(error, "log", "")
        if _lacks_model(setup, f"{error}\n{log}"):
            raise UnsupportedModelError(str(error), log) from None
        raise error from None
    info, wire = engine.info, engine.info.wire
    if wire:
        found = wire.model_dump(exclude={"dialect", "names", "fields"})
        wire = wire.replace(**each_text(found, hidden))
    engine.info = info.replace(
        modes=info.modes | find_spec(setup).modes,
        notes=[*map(hidden, info.notes)],
        versions=hidden_in_answer(info.versions),
        wire=wire,
    )
    return engine


def _start(setup: Setup, recipes: dict[str, AnyRecipe]) -> Engine:
    if (key := setup.fingerprint()) not in recipes:
        recipes[key] = converted(find_recipe(setup), setup.time_limit)
    if isinstance(recipe := recipes[key], ServerRecipe):
        return start_server(setup, recipe)
    return start_worker(setup, recipe)


def _lacks_model(setup: Setup, output: str) -> bool:
    spec = find_spec(setup)
    if not (spec.lacks_model and (found := re.search(spec.lacks_model, output))):
        return False
    # An engine may say the same of an architecture that it has, if that one's imports are broken.
    named = found.groupdict().get("type")
    return not (named and any(named in types for types in spec.architectures(setup).values()))


def reference_defect(reference: str, check: Check) -> str | None:
    """The known defect of the reference engine that explains a failed check, in a sentence."""
    spec = specs().get(split_engine(reference)[0])
    for defect in spec.defects if spec and check.status == "fail" else ():
        if defect.explains(check) and not check.evidence.later_stages:
            return f"This is a known defect of the reference, {reference}: {defect.description}"
    return None


def packages() -> dict[str, Package]:
    """By engine, the package whose releases the harness can install."""
    return {name: spec.package for name, spec in specs().items() if spec.package}


def plugins() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group="harness.engines")}


def own_engine(folder: Path) -> str | None:
    """The engine that a repository holds."""
    name, declared = checkouts.own_engines(folder)
    bundled = [
        spec.name
        for spec in specs().values()
        if (spec.package and spec.package.name == name)
        or (spec.mark and (folder / spec.mark).exists())
    ]
    # An API before its server, and our own stack before the plug-in that plants faults in it.
    return next(iter([*bundled, *declared]), None)
