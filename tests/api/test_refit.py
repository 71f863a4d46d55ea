"""`refit` gives what the same call of `glm` would, under a tidy formula."""

import inspect

import numpy as np
import pandas as pd
import pytest
from support import close, refused

import glmkit as gk
from glmkit.design.formula import parse_formula
from glmkit.design.formula_edits import edited, substituted

rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.uniform(1, 2, (80, 3)), columns=["x", "z", "t"]).assign(
    g=np.arange(80) % 8, y=rng.poisson(3, 80) + 1, hit=rng.integers(0, 2, 80)
)


@pytest.mark.parametrize(
    ("old", "edit", "new"),
    [
        ("y ~ x", ". ~ . + z", "y ~ x + z"),
        ("y ~ x * z", "log(.) ~ .", "log(y) ~ x * z"),
        ("y ~ x * z", "~ . - z:x", "y ~ x + z"),
        ("y ~ x + z", ".~.-x+bs(x, df=4)", "y ~ z + bs(x, df=4)"),
        ("y ~ x + z + offset(t)", ". ~ .^2", "y ~ x + z + x:z + offset(t)"),
        ("y ~ x + offset(log(t))", ". ~ . - offset(log(t)) - x", "y ~ 1"),
        ("y ~ x + s(z, by=g)", ". ~ . - x + s(x)", "y ~ s(z, by=g) + s(x)"),
        ("y ~ 1", ". ~ . + I(x * 1.5) + `a. b`", "y ~ I(x * 1.5) + `a. b`"),
        ("y ~ x - 1", ". ~ . + z", "y ~ 0 + x + z"),
        ("y ~ 0", ". ~ . + z", "y ~ 0 + z"),
        ("y ~ 0 + x", ". ~ . + 1", "y ~ x"),
        ("y ~ x", ". ~ . - 1", "y ~ 0 + x"),
        ("y ~ x", ". ~ 0 + .", "y ~ 0 + x"),
        ("y ~ x + (1|g)", ". ~ . + z + (1|g)", "y ~ x + z + (1 | g)"),
        ("y ~ x + (1|g)", ". ~ . - (1|g) + (0 + x||g)", "y ~ x + (0 + x || g)"),
        ("y ~ (x|g/t)", ". ~ . * z - (x|t:g)", "y ~ z + (x | g)"),
        ("y ~ x | g", ". ~ . + z", "y ~ x + z | g"),
        ("y ~ x | g", ". ~ . | . + t:z", "y ~ x | g + t:z"),
        ("y ~ x | g", ". ~ . + (1|g) | . - g", "y ~ x + (1 | g)"),
        ("y ~ x | g", ". ~ . | 0", "y ~ x"),
        ("y ~ x | g", ". ~ z", "y ~ z"),
        ("y ~ x", ". ~ . | g", "y ~ x | g"),
        ("y ~ . - g - `a. b`", "t ~ . - t", "t ~ x + z"),
        ("y / t ~ I(x == '.')", "sqrt(.) ~ . + z", "sqrt(I(y / t)) ~ I(x == '.') + z"),
        ("cbind(y, t) ~ x", ". ~ . + z", "cbind(y, t) ~ x + z"),
    ],
)
def test_edits(old, edit, new):
    columns = ["y", "x", "z", "t", "g", "a. b"]
    assert edited(parse_formula(old, columns), edit, columns) == new


def test_edit_of_an_expression():
    old = parse_formula("y ~ x - z", "xyz")
    assert substituted(old, "log(.) ~ . + c") == "log(y) ~ x - z + c"
    assert substituted(old, ". ~ c * .") == "y ~ c * (x - z)"
    fit = gk.glm("y ~ b * x | g", DATA, "poisson", parameters=["b"])
    found = fit.refit(". ~ . + c * z", parameters=["b", "c"])
    assert found.formula == "y ~ b * x + c * z | g"
    close(found.coef.to_numpy(), gk.glm("y ~ x + z | g", DATA, "poisson").coef.to_numpy(), 1e-6)


def test_same_data_and_arguments():
    data = DATA.copy()
    fit = gk.glm("y ~ x", data, "gamma", weights="t", dispersion="~ x").robust("HC1")
    data.loc[:, "z"] = 0.0
    del data["t"]
    found = fit.refit(". ~ . + z", dispersion="~ . + z")
    same = gk.glm("y ~ x + z", DATA, "gamma", weights="t", dispersion="~ x + z").robust("HC1")
    assert str(found) == str(same)
    assert str(fit.refit()) == str(fit)
    back = found.refit("y ~ x", weights=None, dispersion=None)
    close(back.coef, gk.glm("y ~ x", DATA, "gamma").coef)
    assert [*fit._call.arguments] == [*inspect.signature(gk.glm).parameters][2:]


def test_dot_keeps_its_columns():
    fit = gk.glm("y ~ .", DATA[["y", "x", "t"]], weights="t")
    assert fit.refit(family="poisson").formula == "y ~ ."
    assert fit.refit(weights=None).formula == "y ~ x"


def test_new_family_drops_what_it_cannot_take():
    fit = gk.glm("hit ~ x", DATA, "binomial", "probit", trials=1, penalty="firth")
    close(fit.refit(family="quasipoisson").coef, gk.glm("hit ~ x", DATA, "poisson").coef)
    assert fit.refit(family="quasibinomial").family.link.name == "probit"
    fit = gk.glm("I(y - 1) ~ x", DATA, "hurdle_negative_binomial", zeros="~ z")
    assert [*fit.refit(family="poisson").coef.index] == ["Intercept", "x"]
    with refused("takes no zeros"):
        fit.refit(family="poisson", zeros="~ x")
    mixed = gk.glm("y ~ x + (1 | g)", DATA, reml=True)
    assert mixed.refit(family="poisson").random
    assert mixed.refit(". ~ . - (1 | g)").random is None


def test_bounds_go_with_their_terms():
    bounds = {"x": (1, 1), "z": (2, 2)}
    fit = gk.glm("y ~ x + z", DATA, bounds=bounds)
    bounds.clear()
    found = fit.refit(". ~ . - x + t", family="student_t")
    close(found.coef, gk.glm("y ~ z + t", DATA, "student_t", bounds={"z": (2, 2)}).coef)


def test_columns_of_a_file_are_read_afresh(tmp_path):
    DATA.assign(code=["01", "1", "x", "02"] * 20).to_csv(path := tmp_path / "d.csv", index=False)
    for data in (path, gk.scan(path)):
        found = gk.glm("y ~ x", data).refit(". ~ . + Z + C(code)")
        close(found.coef, gk.glm("y ~ x + Z + C(code)", path).coef)


def test_refusals(tmp_path):
    fit = gk.glm("y ~ log(x)", DATA)
    for edit, words in {
        ". ~ . - x": ["'x'", "log(x)"],
        ". ~ . - (1|g)": ["no random effects"],
        ". ~ . + zz": ["'zz'"],
        "+ z": ["one ~"],
        ". ~ . +": ["cannot be read"],
    }.items():
        with refused(*words):
            fit.refit(edit)
    with refused("'famly'", "'family'"):
        fit.refit(famly="poisson")
    fit.save(tmp_path / "m.json")
    for rowless in (gk.load(tmp_path / "m.json"), fit.update(DATA)):
        with refused("needs the rows"):
            rowless.refit(". ~ . + z")
