"""Time glmkit beside its peers, and check that their answers agree."""

from __future__ import annotations

import argparse
import statistics
import sys
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import numpy as np
import polars as pl
import structured
from peers import PEERS, TAKE_A_FORMULA, glmkit
from runner import Runner
from workloads import WORKLOADS, Workload

# How many times faster than the fastest peer glmkit must be.
TARGETS = {
    "dense": 5,
    "tall": 3,
    "insurance": 8,
    "overdispersed": 5,
    "softmax": 5,
    "many_levels": 3,
    "small": 3,
}
FORMS = {
    "as given": lambda data: data,
    "text": lambda data: data.astype(dict.fromkeys(data.select_dtypes("category"), "str")),
    "polars": pl.from_pandas,
    "sorted": lambda data: data.sort_values("y", ignore_index=True),
}
SLOW = 10  # seconds; a tool slower than this is not timed again after its warm-up
AGREEMENT = 0.01  # standard errors; lbfgs stops on the loss and gets no nearer


def build(workload: str, form: str) -> Workload:
    work = WORKLOADS[workload](np.random.default_rng(0))
    return replace(work, data=FORMS[form](work.data))


def measure(workload: str, form: str, peers: list[str]) -> tuple[Runner, dict[str, Runner]]:
    # A small fit gains nothing from threads, and on a busy core they spin for the time of 100 fits.
    runners, quick, threads = {}, [], 1 if workload == "small" else None
    for tool in ["glmkit", *peers]:
        runners[tool] = runner = Runner.start(
            partial(build, workload, form), PEERS[workload].get(tool, glmkit), threads
        )
        if (seconds := runner.time()) < SLOW or tool == "glmkit":
            quick.append(runner)
        else:
            runner.seconds.append(seconds)
            runner.process.kill()
    for _ in range(25 if workload == "small" else 5):
        for runner in quick:  # in turn, so that a busy spell falls on every tool alike
            runner.seconds.append(runner.time())
            if workload == "small":
                runner.cold.append(runner.seconds.pop())
                runner.seconds.append(runner.time("burst"))
    for runner in quick[1:]:
        runner.process.kill()
    return runners.pop("glmkit"), runners


def compared(ours: Runner, peers: dict[str, Runner]) -> tuple[dict[str, float], bool]:
    (coef, se), ratios, agree = ours.answer, {}, True
    print(f"  {'glmkit':30}{ours.median:9.4f} s")
    for tool, runner in peers.items():
        if runner.failure:
            print(f"  {tool:30}{runner.failure}")
            continue
        theirs, their_se = runner.answer
        gap = np.nanmax(np.abs((theirs - coef[: len(theirs)]) / se[: len(theirs)]))
        se_gap = 0.0 if their_se is None else np.abs(their_se / se - 1).max()
        agree &= bool(gap < AGREEMENT and se_gap < 1e-5)
        ratios[tool] = runner.median / ours.median
        errors = "" if their_se is None else f", standard errors by {se_gap:.0e}"
        timing = f"  {tool:30}{runner.median:9.4f} s {ratios[tool]:6.1f}x"
        print(f"{timing}  differs by {gap:.0e} se{errors}")
    return ratios, agree


def report(workload: str) -> bool:
    """The other forms of the data are timed against the two peers that were fastest as given."""
    peers, claims = list(PEERS[workload]), {}
    for form in FORMS:
        if form == "text" and workload in ("dense", "tall", "overdispersed"):  # they have no factor
            continue
        print(f"\n{workload}, {form}")
        ours, runners = measure(workload, form, peers)
        ratios, agree = compared(ours, runners)
        rivals = [tool for tool in ratios if workload != "small" or tool in TAKE_A_FORMULA]
        peers, target = sorted(rivals, key=ratios.get)[:2], 1
        if form == "as given":
            target, (peak, frame) = TARGETS[workload], ours.ask("memory")
            print(f"  extra memory {peak:.1f} MB, frame {frame:.1f} MB")
        ours.process.kill()
        lead = ratios[peers[0]]
        if ours.cold:
            cold = statistics.median(runners[peers[0]].cold) / statistics.median(ours.cold)
            print(f"  the first fit of a turn leads {peers[0]} by {cold:.1f}x")
            claims[f"{form}, alternating: {cold:.1f}x, target {target}x"] = cold >= target
        claims[f"{form}: {lead:.1f}x over {peers[0]}, target {target}x"] = lead >= target
        claims["answers agree"] = agree and claims.pop("answers agree", True)
    for claim, holds in claims.items():
        print(f"{workload}, {claim}: {'ok' if holds else 'MISSED'}")
    return all(claims.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*TARGETS, *structured.TARGETS]
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(names)}; or structured")
    options = parser.add_argument_group("for the structured workloads")
    options.add_argument("--size", type=float, default=1, help="the share of the rows to use")
    options.add_argument("--patience", type=float, help="the seconds that a peer's fit may take")
    asked = parser.parse_args()
    groups = {"structured": structured.TARGETS}
    chosen = [name for word in asked.workloads or names for name in groups.get(word, [word])]
    if unknown := [name for name in chosen if name not in names]:
        parser.error(f"there is no workload {unknown[0]}")
    packages = [
        "glmkit",
        "scikit-learn",
        "glum",
        "statsmodels",
        "rustystats",
        "pyfixest",
        "fereg",
        "glmm",
        "gpboost",
        "numpy",
        "numba",
    ]
    print(", ".join(f"{name} {version(name)}" for name in packages))
    results = [
        report(name) if name in TARGETS else structured.report(name, asked.size, asked.patience)
        for name in chosen
    ]
    sys.exit(0 if all(results) else 1)
