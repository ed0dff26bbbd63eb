"""The `vllm` engine: vLLM's server. One that is already running is reached by its URL."""

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.engines.environments.environments import Package, environment
from harness.engines.http.dialects import FILTERS, OWN_ROUTES, STANDARD, USUAL_FIELDS, Dialect, same
from harness.engines.http.flags import ADDRESS, flags, spelled
from harness.engines.spec import ServerRecipe, Spec

PACKAGE = Package(
    "vllm",
    cost="over 5 GB, and several minutes",
    needs_gpu=True,
    recorded=("torch", "torchvision", "transformers"),
)
DIALECT = Dialect(
    "vllm",
    STANDARD | FILTERS | same("repetition_penalty"),
    fields={
        **USUAL_FIELDS,
        "reasoning": "messages.reasoning",
        "thinking_budget": "thinking_token_budget",
        "grammar": "structured_outputs.grammar",
    },
    shows=("prompt_ids",),
    top_k_off=-1,
    own_window=0,
    penalty_note="The repetition penalty counts the prompt; the other two count only output.",
    owner="vllm",
    describe=lambda pages, model: {
        "version": pages.at("/version", "version"),
        "context": pages.listed(model, "max_model_len", int),
    },
)
_PRECISIONS = {"float": "float32", "half": "float16", "auto": None}


def _recipe(setup: Setup) -> ServerRecipe:
    defaults = {
        "trust-remote-code": setup.card.trust_remote_code,
        "enable-prompt-tokens-details": True,  # so that it counts the hits of its prefix cache
    }
    chosen = flags(setup, dict(defaults))
    dtype = str(chosen.get("dtype", "auto"))
    command = ["<python>", "-m", "vllm.entrypoints.cli.main", "serve", "<weights>"]
    return ServerRecipe(
        [*command, *spelled(chosen | ADDRESS)],
        DIALECT,
        model="<weights>",
        # Its processes talk to each other over sockets of their own.
        variables={"VLLM_HOST_IP": str(ADDRESS["host"]), "VLLM_NO_USAGE_STATS": "1"},
        info={"precision": _PRECISIONS.get(dtype, dtype)},
        restarts=False,  # a start takes a minute or more, and a run has a hundred
        environment=environment(PACKAGE, setup),  # first, since it may be refused
        files={"weights": checkpoint(setup.card)},
    )


_LACKS = r"Model architectures \[.*\] are not supported"
ENGINES = [
    Spec(
        "vllm",
        _recipe,
        PACKAGE,
        lacks_model=_LACKS,
        modes=OWN_ROUTES,
        serves=True,
        compiled=True,
        not_generation=("docker", "tools"),
    )
]
DIALECTS = [DIALECT]
