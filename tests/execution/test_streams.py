"""Streamed files give the answers that memory gives."""

import gc
import pickle
import tempfile

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from support import (
    KINDS,
    close,
    draw,
    every_family,
    every_kind,
    hostile,
    model,
    quietly,
    refused,
    same_checks,
    same_fit,
    written,
)

import glmkit as gk
from glmkit.diagnostics import plot_data
from glmkit.execution.base import Partitioned
from glmkit.execution.disk import Disk
from glmkit.execution.values import Values
from glmkit.solver.separation import gather

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def longer_blocks(small_blocks, monkeypatch):
    """Give the tests of more rows about as many blocks as the others have."""
    monkeypatch.setattr("glmkit.tables.parquet_blocks.BLOCK_ROWS", 530)


def both(data, folder, formula, *args, **options):
    return [quietly(formula, own, *args, **options) for own in (written(data, folder), data)]


@every_family
@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_every_family_equals_memory_when_its_tasks_are_pickled(family, tmp_path, monkeypatch):
    """That is all that a cluster asks of a family, and its round trips take far longer."""

    def pickled(method):
        return lambda disk, task, items: method(disk, pickle.loads(cloudpickle.dumps(task)), items)

    for name in ("each", "keep"):
        monkeypatch.setattr(Disk, name, pickled(getattr(Disk, name)))
    data = hostile(family)
    fit, want = (
        model(family, d, offset="o", frequency="w") for d in (written(data, tmp_path), data)
    )
    same_fit(fit, want)
    assert str(fit) == str(want)
    close(fit.robust(cluster="firm").se, want.robust(cluster="firm").se, 1e-8)
    kind = "pearson" if family.startswith("quasi") else "quantile"
    fit.residuals(kind, output=tmp_path / "residuals.pq")
    found = pd.read_parquet(tmp_path / "residuals.pq").set_index("row")
    close(np.squeeze(found), want.residuals(kind), 1e-6, 1e-8)
    if family in KINDS:
        close(fit.robust().se, want.robust().se, 1e-8)
        same_checks(fit.check("day", "firm"), want.check("day", "firm"))
    fit.predict(output=tmp_path / "out.pq")
    found = pd.read_parquet(tmp_path / "out.pq").set_index("row")
    assert list(found.index) == list(want.fitted.index)
    close(np.squeeze(found), want.fitted, 1e-8)


@every_kind
def test_checks_of_many_rows_equal_memory(family, tmp_path, many_rows, longer_blocks):
    many_rows()
    data = hostile(family, 1500)
    fit, want = (model(family, d, offset="o") for d in (written(data, tmp_path), data))
    same_checks(fit.check("day", "firm"), want.check("day", "firm"))


@pytest.mark.parametrize("family", ["gamma", "poisson", "ordinal", "beta+dispersion"])
@pytest.mark.slow
def test_inference_equals_memory(family, tmp_path, fast_path, longer_blocks):
    fast_path()
    data = hostile(family, 1600)
    scan = written(data, tmp_path)
    fit, want = (model(family, d, "x * g + z", weights="w") for d in (scan, data))
    same_fit(fit, want)
    for ask in (
        lambda f: f.anova(),
        lambda f: f.confint(names="z"),
        lambda f: f.effects(),
        lambda f: f.means("g"),
        lambda f: f.robust(cluster=["firm", "day"]).se,
        lambda f: f.robust(time="day", lags=20).se,
    ):
        close(ask(fit), ask(want), 1e-6, 1e-9)
    small, smaller = (model(family, d, "x + g", weights="w") for d in (scan, data))
    close(gk.anova(small, fit), gk.anova(smaller, want), 1e-6)
    with refused("same table, scan or Dask frame"):
        gk.anova(smaller, fit)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(x) + poly(z, 3) + C(w)",
        "y ~ bs(x, df=6) + ns(z, df=3):g",
        "y ~ cr(z, df=4, constraints='center') + poly(scale(log(z + x)), 2)",
        "y ~ bs(round(3 * z), df=7, lower_bound=7, extrapolation='clip') + I(g == 'd') + C(z > 3)",
        "log(y) ~ x + g",
        "boxcox(y) ~ x + g",
        "scale(y) ~ 0 + g + x + I(2 * x)",
    ],
)
def test_what_a_formula_learns_is_from_all_the_rows(formula, tmp_path):
    data = hostile("gamma").sort_values("z", ignore_index=True)
    fit, want = both(data, tmp_path, formula, frequency="w", weights="1 + abs(scale(o))")
    same_fit(fit, want)
    new = data[::7].dropna().query("w > 0")
    close(fit.predict(new, interval="prediction"), want.predict(new, interval="prediction"), 1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_quantiles_are_exact(seed):
    rng = np.random.default_rng(seed)
    x = np.concatenate([rng.standard_cauchy(900), rng.poisson(1, 900), 1 + rng.random(900) / 1e13])
    x, count = np.append(x, [-0.0, -1e308, 1e-310]), rng.integers(1, 4, len(x) + 3)
    items = [((x[k::5], 1.0 * count[k::5]),) for k in range(5)]
    shares = np.linspace(0, 1, 41)
    close(
        Values(Partitioned(Disk(), items)).quantiles(shares),
        np.quantile(x.repeat(count), shares),
        1e-14,
    )


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial", "zero_inflated_poisson"])
def test_separation_equals_memory(family, tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "_FEW_ROWS", 10)
    data = hostile("poisson" if family.startswith("zero") else family)
    data.loc[data["g"] == "b", "y"] = 0
    options = {"zeros": "~ z"} if family.startswith("zero") else {}
    fit, want = both(data, tmp_path, "y ~ x * g", family, **options)
    assert fit.separated
    same_fit(fit, want, 1e-7)
    assert str(fit) == str(want)
    close(fit.robust(cluster="firm").se, want.robust(cluster="firm").se, 1e-6, equal_nan=True)
    close(fit.predict(data), want.predict(data), 1e-7, 1e-12, equal_nan=True)


def test_separation_in_too_many_rows_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "MOST_VALUES", 100)
    data = draw("binomial").assign(y=lambda d: d["x"] > 0)
    with refused("separated", "firth"):
        gk.glm("y ~ x + z", written(data, tmp_path), "binomial")


@pytest.mark.parametrize("penalty", ["firth", gk.ElasticNet(0.01, 0.5)])
def test_penalties_equal_memory(penalty, tmp_path):
    same_fit(*both(hostile("binomial"), tmp_path, "y ~ x + g", "binomial", penalty=penalty), 1e-7)


def test_rates_and_trials_are_judged_on_all_the_rows(tmp_path):
    data = draw("poisson").sort_values("w", ignore_index=True)
    fit, want = both(data, tmp_path, "I(y / w) ~ x", "poisson", weights="w")
    same_fit(fit, want)
    same_checks(fit.check(), want.check())
    same_fit(*both(data, tmp_path, "cbind(y, w) ~ x", "binomial"))


def test_rows_are_written_as_memory_gives_them(tmp_path):
    data, path = hostile("poisson"), tmp_path / "out.csv"
    fit, want = both(data, tmp_path / "in", "y ~ x + g", "poisson")
    for ask in (
        lambda f, **k: f.residuals(seed=3, **k),
        lambda f, **k: f.residuals("studentized", **k),
        lambda f, **k: f.influence(**k),
        lambda f, **k: f.dfbetas(**k),
        lambda f, **k: f.predict(
            data if not k else gk.scan(tmp_path / "in"), interval="confidence", **k
        ),
    ):
        assert ask(fit, output=path) is None
        close(
            np.squeeze(pd.read_csv(path, index_col="row")), ask(want), 1e-7, 1e-12, equal_nan=True
        )
    fit.residuals("simulated", output=path)
    assert np.corrcoef(pd.read_csv(path)["simulated"], want.residuals())[0, 1] > 0.95


@pytest.mark.slow
def test_models_are_compared_and_suggested_as_in_memory(tmp_path):
    data = hostile("gamma")
    found, want = (gk.suggest("y ~ x + g", d) for d in (written(data, tmp_path), data))
    assert str(found) == str(want)


def test_what_needs_memory_is_refused(tmp_path):
    scan = written(hostile("poisson"), tmp_path)
    fit = gk.glm("y ~ x", scan, "poisson")
    for asks, advice in {
        (fit.predict, fit.residuals, fit.influence, lambda: fit.predict(scan)): "output=",
        (lambda: pickle.dumps(fit),): "fit.save",
        (lambda: fit.predict(output=tmp_path / "part-0.parquet"),): "overwrite the data",
    }.items():
        for ask in asks:
            with refused(advice):
                ask()


@pytest.mark.parametrize("family", ["poisson", "multinomial", "quasipoisson"])
def test_plots_hold_a_sample_and_the_extremes(family, tmp_path, many_rows, longer_blocks):
    many_rows()
    data = hostile(family, 3000)
    data.loc[2222, ["y", "z"]] = (data["y"].max() if family == "multinomial" else 40), 30
    fit, want = (model(family, d) for d in (written(data, tmp_path), data))
    found, again, every = (
        plot_data.panels(f._estimate, f._model_frame, None, np.random.default_rng(0))
        for f in (fit, fit, want)
    )
    for ours, same, theirs in zip(found, again, every, strict=True):
        assert "in 2,970 rows" in ours.caption and not theirs.caption
        if isinstance(ours, plot_data.Leverage):
            assert ours.labels[ours.leverage.argmax()] == 2222
            close(ours.cooks_distance.max(), theirs.cooks_distance.max(), 1e-7)
        if isinstance(ours, plot_data.Scatter):
            assert len(ours.y) < len(theirs.y) / 4 and np.array_equal(ours.y, same.y)
            close(ours.y.max(), theirs.y.max(), 0.3)
        if isinstance(ours, plot_data.QQ):
            assert (np.diff(ours.expected) > 0).all()
            close(ours.expected[[0, -1]], theirs.expected[[0, -1]])
    fit.report(tmp_path / "page.html")
    assert "<img" in (tmp_path / "page.html").read_text()


def test_a_streamed_fit_leaves_no_file_and_lets_go_of_its_own(tmp_path, monkeypatch):
    scan = written(hostile("poisson"), tmp_path / "in")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    fit = gk.glm("y ~ x + g", scan, "poisson")
    assert not list(scratch.iterdir())
    file = fit._model_frame.parts.items[0][0].spool.file
    del fit
    gc.collect()
    assert file.closed
