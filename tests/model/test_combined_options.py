"""Options used together, each against a dense or in-memory fit, a closed form or SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import close, draw, model, quietly, refused, same_fit, written

import glmkit as gk
from glmkit.design import design, limits

RIDGE = gk.ElasticNet(0.01, 0)


def panel(family, levels=40, rows=800):
    data = draw(family, rows)
    number = np.arange(rows) % levels
    return data.assign(f=[f"f{k:04}" for k in number], by_level=np.sin(number), day=data.index // 9)


@pytest.fixture
def past_the_limit(monkeypatch):
    """Call it to have a model of 40 levels treated as one of over 5,000 is."""

    def switch_on():
        monkeypatch.setattr(design, "ABSORBED_LEVELS", 8)
        monkeypatch.setattr(limits, "COEFFICIENTS", 30)

    return switch_on


def same_when_large(asks, switch_on, rtol=1e-6):
    wanted = asks()
    switch_on()
    for k, (got, want) in enumerate(zip(asks(), wanted, strict=True)):
        assert np.isfinite(np.asarray(want, float)).any()
        np.testing.assert_allclose(got, want, rtol, 1e-10, err_msg=f"request {k}")


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_ridge_with_an_absorbed_factor(family, past_the_limit):
    data = panel(family)

    def asks():
        fit = model(family, data, "x + f + g", penalty=RIDGE)
        bands = fit.predict(data[:50], interval="confidence")
        return fit.table(), fit.penalty.df, bands, fit.anova(), fit.robust().effects("x")

    same_when_large(asks, past_the_limit)


@pytest.mark.parametrize("terms", ["x + f + g", "x + f + by_level", "by_level + x + f", "g + f:x"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma+dispersion", "ordinal"])
@pytest.mark.slow
def test_tests_and_means_of_a_large_factor(family, terms, past_the_limit):
    data = panel(family)

    def asks():
        fit, small = model(family, data, terms), model(family, data, "x")
        robust = fit.robust(cluster="day")
        found = [fit.anova("wald"), gk.anova(small, fit)]
        for name in [] if "by_level" in terms else sorted({"f", "g"} & set(terms.split())):
            found += [fit.means(name), robust.means(name), robust.means(name, scale="link")]
        return found

    same_when_large(asks, past_the_limit)


@pytest.mark.filterwarnings("ignore:The likelihood would ignore")
@pytest.mark.parametrize("terms", ["x + f + z", "x + f + z + by_level"])
@pytest.mark.slow
def test_nested_fits_with_a_large_factor(terms, past_the_limit):
    data = panel("poisson")

    def asks():
        found = []
        for penalty in (None, "firth"):
            large, *smaller = (
                model("poisson", data, each, penalty=penalty) for each in (terms, "f + x", "x + z")
            )
            found += [large.anova(), *(gk.anova(small, large) for small in smaller)]
        large = model("poisson", data, terms).robust()
        return [*found, gk.anova(model("poisson", data, "x + f"), large)]

    same_when_large(asks, past_the_limit, 1e-5)
    large = model("poisson", data, terms)
    for small in (model("poisson", data, "f + g"), model("poisson", data, "f", offset="o")):
        with refused("not nested"):
            gk.anova(small, large)
    with refused("40 levels", "test()"):
        large.means("f", pairwise=True)


@pytest.mark.slow
def test_six_thousand_levels_against_closed_forms():
    data = panel("gaussian", 6000, 18_000)
    fit = gk.glm("y ~ x + f", data)
    within = data[["x", "y"]] - data.groupby("f")[["x", "y"]].transform("mean")
    sxx = within["x"] @ within["x"]
    slope = within["x"] @ within["y"] / sxx
    errors, df = within["y"] - slope * within["x"], 18_000 - 6001
    s2 = errors @ errors / df
    margin = stats.t.ppf(0.975, df) * np.sqrt(s2 / sxx)
    close(fit.confint(names="x").iloc[0], [slope - margin, slope + margin], 1e-6)
    hc0 = np.sqrt(((within["x"] * errors) ** 2).sum()) / sxx
    robust = fit.robust("HC0")
    close(robust.effects("x").loc["x", ["estimate", "se"]], [slope, hc0], 1e-6)
    loadings = (data["f"] == data["f"][0]) / 3 + within["x"] * within["x"][0] / sxx
    band = robust.predict(data[:1], interval="confidence")
    close(band["se"], np.linalg.norm(loadings * errors), 1e-6)
    small = gk.glm("y ~ x", data)
    f = (small.deviance - errors @ errors) / 5999 / s2
    close([gk.anova(small, fit)["statistic"], fit.anova("wald").loc["f", "statistic"]], f, 1e-7)
    by_level = data.groupby("f")[["x", "y"]].mean()
    gap, means = data["x"].mean() - by_level["x"], fit.means("f")
    close(means["estimate"], by_level["y"] + slope * gap, 1e-8)
    close(means["se"], np.sqrt(s2 * (1 / 3 + gap**2 / sxx)), 1e-7)

    # A ridge's normal equations: the residuals balance the penalty in every column.
    ridge = gk.glm("y ~ x + f", data, penalty=gk.ElasticNet(1e-4, 0, standardize=False))
    residuals = data["y"] - ridge.fitted
    pulls = [residuals @ data["x"], *residuals.groupby(data["f"]).sum().iloc[1:]]
    close(pulls, 18_000 * 1e-4 * ridge.coef.iloc[1:], 1e-6, 1e-9)


def assert_is_maximum(fit, loglik, extra=()):
    start = np.append(fit.coef, extra)
    close(loglik(start), fit.loglik, 1e-8)
    best = optimize.minimize(lambda b: -loglik(b), start + 0.02, method="BFGS", jac="3-point")
    close(-best.fun, fit.loglik, 1e-8)
    close(best.x, start, 0, 1e-3)


def zero_modified(family, y, zero, counts):
    if family.startswith("hurdle"):
        positive = np.log1p(-zero) + counts.logpmf(y) - counts.logsf(0)
        return np.where(y == 0, np.log(zero), positive).sum()
    return np.log(zero * (y == 0) + (1 - zero) * counts.pmf(y)).sum()


def predictor(fit, b, prefix, x):
    at = fit.coef.index.get_indexer([f"{prefix}Intercept", f"{prefix}x"])
    assert (at >= 0).all()
    return b[at[0]] + b[at[1]] * x.to_numpy()


@pytest.mark.parametrize("family", ["zero_inflated_negative_binomial", "hurdle_negative_binomial"])
def test_dispersion_with_zeros(family):
    data = draw(family, 600)
    fit = gk.glm("y ~ x", data, family, zeros="~ x", dispersion="~ x")

    def loglik(b):
        mean, zero, spread = (
            predictor(fit, b, p, data["x"]) for p in ("", "zeros:", "dispersion:")
        )
        theta = np.exp(spread)
        counts = stats.nbinom(theta, theta / (theta + np.exp(mean)))
        return zero_modified(family, data["y"], special.expit(zero), counts)

    assert_is_maximum(fit, loglik)


def test_dispersion_with_tweedie():
    data = draw("tweedie", 300)
    fit = gk.glm("y ~ x", data, gk.family("tweedie", power=1.5), dispersion="~ x")
    y, n = data["y"].to_numpy(), np.arange(1, 60)[:, None]

    def loglik(b):  # a Poisson number of exponential amounts
        root, phi = (
            np.exp(predictor(fit, b, "", data["x"]) / 2),
            np.exp(predictor(fit, b, "dispersion:", data["x"])),
        )
        rate = 2 * root / phi
        terms = stats.poisson.pmf(n, rate) * stats.gamma.pdf(y, n, scale=phi * root / 2)
        return np.where(y == 0, -rate, np.log(terms.sum(axis=0))).sum()

    assert_is_maximum(fit, loglik)


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "hurdle_poisson"])
def test_an_offset_in_zeros(family, tmp_path):
    data = draw(family).assign(o=lambda d: 50 * d["o"], h=lambda d: d["g"] == "b")
    fit = gk.glm("y ~ x", data, family, zeros="~ x + offset(o)")

    def parts(b, x, o):
        rate = np.exp(predictor(fit, b, "", x))
        return special.expit(predictor(fit, b, "zeros:", x) + o), rate

    def loglik(b):
        zero, rate = parts(b, data["x"], data["o"])
        return zero_modified(family, data["y"], zero, stats.poisson(rate))

    def mean(zero, rate):
        return (1 - zero) * rate / (-np.expm1(-rate) if family.startswith("hurdle") else 1)

    assert_is_maximum(fit, loglik)
    b, new = fit.coef.to_numpy(), data.assign(o=data["o"] - 1)
    fit.save(tmp_path / "m.json")
    for each in (fit, gk.load(tmp_path / "m.json")):
        close(each.predict(new), mean(*parts(b, new["x"], new["o"])))
    above, below = (mean(*parts(b, data["x"] + h, data["o"])).mean() for h in (1e-5, -1e-5))
    close(fit.effects("x")["estimate"], (above - below) / 2e-5, 1e-6)
    grouped = gk.glm("y ~ x + g", data, family, zeros="~ x + offset(o)")
    grid = pd.DataFrame({"g": list("abcd"), "x": data["x"].mean(), "o": data["o"].mean()})
    close(grouped.means("g")["estimate"], grouped.predict(grid))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_tiny_penalty_leaves_the_box_cox_power(l1_ratio):
    data = draw("gamma")
    plain = gk.glm("boxcox(y) ~ x + z + g", data)
    fit = gk.glm("boxcox(y) ~ x + z + g", data, penalty=gk.ElasticNet(1e-9, l1_ratio))
    close(fit.transform.power, plain.transform.power, 1e-5)
    table = gk.compare(fit, plain, folds=3)
    close(table["log_score"].iloc[0], table["log_score"].iloc[1], 1e-5)


def test_the_power_under_ridge_has_no_units():
    data, ridge = draw("gamma"), gk.ElasticNet(0.5, 0)
    one, other = (
        gk.glm("boxcox(y) ~ x + z + g", data.assign(y=unit * data["y"]), penalty=ridge)
        for unit in (1, 1000)
    )
    close(one.transform.power, other.transform.power, 1e-6)
    close(1000 * one.fitted, other.fitted, 1e-6)
    scores = [gk.compare(fit, folds=3)["rmse"].iloc[0] for fit in (one, other)]
    close(1000 * scores[0], scores[1], 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
@pytest.mark.parametrize("kind", ["scan", "dask"])
def test_update_out_of_core(family, kind, tmp_path):
    data = draw(family, 700)
    first, later = model(family, data[:300]), data[300:]
    if kind == "scan":
        rows = written(later, tmp_path)
    else:
        rows = pytest.importorskip("dask.dataframe").from_pandas(later, npartitions=3)
    close(first.update(rows).table(), first.update(later).table(), 1e-6)


def test_update_of_a_ridge_fit_is_exact_for_least_squares():
    data, ridge = draw("gaussian"), gk.ElasticNet(0.1, 0, standardize=False)
    updated = model("gaussian", data[:150], penalty=ridge).update(data[150:])
    whole = model("gaussian", data, penalty=ridge)
    close(updated.table(), whole.table(), 1e-7)
    close([updated.deviance, updated.df_resid], [whole.deviance, whole.df_resid], 1e-8)


@pytest.mark.parametrize("penalty", ["firth", RIDGE])
def test_update_of_a_penalized_logistic_fit(penalty):
    data = draw("binomial", 2000)
    updated = model("binomial", data[:1000], penalty=penalty).update(data[1000:])
    whole = model("binomial", data, penalty=penalty)
    assert (abs(updated.coef - whole.coef) < 0.05 * whole.se).all()
    close(updated.se, whole.se, 0.02)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_update_with_an_absorbed_factor(family, past_the_limit):
    data = panel(family)

    def asks():
        return [model(family, data[:400], "x + f").update(data[400:]).table()]

    same_when_large(asks, past_the_limit)


@pytest.mark.parametrize("infinite", [False, True])
def test_update_moves_theta(infinite):
    rng, data = np.random.default_rng(0), draw("negative_binomial", 3000)
    data.loc[:299, "y"] = (
        rng.binomial(8, 0.5, 300) if infinite else rng.negative_binomial(9, 9 / 13, 300)
    )
    first = quietly("y ~ x", data[:300], "negative_binomial")
    assert np.isinf(first.family.theta) == infinite
    whole = gk.glm("y ~ x", data, "negative_binomial")
    assert first.family.theta > 1.5 * whole.family.theta
    close(first.update(data[300:]).family.theta, whole.family.theta, 0.15)


def test_a_scan_gives_distributions_and_generative_classifiers(tmp_path):
    data = draw("poisson").sort_values("g", ignore_index=True)  # so that the files lack classes
    scan, features = written(data, tmp_path), {"x": "normal", "z": "normal", "y": "poisson"}
    fit, want = (model("poisson", rows) for rows in (scan, data))
    same_fit(fit, want)
    for found in (fit.distribution(), want.distribution(scan)):
        close(found.cdf(3), want.distribution().cdf(3))
    fit, want = (
        gk.generative("g ~ x + z + y", rows, features, weights="w") for rows in (scan, data)
    )
    close(fit.coef, want.coef)
    for found in (fit.predict(), want.predict(scan)):
        close(found, want.predict())


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("tweedie", {"dispersion": "~ x"}),
        ("hurdle_negative_binomial", {"dispersion": "~ x", "zeros": "~ x + offset(o)"}),
        ("zero_inflated_poisson", {"zeros": "~ z + offset(o)", "penalty": RIDGE}),
        ("gamma", {"dispersion": "~ x", "penalty": RIDGE}),
    ],
)
def test_scikit_learn_takes_the_options(family, options):
    regressor = pytest.importorskip("glmkit.sklearn").GLMRegressor
    data = draw(family, 200)
    family = gk.family(family, power=1.5) if family == "tweedie" else family
    fitted = regressor("x + z", family, **options).fit(data[["x", "z", "o"]], data["y"])
    want = gk.glm("y ~ x + z", data, family, **options)
    close(fitted.predict(data[["x", "z", "o"]]), want.fitted)
    close(fitted.coef_, [*want.coef[["x", "z"]], 0])
