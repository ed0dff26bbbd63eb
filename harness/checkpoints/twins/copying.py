"""The weights of a Llama that copies what its prompt dictates.

Each token has a *shadow*, which only a prompt holds. A cue is some gaps, a start mark, and the
shadows of the tokens to say. The first layer gives each position the codes of the `MEMORY` tokens
before it. The second finds the shadow whose predecessors are the tokens just said, and copies it.
"""

import numpy as np

from harness.checkpoints.twins.parts import Array

MEMORY = 4  # tokens, and so the heads of the first layer
BITS = 12  # a token's code is its id, in plus and minus ones
HEAD_WIDTH, MLP_WIDTH = 64, 64
WIDTH = MEMORY * HEAD_WIDTH
# So large that positions turn only the first few pairs of a head. The rest compare content.
ROPE_THETA, _TURNING = 1e24, 7
SHAPE = {
    "hidden_size": WIDTH,
    "intermediate_size": MLP_WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": MEMORY,
    "num_key_value_heads": 1,
    "head_dim": HEAD_WIDTH,
    "rope_theta": ROPE_THETA,
}

# Channels of the residual stream. The first dwarfs the others, so that a norm changes nothing.
ONE, _IS_SHADOW = 0, 1
LARGE = 1024.0
_SHADOWED, _NEXT = 2 + np.arange(BITS), 2 + BITS + np.arange(BITS)
# For the token itself and for each before it: its code, and then what comparing it costs.
_BACK = 2 + 2 * BITS + np.arange((MEMORY + 1) * (BITS + 1)).reshape(MEMORY + 1, BITS + 1)
# A matching predecessor gains this, and one wrong bit loses 2: more than all of them gain.
_GAIN = 0.375
_SHARPNESS = (256, 192)  # of each layer's queries


def copying_model(spoken: int, first_shadow: int, end: int) -> dict[str, Array]:
    """Ids below `spoken` can be said. Their shadows, the start mark and the gap come last."""
    codes = ((np.arange(spoken)[:, None] >> np.arange(BITS)) & 1) * 2 - 1
    start = first_shadow + spoken
    shadows = np.arange(first_shadow, start)[:, None]
    embeddings, head = np.zeros((2, start + 2, WIDTH), np.float32)
    embeddings[:, ONE] = LARGE
    embeddings[:spoken, _BACK[0, :BITS]] = embeddings[shadows, _BACK[0, :BITS]] = codes
    embeddings[shadows, _SHADOWED], embeddings[shadows, _IS_SHADOW] = codes, 1
    embeddings[shadows, _BACK[0, BITS]] = _GAIN - BITS
    embeddings[start, _BACK[0, BITS]] = _GAIN / 2
    head[:spoken, _NEXT] = 8 * codes
    head[end, ONE] = 4  # with no cue it ends at once
    norm = np.full(WIDTH, LARGE / np.sqrt(WIDTH), np.float32)
    norm[ONE] /= LARGE

    tensors = {"embed_tokens.weight": embeddings, "norm.weight": norm, "lm_head.weight": head}
    for index, attention in enumerate((_looking_back(), _finding_the_place())):
        layer = {f"self_attn.{name}_proj": m for name, m in zip("qkvo", attention, strict=True)}
        layer["self_attn.q_proj"] *= _SHARPNESS[index]
        layer |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), norm)
        idle = np.zeros((MLP_WIDTH, WIDTH), np.float32)
        layer |= {"mlp.gate_proj": idle, "mlp.up_proj": idle, "mlp.down_proj": idle.T}
        tensors |= {f"layers.{index}.{name}.weight": values for name, values in layer.items()}
    return tensors


def _projections() -> list[Array]:
    return [np.zeros((rows, WIDTH), np.float32) for rows in (WIDTH, HEAD_WIDTH, HEAD_WIDTH, WIDTH)]


def _looking_back() -> list[Array]:
    """Each head's query is its key turned back by so many positions, where it then peaks."""
    query, key, value, out = projections = _projections()
    pairs, fields = np.arange(_TURNING), np.arange(BITS + 1)
    key[pairs, ONE] = value[fields, _BACK[0]] = 1
    for head in range(MEMORY):
        angles, first = -(head + 1) * ROPE_THETA ** (-2 * pairs / HEAD_WIDTH), head * HEAD_WIDTH
        query[first + pairs, ONE] = np.cos(angles)
        query[first + pairs + HEAD_WIDTH // 2, ONE] = np.sin(angles)
        out[_BACK[head + 1], first + fields] = 1
    return projections


def _finding_the_place() -> list[Array]:
    """One head compares the last tokens with each shadow's predecessors."""
    query, key, value, out = projections = _projections()
    still = np.flatnonzero(np.arange(HEAD_WIDTH) % (HEAD_WIDTH // 2) >= _TURNING)[::-1]
    cost, compared = still[0], still[1 : 1 + MEMORY * BITS]
    query[compared, _BACK[:-1, :BITS].ravel()] = key[compared, _BACK[1:, :BITS].ravel()] = 1
    query[cost, ONE] = key[cost, _BACK[1:, BITS]] = 1
    # Other positions cost nothing to compare, so they must lose even when they match in full.
    key[cost, _IS_SHADOW] = MEMORY * BITS + 4
    value[np.arange(BITS), _SHADOWED] = out[_NEXT, np.arange(BITS)] = 1
    return projections
