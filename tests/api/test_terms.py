"""Each term's part of the linear predictor."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, draw, model, quietly, refused, written

import glmkit as gk

CASES = Path(__file__).parents[1] / "cases"


def test_terms_match_r():
    want = json.loads((CASES / "terms.json").read_text())
    data = pd.read_csv(CASES / "r_formulas.csv")
    fit = gk.glm("y ~ g * I(x + 2000) + ns(z, 3) + h", data, "quasipoisson", exposure="n")
    found = fit.predict(what="terms", interval="confidence")
    got = {key: found[key] for key in ("estimate", "se")}
    got["centred"] = got["estimate"] - got["estimate"].mean()
    for key in ("centred", "estimate", "se"):
        for term, values in want[key].items():
            if term != "_row":
                close(got[key][term].iloc[want["rows"]], values, 1e-6, 1e-8)
    close(found["estimate"]["offset(log(n))"], np.log(data["n"]))
    close(found["upper"]["Intercept"], np.full(len(data), fit.table()["upper"]["Intercept"]))


@pytest.mark.parametrize(
    ("family", "terms", "options"),
    [
        ("gamma", "g + s(x, by=g, k=4) + bs(z, 4)", {"offset": "o"}),
        ("ordinal", "x + z * g", {}),
        ("hurdle_poisson", "x + C(g, contr.sum)", {"exposure": "w"}),
        ("gaussian", "x + (x | g) + (1 | w)", {}),
        ("poisson", "x + z | g + w", {}),
        ("gaussian", "a * exp(b * x) + C(g)", {"parameters": ["a", "b"]}),
        ("poisson", "x + I(2 * x) + g", {}),
    ],
)
def test_terms_add_up_to_the_link(family, terms, options):
    data = draw(family, 200)
    fit = model(family, data, terms, **options)
    data.loc[3, "x"] = np.nan
    found = fit.predict(data, "terms", "confidence")
    link = fit.predict(data, "link")
    close(found["estimate"].sum(axis=1, skipna=False), link, 1e-9, 1e-12, equal_nan=True)
    assert found.drop(index=3).notna().all(axis=None) and found.loc[3].isna().all()


def test_each_class_has_its_own_terms():
    fit = model("multinomial", draw("multinomial"), "x + g")
    found = fit.predict(what="terms")
    close(found[["2:Intercept", "2:x", "2:g"]].sum(axis=1), fit.predict(what="link").iloc[:, 1])


def test_a_groups_part_is_its_effect_and_a_new_level_has_the_spread():
    data = draw("gaussian")
    fit = gk.glm("y ~ x + (1|g)", data)
    found = fit.predict({"x": [0, 0], "g": ["b", "new"]}, "terms", "confidence")
    close(found["estimate"]["(1|g)"], [fit.random.effects["g"].loc["b"].item(), 0])
    close(found["se"]["(1|g)"][1], fit.random.sd["g"].item())
    assert found["se"]["(1|g)"][0] > fit.random.se["g"].loc["b"].item()
    assert list(fit.predict({"x": [0]}, "terms", random="zero")) == ["Intercept", "x"]


def test_terms_of_awkward_rows(tmp_path):
    data = draw("poisson").assign(y=lambda d: d["y"] * (d["g"] != "d"))
    fit = quietly("y ~ x + g", data, "poisson", exposure="w")
    new = pd.DataFrame({"x": 0.5, "g": ["d", "e", "a"], "w": [1, 1, 0]})
    found = fit.predict(new, "terms", unseen="nan")
    assert found["g"][0] == found["offset(log(w))"][2] == -np.inf and found.loc[1].isna().all()
    averaged = fit.predict(new, "terms", unseen="average")
    close(averaged.sum(axis=1), fit.predict(new, "link", unseen="average"))
    assert fit.predict(new[1:], "terms", unseen="nan").shape == (2, 4)
    fit.predict(written(data, tmp_path), "terms", output=tmp_path / "terms.csv")
    close(pd.read_csv(tmp_path / "terms.csv")["x"], fit.coef["x"] * data["x"])
    with refused("no prediction interval"):
        fit.predict(what="terms", interval="prediction")
