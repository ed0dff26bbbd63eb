"""As `broken.py`, for the checks of `modes` and for those on scripted twins."""

from harness.checks.modes import drafts, life, routes, same_answer
from tests import broken
from tests.broken import altering, raise_, reading, reporting
from tests.toy import Toy, fail


def in_mode(mode, engine):
    return lambda setup: (engine if setup.options.get("way") == mode else Toy)(setup)


def scripted(engine):
    return lambda setup: (engine if setup.card.script else Toy)(setup)


def rewriting(change):
    """An engine whose stream is `change(text)`."""
    return scripted(reporting(lambda r, g: g.replace(chunks=[change(g.text)]) if r.stream else g))


def batching(change):
    """An engine that answers `change(member, batch)` in place of each member."""

    class Batching(Toy):
        def overlap(self, requests):
            return super().overlap([change(request, requests) for request in requests])

    return Batching


def padded(member, batch):
    longest = max(batch, key=lambda other: len(str(other.messages)))
    return member.replace(messages=longest.messages)


def like_first(*names):
    return batching(
        lambda one, batch: one.sampled(**{n: getattr(batch[0].sampling, n) for n in names})
    )


def stale(mode):
    return in_mode(mode, broken.spoiled_after(lambda *_: True))


WRONG = reading(lambda _, tokens: [*tokens, "wrong"])
CRASHING = altering(lambda *_: raise_(fail("crashed", "no kernel")))
LENIENT = altering(lambda _, request: request.replace(overrides={}))
DRAFTERS = ("draft", "dflash2", "mtp", "eagle3", "dspark")
CACHES = {
    name: name.removesuffix("-text")
    for name in (
        "prompt-cache",
        "prompt-cache-text",
        "prefix-cache",
        "prefix-cache-text",
        "vision-cache",
    )
}

BROKEN = broken.BROKEN | {
    **{
        f"modes/{name}": (in_mode(check.mode, WRONG), f"{check.what} changes the")
        for name, check in (same_answer.CHECKS | routes.CHECKS).items()
        if isinstance(check, same_answer.ModeCheck)
    },
    "modes/declared-dependencies": (in_mode("declared-dependencies", CRASHING), "no kernel"),
    "modes/kv-rotating": (in_mode("kv-rotating", WRONG), "A rotating KV cache changes the answer"),
    "modes/prefill": (broken.drifting(256), "Prefill in steps of 13 changes the answer"),
    **{
        f"modes/{route}-ending": (
            in_mode(route, reporting(lambda _, g: g.replace(finish_reason="stop"))),
            f"ends with 'stop' on the {route} route",
        )
        for route in ("messages", "responses")
    },
    **{
        f"modes/batch-{name}": (engine, "A batch changes the answer")
        for name, engine in {
            "text-lengths": batching(padded),
            "prompt-lengths": batching(padded),
            "image-sizes": batching(lambda one, batch: one.with_images(batch[0].images)),
            "text-and-images": batching(padded),
            "image-counts": batching(lambda one, _: one.with_images(one.images[:1] * 2)),
            "samplers": like_first("repetition_penalty"),
            "seeds": like_first("seed"),
            "early-end": like_first("max_tokens"),
            "cancelled": batching(
                lambda one, batch: one.replace(cancel_after=batch[1].cancel_after)
            ),
        }.items()
    },
    **{f"modes/{name}": (stale(cache), "(the next turn) said") for name, cache in CACHES.items()},
    **{
        f"modes/{name}-hits": (
            in_mode(cache, reporting(lambda _, g: g.replace(cached_tokens=0, cached_images=0))),
            "never hit",
        )
        for name, cache in CACHES.items()
    },
    **{
        f"modes/{name}": (in_mode(name, WRONG), f"{check.what} changes the answer")
        for name, check in (drafts.CHECKS | life.CHECKS).items()
        if isinstance(check, same_answer.ModeCheck)
    },
    **{
        f"modes/bad-{kind}-batch": (in_mode(f"bad-{kind}", batching(padded)), "of 3 at once")
        for kind in DRAFTERS
    },
    "modes/switching": (
        altering(lambda toy, r: r.replace(model=(toy.previous or r).model or r.model)),
        "Request 3 (its own model) said",
    ),
    **{
        f"modes/{mode}": (
            in_mode(mode, reporting(lambda _, g: g.replace(prompt_tokens=1))),
            "has prompt_tokens 1, not",
        )
        for mode in ("messages-count", "responses-count")
    },
    "modes/responses-stored": (
        in_mode("responses-stored", altering(lambda _, r: r.replace(messages=r.messages[-1:]))),
        "Leaving the history to the server changes the answer",
    ),
    "modes/small-cache": (stale("small-cache"), "Request 2 "),
    "modes/disk-cache": (in_mode("disk-cache", WRONG), "after a restart"),
    "modes/sound": (in_mode("sound", broken.seeing(lambda *_: "silence")), "ignores another sound"),
    "modes/video-and-image": (
        in_mode("video-and-image", broken.with_parts(lambda parts: parts[:4])),
        "ignores another image beside a video",
    ),
    "modes/good-draft-sampled": (
        in_mode("good-draft", broken.ignoring("top_p", 1)),
        "top_p=0.0002",
    ),
    **{
        f"modes/bad-{kind}-sampled": (
            in_mode(f"bad-{kind}", broken.ignoring("temperature", 0)),
            "ignores the temperature",
        )
        for kind in DRAFTERS
    },
    **{
        f"modes/{name}": (
            altering(lambda _, r: r.replace(overrides={"temperature": 0}) if r.overrides else r),
            words,
        )
        for name, words in (("defaults", "documented defaults"), ("generation-config", ".json"))
    },
    "modes/invalid-type": (LENIENT, "temperature='hot' is answered, and not refused"),
    "modes/invalid-range": (LENIENT, "top_p=-0.5 is answered, and not refused"),
    "modes/after-invalid": (broken.spoiled_after(lambda p, _: bool(p.overrides)), "after one with"),
    "modes/frames": (in_mode("frames", WRONG), "differ"),
    "modes/video": (in_mode("video", WRONG), "Reading a video file changes the answer"),
    "stream/script-text": (rewriting(lambda text: text[:-1]), 'nine" where the model said'),
    "stream/script-cut": (
        scripted(altering(lambda _, r: r.sampled(max_tokens=r.sampling.max_tokens + 1))),
        'at max_tokens=1 is "The fer"',
    ),
    "stream/script-finish-reason": (
        scripted(broken.streaming(finish_reason="length")),
        "max_tokens=8 has finish_reason 'length', not 'stop'",
    ),
    "stream/script-usage": (scripted(broken.streaming(completion_tokens=2)), "over the limit of 1"),
    "stream/script-token-ids": (scripted(broken.streaming(token_ids=[5])), "the token ids [5]"),
    "stream/script-stop": (broken.unstoppable(stream=True), 'stop="rry lea" is "The ferry leaves'),
    "stream/script-near-stop": (
        scripted(altering(lambda _, r: r.sampled(stop=[one[:5] for one in r.sampling.stop]))),
        'stop="ferry lost" is "The"',
    ),
    "stream/script-cut-characters": (
        rewriting(lambda text: text.replace("\ufffd", "?")),
        'max_tokens=2 is "caf?"',
    ),
    "stream/script-characters": (rewriting(lambda text: text.replace("🙂", "\ufffd")), "🙂"),
    "stream/script-byte-fallback": (rewriting(lambda text: text.replace("\n", "<0x0A>")), "<0x0A>"),
    "stream/script-broken-bytes": (rewriting(lambda text: text.partition("\ufffd")[0]), 'is "one"'),
    "stream/script-markup": (rewriting(lambda text: text.removesuffix("<")), "the model said"),
    "stream/script-leading-space": (rewriting(str.lstrip), 'is "if x'),
    "stream/script-trailing-space": (rewriting(str.rstrip), 'is "A row" where'),
    "stream/script-second-end": (rewriting(lambda text: f"{text}<|second_end|>"), "second_end"),
    "stream/script-reasoning": (rewriting(lambda text: text.replace("</think>", "")), "It is so"),
    "stream/script-open-reasoning": (rewriting(lambda text: text.partition("<")[0]), "Let me see"),
}
