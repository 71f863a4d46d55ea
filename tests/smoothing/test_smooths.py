"""Smooths against mgcv and SciPy, and by laws that hold in every family."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid
from scipy.interpolate import CubicSpline
from support import FAMILIES, close, draw, model, quietly, refused, written

import glmkit as gk
from glmkit.design import cubics, limits, smooths
from glmkit.design.compiled import Compiled
from glmkit.sources import memory

MGCV = json.loads((Path(__file__).parents[1] / "cases/additive.json").read_text())
DATA = pd.DataFrame(MGCV["data"])


def link_band(fit, data=None):
    return fit.predict(data, what="link", interval="confidence").iloc[:, :2].to_numpy()


@pytest.mark.parametrize("case", MGCV["fits"], ids=lambda c: f"{c['family']} {c['formula']}")
def test_the_fit_is_mgcvs(case):
    fit = quietly(case["formula"], DATA, case["family"], case["link"], weights=case["weights"])
    band = link_band(fit)[:12]
    close(band[:, 0], case["link_fit"], 0, 2e-4)
    close(band[:, 1], case["link_se"], 2e-4)
    absorbed = DATA.g.nunique() if case["formula"].endswith("| g") else 0
    close(fit.edf.sum() + len(fit.coef) + absorbed, case["edf"], 1e-4)
    # mgcv's reference df has a part that the term shares with the others.
    close(fit.anova()["df"][fit.edf.index[0]], case["df"], 0.1)


@pytest.mark.parametrize("cyclic", [False, True])
def test_the_splines_and_their_roughness_are_scipys(cyclic):
    rng = np.random.default_rng(0)
    knots, values = np.sort(rng.uniform(3, 9, 7)), rng.normal(size=7)
    values[-1] = values[0] if cyclic else values[-1]
    truth = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")
    free, x = values[: 7 - cyclic], np.linspace(knots[0], knots[-1], 4001)
    close(cubics.interpolating(knots, free[:, None], cyclic)(x)[0], truth(x), 0, 1e-10)
    integral = trapezoid(truth(x, 2) ** 2, x) * (knots[-1] - knots[0]) ** 3
    close(np.sum((cubics.roughness_root(knots, cyclic) @ free) ** 2), integral, 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_smooth_lies_between_a_line_and_a_free_spline_in_every_family(family, tmp_path):
    data = draw(family, 200)
    line, fit, free = (model(family, data, f"{t} + z") for t in ("x", "s(x, k=4)", "cr(x, df=4)"))
    assert ((fit.edf > 1 - 1e-6) & (fit.edf < 3)).all()
    assert len(fit.edf)
    if fit.family.constant is None:
        assert free.deviance - 1e-6 < fit.deviance < line.deviance + 1e-6 * abs(line.deviance)
    moved = model(family, data.assign(x=1e6 + 1e3 * data.x), "s(x, k=4) + z")
    close(moved.edf, fit.edf, 1e-4)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    close(loaded.predict(data), fit.predict(data), 1e-10)
    close(loaded.edf, fit.edf)


def test_a_smooth_that_should_be_a_line_is_that_line():
    data = pd.DataFrame({"x": np.repeat(np.arange(12.0), 2)})
    data["y"] = 2 * data.x + np.tile([-1, 1], 12)
    fit, line = gk.glm("y ~ s(x)", data), gk.glm("y ~ x", data)
    close(fit.edf, [1], 1e-7)
    close(link_band(fit), link_band(line), 1e-7, 1e-9)
    close(fit.aic, line.aic, 1e-7)
    close(fit.anova()["p_value"], line.anova()["p_value"], 1e-4)


def test_beyond_the_data_a_smooth_is_its_tangent_and_a_cyclic_one_repeats():
    fit, edge = gk.glm("normal ~ s(x)", DATA), DATA.x.max()
    near, at, far, further = fit.predict({"x": edge + np.array([-1e-6, 0, 1, 5])})
    close([far - at, (further - at) / 5], [(at - near) / 1e-6] * 2, 1e-6)
    cyclic = gk.glm("normal ~ s(x, period=1)", DATA)
    close(cyclic.predict({"x": [-1.7, 1.3, 7.3]}), [cyclic.predict({"x": [0.3]})[0]] * 3)


@pytest.mark.parametrize("values", [2, 3, 5])
def test_few_distinct_values_are_all_knots(values):
    rng = np.random.default_rng(values)
    x = rng.integers(values, size=300)
    data = pd.DataFrame({"x": x, "y": np.cos(2 * x) + rng.normal(0, 1e-3, 300)})
    fit = gk.glm("y ~ s(x)", data)
    close(fit.edf, [values - 1], 1e-4)
    close(fit.fitted, data.groupby("x").y.transform("mean"), 0, 1e-5)


def test_frequencies_are_repeated_rows_and_a_scan_is_memory(tmp_path):
    data = DATA.assign(copies=np.arange(len(DATA)) % 3 + 1)
    formula = "count ~ s(x, by=v) + s(z, cyclic=True) + (1|g)"
    counted = quietly(formula, data, "poisson", frequency="copies")
    repeated = data.loc[data.index.repeat(data.copies)].reset_index(drop=True)
    for rows in (repeated, written(repeated, tmp_path)):
        other = quietly(formula, rows, "poisson")
        close(other.edf, counted.edf, 1e-5)
        close(link_band(other, data), link_band(counted, data), 1e-5, 1e-6)


def test_past_the_limit_on_distinct_values_a_scan_still_has_the_knots_of_memory(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "DISTINCT_VALUES", 60)
    scanned = gk.glm("normal ~ s(x)", written(DATA, tmp_path))
    close(scanned.predict(DATA), gk.glm("normal ~ s(x)", DATA[::-1]).predict(DATA), 1e-7)


@pytest.mark.parametrize("shape", [np.negative, np.exp, lambda x: np.round(x, 4)])
def test_buckets_find_the_distinct_values(shape):
    x = shape(np.random.default_rng(0).normal(0, 2, 70_000))
    assert np.array_equal(smooths._unique.__wrapped__(x), np.unique(x))


def test_the_kernels_multiply_by_the_columns_that_they_never_write():
    fit = gk.glm("count ~ v + g + v:g + s(x) + te(x, z, k=3) + s(z, k=5)", DATA, "poisson")
    raw, rng = fit._model_frame.parts.only.raw, np.random.default_rng(0)
    compiled, dense = Compiled(raw, 20, len(raw)), raw.dense()[:, 20:]
    b, w = rng.normal(size=raw.width), rng.normal(size=len(compiled))
    assert raw.splines.width == 13
    close(compiled.matvec(b), b @ dense, 0, 1e-11)
    close(compiled.rmatvec(w), dense @ w, 0, 1e-11)
    close(compiled.gram(w), dense * w @ dense.T, 0, 1e-11)


@pytest.mark.parametrize("family", ["poisson", "gamma", "gaussian"])
def test_a_start_from_a_sample_leads_to_the_same_smoothness(family, monkeypatch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((20_000, 2)), columns=["x", "z"])
    mean = np.exp(np.sin(5 * data.x))
    data["y"] = rng.poisson(mean) if family == "poisson" else rng.gamma(3, mean / 3)
    link = None if family == "gaussian" else "log"
    exact = gk.glm("y ~ s(x) + s(z)", data, family, link)
    monkeypatch.setattr(memory, "DENSE_VALUES", 0)
    quick = gk.glm("y ~ s(x) + s(z)", data, family, link)
    close(quick.edf, exact.edf, 0, 2e-3)
    close(quick.fitted, exact.fitted, 1e-4)


def test_a_smooth_of_the_dispersion_is_mgcvs():
    rng = np.random.default_rng(2)
    x = rng.random(1500)
    data = pd.DataFrame({"x": x, "y": rng.normal(x, np.exp(np.sin(6 * x)))})
    fit = gk.glm("y ~ s(x)", data, dispersion="~ s(x)")
    # These are from mgcv's gaulss.
    close(fit.edf["dispersion:s(x)"], 6.818344, 1e-4)
    log_sd = np.log(np.asarray(fit.distribution().var())[:4]) / 2
    close(log_sd, [0.9513335, 0.9430797, -0.9564916, 0.5154722], 2e-4)


def test_the_summary_and_the_json_have_each_curve_as_it_was_written():
    data = DATA.assign(side=DATA.v > 0)
    fit = gk.glm("normal ~ s(x,by=side) + (1 | g)", data)
    assert list(fit.edf.index) == ["s(x,by=side)[False]", "s(x,by=side)[True]", "(1 | g)"]
    assert list(fit.coef.index) == ["Intercept"]
    smooths = json.loads(fit.to_json())["smooths"]
    close([row["edf"] for row in smooths.values()], fit.edf[:2])
    assert f"{fit.edf.iloc[0]:.2f}" in str(fit)
    assert "Add side as a term" in " ".join(str(gk.glm("normal ~ s(x, by=side)", data)).split())


@pytest.mark.parametrize(
    ("terms", "mentions"),
    [
        ("s(x, z)", ["te(x, z)"]),
        ("s(x, 5)", ["k=10"]),
        ("s(x, k=2)", ["k must be", "3 to 200"]),
        ("s(x, df=4)", ["not df"]),
        ("s(g)", ["'g'", "labels"]),
        ("s(g, bs='re')", ["(1 | g)"]),
        ("s(x):g", ["s(x, by=g)"]),
        ("log(s(x))", ["whole term"]),
        ("(s(x) | g)", ["whole term"]),
        ("s(0 * x)", ["constant"]),
        ("te(x, z, k=50)", ["1,000 at most"]),
        ("te(x, z, k=[4, 4, 4])", ["a list of 2"]),
        ("s(x, cyclic=True, monotone='increasing')", ["not cyclic"]),
        ("s(x, by=C(z))", ["smoothing parameters", "200"]),
    ],
)
def test_a_smooth_that_cannot_be_made_is_refused(terms, mentions):
    with refused(*mentions):
        gk.glm(f"normal ~ {terms}", DATA)


def test_many_flat_curves_together_have_a_statistic_of_about_1():
    found = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        data = {"x": rng.random(900), "f": rng.integers(12, size=900), "y": rng.normal(size=900)}
        found.append(gk.glm("y ~ C(f) + s(x, by=C(f), k=6)", data).anova()["statistic"].iloc[-1])
    assert 0.85 < np.mean(found) < 1.12


def test_what_smoothing_leaves_in_the_residuals_is_not_blamed_on_the_link():
    rng = np.random.default_rng(0)
    data = {"x": rng.random(4000), "f": rng.integers(20, size=4000)}
    data["y"] = rng.normal(np.sin(6 * data["x"]))
    fit = gk.glm("y ~ C(f) + s(x, by=C(f), k=8)", data)
    assert fit.check().table.at["link", "verdict"] == "ok"
