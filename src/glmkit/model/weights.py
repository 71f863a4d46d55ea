"""How much each row stands for in an average over rows."""

from __future__ import annotations

from glmkit.arrays import Floats
from glmkit.sources.base import Rows


def averaging_weights(rows: Rows) -> Floats:
    """Return each row's frequency times its trials times its `weights`, with shape (rows,).

    Trials, exposure and sampling weights all count people or their time. So does a precision
    weight w, which gives a row the variance of a mean of w units: group means weighted by their
    sizes then average as their members do, and a fit that balances its score equations is unbiased.
    """
    weights = rows.count
    for factor in (rows.trials, rows.given_weights):
        if factor is not None:
            weights = weights * factor
    return weights
