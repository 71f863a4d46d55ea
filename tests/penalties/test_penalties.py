"""Firth's penalty and the elastic net, against R, closed forms and their optimality conditions."""

import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import close, draw, every_family, model, refused

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "cases/inference.json").read_text("utf-8"))
DATA = pd.DataFrame(R["data"])


def test_firth_equals_brglm2():
    fits = {
        "probit": ("I(x > 0) ~ x + g", "binomial", "probit"),
        "poisson": ("I(count * (g != 'c')) ~ x + g + offset(log(years))", "poisson", None),
        "multinomial": ("class ~ x + g", "multinomial", None),
    }
    for name, (formula, family, link) in fits.items():
        close(gk.glm(formula, DATA, family, link, penalty="firth").coef, R["firth"][name], 1e-6)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    data = {"x": [0, 0, 1], "copy": [0, 0, 2], "y": [0, 1, 1], "n": [7, 3, 9]}
    fit = gk.glm("y ~ x + copy", data, "binomial", frequency="n", penalty="firth")
    close(fit.coef, np.log([3.5 / 7.5, 9.5 / 0.5 * 7.5 / 3.5, np.nan]), equal_nan=True)
    assert not fit.separated
    assert "Firth" in str(fit)


def firth_profile(fit, x, y):
    """By how much holding a coefficient raises the penalized deviance, by brute force."""

    @np.errstate(all="ignore")
    def deviance(b):
        p = special.expit(x @ b)
        jeffreys = np.linalg.slogdet(x.T * (p * (1 - p)) @ x)[1]
        return 2 * np.logaddexp(0, np.where(y, -1, 1) * (x @ b)).sum() - jeffreys

    def rise(j, value):
        axis = np.sinh(np.linspace(-4.5, 4.5, 25))
        starts = sorted(product(axis, axis), key=lambda b: deviance(np.insert(b, j, value)))[:6]
        ends = [optimize.minimize(lambda b: deviance(np.insert(b, j, value)), s) for s in starts]
        return np.nanmin([end.fun for end in ends]) - deviance(fit.coef)

    return rise


def test_firth_intervals_and_tests_are_from_the_penalized_likelihood():
    data = DATA[:25].assign(y=lambda d: d["x"] > 0)
    x = np.column_stack([np.ones(25), data[["x", "z"]]])
    fit = gk.glm("y ~ x + z", data, "binomial", penalty="firth")
    rise = firth_profile(fit, x, data["y"])
    for j, limits in enumerate(fit.confint().to_numpy()):
        close([rise(j, limit) for limit in limits], stats.chi2.ppf(0.95, 1), 1e-6)
    close(fit.anova()["statistic"], [rise(1, 0), rise(2, 0)], 1e-6)
    close(
        gk.anova(gk.glm("y ~ x", data, "binomial", penalty="firth"), fit),
        fit.anova().loc["z"],
        1e-6,
    )


@pytest.mark.slow
def test_a_firth_profile_takes_the_higher_of_two_peaks():
    rng = np.random.default_rng(8)
    for _ in range(6):
        x, z = rng.normal(size=(2, 12))
        data = {"x": x, "z": z, "y": x > 0}
        fit = gk.glm("y ~ x + z", data, "binomial", penalty="firth")
        rise = firth_profile(fit, np.column_stack([np.ones(12), x, z]), x > 0)
        rises = [rise(j, limit) for j, row in enumerate(fit.confint().to_numpy()) for limit in row]
        close(rises, stats.chi2.ppf(0.95, 1), 1e-5)


def test_the_standardized_net_equals_glmnets():
    fits = {
        "poisson": ("count", gk.ElasticNet(0.3, 0.5), "log(years)"),
        "binomial": ("event", gk.ElasticNet(0.04), None),
        "gaussian": ("amount", gk.ElasticNet(0.15), None),
    }
    for family, (y, penalty, offset) in fits.items():
        formula = f"{y} ~ x + z + b + g + h"
        fit = gk.glm(formula, DATA, family, weights="w", offset=offset, penalty=penalty)
        close(fit.coef, R["net"][family], 1e-6)  # with no absolute tolerance, zeros are exact
        assert 0 in R["net"][family]


def wide(family, rows=30, columns=80):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    x[:, -1], x[:, -2] = x[:, 0], 3  # a copy and a constant
    eta = x[:, 0] - x[:, 1]
    y = {"gaussian": rng.normal(eta), "binomial": rng.binomial(1, special.expit(eta))}[family]
    return x, pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
@pytest.mark.parametrize("rows", [30, 120])
def test_the_optimality_conditions_hold_with_more_columns_than_rows(family, l1_ratio, rows):
    (x, data), alpha = wide(family, rows), 0.01
    fit = gk.glm("y ~ .", data, family, penalty=gk.ElasticNet(alpha, l1_ratio, standardize=False))
    b, residuals = fit.coef.to_numpy()[1:], (data["y"] - fit.fitted).to_numpy()
    pull = residuals @ x / rows / alpha - (1 - l1_ratio) * b
    close(pull[b != 0], l1_ratio * np.sign(b[b != 0]), atol=1e-7)
    assert (np.abs(pull[b == 0]) <= l1_ratio + 1e-7).all()
    close(residuals.mean(), 0, atol=1e-10)
    assert fit.coef["x78"] == 0


def test_ridge_counts_the_trace_of_its_hat_matrix():
    x, data = wide("gaussian")
    fit = gk.glm("y ~ .", data, penalty=gk.ElasticNet(2, 0, standardize=False))
    squares = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2
    close(fit.penalty.df, 1 + np.sum(squares / (squares + 2 * 30)), 1e-5)
    close(fit.df_resid, 30 - fit.penalty.df)


@every_family
def test_the_net_runs_from_the_null_fit_to_the_plain_one_in_any_units(family, fast_path):
    data = draw(family, 200)
    plain = model(family, data, offset="o")
    faint = model(family, data, offset="o", penalty=gk.ElasticNet(1e-10, 0.5))
    close(faint.coef, plain.coef, 1e-4, 1e-6)
    assert not model(family, data, penalty=gk.ElasticNet(1e3)).coef.filter(like="g[").any()
    penalty = gk.ElasticNet(0.003, 0.9)
    counted = model(family, data, frequency="w", penalty=penalty)
    fast_path()
    copies = data.loc[data.index.repeat(data["w"])].assign(z=lambda d: 1e6 * d["z"] - 5e7)
    close(
        model(family, copies, penalty=penalty).fitted.groupby(level=0).first(), counted.fitted, 1e-6
    )


def test_an_intercept_that_runs_off_is_infinite_or_refused():
    data, penalty = DATA.assign(y=DATA["w"] - DATA["b"]), gk.ElasticNet(0.05)
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + b", data, "zero_inflated_poisson", zeros="~ z", penalty=penalty)
    close(fit.coef, [*gk.glm("y ~ x + b", data, "poisson", penalty=penalty).coef, -np.inf, 0])
    with pytest.raises(gk.ConvergenceError, match="'Intercept' has no finite estimate"):
        gk.glm("y ~ x", data.assign(y=0), "poisson", penalty=penalty)


def test_a_path_holds_the_separate_fits():
    def fit(alpha):
        return gk.glm("count ~ x + z + g", DATA, "poisson", penalty=gk.ElasticNet(alpha))

    path = fit(1).path()
    assert len(path) == 100
    assert not path.iloc[0, 1:].any()
    assert path.iloc[1, 1:].any()
    for alpha in path.index[[10, 50, 99]]:
        close(path.loc[alpha], fit(alpha).coef, 1e-4, 1e-6)
    assert list(fit(1).path([0.1, 2]).index) == [2, 0.1]


def test_leaving_one_out_equals_refitting():
    data = DATA[:12]

    def fit(rows, alpha):
        return gk.glm("amount ~ x + z + b", rows, penalty=gk.ElasticNet(alpha, 0.5, folds=12))

    chosen = fit(data, "cv")
    cv, alpha = chosen.penalty.cv, chosen.penalty.cv.index[15]
    errors = [(data["amount"] - fit(data.drop(k), alpha).predict(data))[k] ** 2 for k in range(12)]
    close(cv.loc[alpha, ["deviance", "se"]], [np.mean(errors), stats.sem(errors)], 1e-6)
    assert chosen.penalty.alpha == cv["deviance"].idxmin()
    close(chosen.coef, fit(data, chosen.penalty.alpha).coef, 1e-8)


def test_cross_validation_is_seeded_and_finds_the_signal():
    _, data = wide("gaussian", 60)

    def fit(**options):
        return gk.glm("y ~ . - x79", data, penalty=gk.ElasticNet("cv", folds=4, **options))

    first, strict = fit(), fit(rule="1se")
    assert first.penalty.cv.equals(strict.penalty.cv)
    assert not first.penalty.cv.equals(fit(seed=1).penalty.cv)
    assert strict.penalty.alpha > first.penalty.alpha
    assert set(strict.coef[1:].abs().nlargest(2).index) == {"x0", "x1"}
    close(first.plot("cv").axes[0].lines[0].get_ydata(), first.penalty.cv["deviance"])
    assert re.search(r"\(\d+ others\) +0\n", str(strict))


@pytest.mark.parametrize("family", ["negative_binomial", "ordinal"])
def test_cross_validation_splits_frequencies(family):
    data = draw(family, 150).assign(x=lambda d: d["x"] + d["y"] / d["y"].std())
    fit = model(family, data, "x", frequency="w", penalty=gk.ElasticNet("cv", folds=3))
    assert 0 < fit.coef["x"] <= model(family, data, "x", frequency="w").coef["x"]


def test_a_shrunken_fit_gives_no_naive_inference():
    fit = gk.glm("count ~ x + g", DATA, "poisson", penalty=gk.ElasticNet(0.1))
    assert fit.table().drop(columns="estimate").isna().all(axis=None)
    assert fit.effects()["se"].isna().all()
    assert "97.5%" not in str(fit)
    assert set(json.loads(fit.to_json())["p_value"].values()) == {None}
    calls = [
        fit.robust,
        fit.confint,
        fit.anova,
        fit.vif,
        lambda: fit.test("x"),
        lambda: gk.anova(fit, fit),
    ]
    for call in [*calls, lambda: fit.predict(interval="confidence")]:
        with refused("elastic-net"):
            call()


@pytest.mark.parametrize(
    ("call", "mention"),
    [
        (lambda: gk.ElasticNet(-1), "alpha"),
        (lambda: gk.ElasticNet("auto"), '"cv"'),
        (lambda: gk.ElasticNet(np.nan), "alpha"),
        (lambda: gk.ElasticNet(1, 2), "l1_ratio"),
        (lambda: gk.ElasticNet("cv", folds=1), "folds"),
        (lambda: gk.glm("x ~ z", DATA[:5], penalty=gk.ElasticNet("cv")), "5 rows"),
        (lambda: gk.glm("x ~ z", DATA, penalty="lasso"), "gk.ElasticNet"),
        (lambda: gk.glm("x ~ z", DATA, penalty="firth"), "gaussian"),
        (lambda: gk.glm("count ~ z", DATA, "poisson", "identity", penalty="firth"), "identity"),
        (lambda: gk.glm("x ~ z", DATA, penalty=gk.ElasticNet(1)).path([0]), "positive"),
    ],
)
def test_bad_penalties_are_refused(call, mention):
    with refused(mention):
        call()
