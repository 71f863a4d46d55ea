"""Every kind of table and file gives the same fit."""

import gzip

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
    close(want.predict(convert(data)), want.predict(data))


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
        (lambda d: pl.from_pandas(d).lazy(), ["collect"]),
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


@pytest.mark.parametrize(
    "save",
    [
        lambda d: d.to_csv(index=False),
        lambda d: d.to_csv(),
        lambda d: d.to_csv(index=False).replace(",-", ",\u2212").replace("\n-", "\n\u2212"),
        lambda d: d.to_csv(index=False, sep="\t"),
        lambda d: d.to_csv(index=False, sep=";", decimal=","),
        lambda d: d.to_csv(index=False, quoting=1),
        lambda d: "\ufeff" + d.to_csv(index=False, lineterminator="\r\n"),
        lambda d: "# made in March, 2020\n" + d.to_csv(index=False),
        lambda d: d.assign(note='two\nlines, "quoted"').to_csv(index=False),
        lambda d: "Visits in March\n\n" + d.to_csv(index=False),
        lambda d: d.to_csv(index=False).replace(",", " , ").replace("\n", "\n\n"),
        lambda d: d.astype({"x": object}).fillna({"x": "#N/A"}).to_csv(index=False) + ",,,,,,\n",
        lambda d: d.assign(unused="NA", other="1,234").to_csv(index=False),
    ],
)
def test_files_as_people_save_them(save, data, tmp_path):
    (tmp_path / "d.csv").write_bytes(save(data).encode())
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(save(data).encode()))
    for name in ("d.csv", "d.csv.gz"):
        same_fit(
            gk.glm(FORMULA, tmp_path / name, "poisson"), gk.glm(FORMULA, data, "poisson"), 1e-12
        )


@pytest.mark.parametrize(
    ("content", "mentions", "options", "values"),
    [
        (b"v,y\nEU,1\nNA,2\n", ["'v'", "line 3", "--na"], {"na": "label"}, ["EU", "NA"]),
        (b"v,y\nEU,1\nNA,2\n", ["'v'", "line 3", "--na"], {"na": "missing"}, ["EU", np.nan]),
        (b"v;y\n1,234;1\n5;2\n", ["'1,234'", "line 2"], {"decimal": ","}, [1.234, 5]),
        (b"v;y\n1,234;1\n5;2\n", ["'1,234'", "line 2"], {"decimal": "."}, [1234, 5]),
        (b"v;y\n1.234;1,5\n5;2\n", ["'1.234'", "line 2"], {"decimal": ","}, [1234, 5]),
        ("v,y\n北,1\n".encode("gbk"), ["--encoding", "gbk", "cp1252"], {"encoding": "gbk"}, ["北"]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    content, mentions, options, values, tmp_path
):
    (path := tmp_path / "d.csv").write_bytes(content)
    with refused(*mentions):
        gk.read(path)
    pd.testing.assert_series_equal(
        gk.read(path, **options)["v"], pd.Series(values, name="v"), check_dtype=False
    )


def test_one_column_with_row_numbers_and_long_codes_stay_whole(tmp_path):
    codes = [1234567890123456780, 1234567890123456781]
    pd.DataFrame({"y": codes}).to_csv(tmp_path / "d.csv")
    assert gk.read(tmp_path / "d.csv").to_dict("list") == {"y": codes}


def test_cells_that_look_the_same_are_one_level(tmp_path):
    (path := tmp_path / "d.csv").write_text("g,y\nS\xe3o P,1\nSa\u0303o\xa0P,2\n", "utf-8")
    assert gk.read(path)["g"].nunique() == 1


def test_labels_that_look_like_other_things_stay_labels(tmp_path):
    (path := tmp_path / "d.csv").write_text("sex,cover,zip\nF,None,01\nF,Full,1\n")
    assert gk.read(path).to_dict("list") == {
        "sex": ["F", "F"],
        "cover": ["None", "Full"],
        "zip": [1, 1],
    }


@pytest.mark.parametrize(
    ("name", "content", "mentions"),
    [
        ("d.csv", None, ["d.csv", "No such file"]),
        ("d.parquet", None, ["d.parquet", "No such file"]),
        ("d.csv", b"", ["empty"]),
        ("d.csv", b"y,x\n1,2\n3,4,5\n", ["Line 3"]),
        ("d.csv", b"y,x\n1,2\n3\n4,5\n", ["Line 3"]),
        ("d.csv", b'y,x,n\n1,2,ok\n3,5,"big\n4,4,ok\n', ["Line 3", "quote"]),
        ("d.csv", b'y,x,n\n1,2,"a\n3,5,b\n4,4,"c\n5,1,d', ["Line 2", "quote"]),
        ("d.csv", b"y,x,x\n1,2,3\n", ["2 columns"]),
        ("d.csv", b"y,x\n1,2\n3,4\n5,oops\n", ["'x'", "'oops'"]),
        ("d.parquet", b"y,x\n1,2\n", ["d.parquet"]),
        ("d.csv.gz", b"y,x\n1,2\n", ["d.csv.gz"]),
    ],
)
def test_bad_files_are_refused(name, content, mentions, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with refused(*mentions):
        gk.glm("y ~ x", tmp_path / name)
