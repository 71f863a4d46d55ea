"""The arguments that describe a model, read against the columns of the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from glmkit.design.curve_formula import starts_of
from glmkit.design.expression import mentioned
from glmkit.families.base import Family
from glmkit.model import censoring
from glmkit.model.specification import INPUTS, Specification
from glmkit.model.survey_columns import Survey
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.names import spelled
from glmkit.tables.opening import open_table


@dataclass(frozen=True, eq=False)
class ModelArguments:
    """A formula, and those arguments of `glm` that can name columns."""

    formula: str
    submodels: dict[str, str | None]
    inputs: dict[str, object]  # weights and the like, and each part of a survey or a censoring
    parameters: dict[str, float | None] | None  # of a curve, with their starts

    @classmethod
    def of(cls, formula: str, given: Mapping[str, Any]) -> ModelArguments:
        """Pick them out of arguments that are named as `glm` names them."""
        inputs = {name: given.get(name) for name in INPUTS}
        inputs |= Survey.arguments(given.get("survey"))
        inputs |= censoring.arguments(given.get("censored"), given.get("truncated"))
        submodels = {name: given.get(name) for name in ("dispersion", "zeros")}
        parameters = given.get("parameters")
        return cls(
            formula, submodels, inputs, None if parameters is None else starts_of(parameters)
        )

    def uses(self, column: object) -> bool:
        """Tell whether the formula or an argument names this column."""
        return column in (*self._texts, *mentioned(*self._texts)[0])

    def open(self, data: Any, *more: object) -> tuple[Table | PartitionedTable, list[str]]:
        """Return the table with these and any more columns, and its names as they spell them."""
        sources = *self._texts, *more
        wanted, factors = mentioned(*sources)
        wanted = [name for name in wanted if name not in (self.parameters or ())]
        wanted += [text for text in sources if isinstance(text, str)]  # as in weights="Sample size"
        table = open_table(data, wanted, factors)
        return table, spelled(table.names, wanted)

    def parse(self, family: Family, names: list[str]) -> Specification:
        return Specification.parse(
            self.formula, family, names, self.submodels, self.inputs, self.parameters
        )

    @property
    def _texts(self) -> tuple[object, ...]:
        return self.formula, *self.submodels.values(), *self.inputs.values()
