"""Random weights for any transformers model, scaled so that its answer depends on everything.

The usual initialisation gives even attention, level logits and norms that change nothing.
"""

import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

SCORE_SPREAD = 2.0  # of attention scores; more notices more of a prompt, and magnifies rounding
LOGIT_SPREAD = 1.4
POSITION_SPREAD, TOWER_GAIN = 0.4, 0.5  # low, so that what a patch holds outweighs its place
# No layer writes to the last channels of the residual stream, so they act as the output bias that
# these architectures lack. MUTE is higher in the tokens that a twin must not say, and LEVEL
# cancels it in the others. It has to work where the embeddings are also the output layer.
MUTE, LEVEL, RESERVED = slice(-8, -4), slice(-4, None), slice(-8, None)

Logits = Callable[[], Any]  # runs the model on a sample, and gives [positions, vocabulary]


def randomise(model: Any, decoder: Any, seed: int, spoken: list[int], logits: Logits) -> None:
    """Each tensor depends on the seed and its name. The model will say only `spoken` tokens."""
    stored = model.state_dict().keys()
    text = set(decoder.modules())
    width = model.get_input_embeddings().weight.shape[1]
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if name in stored and tensor.is_floating_point():
                module = model.get_submodule(name.rpartition(".")[0])
                tensor.copy_(_drawn(name, tensor, module, _noise(seed, name, tensor.shape)))
                if module in text:
                    _keep_off_reserved(tensor, module, width)
                elif re.search(r"\.\d+\..*(out_proj|o_proj|\.proj|fc2|down_proj)\.weight", name):
                    tensor *= TOWER_GAIN
        for module in text:
            _sharpen(module)
        _steer(model, decoder, seed, spoken, logits)
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():  # so that converting a twin loses nothing
                tensor.copy_(tensor.bfloat16().half())


def _noise(seed: int, name: str, shape: Any) -> Any:
    # RandomState's stream is frozen; torch's may change between releases and processors.
    random = np.random.RandomState([seed % 2**32, zlib.crc32(name.encode())])
    return torch.from_numpy(np.asarray(random.standard_normal(tuple(shape)), np.float32))


def _drawn(name: str, usual: Any, module: Any, noise: Any) -> Any:
    """`usual` is the tensor as transformers initialised it."""
    leaf = name.rpartition(".")[2]
    if not usual.isfinite().all():  # bounds at which activations are clipped
        return usual.sign() * (3 + 0.2 * noise)
    if leaf == "A_log":  # a slow decay, or linear attention forgets the image within a few tokens
        return -3.5 + 0.5 * noise
    if "bias" in leaf:
        return 0.1 * noise
    if re.search(r"pos(ition)?_?emb|positional|rel_pos", name):
        return POSITION_SPREAD * noise
    if isinstance(module, torch.nn.Embedding):
        return noise
    if _is_norm(module):
        return usual + 0.15 * noise  # from 0 where the norm adds 1 to its weight
    if usual.squeeze().ndim < 2 and not isinstance(module, torch.nn.Linear):
        is_gate = usual.min() == usual.max()  # or a scale; often shut at first
        return (0.8 + 0.1 * noise) if is_gate else noise
    is_stack = usual.ndim == 3 and "conv" not in type(module).__name__.lower()  # of experts
    weight = noise / math.sqrt(usual.shape[-1] if is_stack else math.prod(usual.shape[1:]))
    if re.search(r"patch_(emb|conv)", name):  # or white paper would drown the ink
        weight -= 0.7 * weight.mean(tuple(range(1, weight.ndim)), keepdim=True)
    return weight


def _is_norm(module: Any) -> bool:
    return "norm" in type(module).__name__.lower()


def _keep_off_reserved(tensor: Any, module: Any, width: int) -> None:
    if isinstance(module, torch.nn.Embedding) or (_is_norm(module) and tensor is module.weight):
        return
    if tensor.ndim == 3 and tensor.shape[1] == width:
        tensor[:, RESERVED] = 0
    elif tensor.ndim == 3 and tensor.shape[2] == width and tensor.shape[1] < width:
        tensor[..., RESERVED] = 0  # experts that are stored with their inputs first
    elif tensor.ndim and len(tensor) == width and hasattr(module, "weight"):
        tensor[RESERVED] = 0


def _sharpen(attention: Any) -> None:
    scaling, width = getattr(attention, "scaling", None), getattr(attention, "head_dim", None)
    if not (isinstance(scaling, float | int) and isinstance(width, int)):
        return
    gain = math.sqrt(SCORE_SPREAD / (scaling * math.sqrt(width)))
    for side in "qk":
        names = (f"{side}_norm", f"{side}_layernorm", f"{side}_proj")
        layers = (getattr(attention, name, None) for name in names)
        if layer := next((x for x in layers if getattr(x, "weight", None) is not None), None):
            _amplify(layer, gain, _offset(layer))


def _offset(layer: Any) -> int:
    """What a norm adds to its weight. Ask before the weight is changed."""
    return int(_is_norm(layer) and layer.weight.mean() < 0.5)


def _amplify(layer: Any, gain: Any, offset: int) -> None:
    layer.weight.copy_((layer.weight + offset) * gain - offset)


def _steer(model: Any, decoder: Any, seed: int, spoken: list[int], logits: Logits) -> None:
    """Measure what the architecture's own multipliers do, and make up for them."""
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    width = embeddings.weight.shape[1]
    for table in {embeddings.weight, head.weight}:
        table /= table.std()
        table[:, MUTE], table[:, LEVEL] = 2, 1
        table[spoken, MUTE] = 1

    seen = []  # each norm of the text model as it runs, with the size of its last input
    norms = (m for m in decoder.modules() if _is_norm(m) and hasattr(m, "weight"))
    hooks = [
        norm.register_forward_pre_hook(
            lambda module, inputs: seen.append((module, float(inputs[0][0, -1].std())))
        )
        for norm in norms
        if len(norm.weight) % width == 0
    ]
    logits()
    for hook in hooks:
        hook.remove()
    embeddings.weight /= _rounded(seen[0][1])
    if head.weight is not embeddings.weight:
        head.weight /= math.sqrt(width)

    # Random signs in the last norm keep a tied token from choosing itself for ever.
    last = seen[-1][0]
    offset, start = _offset(last), 1 / 64 / _rounded(float(head.weight.std()))
    gain = start * _noise(seed, "signs", [width]).sign()
    gain[MUTE], gain[LEVEL] = -start, start
    copies = len(last.weight) // width
    last.weight.view(copies, width)[:, RESERVED] = 1 - offset
    if getattr(last, "bias", None) is not None:
        last.bias[RESERVED] = 0
    _amplify(last, gain.repeat(copies), offset)
    rows = logits()
    said = rows[:, spoken]
    gap = float((said.mean(-1) - rows.median(-1).values).mean())
    gain = torch.full([width], _rounded(LOGIT_SPREAD / float(said.std(-1).mean())))
    gain[RESERVED] = _rounded((math.log(rows.shape[-1]) + 5) / max(gap, 1e-3))
    _amplify(last, gain.repeat(copies), offset)


def _rounded(measured: float) -> float:
    """So coarse that another processor's arithmetic gives the same weights."""
    return float(2 ** (round(2 * math.log2(measured)) / 2))
