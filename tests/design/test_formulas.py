"""Model matrices against formulaic and R, and the traps of formulas."""

import json
import time
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from support import close, refused, same_fit

import glmkit as gk
from glmkit.design.columns import Columns
from glmkit.design.compiled import Compiled
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator
from glmkit.design.formula import parse_formula
from glmkit.design.transform_state import TransformFitter

BASES = json.loads((Path(__file__).parents[1] / "cases/bases.json").read_text("utf-8"))


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.uniform(1, 3, 300) for name in ("y", "x", "z")}
    factors = {
        name: rng.choice(list("pqrst"[:k]), 300) for name, k in zip("abc", (2, 4, 5), strict=True)
    }
    return pd.DataFrame({**numbers, **factors, "k": rng.integers(1, 5, 300)})


def model_matrix(formula, data, new=None):
    fitter = TransformFitter.of(Columns.of(data, list(data)))
    design, parts = Design.learn(parse_formula(formula, list(data)).terms, fitter)
    z = parts.only
    if new is not None:
        z, _ = design.encode(Evaluator(Columns.of(new, list(new)), fitter.state))
    x = (z.dense().T @ design.coding()) / design.scale + design.shift
    return pd.DataFrame(x, columns=design.names), z


@pytest.mark.parametrize(
    "terms",
    [
        *("1", "x + z", "0 + x", "x - 1", "-1 + b", "a + b + c", "a*b", "b*c", "a*b*c", "b:c"),
        *("0 + b:c", "b + b:c", "b/c", "c %in% b", "x:b", "b:x + x", "z:x", "b*x*c", "a:b:c"),
        *("0 + a:b:c + a", "x:a:b + x", "(x + b + c)^2", "(a + b + x)**3 - a:b", ".", ". - c"),
        *("C(k)", "C(b, contr.treatment('r')):x", "C(b, contr.sum) * C(c, contr.helmert)"),
        *(
            "C(c, contr.poly)",
            "C(b, contr.diff) + C(c, contr.SAS)",
            "C(b, Treatment(reference='q'))",
        ),
        *("C(b, levels=['s', 'r', 'q', 'p'])", "C(a, {'up': [-1, 1]})", "C(k > 2)", "I(x > 2)"),
        *("poly(x, 3)", "poly(x, 2, raw=True)", "b * poly(x, 2)", "poly(x, 2):c:poly(z, 2)"),
        *("bs(x, df=5):b", "bs(x, knots=[2], degree=2)", "bs(x, df=5, include_intercept=True)"),
        *("0 + cr(x, df=4)", "cr(x, df=4, constraints='center')", "0 + cc(x, df=4)", "{x+z}"),
        *("scale(x) + center(z)", "I(scale(x)**2)", "poly(log(x), 2)", "np.log(x)", "I(x*z/2)"),
    ],
)
def test_names_and_values_equal_formulaics(terms, data):
    ours, z = model_matrix(f"y ~ {terms}", data)
    theirs = formulaic.model_matrix(f"y ~ {terms}", data).rhs
    assert list(ours) == list(theirs)
    close(ours, theirs, atol=1e-12)

    rng, dense, compiled = np.random.default_rng(1), z.dense()[:, 7:], Compiled(z, 7, 300)
    b, w = rng.normal(size=z.width), rng.normal(size=293)
    close(compiled.matvec(b), b @ dense, atol=1e-12)
    close(compiled.rmatvec(w), dense @ w, atol=1e-12)
    close(compiled.gram(w), dense * w @ dense.T, atol=1e-12)
    close(compiled.sparse().toarray(), dense.T)


@pytest.mark.parametrize("term", BASES)
def test_bases_equal_rs_also_beyond_the_range(term):
    case = BASES[term]
    train, new = pd.DataFrame({"x": case["x"], "y": 0}), pd.DataFrame({"x": case["new"]})
    close(model_matrix(f"y ~ 0 + {term}", train, new)[0], case["matrix"], atol=1e-11)


def test_cr_beside_an_intercept_spans_the_same_curves_with_nothing_aliased(data):
    fit = gk.glm("y ~ cr(x, df=4)", data)
    x = np.asarray(formulaic.model_matrix("cr(x, df=4)", data))
    assert fit.coef.notna().all()
    close(fit.fitted, x @ np.linalg.lstsq(x, data["y"])[0])


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(k^2)", lambda d: d.k**2),
        ("I(-k^2 + 1)", lambda d: 1 - d.k**2),
        ("exp10(x)", lambda d: 10**d.x),
        ("sqrt(x)", lambda d: np.sqrt(d.x)),
        ("log1p(x)", lambda d: np.log1p(d.x)),
        ("I(big * big)", lambda d: d.big.astype(float) ** 2),
        ("big:I(big)", lambda d: d.big.astype(float) ** 2),
        ("I(b == 'q')", lambda d: d.b == "q"),
        ("I(b not in ['q', 'r'])", lambda d: ~d.b.isin(["q", "r"])),
        ("I(a != b)", lambda d: d.a != d.b),
        ("I((x > 2) & ~(z > 2))", lambda d: (d.x > 2) & (d.z <= 2)),
        ("I(1.5 < x <= 2 or z > 2.5)", lambda d: d.x.between(1.5, 2) | (d.z > 2.5)),
        ("np.where(x > 2, log(x - 2), 0)", lambda d: np.log((d.x - 2).where(d.x > 2, 1))),
        ("sin(2 * np.pi * x)", lambda d: np.sin(2 * np.pi * d.x)),
    ],
)
def test_expressions_mean_what_they_say(term, values, data):
    data["big"] = data["k"] * 3_000_000_000
    close(model_matrix(f"y ~ 0 + {term}", data)[0].iloc[:, -1], values(data), atol=1e-15)


@pytest.mark.parametrize(
    "name",
    ["Sepal.Length", "class", "C", "scale", "log", "_0", "温度", "µg", "आयु", "`my var`", "`a:b`"],
)
def test_any_name_works_bare_and_inside_functions(name, data):
    want = gk.glm("y ~ x + log(x) + scale(x):z + C(k)", data)
    renamed = data.rename(columns={"x": name.strip("`")}).assign(my_var=0.0)
    fit = gk.glm(f"y ~ {name} + log({name}) + scale({name}):z + C(k)", renamed)
    close(fit.coef, want.coef)
    close(fit.predict(renamed[:2]), want.fitted[:2])
    assert list(fit.coef.index[1:3]) == [name.strip("`"), f"log({name})"]


def test_factor_is_c_and_levels_sort_by_code_point():
    data = {"y": [1, 2, 3, 4, 5, 7], "g": list("aBcaBc"), "k": [10, 9, 2, 2, 9, 10]}
    assert list(gk.glm("y ~ g", data).coef.index) == ["Intercept", "g[T.a]", "g[T.c]"]
    assert list(gk.glm("y ~ factor(k)", data).coef.index[1:]) == [
        "factor(k)[T.9]",
        "factor(k)[T.10]",
    ]


def test_a_dot_leaves_out_the_columns_with_other_roles(data):
    fit = gk.glm("log(y) ~ . - b - c + offset(log(z))", data, weights="k")
    assert list(fit.coef.index) == ["Intercept", "x", "a[T.q]"]


def test_offsets_add_up(data):
    same_fit(gk.glm("y ~ a + offset(x)", data, offset="-z"), gk.glm("y ~ a", data, offset="x - z"))


def test_a_model_may_have_no_coefficients(data):
    fit = gk.glm("y ~ 0 + offset(x)", data)
    assert fit.coef.empty
    close([fit.deviance, fit.null_deviance], ((data["y"] - data["x"]) ** 2).sum())


@pytest.mark.parametrize(
    ("formula", "mentions"),
    [
        ("y ~ x^2", ["I(x**2)"]),
        ("y ~ z + log(x)**3", ["I(log(x)**3)"]),
        ("y ~ xx", ["'xx'", "Did you mean 'x'"]),
        ("y ~ log(xx)", ["'xx'", "Did you mean 'x'"]),
        ("y ~ lg(x)", ["Did you mean 'log'"]),
        ("y ~ log(x - 2)", ["log(x - 2)", "x = 1.", "positive"]),
        ("y ~ I(log(x - 2) > 0)", ["undefined"]),
        ("y ~ poly(sqrt(x - 2), 2)", ["undefined"]),
        ("y ~ I(1 / (k - 1))", ["k = 1"]),
        ("y ~ log(b)", ["text"]),
        ("y ~ sqrt(x, z)", ["exactly 1"]),
        ("y ~ lag(x)", ["'lag'"]),
        ("y ~ I(x - x.mean())", ["'x.mean'"]),
        ("y ~ I(k == 1 & )", ["not a valid"]),
        ("y + z ~ x", ["one response", "cbind"]),
        ("y * z ~ x", ["one response"]),
        ("x + z", ["~"]),
        ("y ~ x ~ z", ["one ~"]),
        ("y ~ x +", ["cannot be read"]),
        ("y ~ x z", ["backticks"]),
        ("y ~ log(x", ["cannot be read"]),
        ("y ~ 2 * x", ["I(...)"]),
        ("y ~ z + (x - 1)", ["- 1"]),
        ("y ~ y + x", ["both sides"]),
        ("y ~ x:offset(z)", ["offset"]),
        ("y ~ C(b, contr.treatment('w'))", ["'w'", "'p'"]),
        ("y ~ C(b, levels=['p', 'q'])", ["level"]),
        ("y ~ poly(k, 4)", ["distinct"]),
        ("y ~ bs(x, df=2)", ["df"]),
        ("y ~ bs(x, size=2)", ["size"]),
        ("y ~ C(k > 0)", ["single level"]),
    ],
)
def test_unclear_formulas_are_refused_with_the_cause(formula, mentions, data):
    with refused(*mentions):
        gk.glm(formula, data)


@pytest.mark.parametrize(
    "code",
    [
        "open({!r}, 'w')",
        "__import__('pathlib').Path({!r}).touch()",
        "np.save({!r}, x)",
        "x.to_csv({!r})",
        "(lambda: open({!r}, 'w'))()",
        "[open({!r}, 'w') for _ in x]",
        "eval(\"open({!r}, 'w')\")",
    ],
)
def test_a_formula_cannot_run_code(code, data, tmp_path):
    code = code.format(str(tmp_path / "made"))
    for formula in (f"y ~ scale({code})", f"scale({code}) ~ x", f"y ~ {{{code}}}"):
        with refused():
            gk.glm(formula, data)
    with refused():
        gk.glm("y ~ x", data, offset=code)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("terms", "mentions"),
    [
        ("id", ["'id'", "identifier"]),
        ("C(v0)", ["C(v0)", "identifier"]),
        ("f * g * v0", ["'f:g:v0'", "5,000"]),
        (" * ".join(f"v{j}" for j in range(30)), ["5,000"]),
        ("(. - id)^20", ["5,000"]),
        (":".join(f"v{j}" for j in range(30)), ["12"]),
        ("poly(v0, 1000000)", ["degree"]),
        ("bs(v0, df=100):bs(v1, df=100)", ["5,000"]),
        ("bs(v0, df=70):bs(v1, df=70)", ["500,000,000"]),
        ("(" * 500 + "v0" + ")" * 500, ["nested"]),
        ("I(" + "-" * 5000 + "v0)", ["nests"]),
        ("v0 + " * 30_000 + "v0", ["characters"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_designs_past_the_limits_are_refused_before_they_take_time(terms, mentions):
    rng, rows = np.random.default_rng(0), 110_000
    data = pd.DataFrame(rng.normal(size=(rows, 31)), columns=["y", *(f"v{j}" for j in range(30))])
    data["id"] = "row" + data.index.astype(str)
    data["f"], data["g"] = (pd.Categorical(rng.integers(0, 200, rows)) for _ in range(2))
    start = time.process_time()
    with refused(*mentions):
        gk.glm(f"y ~ {terms}", data)
    assert time.process_time() - start < 5  # far below what any of them would take to build


def test_empty_contrasts_are_refused():
    with refused("contrasts"):
        gk.glm("y ~ C(g, [])", {"y": [1, 2, 4], "g": list("aab")})
