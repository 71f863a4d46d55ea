"""A model as a rating table."""

import numpy as np
import pandas as pd
import pytest
from support import close, draw, model, quietly

import glmkit as gk


def looked_up(table, term):
    return table[table["term"] == term].set_index("level")


def test_one_factor_gives_the_ratios_of_the_rates():
    data = draw("poisson")
    table = gk.glm("y ~ C(g, base='largest')", data, "poisson", exposure="w").relativities()
    assert list(table) == ["term", "level", "exposure", "estimate", "lower", "upper"]
    claims, years = (data.groupby("g")[name].sum() for name in ("y", "w"))
    rate, base, found = claims / years, years.idxmax(), looked_up(table, "g")
    close(table.iloc[0, 2:4], [years.sum(), rate[base]])
    close(found["exposure"], years)
    close(found["estimate"], rate / rate[base])
    se = np.sqrt(1 / claims + 1 / claims[base]) * (claims.index != base)
    close(found["upper"], rate / rate[base] * np.exp(1.959963984540054 * se), 1e-7)
    assert table.columns.name == "rate ratio"


def test_the_table_gives_back_the_predictions_also_when_loaded(tmp_path):
    data = draw("poisson").assign(
        age=lambda d: (50 + 30 * d["x"]).round(), new=lambda d: d.o > 0.01
    )
    data["h"] = np.arange(len(data)) % 7
    formula = "y ~ g * C(w) + s(age, by=g, k=4) + log(z) + o + new + cut(x, [0]) + (1|h)"
    fit = gk.glm(formula, data, "poisson")
    fit.save(tmp_path / "model.json")
    table = gk.load(tmp_path / "model.json").relativities()
    pd.testing.assert_frame_equal(table, fit.relativities())
    row = {"g": "c", "w": 3, "age": 33, "z": 3.4, "o": 0.01, "new": True, "x": 0.5, "h": 2}
    levels = {"Intercept": "base", "g": "c", "C(w)": 3, "g:C(w)": "c:3", "log(z)": 3.4, "new": True}
    levels |= {"s(age, by=g, k=4)": "33:c", "x": "(0,Inf]", "(1|h)": 2}
    found = [looked_up(table, term)["estimate"][level] for term, level in levels.items()]
    slope = looked_up(table, "o")["estimate"]["per unit"]
    close(np.prod(found) * slope**0.01, fit.predict(row).item())


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "gamma+dispersion", "multinomial", "ordinal", "hurdle_gamma"]
)
def test_a_level_has_its_coefficients_interval(family):
    fit = model(family, draw(family, 150), "x + g")
    table = fit.relativities(0.9)
    want = fit.table(not table.columns.name.startswith("difference"), level=0.9)
    for name in want.index[want.index.str.endswith("g[T.b]")]:
        got = looked_up(table, name.removesuffix("[T.b]")).loc["b"]
        close(got[["estimate", "lower", "upper"]], want.loc[name, ["estimate", "lower", "upper"]])
    assert want.index.str.endswith("g[T.b]").any()


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("bs(x, 4)", {}),
        ("poly(scale(x), 2)", {}),
        ("te(x, z, k=3)", {}),
        ("ns(day, 2)", {}),
        ("a * exp(b * x)", {"parameters": ["a", "b"]}),
    ],
)
def test_a_curve_has_a_grid_over_its_range(terms, options):
    data = draw("gaussian", 150)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(150), "D")
    fit = gk.glm(f"y ~ {terms}", data, **options)
    table = looked_up(fit.relativities(), terms)
    if "te" in terms:
        grid = pd.DataFrame([map(float, cell.split(":")) for cell in table.index], None, ["x", "z"])
    else:
        grid = pd.DataFrame({"day" if "day" in terms else "x": table.index.tolist()})
        assert (grid.iloc[[0, -1], 0] == data[grid.columns[0]].agg(["min", "max"]).values).all()
    want = fit.predict(grid, "terms", "confidence")
    close(
        table[["estimate", "upper"]],
        want.xs(terms, axis=1, level=1)[["estimate", "upper"]],
        atol=1e-12,
    )


def test_levels_without_a_finite_estimate_or_an_interval():
    data = draw("poisson").assign(
        y=lambda d: d["y"] * (d["g"] != "d"), twin=lambda d: d["g"] == "b"
    )
    table = quietly("y ~ g + twin", data, "poisson").relativities()
    assert looked_up(table, "g")["estimate"]["d"] == 0
    assert np.isnan(looked_up(table, "twin")["estimate"][True])
    lasso = gk.glm("y ~ g + x", data, "poisson", penalty=gk.ElasticNet(alpha=0.01)).relativities()
    assert lasso["estimate"].notna().all() and looked_up(lasso, "x")["lower"].isna().all()
    absorbed = gk.glm("y ~ x | w", data, "poisson")
    table = absorbed.relativities()
    close(table["estimate"][0] * looked_up(table, "w")["estimate"], np.exp(absorbed.absorbed["w"]))


def test_a_logged_response_has_its_smearing_factor():
    fit = gk.glm("log(y) ~ g", draw("gamma"))
    close(fit.relativities()["estimate"].iloc[[0, 2, -1]].prod(), fit.predict({"g": "b"}).item())
