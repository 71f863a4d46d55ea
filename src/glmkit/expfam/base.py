"""What an exponential family states, and all that follows from it.

The textbook's E[T], entropy and divergence subtract large numbers wherever the mean dwarfs the
spread. So we expand about m = E[y]: E[T] = T(m) + J, where J is Jensen's gap. As log p - log b is
linear in T, its expectation is its value at m, which is known accurately, plus eta . J.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import InputError, counted, listed, shown
from glmkit.expfam import inputs
from glmkit.expfam.batches import Batched
from glmkit.expfam.inputs import floats, plain, quiet, require
from glmkit.expfam.prior import Prior
from glmkit.expfam.summary import Summary


@dataclass(frozen=True)
class ExponentialFamily(ABC):
    """p(y) = b(y) exp(eta . T(y) - a(eta)).

    eta and T lie along the last axis, and any axes before it are a batch. The fields are constants.
    """

    name: ClassVar[str]
    support: ClassVar[str]  # the possible y, in words
    domain: ClassVar[str]  # the possible eta, in words
    axes: ClassVar[int] = 0  # of one observation
    width: ClassVar[int | None] = 1  # of eta, or None if it depends on the data
    curvature: ClassVar[tuple[int, ...]] = (0,)  # of each entry of T: convex 1, concave -1, or 0
    conjugate: ClassVar[type[Prior] | None] = None

    @quiet
    def sufficient(self, y: Any) -> Floats:
        """Return T(y), with a row for each observation."""
        return self._sufficient(self._possible(y))

    @quiet
    def log_base(self, y: Any) -> Any:
        """Return log b(y)."""
        return plain(self._log_base(self._possible(y)))

    @quiet
    def log_partition(self, eta: Any) -> Any:
        """Return a(eta)."""
        return plain(self._log_partition(self._eta(eta)))

    @quiet
    def logpdf(self, y: Any, eta: Any) -> Any:
        """Return the log density, -inf outside the support. A batch of eta is broadcast."""
        eta = self._eta(eta)
        return self.log_density(self._distribution(eta), y, eta.shape[:-1])

    @quiet
    def mean(self, eta: Any) -> Any:
        """Return E[T], the gradient of a."""
        return self._like(eta, self._mean(self._eta(eta)))

    @quiet
    def natural(self, mean: Any) -> Any:
        """Return the eta at which E[T] is `mean`."""
        moments = self._vector(mean, "mean")
        eta = self._solve(*self._split(moments))
        rule = f"mean must be E[T] under some {self.name} distribution"
        require(self._sound(eta), moments, rule, "For textbook terms use from_parameters.")
        return self._like(mean, eta)

    @quiet
    def fisher(self, eta: Any) -> Any:
        """Return Cov[T], the Hessian of a."""
        return self._like(eta, self._fisher(self._eta(eta)))

    @quiet
    def entropy(self, eta: Any) -> Any:
        """Return the entropy in nats."""
        return plain(self._entropy(self._eta(eta)))

    @quiet
    def kl(self, eta: Any, other: Any) -> Any:
        """Return E[log p(y; eta) - log p(y; other)], with y drawn under eta."""
        eta, other = self._eta(eta), self._eta(other)
        if eta.shape[-1] != other.shape[-1]:
            raise InputError(f"eta has {eta.shape[-1]} entries, but other has {other.shape[-1]}.")
        inputs.common_shape(eta=eta.shape[:-1], other=other.shape[:-1])
        return plain(np.maximum(self._kl(eta, other), 0))

    @quiet
    def sample(self, eta: Any, size: Any = None, seed: Any = None) -> Any:
        """Return `size` draws along the first axis, for each eta of a batch."""
        eta = self._eta(eta)
        shape = inputs.sample_shape(size) + eta.shape[:-1]
        return self.draw(self._distribution(eta), shape, inputs.generator(seed))

    @quiet
    def parameters(self, eta: Any) -> dict[str, Any]:
        """Return eta in textbook terms."""
        return {name: plain(x) for name, x in self._parameters(self._eta(eta)).items()}

    @quiet
    def from_parameters(self, **parameters: Any) -> Floats:
        """Return eta, given the textbook parameters."""
        names = list(inspect.signature(self._from_parameters).parameters)
        if set(parameters) != set(names):
            raise InputError(f"The parameters of the {self.name} family are {listed(names)}.")
        arrays = {name: floats(x, name) for name, x in parameters.items()}
        try:
            eta = self._vector(self._from_parameters(**arrays), "eta")
            if self._sound(eta).all():
                return eta
        except (ValueError, IndexError):
            pass  # their shapes do not agree
        given = ", ".join(f"{name} = {shown(x.tolist())}" for name, x in arrays.items())
        raise InputError(f"No {self.name} distribution has {given}. Check the ranges and shapes.")

    @quiet
    def summarize(self, y: Any, weights: Any = None) -> Summary:
        """Return these observations' sufficient statistics. A weight of 3 equals three copies."""
        if isinstance(y, Summary):
            if weights is not None:
                raise InputError("A summary already holds its weights. Give them to summarize(y).")
            return Summary.empty(self) + y
        y = np.ascontiguousarray(self._rows(y))  # so that no digit depends on the layout
        w = inputs.weights(weights, len(y))
        if not w.any():
            return Summary.empty(self)
        self._require_support(y, ignored=w == 0)
        return self._summary(y, w) if w.all() else self._summary(y[w > 0], w[w > 0])

    @quiet
    def fit(self, y: Any, weights: Any = None) -> Floats:
        """Return the maximum-likelihood eta, from observations or their summary."""
        summary = self.summarize(y, weights)
        if not summary.count:
            raise InputError("There are no observations to fit, or their weights are all zero.")
        eta = self._solve(np.asarray(summary.mean), summary.gap / summary.count)
        if not self._sound(eta):
            advice = "Add data, or use prior()." if self.conjugate else "Add data."
            raise InputError(
                f"The {self.name} family has no finite estimate: {self._cause(summary)}. {advice}"
            )
        return eta

    def prior(self, *hyperparameters: Any, **named: Any) -> Any:
        """Return the conjugate prior. Each of its hyperparameters has a default."""
        if self.conjugate is None:
            raise InputError(
                f"The {self.name} family has no conjugate prior here. There is one for normal, "
                "multivariate_normal, bernoulli, binomial, categorical, poisson and exponential, "
                'and for get("wishart", df=...).'
            )
        return self.conjugate.of(self, *hyperparameters, **named)

    # For summaries and priors.

    def log_density(self, dist: Batched, y: Any, batch: tuple[int, ...] = ()) -> Any:
        y, mean = self._shaped(self._numbers(y)), dist.mean()
        if self.axes and y.shape[-1] != mean.shape[-1]:
            raise InputError(
                f"The distribution has {counted(mean.shape[-1], 'dimension')}, but y has shape "
                f"{y.shape}. Put one observation in each row."
            )
        inputs.common_shape(y=self._batch(y), eta=batch)
        return plain(dist.logpdf(y))

    def draw(self, dist: Batched, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return plain(dist.sample(rng, shape))

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        """Return the weighted sum of T(y) - T(m) - T'(m) delta, where delta = y - m."""
        return np.zeros_like(self.at_mean(m))

    def at_mean(self, m: Floats) -> Floats:
        """Return T(m)."""
        return self._sufficient(m)

    def aligned(self, one: Summary, other: Summary) -> tuple[Summary, Summary]:
        if one.centre.shape != other.centre.shape:
            raise InputError(
                f"Summaries of observations with shapes {one.centre.shape} and "
                f"{other.centre.shape} cannot be added. Give both the same columns."
            )
        return one, other

    def could_average(self, m: Floats) -> bool:
        """Tell whether some data could have this mean."""
        return m.ndim == self.axes and len(set(m.shape)) <= 1 and bool(self._supports(m))

    def could_spread(self, m: Floats, gap: Floats) -> bool:
        """Tell whether some data with that mean could have this gap."""
        signed = (gap == 0) | (np.sign(gap) == self.curvature)
        return gap.shape == self.at_mean(m).shape and bool(signed.all())

    # What a family states.

    @abstractmethod
    def _distribution(self, eta: Floats) -> Batched: ...

    @abstractmethod
    def _supports(self, y: Floats) -> Mask: ...

    @abstractmethod
    def _log_partition(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def _solve(self, m: Floats, gap: Floats) -> Floats:
        """Return the eta with E[y] = m and E[T] = T(m) + gap, or an unsound one if none has."""

    @abstractmethod
    def _parameters(self, eta: Floats) -> dict[str, Floats]: ...

    @abstractmethod
    def _from_parameters(self, *args: Any, **kwargs: Any) -> Floats: ...

    # And what it states only if T is not y itself, b is not 1, or some eta is impossible.

    def _sufficient(self, y: Floats) -> Floats:
        return y[..., None].copy()

    def _log_base(self, y: Floats) -> Floats:
        return np.zeros(self._batch(y))

    def _allows(self, eta: Floats) -> Mask:
        return np.ones(eta.shape[:-1], bool)

    def _jensen(self, eta: Floats) -> Floats:
        """Return E[T] - T(E[y])."""
        return np.zeros_like(eta)

    def _base_jensen(self, eta: Floats) -> Floats | float:
        """Return E[log b] - log b(E[y])."""
        return 0.0

    def _fisher(self, eta: Floats) -> Floats:
        return self._distribution(eta).var()[..., None, None]

    def _centre(self, moments: Floats) -> Floats:
        """Return E[y], given E[T]."""
        return moments[..., 0]

    def _cause(self, summary: Summary) -> str:
        """Say why these data have no estimate."""
        return f"all the observations equal {shown(np.asarray(summary.mean).tolist())}"

    def _fits(self, width: int) -> bool:
        return width == self.width

    # What follows.

    def _mean(self, eta: Floats) -> Floats:
        return self.at_mean(self._distribution(eta).mean()) + self._jensen(eta)

    def _split(self, moments: Floats) -> tuple[Floats, Floats]:
        m = self._centre(moments)
        return m, moments - self.at_mean(m)

    def _entropy(self, eta: Floats) -> Floats:
        dist = self._distribution(eta)
        return (
            -dist.logpdf(dist.mean()) - np.vecdot(eta, self._jensen(eta)) - self._base_jensen(eta)
        )

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        p, q = self._distribution(eta), self._distribution(other)
        return p.logpdf(m := p.mean()) - q.logpdf(m) + np.vecdot(eta - other, self._jensen(eta))

    def _summary(self, y: Floats, w: Floats) -> Summary:
        return Summary.pooled(self, y, w, log_base=float(w @ self._log_base(y)))

    # Reading arguments.

    def _numbers(self, y: Any) -> Floats:
        return floats(y, "y")

    def _shaped(self, y: Floats) -> Floats:
        each = y.shape[len(self._batch(y)) :]
        if len(each) < self.axes or len(set(each)) > 1 or 0 in each:
            raise self._misshapen(y)
        return y

    def _rows(self, y: Any) -> Floats:
        """Return observations along the first axis. One alone, or a lone column, will do."""
        if np.shape(y := self._numbers(y))[:1] == (0,):
            return y
        y = self._shaped(y[:, 0] if not self.axes and y.shape[1:] == (1,) else y)
        if len(self._batch(y)) > 1:
            raise self._misshapen(y)
        return y if self._batch(y) else y[None]

    def _possible(self, y: Any) -> Floats:
        self._require_support(y := self._shaped(self._numbers(y)))
        return y

    def _require_support(self, y: Floats, ignored: Mask | bool = False) -> None:
        rule = f"For the {self.name} family, y must be {self.support}"
        require(self._supports(y) | ignored, y, rule, "Correct or remove those observations.")

    def _misshapen(self, y: Floats) -> InputError:
        return InputError(
            f"For the {self.name} family, y must be {self.support}, one after another along the "
            f"first axis, but it has shape {y.shape}."
        )

    def _batch(self, y: Floats) -> tuple[int, ...]:
        return y.shape[: y.ndim - self.axes]

    def _vector(self, given: Any, name: str) -> Floats:
        x = floats(given, name)
        x = x[..., None] if self._is_bare(x) else x
        if not (x.ndim and self._fits(x.shape[-1])):
            raise InputError(
                f"{name} has shape {x.shape}, which does not suit the {self.name} family. Along "
                f"its last axis, eta is {self.domain}."
            )
        return x

    def _is_bare(self, x: Any) -> bool:
        """Tell whether a family's one parameter was given without its axis."""
        return self.width == 1 and np.shape(x)[-1:] != (1,)

    def _like(self, given: Any, result: Floats) -> Any:
        return plain(result.reshape(np.shape(given))) if self._is_bare(given) else result

    def _sound(self, eta: Floats) -> Mask:
        return np.isfinite(eta).all(axis=-1) & self._allows(eta)

    def _eta(self, given: Any) -> Floats:
        eta = self._vector(given, "eta")
        rule = f"For the {self.name} family, eta must be {self.domain}"
        require(self._sound(eta), eta, rule, "For textbook terms use from_parameters.")
        return eta


def join(*parts: Floats | float) -> Floats:
    """Stack numbers as the entries of a last axis."""
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def symmetric(a: Floats, b: Floats, c: Floats) -> Floats:
    """Return [[a, b], [b, c]]."""
    return np.stack([join(a, b), join(b, c)], axis=-2)
