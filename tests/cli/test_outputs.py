"""Outputs spare the data and keep its cells, and new rows are read as the fitted ones were."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import close, draw, refused

import glmkit as gk
from glmkit.cli import main
from glmkit.tables import text_blocks

LINE = {"x": [1.0, 2, 3, 4], "y": [1.1, 1.9, 3.2, 3.9]}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gk.glm("y ~ x", LINE).save("line.json")


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def dask_frame(path):
    import dask.dataframe as dd

    return dd.read_csv(path) if path.endswith("csv") else dd.read_parquet(path)


def writers(fit):
    return [
        fit.save,
        fit.report,
        lambda path: fit.predict(LINE, output=path),
        lambda path: fit.predict(output=path),
        lambda path: fit.residuals(output=path),
        lambda path: fit.influence(output=path),
        lambda path: fit.dfbetas(output=path),
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("opened", [str, gk.scan, dask_frame, lambda path: gk.read(path)[1:]])
def test_nothing_overwrites_the_data_under_any_name(opened, suffix, tmp_path, monkeypatch):
    getattr(draw("gaussian", 30), f"to_{suffix}")(name := f"data.{suffix}", index=False)
    before, fit = Path(name).read_bytes(), gk.glm("y ~ x", opened(name)).robust()
    with refused("overwrite the data"):
        gk.load("line.json").predict(opened(name), output=name)
    Path(f"soft.{suffix}").symlink_to(name)
    Path(f"hard.{suffix}").hardlink_to(name)
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir("sub")
    for target in tmp_path / name, f"../{name}", f"../soft.{suffix}", f"../hard.{suffix}":
        for writer in writers(fit):
            with refused("overwrite the data"):
                writer(target)
    assert (tmp_path / name).read_bytes() == before
    fit.save(name)  # which here is another file


def test_the_files_of_a_folder_and_of_every_update_are_spared(capsys):
    Path("d.parquet").mkdir()
    draw("gaussian", 30).to_parquet("d.parquet/a.parquet")
    draw("gaussian", 30).to_csv("more.csv")
    fit = gk.glm("y ~ x", "d.parquet").update("more.csv").update(LINE)
    for target in "d.parquet/a.parquet", "more.csv":
        with refused("overwrite the data"):
            fit.save(target)
    assert main(["fit", "d.parquet", "y ~ x", "--no-stream", "--save", "d.parquet/a.parquet"]) == 2
    assert "overwrite the data" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
def test_a_new_file_has_the_usual_rights_and_an_old_one_keeps_its_own():
    fit, usual = gk.load("line.json"), Path(write("usual", ""))
    assert Path("line.json").stat().st_mode == usual.stat().st_mode
    usual.chmod(0o600)
    fit.save(usual)
    assert usual.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in Path().iterdir()) == ["line.json", "usual"]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_line_ends_within_cells_split_no_row_and_free_no_formula(name, separator):
    notes = ["a\r=1+1", "b\r\nc", "d\n", "\r=2", "+\nf(1)", "e\r\n"]
    pd.DataFrame({"x": np.float32(250.1), "no\rte": notes}).to_parquet("new.parquet")
    assert main(["predict", "line.json", "new.parquet", "-o", name]) == 0
    with Path(name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header[1] == "no\rte" and {row[0] for row in rows} == {"250.1"}
    assert [row[1] for row in rows] == [*notes[:3], " \r=2", " +\nf(1)", notes[5]]


@pytest.mark.filterwarnings("ignore:.*load_merged_cells:DeprecationWarning")
@pytest.mark.parametrize("how", ["--stream", "--no-stream"])
@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_a_column_gets_a_type_only_if_that_loses_nothing(name, how, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_CHARACTERS", 200)
    text = {"icd": ("250.0", "250.10"), "two": ("2", "2.0"), "sum": ("12", "1,200")}
    numbers = {"x": ("1.50", "2"), "n": ("7", "NA"), "r": ("2", "0.25"), "py": ("2.0", "1e-05")}
    given = pd.DataFrame({k: np.repeat(v, 20) for k, v in (text | numbers).items()})
    given.to_csv("new.csv", index=False)
    assert main(["predict", "line.json", "new.csv", how, "-o", name]) == 0
    xlsx = name.endswith("xlsx")
    out = pd.read_excel(name, engine="calamine", dtype=object) if xlsx else pd.read_parquet(name)
    assert out[[*text]].to_numpy().tolist() == given[[*text]].to_numpy().tolist()
    assert not out[[*numbers]].map(lambda cell: isinstance(cell, str)).any(axis=None)
    close(out[[*numbers]].iloc[[0, -1]], [[1.5, 7, 2, 2], [2, np.nan, 0.25, 1e-5]], equal_nan=True)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_a_date_past_the_year_9999_is_passed_through(name):
    days = pa.array([0, 3_000_000], pa.int32()).cast(pa.date32())
    parquet.write_table(pa.table({"x": [1, 2], "end": days}), "new.parquet")
    assert main(["predict", "line.json", "new.parquet", "-o", name]) == 0
    assert gk.read(name, text="end")["end"].tolist() == ["1970-01-01", "10183-09-21"]


OLD = "x\tday\tg\ty\n" + "".join(
    f"{k + 1}.500\t0{k + 1}/0{1 + k % 3}/2024\t{['EU', 'NA'][k % 2]}\t{k * k}\n" for k in range(8)
)
OPTIONS = {"decimal": ",", "dates": "dmy", "na": "label"}


@pytest.mark.filterwarnings("ignore::glmkit.PredictionWarning")
@pytest.mark.parametrize("how", ["read", "scan", "command"])
def test_new_rows_are_read_as_the_fitted_file_was(how):
    write("old.tsv", OLD)
    if how == "command":
        flags = [word for key, value in OPTIONS.items() for word in (f"--{key}", value)]
        assert main(["fit", "old.tsv", "y ~ x + day + g", *flags, "--save", "m.json"]) == 0
    else:
        gk.glm("y ~ x + day + g", getattr(gk, how)("old.tsv", **OPTIONS)).save("m.json")
    fit, new = gk.load("m.json"), write("new.tsv", "x\tday\tg\ty\n2.250\t02/01/2024\tNA\t3\n")
    row = {"x": [2250], "day": [pd.Timestamp("2024-01-02")], "g": ["NA"], "y": [3]}
    want = fit.predict(row)
    close(fit.predict(new), want)
    close(fit.distribution(new).mean(), want)
    close(fit.update(new).coef, fit.update(row | {"day": ["2024-01-02"]}).coef)
    for stream in "--stream", "--no-stream":
        assert main(["predict", "m.json", new, stream, "-o", "out.parquet"]) == 0
        close(pd.read_parquet("out.parquet")["estimate"], want)
    # An option, or the file's own evidence, comes first.
    close(fit.predict(gk.read(new, **OPTIONS | {"decimal": "."})), fit.predict(row | {"x": [2.25]}))


def test_a_column_that_held_text_is_text_in_new_rows_whatever_the_formula_makes_of_it():
    data = {"code": ["250.10", "250.1", "V01"] * 2, "y": [1, 5, 5, 3, 7, 7]}
    gk.glm("y ~ I(code == '250.10')", data).save("m.json")
    close(gk.load("m.json").predict(write("new.csv", "code,id\n250.10,1\n250.1,2\n")), [2, 6])


def test_a_level_spelt_na_is_known_wherever_it_was_fitted_from():
    gk.glm("y ~ g", {"g": ["EU", "NA"] * 2, "y": [1, 3, 2, 5]}).save("m.json")
    close(gk.load("m.json").predict(write("new.csv", "g,id\nNA,1\nEU,2\n")), [4, 1.5])


def test_a_frame_that_was_read_can_be_written_as_parquet():
    (frame := gk.read(write("old.tsv", OLD), **OPTIONS)).to_parquet("copy.parquet")
    close(gk.glm("y ~ x", pd.read_parquet("copy.parquet")).coef, gk.glm("y ~ x", frame).coef)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_gets_one_line():
    command = [sys.executable, "-m", "glmkit", "predict", "line.json", write("n.csv", "x\n1\n")]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr == f"glmkit: error: Cannot write the output: {os.strerror(28)}.\n"


def test_classes_may_begin_with_a_minus_sign_and_rows_are_kept_on_request(capsys):
    pd.DataFrame({"k": [-1, 0, 1] * 5, "y": np.arange(1, 16)}).to_csv("d.csv", index=False)
    classes = ["--family", "multinomial", "--levels", "-1,0,1", "--reference", "-1"]
    assert main(["fit", "d.csv", "k ~ y", *classes]) == 0
    assert main(["fit", "d.csv", "log(y) ~ k", "--keep-rows"]) == 2
    assert "--save" in capsys.readouterr().err
    assert main(["fit", "d.csv", "log(y) ~ k", "--keep-rows", "--save", "m.json"]) == 0
    assert '"summarized": false' in Path("m.json").read_text()


def test_too_large_a_sample_is_refused():
    with refused("100,000,000,000,000 draws", "fewer"):
        gk.glm("y ~ x", LINE).distribution().sample(10**14)


def test_an_update_does_not_drop_robust_errors():
    data = draw("binomial", 60)
    for fit in gk.glm("y ~ x", data).robust(), gk.glm("y ~ x", data, "binomial", weights="z"):
        with refused("robust errors"):
            fit.update(data)
