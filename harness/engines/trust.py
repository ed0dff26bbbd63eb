"""What a recorded setup may choose by itself, since its file may come from a stranger."""

from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.engines.environments.environments import RELEASE
from harness.engines.spec import specs


def chooses_code(setup: Setup) -> bool:
    """Whether a recorded engine would run a program, or call an address, of the file's choice."""
    return _is_a_place(setup) or _has_server_options(setup) or bool(setup.pins or setup.packages)


def runs_own_code(card: Card) -> bool:
    return card.trust_remote_code or bool(card.gguf.converter)


def refuse_unless_named(recorded: Setup, *, engine: bool, model: bool, options: bool) -> None:
    """Each flag says whether the user named that part. No other may choose code to run."""
    card = recorded.card
    if not engine and _is_a_place(recorded):
        raise UsageError(
            f"It was made on {recorded.engine!r}, and a file is not trusted to choose a command, "
            "a path or an address. If you trust this one, give it as --engine."
        )
    if not model and runs_own_code(card):
        raise UsageError(
            f"Its model, {card.name}, runs code of its own. If you trust it, name it with --model."
        )
    if not engine and (recorded.pins or recorded.packages):
        pins = (f"{name} {version}" for name, version in recorded.pins.items())
        held = ", ".join([*pins, *recorded.packages])
        raise UsageError(
            f"It would install {held}, and a file is not trusted to choose packages. "
            f"If you trust these, add --engine {recorded.engine}."
        )
    if not options and _has_server_options(recorded):
        listed = ", ".join(f"{name}={value}" for name, value in recorded.options.items())
        raise UsageError(
            f"Its server was started with {listed}, and a file is not trusted to choose those. "
            "Give the ones that you want with --engine-option."
        )


def _is_a_place(setup: Setup) -> bool:
    if setup.is_server or setup.recording:
        return True
    return bool(setup.version and not RELEASE.fullmatch(setup.version))


def _has_server_options(setup: Setup) -> bool:
    """They are its flags and its environment."""
    spec = specs().get(setup.name)
    return bool(setup.options and (setup.is_server or (spec and spec.serves)))
