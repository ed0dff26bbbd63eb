"""Known faults in real releases, and the check that shows each."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Trial:
    """One check on one engine."""

    engine: str
    model: str
    check: str
    options: tuple[str, ...] = ()
    against: str | None = "none"  # None leaves it to the harness

    def on(self, *versions: str) -> tuple["Trial", ...]:
        return tuple(replace(self, engine=f"{self.engine}@{version}") for version in versions)


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    reason: str  # a regular expression: a failure counts only if it is for this reason
    bad: tuple[Trial, ...]
    clean: tuple[Trial, ...] = ()


def by_release(
    name: str, description: str, reason: str, trial: Trial, *, bad: str, clean: str = ""
) -> Fault:
    return Fault(name, description, reason, trial.on(*bad.split()), trial.on(*clean.split()))


# llama.cpp as the reference gets the exact prompt, so no chat handler is involved.
EXACT_WIDE = Trial("mlx", "tiny-idefics3", "crosscheck/wide", against="llama-cpp@0.3.38")

FAULTS: tuple[Fault, ...] = (
    by_release(
        "llava-next-crash",
        "The second identical call crashes",
        r"Request 2 .*crashed: ValueError.*image_newline",
        Trial("mlx-vlm", "tiny-llava-next", "repeat/same-request"),
        bad="0.4.0",
        clean="0.4.1 0.6.0 0.8.6",
    ),
    by_release(
        "llava-second-image",
        "Image B after image A differs from a fresh B",
        r"\(image [B-E]\).* fresh process",
        Trial("llama-cpp", "tiny-llava", "swap/image-first"),
        bad="0.2.69 0.2.72",
        clean="0.2.64 0.2.73 0.3.38",
    ),
    by_release(
        "moondream-kv-cache",
        "The same request twice gives two answers",
        r"Request 2 \(image A\).* fresh process",
        Trial("llama-cpp", "tiny-moondream", "repeat/same-request"),
        bad="0.2.69 0.2.72",
        clean="0.2.73 0.3.38",
    ),
    by_release(
        "nexa-second-call",
        "The second identical call loses its prompt",
        r"Request 2 .*Found 0 <image> tokens",
        Trial("nexa", "tiny-idefics3", "repeat/same-request"),
        bad="1.0.19 1.0.36",
    ),
    by_release(
        "nexa-second-turn",
        "A second turn is answered without the first",
        r"the second turn.* counts \d+ prompt tokens",
        Trial("nexa", "tiny-idefics3", "chat/continued"),
        bad="1.0.19 1.0.36",
    ),
    by_release(
        "llava-next-padding",
        "Tiles are merged without unpadding",
        r"image tokens stage.*confirmed",
        Trial("mlx-vlm", "tiny-llava-next", "crosscheck/wide", against="transformers"),
        bad="0.8.6",
    ),
    by_release(
        "server-penalty",
        "`repetition_penalty` changes nothing",
        r"repetition_penalty",
        Trial("mlx-vlm-server", "tiny-idefics3", "params/repetition_penalty"),
        bad="0.5.0",
        clean="0.4.4 0.6.0 0.8.6",
    ),
    by_release(
        "server-two-images",
        "Of two images only the last is seen",
        r"first of two images",
        Trial("mlx-vlm-server", "tiny-idefics3", "chat/two-images"),
        bad="0.4.4",
        clean="0.5.0 0.6.0 0.8.6",
    ),
    by_release(
        "server-stop",
        "`stop` is accepted and ignored",
        r"stop",
        Trial("mlx-vlm-server", "tiny-idefics3", "stream/stop"),
        bad="0.4.4 0.5.0 0.6.0 0.8.6",
    ),
    Fault(
        "doubled-tile",
        "llama.cpp encodes a one-tile image twice",
        r"image tokens stage",
        bad=(replace(EXACT_WIDE, check="crosscheck/one-tile"),),
        clean=(EXACT_WIDE,),
    ),
    Fault(
        "stray-space",
        "`MTMDChatHandler` puts a space after `User:`",
        r'prompt stage: after ".*User:" comes " <image>.*confirmed',
        bad=(Trial("llama-cpp@0.3.38", "tiny-idefics3", "crosscheck/wide", against="mlx"),),
        clean=(EXACT_WIDE,),
    ),
)


def fix(name: str, description: str, reason: str, trial: str, bad: str, good: str) -> Fault:
    """One of mlx-vlm's fixes, with the last release before it and the first with it."""
    engine, model, check = trial.split()
    usual = Trial(engine, model, check, against=None)
    return by_release(name, description, reason, usual, bad=bad, clean=good)


FAULTS += (
    fix(
        "data-uri-as-text",
        "A data URI is tokenised as text",
        "bytes reach the prompt",
        "mlx-vlm-server tiny-idefics3 images/file-size",
        "0.3.9",
        "0.3.10",
    ),
    fix(
        "server-logit-bias",
        "`logit_bias` is ignored",
        "logit_bias is ignored",
        "mlx-vlm-server tiny-qwen3-vl params/logit_bias",
        "0.4.0",
        "0.4.1",
    ),
    fix(
        "image-on-wrong-turn",
        "The image lands on the wrong turn",
        "prompt stage",
        "mlx-vlm tiny-idefics3 crosscheck/later-image",
        "0.4.3",
        "0.4.4",
    ),
    fix(
        "shared-kv-prefill",
        "Chunked prefill breaks shared KV layers",
        "steps of 13.*broadcast_shapes",
        "mlx-vlm twin:gemma4 modes/prefill",
        "0.4.3",
        "0.4.4",
    ),
    fix(
        "two-aspect-ratios",
        "Two images of different shapes crash",
        "crashed",
        "mlx-vlm twin:gemma4 chat/two-images",
        "0.4.4",
        "0.5.0",
    ),
    fix(
        "server-seed",
        "`seed` is ignored",
        "seed is ignored",
        "mlx-vlm-server tiny-qwen3-vl params/seed",
        "0.5.0",
        "0.6.0",
    ),
    fix(
        "first-text-part",
        "Of two text parts, the first is lost",
        "first text part",
        "mlx-vlm-server tiny-qwen3-vl chat/question-parts",
        "0.5.0",
        "0.6.0",
    ),
    fix(
        "glm-ocr-positions",
        "GLM-OCR's positions and preprocessing are wrong",
        "differ",
        "mlx-vlm tiny-glm-ocr crosscheck/wide",
        "0.5.0",
        "0.6.0",
    ),
    fix(
        "speculative-top-p",
        "Speculative decoding breaks with `top_p`",
        "speculation with top_p",
        "mlx-vlm-server twin:gemma4 modes/bad-draft-sampled",
        "0.5.0",
        "0.6.0",
    ),
    fix(
        "second-image-positions",
        "Positions are wrong after a second image",
        "logits|decoding",
        "mlx-vlm twin:qwen2_5_vl crosscheck/two-images",
        "0.6.1",
        "0.6.2",
    ),
    fix(
        "chunk-inside-image",
        "A prefill chunk ends inside an image",
        "crashed",
        "mlx-vlm tiny-qwen3-vl long/image-across-step",
        "0.6.2",
        "0.6.3",
    ),
    fix(
        "generation-config",
        "`generation_config.json` is ignored",
        "generation_config",
        "mlx-vlm-server tiny-qwen3-vl modes/generation-config",
        "0.6.2",
        "0.6.3",
    ),
    fix(
        "kv-bits-crash",
        "`--kv-bits` crashes",
        "crashed",
        "mlx-vlm-server tiny-glm-ocr modes/kv-8bit",
        "0.6.3",
        "0.6.4",
    ),
    fix(
        "projector-without-norm",
        "A projector without its norm does not load",
        "Missing 2 parameters",
        "mlx-vlm twin:lfm2_vl+unnormed load/answers",
        "0.6.3",
        "0.6.4",
    ),
    fix(
        "decoding-positions",
        "Positions are wrong while decoding",
        "first differ at the decoding stage.*rotary_emb",
        "mlx-vlm tiny-qwen3-vl crosscheck/later-image",
        "0.6.4",
        "0.6.5",
    ),
    fix(
        "norms-shifted-twice",
        "Converting and loading both shift the norms",
        "Converting",
        "mlx-vlm twin:qwen3_5 modes/converted",
        "0.6.4",
        "0.6.5",
    ),
    fix(
        "converted-does-not-load",
        "A converted checkpoint does not load",
        "could not load",
        "mlx-vlm twin:paddleocr_vl modes/converted",
        "0.6.4",
        "0.6.5",
    ),
)
