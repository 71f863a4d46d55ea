"""Text and sheets keep the meaning of their values, in memory and streamed."""

import datetime as dt
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from support import close, refused

import glmkit as gk

pytestmark = pytest.mark.usefixtures("small_blocks")
both_ways = pytest.mark.parametrize("opened", [str, gk.scan], ids=["memory", "streamed"])

CODES = {
    "decimals": ["250.1", "401.9", "250", "250.10"],
    "zeros": ["7", "12", "3", "007"],
    "long": [f"1234567890123456789{k}" for k in range(4)],
    "exponents": ["1000", "2", "1E3", "10E2"],
    "points": ["7", "8", "9", "7.0"],
}


def coded(codes, rows=1200):
    """The codes come in runs, so that no block has them all."""
    rng, k = np.random.default_rng(0), np.arange(rows) * len(codes) // rows
    x = rng.normal(size=rows).round(3)
    return pd.DataFrame({"code": np.array(codes)[k], "x": x, "y": rng.poisson(2 + k)})


def predictions(fit, source, folder):
    fit.predict(source, output=folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")["mean"]


@both_ways
@pytest.mark.parametrize("kind", CODES)
def test_codes_stay_as_written(kind, opened, tmp_path):
    (data := coded(CODES[kind])).to_csv(path := tmp_path / "d.csv", index=False)
    fit = gk.glm("y ~ . - x - code + C(code)", opened(path), "poisson")
    assert list(fit.coef.index[1:]) == [f"C(code)[T.{k}]" for k in sorted(CODES[kind])[1:]]
    fit.save(tmp_path / "m.json")
    data[-9:].to_csv(new := tmp_path / "new.csv", index=False)
    means = data.groupby("code")["y"].transform("mean")
    close(predictions(gk.load(tmp_path / "m.json"), opened(new), tmp_path), means[-9:], 1e-7)
    fit, want = (gk.glm("y ~ x", each, "poisson") for each in (opened(path), data))
    close(fit.robust(cluster="code").se, want.robust(cluster="code").se)
    assert gk.glm("code ~ 1", opened(path), "multinomial").coef.size == 3


@pytest.mark.parametrize("kind", CODES)
def test_folds_and_groups_stay_as_written(kind, tmp_path):
    (data := coded(CODES[kind], 60)).to_csv(path := tmp_path / "d.csv", index=False)
    fit, want = (gk.glm("y ~ x", each, "poisson") for each in (path, data))
    assert str(gk.compare(fit, folds="code")) == str(gk.compare(want, folds="code"))
    assert str(fit.check(group="code")) == str(want.check(group="code"))


@both_ways
@pytest.mark.parametrize("cells", [["2", "10"], ["2.0", "10.5"], ["2.50", "10.00"], ["2.5", "10"]])
def test_numbers_in_one_format_are_levels_in_numeric_order(cells, opened, tmp_path):
    coded(cells, 20).to_csv(path := tmp_path / "d.csv", index=False)
    assert gk.glm("y ~ C(code)", opened(path)).coef.index[1].startswith("C(code)[T.10")


def test_whole_numbers_may_have_a_point_in_some_files(tmp_path):
    data = coded([1, 2, 3], 30)
    data[::2].to_csv(tmp_path / "a.csv", index=False)
    data[1::2].astype(float).to_csv(tmp_path / "b.csv", index=False)
    close(gk.glm("y ~ C(code)", gk.scan(tmp_path)).coef, gk.glm("y ~ C(code)", data).coef)


@both_ways
def test_codes_may_be_missing_or_named_by_numbers(opened, tmp_path):
    (data := coded(["01", "02", "03", "NA"], 40)).to_csv(path := tmp_path / "d.csv", index=False)
    fit = gk.glm("y ~ C(code, contr.treatment(3))", opened(path))
    means = data.groupby("code")["y"].mean()
    close(fit.coef.iloc[0], means["03"])
    close(fit.predict({"code": [2, 1]}), means[["02", "01"]])
    assert predictions(fit, opened(path), tmp_path).isna().tolist() == [False] * 30 + [True] * 10
    assert gk.glm("y ~ C(code) + x:code", opened(path)).coef.index[-1] == "x:code"


def test_a_number_that_two_codes_spell_is_neither():
    fit = gk.glm("y ~ C(code)", coded(CODES["decimals"], 20))
    with refused("lacks", "250.1"):
        fit.predict({"code": [250.1]})


DAYS = pd.date_range("2024-01-01", periods=2)


@both_ways
@pytest.mark.parametrize(
    "levels",
    [
        pd.cut([1, 9], [0, 5, 10]),
        pd.cut([0.1, 0.9], 2),
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.date,
        DAYS.to_period("D"),
        pd.period_range("2023", periods=2, freq="Y"),
        pd.to_timedelta([1, 2], "D"),
        [dt.time(8), dt.time(20)],
        [Decimal("0.10"), Decimal("0.25")],
        [1, "2+"],
        [10**20, 10**20 + 1],
    ],
    ids=lambda levels: str(levels[0]),
)
def test_typed_levels_are_found_in_a_csv_of_them(levels, opened, tmp_path):
    data = pd.DataFrame({"g": pd.Categorical(levels).take([0, 0, 1, 1]), "y": [1, 2, 3, 4]})
    data.to_csv(path := tmp_path / "d.csv")
    close(predictions(gk.glm("y ~ g", data), opened(path), tmp_path), [1.5, 1.5, 3.5, 3.5])


@both_ways
@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_decimal_comma_anywhere_puts_a_point_in_doubt(separator, opened, tmp_path):
    data = pd.DataFrame({"x": ["1.500", "980"] * 900, "y": 1, "other": ["2"] * 1799 + ["2,5"]})
    data.to_csv(path := tmp_path / "d.csv", index=False, sep=separator)
    with refused("'1.500'", "--decimal"):
        gk.glm("y ~ x", opened(path))


@both_ways
def test_a_full_width_spelling_is_not_a_new_level(opened, tmp_path):
    coded(["A1", "B", "\uff21\uff11"], 9).to_csv(path := tmp_path / "d.csv", index=False)
    with refused("'A1'", "width"):
        gk.glm("y ~ code", opened(path))


@pytest.mark.parametrize(
    "dtype", ["float32", "Float32", pd.ArrowDtype(pa.float32()), "category"], ids=str
)
def test_float32_values_are_the_decimals_that_they_stand_for(dtype):
    data = coded([0.1, 0.2, 0.7, 1234.56], 40)
    single = data.astype({"code": "float32"}).astype({"code": dtype})
    for formula in ("y ~ I(code > 0.2) + floor(10 * code)", "y ~ C(code)"):
        want = gk.glm(formula, data)
        pd.testing.assert_series_equal(gk.glm(formula, single).coef, want.coef)
        close(want.predict(single), want.fitted)


def test_float32_values_move_by_no_more_than_their_rounding():
    from glmkit.design.columns import Columns

    x = np.random.default_rng(0).integers(0, 2**32, 50_000).astype(np.uint32).view(np.float32)
    x = np.append(x[~np.isnan(x)], np.float32([np.nan, np.inf, 0]))
    wide = Columns.of(pd.DataFrame({"x": x}), ["x"]).named["x"].values
    np.testing.assert_array_equal(wide.astype(np.float32), x)


def test_new_dates_and_durations_may_be_text():
    data = pd.DataFrame({"day": DAYS.repeat(2), "stay": pd.to_timedelta([1, 30, 2, 5], "h")})
    fit = gk.glm("y ~ day + stay", data.assign(y=[1, 4, 2, 7]))
    close(fit.predict(data.astype(str)), fit.fitted)
    with refused("'01/02/2024'", "2024-03-25"):
        fit.predict(data.assign(day="01/02/2024"))


@both_ways
def test_durations_in_text_are_days(opened, tmp_path):
    data = coded(["06:00:00", "30:00:00", "2 days 12:00:00", "-1 days +18:00:00", "3 days"])
    data.to_csv(path := tmp_path / "d.csv", index=False)
    close(
        gk.glm("y ~ code", opened(path)).coef,
        gk.glm("y ~ code", coded([0.25, 1.25, 2.5, -0.25, 3])).coef,
    )


def test_a_sheet_keeps_its_types(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "d.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("C3", ["stay", "lap", "zip", "dose", "y"])
        sheet.write_column("C4", [0.25, 1.5, 2], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column("D4", [0.25, 0.5, 0.125], book.add_format({"num_format": "h:mm"}))
        sheet.write_column("E4", ["02134", 10001, "02134"])
        sheet.write_column("F4", [0.125, 0.25, 0.25])
        sheet.write_column("G4", [1, 5, 2])
    found = gk.read(path)
    assert (found[["stay", "lap"]] / pd.Timedelta("1D")).to_dict("list") == {
        "stay": [0.25, 1.5, 2],
        "lap": [0.25, 0.5, 0.125],
    }
    assert list(gk.glm("y ~ zip", path).coef.index) == ["Intercept", "zip[T.10001]"]
    close(gk.glm("y ~ C(dose)", path).predict({"dose": [0.125]}), [1])


def test_a_stray_cell_on_a_sheets_last_row_is_located(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "d.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for row, value in {0: "y", 1: 1, 2: 5, 2**20 - 1: "end"}.items():
            sheet.write(row, 0, value)
    with refused("'end' on row 1048576"):
        gk.read(path)


def test_an_opendocument_sheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="{}" office:{}="{}"/>'
    cells = [cell.format("string", "string-value", "y"), cell.format("float", "value", 2.5)]
    rows = "".join(f"<table:table-row>{each}</table:table-row>" for each in cells)
    with zipfile.ZipFile(path := tmp_path / "d.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr("content.xml", f'<table:table table:name="s">{rows}</table:table>')
    assert gk.read(path).to_dict("list") == {"y": [2.5]}


@both_ways
@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text_is_read(suffix, opened, tmp_path):
    (data := coded([1, 2])).to_csv(path := tmp_path / f"d.csv.{suffix}", index=False)
    close(gk.glm("y ~ x", opened(path)).coef, gk.glm("y ~ x", data).coef)


@both_ways
def test_a_zip_archive_must_hold_one_file(opened, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "d.zip", "w") as file:
        for name in ("a.csv", "__MACOSX/._a.csv", "b.csv"):
            file.writestr(name, "y\n1\n2\n")
    with refused("'a.csv', 'b.csv'", "Unzip"):
        gk.glm("y ~ 1", opened(path))


@both_ways
@pytest.mark.parametrize("separator", [",", " "])
def test_quoted_cells_keep_their_spaces_at_any_length(separator, opened, tmp_path):
    data = coded(['said, "no"', "two  spaces"], 8).assign(
        note=["a\nb" + " c" * 600_000, *"bcdefgh"]
    )
    data[::-1].to_csv(path := tmp_path / "d.csv", index=False, sep=separator)
    pd.testing.assert_series_equal(
        gk.glm("y ~ code", opened(path)).coef, gk.glm("y ~ code", data).coef
    )


def test_a_column_of_the_word_none_is_text(tmp_path):
    (path := tmp_path / "d.csv").write_text("pain,dose\nNone,None\nNone,2\n")
    found = gk.read(path)
    assert found["pain"].tolist() == ["None", "None"] and found["dose"].count() == 1


def test_a_sheets_numbers_are_not_read_by_the_models_decimal_comma(tmp_path):
    (path := tmp_path / "d.csv").write_text("x;y\n0,5;1\n1,5;3\n4;8\n")
    pd.DataFrame({"x": [1.234]}).to_excel(new := tmp_path / "new.xlsx", engine="xlsxwriter")
    close(gk.glm("y ~ x", path).predict(new), [2.468])


@both_ways
def test_codes_in_an_interaction_stay_as_written_in_new_rows(opened, tmp_path):
    data = coded(CODES["decimals"], 40).assign(h=["a", "b"] * 20)
    data.to_csv(path := tmp_path / "d.csv", index=False)
    data[-4:].to_csv(new := tmp_path / "new.csv", index=False)
    fit = gk.glm("y ~ interaction(code, h)", opened(path))
    means = data.groupby(["code", "h"])["y"].transform("mean")
    close(predictions(fit, opened(new), tmp_path), means[-4:])
