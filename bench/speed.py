"""Time glmkit beside its peers, and check that their answers agree: speed.py [WORKLOAD ...]."""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
import warnings
from dataclasses import dataclass, field
from importlib.metadata import version
from multiprocessing.connection import Connection

import numpy as np
from peers import TOOLS, Answer
from workloads import WORKLOADS

# Workload: how many times faster than the fastest peer glmkit must be, and the rounds to time.
TARGETS = {"dense": (3, 5), "tall": (2, 5), "insurance": (4, 5), "small": (1, 50)}
SLOW = 10  # seconds; a tool slower than this is not timed again after its warm-up
PATIENCE = 180  # seconds
MEMORY = 16 << 30  # bytes of address space for one tool
AGREEMENT = 0.01  # standard errors; lbfgs stops on the loss and gets no nearer


@dataclass
class Runner:
    """One tool in a process of its own, so that no thread pool or allocator is shared."""

    pipe: Connection
    process: multiprocessing.process.BaseProcess
    seconds: list[float] = field(default_factory=list)
    answer: Answer | None = None
    failure: str = ""

    @classmethod
    def start(cls, workload: str, tool: str) -> Runner:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(workload, tool, theirs), daemon=True)
        process.start()
        theirs.close()
        return cls(ours, process)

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

    def time(self) -> float:
        reply = self.ask("time")
        if self.failure:
            return np.inf
        seconds, self.answer = reply
        time.sleep(min(seconds, 0.3))  # lets its idle threads stop spinning
        return seconds


def serve(workload: str, tool: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    work = WORKLOADS[workload](np.random.default_rng(0))
    while True:
        tracing = pipe.recv() == "memory"
        if tracing:
            tracemalloc.start()
        start = time.perf_counter()
        try:
            answer = TOOLS[tool](work)
        except MemoryError:
            pipe.send(f"needs over {MEMORY >> 30} GB")
            return
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        pipe.send((peak, work.data.memory_usage().sum()) if tracing else (seconds, answer))


def measure(workload: str, rounds: int) -> tuple[dict[str, Runner], tuple[int, int]]:
    runners, quick = {}, []
    for tool in TOOLS:
        runners[tool] = runner = Runner.start(workload, tool)
        if (seconds := runner.time()) < SLOW or tool == "glmkit":
            quick.append(runner)
        else:
            runner.seconds.append(seconds)
            runner.process.kill()
    for _ in range(rounds):  # in turn, so that a busy spell falls on every tool alike
        for runner in quick:
            runner.seconds.append(runner.time())
    memory = runners["glmkit"].ask("memory")
    for runner in quick:
        runner.process.kill()
    return runners, memory


def report(workload: str) -> bool:
    target, rounds = TARGETS[workload]
    runners, (peak, frame) = measure(workload, rounds)
    ours = runners.pop("glmkit")
    (coef, se), base = ours.answer, statistics.median(ours.seconds)
    print(f"\n{workload}\n  {'glmkit':30}{base:9.4f} s")
    ratios, agree = {}, True
    for tool, runner in runners.items():
        if runner.failure:
            print(f"  {tool:30}{runner.failure}")
            continue
        their_coef, their_se = runner.answer
        gap = np.abs((their_coef - coef) / se).max()
        se_gap = 0.0 if their_se is None else np.abs(their_se / se - 1).max()
        agree &= bool(gap < AGREEMENT and se_gap < 1e-5)
        seconds = statistics.median(runner.seconds)
        ratios[tool] = seconds / base
        errors = "no standard errors" if their_se is None else f"standard errors by {se_gap:.0e}"
        print(
            f"  {tool:30}{seconds:9.4f} s {ratios[tool]:6.1f}x  differs by {gap:.0e} se; {errors}"
        )
    large = workload != "small"
    ratio = min(ratios.values()) if large else ratios["statsmodels"]
    checks = {f"{ratio:.1f}x, target {target}x": ratio >= target, "answers agree": agree}
    if large:
        checks[f"extra memory {peak / 1e6:.0f} MB, frame {frame / 1e6:.0f} MB"] = peak < frame
    print("  " + "; ".join(f"{text}: {'ok' if ok else 'MISSED'}" for text, ok in checks.items()))
    return all(checks.values())


if __name__ == "__main__":
    packages = ("glmkit", "scikit-learn", "glum", "statsmodels", "numpy", "numba")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    results = [report(workload) for workload in sys.argv[1:] or TARGETS]
    sys.exit(0 if all(results) else 1)
