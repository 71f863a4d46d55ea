"""Laws of every fitted distribution, and tails against high-precision arithmetic."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import close, draw, every_distribution, model, refused, response, trials_of

import glmkit as gk
from glmkit.distributions.binomial import Binomial
from glmkit.distributions.dirichlet import Beta, Dirichlet
from glmkit.distributions.gamma import Gamma
from glmkit.distributions.inverse_gaussian import InverseGaussian
from glmkit.distributions.negative_binomial import NegativeBinomial
from glmkit.distributions.poisson import Poisson
from glmkit.distributions.student_t import StudentT
from glmkit.distributions.tweedie import Tweedie
from glmkit.distributions.zeros import Positive, ZeroInflated

Q = np.array([1e-9, 0.01, 0.3, 0.5, 0.8, 0.999, 1 - 1e-9])


def one(value):
    return np.array([float(value)])


@every_distribution
def test_the_density_sums_or_integrates_to_one_and_gives_the_moments(family):
    data = draw(family)
    fit = model(family, data, "x")
    law = fit.distribution(data[:1])
    if family == "dirichlet":
        u, weight = np.polynomial.legendre.leggauss(150)
        a, b = (x.ravel() for x in np.meshgrid((u + 1) / 2, (u + 1) / 2))
        y = np.column_stack([a, (1 - a) * b, (1 - a) * (1 - b)])
        mass = law.pdf(y) * (1 - a) * np.outer(weight, weight).ravel() / 4
        moments = [mass.sum(), mass @ y, mass @ y**2]
    elif fit.family.classes:
        mass = law.pdf(list(fit.family.classes))
        moments = [mass.sum(), mass, mass]
    elif fit.family.support.discrete:
        y = np.arange(400.0)
        moments = [law.pdf(y) @ y**k for k in range(3)]
        close(law.cdf(y), law.pdf(y).cumsum())
    else:
        edges = np.unique(law.ppf([0, 0.1, 0.5, 0.9, 1]))
        parts = [
            integrate.tanhsinh(
                lambda y, k=k: law.pdf(y.ravel()).reshape(y.shape) * y**k, edges[:-1], edges[1:]
            ).integral
            for k in range(3)
        ]
        atom = law.cdf(edges[0]).iloc[0]
        ones = law.pdf(1).iloc[0] if family == "ordered_beta" else 0
        moments = np.sum(parts, axis=1) + ones + [atom, 0, 0]
        close(law.cdf(edges[1:]), atom + parts[0].cumsum() + ones * (edges[1:] == 1), 1e-7)
    close(moments[0], 1, 1e-7)
    close(np.ravel(moments[1]), np.ravel(law.mean()), 1e-7)
    close(np.ravel(moments[2] - moments[1] ** 2), np.ravel(law.var()), 1e-5)


@every_distribution
def test_ppf_inverts_cdf(family):
    fit = model(family, data := draw(family), "x")
    law = fit.distribution(data[:7])
    if family in ("multinomial", "dirichlet"):
        with refused("no order"):
            law.ppf(0.5)
        return
    y = law.ppf(Q)
    close(law.cdf(y) + law.sf(y), 1 + 0 * Q)
    atom = (y == 0) | (y == fit.family.support.high) | fit.family.support.discrete
    close(law.cdf(y)[~atom], Q[~atom], 1e-7)
    close(law.sf(y)[~atom], 1 - Q[~atom], 1e-6)
    assert (law.cdf(y) >= Q)[atom].all()
    assert (law.cdf(y) - law.pdf(y) < Q)[atom].all()
    close(law.ppf(law.cdf(y).clip(upper=1))[:6], y[:6], 1e-7)
    close(fit.predict(data[:7], "median") * trials_of(family), law.ppf(0.5))


@every_distribution
def test_the_density_of_the_data_is_the_likelihood(family):
    data = draw(family)
    continuous = family.split("+")[0] in ("beta", "student_t") or family.startswith("gaussian+")
    fit = model(family, data, weights="w" if continuous else None)
    total = fit.distribution().logpdf(response(family, data)).sum()
    close(total, fit.loglik)
    close(fit.distribution(data).mean(), fit.fitted * trials_of(family))


@every_distribution
def test_samples_refitted_recover_their_parameters(family):
    truth, data = model(family, draw(family), "x + g"), draw(family, 6000, seed=1)
    law = truth.distribution(data)
    sample = law.sample(seed=2)
    assert sample.equals(law.sample(seed=2))
    assert not sample.equals(law.sample(seed=3))
    data[["y", "y2", "y3"] if family == "dirichlet" else "y"] = sample
    fit = model(family, data, "x + g")
    assert ((fit.coef - truth.coef).abs() < 4 * fit.se).all()
    close(fit.dispersion, truth.dispersion, 0.1, equal_nan=True)
    if (constant := fit.family.constant) and constant.estimated:
        assert abs(constant.value - truth.family.constant.value) < 4 * (constant.se or 0.01)


@every_distribution
def test_a_missing_input_gives_nan_in_its_own_row(family):
    fit, new = model(family, draw(family), "x"), draw(family)[:3].set_axis(list("pqr"))
    law, whole = (
        fit.distribution(new.assign(x=[0.1, None, 0.2])),
        fit.distribution(new.assign(x=[0.1, 0, 0.2])),
    )
    close(
        law.logpdf(response(family, new)),
        whole.logpdf(response(family, new)).mask(new.index == "q"),
        equal_nan=True,
    )
    for result in (law.mean(), law.var(), law.sample(), law.sample(4)):
        assert pd.DataFrame(result).isna().all(axis=1).to_dict() == {
            "p": False,
            "q": True,
            "r": False,
        }


def _mp_negative_binomial(k, mu, theta):
    p = mp.mpf(theta) / (theta + mu)
    return mp.betainc(theta, k + 1, 0, p, True), mp.betainc(k + 1, theta, 0, 1 - p, True)


def _mp_inverse_gaussian(y, mu, phi):
    a, b = ((mp.mpf(y) / mu + s) / mp.sqrt(mp.mpf(phi) * y) for s in (-1, 1))
    second = mp.exp(2 / mp.mpf(phi * mu)) * mp.ncdf(-b)
    return mp.ncdf(a) + second, mp.ncdf(-a) - second


def _mp_gamma(a, x):
    return mp.gammainc(a, 0, x, True), mp.gammainc(a, x, mp.inf, True)


@pytest.mark.parametrize(
    ("law", "y", "exact"),
    [
        (Poisson(one(np.log(3))), 900, lambda: _mp_gamma(901, 3)[::-1]),
        (Poisson(one(np.log(5000))), 100, lambda: _mp_gamma(101, 5000)[::-1]),
        (InverseGaussian(one(2), one(0.5)), 2.0**57, lambda: _mp_inverse_gaussian(2.0**57, 2, 0.5)),
        (StudentT(one(0), one(1), one(1)), 1e200, lambda: (1, 1 / (mp.pi * 1e200))),
        (Gamma(one(2), one(2)), 3000, lambda: _mp_gamma(2, 3000)),
        (Gamma(one(300), one(300)), 0.5, lambda: _mp_gamma(300, 0.5)),
        (
            Gamma(one(4e6), one(4e6)),
            3.99e6,
            lambda: (1 - mp.gammainc(4e6, 3.99e6, mp.inf, True), 1),
        ),
        (
            NegativeBinomial(one(np.log(3)), one(1.5)),
            9000,
            lambda: _mp_negative_binomial(9000, 3, 1.5),
        ),
        (
            NegativeBinomial(one(np.log(9e3)), one(800)),
            9,
            lambda: _mp_negative_binomial(9, 9e3, 800),
        ),
        (NegativeBinomial(one(np.log(3)), one(1e-4)), 0, lambda: _mp_negative_binomial(0, 3, 1e-4)),
        (NegativeBinomial(one(np.log(3)), one(np.inf)), 900, lambda: _mp_gamma(901, 3)[::-1]),
        (
            Binomial(*np.log([[0.25], [0.75]]), one(9000)),
            30,
            lambda: (mp.betainc(8970, 31, 0, 0.75, True), 1),
        ),
        (
            Beta(Dirichlet(np.array([[700.0], [3]]))),
            0.125,
            lambda: (mp.betainc(700, 3, 0, 0.125, True), 1),
        ),
        (
            StudentT(one(0), one(1), one(400)),
            300,
            lambda: (1, mp.betainc(200, 0.5, 0, mp.mpf(400) / 90400, True) / 2),
        ),
        (InverseGaussian(one(2), one(0.5)), 1e4, lambda: _mp_inverse_gaussian(1e4, 2, 0.5)),
        (InverseGaussian(one(2), one(0.5)), 2**-12, lambda: _mp_inverse_gaussian(2**-12, 2, 0.5)),
        (ZeroInflated(Poisson(one(0)), one(0)), 500, lambda: (1, _mp_gamma(501, 1)[0] / 2)),
        (Positive(Poisson(one(np.log(2000)))), 1, lambda: (2000 * mp.exp(-2000), 1)),
    ],
)
def test_far_tails_keep_their_digits(law, y, exact):
    with mp.workdps(60), np.errstate(all="ignore"):
        tails = exact()
        side = int(tails[1] < tails[0])
        close(law.log_tails(one(y))[side], mp.log(tails[side]), 1e-11)


@pytest.mark.parametrize("power", [1.001, 1.01, 1.05, 1.5, 1.95, 1.99])
@pytest.mark.parametrize("phi", [0.3, 4.0])
@pytest.mark.parametrize("y", [0.05, 1.2, 4.0, 60.0])
def test_tweedie_equals_its_series_in_high_precision(power, phi, y):
    law = Tweedie(one(2), one(phi), power)
    with mp.workdps(30), np.errstate(all="ignore"):
        p = mp.mpf(power)
        rate, a, x = (
            2 ** (2 - p) / (phi * (2 - p)),
            (2 - p) / (p - 1),
            y / (phi * (p - 1) * 2 ** (p - 1)),
        )
        counts = np.arange(1, 900)
        density = mp.fsum(
            rate**j / mp.factorial(j) * x ** (j * a) / mp.gamma(j * a) for j in counts.tolist()
        )
        close(law.logpdf(one(y)), mp.log(density) - rate - x - mp.log(y), 1e-10, 1e-10)
        mass, gamma = stats.poisson.pmf(counts, float(rate)), stats.gamma(counts * float(a))
        lower, upper = np.exp(law.log_tails(one(y)))
        close(lower, mass @ gamma.cdf(float(x)) + np.exp(-float(rate)), 1e-9)
        close(upper, mass @ gamma.sf(float(x)), 1e-9, 1e-300)


def test_trials_rates_and_weights_reach_the_distribution():
    data = draw("poisson").eval("n = y + w").eval("rate = y / z").eval("share = y / n")
    fit = gk.glm("y ~ x", data, "binomial", trials="n")
    close(fit.distribution(data).cdf(data["y"]), stats.binom.cdf(data["y"], data["n"], fit.fitted))
    close(fit.predict(what="median"), stats.binom.ppf(0.5, data["n"], fit.fitted) / data["n"])
    close(
        gk.glm("share ~ x", data, "binomial", weights="n")
        .distribution()
        .logpdf(data["share"])
        .sum(),
        fit.loglik,
    )
    rate = gk.glm("rate ~ x", data, "poisson", weights="z")
    close(
        rate.distribution().sf(data["rate"]), stats.poisson.sf(data["y"], rate.fitted * data["z"])
    )
    normal = gk.glm("y ~ x", data, weights="w")
    close(normal.distribution().var(), normal.deviance / normal.nobs / data["w"])
    with refused("weights", "'w'"):
        normal.distribution(data[["x"]])


def test_what_has_no_distribution_says_why():
    data = draw("poisson")
    with refused("frequency"):
        gk.glm("y ~ x", data, "poisson", weights="w").distribution()
    with refused("negative_binomial"):
        gk.glm("y ~ x", data, "quasipoisson").predict(interval="prediction")


def test_arguments_are_matched_by_label_or_broadcast():
    data = draw("binomial").assign(y=lambda d: d["y"].map({0: "no", 1: "yes"}))
    data.loc[2, "x"] = None
    fit = gk.glm("y ~ x", data, "binomial")
    law = fit.distribution()
    close(law.logpdf(data["y"][::-1]).sum(), fit.loglik)
    close(
        law.pdf([[0], [1], [0.5], [2]]),
        [1 - fit.fitted, fit.fitted, 0 * fit.fitted, 0 * fit.fitted],
    )
    with refused("'maybe'"):
        law.pdf("maybe")
    with refused("399 rows"):
        law.cdf([0, 1, 1])
    with refused("1.5"):
        law.ppf(1.5)


@pytest.mark.parametrize("labels", [(1, 0), (True, False), (1, 2), (2.0, 1.0)])
def test_numbers_that_label_a_binary_response_are_never_taken_for_its_codes(labels):
    data = draw("binomial")
    fit = gk.glm("y ~ x", data.assign(y=pd.Categorical.from_codes(data["y"], labels)), "binomial")
    law, y = fit.distribution(), data["y"].map(dict(enumerate(labels)))
    want = stats.bernoulli.logpmf(data["y"], fit.fitted)
    close(law.logpdf(y), want)
    close(law.logpdf(y.mask(y.index == 0)), [np.nan, *want[1:]], equal_nan=True)
    assert (law.ppf(0.99) == labels[1]).all()
    close((law.sample(50) == labels[1]).mean(axis=None), fit.fitted.mean(), 0.05)


def test_shares_are_matched_by_name():
    law = model("dirichlet", draw("dirichlet"), "x").distribution({"x": [0.0]})
    close(law.logpdf(pd.Series({"y3": 0.1, "y2": 0.2, "y": 0.7})), law.logpdf([0.7, 0.2, 0.1]))


@every_distribution
def test_samples_of_no_rows_and_with_bad_arguments(family):
    fit = model(family, data := draw(family), "x")
    assert fit.distribution(data[:0]).sample(3).empty
    for arguments in ({"seed": -1}, {"seed": "a"}, {"size": 0}):
        with refused(*arguments):
            fit.distribution().sample(**arguments)
