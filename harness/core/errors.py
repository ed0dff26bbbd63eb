"""Errors that end a command with one message and no traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

from harness.core.secrets import hidden


class HarnessError(Exception):
    """The root of every error that the harness raises on purpose."""

    exit_status = 3

    def __init__(self, message: object) -> None:
        super().__init__(hidden(str(message), words=False))


class UsageError(HarnessError):
    """Bad usage or input. The message names the value and the next step."""

    exit_status = 2


class UnavailableError(HarnessError):
    """Something needed cannot be had: a download, a build, an extra, a server, disk space."""


def missing_extra(extra: str, purpose: str) -> UnavailableError:
    return UnavailableError(
        f"{purpose} needs the '{extra}' extra. "
        f"In a checkout of vlm-harness, run: pip install '.[{extra}]'"
    )


def nearest(value: str, valid: Iterable[str]) -> str:
    """One sentence with the valid names closest to `value`, or all of them."""
    names = sorted(valid)
    if close := difflib.get_close_matches(value, names, n=3, cutoff=0.5):
        return f"Did you mean {' or '.join(close)}?"
    return f"Choose from {', '.join(names)}."


def unknown_name(kind: str, value: str, valid: Iterable[str]) -> UsageError:
    return UsageError(f"Unknown {kind} {value!r}. {nearest(value, valid)}")


def describe_invalid(error: ValidationError, keys: Iterable[str] = ()) -> str:
    """Every problem that pydantic found, with a suggestion from `keys` for an unknown key."""
    problems = []
    for problem in error.errors():
        where = ".".join(str(step) for step in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            hint = nearest(str(problem["loc"][-1]), keys) if keys else "Remove it."
            problems.append(f"Unknown key {where!r}. {hint}")
        elif problem["type"] == "missing":
            problems.append(f"{where!r} is missing. Add it.")
        elif where:
            problems.append(f"{where} = {hidden(repr(problem['input'])):.80}: {message}.")
        else:
            problems.append(f"{message}.")
    return " ".join(problems)
