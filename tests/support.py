"""Seeded data for every family and link, and ways to compare fits."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.families.registry import FAMILIES

PAIRS = [(name, link) for name, kind in FAMILIES.items() for link in kind.links]
every_pair = pytest.mark.parametrize(("family", "link"), PAIRS)
every_family = pytest.mark.parametrize("family", FAMILIES)

DRAWS = {
    "gaussian": lambda rng, mu: rng.normal(mu, 0.05),
    "binomial": lambda rng, mu: rng.binomial(1, mu),
    "quasibinomial": lambda rng, mu: rng.beta(5 * mu, 5 * (1 - mu)),
    "poisson": lambda rng, mu: rng.poisson(10 * mu),
    "quasipoisson": lambda rng, mu: 1.5 * rng.poisson(10 * mu),
    "gamma": lambda rng, mu: rng.gamma(4, mu / 4),
    "exponential": lambda rng, mu: rng.exponential(mu),
    "inverse_gaussian": lambda rng, mu: rng.wald(mu, 5),
}
SCALARS = ("nobs", "df_resid", "deviance", "null_deviance", "dispersion", "loglik", "aic", "bic")


def named_link(name):
    return gk.link("power", exponent=0.3) if name == "power" else name


def draw(family, rows=400, seed=0):
    """Means stay near 0.4, where every link is far from its edges."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(-1, 1, rows),
            "z": rng.uniform(2, 5, rows),
            "g": rng.choice(list("abcd"), rows),
            "w": rng.integers(1, 4, rows),
            "o": rng.uniform(0, 0.02, rows),
        }
    )
    mean = 0.4 + 0.08 * data["x"] + 0.04 * (data["g"] == "b")
    return data.assign(y=DRAWS[family](rng, mean.to_numpy()))


def close(got, want, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(want, float), rtol, atol)


def same_fit(one, other, rtol=1e-8):
    assert list(one.coef.index) == list(other.coef.index)
    close(one.coef, other.coef, rtol, atol=rtol * np.nan_to_num(other.se, posinf=0).min())
    close(one.se, other.se, rtol)
    close([getattr(one, key) for key in SCALARS], [getattr(other, key) for key in SCALARS], rtol)


@contextmanager
def refused(*mentions):
    with pytest.raises(gk.InputError) as caught:
        yield
    for word in mentions:
        assert word in str(caught.value)


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return gk.glm(*args, **kwargs)
