"""The test of whether a number's coefficient rests on one row, which no residual can show."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.score_statistic import Finding, Test, from_log_p
from glmkit.diagnostics.variables import Variable
from glmkit.errors import listed

_TAIL_INDEX = 3  # of the Pareto tail that a predictor may have
_MOST = 0.9  # of a predictor's sum of squares, in one row


@dataclass(frozen=True)
class _Gap:
    """The farthest value's distance from the median over that of the next, which is Pareto."""

    ratio: float

    @property
    def z(self) -> Floats:
        return from_log_p(np.array([-_TAIL_INDEX * np.log(self.ratio)]))

    @property
    def robust(self) -> float:
        return float(self.z[0])

    def centred(self, rank: float, rows: float, share: float) -> _Gap:
        return self


def leverage(cases: FittedRows) -> list[Test] | str:
    tests = []
    for x in cases.variables:
        # An indicator may single a row out on purpose, as a factor's level does.
        measured = x.levels is None and x.distinct > 1 and not np.isin(x.values, (0, 1)).all()
        if measured and x.terms == 1:  # a curve can bend to one row and spare the rest
            distance = np.abs(x.values - x.quantile(0.5))
            row = int(distance.argmax())
            alone = x.count[row] / cases.survey_weights[row] < 1.5
            ratio = distance[row] / np.delete(distance, row).max() if alone else 1.0
            tests.append(Test(1.0, _Gap(min(ratio, 1e4)), partial(_explain, cases, x, row)))
    return tests or "no number enters as a straight line"


def _explain(cases: FittedRows, x: Variable, row: int, fired: bool) -> Finding:
    others = np.where(np.arange(len(cases)) == row, 0, x.count)
    distance = x.values - x.values @ others / others.sum()
    squares = (distance / np.abs(distance).max()) ** 2
    share = squares[row] / (squares @ x.count)
    label = listed(cases.part.index[cases.positions[[row]]].tolist())
    which = f"the row labelled {label}" if fired else "the farthest row"
    log = f", or let {x.name} enter as log({x.name})" if x.suits_log and x.distinct > 2 else ""
    advice = f"The effect of {x.name} rests on that row. Check it{log}."
    effect = f"{which} holds {share:.0%} of the variation in {x.name}"
    return Finding(effect, bool(share > _MOST), advice, x.columns, term=x.name)
