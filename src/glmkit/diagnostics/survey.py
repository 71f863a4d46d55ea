"""The checks' score tests for a survey, whose variances come from its clusters' totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.score_statistic import ScoreStatistic, from_log_p, whitening
from glmkit.execution.groups import Totals
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.survey import CLUSTER, SurveyDesign, cluster_codes

MOST_CLUSTERS = 1 << 14  # whose totals are held for every test at once
_GROUPS = 1 << 10


def with_few_clusters(estimate: Estimate, model_frame: ModelFrame) -> tuple[Estimate, ModelFrame]:
    """Merge very many clusters into random groups, in one stratum, which can only add variance."""
    design = estimate.survey
    if not design or min(design.clusters, len(model_frame)) <= MOST_CLUSTERS:
        return estimate, model_frame

    def merged(part: Part) -> Part:
        return replace(part, keys={**part.keys, CLUSTER: cluster_codes(part, _GROUPS)})

    sizes = np.array([float(_GROUPS)])
    design = replace(design, sizes=sizes, clusters=_GROUPS, strata=1, by_copy=False)
    parts = model_frame.parts.map(merged).cached()
    return replace(estimate, survey=design), replace(model_frame, parts=parts)


@dataclass(frozen=True, eq=False)
class Clusters:
    """The independent sets of rows, of a survey or of a fit with robust errors."""

    design: SurveyDesign
    keys: Callable[[Part], Integers]


@dataclass(frozen=True, eq=False)
class DesignSums:
    """The sums of q functions of the rows, which add over runs of rows."""

    clusters: Totals
    modelled: Floats  # their variance under the model, were the weights frequencies
    independent: Floats  # and were the weighted rows independent
    design: SurveyDesign
    share: float  # the number of coefficients over that of the rows
    rank: float
    prior_total: Floats | float = 0.0  # what the terms of any smooths' penalty add to the sums,
    prior_variance: Floats | float = 0.0  # and to their variance

    @classmethod
    def of(
        cls,
        cases: FittedRows,
        terms: Floats,
        left: Floats,
        right: Floats,
        by: Clusters | None = None,
    ) -> DesignSums:
        """Sum the terms, (q, rows), whose variance in a row is left' right, each (K, q, rows)."""
        estimate, design = cases.estimate, cases.estimate.survey
        design = by.design if by else design
        assert design is not None
        keys, values = cases.on_rows((by or design).keys(cases.part)), (terms * cases.count).T
        modelled, independent = (
            ((left * w) @ right.mT).sum(axis=0)
            for w in (cases.count, cases.count * cases.survey_weights)
        )
        clusters = Totals.merged(keys, values)
        return cls(clusters, modelled, independent, design, cases.rank / estimate.nobs, cases.rank)

    def __add__(self, other: DesignSums) -> DesignSums:
        return replace(
            self,
            clusters=self.clusters + other.clusters,
            modelled=self.modelled + other.modelled,
            independent=self.independent + other.independent,
            prior_total=self.prior_total + other.prior_total,
            prior_variance=self.prior_variance + other.prior_variance,
        )

    def statistic(self, side: int = 0, of_scores: bool = False) -> DesignStatistic:
        """Return the test, with a margin for what the estimated coefficients do to the sums.

        They shrink every residual. They also bias a sum of squares, but not a sum of scores.
        """
        share = self.share * self.design.weighting_effect
        margin = 1 + 3 * share + (0 if of_scores else self.rank * share / 2)
        centred = self.clusters.values[:, 0] - self.clusters.values[:, 0].mean()
        variance = self.design.variance([self.clusters])
        effect = max(variance.trace() / (self.modelled.trace() + 1e-300), 1)
        return DesignStatistic(
            np.asarray(self.clusters.values.sum(axis=0) + self.prior_total)[None],
            (self.modelled + self.prior_variance)[None],
            margin * (variance + effect * self.prior_variance)[None],
            side,
            independent=self.independent + self.prior_variance,
            df=self.design.df,
            cluster_skewness=float(np.nan_to_num((centred**3).sum() / (centred @ centred) ** 1.5)),
        )

    def unspanned(self, of_scores: bool, scale: Floats | None = None) -> DesignStatistic | None:
        """Return the test in the directions that keep some of their unit variance."""
        if (t := whitening(self.modelled + self.prior_variance)) is None:
            return None
        found = replace(
            self,
            clusters=Totals(self.clusters.keys, self.clusters.values @ t),
            modelled=t.T @ self.modelled @ t,
            independent=t.T @ self.independent @ t,
            prior_total=(np.zeros(len(t)) + self.prior_total) @ t,
            prior_variance=t.T @ (np.zeros_like(self.modelled) + self.prior_variance) @ t,
        ).statistic(0, of_scores)
        return found if scale is None else replace(found, axes=scale[:, None] * t)


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignStatistic(ScoreStatistic):
    """A score statistic whose `observed` variance is the design's, on few degrees of freedom."""

    independent: Floats
    df: int
    cluster_skewness: float  # of the first sum

    @cached_property
    def z(self) -> Floats:
        """The normal score by Rao and Scott's second-order F.

        A skewed sum's estimated variance is least just where the sum is far out on its short side.
        Hall's (1992) cubic allows for that, and the score may not exceed that of independent rows.
        """
        chi_square = self._chi_square(self.independent[None])
        values, vectors = np.linalg.eigh(np.nan_to_num(self.independent))
        whiten = vectors / np.sqrt(np.abs(values) + 1e-10 * np.abs(values).max() + 1e-300)
        effects = whiten.T @ np.nan_to_num(self.observed[0]) @ whiten
        trace = max(float(effects.trace()), 1e-300)
        count = max(trace**2 / max(float((effects**2).sum()), 1e-300), 1)
        f = chi_square / trace
        if self.side and (g := self.cluster_skewness * np.sign(self.total[0, 0])) < 0:
            t = np.sqrt(f)
            f = np.clip(t + g * t**2 / 3 + g**2 * t**3 / 27 + g / 6, 0, t) ** 2
        p = special.fdtrc(count, max(self.df, 1) * math.sqrt(count), f)
        by_model = self._normal(chi_square)
        z = from_log_p(np.log(p / 2 if self.side else p))
        return np.minimum(np.copysign(z, by_model) if self.side else z, by_model)

    @cached_property
    def robust(self) -> float:
        return float(self.z[0])
