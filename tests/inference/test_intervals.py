"""Medians, classes and prediction intervals. `bench/intervals.py` has the long simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import MODELS, close, draw, every_family, model, refused, trials_of

import glmkit as gk
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator

SCALAR = [m for m in MODELS if not m.startswith(("quasi", "multinomial", "ordinal", "dirichlet"))]


@pytest.mark.parametrize(("rows", "level"), [(4, 0.999), (6, 0.95), (200, 0.8)])
def test_the_normal_linear_model_has_the_exact_t_interval(rows, level):
    fit = gk.glm("y ~ x", draw("gaussian", rows), weights="w")
    new = {"x": [0.0, 0.9, 40.0], "w": [1, 2, 3]}
    mean = fit.predict(new, interval="confidence", level=level)
    se = np.sqrt(mean["se"] ** 2 + fit.dispersion / np.array(new["w"]))
    exact = stats.t(rows - 2, mean["estimate"], se).interval(level)
    close(
        fit.predict(new, interval="prediction", level=level).T, [mean["estimate"], se, *exact], 1e-7
    )
    close(fit.predict(new, "median", "confidence", level), mean, 1e-7)


@pytest.mark.parametrize("family", SCALAR)
def test_a_prediction_interval_is_wider_than_the_law_and_nears_it(family):
    new, excess = draw(family, 30, seed=1), []
    for rows in (150, 5000):
        fit = model(family, draw(family, rows), "x + g")
        band, law = fit.predict(new, interval="prediction"), fit.distribution(new)
        band[["lower", "upper"]] *= trials_of(family)
        assert (band["lower"] <= law.ppf(0.025)).all()
        assert (band["upper"] >= law.ppf(0.975)).all()
        close(band["estimate"], fit.predict(new))
        excess.append((law.sf(law.ppf(0.975)) - law.sf(band["upper"])).mean())
    assert excess[1] < 0.001
    assert excess[1] < excess[0] or family in ("binomial", "beta_binomial", "ordered_beta")


def test_a_prediction_interval_allows_for_an_estimate_less_sure_than_the_noise():
    """One more count at 100 times the exposure seen; the truth is a conditional binomial."""
    fit = gk.glm("y ~ 1", {"y": [400], "t": [1]}, "poisson", offset="log(t)")
    band = fit.predict({"t": [100]}, interval="prediction").iloc[0]
    close(band[["lower", "upper"]], stats.nbinom(400.5, 1 / 101).interval(0.95), 0.003)


@every_family
def test_the_standard_error_of_a_mean_follows_from_the_covariance(family):
    """Against the spread of the means that coefficients drawn from their covariance give."""
    fit = model(family, draw(family, 3000), "x")
    band, estimate = fit.predict({"x": [0.5]}, interval="confidence"), fit._estimate
    rng, z = np.random.default_rng(0), estimate.predictors.encode(evaluator({"x": [0.5]}))[0]
    draws = estimate.solution.coefficients[:, None] + estimate.covariance.factor @ rng.normal(
        size=(estimate.covariance.factor.shape[1], 20_000)
    )
    with np.errstate(all="ignore"):
        means = fit.family.mean(
            np.array([z.dense()[:, 0] @ b for b in estimate.predictors.raw_coefficients(draws)])
        )
    close(np.ravel(band["se"]), np.ravel(means.std(axis=-1)), 0.03)
    close(np.ravel(band["upper"]), np.ravel(np.quantile(means, 0.975, axis=-1)), 0.005)


def evaluator(columns):
    return Evaluator(Columns.of(pd.DataFrame(columns), list(columns)))


def test_classes_come_back_as_their_labels():
    data = draw("binomial").assign(y=lambda d: d["y"].map({0: "no", 1: "yes"}))
    fit = gk.glm("y ~ x + g", data, "binomial")
    for threshold in (None, 0.35):
        want = np.where(fit.fitted > (threshold or 0.5), "yes", "no")
        assert list(fit.predict(what="class", threshold=threshold)) == list(want)
    assert fit.predict({"x": [None], "g": ["a"]}, "class").isna().all()
    softmax = gk.glm("g ~ x + z", data, "multinomial")
    assert list(softmax.predict(what="class")) == list(softmax.fitted.idxmax(axis=1))


@pytest.mark.parametrize(
    ("family", "options", "mention"),
    [
        ("poisson", {"what": "class"}, "not a class"),
        ("dirichlet", {"what": "class"}, "not a class"),
        ("binomial", {"threshold": 0.3}, 'what="class"'),
        ("binomial", {"what": "class", "threshold": 30}, "30"),
        ("binomial", {"what": "class", "interval": "confidence"}, "no confidence interval"),
        ("multinomial", {"what": "class", "threshold": 0.3}, "two classes"),
        ("multinomial", {"interval": "prediction"}, "no prediction interval"),
        ("multinomial", {"what": "median"}, "no order"),
        ("gamma", {"what": "link", "interval": "prediction"}, "no prediction interval"),
    ],
)
def test_a_request_that_has_no_meaning_is_refused(family, options, mention):
    with refused(mention):
        model(family, draw(family), "x").predict(**options)
