"""Tests, intervals, robust errors and penalties of mixed fits, against R and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import close, quietly, refused, written

import glmkit as gk
from glmkit.inference import marginal_profile


def drawn(rows=240):
    rng = np.random.default_rng(3)
    g = rng.integers(0, 16, rows)
    data = pd.DataFrame({"g": g, "top": g // 2, "h": rng.integers(0, 6, rows)})
    data["x"], data["z"] = rng.normal(1, 1, rows), rng.normal(size=rows)
    data["f"], data["arm"] = rng.choice(list("abc"), rows), np.array(list("pqr"))[g % 3]
    eta = 0.3 * data["x"] + 0.3 * (data["f"] == "b") + rng.normal(0, 0.8, 16)[g]
    data["y"] = eta + rng.normal(0, 0.6, 16)[g] * data["x"] + rng.normal(size=rows)
    data["b"] = 1 * (eta > rng.logistic(size=rows))
    data["n"] = rng.poisson(np.exp(eta))
    data["w"] = rng.uniform(0.5, 1.5, rows)
    return data.assign(separated=data["b"] * (data["f"] != "c"))


DATA = drawn()
X = np.column_stack([np.ones(len(DATA)), DATA["x"], DATA["z"]])
Z = np.eye(16)[DATA["g"]]


def fit(formula, *args, **options):
    return quietly(formula, DATA, *args, **options)


def logistic_logliks(eta, sd, y, weights=1.0):
    """Each level's log-likelihood, by a sum over a fine grid."""
    u = np.linspace(-8, 8, 161)
    rows = special.log_expit((2 * y.to_numpy() - 1) * (eta + sd * u[:, None])) * weights
    return special.logsumexp(rows @ Z + stats.norm.logpdf(u)[:, None], axis=0) + np.log(0.1)


def slopes(function, at, h=1e-4):
    steps = h * np.eye(len(at))
    return np.array([function(at + step) - function(at - step) for step in steps]) / (2 * h)


def test_profile_intervals_are_those_of_lme4():
    """Its limits come from splines, which are good to about four decimals."""
    model = fit("y ~ x + (x|g)", reml=False)
    want = [[0.352386, 0.992074], [0.274414, 0.727814], [-0.306588, 0.914438], [0.92348, 1.116918]]
    close(model.random.confint(), want, 0, 3e-4)
    close(fit("y ~ x + (x|g)").confint(), [[-0.421416, 0.339838], [0.01057, 0.56569]], 0, 1e-5)
    crossed = fit("y ~ x + (1|g) + (1|h)", reml=False).random.confint()
    close(crossed, [[0.653351, 1.415862], [0, 0.245186], [1.011288, 1.217288]], 0, 3e-4)
    assert crossed.loc[("h", "sd(Intercept)"), "lower"] == 0


def test_counts_have_the_intervals_and_tests_of_glmmtmb(monkeypatch):
    model = fit("n ~ x + f + (1|g)", "poisson", quadrature=1)
    # glmmTMB cuts the same profile at the quantile of chi-square.
    monkeypatch.setattr(marginal_profile, "critical_root", lambda *_: stats.norm.ppf(0.975))
    close(model.confint()[:2], [[-0.584827, 0.34841], [0.270607, 0.457296]], 0, 3e-5)
    close(np.log(model.random.confint()), [[-0.592685, 0.193002]], 0, 3e-5)
    close(model.random.confint(method="wald"), [[0.537419, 1.168137]], 3e-5)
    close(model.anova()[["statistic", "df"]], [[60.284, 1], [7.9673, 2]], 1e-5)


def test_wald_intervals_of_a_reml_fit_are_those_of_glmmtmb():
    random = fit("y ~ x + (x|g)").random
    want = [[0.380615, 1.036423], [0.289841, 0.753248], [0.921281, 1.114258]]
    close(random.table().iloc[[0, 1, 3], 2:], want, 1e-5)
    assert "cor(Intercept, x)" in repr(random) and "16 levels" in repr(random)


def test_intervals_follow_the_units_and_reach_the_boundary():
    want = fit("y ~ x + (x|g)").random.confint()
    got = fit("I(1e-8 * y) ~ x + (x|g)").random.confint()
    close(got, want * np.array([[1e-8], [1e-8], [1], [1e-8]]), 1e-4)
    none = fit("z ~ x + (x|h)").random.confint()
    assert none["lower"].tolist()[:3] == [0, 0, -1] and none["upper"].iloc[2] == 1


def test_a_separated_coefficient_has_one_finite_limit():
    model = fit("separated ~ f + (1|g)", "binomial", quadrature=15)
    lower, upper = model.confint(names="f[T.c]").iloc[0]
    held = fit(f"separated ~ I(f == 'b') + offset({upper} * (f == 'c')) + (1|g)", "binomial")
    assert lower == -np.inf
    close(2 * (model.loglik - held.loglik), stats.chi2.ppf(0.95, 1), 1e-3)


def test_f_tests_are_those_of_lmertest():
    table = fit("y ~ x * f + arm + poly(z, 2) + (x|g)").anova().drop("f")
    want = [[3.891437, 1, 15.611672], [1.508605, 2, 13.122511], [0.11607, 2, 213.59306]]
    close(table.iloc[:, :3], [*want, [1.256999, 2, 199.948084]], 1e-4)
    model = fit("y ~ x + f + arm + (x|g)")
    close(model.test("x = 0, f[T.b] = arm[T.q]"), [2.247412, 2, 15.298045, 0.139406], 1e-4)
    one = model.test("x = arm[T.q]")[["df_denominator", "lower", "upper"]]
    close(one, [14.152118, -1.19694, 0.835389], 1e-4)


@pytest.mark.parametrize(
    ("small", "large", "statistic", "dfs", "name"),
    [
        ("x", "x + (1|g)", 86.139187, [1, 0], "likelihood ratio, boundary mixture"),
        ("x + (1|g)", "x + f + (1|g)", 2.88926, [2], "likelihood ratio, chi-square"),
        (
            "x + (1|g)",
            "x + (x|g)",
            29.517636,
            [2, 1],
            "restricted likelihood ratio, boundary mixture",
        ),
    ],
)
def test_nested_fits_are_tested_on_one_criterion(small, large, statistic, dfs, name):
    result = gk.anova(fit(f"y ~ {small}"), fit(f"y ~ {large}"))
    p = np.mean([stats.chi2.sf(statistic, df) if df else 0 for df in dfs])
    close(result, [statistic, dfs[0], p], 1e-5)
    assert result.name == name


def test_nested_fits_share_one_approximation():
    large = fit("b ~ x + (1|top) + (1|g)", "binomial")
    laplace = fit("b ~ x + (1|top)", "binomial", quadrature=1)
    result = gk.anova(fit("b ~ x + (1|top)", "binomial"), large)
    close(result["statistic"], 2 * (large.loglik - laplace.loglik), 1e-6)


def test_random_terms_must_be_nested():
    for small, large in [
        ("(1|h)", "(x|g)"),
        ("(x|g)", "(x + z||g)"),
        ("(x|g)", "(z|g)"),
        ("(1|g)", "f"),
    ]:
        with refused("not nested"):
            gk.anova(fit(f"y ~ x + {small}"), fit(f"y ~ x + f + {large}"))
    assert gk.anova(fit("y ~ x + (x||g)"), fit("y ~ x + (x|g)")).name.endswith("chi-square")
    assert "conservative" in gk.anova(fit("y ~ x + (1|g)"), fit("y ~ x + (0 + f|g)")).name


def test_icc_and_sigma():
    model = fit("y ~ x + (x|g)")
    sd, rho = model.random.sd["g"].to_numpy(), model.random.correlation["g"].to_numpy()
    between = np.mean((X[:, :2] @ (rho * np.outer(sd, sd)) * X[:, :2]).sum(axis=1))
    close(model.random.icc["g"], between / (between + model.sigma**2))
    counts = np.log1p(1 / fit("n ~ x + (1|g)", "poisson").fitted.mean())
    for y, family, within in [("b", "binomial", np.pi**2 / 3), ("n", "poisson", counts)]:
        random = fit(f"{y} ~ x + (1|g)", family).random
        close(random.icc["g"], 1 / (1 + within / random.sd["g"].item() ** 2), 1e-6)
    close(fit("y ~ x + (x|g)", dispersion="~ 1").sigma, model.sigma, 1e-5)
    assert np.isnan([fit("y ~ x", dispersion="~ x").sigma, fit("n ~ x", "poisson").sigma]).all()


def test_robust_errors_of_a_normal_model_are_the_dense_sandwich():
    model = fit("y ~ x + z + (1|g)", weights="w")
    v = model.random.sd["g"].item() ** 2 * Z @ Z.T + np.diag(model.sigma**2 / DATA["w"])
    a = np.linalg.solve(v, X)
    influence = np.linalg.solve(X.T @ a, a.T * (DATA["y"] - X @ model.coef).to_numpy())
    for cluster, members in [(None, Z), ("top", np.eye(8)[DATA["top"]])]:
        totals, count = influence @ members, members.shape[1]
        close(model.robust(cluster=cluster).cov, totals @ totals.T * count / (count - 1), 1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_robust_errors_of_a_logistic_model_allow_for_its_variance(weights):
    model = fit("b ~ x + z + (1|g)", "binomial", weights=weights, quadrature=25)
    w = DATA[weights].to_numpy() if weights else 1.0

    def scores(at):
        return slopes(lambda p: logistic_logliks(X @ p[:3], p[3], DATA["b"], w), at)

    at = np.append(model.coef, model.random.sd["g"])
    influence = np.linalg.solve(slopes(lambda p: scores(p).sum(axis=1), at), scores(at))
    se = np.linalg.norm(influence, axis=1) * np.sqrt(16 / 15)
    close((model if weights else model.robust()).se, se[:3], 1e-3)
    if weights:
        close(model.random.table()["se"], se[3:], 1e-3)


def test_laplaces_scores_for_nested_groups_agree_with_the_normal_ones(tmp_path):
    want = fit("y ~ x + (1|top/g)").robust().se
    scan = written(DATA, tmp_path / "rows")
    close(gk.glm("y ~ x + (1|top/g)", scan, dispersion="~ 1").robust().se[:2], want, 1e-4)


def test_what_random_effects_rule_out_is_refused():
    model = fit("y ~ x + (1|g)")
    for call, words in [
        (lambda: model.robust(cluster="h"), "several clusters"),
        (fit("y ~ x + (1|g) + (1|h)").robust, "several clusters"),
        (lambda: model.robust("HC3"), "by cluster"),
        (lambda: model.robust(time="z"), "by cluster"),
        (lambda: gk.anova(fit("y ~ x"), model.robust()), "cannot test a variance"),
        (lambda: fit("b ~ x + (1|g)", "binomial", weights="100 * w"), "within each level"),
        (lambda: model.update(DATA), "cannot be updated"),
        (lambda: gk.generative("f ~ x + (1|g)", DATA), "random effects"),
        (lambda: fit("y ~ x + (1|g)", reml=True, penalty=gk.ElasticNet(1)), "flat prior"),
    ]:
        with refused(words):
            call()


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.3, 0), (0.1, 0.5), (0.05, 1)])
def test_an_elastic_net_is_penalized_generalized_least_squares(alpha, l1_ratio):
    model = fit("y ~ x + z + (1|g)", penalty=gk.ElasticNet(alpha, l1_ratio))
    b, s, n = model.coef.to_numpy(), X.std(axis=0), len(X)
    residuals = DATA["y"].to_numpy() - X @ b

    def covariance(p):
        return p[0] ** 2 * Z @ Z.T + p[1] ** 2 * np.eye(n)

    at = np.array([model.random.sd["g"].item(), model.sigma])
    loglik = lambda p: stats.multivariate_normal.logpdf(residuals, None, covariance(p))  # noqa: E731
    close(slopes(loglik, at), [0, 0], 0, 1e-3)
    close(model.loglik, loglik(at), 1e-7)
    a, ridge = np.linalg.solve(covariance(at), X) * at[1] ** 2, n * alpha * (1 - l1_ratio) * s**2
    pull, lasso = residuals @ a - ridge * b, n * alpha * l1_ratio * s
    close(pull[b != 0], (lasso * np.sign(b))[b != 0], 0, 1e-3)
    assert (abs(pull) < lasso)[b == 0].all() and (b[2] == 0) == (l1_ratio > 0)
    close(model.path([alpha]).iloc[0], b, 1e-4)
    if not l1_ratio:
        close(model.cov, at[1] ** 2 * np.linalg.inv(X.T @ a + np.diag(ridge)), 1e-4)


def test_cross_validation_keeps_the_signal_and_spares_a_random_slopes_mean():
    model = fit("n ~ x + z + (1|g)", "poisson", penalty=gk.ElasticNet("cv", folds=3, rule="min"))
    cv = model.penalty.cv
    assert cv["nonzero"].tolist()[:2] == [0, 1] and model.coef["x"] > 0.3
    assert cv["deviance"].min() < fit("n ~ x + z", "poisson").deviance / len(DATA) / 1.5
    strong = fit("y ~ x + z + (x|g)", penalty=gk.ElasticNet(10))
    close(strong.coef, [*fit("y ~ x + (x|g)", reml=False).coef, 0], 1e-4)


def test_firths_penalty_keeps_separated_coefficients_finite():
    model = fit("separated ~ f + (1|g)", "binomial", penalty="firth", quadrature=25)
    x = np.column_stack([X[:, 0], DATA["f"] == "b", DATA["f"] == "c"])

    def loss(p):
        mu = special.expit(eta := x @ p[:3])
        prior = np.linalg.slogdet(x.T * mu * (1 - mu) @ x)[1] / 2
        return -logistic_logliks(eta, p[3], DATA["separated"]).sum() - prior

    best = optimize.minimize(loss, [0, 0, -3, 1])
    close([*model.coef, *model.random.sd["g"]], best.x, 0, 1e-3)
    null = optimize.minimize(lambda p: loss(np.array([p[0], 0, 0, p[1]])), [0, 1])
    close(model.anova()["statistic"], [2 * (null.fun - best.fun)], 1e-5)
    small = fit("separated ~ (1|g)", "binomial", penalty="firth", quadrature=25)
    close(gk.anova(small, model)["statistic"], 2 * (null.fun - best.fun), 1e-5)
