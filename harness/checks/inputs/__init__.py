"""Every field, flag and config value that the engine declares is accepted or cleanly refused."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.checks.inputs import bodies, conversations, settings
from harness.checks.scenario import Planned, Scenario, Subject, if_offered


def plan(subject: Subject) -> Iterator[Planned]:
    if subject.card.twin:  # it reads nothing, and the time goes with the image tokens
        subject = replace(subject, image_scale=0.5)
    for name, find in (
        *bodies.plan(subject),
        *conversations.plan(subject),
        *settings.plan(subject),
    ):
        yield name, partial(if_offered, find, subject)


SCENARIO = Scenario("inputs", plan, about_images=("image-*",))
