"""Makes one twin: the engine describes a folder, and then builds and proves each config in turn."""

import json
import shutil
import tempfile
from pathlib import Path

from harness.cases.codes import draw_card
from harness.checkpoints.twins.vocabulary import WORDS
from harness.core.engine import StartError
from harness.core.plain import Json
from harness.engines.environments.environments import Environment
from harness.engines.mlx_vlm.twins import configs
from harness.engines.mlx_vlm.twins.prompting import prompting
from harness.engines.mlx_vlm.twins.table import Row, babbles
from harness.engines.process import run_to_end

TIME_LIMIT, MOST_WEIGHTS = 40, 30_000_000
LARGE = 15  # times each of those


def make(
    found: Environment, name: str, row: Row, types: list[str], sees: bool, seed: int, out: Path
) -> Json:
    """Fills `out` with a twin of the folder `name`, and returns what its proof measured.

    Raises the `StartError` of the likeliest config, if none gives a twin.
    """
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        described = _run(found, "describe", work / "described.json", name)
        # Only a type that the engine has a prompt for gets its images into the prompt.
        known = [one for one in types if one in described["prompted_types"]]
        model_type = row.config.get("model_type") or (known or types)[0]
        images = [work / f"{label}.png" for label in "AD" if sees]
        for path in images:
            draw_card(path.stem, (448, 336), 0).save(path)
        failures, proved, scale = [], [], LARGE if row.is_large else 1
        for number, config in enumerate(configs.candidates(described, model_type, row)):
            made, folder = prompting(config, described, row, sees=sees), work / str(number)
            _write(made.files | {"config.json": configs.as_published(config, described)}, folder)
            job = {
                "seed": seed,
                "images": [*map(str, images)],
                "markers": made.markers,
                "vocabulary": made.size,
                "first_special": made.first_special,
                "spoken": made.vocabulary.word_ids,
                "words": [] if babbles(name) else WORDS.split(),
                "has_sentencepiece": row.has_sentencepiece,
                "most_weights": MOST_WEIGHTS * scale,
                "rename": row.rename,
            }
            _write({"job.json": job}, work)
            try:
                proved.append((_run(found, "build", work / "job.json", str(folder), scale), folder))
            except StartError as error:
                failures.append(error)
                continue
            if "says" in proved[-1][0]:
                break
        if not proved:
            raise failures[0]
        # The engine is blamed for a crash in `generate` only if it comes with every config.
        proof, folder = max(proved, key=lambda one: "says" in one[0])
        shutil.copytree(folder, out, dirs_exist_ok=True)
        return proof


def _run(found: Environment, module: str, record: Path, argument: str, scale: int = 1) -> Json:
    words = [str(found.python), "-m", f"{__package__}.{module}", str(record), argument]
    run_to_end(found, words, TIME_LIMIT * scale, "Its maker")
    return dict(json.loads(record.read_text()))


def _write(files: Json, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (folder / name).write_text(text, encoding="utf-8")
