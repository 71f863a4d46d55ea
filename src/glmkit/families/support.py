"""The values that a response may take, as data for validation and for its messages."""

from __future__ import annotations

import math
from dataclasses import dataclass

from glmkit.arrays import Floats, Mask


@dataclass(frozen=True)
class Support:
    description: str
    low: float = -math.inf
    high: float = math.inf
    closed: bool = True  # whether the ends themselves are allowed
    advice: str = ""  # for values beyond the ends
    advice_if_fractional: str | None = None  # set where values must be whole

    @property
    def discrete(self) -> bool:
        return self.advice_if_fractional is not None

    def contains(self, y: Floats) -> Mask:
        if self.closed:
            return (self.low <= y) & (y <= self.high)
        return (self.low < y) & (y < self.high)
