"""Conjugate priors for probabilities and rates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.beta_binomial import BetaBinomial
from glmkit.distributions.dirichlet import Beta, Dirichlet
from glmkit.distributions.gamma import Gamma
from glmkit.distributions.lomax import Lomax
from glmkit.distributions.negative_binomial import NegativeBinomial
from glmkit.errors import InputError, shown
from glmkit.expfam.batches import Batch, Classes
from glmkit.expfam.inputs import floats, number
from glmkit.expfam.prior import OPEN, Prior
from glmkit.expfam.summary import Summary

if TYPE_CHECKING:
    from glmkit.expfam.categorical import Categorical
    from glmkit.expfam.counts import Binomial


@dataclass(frozen=True, eq=False)
class BetaPrior(Prior):
    """p ~ Beta(alpha, beta)."""

    family: Binomial
    alpha: float = 1.0
    beta: float = 1.0
    synonyms: ClassVar[dict[str, str]] = {"a": "alpha", "b": "beta"}

    def __post_init__(self) -> None:
        self._positive("alpha", "beta")

    def _given(self, summary: Summary) -> Self:
        n, failures = summary.count, float((self.family.most - summary.centre) - summary.residue)
        return replace(self, alpha=self.alpha + n * summary.mean, beta=self.beta + n * failures)

    def _log_normaliser(self) -> float:
        return special.betaln(self.alpha, self.beta)

    def _expected_natural(self) -> Floats:
        return np.array([special.digamma(self.alpha) - special.digamma(self.beta)])

    def _expected_log_partition(self) -> float:
        each = special.digamma(self.alpha + self.beta) - special.digamma(self.beta)
        return float(self.family.most * each)

    def _predictive(self) -> Batch:
        return Batch.of(BetaBinomial, self.alpha, self.beta, self.family.most)

    def _means(self) -> dict[str, Any]:
        return {"p": self.alpha / (self.alpha + self.beta)}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        return {"p": Beta(Dirichlet(np.array([[self.alpha], [self.beta]]))).ppf(q)[:, 0]}


@dataclass(frozen=True, eq=False)
class DirichletPrior(Prior):
    """p ~ Dirichlet(alpha). One number serves for as many classes as the data turn out to have."""

    family: Categorical
    alpha: Any = 1.0
    unseen: float | None = field(default=None, repr=False)  # the alpha of any further class

    def __post_init__(self) -> None:
        alpha, classes = floats(self.alpha, "alpha").copy(), self.family.classes
        if alpha.ndim == 0:
            each = number(alpha, "alpha")
            self._set(alpha=np.full(classes, each) if classes else each, unseen=each)
        elif (
            alpha.shape == (classes or max(2, len(alpha)),)
            and ((alpha > 0) & (alpha < np.inf)).all()
        ):
            self._set(alpha=alpha)
        else:
            raise InputError(
                f"alpha must be a positive number, or one for each of {classes or 'two or more'} "
                f"classes, not {shown(alpha.tolist())}."
            )

    def log_evidence(self, y: Any, weights: Any = None) -> float:
        summary = self.family.summarize(y, weights)
        if np.ndim(self.alpha):  # a new class would change the model midway along the chain rule
            self._require_room(summary)
        return super().log_evidence(summary)

    def _sized(self, summary: Summary) -> Self:
        if self.unseen is None:
            self._require_room(summary)
            return self
        alpha = np.atleast_1d(self.alpha)
        room = (0, max(0, len(summary.centre) - len(alpha)))
        return replace(self, alpha=np.pad(alpha, room, constant_values=self.unseen))

    def _given(self, summary: Summary) -> Self:
        counts = np.pad(summary.count * summary.mean, (0, len(self.alpha) - len(summary.centre)))
        return replace(self, alpha=self.alpha + counts)

    def _log_normaliser(self) -> float:
        return special.gammaln(self.alpha).sum() - special.gammaln(self.alpha.sum())

    def _expected_natural(self) -> Floats:
        return special.digamma(self.alpha[1:]) - special.digamma(self.alpha[0])

    def _expected_log_partition(self) -> float:
        return float(special.digamma(self.alpha.sum()) - special.digamma(self.alpha[0]))

    def _predictive(self) -> Classes:
        return Classes(np.log(self._means()["p"]))

    def _means(self) -> dict[str, Any]:
        return {"p": self.alpha / self.alpha.sum()}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        return {"p": Beta(Dirichlet(np.array([self.alpha, self.alpha.sum() - self.alpha]))).ppf(q)}

    def _require_dimension(self) -> None:
        if not np.ndim(self.alpha):
            raise InputError(f"{OPEN} give an alpha for each class.")

    def _require_room(self, summary: Summary) -> None:
        if len(summary.centre) > len(self.alpha):
            raise InputError(
                f"y has class {len(summary.centre) - 1}, but the prior has only the classes 0 to "
                f"{len(self.alpha) - 1}. Start from a prior with an alpha for every class."
            )


@dataclass(frozen=True, eq=False)
class GammaPrior(Prior):
    """The family's rate ~ Gamma(shape, rate)."""

    shape: float = 1.0
    rate: float = 1.0
    synonyms: ClassVar[dict[str, str]] = {
        "alpha": "shape",
        "beta": "rate",
        "a": "shape",
        "b": "rate",
    }

    def __post_init__(self) -> None:
        self._positive("shape", "rate")

    def _log_normaliser(self) -> float:
        return special.gammaln(self.shape) - self.shape * np.log(self.rate)

    def _means(self) -> dict[str, Any]:
        return {"rate": self.shape / self.rate}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        return {"rate": Gamma(*np.array([[self.shape / self.rate], [self.shape]])).ppf(q)[:, 0]}

    @property
    def _expected_log(self) -> float:
        return float(special.digamma(self.shape) - np.log(self.rate))


class PoissonRatePrior(GammaPrior):
    def _given(self, summary: Summary) -> Self:
        n = summary.count
        return replace(self, shape=self.shape + n * summary.mean, rate=self.rate + n)

    def _expected_natural(self) -> Floats:
        return np.array([self._expected_log])

    def _expected_log_partition(self) -> float:
        return self.shape / self.rate

    def _predictive(self) -> Batch:
        return Batch.of(NegativeBinomial, np.log(self.shape / self.rate), self.shape)


class ExponentialRatePrior(GammaPrior):
    def _given(self, summary: Summary) -> Self:
        n = summary.count
        return replace(self, shape=self.shape + n, rate=self.rate + n * summary.mean)

    def _expected_natural(self) -> Floats:
        return np.array([-self.shape / self.rate])

    def _expected_log_partition(self) -> float:
        return -self._expected_log

    def _predictive(self) -> Batch:
        return Batch.of(Lomax, self.shape, self.rate)
