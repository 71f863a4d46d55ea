"""Predictions, means and effects of mixed fits, against dense algebra, SciPy's integrals and R."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from support import DRAWS, close, draw, model, refused, response, written

import glmkit as gk
from glmkit.mixed.expectation import expectation, lower_roots
from glmkit.model.mixed_prediction import RANDOM
from glmkit.model.prediction import PredictOptions, on_raw

NEW = pd.DataFrame({"x": [0.5, -0.8], "f": ["a", "b"], "g": ["03", "new"], "h": [1, 1]})


@cache
def rows():
    rng, n = np.random.default_rng(5), 240
    g, h, f, x = *rng.integers([[15], [6], [3]], size=(3, n)), rng.uniform(-1, 1, n)
    b, c = rng.normal(size=(2, 15))
    eta = 0.3 + 0.7 * x + 0.3 * f + b[g] + 0.6 * c[g] * x + 0.5 * rng.normal(size=6)[h]
    data = pd.DataFrame({"x": x, "f": np.array([*"abc"])[f], "g": [f"{k:02}" for k in g], "h": h})
    return data.assign(
        y=eta + rng.normal(size=n),
        event=rng.binomial(1, special.expit(2 * eta)),
        count=rng.poisson(np.exp(4 + eta)),
    )


@cache
def fitted(formula, family="gaussian", link=None):
    return gk.glm(formula, rows(), family, link)


def sigma_of(fit, group="g"):
    sd = fit.random.sd[group].to_numpy()
    return np.outer(sd, sd) * fit.random.correlation[group].to_numpy()


def over_normal(function, sd, near=0.0):
    def integrand(z):
        return function(sd * z) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)

    return integrate.quad(integrand, -12, 12, points=[near / sd], epsabs=0, limit=200)[0]


def test_errors_are_those_of_hendersons_equations():
    fit, data = fitted("y ~ x + (x|g) + (1|h)"), rows()

    def design(d):
        g = (d["g"].to_numpy()[:, None] == sorted(set(data["g"]))) * 1.0
        x = d[["x"]].to_numpy()
        return np.hstack([x**0, x, g, g * x, d[["h"]].to_numpy() == np.arange(6)])

    w, new, sigma = design(data), design(NEW), sigma_of(fit)
    information = w.T @ w / fit.sigma**2
    information[2:32, 2:32] += np.kron(np.linalg.inv(sigma), np.eye(15))
    information[32:, 32:] += np.eye(6) / sigma_of(fit, "h")
    variance = np.diag(new @ np.linalg.solve(information, new.T))
    variance = variance + np.array([0, new[1, :2] @ sigma @ new[1, :2]])
    mean = new @ np.linalg.solve(information, w.T @ data["y"] / fit.sigma**2)
    close(
        fit.predict(NEW, interval="confidence")[["estimate", "se"]].T, [mean, variance**0.5], 1e-6
    )
    close(fit.predict(NEW, interval="prediction")["se"] ** 2, variance + fit.sigma**2, 1e-6)


def test_a_balanced_design_has_the_classical_intervals():
    rng, g = np.random.default_rng(0), np.arange(24) // 4
    data = pd.DataFrame({"g": g, "y": 2 * rng.normal(size=6)[g] + rng.normal(size=24)})
    fit, by_level = gk.glm("y ~ (1|g)", data), data.groupby("g")["y"]
    between, within, new = 4 * by_level.mean().var(), by_level.var().mean(), {"g": [9]}
    got = fit.predict(pd.DataFrame(new), interval="confidence", random="marginal")
    close(got["upper"] - got["estimate"], stats.t.isf(0.025, 5) * (between / 24) ** 0.5, 1e-4)
    parts = np.array([between * (1 / 4 + 1 / 24), within * 3 / 4])
    df = parts.sum() ** 2 / (parts**2 / [5, 18]).sum()
    got = fit.predict(pd.DataFrame(new), interval="prediction")
    close(got["upper"] - got["estimate"], stats.t.isf(0.025, df) * parts.sum() ** 0.5, 1e-4)


@pytest.mark.parametrize("sd", [0.01, 0.4, 1, 3, 12])
def test_quadrature_is_accurate_for_any_spread(sd):
    roots = lower_roots(np.full((1, 1, 1), sd**2))
    for function in (special.expit, lambda e: -np.expm1(-np.exp(e))):
        got = expectation(lambda e, _, f=function: f(e[0] - 2), roots, np.ones((1, 1)), 0)
        close(got, over_normal(lambda e, f=function: f(e - 2), sd), 1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_new_level_gets_the_average_over_its_effects(link):
    fit = fitted("event ~ x + (x|g) + (1|h)", "binomial", link)
    z, inverse = np.array([1, -0.8]), fit.family.link.inverse
    eta, variance = fit.coef @ z, z @ sigma_of(fit) @ z
    of_h, alone = fit.random.effects["h"].loc[1].item(), NEW[["x"]]
    want = over_normal(lambda e: inverse(eta + of_h + e), variance**0.5)
    close(fit.predict(NEW)[1], want, 1e-6)
    want = over_normal(lambda e: inverse(eta + e), (variance + sigma_of(fit, "h").item()) ** 0.5)
    close(fit.predict(alone, random="marginal")[1], want, 1e-6)
    close(fit.predict(alone, random="zero")[1], inverse(eta))
    close(fit.predict(NEW, "link")[1], eta + of_h)
    assert fit.predict(NEW.assign(g=[None, "03"])).isna().tolist() == [True, False]


def test_a_marginal_mean_carries_the_error_of_the_variance():
    data = rows()
    fit = gk.glm("event ~ x + (1|g)", data, "binomial", quadrature=41)
    z, w = special.roots_hermitenorm(150)
    levels, sign = pd.get_dummies(data["g"]).to_numpy().T, 2 * data[["event"]].to_numpy() - 1

    def p(theta, x):
        return special.expit(theta[0] + theta[1] * np.reshape(x, (-1, 1)) + theta[2] * z)

    def loglik(theta):
        logs = np.log((1 - sign) / 2 + sign * p(theta, data["x"]))
        return special.logsumexp(levels @ logs, axis=1, b=w).sum()

    def gradient(function, theta):
        return (
            np.array([function(theta + h) - function(theta - h) for h in 1e-3 * np.eye(3)]) / 2e-3
        )

    def mean(theta, x):
        return (p(theta, x) @ w).mean() / w.sum()

    theta = np.append(fit.coef, fit.random.sd["g"])
    cov = np.linalg.inv(-gradient(lambda t: gradient(loglik, t), theta))
    for got, function in (
        (fit.predict(NEW, interval="confidence", random="marginal"), lambda t: mean(t, 0.5)),
        (fit.effects(), lambda t: (mean(t, data["x"] + 1e-4) - mean(t, data["x"] - 1e-4)) / 2e-4),
    ):
        g = gradient(function, theta)
        close(got[["estimate", "se"]].iloc[0], [function(theta), (g @ cov @ g) ** 0.5], 1e-3)


def test_a_mixture_resolves_large_counts():
    fit = fitted("count ~ x + (1|g)", "poisson")
    eta, sd = fit.predict(NEW, "link")[1], fit.random.sd["g"].item()
    found = fit.distribution(NEW[1:])
    for y in (0, 3, 40, 5000):
        for got, exact in ((found.pdf, stats.poisson.pmf), (found.sf, stats.poisson.sf)):
            near = np.log(y + 1) - eta
            want = over_normal(lambda e, f=exact, y=y: f(y, np.exp(eta + e)), sd, near)
            close(got(y), want, 1e-5)
    median = fit.predict(NEW[1:], "median")
    assert found.cdf(median - 1).item() < 0.5 <= found.cdf(median).item()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gamma", {}),
        ("tweedie", {}),
        ("beta", {}),
        ("student_t", {}),
        ("gaussian", {"dispersion": "~ (1|s)"}),
        ("hurdle_poisson", {"zeros": "~ (1|s)"}),
        ("multinomial", {}),
        ("ordinal", {}),
        ("dirichlet", {}),
    ],
)
@np.errstate(all="ignore")
def test_a_new_level_is_the_mixture_of_known_ones(family, options):
    rng, data = np.random.default_rng(1), draw(family, 300)
    data["s"] = rng.integers(15, size=300)
    mean = 0.4 * np.exp(0.35 * rng.normal(size=15).clip(-2, 2))[data["s"]]
    data["y"] = DRAWS[family](rng, mean)
    fit, new = model(family, data, "x + (1|s)", **options), data[:1].assign(s=-1)
    found, estimate = fit.distribution(new), fit._estimate
    eta = on_raw(
        estimate,
        fit._model_frame.parts.only.raw.take(slice(1)),
        None,
        PredictOptions(random="marginal"),
    )
    z = special.ndtri(stats.qmc.Sobol(len(eta.eta), rng=1).random(1 << 13)).T
    values, axes = np.linalg.eigh(eta.effects_cov[..., 0])
    given = estimate.distribution(eta.eta + (axes * values.clip(0) ** 0.5) @ z, None)
    y = response(family, new)
    close(fit.predict(new).to_numpy().ravel(), given.mean().mean(axis=-1), 2e-3)
    close(found.pdf(y), np.exp(given.logpdf(y.to_numpy(float).T)).mean(), 5e-3)
    if not fit.family.classes:
        close(found.var(), given.var().mean() + given.mean().var(), 1e-2)
        limit = found.ppf(0.9)
        close(found.cdf(limit), np.exp(given.log_tails(limit.to_numpy())[0]).mean(), 1e-3)
        assert fit.family.support.discrete or abs(found.cdf(limit).item() - 0.9) < 1e-8


def test_files_keep_the_labels_of_groups_as_written(tmp_path):
    fit, new = fitted("y ~ x + (x|g) + (1|h)"), rows()[:200].copy()
    new.loc[180:, "g"] = "3"  # which is not "03"
    new.loc[:20, "x"] = np.nan
    scan = written(new, tmp_path / "new", (21, 100), "csv")
    fit.predict(scan, interval="prediction", output=tmp_path / "out.parquet")
    want = fit.predict(new, interval="prediction")
    close(pd.read_parquet(tmp_path / "out.parquet")[want.columns], want, equal_nan=True)
    close(fit.distribution(scan).var(), fit.distribution(new).var(), equal_nan=True)
    close(want["estimate"][180:], fit.predict(new.assign(g="new"))[180:])


def test_a_random_slope_warns_of_extrapolation():
    fit = fitted("y ~ f + (x|g)")
    with pytest.warns(gk.PredictionWarning, match="extrapolated"):
        fit.predict(NEW.assign(x=3), random="marginal")
    close(fit.predict(NEW[["f"]], random="zero")[0], fit.coef["Intercept"])
    assert fit.effects().index.tolist() == ["f[T.b]", "f[T.c]"]


def test_an_inverse_link_has_no_average_near_its_pole():
    fit = fitted("exp(y / 2) ~ (1|g)", "gamma", "inverse")
    with pytest.warns(gk.PredictionWarning, match="no average"):
        assert fit.predict(NEW).isna().tolist() == [False, True]


def test_smearing_undoes_the_shrinkage_of_residuals():
    rng, g = np.random.default_rng(2), np.arange(8000) // 2
    b = rng.normal(size=4000)[g]
    data = pd.DataFrame({"g": g, "y": np.exp(b + rng.normal(size=8000))})
    fit = gk.glm("log(y) ~ (1|g)", data)
    close(fit.transform.smearing_factor, np.exp(1 / 2), 0.03)
    close(fit.predict().mean(), np.exp(b + 1 / 2).mean(), 0.05)
    close(fit.predict(pd.DataFrame({"g": [-1]})), np.exp(1), 0.05)


@pytest.mark.parametrize("options", [{}, {"dispersion": "~ x"}])
def test_the_box_cox_power_maximises_the_marginal_likelihood(options):
    data = rows().assign(y=(rows()["y"] + 8) ** 2)
    fit = gk.glm("boxcox(y) ~ x + (1|g)", data, **options)

    def loglik(power):
        return gk.glm(f"boxcox(y, {power}) ~ x + (1|g)", data, reml=False, **options).loglik

    power, (low, _) = fit.transform.power, fit.transform.power_interval
    below, peak, above = (loglik(power + step) for step in (-0.01, 0, 0.01))
    assert abs(above - below) < 0.02 * (2 * peak - above - below)
    close(peak - loglik(low), stats.chi2.isf(0.05, 1) / 2, 1e-4)


@pytest.mark.parametrize("random", ["conditional", "marginal", "zero"])
def test_effects_are_differences_of_predictions(random):
    fit, data = fitted("event ~ x + f + (x|g)", "binomial"), rows()

    def mean(**changes):
        with pytest.warns(gk.PredictionWarning) if "x" in changes else np.errstate():
            return fit.predict(data.assign(**changes), random=random).mean()

    slope = (mean(x=data["x"] + 1e-4) - mean(x=data["x"] - 1e-4)) / 2e-4
    found = fit.effects(random=random)
    close(found.loc[["x", "f[T.c]"], "estimate"], [slope, mean(f="c") - mean(f="a")], 1e-5)
    assert found.attrs["random"] == random and RANDOM[random] in str(found)


def test_a_linear_models_effects_are_its_coefficients():
    fit, data = fitted("y ~ x + f + (x|g)"), rows()
    close(fit.effects().loc[fit.coef.index[1:]], fit.table()[1:], 1e-5)
    one = gk.glm("y ~ x + (0 + x|g) + (1|h)", data)
    # Given the effects, the average slope is x's own coefficient plus a mean of the levels'.
    z = pd.get_dummies(data["g"]).to_numpy(float)
    x = data[["x"]].to_numpy()
    w = np.hstack([x**0, x, z * x, pd.get_dummies(data["h"])])
    prior = np.repeat([0, 1 / sigma_of(one).item(), 1 / sigma_of(one, "h").item()], [2, 15, 6])
    a = np.concatenate([[0, 1], z.mean(axis=0), np.zeros(6)])
    variance = a @ np.linalg.solve(w.T @ w / one.sigma**2 + np.diag(prior), a)
    close(one.effects(random="conditional")["se"], variance**0.5, 1e-5)


def test_means_agree_with_emmeans():
    fit = fitted("y ~ x + f + (x|g)")
    # emmeans(lmer(y ~ x + f + (x|g)), "f", lmer.df = "satterthwaite"), and its pairs()
    close(
        fit.means("f")[["estimate", "se", "df"]].T,
        [
            [0.273884, 0.747403, 1.00953],
            [0.254035, 0.254767, 0.251898],
            [22.3108, 22.6138, 21.6514],
        ],
        1e-3,
    )
    close(
        fit.means("f", pairwise=True)[["df", "p_value", "upper"]].T,
        [
            [218.256, 223.178, 220.406],
            [0.0486161, 0.000790078, 0.384779],
            [-0.00225533, -0.266573, 0.205949],
        ],
        1e-3,
    )


def test_means_are_predictions_on_the_grid():
    fit = fitted("event ~ x + f + (x|g)", "binomial")
    grid, at = pd.DataFrame({"f": [*"abc"], "x": 0.7}), {"x": 0.7}
    for random in ("marginal", "zero"):
        want = fit.predict(grid, interval="confidence", random=random)
        close(fit.means("f", at=at, random=random).drop(columns="df"), want, 1e-6)
    means, ratios = fit.means("f", at=at), fit.means("f", pairwise=True, scale="ratio")
    assert (means.attrs["random"], ratios.attrs["random"]) == ("marginal", "zero")
    close(ratios["estimate"].iloc[0], np.exp(-fit.coef["f[T.b]"]))
    odds = means["estimate"] / (1 - means["estimate"])
    ratios = fit.means("f", pairwise=True, scale="ratio", at=at, random="marginal")
    close(ratios["estimate"].iloc[0], odds["a"] / odds["b"])
    fit = fitted("event ~ f + (1|g)", "binomial")
    pair, effect = fit.means("f", pairwise=True).iloc[0], fit.effects().iloc[0]
    close([-pair["estimate"], pair["se"]], effect[["estimate", "se"]], 1e-6)
    assert "averaged over random effects" in fit.plot("effects").get_suptitle()


def test_a_group_is_not_a_predictor():
    fit = fitted("y ~ x + f + (x|g)")
    for call in (fit.means, fit.effects, lambda name: fit.means("f", at={name: "03"})):
        with refused("'g'", "not a predictor"):
            call("g")
    with refused("marginal"):
        fit.predict(random="marginl")
