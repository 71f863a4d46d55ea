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
    discrete: bool = False
    rates: bool = False  # whether a count may be given over its weight
    signed: bool = False  # whether, under the log link, only the means need be above `low`
    advice: str = "Correct or remove those rows."
    advice_if_above: str = ""
    advice_if_fractional: str = ""

    def contains(self, y: Floats) -> Mask:
        if self.closed:
            return (self.low <= y) & (y <= self.high)
        return (self.low < y) & (y < self.high)


_NEGATIVE = 'Correct those rows, or use family="gaussian" for a response that can be negative.'

NON_NEGATIVE = Support("numbers that are 0 or more", low=0, advice=_NEGATIVE)
POSITIVE = Support(
    "positive numbers",
    low=0,
    closed=False,
    advice=(
        'Use family="tweedie" or "hurdle_gamma" for amounts with zeros, or "gaussian" for '
        "negative ones."
    ),
)
COUNTS = Support(
    "counts (0, 1, 2, ...)",
    low=0,
    discrete=True,
    advice=_NEGATIVE,
    advice_if_fractional=(
        'For a rate, model the count with offset="log(exposure)"; for amounts use '
        'family="quasipoisson" or "tweedie".'
    ),
)
