"""Cuts the sizes in a config.json, and keeps its keys, its flags and every kind of layer."""

import copy
import re
from collections.abc import Callable, Iterator

from harness.core.plain import Json

Resolve = Callable[[Json], Json]  # a config, with all the defaults that transformers gives it

# Engines quantise weights and KV caches in groups of 64.
WIDTH, TOWER_WIDTH, HEAD_WIDTH = 256, 64, 64
WINDOW = 32  # in tokens; the shortest prompt with an image is longer
LONGEST_PERIOD = 6  # of a pattern of layers, such as Gemma's five sliding and one full

# The first pattern that matches a key gives its size: in the text model, and in any other part.
SIZES = {
    r"(out|text)_hidden_size|output_proj_dims|output_dim|projection_dim": (WIDTH, WIDTH),
    r"(vision|encoder)_hidden_size": (TOWER_WIDTH, TOWER_WIDTH),
    r"hidden_size|(ple_)?embed_dim|d_model|block_dim|conv_dim(_out)?": (WIDTH, TOWER_WIDTH),
    r"moe_(intermediate|hidden)_size": (128, 64),
    r".*intermediate_size.*|.*_(ffn?|mlp|expert)_dim|mlp_dim|.*_hidden_(size|dim)": (192, 128),
    r"hidden_size_per_layer_input|.*_(lora_)?rank|hc_lowrank": (64, 64),
    r"linear_num_key_heads|n_groups?": (2, 2),
    r"index(er)?_n_heads": (16, 16),  # with few, many scores are 0, and engines break ties freely
    r"(.*_)?(attention|num|n|value)_heads": (4, 2),
    r"global_head_dim": (2 * HEAD_WIDTH, HEAD_WIDTH // 2),
    r"(.*_)?head_dim": (HEAD_WIDTH, HEAD_WIDTH // 2),
    r"num_(local_)?experts|n_routed_experts|moe_num_experts": (4, 4),
    r"num_experts_per_tok|top_k_experts|moe_(top_)?k|num_global_layers|resampler_depth": (2, 2),
    r"topk_group": (1, 1),
    r"index_topk|indexer_budget|rel_extent": (WINDOW, WINDOW),
}
DEPTHS = ("num_hidden_layers", "depth", "encoder_layers", "decoder_layers", "num_layers")
WINDOWS = ("sliding_window", "sliding_window_size", "attention_chunk_size")
# Lists of layer numbers. Those in the first kind are alike; each in the second has its own use.
MEMBERS = r".*_(indexes|idxs)|(moe|mlp_only|cross_attention|rope_scaling)_layers|local_layer_ids"
TAPS = r"deepstack_visual_indexes|intermediate_layers_indices|kv_source_layers"


def shrink(config: Json, resolve: Resolve) -> Json:
    """`config` with small sizes. A key that it left to a default is added only if it must be."""
    small, full = copy.deepcopy(config), resolve(config)
    # Gemma lets an image's tokens see one another, and no real window is shorter than an image.
    image = max(
        full.get(key) or 0 for key in ("mm_tokens_per_image", "vision_soft_tokens_per_image")
    )
    added = []
    for section, defaults, is_text in _sections(small, full, is_text=True):
        whole = defaults | section
        cut = _layers(whole, is_text) | _widths(whole, is_text)
        if is_text:
            windows = (key for key in WINDOWS if whole.get(key))
            cut |= {key: min(whole[key], max(WINDOW, image + 8)) for key in windows}
        added += [(section, key) for key in cut if key not in section]
        section |= cut
    for section, key in added:
        wanted, value = resolve(small), section.pop(key)
        try:
            is_needed = resolve(small) != wanted
        except Exception:  # each config class refuses in its own way
            is_needed = True
        if is_needed:
            section[key] = value
    return small


def sections(config: Json) -> Iterator[Json]:
    """The config and every config within it."""
    return (section for section, _, _ in _sections(config, {}, is_text=True))


def text_section(config: Json) -> Json:
    inner = config.get("thinker_config") or config.get("text_config")
    return text_section(inner) if inner else config


def _sections(config: Json, full: Json, *, is_text: bool) -> Iterator[tuple[Json, Json, bool]]:
    # Older checkpoints keep the text model's settings at the top.
    is_flat = "text_config" not in config and "num_hidden_layers" in config
    yield config, full | (full.get("text_config") or {}) if is_flat else full, is_text
    vendors = ("llm_config", "language_config") if "auto_map" in config else ()
    for key, inner in config.items():
        if key.endswith("_config") and isinstance(inner, dict) and key != "per_layer_config":
            speaks = is_text and key in ("text_config", "thinker_config", *vendors)
            yield from _sections(inner, full.get(key) or {}, is_text=speaks)


def _layers(config: Json, is_text: bool) -> Json:
    """The first few layers, since engines count a pattern from 0, and one of each later kind."""
    counts = [key for key in DEPTHS if _is_size(config.get(key))]
    if not counts:
        return {}
    depth = config[counts[0]]
    lists = {key: value for key, value in config.items() if isinstance(value, list)}
    numbered = {
        key: lists.pop(key) for key in list(lists) if re.fullmatch(f"{MEMBERS}|{TAPS}", key)
    }
    each = {key: value for key, value in lists.items() if len(value) == depth > 3}
    first_shared = depth - (config.get("num_kv_shared_layers") or 0)
    first_sparse = config.get("first_k_dense_replace") or 0

    firsts: dict[str, int] = {}
    for layer in range(depth):
        kind = [layer >= first_shared, layer >= first_sparse, *(v[layer] for v in each.values())]
        for key, numbers in numbered.items():
            is_tap = re.fullmatch(TAPS, key) and len(numbers) <= LONGEST_PERIOD
            kind.append(layer in numbers and (layer + 1 if is_tap else True))
        firsts.setdefault(repr(kind), layer)
    # Deepstack feeds the first three text layers, and it takes a fourth to read the third.
    start = max(4 if is_text else 2, *(n + 1 for n in firsts.values() if n < LONGEST_PERIOD))
    kept = sorted({*range(min(start, depth)), *firsts.values()})

    cut: Json = dict.fromkeys(counts, len(kept))
    cut |= {key: [values[layer] for layer in kept] for key, values in each.items()}
    cut |= {key: [kept.index(n) for n in layers if n in kept] for key, layers in numbered.items()}
    if first_shared < depth:
        cut["num_kv_shared_layers"] = sum(layer >= first_shared for layer in kept)
    if first_sparse:
        cut["first_k_dense_replace"] = sum(layer < first_sparse for layer in kept)
    if isinstance(config.get("intermediate_size"), list):
        cut["intermediate_size"] = [192] * len(kept)
    return cut


def _widths(config: Json, is_text: bool) -> Json:
    cut: Json = {}
    for key, value in config.items():
        sizes = next((sizes for keys, sizes in SIZES.items() if re.fullmatch(keys, key)), None)
        if sizes and _is_size(value):
            cut[key] = min(value, sizes[not is_text]) if value < 16 else sizes[not is_text]
    heads, width = config.get("num_attention_heads"), config.get("hidden_size")
    if not (_is_size(heads) and _is_size(width)):
        return cut
    head_width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    cut["num_attention_heads"] = cut["hidden_size"] // (HEAD_WIDTH if is_text else HEAD_WIDTH // 2)
    if "qk_head_dim" in config:
        cut["qk_head_dim"] = cut["qk_nope_head_dim"] + cut.get("qk_rope_head_dim", 0)
    elif is_text and head_width * heads != width:
        cut["num_attention_heads"] *= 2  # or an engine that ignores head_dim would get away with it
    for key in cut:
        if key.endswith("key_value_heads"):
            shared = min(config[key], 2 if is_text else 1)
            cut[key] = cut["num_attention_heads"] if config[key] == heads else shared
    ratio = HEAD_WIDTH / head_width
    for key in ("query_pre_attn_scalar", "rotary_dim"):
        if config.get(key):
            cut[key] = round(config[key] * ratio)
    for key in ("rope_scaling", "rope_parameters"):
        rope = config.get(key) or {}
        for name in rope.keys() & {"mrope_section", "xdrope_section"}:
            parts = [round(part * ratio) for part in rope[name]]
            parts[0] += round(sum(rope[name]) * ratio) - sum(parts)
            cut[key] = cut.get(key, rope) | {name: parts}
    return cut


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0
