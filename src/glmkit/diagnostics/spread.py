"""Does the variance change with the mean, or with a predictor, as the family does not allow?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats, Mask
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
from glmkit.diagnostics.study import Study, Variable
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
    probes = contrasts(study, centre)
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
        return Signal.pooled(signals.errors[0] ** 2, study)
    (part, *_) = signals.parts
    return part.phi() if has_phi(study.fitted) else part.of("width")


def contrasts(study: Study, centre: Floats) -> list[tuple[Variable, float, Probe]]:
    """Along the fitted values, with half the share, and along each predictor."""
    fitted = Variable("the fitted mean", centre, study.count)
    return [
        (x, share / (1 if x is fitted else len(study.variables)), probe)
        for x in (fitted, *study.variables)
        for share, probe in _probes(x)
    ]


def groups(x: Variable) -> dict[str, Mask]:
    """The rows at each level or in each third, by the words for that."""
    if x.levels is not None:
        return {f"at {shown(x.levels[k])}": x.values == k for k in x.commonest(_LEVELS)}
    if x.distinct <= 3:
        return {f"at {value:.4g}": x.values == value for value in np.unique(x.values)[:_LEVELS]}
    rank = x.rank()
    thirds = np.minimum((3 * (rank - rank.min()) / np.ptp(rank)).astype(int), 2)
    words = ("low", "middling", "high")
    return {f"where it is {words[k]}": thirds == k for k in np.flatnonzero(np.bincount(thirds))}


def terms_for(study: Study, x: Variable) -> str:
    """A dispersion formula that lets the variance follow x."""
    terms = x.name if x.formulas else " + ".join(v.name for v in study.variables[:8])
    if x.levels is None and "dispersion" in x.formulas:
        terms = f"bs({x.name}, df={x.terms + 3})"
    known = study.estimate.spec.submodels.get("dispersion")
    return f"{known.text.strip() + ' +' if known else '~'} {terms or 1}".replace('"', "'")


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
    level = {k: np.average(squares[at], weights=x.count[at]) for k, at in groups(x).items()}
    least, most = min(level, key=level.__getitem__), max(level, key=level.__getitem__)
    ratio = level[most] / level[least]
    effect = f"along {x.name}, residual variance {ratio:.2f} times as large {most} as {least}"
    remedy = signals.study.remedy("spread" if x.formulas else "funnel")
    advice = remedy.replace("{terms}", terms_for(signals.study, x))
    return Finding(effect, not ratio <= _SMALL, advice)
