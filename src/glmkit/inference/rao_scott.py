"""Rao and Scott's (1984) likelihood-ratio test for a survey.

The weighted likelihood ratio is a sum of chi-squares, each multiplied by a generalized design
effect. Those are estimated on the design's degrees of freedom, which makes it a sum of F's.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design import limits
from glmkit.inference import terms, wald
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.frame import ModelFrame

NAME = "Rao-Scott likelihood ratio"


def applies(estimate: Estimate) -> bool:
    """Tell whether this is a survey's fit whose smaller models have likelihoods that compare."""
    return bool(estimate.spec.survey) and not (estimate.random or estimate.shrunk)


def type_two(estimate: Estimate, model_frame: ModelFrame) -> pd.DataFrame:
    """Test each term after all the others, except the interactions that contain it."""
    predictors, ratio = estimate.predictors, terms.by_likelihood(estimate, model_frame)
    shown = predictors.plain_terms
    rows: list[tuple[float, float, float]] = []
    for term in shown:
        higher = frozenset(t for t in shown if term.is_within(t))
        chi_square, df = ratio(term, higher)
        masks = [~predictors.without(each) for each in (higher | {term}, higher)]
        if masks[0].sum() * len(masks[0]) > limits.COEFFICIENTS**2:
            rows.append((math.nan, df, math.nan))
            continue
        both, given = (terms.restrictions(estimate.solution, mask) for mask in masks)
        rows.append(test(estimate, chi_square, df, both, given))
    return pd.DataFrame(rows, [term.name for term in shown], wald.TEST_COLUMNS)


@np.errstate(all="ignore")
def test(
    estimate: Estimate,
    chi_square: float,
    df: float,
    restrictions: Floats,
    given: Floats | None = None,
) -> tuple[float, float, float]:
    """Return the `TEST_COLUMNS` for some restrictions, of which those `given` already hold.

    The statistic is the likelihood ratio over the sum of the design effects, and so is like an F.
    """
    if not df or estimate.exact or math.isnan(chi_square):
        return math.nan, df, math.nan
    effects = _design_effects(estimate, restrictions, given)
    if not len(effects):
        return math.nan, df, math.nan
    chi_square = max(chi_square, 0.0)
    return chi_square / effects.sum(), df, tail(chi_square, effects, estimate.df_tests)


def _design_effects(estimate: Estimate, restrictions: Floats, given: Floats | None) -> Floats:
    """Return the eigenvalues of the design's covariance in units of the model's, or none."""
    given = restrictions[:0] if given is None else given
    rows = np.vstack([given, restrictions])
    modelled, spread = (
        each.factor_of(rows) for each in (estimate.covariance, estimate.reported_covariance)
    )
    if wald.is_infinite(estimate, restrictions) or not np.isfinite(spread).all():
        return np.empty(0)
    # The combinations that the model's covariance makes independent of those given.
    count = len(given)
    slopes = linalg.lstsq(modelled[:count].T, modelled[count:].T)[0].T if count else rows[:, :0]
    modelled, spread = (x[count:] - slopes @ x[:count] for x in (modelled, spread))
    axes, sizes, _ = np.linalg.svd(modelled, full_matrices=False)
    kept = slice(len(restrictions) - count)
    ratios = linalg.svdvals((axes[:, kept] / sizes[kept]).T @ spread)
    return ratios[~Robust.is_rounding(ratios, np.ones(1))] ** 2


def tail(x: float, effects: Floats, df: float) -> float:
    """Return the chance that sum(effects * chi-square(1)) exceeds x * chi-square(df) / df.

    The difference's moment generating function is inverted along a line through the saddlepoint,
    which keeps the relative accuracy of a far tail.
    """
    from scipy import integrate, optimize  # slow to import

    if x <= 0:
        return 1.0
    a = np.append(effects, -x / df) / effects.max()
    halves = np.append(np.ones(len(effects)), df) / 2

    def log_integrand(s: complex) -> complex:
        return complex(-halves @ np.log(1 - 2 * a * s + 0j) - np.log(s + 0j))

    c = optimize.brentq(lambda s: halves @ (2 * a / (1 - 2 * a * s)) - 1 / s, 1e-300, 0.5 - 1e-16)
    width, peak = (halves @ (2 * a / (1 - 2 * a * c)) ** 2 + c**-2) ** -0.5, log_integrand(c)

    def along(u: float) -> float:
        return np.exp(log_integrand(c + 1j * width * math.sinh(u)) - peak).real * math.cosh(u)

    area = integrate.quad(along, 0, 40, points=(1, 2, 4, 8), limit=500, full_output=1)[0]
    return min(math.exp(peak.real) * width * area / math.pi, 1.0)
