"""Laws that every exponential family obeys, and agreement with SciPy."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import close, refused

from glmkit import expfam


def matrix(rng, d=3):
    a = rng.normal(size=(d, d + 3))
    return a @ a.T / d


def positive(rng, size=None):
    return rng.uniform(0.6, 6, size)


# For each: its name and constants, random textbook parameters, and SciPy's law with those.
CASES = {
    "normal": (
        {},
        lambda r: {"mean": r.normal(), "variance": positive(r)},
        lambda mean, variance: stats.norm(mean, variance**0.5),
    ),
    "multivariate_normal": (
        {},
        lambda r: {"mean": r.normal(size=3), "covariance": matrix(r)},
        lambda mean, covariance: stats.multivariate_normal(mean, covariance),
    ),
    "bernoulli": ({}, lambda r: {"p": r.uniform(0.1, 0.9)}, stats.bernoulli),
    "binomial": ({"trials": 9}, lambda r: {"p": r.uniform(0.1, 0.9)}, lambda p: stats.binom(9, p)),
    "categorical": (
        {},
        lambda r: {"p": r.dirichlet([9] * 4)},
        lambda p: stats.rv_discrete(values=(range(4), p)),
    ),
    "poisson": ({}, lambda r: {"rate": positive(r)}, lambda rate: stats.poisson(rate)),
    "exponential": ({}, lambda r: {"rate": positive(r)}, lambda rate: stats.expon(0, 1 / rate)),
    "gamma": (
        {},
        lambda r: {"shape": positive(r), "rate": positive(r)},
        lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    ),
    "inverse_gaussian": (
        {},
        lambda r: {"mean": positive(r), "shape": 2 + positive(r)},
        lambda mean, shape: stats.invgauss(mean / shape, 0, shape),
    ),
    "negative_binomial": (
        {"theta": 2.5},
        lambda r: {"mean": positive(r)},
        lambda mean: stats.nbinom(2.5, 2.5 / (2.5 + mean)),
    ),
    "beta": (
        {},
        lambda r: {"alpha": positive(r), "beta": positive(r)},
        lambda alpha, beta: stats.beta(alpha, beta),
    ),
    "dirichlet": ({}, lambda r: {"alpha": positive(r, 3)}, stats.dirichlet),
    "wishart": ({}, lambda r: {"df": 4 + positive(r), "scale": matrix(r)}, stats.wishart),
    "wishart+df": (
        {"df": 6.5},
        lambda r: {"scale": matrix(r)},
        lambda scale: stats.wishart(6.5, scale),
    ),
}
every_case = pytest.mark.parametrize("case", CASES)


def instance(case, seed=0):
    constants, parameters, reference = CASES[case]
    family, given = (
        expfam.get(case.split("+")[0], **constants),
        parameters(np.random.default_rng(seed)),
    )
    return family, family.from_parameters(**given), reference(**given)


def scipy_logpdf(law, y):
    return law.logpmf(y) if hasattr(law, "logpmf") else np.array([law.logpdf(x) for x in y])


def derivative(f, eta):
    steps = 1e-5 * np.eye(len(eta))
    return (f(eta + steps) - f(eta - steps)) / 2e-5


def test_the_cases_cover_the_registry():
    assert {case.split("+")[0] for case in CASES} == set(expfam.FAMILIES)


@every_case
@pytest.mark.parametrize("seed", range(3))
def test_natural_form(case, seed):
    family, eta, law = instance(case, seed)
    y = family.sample(eta, 20, seed)
    close(family.logpdf(y, eta), scipy_logpdf(law, y), 1e-11)
    form = family.log_base(y) + family.sufficient(y) @ eta - family.log_partition(eta)
    close(form, scipy_logpdf(law, y), 1e-11)
    close(family.mean(eta), derivative(family.log_partition, eta), 1e-6, 1e-8)
    close(family.fisher(eta), derivative(family.mean, eta), 1e-5, 1e-7)
    assert np.linalg.eigvalsh(family.fisher(eta))[0] > 0
    close(family.natural(family.mean(eta)), eta, 1e-10)
    close(family.from_parameters(**family.parameters(eta)), eta, 1e-12)
    close(family.entropy(eta), law.entropy(), 1e-10)
    other = instance(case, seed + 10)[1]
    rise = family.log_partition(other) - family.log_partition(eta)
    close(family.kl(eta, other), rise - (other - eta) @ family.mean(eta), 1e-9)
    assert family.kl(eta, eta) < 1e-14


@every_case
def test_samples_have_the_stated_moments(case):
    family, eta, _ = instance(case)
    t = family.sufficient(family.sample(eta, 20_000, seed=1)) - family.mean(eta)
    products = t[:, :, None] * t[:, None] - family.fisher(eta)
    for x in (t, products):
        assert (np.abs(x.mean(axis=0)) < 4.5 * x.std(axis=0) / len(x) ** 0.5).all()


@every_case
def test_batches_equal_their_members(case):
    family = instance(case)[0]
    etas = np.array([instance(case, seed)[1] for seed in range(6)])
    grid = etas.reshape(2, 3, -1)
    for method in (family.log_partition, family.mean, family.fisher, family.entropy):
        each = np.array([method(eta) for eta in etas])
        close(method(grid), each.reshape(2, 3, *each.shape[1:]), 1e-12)
    close(family.natural(family.mean(grid)), grid, 1e-9)
    close(family.from_parameters(**family.parameters(grid)), grid, 1e-11)
    close(family.kl(etas[:, None], etas)[1, 4], family.kl(etas[1], etas[4]), 1e-12)
    y = family.sample(etas, 5, seed=0)
    assert y.shape[:2] == (5, 6)
    close(family.logpdf(y, etas)[:, 2], family.logpdf(y[:, 2], etas[2]), 1e-12)
    with refused("y[:, None]"):
        family.logpdf(y[:, 0], etas)


@every_case
def test_summaries_merge_weigh_and_save(case):
    family, eta, _ = instance(case)
    y, w = family.sample(eta, 200, seed=2), np.random.default_rng(0).integers(0, 4, 200)
    fitted = family.fit(y)
    close(family.mean(fitted), family.sufficient(y).mean(axis=0), 1e-11)
    parts = [family.summarize(part) for part in np.split(y, [0, 1, 2, 50])]
    merged = sum(expfam.Summary.from_json(part.to_json()) for part in parts)
    close(family.fit(merged), fitted, 1e-11)
    close(merged.sufficient, family.sufficient(y).sum(axis=0), 1e-11)
    close(family.fit(y, weights=w), family.fit(np.repeat(y, w, axis=0)), 1e-11)
    close(family.fit(y.tolist()), fitted, 0)
    close(family.fit(pickle.loads(pickle.dumps(merged))), family.fit(merged), 0)
    assert len(merged.to_json()) < 1000


@pytest.mark.parametrize("name", ["normal", "gamma", "inverse_gaussian", "beta"])
def test_a_mean_a_billion_times_the_spread(name):
    family, unit = expfam.get(name), 2.0**-32 if name == "beta" else 1.0
    y = (1e9 + np.random.default_rng(0).normal(size=500)) * unit
    variance = np.var(y - y[0])
    eta = family.fit(sum(family.summarize(part) for part in np.array_split(y, 37)))
    close(eta, family.fit(y), 1e-13)
    # So narrow a law is normal, to about one part in 1e9.
    close(family.entropy(eta), np.log(2 * np.pi * np.e * variance) / 2, 1e-8)
    close(family.kl(eta, eta * 2), (1 - np.log(2)) / 2, 1e-6)
    close(family.logpdf(y, eta), stats.norm(y.mean(), variance**0.5).logpdf(y), 0, 1e-4)


def test_huge_means_of_vectors_and_matrices():
    rng = np.random.default_rng(0)
    y, normal = 1e9 + rng.normal(size=(300, 3)), expfam.get("multivariate_normal")
    fitted = normal.parameters(normal.fit(sum(map(normal.summarize, np.array_split(y, 41)))))
    close(fitted["covariance"], np.cov((y - 1e9).T, bias=True), 1e-12)
    for name, given in [
        ("dirichlet", {"alpha": [1e18, 2e18, 3e18]}),
        ("wishart", {"df": 1e18, "scale": matrix(rng)}),
    ]:
        family = expfam.get(name)
        y = family.sample(eta := family.from_parameters(**given), 2000, seed=1)
        merged = family.fit(sum(map(family.summarize, np.array_split(y, 7))))
        close(merged, family.fit(y), 1e-12)
        close(merged, eta, 0.1)


@pytest.mark.parametrize("alpha", [[1e-3, 1e-3], [1e-4, 5], [3, 1e7], [0.02, 0.3, 1e4]])
def test_extreme_shapes_survive_both_maps(alpha):
    names = ["dirichlet", "gamma", "beta"][: 3 if len(alpha) == 2 else 1]
    for family in map(expfam.get, names):
        eta = np.array([alpha[0] - 1, -alpha[1]]) if family.name == "gamma" else np.array(alpha) - 1
        back = family.parameters(family.natural(family.mean(eta)))
        for name, value in family.parameters(eta).items():
            close(back[name], value, 1e-7)


@pytest.mark.parametrize(
    ("name", "constants", "given", "law"),
    [
        *(("poisson", {}, {"rate": m}, stats.poisson(m)) for m in (1e-6, 40, 90, 3000)),
        *(("binomial", {"trials": n}, {"p": 0.55}, stats.binom(n, 0.55)) for n in (35, 70, 900)),
        ("binomial", {"trials": 500}, {"p": 0.999}, stats.binom(500, 0.999)),
        ("negative_binomial", {"theta": 0.1}, {"mean": 99.9}, stats.nbinom(0.1, 0.001)),
    ],
)
def test_entropy_of_counts_is_the_full_sum(name, constants, given, law):
    family = expfam.get(name, **constants)
    want = stats.entropy(law.pmf(np.arange(50_000)))
    close(family.entropy(family.from_parameters(**given)), want, 1e-10)


def test_entropy_far_out():
    rates = np.array([1e10, 1e12, 1e40])
    close(expfam.get("poisson").entropy(np.log(rates)), np.log(2 * np.pi * np.e * rates) / 2, 1e-9)
    geometric = expfam.get("negative_binomial", theta=1)
    close(geometric.entropy(-1e-9), 1 + np.log(1e9), 1e-9)


def test_one_parameter_families_take_plain_numbers():
    poisson = expfam.get("poisson")
    assert poisson.mean(0) == poisson.fisher(0.0) == poisson.log_partition(0) == 1
    close(poisson.natural([1, 2, 3]), np.log([1, 2, 3]))
    close(
        poisson.logpdf([2, -1, 0.5, np.nan], 0),
        [-1 - np.log(2), -np.inf, -np.inf, np.nan],
        equal_nan=True,
    )
    close(poisson.fit(pd.DataFrame({"y": [1, 3]})), [np.log(2)])


def test_classes_as_rows_of_indicators():
    family, y = expfam.get("categorical"), [0, 2, 1, 2]
    marks = pd.get_dummies(y)
    close(eta := family.fit(marks), family.fit(y))
    close(family.sufficient(marks), family.sufficient(y))
    close(family.logpdf(marks, eta) + family.log_base(marks), family.logpdf(y, eta))
    with refused("class 3"):
        family.fit(np.eye(4)[y])


def test_labelled_classes():
    family = expfam.get("categorical", levels=["low", "mid", "high"])
    first = expfam.Summary.from_json(family.summarize(["low", "low"]).to_json())
    eta = family.fit(first + family.summarize(pd.Series(["high", "mid"], dtype="category")))
    close(family.parameters(eta)["p"], [0.5, 0.25, 0.25])
    assert set(family.sample(eta, 50, seed=0)) == {"low", "mid", "high"}
    with refused("'mid', 'high'", "no observations"):
        family.fit(first)
    with refused("'other'", "levels"):
        family.summarize(["other"])
    with refused("levels="):
        expfam.get("categorical").fit(["a", "b"])


@pytest.mark.parametrize(
    ("name", "y", "mention"),
    [
        ("normal", [0.1] * 7, "variance is zero"),
        ("normal", [], "no observations"),
        ("normal", [1, np.nan], "nan at position 1"),
        ("normal", pd.Series([1, None], dtype="Int64"), "nan at position 1"),
        ("normal", np.ma.masked_array([1, 2, 9], [0, 0, 1]), "nan at position 2"),
        ("multivariate_normal", [1, 2, 4], "only one"),
        ("normal", [1e200, -1e200], "overflow"),
        ("normal", [[1, 2], [3, 4]], "shape (2, 2)"),
        ("multivariate_normal", [[1, 2], [2, 4], [4, 8]], "combination"),
        ("multivariate_normal", [[1, 2], [2, 2], [4, 2]], "column 1 is always 2"),
        ("multivariate_normal", [[1, 2], [3]], "equal length"),
        ("bernoulli", [True, True], "equal 1"),
        ("bernoulli", [0, 2], "0 or 1"),
        ("categorical", [0, 2], "class 1"),
        ("categorical", [0, 1e12], "class numbers"),
        ("poisson", [0, 0], "equal 0"),
        ("poisson", [1, 2.5], "2.5"),
        ("exponential", [0, 0], "equal 0"),
        ("gamma", [0.3] * 3, "equal 0.3"),
        ("gamma", [0, 1], "positive"),
        ("inverse_gaussian", [2], "equal 2"),
        ("beta", [0.2, 0.2], "equal 0.2"),
        ("dirichlet", [[0.2, 0.8]] * 2, "equal [0.2, 0.8]"),
        ("dirichlet", [[0.2, 0.9]], "sum to 1"),
        ("wishart", [np.eye(2)] * 2, "df is infinite"),
        ("wishart", [[[1, 2], [2, 1]]], "positive definite"),
    ],
)
def test_data_with_no_estimate_name_the_cause(name, y, mention):
    with refused(mention):
        expfam.get(name).fit(y)


@pytest.mark.parametrize(
    ("call", "mention"),
    [
        (lambda: expfam.get("student_t", df=4), 'family="student_t"'),
        (lambda: expfam.get("poison"), "'poisson'"),
        (lambda: expfam.get("binomial"), "trials"),
        (lambda: expfam.get("binomial", trials=2.5), "whole"),
        (lambda: expfam.get("gamma", theta=1), "no constant"),
        (lambda: expfam.get("wishart", df=1).fit([np.eye(3)]), "above 2"),
        (lambda: expfam.get("normal").mean([0, 1]), "negative"),
        (lambda: expfam.get("normal").mean([0, -1, 2]), "shape (3,)"),
        (lambda: expfam.get("normal").natural([2, 3]), "E[T]"),
        (lambda: expfam.get("inverse_gaussian").natural([-1, 3]), "E[T]"),
        (lambda: expfam.get("dirichlet").natural([-0.1, -0.1]), "E[T]"),
        (lambda: expfam.get("normal").from_parameters(mean=0, variance=-1), "variance = -1"),
        (lambda: expfam.get("normal").summarize([1, 2], weights=[1, -1]), "-1"),
        (lambda: expfam.get("normal").summarize(expfam.get("gamma").summarize([1])), "Gamma"),
        (lambda: expfam.get("gamma").prior(), "no conjugate prior"),
        (lambda: expfam.get("poisson").prior(scale=1), "'shape', 'rate'"),
        (lambda: expfam.get("bernoulli").prior(0, 1), "alpha"),
        (lambda: expfam.get("categorical").prior().predictive(), "no dimension"),
        (lambda: expfam.get("categorical").prior([1, 1]).update([2]), "class 2"),
        (
            lambda: expfam.get("multivariate_normal").prior([0, 0]).update([[1, 2, 3]]),
            "dimension 2",
        ),
        (lambda: expfam.get("multivariate_normal").prior([0, 0], df=1), "above 1"),
    ],
)
def test_bad_arguments(call, mention):
    with refused(mention):
        call()


def test_damaged_summaries_are_refused():
    text = expfam.get("normal").summarize([1.0, 2.0]).to_json()
    changes = [
        {"family": "__import__('os')"},
        {"constants": {"name": 1}},
        {"constants": []},
        {"count": -1},
        {"count": 10**400},
        {"centre": [1, 2]},
        {"centre": "1.5"},
        {"gap": [0, -1]},
        {"gap": [0, float("nan")]},
        {"gap": [[0], [1, 2]]},
        {"format": 2},
        {"family": "multivariate_normal", "centre": [0] * 200_000, "residue": [0] * 200_000},
    ]
    damaged = [json.dumps(json.loads(text) | change) for change in changes]
    damaged += [text[:-9], text.replace("residue", "x"), "[]", "[" * 100_000, " " * 20_000_001]
    for bad in [*damaged, b"\xff", None]:
        with refused("Cannot read this summary"):
            expfam.Summary.from_json(bad)


# Conjugate priors: hyperparameters, and textbook parameters drawn from them by SciPy.

PSI = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])


def normal_draws(prior, n, rng):
    variance = stats.invgamma(prior.alpha, 0, prior.beta).rvs(n, rng)
    return {"mean": rng.normal(prior.mu, np.sqrt(variance / prior.kappa)), "variance": variance}


def vector_draws(prior, n, rng):
    sigma = stats.invwishart(prior.df, prior.scale).rvs(n, rng)
    z = np.linalg.cholesky(sigma / prior.kappa) @ rng.normal(size=(n, 3, 1))
    return {"mean": prior.mu + z[..., 0], "covariance": sigma}


PRIORS = {
    "bernoulli": ((2, 3), lambda p, n, r: {"p": r.beta(p.alpha, p.beta, n)}),
    "binomial": ((2, 3), lambda p, n, r: {"p": r.beta(p.alpha, p.beta, n)}),
    "categorical": (([2, 3, 2, 4],), lambda p, n, r: {"p": r.dirichlet(p.alpha, n)}),
    "poisson": ((3, 2), lambda p, n, r: {"rate": r.gamma(p.shape, 1 / p.rate, n)}),
    "exponential": ((7, 2), lambda p, n, r: {"rate": r.gamma(p.shape, 1 / p.rate, n)}),
    "normal": ((1, 2, 5, 4), normal_draws),
    "multivariate_normal": (([1, 0, -1], 2, 12, PSI), vector_draws),
    "wishart+df": ((14, PSI), lambda p, n, r: {"scale": stats.invwishart(p.df, p.scale).rvs(n, r)}),
}
every_prior = pytest.mark.parametrize("case", PRIORS)


def near(draws, want):
    assert (np.abs(draws.mean(axis=0) - want) <= 4.5 * draws.std(axis=0) / len(draws) ** 0.5).all()


@every_prior
@pytest.mark.parametrize("defaults", [False, True])
def test_batches_and_the_chain_rule(case, defaults):
    family, eta, _ = instance(case)
    prior, y = family.prior(*PRIORS[case][0] * (not defaults)), family.sample(eta, 60, seed=3)
    once, first = prior.update(y), prior.update(family.summarize(y[:30]))
    close(first.update([]).update(y[30:]).expected_natural(), once.expected_natural(), 1e-12)
    close(prior.log_evidence(y[:30]) + first.log_evidence(y[30:]), prior.log_evidence(y), 1e-12)
    steps = [prior.update(y[:k]).predictive().logpdf(y[k]) for k in range(50, 60)]
    close(sum(steps), prior.update(y[:50]).log_evidence(y[50:]), 1e-11)
    close(prior.log_evidence(y, weights=2), prior.log_evidence(np.concatenate([y, y])), 1e-12)


@every_prior
def test_posteriors_against_simulation(case):
    (family, eta, _), (hyperparameters, draw) = instance(case), PRIORS[case]
    y = family.sample(eta, 4, seed=4)
    posterior = family.prior(*hyperparameters).update(y[:3])
    parameters = draw(posterior, 10_000, np.random.default_rng(5))
    etas = family.from_parameters(**parameters)
    near(etas, posterior.expected_natural())
    near(family.log_partition(etas), posterior.expected_log_partition())
    near(np.exp(family.logpdf(y[3], etas)), np.exp(posterior.log_evidence(y[3:])))
    for name, mean in posterior.mean().items():
        near(parameters[name], mean)
    for (lower, upper), x in zip(
        posterior.interval(0.8).values(), parameters.values(), strict=True
    ):
        x = np.diagonal(x, axis1=1, axis2=2) if x.ndim == 3 else x
        near(x < lower, 0.1)
        near(x > upper, 0.1)
    law = posterior.predictive()
    for new in (family.sample(etas, seed=6), law.sample(10_000, seed=7)):
        new = np.eye(4)[new] if case == "categorical" else new
        near(new, law.mean())
        near((new - law.mean()) ** 2, law.var())


@pytest.mark.parametrize(
    ("case", "law"),
    [
        ("binomial", stats.betabinom(9, 2, 3)),
        ("poisson", stats.nbinom(3, 2 / 3)),
        ("exponential", stats.lomax(7, 0, 2)),
        ("normal", stats.t(10, 1, np.sqrt(4 / 5 * 1.5))),
    ],
)
def test_predictive_laws_equal_scipy(case, law):
    ours, y = instance(case)[0].prior(*PRIORS[case][0]).predictive(), np.arange(-1.0, 11)
    close(ours.logpdf(y), scipy_logpdf(law, y), 1e-12)
    close([ours.cdf(y), ours.sf(y)], [law.cdf(y), law.sf(y)], 1e-10)
    close(ours.interval(0.9), law.interval(0.9), 1e-10)


def test_evidence_is_the_integral():
    y, gamma = [3, 0, 5], stats.gamma(3, 0, 1 / 2)
    want, _ = integrate.quad(lambda m: stats.poisson.pmf(y, m).prod() * gamma.pdf(m), 0, 40)
    close(expfam.get("poisson").prior(shape=3, rate=2).log_evidence(y), np.log(want))


def test_a_class_that_arrives_late():
    prior = expfam.get("categorical").prior(0.5)
    close(prior.update([0, 1]).update([3]).alpha, [1.5, 1.5, 0.5, 1.5])
    with refused("class 3"):
        prior.update([0, 1]).log_evidence([3])
