"""What every conjugate prior offers, and the distribution that it predicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution, Univariate
from glmkit.errors import InputError, listed
from glmkit.expfam import inputs
from glmkit.expfam.batches import Batch, Batched
from glmkit.expfam.inputs import floats, plain, quiet
from glmkit.expfam.summary import Summary

if TYPE_CHECKING:
    from glmkit.expfam.base import ExponentialFamily

OPEN = "This prior has no dimension yet. Update it with data, or"


@dataclass(frozen=True, eq=False)
class Prior(ABC):
    """A conjugate prior, or a posterior: updating one gives another. Its fields never change."""

    family: ExponentialFamily
    synonyms: ClassVar[dict[str, str]] = {}  # other textbooks' names for the fields

    @classmethod
    @quiet
    def of(cls, family: ExponentialFamily, *values: Any, **named: Any) -> Self:
        names = [f.name for f in fields(cls) if f.repr][1:]
        keys = names[: len(values)] + [cls.synonyms.get(key, key) for key in named]
        if len(set(keys) & set(names)) < len(values) + len(named):
            raise InputError(
                f"The prior of the {family.name} family takes {listed(names)}, once each."
            )
        return cls(family, **dict(zip(keys, [*values, *named.values()], strict=True)))

    @quiet
    def update(self, y: Any, weights: Any = None) -> Self:
        """Return the posterior, given observations or their summary."""
        summary = self.family.summarize(y, weights)
        return self._sized(summary)._given(summary) if summary.count else self

    @quiet
    def log_evidence(self, y: Any, weights: Any = None) -> float:
        """Return log p(y), with the parameters integrated out."""
        if not (summary := self.family.summarize(y, weights)).count:
            return 0.0
        prior = self._sized(summary)
        ratio = prior._given(summary)._log_normaliser() - prior._log_normaliser()
        return float(summary.log_base + ratio)

    @quiet
    def predictive(self) -> Predictive:
        """Return the distribution of one more observation."""
        self._require_dimension()
        return Predictive(self.family, self._predictive())

    @quiet
    def mean(self) -> dict[str, Any]:
        """Return the expectation of each textbook parameter."""
        self._require_dimension()
        return {name: plain(x) for name, x in self._means().items()}

    @quiet
    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Return the central credible interval of each textbook parameter, as (lower, upper)."""
        self._require_dimension()
        ends = self._quantiles(inputs.tail_areas(level)[:, None])
        return {name: (plain(x[0]), plain(x[1])) for name, x in ends.items()}

    @quiet
    def expected_natural(self) -> Floats:
        """Return E[eta]."""
        self._require_dimension()
        return self._expected_natural()

    @quiet
    def expected_log_partition(self) -> float:
        """Return E[a(eta)]."""
        self._require_dimension()
        return float(self._expected_log_partition())

    @abstractmethod
    def _expected_natural(self) -> Floats: ...

    @abstractmethod
    def _expected_log_partition(self) -> float: ...

    @abstractmethod
    def _given(self, summary: Summary) -> Self: ...

    @abstractmethod
    def _log_normaliser(self) -> float:
        """Return the log of the integral of the prior's kernel, up to a constant."""

    @abstractmethod
    def _predictive(self) -> Batched: ...

    @abstractmethod
    def _means(self) -> dict[str, Any]: ...

    @abstractmethod
    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        """Return each parameter's quantiles at a column of probabilities."""

    def _sized(self, summary: Summary) -> Self:
        """Return the prior with the dimension of these data, where that was left open."""
        return self

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _positive(self, *names: str) -> None:
        self._set(**{name: inputs.number(getattr(self, name), name) for name in names})

    def _require_dimension(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Predictive:
    """For vectors and matrices, `var` gives the variance of each entry."""

    family: ExponentialFamily
    distribution: Batched

    @quiet
    def mean(self) -> Any:
        """Return the mean of a new observation."""
        return plain(self.distribution.mean())

    @quiet
    def var(self) -> Any:
        """Return the variance of a new observation, with the doubt about the parameters."""
        return plain(self.distribution.var())

    @quiet
    def logpdf(self, y: Any) -> Any:
        """Return the log density, or the log probability of a discrete value."""
        return self.family.log_density(self.distribution, y)

    @quiet
    def cdf(self, y: Any) -> Any:
        """Return P(Y <= y)."""
        return self._tail(y, 0)

    @quiet
    def sf(self, y: Any) -> Any:
        """Return P(Y > y)."""
        return self._tail(y, 1)

    @quiet
    def ppf(self, q: Any) -> Any:
        """Return the least y whose `cdf` is q or more."""
        q = floats(q, "q")
        inputs.require(~((q < 0) | (q > 1)), q, "q must be from 0 to 1")
        return plain(self._ordered().ppf(q.ravel()).reshape(q.shape))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the central interval with this probability."""
        lower, upper = self.ppf(inputs.tail_areas(level)).tolist()
        return lower, upper

    @quiet
    def sample(self, size: Any = None, seed: Any = None) -> Any:
        """Return draws, along the first axes."""
        return self.family.draw(
            self.distribution, inputs.sample_shape(size), inputs.generator(seed)
        )

    def _tail(self, y: Any, side: int) -> Any:
        dist, y = self._ordered(), floats(y, "y")
        return plain(np.exp(dist.log_tails(y.ravel())[side]).reshape(y.shape))

    def _ordered(self) -> Distribution:
        if isinstance(self.distribution, Batch) and isinstance(self.distribution.rows, Univariate):
            return self.distribution.rows
        raise InputError(
            f"Values of the {self.family.name} family have no order, and so no tails or "
            "quantiles. Use mean(), var(), logpdf() or sample()."
        )
