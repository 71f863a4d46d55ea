"""Time one tool in a process of its own, so that no thread pool or allocator is shared."""

from __future__ import annotations

import multiprocessing
import os
import resource
import select
import statistics
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from peers import Answer, Tool
from threadpoolctl import threadpool_limits
from workloads import Workload

BURST = 20  # small fits in a turn, since the first mostly times the refilling of the caches
BURST_SECONDS = 0.15  # after which a slow tool's turn ends with fewer
PATIENCE = 60  # seconds
MEMORY = 16 << 30  # bytes of address space for one tool


@dataclass
class Runner:
    pipe: Connection | RPipe
    process: multiprocessing.process.BaseProcess | subprocess.Popen
    seconds: list[float] = field(default_factory=list)
    cold: list[float] = field(default_factory=list)  # of the first small fit in each turn
    cores: float = 1  # CPU seconds for each second of its last turn
    answer: Answer | None = None
    failure: str = ""

    @classmethod
    def start(cls, build: Callable[[], Workload], tool: Tool, threads: int | None = None) -> Runner:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(build, tool, threads, theirs), daemon=True)
        process.start()
        theirs.close()
        return cls(ours, process)

    @classmethod
    def start_r(cls, work: Workload, package: str) -> Runner:
        """Start peers.R, and wait until it has read the rows."""
        factors = list(work.data.select_dtypes("category"))
        columns = work.data.assign(**{name: work.data[name].cat.codes for name in factors})
        with tempfile.NamedTemporaryFile() as file:
            columns.to_numpy(float).T.tofile(file.name)
            arguments = [package, work.formula, work.family, file.name]
            arguments += [",".join(columns), ",".join(factors)]
            process = subprocess.Popen(
                ["Rscript", Path(__file__).with_name("peers.R"), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                bufsize=1,
                preexec_fn=limit_memory,
            )
            runner = cls(RPipe(process), process)
            runner.ask("ready")
        return runner

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def ask(self, request: str, patience: float = PATIENCE) -> object:
        if self.failure:
            return self.failure
        try:
            self.pipe.send(request)
            reply = self.pipe.recv() if self.pipe.poll(patience) else f"over {patience:.0f} s"
        except (EOFError, ConnectionError):
            reply = "crashed"
        if isinstance(reply, str):
            self.failure = reply
            self.process.kill()
        return reply

    def time(self, request: str = "once", patience: float = PATIENCE) -> float:
        reply = self.ask(request, patience)
        if self.failure:
            return np.inf
        seconds, cpu_seconds, self.answer = reply
        self.cores = cpu_seconds / seconds
        time.sleep(min(seconds, 0.3))  # lets its idle threads stop spinning
        return seconds


@dataclass
class RPipe:
    """A connection to peers.R, which reads a number of fits and answers in one line."""

    process: subprocess.Popen

    def send(self, request: str) -> None:
        print({"ready": 0, "once": 1, "burst": BURST}[request], file=self.process.stdin)

    def poll(self, seconds: float) -> bool:
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def recv(self) -> object:
        status, _, rest = self.process.stdout.readline().strip().partition(" ")
        if not status:
            raise EOFError
        if status == "ready":
            return None
        if status == "fails:":
            return f"fails: {rest[:60]}"
        seconds, cpu_seconds, *numbers = map(float, rest.replace("NA", "nan").split())
        return seconds, cpu_seconds, tuple(np.reshape(numbers, (2, -1)))


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def serve(build: Callable[[], Workload], tool: Tool, threads: int | None, pipe: Connection) -> None:
    if threads:  # for the libraries that are loaded, and for those that the tool will load
        threadpool_limits(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)
    warnings.simplefilter("ignore")
    limit_memory()
    work = build()
    while True:
        if (request := pipe.recv()) in ("ready", "memory"):
            pipe.send(peak_memory(tool, work) if request == "memory" else None)
            continue
        count, most = 0, BURST if request == "burst" else 1
        start, cpu_start = time.perf_counter(), time.process_time()
        try:
            while not count or (count < most and time.perf_counter() < start + BURST_SECONDS):
                answer, count = tool(work), count + 1
        except MemoryError:
            pipe.send(f"needs over {MEMORY >> 30} GB")
        except Exception as error:
            pipe.send(f"fails: {str(error)[:60]}")
        else:
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
            pipe.send((seconds / count, cpu_seconds / count, answer))


def peak_memory(tool: Tool, work: Workload) -> tuple[float, float]:
    """In MB: what a fit adds, and the frame itself."""
    tracemalloc.start()
    tool(work)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, work.data.memory_usage().sum() / 1e6
