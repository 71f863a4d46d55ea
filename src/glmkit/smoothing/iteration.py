"""The maximum of Laplace's approximation to REML, for any family (Wood, 2011).

Each round expands the loss about the penalized mode, and moves the variances to the best of that
working model. The working model has the true criterion's gradient, so they come to rest together.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import OuterParameter, Response, Total
from glmkit.sources.base import Source

NEAR = 0.25  # a step to the mode, with no units, that is short enough for an expansion to stand
_ROUNDS = 60
_THOROUGH = 2  # rounds in which the working model is searched from several starts
_DIFFERENCE = 1e-5  # in a family's constant, on the scale of its search


class Proposal(NamedTuple):
    variances: Floats
    gain: float  # in the criterion, and in the distance to the mode


class Expansion(Protocol):
    """The loss, expanded about a point near the mode for some variance parameters."""

    @property
    def variances(self) -> Floats: ...

    @property
    def total(self) -> Total:
        """The sums over the rows at that point."""
        ...

    @property
    def deviance(self) -> float:
        """The deviance at which the maximum-likelihood dispersion would be REML's."""
        ...

    def proposal(self, thorough: bool) -> Proposal:
        """Return the variance parameters that are best for the working model."""
        ...

    def determinant_change(self, family: Family) -> float:
        """Return how half the log determinant at the mode would change with a near-by family."""
        ...

    def rescaled(self, variances: Floats, ratio: float) -> Floats:
        """Return the parameters of variances that are `ratio` times as large."""
        ...

    def moved(self, family: Family, variances: Floats) -> Self: ...


E = TypeVar("E", bound=Expansion)


class Constant(NamedTuple):
    """A family's constant, such as theta, which REML estimates beside the variances."""

    parameter: OuterParameter[Family]
    rho: float
    information: float = np.nan

    def estimate(self, total: Total) -> Family:
        """Return the family as it is reported."""
        return self.parameter.estimate(self.rho, self.information, total)


def tolerance_for(source: Source) -> float:
    """Return the gain in the criterion that is not worth another round."""
    return float(np.clip(1e-11 * len(source), 1e-9, 1e-4))


def converge(
    expansion: E, family: Family, constant: Constant | None, tolerance: float, thorough: bool = True
) -> tuple[E, Floats, Constant | None]:
    """Return the last expansion, the variance parameters that it leads to, and the constant."""
    before: tuple[Floats, Floats] | None = None
    last_gain = np.inf
    for count in range(_ROUNDS):
        variances, gain = expansion.proposal(thorough and count < _THOROUGH)
        here = expansion.variances
        if constant:
            stepped = _stepped(expansion, constant)
            gain += abs(stepped.information) * (stepped.rho - constant.rho) ** 2
            if family.free_dispersion:  # which moves with the constant, and scales the variances
                ratio = _information(expansion, constant) / _information(expansion, stepped)
                variances = expansion.rescaled(variances, ratio)
            here, variances = np.append(here, constant.rho), np.append(variances, stepped.rho)
            constant = stepped
        # The gains shrink geometrically, which foretells the next.
        if (
            done := gain * (min(1, gain / last_gain) if count > 1 and last_gain < np.inf else 1)
            <= tolerance
        ):
            target = variances
        else:
            target = _accelerated(here, variances, before) if count > _THOROUGH else variances
        before, last_gain = (here, variances), gain
        if constant:
            search = constant.parameter.search
            constant = constant._replace(rho=float(np.clip(target[-1], search.low, search.high)))
            family, target = constant.parameter.at(constant.rho), target[:-1]
        if done:
            break
        expansion = expansion.moved(family, target)
    return expansion, target, constant


def dispersion_df(family: Family, deviance: float, unpenalized: int, total: Total) -> float | None:
    """Return what divides a penalized deviance to give REML's dispersion, unless that is fixed.

    A quasi family's is that of the extended quasi-likelihood, and so of a normal response.
    """
    if not family.free_dispersion:
        return None
    rows = total(lambda row: 1.0)
    df = max(rows - unpenalized, 0.5)
    if family.quasi or family.deviance_is_chi_square or not deviance > 0:
        return float(df)
    for _ in range(8):  # each unpenalized coefficient adds phi to the deviance
        before, whole = df, deviance * (1 + unpenalized / df)
        df = max(whole / family.ml_dispersion(whole, total) - unpenalized, 0.5)
        if abs(df - before) * unpenalized < 1e-6 * df**2:
            break
    return float(df)


def least_loss(family: Family, loss: float) -> float:
    """Return the loss below which a working model's dispersion is to fall no further.

    Far from its centre, the quadratic of a deviance can reach zero where the deviance does not.
    """
    return 0.0 if family.least_squares else loss / 4


def _stepped(expansion: Expansion, constant: Constant) -> Constant:
    """Return the constant after one step of Newton's method."""
    parameter, rho, _ = constant
    search = parameter.search
    score, information = parameter.derivatives(rho, expansion.deviance, expansion.total)
    score -= expansion.determinant_change(parameter.at(rho + _DIFFERENCE)) / _DIFFERENCE
    step = score / max(information, abs(score) / search.longest_step, 1e-300)
    return Constant(parameter, float(np.clip(rho + step, search.low, search.high)), information)


def _information(expansion: Expansion, constant: Constant) -> float:
    """Return the rows' total information on the first predictor, at a dispersion of 1."""
    family = constant.parameter.at(constant.rho)

    def of_row(row: Response) -> Floats:
        return row.weight * family.derivatives(row.y, row.eta, Curvature.EXPECTED)[1][0, 0]

    return float(expansion.total(of_row))


def _accelerated(here: Floats, there: Floats, before: tuple[Floats, Floats] | None) -> Floats:
    """Return Anderson's extrapolation, where the rounds creep or swing to and fro."""
    if before is None:
        return there
    step, last = there - here, before[1] - before[0]
    change = step - last
    if not (step @ step > last @ last / 25 and change.any()):
        return there
    weight = float(step @ change / (change @ change))
    # Steps that grow in one direction are on their way, and have no point to come to rest at.
    return there - max(weight, -4) * (there - before[1]) if weight < 1 else there
