"""`suggest` takes every response that `glm` takes."""

import json

import numpy as np
import pytest
from support import close, draw

import glmkit as gk
from glmkit.cli import main

DATA = draw("gamma", 700).assign(
    s=lambda d: np.random.default_rng(1).binomial(d["w"], 0.4),
    big=lambda d: d["y"] > 0.4,
    said=lambda d: np.where(d["big"], "yes", "no"),
)


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("cbind(s, w - s)", "binomial"),
        ("big", "binomial"),
        ("said", "binomial"),
        ("I(g == 'a')", "binomial"),
        ("C(w)", "ordinal"),
        ("g", "multinomial"),
        ("y + z", "dirichlet"),
        ("I(10 * y)", "gamma"),
    ],
)
def test_it_fits_the_left_side_as_glm_does(left, family):
    close(
        gk.suggest(f"{left} ~ x", DATA).fits[family].coef, gk.glm(f"{left} ~ x", DATA, family).coef
    )


def test_equal_successes_out_of_unequal_trials_are_a_response():
    assert gk.suggest("s ~ x", DATA.assign(s=1), trials="w")["family"].iloc[0] == "binomial"


def test_rows_that_no_fit_uses_do_not_decide_the_kind():
    data = DATA.copy()
    data.loc[0, ["y", "w"]], data.loc[1, ["y", "x"]] = (-99, 0), (-99, np.nan)
    assert "(positive)" in gk.suggest("y ~ x", data, frequency="w").recommendation


def test_a_dot_leaves_out_the_column_of_folds():
    found = gk.suggest("big ~ .", DATA[["big", "x", "w"]], folds="w")
    assert list(found.best.coef.index) == ["Intercept", "x"]


def test_the_command_takes_successes_and_failures(tmp_path, capsys):
    DATA.to_csv(tmp_path / "d.csv", index=False)
    assert main(["suggest", str(tmp_path / "d.csv"), "cbind(s, w - s) ~ x", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["family"] == "binomial"
