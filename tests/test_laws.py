"""Laws that hold for every family and link in the registry."""

import numpy as np
import pytest
from support import close, draw, every_family, every_pair, named_link, quietly, same_fit

import glmkit as gk
from glmkit.families.likelihood import Curvature
from glmkit.families.registry import resolve

FORMULA = "y ~ x + z + g"


def fit(data, family, link=None, formula=FORMULA, **options):
    return gk.glm(formula, data, family, named_link(link), **options)


@every_pair
def test_derivatives_match_finite_differences(family, link):
    model, y = resolve(family, named_link(link)), draw(family, 40)["y"].to_numpy(float)
    eta, h = model.link(np.linspace(0.1, 0.9, 40))[None], 1e-6
    score, weight = model.derivatives(y, eta, Curvature.OBSERVED)
    close(score[0], (model.loss(y, eta - h) - model.loss(y, eta + h)) / (2 * h), 1e-6, 1e-7)
    below, above = (model.derivatives(y, eta + d, Curvature.NONE)[0] for d in (-h, h))
    close(weight[0], (below - above) / (2 * h), 1e-6, 1e-7)


@every_pair
def test_expected_information_is_the_observed_one_at_the_mean(family, link):
    model, mu = resolve(family, named_link(link)), np.linspace(0.1, 0.9, 9)
    eta = model.link(mu)[None]
    close(model.link.inverse(eta[0]), mu, 1e-12)
    close(model.loss(mu, eta), 0 * mu, atol=1e-14)
    expected = model.derivatives(0 * mu + 1, eta, Curvature.EXPECTED)[1]
    close(model.derivatives(mu, eta, Curvature.OBSERVED)[1], expected)


@every_pair
def test_a_frequency_equals_repeated_rows(family, link):
    data = draw(family)
    repeated = data.loc[data.index.repeat(data["w"])]
    formula = "y ~ scale(x) + bs(z, df=4) + g"
    counted = quietly(formula, data, family, named_link(link), frequency="w", offset="o")
    same_fit(counted, quietly(formula, repeated, family, named_link(link), offset="o"))


@every_pair
def test_shuffling_changes_nothing(family, link):
    data = draw(family)
    one, other = (
        fit(d, family, link, weights="w") for d in (data, data.sample(frac=1, random_state=1))
    )
    same_fit(one, other, 1e-10)
    close(other.fitted.sort_index(), one.fitted, 1e-10)


@every_pair
@pytest.mark.parametrize("unit", [1e-200, 3e-9, 7e11, 1e200])
def test_the_units_of_a_predictor_change_nothing(family, link, unit):
    data = draw(family)
    one, other = fit(data, family, link), fit(data.assign(x=data["x"] * unit), family, link)
    ratio = np.where(one.coef.index == "x", unit, 1)
    close(other.coef * ratio, one.coef, 1e-8)
    close(other.se * ratio, one.se, 1e-8)
    close(other.deviance, one.deviance)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"])
@pytest.mark.parametrize("link", ["identity", "log", "inverse", "sqrt"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_units_of_the_response_change_nothing(family, link, unit):
    data = draw(family)
    one, other = fit(data, family, link), fit(data.assign(y=data["y"] * unit), family, link)
    close(other.fitted / unit, one.fitted)
    close(other.table()["statistic"][1:], one.table()["statistic"][1:], 1e-7)
    close(other.loglik + len(data) * np.log(unit), one.loglik)


@every_family
def test_zero_weights_and_missing_values_equal_absent_rows(family):
    data = draw(family)
    holed = data.assign(w=data["w"].mask(data.index < 9, 0), z=data["z"].mask(data.index > 389))
    formula = "y ~ poly(x, 2) + scale(z) + g"
    got = fit(holed, family, None, formula, weights="w")
    same_fit(got, fit(data[9:390], family, None, formula, weights="w"))
    assert got.dropped == 19
    assert list(got.fitted.index) == list(range(9, 390))


@every_pair
def test_the_fast_path_equals_the_plain_one(family, link, fast_path):
    data = draw(family, 4000)
    plain = fit(data, family, link, weights="w", offset="o")
    fast_path()
    same_fit(fit(data, family, link, weights="w", offset="o"), plain, 1e-7)
    same_fit(fit(data.sort_values("y"), family, link, weights="w", offset="o"), plain, 1e-7)


@every_family
def test_the_number_of_threads_changes_no_bit(family, fast_path, monkeypatch):
    fast_path()
    tables = []
    for threads in "125":
        monkeypatch.setenv("GLMKIT_THREADS", threads)
        tables.append(fit(draw(family, 4000), family).table())
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])
