"""The rows on which a fit is judged, from the arguments that users give."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from glmkit.api import predict
from glmkit.diagnostics.plot_data import Panel
from glmkit.errors import InputError, counted, listed, shown, unknown
from glmkit.evaluation import charts
from glmkit.evaluation.groups import Groups, checked_bands
from glmkit.evaluation.outcomes import Scored, Scorer
from glmkit.evaluation.table import Evaluated
from glmkit.execution.base import Partitioned
from glmkit.families.options import position
from glmkit.files import refuse_overwriting
from glmkit.model.codes import code_columns, with_codes
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, columns_of
from glmkit.model.mixed_prediction import check_random
from glmkit.model.unseen import check_unseen
from glmkit.report.evaluation import Appraisal
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.names import spelled
from glmkit.tables.provenance import paths_of

_PREDICTORS = 12  # that get a chart each, if no column is named


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `Fit.evaluate`."""

    data: Any = None
    by: str | None = None
    bands: object = None
    event: object = None
    random: str = "conditional"
    unseen: str = "error"

    def __post_init__(self) -> None:
        check_random(self.random)
        check_unseen(self.unseen)
        checked_bands(self.bands)
        if self.by is not None and not isinstance(self.by, str):
            raise InputError(
                f"by must be the name of one column, not a {type(self.by).__name__}. To group by "
                "other values, add them to the data as a column."
            )

    @property
    def given(self) -> list[str]:
        """The names of the arguments that differ from their defaults."""
        pairs = ((field, getattr(self, field.name)) for field in fields(self))
        return [f.name for f, x in pairs if x is not None and (f.default is None or x != f.default)]

    @property
    def named(self) -> list[str]:
        return [] if self.by is None else [self.by]

    def evaluated(
        self,
        estimate: Estimate,
        model_frame: Callable[[], ModelFrame],
        columns: list[str],
        for_charts: bool = False,
    ) -> Evaluated:
        """Score the new rows, or else those of the fit, and keep some columns beside them."""
        rows = model_frame() if self.data is None else self._table(estimate)
        return self._evaluated(estimate, rows, columns, for_charts)

    def _table(self, estimate: Estimate) -> Table | PartitionedTable:
        known = estimate.spec, estimate.predictors, estimate.conventions
        return predict.new_table(self.data, *known, response=True)

    def _evaluated(
        self,
        estimate: Estimate,
        rows: ModelFrame | Table | PartitionedTable,
        columns: list[str],
        for_charts: bool,
    ) -> Evaluated:
        scorer = Scorer(estimate, self.random, self.unseen, for_charts)
        component = component_of(estimate, self.event)
        if isinstance(rows, ModelFrame):
            scored = _of_fitted(scorer, rows, columns)
        else:
            scored = _of_new(scorer, rows, columns)
        found = Evaluated.of(scorer, scored, component)
        if found.unpredicted and self.unseen != "nan":
            predict.warn(
                f"The evaluation leaves out {counted(found.unpredicted)} that the model cannot "
                "predict. See predict() of these rows for the reason."
            )
        return found

    def groups(self, found: Evaluated) -> Groups | None:
        if self.by is None and self.bands is not None:
            raise InputError("bands divides a column of numbers. Name that column with by.")
        return None if self.by is None else found.groups(self.by, checked_bands(self.bands))

    def charts(
        self, estimate: Estimate, model_frame: Callable[[], ModelFrame], kind: str
    ) -> list[Panel]:
        """Return the panels of a plot of actual against expected."""
        bands = checked_bands(self.bands)
        if kind == "actual":
            if not (columns := self.named or _predictors(estimate)):
                raise InputError('This model has no predictor. Name a column, as in by="region".')
            found = self.evaluated(estimate, model_frame, columns, for_charts=True)
            groups = [self.groups(found)] if self.named else [found.groups(k) for k in columns]
            return [panel for each in filter(None, groups) for panel in charts.one_way(found, each)]
        if self.named:
            raise InputError(f'The {kind} plot takes no by. Use plot("actual", by=...).')
        found = self.evaluated(estimate, model_frame, [], for_charts=True)
        return (charts.lift if kind == "lift" else charts.calibration)(found, bands)

    def for_report(self, estimate: Estimate, path: str | os.PathLike[str]) -> Appraisal:
        """Return the tables and all the charts of new rows, which are read once."""
        table, columns = (
            self._table(estimate),
            list(dict.fromkeys(self.named + _predictors(estimate))),
        )
        refuse_overwriting((("the data", p) for p in paths_of(table)), {"The report": path})
        found = self._evaluated(estimate, table, columns, for_charts=True)
        asked, panels = self.groups(found), []
        if found.scorer.totalled != "nothing":
            panels = charts.lift(found) + charts.calibration(found)
            for groups in (asked if asked and k == self.by else found.groups(k) for k in columns):
                panels += charts.one_way(found, groups) if len(panels) < 2 * _PREDICTORS else []
        return Appraisal(found.table(), found.table(asked) if asked else None, panels)


def _predictors(estimate: Estimate) -> list[str]:
    """Return the columns that the model's terms and groups read."""
    formulas = (estimate.spec.formula, *estimate.spec.submodels.values())
    names = (name for formula in formulas for v in formula.variables for name in v.columns)
    return list(dict.fromkeys(names))[:_PREDICTORS]


def _of_fitted(scorer: Scorer, model_frame: ModelFrame, by: list[str]) -> Partitioned[Scored]:
    if not (others := [name for name in by if name not in scorer.estimate.spec.columns]):
        return model_frame.parts.map(lambda part: scorer.of_fitted(by, part, part.data))
    return model_frame.parts.zip(model_frame.columns(others), partial(scorer.of_fitted, by))


def _of_new(scorer: Scorer, table: Table | PartitionedTable, by: list[str]) -> Partitioned[Scored]:
    spec = scorer.estimate.spec
    given, others = spelled(table.names, spec.columns), set(by) - set(spec.columns)
    absent = [name for name in spec.columns if name not in given]
    if absent and not set(absent) & set(spec.predictor_columns):
        raise InputError(
            f"The rows to evaluate lack {listed(absent)}. They need the response, and any columns "
            "that gave the fit its weights, frequencies, trials or limits."
        )
    table = with_codes(table, code_columns(spec) | others)
    columns = columns_of(table, [*spec.columns, *(name for name in by if name in others)])
    return columns.map(partial(scorer.of_new, by))


def component_of(estimate: Estimate, event: object) -> int | None:
    """Return the position of the class or share that is named, if one is."""
    if event is None:
        return None
    if not (classes := estimate.family.classes):
        raise InputError(
            f"event chooses among several classes or shares, which this {estimate.family.name} "
            "fit does not have. Leave it out."
        )
    if not isinstance(event, list | tuple) and (found := position(event, classes)) is not None:
        return found
    raise unknown("class", event if isinstance(event, str) else shown(event), map(str, classes))
