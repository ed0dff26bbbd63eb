"""Writing a reproduction's folder."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.files import unwritable, write_atomically
from harness.core.stored import read_json
from harness.jobs.reproduce.issue import ISSUE_FILE, issue_markdown
from harness.jobs.reproduce.needs import MODEL_FOLDER
from harness.jobs.reproduce.standalone import (
    INPUTS_FOLDER,
    SCRIPT_FILE,
    input_file,
    write_script,
)
from harness.jobs.run.store import images_of, keep_images
from harness.results.folders import in_the_way
from harness.results.reproduction import REPRODUCTION_FILE, Reproduction
from harness.results.run import IMAGES_FOLDER


def save_reproduction(reproduction: Reproduction, folder: Path) -> None:
    """Into a new or empty folder, or in place of an earlier reproduction."""
    check = reproduction.check
    if not check.evidence.exchanges:
        raise UsageError(
            f"{check.id} has no requests to save: {check.reason} Choose another check."
        )
    reproduction = reproduction.in_memory()  # it may have come from this very folder
    check = reproduction.check
    try:
        _refuse_other_files(reproduction, folder)
        remove_reproduction(folder)
        keep_images([check], folder, {})
        write_atomically(folder / REPRODUCTION_FILE, reproduction.model_dump_json(indent=1) + "\n")
        for image in {i for one in check.evidence.exchanges for i in one.request.images}:
            write_atomically(folder / input_file(image), image.read())
        needs = write_script(reproduction, folder)
        write_atomically(folder / ISSUE_FILE, issue_markdown(reproduction, needs))
    except OSError as error:
        raise unwritable(folder, error) from error


def remove_reproduction(folder: Path) -> None:
    """Remove the files of the reproduction that the folder holds, if any, and no others."""
    if not (old := _held(folder)):
        return
    inputs = {input_file(i) for one in old.check.evidence.exchanges for i in one.request.images}
    for model in _models(folder):
        shutil.rmtree(model if _has_twin(old) else model / "draft", ignore_errors=True)
    made = [folder / name for name in (*inputs, SCRIPT_FILE, ISSUE_FILE, REPRODUCTION_FILE)]
    for path in (*images_of(folder / REPRODUCTION_FILE), *made):
        path.unlink(missing_ok=True)
    for emptied in (folder / IMAGES_FOLDER, folder / INPUTS_FOLDER, *_models(folder)):
        with suppress(OSError):
            emptied.rmdir()


def _refuse_other_files(new: Reproduction, folder: Path) -> None:
    old = _held(folder)
    if not old and folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files. Name a new or empty folder.")
    # Beside a real model's script, a model folder is the user's own download.
    downloads = [m.name for m in _models(folder) if set(m.glob("*")) - {m / "draft"}]
    if old and downloads and _has_twin(new) and not _has_twin(old):
        raise in_the_way(folder, downloads)


def _held(folder: Path) -> Reproduction | None:
    file = folder / REPRODUCTION_FILE
    return read_json(file, Reproduction, "reproduction") if file.is_file() else None


def _has_twin(reproduction: Reproduction) -> bool:
    exchanges = reproduction.check.evidence.exchanges
    return bool(reproduction.tested.card.twin) or any(one.request.script for one in exchanges)


def _models(folder: Path) -> list[Path]:
    return [p for p in folder.glob("*") if re.fullmatch(rf"{MODEL_FOLDER}(-\d\d?)?", p.name)]
