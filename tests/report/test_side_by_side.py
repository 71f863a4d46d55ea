"""Several fits in one table, and the plots of an interaction."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import close, draw, model, quietly, refused

import glmkit as gk
from glmkit.families.registry import FAMILIES

AWKWARD = r"<b>50% & $5_a|b\c#{d}*"


@pytest.fixture(scope="module")
def fits():
    small = gk.glm("y ~ x", draw("poisson"), "poisson")
    return small, small.refit(". ~ . + g", family="negative_binomial_1")


def html_rows(table):
    found = ElementTree.fromstring(table.to_html()).iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in found]


def test_the_cells_are_those_of_each_fits_own_table(fits):
    table = gk.table(*fits, exponentiate=True, names=["small", "large"], level=0.9)
    rows = {row[0]: row[1:] for row in html_rows(table)}
    want = fits[1].table(exponentiate=True, level=0.9)
    b = want.loc["g[T.c]"]
    cells = [f"{b.estimate:.3f}", f"[{b.lower:.3f}, {b.upper:.3f}]", f"{b.p_value:.3f}"]
    assert rows["g[T.c]"] == ["", "", "", *cells]
    assert rows[""][:3] == ["rate ratio", "90% CI", "p"]
    assert rows["Intercept"][2] == "<0.001"
    assert rows["AIC"] == [f"{fit.aic:,.1f}" for fit in fits]
    close(table.to_frame().loc["large"], want.drop(columns="statistic"))


def test_every_form_has_the_same_numbers(fits):
    table = gk.table(*fits, stars=True, terms=["g", "x"], labels={"x": "Dose"})
    forms = [repr(table), table.to_markdown(), table.to_latex(), str(html_rows(table))]
    first, *others = (re.findall(r"-?\d\.\d{3}\b", text) for text in forms)
    assert first[0] == f"{fits[1].coef['g[T.b]']:.3f}" and all(x == first for x in others)
    assert [row[0] for row in html_rows(table)[2:6]] == ["g[T.b]", "g[T.c]", "g[T.d]", "Dose"]
    assert fits[0].table()["p_value"]["x"] < 0.001 and html_rows(table)[5][1].endswith("***")


def test_users_text_stays_text():
    data = draw("gaussian").replace({"g": {"b": AWKWARD}})
    table = gk.table(gk.glm("y ~ C(g, base='a')", data), names=[AWKWARD])
    assert html_rows(table)[0][1] == AWKWARD and AWKWARD in html_rows(table)[3][0]
    in_latex = r"\textless{}b\textgreater{}50\% \& \$5\_a\textbar{}b\textbackslash{}c\#\{d\}{*}"
    assert table.to_latex(caption=AWKWARD).count(in_latex) == 3
    assert table.to_markdown().count(r"&lt;b&gt;50% &amp; &#36;5\_a\|b\\c\#\{d\}\*") == 2


def test_small_and_large_numbers_keep_their_digits():
    fit = gk.glm("y ~ I(1e9 * x) + I(z / 1e6)", draw("gaussian"))
    rows = html_rows(gk.table(fit))[2:5]
    close([float(row[1]) for row in rows], fit.coef, 5e-3)
    close([float(row[2].strip("()")) for row in rows], fit.se, 5e-2)


def test_every_family_and_kind_of_term_shares_one_table(tmp_path):
    data = draw("gaussian", 100)
    fits = [model(family, draw(family, 100), "x") for family in FAMILIES]
    fits += [gk.glm(f"y ~ {terms}", data) for terms in ("s(x) + (1 | g)", "x | g")]
    fits += [quietly("y ~ x + I(2 * x)", data), gk.glm("y ~ x", data, penalty=gk.ElasticNet(1e-3))]
    fits += [gk.glm("y ~ x", data, survey={"weights": "w"}, bounds={"x": (None, 0)})]
    fits[0].save(tmp_path / "model.json")
    fits += [gk.load(tmp_path / "model.json")]
    table = gk.table(*fits)
    coefficients = pd.concat([fit.coef for fit in fits])
    close(table.to_frame()["estimate"], coefficients, equal_nan=True)
    labels = {row[0] for row in html_rows(table)}
    assert labels >= {*coefficients.index, "s(x)", "Groups of g", "Absorbed g", "Theta"}
    assert "aliased" in table.to_latex() and "nan" not in table.to_markdown()


def test_bad_tables_are_refused(fits):
    for mention, call in {
        "separate arguments": lambda: gk.table(),
        "one value for each": lambda: gk.table(*fits, names=["one"]),
        "'age'": lambda: gk.table(*fits, terms="age"),
        "digits": lambda: gk.table(*fits, digits=-1),
        "letters": lambda: gk.table(*fits).to_latex(label="a}b"),
    }.items():
        with refused(mention):
            call()


def test_an_interaction_is_drawn_through_its_means_and_over_its_rows():
    data = draw("gamma", 120)
    fit = gk.glm("y ~ x * g + z", data, "gamma")
    (ax,) = fit.plot("interaction").axes
    points = [each.get_offsets() for each in ax.collections[1::2]]
    for line, drawn, (level, rows) in zip(ax.lines, points, data.groupby("g"), strict=True):
        x, y = line.get_data()
        close(
            y, fit.predict({"x": x, "g": [level] * len(x), "z": np.full(len(x), data["z"].mean())})
        )
        close(drawn, rows[["x", "y"]])
    assert len(fit.plot("effects", by="g").axes) == 2
    with refused("no interaction with 'z'"):
        fit.plot("interaction", by="z")


def test_many_rows_are_drawn_as_rates_at_the_curves_own_exposure():
    data = draw("poisson", 600).assign(h=np.arange(600) % 2 == 0)
    fit = gk.glm("y ~ g * h", data, "poisson", exposure="w")
    (ax,) = fit.plot("interaction").axes
    for line, points in zip(ax.lines, ax.collections[1::2], strict=True):
        close(points.get_offsets(), line.get_xydata(), 1e-7)  # since the model is saturated
