"""What inference must satisfy in every family."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, draw, every_family, every_kind, every_variance_pair, model, quietly

import glmkit as gk
from glmkit.inference.profile_interval import ProfileInterval

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def sample(family, rows=200):
    return draw(family, rows).assign(firm=np.arange(rows) % 23, t=np.arange(rows))


def results(fit, names):
    robust = [fit.robust(), fit.robust("HC1", cluster="firm"), fit.robust(time="t", lags=2)]
    return [
        *(each.se[names] for each in robust),
        fit.confint(names=names[1:3]),
        fit.anova().loc[["x", "g"]],
        robust[1].anova("wald").loc[["x", "g"]],
        fit.vif()[["x", "g"]],
        fit.means("g"),
        fit.means("g", pairwise=True, adjust="holm"),
        fit.effects("x", "g"),
    ]


@every_kind
def test_frequencies_equal_copies_whatever_the_order_the_blocks_and_the_aliasing(family, fast_path):
    data = sample(family).assign(twice=lambda d: 2 * d["z"])
    copies = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=0)
    counted = model(family, data, "x + z + g", offset="o", frequency="w")
    wanted = results(counted, names := list(counted.coef.index))
    fast_path()
    copied = model(family, copies, "x + z + twice + g", offset="o")
    for got, want in zip(results(copied, names), wanted, strict=True):
        close(got, want, 1e-5, 1e-8)


@every_variance_pair
def test_a_profile_limit_is_where_a_refit_loses_the_critical_deviance(family, link):
    data = draw(family, 100)
    fit = model(family, data, "x + z", link, frequency="w")
    constant = fit.family.constant
    held = gk.family(family, **({constant.name: constant.value} if constant else {}))
    critical = stats.f.ppf(0.9, 1, fit.df_resid if fit.family.free_dispersion else 1e12)
    for name, rest, column in [("x", "z", "x"), ("Intercept", "0 + x + z", "1")]:
        for limit in fit.confint(0.9, names=name).iloc[0]:
            offset = f"{limit} * {column}"
            refit = quietly(
                f"y ~ {rest}", data, held, fit.family.link, frequency="w", offset=offset
            )
            close((refit.deviance - fit.deviance) / fit.dispersion, critical, 1e-6)


@every_family
def test_the_search_finds_the_limits_that_newtons_method_does(family, monkeypatch):
    fit = model(family, draw(family, 150), "x", weights="w")
    names = list(fit.coef.index[[0, -1]])
    direct = fit.confint(names=names)
    monkeypatch.setattr(ProfileInterval, "_by_newton", lambda self, a: None)
    close(fit.confint(names=names), direct, 1e-6, 1e-8)
    assert ((direct["lower"] <= fit.coef[names]) & (fit.coef[names] <= direct["upper"])).all()


@every_family
def test_effects_are_averages_of_predictions(family):
    data = draw(family, 200)
    fit = model(family, data, "poly(x, 2) + g * log(z)", offset="o")

    def average(**changes):
        return np.atleast_1d(fit.predict(data.assign(**changes)).mean())

    slopes = [
        (average(**{k: data[k] + 1e-4}) - average(**{k: data[k] - 1e-4})) / 2e-4 for k in "xz"
    ]
    differences = [average(g=level) - average(g="a") for level in "bcd"]
    close(fit.effects("x", "z", "g")["estimate"], np.ravel(slopes + differences), 1e-5, 1e-9)


@every_family
def test_with_one_factor_means_pairs_effects_and_predictions_agree(family):
    data = draw(family, 200).assign(x=lambda d: d["g"] == "b")
    fit = model(family, data, "x")
    band = fit.predict({"x": [False, True]}, interval="confidence")
    close(fit.means("x"), band.stack() if isinstance(band.columns, pd.MultiIndex) else band)
    pairs, effects = fit.means("x", pairwise=True), fit.effects()
    close(pairs[["estimate", "se"]] * [-1, 1], effects[["estimate", "se"]], 1e-6)
    assert len(fit.plot("effects").axes) == 1


@every_family
def test_a_terms_test_is_that_of_the_fit_without_it(family):
    data = draw(family, 200)
    small, large = (model(family, data, terms, weights="w") for terms in ("x", "x + g"))
    row, nested = large.anova().loc["g"], gk.anova(small, large)
    if family in ("negative_binomial", "tweedie+dispersion"):  # anova() holds theta or the power
        assert 0 < nested["statistic"] <= row["statistic"]
    else:
        close(row, nested, 1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial", "hurdle_poisson"])
def test_separated_rows_leave_the_other_results_alone(family):
    data = sample(family).assign(y=lambda d: d["y"].where(d["g"] != "d", 0))
    options = {"zeros": "~ g"} if family == "hurdle_poisson" else {}
    fit, rest = (gk.glm("y ~ x + g", d, family, **options) for d in (data, data[data["g"] != "d"]))
    names = list(rest.coef.index)
    close(fit.robust().se[names], rest.robust().se, 1e-6)
    close(fit.robust(cluster="firm").se[names], rest.robust(cluster="firm").se, 1e-6)
    close(fit.confint(names=names[:2]), rest.confint(names=names[:2]), 1e-6)
    infinite = fit.confint(names=list(fit.coef.index[np.isinf(fit.coef)]))
    assert len(infinite) and (np.isfinite(infinite).sum(axis=1) == 1).all()
    assert not infinite.isna().any(axis=None)
