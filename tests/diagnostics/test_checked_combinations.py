"""Checks, plots and the report where features combine."""

import numpy as np
import pytest
from support import close, draw, model, quietly, same_checks

import glmkit as gk
from glmkit.distributions.poisson import Poisson


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "multinomial", "zero_inflated_poisson", "beta"])
def test_an_absorbed_factor_is_checked_like_a_dense_one(family, fast_path, many_rows):
    data = draw(family, 700)
    many_rows()
    plain = model(family, data)
    checks, influence = plain.check(), plain.influence()
    fast_path()
    absorbed = model(family, data)
    assert absorbed._estimate.covariance.levels
    close(absorbed.influence(), influence, 1e-4, 1e-7)
    same_checks(absorbed.check(), checks, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x", "tweedie", {"dispersion": "~ x + offset(o)"}),
        ("y ~ x", "hurdle_negative_binomial", {"dispersion": "~ x", "zeros": "~ offset(o)"}),
        ("boxcox(exp(y)) ~ x + g", "gaussian", {"penalty": gk.ElasticNet(0.1, 0)}),
    ],
)
def test_right_models_pass_in_the_report(formula, family, options, tmp_path):
    quietly(formula, draw(family, 700), family, **options).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text()
    assert "No misfit was found" in page and "<img" in page


@pytest.mark.slow
@pytest.mark.parametrize("count", [1e15, 1e25])
@pytest.mark.parametrize("family", ["negative_binomial", "poisson", "tweedie"])
def test_a_huge_count_is_a_misfit_and_no_error(family, count):
    data = draw(family, 100).astype({"y": float})
    data.loc[3, "y"] = count
    assert quietly("y ~ x", data, family).check().p_value < 0.05


@pytest.mark.parametrize("mean", [1e11, 1e15, 1e22])
def test_huge_counts_are_drawn_with_the_right_variance(mean):
    counts = Poisson(np.full(20_000, np.log(mean)))
    z = (counts.sample(np.random.default_rng(0)) - counts.mean()) / mean**0.5
    close([z.mean(), z.std()], [0, 1], atol=0.03)
