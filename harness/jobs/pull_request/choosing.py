"""Which models and scenarios a change calls for, and why."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from itertools import chain, islice
from operator import or_

from harness.core.cards import OWN
from harness.core.text import few
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.imports import Imports
from harness.jobs.pull_request.recording import Ran
from harness.jobs.pull_request.statements import Edit, Lines

_MOST_OTHERS = 4  # for each file, the twins beside its own or the standard set


class Depth(IntEnum):
    OUTPUTS = 0
    CORE = 1  # those of `CORE` that run a changed line, or all of them if coverage cannot tell
    REACHING = 2  # all that run a changed line
    ALL = 3


# Where a model's own code meets state, batches, caches and conversion. The other checks take the
# same path through it as the requests whose outputs are compared.
CORE = (
    *("repeat/same-request", "repeat/other-sizes", "swap/same-bytes", "long/small-steps"),
    *("modes/converted", "modes/4bit", "modes/kv-8bit", "modes/prefill", "modes/prompt-cache"),
    *("modes/batch-image-sizes", "modes/batch-text-lengths", "modes/batch-prompt-lengths"),
    *("modes/good-draft", "modes/bad-draft", "modes/frames", "modes/video"),
    *("modes/offloaded", "modes/disk-cache"),
)
# All that can take another path through a model's own code. The rest vary what the engine does
# around it: sampling, streams, the keys of its caches, and how a request arrives.
OF_A_MODEL = (
    *(*CORE, "load/*", "long/*", "images/*", "chat/system-*", "chat/image-*", "modes/*float16"),
    *("modes/converted*", "modes/kv-*", "modes/batch-*", "modes/*-cache", "modes/bad-*"),
    *("modes/good-*", "modes/video*", "modes/sound", "modes/declared-dependencies"),
)
_WORDS = {
    Depth.OUTPUTS: "only a few requests, since it is large",
    Depth.CORE: "the checks of state, batches, caches and conversion",
    Depth.REACHING: "every check that runs a changed line",
    Depth.ALL: "every check",
}


@dataclass
class Choice:
    depths: dict[str, Depth] = field(default_factory=dict)  # by model
    served: dict[str, Depth] = field(default_factory=dict)  # by model, on the engine's server
    reasons: list[str] = field(default_factory=list)
    large: Container[str] = ()  # twins on which a request takes many seconds
    for_shared: set[str] = field(default_factory=set)  # the models that stand for shared code

    def patterns(self, model: str, depth: Depth) -> tuple[str, ...]:
        """Of the checks from which it gets its own. With none, those are all checks."""
        return CORE if depth == Depth.CORE else () if model in self.for_shared else OF_A_MODEL

    def add(self, model: str, depth: Depth, why: str = "", *, served: bool = False) -> None:
        depths = self.served if served else self.depths
        depth = Depth.OUTPUTS if model in self.large else depth
        if why and depth > depths.get(model, -1):
            where = " on the server" * served
            what = _WORDS[depth]
            if self.patterns(model, depth) == OF_A_MODEL:
                what = what.replace("every check", "every check of a model's own code")
            self.reasons.append(f"{model}{where} gets {what}, {why}.")
        depths[model] = max(depth, depths.get(model, depth))


@dataclass(frozen=True)
class Engine:
    """What the choice may ask about the engine. A twin is made only when it is surveyed."""

    imports: Imports
    standard: tuple[str, ...]
    twins: Callable[[str], list[str]]  # of an architecture, the plainest first
    survey: Callable[[Sequence[str]], list[Ran]]  # for each model, the base on a few requests
    served: Callable[[], Ran] | None = None  # the same for the first model on the engine's server
    large: frozenset[str] = frozenset()  # each is run only for a change to its own architecture


def choose(diff: Diff, engine: Engine, aside: Container[str] = ()) -> Choice:
    """The files in `aside` are not about generation, and are only seen to do it no harm."""
    choice, compared = Choice(large=engine.large), list[str]()
    for file in (one for one in (*diff.others, *diff.edits) if one not in aside):
        edit, named = diff.edits.get(file), engine.imports.owner(file)
        own = engine.twins(named) if named else [*engine.standard]
        small = (one for one in engine.imports.likely(file, edit) if OWN + one not in engine.large)
        likely = (twin for one in small for twin in engine.twins(one)[:1])
        models = [*own, *islice((twin for twin in likely if twin not in own), _MOST_OTHERS)]
        if not models:
            choice.reasons.append(f"{named} has no twin, so nothing runs {file}.")
            continue
        ran = _surveyed(engine, file, edit, models)
        wanted = edit.old if edit else ()
        # What a plain call does not run may be run by a batch, a cache or the server.
        is_plain = not _unrun(file, wanted, ran.values())
        # The base's coverage says nothing of a new file, which may be found at run time.
        is_unknown = not edit or edit.is_new_file
        is_plain = is_plain and not is_unknown and not (edit and edit.defines)
        further = Depth.ALL if is_unknown else Depth.CORE if is_plain else Depth.REACHING
        if not named:
            choice.for_shared.update(models)
            _for_shared(choice, engine, file, edit, further, ran.get(models[0], Ran()))
            if twin := next(chain(*map(engine.twins, engine.imports.namesakes(file)[:1])), None):
                choice.add(twin, Depth.CORE, f"because it is named like {file}")
        elif file in ran.get(models[0], Ran()).lines:
            choice.add(models[0], further, f"for the change to {file}")
        else:
            why = f"{file} belongs to {named}" if own else f"it imports {file}"
            choice.add(models[0], Depth.ALL, f"because {why}")
        usual = models[:1] if named else own
        for model, depth in _also_needed(file, edit, ran, usual):
            depth = further if named else depth
            choice.add(model, depth, f"because it runs the change to {file}")
        compared += models if edit else ()
    if others := [model for model in dict.fromkeys(compared) if model not in choice.depths]:
        choice.reasons.append(f"Outputs are compared on {few(others)}, where they run the change.")
    if not (diff.edits or diff.others):
        first = engine.standard[0]
        choice.reasons.append(f"No code changed, so only {first}'s outputs are compared.")
    for model in others or engine.standard[: not choice.depths]:
        choice.add(model, Depth.OUTPUTS)
    return choice


def _surveyed(engine: Engine, file: str, edit: Edit | None, models: list[str]) -> dict[str, Ran]:
    """Of the first few, until they have run every changed line."""
    ran: dict[str, Ran] = {}
    for step in (models[:1], *(models[n : n + 2] for n in range(1, len(models), 2))):
        if edit and not (ran and (edit.is_new_file or not _unrun(file, edit.old, ran.values()))):
            ran |= zip(step, engine.survey(step), strict=True)
    return ran


def _unrun(file: str, wanted: Iterable[Lines], ran: Iterable[Ran]) -> list[Lines]:
    lines = reduce(or_, (one.lines.get(file, 0) for one in ran), 0)
    return [one for one in wanted if not one & lines]


def _also_needed(
    file: str, edit: Edit | None, ran: dict[str, Ran], usual: list[str]
) -> Iterator[tuple[str, Depth]]:
    """The models that run changed lines, or come near them, where those before them do not."""
    if edit is None:
        return
    left = _unrun(file, edit.old, (ran[model] for model in usual if model in ran))
    for model, one in ran.items():
        if (rest := _unrun(file, left, [one])) != left:
            left = rest
            yield model, Depth.CORE
    near = [model for model, one in ran.items() if one.live.get(file, 0) & edit.around]
    if left and near and near[0] != usual[0]:
        yield near[0], Depth.REACHING


def _for_shared(
    choice: Choice, engine: Engine, file: str, edit: Edit | None, further: Depth, plain: Ran
) -> None:
    """`plain` is what the first of the standard set runs."""
    first, *rest = engine.standard
    kind = "has no line coverage" if not edit else "is new" if edit.is_new_file else ""
    why = f"because {file} {kind or 'is shared code'}"
    is_the_servers = (
        engine.served
        and not kind
        and file not in engine.imports.reached_from(plain.lines)
        and file in engine.served().lines
    )
    if is_the_servers:
        why = f"because only the server imports {file}"
    else:
        choice.add(first, max(further, Depth.REACHING), why)
        for model in rest:
            choice.add(model, Depth.CORE, "as one of the standard set")
    if engine.served:
        choice.add(first, further, why, served=True)
        # What already fails on the first would hide a new fault, and each has its kind of cache.
        for model in rest[-1:] if is_the_servers or further == Depth.CORE else rest:
            choice.add(model, Depth.CORE, "as one of the standard set", served=True)
