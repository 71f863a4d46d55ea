"""Parquet gives the fit of the table that was written, in memory and streamed alike."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import close, draw, hostile, refused, same_fit, written

import glmkit as gk
from glmkit.cli import main

pytestmark = pytest.mark.usefixtures("small_blocks")
both_ways = pytest.mark.parametrize("opened", [str, gk.scan], ids=["memory", "scan"])
Y = np.sqrt(np.arange(12.0))


def folder_of(tmp_path, *columns):
    """Each file has one of these as its column x, and its share of Y."""
    (folder := tmp_path / "all.parquet").mkdir()
    for k, (x, y) in enumerate(zip(columns, np.split(Y, len(columns)), strict=True)):
        parquet.write_table(pa.table({"y": y, "xX"[k % 2]: x}), folder / f"{k}.parquet")
    return folder


@both_ways
@pytest.mark.parametrize("kind", ["int96", "date"])
def test_distant_dates_count_their_days(kind, opened, tmp_path):
    days = np.array([-200_000, *range(10), 3_000_000], "int32")
    x = pa.array(days).cast(pa.date32())
    x = x.cast(pa.timestamp("us")) if kind == "int96" else x
    path, spark = tmp_path / "d.parquet", {"use_deprecated_int96_timestamps": True}
    parquet.write_table(pa.table({"y": Y, "x": x}), path, store_schema=False, **spark)
    close(gk.glm("y ~ x", opened(path)).coef, np.polyfit(days, Y, 1)[::-1])


@both_ways
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_page_that_fails_its_checksum_is_refused(whole_folder, opened, tmp_path):
    (folder := tmp_path / "all.parquet").mkdir()
    path, table = folder / "part.parquet", pa.table({"y": Y})
    parquet.write_table(table, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(Y[2].tobytes(), Y[3].tobytes()))
    with refused("part.parquet", "checksum"):
        gk.glm("y ~ 1", opened(folder if whole_folder else path))


DAYS = [dt.date(2020, 1, k) for k in range(1, 7)]
PAIRS = {
    "integers and floats": (pa.array(range(6), "int8"), np.arange(6) / 4),
    "two widths of float": (np.arange(6, dtype="float32") / 10, np.arange(6) / 10),
    "signed and unsigned": (np.arange(-3, 3), np.arange(6, dtype="uint64")),
    "decimals and integers": ([Decimal(k) / 4 for k in range(6)], np.arange(6)),
    "no values and numbers": (pa.nulls(6, pa.string()), np.arange(6)),
    "text and bytes": ([*"abcabc"], [b"a", b"d"] * 3),
    "a dictionary and text": (pa.array([*"cbacba"]).dictionary_encode(), [*"adadad"]),
    "orders that agree": (pd.Categorical([*"cacaca"], [*"ca"]), pd.Categorical([*"ababab"])),
    "whole-number factors": (pd.Categorical([7, 2] * 3), pd.Categorical([1, 7] * 3)),
    "dates and times": (DAYS, pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")),
}


@pytest.mark.parametrize("case", PAIRS)
def test_files_of_different_types_are_joined_as_a_scan_joins_them(case, tmp_path):
    folder = folder_of(tmp_path, *PAIRS[case])
    formula = "y ~ C(x)" if "float" in case else "y ~ x"
    same_fit(gk.glm(formula, folder), gk.glm(formula, gk.scan(folder)))


@both_ways
def test_a_folder_keeps_the_order_of_levels_that_its_files_agree_on(opened, tmp_path):
    (folder := tmp_path / "all.parquet").mkdir()
    for k, levels in enumerate(["ca", "ab"]):
        g = pd.Categorical([*levels] * 6, [*levels])
        pd.DataFrame({"y": Y, "g": g}).to_parquet(folder / f"{k}.parquet")
    assert list(gk.glm("y ~ 0 + g", opened(folder)).coef.index) == ["g[c]", "g[a]", "g[b]"]


@both_ways
def test_files_need_agree_only_on_the_columns_that_are_used(opened, tmp_path):
    folder = folder_of(tmp_path, np.arange(6), [*"abcdef"])
    close(gk.glm("y ~ 1", opened(folder)).coef, [Y.mean()])
    with refused("'x' holds", "0.parquet", "1.parquet"):
        gk.glm("y ~ x", opened(folder))
    parquet.write_table(pa.table({"y": Y}), folder / "1.parquet")
    with refused("1.parquet", "no column 'x'"):
        gk.glm("y ~ x", opened(folder))


def test_a_folder_in_memory_is_its_rows_and_guards_its_files(tmp_path, capsys):
    written(data := hostile("poisson"), folder := tmp_path / "all.parquet")
    same_fit(fit := gk.glm("y ~ x + g", folder), gk.glm("y ~ x + g", data))
    with refused("would overwrite"):
        fit.predict(output=folder / "part-0.parquet")
    fit.save(model := tmp_path / "model.json")
    output = tmp_path / "out.parquet"
    assert main(["predict", str(model), str(folder), "--no-stream", "-o", str(output)]) == 0
    close(pd.read_parquet(output)["estimate"], fit.predict(data), equal_nan=True)


@both_ways
@pytest.mark.parametrize("levels", [[1, 2, 10], [0.5, 2.5, 10.0], [False, True], DAYS[:3]], ids=str)
@pytest.mark.parametrize("arrow_schema", [True, False])
def test_a_factor_stays_one_whatever_its_levels_are(levels, arrow_schema, opened, tmp_path):
    data = draw("gaussian")
    data["v"] = pd.Categorical.from_codes(data.index[::-1] % (len(levels) + 1) - 1, levels)
    table = pa.Table.from_pandas(data)
    with parquet.ParquetWriter(
        path := tmp_path / "d.parquet", table.schema, store_schema=arrow_schema
    ) as writer:
        writer.write_table(table, row_group_size=50)
        writer.add_key_value_metadata(table.schema.metadata)
    same_fit(gk.glm("y ~ v", opened(path)), gk.glm("y ~ v", data))


WORDS = ["é", "b", None, "a"] * 3
CODES = pa.array([0, 1, 2, 3, 4, 1, None, 3, 0, 1, 2, 3], pa.uint8())
ENCODINGS = {
    "bytes": pa.array(WORDS).cast(pa.binary()),
    "views": pa.array(WORDS, pa.string_view()),
    "a null and a repeat": pa.DictionaryArray.from_arrays(CODES, ["é", "b", None, "a", "é"]),
    "a dictionary of bytes": pa.array(WORDS).cast(pa.binary()).dictionary_encode(),
    "a dictionary to a chunk": pa.chunked_array(
        [pa.array(words).dictionary_encode("encode") for words in (WORDS[:3], WORDS[3:])]
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_is_a_factor_however_arrow_holds_it(encoding):
    table, want = pa.table({"y": Y, "g": ENCODINGS[encoding]}), {"y": Y, "g": WORDS}
    in_pandas = pd.DataFrame({"y": Y, "g": pd.arrays.ArrowExtensionArray(table["g"])})
    for data in (table, in_pandas):
        same_fit(gk.glm("y ~ g", data), gk.glm("y ~ g", want))


def test_bytes_that_are_not_text_are_refused_only_if_they_are_used(tmp_path):
    parquet.write_table(pa.table({"y": Y, "id": [b"\xff"] * 12}), path := tmp_path / "d.parquet")
    assert gk.glm("y ~ 1", path).nobs == 12
    with refused("'id' holds bytes"):
        gk.glm("y ~ id", path)


def test_a_lazy_frame_is_run_once(tmp_path):
    (data := hostile("poisson")).to_parquet(path := tmp_path / "d.parquet")
    fit = gk.glm("y ~ x", pl.scan_parquet(path))
    path.unlink()
    close(fit.robust(cluster="firm").se, gk.glm("y ~ x", data).robust(cluster="firm").se)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_that_keeps_its_removed_files_is_refused_by_every_route(kind, log, tmp_path):
    table = tmp_path / "lake" / "table.parquet"
    (table / "data").mkdir(parents=True)
    written(draw("gaussian"), table / "data" / "year=1")
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    files = sorted(table.rglob("part-*"))
    routes = [lambda: table, lambda: table / "data", lambda: dd.read_parquet(table / "data")]
    for path in (table, table.parent, files[0].parent, table / "**" / "*.parquet", files):
        routes.append(lambda path=path: gk.scan(path))
    for route in routes:
        with refused(kind, "deleted"):
            gk.glm("y ~ x", route())
    assert gk.glm("y ~ x", gk.scan(files[0])).nobs == gk.glm("y ~ x", files[0]).nobs == 150
