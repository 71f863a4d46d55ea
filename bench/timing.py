"""Time glmkit and its peers in turn in one process, and print the results as rows of a table."""

from __future__ import annotations

import argparse
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

_HOPELESS = 3  # times the fastest peer's seconds, after which another is stopped
_LEAST_PATIENCE = 0.5  # seconds, which allow for a first call's imports
_SHARING = 4  # seconds for each of CPU time. A timer of that would make its clock coarse
_BRIEF = 0.05  # seconds, under which the rounds are tripled


class Task(NamedTuple):
    """A call to time. It is given the result of `prepare`, which is not timed."""

    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None


@dataclass
class Timed:
    seconds: float = float("inf")  # the least of its rounds
    answer: Any = None
    stopped: bool = False  # it would take longer than `seconds`


@dataclass
class Result:
    work: str
    shape: str
    ours: Timed
    peers: dict[str, Timed] = field(default_factory=dict)
    remark: str = ""

    @property
    def fastest(self) -> str:
        return min(
            self.peers, key=lambda name: (self.peers[name].stopped, self.peers[name].seconds)
        )

    @property
    def lead(self) -> float:
        return self.peers[self.fastest].seconds / self.ours.seconds

    @property
    def shown_lead(self) -> str:
        over = "over " * self.peers[self.fastest].stopped
        return f"{over}{self.lead:.{1 if self.lead >= 1 else 2}f}x"

    def __str__(self) -> str:
        peer = lead = ""
        if self.peers:
            over = "over " * self.peers[self.fastest].stopped
            peer = f"{self.fastest}, {over}{figure(self.peers[self.fastest].seconds)}"
            lead = self.shown_lead
        peer = "; ".join(filter(None, [peer, self.remark]))
        return row(self.work, self.shape, figure(self.ours.seconds), peer, lead)


HEADER = "| Work | Shape | Seconds | Fastest peer, seconds | Lead |\n|---|---|--:|---|--:|"


class _Stopped(BaseException):
    """A peer's time is up. It is no Exception, since optimizers catch those."""


@dataclass(frozen=True)
class Timer:
    rounds: int
    patience: float  # a peer is stopped after this many times glmkit's seconds
    cpu: bool

    @classmethod
    def asked(cls, parser: argparse.ArgumentParser) -> tuple[Timer, argparse.Namespace]:
        """Add the options of timing to a parser, and read the command line."""
        parser.add_argument("--rounds", type=int, default=2)
        parser.add_argument("--patience", type=float, default=10, help="in times glmkit's seconds")
        parser.add_argument("--cpu", action="store_true", help="CPU seconds, on one thread")
        asked = parser.parse_args()
        warnings.simplefilter("ignore")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed code has its bytecode
        if asked.cpu:
            os.environ.update(GLMKIT_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
            threadpool_limits(1)
        return cls(asked.rounds, asked.patience, asked.cpu), asked

    def now(self) -> float:
        if not self.cpu:
            return time.perf_counter()
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def compare(self, work: str, shape: object, ours: Task, peers: Mapping[str, Task]) -> Result:
        """Time them in turn, so that a busy spell falls on all alike."""
        found = Result(work, str(shape), Timed(), {name: Timed() for name in peers})
        done, live = 0, dict(peers)
        while done < self.rounds * (3 if found.ours.seconds < _BRIEF else 1):
            self._once(ours, found.ours)
            for name, task in live.items():
                best = min(timed.seconds for timed in found.peers.values())
                limit = min(self.patience * found.ours.seconds, _HOPELESS * best)
                try:
                    self._once(task, found.peers[name], 0 if done else max(limit, _LEAST_PATIENCE))
                except (ValueError, ArithmeticError, MemoryError) as error:
                    print(f"{name} fails on {work}, {shape}: {error!r:.80}", file=sys.stderr)
                    del found.peers[name]
            done += 1
            live = {name: peers[name] for name, timed in found.peers.items() if not timed.stopped}
        return found

    def _once(self, task: Task, timed: Timed, limit: float = 0) -> None:
        given = task.prepare()
        signal.signal(signal.SIGALRM, _stop)
        start = self.now()
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, limit * (_SHARING if self.cpu else 1))
                timed.answer = task.run(given)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _Stopped:
            timed.stopped = True
        timed.seconds = min(timed.seconds, self.now() - start)


def _stop(*_: object) -> None:
    raise _Stopped


def process(*words: object, **environment: str) -> Task:
    """Return the task of running Python on these words, from its start to its exit."""
    command = [sys.executable, *map(str, words)]
    return Task(
        lambda _: (
            subprocess.run(
                command, env=os.environ | environment, check=True, stdout=subprocess.PIPE
            ).stdout
        )
    )


def printed(results: Iterable[Result]) -> list[Result]:
    """Print each result as it comes, and return them all."""
    print(f"\n{HEADER}")
    return [print(result, flush=True) or result for result in results]


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def figure(seconds: float) -> str:
    return f"{float(f'{seconds:.2g}'):.6f}".rstrip("0").rstrip(".")
