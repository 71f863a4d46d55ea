"""A real cluster of two processes gives the answers that memory gives."""

import json
import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import close, hostile, model, refused, same_checks, same_fit, written

import glmkit as gk
from glmkit.cli import main
from glmkit.execution import cluster as on_cluster

pytestmark = pytest.mark.xdist_group("cluster")

# Workers fork from a process that has done their imports, and spend little on watching themselves.
SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
}


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with dask.config.set(SETTINGS), LocalCluster(2, threads_per_worker=1, **options) as made:
        yield made


@pytest.fixture
def client(cluster):
    with Client(cluster) as made:
        made.wait_for_workers(2)
        yield made


def divided(data, ends=(150, 150, 180)):
    pieces = [data.iloc[rows] for rows in np.split(np.arange(len(data)), ends)]
    return dd.from_map(pd.DataFrame.copy, pieces, meta=data[:0])


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "ordinal", "beta+dispersion"])
def test_each_kind_of_family_equals_memory(family, client):
    data = hostile(family)
    fit, want = (model(family, d, offset="o", frequency="w") for d in (divided(data), data))
    same_fit(fit, want)
    close(fit.robust(cluster="firm").se, want.robust(cluster="firm").se, 1e-8)
    close(fit.fitted.compute(), want.fitted, 1e-8)
    kind = "pearson" if family.startswith("quasi") else "quantile"
    close(fit.residuals(kind).compute(), want.residuals(kind), 1e-6, 1e-8)


@pytest.mark.parametrize("formula", ["log(y) ~ bs(x, df=5) + g", "y ~ poly(x, 2) + C(w)"])
def test_inference_and_diagnostics_equal_memory(formula, client, many_rows, kernels, tmp_path):
    many_rows()
    kernels("never")  # or each worker would compile them
    data = hostile("gamma", 900).set_axis([f"row {k}" for k in range(900)])
    frame = dd.from_pandas(data, 9 if "log" in formula else 3, sort=False)
    fit, want = (gk.glm(formula, d, weights="w") for d in (frame, data))
    same_fit(fit, want)
    same_checks(fit.check("day", "firm"), want.check("day", "firm"))
    for ask in (gk.Fit.anova, gk.Fit.effects, lambda f: f.robust().se):
        close(ask(fit), ask(want), 1e-6)
    new = data.query("w > 0")
    for lazy, same in [
        (fit.residuals(), want.residuals()),
        (fit.influence(), want.influence()),
        (
            fit.predict(divided(new), interval="prediction"),
            want.predict(new, interval="prediction"),
        ),
    ]:
        found = lazy.compute()
        assert list(found.index) == list(same.index)
        close(found, same, 1e-7, equal_nan=True)
    fit.report(tmp_path / "page.html")
    fit.residuals(output=tmp_path / "out.parquet")
    close(pd.read_parquet(tmp_path / "out.parquet")["quantile"], want.residuals(), 1e-7)


def test_a_worker_killed_in_the_middle_of_a_fit_changes_nothing(client, monkeypatch):
    data, passes, reduce = hostile("poisson", 2000), [], on_cluster.Cluster.reduce
    frame, before = dd.from_pandas(data, 8), client.run(os.getpid)

    def sabotaged(self, task, items, combine):
        passes.append(len(items))
        if len(passes) == 14:  # the rows are encoded, and Newton's method has begun
            (holder, *_) = client.who_has([items[0][0]])[items[0][0].key]
            os.kill(before[holder], signal.SIGKILL)
        return reduce(self, task, items, combine)

    monkeypatch.setattr(on_cluster.Cluster, "reduce", sabotaged)
    fit = gk.glm("y ~ scale(x) + g", frame, "poisson")
    assert len(passes) > 15
    same_fit(fit, gk.glm("y ~ scale(x) + g", data, "poisson"))
    client.wait_for_workers(2)
    assert len(set(client.run(os.getpid).values()) - set(before.values())) == 1


def test_each_partition_is_read_once_and_only_sums_and_a_sample_come_back(
    client, tmp_path, monkeypatch
):
    data, sizes, reduce = hostile("poisson", 40_000), [], on_cluster.Cluster.reduce

    def read(k):
        with (tmp_path / "reads").open("a") as file:
            file.write(str(k))
        return data[k::4]

    def measured(self, task, items, combine):
        total = reduce(self, task, items, combine)
        sizes.extend(len(on_cluster.cloudpickle.dumps(x)) for x in (task, total))
        return total

    monkeypatch.setattr(on_cluster.Cluster, "reduce", measured)
    fit = gk.glm("y ~ x + z + g", dd.from_map(read, range(4), meta=data[:0]), "poisson")
    str(fit), fit.anova(), fit.robust()
    assert sorted((tmp_path / "reads").read_text()) == list("0123")
    *sums, sample = sorted(set(sizes))
    assert max(sums) < 40_000  # not even a byte for each row
    assert sample < 4 * 40_000  # on which the fit starts; the rows have 28 bytes each


def test_bad_partitions_are_named(client):
    data = hostile("poisson")
    with refused("-1", "labelled 400 in partition 3"):
        gk.glm("y ~ x", divided(data.assign(y=data["y"].mask(data.index == 400, -1))), "poisson")
    mixed = [data[:9], data[9:].assign(z="high")]
    with refused("'z' holds text in partition 1, but numbers in partition 0"):
        gk.glm(
            "y ~ z", dd.from_map(pd.DataFrame.copy, mixed, meta=data[:0], enforce_metadata=False)
        )
    unsteady = divided(data).map_partitions(lambda rows: rows.sample(frac=1, ignore_index=True))
    with refused("persist"):
        gk.glm("y ~ z", unsteady).robust(cluster="firm")


def test_a_frame_from_files_may_be_categorized_and_its_files_are_guarded(client, tmp_path):
    data = hostile("poisson")
    for k in range(3):
        data[k::3].to_parquet(tmp_path / f"{k}.parquet")
    fit = gk.glm("y ~ x + g", dd.read_parquet(tmp_path).categorize(["g"]), "poisson")
    close(fit.deviance, gk.glm("y ~ x + g", data, "poisson").deviance)
    with refused("would overwrite the data"):
        fit.predict(output=(path := tmp_path / "1.parquet"))
    path.write_bytes(path.read_bytes()[:500])
    with refused("Cannot read", "1.parquet"):
        gk.glm("y ~ x", dd.read_parquet(tmp_path))


@pytest.mark.parametrize("source", ["files", "divisions"])
def test_results_line_up_with_their_frame(source, tmp_path):
    """Each file's labels start at 0, and Dask merges files of which it needs few columns."""
    data = hostile("poisson").assign(**{f"other {k}": 0.5 for k in range(20)})
    data = data.dropna().reset_index(drop=True) if source == "files" else data
    for k, rows in enumerate(np.split(np.arange(len(data)), [47, 47, *range(94, 470, 47)])):
        data.iloc[rows].reset_index(drop=True).to_parquet(tmp_path / f"{k:02}.parquet")
    frame = dd.read_parquet(tmp_path) if source == "files" else dd.from_pandas(data, 25)
    fit, want = (gk.glm("y ~ x + g", d, "poisson") for d in (frame, data))
    residuals = want.residuals()
    close(fit.residuals().compute(), residuals, 1e-7)
    close(fit.residuals().head(3), residuals.head(3), 1e-7)
    close(fit.fitted.partitions[frame.npartitions - 1].compute()[-3:], want.fitted[-3:])
    close(fit.residuals().tail(3), residuals.tail(3), 1e-7)
    close(
        frame.assign(r=fit.residuals()).compute()["r"],
        residuals.reindex(data.index),
        1e-7,
        equal_nan=True,
    )
    close(frame.assign(p=fit.fitted)[["y", "p"]].compute()["p"].dropna(), want.fitted)
    close((frame["y"] - fit.fitted).compute().dropna(), want.residuals("response"), 1e-7)


def test_files_that_change_or_lack_a_column_are_named(tmp_path):
    data = hostile("poisson")
    written(data, tmp_path, (200,))
    (tmp_path / "log.txt").write_text("not data")
    data[:200].to_parquet(tmp_path / "part-0.parquet")
    fit = gk.glm("y ~ x", dd.read_parquet(tmp_path))
    (tmp_path / "log.txt").write_text("nor is this")
    close(fit.robust(cluster="day").se, gk.glm("y ~ x", data).robust(cluster="day").se)
    data[200:].drop(columns="x").to_parquet(tmp_path / "part-1.parquet")
    for ask in (fit.residuals, lambda: fit.robust(cluster="day")):
        with refused("part-1.parquet", "has changed"):
            ask()
    with refused("part-1.parquet", "'x'"):
        gk.glm("y ~ x", dd.read_parquet(tmp_path))


def test_the_files_of_every_part_of_a_frame_are_guarded(tmp_path):
    data, paths = hostile("poisson"), [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for k, path in enumerate(paths):
        data[k::2].to_parquet(path)
    fit = gk.glm("y ~ x", dd.concat([*map(dd.read_parquet, paths)]))
    for path in paths:
        with refused("would overwrite the data"):
            fit.predict(output=path)


def test_a_client_may_start_after_a_fit_or_give_up_its_rows(cluster):
    data = hostile("poisson")
    fit, want = gk.glm("y ~ x", divided(data)), gk.glm("y ~ x", data)
    with Client(cluster) as client:
        close(fit.robust(cluster="firm").se, want.robust(cluster="firm").se)
        close(fit.fitted.compute(), want.fitted)
        later = gk.glm("y ~ x", divided(data))
        client.restart()
        with refused("restarted", "Fit again"):
            later.robust()


def test_a_fit_outlives_its_client_but_its_rows_do_not(cluster):
    with Client(cluster):
        fit = gk.glm("y ~ x", divided(data := hostile("poisson")), "poisson")
    close(fit.predict(data), gk.glm("y ~ x", data, "poisson").predict(data), equal_nan=True)
    assert "Intercept" in str(fit)
    with refused("client is closed"):
        fit.check()


def test_with_no_cluster_the_partitions_go_to_disk():
    data = hostile("multinomial", 900)
    fit, want = (model("multinomial", d) for d in (divided(data), data))
    assert not fit._model_frame.parts.in_memory
    same_fit(fit, want)
    close(fit.residuals().compute(), want.residuals(), 1e-7)
    complete = data.dropna()
    classes = fit.predict(divided(complete), "class").compute()
    assert classes.equals(want.predict(complete, "class"))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_command_line_takes_a_scheduler(suffix, cluster, tmp_path, capsys, small_blocks):
    written(data := hostile("poisson"), tmp_path / "in", suffix=suffix)
    where = [str(tmp_path / "in"), "--scheduler", cluster.scheduler_address]
    saved, output = str(tmp_path / "m.json"), tmp_path / "out.csv"
    assert main(["fit", *where, "y ~ x + g", "--cluster=firm", "--json", "--save", saved]) == 0
    want = gk.glm("y ~ x + g", data).robust(cluster="firm")
    close([*json.loads(capsys.readouterr().out)["se"].values()], want.se)
    assert main(["predict", saved, *where, "-o", str(output)]) == 0
    close(pd.read_csv(output)["estimate"], want.predict(data), equal_nan=True)
