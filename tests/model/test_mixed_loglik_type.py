"""A mixed fit's likelihood and criteria are plain floats, as those of any other fit are."""

import numpy as np
import pytest

import glmkit as gk


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_criteria_are_plain_floats(family):
    rng = np.random.default_rng(0)
    g = np.arange(60) % 10
    data = {"y": rng.poisson(np.exp(1 + rng.normal(size=10)[g])), "g": g}
    fit = gk.glm("y ~ 1 + (1 | g)", data, family)
    assert {type(fit.loglik), type(fit.aic), type(fit.bic)} == {float}
