"""Writing a reproduction's folder."""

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
from harness.jobs.run.store import keep_images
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
        if not remove_reproduction(folder) and folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds other files. Name a new or empty folder.")
        keep_images([check], folder, {})
        write_atomically(folder / REPRODUCTION_FILE, reproduction.model_dump_json(indent=1) + "\n")
        for image in {i for one in check.evidence.exchanges for i in one.request.images}:
            write_atomically(folder / input_file(image), image.read())
        needs = write_script(reproduction, folder)
        write_atomically(folder / ISSUE_FILE, issue_markdown(reproduction, needs))
    except OSError as error:
        raise unwritable(folder, error) from error


def remove_reproduction(folder: Path) -> bool:
    """Remove the files of a reproduction, if the folder holds one, and say whether it did."""
    if not (folder / REPRODUCTION_FILE).is_file():
        return False
    # Beside a real model's script, a model folder is the user's own download.
    old = read_json(folder / REPRODUCTION_FILE, Reproduction, "reproduction")
    is_twin = old.tested.card.twin or any(e.request.script for e in old.check.evidence.exchanges)
    models = [folder / MODEL_FOLDER, *folder.glob(f"{MODEL_FOLDER}-[0-9]*")]
    copies = models if is_twin else [model / "draft" for model in models]
    for made in (folder / IMAGES_FOLDER, folder / INPUTS_FOLDER, *copies):
        shutil.rmtree(made, ignore_errors=True)
    for model in models:
        with suppress(OSError):
            model.rmdir()
    for name in (SCRIPT_FILE, ISSUE_FILE, REPRODUCTION_FILE):
        (folder / name).unlink(missing_ok=True)
    return True
