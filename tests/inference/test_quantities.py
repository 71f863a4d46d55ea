"""Means and effects within levels and at chosen values, ratios, and expressions in coefficients."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, draw, every_family, model, quietly, refused, written

import glmkit as gk

CASES = Path(__file__).parents[1] / "cases"
R = json.loads((CASES / "quantities.json").read_text())
FITS = {
    "event": ("event ~ g * x + north", "binomial"),
    "count": ("count ~ g * north + x + I(x^2)", "poisson"),
    "cost": ("cost ~ g * x + north", "gamma"),
}
KINDS = [
    ("poisson", "g * x + z", {"exposure": "w"}),
    ("gamma", "g + s(x, by=g, k=4)", {"weights": "w"}),
    ("binomial", "g + x + (1 | firm)", {}),
    ("poisson", "g + x | firm", {"frequency": "w"}),
    ("gamma", "a * exp(b * x) + C(g)", {"parameters": ["a", "b"]}),
]


@pytest.fixture(scope="module")
def data():
    rows = pd.read_csv(CASES / "survey.csv").query("x == x and w > 0")
    return rows.assign(north=np.where(rows["region"] == "n", "yes", "no"))


def with_firms(family, rows=200):
    return draw(family, rows).assign(firm=np.arange(rows) % 8, half=np.arange(rows) % 2)


def same(table, want, rtol=1e-6):
    close(table[["estimate", "se", "p_value"][: len(want)]].T, want, rtol)


def logs(ratios):
    return ratios.assign(estimate=np.log(ratios["estimate"]), se=ratios["se"] / ratios["estimate"])


@pytest.mark.parametrize("response", FITS)
def test_means_within_levels_match_emmeans(response, data):
    formula, family = FITS[response]
    fit, want, at = gk.glm(formula, data, family), R[response], {"x": [-1, 0.5]}
    means = fit.means("g", by="north", at=at)
    assert means.index.names == ["north", "x", "g"]
    same(means, want["means"])
    same(fit.means("g", by="north", at=at, pairwise=True), want["pairs"], 1e-5)
    same(fit.means("x", by="g", at=at), want["along"])


@pytest.mark.parametrize("response", FITS)
def test_ratios_and_subgroups_match_marginaleffects(response, data):
    formula, family = FITS[response]
    fit, want = gk.glm(formula, data, family), R[response]
    same(logs(fit.effects("g", scale="ratio")), want["ratio"], 1e-5)
    same(logs(fit.effects("g", scale="ratio", by="region")), want["ratio_by"], 1e-5)
    same(logs(fit.effects("g", scale="ratio", at={"x": [-1, 0.5]})), want["ratio_at"], 1e-5)
    same(fit.effects("g", by="region"), want["difference_by"], 1e-5)
    same(fit.effects("x", by="g"), want["slope_by"], 1e-4)


def test_ratios_under_a_log_link_are_those_of_the_coefficients(data):
    fit = gk.glm("count ~ g + x", data, "poisson").robust(cluster="village")
    ratios = fit.effects(scale="ratio")
    assert ratios.columns.name == "rate ratio"
    close(ratios, fit.table(exponentiate=True).iloc[1:], 1e-6)


def check_against_predictions(fit, data, weights, **options):
    def average(rows):
        return np.average(fit.predict(rows, **options), axis=0, weights=weights[rows.index])

    ratios = fit.effects("g", "x", scale="ratio", by="half", at={"x": [0.3]})
    assert (ratios["se"] > 0).all()
    level = ratios.index.unique("effect")[1]
    for half, rows in data.assign(x=0.3).groupby("half"):
        found = ratios["estimate"].loc[half, 0.3]
        close(found[level], average(rows.assign(g="c")) / average(rows.assign(g="a")), 1e-7)
        change = average(rows.assign(x=0.3001)) / average(rows.assign(x=0.2999))
        close(found["x"], change**5000, 1e-6)


@every_family
def test_every_family_gives_ratios_and_means_by_levels(family):
    data = with_firms(family)
    fit = model(family, data, "g * x + C(half)")
    check_against_predictions(fit, data, np.ones(len(data)))
    means = fit.means("g", by="half", at={"x": [-0.5, 0.5]})
    grid = means.index.to_frame()[["half", "x", "g"]].drop_duplicates()
    close(means["estimate"], np.ravel(fit.predict(grid)))


@pytest.mark.parametrize(("family", "terms", "options"), KINDS)
def test_every_kind_of_term_gives_ratios(family, terms, options):
    data = with_firms(family)
    weights = data["w"] if "frequency" in options else np.ones(len(data))
    check_against_predictions(
        model(family, data, terms, **options), data, weights, random="marginal"
    )


def test_a_survey_subgroup_averages_as_its_own_weighted_rows(data):
    survey = {"weights": "w", "strata": "region", "cluster": "village"}
    fit = gk.glm("event ~ g + x", data, "binomial", survey=survey)
    found = fit.effects("g", by="north", scale="ratio")
    rows = data.query("north == 'yes'")
    a, b = (rows["w"] @ fit.predict(rows.assign(g=level)) for level in "ab")
    close(found.loc[("yes", "g[T.b]"), "estimate"], b / a)
    assert (found["se"] > 0).all()


def test_bands_gaps_and_scans_divide_the_rows_alike(tmp_path):
    data = with_firms("poisson", 300).sort_values("z", ignore_index=True)
    data["size"] = data["z"].where(data.index % 7 > 0)
    data["band"] = pd.cut(data["size"], [-np.inf, 3, 4, np.inf]).cat.codes.replace(-1, 9)
    fit = gk.glm("y ~ g * x", data, "poisson")
    banded = fit.effects(by="size", bands=[3, 4])
    close(banded, fit.effects(by="band"))
    scanned = gk.glm("y ~ g * x", written(data, tmp_path), "poisson")
    close(scanned.effects(by="size", bands=[3, 4]), banded, 1e-6)


def test_bad_requests_name_the_way_out(data):
    fit = gk.glm("count ~ g + x", data, "poisson")
    for mention, call in {
        "at={'x': [1, 2]}": lambda: fit.means("g", by="x"),
        "by itself": lambda: fit.means("g", by="g"),
        "'z'": lambda: fit.means("g", at={"g": ["a", "z"]}),
        "list of values": lambda: fit.effects(at={"x": []}),
        "'ratio'": lambda: fit.effects(scale="ratios"),
        "'region'": lambda: fit.effects(by="regoin"),
        "Choose one": lambda: fit.effects(by="g", at={"g": ["a", "b"]}),
    }.items():
        with refused(mention):
            call()
    with pytest.warns(gk.GlmkitWarning, match="negative"):
        ratios = gk.glm("I(real - 9) ~ g", data).effects(scale="ratio")
    assert ratios["estimate"].isna().all()


def test_doses_match_mass(data, tmp_path):
    fit = gk.glm("event ~ x", data, "binomial", "probit")
    fit.save(tmp_path / "model.json")
    for each in (fit, gk.load(tmp_path / "model.json")):
        doses = [each.estimate(x) for x in ("-Intercept / x", "(1.2815515655 - Intercept) / x")]
        same(pd.DataFrame(doses), R["doses"])
    assert list(doses[0].index) == ["estimate", "se", "lower", "upper"]


@pytest.mark.parametrize("family", ["gamma+dispersion", "ordinal", "multinomial", "hurdle_poisson"])
def test_a_ratio_of_coefficients_has_the_delta_methods_error(family):
    fit = model(family, draw(family, 200), "log(z) + g").robust("HC0")
    names = fit.coef.index[[1, -1]]
    (a, b), cov = fit.coef[names], fit.cov.loc[names, names]
    gradient = np.array([np.exp(a) / b, -np.exp(a) / b**2])
    found = fit.estimate(f"exp({names[0]}) / {names[1]}")
    close(found[:2], [np.exp(a) / b, np.sqrt(gradient @ cov @ gradient)], 1e-7)


@pytest.mark.parametrize(("family", "terms", "options"), [*KINDS, ("gaussian", "x + (1|g)", {})])
def test_a_lone_coefficient_is_estimated_as_in_the_table(family, terms, options):
    fit = model(family, with_firms(family), terms, **options)
    want = fit.table(level=0.9).iloc[1]
    found = fit.estimate(want.name, level=0.9)
    close(found, want[found.index], 1e-7)


def test_an_expression_without_an_estimate_is_refused(data):
    fit = quietly("count ~ g + x + I(2 * x)", data, "poisson")
    for text, mention in {
        "Intercept / xx": "'xx'",
        "x = 1": "not one expression",
        "2 + 2": "not one expression",
        "x +": "not one expression",
        "x.real": "'x.real'",
        "log(-abs(x))": "undefined",
        "x / I(2 * x)": "aliased",
    }.items():
        with refused(mention):
            fit.estimate(text)
