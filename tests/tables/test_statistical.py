"""Stata, SAS and SPSS files give the values that those programs show."""

import datetime as dt
import io
import sys
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from support import draw, refused, same_fit

import glmkit as gk
from glmkit.cli import main


def stata(table, path, labels=None):
    table.to_stata(path, value_labels=labels, write_index=False, version=118)


def spss(table, path, labels=None):
    pyreadstat.write_sav(table, path, variable_value_labels=labels)


WRITERS = {
    "d.dta": stata,
    "d.sav": spss,
    "d.zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "five.xpt": lambda table, path: pyreadstat.write_xport(table, path, file_format_version=5),
    "eight.xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_the_fit_of_its_table(name, tmp_path, monkeypatch):
    data = draw("poisson").assign(
        t=lambda d: pd.Timestamp("1955-02-01") + d.index * pd.Timedelta("9h")
    )
    data.loc[3, "x"], data.loc[4, "g"], data.loc[5, "t"] = None, None, None
    WRITERS[name](data.fillna({"g": ""}), path := tmp_path / name)
    want = gk.glm(formula := "y ~ x + g + t + C(w)", data, "poisson")
    same_fit(gk.glm(formula, path, "poisson"), want)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert gk.read("-")["y"].tolist() == data["y"].tolist()


def test_a_sas_data_set_is_read():
    """ReadStat wrote the file from these values."""
    want = pd.DataFrame({"y": [0, 1.5, None, 0.1, 7], "g": ["a", None, "b", "c", "é"]})
    pd.testing.assert_frame_equal(gk.read(Path(__file__).with_name("five_rows.sas7bdat.gz")), want)


@pytest.mark.parametrize("name", ["d.dta", "d.sav"])
def test_value_labels_make_an_ordered_factor_with_a_level_for_each_code(name, tmp_path):
    table = pd.DataFrame({"g": [2, 1, None, 2], "scale": [1, 2, 3, 1], "r": [9, 8, 1, 1]})
    labels = {
        "g": {1: "low", 2: "high", 3: "unseen"},
        "scale": {1: "never"},
        "r": {1: "a", 8: "other", 9: "other"},
    }
    WRITERS[name](table, path := tmp_path / name, labels)
    found = gk.read(path)
    want = pd.Categorical(["high", "low", None, "high"], ["low", "high"], ordered=True)
    pd.testing.assert_extension_array_equal(found["g"].array, want)
    assert found["scale"].tolist() == [1, 2, 3, 1]
    assert found["r"].tolist() == ["other (9)", "other (8)", "a", "a"]
    gk.glm("scale ~ 1", path).save(model := tmp_path / "model.json")
    assert main(["predict", str(model), str(path), "-o", str(tmp_path / "out.csv")]) == 0


@pytest.mark.parametrize(
    ("form", "want"),
    [("ty", 2002), ("th", 85), ("tq", 170), ("tm", 510), ("tw", 2209)]
    + [(form, pd.Timestamp("2002-07-01")) for form in ("td", "tc")],
)
def test_stata_periods_are_counted_as_stata_counts_them(form, want, tmp_path):
    table = pd.DataFrame({"t": pd.to_datetime(["2002-07-01", None])})
    table.to_stata(path := tmp_path / "d.dta", convert_dates={"t": form})
    known, missing = gk.read(path)["t"]
    assert known == want and pd.isna(missing)


def test_spss_missing_codes_durations_and_distant_dates(tmp_path):
    table = pd.DataFrame({"x": [1, 99], "stay": [3600, 30 * 3600], "end": dt.date(9999, 12, 31)})
    declared = {"missing_ranges": {"x": [99]}, "variable_format": {"stay": "TIME8"}}
    pyreadstat.write_sav(table, path := tmp_path / "d.sav", **declared)
    found = gk.read(path)
    assert found["x"].isna().tolist() == [False, True]
    assert found["stay"].tolist() == [pd.Timedelta(hours=1), pd.Timedelta(hours=30)]
    assert found["end"].dt.year.tolist() == [9999, 9999]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_was_cut_short_is_refused(name, tmp_path):
    WRITERS[name](draw("poisson"), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-1001])
    with refused("Cannot read", name):
        gk.read(path)


def test_the_extra_is_named_when_it_is_missing(tmp_path, monkeypatch):
    spss(draw("poisson"), path := tmp_path / "d.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with refused("SPSS", "readstat extra"):
        gk.read(path)
