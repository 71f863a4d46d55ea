"""The numbers behind the plot of each term."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design import gaps
from glmkit.design.absorbed import is_absorbed
from glmkit.design.columns import Numbers
from glmkit.design.expression import Expression, unwrapped
from glmkit.design.smooth_terms import is_smooth
from glmkit.diagnostics.plot_data import Panel
from glmkit.errors import InputError, listed
from glmkit.evaluation.groups import label
from glmkit.inference.term_grid import Axis, TermGrid, short_name
from glmkit.inference.term_parts import TermPart, term_parts
from glmkit.inference.wald import SUBMODEL_RATIOS, main_ratio_name
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.report.term_panels import Bars, Effect, Surface
from glmkit.report.term_sample import TermSample

_POINTS = {1: 160, 2: 41, 3: 15}  # along each axis of numbers, by how many there are
_LEVELS, _LINES, _SLICES = 30, 8, 12  # along an axis, in one panel, and with a panel each
_RESIDUALS, _MEANS, _BARS = 2500, 25, 40


class Terms(NamedTuple):
    panels: list[Panel]
    left_out: list[str]  # the terms that have no panel
    sampled: str  # says so, if the rows are a sample

    @property
    def footnote(self) -> str:
        """What a reader should know of the panels, beyond what they show."""
        missing = f"Not drawn: {listed(self.left_out, 5)}." if self.left_out else ""
        return " ".join(filter(None, (self.sampled, missing)))


@np.errstate(all="ignore")
def terms(estimate: Estimate, model_frame: ModelFrame | None, most: int) -> Terms:
    """Return up to `most` panels. Without rows they have no residuals, and few have bars."""
    sample = TermSample.of(estimate, model_frame) if model_frame else None
    parts = [p for p in term_parts(estimate) if p.variables and not is_absorbed(p.terms[0])]
    sums: dict[object, list[TermGrid]] = {}
    left_out = []
    for part in parts:
        if len(sums) < 2 * most and (grid := _grid(part, sample)):
            # Terms such as x and I(x**2) are one curve, and mean little apart.
            key = part.predictor, *_marks(grid), part.name * all(a.x is None for a in grid.axes)
            sums.setdefault(key, []).append(grid)
        else:
            left_out.append(short_name(part))
    panels: list[Panel] = []
    for grids in _with_margins([*sums.values()]):
        drawn = _Sum(grids, sample)
        left_out += [drawn.name] * (len(panels) >= most)
        panels += islice(drawn.panels(), most - len(panels))
    note = ""
    if sample and len(sample.part) < sample.total:
        note = f"The residuals are from a sample of {len(sample.part):,} in {sample.total:,} rows."
    return Terms(panels, left_out, note)


def _marks(grid: TermGrid) -> list[object]:
    """Return for each axis what it shares with the same axis of another term."""
    return [(a.source.text, len(a.labels), a.labels[0], a.labels[-1]) for a in grid.axes]


def _with_margins(sums: list[list[TermGrid]]) -> list[list[TermGrid]]:
    """Add terms to an interaction of theirs, if one panel holds it. They mean little apart."""

    def is_plain(grid: TermGrid) -> bool:
        return not (grid.part.is_curve or is_smooth(grid.part.variables))

    for whole in sorted(sums, key=lambda grids: -len(grids[0].axes)):
        if not (whole and is_plain(first := whole[0])):
            continue
        numbers = [len(axis.labels) for axis in first.axes if axis.x is not None]
        across = max(numbers or [len(axis.labels) for axis in first.axes])
        if len(numbers) > 1 or first.picks.shape[1] > _LINES * across:
            continue
        for grids in filter(None, sums):
            alike = grids[0].part.predictor == first.part.predictor and all(map(is_plain, grids))
            if alike and set(_marks(grids[0])) < set(_marks(first)):
                whole += grids
                grids.clear()
    return [*filter(None, sums)]


def ratio_of(part: TermPart) -> str | None:
    """Name what exp makes of a term, if its link makes that a ratio."""
    formula = part.estimate.predictors.roles[part.predictor].formula
    name = SUBMODEL_RATIOS.get(formula or "") or main_ratio_name(part.estimate)
    return None if name == "exp(coefficient)" else name


def _grid(part: TermPart, sample: TermSample | None) -> TermGrid | None:
    plain = [] if is_smooth(part.variables) or part.is_curve else part.variables
    spans = {v.text: span for v in plain if (span := _span(part, v, sample))}
    try:  # a first look counts the axes of numbers
        count = sum(a.x is not None for a in TermGrid.of(part, partial(_spaced, 2), spans).axes)
        if count > max(_POINTS) or (part.is_curve and not count):
            return None
        return TermGrid.of(part, partial(_spaced, _POINTS.get(count, 2)), spans)
    except InputError:
        return None


def _span(
    part: TermPart, variable: Expression, sample: TermSample | None
) -> tuple[float, float] | None:
    """Return the range of a plain number."""
    ranges = part.estimate.ranges
    if variable.text in part.design.factors:
        return None
    if variable.is_column:
        return ranges.get(variable.text)
    if sample and isinstance(value := sample.rows.value(variable), Numbers):
        return value.low, value.high
    filled = gaps.guarded(unwrapped(variable.tree))
    return ranges.get(variable.part(filled).text) if filled else None


def _spaced(count: int, low: float, high: float, axes: int) -> Floats:
    """Return evenly spaced values, and for a lone wide range more towards its low end."""
    x = np.linspace(low, high, count)
    if count == _POINTS[1] and (low == 0 or high > 30 * low > 0):
        x = np.append(x, low + (high - low) * np.geomspace(1e-5, 0.1, 60))
    return np.unique(x)


@dataclass(frozen=True, eq=False)
class _Sum:
    """One term, and any others whose axes are among its own."""

    grids: Sequence[TermGrid]
    sample: TermSample | None

    @property
    def part(self) -> TermPart:
        return self.grids[0].part

    @property
    def axes(self) -> list[Axis]:
        return self.grids[0].axes

    @property
    def name(self) -> str:
        parts = sorted((grid.part for grid in self.grids), key=lambda part: part.columns[0])
        names = (short_name(part).removeprefix(self.part.prefix) for part in parts)
        return self.part.prefix + " + ".join(names)

    def panels(self) -> Iterator[Panel]:
        numbers = [j for j, axis in enumerate(self.axes) if axis.x is not None]
        sizes = [len(axis.labels) for axis in self.axes]
        if len(numbers) > 1 and min(sizes[j] for j in numbers[:2]) > 1:
            i, j = numbers[:2]
            yield from (self._surface(i, j, cell) for cell in self._cells([i, j]))
            return
        j = max(numbers or range(len(sizes)), key=sizes.__getitem__)
        cells = self._cells([j])
        if is_smooth(self.part.variables) or len(cells) == 1:
            yield from (self._effect(j, [cell], cell) for cell in cells)
        else:
            yield self._effect(j, cells[:_LINES], {})

    def _cells(self, drawn: list[int]) -> list[dict[int, int]]:
        """Return the places on the other axes at which the term is drawn."""
        cells: list[dict[int, int]] = [{}]
        for j, axis in enumerate(self.axes):
            if j not in drawn:
                count = len(axis.labels)
                places = self._commonest(j, _SLICES).tolist()
                places = places if axis.x is None else sorted({0, count // 2, count - 1})
                cells = [cell | {j: at} for cell in cells for at in places][:_SLICES]
        return cells

    def _effect(self, j: int, cells: list[dict[int, int]], within: dict[int, int]) -> Effect:
        axis, kept = self.axes[j], self._among(within)
        shown = self._commonest(j, _LEVELS) if axis.x is None else np.arange(len(axis.x))
        series = {}
        for cell in cells:
            rows = self._rows(cell)[shown]
            functionals = self._functionals[rows]
            if axis.x is not None and self._is_centred:
                first = self._functionals[self._rows(cells[0])]
                functionals = _centred(functionals, first, self._shares(j, axis.x))
            values = self.grids[0].values(functionals)
            if self.part.is_curve:
                values = values._replace(estimate=values.estimate + self._offset[rows])
            series[self._named(cell)] = np.array([values.estimate, *values.limits(0.95)])
        across = axis._replace(labels=[axis.labels[k] for k in shown])
        caption = f"the {_LEVELS} largest of {len(axis.labels):,}" * (len(shown) < len(axis.labels))
        found = Effect(*self._heading(within), across, series, caption=caption)
        found = replace(found, bars=self._bars(j, shown, kept))
        if len(cells) > 1:
            lines = math.prod(len(a.labels) for k, a in enumerate(self.axes) if k != j)
            more = f"{len(cells)} of {lines:,} lines" * (lines > len(cells))
            return replace(found, caption="; ".join(filter(None, (caption, more))))
        return self._with_residuals(found, j, shown, kept)

    def _surface(self, i: int, j: int, cell: dict[int, int]) -> Surface:
        across, up, rows = self.axes[i], self.axes[j], self._rows(cell)
        values = self.grids[0].values(self._functionals[rows]).estimate + self._offset[rows]
        values = values.reshape(len(across.labels), len(up.labels))
        points, x, y = None, self._places[i], self._places[j]
        if self.sample and x is not None and y is not None:
            some = self.sample.some(np.flatnonzero(self._among(cell)), _RESIDUALS)
            points = np.array([x[some], y[some]])
        if self._is_centred and not cell:
            assert across.x is not None and up.x is not None
            values = values - self._shares(i, across.x) @ values @ self._shares(j, up.x)
        return Surface(*self._heading(cell), across, up, values, points)

    def _heading(self, cell: dict[int, int]) -> tuple[str, str | None, str]:
        estimate, where = self.part.estimate, self._named(cell)
        link, role = estimate.family.link.name, estimate.predictors.roles[self.part.predictor]
        scale = f"the {link} of the mean"
        if link == "identity":
            scale = estimate.spec.formula.responses[0].text
        scale = scale if role.formula == "mean" else f"the {role.formula} predictor"
        return f"{self.name}, {where}" if where else self.name, ratio_of(self.part), scale

    def _named(self, cell: dict[int, int]) -> str:
        def name(axis: Axis, at: int) -> str:
            level = axis.labels[at]
            if axis.x is None and len(axis.labels) == 1:
                return f"{level} of {axis.source.text}"
            text = (
                f"{level:.3g}" if axis.x is not None and isinstance(level, float) else label(level)
            )
            return f"{axis.source.text} = {text}" if axis.source.is_column else text

        return ", ".join(name(self.axes[j], at) for j, at in cell.items())

    @property
    def _is_centred(self) -> bool:
        """Whether a term's level is arbitrary. A smooth's is settled, and a curve has its own."""
        return not all(grid.part.is_curve or is_smooth(grid.part.variables) for grid in self.grids)

    @cached_property
    def _functionals(self) -> Sparse:
        first, *others = self.grids
        found = first.functionals
        for grid in others:
            picks = first.picks[[*map(_marks(first).index, _marks(grid))]]
            sizes = [len(axis.labels) for axis in grid.axes]
            found = found + grid.functionals[np.ravel_multi_index(tuple(picks), sizes)]
        return found

    @cached_property
    def _offset(self) -> Floats:
        return np.broadcast_to(self.grids[0].offset, self.grids[0].picks.shape[1])

    @cached_property
    def _places(self) -> list[Floats | None]:
        """Where the sample's rows lie on each axis."""
        return [self.sample.on(self.part, axis) if self.sample else None for axis in self.axes]

    def _rows(self, cell: dict[int, int]) -> Integers:
        """Return the grid's rows that lie at these places on some axes."""
        picks = self.grids[0].picks
        return np.flatnonzero(np.equal([*cell.values()], picks[[*cell]].T).all(axis=1))

    def _among(self, cell: dict[int, int]) -> Mask:
        """Mark the sample's rows that have these levels, and no gap in a number."""
        kept = np.ones(len(self.sample.part) if self.sample else 0, bool)
        for j, x in enumerate(self._places):
            if x is not None:
                kept &= x == cell[j] if j in cell and self.axes[j].x is None else np.isfinite(x)
        return kept

    def _exposure(self, j: int) -> Floats | None:
        """Return the exposure of each level."""
        axis, exposures = self.axes[j], self.part.estimate.exposures
        if exposures and axis.source.text in exposures.value:
            return exposures.value[axis.source.text].exposure
        if self.sample and (x := self._places[j]) is not None and axis.x is None:
            return np.bincount(x.astype(int), self.sample.exposure, len(axis.labels)).astype(float)
        return None

    def _commonest(self, j: int, most: int) -> Integers:
        exposure, count = self._exposure(j), len(self.axes[j].labels)
        return np.sort((np.arange(count) if exposure is None else np.argsort(-exposure))[:most])

    def _shares(self, j: int, grid: Floats) -> Floats:
        """Return weights on a grid that average a curve over the rows, or else over its range."""
        x, weights, kept = self._places[j], np.ones(2 * _POINTS[1]), self._among({})
        if self.sample and x is not None and kept.any():
            x, weights = x[kept], self.sample.exposure[kept]
        else:
            x = np.linspace(grid[0], grid[-1], len(weights))
        above, below = np.modf(np.interp(x, grid, np.arange(len(grid))))
        both = np.append(below, np.minimum(below + 1, len(grid) - 1)).astype(int)
        shares = np.bincount(both, np.append(weights * (1 - above), weights * above), len(grid))
        return np.asarray(shares / shares.sum(), float)

    def _bars(self, j: int, shown: Integers, kept: Mask) -> Bars | None:
        grid, x = self.axes[j].x, self._places[j]
        if grid is None:
            exposure = self._exposure(j)
            return None if exposure is None else Bars(np.arange(-0.5, len(shown)), exposure[shown])
        if not self.sample or x is None or len(grid) < 2:
            return None
        edges, span = np.linspace(grid[0], grid[-1], _BARS + 1), grid[-1] - grid[0]
        if (x[kept] % 1 == 0).all():  # each bar then holds as many whole numbers as the next
            step = math.ceil((span + 1) / _BARS)
            edges = grid[0] - 0.5 + step * np.arange(span // step + 2)
        return Bars(edges, np.histogram(x[kept], edges, weights=self.sample.exposure[kept])[0])

    def _with_residuals(self, panel: Effect, j: int, shown: Integers, kept: Mask) -> Effect:
        """Add the partial residuals, or their means where single ones would hide the curve."""
        grid, x, (curve,) = self.axes[j].x, self._places[j], panel.series.values()
        if not self.sample or x is None or any(p is None for p in self._places):
            return panel
        if grid is None:  # the rows go to their levels' places among those that are shown
            kept, x = kept & np.isin(x, shown), np.searchsorted(shown, x).astype(float)
        at = np.arange(len(shown), dtype=float) if grid is None else grid
        residuals, weights = self.sample.residuals(self.part.predictor)
        rows, finite = np.flatnonzero(kept & (weights > 0)), curve[np.isfinite(curve)]
        if not (len(rows) and len(finite)):
            return panel
        spread = np.ptp(np.quantile(residuals[rows], [0.05, 0.95]))
        role = self.part.estimate.predictors.roles[self.part.predictor]
        coarse = self.sample.is_coarse or role.formula != "mean"
        if not coarse and (len(rows) <= 500 or spread <= 4 * np.ptp(finite)):
            some = self.sample.some(rows, _RESIDUALS)
            x, residuals = x[some], residuals[some]
        elif grid is None:  # a level's mean is its estimate
            return panel
        else:
            x, residuals = _means(x[rows], residuals[rows], weights[rows])
            panel = replace(panel, binned=True)
        term = curve[0, x.astype(int)] if grid is None else np.interp(x, at, curve[0])
        return replace(panel, points=np.array([x, term + residuals]))


def _centred(functionals: Sparse, reference: Sparse, shares: Floats) -> Sparse:
    """Return linear functions less the average of some others."""
    mean = sparse.csr_array(shares[None]) @ reference
    return sparse.csr_array(functionals - sparse.csr_array(np.ones((len(shares), 1))) @ mean)


def _means(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted means of both in bands of x that have about equal weight."""
    count = int(np.clip(math.sqrt(len(x)) / 2, 2, _MEANS))
    edges = np.quantile(x, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    band = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    total = np.bincount(band, weights)
    return np.bincount(band, weights * x) / total, np.bincount(band, weights * y) / total
