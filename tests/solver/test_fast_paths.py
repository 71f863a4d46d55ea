"""Each path that only large data take gives what the plain path gives, on hard data too."""

import os
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import (
    close,
    draw,
    every_family,
    every_variance_pair,
    model,
    quietly,
    refused,
    same_fit,
)

import glmkit as gk
from glmkit import threads
from glmkit.diagnostics import mean, runner
from glmkit.model.fitting import problem_of

TERMS = {
    "plain": "x + z + f + g",
    "no intercept": "0 + f + x + g",
    "a slope for each level": "g + f:x",
    "cells": "x + f:g",
    "ill-conditioned": "far + I(far**2) + near + x + f",
    "aliased before": "by_level + x + f + I(2 * x)",
    "aliased after": "f + x + by_level + coarse",
    "nested": "coarse + f + x",
}


def levelled(family, count=40, rows=3000, seed=0):
    """Sorted by the response, with a rare reference level and columns that follow the levels."""
    data, rng = draw(family, rows, seed), np.random.default_rng(seed)
    number = np.append([0] * 12, 1 + rng.integers(count - 1, size=rows - 12))
    return data.assign(
        f=[f"level {k:06}" for k in number],
        by_level=np.sin(number),
        coarse=[f"set {k % 4}" for k in number],
        far=1e4 + data["z"],
        near=data["x"] + 1e-5 * rng.normal(size=rows),
    ).sort_values("y", ignore_index=True)


@every_family
@pytest.mark.parametrize("terms", ["x + f", "f + x + by_level + near"])
def test_every_family_absorbs_a_factor(family, terms, many_levels):
    data = levelled(family, rows=1500)
    data.loc[data["f"] == "level 000007", "y"] = data["y"].min()
    name, sub = family.split("+")[0], "~ f" if "+dispersion" in family else None
    options = {"weights": "w", **({"zeros": "~ f"} if name.startswith("hurdle") else {})}
    if sub and name in ("gaussian", "gamma"):
        data, options["dispersion"] = data[data["f"] != "level 000007"], sub

    def fit():
        with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
            found = model(family, data, terms, **options)
            return found, found.predict(data[::7], interval="confidence"), found.influence()

    want, *wanted = fit()
    many_levels()
    got, *found = fit()
    assert got._estimate.covariance.levels and not want._estimate.covariance.levels
    same_fit(got, want, 1e-5)
    for ours, theirs in zip(found, wanted, strict=True):
        close(ours, theirs, 1e-5, 1e-9, equal_nan=True)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize("family", ["binomial", "negative_binomial", "gamma"])
@pytest.mark.parametrize("terms", TERMS)
def test_an_eliminated_factor_changes_nothing(
    terms, family, separated, compiled, fast_path, many_levels
):
    data = levelled(family)
    if separated and family != "gamma":
        data.loc[data["f"].isin(["level 000000", "level 000007", "level 000039"]), "y"] = 0
    want = quietly(f"y ~ {TERMS[terms]}", data, family, frequency="w", offset="o")
    new, tolerance = data[::9], 1e-5 if terms == "ill-conditioned" else 1e-7
    band = want.predict(new, interval="confidence")
    many_levels()
    if compiled:
        fast_path()
    fit = quietly(f"y ~ {TERMS[terms]}", data, family, frequency="w", offset="o")
    assert fit._estimate.covariance.levels is not None
    same_fit(fit, want, tolerance)
    close(fit.predict(new, interval="confidence"), band, tolerance, equal_nan=True)
    close(fit.influence(), want.influence(), 10 * tolerance, 1e-10, equal_nan=True)


@pytest.mark.parametrize("family", ["poisson", "gamma", "multinomial", "gaussian+dispersion"])
@pytest.mark.slow
def test_inference_beside_a_factor_past_the_dense_limit(family, many_levels, many_rows, tmp_path):
    many_rows()
    data = levelled(family, rows=4000)[::-1].assign(day=lambda d: np.arange(len(d)) % 300)
    data["f"] = data["f"].replace("level 000000", "level 000001")
    at = "1:" if family == "multinomial" else ""
    two_levels = f"{at}f[T.level 000003] = {at}f[T.level 000004] + {at}x, {at}z = 0"

    def robustly(**how):
        return [
            lambda fit: fit.robust(**how).se,
            lambda fit: fit.robust(**how).test(two_levels),
            lambda fit: fit.robust(**how).effects("x", "g"),
            lambda fit: fit.robust(**how).predict(data[::50], interval="confidence"),
        ]

    asks = [
        lambda fit: fit.anova(),
        lambda fit: fit.effects("x", "g"),
        lambda fit: fit.means("g"),
        lambda fit: fit.vif(),
        lambda fit: fit.test(two_levels),
        lambda fit: fit.confint(names=[at + k for k in ("x", "f[T.level 000003]", "Intercept")]),
        lambda fit: fit.update(data[::3]).table(),
        lambda fit: fit.check().table["p_value"],
        *robustly(),
        *robustly(cluster="day"),
        *robustly(time="day", lags=2),
        lambda fit: fit.robust(cluster="f").test(f"{at}x = {at}z"),
    ]
    want = model(family, data, TERMS["plain"])
    wanted = [ask(want) for ask in asks]
    many_levels()
    fit = model(family, data, TERMS["plain"])
    assert fit._estimate.covariance.levels and not want._estimate.covariance.levels
    for k, (ask, same) in enumerate(zip(asks, wanted, strict=True)):
        np.testing.assert_allclose(ask(fit), same, 2e-6, 1e-12, err_msg=f"request {k}")
    named = fit.effects().index.get_level_values(0)
    assert "x" in named and not named.str.startswith("f[").any()
    for each in (fit, fit.robust(cluster="day")):
        each.save(tmp_path / "m.json")
        loaded = gk.load(tmp_path / "m.json")
        assert str(loaded) == str(each)
        close(*(f.predict(data[::50], interval="confidence") for f in (loaded, each)))
    for ask in (fit.dfbetas, lambda: fit.cov):
        with refused("all pairs of coefficients"):
            ask()
    with refused("only treatment contrasts"):
        model(family, data, "C(f, contr.sum)")


def sparse_panel(count, seed=0):
    """Four rows to a level, but half the levels have one."""
    rng = np.random.default_rng(seed)
    level = np.append(np.arange(count), 2 * rng.integers(count // 2, size=3 * count))
    x, z = rng.normal(size=(2, len(level)))
    eta, trait = 0.3 * x + rng.normal(0, 0.4, count)[level], rng.normal(size=count)[level]
    columns = {"x": x, "z": z, "trait": trait, "count": rng.poisson(np.exp(eta))}
    chance = (eta > rng.logistic(size=len(level))) | (level == 0)
    return pd.DataFrame({"f": pd.Categorical(level), "y": chance, "odd": level % 3 == 1, **columns})


SEPARATED_PANELS = [
    "y ~ x + f",
    "y ~ x + trait + f",
    "y ~ f:x",
    "y ~ f * x",
    "odd ~ x + f",
    "I(x > 0) ~ x + z + f",
    "I(y & (z < 1)) ~ x + I(z > 1) + f",
]


@pytest.mark.filterwarnings("ignore:The prediction is NaN")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("formula", SEPARATED_PANELS)
def test_many_separated_levels_get_the_signs_that_few_do(formula, seed, lower_thresholds):
    data = sparse_panel(40, seed)
    new = data.assign(x=data["x"].to_numpy()[::-1])
    want = quietly(formula, data, "binomial")
    predicted = want.predict(new, "link")
    lower_thresholds("many_separated_columns")
    fit = quietly(formula, data, "binomial")
    assert fit.separated
    same_fit(fit, want, 1e-6)
    close(fit.predict(new, "link"), predicted, 1e-6, equal_nan=True)


@pytest.mark.parametrize("formula", SEPARATED_PANELS[:3])
def test_many_separated_levels_take_little_memory(formula):
    data = sparse_panel(20_000)
    quietly(formula, sparse_panel(3000), "binomial")  # which loads the kernels
    tracemalloc.start()
    fit = quietly(formula, data, "binomial")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.separated and peak < 150e6


def test_checks_keep_their_level_with_few_rows_to_a_level():
    data = sparse_panel(20_000)
    assert quietly("count ~ x + f", data, "poisson").check().p_value > 0.05
    assert not quietly("I(2 * count) ~ x + f", data, "poisson").check().ok


def test_seventy_thousand_levels_equal_the_closed_form_in_little_memory():
    rng, count = np.random.default_rng(0), 70_000
    codes = np.arange(4 * count) % count
    data = pd.DataFrame({"f": pd.Categorical(codes), "y": rng.poisson(1, len(codes))})
    totals = np.bincount(codes, data["y"])
    tracemalloc.start()
    fit = quietly("y ~ f", data, "poisson")
    coef, se, peak = fit.coef, fit.se, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with np.errstate(divide="ignore"):
        close(coef[1:], np.log(totals[1:] / totals[0]), 1e-9, 1e-9)
        close(se[1:], np.sqrt(1 / totals[1:] + 1 / totals[0]), 1e-8)
    assert (totals == 0).sum() > 1000 and peak < 150e6


@every_variance_pair
def test_the_compiled_score_is_the_family_s(family, link, fast_path):
    fast_path()
    name = gk.family(family, power=1.5) if family == "tweedie" else family
    data = draw(family, 700).assign(h=lambda d: np.roll(d["g"], 1), k=lambda d: np.roll(d["g"], 2))
    link = gk.link("power", exponent=0.3) if link == "power" else link
    fit = quietly("y ~ z + g + h + k + g:x", data, name, link, frequency="w", offset="o")
    if not fit.on_boundary:
        objective, theta = problem_of(fit._estimate, fit._model_frame).at(fit._estimate.solution)
        far = theta * 30 if fit.family.score_form else theta * 1.01
        for point in (theta * 1.01, far):
            close(objective.score(point).score, objective.at(point).score, 1e-10, 1e-10)


@pytest.mark.parametrize("terms", ["x + f + g:z", TERMS["ill-conditioned"]])
@pytest.mark.parametrize("family", ["gamma", "multinomial"])
def test_row_variances_from_entries_equal_those_from_roots(family, terms, fast_path):
    fit = model(family, levelled(family), terms)
    z, spread = fit._model_frame.source()._blocks[0].raw, fit._estimate.predictor_covariance()
    want = np.einsum("jnr,knr->jkn", *[z.products(slice(0, len(z)), spread.roots)] * 2)
    fast_path()
    block = fit._model_frame.source()._blocks[0].raw
    assert spread._sparse(block)
    close(spread(block), want[..., : len(block)], 1e-6)


@pytest.mark.parametrize("terms", ["u + v + g", "I(u + 1e4) + I(u + v / 1e5) + g"])
@pytest.mark.parametrize("family", ["poisson", "gaussian", "multinomial", "beta+dispersion"])
def test_binned_tests_equal_exact_ones_where_the_bins_lose_nothing(family, terms, many_rows):
    data = draw(family, 3000).assign(
        u=lambda d: (4 * d["x"]).round() / 4, v=lambda d: d["z"].round(0) ** 2
    )
    fit = model(family, data.assign(x=data["u"]), terms)

    def statistics():
        asked = runner.check_context(fit._estimate, fit._model_frame, np.random.default_rng(0))
        tests = runner.run_checks(asked, {"": mean.curvature(asked)})[""]
        squares = [t.scores for t in tests if t.share > 0.5]
        return [[s.z[0], s.robust] for s in squares], asked.parts is None

    want, whole = statistics()
    many_rows()
    found, still_whole = statistics()
    assert whole and not still_whole
    close(found, want, 1e-3, 1e-3)


def test_checks_of_many_rows_find_faults_and_keep_their_level(many_rows):
    many_rows()
    p_values = [model("poisson", draw("poisson", 2500, seed)).check().p_value for seed in range(40)]
    assert stats.binomtest(sum(p < 0.05 for p in p_values), 40, 0.05, "greater").pvalue > 0.01
    assert min(p_values) < 0.3
    rng, data = np.random.default_rng(0), draw("poisson", 4000)
    mu = np.exp(1 + data["x"] / 3)
    faults = {
        "curvature": rng.poisson(mu * np.exp((data["z"] - 3.5) ** 2 / 5)),
        "dispersion": rng.poisson(mu * rng.gamma(5, 1 / 5, len(mu))),
        "zeros": rng.poisson(mu) * (rng.random(len(mu)) > 0.1),
        "outliers": np.where(data.index == 3210, 25, rng.poisson(mu)),
    }
    for fault, y in faults.items():
        checks = model("poisson", data.assign(y=y)).check()
        assert checks.diagnosis == fault
    assert list(checks.outliers) == [3210]


@pytest.mark.parametrize("dispersion", [None, "~ x"])
def test_newton_finds_the_power_that_a_search_finds(dispersion):
    def fit(family):
        return gk.glm(
            "y ~ x + g", draw("tweedie", 1500), family, weights="w", dispersion=dispersion
        )

    def loss(power):
        return -fit(gk.family("tweedie", power=power)).loglik

    want = optimize.minimize_scalar(loss, bounds=(1.2, 1.9), options={"xatol": 1e-8}).x
    close(fit("tweedie").family.power, want, 1e-6)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_threads_follow_the_affinity_unless_they_are_set(monkeypatch):
    monkeypatch.delenv("GLMKIT_THREADS", raising=False)
    os.sched_setaffinity(0, [min(cores := os.sched_getaffinity(0))])
    try:
        assert threads.thread_count() == 1
        monkeypatch.setenv("GLMKIT_THREADS", "3")
        assert threads.thread_count() == 3
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import glmkit", "numpy pandas rich"),
        ("from glmkit.cli import main; main(['--help'])", "numpy pandas"),
        (
            "from glmkit.cli import main; main(['fit', 'd.csv', 'y ~ x + g', '--family=poisson'])",
            "numba matplotlib dask scipy.stats scipy.optimize",
        ),
    ],
)
def test_short_commands_import_nothing_slow(code, absent, tmp_path):
    draw("poisson").to_csv(tmp_path / "d.csv")
    script = f"{code}; import sys; print(set(sys.modules) & set({absent.split()}))"
    out = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert out.stdout.splitlines()[-1] == b"set()"
