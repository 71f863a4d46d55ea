"""Compiled loops for the families whose rows are visited most often."""

from __future__ import annotations

from glmkit.arrays import Floats
from glmkit.jit import kernel


@kernel()
def logistic(y: Floats, eta: Floats, odds: Floats, loss: Floats, score: Floats) -> bool:
    """Finish the loss, fill in the score, and turn exp(-|eta|) in `odds` into the information.

    `loss` comes in as log(1 + odds). The result tells whether any y is a fraction.
    """
    fractions = 0
    for i in range(len(y)):
        likely = 1 / (1 + odds[i])
        unlikely = odds[i] * likely
        p, q = (likely, unlikely) if eta[i] > 0 else (unlikely, likely)
        loss[i] += (1 - y[i]) * max(eta[i], 0) - y[i] * min(eta[i], 0)
        score[i], odds[i] = y[i] * q - (1 - y[i]) * p, p * q
        fractions += y[i] * (1 - y[i]) != 0
    return fractions > 0
