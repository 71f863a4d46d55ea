"""A likelihood under which a density can be compared with a family for counts or with atoms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import is_whole
from glmkit.distributions.restricted import log_between
from glmkit.model import prediction, statistics
from glmkit.model.prediction import PredictOptions
from glmkit.selection.response_scale import ComparedFit, OnScale


def rounded_loglik(fit: ComparedFit) -> float:
    """Return the log-likelihood, in which a value that the response takes exactly has a mass.

    Whole numbers stand for all that round to them. A lowest value of 0, and then a highest of 1,
    stand for all that lie beyond.
    """
    estimate, family = fit.estimate, fit.estimate.family
    loglik = statistics.loglik(estimate, fit.model_frame)
    if family.support.discrete or estimate.spec.censoring or family.response == "shares":
        return loglik
    whole = all(fit.rows.collect(lambda rows: is_whole(rows.y).all()))
    least = min(fit.rows.collect(lambda rows: rows.y.min()))
    most = max(fit.rows.collect(lambda rows: rows.y.max()))
    whole &= max(-least, most) < 1e6  # beyond which a density is the mass, and loses no digits
    if not (whole or least == 0 or (least > 0 and most == 1)):
        return loglik

    def change(rows: OnScale) -> tuple[float]:
        y = rows.y[0]
        low, high = y - whole / 2, y + whole / 2
        low[(y == 0) & (least == 0)] = -np.inf
        if not whole and most == 1:
            low[y == 1], high[y == 1] = np.nextafter(1, 0), np.inf
        linear = prediction.on_fitted_rows(estimate, rows.part, PredictOptions())
        distribution = prediction.distribution(estimate, linear)
        with np.errstate(all="ignore"):
            gap = log_between(distribution, low, high) - distribution.logpdf(y)
        weights = rows.count * (rows.weight if fit.weights_multiply else 1)
        return (float(np.where(low < high, gap, 0) @ weights),)

    return loglik + fit.rows.sum(change)[0]


def are_counts(fits: Sequence[ComparedFit], margin: float) -> bool:
    """Tell whether fits of both kinds to whole numbers show them to be counts.

    A variance that equals the mean is the mark of a count. Any greater variance is as well fitted
    by a rounded measurement, and so a family for counts must then lead in AIC by the margin.
    """
    best = {False: np.inf, True: np.inf}
    for fit in fits:
        family = fit.estimate.family
        aic = 2 * (statistics.parameter_count(fit.estimate) - rounded_loglik(fit))
        if family.support.discrete:
            aic += -abs(margin) if family.name == "poisson" else margin
        best[family.support.discrete] = np.fmin(best[family.support.discrete], aic)
    return bool(best[True] < best[False])
