"""Every kind of table gives the same fit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, draw, refused, same_fit

import glmkit as gk

FORMULA = "y ~ x + g + flag + C(w)"


@pytest.fixture
def data():
    data = draw("poisson", 60).assign(flag=lambda d: d["z"] > 3)
    data.loc[3, "x"] = data.loc[4, "g"] = None
    return data


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda d: pl.from_pandas(d).lazy(),
        lambda d: pl.from_pandas(d).with_columns(unused=pl.lit(1, pl.Int128)),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda d: d.to_dict("list"),
        lambda d: d.astype(object),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"g": "category", "y": "uint8"}),
        lambda d: d.assign(g=pd.Categorical(d["g"], list("abcd"), ordered=True)),
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)),
        lambda d: pa.table(
            {**pa.Table.from_pandas(d).to_pydict(), "g": pa.array(d["g"]).dictionary_encode()}
        ),
        lambda d: d.assign(
            g=pd.array(
                pa.array(d["g"]).dictionary_encode(),
                pd.ArrowDtype(pa.dictionary(pa.int32(), pa.large_string())),
            )
        ),
    ],
)
def test_tables(convert, data):
    want, fit = gk.glm(FORMULA, data, "poisson"), gk.glm(FORMULA, convert(data), "poisson")
    same_fit(fit, want)
    close(want.predict(convert(data)), want.predict(data), equal_nan=True)


def test_declared_orders_survive_polars_and_parquet(data, tmp_path):
    enum = pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Enum(list("dbca"))))
    data.assign(g=pd.Categorical(data["g"], list("dbca"))).to_parquet(tmp_path / "d.parquet")
    for table in (enum, tmp_path / "d.parquet"):
        assert list(gk.glm("y ~ C(g)", table).coef.index[1:]) == [f"C(g)[T.{k}]" for k in "bca"]


@pytest.mark.parametrize("compiled", [False, True])
def test_changing_the_input_afterwards_changes_nothing(compiled, fast_path):
    if compiled:
        fast_path()
    data = draw("gamma").astype({"g": "category"})
    arrays = {name: np.array(data[name]) for name in data}
    want = gk.glm("y ~ x + g", data.copy(), "gamma", weights="z", offset="o")
    fits = [
        gk.glm("y ~ x + g", table, "gamma", weights="z", offset="o") for table in (data, arrays)
    ]
    data.loc[:, ["x", "y", "z", "o"]] = 1.0
    data.iloc[:, 2] = "a"
    data.index.name = "renamed"
    for name in "xyzo":
        arrays[name][:] = 1
    for fit in fits:
        same_fit(fit, want)
        pd.testing.assert_series_equal(fit.fitted, want.fitted)


def test_dates_count_days(data):
    data["day"] = pd.Timestamp("1970-01-01") + pd.to_timedelta(data.index, unit="D")
    fit = gk.glm("y ~ day", data)
    close(fit.coef, gk.glm("y ~ day", data.assign(day=data.index)).coef)
    assert "days since 1970-01-01" in str(fit)


@pytest.mark.parametrize(
    ("change", "mentions"),
    [
        (lambda d: d.to_numpy(), ["ndarray"]),
        (lambda d: pl.from_pandas(d).lazy().select("absent"), ["LazyFrame", "absent"]),
        (lambda d: pl.from_pandas(d["y"]), ["Series"]),
        (lambda d: {"y": [1, 2], "x": [1]}, ["length"]),
        (lambda d: d.rename(columns={"z": "x"}), ["2 columns", "'x'"]),
        (lambda d: d.assign(x=[1.5, "oops"] * 30), ["'x'", "'oops'"]),
        (lambda d: d.assign(x=d["z"].astype(str).mask(d.index == 9, "?")), ["'?'", "9", "C(x)"]),
        (lambda d: d.assign(x=d["z"].astype(str)), ["looks numeric"]),
        (lambda d: d[:0], ["empty"]),
    ],
)
def test_bad_tables_are_refused(change, mentions, data):
    with refused(*mentions):
        gk.glm("y ~ x", change(data))


def test_codes_and_open_ended_counts_are_still_factors(data):
    for labels in (["01", "02", "03"], ["1", "2", "3+"]):
        assert len(gk.glm("y ~ x", data.assign(x=labels * 20)).coef) == 3
