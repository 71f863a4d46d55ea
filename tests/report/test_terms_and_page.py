"""The plots of terms and of held-out rows show the right numbers, and the report holds them."""

import re

import numpy as np
import pandas as pd
import pytest
from support import close, draw, model, refused, written

import glmkit as gk
from glmkit.api.evaluate import Request
from glmkit.report import canvas, term_data


def panels(fit):
    return term_data.terms(fit._estimate, fit._rows, 36).panels


def test_a_line_has_the_partial_residuals_of_least_squares():
    data = draw("gaussian", 100)
    fit = gk.glm("y ~ x + z", data)
    panel, row = panels(fit)[0], fit.table().loc["x"]
    centred, (value, low, high) = panel.across.x - data["x"].mean(), *panel.series.values()
    close(value, row["estimate"] * centred, 1e-9, 1e-12)
    close(high - low, (row["upper"] - row["lower"]) * abs(centred), 1e-8, 1e-12)
    partial = row["estimate"] * (data["x"] - data["x"].mean()) + data["y"] - fit.fitted
    close(panel.points, [data["x"], partial], 1e-8, 1e-12)
    assert panel.bars.heights.sum() == 100


def test_levels_a_smooth_and_a_surface_are_the_terms_of_predict():
    data = draw("poisson").assign(v=lambda d: np.random.default_rng(1).random(len(d)))
    fit = gk.glm("y ~ g + s(x, k=5) + te(z, v, k=3)", data, "poisson", exposure="w")
    factor, smooth, surface = panels(fit)

    def term(name, **columns):
        rows = pd.DataFrame({**data.iloc[0], **columns})
        found = fit.predict(rows, "terms", "confidence")
        return [found[k].filter(like=name).iloc[:, 0] for k in ("estimate", "lower", "upper")]

    close(*factor.series.values(), term("g", g=list("abcd")), 1e-9, 1e-12)
    close(factor.bars.heights, data.groupby("g")["w"].sum())
    close(*smooth.series.values(), term("s(x", x=smooth.across.x), 1e-8, 1e-12)
    close(surface.values[7], term("te(", z=surface.across.x[7], v=surface.up.x)[0], 1e-8, 1e-12)
    assert [ax.get_ylabel() for ax in fit.plot("terms").axes] == ["rate ratio", "rate ratio", "v"]


@pytest.mark.parametrize(
    ("family", "terms", "options", "titles"),
    [
        ("binomial", "x + I(x**2) + g:z", {}, ["x + I(x ** 2)", "g:z"]),
        ("ordinal", "cut(z, [3, 4]) + (1 | g)", {}, ["z"]),
        ("hurdle_gamma", "ns(x, 2) | g", {}, ["ns(x, 2)", "zeros:x"]),
        ("gaussian", "a * exp(b * x)", {"parameters": ["a", "b"]}, ["a * exp(b * x)"]),
        ("gamma", "x", {"penalty": gk.ElasticNet(0.001)}, ["x"]),
    ],
)
def test_each_kind_of_term_is_drawn_with_or_without_rows(family, terms, options, titles, tmp_path):
    fit = model(family, draw(family, 200), terms, **options)
    fit.save(tmp_path / "model.json")
    assert [ax.get_title("left") for ax in fit.plot("terms").axes] == titles
    assert [panel.title for panel in panels(gk.load(tmp_path / "model.json"))] == titles


@pytest.mark.parametrize("terms", ["z * g", "I(x > 0) * g"])
def test_an_interaction_is_drawn_with_the_terms_within_it(terms):
    fit = gk.glm(f"y ~ {terms}", draw("gamma"), "gamma")
    (panel,) = panels(fit)
    drawn = np.ravel([value for value, *_ in panel.series.values()])
    if panel.across.x is None:
        cells = [{"x": x, "g": g} for x in (-0.5, 0.5) for g in "abcd"]
    else:
        cells = [{"z": z, "g": g} for g in "abcd" for z in panel.across.x]
    link = fit.predict(cells, "link")
    close(drawn - drawn[0], link - link[0], 1e-8, 1e-12)


def test_a_scan_has_the_same_terms(tmp_path):
    data = draw("gamma")
    one, other = (panels(model("gamma", x, "x + g")) for x in (data, written(data, tmp_path)))
    close(one[0].points, other[0].points, 1e-6, 1e-9)


def test_the_charts_show_rates_in_bands_of_equal_exposure():
    fit, new = (
        gk.glm("y ~ x + g", draw("poisson"), "poisson", exposure="z"),
        draw("poisson", 900, 1),
    )
    new["mean"] = fit.predict(new)
    rows = new.assign(rate=new["mean"] / new["z"]).sort_values("rate")
    band = (rows["z"].cumsum() - rows["z"]) // (rows["z"].sum() / 10)
    for kind, by, groups in [("lift", None, band), ("actual", "g", "g")]:
        (chart,) = Request(new, by).charts(fit._estimate, None, kind)
        want = rows.groupby(groups)[["z", "y", "mean"]].sum()
        close(chart.rates[:3], [want["z"], want["y"] / want["z"], want["mean"] / want["z"]])
        close(chart.rates.high - chart.rates.low, 3.92 * want["mean"] ** 0.5 / want["z"], 0.01)
        bars = fit.plot(kind, data=new, by=by).axes[0].containers[-1]
        close([bar.get_height() for bar in bars], 0.22 * want["z"] / want["z"].max())
    assert fit.plot("calibration", data=new).axes[0].get_xlabel() == "expected y / z"
    with refused("data goes with"):
        fit.plot("qq", data=new)


def headings(path):
    return re.findall(r"<h[23]>(.*?)</h", path.read_text("utf-8"))


def test_the_report_has_ratios_first_and_then_remedies_or_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(canvas.Figure, "svg", lambda figure: "")  # which takes most of the time
    data, path = draw("negative_binomial", 300), tmp_path / "page.html"
    fit = gk.glm("y ~ g", data, "poisson")
    fit.report(path, data=draw("negative_binomial", 300, 1))
    assert headings(path)[:2] == ["What the model says", "How well does it predict new rows?"]
    page = path.read_text("utf-8")
    assert f">{np.exp(fit.coef['g[T.b]']):.3f}<" in page and "negative_binomial" in page
    assert "Best remedy" in page and all(f'alt="{k}' in page for k in ("Lift", "Calibration", "g:"))
    better = fit.improve()
    better.report(path)
    assert headings(path)[2:5] == ["How was it chosen?", "Before", "After"]
    assert better.steps["change"][0] in path.read_text("utf-8")


def test_degrees_of_freedom_past_any_use_are_not_spelled_out():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=4000), "g": np.arange(4000) % 20}
    data["y"] = rng.poisson(np.exp(rng.normal(size=20)[data["g"]]))
    fit = gk.glm("y ~ x + (1 | g)", data, "poisson")
    df, lines = (
        fit.table()["df"],
        {x[0]: x for x in map(str.split, fit.summary().splitlines()) if x},
    )
    assert df["x"] > 1e5
    assert (lines["x"][3], lines["Intercept"][3]) == (">1e5", f"{df['Intercept']:.1f}")
