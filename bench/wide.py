"""Time every family, method, estimator and command, on shapes that are drawn from a seed.

The script exits with 1 if glmkit is behind a peer, or if their answers disagree.
"""

from __future__ import annotations

import argparse
import pickle
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressor
from interfaces import estimator, fit_command
from timing import Result, Task, Timer, figure, printed, process, row
from wide_data import SIZES, Model, Shape, generator, model
from wide_methods import METHODS, Given, untimed
from wide_peers import PEERS, statsmodels_fit

from glmkit.families.registry import FAMILIES

AGREEMENT = 0.1  # standard errors
_CLASSICAL = ("gaussian", "binomial", "poisson", "gamma")
_PREDICT_WITH_GLUM = """
import pickle, sys, pandas
fit, data = pickle.load(open(sys.argv[1], "rb")), pandas.read_csv(sys.argv[2])
x = data.drop(columns="y")
x = x.astype(dict.fromkeys(x.select_dtypes("str"), "category"))
data.assign(estimate=fit.predict(x)).to_csv(sys.argv[3], index=False)
"""


@dataclass(frozen=True)
class Run:
    timer: Timer
    seed: int
    sizes: list[str]
    only: list[str]
    more: bool
    folder: Path

    def wants(self, name: str) -> bool:
        return not self.only or name.split()[0] in self.only

    def drawn(self, name: str, size: str, family: str = "", **fixed) -> tuple[Shape, Model]:
        rng = generator(self.seed, name, size)
        shape = Shape.drawn(rng, size)._replace(**fixed)
        if not family:  # it is for the methods, some of which need a factor
            family, shape = str(rng.choice(_CLASSICAL)), shape._replace(levels=shape.levels or (4,))
        return shape, model(family, shape, rng)

    def families(self) -> Iterator[Result]:
        for family in filter(self.wants, FAMILIES):
            for size in self.sizes:
                yield self._family(*self.drawn(family, size, family))

    def _family(self, shape: Shape, work: Model) -> Result:
        peers = {k: Task(peer, lambda: work) for k, peer in PEERS.get(work.family, {}).items()}
        ours = Task(lambda _: ((fit := work.fitted()).coef, fit.se))
        found = self.timer.compare(f"`{work.family}`", shape, ours, peers)
        if peers and (theirs := found.peers[found.fastest].answer) is not None:
            coef, se = (x.filter(regex=r"(^|:)x\d+$")[: len(theirs)] for x in found.ours.answer)
            gap = np.abs((coef - theirs) / se).max()
            if not gap < AGREEMENT * (10 if "given" in found.fastest else 1):
                found.remark = f"differs by {gap:.1g} standard errors"
        return found

    def methods(self) -> Iterator[Result]:
        for size in self.sizes:
            shape, work = self.drawn("methods", size)
            rest = work.data, work.data[:1], self.folder / "model.json"
            work.fitted().save(rest[-1])
            ours, theirs = partial(_ours, work, rest), partial(_anew, statsmodels_fit(work), rest)
            fitting = self.timer.compare("", "", Task(Model.fitted, lambda w=work: w), {}).ours
            for name, method in METHODS.items():
                if self.wants(name) and (self.more or not method.slow or size != "large"):
                    peers = {"statsmodels": Task(method.theirs, theirs)} if method.theirs else {}
                    first, *others = name.split()
                    label = " ".join([f"`{first}`", *others]) + f", {work.family}"
                    found = self.timer.compare(label, shape, Task(method.ours, ours), peers)
                    found.remark = f"{figure(found.ours.seconds / fitting.seconds)} fits"
                    yield found

    def estimators(self) -> Iterator[Result]:
        for family in filter(self.wants, (*_CLASSICAL, "multinomial")):
            for size in self.sizes:
                yield estimator(self.timer, *self.drawn(f"array {family}", size, family, levels=()))

    def commands(self) -> Iterator[Result]:
        timer = self.timer if self.more else replace(self.timer, rounds=1)
        names = "rows.csv", "model.json", "model.pickle", "out.csv"
        rows, saved, pickled, out = (self.folder / name for name in names)
        for size in self.sizes:
            shape, work = self.drawn("commands", size, "poisson")
            work.data.round(6).to_csv(rows, index=False)
            work.fitted().save(saved)
            peer = GeneralizedLinearRegressor(family=work.family, alpha=0, drop_first=True)
            peer.fit(work.data.drop(columns="y"), work.data["y"])
            pickled.write_bytes(pickle.dumps(peer))
            if self.wants("fit"):
                yield fit_command(timer, shape, work, rows)
            commands = {
                "predict": (saved, rows, "--output", out),
                "evaluate": (saved, rows),
                "export": (saved, "--output", self.folder / "model.sql"),
                "check": (rows, work.formula, "--family", work.family),
            }
            if self.more or size == "small":
                commands |= dict.fromkeys(["suggest", "improve"], (rows, work.formula))
            for name in filter(self.wants, commands):
                theirs = process("-c", _PREDICT_WITH_GLUM, pickled, rows, out)
                peers = {"pandas and glum": theirs} if name == "predict" else {}
                ours = process("-m", "glmkit", name, *commands[name])
                yield timer.compare(f"`glmkit {name}`, whole process", shape, ours, peers)


def _ours(work: Model, rest: tuple) -> Given:
    return Given(work.fitted(), *rest)


def _anew(fit, rest: tuple) -> Given:
    """Return a fit of statsmodels that has forgotten what it computed when asked."""
    fit._cache.clear()
    return Given(fit, *rest)


def summarised(parts: dict[str, list[Result]]) -> None:
    print("\n| Part | Cases with a peer | Behind it | Worst | Median | Best |")
    print("|---|--:|--:|---|--:|---|")
    for name, results in parts.items():
        if ranked := sorted((x for x in results if x.peers), key=lambda x: x.lead):
            worst, best = (f"{x.shown_lead}: {x.work}, {x.shape}" for x in (ranked[0], ranked[-1]))
            middle = f"{statistics.median(x.lead for x in ranked):.1f}x"
            behind = sum(x.lead < 1 for x in ranked)
            print(row(name, f"{len(ranked)} of {len(results)}", behind, worst, middle, best))


if __name__ == "__main__":
    names = "families", "methods", "estimators", "commands"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(names)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", default=[], help="these families, methods or commands")
    parser.add_argument("--more", action="store_true", help="the slowest cases too")
    timer, asked = Timer.asked(parser)
    if unknown := set(asked.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}")
    if lacking := untimed():
        sys.exit(f"Add these methods to wide_methods.py: {', '.join(lacking)}.")
    chosen = asked.parts or names
    with tempfile.TemporaryDirectory() as folder:
        run = Run(timer, asked.seed, asked.sizes, asked.only, asked.more, Path(folder))
        parts = {name: printed(getattr(run, name)()) for name in chosen}
    summarised(parts)
    compared = [x for results in parts.values() for x in results if x.peers]
    sys.exit(0 if all(x.lead >= 1 and "differs" not in x.remark for x in compared) else 1)
