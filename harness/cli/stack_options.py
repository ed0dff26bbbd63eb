"""What `generate` and `serve` share."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from harness.core.cards import Card
    from harness.stack.model import Model

StackModel = Annotated[str, Option("--model", help="A card's name or file, a hub id or a folder.")]
Dtype = Annotated[
    str | None,
    Option(help="float32, bfloat16 or float16. [default: float32 on a CPU, else the weights']"),
]
LongestEdge = Annotated[int | None, Option(min=1, help="Image size, in place of the card's.")]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Run a tokenizer's own Python code.")
]


def stack_card(model: str, longest_edge: int | None, trust_remote_code: bool) -> "Card":
    from harness.core.cards import find_card

    card = find_card(model)
    return card.replace(
        longest_edge=longest_edge or card.longest_edge,
        trust_remote_code=trust_remote_code or card.trust_remote_code,
    )


def load_card(
    card: "Card", dtype: str | None, *, prompt_cache: bool, fault: str | None = None
) -> "Model":
    from harness.checkpoints.weights import checkpoint
    from harness.jobs.selftest.faults import find_fault
    from harness.stack.loader import load_parts
    from harness.stack.model import Model
    from harness.stack.prompt_cache import PromptCache

    build = find_fault(fault).model if fault else Model
    parts = load_parts(checkpoint(card), dtype=dtype, trust_remote_code=card.trust_remote_code)
    return build(parts, PromptCache() if prompt_cache else None)
