"""harness.toml: what to run, the thresholds, and the failures and skips that are expected."""

from fnmatch import fnmatchcase
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, JsonValue, field_validator

from harness.core.check import Check
from harness.core.engine import split_engine
from harness.core.harmless import shown_urls
from harness.core.record import Record
from harness.core.secrets import revealed
from harness.core.stored import read_toml

SETTINGS_FILE = "harness.toml"


class Thresholds(Record):
    cer_jump: float = Field(default=0.10, ge=0)  # on one case, against the baseline
    cer_drift: float = Field(default=0.01, ge=0)  # the paired interval's lower end, over all cases
    max_cer: float | None = Field(default=None, ge=0)  # on any one case, with or without a baseline
    memory_growth_mb: float = Field(default=4.0, gt=0)  # a request, sustained


class Listed(Record):
    """Checks that are expected to fail, or to be skipped. Each field may use * and ?."""

    check: str
    reason: str = Field(min_length=1)
    engine: str = "*"
    model: str = "*"
    options: str = "*"  # as a report shows them: "dtype=float32, kv_bits=4"
    against: str = "*"
    code: str = "*"  # the reason code, so that a crash is not excused as a wrong answer
    stage: str = "*"  # of a failed cross-check, so that a fault at another stage still blocks

    def covers(self, check: Check, against: str) -> bool:
        def fits(shown: str, pattern: str) -> bool:
            return fnmatchcase(shown, pattern) or fnmatchcase(str(revealed(shown)), pattern)

        def names(engine: str, pattern: str) -> bool:
            return fits(engine, pattern) or fnmatchcase(split_engine(engine)[0], pattern)

        return (
            (check.id == self.check or fnmatchcase(check.id, self.check))
            and fnmatchcase(check.model, self.model)
            and fits(check.options, self.options)
            and names(check.engine, self.engine)
            and names(against, self.against)
            and (check.status == "pass" or fnmatchcase(check.code, self.code))
            and (check.status != "fail" or fnmatchcase(check.evidence.stage or "", self.stage))
        )


class Matrix(Record):
    """Every engine with every model, on these scenarios and datasets."""

    engines: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    against: str | None = None  # an engine or a recording; "none" runs without a reference
    against_model: str | None = None  # the reference's own checkpoint
    mmproj: str | None = None
    options: dict[str, JsonValue] = {}
    against_options: dict[str, JsonValue] = {}
    columns: dict[str, str] = {}
    dpi: int | None = Field(default=None, ge=1)
    encoding: str | None = None  # in place of the settings' own


class Settings(Record):
    format: int = 1
    baseline: str | None = None
    encoding: str | None = None  # of text files that are not UTF-8 and have no byte-order mark
    time_limit: float = Field(default=600.0, gt=0)
    strict_skips: bool = False  # a skip that `skips` does not list is an error
    strict_lines: bool = False  # with --base, a changed line that no judged check ran blocks
    not_generation: tuple[str, ...] = ()  # with --base, paths in which no change has to be judged
    packages: tuple[str, ...] = ()  # added to the environment of the engine under test
    reproductions: tuple[str, ...] = ()  # files or folders, replayed as regression cases
    matrix: tuple[Matrix, ...] = ()
    thresholds: Thresholds = Thresholds()
    known: tuple[Listed, ...] = ()
    skips: tuple[Listed, ...] = ()

    @field_validator("packages")
    @classmethod
    def _parse(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        for text in packages:
            if problem := requirement_problem(text):
                raise ValueError(problem)
        return tuple(map(shown_urls, packages))


def requirement_problem(text: str) -> str | None:
    try:
        Requirement(text)
    except InvalidRequirement:
        return (
            f"{shown_urls(text)!r} is not a requirement. Write it as for pip, such as 'timm>=1.0'"
        )
    return None


def read_settings(path: Path | None) -> tuple[Settings, Path]:
    """The settings, and the folder that their paths are relative to.

    With no `path`, the current folder's harness.toml is read if there is one.
    """
    if path is None and not Path(SETTINGS_FILE).exists():
        return Settings(), Path()
    path = path or Path(SETTINGS_FILE)
    return read_toml(path, Settings, "settings file"), path.parent
