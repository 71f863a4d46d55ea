"""Censored and truncated responses, against likelihoods and integrals written out in SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats
from support import close

import glmkit as gk
from glmkit.cli import main
from glmkit.distributions.gamma import Gamma
from glmkit.distributions.restricted import Truncated

# Each takes the first predictor, and the log of whatever else is estimated.
LAWS = {
    "gaussian": lambda eta, s: stats.norm(eta, np.exp(s / 2)),
    "weibull": lambda eta, s: stats.weibull_min(np.exp(s), scale=np.exp(eta)),
    "gamma": lambda eta, s: stats.gamma(np.exp(-s), scale=np.exp(eta + s)),
    "student_t": lambda eta, s: stats.t(4, eta, np.exp(s)),
    "negative_binomial": lambda eta, s: stats.nbinom(np.exp(s), special.expit(s - eta)),
}
RIGHT = {"censored": {"right": "event == 0"}}


def lifetimes(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "g": np.resize(list("abc"), rows)})
    life, end = np.exp(1 + data["x"] / 2) * rng.weibull(1.5, rows), rng.exponential(6, rows)
    return data.assign(y=np.minimum(life, end), event=life <= end, w=rng.integers(1, 4, rows))


def tobit(rows=120, seed=0):
    data = lifetimes(rows, seed)
    return data.assign(y=np.maximum(data["x"] + np.random.default_rng(9).normal(size=rows), 0))


def newton_step(loglik, b, h=1e-4):
    """Return the step to the maximum, and the standard errors, by differences."""
    moves = h * np.eye(len(b))

    def score(at):
        return np.array([loglik(at + move) - loglik(at - move) for move in moves]) / (2 * h)

    cov = np.linalg.inv([(score(b - move) - score(b + move)) / (2 * h) for move in moves])
    return cov @ score(b), np.sqrt(np.diag(cov))


@pytest.mark.parametrize("family", LAWS)
def test_every_kind_of_row_together_maximises_the_written_likelihood(family):
    rng, discrete = np.random.default_rng(1), family == "negative_binomial"
    x, floor = rng.normal(size=200), rng.choice([-np.inf, 0, 1], 200)
    y = LAWS[family](1.3 + 0.3 * x, 0.7 if family in ("weibull", "negative_binomial") else -0.7)
    y = y.rvs(random_state=rng).astype(float)
    kind = rng.choice(["exact", "left", "right", "between"], 200, p=[0.5, 0.15, 0.15, 0.2])
    data = pd.DataFrame({"x": x, "y": y, "top": y + (kind == "between"), "kind": kind, "a": floor})
    data = data[(y > floor) & (y < 12)]
    censored = {"left": "kind == 'left'", "right": "kind == 'right'", "upper": "top"}
    fit = gk.glm("y ~ x", data, family, censored=censored, truncated={"left": "a", "right": 12})
    x, y, top, kind, floor = (data[name].to_numpy() for name in data)
    low = np.where(kind == "left", floor, np.maximum(y - discrete, floor))
    high = np.where(kind == "right", 12, np.minimum(top, 12))

    def loglik(b):
        law = LAWS[family](b[0] + b[1] * x, b[2])
        density = law.pmf(y) if discrete else law.pdf(y)
        chance = np.where(kind == "exact", density, law.cdf(high) - law.cdf(low))
        return np.log(chance / (law.cdf(12) - law.cdf(floor))).sum()

    b = fit.coef.to_numpy()
    b = b if len(b) == 3 else np.append(b, np.log(fit.family.constant.value))
    step, se = newton_step(loglik, b)
    close(fit.loglik, loglik(b), 1e-11)
    close(step / se, np.zeros(3), atol=1e-6)
    close(fit.se, se[: len(fit.se)], 1e-5)
    close(fit.aic, 6 - 2 * fit.loglik)


def test_a_transform_counts_its_jacobian_only_in_exact_rows_and_an_open_end_is_kept():
    data = lifetimes()
    data["top"] = np.where(data["event"], data["y"], np.nan)
    data.loc[:9, ["y", "top"]] = [0.0, 2.0]
    fit = gk.glm("log(y) ~ x", data, censored={"upper": "top"}, dispersion="~ x", weights="w")
    x, y, top, w = data[["x", "y", "top", "w"]].fillna(np.inf).to_numpy(float).T

    def law(b):
        sd = np.exp((b[2] + b[3] * x) / 2) / np.sqrt(w)
        return stats.lognorm(sd, scale=np.exp(b[0] + b[1] * x))

    def loglik(b):
        return np.log(np.where(y == top, law(b).pdf(y), law(b).sf(y) - law(b).sf(top))).sum()

    b = fit.coef.to_numpy()
    step, se = newton_step(loglik, b)
    assert fit.nobs == len(data)
    close(fit.loglik, loglik(b))
    close(step / se, np.zeros(4), atol=1e-6)
    close(fit.fitted, law(b).mean())


@pytest.mark.parametrize("family", ["weibull", "gamma"])
def test_very_narrow_intervals_give_the_fit_of_exact_values(family):
    data = lifetimes().assign(top=lambda d: d["y"] + 1e-10)
    exact = gk.glm("y ~ x", data, family, censored={"upper": "y"})
    fit = gk.glm("y ~ x", data, family, censored={"upper": "top"})
    close(fit.coef, exact.coef, 1e-7)
    close(fit.se, exact.se, 1e-6)
    close(fit.loglik, exact.loglik + np.log(data["top"] - data["y"]).sum())


def test_the_box_cox_power_is_at_the_peak():
    data = lifetimes(80)
    fit = gk.glm("boxcox(y) ~ x", data, **RIGHT)
    powers = fit.transform.power + np.array([-0.01, 0.01])
    below, above = (gk.glm(f"boxcox(y, {p}) ~ x", data, **RIGHT).loglik for p in powers)
    assert abs(above - below) < 0.05 * (fit.loglik - above)


def test_a_binomial_count_without_zeros():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"m": rng.integers(2, 7, 90)})
    data = data.assign(y=rng.binomial(data["m"], 0.3)).query("y > 0")
    fit = gk.glm("y ~ 1", data, "binomial", trials="m", truncated={"left": 0})
    law = stats.binom(data["m"], special.expit(fit.coef.iloc[0]))
    close(fit.loglik, (law.logpmf(data["y"]) - law.logsf(0)).sum())
    close(fit.predict(recorded=True) @ data["m"], data["y"].sum(), 1e-7)


def test_recorded_predictions_of_a_tobit_model_have_their_closed_form(tmp_path):
    data = tobit()
    fit = gk.glm("y ~ .", data[["y", "x"]], censored={"left": "y == 0"})
    mu, sigma = fit.predict(), fit.sigma
    close(mu, fit.coef["Intercept"] + fit.coef["x"] * data["x"])
    mean = mu * stats.norm.cdf(mu / sigma) + sigma * stats.norm.pdf(mu / sigma)
    close(fit.predict(recorded=True), mean, 1e-8)
    close(fit.predict(what="median", recorded=True), np.maximum(mu, 0), atol=1e-12)
    close(fit.distribution(recorded=True).cdf(0), stats.norm.cdf(-mu / sigma))
    new, band = data[:5], {"recorded": True, "interval": "confidence"}
    found, z = fit.predict(new, **band), (mu / sigma)[:5]
    slopes = np.array(
        [stats.norm.cdf(z), stats.norm.cdf(z) * new["x"], sigma * stats.norm.pdf(z) / 2]
    )
    close(found["se"], np.sqrt(np.einsum("jn,jk,kn->n", slopes, fit.cov, slopes)), 1e-5)
    assert ((found["lower"] > 0) & (found["lower"] < mean[:5]) & (mean[:5] < found["upper"])).all()
    latent = fit.predict(new, interval="prediction")[["lower", "upper"]]
    close(
        fit.predict(new, interval="prediction", recorded=True)[["lower", "upper"]], latent.clip(0)
    )
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    close(loaded.predict(new, **band), found)
    assert str(loaded) == str(fit)
    assert "left where y == 0" in str(fit)


def test_a_restricted_mean_is_the_area_under_the_survival_curve():
    data = lifetimes().assign(entry=lambda d: d["y"] / 4)
    fit = gk.glm("y ~ x", data, "weibull", **RIGHT, truncated={"left": "entry"})
    row = data[:1]
    law = LAWS["weibull"](fit.predict(row, "link").iloc[0], np.log(fit.family.shape))
    entry = row["entry"].iloc[0]
    area = entry + integrate.quad(law.sf, entry, 5)[0] / law.sf(entry)
    close(fit.predict(row, recorded={"right": 5}), [area], 1e-8)
    close(fit.predict(row), [law.mean()])
    with pytest.raises(gk.InputError, match="does not say at what value"):
        fit.predict(recorded=True)
    with pytest.raises(gk.InputError, match="need 'entry'"):
        fit.predict(row[["x"]], recorded={})


@np.errstate(all="ignore")
def test_far_tails_keep_their_digits():
    # With shape 1 it is exponential, whose excess over any limit has the same distribution.
    low = np.array([1.0, 50.0, 5000.0])
    far = Truncated(Gamma(np.ones(3), np.ones(3)), low, np.full(3, np.inf))
    close(far.mean() - low, np.ones(3), 1e-8)
    close(far.ppf(np.array(0.5)) - low, np.full(3, np.log(2)), 1e-8)
    close(far.logpdf(low + 2), np.full(3, -2.0))
    data = tobit(3000).assign(y=lambda d: np.sin(d.index), event=True)
    data.loc[0, ["y", "event"]] = [500, False]
    fit = gk.glm("y ~ 1", data, **RIGHT)
    law = stats.norm(fit.coef.iloc[0], fit.sigma)
    assert law.logsf(500) < -1000
    close(fit.loglik, law.logpdf(data["y"][1:]).sum() + law.logsf(500))
    close(fit.residuals()[0], (500 - law.mean()) / fit.sigma, 0.002)


@pytest.mark.parametrize(
    ("family", "unit", "more"),
    [
        ("weibull", 1, {}),
        ("weibull", 1, {"dispersion": "~ g"}),
        ("gaussian", 1e-6, {}),
        ("gaussian", 1e6, {"dispersion": "~ g"}),
    ],
)
def test_a_level_with_only_censored_rows_is_separated(family, unit, more):
    data = lifetimes().assign(
        y=lambda d: unit * d["y"], event=lambda d: d["event"] & (d["g"] != "c")
    )
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x + g", data, family, **RIGHT, **more)
    rest = gk.glm("y ~ x + g", data[data["g"] != "c"], family, **RIGHT, **more)
    assert fit.coef["g[T.c]"] == np.inf
    close(fit.coef[rest.coef.index], rest.coef, 1e-6)
    close(fit.se[rest.coef.index], rest.se, 1e-6)
    close(fit.loglik, rest.loglik)
    assert np.isfinite(fit.residuals()).all()


@pytest.mark.parametrize(
    ("family", "side", "formula", "zeros", "limits"),
    [
        ("hurdle_negative_binomial", "right", "y ~ x + g", "~ g", [np.inf, -np.inf]),
        ("zero_inflated_poisson", "left", "y ~ x + g", "~ g", [-np.inf, np.inf]),
        ("hurdle_gamma", "left", "y ~ x", "~ g", [np.inf]),
        ("negative_binomial", "right", "y ~ x + g", None, [np.inf]),
    ],
)
def test_a_censored_level_takes_its_zeros_to_their_limit_too(family, side, formula, zeros, limits):
    data, rng = lifetimes(), np.random.default_rng(1)
    counts = rng.negative_binomial(2, 0.3, 120) * (rng.random(120) < 0.6)
    counts = counts if zeros else rng.negative_binomial(0.05, 0.01, 120)  # with a very long tail
    data["y"] = np.where(data["g"] == "c", 3, counts)
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm(formula, data, family, zeros=zeros, censored={side: "g == 'c'"})
    rest = gk.glm(formula, data[data["g"] != "c"], family, zeros=zeros)
    assert fit.coef.filter(like="T.c").tolist() == limits
    close(fit.coef[rest.coef.index], rest.coef, 1e-5)
    close(fit.loglik, rest.loglik, 1e-10)


def test_a_level_with_only_the_least_count_is_separated():
    data = lifetimes().assign(y=lambda d: np.where(d["g"] == "c", 1, d["w"]))
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ g", data, "poisson", truncated={"left": 0})
    assert fit.coef["g[T.c]"] == -np.inf


def test_counts_without_zeros_can_reach_the_logarithmic_series():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"y": rng.logseries(0.9, 300), "x": rng.normal(size=300)})
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x", data, "negative_binomial", truncated={"left": 0})
    assert (fit.family.theta, fit.coef["Intercept"]) == (0, -np.inf)

    def law(b):
        return stats.logser(special.expit(b[0] + b[1] * data["x"]))

    best = optimize.minimize(lambda b: -law(b).logpmf(data["y"]).sum(), [2, 0])
    close(fit.loglik, -best.fun)
    close(fit.coef["x"], best.x[1], atol=1e-5)
    close(fit.predict(recorded=True), law(best.x).mean(), 1e-4)


def test_a_capped_tweedie_estimates_its_power():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.gamma(rng.poisson(1.5, 60)).clip(0, 4)})
    fit = gk.glm("y ~ 1", data, "tweedie", censored={"right": "y == 4"})
    for power in fit.family.power + np.array([-0.01, 0.01]):
        assert fit.refit(family=gk.family("tweedie", power=power)).loglik < fit.loglik
    close(fit.distribution(recorded=True).logpdf(data["y"]).sum(), fit.loglik)


def test_quantile_residuals_lie_in_the_interval_and_are_normal():
    data = lifetimes(600)
    fit = gk.glm("y ~ x", data, "weibull", **RIGHT)
    found, at_limit = fit.residuals(), special.ndtri(fit.distribution().cdf(data["y"]))
    close(found[data["event"]], at_limit[data["event"]], 1e-7)
    assert (found > at_limit)[~data["event"]].all()
    assert stats.kstest(found, "norm").pvalue > 0.05


def test_checks_and_comparisons_tell_the_right_distribution():
    data = lifetimes(900)
    right = gk.glm("y ~ x", data, "weibull", **RIGHT)
    wrong = gk.glm("log(y) ~ x", data, **RIGHT)
    assert right.check().ok
    assert not wrong.check().ok
    assert gk.compare(wrong, right, folds=2).index[0] == "weibull"


def test_frequencies_scans_and_the_command_line_give_the_same_fit(tmp_path, capsys):
    data, path = lifetimes(), tmp_path / "lives.csv"
    fit = gk.glm("y ~ x", data, "weibull", **RIGHT, frequency="w")
    data.loc[data.index.repeat(data["w"])].to_csv(path, index=False)
    scanned = gk.glm("y ~ x", gk.scan(path), "weibull", **RIGHT)
    close(scanned.coef, fit.coef, 1e-7)
    close(scanned.robust("HC0").se, fit.robust("HC0").se, 1e-7)
    main(["fit", str(path), "y ~ x", "--family", "weibull", "--censored-right", "event == 0"])
    assert f"{fit.family.shape:.4g}" in capsys.readouterr().out


def test_random_effects_are_integrated_out_of_the_censored_likelihood():
    data = lifetimes().assign(k=lambda d: d.index % 10)
    data["y"] *= np.exp(np.linspace(-1, 1, 10))[data["k"]]
    fit = gk.glm("y ~ x + (1 | k)", data, "weibull", **RIGHT, quadrature=15)
    u = np.linspace(-6, 6, 401)[:, None]
    eta = fit.coef.iloc[0] + fit.coef["x"] * data["x"].to_numpy() + fit.random.sd["k"].iloc[0] * u
    law = LAWS["weibull"](eta, np.log(fit.family.shape))
    logs = np.where(data["event"], law.logpdf(data["y"]), law.logsf(data["y"]))
    by_level = logs @ np.eye(10)[data["k"]] + stats.norm.logpdf(u) + np.log(0.03)
    close(fit.loglik, special.logsumexp(by_level, axis=0).sum(), 1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"censored": "event"}, "must be a dict"),
        ({"censored": {"top": "y"}}, "has no key 'top'"),
        ({"censored": {"left": 0}}, "must be a column's name or an expression"),
        ({"censored": {"right": "w"}}, "must be true or false"),
        ({"censored": {"left": "event", "right": "y > 0"}}, "on both sides"),
        ({"censored": {"upper": "x"}}, "must not be below 'y'"),
        ({"truncated": {"left": 1}}, "must be above 1"),
        ({"truncated": {"right": 1}}, "must not pass 1"),
        ({"truncated": {"left": np.nan}}, "must be a finite number"),
        ({"truncated": {"left": 0}, "family": "quasipoisson"}, "no distribution function"),
        ({"truncated": {"left": 0}, "family": "poisson"}, "must be counts"),
    ],
)
def test_bad_limits_are_refused(arguments, message):
    with pytest.raises(gk.InputError, match=message):
        gk.glm("y ~ x", lifetimes(), **arguments)
