"""The fitted random effects, in working units, and what they add to any rows' predictors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Sparse
from glmkit.design.matrix import GroupedRows
from glmkit.errors import InputError
from glmkit.execution.base import Partitioned
from glmkit.linalg.covariance import Covariance
from glmkit.mixed.layout import Layout
from glmkit.mixed.products import RandomMatrix
from glmkit.mixed.system import System

_REFACTORED = 2_000  # effects, up to which C is found again along each direction
_STEP = 1e-4  # of a standard error


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Each group's effects are b ~ N(0, Lambda Lambda').

    The `..._errors` give how a quantity moves along each of r independent directions in which the
    variance parameters are uncertain, by one standard error. Their squares add up to a variance.
    """

    layout: Layout
    roots: list[Floats]  # each group's Lambda
    modes: Floats  # b given the data
    gram: Floats  # the table of Z'WZ there, where W includes the dispersion
    sensitivity: Floats  # (coefficients, effects): the derivative of the modes in each coefficient
    loglik: float  # marginal, or restricted
    dispersion: float  # 1 unless the family's is free
    reml: bool
    nodes: int  # of the quadrature; 1 is Laplace's approximation
    approximate: bool  # whether the determinant came from an incomplete Cholesky factor
    root_errors: list[Floats]  # for each group, (r, m, m)
    log_dispersion_errors: Floats  # (r,)
    covariance_errors: Floats | None  # (r, coefficients, coefficients)
    convexified: bool = False  # whether the determinant has only the positive information
    coefficient_errors: Floats | None = None  # (r, coefficients); None if they are uncorrelated
    reml_step: Floats | None = None  # (r,), to unbiased variances; None for a normal response
    blurred: bool = False  # by a model file, so that `gram` and `sensitivity` give back no row
    saved_covariances: list[Floats] | None = None  # the `level_covariances` before that

    @cached_property
    def covariances(self) -> list[Floats]:
        return [root @ root.T for root in self.roots]

    @property
    def parameter_count(self) -> int:
        """The number of variances and correlations, counting any on the boundary."""
        sizes = [block.stop - block.start for group in self.layout.groups for block in group.blocks]
        return sum(m * (m + 1) // 2 for m in sizes)

    def edf(self, covariance: Covariance) -> list[float]:
        """Return each group's effective degrees of freedom, given the coefficients' covariance.

        That is its number of effects, less the sum of their posterior over their prior variances.
        """
        inverses = [np.asarray(np.linalg.pinv(root), float) for root in self.roots]
        spherical = self.layout.times(inverses, self.sensitivity)
        variances = (covariance.factor_of(spherical.T) ** 2).sum(axis=1)
        variances += self.system.inverse[self.layout.pattern.diagonal]
        return [float((1 - x).sum()) for x in self.layout.by_group(variances)]

    @np.errstate(all="ignore")
    def degrees_of_freedom(self, changes: Floats) -> Floats:
        """Return those of t for some estimates, from their variances' relative errors, (r, n).

        Satterthwaite's nu give the statistic a variance of about 1 + 2 / nu. If its standard
        error is biased, since the variance is too small by a share b, that is 1 + 2 / nu + b.
        """
        excess = (changes**2).sum(axis=0)
        if self.reml_step is None:
            return 2 / excess
        return np.maximum(2 / (excess + np.maximum(self.reml_step @ changes, 0)), 1)

    def offsets(self, rows: GroupedRows, predictors: int, effects: Floats | None = None) -> Floats:
        """Return Z b, of shape (K, rows), at the modes by default. A new level adds nothing."""
        z = RandomMatrix(self.layout, rows, has_new=True)
        return z.matvec(self.modes if effects is None else effects, predictors)

    def prior_variances(self, rows: GroupedRows, predictors: int, new_only: bool) -> Floats:
        """Return each row's z' Sigma z, (K, K, rows), over all groups or where its level is new."""
        out = np.zeros((predictors, predictors, rows.codes.shape[1]))
        for group, root, codes in zip(self.layout.groups, self.roots, rows.codes, strict=False):
            loadings = np.zeros((predictors, len(root), len(codes)))
            for (k, slope), row in zip(group.columns, root, strict=True):
                loadings[k] += row[:, None] * (1 if slope < 0 else rows.values[slope])
            out += np.einsum("jan,kan->jkn", loadings, loadings) * (codes < 0 if new_only else 1)
        return out

    def conditional_variances(self, rows: GroupedRows, predictors: int) -> Floats:
        """Return each row's z'Cz, (K, K, rows), given the data and the coefficients."""
        wider = self._with_cells_of(rows)
        z = RandomMatrix(wider.layout, wider.layout.located(rows), has_new=True)
        return z.variances(wider.conditional_covariance, predictors)

    def prior_variance_errors(self, rows: GroupedRows, predictors: int) -> Floats:
        """Return how z' Sigma z moves over the new levels of each row, (r, K, K, rows)."""

        def moved(direction: int, step: float) -> Floats:
            return self._moved(direction, step).prior_variances(rows, predictors, new_only=True)

        found = [(moved(k, 1) - moved(k, -1)) / 2 for k in self._directions]  # it is quadratic
        return np.reshape(found, (len(found), predictors, predictors, rows.codes.shape[1]))

    def conditional_variance_errors(self, rows: GroupedRows, predictors: int) -> Floats:
        """Return how z'Cz moves with the variances, (r, K, K, rows).

        With many effects their variances are well known, and only the dispersion's error counts.
        """
        here = self.conditional_variances(rows, predictors)
        if self.layout.size > _REFACTORED or not self._directions:
            return np.multiply.outer(self.log_dispersion_errors, here)
        near = [each.conditional_variances(rows, predictors) for each in self._neighbours]
        return (np.array(near) - here) / _STEP

    def matrices(self, rows: GroupedRows, predictors: int) -> list[Sparse]:
        """Return each predictor's Z, (rows, effects). A new level has no entries."""
        found = [sparse.csr_array((rows.codes.shape[1], self.layout.size))] * predictors
        numbers = self.layout.by_group(np.arange(self.layout.size))
        for group, codes, columns in zip(self.layout.groups, rows.codes, numbers, strict=False):
            at, starts = np.flatnonzero(codes >= 0), np.append(0, np.cumsum(codes >= 0))
            for (k, slope), column in zip(group.columns, columns, strict=True):
                values = np.ones(len(at)) if slope < 0 else rows.values[slope, at]
                found[k] = found[k] + sparse.csr_array(
                    (values, column[codes[at]], starts), found[k].shape
                )
        return found

    def conditional_variance_of(self, functionals: Floats) -> Floats:
        """Return a'Ca for each row a, which is a linear function of the effects."""
        spherical = self.system.spherical(functionals)
        return (spherical * self.system.solve(spherical)).sum(axis=-1)

    @property
    def _directions(self) -> range:
        return range(len(self.log_dispersion_errors))

    @cached_property
    def _neighbours(self) -> list[RandomEffects]:
        return [self._moved(direction, _STEP) for direction in self._directions]

    def _moved(self, direction: int, step: float) -> RandomEffects:
        """Return the effects with their variances and the dispersion moved by `step` errors."""
        moves = zip(self.roots, self.root_errors, strict=True)
        gram = self.gram * np.exp(-step * self.log_dispersion_errors[direction])
        return replace(self, roots=[root + step * x[direction] for root, x in moves], gram=gram)

    @cached_property
    def system(self) -> System:
        if not (system := System.of(self.layout, self.roots, self.gram)):  # it was so at the fit
            raise InputError(
                "The information of the random effects is not positive definite, so their model "
                "file was edited. Restore it from a copy, or fit and save the model again."
            )
        return system

    @cached_property
    def conditional_covariance(self) -> Floats:
        """The table of C, the effects' covariance given the data and the coefficients."""
        return self.layout.sandwiched(self.roots, self.system.inverse)

    @property
    def level_covariances(self) -> list[Floats]:
        """Each group's blocks of C that belong to one level each, (m, m, levels)."""
        count = len(self.roots)
        return self.saved_covariances or self.layout.by_pair(self.conditional_covariance)[:count]

    def _with_cells_of(self, rows: GroupedRows) -> RandomEffects:
        """Return the same effects with empty cells added, since C is known only in the cells."""
        layout = self.layout.with_cells(Partitioned.of(rows))
        if layout.table_size == self.layout.table_size:
            return self
        gram, count = np.zeros(layout.table_size), len(layout.groups)
        keys = zip(layout.cell_keys, self.layout.cell_keys, strict=True)
        places = [...] * count + [wider.searchsorted(known) for wider, known in keys]
        for at, wide, known in zip(
            places, layout.by_pair(gram), self.layout.by_pair(self.gram), strict=True
        ):
            wide[:, :, at] = known
        return replace(self, layout=layout, gram=gram)
