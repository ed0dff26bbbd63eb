"""One file a scenario: each sends requests to an engine and yields checks."""

from collections.abc import Iterable
from importlib import import_module

from harness.checks.scenario import Scenario
from harness.core.errors import unknown_name

# Each is the `SCENARIO` of the module of that name.
DEFAULT = ("load", "repeat", "swap", "ocr", "penalty", "crosscheck")
NAMES = (
    *DEFAULT,
    *("sees", "chat", "params", "stream", "concurrent", "images", "long", "modes", "tools"),
    "inputs",
)


def find_scenarios(names: Iterable[str]) -> list[Scenario]:
    """The named scenarios, each once and in the usual order. "all" names every one."""
    wanted = {part.strip() for name in names for part in name.split(",")}
    for name in sorted(wanted - {*NAMES, "all"}):
        raise unknown_name("scenario", name, (*NAMES, "all"))
    return [
        import_module(f"harness.checks.{name}").SCENARIO
        for name in NAMES
        if name in wanted or "all" in wanted
    ]
