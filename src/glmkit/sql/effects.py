"""Random effects in SQL: those of known levels, and the rule that averages over the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement, groupby, product
from operator import mul

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.groups import Grouping
from glmkit.design.matrix import GroupedRows
from glmkit.families.base import Family
from glmkit.mixed import expectation
from glmkit.mixed.effects import RandomEffects
from glmkit.model.random_terms import RandomTerms
from glmkit.sql.expression import NULL, Value, case, looked_up, total
from glmkit.sql.linear import Product
from glmkit.sql.text import Node
from glmkit.sql.variables import Variables, by_level

_PAIRS = 20_000  # of two groups' levels, past which only those that the fit saw are listed
_NODES = 5_000  # of all the rules, past which the finest one stands in for the rarer ones
_TRIED = 4_000  # rows, to find which rules may be needed

Matrix = Sequence[Sequence[Value]]


@dataclass(frozen=True, eq=False)
class Effects:
    variables: Variables
    terms: RandomTerms
    fitted: RandomEffects
    marginal: bool  # whether every level is taken to be new
    posterior: bool  # whether a known level's effects are averaged over too, given the data

    def part(self, k: int) -> Iterator[Value]:
        """Yield what each effect of a known level adds to a predictor."""
        for g, modes in enumerate(self.fitted.layout.by_group(self.fitted.modes)):
            for a, z in self._loadings(g, k):
                yield looked_up(self._codes[g], dict(enumerate(modes[a])), 0.0) * z

    def covariance(self, j: int, k: int) -> Value:
        """Return that of what is averaged over, in two predictors."""
        found = []
        for g, root in enumerate(self.fitted.roots):
            known = dict.fromkeys(range(self.fitted.layout.groups[g].levels), 0.0)
            left, right = (
                [total(column[a] * z for a, z in self._loadings(g, i)) for column in root.T]
                for i in (j, k)
            )
            prior = total(x**2 if j == k else x * y for x, y in zip(left, right, strict=True))
            found.append(looked_up(self._codes[g], known, prior))
        return total([*found, *(self._given_data(j, k) if self.posterior else ())])

    def nodes(self, family: Family, used: Sequence[int], cov: Matrix, growth: float) -> list[Value]:
        """Return the effects on some predictors at each node of the rule that `predict` uses."""
        tried = self._tried_covariances()[np.ix_(used, used)]
        sizes = np.broadcast_arrays(*_sizes(family, _cholesky([[*row] for row in tried])))
        keys = _commonest(expectation.size_classes(np.array(sizes)), growth)
        rules = [expectation.rule(key, growth) for key in keys]
        table = [[0 * w + number, w, *z] for number, (z, w) in enumerate(rules)]
        columns = _cholesky(cov)
        classes = [
            case(((sd <= size, c) for c, size in enumerate(expectation._SIZES[:most])), most)
            for sd, most in zip(_sizes(family, columns), keys[0], strict=True)
        ]
        places = 32.0 ** np.arange(len(used))
        numbers = {int(key @ places): number for number, key in enumerate(keys)}
        number = looked_up(total(map(mul, classes, places)), numbers, 0)
        z = [Node("", [number], rules=np.hstack(table).T, axis=j) for j in range(len(used))]
        return [total(map(mul, row, z)) for row in zip(*columns, strict=True)]

    @cached_property
    def _codes(self) -> list[Value]:
        """The number of each row's level in each group, or -1 for a new one."""
        groupings = self.terms.design.groupings
        return [-1 if self.marginal else self._code(each, _cells(each), 0) for each in groupings]

    def _code(self, grouping: Grouping, cells: list[tuple[int, ...]], depth: int) -> Value:
        if depth == len(grouping.variables):
            return cells[0][-1]
        runs = {level: [*run] for level, run in groupby(cells, lambda cell: cell[depth])}
        levels = grouping.levels[depth][[*runs]].tolist()
        codes = (self._code(grouping, run, depth + 1) for run in runs.values())
        return by_level(self.variables[grouping.variables[depth]], levels, codes, -1)

    @cached_property
    def _slopes(self) -> list[Value]:
        """The columns that have random slopes, in working units."""
        return [
            Product(self.variables, design, b, 1e-300).value()
            for design in self.terms.designs
            for b in np.diag(design.scale)[design.intercept :]
        ]

    def _loadings(self, g: int, k: int) -> list[tuple[int, Value]]:
        """Return each of a group's effects on a predictor, with what it multiplies."""
        columns = enumerate(self.fitted.layout.groups[g].columns)
        return [(a, 1.0 if j < 0 else self._slopes[j]) for a, (at, j) in columns if at == k]

    def _given_data(self, j: int, k: int) -> Iterator[Value]:
        """Yield the terms of z'Cz, where C is the covariance of the known levels' effects."""
        fitted, codes = self._with_all_pairs, self._codes
        layout, count = fitted.layout, len(codes)
        cells = [*(np.arange(group.levels) for group in layout.groups), *layout.cell_keys]
        tables = layout.by_pair(fitted.conditional_covariance)
        for number, ((g, h, _), keys, table) in enumerate(
            zip(layout.pairs, cells, tables, strict=True)
        ):
            cell = codes[g] if number < count else codes[g] * layout.groups[h].levels + codes[h]
            for first, second in [(j, k), (k, j)][: 1 + (g != h)]:
                for (a, x), (b, y) in product(self._loadings(g, first), self._loadings(h, second)):
                    entries = dict(zip(keys.tolist(), table[a, b], strict=True))
                    entry = looked_up(cell, entries, 0.0 if g == h else NULL)
                    new = g != h and (codes[g] < 0) | (codes[h] < 0)
                    yield case([(new, 0.0)], entry) * x * y

    @cached_property
    def _with_all_pairs(self) -> RandomEffects:
        fitted, groupings = self.fitted, self.terms.design.groupings
        for g, h in fitted.layout.crossings:
            first, second = (set(groupings[k].variables) for k in (g, h))
            shape = len(groupings[g]), len(groupings[h])
            if not (first & second) and shape[0] * shape[1] <= _PAIRS:
                codes = np.full((len(groupings), shape[0] * shape[1]), -1, np.int32)
                codes[[g, h]] = np.indices(shape).reshape(2, -1)
                fitted = fitted._with_cells_of(GroupedRows(codes, np.empty((0, codes.shape[1]))))
        return fitted

    def _tried_covariances(self) -> Floats:
        """Return those of rows with any levels new, and slopes up to twice as far out as seen."""
        rng, groups = np.random.default_rng(0), len(self.fitted.roots)
        codes = rng.integers(-1, 1 - self.marginal, (groups, _TRIED), np.int32)
        slopes = rng.integers(-16, 17, (len(self._slopes), _TRIED)) / 8
        slopes *= rng.random(slopes.shape) < 0.7  # a factor's columns are mostly 0
        rows, count = GroupedRows(codes, slopes), len(self.terms.roles)
        cov = self.fitted.prior_variances(rows, count, new_only=not self.posterior)
        return cov * np.geomspace(1e-6, 1, _TRIED) if self.posterior else cov


def _cells(grouping: Grouping) -> list[tuple[int, ...]]:
    """Return, for each of a group's levels, the level of each variable and then its own number."""
    places = np.unravel_index(grouping.keys, [*map(len, grouping.levels)])
    return [*zip(*(x.tolist() for x in places), range(len(grouping)), strict=True)]


def _cholesky(cov: Matrix) -> list[list[Value]]:
    """Return the columns of the lower factor, whether the entries are arrays or SQL."""
    left, columns, size = [[*row] for row in cov], [], len(cov)
    for k in range(size):
        rest = np.where(left[k][k] > 1e-12 * cov[k][k], left[k][k], 0) if k else cov[0][0]
        root = np.sqrt(abs(rest))  # which needs no test of its sign
        below = (np.where(root > 0, row[k] / root, 0) for row in left[k + 1 :])
        columns.append(column := [*[0.0] * k, root, *below])
        for i, j in combinations_with_replacement(range(k + 1, size), 2):
            left[j][i] = left[j][i] - column[i] * column[j]
    return columns


def _sizes(family: Family, columns: Matrix) -> list[Value]:
    """Return each column's largest entry, in the units of `curvature_units`."""
    (first, *rest), *others = columns
    if hasattr(family.link, "exponent"):
        first = np.where(first > 0, 1 if family.has_edge else 0.5, 0)
    return [reduce(np.maximum, map(abs, column)) for column in ([first, *rest], *others)]


def _commonest(classes: Integers, growth: float) -> list[tuple[int, ...]]:
    """Return the classes of the finest rule, and then of as many others as there is room for."""
    keys = [tuple(classes.max(axis=1).tolist())]
    room = _NODES
    for key, _ in Counter(map(tuple, classes.T.tolist())).most_common():
        room -= len(expectation.rule(key, growth).weights)
        keys += [key] * (room >= 0 and key != keys[0])
    return keys
