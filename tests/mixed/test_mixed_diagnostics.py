"""Residuals, influence, checks and plots of mixed fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import DRAWS, close, every_distribution, model, refused, same_checks, written

import glmkit as gk
from glmkit.diagnostics import plot_data
from glmkit.diagnostics.posterior import at_drawn_effects


def small():
    i = np.arange(60)
    d = pd.DataFrame({"g": i * i // 400, "h": i % 4, "x": np.sin(i), "w": 1 + i % 3})
    eta = 1 + d.x * (0.4 + 0.6 * np.cos(2 * d.g)) + 0.8 * np.sin(3 * d.g) + d.h / 4
    return d.assign(y=np.round(np.exp(eta) + 2 * np.cos(7 * i) + 2))


def grouped(levels=100, size=8, seed=0):
    """Return a generator, and rows with a normal effect b and a predictor v of each level."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(levels), size)
    d = pd.DataFrame({"g": g, "h": rng.integers(12, size=len(g)), "x": rng.uniform(-1, 1, len(g))})
    return rng, d.assign(b=rng.normal(size=levels)[g], v=rng.uniform(-1, 1, levels)[g])


def matrices(fit, d):
    """Return X, Z and the covariance of the effects of y ~ x + (1|g) + (1|h)."""
    z = [pd.get_dummies(d[name]).to_numpy(float) for name in "gh"]
    sd = np.repeat([fit.random.sd[name].item() for name in "gh"], [x.shape[1] for x in z])
    return np.column_stack([np.ones(len(d)), d.x]), np.hstack(z), np.diag(sd**2)


def draws(fit, count):
    """Return draws of the first group's intercepts, with a row for each draw."""
    rng = np.random.default_rng(1)
    each = (at_drawn_effects(fit._estimate, fit._model_frame, rng) for _ in range(count))
    return np.array([replace(fit, _estimate=x).random.effects["g"].iloc[:, 0] for x in each])


def test_leverages_and_residuals_are_those_of_lme4():
    rows, normal = [0, 24, 59], gk.glm("y ~ x + (x|g) + (1|h)", small())
    close(normal.influence()["leverage"][rows], [0.10105334, 0.28413606, 0.34157854], 1e-4)
    close(normal.residuals("pearson")[rows], [0.68228362, 1.40994610, -0.50036648], 1e-4)
    counts = gk.glm("y ~ x + (1|g)", small(), "poisson", quadrature=1)
    close(counts.residuals("deviance")[rows], [-0.02896944, 0.55122541, -0.02168433], atol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_leverage_is_the_diagonal_of_the_hat_matrix(family):
    d = small().assign(y=lambda d: d.y + 1)
    fit = gk.glm("y ~ x + (1|g) + (1|h)", d, family, "log")
    x, z, prior = matrices(fit, d)
    w = fit.fitted.to_numpy() if family == "poisson" else np.full(len(d), 1 / fit.dispersion)
    a = np.sqrt(w)[:, None] * np.hstack([x, z @ np.sqrt(prior)])
    hat = a @ np.linalg.solve(a.T @ a + np.diag(np.arange(a.shape[1]) > 1), a.T)
    close(fit.influence()["leverage"], np.diag(hat), 1e-7)


def test_deletion_is_exact_for_a_normal_response_given_the_variances():
    d = small()
    fit = gk.glm("y ~ x + (1|g) + (1|h)", d, weights="w")
    x, z, prior = matrices(fit, d)
    v, y = z @ prior @ z.T + np.diag(fit.dispersion / d.w), d.y.to_numpy()
    for row in (0, 31, 59):
        keep = np.arange(60) != row
        precision = np.linalg.inv(v[np.ix_(keep, keep)])
        beta = np.linalg.solve(x[keep].T @ precision @ x[keep], x[keep].T @ precision @ y[keep])
        left, change = (y - x @ beta)[keep], fit.coef - beta
        ratio = np.sqrt(left @ precision @ left / 57)
        close(fit.dfbetas().loc[row], change / fit.se / ratio, 1e-6)
        distance = change @ np.linalg.solve(fit.cov, change) / 2
        close(fit.influence()["cooks_distance"][row], distance, 1e-6)
        close(fit.residuals("studentized")[row], fit.residuals("standardized")[row] / ratio, 1e-6)


def test_draws_follow_a_posterior_that_is_far_from_normal():
    rng, d = grouped(3000, 2)
    d["y"] = rng.poisson(np.exp(1.5 * d.b - 1))
    fit = gk.glm("y ~ (1|g)", d, "poisson")
    found = draws(fit, 5)[:, d.groupby("g").y.sum() == 0].ravel()
    b = np.linspace(-9, 9, 4001)
    density = np.exp(-2 * np.exp(fit.coef.item() + b) - (b / fit.random.sd["g"].item()) ** 2 / 2)
    assert (
        stats.kstest(found, lambda x: np.interp(x, b, density.cumsum() / density.sum()))[1] > 0.01
    )


def test_draws_of_crossed_effects_have_the_posterior_mean():
    rng, d = grouped(1500, 3)
    d["y"] = rng.binomial(1, special.expit(1.5 * d.b + rng.normal(0, 0.5, 12)[d.h] - 2))
    fit = gk.glm("y ~ (1|g) + (1|h)", d, "binomial")
    # Their mean is the score of the intercept, and so is zero, where that of the modes is not.
    assert abs(draws(fit, 8).mean()) < 0.025 < abs(fit.random.effects["g"].mean().item())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_quantile_residuals_are_standard_normal_and_independent_in_pairs(family):
    rng, d = grouped(2000, 2)  # from seed 0, as the residuals are
    d["y"] = rng.normal(d.b) if family == "gaussian" else rng.poisson(np.exp(1 + d.b))
    fit = gk.glm("y ~ x + (1|g)", d, family)
    z = fit.residuals().to_numpy()
    assert stats.kstest(z, "norm").pvalue > 0.01 and fit.residuals("pearson").std() < 0.85
    assert abs(np.corrcoef(z[::2], z[1::2])[0, 1]) < 0.06
    assert np.array_equal(z, fit.residuals()) and not np.array_equal(z, fit.residuals(seed=1))


FAULTS = {
    None: lambda rng, d: rng.poisson(np.exp(1 + d.b / 2)),
    "dispersion": lambda rng, d: rng.poisson(np.exp(1 + d.b / 2) * rng.gamma(4, 1 / 4, len(d))),
    "curvature": lambda rng, d: rng.poisson(np.exp(1 + d.b / 2 + 2 * d.v**2)),
    "normality": lambda rng, d: rng.poisson(np.exp(1 + np.sign(d.b))),
    "slopes": lambda rng, d: rng.poisson(np.exp(1 + d.b / 2 + rng.normal(0, 0.5, 100)[d.g] * d.x)),
    "confounding": lambda rng, d: rng.poisson(
        np.exp(1 + d.b / 2 + 3 * d.groupby("g").x.transform("mean"))
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_clear_cause_is_named_whatever_the_seed(cause):
    rng, d = grouped()
    fit = gk.glm("y ~ x + v + (1|g)", d.assign(y=FAULTS[cause](rng, d)), "poisson")
    for seed in range(3):
        checks = fit.check(seed=seed)
        assert checks.diagnosis == cause and "quasi" not in "".join(checks.table["advice"])


def test_advice_about_groups_mends_the_fault():
    rng, d = grouped()
    d["y"] = rng.normal(d.b + rng.normal(size=12)[d.h] + rng.normal(size=100)[d.g] * d.x)
    assert "+ (1|g)" in gk.glm("y ~ x", d).check(group="g").table["advice"]["dependence"]
    fit = gk.glm("y ~ x + (1|g)", d)
    assert "random effects of g" in fit.check(group="g").skipped["dependence"]
    advice = fit.check(group="h").table["advice"]
    assert "+ (1|h)" in advice["dependence"] and "(x|g)" in advice["slopes"]
    assert gk.glm("y ~ x + (x|g) + (1|h)", d).check(group="h").ok


def test_overdispersed_trials_are_offered_the_beta_binomial_and_an_effect_for_each_row_serves():
    rng, d = grouped()
    d = d.assign(y=rng.binomial(20, special.expit(rng.normal(d.b, 0.6))), row=d.index)
    fit = gk.glm("y ~ x + (1|g)", d, "binomial", trials=20)
    assert fit.check().table["advice"]["dispersion"] == 'Try family="beta_binomial".'
    assert gk.glm("y ~ x + (1|g) + (1|row)", d, "binomial", trials=20).check().ok


@every_distribution
def test_every_family_passes_its_checks_and_has_influence(family):
    rng, d = grouped(40, 16)
    d["y"] = DRAWS[family.split("+")[0]](rng, 0.4 * np.exp(0.15 * d.b.to_numpy()))
    d["y2"], d["y3"] = rng.gamma([[2], [3]], size=(2, len(d)))
    fit = model(family, d, "x + (1|g)", quadrature=1)
    assert fit.check().p_value > 0.001
    close(np.std(fit.residuals().to_numpy()), 1, 0.1)
    # The trace of the hat matrix counts each free coefficient, and a share of each effect.
    free, effects = fit._estimate.n_free, fit.random.effects["g"].size
    assert free - 1e-6 < fit.influence()["leverage"].sum() < free + effects


def test_a_ridge_enters_the_leverages_and_is_left_out_of_the_checks():
    rng, d = grouped()
    d["y"] = rng.normal(d.b + d.x + rng.normal(size=12)[d.h])
    fit = gk.glm("y ~ x + (1|g) + (1|h)", d, penalty=gk.ElasticNet(0.5, 0, standardize=False))
    x, z, prior = matrices(fit, d)
    a = np.hstack([x, z @ np.sqrt(prior / fit.dispersion)])
    penalty = np.diag([0, 0.5 * len(d), *np.ones(len(prior))])
    close(fit.influence()["leverage"], np.diag(a @ np.linalg.solve(a.T @ a + penalty, a.T)), 1e-7)
    assert fit.check().ok


def test_response_residuals_of_a_transformed_response_are_from_the_fitted_means():
    d = small().assign(y=lambda d: d.y + 1)
    fit = gk.glm("log(y) ~ x + (1|g)", d)
    close(fit.residuals("response"), d.y - fit.fitted)


def test_frequencies_count_as_copies():
    rng, d = grouped()
    d = d.assign(y=rng.poisson(np.exp(d.b)), n=rng.integers(1, 3, len(d)))
    copies = d.loc[d.index.repeat(d.n)].reset_index(drop=True)
    fit = gk.glm("y ~ x + (1|g)", d, "poisson", frequency="n")
    want = gk.glm("y ~ x + (1|g)", copies, "poisson")
    close(fit.influence().loc[d.index.repeat(d.n)], want.influence(), 1e-4, 1e-7)
    rows = ["normality", "slopes", "confounding"]
    close(*(x.check().table["p_value"][rows] for x in (fit, want)), 1e-3)


@pytest.mark.parametrize("place", ["scan", "dask"])
def test_streamed_rows_give_the_same_results(place, tmp_path, many_rows):
    many_rows()
    rng, d = grouped()
    d["y"] = rng.poisson(np.exp(d.b + rng.normal(0, 0.4, 12)[d.h]))
    if place == "scan":
        source = written(d, tmp_path / "rows")
    else:
        source = pytest.importorskip("dask.dataframe").from_pandas(d, 2)
    fit, want = (gk.glm("y ~ x + (1|g) + (1|h)", x, "poisson") for x in (source, d))
    same_checks(fit.check(), want.check(), 1e-4)
    for name in ("residuals", "influence", "dfbetas"):
        getattr(fit, name)(output=(path := tmp_path / f"{name}.parquet"))
        close(
            pd.read_parquet(path).drop(columns="row").squeeze(), getattr(want, name)(), 1e-4, 1e-6
        )
    (ours,) = plot_data.panels(fit._estimate, fit._model_frame, "leverage", rng)
    close(ours.cooks_distance.max(), want.influence()["cooks_distance"].max(), 1e-4)


def test_a_caterpillar_plot_names_levels_as_text_and_in_order(tmp_path):
    rng, d = grouped(12)
    d = d.assign(y=rng.normal(d.b), g=[f"$\\b{k}^$<i>" for k in d.g])
    fit = gk.glm("y ~ x + (1|g)", d)
    (ax,) = (figure := fit.plot("random")).axes
    effects = fit.random.effects["g"].iloc[:, 0].sort_values()
    assert [label.get_text() for label in ax.get_yticklabels()] == effects.index.tolist()
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    close(ends[:, 1], effects + 1.959964 * fit.random.se["g"].iloc[:, 0][effects.index], 1e-6)
    assert "$\\b3^$&lt;i&gt;" in figure.svg()
    fit.report(tmp_path / "page.html")
    assert 'alt="Effects of g' in (tmp_path / "page.html").read_text()
    with refused("no random effects"):
        gk.glm("y ~ x", d).plot("random")


def test_a_caterpillar_plot_of_many_levels_stays_small():
    rng, d = grouped(5000, 2)
    (ax,) = gk.glm("y ~ (1|g)", d.assign(y=rng.normal(d.b))).plot("random").axes
    assert len(ax.get_yticks()) == 2 and len(ax.collections[0].get_segments()) < 200
    assert "5,000 levels" in ax.get_ylabel()
