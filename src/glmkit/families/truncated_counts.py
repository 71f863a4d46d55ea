"""The negative binomial without its zeros, which has a limit that the whole distribution lacks.

As mu and theta fall to zero together, it tends to the logarithmic series, whose parameter is set by
mu / theta. So the log of that ratio is a third margin.
"""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import FAR, PINNED, Family
from glmkit.families.censored import Censored, Record
from glmkit.families.negative_binomial import NegativeBinomialWithDispersion


class TruncatedNegativeBinomial(Censored):
    @staticmethod
    def suits(family: Censored) -> bool:
        latent = family.latent
        return isinstance(latent, NegativeBinomialWithDispersion) and latent.link.name == "log"

    def configured(self, **options: object) -> Family:  # type: ignore[override]
        found = Censored.of(self.base.configured(**options))
        return self.of(found.base) if self.suits(found) else found

    @property
    def contrasts(self) -> Floats:
        return np.array([[1.0, 0], [0, 1], [1, -1]])

    def limit_signs(self, y: Floats, margins: Floats, motion: Floats) -> Floats:
        signs = Censored.of(self.base).limit_signs(y, margins[:2], motion[:2])
        ratio = np.where(signs[0] != 0, signs[0], -signs[1])
        series = (Record(*y).floor >= 0) & (margins[1] < -FAR)
        signs[0, series & (signs[0] == 0)] = signs[1, series] = -1
        return np.vstack([signs, ratio])

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        series = (signs[0] < 0) & (signs[1] < 0) & (Record(*y).floor >= 0)
        both = np.array([signs[2] / 2 - 1, np.full(len(series), -1)]) * PINNED
        return np.where(series, both, super().pinned(y, signs[:2]))

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        """Keep mu and theta just above zero, so that the truncated distribution is defined."""
        ratio = np.maximum(eta[0] - eta[1] + limits[2], -PINNED / 2)
        mean, theta = eta + limits[:2]
        mean = np.where(theta == -np.inf, ratio - PINNED, np.maximum(mean, -PINNED))
        return np.array([mean, np.maximum(theta, -PINNED)])

    def remarks(self) -> list[str]:
        if self.constant and self.constant.value == 0:
            return [
                "Theta is zero: the counts follow its limit, the logarithmic series. The latent "
                "mean is then zero too, so predict with recorded=True."
            ]
        return super().remarks()
