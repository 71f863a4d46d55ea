"""A change to a model that has been tried, and that helps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Remedy:
    """A change that was fitted and found to help. Printing it gives its `text`.

    Attributes:
        text: The Python that makes the change to a fit named `fit`.
        change: The same in a few words.
        reason: The fault that it mends.
        gain: The fall in AIC, on the rows that it was tried on. Robust errors gain nothing.
    """

    text: str
    change: str
    reason: str
    gain: float
    _fit: Callable[[], Any]
    _consequences: Callable[[], str]

    def apply(self) -> Any:
        """Return the fit with this change, on all the rows."""
        return self._fit()

    @cached_property
    def consequences(self) -> str:
        """How far the change moves the coefficients, their standard errors and the predictions."""
        return self._consequences()

    def __repr__(self) -> str:
        return self.text
