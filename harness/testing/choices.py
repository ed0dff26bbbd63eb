"""What pytest's command line and the settings file choose."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.cli.options import engine_options
from harness.core.errors import HarnessError
from harness.core.settings import SETTINGS_FILE, Matrix
from harness.core.text import printable


def settings_file(config: pytest.Config) -> Path | None:
    if named := config.option.harness_config:
        return Path(config.invocation_params.dir, named)
    usual = config.rootpath / SETTINGS_FILE
    return usual if usual.exists() else None


def flags(config: pytest.Config) -> Matrix:
    option = config.option
    return Matrix(
        engines=(option.harness_engine,) if option.harness_engine else (),
        models=(option.harness_model,) if option.harness_model else (),
        scenarios=option.harness_scenario or (),
        options=engine_options(option.harness_option, "--harness-option"),
    )


@contextmanager
def without_traceback() -> Iterator[None]:
    """Report bad input, or an engine that cannot start, as its message alone."""
    try:
        yield
    except HarnessError as error:
        message = f"{error}\n{getattr(error, 'log', '')}".strip()
        raise pytest.fail.Exception(printable(message), pytrace=False) from None
