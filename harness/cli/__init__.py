"""The command line: parse, call, print. Only the command that is named is imported."""

import sys
import time
import traceback
from collections.abc import Collection, Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from harness.core.errors import HarnessError
from harness.core.secrets import hidden
from harness.core.text import printable

GIT_BISECT_STOP = 128
BEGAN = time.monotonic()  # a run's time counts all that comes before its first check

# Each command is the function of that name in the module of that name.
COMMANDS = {
    "run": "Run scenarios on an engine, write a report, and gate on the result.",
    "sweep": "Try a parameter's values, say which one to use, and whether the engine applies it.",
    "audit": "Judge a checkpoint from its files, alone or against its source.",
    "record": "Keep a reference's answers in a file, to judge engines where it cannot run.",
    "compare": "Say what got worse or better between two runs, and gate on it.",
    "accept": "Make a run the baseline, so that only what is new blocks the gate.",
    "report": "Write a saved run's report again, or merge shards into one run and gate on it.",
    "hunt": "Search for a history of requests that changes an answer, and shrink it.",
    "replay": "Send a failed check's requests again on any engine, or check a reported request.",
    "bisect": "Find the release or commit at which a check began, or ceased, to fail.",
    "score": "Score saved text: CER, WER, ANLS, exact match and repeats.",
    "generate": "Answer one prompt on the bundled MLX stack.",
    "serve": "Serve a model on the bundled MLX stack, with OpenAI's chat completions.",
    "twin": "Write a tiny checkpoint of any architecture, with random weights.",
    "selftest": "Prove that the scenarios catch planted faults, and pass a healthy engine.",
    "doctor": "Show what is usable, how to get what is missing, and what the caches hold.",
    "init": "Write harness.toml, a nox session and a CI workflow, without overwriting any.",
}


_USUAL = ("engine", "model", "base", "scenario", "dataset", "against", "check", "out")


class _Command(TyperCommand):
    """Its help lists the usual flags before the others."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def rows(params: Iterable[Any]) -> list[tuple[str, str]]:
            return [row for one in params if (row := one.get_help_record(ctx))]

        params = self.get_params(ctx)
        flags = [one for one in params if one.param_type_name == "option"]
        usual = [one for name in _USUAL for one in flags if f"--{name}" in one.opts]
        usual += [one for one in flags if one.required and one not in usual]
        sections = {
            "Arguments": rows(one for one in params if one not in flags),
            "Usual options": rows(usual),
            "More options" if usual else "Options": rows(one for one in flags if one not in usual),
        }
        for title, listed in sections.items():
            if listed:
                with formatter.section(title):
                    formatter.write_dl(listed)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"vlm-harness {version('vlm-harness')}")
        raise typer.Exit


def build_app(names: Collection[str] = COMMANDS) -> typer.Typer:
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

    for name, summary in COMMANDS.items():
        module = import_module(f"harness.cli.{name}") if name in names else None
        register = app.command(name, cls=_Command, help=summary, short_help=summary)
        register(getattr(module, name, lambda: None))
    return app


def main() -> None:
    words = sys.argv[1:]
    status: int | str | None = HarnessError.exit_status
    try:
        build_app([word for word in words if word in COMMANDS][:1])(prog_name="harness")
    except SystemExit as ending:
        status = ending.code
    except HarnessError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        status = error.exit_status
    except Exception:
        # Python's own status for this is 1, which would read as a failed gate.
        print(hidden(traceback.format_exc()), end="", file=sys.stderr)
        print("error: This is a bug in vlm-harness. Please report it.", file=sys.stderr)
    # `git bisect run` would mark the commit as bad for 2 or 3, though they say nothing about it.
    sys.exit(GIT_BISECT_STOP if "--git-bisect" in words and status in (2, 3) else status)
