"""Does the variance change with the mean, or with a predictor, as the family does not allow?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.diagnostics.evidence import (
    Finding,
    Probe,
    Test,
    against_constant,
    against_predictors,
    waves,
)
from glmkit.diagnostics.replicates import has_phi
from glmkit.diagnostics.signals import Signal, Signals
from glmkit.diagnostics.study import Variable
from glmkit.errors import shown
from glmkit.families.variance import VarianceFamily

_LEVELS = 10  # the commonest of a factor are tested, and the rest together
_SMALL = 1.25  # as a ratio of variances


def spread(signals: Signals) -> list[Test] | str:
    study, fitted = signals.study, signals.study.fitted
    family, count = fitted.family, study.count
    direction = family.spreading(fitted.eta)
    if direction is None and (signal := _signal(signals)) is None:
        return "the mean of such a response fixes its variance"
    centre = fitted.eta[0] if family.classes else fitted.mean
    variables = [Variable("the fitted mean", centre, count), *study.variables]
    probes = [
        (x, share / (1 if x is variables[0] else len(study.variables)), probe)
        for x in variables
        for share, probe in _probes(x)
    ]
    if direction is None:
        assert signal is not None
        found = against_constant(signal, count, [probe for _, _, probe in probes])
    else:
        found = against_predictors(signals, [partial(_along, direction, p) for _, _, p in probes])
    return [
        Test(share, evidence, partial(_explain, signals, x))
        for (x, share, _), evidence in zip(probes, found, strict=True)
        if evidence
    ] or "there is nothing left for the variance to change with"


def _signal(signals: Signals) -> Signal | None:
    study = signals.study
    if study.fitted.family.quasi:
        y, single = study.fitted.y, (study.fitted.weight == 1).all()
        if study.fitted.family.response == "binary" and single and np.isin(y, (0, 1)).all():
            return None
        squares = signals.errors[0] ** 2
        excess = squares - study.average(squares[0])
        # With no law the squares' variance is unknown, but a long tail's must not be understated.
        pooled = study.average(excess[0] ** 2)
        return Signal(excess, (pooled + excess[0] ** 2) / 2) if pooled > 1e-12 else None
    (part, *_) = signals.parts
    return part.phi() if has_phi(study.fitted) else part.of("width")


def _probes(x: Variable) -> Iterator[tuple[float, Probe]]:
    if x.levels is not None:
        common = x.commonest(_LEVELS)[:, None]
        yield 1.0, lambda rows: 1.0 * (x.values[rows] == common)[None]
    elif x.distinct > 1:
        yield 0.75, lambda rows: waves(x.rank(rows), 1)[None]
        if x.distinct > 2:
            yield 0.25, lambda rows: waves(x.rank(rows), 3)[None]


def _along(direction: Floats, probe: Probe, rows: slice) -> Floats:
    return direction[:, None, rows] * probe(rows)


def _explain(signals: Signals, x: Variable, fired: bool) -> Finding:
    fitted = signals.study.fitted
    if isinstance(fitted.family, VarianceFamily):
        squares = fitted.pearson**2
    else:
        squares = np.mean([part.squares for part in signals.parts], axis=0)
    if x.levels is None and x.distinct <= 3:
        groups = {f"at {value:.4g}": x.values == value for value in np.unique(x.values)[:_LEVELS]}
    elif x.levels is None:
        rank = x.rank()
        thirds = np.minimum((3 * (rank - rank.min()) / np.ptp(rank)).astype(int), 2)
        groups = {
            f"where it is {word}": thirds == k for k, word in enumerate(("low", "middling", "high"))
        }
    else:
        groups = {f"at {shown(x.levels[k])}": x.values == k for k in x.commonest(_LEVELS)}
    level = {
        name: np.average(squares[rows], weights=x.count[rows])
        for name, rows in groups.items()
        if rows.any()
    }
    least, most = min(level, key=level.__getitem__), max(level, key=level.__getitem__)
    ratio = level[most] / level[least]
    effect = f"along {x.name}, residual variance {ratio:.2f} times as large {most} as {least}"
    remedy = fitted.family.remedy("spread" if x.formulas else "funnel", fitted.y)
    terms = x.name if x.formulas else " + ".join(v.name for v in signals.study.variables[:8])
    known = signals.study.estimate.spec.submodels.get("dispersion")
    before = f"{known.text.strip()} +" if known else "~"
    if known and x.levels is None and "dispersion" in x.formulas:
        terms = f"bs({x.name}, df={x.terms + 3})"
    formula = f"{before} {terms or 1}".replace('"', "'")
    return Finding(effect, not ratio <= _SMALL, remedy.replace("{terms}", formula))
