"""The short cuts that make fits quick give what the long way gives."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from support import close, draw, model, quietly, same_fit

import glmkit as gk
from glmkit.distributions.tweedie import Tweedie
from glmkit.families.quadrature import Quadrature
from glmkit.penalties import least_squares
from glmkit.solver import warm_start


def wide(rows, columns, seed=0):
    """Return correlated columns, a response that follows a few of them, and the formula."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + np.arange(columns) % 3
    data = pd.DataFrame(x).add_prefix("x")
    y = x[:, :6] @ [1, -1, 0.5, -0.5, 0.2, -0.2] + rng.normal(size=rows)
    return data.assign(y=y), "y ~ " + " + ".join(data)


def test_a_quadrature_has_the_sum_of_its_points():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=5000), rng.exponential(size=5000)
    first, second = (Quadrature.of(points[k::2], weights[k::2], 0.25) for k in range(2))
    rule = first + second
    assert len(rule.points) < 300
    close(rule.weights @ special.expit(rule.points), weights @ special.expit(points), 1e-12)


def test_the_tweedie_likelihood_of_many_rows_is_the_sum_of_their_densities():
    data = draw("tweedie", 20_000)
    fit = gk.glm("y ~ x + g", data, "tweedie", weights="w")
    y, w = data["y"].to_numpy(), data["w"].to_numpy()

    def loglik(power):
        given = gk.glm("y ~ x + g", data, gk.family("tweedie", power=power), weights="w")
        return given.loglik, given

    (below, _), (here, given), (above, _) = map(
        loglik, fit.family.power + np.array([-1, 0, 1]) / 1e3
    )
    assert abs(above - below) < 1e-2 * (2 * here - above - below)
    close(fit.coef, given.coef, 1e-7)
    mu, power = fit.predict(data).to_numpy(), fit.family.power
    best = optimize.minimize_scalar(
        lambda t: -Tweedie(mu, np.exp(t) / w, power).logpdf(y).sum(), (-0.1, 0.1), tol=1e-7
    )
    close(fit.loglik, -best.fun, 1e-11)


@pytest.mark.parametrize(
    "family",
    ["gaussian", "binomial", "gamma", "negative_binomial", "zero_inflated_poisson", "multinomial"],
)
@pytest.mark.parametrize("odd_level", [False, True])
def test_a_start_from_a_sample_changes_nothing(family, odd_level, monkeypatch):
    data = draw(family, 2000).assign(odd=lambda d: d.index.isin([70, 700, 1700]))
    data.loc[data["odd"], "y"] = data["y"].min()

    def fit():
        return quietly(f"y ~ x + z + g{' + odd' * odd_level}", data, family, frequency="w")

    want = fit()
    monkeypatch.setattr(warm_start, "_FEW_ROWS", 128)
    monkeypatch.setattr(warm_start, "MANY_ROWS", 1000)
    monkeypatch.setattr("glmkit.solver.outer._ROUGH_ROWS", 256)
    same_fit(fit(), want, 1e-6)


@pytest.mark.parametrize("strength", [0.3, 3])
def test_a_wide_logistic_fit_solves_its_equations(strength, kernels):
    kernels("always")
    data, formula = wide(11_000, 200)
    data["y"] = strength * data["y"] > np.random.default_rng(1).logistic(size=len(data))
    fit = gk.glm(formula, data, "binomial")
    x = np.column_stack([np.ones(len(data)), data.drop(columns="y")])
    p = special.expit(x @ fit.coef)
    cov = np.linalg.inv(x.T * (p * (1 - p)) @ x)
    close(cov @ (x.T @ (data["y"] - p)), np.zeros(201), atol=1e-9)
    close(fit.se, np.sqrt(cov.diagonal()), 1e-7)


@pytest.mark.parametrize(
    ("extra", "net"),
    [
        ("", {}),
        (" + g + rare", {"standardize": False}),
        (" + I(x0 + x1) + I(2 * x2)", {}),
        (" + g", {"l1_ratio": 0.5}),
        (" + g", {"terms": ["x0", "x1", "x7", "g"]}),
    ],
)
def test_cross_validation_from_sums_equals_that_from_rows(extra, net, monkeypatch, short_path):
    data, formula = wide(90, 25)
    data = data.assign(g=[*"abc"] * 30, rare=data.index == 4, w=1 + data.index % 4)

    def fit():
        return gk.glm(formula + extra, data, weights="w", penalty=gk.ElasticNet("cv", **net))

    found = fit()
    monkeypatch.setattr("glmkit.model.elastic_net._is_quadratic", lambda loss: False)
    want = fit()
    close(found.penalty.cv.index, want.penalty.cv.index)
    close(found.penalty.cv[["deviance", "se"]], want.penalty.cv[["deviance", "se"]], 1e-6)
    close(found.predict(data), want.predict(data), 1e-7, 1e-8)


def test_the_knots_lead_along_the_whole_path_as_columns_enter_and_leave():
    rng = np.random.default_rng(0)
    x = (
        rng.normal(size=(60, 40))
        @ np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(*[range(40)] * 2))).T
    )
    gram, score, lasso = x.T @ x, x.T @ rng.normal(size=60), np.append(0, rng.uniform(1, 2, 39))
    alphas = np.geomspace(30, 1e-3, 200)
    b = least_squares._lasso_path(gram, score, lasso, alphas)
    slope, bound = score - b @ gram, np.outer(alphas, lasso)
    assert len(b) == 200 and ((b[:-1] != 0) & (b[1:] == 0)).any()
    close(slope[b != 0], (bound * np.sign(b))[b != 0], 1e-7, 1e-10)
    assert (np.abs(slope) <= bound + 1e-9).all()


@pytest.mark.parametrize("terms", ["x + z + g", "x + many"])
@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_numbered_clusters_equal_sorted_ones(family, terms, monkeypatch, many_levels):
    data = draw(family, 1500).assign(day=lambda d: d.index * 7 % 45, many=lambda d: d.index % 40)
    many_levels()
    fit = model(family, data.astype({"many": str}), terms)
    monkeypatch.setattr("glmkit.execution.groups.VALUES", 100)  # so that they come in ranges

    def errors():
        return [fit.robust(cluster="day").se, fit.robust(time="day", lags=3).se]

    found = errors()
    monkeypatch.setattr("glmkit.execution.groups._LARGE", np.inf)
    close(found, errors())


@pytest.mark.parametrize("rows", [1500, 6000])
@pytest.mark.parametrize(
    ("family", "terms"),
    [("gaussian", "I(z + 50) + a + b"), ("gamma", "0 + a + x + b"), ("ordinal", "b + a + z")],
)
def test_errors_of_two_large_factors_are_those_of_their_covariance(
    family, terms, rows, monkeypatch
):
    monkeypatch.setattr("glmkit.design.design.ABSORBED_LEVELS", 20)
    monkeypatch.setattr("glmkit.design.design.CROSSED_WORK", 0)
    monkeypatch.setattr("glmkit.linalg.crossed_inverse._SPARSE", float(rows < 2000))
    rng = np.random.default_rng(0)
    a, b = (pd.Categorical(rng.integers(count, size=rows)) for count in (60, 35))
    fit = model(family, draw(family, rows).assign(a=a, b=b), terms)
    assert fit._estimate.covariance.deferred.diagonal() is not None
    close(fit.se, np.sqrt(np.diag(fit.cov)), 1e-7)


def test_a_loosely_fitted_mixture_is_not_left_to_a_sample(monkeypatch):
    rng, tried = np.random.default_rng(17), []
    x = rng.normal(size=2500)
    data = {"x": x, "y": rng.poisson(np.exp(x / 2))}

    def loglik():
        return quietly("y ~ x", data, "zero_inflated_poisson", zeros="~ x").loglik

    found = loglik()
    monkeypatch.setattr(warm_start, "sample_of", tried.append)
    close(found, loglik())
    assert tried
