"""The files that `scan` takes, and what it says of those that it cannot."""

import gzip
import io
import json
import os
import signal
import subprocess
import sys
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pyarrow import feather, parquet
from support import close, draw, hostile, refused, same_checks, same_fit, written

import glmkit as gk
from glmkit import progress
from glmkit.cli import file as cli_file
from glmkit.cli import main
from glmkit.tables import delimited

pytestmark = pytest.mark.usefixtures("small_blocks")
FORMULA = "y ~ x + z + g"


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_a_pattern_a_folder_and_a_list_equal_memory(suffix, tmp_path):
    data = hostile("poisson")
    want, folder = gk.glm(FORMULA, data, "poisson"), tmp_path / "my files"
    scans = [
        written(data, folder, suffix=suffix),
        gk.scan(folder),
        gk.scan(sorted(folder.iterdir())),
    ]
    (folder / "_SUCCESS").touch()
    for scan in scans:
        same_fit(gk.glm(FORMULA, scan, "poisson"), want)


def test_folders_give_columns(tmp_path):
    data = hostile("poisson").assign(g=lambda d: d["g"].replace({"a": "a/b c"}))
    data.to_parquet(tmp_path / "claims", partition_cols=["g", "w"])
    for path in ("claims", "claims/*/*/*.parquet", "claims/**"):
        fit = gk.glm("y ~ x + g + C(w)", gk.scan(tmp_path / path), "poisson")
        same_fit(fit, gk.glm("y ~ x + g + C(w)", data, "poisson"))
    for level, rows in data.groupby("w"):
        (folder := tmp_path / "text" / f"w={level}").mkdir(parents=True)
        rows.drop(columns="w").to_csv(folder / "rows.csv", index=False)
    same_fit(*(gk.glm("y ~ C(w) + x", d) for d in (gk.scan(tmp_path / "text"), data)))


@pytest.mark.parametrize("formula", ["y ~ month + x", "y ~ I(month - 2) + x"])
def test_a_folder_gives_one_factor_however_it_is_read(formula, tmp_path):
    data = draw("poisson").assign(month=lambda d: pd.array(np.resize([10, 2, 9, None], len(d))))
    data.to_parquet(folder := tmp_path / "run=1" / "all.parquet", partition_cols=["month"])
    for each in folder.iterdir():
        (text := tmp_path / "text" / each.name).mkdir(parents=True)
        pd.read_parquet(each).to_csv(text / "rows.txt", index=False)
    want = gk.glm(formula, data.astype({"month": "Int64"}).astype({"month": "category"}))
    lists = sorted(folder.iterdir()), sorted(folder.glob("*/*"))
    for source in (folder, *map(gk.scan, (folder, tmp_path / "text", *lists))):
        same_fit(gk.glm(formula, source), want)
    assert len(want.coef) == (3 if "I(" in formula else 4)
    with refused("no column 'run'"):
        gk.glm("y ~ run", gk.scan(lists[1]))


def test_no_file_with_rows_is_passed_over(tmp_path):
    data = draw("poisson")
    for k, name in enumerate(["a.csv", "b.txt", "c.gz"]):
        data[k::3].to_csv(tmp_path / name, index=False)
    for name in ("blank.csv", "blank.csv.gz"):
        pd.DataFrame().to_csv(tmp_path / name, index=False)
    (tmp_path / "README").write_text("Claims, by year.")
    same_fit(gk.glm("y ~ x", gk.scan(tmp_path)), gk.glm("y ~ x", data))
    (folder := tmp_path / "_typed").mkdir()
    pd.DataFrame().to_parquet(folder / "a.parquet")
    data.to_parquet(folder / "b.parquet")
    same_fit(gk.glm("y ~ x", gk.scan(folder)), gk.glm("y ~ x", data))
    feather.write_feather(data, tmp_path / "d.feather")
    with refused("d.feather"):
        gk.glm("y ~ x", gk.scan(tmp_path))


@pytest.mark.parametrize("padding", [0, 100, 700, 1500, 9000])
def test_a_row_of_totals_is_found_above_any_padding(padding, tmp_path):
    data = draw("poisson", 400)[["g", "x", "y"]]
    for rows in range(190, 400, 7):
        text = data[:rows].to_csv(index=False) + "Total,1,999\n" + ",,\n" * padding
        (path := tmp_path / "rows.csv").write_text(text)
        with refused("row of totals"):
            gk.glm("y ~ x", gk.scan(path))


def test_whole_numbers_with_gaps_keep_their_names(tmp_path):
    data = draw("poisson").assign(v=lambda d: pd.array(np.resize([1, 2, None], len(d))))
    data.to_parquet(path := tmp_path / "rows.parquet")
    for source in (path, gk.scan(path)):
        assert gk.glm("y ~ C(v)", source).coef.index[1] == "C(v)[T.2]"


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_results_never_replace_the_file_of_a_fit_in_memory(suffix, tmp_path):
    getattr(draw("poisson"), f"to_{suffix}")(path := tmp_path / f"rows.{suffix}")
    fit = gk.glm("y ~ x", path)
    for write in (fit.predict, fit.residuals, fit.influence):
        with refused("would overwrite the data"):
            write(output=path)


def test_predict_repeats_unnamed_columns_of_files_in_any_order(tmp_path, capsys):
    data = draw("poisson")[["x", "y"]]
    gk.glm("y ~ x", data).save(tmp_path / "model.json")
    data[:9].to_csv(tmp_path / "a.csv")
    data[9:][["y", "x"]].to_csv(tmp_path / "b.csv")
    assert main(["predict", str(tmp_path / "model.json"), str(tmp_path)]) == 0
    close(pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[:, :3], data.reset_index())


@pytest.mark.parametrize(
    ("dictionaries", "levels"),
    [
        (["cab", "cab"], "cab"),
        (["ca", "ab"], "cab"),
        (["cab", "bca"], "abc"),
        (["c", "ba"], "abc"),
    ],
)
def test_declared_levels_keep_an_order_on_which_the_files_agree(dictionaries, levels, tmp_path):
    for k, own in enumerate(dictionaries):
        g = pd.Categorical([*own] * 3, [*own])
        pd.DataFrame({"y": np.arange(len(g)) ** 2, "g": g}).to_parquet(tmp_path / f"{k}.parquet")
    assert list(gk.glm("y ~ 0 + g", gk.scan(tmp_path)).coef.index) == [f"g[{k}]" for k in levels]


def test_whole_numbers_floats_and_empty_columns_go_together(tmp_path):
    data = draw("gaussian")
    data[:100].to_parquet(tmp_path / "1.parquet")
    data[100:].astype({"w": float}).to_parquet(tmp_path / "2.parquet")
    data[:9].assign(g=None, w=None).to_parquet(tmp_path / "0.parquet")
    fit = gk.glm("y ~ g + C(w)", gk.scan(tmp_path))
    close(fit.coef, gk.glm("y ~ g + C(w)", data).coef)
    assert fit.dropped == 9


IDS = {
    "uint32": lambda x: x.astype("uint32"),
    "uint64": lambda x: x.astype("uint64"),
    "int8": lambda x: x.astype("int8"),
    "float": lambda x: x.astype(float),
    "decimal": lambda x: x.map(Decimal),
}


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("kind", IDS)
def test_an_identifier_is_the_same_in_every_numeric_type(kind, coded, tmp_path):
    data = hostile("poisson")
    data["day"] -= 0 if kind.startswith("u") else 40
    parts = [data[::2].assign(day=IDS[kind](data["day"][::2])), data[1::2]]
    for k, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{k}.parquet")
    source, want = gk.scan(tmp_path), gk.glm(FORMULA, pd.concat([data[::2], data[1::2]]))
    if coded:  # Parquet keeps only the categories of text
        parts[0] = parts[0].astype({"day": int} if kind == "decimal" else {})
        source = dd.from_map(lambda part: part.astype({"day": "category"}), parts)
    fit = gk.glm(FORMULA, source)
    for role in ("cluster", "time"):
        close(fit.robust(**{role: "day"}).se, want.robust(**{role: "day"}).se)


def test_long_identifiers_stay_apart_or_are_refused(tmp_path):
    data = hostile("poisson")
    want, ids = gk.glm("y ~ x", data).robust(cluster="day").se, data["day"] + 10**18
    for kind in (Decimal, int):
        long = data.assign(day=pd.Series([*map(kind, ids)], dtype=object))
        for source in (long, written(long, tmp_path)):
            close(gk.glm("y ~ x", source).robust(cluster="day").se, want)
    data.assign(day="9999" + ids.astype(str)).to_csv(path := tmp_path / "d.csv")
    for source in (path, gk.scan(path), gk.scan(path, text="day")):
        close(gk.glm("y ~ x", source).robust(cluster="day").se, want)
    with refused("'day' has too many digits", "text"):
        gk.glm("y ~ x", gk.read(path)).robust(cluster="day")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ ."])
def test_a_column_that_the_first_file_lacks_is_not_overlooked(formula, suffix, tmp_path):
    data = draw("poisson")[["y", "x", "z"]]
    for name, part in {"a": data[["y", "x"]], "b": data}.items():
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    with refused(f"a.{suffix}", "'z'"):
        gk.glm(formula, gk.scan(tmp_path))
    close(gk.glm("y ~ x", gk.scan(tmp_path)).coef, gk.glm("y ~ x", data).coef)


def test_there_may_be_more_files_than_a_process_can_open(tmp_path):
    resource = pytest.importorskip("resource")
    data = draw("poisson", 900)
    for k in range(150):
        data[6 * k : 6 * k + 6].to_parquet(tmp_path / f"{k:03}.parquet")
    scan, want = gk.scan(tmp_path), gk.glm("y ~ x", data, "poisson").check()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with (tmp_path / "000.parquet").open() as file:
        first_free = file.fileno()
    resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + 90, limits[1]))
    try:
        found = gk.glm("y ~ x", scan, "poisson").check()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    same_checks(found, want)


def test_only_the_columns_needed_are_read(tmp_path):
    path = tmp_path / "d.parquet"
    (data := draw("gaussian")).to_parquet(path)
    chunk = parquet.ParquetFile(path).metadata.row_group(0).column(list(data).index("z"))
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * 200)
    same_fit(gk.glm("y ~ x", gk.scan(path)), gk.glm("y ~ x", data))
    with refused("Cannot read", "d.parquet"):
        gk.glm("y ~ z", gk.scan(path))


def test_each_line_is_parsed_once(tmp_path, monkeypatch):
    scan, parsed = written(draw("poisson", 900), tmp_path, (), "csv"), []
    split = delimited.split_block
    monkeypatch.setattr(delimited, "split_block", lambda *x: (parsed.append(x[1]), split(*x))[1])
    fit = gk.glm("y ~ bs(x, df=5) + g", scan, "negative_binomial")
    str(fit), fit.check(), fit.anova(), fit.robust()
    assert len(parsed) > 3 and "".join(parsed).count("\n") == 900


def lines(rows=900):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"y": rng.integers(9, size=rows), "x": "", "note": "a long enough remark"})


LATE = {
    "full-width digits": ("7", "\uff11\uff12\uff0e5", ","),
    "a fraction among whole numbers": ("7", "1.5", ","),
    "a comma that settles the thousands": ("1.234", "2,5", ";"),
    "a day that settles the order": ("01/02/2024", "25/02/2024", ","),
    "a code among numbers": ("1", "3+", ","),
    "a number after empty cells": ("", "4", ","),
    "a label after empty cells": ("", "north", ","),
    "a quoted label on two lines": ("plain", 'two\n"lines", here', ","),
}


@pytest.mark.parametrize("case", LATE)
def test_a_column_is_typed_by_all_its_cells(case, tmp_path):
    (early, late, separator), data, path = LATE[case], lines(), tmp_path / "d.csv"
    data["x"] = np.where(data.index < 600, early, late)
    data.loc[data.index % 7 == 0, "x"] = np.where(data.index[::7] < 700, early, early or late + "2")
    data.to_csv(path, sep=separator, index=False)
    same_fit(gk.glm("y ~ x", gk.scan(path)), gk.glm("y ~ x", path))


@pytest.mark.parametrize(
    "saved",
    [
        lambda d: "Title\n\n" + d.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        lambda d: "\ufeff" + d.to_csv(index=False, quoting=1).rstrip(),
        lambda d: d.to_csv(index_label=False, sep=" ", quoting=2),
        lambda d: d.assign(size='5" nail').to_csv(index=False, sep="\t", quoting=3) + "\n\n",
        lambda d: d.assign(note="a\nb\n,c").to_csv(index=False, na_rep="NA"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_as_people_save_them(saved, encoding, tmp_path):
    data = hostile("poisson")[["y", "x", "z", "g"]]
    (path := tmp_path / "d.txt.gz").write_bytes(gzip.compress(saved(data).encode(encoding)))
    same_fit(gk.glm(FORMULA, gk.scan(path, encoding=encoding)), gk.glm(FORMULA, data))


def damaged(path):
    path.write_bytes(path.read_bytes()[:-40])


def edited(old, new):
    return lambda path: path.write_text(new.join(path.read_text().rsplit(old, 1)))


def rewritten(change):
    def rewrite(path):
        if path.suffix == ".csv":
            change(pd.read_csv(path)).to_csv(path, index=False)
        else:
            change(pd.read_parquet(path)).to_parquet(path)

    return rewrite


@pytest.mark.parametrize(
    ("suffix", "harm", "mentions"),
    [
        ("parquet", damaged, ["Cannot read"]),
        ("csv.gz", damaged, ["Cannot read"]),
        ("parquet", lambda path: path.write_bytes(b""), ["Cannot read"]),
        ("csv", edited("\n", ",1,2\n"), ["Line 321", "cells where the header"]),
        ("csv", edited("\n", '\n"open'), ["Line 322", "quote"]),
        ("csv", edited("\n", "\nTotal,,,,,,,\n"), ["row of totals"]),
        ("csv", edited(",d,", ",D,"), ["'D' on line 321", "letter case"]),
        *(
            (suffix, rewritten(change), mentions)
            for suffix in ("parquet", "csv")
            for change, mentions in [
                (lambda d: d.assign(x="high"), ["'x' holds", "part-0"]),
                (lambda d: d.assign(g=1), ["'g' holds", "part-0"]),
                (lambda d: d.drop(columns="z"), ["no column 'z'"]),
                (lambda d: d.assign(y=d["y"].mask(d.index == d.index[249], -1)), ["-1", " 25"]),
            ]
        ),
    ],
)
def test_a_bad_file_is_named(suffix, harm, mentions, tmp_path):
    scan = written(hostile("poisson"), tmp_path, suffix=suffix)
    harm(tmp_path / f"part-3.{suffix}")
    with refused(f"part-3.{suffix}", *mentions):
        gk.glm(FORMULA, scan, "poisson")


def test_a_stray_word_is_found_in_a_late_block(tmp_path):
    data = draw("gaussian", 900).astype({"x": str})
    data.loc[850, "x"] = "unknown"
    data.to_csv(path := tmp_path / "d.csv", index=False)
    with refused("'unknown' on line 852 of", "d.csv"):
        gk.glm(FORMULA, gk.scan(path))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_file_that_changes_between_passes_is_named(suffix, tmp_path):
    data = hostile("gaussian")
    scan, path = written(data, tmp_path, suffix=suffix), tmp_path / f"part-2.{suffix}"

    class Meddling(gk.VarianceFamily):
        name, default_link = "meddling", "identity"

        def variance(self, mu):
            os.utime(path, (0, 0))
            return np.ones_like(mu)

        def half_deviance(self, y, eta):
            return (y - eta) ** 2 / 2

    with refused(path.name, "has changed"):
        gk.glm(FORMULA, scan, Meddling)
    fit = gk.glm(FORMULA, scan)
    path.unlink()
    with refused(path.name, "has changed"):
        fit.robust(cluster="firm")


def test_paths_that_cannot_be_streamed(tmp_path):
    feather.write_feather(draw("gaussian"), tmp_path / "d.arrow")
    written(draw("gaussian"), tmp_path), written(draw("gaussian"), tmp_path, suffix="csv")
    for path, advice in {
        tmp_path / "*.pq": "no Parquet or CSV file",
        tmp_path / "d.arrow": "only Parquet and CSV",
        tmp_path / "*.[cp]*": "one kind of file",
        3: "a path, a pattern or a list",
    }.items():
        with refused(advice):
            gk.glm(FORMULA, gk.scan(path))
    with refused("gk.scan("):
        gk.glm(FORMULA, tmp_path / "*.csv")


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("result", ["parquet", "csv", "xlsx"])
def test_the_commands_take_patterns(suffix, result, tmp_path, capsys):
    data = hostile("poisson").assign(code=lambda d: np.where(d.index < 400, "12", "007"))
    written(data, tmp_path / "in", suffix=suffix)
    pattern, saved, output = tmp_path / "in" / "*", tmp_path / "m.json", tmp_path / f"out.{result}"
    want = gk.glm(FORMULA, data, "poisson")
    status, out, err = run(
        capsys, "fit", pattern, FORMULA, "--family=poisson", "--json", "--save", saved
    )
    assert (status, err) == (0, "")
    close([*json.loads(out)["se"].values()], want.se)
    assert run(capsys, "predict", saved, pattern, "-o", output) == (0, "", "")
    found = gk.read(output, text="code")
    assert list(found) == [*data, "estimate"] and list(found["code"]) == list(data["code"])
    close(found[["x", "estimate"]], np.transpose([data["x"], want.predict(data)]), equal_nan=True)
    inputs = sorted((tmp_path / "in").iterdir())
    assert "overwrite the data" in run(capsys, "predict", saved, pattern, "-o", inputs[2])[2]
    assert "in quotes" in run(capsys, "fit", *inputs, FORMULA)[2]


def test_a_large_file_is_streamed_unless_the_command_needs_memory(tmp_path, capsys, monkeypatch):
    draw("gamma").to_csv(path := tmp_path / "d.csv", index=False)
    commands = [["fit", "--cluster=w"], ["check"], ["suggest"], ["fit", "--penalty=lasso"]]
    want = [run(capsys, name, path, FORMULA, *more) for name, *more in commands]
    monkeypatch.setattr(cli_file, "LARGE", 1000)
    split, blocks = delimited.split_block, []
    monkeypatch.setattr(delimited, "split_block", lambda *x: (blocks.append(1), split(*x))[1])
    for (name, *more), same in zip(commands, want, strict=True):
        blocks.clear()
        assert run(capsys, name, path, FORMULA, *more) == same
        assert bool(blocks) == (more != ["--penalty=lasso"])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "wanted", "shown"),
    [
        (Terminal, None, True),
        (Terminal, False, False),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
    ],
)
def test_progress_shows_only_on_a_terminal(stream, wanted, shown, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TERM": "xterm"})
    monkeypatch.setattr(sys, "stderr", screen := stream())
    gk.glm(FORMULA, draw("gaussian"), progress=wanted and None)
    assert not screen.getvalue()
    gk.glm(FORMULA, written(draw("gaussian"), tmp_path), progress=wanted)
    assert ("Fitting" in screen.getvalue()) == bool(screen.getvalue()) == shown


def test_long_work_in_memory_shows_in_a_notebook(monkeypatch, fast_path):
    texts = []

    class Notebook:
        def display(self, *shown, **options):
            return self

        def update(self, shown, raw):
            texts.append(shown["text/plain"])

    fast_path()
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", Notebook())
    gk.glm(FORMULA, draw("gaussian", 900))
    assert texts[0].startswith("Fitting: pass 1") and texts[-1] == ""


INTERRUPTED = """
import sys, time
from glmkit.cli import run
from glmkit.tables import output, parquet_blocks
parquet_blocks.BLOCK_ROWS, write = 2, output.CSV.write
def slowly(tables):
    for k, table in enumerate(tables):
        print(k, flush=True), time.sleep(1)
        yield table
output._FORMATS[".csv"] = output.Format(lambda tables, file: write(slowly(tables), file))
sys.exit(run())
"""


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_stops_promptly_and_leaves_nothing(sign, tmp_path):
    (data := draw("gaussian")).to_parquet(tmp_path / "d.parquet")
    gk.glm(FORMULA, data).save(tmp_path / "m.json")
    words = ["predict", "m.json", "d.parquet", "--stream", "-o", "out.csv"]
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED, *words],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        assert process.stdout.readline() == b"0\n"
        process.send_signal(sign)
        assert process.communicate(timeout=20)[1] == b""
    assert process.returncode == 128 + sign
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.parquet", "m.json"]
