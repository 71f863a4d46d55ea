"""Each term's part of a linear predictor, with its standard error.

A part is the term's columns times its coefficients, in the data's units. It is not centred, so it
is 0 at a reference level, and the parts add up to the linear predictor.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, runs
from glmkit.design.absorbed import Absorbed
from glmkit.design.columns import Columns
from glmkit.design.curve import TangentTerm
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator, Value
from glmkit.design.expression import Expression
from glmkit.design.formula import Term
from glmkit.design.matrix import GroupedRows
from glmkit.design.smooth_terms import is_smooth
from glmkit.design.term_columns import columns_of, value_of
from glmkit.errors import InputError
from glmkit.inference.wald import quantile, symmetric
from glmkit.linalg.covariance import Covariance, row_norms
from glmkit.model.edf import as_written
from glmkit.model.estimate import Estimate, Robust

_CHUNK_VALUES = 1 << 20


class Values(NamedTuple):
    """Some estimates, with their standard errors and the degrees of freedom of their t."""

    estimate: Floats
    se: Floats
    df: Floats | float

    @np.errstate(all="ignore")
    def limits(self, level: float) -> tuple[Floats, Floats]:
        df = np.where(self.se == 0, np.inf, self.df)
        return symmetric(self.estimate, self.se, quantile(level, df))


@dataclass(frozen=True, eq=False)
class TermPart:
    """One term in one linear predictor. The intercept has no variables, and a curve is one term."""

    estimate: Estimate
    predictor: int
    terms: tuple[Term, ...]
    columns: Integers  # among all the coefficients

    @property
    def variables(self) -> list[Expression]:
        return [variable for term in self.terms for variable in term]

    @property
    def is_curve(self) -> bool:
        return any(isinstance(variable, TangentTerm) for variable in self.variables)

    @property
    def prefix(self) -> str:
        role = self.estimate.predictors.roles[self.predictor]
        return f"{role.name}:" if role.name else ""

    @property
    def name(self) -> str:
        """The term as it is written, after the name of any class or sub-model."""
        if self.is_curve and (curve := self.estimate.spec.curve):
            return self.prefix + curve.text
        if is_smooth(self.variables):
            return self.prefix + as_written(self.estimate, self.variables[0].text)
        names = (v.name if isinstance(v, Absorbed) else v.text for v in self.variables)
        return self.prefix + (":".join(names) or "Intercept")

    @property
    def design(self) -> Design:
        predictors = self.estimate.predictors
        return predictors.designs[predictors.roles[self.predictor].formula]

    def at(self, rows: Evaluator, errors: bool = True) -> Values:
        """Return the part in each row. The rows need only the columns of this term."""
        found = values_of(self.estimate, self.functionals(rows), errors)
        return found._replace(estimate=found.estimate + self.offset(rows))

    def offset(self, rows: Evaluator) -> Floats | float:
        """Return what the part holds beside its `functionals`, which only a curve has."""
        curve = self.estimate.spec.curve
        return rows.plane(curve).offset if curve and self.is_curve else 0.0

    def functionals(self, rows: Evaluator) -> Sparse:
        """Return each row's part as a linear function of the working coefficients."""
        design = self.design
        values = {v.text: value_of(design, v, rows) for v in self.variables}
        return self.functionals_of(values, rows.data)

    def functionals_of(self, values: Mapping[str, Value], data: Columns) -> Sparse:
        """Do as `functionals`, given the value of each of the term's variables."""
        predictors, design = self.estimate.predictors, self.design
        start = predictors.parts[self.predictor].start
        if not self.variables:
            intercept = sparse.csr_array(predictors.original())[[start]]
            return sparse.csr_array(np.ones((len(data), 1))) @ intercept
        x = columns_of(design, self.terms, values, data)
        entries = x.data * design.scale[x.indices], x.indices.astype(np.int64) + start, x.indptr
        return sparse.csr_array(entries, (len(data), predictors.parts[-1].stop))


def term_parts(estimate: Estimate) -> Iterator[TermPart]:
    """Yield the terms of every linear predictor that has a formula, in their order."""
    predictors = estimate.predictors
    for k, (role, part) in enumerate(zip(predictors.roles, predictors.parts, strict=True)):
        owners = predictors.designs[role.formula].owners if role.formula else ()
        for _, run in groupby(range(len(owners)), lambda j: _whole(owners[j])):  # noqa: B023
            columns = np.array([*run])
            terms = tuple(dict.fromkeys(owners[j] for j in columns))
            if terms[0] or not (predictors.cuts and k == 0):
                yield TermPart(estimate, k, terms, part.start + columns)


def _whole(term: Term) -> object:
    return term[0].curve if term and isinstance(term[0], TangentTerm) else term


def values_of(estimate: Estimate, functionals: Sparse, errors: bool = True) -> Values:
    """Return linear functions of the working coefficients, with any aliased ones taken as 0."""
    solution = estimate.solution
    limits = solution.separation.limits(functionals) if solution.separation else 0.0
    value = functionals @ solution.coefficients + limits
    if not errors:
        return Values(value, np.nan * value, np.nan)
    se = _errors(estimate.reported_covariance, functionals)
    if estimate.robust:
        se[Robust.is_rounding(se, _errors(estimate.covariance, functionals))] = np.nan
    df: Floats | float = estimate.df_tests
    if estimate.has_satterthwaite:
        chunks = runs(len(value), _CHUNK_VALUES // functionals.shape[1] + 1)
        df = np.hstack([estimate.df_of(functionals[run].toarray()) for run in chunks])
    return Values(value, np.where(np.isfinite(value), se, np.abs(value)), df)


def uses_aliased(estimate: Estimate, functionals: Sparse) -> Mask:
    """Mark the linear functions in which an aliased coefficient has a part."""
    aliased = np.ones(functionals.shape[1])
    aliased[estimate.solution.estimable] = 0
    return np.asarray(abs(functionals) @ aliased > 0)


def _errors(covariance: Covariance, functionals: Sparse) -> Floats:
    try:
        covariance = covariance.along(functionals)
    except InputError:  # the absorbed effects are too many to have a covariance
        return np.full(functionals.shape[0], np.nan)
    factor, used = covariance.factor, np.unique(functionals.indices)
    shared, root = functionals[:, used], factor[used]
    if len(used) < root.shape[1] and np.isfinite(root).all():
        root = np.transpose(np.linalg.qr(root.T, mode="r"))
    chunks = runs(shared.shape[0], _CHUNK_VALUES // max(root.shape[1], 1) + 1)
    se = np.hstack([row_norms(shared[run] @ root) for run in chunks])
    if not covariance.levels:
        return se
    of_levels = functionals @ covariance.levels.sparse_factor(len(factor))
    return np.hypot(se, np.sqrt(of_levels.power(2).sum(axis=1)))


def group_part(estimate: Estimate, rows: GroupedRows, g: int, errors: bool = True) -> list[Values]:
    """Return what one group's random effects add to each linear predictor.

    A known level's error includes that of the coefficients, with which its effects move. A new
    level adds 0, and its error is the spread between levels.
    """
    random, count = estimate.random, len(estimate.predictors.roles)
    assert random is not None
    others = (np.arange(len(rows.codes)) != g)[:, None]
    own = replace(rows, codes=np.where(others, np.int32(-1), rows.codes))
    effects = random.offsets(own, count)
    if not errors:
        return [Values(x, np.nan * x, np.nan) for x in effects]
    new = replace(rows, codes=np.where(others, np.int32(0), rows.codes))
    cov = random.conditional_variances(own, count) + random.prior_variances(new, count, True)
    moves = random.sensitivity.T @ estimate.reported_covariance.written_out().factor
    chunks = list(runs(own.codes.shape[1], _CHUNK_VALUES // max(moves.shape[1], 1) + 1))
    found = []
    for k, z in enumerate(random.matrices(own, count)):
        shared = np.hstack([row_norms(z[run] @ moves) for run in chunks])
        found.append(Values(effects[k], np.sqrt(cov[k, k] + shared**2), np.inf))
    return found
