"""Absorbed factors give what their dummy columns give, however they are solved for."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import MODELS, close, draw, model, quietly, refused, written

import glmkit as gk
from glmkit.design import design, limits
from glmkit.linalg import crossed_rank
from glmkit.linalg.implicit import ImplicitCovariance

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@pytest.fixture(params=["dense", "sparse", "huge"])
def route(request, monkeypatch):
    """Return a switch after which small models are solved as large ones would be."""

    def switch():
        if request.param != "dense":
            monkeypatch.setattr(design, "ABSORBED_LEVELS", 5)
            monkeypatch.setattr(design, "CROSSED_WORK", 0)
        if request.param == "huge":
            monkeypatch.setattr(limits, "COEFFICIENTS", 11)
        return request.param

    return switch


def panel(seed=0, rows=600, rate=1.0):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 40, rows), rng.integers(0, 15, rows)
    effects = rng.normal(0, 0.5, 40)[a] + rng.normal(0, 0.3, 15)[b]
    data = pd.DataFrame({"a": a, "b": [f"b{k:02d}" for k in b], "c": rng.integers(0, 5, rows)})
    data["x"], data["z"] = rng.normal(size=rows) + effects, rng.uniform(10, 12, rows)
    data["g"], data["w"] = rng.choice(list("pqr"), rows), rng.integers(1, 4, rows)
    data["y"] = rng.poisson(rate * np.exp(effects + 0.3 * data["x"]))
    return data


def movers(seed, rows=160, rate=0.7):
    """Return so thin a table that it falls into components, and has separated cells."""
    rng = np.random.default_rng(seed)
    a = rng.integers(0, 45, rows)
    b, c = (
        np.where(rng.random(rows) < 0.85, a * k // 45, rng.integers(0, k, rows)) for k in (20, 9)
    )
    data = pd.DataFrame({"a": a, "b": b, "c": rng.permutation(9)[c], "x": rng.normal(size=rows)})
    return data.assign(y=rng.poisson(rate * np.exp(0.3 * data["x"])))


def agree(fit, dummies, rtol=1e-6):
    names = fit.coef.index
    assert not any("Intercept" in name and ":" not in name for name in names)
    close(fit.coef, dummies.coef[names], rtol, 1e-9, equal_nan=True)
    close(fit.se, dummies.se[names], rtol, equal_nan=True)
    close([fit.deviance, fit.df_resid], [dummies.deviance, dummies.df_resid], rtol)


def pair(route, data, family="poisson", terms="x + z + g", **options):
    dummies = quietly(f"y ~ C(a) + b + {terms}", data, family, **options)
    route()
    return quietly(f"y ~ {terms} | a + b", data, family, **options), dummies


@pytest.mark.parametrize("route", ["sparse"], indirect=True)
@pytest.mark.parametrize("family", MODELS)
def test_every_family(family, route):
    data = draw(family, 900).assign(a=np.arange(900) % 11, b=np.arange(900) // 75)
    options = {"frequency": "w", "offset": "o"}
    dummies = model(family, data, "C(a) + C(b) + x + z", **options)
    route()
    fit = model(family, data, "x + z | a + b", **options)
    agree(fit, dummies)
    close(fit.fitted, dummies.fitted, 1e-6)
    close(fit.aic, dummies.aic, 1e-8, equal_nan=True)
    close(fit.robust(cluster="g").se, dummies.robust(cluster="g").se[fit.se.index], 1e-5)
    assert "Absorbed" in fit.summary()


@pytest.mark.parametrize("route", ["huge"], indirect=True)
def test_classes_keep_the_dense_limits(route):
    route()
    with refused("limit", "multinomial"):
        gk.glm("y ~ x | a + b", panel(), "multinomial")


@pytest.mark.parametrize("route", ["dense", "huge"], indirect=True)
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("factors", ["a + b", "b + a", "c + a + b", "a + c:b + b"])
def test_rank_and_separation(family, factors, route, lower_thresholds):
    tables = [movers(seed) for seed in range(2)]
    if family == "binomial":
        tables = [data.assign(y=1 * (data["y"] > 0)) for data in tables]
    plain = factors.replace("c:b", "cb").replace(" + ", ") + C(")
    expected = [
        quietly(f"y ~ C({plain}) + x", data.assign(cb=100 * data["c"] + data["b"]), family)
        for data in tables
    ]
    if route() == "huge":  # with kernels, in several blocks
        lower_thresholds("fast_path")
    for data, dummies in zip(tables, expected, strict=True):
        fit = quietly(f"y ~ x | {factors}", data, family)
        agree(fit, dummies)
        close(fit.fitted, dummies.fitted, 1e-6, 1e-9)
        rows = data.assign(a=data["a"].to_numpy()[::-1])
        close(
            fit.predict(rows),
            dummies.predict(rows.assign(cb=100 * rows["c"] + rows["b"])),
            1e-6,
            1e-9,
            equal_nan=True,
        )


def test_a_cell_is_separated_though_no_level_is_all_zeros(route):
    data = panel()
    data.loc[(data["a"] < 20) != (data["b"] < "b07"), "y"] = 0
    data = data[(data["a"] < 20) | (data["b"] >= "b07")]
    fit, dummies = pair(route, data)
    agree(fit, dummies)
    crossing = (data["a"] < 20) & (data["b"] >= "b07")
    assert (fit.fitted[crossing] == 0).all() and not fit.separated
    assert "infinite effects" in fit.summary()


def test_a_regressor_can_separate_too(route):
    data = panel()
    data["u"] = 1.0 * ((data["y"] == 0) & (data["w"] == 1))
    data.loc[data["a"] == 0, "y"] = 0
    fit, dummies = pair(route, data, terms="x + u")
    agree(fit, dummies)
    assert fit.coef["u"] == -np.inf and fit.separated


def test_spanned_regressors_are_aliased(route):
    data = panel()
    data["u"] = np.sqrt(data["a"]) + (data["b"] < "b05")
    data["v"] = data["x"] + data["u"] + 1e-4 * np.cos(np.arange(len(data)))
    data.loc[data["a"] == 3, "y"] = 0
    fit, dummies = pair(route, data, terms="u + x + I(x - a) + v")
    agree(fit, dummies)
    assert list(fit.coef.isna()) == [True, False, True, False]


def test_effects_by_level_add_up_to_the_predictor(route):
    data = panel()
    data.loc[(data["a"] == 0) | (data["b"] == "b00"), "y"] = 0
    route()
    fit = quietly("y ~ x + z | a + b + c:g", data, "poisson")
    a, b, cells = fit.absorbed.values()
    assert list(fit.absorbed) == ["a", "b", "c:g"]
    assert a[0] == b["b00"] == -np.inf and b["b01"] == cells["0:p"] == 0
    eta = data[["x", "z"]] @ fit.coef + data["a"].map(a) + data["b"].map(b)
    eta += (data["c"].astype(str) + ":" + data["g"]).map(cells)
    close(np.exp(eta), fit.fitted, 1e-8)


def test_each_class_and_sub_model_has_its_own_effects():
    data = draw("multinomial")
    fit, dummies = (gk.glm(f"y ~ x {sign} g", data, "multinomial") for sign in "|+")
    close(fit.absorbed["g"].loc["b", "2"], dummies.coef[["2:Intercept", "2:g[T.b]"]].sum())
    data = draw("gamma")
    fit, dummies = (gk.glm("y ~ z", data, "gamma", dispersion=f"~ x {sign} g") for sign in "|+")
    close(fit.se, dummies.se[["Intercept", "z", "dispersion:x"]])
    assert list(fit.absorbed) == ["dispersion:g"]


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_inference(family, route):
    data = panel(rate=3)
    names = ["x", "z", "g[T.q]", "g[T.r]"]
    cov = gk.glm("y ~ C(a) + b + x + z + g", data, family, weights="w").cov.loc[names, names]
    fit, dummies = pair(route, data, family, weights="w")
    close(fit.cov, cov, 1e-6)
    close(fit.anova(), dummies.anova().iloc[2:], 1e-6)
    close(fit.anova("wald"), dummies.anova("wald").iloc[2:], 1e-6)
    close(fit.confint(names="x"), dummies.confint(names="x"), 1e-6)
    close(fit.test("x = z"), dummies.test("x = z"), 1e-6)
    close(fit.effects(), dummies.effects("x", "z", "g"), 1e-5)
    close(fit.means("g"), dummies.means("g"), 1e-6)
    close(fit.means("b"), dummies.means("b"), 1e-6)
    close(fit.means("g", pairwise=True), dummies.means("g", pairwise=True), 1e-5)
    close(fit.influence(), dummies.influence(), 1e-6)
    assert list(fit.dfbetas()) == names and list(fit.vif().index) == ["x", "z", "g"]
    new = data.assign(a=data["a"].to_numpy()[::-1])
    for rows in (new, new[:3]):
        close(*(each.predict(rows, interval="confidence") for each in (fit, dummies)), 1e-6)
    with refused("'a' has a level", "99"):
        fit.predict(data.assign(a=99))


@pytest.mark.parametrize("how", [{}, {"kind": "HC1"}, {"cluster": "a"}, {"time": "c", "lags": 1}])
def test_robust_errors(how, route):
    data = panel(rate=3)
    dummies = gk.glm("y ~ C(a) + b + x + g", data, "poisson").robust(**how)
    route()
    fit = gk.glm("y ~ x + g | a + b", data, "poisson").robust(**how)
    close(fit.se, dummies.se[fit.se.index], 1e-6)
    assert "singular" not in fit.summary()
    close(fit.means("g"), dummies.means("g"), 1e-6)
    close(*(each.predict(data[:40], interval="confidence") for each in (fit, dummies)), 1e-6)


def test_checks(route):
    data = panel(rate=3, rows=3000)
    route()
    assert gk.glm("y ~ x | a + b", data, "poisson").check().ok
    data["y"] = np.random.default_rng(1).poisson(np.exp(0.4 * data["x"] ** 2).clip(0, 50))
    assert not gk.glm("y ~ x | a + b", data, "poisson").check().ok


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_absorbed_effects_are_not_shrunk(l1_ratio, route, short_path):
    data = panel().assign(region=lambda data: data["a"] // 10)
    data.loc[data["a"] == 5, "y"] = 0
    route()
    net = gk.ElasticNet(0.05, l1_ratio, standardize=False)
    fit = gk.glm("y ~ x + z | a + b + region", data, "poisson", penalty=net)
    residual = data["y"] - fit.fitted
    for factor in "ab":
        close(residual.groupby(data[factor]).sum().abs().max(), 0, atol=1e-6)
    slope = fit.coef["x"]
    close(residual @ data["x"] / len(data), 0.05 * (l1_ratio + (1 - l1_ratio) * slope), 1e-6)
    assert 54 < fit.penalty.df <= 56
    chosen = gk.glm(
        "y ~ x + z | a + b", data, "poisson", penalty=gk.ElasticNet("cv", l1_ratio, folds=3)
    )
    assert 0 < chosen.coef["x"] < 0.4


def test_firth_update_and_transforms(route):
    data = panel()
    firth = gk.glm("y ~ C(a) + b + x", data, "poisson", penalty="firth")
    logged = gk.glm("log(y + 1) ~ C(a) + b + x", data)
    whole = gk.glm("y ~ C(a) + b + x", data)
    if route() == "huge":
        with refused("Firth"):
            gk.glm("y ~ x | a + b", data, "poisson", penalty="firth")
    else:
        agree(gk.glm("y ~ x | a + b", data, "poisson", penalty="firth"), firth)
        agree(gk.glm("y ~ x | a + b", data[:400]).update(data[400:]), whole)
    fit = gk.glm("log(y + 1) ~ x | a + b", data)
    agree(fit, logged)
    close(fit.predict(), logged.predict(), 1e-7)


@pytest.mark.parametrize("robust", [False, True])
def test_saving(robust, route, tmp_path, monkeypatch):
    data = panel()
    data.loc[data["a"] == 0, "y"] = 0
    if (name := route()) == "huge":
        monkeypatch.setattr(limits, "SAVED_COVARIANCE", 0)
    fit = gk.glm("y ~ x + g | a + b + c:w", data, "poisson")
    fit = fit.robust(cluster=["a", "b"]) if robust else fit
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    assert loaded.summary() == fit.summary()
    close(loaded.predict(data), fit.fitted)
    close(loaded.absorbed["a"], fit.absorbed["a"])
    assert json.loads(loaded.to_json())["absorbed"] == {"a": 40, "b": 15, "c:w": 15}
    close(pickle.loads(pickle.dumps(loaded)).se, fit.se)
    if name == "huge":
        with refused("model file"):
            loaded.predict(data, interval="confidence")
    else:
        close(
            *(each.predict(data, interval="confidence") for each in (loaded, fit)),
            1e-6,
            equal_nan=True,
        )


def test_scans(route, tmp_path):
    data = panel()
    data.loc[data["a"] == 7, "y"] = 0
    route()
    fit, scanned = (
        gk.glm("y ~ x | a + b + c:g", rows, "poisson") for rows in (data, written(data, tmp_path))
    )
    agree(scanned, fit)
    agree(scanned.robust(cluster="a"), fit.robust(cluster="a"))
    close(scanned.absorbed["c:g"], fit.absorbed["c:g"], 1e-6, 1e-9)


@pytest.mark.parametrize("route", ["sparse"], indirect=True)
def test_compare(route):
    data = panel(rate=3)
    route()
    small, large = (gk.glm(f"y ~ {terms} | a + b", data, "poisson") for terms in ("1", "x"))
    assert small.coef.empty and "Absorbed" in small.summary()
    assert "x | a + b" in str(gk.compare(small, large, folds=2))
    close(gk.anova(small, large)["statistic"], large.anova()["statistic"].iloc[0], 1e-7)


def test_a_factor_with_a_level_for_each_row_is_refused():
    data = panel(rows=300).assign(id=lambda rows: np.arange(len(rows)))
    with refused("'id' has one row", "levels repeat"):
        gk.glm("y ~ x | a + id", data, "poisson")
    assert gk.glm("y ~ 1 | id", data.assign(y=data["y"] + 1), "poisson").deviance < 1e-8


def test_a_likelihood_that_is_not_concave(route):
    data = panel(rows=300).assign(y=np.random.default_rng(0).gamma(2, size=300) ** 2)
    agree(*pair(route, data, "student_t", "x"))


@pytest.mark.parametrize("route", ["huge"], indirect=True)
def test_random_effects_keep_the_dense_limits(route):
    route()
    with refused("random effects", "absorbed or not"):
        gk.glm("y ~ x + (1 | c) | a + b", panel())


def test_a_rank_that_is_a_bound_is_named(monkeypatch):
    rng = np.random.default_rng(0)
    i, j, t = np.indices((7, 7, 6)).reshape(3, -1)
    data = pd.DataFrame({"i": i, "j": j, "t": t, "x": rng.normal(size=len(i))})
    data["y"] = rng.poisson(5 * np.exp(0.2 * data["x"]))
    monkeypatch.setattr(design, "ABSORBED_LEVELS", 5)
    monkeypatch.setattr(design, "CROSSED_WORK", 0)
    assert gk.glm("y ~ x | i:t + j:t + i:j", data, "poisson").df_resid == 6 * 6 * 5 - 1
    # Age, period and cohort share a trend, here in each of six sets, which no two of them show.
    formula = "y ~ x | i:t + j:t + I(i + j):t"
    exact = gk.glm(formula, data, "poisson")
    assert exact.df_resid == 6 * (49 - (7 + 7 + 13 - 3)) - 1 and "bound" not in exact.summary()
    monkeypatch.setattr(crossed_rank, "_MOST_VALUES", 1)
    bound = gk.glm(formula, data, "poisson")
    assert bound.df_resid < exact.df_resid and "bound" in bound.summary()
    close([bound.coef, bound.se], [exact.coef, exact.se], 1e-7)


@pytest.mark.parametrize("terms", ["x + C(a) + C(b)", "C(b) + a + C(a) + x", "0 + C(b) + C(a) + x"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_two_large_plain_factors(terms, family, monkeypatch, fast_path):
    data = movers(1)
    dense = quietly(f"y ~ {terms}", data, family)
    monkeypatch.setattr(design, "ABSORBED_LEVELS", 5)
    monkeypatch.setattr(design, "CROSSED_WORK", 0)
    fast_path()
    fit = quietly(f"y ~ {terms}", data, family)
    assert isinstance(fit._estimate.covariance, ImplicitCovariance)
    for view in (
        lambda fit: fit.table(),
        lambda fit: fit.anova(),
        lambda fit: fit.robust("HC0").se["x"],
        lambda fit: fit.influence()["leverage"],
    ):
        close(view(fit), view(dense), 1e-6, 1e-8, equal_nan=True)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_thin_panel_against_fixest(family):
    row = np.arange(6000)
    worker = row // 5
    firm = (worker // 4 + np.where(row % 7 == 3, row * 37 % 11, 0)) % 300
    x, z = np.sin(row * 1.7) + np.cos(worker), np.cos(row * 0.61)
    y = np.floor(row * 7919 % 1009 / 1009 * 12 * np.exp(0.3 * x + 0.5 * np.sin(firm)))
    data = {"worker": worker, "firm": firm, "year": row % 5, "x": x, "z": z, "y": y}
    fit = gk.glm("y ~ x + z | worker + firm + year", data, family)
    assert isinstance(fit._estimate.covariance, ImplicitCovariance)
    expected = json.loads((Path(__file__).parents[1] / "cases/absorbed_panel.json").read_text())
    close(fit.coef, expected[family]["coef"], 1e-6)
    close(fit.deviance, expected[family]["deviance"], 1e-6)
    close(fit.robust(cluster="worker").se, expected[family]["se_cluster"], 1e-5)
