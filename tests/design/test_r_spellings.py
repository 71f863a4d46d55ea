"""Formulas as R users type them, against R, wherever an expression may stand."""

import json
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, refused

import glmkit as gk

CASES = Path(__file__).parents[1] / "cases"
IN_R = json.loads((CASES / "r_formulas.json").read_text("utf-8"))


@pytest.fixture
def data():
    return pd.read_csv(CASES / "r_formulas.csv")


@pytest.mark.parametrize("formula", IN_R)
def test_coefficients_equal_rs_and_a_saved_model_predicts_single_rows(formula, data, tmp_path):
    fit = gk.glm(formula, data)
    close(fit.coef, IN_R[formula], atol=1e-9)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    close([loaded.predict(data[k : k + 1]).item() for k in (0, 5)], fit.predict(data)[[0, 5]])


@pytest.mark.parametrize(
    "formula", [f for f in IN_R if any(w in f for w in ("relevel", "inter", "mean", '"3+"', "0 +"))]
)
def test_parts_that_each_lack_levels_give_the_same(formula, data, tmp_path):
    for number, (_, part) in enumerate(data[::-1].groupby("k", sort=False)):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    close(gk.glm(formula, gk.scan(tmp_path)).coef, IN_R[formula], atol=1e-9)


def test_they_work_in_weights_offsets_and_submodels(data):
    made = data.assign(
        w=np.where(data.g.isin(["p", "q"]), 2, 1),
        o=np.log2(data.k % 2 + 1),
        band=(data.x > 3) & (data.x < 6),
    )
    fit = gk.glm(
        "y ~ x",
        data,
        "gamma",
        weights="ifelse(g %in% c('p', 'q'), 2, 1)",
        offset="log(k %% 2 + 1, 2)",
        dispersion="~ I(x > 3 & x < 6) + relevel(g, 'p')",
    )
    plain = gk.glm("y ~ x", made, "gamma", weights="w", offset="o", dispersion="~ band + g")
    close(fit.coef, plain.coef)


def test_a_log_with_a_base_is_transformed_back(data):
    fit, natural = gk.glm("log(y, 3) ~ x", data), gk.glm("log(y) ~ x", data)
    close([fit.loglik, *fit.predict(data)], [natural.loglik, *natural.predict(data)])


def test_a_recoded_response_has_the_order_that_it_states(data):
    close(
        gk.glm("relevel(h, 'b)') ~ x", data, "binomial").coef,
        -gk.glm("h ~ x", data, "binomial").coef,
    )
    fit = gk.glm("ordered(g, levels = c('p', 'q', 'r')) ~ x", data, "ordinal")
    close(fit.coef, gk.glm("g ~ x", data, gk.family("ordinal", levels=list("pqr"))).coef)


def test_a_column_named_t_wins_but_not_one_in_lower_case(data):
    want = gk.glm("y ~ I(x * z)", data).coef
    close(gk.glm("y ~ I(T * F)", data.rename(columns={"x": "T", "z": "F"})).coef, want)
    want = gk.glm("y ~ poly(x, 2, raw=True)", data).coef
    close(gk.glm("y ~ poly(x, 2, raw=T)", data.assign(t=data.z)).coef, want)


def test_bands_and_cells_have_rs_names(data):
    fit = gk.glm("y ~ 0 + cut(x, c(0, 2.5, Inf)) + interaction(flag, k > 2)", data)
    levels = [name.partition(")[")[2][:-1] for name in fit.coef.index]
    assert levels == ["(0,2.5]", "(2.5,Inf]", "T.TRUE.FALSE", "T.FALSE.TRUE", "T.TRUE.TRUE"]


def test_dummies_made_by_hand_stay_one_column_each(data):
    fit = gk.glm("y ~ 0 + p + q + r", data.join(pd.get_dummies(data.g)))
    close(fit.coef, data.groupby("g").y.mean())


@pytest.mark.parametrize(
    ("term", "mentions"),
    [
        ("relevel(g, 'w')", ["'w'", "'p'"]),
        ("cut(x, c(1, 5))", ["breaks must cover"]),
        ("I(cut(x, c(1, 5)) == '(1,5]')", ["undefined"]),
        ("cut(x, 3)", ["breaks"]),
        ("ifelse(log(z) > 1, 'a', 'b')", ["undefined"]),
        ("ifelse(x > 1, 2)", ["'no'"]),
        ("factor(k, labels = c('a', 'b'))", ["levels"]),
        ("as.numeric(factor(k))", ["factor"]),
        ("I(k %in% 1:1e9)", ["10,000"]),
        ("I(k %in% 1:z)", ["seq"]),
        ("interaction(x, y, z, n, x)", ["limit"]),
        ("x %/% z", ["I(x %/% 10)"]),
        ("!flag", ["I(!smoker)"]),
        ("base::system('ls')", ["'system'"]),
        ("I(x %o% z)", ["'o'"]),
    ],
)
def test_what_cannot_be_computed_is_refused_with_the_cause(term, mentions, data):
    with refused(*mentions):
        gk.glm(f"y ~ {term}", data)


@pytest.mark.parametrize(
    "basis", ["bs(v{}, df=200)", "ns(v{}, 200)", "poly(v{}, 200)", "g:cr(v{}, 50)"]
)
def test_too_many_wide_bases_are_refused_before_they_are_made(basis):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(20_000, 40))).add_prefix("v")
    wide = wide.assign(y=0.0, g=rng.choice(list("abc"), len(wide)))
    start = time.process_time()
    tracemalloc.start()
    try:
        with refused("5,000"):
            gk.glm("y ~ " + " + ".join(map(basis.format, range(40))), wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 200 * 8  # one such basis
    assert time.process_time() - start < 5


def test_a_version_1_file_keeps_one_column_for_each_condition(data):
    x, k = data.x, data.k
    columns = np.array([x > 5, data.flag, data.z * ~((k > 1) & (x > 2)), 2 * k % 3], float).T
    want = columns @ np.linalg.lstsq(columns, data.y)[0]
    close(gk.load(CASES / "conditions_v1.json").predict(data), want, atol=1e-9)


def test_a_recoded_factor_is_read_from_a_file_as_it_was_fitted(data, tmp_path):
    data["code"] = data.g.map({"p": "250.1", "q": "250.10", "r": "007"})
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    formula = "y ~ interaction(code, flag) + cut(x, c(0, 4, 11)) + ifelse(k > 2, '3+', k)"
    fit = gk.glm(formula, data)
    close(gk.glm(formula, path).coef, fit.coef)
    close(fit.predict(path), fit.fitted)
