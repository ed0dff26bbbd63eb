"""What each kind of server calls a setting, and what it means by it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from harness.core.engine import Feature
from harness.core.generation import Observable
from harness.core.request import DEFAULT_PENALTY_WINDOW, MAX_OUTPUT_TOKENS, Sampling

Names = dict[str, tuple[str, ...]]  # our name for a setting, and the fields that carry it


def _same(*names: str) -> Names:
    return {name: (name,) for name in names}


# A server that takes OpenAI's chat body answers for these, whether or not it documents them.
STANDARD = _same(
    *("max_tokens", "temperature", "top_p", "seed", "stop"),
    *("frequency_penalty", "presence_penalty", "logit_bias"),
)
_FILTERS = _same("top_k", "min_p")
_REPEAT: Names = {"repetition_penalty": ("repeat_penalty",)}
_LAST_N: Names = {"penalty_window": ("repeat_last_n",)}


@dataclass(frozen=True)
class Dialect:
    name: str
    names: Names
    if_documented: Names = field(default_factory=dict)  # sent where the server's schema has them
    wire: Literal["openai", "ollama"] = "openai"
    features: tuple[Feature, ...] = ("stream", "overlap", "logprobs")
    shows: tuple[Observable, ...] = ()
    max_logprobs: int | None = 20
    stream_usage: bool = True  # takes `stream_options`
    top_k_off: int = 0
    whole_history: int = 0  # the window that covers every token
    own_window: int | None = None  # what it uses when it cannot be told; None if not known
    penalizes_prompt: bool | None = None  # likewise
    seeds: int = 2**63
    penalty_note: str = ""
    # Patterns for what it sends as a 500 though it is no crash.
    not_crashes: dict[str, Literal["refused", "unreachable"]] = field(default_factory=dict)

    def narrowed(self, documented: Collection[str]) -> "Dialect":
        """As one release speaks it, given the fields in that release's schema."""
        names = {
            ours: theirs if ours in STANDARD else tuple(n for n in theirs if n in documented)
            for ours, theirs in (self.if_documented | self.names).items()
        }
        return replace(
            self,
            names={ours: theirs for ours, theirs in names.items() if theirs},
            features=tuple(f for f in self.features if f != "logprobs" or f in documented),
        )


HARNESS = Dialect(
    "vlm-harness",
    _same(*Sampling.model_fields, "prefill_step", "longest_edge"),
    features=("stream", "overlap", "logprobs", "prefill_step", "refuses"),
)
MLX_VLM = Dialect(
    "mlx-vlm",
    STANDARD
    | _FILTERS
    | _same("repetition_penalty")
    | {
        "penalty_window": tuple(
            f"{p}_context_size" for p in ("repetition", "frequency", "presence")
        )
    },
    not_crashes={"Failed to load model": "unreachable"},  # it loads a model when first asked
)
LLAMA_SERVER = Dialect(
    "llama-server",
    STANDARD | _FILTERS | _REPEAT | _LAST_N,
    shows=("prompt",),
    max_logprobs=None,
    whole_history=MAX_OUTPUT_TOKENS,  # 0 turns the penalties off, and -1 is not always taken
    penalizes_prompt=True,
    seeds=2**31,
)
LLAMA_CPP_PYTHON = Dialect(
    "llama-cpp-python",
    STANDARD | _FILTERS | _REPEAT,
    max_logprobs=None,
    stream_usage=False,
    own_window=DEFAULT_PENALTY_WINDOW,
    penalizes_prompt=False,
    seeds=2**31,
    penalty_note="The penalty window is the server's last_n_tokens_size, over the output alone.",
    not_crashes={r"\d+ validation errors?:|exceeds? (n_ctx|context window)": "refused"},
)
OLLAMA = Dialect(
    "ollama",
    {name: fields for name, fields in STANDARD.items() if name != "logit_bias"}
    | {"max_tokens": ("num_predict",)}
    | _FILTERS
    | _REPEAT
    | _LAST_N,
    wire="ollama",
    whole_history=MAX_OUTPUT_TOKENS,
    seeds=2**31,
)
VLLM = Dialect(
    "vllm",
    STANDARD | _FILTERS | _same("repetition_penalty"),
    shows=("prompt_ids",),
    top_k_off=-1,
    own_window=0,
    penalty_note="The repetition penalty counts the prompt; the other two count the output alone.",
)
LM_STUDIO = Dialect(
    "lm-studio", STANDARD | _same("top_k") | _REPEAT, features=("stream", "overlap"), seeds=2**31
)
OPENAI = Dialect("openai", STANDARD, _FILTERS | _same("repetition_penalty"))

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        *(HARNESS, MLX_VLM, LLAMA_SERVER, LLAMA_CPP_PYTHON),
        *(OLLAMA, VLLM, LM_STUDIO, OPENAI),
    )
}
