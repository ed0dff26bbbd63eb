"""A bisect's folder: its record, the images that it shows, and a reproduction of the fault."""

from pathlib import Path

from harness.core.errors import UsageError
from harness.core.files import write_atomically
from harness.core.stored import read_json
from harness.jobs.bisect.examine import Question
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.reproduce.save import remove_reproduction, save_reproduction
from harness.jobs.run.store import keep_images, new_run, thumbnail
from harness.results.bisect import BISECT_FILE, Bisection
from harness.results.reproduction import REPRODUCTION_FOLDER, Reproduction
from harness.results.run import IMAGES_FOLDER, Tested


def starting_point(new: Bisection, out: Path, *, restart: bool) -> Bisection:
    """The folder's unfinished bisect of the same question, or else `new`, in a cleared folder."""
    file = out / BISECT_FILE
    if file.exists() and not restart:
        saved = read_json(file, Bisection, "bisect", images=out.resolve() / IMAGES_FOLDER)
        if saved.outcome == "unfinished" and saved.trials:
            if saved.question != new.question:
                raise UsageError(
                    f"{out} holds an unfinished bisect of another question ({saved.over}, "
                    f"{saved.check}). Choose another --out, or discard it with --restart."
                )
            return saved
    if file.exists():
        remove_reproduction(out / REPRODUCTION_FOLDER)
        for name in (BISECT_FILE, "index.html"):
            (out / name).unlink(missing_ok=True)
    return new


def save_bisection(bisection: Bisection, out: Path) -> Bisection:
    """The record as it was written: once it is finished, with thumbnails."""
    digests = keep_images([trial.check for trial in bisection.trials if trial.check], out, {})
    if bisection.outcome != "unfinished":
        made = [thumbnail(out / IMAGES_FOLDER / digest) for digest in digests]
        bisection = bisection.replace(thumbnails={k: v for one in made for k, v in one.items()})
    write_atomically(out / BISECT_FILE, bisection.model_dump_json())
    return bisection


def save_fault(
    bisection: Bisection, span: RevisionRange, question: Question, out: Path
) -> Path | None:
    """Save the bad side of the first change as a reproduction, and say where."""
    sides = (side for change in bisection.transitions for side in (change.before, change.after))
    bad = next((side for side in sides if side.side == "bad"), None)
    if not (bad and bad.check and bad.check.evidence.exchanges):
        return None
    folder = (out / REPRODUCTION_FOLDER).resolve()  # the engine may run in another folder
    with span.at(bad.revision) as setup:
        run = new_run([Tested(setup=setup, info=bad.info, reference=question.reference)])
        run = run.replace(seed=question.seed, thresholds=question.thresholds)
        save_reproduction(Reproduction.of(run, bad.check), folder)
    return out / REPRODUCTION_FOLDER
