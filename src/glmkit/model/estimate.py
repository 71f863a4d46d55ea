"""The estimate as an immutable record, and the steps that make one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.design.columns import Columns, Numbers
from glmkit.design.design import Design
from glmkit.design.evaluate import State
from glmkit.design.matrix import Encoded
from glmkit.errors import ConvergenceError, shown
from glmkit.model.observations import Dropped, observe
from glmkit.model.specification import Specification
from glmkit.solver.rank import Regressors
from glmkit.solver.solve import NoMaximum, Solution, solve
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory


@dataclass(frozen=True, eq=False)
class Training:
    """The rows of a fit."""

    snapshot: pd.DataFrame  # while it lives, pandas copies before anyone writes to these values
    index: pd.Index
    z: Encoded
    rows: Rows


@dataclass(frozen=True, eq=False)
class Estimate:
    """All that inference and prediction need."""

    spec: Specification
    design: Design
    state: State
    solution: Solution
    nobs: int
    dropped: Dropped
    classes: tuple[object, object] | None
    lawless: bool
    units: dict[str, str]  # of the predictors that were dates or durations

    @property
    def rank(self) -> int:
        return len(self.solution.estimable)

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def deviance(self) -> float:
        return 2 * self.solution.loss

    @property
    def dispersion(self) -> float:
        if not self.spec.family.free_dispersion:
            return 1.0
        return self.solution.pearson / self.df_resid if self.df_resid else math.nan

    @cached_property
    def aliased(self) -> Mask:
        aliased = np.ones(len(self.design.names), bool)
        aliased[self.solution.estimable] = False
        return aliased

    @cached_property
    def limits(self) -> Floats:
        """What to add to each finite number for it: 0, +-inf, or NaN if aliased or open in sign."""
        limits = np.where(self.aliased, np.nan, 0.0)
        if separation := self.solution.separation:
            functionals = self.design.to_original(np.eye(len(limits))) / self.design.scale[:, None]
            limits += separation.limits(sparse.csr_array(functionals))
        return limits

    @cached_property
    def coef(self) -> Floats:
        return self.design.to_original(self.solution.coefficients) + self.limits

    @cached_property
    def root(self) -> Floats:
        """F in working units, where F F' is the covariance."""
        root = self.solution.root
        unknown = np.full((len(self.design.names), 1), np.nan)
        return unknown if root is None else root * math.sqrt(self.dispersion)

    @cached_property
    def se(self) -> Floats:
        root = self.design.to_original(self.root)
        finite = np.hypot.reduce(root, axis=1, initial=0.0)  # squares could leave the float range
        return np.where(self.limits == 0, finite, np.abs(self.limits))

    def cov(self) -> Floats:
        root, finite = self.design.to_original(self.root), self.limits == 0
        with np.errstate(over="ignore"):
            cov = np.where(np.outer(finite, finite), root @ root.T, np.nan)
        cov[~finite, ~finite] = self.se[~finite]
        return cov


def estimate(spec: Specification, frame: pd.DataFrame) -> tuple[Estimate, Training]:
    observed = observe(spec, Columns.of(frame, spec.columns))
    evaluator, rows = observed.evaluator, observed.rows
    design, z = Design.learn(spec.formula.terms, evaluator)
    solution = maximise(spec, design, Memory(z, rows))
    nobs = len(z) if rows.frequency is None else int(rows.frequency.sum())
    columns = evaluator.data.named
    units = {k: c.unit for k, c in columns.items() if isinstance(c, Numbers) and c.unit}
    return (
        Estimate(
            spec,
            design,
            evaluator.state,
            solution,
            nobs,
            observed.dropped,
            observed.classes,
            observed.lawless,
            units,
        ),
        Training(frame, evaluator.data.index, z, rows),
    )


def maximise(spec: Specification, design: Design, source: Memory) -> Solution:
    every = np.arange(len(design.names))
    x = Regressors(design.coding(), every, design.shift * design.scale, design.intercept)
    try:
        return solve(source, spec.family, x)
    except NoMaximum as failure:
        family = spec.family
        raise ConvergenceError(
            f"The {family.name} likelihood with the {family.link.name} link has no maximum within "
            f"reach: the coefficient of {shown(design.names[failure.column])} does not settle. "
            "Look for a group whose mean response the link cannot give, or an offset that is not "
            "on the scale of the link; or try another link."
        ) from None
