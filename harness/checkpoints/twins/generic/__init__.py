"""A twin of any architecture that transformers defines, or of any real checkpoint's settings."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from harness.checkpoints.twins.generic import table
from harness.checkpoints.twins.generic.source import RECORD, Source, find_source
from harness.core.cards import TWIN, anchored_twin, split_twin
from harness.core.checkpoint import Checkpoint
from harness.core.errors import UnavailableError, UsageError, missing_extra, unknown_name
from harness.core.files import cached, stamps
from harness.core.plain import Json
from harness.core.record import digest
from harness.core.vendor import vendor_loader, vendor_release
from harness.engines.environments import installer

_turn = threading.Lock()


class TwinError(UnavailableError):
    """A twin could not be made, or failed its proof. The engine under test is not at fault."""


def twin_names() -> list[str]:
    """Each type of the installed transformers that has a twin, followed by its variants."""
    return [
        model_type + variant
        for model_type, sees in installed_types().items()
        if model_type not in table.reasons() and (sees or model_type in table.proved_text_types())
        for variant in ("", *(f"+{name}" for name in table.row(model_type).variants))
    ]


def installed_types() -> dict[str, bool]:
    """Each model type of transformers that writes text, and whether it takes images."""

    def build(folder: Path) -> None:
        (folder / "types.json").write_text(json.dumps(_ask({})["types"]))

    folder = cached("twins", f"writers-{version('transformers')}", build)
    return dict(json.loads((folder / "types.json").read_text()))


def takes_images(source: Source) -> bool:
    if source.folder:
        return Checkpoint(source.folder).sees
    return installed_types().get(source.model_type, True)


def expand(model: str, base: Path = Path()) -> list[str]:
    """The models that `--model` names: for a pattern such as `twin:qwen*`, every twin that fits.

    Any other name comes back alone. A twin that is misspelt is refused here.
    """
    if not model.startswith(TWIN):
        return [model]
    origin, _ = split_twin(model, base)
    if base != Path() and Path(origin).is_absolute():
        model = anchored_twin(model, base)
    if "/" in origin or not set("*?[") & set(model.partition("=")[0]):
        if "/" not in origin or Path(origin).is_absolute():
            _check(find_source(model))
        return [model]
    if found := [TWIN + name for name in twin_names() if fnmatchcase(TWIN + name, model)]:
        return found
    raise UsageError(f"No twin matches {model!r}. `harness twin --list` prints the types.")


def generic_twin(
    name: str, *, seed: int = 0, revision: str | None = None, trusted: bool = False
) -> Path:
    """The folder of a twin that has proved itself, made on first use.

    A source that is `trusted`, and whose own code defines its model, is made by that code.
    """
    source = find_source(name, revision, trusted=trusted)
    if not source.is_vendors:
        _check(source)
    sees = takes_images(source)

    def build(folder: Path) -> None:
        job = {
            "name": name,
            "type": source.model_type,
            "source": str(source.folder or ""),
            "variants": source.variants,
            "is_vendors": source.is_vendors,
            "sees": sees,
        }
        vendor = source if source.is_vendors else None
        reply = _ask({**job, "seed": seed, "folder": str(folder)}, vendor)
        if "usage" in reply:
            raise UsageError(reply["usage"])
        if "failure" in reply:
            raise TwinError(
                f"The harness cannot make a sound {name}: {reply['failure'].rstrip('.')}. "
                "That says nothing about any engine. Leave it out, or see docs/models.md."
            )
        for note in json.loads((folder / RECORD).read_text())["notes"]:
            print(f"{name}: {note}", file=sys.stderr)

    row, files = table.row(source.model_type, sees=sees), stamps(source.files())
    key = digest([source.variants, files, repr(row), _maker_digest()])
    if source.is_vendors:  # its folder's name becomes a module's, so it is built under that name
        return cached("twins", f"vendor-{seed}-{key}", build, movable=False)
    return cached("twins", f"{source.model_type}-{seed}-{key}", build)


def _check(source: Source) -> None:
    model_type = source.model_type
    if reason := table.reasons().get(model_type):
        raise UsageError(f"{model_type} has no twin: {reason}. `harness twin --list` has the rest.")
    if model_type not in installed_types():
        if not source.folder:
            raise unknown_name("twin", model_type, twin_names())
        if vendor_loader(source.read("config.json")):
            raise UsageError(
                f"{source.name} is defined by its own Python. If you trust that, write a card with "
                f"twin = {source.name!r} and trust_remote_code = true."
            )
        raise UsageError(
            f"transformers {version('transformers')} has no model of the type "
            f"{model_type!r}, which {source.name} names. Upgrade it, or name another model."
        )
    for variant in source.variants:
        table.changes(variant, model_type)


@cache
def _maker_digest() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parent / "vocabulary.py", here.parent / "parts.py"]
    return digest([version("transformers"), *(path.read_text("utf-8") for path in sources)])


def _ask(job: Json, vendor: Source | None = None) -> Json:
    with _turn:
        maker = _maker(_vendors_variables(vendor)) if vendor else _shared_maker(os.getpid())
        assert maker.stdin
        assert maker.stdout
        line = ""
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(job), file=maker.stdin, flush=True)
            line = maker.stdout.readline()
        finally:
            if vendor:  # its code may have patched transformers, and so makes no other twin
                maker.kill()
                maker.wait()
            elif not line:  # it died, or we were interrupted and the next job would get its reply
                _shared_maker.cache_clear()
                maker.kill()
        if not line:
            raise TwinError(
                f"The process that makes twins ended with status {maker.wait()}. "
                "Check that there is free memory, and that `import torchvision` works."
            )
        return dict(json.loads(line))


@cache
def _shared_maker(parent: int) -> subprocess.Popen[str]:
    """One process makes all of a parent's twins, since its imports cost more than a twin does.

    It keeps torch out of the parent, and ends when the parent does.
    """
    return _maker({})


def _vendors_variables(vendor: Source) -> dict[str, str]:
    """They put first the transformers that its config names, as the reference engine does."""
    release = vendor_release(vendor.read("config.json"))
    if not release or release == version("transformers"):
        return {}
    overlay = installer.added(Path(sys.executable), [f"transformers=={release}"])
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(overlay), os.getenv("PYTHONPATH")]))}


def _maker(variables: dict[str, str]) -> subprocess.Popen[str]:
    if not (find_spec("torch") and find_spec("torchvision")):
        raise missing_extra("reference", "Making this twin")
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    )
