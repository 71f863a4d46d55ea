"""Robust errors, tests, means and effects against R (cases/inference.R) and closed forms."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import close, draw, model, quietly, refused

import glmkit as gk
from glmkit.execution import groups
from glmkit.inference import changed_rows, multiplicity

R = json.loads((Path(__file__).parents[1] / "cases/inference.json").read_text("utf-8"))
DATA = pd.DataFrame(R["data"])
TERMS = "b + g + h + ns(x, 2) + log(z) + g:log(z)"
every_classic = pytest.mark.parametrize("name", R["classic"])


@cache
def classic(name):
    response, arguments = {
        "poisson": ("count", {"family": "poisson", "offset": "log(years)"}),
        "probit": ("event", {"family": "binomial", "link": "probit"}),
        "gamma": ("amount", {"family": "gamma", "weights": "w"}),
    }[name]
    return gk.glm(f"{response} ~ {TERMS}", DATA, **arguments), R["classic"][name]


@every_classic
@pytest.mark.parametrize("chunked", [False, True])
def test_robust_errors_equal_sandwichs(name, chunked, monkeypatch):
    if chunked:
        monkeypatch.setattr(groups, "VALUES", 100)
    fit, want = classic(name)
    for kind, se in want["hc"].items():
        close(fit.robust(kind).se, se, 1e-6)
    close(fit.robust("HC1", cluster="firm").se, want["cluster_hc1"], 1e-6)
    close(fit.robust(time="t", lags=3).se, want["newey_west"], 1e-6)
    close(fit.robust(time="year", lags=2).se, want["panel"], 1e-6)


def test_two_way_clusters_equal_sandwichs():
    fit = gk.glm("count ~ x + z", DATA, "poisson").robust(cluster=["firm", "year"])
    close(fit.se, R["two_way"], 1e-6)
    assert "semidefinite" not in str(fit)
    wide, want = classic("poisson")
    repaired = wide.robust(cluster=["firm", "year"])
    assert "semidefinite" in str(repaired)
    assert (repaired.se > want["two_way"]).all()


def test_clusters_in_models_with_several_predictors_equal_sandwichs():
    beta = gk.glm("share ~ x + g", DATA, "beta", dispersion="~ z")
    inflated = gk.glm("count ~ x + g", DATA, "zero_inflated_poisson", zeros="~ z")
    close(beta.robust(cluster="firm").se, R["extended"]["beta"], 1e-6)
    close(inflated.robust(cluster="firm").se, R["extended"]["zip"], 1e-4)  # pscl differences


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_leverage_with_several_predictors_reduces_to_the_classic_one(kind):
    hurdle = gk.glm("count ~ x", DATA, "hurdle_poisson", zeros="~ z + g").robust(kind)
    alone = gk.glm("I(count == 0) ~ z + g", DATA, "binomial").robust(kind)
    close(hurdle.se.filter(like="zeros:"), alone.se, 1e-7)


def test_a_row_of_leverage_one_takes_the_models_variance():
    data = DATA.assign(alone=DATA.index == 0)
    fit = gk.glm("amount ~ x + alone", data).robust()
    close(fit.se[:2], gk.glm("amount ~ x", data[1:]).robust().se)
    assert fit.se["alone"] > np.sqrt(fit.dispersion)
    assert "leverage is 1 in 1 row" in str(fit)


def test_the_choice_of_errors_carries_everywhere():
    plain = gk.glm("count ~ h", DATA, "poisson")
    fit, t = plain.robust(cluster="firm"), stats.t(11)
    (b0, b1), (se0, se1), name = fit.coef, fit.se, "h[T.v]"
    p, margin = 2 * t.sf(abs(b1 / se1)), t.ppf(0.975) * np.array([-1, 1])
    close(fit.table().loc[name], [b1, se1, b1 / se1, p, *(b1 + margin * se1)])
    band = fit.predict({"h": "u"}, interval="confidence").iloc[0]
    close(band[["lower", "upper"]], np.exp(b0 + margin * se0))
    close(fit.means("h").loc["u"], band)
    close(fit.test(name)[["p_value", "se"]], [p, se1])
    gradient = np.exp(b0 + b1) - np.array([np.exp(b0), 0])
    close(fit.effects()["se"], np.sqrt(gradient @ fit.cov @ gradient), 1e-7)
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(fit.confint().loc[name], b1 + margin * se1)
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(fit.anova()["p_value"], p)
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(gk.anova(gk.glm("count ~ 1", DATA, "poisson"), fit)["p_value"], p)
    assert "clustered by firm (12 clusters)" in str(fit)
    assert "only 12 clusters" in str(fit)
    assert plain.se[name] != se1


def test_few_clusters_cannot_test_many_coefficients():
    fit = classic("poisson")[0].robust(cluster="h")
    with refused("singular", "fewer restrictions"):
        fit.test("g[T.b] = 0, g[T.c] = 0")
    with pytest.warns(gk.GlmkitWarning, match="too few clusters"):
        assert np.isnan(fit.anova("wald").loc["g", "p_value"])


@every_classic
def test_wald_tests_equal_cars(name):
    fit, want = classic(name)
    table = fit.robust().anova("wald")
    chi_square = table["statistic"] * (table["df"] if name == "gamma" else 1)
    close(np.column_stack([table["df"], chi_square]), want["wald_anova"], 1e-6)
    result = fit.test("g[T.b] = g[T.c], 2 * b = 0.5")
    close(result[["statistic", "p_value"]], want["test"], 1e-6)


@pytest.mark.parametrize(
    "spelling",
    [
        "g[T.b]:log(z) = g[T.c]:log(z) = 0",
        ["`g[T.b]:log(z)`", "-g[T.c]:log(z)/2 == 0"],
        "g[T.b]:log(z)=0,g[T.c]:log(z)=0,(g[T.b]:log(z)+1e0)*2=2-g[T.c]:log(z)",
    ],
)
def test_every_spelling_of_a_hypothesis_is_the_same_test(spelling):
    fit = classic("gamma")[0]
    close(fit.test(spelling), fit.anova("wald").loc["g:log(z)"])


@every_classic
def test_means_and_contrasts_equal_emmeans(name):
    fit, want = classic(name)
    at = {"years": 2} if name == "poisson" else None
    columns = ["estimate", "se", "p_value", "lower", "upper"]
    close(fit.means("g", at=at), want["means"], 1e-6)
    for adjust, pairs in want["link_pairs"].items():
        got = fit.means("g", pairwise=True, scale="link", adjust=adjust)
        close(got[columns], pairs, 1e-5, 1e-13)  # R's own accuracy in Tukey's quantile and tail
    got = fit.means("g", pairwise=True, at=at)
    close(got[columns], want["response_pairs"], 1e-5, 1e-13)
    assert list(got.index) == ["a - b", "a - c", "b - c"]


def test_means_hold_the_offset_at_its_mean_and_give_ratios():
    fit = gk.glm("count ~ C(b) + x", DATA, "poisson", offset="log(years)")
    new = {"b": [0, 1], "x": DATA["x"].mean(), "years": stats.gmean(DATA["years"])}
    close(fit.means("C(b)"), fit.predict(new, interval="confidence"))
    ratio = fit.means("b", pairwise=True, scale="ratio")
    close(ratio.loc["0 / 1", "estimate"], np.exp(-fit.coef["C(b)[T.1]"]))
    assert ratio.columns.name == "rate ratio"


def test_many_pairs_are_interpolated_to_the_same_p_values():
    z = np.random.default_rng(0).normal(0, 2, 435)
    p, _ = multiplicity.adjusted("tukey", z, 30, np.inf, 0.95)
    close(p, stats.studentized_range.sf(np.sqrt(2) * abs(z), 30, np.inf), 1e-4, 1e-9)


@every_classic
@pytest.mark.parametrize("chunked", [False, True])
def test_effects_equal_marginaleffects(name, chunked, monkeypatch):
    if chunked:
        monkeypatch.setattr(changed_rows, "_CHUNK_VALUES", 1000)
    fit, want = classic(name)
    got = fit.effects("b", "g", "x", "z")
    assert list(got.index) == ["b", "g[T.b]", "g[T.c]", "x", "z"]
    close(got[["estimate", "se"]], want["effects"], 1e-5)


def test_effects_and_tests_with_several_predictors_equal_rs():
    want, columns = R["extended"], ["estimate", "se"]
    inflated = gk.glm("count ~ x + g", DATA, "zero_inflated_poisson", zeros="~ z")
    softmax = gk.glm("class ~ x + g", DATA, "multinomial")
    close(inflated.effects("g", "x", "z")[columns], want["zip_effects"], 1e-4)
    close(softmax.effects("x")[columns], want["softmax_effects"], 1e-5)
    close(softmax.anova(), want["softmax_anova"], 1e-6)
    ordinal = gk.glm("class ~ x + g", DATA, gk.family("ordinal", levels=list("klm")))
    close(ordinal.confint()[:3], want["ordinal_profile"], 1e-4)  # R interpolates


def test_the_effects_of_a_linear_model_are_its_coefficients():
    data = DATA.assign(two=DATA["b"] * 3 + 1, wide=DATA["z"] > 4)
    fit = gk.glm("amount ~ x + two + wide + C(g, Treatment('b')) + C(w)", data)
    pd.testing.assert_frame_equal(fit.effects(), fit.table()[1:], rtol=1e-6)


def test_a_slope_is_exact_across_magnitudes_and_absent_at_steps():
    rng = np.random.default_rng(0)
    data = DATA.assign(u=np.exp(rng.normal(0, 5, 120)), v=DATA["b"] * rng.uniform(1e4, 1e6, 120))
    fit = gk.glm("amount ~ log(u) + log1p(v) + I(years >= 2) + firm + I(firm > 3)", data)
    with pytest.warns(gk.GlmkitWarning, match="'years' is NaN"):
        got = fit.effects()
    factors = [np.mean(1 / data["u"]), np.mean(1 / (1 + data["v"])), np.nan, 1]
    close(
        got[["estimate", "se"]].T,
        factors * np.array([fit.coef[1:5], fit.se[1:5]]),
        1e-7,
        equal_nan=True,
    )


def test_what_an_empty_cell_leaves_open_is_nan():
    data = DATA[(DATA["g"] != "a") | (DATA["h"] != "u")]
    fit = gk.glm("amount ~ g * h + x", data)
    with pytest.warns(gk.GlmkitWarning, match="mean of 'a' is NaN.*empty cell"):
        assert list(fit.means("g")["estimate"].isna()) == [True, False, False]
    with pytest.warns(gk.GlmkitWarning, match="empty cell"):
        assert list(fit.effects()["estimate"].isna()) == [True, True, True, False]
    with pytest.warns(gk.GlmkitWarning, match="'a - b', 'a - c' is NaN"):
        assert list(fit.means("g", pairwise=True)["p_value"].isna()) == [True, True, False]
    close(fit.anova(), fit.anova("wald"))
    assert list(fit.anova()["df"]) == [2, 1, 1, 1]


def test_nested_fits_equal_rs():
    small, large = (gk.glm(f"amount ~ {terms}", DATA, "gamma") for terms in ("x", "x * g"))
    close(gk.anova(small, large), R["nested"]["f"], 1e-6)
    poisson = gk.glm("count ~ x", DATA, "poisson")
    result = gk.anova(poisson, gk.glm("count ~ x + g", DATA, "negative_binomial"))
    statistic = R["nested"]["mixture"]
    close(result, [statistic, 3, stats.chi2.sf(statistic, [2, 3]).mean()], 1e-6)


@pytest.mark.parametrize("kind", ["", "zero_inflated_", "hurdle_"])
def test_theta_on_its_boundary_halves_the_p_value(kind):
    small, large = (quietly("count ~ x", DATA, kind + f) for f in ("poisson", "negative_binomial"))
    statistic = 2 * (large.loglik - small.loglik)
    close(gk.anova(small, large), [statistic, 1, stats.chi2.sf(statistic, 1) / 2])


def test_other_kinds_of_nesting():
    def likelihood_ratio(small, large, df):
        statistic = 2 * (large.loglik - small.loglik)
        close(gk.anova(small, large), [statistic, df, stats.chi2.sf(statistic, df)])

    def counts(terms, family="poisson", **options):
        return gk.glm(f"count ~ {terms}", DATA, family, **options)

    likelihood_ratio(counts("x + I(x**2)"), counts("poly(x, 3)"), 1)
    likelihood_ratio(counts("I(g == 'b')"), counts("0 + g"), 1)
    fixed, free = counts("x", offset="log(years)"), counts("x + log(years)")
    likelihood_ratio(fixed, free, 1)
    with pytest.warns(gk.GlmkitWarning, match="Wald"):
        close(gk.anova(fixed, free.robust()), free.robust().test("log(years) = 1")[:3])
    geometric = gk.family("negative_binomial", theta=1)
    likelihood_ratio(counts("x", geometric), counts("x", "negative_binomial"), 1)
    likelihood_ratio(counts("x", "gaussian"), counts("x", "gaussian", dispersion="~ g"), 2)
    constant = gk.glm("years ~ x", DATA, "exponential")
    likelihood_ratio(constant, constant.refit(family="weibull"), 1)
    likelihood_ratio(constant, constant.refit(family="weibull", dispersion="~ z"), 2)
    likelihood_ratio(constant, constant.refit(". ~ . + z", family="gamma"), 2)
    for family, weights in (("gamma", "w"), (gk.family("weibull", shape=2), None)):
        small = constant.refit(weights=weights)
        with pytest.raises(gk.InputError, match="not nested"):
            gk.anova(small, small.refit(". ~ . + z", family=family))
    even = [gk.glm("w ~ x", DATA, family) for family in ("poisson", "negative_binomial")]
    assert gk.anova(*even)["p_value"] == 1


@pytest.mark.parametrize(
    ("formula", "options", "mention"),
    [
        ("count ~ z + g", {}, "cannot reproduce 'x'"),
        ("count ~ 1", {}, "small fit first"),
        ("count ~ I(2 * x)", {}, "one model"),
        ("count ~ x + g", {"offset": "z / 9"}, "the offset"),
        ("count ~ x + gap", {}, "'gap' has missing values"),
        ("w ~ x + g", {}, "different responses"),
        ("count ~ x + g", {"weights": "w"}, "different weights"),
        ("count ~ x + g", {"link": "sqrt"}, "sqrt link"),
        ("count ~ x + g", {"family": "quasipoisson"}, "not nested"),
        ("count ~ x + g", {"family": "tweedie"}, "not nested"),
        ("count ~ x + g", {"penalty": "firth"}, "Firth"),
    ],
)
def test_fits_that_do_not_nest_are_refused(formula, options, mention):
    data = DATA.assign(gap=DATA["z"].where(DATA.index > 0))
    large = gk.glm(formula, data, **{"family": "poisson", **options})
    with refused(mention):
        gk.anova(gk.glm("count ~ x", data, "poisson"), large)


@pytest.mark.parametrize(
    ("family", "link", "name"),
    [
        ("binomial", "logit", "odds ratio"),
        ("binomial", "log", "risk ratio"),
        ("binomial", "cloglog", "hazard ratio"),
        ("binomial", "probit", "exp(coefficient)"),
        ("quasipoisson", "log", "rate ratio"),
        ("negative_binomial", "log", "rate ratio"),
        ("gamma", "log", "mean ratio"),
        ("ordinal", "logit", "cumulative odds ratio"),
    ],
)
def test_ratios_are_named(family, link, name):
    fit = model(family, draw(family), "x", link)
    assert fit.table(exponentiate=True).columns.name == name
    assert name in fit.summary(exponentiate=True)


def test_a_level_with_no_events_has_the_one_limit_of_its_closed_form():
    data = {"g": list("aaabbbb"), "y": [2, 3, 5, 0, 0, 0, 0]}
    fit, rise = quietly("y ~ g", data, "poisson"), stats.chi2.ppf(0.95, 1) / 2
    close(fit.confint().loc["g[T.b]"], [-np.inf, np.log(3 / 4 * np.expm1(rise / 10))], 1e-7)
    close(
        fit.confint().loc["Intercept"],
        gk.glm("y ~ 1", {"y": [2, 3, 5]}, "poisson").confint().iloc[0],
    )
    assert re.search(r"g\[T.b\] +-inf +-inf +-1.840", fit.summary(profile=True))
    assert 'penalty="firth"' in str(fit)


def test_complete_separation_has_one_finite_limit():
    x, y = np.array([-3, -2, -0.5, 1, 2, 4]), np.array([0, 0, 0, 1, 1, 1])
    limits = quietly("y ~ x", {"x": x, "y": y}, "binomial").confint()

    def loss(intercept):
        return np.logaddexp(0, (1 - 2 * y) * (intercept + limits.loc["x", "lower"] * x)).sum()

    close(2 * optimize.minimize_scalar(loss).fun, stats.chi2.ppf(0.95, 1), 1e-7)
    assert limits.loc["x", "upper"] == np.inf
    assert list(limits.loc["Intercept"]) == [-np.inf, np.inf]


def test_a_profile_stops_at_the_edge_of_the_possible_means():
    data = {"x": [0, 1, 1, 2, 2, 3, 3], "y": [0, 4, 5, 3, 4, 5, 4]}
    lower = gk.glm("y ~ x", data, "poisson", "identity").confint().loc["Intercept", "lower"]
    close(lower, 0, atol=1e-7)


def test_inflation_that_the_data_cannot_rule_out_has_no_lower_limit():
    counts = {"y": [0, 1, 2, 3, 4, 5], "n": [9, 13, 14, 9, 4, 2]}
    fit = gk.glm("y ~ 1", counts, "zero_inflated_poisson", frequency="n")
    lower, upper = fit.confint().loc["zeros:Intercept"]
    assert lower == -np.inf < fit.coef["zeros:Intercept"] < upper < 0


def test_plots_show_the_means_and_keep_names_as_text():
    data = DATA.rename(columns={"x": "$x_$"})
    fit = gk.glm("count ~ `$x_$` + g", data, "poisson")
    along, by_level = (figure := fit.plot("effects")).axes
    x, mean = along.lines[0].get_data()
    each = [fit.predict({"$x_$": x, "g": level}) for level in "abc"]
    close(mean, stats.gmean(each))
    close(by_level.lines[0].get_ydata(), fit.means("g")["estimate"])
    assert "$x_$" in figure.svg()


@pytest.mark.parametrize(
    ("call", "mention"),
    [
        (lambda fit: fit.robust("HC9"), "'HC3'"),
        (lambda fit: fit.robust(cluster="frim"), "Did you mean 'firm'"),
        (lambda fit: fit.robust(cluster=DATA["firm"]), "by its name"),
        (lambda fit: fit.robust(cluster="gap"), "missing in 1 row"),
        (lambda fit: fit.robust(cluster="one"), "single value"),
        (lambda fit: fit.robust(cluster=[]), "one or two"),
        (lambda fit: fit.robust("HC3", cluster="firm"), "independent rows"),
        (lambda fit: fit.robust(cluster="firm", time="t"), "not both"),
        (lambda fit: fit.robust(time="g"), "order is unclear"),
        (lambda fit: fit.robust(lags=2), "time="),
        (lambda fit: fit.robust(time="year", lags=9), "below the 9 times"),
        (lambda fit: fit.robust(time="t", lags=-1), "whole number"),
        (lambda fit: fit.confint(95), "between 0 and 1"),
        (lambda fit: fit.confint(method="exact"), "'profile'"),
        (lambda fit: fit.confint(names=["xx"]), "Did you mean 'x'"),
        (lambda fit: fit.test("g[T.z] = 0"), "'g[T.z]'"),
        (lambda fit: fit.test("x * x = 1"), "not linear"),
        (lambda fit: fit.test("x = "), "not linear"),
        (lambda fit: fit.test("x > 0"), "'>'"),
        (lambda fit: fit.test("x = 1, x = 2"), "contradicts"),
        (lambda fit: fit.test("one = x"), "'one'"),
        (lambda fit: fit.test(np.eye(2)), "text"),
        (lambda fit: fit.confint(names=[["x"]]), "no coefficient"),
        (lambda fit: fit.means("x"), "effects()"),
        (lambda fit: fit.means("g", at={"x": pd.Timestamp(0)}), "finite number"),
        (lambda fit: fit.means("firm"), "no predictor 'firm'"),
        (lambda fit: fit.means("g", at={"x": "big"}), "finite number"),
        (lambda fit: fit.means("g", pairwise=True, adjust="fdr"), "'holm'"),
        (lambda fit: fit.means("g", pairwise=True, scale="ratio"), "no ratios"),
        (lambda fit: fit.effects("firm"), "no predictor 'firm'"),
        (lambda fit: fit.path(), "ElasticNet"),
        (lambda fit: fit.plot("cv"), "cross-validation"),
        (lambda fit: gk.anova(fit, "y ~ x"), "two fits"),
    ],
)
def test_bad_requests_are_refused(call, mention):
    data = DATA.assign(gap=DATA["z"].where(DATA.index > 0), one=1)
    with refused(mention):
        call(gk.glm("amount ~ x + g + one", data))


@pytest.mark.filterwarnings("error")
def test_small_gaps_among_many_means_give_no_warning():
    p, _ = multiplicity.adjusted("tukey", np.full(20, 1.95), 150, 29_849, 0.95)
    close(p, np.ones(20), 1e-9)


def test_means_hold_a_date():
    data = DATA.assign(day=pd.date_range("2024-01-01", periods=len(DATA)))
    fit, day = gk.glm("amount ~ day + g", data), pd.Timestamp("2024-01-09")
    means = fit.means("g", at={"day": day})
    close(means, fit.predict({"day": day, "g": list(means.index)}, interval="confidence"))
