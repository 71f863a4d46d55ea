"""Means and effects follow the formula, give what is estimable, and say why the rest is NaN."""

import numpy as np
import pandas as pd
import pytest
from support import close, draw, quietly, written

import glmkit as gk

DATA = draw("poisson", 240, 11).assign(
    h=np.tile(list("uv"), 120), year=np.repeat([1998, 2001, 2009], 80)
)
BOTH = ["estimate", "se"]


def poisson(terms, data=DATA, **options):
    return quietly(f"y ~ {terms}", data, "poisson", **options)


def warns(words):
    return pytest.warns(gk.GlmkitWarning, match=words)


@pytest.mark.parametrize(
    ("factor", "column"),
    [
        ("C(year - 2000)", DATA["year"]),
        ("cut(z, c(0, 2.5, 4, 9))", np.digitize(DATA["z"], [2.5, 4])),
        ("ifelse(z > 4, 'b', 'a')", DATA["z"] > 4),
        ("factor(w, levels=c(1, 2, 3), labels=c('z', 'y', 'x'))", DATA["w"]),
        ("interaction(h, w)", DATA["w"].astype(str) + DATA["h"]),
        ("C(floor(z))", np.floor(DATA["z"])),
        ("C(z > 4.5)", DATA["z"] > 4.5),
        ("C(z > 4 * o + 3)", DATA["z"] > 4 * DATA["o"] + 3),
    ],
)
def test_a_computed_factor_equals_its_column(factor, column):
    computed, stored = poisson(f"g + x * {factor}"), poisson("g + x * C(f)", DATA.assign(f=column))
    close(computed.means("g"), stored.means("g"), 1e-7)
    close(computed.means(factor), stored.means("f"), 1e-7)


def test_a_computed_factor_follows_a_column_that_is_held():
    fit = poisson("g + z + C(z > 4)")
    for z in (3, 4.5):
        want = fit.predict({"g": list("abcd"), "z": [z] * 4}, interval="confidence")
        close(fit.means("g", at={"z": z}), want)
    figure = poisson("C(floor(z))").plot("effects")
    close(
        np.unique(figure.axes[0].lines[0].get_ydata()),
        np.sort(DATA.groupby(DATA["z"] // 1)["y"].mean()),
    )


def test_a_number_that_enters_only_as_a_factor_is_drawn_by_level():
    figure = poisson("factor(w, levels=c(1, 2, 3), labels=c('few', 'few', 'many'))").plot("effects")
    close(figure.axes[0].lines[0].get_ydata(), DATA.groupby(DATA["w"] > 2)["y"].mean(), 1e-7)


def test_an_interaction_made_one_factor_leaves_its_empty_cell_open():
    data = DATA.query("g != 'a' or h != 'u'")
    joined, crossed = poisson("x + interaction(g, h)", data), poisson("x + g * h", data)
    with warns("NaN"):
        close(joined.means("g"), crossed.means("g"), 1e-7, equal_nan=True)
        close(joined.effects(), crossed.effects(), 1e-6, equal_nan=True)


def test_a_recoded_number_has_differences_for_effects():
    means = DATA.groupby("year")["y"].mean()
    found = poisson("C(year - 2000)").effects()["estimate"]
    assert list(found.index) == ["C(year - 2000)[T.1.0]", "C(year - 2000)[T.9.0]"]
    close(found, means.iloc[1:] - means.iloc[0], 1e-7)


def test_an_offset_made_from_a_predictor_moves_with_it():
    fit, means = poisson("C(w) + offset(log(w))"), DATA.groupby("w")["y"].mean()
    close(fit.means("w")["estimate"], means, 1e-7)
    close(
        fit.means("w", pairwise=True, scale="ratio")["estimate"].iloc[0], means[1] / means[2], 1e-7
    )
    close(fit.effects()["estimate"], means.iloc[1:] - means[1], 1e-7)
    moved, plain = poisson("g + log(z) + offset(log(z))"), poisson("g + log(z)")
    close(moved.means("g"), plain.means("g"), 1e-6)
    close(moved.effects()[BOTH], plain.effects()[BOTH], 1e-6)


@pytest.mark.parametrize("family", ["hurdle_poisson", "zero_inflated_negative_binomial"])
def test_two_part_ratios_are_those_of_the_means(family):
    fit = gk.glm("y ~ g", draw(family, 300), family, zeros="~ g")
    means, ratios = fit.means("g"), fit.means("g", pairwise=True, scale="ratio")
    a, b = means.loc["a"], means.loc["b"]
    close(ratios.loc["a / b", "estimate"], a["estimate"] / b["estimate"])
    assert ratios.columns.name == "mean ratio"
    if family == "hurdle_poisson":  # the levels share no parameter
        relative = np.hypot(a["se"] / a["estimate"], b["se"] / b["estimate"])
        close(ratios.loc["a / b", "se"], relative * a["estimate"] / b["estimate"], 1e-5)
    assert fit.table(exponentiate=True).columns.name == "rate ratio; zeros: odds ratio"
    lines = fit.summary(exponentiate=True).splitlines()
    first = next(k for k, line in enumerate(lines) if line.startswith("zeros:"))
    assert lines[first - 1].strip() == "odds ratio"


def test_nested_levels_share_their_parents_weight(tmp_path):
    data = DATA.assign(site=DATA["g"] + DATA["h"]).query("site != 'av'")
    cells = np.log(data.groupby(["g", "site"])["y"].mean())
    for rows in (data, written(data, tmp_path)):
        fit = poisson("g + site", rows)
        close(fit.means("g", scale="link")["estimate"], cells.groupby("g").mean(), 1e-7)
        close(fit.means("site", scale="link")["estimate"], cells, 1e-7)
    with warns("'g\\[T.b\\]'.* is NaN.*aliased"):
        assert fit.effects("g")["estimate"].isna().all()
    with warns("mean of 'au', 'cu'"):
        close(fit.means("site", at={"g": "b"}, scale="link")["estimate"].dropna(), cells["b"], 1e-7)


def test_a_difference_of_linear_means_is_estimable_where_they_are_not():
    fit = gk.glm("y ~ g * h + C(year)", DATA.query("g != 'c' or h != 'u'"))
    close(fit.means("year", pairwise=True)[BOTH][:2] * [-1, 1], fit.effects("year")[BOTH], 1e-6)
    close(fit.effects("year")["estimate"], fit.coef.filter(like="year"), 1e-7)


def test_collinear_numbers_have_no_effects_of_their_own():
    with warns("'z', 'twice' is NaN"):
        found = poisson("x + z + twice", DATA.assign(twice=2 * DATA["z"])).effects()
    close(found.loc["x"], poisson("x + z").effects().loc["x"], 1e-6)


@pytest.mark.parametrize(("family", "zeros"), [("poisson", None), ("hurdle_poisson", "~ g")])
def test_a_level_of_zeros_is_left_out_of_the_averages(family, zeros):
    data = DATA.assign(y=DATA["y"] * (DATA["g"] != "a") * (DATA.index % 7 > 0))
    fit, rest = (
        quietly("y ~ g + h + x", d, family, zeros=zeros) for d in (data, data.query("g != 'a'"))
    )
    with warns("finite estimates, which leaves out 'g\\[a\\]'"):
        close(fit.means("h", at={"x": 0}), rest.means("h", at={"x": 0}), 1e-6)
    assert fit.means("g").loc["a", "estimate"] == 0
    close(fit.effects("h", "x")[BOTH], rest.effects("h", "x")[BOTH] * rest.nobs / fit.nobs, 1e-5)
    assert np.isnan(fit.effects("g")["se"]).all()
    along = fit.plot("effects").axes[2]
    assert along.lines[0].get_ydata().min() > 1 and "not g[a]" in along.get_title("left")


def test_curves_beside_an_empty_cell_do_not_depend_on_the_reference():
    data = DATA.query("g != 'a' or h != 'u'")
    one, other = (poisson(f"x + {g} * h", data).plot("effects").axes[0] for g in ("g", "C(g, Sum)"))
    assert np.isfinite(one.lines[0].get_ydata()).all() and "g[a]:h[u]" in one.get_title("left")
    close(one.lines[0].get_ydata(), other.lines[0].get_ydata(), 1e-7)


def test_anova_keeps_the_other_terms_when_one_fails():
    # Without g, a line through the origin cannot give positive means on both sides of it.
    data = pd.DataFrame({"x": [-2, -1, 1, 2] * 3, "g": np.repeat(list("abc"), 4)})
    data["y"] = np.random.default_rng(0).gamma(20, 1, 12)
    fit = gk.glm("y ~ 0 + g + x", data, "gamma", "identity")
    with warns("no test of 'g'"):
        table = fit.anova()
    assert np.isnan(table.loc["g", "p_value"]) and table.loc["g", "df"] == 3
    close(table.loc["x"], gk.anova(gk.glm("y ~ g", data, "gamma", "identity"), fit), 1e-6)
