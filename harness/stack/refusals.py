"""Settings that the stack does not implement are refused, and never ignored."""

from collections.abc import Collection

from harness.core.checkpoint import Config
from harness.core.errors import UsageError


class NotOfferedError(UsageError):
    """The request is valid, and the stack has no way to do it with this model."""

    def __init__(self, what: str, step: str = "Use another engine.") -> None:
        super().__init__(f"The bundled stack cannot {what}. {step}")


def require(config: Config, setting: str, implemented: Collection[object]) -> None:
    """Refuse a setting that is present with a value that the stack does not implement."""
    if setting in config and config[setting] not in list(implemented):
        raise not_implemented(setting, config[setting], implemented)


def not_implemented(setting: str, value: object, implemented: Collection[object]) -> UsageError:
    return UsageError(
        f"The bundled stack does not implement {setting} = {value!r}, only "
        f"{', '.join(map(repr, implemented))}. Run this model on another engine."
    )
