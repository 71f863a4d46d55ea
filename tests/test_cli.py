"""The command line."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import close, draw

import glmkit as gk
from glmkit.cli import main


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


def test_the_demo_credits_its_data_and_needs_no_compiler():
    code = "import sys, glmkit.cli as cli; cli.main(['demo']); sys.exit('numba' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "RAND Health Insurance Experiment" in done.stdout
    assert "20,190" in done.stdout


def test_help_does_not_load_the_library():
    code = "import sys, glmkit.cli as cli; cli.main(['--help']); sys.exit('pandas' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "demo" in done.stdout
