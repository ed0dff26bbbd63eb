"""The base of every frozen, typed, storable value."""

import hashlib
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


def digest(value: object) -> str:
    """A short name for a value whose `repr` says all about it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Record(BaseModel):
    # Schemas are built on first use, which keeps start-up short.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings"
    )

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**self.__dict__, **changes})

    def fingerprint(self) -> str:
        """A digest of the stored fields. Defaults are left out, so a new field changes none."""
        stored = self.model_dump_json(exclude_defaults=True)
        return hashlib.sha256(stored.encode()).hexdigest()[:16]
