"""A fit's distribution is the one at which its log-likelihood is taken."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from support import close, draw, every_distribution, model, response, written

import glmkit as gk
from glmkit.families.tweedie import Tweedie

FREE = ["gaussian", "gamma", "inverse_gaussian", "tweedie"]


def log_densities(fit, data, family="gaussian"):
    y = response(family, data)
    y = y.div(y.sum(axis=1), axis=0) if family == "dirichlet" else y
    return fit.distribution(data).logpdf(y)


@every_distribution
def test_the_log_densities_add_up_to_the_log_likelihood(family, tmp_path):
    data = draw(family, 200)
    fit = model(family, data, frequency="w")
    fit.save(tmp_path / "m.json")
    for each in fit, gk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit)):
        close(log_densities(each, data, family) @ data["w"], fit.loglik, 1e-9)


@pytest.mark.parametrize("family", FREE)
def test_they_do_so_with_weights_penalties_and_scans(family, tmp_path):
    data = draw(family, 200)
    chosen = gk.family("tweedie", power=1.15) if family == "tweedie" else family
    for rows, penalty in (data, None), (data, gk.ElasticNet(0.01)), (written(data, tmp_path), None):
        fit = gk.glm("y ~ x + g", rows, chosen, weights="w", penalty=penalty)
        close(log_densities(fit, data).sum(), fit.loglik, 1e-9)


@pytest.mark.parametrize("left", ["log(y)", "boxcox(y)", "sqrt(y)"])
def test_they_do_so_for_a_transformed_response(left):
    data = draw("gamma", 200)
    fit = gk.glm(f"{left} ~ x", data, weights="w")
    close(log_densities(fit, data).sum(), fit.loglik, 1e-9)


def test_the_gamma_shape_is_scipys_maximum_and_errors_stay_pearsons():
    y = np.random.default_rng(0).lognormal(0, 1.5, 300)
    fit, (shape, _, _) = gk.glm("y ~ 1", {"y": y}, "gamma"), stats.gamma.fit(y, floc=0)
    close(fit.distribution().var()[0], y.mean() ** 2 / shape, 1e-7)
    close(fit.se**2, y.var(ddof=1) / y.mean() ** 2 / len(y), 1e-7)


def test_a_tweedie_fit_expects_about_the_zeros_that_it_saw():
    rng = np.random.default_rng(0)
    y = rng.poisson(0.2, 4000) * rng.lognormal(7, 1.5, 4000)
    fit = gk.glm("y ~ 1", {"y": y}, gk.family("tweedie", power=1.6))
    close(1 - fit.distribution().pdf(0).mean(), np.mean(y > 0), 0.15)
    best = optimize.minimize_scalar(
        lambda t: -fit.family.distribution(np.log([[y.mean()]]), np.exp([t]), 1).logpdf(y).sum(),
        (4, 5),
    )
    close(fit.distribution().var()[0], np.exp(best.x) * y.mean() ** 1.6, 1e-5)


@pytest.mark.parametrize("family", FREE)
def test_an_update_has_nearly_the_dispersion_of_a_fit_to_all_the_rows(family):
    data, chosen = (
        draw(family, 900),
        gk.family("tweedie", power=1.3) if family == "tweedie" else family,
    )
    fit = gk.glm("y ~ x", data[:300], chosen, weights="w").update(data[300:301]).update(data[301:])
    whole = gk.glm("y ~ x", data, chosen, weights="w")
    tolerance = 1e-9 if family == "gaussian" else 0.02
    close(fit.distribution(data).var(), whole.distribution().var(), tolerance)


def test_a_plain_fit_and_its_means_do_not_look_for_the_dispersion(monkeypatch):
    monkeypatch.setattr(Tweedie, "loglik", lambda *_: pytest.fail("It was looked for."))
    data = draw("tweedie", 100)
    fit = gk.glm("y ~ x", data, gk.family("tweedie", power=1.5))
    assert fit.predict(data, interval="confidence").notna().all(axis=None)
