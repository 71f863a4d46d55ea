"""Time the largest fits: scale.py [PART ...].

The parts are stream, crossed and incomplete, which are the default; cluster, traffic and million.
"""

from __future__ import annotations

import multiprocessing
import pickle
import re
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from structured_workloads import STRUCTURED
from timing import figure, row
from workloads import WORKLOADS, Workload

import glmkit as gk

MILLION = 1_000_000
PARTITIONS = 8
AGREEMENT = 1e-4
MOST_PASSES = 12  # for `dense`
EXPONENTS = {"newton": (1, 9), "lbfgs": (-3, 9), "gradient_descent": (4, 13, 4), "admm": (4, 13, 4)}


def fit(work: Workload, data: object) -> gk.Fit:
    found = gk.glm(work.formula, data, work.family, work.link, offset=work.offset)
    assert np.isfinite(found.se).all()
    return found


def timed(run, rounds: int) -> tuple[float, object]:
    """The median after a warm-up, and the last result."""
    seconds = []
    for _ in range(1 + rounds):
        start, result = time.perf_counter(), None
        result = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), result


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write(rows: int, path: Path) -> None:
    data = WORKLOADS["insurance"](np.random.default_rng(0), rows).data
    parquet.write_table(pa.Table.from_pandas(data), path)


def peak_megabytes() -> float:
    """Of this process alone; getrusage would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure(path: Path, streamed: bool) -> tuple:
    work = WORKLOADS["insurance"](np.random.default_rng(0), 10)
    seconds, found = timed(lambda: fit(work, (gk.scan if streamed else pd.read_parquet)(path)), 3)
    peak, start = peak_megabytes(), time.perf_counter()
    found.check()
    return seconds, peak, found.coef.to_numpy(), time.perf_counter() - start, peak_megabytes()


def judged(claims: dict[str, bool]) -> bool:
    for text, holds in claims.items():
        print(f"  {text}: {'ok' if holds else 'MISSED'}")
    return all(claims.values())


def stream() -> bool:
    print("\n| `insurance`, from one Parquet file | Fit, s | Peak, MB | `check()`, s | Peak, MB |")
    print("|---|--:|--:|--:|--:|")
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for millions, ways in {2: (False, True), 20: (True,)}.items():
            in_new_process(write, millions * MILLION, path := Path(folder, f"{millions}.parquet"))
            for streamed in ways:
                found[millions, streamed] = own = in_new_process(measure, path, streamed)
                way = "streamed" if streamed else "read into memory"
                cells = figure(own[0]), f"{own[1]:.0f}", figure(own[3]), f"{own[4]:.0f}"
                print(row(f"{millions} million rows, {way}", *cells))
    held, small, large = found.values()
    growth, slowing, cost = large[1] / small[1], large[0] / small[0], small[0] / held[0]
    gap = np.abs(small[2] - held[2]).max()
    return judged(
        {
            "peak memory under 1 GB": max(small[1], large[1]) < 1000,
            f"memory grows {growth:.2f}x, target 1.3x": growth <= 1.3,
            f"time grows {slowing:.1f}x, target 12x": slowing <= 12,
            f"streaming takes {cost:.1f}x the time of memory, target 3x": cost <= 3,
            f"coefficients differ by {gap:.0e}": gap < 1e-8,
        }
    )


def local_cluster():
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return Client(n_workers=2, threads_per_worker=1, **options)


def persisted(data: pd.DataFrame):
    import dask.dataframe as dd
    from distributed import wait

    wait(frame := dd.from_pandas(data, PARTITIONS).persist())
    return frame


def cluster() -> bool:
    """Time 8 million rows beside the fastest solver of dask-glm."""
    return _against(repeated, ["newton"], 3)


def million() -> bool:
    """Time all its solvers on a million rows, where scheduling outweighs the arithmetic."""
    return _against(persisted, EXPONENTS, 1)


def _against(distributed, names, target: float) -> bool:
    """Each solver of dask-glm gets the loosest tolerance at which it reaches the answer."""
    from dask_glm import algorithms, families
    from distributed import wait

    work, reached = WORKLOADS["dense"](np.random.default_rng(0)), {}
    with local_cluster():
        frame = distributed(work.data)
        print(
            f"\n| `dense`, {len(frame):,} rows | Seconds | Differs by | Lead |\n|---|--:|--:|--:|"
        )
        ours, found = timed(lambda: fit(work, frame), 5)
        print(row("glmkit", figure(ours), "", ""))

        def matrices():
            x = frame.assign(one=1.0)[["one", *work.numeric]].to_dask_array(lengths=True).persist()
            wait([x, y := frame["y"].to_dask_array(lengths=True).persist()])
            return x, y

        building, (x, y) = timed(matrices, 3)
        solvers = {
            "newton": lambda tol: algorithms.newton(x, y, 50, tol, families.Logistic),
            "lbfgs": lambda tol: algorithms.lbfgs(x, y, None, 0, 500, tol, families.Logistic),
            "gradient_descent": lambda tol: algorithms.gradient_descent(
                x, y, 100, tol, families.Logistic
            ),
            "admm": lambda tol: algorithms.admm(x, y, "l2", 0, abstol=tol, reltol=tol),
        }
        for name in names:
            solve = solvers[name]
            for tol in 10.0 ** -np.arange(*EXPONENTS[name]):
                start = time.perf_counter()
                gap = np.abs(np.asarray(solve(tol)) - found.coef.to_numpy()).max()
                if gap <= AGREEMENT or time.perf_counter() - start > 20:
                    break
            seconds = time.perf_counter() - start
            if gap <= AGREEMENT:
                rounds = 3 if seconds < 20 else 1
                seconds = timed(partial(solve, tol), rounds)[0]
                reached[name] = building + seconds
            seconds += building
            print(row(f"dask-glm, {name}", figure(seconds), f"{gap:.0e}", f"{seconds / ours:.1f}x"))
    lead = min(reached.values(), default=np.inf) / ours
    return judged(
        {f"{lead:.1f}x the fastest that reaches {AGREEMENT:g}, target {target}x": lead >= target}
    )


def traffic() -> bool:
    """Passes, and the bytes that one partition's tasks take and give, as Dask would send them."""
    import cloudpickle

    from glmkit.execution.base import Partitioned
    from glmkit.execution.cluster import Cluster

    print("\n| Workload | Passes | Sent out, MB | Back, MB | Encoded rows kept, MB | Seconds |")
    print("|---|--:|--:|--:|--:|--:|")
    reduce, keep, counts = Cluster.reduce, Cluster.keep, {}

    def reducing(self, task, items, combine):
        start, total = time.perf_counter(), reduce(self, task, items, combine)
        seconds = time.perf_counter() - start
        passes.append((len(cloudpickle.dumps(task)), len(pickle.dumps(total)), seconds))
        return total

    def keeping(self, task, items):
        passes.append((len(cloudpickle.dumps(task)), 0, np.inf))
        return keep(self, task, items)

    with local_cluster() as client:
        for name in ("dense", "insurance", "tall", "softmax"):
            work = WORKLOADS[name](np.random.default_rng(0), MILLION)
            frame = repeated(work.data)
            fit(work, frame)
            Cluster.reduce, Cluster.keep, passes = reducing, keeping, []
            start, found = time.perf_counter(), fit(work, frame)
            seconds = time.perf_counter() - start
            Cluster.reduce, Cluster.keep = reduce, keep
            sent, received, _ = np.sum(passes, axis=0) / 1e6
            counts[name] = len(passes)
            parts = found._model_frame.encoded
            kept = sum(client.nbytes([parts.items[0][0].key], summary=False).values()) / 1e6
            idle = timed(partial(Partitioned(parts.backend, parts.items).collect, bool), 9)[0]
            print(row(f"`{name}`", len(passes), *map(figure, (sent, received, kept, seconds))))
            del found, parts, frame
    print(f"  an empty pass takes {idle * 1e3:.0f} ms")
    return judged({f"`dense` takes at most {MOST_PASSES} passes": counts["dense"] <= MOST_PASSES})


def repeated(data: pd.DataFrame):
    import dask.dataframe as dd
    from distributed import wait

    def copy(k: int) -> pd.DataFrame:
        return data.sample(frac=1, replace=True, random_state=k, ignore_index=True)

    wait(frame := dd.from_map(copy, range(PARTITIONS), meta=data[:0]).persist())
    return frame


def measure_crossed(rows: int) -> tuple[float, float, bool]:
    """Return the seconds and peak MB of one fit, and whether its summary names an approximation."""
    warm_up = STRUCTURED["crossed"](np.random.default_rng(0), 20_000)
    fit(warm_up, warm_up.data)  # loads the compiled code
    work = STRUCTURED["crossed"](np.random.default_rng(0), rows)
    start, found = time.perf_counter(), fit(work, work.data)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    named = "incomplete Cholesky" in " ".join(str(found.summary()).split())
    return seconds, peak, named == found._estimate.random.approximate


def crossed(rows: int = 2 * MILLION) -> bool:
    print(f"\ncrossed, {rows:,} rows with {rows // 20:,} by {rows // 200:,} levels")
    seconds, peak, named = in_new_process(measure_crossed, rows)
    return judged(
        {
            f"{seconds:.1f} s, limit 30 s": seconds <= 30,
            f"peak memory {peak:.0f} MB with the data, limit 2 GB": peak <= 2000,
            "the summary names any approximation": named,
        }
    )


def incomplete(sizes: tuple[int, ...] = (200_000, 600_000)) -> bool:
    """Measure the error of the incomplete Cholesky factor, where the exact one can be had too."""
    print("\ncrossed, the largest differences between the incomplete and the exact factor's fits")
    for rows in sizes:
        work = STRUCTURED["crossed"](np.random.default_rng(0), rows)
        exact = fit(work, work.data)
        with patch("glmkit.linalg.sparse_cholesky.DENSE_LIMIT", 0):
            rough = fit(work, work.data)
        assert rough._estimate.random.approximate and not exact._estimate.random.approximate
        ours, truth = rough.random, exact.random
        modes = pd.concat(ours.effects) - pd.concat(truth.effects)
        gaps = {
            "coefficients, in standard errors": (rough.coef - exact.coef) / exact.se,
            "their standard errors, relative": rough.se / exact.se - 1,
            "standard deviations, relative": pd.concat(ours.sd) / pd.concat(truth.sd) - 1,
            "effects, in standard errors": modes / pd.concat(truth.se),
            "their own standard errors, relative": pd.concat(ours.se) / pd.concat(truth.se) - 1,
            "log-likelihood": rough.loglik - exact.loglik,
        }
        print(f"  {rows:,} rows with {rows // 20:,} by {rows // 200:,} levels")
        for name, gap in gaps.items():
            print(f"    {name:40}{np.abs(np.asarray(gap)).max():8.1e}")
    return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        part.__name__: part for part in (stream, crossed, incomplete, cluster, traffic, million)
    }
    results = [parts[name]() for name in sys.argv[1:] or ("stream", "crossed", "incomplete")]
    sys.exit(0 if all(results) else 1)
