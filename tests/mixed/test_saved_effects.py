"""A saved mixed model answers as the fit did, and blurs the rows of its smallest levels."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import DRAWS, close, quietly, refused, written

import glmkit as gk
from glmkit.linalg import sparse_cholesky
from glmkit.storage import envelope, small_levels

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def grouped(family="gaussian", small=0, rows=360):
    """Twelve levels of g cross five of h evenly, and `small` more levels have one row each."""
    rng, row = np.random.default_rng(3), np.arange(rows)
    g = np.where(row < small, 12 + row, row % 12)
    x, z = rng.normal(size=(2, rows))
    a, b, c = rng.normal(size=(3, 12 + small))
    eta = 0.3 * x + 0.6 * a[g] + 0.4 * b[g] * x + 0.4 * c[row % 5]
    y = DRAWS[family](rng, 0.8 / (1 + np.exp(-eta)))
    labels = {"g": [f"{k:03}" for k in g], "h": row % 5, "f": rng.choice(["u", "v"], rows)}
    return pd.DataFrame({"y": y, "x": x, "z": z + 2000, "w": 1 + row % 3, **labels})


def answers(fit, new):
    random = fit.random
    parts = [x for name in ("sd", "correlation", "effects") for x in getattr(random, name).values()]
    return [fit.table(), fit.predict(new), random.table(), random.icc, *parts]


def errors(fit, new):
    marginal = fit.predict(new[:2], interval="confidence", random="marginal")
    return [*fit.random.se.values(), marginal, fit.predict(new, "link", "confidence")]


def same(got, want):
    for a, b in zip(got, want, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(a), pd.DataFrame(b), rtol=1e-9, atol=1e-12)


MODELS = [
    ("y ~ x + z + (x | g)", "gaussian", {}),
    ("y ~ x + I(2 * x) + (poly(x, 2) || g) + (1 | h)", "gaussian", {"weights": "w", "reml": False}),
    ("y ~ x + (1 | h / g)", "poisson", {}),
    ("y ~ x + (1 | g) | h + f", "binomial", {}),
    ("log(y) ~ x + (0 + f | g)", "gamma", {"family": "gaussian"}),
    ("y ~ x + (1 | g) + (1 | h)", "gamma", {"dispersion": "~ (1 | h)"}),
    ("y ~ x + (1 | g)", "hurdle_poisson", {"zeros": "~ (1 | g)"}),
    ("y ~ x + (1 | g)", "multinomial", {}),
    ("y ~ x + (1 | g)", "ordinal", {}),
    ("y ~ x + (1 | g)", "student_t", {}),
]


@pytest.mark.parametrize(("formula", "family", "options"), MODELS)
def test_a_loaded_fit_answers_as_before(formula, family, options, path, monkeypatch):
    # The noise is otherwise seeded by the last bits of the fit, which differ between machines.
    monkeypatch.setattr(small_levels, "_generator", lambda *_: np.random.default_rng(0))
    data = grouped(family, small=8)
    new = pd.concat([data[:20], data[:2].assign(g="new")], ignore_index=True)
    fit = quietly(formula, data, **{"family": family} | options)
    fit.save(path, keep_rows=True)
    loaded = gk.load(path)
    same(answers(loaded, new) + errors(loaded, new), answers(fit, new) + errors(fit, new))
    assert str(loaded) == str(fit)
    with refused("keep_rows=True"):
        loaded.save(path)

    fit.save(path)
    first, loaded = path.read_bytes(), gk.load(path)
    same(answers(loaded, new)[2:], answers(fit, new)[2:])
    same(
        [loaded.table(), loaded.predict(new[:20], "link")],
        [fit.table(), fit.predict(new[:20], "link")],
    )
    if "g" in fit.random.se:
        close(loaded.random.se["g"][:12], fit.random.se["g"][:12])
    for got, want in zip(errors(loaded, new)[:-1], errors(fit, new), strict=False):
        close(got, want, 0.3, 1e-9)
    got, want = (errors(each, new)[-1].filter(regex="se") for each in (loaded, fit))
    close(got, want, 0.3)
    close(got[8:], want[8:], 0.05)
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_levels_and_cells_of_three_rows_lose_nothing(family, path):
    data = grouped(family, rows=180)
    (fit := gk.glm("y ~ x + (x | g) + (1 | h)", data, family)).save(path)
    same(errors(gk.load(path), data), errors(fit, data))


def test_counts_of_rows_are_not_blurred(path):
    data = grouped(small=8)
    (fit := gk.glm("y ~ 1 + (1 | g) + (1 | h)", data)).save(path)
    same(errors(gk.load(path), data), errors(fit, data))


def _arrays(path):
    fit = gk.load(path)
    return fit._estimate.random, fit._estimate.predictors


def test_only_keep_rows_gives_back_the_predictors_of_a_lone_row(path):
    data = grouped(small=30)
    fit, misses = gk.glm("y ~ x + z + (1 | g)", data), []
    for keep_rows in True, False:
        fit.save(path, keep_rows=keep_rows)
        random, predictors = _arrays(path)
        design, sensitivity = predictors.designs["mean"], random.sensitivity[:, 12:]
        found = (sensitivity / sensitivity[0]).T / design.scale + design.shift
        misses.append(np.linalg.norm(found[:, 1:] - data[["x", "z"]][:30], axis=1))
    assert misses[0].max() < 1e-6 and np.median(misses[1]) > 0.5


def test_a_fit_with_no_errors_keeps_no_sensitivity(path):
    data = grouped(small=3)
    (fit := gk.glm("y ~ x + z + (1 | g)", data, penalty=gk.ElasticNet(1e-3))).save(path)
    assert not _arrays(path)[0].sensitivity.any()
    assert str(gk.load(path)) == str(fit) and gk.load(path).predict(data).equals(fit.predict(data))


def test_only_keep_rows_gives_back_the_count_of_a_lone_row(path):
    data = grouped("poisson", small=30).assign(y=lambda d: 40 * d["y"] + 100)
    fit, misses = gk.glm("y ~ x + (1 | g)", data, "poisson"), []
    for keep_rows in True, False:
        fit.save(path, keep_rows=keep_rows)
        random, _ = _arrays(path)
        found = random.gram + random.modes / random.covariances[0].item()  # mu + (y - mu)
        misses.append(np.abs(found[12:] / data["y"][:30] - 1))
    assert misses[0].max() < 1e-4 and np.median(misses[1]) > 0.1


def test_only_keep_rows_gives_back_the_slope_column_of_a_lone_row_in_a_cell(path):
    data = grouped(rows=60).sort_values(["g", "h"])
    fit, misses = gk.glm("y ~ x + (x | g) + (1 | h)", data), []
    for keep_rows in True, False:
        fit.save(path, keep_rows=keep_rows)
        random, predictors = _arrays(path)
        design, cells = (
            predictors.random.design.terms[0].design,
            random.layout.by_pair(random.gram)[2],
        )
        found = cells[1, 0] / cells[0, 0] / design.scale[1] + design.shift[1]
        misses.append(np.abs(found - data["x"]))
    assert misses[0].max() < 1e-9 and np.median(misses[1]) > 0.1


def test_a_scan_is_saved_once_its_files_are_gone(path):
    data = grouped("poisson", small=8)
    fit = gk.glm("y ~ x + (1 | g) + (1 | h)", written(data, path.parent / "d"), "poisson")
    shutil.rmtree(path.parent / "d")
    fit.save(path)
    assert json.loads(path.read_text())["random"]["blurred"]
    same(answers(gk.load(path), data), answers(fit, data))


def test_crossed_groups_take_a_few_bytes_for_a_cell(path, monkeypatch):
    monkeypatch.setattr(sparse_cholesky, "DENSE_LIMIT", 10)
    rng = np.random.default_rng(0)
    a, b = rng.integers(150, size=(2, 6000))
    data = pd.DataFrame({"a": a, "b": b, "y": np.sin(a) + np.cos(b) + rng.normal(size=6000)})
    (fit := gk.glm("y ~ 1 + (1 | a) + (1 | b)", data)).save(path)
    assert path.stat().st_size < 12 * len(data)
    loaded = gk.load(path)
    assert "with an incomplete Cholesky factor" in " ".join(str(loaded).split())
    same(errors(loaded, data[:9]), errors(fit, data[:9]))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"
    gk.glm("y ~ x + (x | g:f) + (1 | h)", grouped(small=3)).save(path)
    return path.read_text()


def _resealed(text, path, edit):
    document = json.loads(text)
    edit(document)
    body = {k: v for k, v in document.items() if k not in ("format", "version", "checksum")}
    path.write_text(json.dumps(document | {"checksum": envelope.checksum(body)}))
    return path


@pytest.mark.parametrize(
    ("edit", "mention"),
    [
        (lambda d: d.update(random=None), "lacks its random effects"),
        (lambda d: d.update(formula="y ~ x"), "no random effects"),
        (lambda d: d["random"]["groups"].pop(), "not those of its formula"),
        (lambda d: d["random"]["modes"].pop(), "modes"),
        (lambda d: d["random"]["gram"].append(1), "gram"),
        (lambda d: d["random"]["sensitivity"].pop(), "sensitivity"),
        (lambda d: d["random"]["covariance_errors"].pop(), "covariance_errors"),
        (lambda d: d["random"].update(dispersion=0), "dispersion"),
        (lambda d: d["random"]["cells"][0].append(10**30), "does not exist"),
        (lambda d: d["random"]["cells"][0].append(0), "cells"),
        (lambda d: d["random"]["groups"][0]["combinations"].append(99), "does not exist"),
        (lambda d: d["random"]["groups"][0].update(root=["nan"] * 4), "root"),
        (lambda d: d["random"]["groups"][1].update(levels=[[0, 1, 2, 3, 3]]), "twice"),
    ],
)
def test_a_damaged_file_is_refused(edit, mention, text, path):
    with refused("damaged", mention):
        gk.load(_resealed(text, path, edit))


def test_an_impossible_information_is_refused_when_it_is_used(text, path):
    def edit(document):
        document["random"]["gram"] = [-1e9 * abs(x) for x in document["random"]["gram"]]
        for group in document["random"]["groups"]:
            group["level_covariances"] = None

    with refused("edited"):
        _ = gk.load(_resealed(text, path, edit)).random.se


def test_a_loaded_lasso_keeps_its_degrees_of_freedom(path):
    data = grouped("gaussian", small=0)
    data["v"] = np.random.default_rng(0).normal(size=len(data))
    fit = gk.glm("y ~ v + s(x, k=5) + (1 | g)", data, penalty=gk.ElasticNet(0.05))
    fit.save(path)
    close(gk.load(path).edf, fit.edf)
