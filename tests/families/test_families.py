"""Likelihoods and links against SciPy and mpmath, and what each family accepts."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import close, draw, refused, same_fit

import glmkit as gk

DENSITIES = {
    "gaussian": lambda y, mu, phi: stats.norm.logpdf(y, mu, np.sqrt(phi)),
    "gamma": lambda y, mu, phi: stats.gamma.logpdf(y, 1 / phi, scale=mu * phi),
    "inverse_gaussian": lambda y, mu, phi: stats.invgauss.logpdf(y, mu * phi, scale=1 / phi),
}
CDFS = {
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cauchit": lambda eta: mp.atan(eta) / mp.pi + 0.5,
    "cloglog": lambda eta: 1 - mp.exp(-mp.exp(eta)),
    "loglog": lambda eta: mp.exp(-mp.exp(-eta)),
}


@pytest.mark.parametrize("family", DENSITIES)
def test_loglik_is_maximised_over_the_dispersion(family):
    data = draw(family)
    fit = gk.glm("y ~ x", data, family, weights="w")
    best = optimize.minimize_scalar(
        lambda t: -DENSITIES[family](data["y"], fit.fitted, np.exp(t) / data["w"]).sum(), (-3, -2)
    )
    close(fit.loglik, -best.fun)
    close([fit.aic, fit.bic], 2 * best.fun + 3 * np.array([2, np.log(400)]))


def test_exponential_is_gamma_with_dispersion_one():
    data = draw("exponential")
    fit, gamma = gk.glm("y ~ x", data, "exponential"), gk.glm("y ~ x", data, "gamma")
    close(fit.coef, gamma.coef)
    close(fit.se, gamma.se / np.sqrt(gamma.dispersion))
    close(fit.aic, 4 - 2 * stats.expon.logpdf(data["y"], scale=fit.fitted).sum())


def test_a_rate_with_weights_is_a_count_with_an_offset():
    data = draw("poisson").eval("years = z").eval("rate = y / years")
    rate = gk.glm("rate ~ x", data, "poisson", weights="years")
    same_fit(rate, gk.glm("y ~ x + offset(log(years))", data, "poisson"))
    close(rate.loglik, stats.poisson.logpmf(data["y"], rate.fitted * data["years"]).sum())
    assert "frequency" not in str(rate)
    assert "frequency" in str(gk.glm("y ~ x", data, "poisson", weights="years"))


def test_three_ways_to_give_trials_agree():
    data = draw("poisson").eval("n = y + w").eval("share = y / n")
    fit = gk.glm("y ~ x", data, "binomial", trials="n")
    close(fit.loglik, stats.binom.logpmf(data["y"], data["n"], fit.fitted).sum())
    same_fit(gk.glm("cbind(y, n - y) ~ x", data, "binomial"), fit)
    same_fit(gk.glm("share ~ x", data, "binomial", weights="n"), fit)


def test_loglik_of_huge_counts_keeps_its_digits():
    y = 4e12 + np.array([-3e6, 1e6, 5e5, 2e6])
    with mp.workdps(50):
        mu = mp.mpf(y.sum()) / 4
        exact = sum(k * mp.log(mu) - mu - mp.loggamma(k + 1) for k in map(mp.mpf, y))
    close(gk.glm("y ~ 1", {"y": y}, "poisson").loglik, exact)


@pytest.mark.parametrize("name", CDFS)
@pytest.mark.parametrize("eta", [-30, -5, -0.3, 0, 5, 30])
def test_probability_links_keep_both_tails(name, eta):
    link, at = gk.link(name), np.array([float(eta)])
    with mp.workdps(400), np.errstate(all="ignore"):
        if name in ("cloglog", "loglog") and eta == (30 if name == "cloglog" else -30):
            assert min(link.log_tails(at)) == pytest.approx(-np.exp(30))
            return
        p, slope = CDFS[name](mp.mpf(eta)), mp.diff(CDFS[name], eta)
        close(np.ravel(link.log_tails(at)), [mp.log(p), mp.log(1 - p)], 1e-12, 1e-15)
        close(np.ravel(link.tail_rates(at)), [slope / p, slope / (1 - p)], 1e-12)


@pytest.mark.parametrize(
    ("recode", "event"),
    [
        (lambda y: y == 1, "True"),
        (lambda y: (y == 1).astype("boolean"), "True"),
        (lambda y: y.map({0: "no", 1: "yes"}), "'yes'"),
        (lambda y: pd.Categorical.from_codes(y, ["well", "ill"]), "'ill'"),
    ],
)
def test_binary_responses_model_the_second_class_and_say_so(recode, event):
    data = draw("binomial")
    fit = gk.glm("y ~ x", data.assign(y=recode(data["y"])), "binomial")
    same_fit(fit, gk.glm("y ~ x", data, "binomial"))
    assert f"probability that y is {event}" in str(fit)


def test_the_event_can_be_chosen_in_the_formula():
    data = draw("binomial")
    flipped = -gk.glm("y ~ x", data, "binomial").coef
    data["y"] = data["y"].map({0: "no", 1: "yes"})
    close(gk.glm("I(y == 'no') ~ x", data, "binomial").coef, flipped)
    close(gk.glm("C(y, levels=['yes', 'no']) ~ x", data, "binomial").coef, flipped)


@pytest.mark.parametrize(("exponent", "name"), [(0, "log"), (1, "identity"), (-1, "inverse")])
def test_the_power_link_includes_the_named_ones(exponent, name):
    data = draw("gamma")
    fit = gk.glm("y ~ x", data, gk.family("gamma"), gk.link("power", exponent=exponent))
    same_fit(fit, gk.glm("y ~ x", data, "gamma", name))
    assert fit.family.link.name == name


@pytest.mark.parametrize(
    ("family", "y", "options", "mentions"),
    [
        ("poisson", [1, -2, 3], {}, ["'y'", "-2", "1 row"]),
        ("poisson", [1, 2.5, 3.5], {}, ["2.5", "2 rows", "quasipoisson"]),
        ("inverse_gaussian", [1, 0, 3], {}, ["'y'", "positive"]),
        ("binomial", [0, 0.5, 1], {}, ["0.5", "quasibinomial"]),
        ("quasibinomial", [10, 50, 80], {}, ["percentages"]),
        ("binomial", ["a", "b", "c"], {}, ["two classes", "'c'"]),
        ("binomial", [1, 5, 0], {"trials": "n"}, ["5", "'n'"]),
        ("binomial", [1, 0, 1], {"trials": "n - 2"}, ["successes"]),
        ("binomial", [0.5, 1, 1], {"trials": "n"}, ["0.5", "weights"]),
        ("gaussian", ["a", "b", "a"], {}, ["binomial"]),
        ("gaussian", ["1", "two", "3"], {}, ["'two'"]),
        ("gaussian", [1, np.inf, 3], {}, ["'y'", "inf"]),
        ("gaussian", [np.nan] * 3, {}, ["no rows", "y: 3"]),
        ("gaussian", [1, 2, 3], {"weights": "n - 3"}, ["negative", "-1"]),
        ("gaussian", [1, 2, 3], {"frequency": "n / 2"}, ["whole", "1.5"]),
        ("gaussian", [1, 2, 3], {"trials": "n"}, ["no trials"]),
        ("gaussian", [1, 2, 3], {"weights": [1, 2, 3]}, ["column"]),
        ("gaussian", [1, 2, 3], {"offset": "log(n - 2)"}, ["n = 2", "positive"]),
        ("poison", [1, 2, 3], {}, ["Did you mean 'poisson'"]),
        ("poisson", [1, 2, 3], {"link": "logit"}, ["'log'"]),
        ("poisson", [1, 2, 3], {"link": "power"}, ["exponent"]),
    ],
)
def test_bad_responses_and_arguments_are_refused(family, y, options, mentions):
    with refused(*mentions):
        gk.glm("y ~ 1", {"y": y, "n": [2, 3, 4]}, family, **options)
