"""Runs from Python: what `harness run` does, and its results as a table."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from harness.core.cards import card_names
from harness.core.errors import UsageError
from harness.core.settings import SETTINGS_FILE, Matrix, Settings, read_settings
from harness.jobs.reproduce.replay import reproduction_scenario
from harness.jobs.run import execute, store
from harness.jobs.run.baselines import Baseline, find_baseline, with_earlier
from harness.jobs.run.plan import Plan, chooses, make_plan, select
from harness.jobs.run.references import recording_file
from harness.jobs.run.units import Choices
from harness.results.folders import RUN_FILES, own_folder
from harness.results.run import Run, target_of

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = {
    **dict.fromkeys(("engine", "model", "scenario", "id", "status", "reason"), "string"),
    **dict.fromkeys(("cer", "wer"), "Float64"),
    **dict.fromkeys(("repeats", "length"), "Int64"),
    **dict.fromkeys(("truncated", "blocks"), "boolean"),
    **dict.fromkeys(("expected", "actual", "options", "code", "model_run"), "string"),
    **dict.fromkeys(("anls", "exact"), "Float64"),
}


def run(
    *,
    engine: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    scenario: str | Sequence[str] = (),
    dataset: Path | str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    options: Mapping[str, JsonValue] | None = None,
    against: str | Path | None = None,
    against_model: str | None = None,
    baseline: Path | str | None = None,
    config: Path | str | None = None,
    out: Path | str | None = None,
) -> Run:
    """Run and gate, with the meanings and defaults of `harness run`. Only `out` keeps files.

    A failed gate is returned in `verdict`. Bad input raises `UsageError`.
    """
    flags = Matrix(
        engines=_names(engine),
        models=_names(model),
        scenarios=_names(scenario),
        datasets=(str(dataset),) if dataset else (),
        columns=dict(columns or {}),
        encoding=encoding,
        options=dict(options or {}),
        against=against and str(against),
        against_model=against_model,
    )
    plan, accepted = prepare(flags, _path(config), _path(baseline))
    with (
        tempfile.TemporaryDirectory() as scratch,
        own_folder(folder := Path(out or scratch), RUN_FILES),
    ):
        store.set_aside(folder)
        result, stopped = execute.finish(plan, execute.begin(plan, folder), folder, accepted)
        if out:
            from harness.report import write_run

            write_run(result, folder)
    if stopped := stopped or plan.mistake(result):
        raise stopped
    return result


def to_frame(*runs: Run) -> "pd.DataFrame":
    """A row for each check. What a check does not have, such as a CER, is `pd.NA`."""
    import pandas as pd

    rows = []
    for one in runs:
        blocked = one.blocked()
        for check in one.checks:
            sources = (check, check.score, check.evidence)
            row = {n: getattr(s, n) for s in sources for n in _COLUMNS if hasattr(s, n)}
            rows.append(row | {"blocks": (target_of(check), check.id) in blocked})
    return pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


def prepare(
    flags: Matrix,
    config: Path | None,
    baseline: Path | None = None,
    *,
    choices: Choices | None = None,
    **overrides: object,
) -> tuple[Plan, Baseline | None]:
    """The plan of the settings as `flags` change it, and its baseline."""
    flags, settings, base = _read(flags, config, overrides)
    # strict_skips and reproductions apply only when the whole matrix is run.
    whole = not chooses(flags)
    kept = [base / path for path in settings.reproductions if whole]
    settings = settings.replace(
        strict_skips=settings.strict_skips and whole,
        reproductions=[str(path) for path in kept],
    )
    extra = [reproduction_scenario(kept)] if kept else []
    accepted = find_baseline(baseline, settings, base)
    choices = choices or Choices()
    # Flags run the first entry alone, which leaves out the cases of other entries' datasets.
    other_cases = not whole and len({row.datasets for row in settings.matrix}) > 1
    narrowed = bool(choices.checks or flags.datasets or other_cases)
    choices = replace(
        choices,
        settings=settings,
        narrowed=narrowed,
        whole=whole and bool(settings.matrix) and not narrowed,
        ad_hoc=bool(settings.matrix and (flags.engines or flags.models)),
    )
    plan = make_plan(select(settings, flags), choices, base, extra)
    return replace(plan, units=with_earlier(plan.units, accepted)), accepted


def prepare_against(
    revision: str,
    flags: Matrix,
    config: Path | None,
    *,
    choices: Choices,
    out: Path,
    jobs: int,
    warm: bool = False,
    **overrides: object,
) -> Plan:
    """The plan for `--base`. Only an upgrade takes its models from the settings' first entry."""
    from harness.jobs.pull_request.planning import plan_against
    from harness.jobs.pull_request.upgrade import is_upgrade, plan_upgrade

    flags, settings, folder = _read(flags, config, overrides)
    row = select(settings, flags)[0]
    choices = replace(choices, settings=settings.replace(strict_skips=False))
    if is_upgrade(row):
        return plan_upgrade(revision, row, choices, folder, out)
    names = ("models", "scenarios", "datasets", "mmproj", "against_model")
    row = row.replace(**{name: getattr(flags, name) for name in names})
    return plan_against(revision, row, choices, folder, out, jobs, warm)


def _read(
    flags: Matrix, config: Path | None, overrides: Mapping[str, Any]
) -> tuple[Matrix, Settings, Path]:
    """`overrides` has the settings that flags give. Packages are added to those of the file."""
    settings, base = read_settings(config)
    is_empty = not settings.model_fields_set - {"format"}
    if is_empty and not chooses(flags) and (file := config or Path(SETTINGS_FILE)).exists():
        raise UsageError(
            f"{file} is empty. Add a [[matrix]] entry, name an --engine or a --model, "
            "or delete the file for the default run."
        )
    # Paths in the settings start from their folder, and those in `flags` from the current one.
    flags = flags.replace(
        models=[*map(_anchored, flags.models)],
        against=flags.against and str(recording_file(flags.against) or flags.against),
        against_model=flags.against_model and _anchored(flags.against_model),
        datasets=[str(Path(path).expanduser().resolve()) for path in flags.datasets],
        mmproj=flags.mmproj and str(Path(flags.mmproj).resolve()),
    )
    given = {name: value for name, value in overrides.items() if value}
    given["packages"] = (*settings.packages, *given.get("packages", ()))
    return flags, settings.replace(**given), base


def _anchored(model: str) -> str:
    is_path = model not in card_names() and Path(model).exists()
    return str(Path(model).resolve()) if is_path else model


def _names(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _path(value: Path | str | None) -> Path | None:
    return Path(value) if value else None
