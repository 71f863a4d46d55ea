"""Likelihoods with several peaks, against many climbs by SciPy; and the passes for theta."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from support import quietly

import glmkit as gk
from glmkit.sources.partitioned import PartitionedSource


def least(loss, starts):
    with np.errstate(all="ignore"):
        return np.nanmin([optimize.minimize(loss, start).fun for start in starts])


def inverse_gaussian(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=15)
    return x, rng.wald(np.exp(0.5 + 0.8 * x), 0.3)


def zero_inflated(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=40)
    return x, rng.poisson(np.exp(0.7 + 0.6 * x)) * (rng.random(40) > 0.15)


@pytest.mark.parametrize("seed", [17, 20, 27])
def test_inverse_gaussian_reaches_its_highest_peak(seed):
    x, y = inverse_gaussian(seed)
    starts = np.random.default_rng(0).normal(0, 2, (20, 2))
    best = least(lambda b: ((y * np.exp(-b[0] - b[1] * x) - 1) ** 2 / y).sum(), starts)
    assert gk.glm("y ~ x", {"x": x, "y": y}, "inverse_gaussian").deviance < best + 1e-6


@pytest.mark.parametrize("seed", [8, 9, 76])
def test_zero_inflation_reaches_its_highest_peak(seed):
    x, y = zero_inflated(seed)

    def loss(b):
        eta, logit = b[0] + b[1] * x, b[2] + b[3] * x
        count = y * eta - np.exp(eta) - special.gammaln(y + 1)
        return -(np.where(y, count, np.logaddexp(logit, count)) - np.logaddexp(0, logit)).sum()

    starts = np.random.default_rng(0).normal([0.7, 0.5, -3, 0], [0, 0, 2, 3], (12, 4))
    fit = quietly("y ~ x", {"x": x, "y": y}, "zero_inflated_poisson", zeros="~ x")
    assert -fit.loglik < least(loss, starts) + 1e-6


def test_an_estimated_theta_takes_few_passes(tmp_path, monkeypatch):
    rng, passes, total = np.random.default_rng(0), [], PartitionedSource.sum
    data = pd.DataFrame(rng.normal(size=(200_000, 12))).add_prefix("x")
    data["y"] = rng.negative_binomial(2, 2 / (2 + np.exp(0.5 + 0.3 * data["x0"])))
    data.to_parquet(tmp_path / "counts.parquet")
    monkeypatch.setattr(PartitionedSource, "sum", lambda *args: passes.append(1) or total(*args))
    fit = gk.glm("y ~ .", gk.scan(tmp_path / "counts.parquet"), "negative_binomial")
    assert abs(fit.family.theta - 2) < 4 * fit.family.theta_se
    assert 5 < len(passes) <= 32  # and reading the file takes eight more
