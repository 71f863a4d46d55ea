"""How a family asks for sums over the rows of a fit, and describes a constant to be estimated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from glmkit.arrays import Floats

Fitted = TypeVar("Fitted", covariant=True)


@dataclass(frozen=True, eq=False)
class Response:
    """Some rows of a fit."""

    y: Floats
    weight: Floats | float  # the prior weight
    trials: Floats | float
    predictors: Callable[[], Floats]
    frequency: Floats | None = None

    @property
    def eta(self) -> Floats:
        """The linear predictors, (K, rows), found only on request since that reads all of X."""
        return self.predictors()


@dataclass(frozen=True, eq=False)
class Summed:
    """Values that a function has itself summed over some rows, counting their frequencies."""

    values: tuple[Any, ...]

    def __add__(self, other: Summed) -> Summed:
        return Summed(tuple(a + b for a, b in zip(self.values, other.values, strict=True)))


# Sums a function of each row over the data, counting frequencies. It may give several values.
Total: TypeAlias = Callable[[Callable[[Response], Floats | float | Summed]], Any]
# The weighted mean over the rows of a function of y and of the pilot fit's mean.
Average: TypeAlias = Callable[[Callable[[Floats, Floats], Floats]], Floats]


class Search(NamedTuple):
    """Where the outer loop looks for a parameter rho."""

    grid: Floats  # ascending points to scan for peaks; a single one is just the start
    low: float
    high: float
    longest_step: float
    accuracy: float


class OuterParameter(Protocol[Fitted]):
    """A constant that is estimated between fits of the coefficients, on a scale rho of its own."""

    @property
    def search(self) -> Search: ...

    def at(self, rho: float) -> Fitted:
        """Return the family with this value of the constant."""
        ...

    def derivatives(self, rho: float, deviance: float, total: Total) -> tuple[float, float]:
        """Return the score and the information in rho, at the coefficients fitted there.

        The deviance is NaN if the fit has not summed it.
        """
        ...

    def estimate(self, rho: float, information: float, total: Total) -> Fitted:
        """Return the family as it is reported, given the peak of the profile likelihood."""
        ...
