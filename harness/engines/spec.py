"""How an engine describes itself, and how those descriptions are found.

An engine is one module in this package, or one folder with a `spec.py`, a `server.py` or both.
Such a module lists its `Spec`s as `ENGINES` and its `Dialect`s as `DIALECTS`. All of them are
imported whenever an engine is named, so they put slow imports inside their recipes.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pydantic import JsonValue, StrictBool, ValidationError

from harness.core.check import Check
from harness.core.declared import Declared
from harness.core.engine import Mode, Setup, StartError
from harness.core.errors import UsageError, describe_invalid
from harness.core.plain import Json
from harness.core.record import Record
from harness.engines.environments.environments import Environment, Package
from harness.engines.http.dialects import OPENAI, Dialect
from harness.engines.workers.protocol import filled


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to start an engine for one setup. The gate and `reproduce.py` both follow it."""

    files: dict[str, Path] = field(default_factory=dict)  # "weights", or "gguf" and "mmproj"
    # Commands of the engine's own that each turn <weights> into <out>, before it loads them.
    conversions: tuple[list[str], ...] = ()
    environment: Environment = field(default_factory=lambda: Environment(Path(sys.executable)))


@dataclass(frozen=True)
class WorkerRecipe(Recipe):
    """A Python API, behind a `protocol.Worker` that is given `settings` and `files`."""

    worker: str  # "module:Class"
    settings: Json = field(default_factory=dict)
    retry: Callable[[StartError], "WorkerRecipe | None"] = lambda _: None  # after a failed start

    @property
    def is_plugin(self) -> bool:
        """Its worker has the harness's records, maybe another commit's, which lacks new fields."""
        return self.worker.endswith(":PluginWorker")


@dataclass(frozen=True)
class ServerRecipe(Recipe):
    """A server. `<port>`, `<key>`, `<python>` and the names of `files` are filled in at a start."""

    command: list[str]
    dialect: Dialect | None = None  # found out if it is not given
    model: str | None = None  # the name to send; found out if it is not given
    variables: dict[str, str] = field(default_factory=dict)  # its settings that are not flags
    info: Json = field(default_factory=dict)  # `EngineInfo` values that the server does not tell
    restarts: bool = True  # for each fresh request, unless the option `restart` says otherwise

    def arguments(self, port: int, key: str = "") -> list[str]:
        values = {**self.files, "port": port, "key": key, "python": self.environment.python}
        return [filled(word, values) for word in self.command]


AnyRecipe = WorkerRecipe | ServerRecipe


@dataclass(frozen=True)
class Defect:
    """A known fault of an engine. When that engine is the reference, the subject is not blamed."""

    description: str
    explains: Callable[[Check], bool]  # whether a failed check shows this fault and no other


@dataclass(frozen=True)
class Setting:
    """A flag or a config key that an engine declares, and how it is started with a value."""

    declared: Declared
    mode: Callable[[JsonValue], Mode]  # None leaves it out
    control: Callable[[JsonValue], Mode] | None = None  # another start that has to answer alike
    is_command: bool = False  # a start and its one request are the same thing


@dataclass(frozen=True)
class OwnTwins:
    """Twins from an engine's own classes, for architectures that transformers cannot stand for."""

    offered: Callable[[Setup], dict[str, bool]]  # by architecture, whether it takes images
    make: Callable[[Setup], Path]  # of the setup's card
    unread: Callable[[str], bool]  # whether it cannot load transformers' twin of a model type
    large: Callable[[], list[str]] = list  # the architectures with a part that cannot be cut


@dataclass(frozen=True)
class OwnTests:
    """An MLX engine's pytest files, whose calls are compared between a checkout and its base."""

    pattern: str  # from the checkout
    environment: Callable[[Setup], Environment]  # with pytest


@dataclass(frozen=True)
class Spec:
    """What the harness knows of an engine before it starts one."""

    name: str
    recipe: Callable[[Setup], AnyRecipe]
    package: Package | None = None  # whose releases `NAME@VERSION` installs
    extra: str = ""  # the extra of vlm-harness without which it cannot run
    needs: str = ""  # the distribution, or the program, whose presence shows that it can run
    how_to_install: str = ""  # for `harness doctor`, if `needs` is a program
    # Matches the error and log of a start that failed because it lacks the model's architecture.
    # A group called `type` is looked up in `architectures`.
    lacks_model: str = ""
    defects: tuple[Defect, ...] = ()
    modes: dict[str, Mode] = field(default_factory=dict)  # beside those that it declares itself
    # Its architectures that generate text, each with the model types that it loads.
    architectures: Callable[[Setup], dict[str, list[str]]] = lambda _: {}
    # By a name such as flag-kv_bits, which ends with the word that its source uses.
    settings: Callable[[Setup], dict[str, Setting]] = lambda _: {}
    own_twins: OwnTwins | None = None
    own_tests: OwnTests | None = None
    runs: Callable[[str], bool] = lambda _: True  # False for a model type that it surely lacks
    mark: str = ""  # a file by which its checkout is known, if it has no package
    serves: bool = False  # its options are a server's flags and environment
    compiled: bool = False  # a checkout of it is built, and so has no line coverage
    # Paths in its checkout, such as a demo, in which no change has to be judged.
    not_generation: tuple[str, ...] = ()
    # By job, the paths that serve only what no check tests. Here a star stops at a slash.
    out_of_scope: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The models on which a change to shared code gets every scenario.
    standard_models: tuple[str, ...] = ("tiny-idefics3", "tiny-llava")

    def other_job(self, file: str) -> str | None:
        """The job that a file of its checkout belongs to, if that is out of scope."""
        paths = (PurePosixPath("/", file), *PurePosixPath("/", file).parents)
        for job, patterns in self.out_of_scope.items():
            if any(path.match(f"/{pattern}") for pattern in patterns for path in paths):
                return job
        return None


class Options(Record):
    """The base of a Python engine's `--engine-option` values."""

    exact: StrictBool | None = None  # read through `Setup.exact`


def command_recipe(recipe: Recipe, command: list[str], image: list[str]) -> WorkerRecipe:
    """The engine's command line. `image` is added to the command for each of a request's images."""
    worker, settings = "harness.engines.workers.command:Command", {"words": command, "image": image}
    found = replace(recipe.environment, preload=())
    return WorkerRecipe(worker, settings, **vars(replace(recipe, environment=found)))


OptionsT = TypeVar("OptionsT", bound=Options)


def read_options(setup: Setup, record: type[OptionsT]) -> OptionsT:
    try:
        return record.model_validate(setup.options)
    except ValidationError as error:
        problems = describe_invalid(error, record.model_fields)
        raise UsageError(f"Bad option for the {setup.name} engine. {problems}") from error


@cache
def specs() -> dict[str, Spec]:
    return {spec.name: spec for spec in _declared("ENGINES")}


@cache
def dialects() -> dict[str, Dialect]:
    return {dialect.name: dialect for dialect in (*_declared("DIALECTS"), OPENAI)}


def _declared(attribute: str) -> Iterator[Any]:
    here = Path(__file__).parent
    for pattern in ("*/spec.py", "*/server.py", "[a-z]*.py"):
        for path in sorted(here.glob(pattern)):
            name = ".".join(path.relative_to(here).with_suffix("").parts)
            yield from getattr(import_module(f"{__package__}.{name}"), attribute, ())
