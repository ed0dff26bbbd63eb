"""Another way of using the engine gives what the plain way gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.checks.modes import batches, caches, drafts, fields, life, routes, same_answer, video
from harness.checks.scenario import Planned, Scenario, Subject, if_offered


def plan(subject: Subject) -> Iterator[Planned]:
    if subject.card.twin:  # it reads nothing, and the time goes with the image tokens
        subject = replace(subject, image_scale=0.5)
    for group in (same_answer, routes, batches, caches, drafts, fields, video, life):
        for name, find in group.CHECKS.items():
            yield name, partial(if_offered, partial(find, subject), subject)


_ABOUT_IMAGES = (
    *("*image*", "vision-*", "frames*", "video*", "sound", "batch-prompt-lengths"),
    *("prompt-cache", "prompt-cache-hits", "prefix-cache", "prefix-cache-hits"),  # see *-text
)
SCENARIO = Scenario("modes", plan, about_images=_ABOUT_IMAGES)
