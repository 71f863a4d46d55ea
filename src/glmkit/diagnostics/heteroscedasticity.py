"""Does the variance change with the mean, or with a predictor, as the family does not allow?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.diagnostics.added_variables import AddedVariable, against_constant, against_predictors
from glmkit.diagnostics.bootstrap import has_phi
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, Test
from glmkit.diagnostics.variables import LEVELS, Variable
from glmkit.diagnostics.wording import size
from glmkit.errors import shown

_SMALL = 1.25  # as a ratio of variances


def spread(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    signals, study = context.signals, context.study
    if study.fitted.family.scale_direction(study.fitted.eta) is not None:
        probes = contrasts(study, None)
        found = yield from against_predictors(context, [probe for _, _, probe in probes])
    elif signal := _signal(signals):
        probes = contrasts(study, 0)
        found = yield from against_constant(context, signal, [probe for _, _, probe in probes])
    else:
        return "the mean of such a response fixes its variance"
    return [
        Test(share, evidence, partial(_explain, signals, x))
        for (x, share, _), evidence in zip(probes, found, strict=True)
        if evidence
    ] or "there is nothing left for the variance to change with"


def _signal(signals: MomentFunctions) -> Callable[[MomentFunctions], MomentFunction] | None:
    study = signals.study
    if study.fitted.family.quasi:
        y, single = study.fitted.y, (study.fitted.weight == 1).all()
        if study.fitted.family.response == "binary" and single and np.isin(y, (0, 1)).all():
            return None
        size = signals.error_sizes[0]
        squares = partial(_squared_errors, size)
        return squares if squares(signals).varies(study) else None
    (part, *_), estimated = signals.parts, has_phi(study.fitted)
    if not (estimated or part.shows("width")):
        return None
    cells = part.cells
    return lambda rows: rows.parts[0].phi(cells) if estimated else rows.parts[0].of("width", cells)


def _squared_errors(size: float, signals: MomentFunctions) -> MomentFunction:
    return MomentFunction((signals.errors[0] / size) ** 2, None)


def contrasts(
    study: FittedRows, predictor: int | None
) -> list[tuple[Variable, float, AddedVariable]]:
    """Along the fitted values, with half the share, and along each predictor."""
    fitted = study.variable("the fitted mean", _centre)
    return [
        (
            x,
            share / (1 if x is fitted else len(study.variables)),
            AddedVariable([x], [predictor], basis),
        )
        for x in (fitted, *study.variables)
        for share, basis in _bases(x)
    ]


def _centre(study: FittedRows) -> Floats:
    return study.fitted.eta[0] if study.fitted.family.classes else study.fitted.mean


def groups(x: Variable) -> dict[str, Mask]:
    """The rows at each level or in each third, by the words for that."""
    if x.levels is not None:
        return {f"at {shown(x.levels[k])}": x.values == k for k in x.commonest(LEVELS)}
    if x.distinct <= 3:
        return {f"at {value:.4g}": x.values == value for value in np.unique(x.values)[:LEVELS]}
    rank = x.rank(x.values)
    thirds = np.minimum((3 * (rank - rank.min()) / np.ptp(rank)).astype(int), 2)
    words = ("low", "middling", "high")
    return {f"where it is {words[k]}": thirds == k for k in np.flatnonzero(np.bincount(thirds))}


def terms_for(study: FittedRows, x: Variable) -> str:
    """A dispersion formula that lets the variance follow x."""
    terms = x.name if x.formulas else " + ".join(v.name for v in study.variables[:8])
    if x.levels is None and "dispersion" in x.formulas:
        terms = f"bs({x.name}, df={x.terms + 3})"
    known = study.estimate.spec.submodels.get("dispersion")
    return f"{known.text.strip() + ' +' if known else '~'} {terms or 1}".replace('"', "'")


def _bases(x: Variable) -> Iterator[tuple[float, Callable[[Variable, Floats], Floats]]]:
    if x.levels is not None:
        yield 1.0, Variable.indicators
    elif x.distinct > 1:
        yield 0.75, partial(Variable.waves, count=1)
        if x.distinct > 2:
            yield 0.25, partial(Variable.waves, count=3)


def _explain(signals: MomentFunctions, x: Variable, fired: bool) -> Finding:
    fitted = signals.study.fitted
    if fitted.family.variance_function:
        squares = fitted.pearson**2
    else:
        squares = np.mean([part.squares for part in signals.parts], axis=0)
    level = {
        k: np.average(squares[at], weights=signals.study.count[at]) for k, at in groups(x).items()
    }
    least, most = min(level, key=level.__getitem__), max(level, key=level.__getitem__)
    ratio = level[most] / level[least]
    times = size(ratio if level[most] else 1.0, ".2f")
    effect = f"along {x.name}, residual variance {times} times as large {most} as {least}"
    remedy = signals.study.remedy("spread" if x.formulas else "funnel")
    advice = remedy.replace("{terms}", terms_for(signals.study, x))
    return Finding(effect, not ratio <= _SMALL, advice)
