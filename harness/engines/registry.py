"""From what `--engine` says to a started engine."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from harness.core.cards import Card, find_card
from harness.core.engine import Setup
from harness.core.errors import unknown_name
from harness.engines.base import Engine
from harness.engines.http.credentials import refuse_credentials

DEFAULT_ENGINE = "mlx"

# The module in this package whose `start(setup)` serves each name.
MODULES = {
    "mlx": "mlx.spec",
    "transformers": "transformers.spec",
    "llama-cpp": "llama_cpp.spec",
    "mlx-vlm": "mlx_vlm.spec",
    "mlx-server": "mlx.server",
    "mlx-vlm-server": "mlx_vlm.server",
    "llama-cpp-server": "llama_cpp.python_server",
    "llama-server": "llama_cpp.server",
}


def engine_names() -> list[str]:
    return [*MODULES, *_plugins()]


def find_setup(
    engine: str, model: str, *, mmproj: Path | None = None, options: dict[str, Any] | None = None
) -> Setup:
    """The setup for the names that a user gave. A mistyped one is a usage error."""
    setup = Setup(engine=engine, card=Card(), options=options or {})
    check_name(setup)
    return setup.replace(card=find_card(model, mmproj=mmproj, served=setup.is_server))


def check_name(setup: Setup) -> None:
    refuse_credentials(setup)
    if not setup.is_server and setup.name not in MODULES and setup.name not in _plugins():
        raise unknown_name("engine", setup.name, engine_names())


def start_engine(setup: Setup) -> Engine:
    check_name(setup)
    if setup.is_server:
        module = "http.command" if setup.engine.startswith("cmd:") else "http.url"
    elif setup.name in MODULES:
        module = MODULES[setup.name]
    else:
        from harness.engines.mlx.spec import start_plugin

        return start_plugin(setup, _plugins()[setup.name])
    engine: Engine = import_module(f"harness.engines.{module}").start(setup)
    return engine


def _plugins() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group="harness.engines")}
