"""The marginal likelihood and its maximum, against dense algebra and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import DRAWS, MODELS, close, draw, every_distribution, model, refused, written

import glmkit as gk
from glmkit.families.likelihood import Curvature
from glmkit.linalg import sparse_cholesky
from glmkit.mixed import laplace, search, start
from glmkit.model.prediction import PredictOptions, on_fitted_rows

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def grouped(family, rows=240, seed=0):
    rng, data = np.random.default_rng(seed), draw(family, rows, seed)
    data["k"], data["j"] = rng.integers(12, size=rows), rng.integers(5, size=rows)
    a, b, c = rng.normal(size=(3, 12))
    mean = special.expit(
        -0.3 + 0.7 * a[data.k] + (0.3 + 0.4 * b[data.k]) * data.x + 0.4 * c[data.j]
    )
    drawn = DRAWS[family.split("+")[0]](rng, mean.to_numpy())
    return data.assign(**drawn) if isinstance(drawn, dict) else data.assign(y=drawn)


@pytest.fixture
def peaks(monkeypatch):
    """The peak of each mixed fit that is made."""
    found, settle = [], search.settle
    monkeypatch.setattr(
        search, "settle", lambda *a, **k: found.append(settle(*a, **k)) or found[-1]
    )
    return found


def log_densities(fit):
    """Return the function from changes in b to the rows' log densities, and a root of cov(b)."""
    estimate, part = fit._estimate, fit._rows.parts.only
    random, eta = estimate.random, on_fitted_rows(estimate, part, PredictOptions()).eta
    eta = eta - random.offsets(part.raw.groups, len(eta))
    z = np.array([random.offsets(part.raw.groups, len(eta), b) for b in np.eye(random.layout.size)])
    z = np.tensordot(random.layout.times(random.roots, np.eye(len(z))), z, 1)
    y, trials = part.rows.y, part.rows.trials
    y = y if trials is None else y * trials
    return lambda shift: estimate.distribution(eta + shift, None, trials).logpdf(y), z


def dense_laplace(fit):
    logpdf, z = log_densities(fit)
    h, axes = 1e-4, np.eye(z.shape[1])[:, :, None]

    def score(shift):
        return np.array([logpdf(shift + h * e) - logpdf(shift - h * e) for e in axes]) / (2 * h)

    def objective(u):
        shift = np.tensordot(u, z, 1)
        return u @ u / 2 - logpdf(shift).sum(), u - np.tensordot(z, score(shift))

    found = optimize.minimize(objective, np.zeros(len(z)), jac=True, options={"gtol": 1e-6})
    shift = np.tensordot(found.x, z, 1)
    w = np.array([score(shift - h * e) - score(shift + h * e) for e in axes]) / (2 * h)
    information = np.einsum("ajn,jkn,bkn->ab", z, w, z, optimize=True) + np.eye(len(z))
    return -found.fun - np.linalg.slogdet(information)[1] / 2


@every_distribution
def test_laplace_is_its_definition_and_is_at_its_maximum(family, peaks):
    terms = "x + (1|k) + (1|j)" if family in ("multinomial", "dirichlet") else "x + (x|k) + (1|j)"
    fit = model(family, grouped(family), terms, reml=False)
    close(fit.loglik, dense_laplace(fit), 0, 2e-4)
    objective, point, _, root = peaks[-1][:4]
    # A small step in any direction, in standard errors, loses half its square.
    for step in 0.03 * np.random.default_rng(0).normal(size=(2, root.shape[1])):
        ends = [objective.at(point.coords + s * root @ step, Curvature.EXPECTED) for s in (1, -1)]
        close(ends[0].value + ends[1].value - 2 * point.value, step @ step, 0.05)
        assert abs(ends[0].value - ends[1].value) < 0.2 * step @ step


@pytest.mark.parametrize(
    "family", [x for x in MODELS if not x.startswith(("quasi", "multi", "dirichlet"))]
)
def test_default_quadrature_reaches_the_integral(family):
    data = grouped(family)
    fit = model(family, data, "x + (1|k)", reml=False)
    (logpdf, z), u = log_densities(fit), np.linspace(-5, 5, 301)
    by_level = np.array([np.bincount(data.k, logpdf(z.sum(axis=0) * at)) for at in u])
    integrals = special.logsumexp(by_level + stats.norm.logpdf(u)[:, None], axis=0)
    close(fit.loglik, (integrals + np.log(u[1] - u[0])).sum(), 0, 0.01)


@pytest.mark.parametrize("submodel", ["zeros", "dispersion"])
def test_effects_in_a_submodel(submodel):
    data = grouped("poisson", 400)
    lost = np.random.default_rng(1).random(400) < special.expit(np.linspace(-2, 1, 12)[data.k])
    if submodel == "zeros":
        fit = gk.glm(
            "I(3 * y * (1 - lost)) ~ x + (1|j)",
            data.assign(lost=lost),
            "hurdle_poisson",
            zeros="~ (1|k)",
        )
    else:
        fit = gk.glm(
            "I(z * (1 + 3 * lost)) ~ x + (1|k)",
            data.assign(lost=lost),
            dispersion="~ (1|k)",
            reml=False,
        )
    assert fit.random.sd["k"][f"{submodel}:Intercept"] > 0.3
    close(fit.loglik, dense_laplace(fit), 0, 2e-4)


def test_reml_is_the_same_with_a_constant_dispersion_formula():
    data = grouped("gaussian").assign(w=lambda d: 1 + d.j, big=lambda d: 1000 + 50 * d.x)
    plain, modelled = (
        gk.glm("y ~ big + z + (x|k) + (1|j)", data, weights="w", dispersion=d)
        for d in (None, "~ 1")
    )
    close(modelled.loglik, plain.loglik, 1e-9)
    columns = ["estimate", "se", "df"]
    close(modelled.table()[columns][:3], plain.table()[columns], 5e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "ordinal"])
def test_a_frequency_repeats_a_row_within_its_group(family):
    data = grouped(family).assign(n=lambda d: 1 + d.j % 3)
    one = model(family, data, "x + (1|k)", frequency="n")
    other = model(family, data.loc[data.index.repeat(data.n)], "x + (1|k)")
    close(one.table(), other.table(), 1e-3, 1e-6)
    close(one.loglik, other.loglik, 1e-8)


@pytest.mark.parametrize("terms", ["(1|k)", "(x|k) + (1|j)", "(1|j/k)"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial"])
def test_a_scan_gives_the_fit_in_memory(family, terms, tmp_path):
    data = grouped(family).sort_values("k")[["y", "x", "k", "j"]]
    one, other = (model(family, d, f"x + {terms}") for d in (data, written(data, tmp_path)))
    close(one.table(), other.table(), 1e-4, 1e-7)
    for name, effects in one.random.effects.items():
        close(effects, other.random.effects[name], 1e-4, 1e-6)


@pytest.mark.parametrize("quadrature", [1, 15])
@pytest.mark.parametrize("family", ["binomial", "gamma", "zero_inflated_poisson"])
def test_the_hessian_in_few_passes_is_that_by_differences(family, quadrature, monkeypatch):
    data, terms = grouped(family), "x + z + g + " + ("(x|k)" if quadrature == 1 else "(1|k)")
    monkeypatch.setattr(laplace, "_SLOW_QUADRATURE", 0)
    quick = model(family, data, terms, quadrature=quadrature)
    monkeypatch.setattr(laplace.LaplaceMarginal, "coefficient_information", lambda *_: None)
    close(quick.se, model(family, data, terms, quadrature=quadrature).se, 2e-4, equal_nan=True)


def crossed(family, rows=6000):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"a": rng.integers(400, size=rows), "b": rng.integers(90, size=rows)})
    data["x"] = rng.normal(size=rows)
    eta = 0.3 * data.x + 0.7 * rng.normal(size=400)[data.a] + 0.4 * rng.normal(size=90)[data.b]
    return data.assign(y=rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_incomplete_factor_moves_the_estimates_little(family, monkeypatch):
    exact = gk.glm("y ~ x + (1|a) + (1|b)", crossed(family), family)
    monkeypatch.setattr(sparse_cholesky, "DENSE_LIMIT", 10)
    near = gk.glm("y ~ x + (1|a) + (1|b)", crossed(family), family)
    assert near._estimate.random.approximate
    assert not exact._estimate.random.approximate
    assert (abs(near.coef - exact.coef) < 0.05 * exact.se).all()
    close(near.se, exact.se, 0.01)
    close(near.random.sd["b"], exact.random.sd["b"], 0.01)


def test_a_start_from_some_levels_changes_nothing(monkeypatch):
    usual = gk.glm("y ~ x + (1|a)", crossed("poisson"), "poisson")
    monkeypatch.setattr(start, "_SAMPLE_LEVELS", 5)
    monkeypatch.setattr(start, "_SAMPLE_ROWS", 50)
    close(gk.glm("y ~ x + (1|a)", crossed("poisson"), "poisson").table(), usual.table(), 1e-3, 1e-9)


@pytest.mark.parametrize("ratio", [0.5, 30, 1e4])
def test_balanced_variances_are_those_of_the_mean_squares(ratio):
    rng = np.random.default_rng(2)
    y = 1e3 + ratio * rng.normal(size=(20, 1)) + rng.normal(size=(20, 6))
    fit = gk.glm("y ~ (1|g)", {"y": y.ravel(), "g": np.repeat(np.arange(20), 6)})
    within, between = y.var(axis=1, ddof=1).mean(), y.mean(axis=1).var(ddof=1)
    close(fit.sigma**2, within, 1e-5)
    close(fit.random.sd["g"].item() ** 2, between - within / 6, 1e-5)
    close(fit.table()["df"].item(), 19, 1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_identical_groups_have_a_variance_of_exactly_zero(family):
    data = pd.concat([draw(family, 30).assign(k=k) for k in range(5)])
    fit, plain = (gk.glm(f, data, family, reml=False) for f in ("y ~ x + (x|k)", "y ~ x"))
    assert (fit.random.sd["k"] == 0).all()
    close(fit.loglik, plain.loglik, 1e-9)
    close(fit.coef, plain.coef, 1e-5)


def test_groups_that_explain_all_the_excess_leave_its_limit():
    rng = np.random.default_rng(4)
    g = np.repeat(np.arange(30), 12)
    data = {"y": rng.binomial(12, special.expit(rng.normal(-1.5, 1.3, 30))[g]), "g": g}
    poisson = gk.glm("y ~ (1|g)", data, "poisson", quadrature=1)
    for family in ("negative_binomial", "zero_inflated_poisson"):
        fit = gk.glm("y ~ (1|g)", data, family, quadrature=1)
        close(fit.loglik, poisson.loglik, 1e-8)
        close(fit.se["Intercept"], poisson.se["Intercept"], 1e-4)
    assert fit.coef["zeros:Intercept"] == -np.inf
    assert gk.glm("y ~ (1|g)", data, "negative_binomial").family.theta == np.inf


def test_tails_that_only_the_groups_reveal_are_found():
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(12), 40)
    data = {"y": np.linspace(-9, 9, 12)[g] + rng.standard_t(3, 480), "g": g}
    family = gk.family("student_t", df="estimate")
    assert gk.glm("y ~ 1", data, family).family.df == np.inf
    assert 2 < gk.glm("y ~ (1|g)", data, family).family.df < 6


def test_separated_and_aliased_fixed_effects_are_as_without_groups():
    data = grouped("binomial").assign(twice=lambda d: 2 * d.x)
    data.loc[data.j == 2, "y"] = 0
    fit = gk.glm("y ~ x + twice + C(j) + (1|k)", data, "binomial")
    rest = gk.glm("y ~ x + C(j) + (1|k)", data[data.j != 2], "binomial")
    assert fit.coef["C(j)[T.2]"] == -np.inf
    assert np.isnan(fit.coef["twice"])
    close(fit.table().loc[rest.coef.index], rest.table(), 1e-4)


@pytest.mark.parametrize(
    ("terms", "family", "mentions"),
    [
        ("(1|one)", "poisson", ["'one'", "single level"]),
        ("(1|row)", "gaussian", ["'row'", "own errors"]),
        ("(1|row)", "binomial", ["'row'", "own errors"]),
        ("(1|k) + (1|copy)", "poisson", ["'k'", "'copy'", "alike"]),
        ("(odd|k)", "gaussian", ["'k'", "does not vary"]),
        ("(1|k) + (x|k)", "gaussian", ["'k'", "twice"]),
        ("C(k) + (1|k)", "gaussian", ["'k'", "fixed"]),
        ("(1|k)", "quasipoisson", ["no likelihood"]),
        ("x * (1|k)", "gaussian", ["out of place"]),
        ("(0 + I(0 * x)|k)", "poisson", ["'k'", "does not vary"]),
        ("(C(row)|k)", "poisson", ["240 effects", "limit is 20"]),
        ("(bs(x, df=17)|k) + (bs(z, df=17)|j) + (bs(o, df=17)|g)", "poisson", ["limit is 50"]),
        ("(0|k)", "gaussian", ["what varies"]),
        ("(1|poly(x, 2))", "gaussian", ["several columns"]),
    ],
)
def test_what_cannot_be_identified_is_refused(terms, family, mentions):
    data = grouped("binomial").assign(
        one=1, row=range(240), copy=lambda d: -d.k, odd=lambda d: d.k % 2
    )
    with refused(*mentions):
        gk.glm(f"y ~ {terms}", data, family)


@pytest.mark.parametrize(
    ("terms", "options", "mention"),
    [
        ("(1|k)", {"reml": True}, "normal response"),
        ("(x|k)", {"quadrature": 5}, "one-dimensional"),
        ("(1|k)", {"quadrature": 0}, "whole number"),
        ("(1|k)", {"reml": "yes"}, "True or False"),
        ("x", {"quadrature": 5}, "has none"),
    ],
)
def test_methods_that_do_not_apply_are_refused(terms, options, mention):
    with refused(mention):
        gk.glm(f"y ~ {terms}", grouped("poisson"), "poisson", **options)


def test_negative_information_does_not_make_laplace_unbounded():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": rng.integers(16, size=240)})
    data["y"] = rng.poisson(np.exp(rng.normal(0.5, 0.8, 16)[data.g] + rng.normal(0, 0.3, 240)))
    plain = gk.glm("y ~ (1|g)", data, "poisson", quadrature=1)
    fit = gk.glm("y ~ (1|g)", data, "zero_inflated_poisson", zeros="~ (1|g)")
    assert "positive information" in fit.summary()
    assert -0.5 < fit.loglik - plain.loglik < 3
    assert abs(fit.coef["Intercept"] - plain.coef["Intercept"]) < plain.se["Intercept"] / 2


def test_effects_on_zeros_that_never_occur_have_no_variance():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(20, size=240)})
    data["y"] = rng.poisson(np.exp(0.5 + rng.normal(size=20)[data.g]))
    fit = gk.glm("y ~ (1|g)", data, "zero_inflated_poisson", zeros="~ (1|g)")
    assert fit.coef["zeros:Intercept"] == -np.inf
    assert fit.random.sd["g"]["zeros:Intercept"] == 0


def test_independent_effects_reach_the_highest_of_their_peaks():
    """Far from x = 0, large effects that cancel mimic a correlation."""
    rng = np.random.default_rng(2)
    g, x = np.repeat(np.arange(6), 8), rng.normal(3, 1, 48)
    y = rng.normal(size=6)[g] * (x - 3) / 2 + rng.normal(0, 0.3, 48)
    same, columns = g[:, None] == g, np.column_stack([np.ones(48), x])

    def profile(a, b):
        root = np.linalg.cholesky(np.eye(48) + same * (a**2 + b**2 * np.outer(x, x)))
        squares = np.linalg.lstsq(np.linalg.solve(root, columns), np.linalg.solve(root, y))[1][0]
        return -24 * (np.log(2 * np.pi * squares / 48) + 1) - np.log(root.diagonal()).sum()

    grid = np.append(0, np.geomspace(0.02, 20, 15))
    fit = gk.glm("y ~ x + (x||g)", {"y": y, "x": x, "g": g}, reml=False)
    close(fit.loglik, profile(*fit.random.sd["g"] / fit.sigma))
    assert fit.loglik >= max(profile(a, b) for a in grid for b in grid)


def test_too_many_fixed_effects_beside_random_ones_are_refused():
    data = {"y": np.arange(12_000.0) % 7, "a": np.arange(12_000) // 2, "g": np.arange(12_000) % 9}
    with refused("6,000 fixed", "random too"):
        gk.glm("y ~ C(a) + (1|g)", data)


def test_groups_that_decide_the_response_have_no_maximum():
    data = grouped("binomial").assign(y=lambda d: d.k % 2)
    for family in ("binomial", "gaussian"):
        with pytest.raises(gk.ConvergenceError, match="constant within"):
            gk.glm("y ~ x + (1|k)", data, family)


def test_a_large_linear_model_is_as_on_the_plain_path(fast_path):
    data = crossed("gaussian", 40_000).assign(rare=lambda d: d.index == 12_345)
    formulas = [f"y ~ {terms} + (1|a) + (1|b)" for terms in ("x", "x + rare")]
    plain = [gk.glm(formula, data) for formula in formulas]
    fast_path()
    for formula, want in zip(formulas, plain, strict=True):
        fit = gk.glm(formula, data)
        close(fit.table(), want.table(), 1e-4, 1e-12)
        close([fit.loglik, fit.deviance], [want.loglik, want.deviance], 1e-7)
