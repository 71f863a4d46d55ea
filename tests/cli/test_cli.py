"""The command line."""

import json
import os
import re
import shlex
import subprocess
import sys
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from python_calamine import load_workbook
from support import close, draw

import glmkit as gk
from glmkit.cli import main
from glmkit.cli.app import app


@pytest.fixture
def path(tmp_path):
    draw("poisson").to_csv(tmp_path / "d.csv", index=False)
    return str(tmp_path / "d.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_json_equals_the_library(suffix, tmp_path, capsys):
    data, path = draw("poisson"), tmp_path / f"d.{suffix}"
    getattr(data, f"to_{suffix}")(path)
    options = "--family poisson --link power --exponent 0.5 --frequency w --offset -o --json"
    assert main(["fit", str(path), "y ~ x + g", *options.split()]) == 0
    record = json.loads(capsys.readouterr().out)
    fit = gk.glm("y ~ x + g", data, "poisson", "sqrt", frequency="w", offset="-o")
    assert record["coef"] == fit.coef.to_dict()
    assert record["se"] == fit.se.to_dict()
    close([record["nobs"], record["aic"]], [fit.nobs, fit.aic])


@pytest.mark.parametrize(
    ("options", "penalty", "errors", "shown"),
    [
        ("--robust HC1", None, {"kind": "HC1"}, {}),
        ("--cluster g --cluster w", None, {"cluster": ["g", "w"]}, {}),
        ("--newey-west z --lags 2", None, {"time": "z", "lags": 2}, {}),
        (
            "--profile --anova --exponentiate --level 0.9",
            None,
            {},
            {"exponentiate": True, "level": 0.9, "profile": True, "anova": True},
        ),
        ("--penalty firth --profile", "firth", {}, {"profile": True}),
        ("--penalty ridge --alpha 2 --no-standardize", gk.ElasticNet(2.0, 0.0, False), {}, {}),
        (
            "--penalty elastic_net --folds 3 --seed 1",
            gk.ElasticNet("cv", 0.5, folds=3, seed=1),
            {},
            {},
        ),
    ],
)
def test_inference_and_penalties_equal_the_library(options, penalty, errors, shown, path, capsys):
    fit = gk.glm("y ~ x", path, "poisson", penalty=penalty)
    fit = fit.robust(**errors) if errors else fit
    for more, text in [([], fit.summary(**shown)), (["--json"], fit.to_json(**shown))]:
        assert main(["fit", path, "y ~ x", "--family", "poisson", *options.split(), *more]) == 0
        assert capsys.readouterr().out == text + "\n"
    if "level" in shown:
        record = json.loads(text)
        close(np.log(record["upper"]["x"]), fit.confint(0.9).loc["x", "upper"])
        assert record["anova"]["x"] == fit.anova().loc["x"].to_dict()


def test_results_go_to_output_and_warnings_to_errors(path, capsys):
    assert main(["fit", path, "I(x > 0) ~ x", "--family", "binomial", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["infinite"]["x"] == "+"
    assert err.startswith("glmkit: warning: Complete separation")


@pytest.mark.parametrize(
    ("arguments", "status", "mention"),
    [
        (["y ~ xx"], 2, "Did you mean 'x'"),
        (["y ~ x", "--family", "poison"], 2, "poisson"),
        (["y ~ x", "--famly", "poisson"], 2, "--family"),
        (["y ~ x", "--exponent", "2"], 2, "--link power"),
        (["y ~ x", "--alpha", "1"], 2, "--penalty lasso"),
        (["y ~ x", "--lags", "1"], 2, "--newey-west"),
        (["y ~ x", "--penalty", "lasso", "--alpha", "1", "--anova"], 2, "elastic-net"),
        ([], 2, "FORMULA"),
        (["I(y * (g != 'b') - 1) ~ g", "--link", "log"], 1, "no maximum"),
    ],
)
def test_a_failure_is_one_line_and_a_status(arguments, status, mention, path, capsys):
    assert main(["fit", path, *arguments]) == status
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert mention in err


def test_the_demo_credits_its_data_ends_with_a_model_that_fits_and_needs_no_compiler():
    code = "import sys, glmkit.cli as cli; cli.main(['demo']); sys.exit('numba' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    before, after = done.stdout.split("Check again.")
    assert "National Weather Service" in before and "does not fit" in before
    assert "No misfit was found" in after


def test_help_does_not_load_the_library():
    code = "import sys, glmkit.cli as cli; cli.main(['--help']); sys.exit('pandas' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "demo" in done.stdout


@pytest.mark.parametrize("command", ["", "fit", "check", "suggest", "predict"])
def test_the_examples_in_the_help_are_valid_commands(command, capsys):
    assert main([*command.split(), "--help"]) == 0
    examples = re.findall(r"(?m)^ +glmkit (.*)", capsys.readouterr().out)
    assert len(examples) >= 2
    for example in map(shlex.split, examples):
        assert app.parse_args(example, exit_on_error=False)[0].__name__ == example[0]


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"{gk.__version__}\n"


@pytest.mark.parametrize(("terminal", "no_color"), [(True, ""), (True, "1"), (False, "")])
def test_colour_needs_a_terminal_that_wants_it(terminal, no_color, path, capsys, monkeypatch):
    for name in [*os.environ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: terminal)
    for arguments in (["--help"], ["fit", path, "y ~ xx"], ["check", path, "y ~ x"]):
        main(arguments)
        codes = re.findall(r"\x1b\[[\d;]*(.)", "".join(capsys.readouterr()))
        assert ("m" in codes) == (terminal and not no_color)
        assert terminal or not codes  # others move the cursor, for the line of progress


NEW = """id,x,g,note,estimate,long
007,0.50,a,=1+1,1,12345678901234567
010,,b,"<r>a, b</r>",2,-5
011,-0.25,c,@SUM(A1),,3
"""


@pytest.fixture
def saved(path, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new.csv").write_text(NEW)
    assert main(["fit", path, "y ~ x + g", "--family", "poisson", "--save", "m.json"]) == 0
    assert capsys.readouterr().out == f"{gk.load('m.json')}\n"
    return gk.glm("y ~ x + g", path, "poisson")


def test_predict_adds_to_the_cells_as_they_were(saved, capsys):
    assert main(["predict", "m.json", "new.csv"]) == 0
    Path("out.csv").write_text(out := capsys.readouterr().out)
    kept = "".join(line.rpartition(",")[0] + "\n" for line in out.splitlines())
    assert kept == NEW.replace("=", " =").replace("@", " @")
    written = gk.read("out.csv")
    assert written["note"].equals(gk.read("new.csv")["note"])
    close(written["predicted_estimate"], saved.predict("new.csv"), 0, equal_nan=True)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_predict_writes_numbers_as_numbers_and_text_as_text(suffix, saved):
    assert main(f"predict m.json new.csv --interval prediction --output out.{suffix}".split()) == 0
    if suffix == "xlsx":
        sheet = load_workbook("out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
        header, *rows = sheet.to_python()
        out = pd.DataFrame(rows, columns=header).replace("", np.nan)
        assert b"<f>" not in ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
    else:
        out = pd.read_parquet("out.parquet")
    assert out["id"].tolist() == ["007", "010", "011"]
    assert out["note"].tolist() == ["=1+1", "<r>a, b</r>", "@SUM(A1)"]
    assert (out["x"][0], str(out["long"][0])) == (0.5, "12345678901234567")
    close(out.iloc[:, 6:], saved.predict("new.csv", interval="prediction"), 1e-15, equal_nan=True)


def test_predict_keeps_parquet_types_and_finds_levels_that_look_like_numbers(saved, capsys):
    data = draw("multinomial").assign(code=lambda d: "0" + d["w"].astype(str))
    fit = gk.glm("y ~ code", data, "multinomial")
    fit.save("m.json")
    Path("codes.csv").write_text("code\n03\n01\n")
    assert main(["predict", "m.json", "codes.csv", "--output", "out.csv"]) == 0
    out = pd.read_csv("out.csv")
    assert list(out) == ["code", *(f"estimate_{k}" for k in range(4))]
    close(out.iloc[:, 1:], fit.predict({"code": ["03", "01"]}))
    given = pa.table({"code": ["02", None], "n": [2**62 + 1, None], "day": [date.min, date.max]})
    parquet.write_table(given, "in.parquet")
    assert main(["predict", "m.json", "in.parquet", "--what", "class", "-o", "out.parquet"]) == 0
    assert parquet.read_table("out.parquet").drop_columns("estimate").equals(given)


@pytest.mark.parametrize(
    ("command", "mention"),
    [
        ("predict m.json new.csv --output ./new.csv", "the data"),
        ("predict m.json new.csv --output soft.csv", "the data"),
        ("predict m.json new.csv --output hard.csv", "the model"),
        ("fit soft.csv x~g --save new.csv", "the data"),
        ("check new.csv x~g --report soft.csv", "the data"),
        ("fit new.csv x~g --save out --report ./out", "--save"),
        ("predict m.json new.csv --output out.xls", ".xlsx"),
        ("predict new.csv m.json", "not a glmkit model"),
    ],
)
def test_no_command_writes_over_its_own_files(command, mention, saved, capsys):
    Path("soft.csv").symlink_to("new.csv")
    Path("hard.csv").hardlink_to("m.json")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert main(command.split()) == 2
    assert mention in capsys.readouterr().err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_warning_is_given_once(path, capsys):
    assert main(["fit", path, "y ~ x", "--robust", "HC3", "--profile", "--anova"]) == 0
    assert capsys.readouterr().err.count("Wald results") == 1
