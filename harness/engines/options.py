"""An engine's own settings, checked before anything is built or started."""

from typing import TypeVar

from pydantic import ValidationError

from harness.core.engine import Setup
from harness.core.errors import UsageError, describe_invalid
from harness.core.record import Record

R = TypeVar("R", bound=Record)


def read_options(setup: Setup, record: type[R]) -> R:
    try:
        return record.model_validate(setup.options)
    except ValidationError as error:
        problems = describe_invalid(error, record.model_fields)
        raise UsageError(f"Bad option for the {setup.name} engine. {problems}") from error
