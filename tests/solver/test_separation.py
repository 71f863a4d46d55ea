"""Infinite estimates: which, of what sign, and what is left."""

import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from support import close, draw, quietly

import glmkit as gk

INF = np.inf


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("family", "link", "value", "sign"),
    [
        *(("binomial", link, 1, 1) for link in ("logit", "probit", "cloglog", "loglog", "cauchit")),
        *(("binomial", link, 0, -1) for link in ("logit", "cloglog", "log")),
        ("quasibinomial", "logit", 0, -1),
        ("poisson", "log", 0, -1),
        ("poisson", "inverse", 0, 1),
        ("quasipoisson", "log", 0, -1),
        ("gaussian", "log", 0, -1),
    ],
)
def test_a_pure_level_is_infinite_and_leaves_the_rest(
    family, link, value, sign, compiled, fast_path
):
    if compiled:
        fast_path()
    data = draw(family, 2000)
    pure = data["g"] == "c"
    data.loc[pure, "y"] = value
    with pytest.warns(gk.SeparationWarning, match=r"g\[T.c\]") as caught:
        fit = gk.glm("y ~ x + g", data, family, link, offset="o")
    rest = gk.glm("y ~ x + g", data[~pure], family, link, offset="o")
    assert caught[0].filename == __file__
    assert fit.separated
    assert (fit.coef["g[T.c]"], fit.se["g[T.c]"]) == (sign * INF, INF)
    close(fit.coef[rest.coef.index], rest.coef, 1e-7)
    close(fit.se[rest.se.index] / fit.dispersion**0.5, rest.se / rest.dispersion**0.5, 1e-7)
    close(fit.deviance, rest.deviance)
    assert fit.df_resid == 2000 - 5
    for predicted in (fit.fitted, fit.predict(data)):
        assert (predicted[pure] == value).all()
        close(predicted[~pure], rest.fitted, 1e-7)
    assert "Separation" in str(fit)


def test_a_pure_reference_level_takes_every_contrast_with_it():
    data = draw("poisson")
    data.loc[data["g"] == "a", "y"] = 0
    fit, rest = (
        quietly("y ~ g + x", data, "poisson"),
        quietly("y ~ g + x", data[data["g"] != "a"], "poisson"),
    )
    close(fit.coef, [-INF, INF, INF, INF, rest.coef["x"]])
    close(
        fit.predict(data[data["g"] != "a"], interval="confidence"),
        rest.predict(interval="confidence"),
    )


def test_signs_and_predictions_that_the_data_leave_open_are_nan():
    fit = quietly("y ~ x", {"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]}, "binomial")
    close(fit.coef, [np.nan, INF], equal_nan=True)
    assert (fit.deviance, fit.loglik) == (0, 0)
    with pytest.warns(gk.PredictionWarning, match="1 row between"):
        close(fit.predict({"x": [-9, -1, 0.5, 1, 9]}), [0, 0, np.nan, 1, 1], equal_nan=True)


def test_tied_rows_keep_their_own_probability():
    data = {"x": [1, 2, 3, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1, 1]}
    fit = quietly("y ~ x", data, "binomial")
    close(fit.coef, [-INF, INF])
    close(fit.predict({"x": [2.999, 3, 3.001]}), [0, 2 / 3, 1])


@pytest.mark.parametrize(("family", "value", "limit"), [("poisson", 0, -INF), ("binomial", 1, INF)])
def test_a_constant_response_at_the_limit(family, value, limit):
    fit = quietly("y ~ 1", {"y": [value] * 5}, family)
    close([*fit.coef, fit.deviance, fit.null_deviance], [limit, 0, 0])


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-8])
def test_the_narrowest_overlap_is_finite_and_the_narrowest_gap_is_not(gap):
    x = np.array([-3, -2, -1, -gap, gap, 1, 2, 3]) + 5
    fit = gk.glm("y ~ x", {"x": x, "y": [0, 0, 0, 1, 0, 1, 1, 1]}, "binomial")
    assert np.isfinite(fit.se).all()
    # By symmetry the curve crosses 1/2 at 5, and the score equation is one-dimensional.
    b, d = fit.coef["x"], np.array([1, 2, 3])
    close((d / (1 + np.exp(b * d))).sum(), gap / (1 + np.exp(-b * gap)), 1e-5)
    apart = quietly("y ~ x", {"x": x, "y": [0, 0, 0, 0, 1, 1, 1, 1]}, "binomial")
    close(apart.coef, [-INF, INF])


def test_a_huge_offset_does_not_hide_separation():
    data = draw("poisson").assign(o=lambda d: np.where(d["g"] == "c", -80.0, 0))
    data.loc[data["g"] == "c", "y"] = 0
    assert quietly("y ~ g", data, "poisson", offset="o").coef["g[T.c]"] == -INF


def test_separation_beside_aliasing_and_bad_conditioning():
    data = draw("poisson").eval("t = 1.7e9 + 100 * x").eval("twice = 2 * z")
    data.loc[data["g"] == "c", "y"] = 0
    fit = quietly("y ~ t + z + twice + I((z + 300)**2) + g", data, "poisson")
    rest = gk.glm("y ~ t + z + twice + I((z + 300)**2) + g", data[data["g"] != "c"], "poisson")
    assert fit.coef["g[T.c]"] == -INF
    close(fit.coef[rest.coef.index], rest.coef, 1e-6, equal_nan=True)


@pytest.mark.parametrize("seed", range(60))
def test_every_sign_agrees_with_linear_programs(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.integers(-2, 3, 14), "z": rng.normal(size=14), "g": list("aaaaaabbbbbccc")}
    )
    data["y"] = (data["x"] + rng.normal(size=14) > 0).astype(int)
    fit = quietly("y ~ x + z + g", data, "binomial")
    a = np.asarray(formulaic.model_matrix("x + z + g", data)) * (2 * data[["y"]].to_numpy() - 1)
    for b, unit in zip(fit.coef, np.eye(5), strict=True):
        falls, rises = (
            linprog(s * unit, -a, np.zeros(14), bounds=(-1, 1)).fun < -1e-7 for s in (1, -1)
        )
        if rises or falls:
            close(b, np.nan if rises and falls else INF if rises else -INF, equal_nan=True)
        else:
            assert np.isfinite(b)


def test_complete_separation_of_many_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=list("abc"))
    data["y"] = data.eval("a - 2 * b + c > 0.5")
    fit = quietly("y ~ .", data, "binomial")
    close(fit.coef, [-INF, INF, -INF, INF])
    close(fit.predict(data[:3000]), data["y"][:3000])


def groups(levels, size, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"g": np.repeat(np.arange(levels), size), "x": rng.normal(size=levels * size).round(2)}
    )
    return data.assign(y=rng.random(len(data)) < 1 / (1 + np.exp(-data["x"])))


@pytest.mark.parametrize("terms", ["x * C(g)", "0 + C(g) + C(g):x"])
@pytest.mark.parametrize(("levels", "seed"), [(10, 16), (10, 21), (60, 3)])
def test_a_line_for_each_group_predicts_as_each_group_alone_does(terms, levels, seed):
    data = groups(levels, 6, seed)
    new = pd.concat(
        [data, data.assign(x=data["x"] + 0.137), data.assign(x=3 * data["x"] + 0.001)],
        ignore_index=True,
    )
    with warnings.catch_warnings(action="ignore", category=gk.PredictionWarning):
        fit = quietly(f"y ~ {terms}", data, "binomial")
        alone = [
            quietly("y ~ x", rows, "binomial").predict(new[new["g"] == g])
            for g, rows in data.groupby("g")
        ]
        close(fit.predict(new), pd.concat(alone).sort_index(), 1e-6, equal_nan=True)
    close(fit.predict(data), fit.fitted)


def test_complete_separation_beside_many_levels():
    data = groups(300, 10, 0).assign(y=lambda d: d["x"] > 0)
    fit = quietly("y ~ x + C(g)", data, "binomial")
    assert fit.coef["x"] == INF
    assert not np.isfinite(fit.coef).any()
    close(fit.predict(data), data["y"])


def test_hundreds_of_empty_cells_among_many_rows():
    data = groups(400, 100, 0).assign(y=lambda d: d["y"] * (d["g"] >= 200))
    fit = quietly("y ~ x + C(g)", data, "poisson")
    # Against an empty reference cell, another empty one could lie either side.
    close(fit.coef.drop("x"), [-INF, *[np.nan] * 199, *[INF] * 200], equal_nan=True)
    close(fit.predict(data), fit.fitted)
