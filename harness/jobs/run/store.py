"""A run's folder: run.json, the images of its failures, and a journal while it runs."""

import base64
import io
import itertools
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from harness.cases.images import open_upright
from harness.core.check import Check
from harness.core.errors import HarnessError
from harness.core.files import unwritable, write_atomically
from harness.core.harmless import shown_arguments
from harness.core.old_secrets import without_secrets
from harness.core.request import Image
from harness.core.stored import read_json
from harness.jobs.run.gate import gate
from harness.results.folders import JOURNAL_FILE, RUN_FILES, in_the_way, refuse_foreign
from harness.results.migration import migrated
from harness.results.run import IMAGES_FOLDER, RUN_FILE, Result, Run, Tested, target_of

THUMBNAIL_SIZE = (480, 480)
MAX_THUMBNAILS = 300  # a report has to stay small enough to attach to an issue


def new_run(tested: Iterable[Tested]) -> Run:
    """A record stamped with the time, the command and the machine."""
    return Run(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=("harness", *shown_arguments(sys.argv[1:]))
        if Path(sys.argv[0]).name == "harness"
        else (),
        machine={
            "vlm-harness": version("vlm-harness"),
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            "cores": str(os.cpu_count()),
        },
        tested=tuple(tested),
    )


def load_run(path: Path | str) -> Run:
    """From a run.json or its folder. A run that was killed gains what its journal holds."""
    file = Path(path, RUN_FILE) if Path(path).is_dir() else Path(path)
    images = file.parent / IMAGES_FOLDER
    run = migrated(read_json(file, Run, "run", images=images))
    journal = file.parent / JOURNAL_FILE
    if run.complete or file.name != RUN_FILE or not journal.exists():
        return run
    results, stored = [], json.loads(file.read_bytes())
    for line in journal.read_bytes().splitlines():
        try:
            fields = without_secrets(stored, json.loads(line))
            results.append(Result.model_validate(fields, context={"images": images}))
        except ValueError:
            continue  # the line that was being written
    run = migrated(with_results(run, results))
    # Gating a complete run here could pass it without its baseline, so it stays "not judged".
    return run if run.complete else gate(run)


def save_run(run: Run, out: Path, originals: Mapping[str, Image] | None = None) -> Run:
    """Write run.json, with thumbnails. `originals` has images whose bytes the checks have lost."""
    blocked = run.blocked()
    notable = [c for c in run.checks if _went_wrong(c) or (target_of(c), c.id) in blocked]
    thumbnails = dict(run.thumbnails)
    for digest in keep_images(notable, out, originals or {}):
        if digest not in thumbnails and len(thumbnails) < MAX_THUMBNAILS:
            thumbnails |= thumbnail(out / IMAGES_FOLDER / digest)
    run = run.replace(thumbnails=thumbnails)
    write_atomically(out / RUN_FILE, run.model_dump_json())
    return run


def _went_wrong(check: Check) -> bool:
    return check.status != "pass" and (check.status != "skip" or check.evidence.focus is not None)


def keep_images(checks: Iterable[Check], out: Path, originals: Mapping[str, Image]) -> list[str]:
    """Copy the checks' images into the run's folder, and return the digests of those there."""
    images = {i.digest: i for c in checks for e in c.evidence.exchanges for i in e.request.images}
    kept = []
    for digest, image in images.items():
        target = out / IMAGES_FOLDER / digest
        image = originals.get(digest, image)
        if not target.exists():
            if image.data is None and not (image.path and image.path.is_file()):
                continue
            write_atomically(target, image.read())
        kept.append(digest)
    return kept


def append_result(result: Result, out: Path) -> Result:
    """Journal a result, and return it as it would be read back: without its images' bytes."""
    keep_images(filter(_went_wrong, result.checks), out, {})
    line = result.model_dump_json()
    try:
        with (out / JOURNAL_FILE).open("ab") as journal:
            # The line before may have been cut short.
            journal.write(b"\n" + line.encode())
            journal.flush()
            os.fsync(journal.fileno())
    except OSError as error:
        raise unwritable(out / JOURNAL_FILE, error) from error
    return Result.model_validate_json(line, context={"images": out / IMAGES_FOLDER})


def results_of(run: Run) -> list[Result]:
    """The run's checks, grouped by unit."""
    checks = iter(run.checks)
    return [
        Result(unit=unit, checks=tuple(itertools.islice(checks, count)))
        for unit, count in run.done.items()
    ]


def without_errors(run: Run) -> Run:
    """The run without the units in which a check could not be made."""
    kept = [r for r in results_of(run) if all(check.status != "error" for check in r.checks)]
    return with_results(run.replace(done={}, checks=()), kept)


def with_results(run: Run, results: Iterable[Result]) -> Run:
    """The run with the results that it lacks, all in the order of its plan."""
    new = {result.unit: result for result in results if result.unit not in run.done}
    ordered = sorted([*results_of(run), *new.values()], key=lambda result: result.unit)
    tested = {target_of(one.setup): one for one in run.tested}
    for result in new.values():
        if result.checks:
            key = target_of(run.tested_by(result.checks[0]).setup)
            tested[key] = tested[key].informed(result.info, result.reference_info)
    return run.replace(
        done={result.unit: len(result.checks) for result in ordered},
        checks=tuple(check for result in ordered for check in result.checks),
        tested=tuple(tested.values()),
        engine_seconds=run.engine_seconds + sum(result.engine_seconds for result in new.values()),
    )


def clear(out: Path) -> None:
    """Remove an earlier run's files, so that none of them can be taken for the new run's."""
    refuse_foreign(out, RUN_FILES)
    for path in (*images_of(out / RUN_FILE, out / JOURNAL_FILE), *(out / n for n in RUN_FILES)):
        path.unlink(missing_ok=True)


def images_of(*records: Path) -> set[Path]:
    """The images that these files name, in the folder beside them. Any others are the user's."""
    return {
        image
        for record in filter(Path.exists, records)
        for digest in set(re.findall(rb'"([0-9a-f]{24})"', record.read_bytes()))
        if (image := record.parent / IMAGES_FOLDER / digest.decode()).is_file()
    }


def set_aside(out: Path) -> Path | None:
    """Move an unfinished run out of a new one's way, and say where to."""
    if not (out / JOURNAL_FILE).exists():
        return None
    aside = out / "interrupted"
    if aside.exists() and not aside.is_dir():
        raise in_the_way(out, [aside.name])
    clear(aside)
    records = (out / RUN_FILE, out / JOURNAL_FILE)
    for path in (*images_of(*records), *filter(Path.exists, records)):
        moved = aside / path.relative_to(out)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    return aside


def thumbnail(path: Path) -> dict[str, str]:
    try:
        picture = open_upright(path.read_bytes())
    except HarnessError:
        return {}  # a deliberately corrupt image
    picture.thumbnail(THUMBNAIL_SIZE)
    buffer = io.BytesIO()
    picture.save(buffer, "jpeg", quality=75)
    return {path.name: "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()}
