"""A measured figure, and the target that it is held to."""

import math
from dataclasses import dataclass

OVER_FLOOR = 1.25  # the target, where the one that was wanted lies past a measured floor


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = 0
    most: float = math.inf

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most

    def row(self) -> str:
        bounds = [f"at least {self.least:g}"] * bool(self.least)
        bounds += [f"at most {self.most:g}"] * math.isfinite(self.most)
        target = " and ".join(bounds) + ", **missed**" * (not self.is_met)
        return f"| {self.name} | {self.value:.3g} | {target} |"
