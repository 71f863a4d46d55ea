"""The sum of the responses over groups of rows, and the parts of its variance.

The rows share the error of the estimates, and those of one new level share that level's effects.
Only the responses' own noise is independent between them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, runs
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import categorical
from glmkit.design.groups import Grouping
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.inference.changed_rows import jacobian
from glmkit.inference.intervals import retransformation_variance
from glmkit.model import mixed_prediction, prediction
from glmkit.model.averaging import AveragedMean
from glmkit.model.estimate import Estimate
from glmkit.model.groups import hashes
from glmkit.model.prediction import LinearPrediction
from glmkit.model.weights import Weights

_RUN = 1 << 16


class Errors(NamedTuple):
    """What makes some totals uncertain. Each field adds over parts of the rows.

    There are m totals: one for each component of the mean within each group of rows.
    """

    gradient: Sparse  # (m, coefficients)
    of_modes: Sparse  # (m, effects): the derivatives in the known levels' effects
    of_variances: Floats  # (r, m): how they move along the errors of the effects' variances
    retransformation: Floats  # the standard error that comes from the correction of a mean
    at_limit: Floats  # the number of the rows' predictors that are infinite
    new_levels: list[pd.DataFrame]  # loadings on standard normal effects, by level and group
    lone_levels: Floats  # the variance from rows that are each a new level
    noise: Floats  # the variance of the responses about their means


@dataclass(frozen=True, eq=False)
class Summands:
    """Rows whose responses are added up, each in one of `count` groups."""

    estimate: Estimate
    data: Columns
    linear: LinearPrediction  # with any weights and trials
    copies: Floats  # frequencies, times any survey's weights
    codes: Integers
    count: int

    def take(self, rows: Mask) -> Summands:
        if rows.all():
            return self
        data, linear = self.data.take(rows), self.linear.take(rows)
        return Summands(
            self.estimate, data, linear, self.copies[rows], self.codes[rows], self.count
        )

    @cached_property
    def size(self) -> Floats:
        """The multiple of its mean that each row adds."""
        return self.copies * self._weights * self._trials

    @cached_property
    def mean(self) -> Floats:
        """That of each row, as (C, rows)."""
        return np.atleast_2d(prediction.mean(self.estimate, self.linear))

    def summed(self, values: Floats) -> Floats:
        """Add values of shape (C, rows), or the same for each component, within the groups."""
        each = np.broadcast_to(values, self.mean.shape)
        return np.array([np.bincount(self.codes, x, self.count) for x in each], float).T.ravel()

    def no_errors(self) -> Errors:
        fitted, m = self.estimate.random, self.count * len(self.mean)
        r, p = mixed_prediction.coefficient_errors(self.estimate).shape
        gradient, of_modes = (
            sparse.csr_array((m, k)) for k in (p, fitted.layout.size if fitted else 0)
        )
        zeros = np.zeros(m)
        return Errors(gradient, of_modes, np.zeros((r, m)), zeros, zeros, [], zeros, zeros)

    def errors(self, model: Estimate, raw: RawMatrix, random: str, of_responses: bool) -> Errors:
        """Return the errors, given the rows as `model` encodes them."""
        eta, fitted, found = self.linear.eta, self.estimate.random, self.no_errors()
        gradient = found.gradient
        for run in runs(len(raw), _RUN):
            wide = raw.take(run).sparse()
            for unit, slopes in zip(np.eye(len(eta)), self._slopes, strict=True):
                gradient += model.predictors.functionals(self._members(slopes, run) @ wide, unit)
        correction = np.sqrt(retransformation_variance(self._averaged, eta))
        found = found._replace(
            gradient=gradient,
            retransformation=self.summed(self.size * correction),
            at_limit=self.summed(np.isinf(eta).sum(axis=0, dtype=float)),
            noise=self.summed(self._noise()) if of_responses else found.noise,
        )
        if not (fitted and (groups := mixed_prediction.chosen_rows(raw.groups, random))):
            return found
        if random == "marginal":
            moves = self._averaged.change(eta, fitted.prior_variance_errors(groups, len(eta)))
            each = [self.summed(self.size * move) for move in moves]
            found = found._replace(of_variances=np.reshape(each, found.of_variances.shape))
        else:
            pairs = zip(self._slopes, fitted.matrices(groups, len(eta)), strict=True)
            products = (self._members(slopes, slice(None)) @ z for slopes, z in pairs)
            found = found._replace(of_modes=sum(products, found.of_modes))
        if (groups.codes < 0).any() and (of_responses or random == "conditional"):
            return self._with_new_levels(found, groups)
        return found

    def _with_new_levels(self, found: Errors, groups: GroupedRows) -> Errors:
        """Add the variation of the means with the effects of new levels.

        Each row's mean has its exact variance, and two rows are as correlated as their predictors.
        """
        fitted, terms = self.estimate.random, self.estimate.predictors.random
        assert fitted and terms and self.linear.effects_cov is not None
        slopes, tables, lone = self._slopes, [], found.lone_levels
        linear = np.einsum("jcn,jkn,kcn->cn", slopes, self.linear.effects_cov, slopes)
        slopes = slopes * np.sqrt(np.where(linear > 0, self._between / linear, 0))
        for g, grouping in enumerate(terms.design.groupings):
            new, columns = groups.codes[g] < 0, fitted.layout.groups[g].columns
            z = [slopes[k] * (1 if j < 0 else groups.values[j]) for k, j in columns]
            moves = np.einsum("ja,jcn->can", fitted.roots[g], z) * (self.size * new)
            if (levels := self._levels(grouping)) is None:
                lone = lone + self.summed((moves**2).sum(axis=1) / self.copies)
                continue
            for c, move in enumerate(moves):
                totals = self.codes * len(moves) + c
                keys = [np.full(len(new), g), levels, totals]
                tables.append(pd.DataFrame(move.T[new]).groupby([x[new] for x in keys]).sum())
        return found._replace(new_levels=tables, lone_levels=lone)

    def _levels(self, grouping: Grouping) -> Integers | None:
        """Return a key for each row's level, unless the rows do not name their levels."""
        if any(k not in self.data.named for v in grouping.variables for k in v.columns):
            return None
        evaluator = Evaluator(self.data, self.estimate.state)
        keys: Integers = np.zeros(1, np.uint64)
        for variable in grouping.variables:
            labels = categorical(evaluator.value(variable)).labels
            keys = pd.util.hash_array(keys) + hashes(labels.levels.infer_objects())[labels.codes]
        return keys

    def _noise(self) -> Floats:
        """Return the variance of what each row adds, given any random effects."""
        estimate, linear, family = self.estimate, self.linear, self.estimate.family
        if family.response in ("classes", "ordered"):
            return self.size * (self.mean * (1 - self.mean) - self._between)
        if family.variance_function and not (estimate.transform or linear.is_averaged):
            return self.size * estimate.scale * family.variance_function(self.mean)
        if not (scaled := estimate.weights.in_distribution):  # and so they count copies
            estimate, linear = (
                replace(estimate, weights=Weights()),
                replace(linear, prior_weight=None),
            )
        variance = prediction.distribution(estimate.df_corrected(), linear).var()
        within = np.maximum(variance - self._between * self._trials**2, 0)
        return self.copies * self._weights ** (2 if scaled else 1) * within

    def _members(self, slopes: Floats, run: slice) -> Sparse:
        """Return the matrix that adds each component's slopes times a run of rows, by group."""
        values, components = slopes[:, run] * self.size[run], len(slopes)
        totals = self.codes[run, None] * components + np.arange(components)
        starts = np.arange(len(totals) + 1) * components
        shape = self.count * components, len(totals)
        return sparse.csc_array((values.T.ravel(), totals.ravel(), starts), shape).tocsr()

    @cached_property
    def _averaged(self) -> AveragedMean:
        return AveragedMean(self.estimate, self.linear.effects_cov, self.linear.prior_weight)

    @cached_property
    def _slopes(self) -> Floats:
        return jacobian(self._averaged, self.linear.eta)

    @cached_property
    def _between(self) -> Floats:
        """The variance of each row's mean over the effects that are averaged."""
        if not self.linear.is_averaged:
            return np.zeros(self.mean.shape)
        return np.atleast_2d(self._averaged.variance(self.linear.eta))

    @property
    def _weights(self) -> Floats | float:
        return 1.0 if self.linear.prior_weight is None else self.linear.prior_weight

    @property
    def _trials(self) -> Floats | float:
        return 1.0 if self.linear.trials is None else self.linear.trials
