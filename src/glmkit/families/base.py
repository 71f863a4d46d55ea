"""What every family states: its response, linear predictors, likelihood and distribution."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError
from glmkit.families.likelihood import Curvature, Derivatives, Likelihood, ScoreForm
from glmkit.families.links import LINKS, Link
from glmkit.families.support import Support
from glmkit.families.totals import Average, OuterParameter, Total

Fault: TypeAlias = Literal[
    "wider", "narrower", "more zeros", "fewer zeros", "right", "left", "heavy", "light",
    "spread", "funnel",
]  # fmt: skip
SPREAD = 'Try dispersion="{terms}".'
ROBUST = "Use fit.robust() for standard errors that do not depend on it."

FAR = 8.0  # on a log or logit scale, where a limit may be suspected of being the maximum
PINNED = 200.0  # and where the likelihood has reached that limit, to rounding
MOVING = 0.01  # the change in a margin, in one Newton step, that shows it has not settled
_RETURNING, _FAR_OUT = 0.5, 15.0
_ONE = np.ones(1)


class Predictor(NamedTuple):
    """One linear predictor. With no formula it is a single parameter shared by all rows.

    That of "trials" has no coefficients. Its offset tells the likelihood each row's log trials.
    """

    name: str = ""  # the prefix of its coefficients, or that parameter's name
    formula: Literal["mean", "dispersion", "zeros", "trials"] | None = "mean"
    meaning: str = ""  # for the summary
    hidden: bool = False  # reported on the family, as theta is, and not among the coefficients


class Constant(NamedTuple):
    """A number such as theta, which the user gives or the fit estimates."""

    name: str
    value: float
    se: float | None
    estimated: bool


@dataclass(frozen=True)
class Family(Likelihood):
    """The distribution of a response given its linear predictors, eta, of shape (K, rows).

    A subclass gives `distribution`, `derivatives` and `starts`. `VarianceFamily` is the short way
    to write one with a single predictor.
    """

    link: Link
    estimated: bool = field(default=False, kw_only=True)  # of its constant, if it has one

    name: ClassVar[str]
    default_link: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = (*LINKS, "power")
    support: ClassVar[Support] = Support("numbers")
    response: ClassVar[Literal["number", "binary", "classes", "ordered", "shares"]] = "number"
    options: ClassVar[tuple[str, ...]] = ()  # what `configured` takes
    free_dispersion: ClassVar[bool] = False  # estimated from Pearson residuals, after the fit
    quasi: ClassVar[bool] = False  # a mean and a variance, but no likelihood
    deviance_is_chi_square: ClassVar[bool] = False  # exactly, so that phi is deviance over rows
    is_normal: ClassVar[bool] = False
    location_scale: ClassVar[bool] = False  # so that it suits a transformed response
    heavy_tailed: ClassVar[bool] = False  # outliers can give the likelihood peaks of their own
    mixture: ClassVar[bool] = False  # as can a component whose weight is the second predictor
    intercept_in_cuts: ClassVar[bool] = False  # the later predictors take the first one's intercept
    cut_at_zero: ClassVar[bool] = False  # a cut point fits the number of zeros
    needs: ClassVar[str] = ""  # the rows that `informative` marks, and what to do if there are none
    exact_limits: ClassVar[bool] = False  # a row whose margin is infinite is fitted exactly
    longest_step: ClassVar[float] = 1.0  # more could leap past the peak, onto a plateau
    # What to try when a check finds each fault. {y} is the response and {terms} a formula.
    remedies: ClassVar[dict[Fault, str]] = {}
    extensions: ClassVar[tuple[str, ...]] = ()  # the family made wider, and given extra zeros
    special_case_of: ClassVar[tuple[str, ...]] = ()  # the families that are this at a shape of 1
    advice_if_separated: ClassVar[str] = (
        "For finite estimates, merge the levels or remove the terms at fault."
    )

    def loss(self, y: Floats, eta: Floats) -> Floats:
        """Return minus each row's log density, which is not finite where eta is impossible."""
        return self._inside(-self.distribution(eta, _ONE, _ONE).logpdf(y), eta)

    def information_slope(
        self, y: Floats, eta: Floats, k: int, step: Floats, derivatives: Derivatives
    ) -> Floats:
        """Return the observed information's derivative in predictor k, (K, K, rows).

        This is a central difference over `step`. The `derivatives` at eta may give it exactly.
        """
        shift = np.zeros(eta.shape)
        shift[k] = step
        above, below = (
            self.derivatives(y, eta + d, Curvature.OBSERVED)[1] for d in (shift, -shift)
        )
        return (above - below) / (2 * step)

    @abstractmethod
    def starts(self, average: Average) -> list[Floats]:
        """Return constant values of eta to start from. A pilot's fit stands for the first."""

    @abstractmethod
    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        """Return y's distribution at dispersion `phi`; if discrete, its count's over `units`."""

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (Predictor(),)

    @property
    def classes(self) -> tuple[object, ...]:
        """The columns of the mean, where it has several."""
        return ()

    @property
    def constant(self) -> Constant | None:
        return None

    @property
    def of_counts(self) -> bool:
        """Whether the mean is a rate of events."""
        return self.support.discrete

    @property
    def correlated_trials(self) -> bool:
        """Whether a row's likelihood is more than the product of those of its single trials."""
        return any(predictor.formula == "trials" for predictor in self.predictors)

    @property
    def least_squares(self) -> bool:
        """Whether the loss is exactly quadratic in the coefficients."""
        return False

    @property
    def pilot(self) -> Family | None:
        """A family of one predictor whose fit starts the mean."""
        return None

    @property
    def canonical(self) -> bool:
        """Whether the information is known not to depend on y, which saves work."""
        return False

    @property
    def score_form(self) -> ScoreForm | None:
        return None

    @property
    def variance_function(self) -> Callable[[Floats], Floats] | None:
        """V(mu), if the variance is that times a dispersion that all rows share."""
        return None

    @property
    def has_excess(self) -> bool:
        """Whether it has estimated a variance beyond the Poisson's, which phi then multiplies."""
        return False

    def values(self, y: Floats) -> Floats:
        """Return each row's response as a plain number, where y holds more than that."""
        return y

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's squared error over its variance at a dispersion of 1."""
        mean = self.mean(eta)
        error = (y == np.arange(len(mean))[:, None] if mean.ndim > y.ndim else y) - mean
        return np.where(error == 0, 0.0, error**2 / self.distribution(eta, _ONE, _ONE).var())

    def excess_loss(self, y: Floats, eta: Floats) -> Floats:
        """Return each row's loss beyond what it would be at mu = y, which is half its deviance."""
        fitted, saturated = (
            self.distribution(at, _ONE, _ONE) for at in (eta, np.vstack([self.link(y), eta[1:]]))
        )
        return saturated.logpdf(y) - fitted.logpdf(y)

    def loglik(self, deviance: float, total: Total) -> float:
        """Return the log-likelihood of a fit with this deviance, maximised over any dispersion."""
        return -deviance / 2

    def ml_dispersion(self, deviance: float, total: Total) -> float:
        """Return the dispersion at which `loglik` is taken."""
        return 1.0

    def configured(self, **options: object) -> Self:
        return self

    def with_constant(self, value: float, se: float | None = None) -> Self:
        """Return the family with this value of its constant."""
        assert self.constant is not None
        changes: dict[str, Any] = {self.constant.name: value, f"{self.constant.name}_se": se}
        return replace(self, **changes)

    def with_fixed_constant(self) -> Self:
        """Return the family with any profiled constant held, as two deviances need to compare."""
        return replace(self, estimated=False) if self.profiled else self

    @property
    def profiled(self) -> bool:
        """Whether it has a constant to estimate that is not one of its predictors."""
        return self.estimated and not self.predictors[-1].hidden

    def with_joint_constants(self) -> Family:
        """Return the family with any free dispersion, then any profiled constant, as predictors."""
        return self.with_dispersion() if self.free_dispersion or self.profiled else self

    @property
    def constant_predictor(self) -> float:
        """The value that its constant has as a predictor."""
        return math.log(self.constant.value) if self.constant else math.nan

    def at_constant_predictor(self, eta: float, se: float) -> Self:
        """Return the family with the constant that this value of the predictor stands for."""
        return self.with_constant(math.exp(eta), math.exp(eta) * se)

    def outer_parameter(self, total: Total, earlier_rows: int) -> OuterParameter[Family] | None:
        """Return its constant as the outer loop sees it, if that loop can estimate it.

        In an update, the constant's present value is the estimate from some earlier rows.
        """
        return None

    def with_classes(self, classes: tuple[object, ...], unused: tuple[object, ...] = ()) -> Self:
        """Return the family for the classes or shares that the data turn out to have."""
        return self

    def with_dispersion(self) -> Family:
        """The family whose dispersion has a predictor of its own."""
        if any(predictor.formula == "dispersion" for predictor in self.predictors):
            return self
        raise InputError(
            f"The {self.name} family takes no dispersion formula. Leave it out, or use "
            "one that has a dispersion, such as gaussian, gamma, beta, beta_binomial or "
            "negative_binomial."
        )

    def mean(self, eta: Floats) -> Floats:
        """Return the mean, which is NaN where eta stands for none that the family allows."""
        low, high = self.eta_range
        return np.where((eta[0] < low) | (eta[0] > high), np.nan, self.link.inverse(eta[0]))

    @property
    def weight_effect(self) -> Floats | None:
        """What log(weight) adds to each predictor, where one of them is a dispersion."""
        return None

    @property
    def mean_link(self) -> Link | None:
        """The scale for intervals of a mean that depends on several predictors."""
        return None

    @property
    def contrasts(self) -> Floats:
        """The combinations of eta whose limits, under separation, fix a prediction."""
        return np.eye(len(self.predictors))

    def informs(self, y: Floats) -> Mask:
        """Return, for each predictor, the rows whose likelihood depends on it."""
        return np.ones((len(self.predictors), y.shape[-1]), bool)

    def informative(self, y: Floats, trials: Floats | None) -> Mask:
        """Return the rows of the kind that it `needs`."""
        return np.ones(y.shape[-1], bool)

    def margins(self, y: Floats) -> Floats:
        """Return the M combinations of eta on which each row's likelihood depends, (M, K, rows)."""
        return np.broadcast_to(self.contrasts[..., None], (*self.contrasts.shape, y.shape[-1]))

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        """Return which margins could fall, and which rise, to infinity at a finite loss."""
        never = np.zeros(margins.shape, bool)
        return never, never

    def separation_sign(self, y: Floats) -> Floats:
        """Return the sign of the infinite eta at which a row is fitted perfectly, or else 0."""
        return np.zeros(y.shape[-1])

    def limit_signs(self, y: Floats, margins: Floats, motion: Floats) -> Floats:
        """Return the infinity that each margin may be heading for, or 0, given its Newton step."""
        falling, rising = self.limit_directions(y, margins)
        heading = np.sign(np.where(np.abs(motion) > MOVING, motion, margins))
        sign = np.where(falling & rising, heading, 1.0 * rising - falling)
        far = (sign * margins > _FAR_OUT) & (sign * motion > -_RETURNING)
        return sign * ((sign * motion > MOVING) | far)

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        """Return what to add to eta to put the margins that have a sign at their limits."""
        return PINNED * signs[: len(self.predictors)]

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        """eta, given for each contrast whether it is finite (0), +-inf or open (NaN)."""
        return eta + limits

    def scale_direction(self, eta: Floats) -> Floats | None:
        """The direction in each row's eta that changes its spread alone, if there is one."""
        which = np.array([predictor.formula == "dispersion" for predictor in self.predictors])
        return np.broadcast_to(which[:, None], eta.shape) if which.any() else None

    def remedy(self, fault: Fault, y: Floats | None) -> str:
        """A funnel is spread that follows the mean; "right" and "left" name a long tail."""
        if fault in ("spread", "funnel") and fault not in self.remedies:
            modelled = any(predictor.formula == "dispersion" for predictor in self.predictors)
            return SPREAD if modelled else self.remedies.get("spread", ROBUST)
        return self.remedies.get(fault, f"Look for a missing predictor. {ROBUST}")

    def remarks(self) -> list[str]:
        """Whatever the summary should say of the fitted family."""
        return []

    @property
    def means(self) -> tuple[float, float]:
        """The open interval of means that both the family and its link allow."""
        return max(self.support.low, self.link.means[0]), min(self.support.high, self.link.means[1])

    @cached_property
    def eta_range(self) -> tuple[float, float]:
        """The interval of the first predictor that gives those means."""
        if np.isinf(self.means).all():
            return -np.inf, np.inf
        with np.errstate(divide="ignore"):
            low, high = np.sort(self.link(np.array(self.means)))
        return float(low), float(high)

    @cached_property
    def has_edge(self) -> bool:
        return bool(np.isfinite(self.eta_range).any())

    def clearance(self, eta: Floats) -> Floats:
        """Return how far the first predictor lies inside `eta_range`."""
        low, high = self.eta_range
        return np.minimum(eta - low, high - eta)

    def _inside(self, loss: Floats, eta: Floats) -> Floats:
        return np.where(self.clearance(eta[0]) > 0, loss, np.inf) if self.has_edge else loss
