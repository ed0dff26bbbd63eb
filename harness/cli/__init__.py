"""The command line: parse, call, print. Commands import what is heavy only when they run."""

import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from harness.core.errors import HarnessError
from harness.core.text import printable

# Each is the function of that name in the module of that name.
COMMANDS = (
    "run",
    "sweep",
    "compare",
    "accept",
    "report",
    "hunt",
    "replay",
    "bisect",
    "score",
    "generate",
    "serve",
    "selftest",
    "doctor",
    "init",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"vlm-harness {version('vlm-harness')}")
        raise typer.Exit


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def harness(
        _: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Show the version.")
        ] = False,
    ) -> None:
        """Test whether an engine runs a vision-language model correctly.

        Exit status: 0 passed, 1 the gate failed, 2 bad usage or input, 3 could not be judged.
        """

    for name in names:
        command = getattr(import_module(f"harness.cli.{name}"), name)
        app.command(name, short_help=command.__doc__.partition("\n")[0])(command)
    return app


def main() -> None:
    named = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        build_app(named or COMMANDS)(prog_name="harness")
    except HarnessError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except Exception:
        # Python's own status for this is 1, which would read as a failed gate.
        traceback.print_exc()
        print("error: This is a bug in vlm-harness. Please report it.", file=sys.stderr)
        sys.exit(HarnessError.exit_status)
