"""A twin judges no engine until transformers has shown that its logits respond to everything."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from harness.cases.codes import draw_card, passage
from harness.core.plain import Json
from harness.core.text import few
from harness.core.vendor import vendor_loader
from harness.judge.distances import divergences

# Mean KL in nats. Two float32 engines agree on a twin within about 1e-10.
LEAST_IMAGE_KL, LEAST_PLACE_KL = 2e-3, 2e-4
LEAST_MODULE_EFFECT = 1e-3  # on a logit; float32 rounding moves one by about 1e-5
LEAST_WORDS = 4  # different ones, in an answer of 16 tokens
# Parts that no image and no text reaches, in any architecture.
UNUSED = r"audio|video|talker|code2wav|\bmtp\b|(vision_model|vision_tower|visual)\.head\b"
_KINDS = ("ImageTextToText", "MultimodalLM", "CausalLM")
QUESTION, ANSWER = "What does it say?", " the red door and the blue key"


class UnprovedError(Exception):
    """The twin would let a broken engine pass, or fail a sound one."""


class DullError(UnprovedError):
    """Its answers hardly vary, so the checks that see only text would learn nothing from them."""


class Sampler:
    """Runs a model on a question about code cards, followed by a fixed answer.

    A model that takes no image gets a passage for each card.
    """

    def __init__(self, model: Any, folder: Path, is_vendors: bool) -> None:
        self.model, self._is_vendors = getattr(model, "thinker", model), is_vendors
        self.processor = transformers.AutoProcessor.from_pretrained(
            folder, trust_remote_code=is_vendors
        )
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        self.shown = "passage" if self.tokenizer is self.processor else "image"
        self._answer = len(self.tokenizer.encode(ANSWER, add_special_tokens=False))

    def inputs(self, labels: Sequence[str], answer: str = ANSWER) -> Json:
        if self.shown == "passage":
            text = " ".join([*(passage(label, 8) for label in labels), QUESTION])
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
            )
            ids = self.tokenizer.encode(prompt + answer, add_special_tokens=False)
            return {
                "input_ids": torch.tensor([ids]),
                "attention_mask": torch.tensor([[1] * len(ids)]),
            }
        # A word between two images, since cross-attention cannot order those that stand together.
        shown = [{"type": "text", "text": "and"}, {"type": "image"}] * len(labels)
        parts = [*shown[1:], {"type": "text", "text": QUESTION}]
        owner = self.processor if getattr(self.processor, "chat_template", None) else self.tokenizer
        prompt = owner.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True, tokenize=False
        )
        start = self.tokenizer.bos_token
        images = [draw_card(label, (448, 336), 0) for label in labels]
        made = dict(
            self.processor(
                text=[prompt + answer],
                images=images if self._is_vendors else [images],
                add_special_tokens=not (start and prompt.startswith(start)),
                return_tensors="pt",
            )
        )
        return made | {
            n: v.float() for n, v in made.items() if getattr(v, "dtype", 0) == torch.bfloat16
        }

    def answer(self, label: str) -> str:
        asked = self.inputs(label, "")
        said = self.model.generate(**asked, max_new_tokens=16, do_sample=False, use_cache=True)
        length = asked["input_ids"].shape[1]
        new = said[0, length:] if said.shape[1] > length else said[0]  # a vendor's has no prompt
        return str(self.tokenizer.decode(new, skip_special_tokens=True))

    def logits(self, inputs: Json) -> Any:
        return self.model(**inputs, use_cache=False).logits[0, -self._answer :].float()


def prove(folder: Path, unused: str = "", *, is_vendors: bool = False) -> Json:
    """What was measured on the saved checkpoint. `unused` matches modules that may do nothing."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=is_vendors)
    model, report = model_class(config).from_pretrained(
        folder, output_loading_info=True, trust_remote_code=is_vendors
    )
    if lost := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise UnprovedError(f"transformers does not read back {few(lost, 3)}")
    sampler = Sampler(model, folder, is_vendors)
    first = sampler.inputs("A")
    with torch.no_grad():
        plain = sampler.logits(first)
        if not plain.isfinite().all():
            raise UnprovedError("its logits are not finite")
        if not torch.equal(plain, sampler.logits(first)):
            raise UnprovedError("the same input gives other logits the second time")
        image = _kl(plain, sampler.logits(sampler.inputs("D")))
        place = _kl(*(sampler.logits(sampler.inputs(labels)) for labels in ("AD", "DA")))
        answers = [sampler.answer(label) for label in "AB"]
    shown = sampler.shown
    if image < LEAST_IMAGE_KL:
        raise UnprovedError(f"another {shown} moves its logits by a KL of only {image:.1e}")
    if place < LEAST_PLACE_KL:
        raise UnprovedError(f"swapping two {shown}s moves its logits by a KL of only {place:.1e}")
    if len(set(answers)) < 2 or len(set(answers[0].split())) < LEAST_WORDS:
        raise DullError(f"all that it says of two {shown}s is {answers[0]!r} and {answers[1]!r}")
    effects = _effects(sampler, first, "|".join(filter(None, [UNUSED, unused])))
    if idle := [name for name, effect in effects.items() if effect < LEAST_MODULE_EFFECT]:
        raise UnprovedError(f"its logits ignore the weights of {few(idle, 3)}")
    return {
        "image_kl": image,
        "place_kl": place,
        "least_module_effect": min(effects.values()),
        "modules": len(effects),
        "says": answers[0],
    }


def model_class(config: Any) -> Any:
    if loader := vendor_loader(vars(config)):
        return getattr(transformers, loader)
    kinds = (getattr(transformers, f"AutoModelFor{kind}") for kind in _KINDS)
    return next(auto for auto in kinds if type(config) in auto._model_mapping)


def _effects(sampler: Sampler, inputs: Json, unused: str) -> dict[str, float]:
    """For each module with weights, about how far other weights would move a logit.

    One backward pass estimates them all. A module that only chooses, as a sparse attention's
    indexer does, has no gradient, so its weights are really changed.
    """
    random = torch.Generator().manual_seed(0)
    logits = sampler.logits(inputs)
    likely = logits.topk(16).indices
    plain = logits.gather(-1, likely)
    direction = torch.randn(plain.shape, generator=random)
    (plain * direction / direction.norm()).sum().backward()
    effects = {}
    with torch.no_grad():
        for name, module in sampler.model.named_modules():
            own = [p for p in module.parameters(recurse=False) if p.is_floating_point()]
            if not own or re.search(unused, name):
                continue
            effects[name] = sum(float((p.grad * p).norm()) for p in own if p.grad is not None)
            if effects[name] < LEAST_MODULE_EFFECT:
                kept = [p.clone() for p in own]
                for p in own:
                    p *= 1 + 2 * torch.randn(p.shape, generator=random)
                moved = sampler.logits(inputs).gather(-1, likely) - plain
                effects[name] = float(moved.square().mean().sqrt())
                for p, was in zip(own, kept, strict=True):
                    p.copy_(was)
    return effects


def _kl(ours: Any, theirs: Any) -> float:
    rows = (logits.detach().flatten(end_dim=-2).double().numpy() for logits in (ours, theirs))
    return float(divergences(*rows).mean())
