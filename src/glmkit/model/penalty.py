"""The penalties that can be asked for, and the record of a fitted elastic net."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown
from glmkit.families.base import Family


@dataclass(frozen=True)
class ElasticNet:
    """The penalty alpha (l1_ratio |b|_1 + (1 - l1_ratio) |b|^2 / 2), added to the mean loss.

    Args:
        alpha: Its strength, or "cv" to choose that by cross-validation.
        l1_ratio: 1 for the lasso, 0 for ridge regression, or anything between.
        standardize: Penalize each coefficient times the standard deviation of its column.
            Coefficients are reported in the original units either way.
        terms: The terms to penalize, named as in `anova`. By default, all but the intercepts
            and the smooths.
        folds: For "cv", how many parts the rows are split into, or a column whose values are
            the parts.
        seed: For "cv", fixes that split.
        rule: For "cv", "min" takes the least held-out deviance, and "1se" the strongest penalty
            within one standard error of it.
    """

    alpha: float | Literal["cv"]
    l1_ratio: float = 1.0
    standardize: bool = True
    _: KW_ONLY
    terms: Sequence[str] | None = None
    folds: int | str = 10
    seed: int = 0
    rule: Literal["min", "1se"] = "min"

    def __post_init__(self) -> None:
        def within(value: Any, low: float, high: float = 1e300, kind: Any = Real) -> bool:
            return isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high

        chosen = isinstance(self.alpha, str) and self.alpha == "cv"
        if isinstance(self.terms, str | list | tuple | set | pd.Index):
            terms = [self.terms] if isinstance(self.terms, str) else self.terms
            object.__setattr__(self, "terms", tuple(terms))
        named = isinstance(self.terms, tuple) and {isinstance(x, str) for x in self.terms} == {True}
        rules = {
            "alpha": (chosen or within(self.alpha, 0), 'a number from 0 up, or "cv"'),
            "l1_ratio": (within(self.l1_ratio, 0, 1), "from 0 (ridge) to 1 (lasso)"),
            "standardize": (self.standardize in (True, False), "True or False"),
            "terms": (self.terms is None or named, 'a list of terms, such as ["age", "region"]'),
            "folds": (
                isinstance(self.folds, str) or within(self.folds, 2, kind=Integral),
                "a column or a whole number from 2 up",
            ),
            "seed": (within(self.seed, 0, kind=Integral), "a whole number from 0 up"),
            "rule": (self.rule in ("min", "1se"), '"min" or "1se"'),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {wanted}, not {shown(getattr(self, name))}.")


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """An elastic net as fitted."""

    alpha: float
    l1_ratio: float
    standardize: bool
    df: float  # the effective number of coefficients
    cv: pd.DataFrame | None = field(repr=False)  # by alpha: held-out deviance, se and nonzero
    strengths: Floats | None = field(default=None, repr=False)  # of a ridge, in working units
    total_weight: float = field(default=0.0, repr=False)  # of the rows, which those grow with
    terms: Sequence[str] | None = None  # if only some are penalized
    smoothing: Floats | None = field(default=None, repr=False)  # of any smooths, along its path
    # A lasso leaves no covariance to give these: `Estimate.smoothed`, and each group's edf.
    smoothed: Floats | None = field(default=None, repr=False)
    group_edf: Sequence[float] | None = field(default=None, repr=False)

    @property
    def asked(self) -> ElasticNet:
        """The penalty that gives this one, with no cross-validation."""
        return ElasticNet(self.alpha, self.l1_ratio, self.standardize, terms=self.terms)

    @property
    def name(self) -> str:
        names = {0.0: "ridge", 1.0: "lasso"}
        return names.get(self.l1_ratio, f"elastic net with l1_ratio {self.l1_ratio:g}")


PenaltyChoice: TypeAlias = Literal["firth"] | ElasticNet | None


def takes_firth(family: Family) -> bool:
    """Counts of events or classes with no dispersion, whose information is bounded at any edge."""
    counts = family.support.rates and not family.correlated_trials
    return (counts or family.response == "classes") and not family.has_edge


def checked(penalty: object, family: Family) -> PenaltyChoice:
    if penalty is None or isinstance(penalty, ElasticNet):
        return penalty if penalty and penalty.alpha != 0 else None
    if not (isinstance(penalty, str) and penalty == "firth"):
        raise InputError(
            f'penalty must be "firth" or gk.ElasticNet(alpha, l1_ratio), not {shown(penalty)}. '
            'For the lasso, write gk.ElasticNet("cv").'
        )
    if not takes_firth(family):
        raise InputError(
            f"Firth's penalty does not suit the {family.name} family with the {family.link.name} "
            "link. It is for binomial fits with a probability link, Poisson fits with the log "
            "link, and multinomial fits; for others use gk.ElasticNet(alpha, l1_ratio=0)."
        )
    return "firth"
