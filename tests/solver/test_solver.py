"""Starts, boundaries, rank and conditioning, against closed forms and exact arithmetic."""

from concurrent.futures import ThreadPoolExecutor

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from support import close, draw, quietly, refused, same_fit
from threadpoolctl import threadpool_info, threadpool_limits

import glmkit as gk


def test_identity_poisson_on_the_boundary():
    data = pd.DataFrame({"x": [0, 0, 1, 2, 3, 4, 5], "y": [0, 0, 0, 1, 4, 6, 9]})
    with pytest.warns(gk.BoundaryWarning, match="2 rows"):
        fit = gk.glm("y ~ x", data, "poisson", "identity")
    close(fit.coef, [0, 20 / 15], atol=1e-8)
    assert fit.on_boundary
    assert not fit.separated
    assert fit.se.isna().all()
    assert "boundary" in str(fit)


@pytest.mark.parametrize("seed", range(25))
def test_log_binomial_agrees_with_a_constrained_optimiser(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(60), rng.uniform(0, 1, (60, 2))])
    y = rng.random(60) < np.exp(x @ [-1.5, 0.9, 0.6])
    best = optimize.minimize(
        lambda b: -(x[y] @ b).sum() - np.log(-np.expm1(np.minimum(x[~y] @ b, -1e-12))).sum(),
        [-1, 0, 0],
        constraints=optimize.LinearConstraint(x, ub=0),
        options={"ftol": 1e-14},
    )
    fit = quietly("y ~ a + b", {"y": y, "a": x[:, 1], "b": x[:, 2]}, "binomial", "log")
    close(fit.coef, best.x, atol=1e-5)
    close(fit.loglik, -best.fun, 1e-8)
    assert fit.on_boundary == ((x @ best.x).max() > -1e-7)


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_a_level_of_zeros_under_a_link_that_reaches_zero(link):
    fit = quietly("y ~ g", {"g": list("aaabbb"), "y": [3, 4, 5, 0, 0, 0]}, "poisson", link)
    assert fit.on_boundary
    close(fit.fitted, [4, 4, 4, 0, 0, 0], atol=1e-8)


def test_no_possible_coefficients_is_refused():
    with refused("identity link", "intercept"):
        gk.glm("y ~ 0 + x", {"x": [-1, 1, 2], "y": [1, 2, 3]}, "poisson", "identity")


def test_a_start_is_found_with_no_intercept():
    data = {"a": [1, 1, 50, 60], "b": [-0.9, 1, 1, -50], "y": [0.1, 1.9, 51, 10]}
    close(gk.glm("y ~ 0 + a + b", data, "gamma", "identity").coef, [1, 1], 0.05)


def test_a_mean_that_the_link_cannot_give_raises_rather_than_returns_numbers():
    data = {"g": list("aaabbb"), "y": [3, 4, 5, 0.1, -0.5, -0.2]}
    with pytest.raises(gk.ConvergenceError, match=r"g\[T.b\]"):
        gk.glm("y ~ g", data, link="log")


def test_the_higher_of_two_peaks_is_found():
    x = np.array([-3, -2, -1, -0.5, 0.5, 1, 2, 3, 4])
    close(gk.glm("y ~ x", {"x": x, "y": 1 / (0.1 + x)}, link="inverse").coef, [0.1, 1])


@pytest.mark.parametrize("family", ["poisson", "gamma", "gaussian", "inverse_gaussian"])
def test_group_means_that_differ_by_many_orders(family):
    y = np.array([1, 2, 3, 1e9, 2e9, 6e9])
    fit = gk.glm("y ~ g", {"g": list("aaabbb"), "y": y}, family, "log")
    close(fit.coef, np.log([2, 1.5e9]), 1e-7)
    information = 3 * np.array([2, 3e9]) ** {"gaussian": 2, "poisson": 1, "gamma": 0}.get(
        family, -1
    )
    close(fit.se**2 / fit.dispersion, np.cumsum(1 / information), 1e-6)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("low", "degree"), [(1990, 3), (3, 9)])
def test_raw_polynomials_against_exact_arithmetic(low, degree, compiled, fast_path):
    if compiled:
        fast_path()
    x = low + np.arange(30.0)
    y = np.random.default_rng(0).normal(size=30)
    with mp.workdps(80):
        matrix = mp.matrix([[mp.mpf(v) ** k for k in range(degree + 1)] for v in x])
        inverse = (matrix.T * matrix) ** -1
        coef = list(inverse * matrix.T * mp.matrix(y))
        variance = [inverse[k, k] for k in range(degree + 1)]
    fit = gk.glm(f"y ~ poly(x, {degree}, raw=True)", {"x": x, "y": y})
    close(fit.coef, coef, 1e-7)
    close(fit.se**2 / fit.dispersion, variance, 1e-7)
    close(
        fit.predict(interval="confidence"),
        gk.glm(f"y ~ poly(x, {degree})", {"x": x, "y": y}).predict(interval="confidence"),
        1e-6,
    )


def test_a_response_that_varies_in_its_ninth_digit(fast_path):
    fast_path()
    data = draw("gaussian", 4000).assign(y=lambda d: (d["y"] * 1024).round() / 1024)
    near, far = gk.glm("y ~ x + g", data), gk.glm("y ~ x + g", data.assign(y=data["y"] + 2**26))
    close(far.coef[1:], near.coef[1:], atol=1e-8)
    close(far.se, near.se, 1e-6)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("x + I(0 * x) + I(0 * x + 0.1) + z", ["I(0 * x)", "I(0 * x + 0.1)"]),
        ("I(x + z) + x + z", ["z"]),
        ("I(1.7e9 + x) + I(1.7e9 + x + z) + z", ["z"]),
        ("I(x + 0.3 - x) + z", ["I(x + 0.3 - x)"]),
        ("g + I(g == 'a') + x", ["I(g == 'a')"]),
        ("C(g in ['a', 'b']) + g", ["g[T.d]"]),
    ],
)
def test_the_later_of_dependent_columns_is_aliased(terms, aliased, compiled, fast_path):
    if compiled:
        fast_path()
    fit = gk.glm(f"y ~ {terms}", data := draw("poisson", 2000), "poisson")
    assert list(fit.coef.index[fit.coef.isna()]) == aliased
    assert fit.df_resid == 2000 - len(fit.coef) + len(aliased)
    assert fit.cov[aliased].isna().all(axis=None)
    close(fit.predict(data), fit.fitted)


@pytest.mark.parametrize("order", ["y", "g", "x"])
def test_a_sample_that_misses_levels_and_events_does_no_harm(order, fast_path):
    data = draw("binomial", 12_000).sort_values(order, ignore_index=True)
    data.loc[[5000, 5001, 5002], ["g", "y"]] = [["rare", 0], ["rare", 1], ["rare", 1]]
    plain = gk.glm("y ~ x + g + z + I((z + 200)**2)", data, "binomial")
    fast_path()
    same_fit(gk.glm("y ~ x + g + z + I((z + 200)**2)", data, "binomial"), plain, 1e-7)


def test_large_data_against_a_closed_form():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(rng.integers(0, 40, 200_000))})
    data["y"] = rng.poisson(1 + data["g"].cat.codes / 10)
    totals = data.groupby("g")["y"].agg(["sum", "mean"])
    fit = gk.glm("y ~ 0 + g", data, "poisson")
    close(fit.coef, np.log(totals["mean"]), atol=1e-12)
    close(fit.se, totals["sum"] ** -0.5, 1e-7)


def test_concurrent_fits_agree_and_leave_blas_as_it_was(fast_path):
    fast_path()
    data = draw("gamma", 4000)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        tables = list(pool.map(lambda _: gk.glm("y ~ x + g", data, "gamma").table(), range(8)))
        assert threadpool_info() == before
    close(tables, [tables[0]] * 8)
