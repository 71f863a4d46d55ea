"""The rows of a table that sets several fits side by side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from glmkit.errors import counted, listed, unknown
from glmkit.inference import smooth_terms, variances, wald
from glmkit.model import absorbed
from glmkit.model.estimate import Estimate
from glmkit.report import constraint_notes
from glmkit.report.summary import Summary
from glmkit.report.typeset import Cell, Layout, Row

T = TypeVar("T")

_COLUMNS = ["estimate", "se", "p_value", "lower", "upper"]
_STARS = (0.05, 0.01, 0.001)
_MOST_DECIMALS = 6  # past which a number near zero has an exponent
# The parts of a summary's heading that the rows of the table already give.
_SHOWN = ("Formula", "Family", "Absorbed", "Rows", "Zeros", "Dispersion")


@dataclass(frozen=True)
class Style:
    errors: str | None  # "se" or "interval", or None to choose by the scale
    digits: int
    stars: bool


@dataclass(frozen=True, eq=False)
class _Model:
    """One fit's cells, by the names of their rows."""

    summary: Summary
    style: Style

    @property
    def estimate(self) -> Estimate:
        return self.summary.estimate

    @property
    def has_intervals(self) -> bool:
        return (self.style.errors or ("interval" if self.summary.ratio else "se")) == "interval"

    def heading(self) -> list[Cell]:
        name = wald.main_ratio_name(self.estimate) if self.summary.ratio else "estimate"
        error = f"{100 * self.summary.level:.6g}% CI" if self.has_intervals else "se"
        return self._cells(Cell(name), Cell(error), Cell("p"))

    def coefficients(self) -> dict[str, list[Cell]]:
        estimate, found = self.estimate, {}
        held, rows = estimate.at_bound, self.summary.table[_COLUMNS].itertuples(name=None)
        for (name, *values), aliased in zip(rows, estimate.aliased, strict=True):
            found[name] = self._cells(Cell("aliased")) if aliased else self._numbers(*values)
            if name in held:
                found[name][1] = Cell(constraint_notes.WORDS[held[name]])
        return found

    def smooths(self) -> dict[str, list[Cell]]:
        rows = smooth_terms.table(self.estimate)[["edf", "p_value"]].itertuples(name=None)
        return {
            name: self._cells(Cell(f"edf {edf:.1f}", stars=self._stars(p)), Cell(), _p_value(p))
            for name, edf, p in rows
        }

    def spreads(self) -> dict[str, list[Cell]]:
        """Return the variance components and constants, none of which is ever exponentiated."""
        estimate, found = self.estimate, {}
        if groups := self.summary.groups:
            for (group, name), value, se, lower, upper in groups.table.itertuples(name=None):
                label = "Sigma" if name == "sigma" else f"{name} of {group}"
                found[label] = self._numbers(value, se, lower=lower, upper=upper)
        elif math.isfinite(sigma := variances.sigma(estimate)):
            found["Sigma"] = self._numbers(sigma)
        if estimate.family.free_dispersion and not estimate.family.is_normal:
            found["Dispersion"] = self._numbers(estimate.dispersion)
        if constant := estimate.family.constant:
            name = constant.name if constant.name == "df" else constant.name.capitalize()
            found[name] = self._numbers(constant.value, constant.se or math.nan)
            if not constant.estimated:
                found[name][1] = Cell("fixed")
        if (transform := estimate.transform) and transform.curve.kind == "boxcox":
            found["Box-Cox power"] = self._numbers(transform.power)
        return found

    def figures(self) -> Iterator[tuple[str, Cell]]:
        estimate, figures, family = self.estimate, self.summary.figures, self.estimate.family
        yield "Response", Cell(", ".join(each.text for each in estimate.spec.formula.responses))
        yield "Family", Cell(family.name.replace("_", " "))
        yield "Link", Cell(family.link.name)
        yield "Rows", Cell(f"{estimate.nobs:,}")
        for name, count in absorbed.level_counts(estimate).items():
            yield f"Absorbed {name}", Cell(counted(count, "level"))
        for name, count in self.summary.groups.levels.items() if self.summary.groups else ():
            yield f"Groups of {name}", Cell(f"{count:,}")
        if not figures:
            return
        linear = family.is_normal and family.free_dispersion and not estimate.spec.censoring
        if linear and not estimate.random and (null := figures.null_deviance()) > 0:
            yield "R-squared", Cell(f"{1 - estimate.deviance / null:z.3f}", is_number=True)
        criteria = {"Log-likelihood": figures.loglik, "AIC": figures.aic, "BIC": figures.bic}
        for name, value in criteria.items():
            if math.isfinite(value):
                yield name, Cell(f"{value:z,.1f}", is_number=True)

    def remarks(self) -> Iterator[str]:
        estimate = self.estimate
        for key, text in self.summary.heading():
            if key not in _SHOWN:
                yield f"{'Modelled' if key == 'Models' else key}: {text}."
        for formula, ratio in wald.SUBMODEL_RATIOS.items():
            if self.summary.ratio and any(k.startswith(f"{formula}:") for k in estimate.names):
                yield f"The {formula} rows are {ratio}s."
        if estimate.separated:
            yield "Separation leaves some coefficients with no finite estimate."
        if estimate.solution.rows_at_edge:
            yield "The maximum is on the edge of the possible means."
        if estimate.robust:
            yield from estimate.robust.remarks

    def _numbers(
        self,
        value: float,
        se: float = math.nan,
        p: float = math.nan,
        lower: float = math.nan,
        upper: float = math.nan,
    ) -> list[Cell]:
        if not math.isfinite(value):
            return self._cells(Cell("+/-inf" if math.isnan(value) else f"{value:+}"))
        form, error = _form(value, se, self.style.digits), ""
        if self.has_intervals and not math.isnan(lower):
            error = f"[{_limit(lower, form)}, {_limit(upper, form)}]"
        elif math.isfinite(se):
            error = f"({se:{form}})"
        first = Cell(f"{value:{form}}" if value else "0", is_number=True, stars=self._stars(p))
        return self._cells(first, Cell(error, is_number=True), _p_value(p))

    def _stars(self, p: float) -> int:
        return sum(p < limit for limit in _STARS) if self.style.stars else 0

    def _cells(self, *cells: Cell) -> list[Cell]:
        return [*cells, Cell(), Cell(), Cell()][: 2 if self.style.stars else 3]


def laid_out(
    summaries: Mapping[str, Summary],
    terms: Sequence[str] | None,
    labels: Mapping[str, str],
    style: Style,
) -> tuple[Layout, pd.DataFrame]:
    """Return the table, and the numbers of its coefficients."""
    models = [_Model(summary, style) for summary in summaries.values()]
    blank, (width,) = models[0]._cells(), {len(model.heading()) for model in models}
    members = _members(models)
    for name in terms or ():
        if name not in members:
            raise unknown("term or coefficient", name, members)
    kept = None if terms is None else [*dict.fromkeys(k for name in terms for k in members[name])]

    def rows(cells: list[dict[str, list[Cell]]], order: Iterable[str], blank: list[Cell]) -> Any:
        return {k: [cell for each in cells for cell in each.get(k, blank)] for k in order}

    estimates = [model.coefficients() | model.smooths() for model in models]
    spreads = [model.spreads() for model in models]
    figures = [{k: [x._replace(span=width)] for k, x in model.figures()} for model in models]
    sections = [
        rows(estimates, _in_order(models) if kept is None else kept, blank),
        rows(spreads, _merged(spreads), blank),
        rows(figures, _merged(figures), [Cell(span=width)]),
    ]
    every = [*members, *(name for section in sections for name in section)]
    for name in labels.keys() - every:
        raise unknown("row", str(name), dict.fromkeys(every))
    body = [[Row(str(labels.get(k, k)), cells) for k, cells in x.items()] for x in sections if x]
    layout = Layout(
        Row("", [Cell(name, span=width) for name in summaries]),
        Row("", [cell for model in models for cell in model.heading()]),
        body,
        [*_notes(dict(zip(summaries, models, strict=True)), style)],
    )
    tables = {name: summary.table[_COLUMNS] for name, summary in summaries.items()}
    numbers = pd.concat(tables, names=["model", "coefficient"]).rename_axis(columns=None)
    return layout, numbers[numbers.index.isin(sections[0], level=1)]


def _members(models: Sequence[_Model]) -> dict[str, list[str]]:
    """Return the rows that each name of a coefficient, a smooth or a term stands for."""
    found: dict[str, list[str]] = defaultdict(list)
    for model in models:
        predictors = model.estimate.predictors
        for name in (*model.estimate.names, *model.smooths()):
            found[name].append(name)
        for term in predictors.plain_terms:
            names = [predictors.names[j] for j in term.columns]
            for key in {term.name, *(term.inputs if len(term.variables) == 1 else ())}:
                found[key] += names
    return found


def _in_order(models: Sequence[_Model]) -> list[str]:
    """Return the coefficients of the mean, then any smooths, and then those of each sub-model."""
    of_mean, others = [], []
    for model in models:
        predictors = model.estimate.predictors
        parts = zip(predictors.roles, predictors.parts, strict=True)
        ours = {k for role, part in parts if role.formula == "mean" for k in predictors.names[part]}
        of_mean += [name for name in model.estimate.names if name in ours]
        others.append([name for name in model.estimate.names if name not in ours])
    smooths = [name for model in models for name in model.smooths()]
    of_mean.sort(key=lambda name: name != "Intercept")
    return [*dict.fromkeys([*of_mean, *smooths, *_merged(others)])]


def _merged(lists: Iterable[Iterable[T]]) -> list[T]:
    """Join lists without repeats, putting each new item just before the next that is known."""
    found: list[T] = []
    for items in lists:
        at, known = len(found), set(found)
        for item in reversed([*items]):
            if item in known:
                at = found.index(item)
            else:
                found.insert(at, item)
    return found


def _notes(models: Mapping[str, _Model], style: Style) -> Iterator[str]:
    """Yield a note for each set of fits that share some remarks."""
    if style.stars:
        yield ", ".join(f"{'*' * k} p < {p}" for k, p in enumerate(_STARS, 1)) + "."
    holders: dict[str, list[str]] = defaultdict(list)
    for name, model in models.items():
        for remark in dict.fromkeys(model.remarks()):
            holders[remark].append(name)
    shared: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for remark, names in holders.items():
        shared[tuple(names)].append(remark)
    for which, remarks in shared.items():
        subject = "" if len(which) == len(models) else f"For {', '.join(which)}. "
        yield subject + " ".join(remarks)
    rows: dict[str, set[int]] = defaultdict(set)
    for model in models.values():
        rows[model.estimate.spec.formula.responses[0].columns[0]].add(model.estimate.nobs)
    if uneven := [response for response, counts in rows.items() if len(counts) > 1]:
        yield f"The fits of {listed(uneven)} have different rows, so no likelihoods compare."


def _form(value: float, se: float, digits: int) -> str:
    """Return a format with `digits` decimals near 1, and more if the error needs them."""
    sizes = [x for x in (abs(value), se) if 0 < x < math.inf] or [1.0]
    powers = [math.floor(math.log10(x)) for x in sizes]
    needed = min(digits, 2) - 1 - max(powers[-1], max(powers) - 12)  # rounding is no error
    decimals = max(min(digits - max(powers), digits), needed, 0)
    if max(powers) >= 9 or (decimals > max(_MOST_DECIMALS, digits) and max(powers) < -3):
        return f".{max(digits - 1, 0)}e"
    return f"z.{decimals}f"


def _limit(x: float, form: str) -> str:
    """Format an interval's end, which for a ratio may be of quite another size than the rest."""
    text = f"{x:{form}}"
    lost = 0 < x < 1e-3 * float(f"{1:{form}}") and not float(text) and not form.endswith("e")
    return f"{x:.1e}" if lost or 1e9 <= abs(x) < math.inf else text


def _p_value(p: float) -> Cell:
    return Cell("" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}", is_number=True)
