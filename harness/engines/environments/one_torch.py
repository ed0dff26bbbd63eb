"""One torch for all environments, since a copy takes gigabytes.

An environment of ours is built without torch. Where it is needed, a folder of links to the
harness's own copy goes on the path. If the harness has none, one is installed for all to share.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness.core.cpus import has_gpu
from harness.core.engine import StartError
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.environments import installer

NAMES = ("torch", "torchvision")
# uv splits this flag's value at spaces, which a URL does not have.
LEFT_OUT = ("--overrides", Path(__file__).with_name("without-torch.txt").resolve().as_uri())
_CPU_COST = "about 1 GB, and a minute"
_CUDA_COST = "about 5.5 GB, and 1 to 10 minutes" if sys.platform == "linux" else _CPU_COST

Installed = dict[str, Distribution]


@cache
def overlay(
    python: Path, folders: tuple[Path, ...], asked: tuple[str, ...], *, always: bool
) -> Path | None:
    """A folder that brings torch to the packages in `folders`, or None if they can do without.

    `asked` has the requirements that they were installed for.
    """
    held = _installed(map(str, folders))
    required = [one for one in _reached([*asked, *held], held) if _name(one) in NAMES]
    lacking = {*map(_name, required), *NAMES * always} - held.keys()
    if not lacking:
        return None
    source = _own() or _shared()
    if all(_fits(one, source[_name(one)]) for one in required):
        return _linked(source, held)
    wanted = sorted({*lacking, *(f"{one.name}{one.specifier}" for one in required)})
    why = f"{', '.join(wanted)}, which torch {source['torch'].version} does not satisfy"
    return installer.added(python, wanted, notice=f"Installing {why}: {_CUDA_COST}.")


def _fits(required: Requirement, found: Distribution) -> bool:
    return required.specifier.contains(found.version, prereleases=True)


def _own() -> Installed | None:
    """Links need a list of its files, which an editable or a system's package may not have."""
    own = _installed(sys.path)
    return own if all(name in own and name in _tops(own[name]) for name in NAMES) else None


def _shared() -> Installed:
    def fill(python: Path) -> None:
        # pip, unlike uv, takes them from the wheel folders and constraints in pip's settings.
        pip = [sys.executable, "-P", "-m", "pip", "--python", str(python)]

        def install(wanted: Sequence[str], cost: str) -> None:
            print(f"Installing {' and '.join(wanted)} for all engines: {cost}.", file=sys.stderr)
            installer.run([*pip, "install", "--no-compile", "--upgrade", *wanted], "install torch")
            installer.run([python, "-c", "import torchvision"], "import torchvision")

        if sys.platform == "linux" and not has_gpu():
            # Each works only beside the other's matching build, so it is both or neither.
            builds = [_cpu_build(pip, name) for name in NAMES]
            if all(builds):
                with suppress(StartError):
                    return install(builds, _CPU_COST)
            print("The index has no usable CPU build of torch and torchvision.", file=sys.stderr)
        return install(NAMES, _CUDA_COST)

    return _installed([str(installer.site_packages(installer.virtual_environment("torch", fill)))])


def _cpu_build(pip: list[str], name: str) -> str:
    """The newest that pip's indexes offer, as a requirement."""
    with suppress(StartError):
        listed = installer.run([*pip, "index", "versions", name], f"list the releases of {name}")
        if found := re.search(r"[\d.]+\+cpu\b", listed):
            return f"{name}=={found[0]}"
    return ""


def _linked(source: Installed, held: Installed) -> Path:
    """Only what the environment lacks is linked, so that it keeps its own numpy and pillow."""
    needed = {*map(_name, _reached(NAMES, source))} & source.keys() - held.keys()
    links = {
        top: Path(str(source[name].locate_file(top))).resolve()
        for name in needed
        for top in _tops(source[name])
    }

    def build(folder: Path) -> None:
        for name, target in links.items():
            (folder / name).symlink_to(target)

    return cached(installer.SECTION, f"torch-links-{digest(sorted(links.items()))}", build)


def _tops(found: Distribution) -> set[str]:
    tops = {re.split("[/,]", line)[0] for line in (found.read_text("RECORD") or "").splitlines()}
    return tops - {"", "..", "__pycache__"}


def _installed(path: Iterable[str]) -> Installed:
    """The first on the path wins, as in an import."""
    named = [(one.name, one) for one in distributions(path=[*path])]
    return {canonicalize_name(name): one for name, one in reversed(named) if name}


def _reached(asked: Iterable[str], held: Installed) -> Iterator[Requirement]:
    """These requirements, and all that the installed packages among them require in turn."""
    waiting, seen = [(line, "") for line in asked], set[tuple[str, str]]()
    while waiting:
        line, extra = waiting.pop()
        try:
            one = Requirement(line)
        except InvalidRequirement:  # a bare URL or path, which only its installer can name
            continue
        if one.marker and not one.marker.evaluate({"extra": extra}):
            continue
        yield one
        for part in ("", *one.extras):
            if (name := _name(one)) in held and (name, part) not in seen:
                seen.add((name, part))
                waiting += [(needed, part) for needed in held[name].requires or ()]


def _name(required: Requirement) -> str:
    return canonicalize_name(required.name)
