"""A column of folds at the command line, in memory and streamed."""

import json

import pytest
from support import close, draw

import glmkit as gk
from glmkit.cli import main

DATA = draw("gaussian", 120)[["y", "x", "z", "g"]].rename(columns={"g": "test site"})


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_a_lasso_takes_a_column_of_folds_which_a_dot_leaves_out(stream, tmp_path):
    DATA.to_csv(path := tmp_path / "d.csv", index=False)
    options = ["--penalty", "lasso", "--folds", "test site", "--save", str(tmp_path / "m.json")]
    assert main(["fit", str(path), "y ~ .", *options, stream]) == 0
    want = gk.glm("y ~ x + z", DATA, penalty=gk.ElasticNet("cv", folds="test site"))
    close(gk.load(tmp_path / "m.json").coef, want.coef, 1e-7)


def test_suggest_takes_a_column_of_folds(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "d.csv", index=False)
    assert main(["suggest", str(path), "I(y > 0.4) ~ x", "--folds", "test site", "--json"]) == 0
    want = gk.compare(gk.glm("I(y > 0.4) ~ x", DATA, "binomial"), folds="test site")
    close(json.loads(capsys.readouterr().out)["models"][0]["log_score"], want["log_score"].iloc[0])
