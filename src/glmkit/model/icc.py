"""The intraclass correlation: each group's share of the variance on the scale of the link.

The rows' own variance on that scale is as in Nakagawa, Johnson and Schielzeth (2017).
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import given_effects
from glmkit.solver.objective import eta_of
from glmkit.sources.base import Block
from glmkit.sources.partitioned import EncodedRows

_LATENT = {
    "logit": math.pi**2 / 3,
    "probit": 1.0,
    "cloglog": math.pi**2 / 6,
    "loglog": math.pi**2 / 6,
    "cauchit": math.nan,  # which has no variance
}


def with_icc(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    """Return the estimate with its intraclass correlations, to be found when they are read."""
    icc = Lazy(lambda: _shares(estimate, model_frame))
    # Rows on a cluster may be gone by then.
    return replace(estimate, icc=icc if model_frame.parts.in_memory else Lazy.of(icc.value))


@np.errstate(all="ignore")
def _shares(estimate: Estimate, model_frame: ModelFrame) -> Floats:
    """Return (groups, predictors of the mean), with NaN for a group that is only in a sub-model."""
    random, roles = estimate.random, estimate.predictors.roles
    assert random is not None
    layout, roots = random.layout, random.roots
    means = [k for k, role in enumerate(roles) if role.formula == "mean"]

    def moments(pair: EncodedRows) -> tuple[Floats]:
        (raw, rows), groups = pair, pair[0].groups
        assert groups is not None
        z = np.vstack([groups.values, np.ones(len(raw))])  # an intercept's row is -1
        return (z * rows.frequencies @ z.T,)

    (zz,) = model_frame.encoded.sum(moments)
    between, present = np.zeros((2, len(roots), len(means)))
    for g, (group, root) in enumerate(zip(layout.groups, roots, strict=True)):
        predictors, slopes = np.transpose(group.columns)
        products = root @ root.T * zz[np.ix_(slopes, slopes)] / zz[-1, -1]
        for j, k in enumerate(means):
            between[g, j] = (predictors == k) @ products @ (predictors == k)
            present[g, j] = k in predictors
    total = between.sum(axis=0) + _residual_variance(estimate, model_frame, means)
    return np.where(present, between / total, np.nan)


def _residual_variance(estimate: Estimate, model_frame: ModelFrame, means: list[int]) -> Floats:
    """Return the latent variance, or else the rows' average one where the mean is its average."""
    family, link = estimate.family, estimate.family.link
    if family.response in ("binary", "classes", "ordered") and link.name in _LATENT:
        return np.array(_LATENT[link.name])
    plain, rows = given_effects(estimate, model_frame)
    source = problem_of(plain, rows).at(plain.solution).loss.source
    b = estimate.predictors.raw_coefficients(estimate.solution.coefficients)
    phi, weighted = estimate.scale, estimate.weights.effect in ("dispersion", "exposure")
    (totals,) = source.sum(
        lambda block: (link.inverse(eta_of(family, block, b)[means]) @ block.rows.frequencies,)
    )
    typical = link(totals / estimate.nobs)[:, None]

    def variances(block: Block) -> tuple[Floats]:
        eta, ones = eta_of(family, block, b), np.ones(len(block))
        eta[means] = typical
        if family.response == "shares":
            information = family.derivatives(block.rows.y, eta, Curvature.EXPECTED)[1]
            return (1 / information[means, means] @ block.rows.frequencies,)
        # A family that mixes or truncates has a mean that is not the inverse link's.
        step = np.eye(len(eta), 1) * 1e-5 * (abs(typical) if family.has_edge else 1 + abs(typical))
        slope = (family.mean(eta + step) - family.mean(eta - step)) / (2 * step[0])
        variance = family.distribution(eta, phi * ones, ones).var() / slope**2
        if weighted and block.rows.prior_weight is not None:
            variance = variance / block.rows.prior_weight
        return (variance @ block.rows.frequencies,)

    variance: Floats = source.sum(variances)[0] / estimate.nobs
    return np.log1p(variance) if link.name == "log" else variance
