"""Distributions whose parameters run over rows, adapted to batches of any shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.distributions.categorical import Categorical
from glmkit.distributions.dirichlet import Dirichlet

SIMPLEX_SLACK = 1e-6  # shares from a file, or in single precision, sum to 1 only roughly


class Batched(Protocol):
    """Batch axes come first, and then those of one observation."""

    def mean(self) -> Floats: ...

    def var(self) -> Floats: ...

    def logpdf(self, y: Floats) -> Floats: ...

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Return draws of a shape that ends with that of the batch."""
        ...


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Distribution
    shape: tuple[int, ...]

    @classmethod
    def of(cls, kind: Callable[..., Distribution], *parameters: Floats | float) -> Self:
        arrays = np.broadcast_arrays(*parameters)
        return cls(kind(*(np.ravel(x) for x in arrays)), arrays[0].shape)

    def mean(self) -> Floats:
        return _unflatten(self.rows.mean(), self.shape)

    def var(self) -> Floats:
        return _unflatten(self.rows.var(), self.shape)

    def logpdf(self, y: Floats) -> Floats:
        return self._logpdf(y, y.shape)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return _unflatten(self._repeated(shape).sample(rng), shape)

    def _logpdf(self, y: Floats, observations: tuple[int, ...]) -> Floats:
        shape, each = np.broadcast_shapes(observations, self.shape), y.shape[len(observations) :]
        dist = self.rows if math.prod(self.shape) == 1 else self._repeated(shape)
        return dist.logpdf(np.broadcast_to(y, shape + each).reshape(-1, *each).T).reshape(shape)

    def _repeated(self, shape: tuple[int, ...]) -> Distribution:
        numbers = np.arange(math.prod(self.shape)).reshape(self.shape)
        return self.rows.take(np.broadcast_to(numbers, shape).ravel())


class Classes(Batch):
    def __init__(self, log_p: Floats) -> None:
        super().__init__(Categorical(log_p.reshape(-1, log_p.shape[-1]).T), log_p.shape[:-1])

    def logpdf(self, y: Floats) -> Floats:
        known = np.isin(y, np.arange(len(self.rows.mean()))) | np.isnan(y)
        return np.where(known, super().logpdf(np.where(known, y, 0)), -np.inf)


class Shares(Batch):
    def __init__(self, alpha: Floats) -> None:
        super().__init__(Dirichlet(alpha.reshape(-1, alpha.shape[-1]).T), alpha.shape[:-1])

    def logpdf(self, y: Floats) -> Floats:
        off = np.abs(y.sum(axis=-1) - 1) > SIMPLEX_SLACK
        return np.where(off | np.isinf(y).any(axis=-1), -np.inf, self._logpdf(y, y.shape[:-1]))


def _unflatten(by_row: Floats, shape: tuple[int, ...]) -> Floats:
    return by_row.T.reshape(shape + by_row.shape[:-1])
