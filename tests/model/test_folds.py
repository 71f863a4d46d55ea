"""Both cross-validations: their folds, rare classes, columns of folds, and rows out of core."""

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import stats
from support import close, draw, hostile, model, refused, written

import glmkit as gk
from glmkit.model import elastic_net, folds
from glmkit.selection import validation

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")


def held_out(fit, count, seed=0):
    made = folds.Folds.of(fit.family, fit._model_frame, count, np.random.default_rng(seed))
    return np.array([np.concatenate(list(fold)) for fold in made.held])


def test_each_copy_is_held_out_once_and_classes_are_shared_evenly():
    data = draw("ordinal", 203)
    held = held_out(gk.glm("y ~ x", data, "ordinal", frequency="w"), 7)
    close(held.sum(axis=0), data["w"])
    for rows in (data["y"] >= 0, *(data["y"] == k for k in range(4))):
        assert np.ptp(held[:, rows].sum(axis=1)) <= 1


@pytest.mark.parametrize("copies", [100, 10**9])
def test_copies_fall_in_folds_at_random(copies):
    """Shared evenly, every fold would be the whole table over again, and none could show noise."""
    held = held_out(gk.glm("y ~ x", draw("poisson", 500), "poisson", frequency=copies), 5)
    close(held.sum(axis=0), np.full(500, copies))
    chi_square = ((held - copies / 5) ** 2 / (copies / 5)).sum()
    assert 0.001 < stats.chi2.cdf(chi_square, 4 * 500) < 0.999


def test_the_folds_of_many_rows_are_the_same_in_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(folds, "_SHUFFLED", 100)
    data = hostile("multinomial")
    memory, scan = (
        held_out(gk.glm("y ~ x", rows, "multinomial", frequency="w"), 3)
        for rows in (data, written(data, tmp_path))
    )
    assert np.array_equal(memory, scan)
    close(memory.sum(axis=1), np.full(3, memory.sum() / 3), 0.15)


@pytest.mark.parametrize("asked", [4, "w"])
@pytest.mark.parametrize(
    ("family", "lone"),
    [("ordinal", 1.5), ("ordinal", 9), ("ordinal", -1), ("multinomial", 9), ("multinomial", -1)],
)
@pytest.mark.slow
def test_a_class_of_one_row_is_fitted_but_not_scored(family, lone, asked, short_path):
    data = draw(family, 120).astype({"y": float})
    data["x"] += data["y"]
    data.loc[data["x"].idxmax(), "y"] = lone
    table = gk.compare(*(gk.glm(f"y ~ {t}", data, family) for t in ("z", "x + z")), folds=asked)
    assert table["formula"].iloc[0] == "y ~ x + z"
    assert np.isfinite(table[["log_score", "crps", "cv_rmse"]].to_numpy()).all()
    assert "leave out" in table.notes[0]
    net = gk.glm("y ~ x + z", data, family, penalty=gk.ElasticNet("cv", folds=asked)).penalty
    assert np.isfinite(net.cv["deviance"]).all()
    assert net.alpha < net.cv.index[0] / 5


@pytest.mark.parametrize(("family", "left"), [("binomial", "I(y == 0)"), ("hurdle_poisson", "y")])
def test_a_single_event_or_zero_is_not_scored(family, left):
    data = draw("poisson", 100).assign(y=lambda d: (d["y"] + 1) * (d.index != 5))
    table = gk.compare(gk.glm(f"{left} ~ 1", data, family), folds=3)
    assert np.isfinite(table["log_score"].iloc[0])
    assert "leave out 1 row" in table.notes[0]


def test_a_column_of_long_identifiers_gives_the_folds_of_refits():
    data = draw("gaussian", 90).assign(id=2**62 + np.arange(90) % 3)

    def errors(penalty):
        fits = {
            k: gk.glm("y ~ x + z", data[data["id"] != k], penalty=penalty) for k in {*data["id"]}
        }
        return [((rows["y"] - fits[k].predict(rows)) ** 2).mean() for k, rows in data.groupby("id")]

    table = gk.compare(gk.glm("y ~ x + z", data), folds="id")
    close(table["cv_rmse"] ** 2, [np.mean(errors(None))])
    cv = gk.glm("y ~ x + z", data, penalty=gk.ElasticNet("cv", folds="id")).penalty.cv
    refitted = errors(gk.ElasticNet(cv.index[20]))
    close(cv.iloc[20, :2], [np.mean(refitted), stats.sem(refitted)], 1e-6)


def test_a_column_that_makes_no_folds_is_refused():
    data = draw("binomial", 50).assign(same=1, gap=[np.nan] + [1, 2] * 24 + [1])
    fit = gk.glm("y ~ x", data, "binomial")
    for name, mention in {"same": "2 to", "gap": "missing", "y": "class", "no": "'no'"}.items():
        with refused(mention):
            gk.compare(fit, folds=name)
        with refused(mention):
            gk.glm("y ~ x", data, "binomial", penalty=gk.ElasticNet("cv", folds=name))


def same_validation(family, data, elsewhere, asked):
    """The rows have gaps and frequencies, and their parts lack levels and classes."""
    tables, nets = [], []
    for rows in (data, elsewhere):
        fits = [model(family, rows, terms, frequency="w") for terms in ("x", "x + g")]
        tables.append(gk.compare(*fits, folds=asked, seed=2))
    assert (list(tables[0].index), tables[0].notes) == (list(tables[1].index), tables[1].notes)
    close(*(table.select_dtypes("number") for table in tables), 1e-5, 1e-8)
    if family in ("gaussian", "binomial"):
        for rows in (data, elsewhere):
            net = gk.ElasticNet("cv", folds=asked, seed=2)
            nets.append(model(family, rows, "x + g", frequency="w", penalty=net).penalty)
        close(nets[0].alpha, nets[1].alpha)
        close(nets[0].cv, nets[1].cv, 1e-6)


@pytest.mark.parametrize(
    ("family", "asked"),
    [("gaussian", 3), ("binomial", "half"), ("ordinal", 2), ("gamma", "half"), ("dirichlet", 2)],
)
@pytest.mark.slow
def test_a_scan_is_validated_as_memory_is(family, asked, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_BATCH", 70)
    data = hostile(family).assign(half=lambda d: np.where(d["day"] < 45, "early", "late"))
    same_validation(family, data, written(data, tmp_path), asked)


@pytest.mark.slow
def test_a_transformed_response_is_validated_in_a_scan(tmp_path):
    data = hostile("gamma")
    memory, scan = (
        gk.suggest("log(y) ~ x", rows, folds=2).select_dtypes("number")
        for rows in (data, written(data, tmp_path, (250,)))
    )
    close(memory, scan, 1e-4, 1e-7)


@pytest.mark.xdist_group("cluster")
def test_a_dask_frame_is_validated_as_memory_is(monkeypatch):
    monkeypatch.setattr(elastic_net, "STEPS", 5)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster, Client(cluster):
        for family, asked in (("gaussian", 2), ("poisson", "half")):
            data = hostile(family).assign(half=lambda d: d["day"] % 2)
            same_validation(family, data, dd.from_pandas(data, 3), asked)
