"""A model file gives back no row, and still predicts as nearly as it can."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close, draw, quietly, written

import glmkit as gk

V1 = Path(__file__).parents[1] / "models" / "v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def salaries(rows):
    rng = np.random.default_rng(rows)
    pay = np.append(rng.lognormal(11, 0.3, rows - 1), 7_654_321)
    return pd.DataFrame({"pay": pay, "x": rng.normal(size=rows), "w": rng.uniform(1, 2, rows)})


@np.errstate(divide="ignore")
def recovered(fit, path):
    """The responses that the smearing nodes of a model with only an intercept stand for."""
    saved = json.loads(path.read_text())
    nodes = np.array(saved["retransformation"]["nodes"])
    return fit.transform.curve.inverse(fit.coef.iloc[0] + nodes * saved["ml_dispersion"] ** 0.5)


@pytest.mark.parametrize("rows", [5, 12, 30, 3000])
@pytest.mark.parametrize("left", ["log(pay)", "sqrt(pay)", "boxcox(pay, 0.2)"])
def test_only_keep_rows_gives_back_the_top_response(left, rows, path):
    data = salaries(rows)
    for fit in gk.glm(f"{left} ~ 1", data), gk.glm(f"{left} ~ 1", data[1:]).update(data[:1]):
        fit.save(path)
        private = data["pay"].to_numpy()[:, None] if rows < 100 else 7_654_321
        assert np.abs(recovered(fit, path) / private - 1).min() > 1e-5
    (fit := gk.glm(f"{left} ~ 1", data)).save(path, keep_rows=True)
    close(recovered(fit, path).max(), 7_654_321, 1e-7)


def test_rows_added_to_a_loaded_fit_are_summarized_again(path):
    data = salaries(20)
    gk.glm("log(pay) ~ 1", data[:10]).save(path)
    fit = gk.load(path).update(data[10:])
    fit.save(path)
    assert json.loads(path.read_text())["retransformation"]["summarized"]
    close(gk.load(path).predict(data), fit.predict(data), 1e-12)


@pytest.mark.parametrize("rows", [3, 12, 3000])
def test_the_means_of_a_log_and_of_a_root_are_exact(rows, path):
    data = salaries(rows)
    for left in "log(pay)", "log10(pay + 1)", "sqrt(pay)":
        (fit := gk.glm(f"{left} ~ x", data)).save(path)
        close(gk.load(path).predict(data), fit.predict(data), 1e-12)


@pytest.mark.parametrize(
    ("left", "options", "tolerance"),
    [
        ("log(y)", {}, 1e-9),
        ("boxcox(y)", {}, 1e-4),
        ("log(y)", {"weights": "w"}, 2e-3),
        ("log(y)", {"dispersion": "~ g"}, 2e-3),
    ],
)
def test_other_means_and_intervals_are_close(left, options, tolerance, path):
    data = draw("gamma")
    (fit := gk.glm(f"{left} ~ x + g", data, **options)).save(path)
    got, want = (each.predict(data, interval="confidence") for each in (gk.load(path), fit))
    close(got.drop(columns="se"), want.drop(columns="se"), tolerance)


def test_a_lone_negative_response_is_not_the_gap_between_two_means(path):
    y = np.array([-3.21, 5, 6, 7, 9, 11])
    gk.glm("y ~ 1", {"y": y}).save(path)
    assert json.loads(path.read_text())["solution"]["unit"] == 8


def separated(rows, seed=0):
    data = draw("poisson", rows, seed)
    side = data["x"] + 0.3 * (data["z"] - 3.5)
    classes = {"side": side > 0, "third": np.digitize(side, [-0.3, 0.3]), "cut": data["x"] > 0.1}
    return data.assign(**classes, year=2000 + data["z"], y=data["y"] * (data["g"] != "c"))


def directions(separation):
    a = separation.constraints.toarray()
    a = a[a.any(axis=1)]
    return a / np.linalg.norm(a, axis=1, keepdims=True)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("cut ~ x", "binomial"),
        ("side ~ x + z + g", "binomial"),
        ("y ~ year * g", "poisson"),
        ("third ~ x + z", "multinomial"),
        ("third ~ x + z", "ordinal"),
    ],
)
def test_a_separated_fit_keeps_no_row_and_decides_most(formula, family, streamed, path):
    data, new = separated(300), separated(200, seed=1)
    fit = gk.glm(formula, written(data, path.parent / "d") if streamed else data, family)
    fit.save(path)
    first, loaded = path.read_bytes(), gk.load(path)
    ours, rows = (directions(each._estimate.solution.separation) for each in (loaded, fit))
    graded = rows[np.count_nonzero(rows, axis=1) > 1]
    assert np.linalg.norm(ours[:, None] - graded, axis=2).min() > 1e-8
    assert str(loaded) == str(fit) and loaded.coef.equals(fit.coef)
    got, want = (each.predict(new).to_numpy() for each in (loaded, fit))
    known = ~np.isnan(got)
    close(got[known], want[known])
    assert known.mean() > np.isfinite(want).mean() - 0.1
    loaded.save(path, keep_rows=True)
    assert path.read_bytes() == first


def test_the_warning_says_why_a_row_on_the_edge_is_open(path):
    data = {"x": [1.0, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    quietly("y ~ x", data, "binomial").save(path)
    with pytest.warns(gk.PredictionWarning, match="2 rows.*keep_rows"):
        close(gk.load(path).predict(data), [0, 0, np.nan, np.nan, 1, 1], equal_nan=True)


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x + g", "poisson"), ("cut ~ dummy", "binomial")]
)
def test_separation_by_levels_or_by_a_dummy_loses_nothing(formula, family, path):
    data = separated(100).assign(dummy=lambda d: d["cut"] * 1.0)
    (fit := quietly(formula, data, family)).save(path)
    assert fit.separated and gk.load(path).predict(data).equals(fit.predict(data))


def test_the_free_directions_do_not_give_the_point_at_which_outcomes_tie(path):
    x, z = [1, 2, 3.3, 3.3, 5, 6, 1, 6], [1, 2.5, 2.7, 2.7, 4, 5, 3, 2]
    fit = quietly("y ~ x + z", {"x": x, "z": z, "y": [0, 0, 0, 1, 1, 1, 0, 1]}, "binomial")
    fit.save(path)
    free = (loaded := gk.load(path))._estimate.solution.separation.free
    assert (free.directions.toarray() == np.eye(3)).all() and not free.slack.any()
    assert loaded.coef.equals(fit.coef)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("name", ["boxcox", "separated"])
def test_saving_a_file_of_version_1_again_takes_its_rows_out(name, path):
    new = pd.DataFrame(json.loads((V1 / "expected.json").read_text())["new"])
    (old := gk.load(V1 / f"{name}.json")).save(path)
    saved, loaded = json.loads(path.read_text()), gk.load(path)
    assert saved["edge_rows_withheld"] or saved["retransformation"]["summarized"]
    assert str(loaded) == str(old)
    close(loaded.predict(new), old.predict(new), 1e-3)
