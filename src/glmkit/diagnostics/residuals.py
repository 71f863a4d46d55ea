"""Every kind of residual."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.diagnostics.fitted import Fitted, RecordedFitted
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.diagnostics.influence import Deletion
from glmkit.diagnostics.normal_scores import Interval
from glmkit.distributions.restricted import Truncated
from glmkit.errors import InputError, listed, unknown
from glmkit.families.base import Family
from glmkit.families.censored import Censored, Record
from glmkit.model import prediction
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.prediction import PredictOptions, on_fitted_rows, require_distribution, separated

FROM_DISTRIBUTION = ("quantile", "simulated")
FROM_LEVERAGE = ("standardized", "studentized")
_FROM_MEAN = ("deviance", "working", "standardized")
KINDS = (*FROM_DISTRIBUTION, "response", "pearson", *_FROM_MEAN, "anscombe", "studentized")
DRAWS = 250  # for each simulated residual


def require(estimate: Estimate, kind: str) -> None:
    family = estimate.family
    if not isinstance(kind, str) or kind not in KINDS:
        raise unknown("kind of residual", str(kind), KINDS)
    if kind not in kinds(family):
        cause = "states no distribution, and so " if family.quasi else ""
        cause = "with limits " if estimate.spec.censoring else cause
        raise InputError(
            f"The {family.name} family {cause}has no {kind} residuals. "
            f"Choose from {listed(kinds(family))}."
        )
    if kind in FROM_DISTRIBUTION:
        require_distribution(estimate, f"{kind} residuals")
    if kind in FROM_LEVERAGE:
        estimate.require_inference("residuals that rest on leverages")


@np.errstate(all="ignore")
def residuals(
    estimate: Estimate, part: Part, kind: str, rng: np.random.Generator, hat: MixedHat | None = None
) -> Floats:
    """Return residuals of shape (rows,), or (components, rows) if the response has several."""
    family, fitted = estimate.family, Fitted.of(estimate, part)
    if kind in FROM_DISTRIBUTION:
        fitted = replace(fitted, phi=np.full(len(fitted), estimate.distribution_dispersion))
        # Quantile residuals take a number for each row, and draws may take many.
        of = quantile if kind == "quantile" else simulated
        skipped = part.start if kind == "quantile" else part.start << 40
        parts = np.array([of(each, stream(rng, skipped)) for each in fitted.components()])
        return parts if family.response in ("classes", "shares") else parts[0]
    match kind:
        case "response" if estimate.transform and estimate.spec.censoring:
            values = _recorded_errors(estimate, part)
        case "response" if estimate.transform:
            linear = on_fitted_rows(estimate, part, PredictOptions(mean=True))
            return estimate.responses(part.rows) - prediction.mean(estimate, linear)
        case "response":
            values = fitted.error
        case "pearson":
            values = fitted.pearson
        case "deviance":
            values = deviance(fitted)
        case "working":
            return fitted.error / family.link.slope(fitted.eta[0], fitted.mean)
        case "anscombe":
            values = fitted.each(anscombe)
        case "standardized":
            values = deviance(fitted) / Deletion.of(estimate, part, hat, fitted).residual_scale()
        case _:
            values = Deletion.of(estimate, part, hat, fitted).studentized()
    if (perfect := separated(estimate, part)) is not None:
        values[perfect] = 0  # their limit
    return values


def _recorded_errors(estimate: Estimate, part: Part) -> Floats:
    """Return each response's mean given what was recorded, less its mean given only the limits."""
    record = Record(*estimate.responses(part.rows))
    linear = on_fitted_rows(estimate, part, PredictOptions(mean=True))
    latent = prediction.distribution(estimate, linear)
    given = np.where(
        record.censored, Truncated(latent, *record.interval(False)).mean(), record.lower
    )
    return given - Truncated(latent, record.floor, record.ceiling).mean()


def stream(rng: np.random.Generator, skipped: int) -> np.random.Generator:
    """Return the generator's next child, past the numbers that earlier rows take from it."""
    (child,) = rng.spawn(1)
    if skipped:
        cast(np.random.PCG64, child.bit_generator).advance(skipped)
    return child


def kinds(family: Family) -> list[str]:
    lacking = set(FROM_DISTRIBUTION if family.quasi else ())
    if isinstance(family, Censored):
        lacking |= set(_FROM_MEAN)
    if not family.variance_function:
        lacking |= {"anscombe", "studentized", *(_FROM_MEAN if family.mean_link else ())}
    return [kind for kind in KINDS if kind not in lacking]


def quantile(fitted: Fitted, rng: np.random.Generator) -> Floats:
    """Return Dunn and Smyth's (1996) randomized quantile residuals."""
    shares = rng.uniform(1e-12, 1, len(fitted))
    return fitted.each(_normal_scores, shares)


def _normal_scores(fitted: Fitted, shares: Floats) -> Floats:
    """Return the scores at these shares of the way across each value, or censored interval."""
    scores = Interval(fitted.distribution, fitted.counted).score(shares)
    if isinstance(fitted, RecordedFitted) and len(rows := np.flatnonzero(fitted.record.censored)):
        within = fitted.within_interval(rows, truncated=True)
        scores[rows] = within.latent_score(special.ndtri(shares[rows]))
    return scores


def simulated(fitted: Fitted, rng: np.random.Generator) -> Floats:
    """Return quantile residuals from each response's rank among draws of its distribution."""
    if isinstance(fitted, RecordedFitted):
        fitted = fitted.completed(rng.uniform(1e-12, 1, len(fitted)))
    dist, y, shares = fitted.distribution, fitted.counted, rng.uniform(1e-12, 1, len(fitted))
    below, tied = np.zeros(len(y)), np.ones(len(y))
    for _ in range(DRAWS):
        draw = dist.sample(rng)
        below, tied = below + (draw < y), tied + (draw == y)
    return special.ndtri((below + tied * shares) / (DRAWS + 1))


def deviance(fitted: Fitted) -> Floats:
    """Return deviance residuals. A modelled dispersion is divided out."""
    half = fitted.family.excess_loss(fitted.y, fitted.eta)
    return np.sign(fitted.error) * np.sqrt(2 * fitted.weight * np.abs(half))


def anscombe(fitted: Fitted) -> Floats:
    """Return the integral of V^(-1/3) from mu to y, over V(mu)^(1/6)."""
    from scipy.integrate import tanhsinh  # slow to import

    mu, y, variance = fitted.mean, fitted.y, fitted.family.variance_function
    assert variance is not None
    area = tanhsinh(lambda m: variance(m) ** (-1 / 3), mu, y, rtol=1e-10, maxlevel=6).integral
    return np.where(y == mu, 0.0, np.sqrt(fitted.weight) * area / variance(mu) ** (1 / 6))
