"""The releases between two versions: an engine's own, or those of a dependency."""

from contextlib import AbstractContextManager, nullcontext

from packaging.version import Version

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.releases import find_release, releases
from harness.engines.registry import find_spec, packages
from harness.jobs.bisect.revisions import RevisionRange
from harness.results.bisect import Revision


class ReleaseRange(RevisionRange):
    noun = "release"

    def __init__(self, setup: Setup, good: str, bad: str, dependency: str | None) -> None:
        package = _package(setup, dependency)
        self.setup, self._dependency = setup, dependency
        self.over = f"{package} releases" + (f" under {setup.engine}" if dependency else "")
        # An end may be yanked or a pre-release, which the list leaves out.
        ends = [find_release(package, version) for version in (good, bad)]
        if ends[0] == ends[1]:
            raise UsageError(f"--good {good} and --bad {bad} are one release. Name two.")
        first, last = sorted(ends, key=lambda release: Version(release.version))
        low, high = Version(first.version), Version(last.version)
        between = [one for one in releases(package) if low < Version(one.version) < high]
        revisions = {
            one: Revision(id=one.version, name=one.version, date=str(one.date or "")[:10])
            for one in (first, *between, last)
        }
        self.revisions = tuple(revisions.values())
        self.good, self.bad = (revisions[end] for end in ends)

    def at(self, revision: Revision) -> AbstractContextManager[Setup]:
        setup = self.setup
        if self._dependency:
            return nullcontext(setup.replace(pins=setup.pins | {self._dependency: revision.id}))
        return nullcontext(setup.replace(engine=f"{setup.name}@{revision.id}"))


def _package(setup: Setup, dependency: str | None) -> str:
    if dependency:
        if setup.is_server or find_spec(setup).how_to_install:
            raise UsageError(
                f"The harness does not build the environment of {setup.engine}, so it cannot "
                f"move {dependency} in it. Name a Python engine, or bisect commits with --repo."
            )
        return dependency
    if setup.name not in packages():
        raise UsageError(
            f"{setup.name} has no releases that the harness can install; {', '.join(packages())} "
            "have. Bisect its commits with --repo, or a dependency with --dependency."
        )
    if setup.version:
        raise UsageError(
            f"--engine {setup.engine} names one version. Write --engine {setup.name}, "
            "or name a package to bisect with --dependency."
        )
    return packages()[setup.name].name
