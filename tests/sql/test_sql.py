"""The SQL of a model, run in real databases, gives what `predict` does.

PostgreSQL joins them if GLMKIT_TEST_POSTGRES holds a connection string, as it does in `.ci/run`.
"""

import json
import os
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import MODEL_PAIRS, close, draw, model, quietly, refused

import glmkit as gk
from glmkit.cli import main
from glmkit.design.functions import ROW_FUNCTIONS

SERVER = os.environ.get("GLMKIT_TEST_POSTGRES")
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL"}


def in_sqlite(data):
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("t", connection)
        yield lambda query: connection.execute(query).fetchall()


def in_duckdb(data, shared=duckdb.connect(config={"threads": 1})):  # noqa: B008
    shared.register("t", data)
    yield lambda query: shared.execute(query).fetchall()


def in_postgresql(data):
    import psycopg

    names = (name.replace('"', '""') for name in data)
    columns = (
        f'"{k}" {TYPES.get(x.kind, "TEXT")}' for k, x in zip(names, data.dtypes, strict=True)
    )
    with psycopg.connect(SERVER, options="-c jit=off") as connection:
        connection.execute(f"CREATE TEMPORARY TABLE t ({', '.join(columns)})")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in data.astype(object).where(data.notna(), None).itertuples(index=False):
                copy.write_row(row)
        yield lambda query: connection.execute(query).fetchall()


DATABASES = {"sqlite": in_sqlite, "duckdb": in_duckdb} | (
    {"postgresql": in_postgresql} if SERVER else {}
)


def agrees(fit, data, standard=False, skip=(), **options):
    """Check each database's own dialect or, if asked, the standard one in each."""
    event, given = options.get("event"), {k: x for k, x in options.items() if k != "event"}
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        want = fit.predict(data, **{"unseen": "nan"} | given)
    want = want if event is None else want[event]
    assert want.notna().any()
    for name in DATABASES.keys() - set(skip):
        expression = fit.to_sql("standard" if standard else name, **options)
        for run in DATABASES[name](data.assign(place=range(len(data)))):
            found = np.array(run(f"SELECT {expression} FROM t ORDER BY place"), float)
            close(found[:, 0], want, 1e-9, 1e-100, equal_nan=True)


def new_rows(family="gamma", rows=24):
    """Rows that reach beyond those of the fit, with a gap, a new level and a new group."""
    new = grouped(family, rows, 1)
    new["x"] *= 1.5
    new.loc[0, "x"], new.loc[1, "g"], new.loc[2, "g"] = np.nan, "new", None
    new.loc[3:6, "firm"], new.loc[5:8, "w"] = 99, 9
    return new


def grouped(family, rows=240, seed=0):
    """The firms, and the levels of w, hold rows of about the same response."""
    data, rng = draw(family, rows, seed), np.random.default_rng(seed)
    order = data["y"].rank(pct=True)
    data["firm"] = pd.qcut(order + rng.normal(0, 0.5, rows), 8, labels=False)
    data["w"] = 1 + pd.qcut(order + rng.normal(0, 0.7, rows), 4, labels=False)
    return data.assign(flag=rng.random(rows) < 0.4)


ONE_FOR_EACH_LINK = {link: name for name, link in MODEL_PAIRS if name in ("gamma", "binomial")}
FAMILIES = [(name, None) for name in dict(MODEL_PAIRS) if "+" not in name]
FAMILIES += [(f"{name}+dispersion", None) for name in ("weibull", "hurdle_negative_binomial")]
FAMILIES += [("ordinal", "cloglog")]


@pytest.mark.parametrize(
    ("family", "link"), FAMILIES + [x[::-1] for x in ONE_FOR_EACH_LINK.items()]
)
def test_every_family_and_link(family, link):
    fit, new = model(family, draw(family, 150), "x + g", link), new_rows(family)
    new.loc[9:10, "x"] = -9, 9
    for event in fit.family.classes or [None]:
        agrees(fit, new, standard=link is None, event=event)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + g * C(flag) * x + flag:z",
        "C(g, contr.poly) * poly(x, 5) + scale(z) + I(o - mean(o)) + poly(z + 50, 3, raw=True)",
        "bs(x, 6):g + ns(z, 3):cr(x, 3) + cc(z, 4)",
        "bs(x, 3, degree=1, extrapolation='clip') + bs(x, knots=[0], extrapolation='zero')",
        "g + s(x, by=g, k=5) + s(log(z), by=o, k=4) + s(z, period=2, k=5)",
        "te(x, z, k=4)",
        "cut(z, [3, 4]) * flag + cut(x, c(-2, 0, 2), right=False, labels=c('low', 'high'))",
        "C(g, missing='level', base='largest') + C(round(z), lump=50) + isna(x) + fillna(x, 0)",
        "interaction(flag, round(x > 0), sep='_') + relevel(factor(g), 'c')",
        "factor(w, levels=c('4', '3', '2', '1')) * as.numeric(cut(x, [0], labels=c(2, 5)))",
        "factor(flag + 1, levels=c(1, 2), labels=c('no', 'yes')) + ifelse(x > 0, g, 'low')",
        "I(g %in% c('a', 'b') & !flag) + I(g == 'c') + ifelse(x > 0, log(x), 0) + I(0 < x < 1)",
        "I(w / 2 + firm %/% 3 + firm %% 3) + round(z, 1) + pmax(x, 0, o) + log(z, 3) + I(z**-x)",
        "x + I(2 * x) + g:I(g == 'a' | flag) + offset(o)",
        "x | g:flag + firm",
    ],
)
def test_every_kind_of_term(terms, tmp_path):
    data = grouped("gamma")
    data.loc[:19, "g"], data.loc[15:29, "x"] = None, np.nan
    gk.glm(f"y ~ {terms}", data, "gamma").save(tmp_path / "model.json")
    agrees(gk.load(tmp_path / "model.json"), new_rows(), standard=True)


def test_every_function_of_a_formula():
    data = pd.DataFrame({"u": [1e-5, 0.02, 0.3, 0.5, 0.97], "v": [-2.5, 0, 1, 0.5, 3], "y": 1.0})
    calls = [f"{k}({', '.join('uvu'[:count])})" for k, (_, count) in ROW_FUNCTIONS.items()]
    sizes = np.random.default_rng(0).uniform(1, 2, len(calls))
    offset = " + ".join(f"offset({size} * {call})" for size, call in zip(sizes, calls, strict=True))
    agrees(gk.glm(f"y ~ 1 + {offset}", data[1:]), data)


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("log(y)", {}),
        ("log10(y + 1)", {"weights": "z"}),
        ("sqrt(y)", {"dispersion": "~ x"}),
        ("sqrt(y)", {"family": "student_t"}),
        ("boxcox(y)", {}),
        ("log(y)", {"censored": {"right": "flag"}}),
        ("y", {"family": "weibull", "censored": {"right": "flag"}}),
    ],
)
def test_transformed_and_censored_responses(left, options):
    agrees(gk.glm(f"{left} ~ x + g", grouped("gamma"), **options), new_rows())


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("poisson", "y ~ x + (x | firm) + (1 | g:w)", {}),
        ("binomial", "y ~ x + (1 | firm) + (1 | w)", {}),
        ("binomial", "y ~ x + (x | firm)", {"link": "cloglog"}),
        ("binomial", "y ~ x + (1 | firm)", {"link": "probit"}),
        ("gamma", "y ~ x + (1 | firm)", {"link": "inverse"}),
        ("hurdle_poisson", "y ~ x + (1 | firm)", {"zeros": "~ (1 | firm)"}),
        ("gamma", "log(y) ~ x + (x | firm) + (1 | w)", {"family": "gaussian"}),
        ("gamma", "sqrt(y) ~ x + (1 | firm / w)", {"family": "gaussian"}),
    ],
)
def test_random_effects(family, formula, options):
    fit = quietly(formula, grouped(family), **{"family": family} | options)
    assert fit.random.sd["firm"].max() > 0.02
    for random in ("conditional", "marginal", "zero"):
        agrees(fit, new_rows(family), random=random)


def test_exposure_and_the_average_level():
    fit = gk.glm("y ~ x * g + C(w)", grouped("poisson"), "poisson", exposure="z")
    new = new_rows("poisson")
    new.loc[10, "z"] = 0
    agrees(fit, new, unseen="average")
    agrees(fit, new)


@pytest.mark.parametrize("family", ["poisson", "hurdle_negative_binomial", "multinomial"])
def test_levels_with_no_events(family):
    data = grouped(family)
    data.loc[data["g"].isin(["a", "c"]) | (data["w"] == 2), "y"] = 0
    fit = quietly("y ~ x + g + C(w)", data, family, zeros="~ g" if "hurdle" in family else None)
    assert fit.separated
    agrees(fit, grouped(family, 40, 1), event=0 if fit.family.classes else None)


def test_separation_by_numbers():
    data = draw("binomial", 30).assign(y=lambda d: d["x"] + d["z"] > 3.5)
    new = draw("binomial", 200, 1)
    fit = quietly("y ~ x + z", data, "binomial")
    agrees(fit, new)


@pytest.mark.parametrize(
    "curve", ["c / (1 + exp(b * (log(z) - e)))", "c / (1 + (e / z)**b) + C(g)"]
)
def test_a_curve_reaches_its_limit_at_a_dose_of_zero(curve):
    data = draw("gaussian", 100).assign(z=lambda d: (d["z"] - 2.3).clip(0))
    data["y"] += 5 * data["z"] ** 2 / (1 + data["z"] ** 2) - 0.4
    agrees(gk.glm(f"y ~ {curve}", data, parameters=["c", "b", "e"]), data)


def test_dates_durations_and_long_codes():
    data = draw("gamma", 60)
    data["when"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(data["z"] * 99, "D").dt.round("s")
    data["code"], data["share"] = 2**60 + data["w"], data["w"].astype("category")
    agrees(gk.glm("y ~ ns(when, 2) + C(code) + share:x", data), data.astype({"share": int}))
    data["span"] = data["when"] - data["when"].min()
    fit = gk.glm("y ~ span", data)
    agrees(fit, data, skip=["sqlite"])
    with refused("durations", "'span'"):
        fit.to_sql("sqlite")


def test_names_and_levels_stay_text():
    levels = ["it's", "'; DROP TABLE t; --", "back\\slash\\", 'a "b"\n{}', "007", "7", "é %s ?"]
    data = draw("binomial", 300).assign(g=np.resize(levels, 300))
    data = data.rename(columns={"g": 'the "g" --', "x": "select", "z": "GLM_1"})
    fit = gk.glm('y ~ `the "g" --` + select + s(GLM_1)', data, "binomial", "probit")
    agrees(fit, data[:20])
    agrees(fit, data[:20].astype({'the "g" --': "category"})[:3], standard=True)
    with pytest.raises(sqlite3.OperationalError, match="no such column: select"):
        for run in in_sqlite(data.drop(columns="select")):
            run(f"SELECT {fit.to_sql('sqlite')} FROM t")


@pytest.mark.parametrize("name", ["boxcox", "lasso", "separated", "splines", "zeros"])
def test_model_files_of_version_1(name):
    folder = Path(__file__).parents[1] / "models" / "v1"
    new = pd.DataFrame(json.loads((folder / "expected.json").read_text())["new"])
    agrees(gk.load(folder / f"{name}.json"), new)


def test_a_plain_model_is_a_plain_expression():
    data = pd.DataFrame({"y": [1, 1, 3, 3], "g": list("aabb")})
    words = gk.glm("y ~ g", data, "poisson").to_sql().replace("(", " ").split()
    assert {word for word in words if word.isalpha()} <= {
        *("CAST", "CASE", "WHEN", "IS", "NULL", "THEN", "ELSE", "EXP", "END", "AS", "DOUBLE")
    }


def test_a_link_of_ones_own():
    class Softplus(gk.Link):
        means = (0, np.inf)
        __call__ = staticmethod(lambda mu: np.log(np.expm1(mu)))
        inverse = staticmethod(lambda eta: np.log1p(np.exp(eta)))
        slope = staticmethod(lambda eta, mu: -np.expm1(-mu))

    fit = gk.glm("y ~ x", draw("poisson"), "poisson", Softplus())
    agrees(fit, new_rows())
    Softplus.inverse = staticmethod(lambda eta: np.logaddexp(0, eta))
    with refused("softplus link", "no SQL"):
        fit.to_sql()


def test_bad_arguments():
    fit = model("multinomial", draw("multinomial"), "x")
    with refused("event"):
        fit.to_sql()
    with refused("'mysql'", "sqlite"):
        fit.to_sql("mysql", event=1)
    with refused("average"):
        fit.to_sql(event=1, unseen="error")


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = draw("poisson").replace({"g": {"a": "=1+1", "b": "007"}})
    fit = gk.glm("y ~ g + s(x)", data, "poisson", exposure="z")
    fit.save("m.json")
    assert main(["export", "m.json", "--output", "m.sql", "--dialect", "sqlite"]) == 0
    for run in in_sqlite(data):
        close(np.ravel(run(f"SELECT {Path('m.sql').read_text()} FROM t")), fit.fitted)
    for name in ("rates.csv", "rates.xlsx"):
        assert main(["export", "m.json", "-o", name]) == 0
    sheet, want = gk.read("rates.xlsx", totals="none"), fit.relativities()
    assert sheet["level"][1:3].tolist() == ["007", "=1+1"]
    close(sheet["estimate"], want["estimate"])
    assert pd.read_csv("rates.csv")["level"][2] == " =1+1"
    for arguments in (["m.json"], ["m.pdf"], ["rates.csv", "--dialect", "duckdb"]):
        assert main(["export", "m.json", "--output", *arguments]) != 0
        assert capsys.readouterr().err
