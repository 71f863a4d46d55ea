"""Time glmkit beside its peers, and check that their answers agree: speed.py [WORKLOAD ...]."""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
import warnings
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from multiprocessing.connection import Connection

import numpy as np
import polars as pl
from peers import PEERS, TAKE_A_FORMULA, Answer, glmkit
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
BURST = 20  # small fits in a turn, since the first mostly times the refilling of the caches
SLOW = 10  # seconds; a tool slower than this is not timed again after its warm-up
PATIENCE = 60  # seconds
MEMORY = 16 << 30  # bytes of address space for one tool
AGREEMENT = 0.01  # standard errors; lbfgs stops on the loss and gets no nearer


@dataclass
class Runner:
    """One tool in a process of its own, so that no thread pool or allocator is shared."""

    pipe: Connection
    process: multiprocessing.process.BaseProcess
    seconds: list[float] = field(default_factory=list)
    cold: list[float] = field(default_factory=list)  # of the first small fit in each turn
    answer: Answer | None = None
    failure: str = ""

    @classmethod
    def start(cls, workload: str, form: str, tool: str) -> Runner:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(workload, form, tool, theirs), daemon=True)
        process.start()
        theirs.close()
        return cls(ours, process)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def ask(self, request: str) -> object:
        self.pipe.send(request)
        try:
            reply = self.pipe.recv() if self.pipe.poll(PATIENCE) else f"over {PATIENCE} s"
        except EOFError:
            reply = "crashed"
        if isinstance(reply, str):
            self.failure = reply
            self.process.kill()
        return reply

    def time(self, request: str = "once") -> float:
        reply = self.ask(request)
        if self.failure:
            return np.inf
        seconds, self.answer = reply
        time.sleep(min(seconds, 0.3))  # lets its idle threads stop spinning
        return seconds


def serve(workload: str, form: str, tool: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    work = WORKLOADS[workload](np.random.default_rng(0))
    work, run = replace(work, data=FORMS[form](work.data)), PEERS[workload].get(tool, glmkit)
    while True:
        if (request := pipe.recv()) == "memory":
            pipe.send(peak_memory(work))
            continue
        start, count = time.perf_counter(), BURST if request == "burst" else 1
        try:
            for _ in range(count):
                answer = run(work)
        except MemoryError:
            pipe.send(f"needs over {MEMORY >> 30} GB")
        except Exception as error:
            pipe.send(f"fails: {str(error)[:60]}")
        else:
            pipe.send(((time.perf_counter() - start) / count, answer))


def peak_memory(work: Workload) -> tuple[float, float]:
    """In MB: what a fit adds, and the frame itself."""
    tracemalloc.start()
    glmkit(work)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, work.data.memory_usage().sum() / 1e6


def measure(workload: str, form: str, peers: list[str]) -> tuple[Runner, dict[str, Runner]]:
    runners, quick = {}, []
    for tool in ["glmkit", *peers]:
        runners[tool] = runner = Runner.start(workload, form, tool)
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
        claims[f"{form}: {lead:.1f}x over {peers[0]}, target {target}x"] = lead >= target
        claims["answers agree"] = agree and claims.pop("answers agree", True)
    for claim, holds in claims.items():
        print(f"{workload}, {claim}: {'ok' if holds else 'MISSED'}")
    return all(claims.values())


if __name__ == "__main__":
    packages = [
        "glmkit",
        "scikit-learn",
        "glum",
        "statsmodels",
        "rustystats",
        "pyfixest",
        "numpy",
        "numba",
    ]
    print(", ".join(f"{name} {version(name)}" for name in packages))
    results = [report(workload) for workload in sys.argv[1:] or TARGETS]
    sys.exit(0 if all(results) else 1)
