"""The estimate as an immutable record."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.evaluate import State
from glmkit.distributions.base import Distribution, LocationScale
from glmkit.families.base import Family
from glmkit.linalg.covariance import Covariance
from glmkit.mixed.effects import RandomEffects
from glmkit.model.censoring import through
from glmkit.model.codes import ColumnKind
from glmkit.model.constraints import Kind, Restrictions
from glmkit.model.dispersion import Lazy
from glmkit.model.exposure import Exposures
from glmkit.model.observations import Dropped
from glmkit.model.penalty import Shrinkage
from glmkit.model.predictors import LinearPredictors
from glmkit.model.specification import Specification
from glmkit.model.steps import Step
from glmkit.model.survey import SurveyDesign
from glmkit.model.transform import Transform
from glmkit.model.weights import Weights
from glmkit.solver.predictor_covariance import PredictorCovariance
from glmkit.solver.problem import Solution
from glmkit.sources.base import Rows
from glmkit.tables.options import Conventions


@dataclass(frozen=True, eq=False)
class Robust:
    """A covariance that does not rely on the model's own variance."""

    name: str
    covariance: Covariance
    df: int | None = None  # for t and F, where clusters set it
    remarks: tuple[str, ...] = ()
    design_effect: float = math.nan  # of a survey: the mean eigenvalue of this over the model's
    clusters: tuple[str, ...] = ()  # the columns within which rows may be dependent
    time: str | None = None  # or along which,
    lags: int = 0  # and how far

    @staticmethod
    def is_rounding(se: Floats, model_se: Floats) -> Mask:
        """Tell where a robust standard error is zero but for rounding, and so is no result."""
        return se < 1e-6 * model_se


@dataclass(frozen=True, eq=False)
class Estimate:
    """All that inference and prediction need. Vectors cover the coefficients that users see."""

    spec: Specification
    family: Family  # as fitted, with its classes and constant
    predictors: LinearPredictors
    state: State
    solution: Solution
    nobs: int
    dropped: Dropped
    event: tuple[object, object] | None
    weights: Weights
    units: dict[str, str]  # of the predictors that were dates or durations
    ranges: dict[str, tuple[float, float]]  # of the columns that enter as numbers
    remarks: tuple[str, ...] = ()  # on how it was made, for the summary
    penalty: Literal["firth"] | Shrinkage | None = None
    robust: Robust | None = None
    transform: Transform | None = None
    ml_dispersion: Lazy[float] | None = None  # where it is free, but not in a file of version 1
    edge_rows_withheld: bool = False  # by its model file, so that fewer limits are decided
    conventions: Conventions = field(default_factory=Conventions)  # by which its file was read
    random: RandomEffects | None = None
    icc: Lazy[Floats] | None = None  # of its groups, for each predictor of the mean
    exposures: Lazy[Exposures] | None = None  # of each level, but not in a file of version 1
    kinds: dict[str, ColumnKind] = field(default_factory=dict)  # not in a file of version 1
    survey: SurveyDesign | None = None  # only while it has its rows
    steps: tuple[Step, ...] = ()  # by which `improve` chose it
    faults: tuple[str, ...] = ()  # what its checks still found at the end of `improve`

    def distribution(
        self, eta: Floats, prior_weight: Floats | None, trials: Floats | None = None
    ) -> Distribution:
        """Return the distribution of the response as the family sees it, after any transform."""
        ones = np.ones(eta.shape[1])
        if prior_weight is None:
            prior_weight = ones * (self.transform.usual_weight if self.transform else 1)
        trials = ones if trials is None else trials
        phi = self.distribution_dispersion
        return self.weights.distribution(self.family, eta, phi, prior_weight, trials)

    def errors(self, eta: Floats, prior_weight: Floats | None) -> LocationScale:
        """Return the distribution of a transformed response."""
        errors = self.distribution(eta, prior_weight)
        assert isinstance(errors, LocationScale)
        return errors

    def mean(self, eta: Floats, prior_weight: Floats | None = None, smeared: bool = True) -> Floats:
        """Return the mean, on the response's own scale."""
        if self.transform:
            smeared = smeared and not self.spec.censoring  # whose residuals are not all known
            return self.transform.mean(self.errors(eta, prior_weight), smeared)
        return self.family.mean(eta)

    def responses(self, rows: Rows) -> Floats:
        """Return the responses before any transform."""
        return through(self.transform.curve.inverse, rows.y) if self.transform else rows.y

    def unaliased(self) -> Estimate:
        """Return the estimate with aliased coefficients at 0, so that no prediction is open."""
        return replace(self, solution=replace(self.solution, aliased=None))

    @property
    def has_mean(self) -> bool:
        df = self.family.constant.value if self.family.constant else math.inf
        return not self.transform or self.transform.curve.has_moment(1, df)

    @property
    def names(self) -> list[str]:
        return self.predictors.shown_names

    @property
    def rank(self) -> int:
        return len(self.solution.estimable) - self.solution.held

    @cached_property
    def raw_coefficients(self) -> list[Floats]:
        """Each predictor's coefficients of the columns of R."""
        return self.predictors.raw_coefficients(self.solution.coefficients)

    @cached_property
    def restrictions(self) -> Restrictions:
        return Restrictions.of(self.predictors, self.spec.bounds, self.solution)

    @property
    def at_bound(self) -> dict[str, Kind]:
        """The coefficients that a constraint holds, and how."""
        return {self.predictors.names[j]: kind for j, kind in self.restrictions.held.items()}

    @property
    def shrinkage(self) -> Shrinkage | None:
        return self.penalty if isinstance(self.penalty, Shrinkage) else None

    @property
    def shrunk(self) -> bool:
        """Whether an elastic net or a smooth's penalty draws some coefficients towards zero."""
        return bool(self.shrinkage) or self.solution.penalty.smoothing is not None

    @property
    def ridge(self) -> Floats | None:
        """The precision of any normal prior on each coefficient, at a dispersion of 1."""
        net = self.shrinkage.strengths if self.shrinkage else None
        both = net, self.solution.penalty.smoothing
        found = [strengths for strengths in both if strengths is not None]
        return np.sum(found, axis=0) if found else None

    @property
    def df_model(self) -> float:
        """The rank, or the effective number of shrunken coefficients."""
        return self.shrinkage.df if self.shrinkage else self.rank - self._smoothed_df

    @property
    def n_free(self) -> float:
        """The number of coefficients that were free to move, or their effective number."""
        if self.shrinkage:
            return self.shrinkage.df
        return self.solution.covariance.rank - self._smoothed_df

    @cached_property
    def smoothed(self) -> Floats:
        """The share of a degree of freedom that smoothing takes from each coefficient."""
        if (strengths := self.solution.penalty.smoothing) is None:
            return np.zeros(len(self.solution.coefficients))
        if self.shrinkage and self.shrinkage.smoothed is not None:
            return self.shrinkage.smoothed
        variances = self.solution.covariance.of_columns(np.flatnonzero(strengths)).errors() ** 2
        return np.where(strengths > 0, strengths * variances, 0)

    @property
    def _smoothed_df(self) -> float:
        return 0 if self.solution.penalty.smoothing is None else float(self.smoothed.sum())

    def edf_of(self, columns: Integers) -> float:
        """Return the effective degrees of freedom of some coefficients."""
        held = active.confined_to(columns).rank if (active := self.solution.active) else 0
        return max(
            float((~self._all_aliased[columns]).sum() - held - self.smoothed[columns].sum()), 0
        )

    @property
    def df_resid(self) -> float:
        return self.nobs - self.df_model

    @property
    def df_tests(self) -> float:
        """The degrees of freedom of t, and of F's denominator. Infinity means z and chi-square."""
        if self.robust and self.robust.df:
            return self.robust.df
        return self.df_resid if self.family.free_dispersion and not self.random else math.inf

    @property
    def has_satterthwaite(self) -> bool:
        """Whether each linear function of the coefficients has its own degrees of freedom."""
        return not (self.robust or not self.random or self.random.covariance_errors is None)

    @property
    def design_effect(self) -> float:
        """About how many of a survey's rows are worth one independent row. It is at least 1."""
        return float(np.fmax(self.robust.design_effect, 1)) if self.robust else 1.0

    @property
    def shows_df(self) -> bool:
        """Whether tables have a column for the degrees of freedom of t."""
        return self.has_satterthwaite or bool(self.spec.survey)

    def df_of(self, functionals: Floats) -> Floats:
        """Return the degrees of freedom of t for each row's function of the working coefficients.

        They are Satterthwaite's for a mixed model, and otherwise the same for all.
        """
        if not (self.random and self.has_satterthwaite):
            return np.full(len(functionals), self.df_tests)
        return self.random.degrees_of_freedom(self.variance_errors(functionals))

    def variance_errors(self, functionals: Floats) -> Floats:
        """Return the relative errors in a mixed model's variance of each function, (r, rows)."""
        assert self.random is not None and self.random.covariance_errors is not None
        variance = (self.covariance.factor_of(functionals) ** 2).sum(axis=1)
        moves = (functionals @ self.random.covariance_errors * functionals).sum(axis=-1)
        with np.errstate(all="ignore"):
            return moves / variance

    @property
    def deviance(self) -> float:
        return 2 * self.solution.loss

    @property
    def dispersion(self) -> float:
        if self.family.free_dispersion and self.random:
            return self.random.dispersion
        if self.family.free_dispersion:
            return self.solution.pearson / self.df_resid if self.df_resid > 0 else math.nan
        return math.nan if "dispersion" in self.predictors.designs else 1.0

    @property
    def distribution_dispersion(self) -> float:
        """The dispersion of each row's distribution, which is the maximum-likelihood one."""
        return self.ml_dispersion.value if self.ml_dispersion else self.scale

    def df_corrected(self) -> Estimate:
        """Return the estimate with its dispersion corrected for the coefficients estimated.

        The factor is n / (n - p), which gives a normal model its s^2 and its exact t interval.
        """
        if not (self.ml_dispersion and self.df_resid):
            return self
        return replace(
            self, ml_dispersion=Lazy.of(self.distribution_dispersion * self.nobs / self.df_resid)
        )

    @property
    def scale(self) -> float:
        """What divides the loss to make it minus a log-likelihood."""
        return self.dispersion if self.family.free_dispersion else 1.0

    @cached_property
    def aliased(self) -> Mask:
        return self._all_aliased[self.predictors.shown]

    @cached_property
    def limits(self) -> Floats:
        """What to add to each finite number for it: 0, +-inf, or NaN if aliased or open in sign."""
        return self._all_limits[self.predictors.shown]

    @cached_property
    def exact(self) -> bool:
        """Whether the residuals are only rounding error, which no test can be based on."""
        if not (self.family.free_dispersion and self.df_resid and self.covariance.rank):
            return False
        errors = self.covariance.of_columns(self.predictors.visible).errors()
        se = errors[self.predictors.shown][self.limits == 0]
        size = np.abs(self.solution.coefficients).max(initial=self.solution.unit)
        return bool(
            se[se != 0 if self.shrinkage or self.solution.held else ...].min(initial=np.inf)
            * math.sqrt(self.nobs)
            <= 1e-14 * size
        )

    @property
    def separated(self) -> bool:
        return bool(((self.limits != 0) & ~self.aliased).any())

    @cached_property
    def coef(self) -> Floats:
        return self.all_coef[self.predictors.shown]

    @cached_property
    def se(self) -> Floats:
        return self.all_se[self.predictors.shown]

    def cov(self) -> Floats:
        self.predictors.require_few_shown("cov", "Use se, or test() for a sum or a difference.")
        root = self.predictors.to_original(
            self.reported_covariance.root_for(self.predictors.visible)
        )
        root, finite = root[self.predictors.shown], (self.limits == 0) & ~np.isnan(self.se)
        with np.errstate(over="ignore"):
            cov = np.where(np.outer(finite, finite), root @ root.T, np.nan)
        cov[~finite, ~finite] = self.se[~finite]
        return cov

    @cached_property
    def covariance(self) -> Covariance:
        """The model's own covariance of all the coefficients, in working units."""
        covariance = self.solution.covariance
        return covariance.times(self.dispersion) if self.family.free_dispersion else covariance

    def require_inference(self, wanted: str) -> None:
        """Refuse what does not hold after a lasso. On a boundary, it is left to come out as NaN."""
        if self.shrinkage:
            self.covariance.require(wanted)

    @property
    def reported_covariance(self) -> Covariance:
        """The covariance behind every standard error: the robust one, if that was asked for."""
        return self.robust.covariance if self.robust else self.covariance

    def predictor_covariance(
        self, robust: bool = False, link: bool = False, bound: bool = False
    ) -> PredictorCovariance:
        """Return the covariance of each row's predictors; with `link`, as they are reported.

        With `bound`, a lower bound will do where absorbed factors make the variances too costly.
        """
        covariance = self.reported_covariance if robust else self.covariance
        if link and self.predictors.cuts:
            covariance = covariance.mapped(self.predictors.reported)
        return PredictorCovariance.of(self.predictors.regressors(), covariance, bound)

    @cached_property
    def all_coef(self) -> Floats:
        finite = self.restrictions.exact(self.predictors.to_original(self.solution.coefficients))
        return finite + self._all_limits

    @cached_property
    def all_se(self) -> Floats:
        se = self._standard_errors(self.reported_covariance)
        if self.robust:
            se[Robust.is_rounding(se, self._standard_errors(self.covariance))] = np.nan
        se[list(self.restrictions.held)] = np.nan
        return se

    def _standard_errors(self, covariance: Covariance) -> Floats:
        finite = covariance.errors_after(self.predictors.to_original, self.predictors.visible)
        return np.where(self._all_limits == 0, finite, np.abs(self._all_limits))

    @cached_property
    def _all_aliased(self) -> Mask:
        aliased = np.ones(len(self.predictors.names), bool)
        aliased[self.solution.estimable] = False
        if self.predictors.cuts:  # the first intercept stood in for the first cut
            aliased[self.predictors.parts[1].start] = False
        return aliased

    @cached_property
    def _all_limits(self) -> Floats:
        limits = np.where(self._all_aliased, np.nan, 0.0)
        if separation := self.solution.separation:
            visible = self.predictors.visible
            limits[visible] += separation.limits(self.coefficient_functionals(visible))
        return limits

    def coefficient_functionals(self, which: Integers | slice = slice(None)) -> Sparse:
        """Return a positive multiple of each coefficient, as a function of the working ones."""
        functionals = self.predictors.original()
        units = 1 / np.where(functionals.diagonal(), functionals.diagonal(), 1)
        return sparse.csr_array(sparse.diags_array(units[which]) @ functionals[which])
