"""Time the ways in: first use, the command line, the estimators, one row, and saving."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from peers import TOLERANCE
from sklearn import linear_model
from structured_workloads import STRUCTURED
from timing import Result, Task, Timed, Timer, printed, process
from wide_data import Model, Shape, generator, model

import glmkit as gk
from glmkit.sklearn import GLMClassifier, GLMRegressor

WITH_GLUM = """
import sys, pandas, glum
data = pandas.read_csv(sys.argv[1])
x = data.drop(columns="y")
x = x.astype(dict.fromkeys(x.select_dtypes("str"), "category"))
fit = glum.GeneralizedLinearRegressor(family=sys.argv[2], alpha=0, drop_first=True).fit(x, data.y)
print(fit.coef_)
"""
_FIRST_FIT = """
import sys, time, pandas, glmkit
data, clock = pandas.read_parquet(sys.argv[1]), getattr(time, sys.argv[2])
times = [clock()]
glm = glmkit.glm
times.append(clock())
glm("y ~ .", data, "poisson").se
print(times[1] - times[0], clock() - times[1])
"""


def drawn(family: str, *shape: object) -> tuple[Shape, Model]:
    return Shape(*shape), model(family, Shape(*shape), generator(0, family))


def first_use(timer: Timer, folder: Path) -> Iterator[Result]:
    shape, work = drawn("poisson", 200_000, 10, (10,))
    work.data.to_parquet(path := folder / "first.parquet")
    words, caches = (
        ("-c", _FIRST_FIT, path, "process_time" if timer.cpu else "perf_counter"),
        count(),
    )
    runs = {
        "after installing": lambda: process(*words, NUMBA_CACHE_DIR=f"{folder}/{next(caches)}"),
        "in a later process": lambda: process(*words),
    }
    for name, task in runs.items():
        found = [[*map(float, task().run(None).split())] for _ in range(1 + timer.rounds)]
        loading, fitting = np.min(found, axis=0)
        yield Result(f"The first fit {name}", str(shape), Timed(fitting))
    yield Result("Loading SciPy, formulaic and glmkit, at the first use", "", Timed(loading))
    yield timer.compare("`import glmkit`, whole process", "", process("-c", "import glmkit"), {})
    yield timer.compare("`glmkit --help`", "", process("-m", "glmkit", "--help"), {})


def fit_command(timer: Timer, shape: Shape, work: Model, path: Path) -> Result:
    ours = process("-m", "glmkit", "fit", path, work.formula, "--family", work.family)
    peer = process("-c", WITH_GLUM, path, work.family)
    return timer.compare("`glmkit fit`, whole process", shape, ours, {"pandas and glum": peer})


def command(timer: Timer, folder: Path) -> Iterator[Result]:
    for rows in 500, 500_000:
        shape, work = drawn("poisson", rows, 6, (4, 10))
        work.data.round(6).to_csv(path := folder / "rows.csv", index=False)
        yield fit_command(timer, shape, work, path)


def estimator(timer: Timer, shape: Shape, work: Model) -> Result:
    """Fit and predict on an array, with each peer solved to the same tolerance as elsewhere."""
    x, y = np.ascontiguousarray(work.data[work.numeric]), work.data["y"].to_numpy()
    if work.family == "gaussian":
        ours, theirs = GLMRegressor(), {"cholesky": linear_model.Ridge(0, solver="cholesky")}
    else:
        classes = work.family in ("binomial", "multinomial")
        ours = GLMClassifier() if classes else GLMRegressor(family=work.family, link=work.link)
        kind = "Logistic" if classes else work.family.title()
        make = getattr(linear_model, kind + ("Regression" if classes else "Regressor"))
        options = {"C": np.inf} if classes else {"alpha": 0}
        theirs = {
            solver: make(solver=solver, tol=TOLERANCE, max_iter=10_000, **options)
            for solver in ("lbfgs", "newton-cholesky")
        }

    def task(model: object) -> Task:
        return Task(lambda _: model.fit(x, y).predict(x))

    peers = {f"scikit-learn {solver}": task(model) for solver, model in theirs.items()}
    return timer.compare(f"`{type(ours).__name__}`, {work.family}", shape, task(ours), peers)


def estimators(timer: Timer, folder: Path) -> Iterator[Result]:
    for rows in 500, 50_000, 1_000_000:
        yield estimator(timer, *drawn("binomial", rows, 30))


def one_row(timer: Timer, folder: Path, calls: int = 200) -> Iterator[Result]:
    work = drawn("binomial", 5_000, 10)[1]
    x = work.data[work.numeric]
    one, peer = x[:1], linear_model.LogisticRegression().fit(x, work.data["y"])

    def task(predict: object) -> Task:
        return Task(lambda _: [predict(one) for _ in range(calls)])

    ours, peers = task(work.fitted().predict), {"scikit-learn": task(peer.predict_proba)}
    found = timer.compare("`predict` for one row of a frame", "1 x 10", ours, peers)
    for timed in found.ours, *found.peers.values():
        timed.seconds /= calls
    yield found


def saving(timer: Timer, folder: Path) -> Iterator[Result]:
    crossed, path = STRUCTURED["crossed"](np.random.default_rng(0)), folder / "model.json"
    shape, wide = drawn("poisson", 1_000_000, 5, (20, 30_000))
    fits = {
        str(shape): wide.fitted(),
        "`crossed`": gk.glm(crossed.formula, crossed.data, crossed.family),
    }
    for name, fit in fits.items():
        found = timer.compare("`save`", name, Task(lambda _, fit=fit: fit.save(path)), {})
        found.shape += f"; {path.stat().st_size / 1e6:.0f} MB"
        yield found
        yield timer.compare("`load`", "the same", Task(lambda _: gk.load(path)), {})


PARTS = {part.__name__: part for part in (first_use, command, estimators, one_row, saving)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}")
    timer, asked = Timer.asked(parser)
    if unknown := set(asked.parts) - set(PARTS):
        sys.exit(f"There is no part {min(unknown)}.")
    with tempfile.TemporaryDirectory() as name:
        printed(x for part in asked.parts or PARTS for x in PARTS[part](timer, Path(name)))
