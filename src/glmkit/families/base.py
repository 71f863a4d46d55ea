"""What every family states: its response, its linear predictors, its likelihood and its law."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.links import LINKS, Link
from glmkit.families.support import Support

Fault: TypeAlias = Literal[
    "wider", "narrower", "more zeros", "fewer zeros", "right", "left", "heavy", "light",
    "spread", "funnel",
]  # fmt: skip
SPREAD = 'Try dispersion="{terms}".'
ROBUST = "Use fit.robust() for standard errors that do not depend on it."


class Predictor(NamedTuple):
    """One linear predictor. With no formula it is a single parameter shared by all rows."""

    name: str = ""  # the prefix of its coefficients, or that parameter's name
    formula: Literal["mean", "dispersion", "zeros"] | None = "mean"
    meaning: str = ""  # for the summary
    hidden: bool = False  # reported on the family, as theta is, and not among the coefficients


class Constant(NamedTuple):
    """A number such as theta, which the user gives or the fit estimates."""

    name: str
    value: float
    se: float | None
    estimated: bool


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a response given its linear predictors, eta, of shape (K, rows)."""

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
    location_scale: ClassVar[bool] = False  # so that it can be the law of a transformed response
    # What to try when a check finds each fault. {y} is the response and {terms} a formula.
    remedies: ClassVar[dict[Fault, str]] = {}
    rivals: ClassVar[tuple[str, ...]] = ()  # the same law made wider, and given extra zeros
    advice_if_separated: ClassVar[str] = (
        "For finite estimates, merge the levels or remove the terms at fault."
    )

    @abstractmethod
    def loss(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives: ...

    @abstractmethod
    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        """The law of y at dispersion `phi`; for a discrete y, of the count over `units` of it."""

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
    def least_squares(self) -> bool:
        """Whether the loss is exactly quadratic in the coefficients."""
        return False

    def configured(self, **options: object) -> Self:
        return self

    def with_classes(self, classes: tuple[object, ...]) -> Self:
        """The family for the classes or shares that the data turn out to have."""
        return self

    def with_dispersion(self) -> Family:
        """The family whose dispersion has a predictor of its own."""
        if any(predictor.formula == "dispersion" for predictor in self.predictors):
            return self
        raise InputError(
            f"The {self.name} family takes no dispersion formula. Leave it out, or use gaussian, "
            "gamma, inverse_gaussian, negative_binomial, beta or student_t."
        )

    def mean(self, eta: Floats) -> Floats:
        """NaN where eta stands for no mean that the family allows."""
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

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        """eta, given for each contrast whether it is finite (0), +-inf or open (NaN)."""
        return eta + limits

    def spreading(self, eta: Floats) -> Floats | None:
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
        """How far the first predictor lies inside that interval."""
        low, high = self.eta_range
        return np.minimum(eta - low, high - eta)

    def _inside(self, loss: Floats, eta: Floats) -> Floats:
        return np.where(self.clearance(eta[0]) > 0, loss, np.inf) if self.has_edge else loss
