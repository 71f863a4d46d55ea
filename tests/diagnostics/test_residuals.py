"""Residuals and influence, against closed forms, SciPy and actual refits."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import (
    close,
    draw,
    every_distribution,
    every_family,
    model,
    quietly,
    refused,
    trials_of,
)

import glmkit as gk
from glmkit.diagnostics.normal_scores import Interval, _functions
from glmkit.diagnostics.residuals import KINDS, kinds
from glmkit.distributions.poisson import Poisson


def redrawn(family, rows, seed=1, **options):
    """A fit to data from its own kind of law."""
    data = draw(family, rows)
    sample = model(family, data, **options).distribution().sample(seed=seed)
    data[list(sample) if sample.ndim == 2 else "y"] = sample
    return model(family, data, **options), data


@every_distribution
def test_quantile_residuals_of_a_right_model_are_independent_normals(family):
    fit, _ = redrawn(family, 1500)
    z = pd.DataFrame(fit.residuals())
    assert z.shape[1] == {"multinomial": 3, "dirichlet": 2}.get(family, 1)
    assert all(stats.kstest(z[k], "norm").pvalue > 0.005 for k in z)
    close(z.corr(), np.eye(z.shape[1]), atol=0.08)


@pytest.mark.parametrize("family", ["poisson", "gamma", "ordinal", "multinomial", "dirichlet"])
def test_simulated_residuals_follow_the_exact_ones(family):
    fit, _ = redrawn(family, 600)
    exact, simulated = (np.ravel(fit.residuals(kind)) for kind in ("quantile", "simulated"))
    assert stats.kstest(simulated, "norm").pvalue > 0.01
    assert np.corrcoef(exact, simulated)[0, 1] > 0.98


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "tweedie", "hurdle_poisson"])
def test_a_quantile_residual_lies_in_its_step_and_is_seeded(family):
    data = draw(family)
    fit = model(family, data)
    u, law = special.ndtr(fit.residuals(seed=3)), fit.distribution()
    assert (u >= law.cdf(np.where(data["y"] > 0, data["y"] - 1e-6, -1)) - 1e-9).all()
    assert (u <= law.cdf(data["y"]) + 1e-12).all()
    assert fit.residuals(seed=3).equals(fit.residuals(seed=3))
    assert not fit.residuals(seed=3).equals(fit.residuals(seed=4))


def test_the_seed_that_drew_the_data_does_not_show_in_the_residuals():
    y = np.random.default_rng(0).random(5000) < 0.5
    z = gk.glm("y ~ 1", {"y": y}, "binomial").residuals(seed=0)
    assert stats.kstest(z, "norm").pvalue > 0.01


@pytest.mark.parametrize("far", [0, 12_000])
def test_residuals_hold_at_sixty_standard_deviations(far):
    data = {"y": [5000, far], "f": [10**12, 1]}
    fit = gk.glm("y ~ 1", data, "poisson", frequency="f")
    mu, z = mpmath.mpf(fit.fitted.iloc[0]), fit.residuals().iloc[1]
    if far:
        ends = [mpmath.gammainc(k, 0, mu, regularized=True) for k in (far + 1, far)]
    else:
        ends = [mpmath.exp(-mu) * 1e-12, mpmath.exp(-mu)]
    assert abs(z) > 60
    assert (z > 0) == (far > 0)
    assert ends[0] <= mpmath.ncdf(-abs(z)) <= ends[1]


@pytest.mark.parametrize("mean", [1e-4, 0.7, 30, 3e5])
def test_tie_averaged_functions_equal_their_integrals_and_have_mean_zero(mean):
    y = np.arange(max(0, int(mean - 9 * mean**0.5)), mean + 9 * mean**0.5 + 12.0)
    with np.errstate(all="ignore"):
        moments = Interval(Poisson(np.full(len(y), np.log(mean))), y).moments()
    close(moments @ stats.poisson.pmf(y, mean), np.zeros(6), atol=1e-7)
    k = len(y) // 2
    z = np.linspace(*stats.norm.isf(stats.poisson.sf([y[k] - 1, y[k]], mean)), 20_001)
    weight = stats.norm.pdf(z)
    close(moments[:, k], np.trapezoid(_functions(z) * weight) / np.trapezoid(weight), 1e-5, 1e-6)


@every_family
def test_each_kind_is_finite_and_labelled_or_refused_with_the_choices(family):
    data = draw(family, 150).rename(index="r{}".format)
    data.loc["r3", "x"] = np.nan
    fit = model(family, data)
    for kind in KINDS:
        if kind not in kinds(fit.family):
            with refused(kind, "'pearson'"):
                fit.residuals(kind)
        elif kind != "simulated":
            values = fit.residuals(kind)
            assert values.index.equals(data.index.drop("r3"))
            assert np.isfinite(values).all(axis=None)
    if not fit.family.classes:
        y = data["y"].drop("r3") / trials_of(family)
        close(fit.residuals("response"), y - fit.fitted, 1e-9, 1e-12)
    close(fit.influence()["leverage"].sum(), fit.nobs - fit.df_resid, 1e-6)


def test_normal_influence_equals_leaving_each_row_out():
    data = draw("gaussian", 25)
    fit = gk.glm("y ~ x + z + I(2 * x)", data, weights="w")
    influence, dfbetas = fit.influence(), fit.dfbetas()
    assert dfbetas["I(2 * x)"].isna().all()
    band = fit.predict(interval="confidence")
    for row in data.index:
        without = gk.glm("y ~ x + z", data.drop(row), weights="w")
        shrinkage, moved = (
            (without.dispersion / fit.dispersion) ** 0.5,
            fit.fitted - without.predict(data),
        )
        close(dfbetas.loc[row][:3], (fit.coef[:3] - without.coef) / fit.se[:3] / shrinkage, 1e-7)
        close(influence["dffits"][row], moved[row] / band["se"][row] / shrinkage, 1e-7)
        close(influence["cooks_distance"][row], data["w"] @ moved**2 / 3 / fit.dispersion, 1e-7)


@pytest.mark.parametrize("family", ["poisson", "beta", "ordinal", "multinomial", "hurdle_poisson"])
def test_one_step_is_close_to_leaving_a_row_out(family):
    data = draw(family, 600)
    fit = model(family, data)
    row = fit.influence()["cooks_distance"].idxmax()
    moved = (fit.coef - model(family, data.drop(row)).coef) / fit.se
    close(fit.dfbetas().loc[row], moved, atol=0.1 * moved.abs().max())


@pytest.mark.parametrize("family", ["gamma", "poisson", "beta"])
def test_a_row_with_a_frequency_is_one_of_its_copies(family):
    data = draw(family, 80)
    counted, copies = (
        model(family, data, frequency="w"),
        model(family, data.loc[data.index.repeat(data["w"])]),
    )
    for result in (gk.Fit.influence, gk.Fit.dfbetas, lambda fit: fit.residuals("standardized")):
        close(result(counted), result(copies).groupby(level=0).first(), 1e-6, 1e-9)


def test_blocks_and_sparse_rows_change_nothing(monkeypatch):
    data = draw("poisson", 900).assign(h=np.arange(900) % 90)
    fit = gk.glm("y ~ x + C(h)", data, "poisson")
    x = (
        pd.get_dummies(data["h"]).assign(x=data["x"]).to_numpy(float)
        * np.sqrt(fit.fitted.to_numpy())[:, None]
    )
    monkeypatch.setattr("glmkit.diagnostics.influence._RUN_VALUES", 5000)
    close(fit.influence()["leverage"], (np.linalg.qr(x)[0] ** 2).sum(axis=1), 1e-6)


def test_separated_rows_have_no_error_and_no_influence():
    data = draw("poisson")
    data.loc[data["g"] == "b", "y"] = 0
    fit, rest = (quietly("y ~ x + g", d, "poisson") for d in (data, data[data["g"] != "b"]))
    assert (fit.residuals("deviance")[data["g"] == "b"] == 0).all()
    assert np.isfinite(fit.residuals()).all()
    close(fit.influence()["leverage"].dropna(), rest.influence()["leverage"], 1e-6)


def test_weights_that_define_no_law_point_to_frequency():
    fit = gk.glm("y ~ x", draw("poisson"), "poisson", weights="w")
    for action in (fit.residuals, fit.check, lambda: fit.plot("qq")):
        with refused("frequency"):
            action()
    with refused("seed"):
        fit.residuals("pearson", seed=-1)
    with refused("'pearson'"):
        fit.residuals("person")
