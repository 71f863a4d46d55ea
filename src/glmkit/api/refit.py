"""The record of a call of `glm`, from which a fit can be made again with some changes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from glmkit.design import formula_edits
from glmkit.design.expression import mentioned
from glmkit.design.formula import Term, parse_formula
from glmkit.design.regrouping import short_name
from glmkit.errors import InputError, unknown
from glmkit.families.base import Family
from glmkit.families.registry import resolve
from glmkit.mixed.fit import is_normal_linear
from glmkit.model.estimate import Estimate
from glmkit.model.penalty import checked
from glmkit.model.specification import Specification
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.names import spelled

SUBMODELS = ("dispersion", "zeros")

# Whether a family takes an argument's value. One that refuses it may instead raise InputError.
_TAKES: dict[str, Callable[[Family, Any], object]] = {
    "zeros": lambda family, _: any(role.formula == "zeros" for role in family.predictors),
    "dispersion": lambda family, _: family.with_dispersion(),
    "trials": lambda family, _: family.response == "binary",
    "penalty": lambda family, penalty: checked(penalty, family),
    "reml": lambda family, _: is_normal_linear(family),
}


@dataclass(frozen=True, eq=False)
class Call:
    """A call of `glm`, with its data as they were then."""

    function: Callable[..., Any]
    table: Table | PartitionedTable
    arguments: dict[str, Any]  # every one but the formula and the data
    robust: dict[str, Any] = field(default_factory=dict)  # those of `Fit.robust`, if it was called

    @classmethod
    def of(
        cls, function: Callable[..., Any], table: Table | PartitionedTable, given: Mapping[str, Any]
    ) -> Call:
        """Record the arguments by name, with a copy of any that the user could later change."""
        arguments = {
            name: copy.deepcopy(value) if isinstance(value, dict | list | pd.Series) else value
            for name, value in given.items()
            if name not in ("formula", "data")
        }
        return cls(function, table, arguments)

    def repeated(self, estimate: Estimate, edit: str | None, changes: Mapping[str, Any]) -> Any:
        """Return the fit that this call, which gave `estimate`, gives with these changes."""
        for name in changes.keys() - self.arguments.keys():
            raise unknown("argument of refit", name, self.arguments, most=len(self.arguments))
        spec, arguments = estimate.spec, self.arguments | dict(changes)
        if "family" in changes or "link" in changes:
            arguments = _suited(arguments, changes)
        olds = (formula.text for formula in (spec.formula, *spec.submodels.values()))
        wanted, _ = mentioned(*olds, edit, *(changes.get(role) for role in SUBMODELS))
        names = [*dict.fromkeys([*spec.columns, *spelled(self.table.names, wanted)])]
        arguments |= _formulas(spec, edit, arguments, changes, names)
        if not any(map(formula_edits.has_random, _texts(arguments))):
            arguments |= {name: changes.get(name) for name in ("reml", "quadrature")}
        if spec.bounds and "bounds" not in changes and arguments["parameters"] is None:
            arguments["bounds"] = _remaining_bounds(estimate, arguments, names) or None
        fit = self.function(data=self.table, **arguments)
        return fit.robust(**self.robust) if self.robust else fit


def _formulas(
    spec: Specification,
    edit: str | None,
    arguments: Mapping[str, Any],
    changes: Mapping[str, Any],
    names: list[str],
) -> dict[str, str]:
    """Return the text of the formula, and of each sub-model that is written afresh."""
    # A dot that stood for the other columns must not come to mean more or fewer of them.
    moved = edit is not None or any(name not in ("family", "link") for name in changes)
    texts, edit = {"formula": spec.formula.text}, ". ~ ." if edit is None else edit
    if not moved:
        return texts
    if spec.curve or arguments["parameters"] is not None:
        texts["formula"] = formula_edits.substituted(spec.formula, edit)
    else:
        texts["formula"] = formula_edits.edited(spec.formula, edit, names)
    for role in SUBMODELS:
        if isinstance(arguments[role], str):
            old = spec.submodels.get(role) or parse_formula("~ 1", (), one_sided=True)
            texts[role] = formula_edits.edited(old, changes.get(role, "~ ."), names)
    return texts


def _remaining_bounds(
    estimate: Estimate, arguments: Mapping[str, Any], names: list[str]
) -> dict[str, Any]:
    """Return the earlier bounds, without those of the terms that are gone."""

    def key(term: Term) -> frozenset[str]:
        return frozenset(short_name(variable) or variable.text for variable in term)

    texts = {"mean": arguments["formula"]} | {role: arguments[role] for role in SUBMODELS}
    kept = {
        (role, key(term))
        for role, text in texts.items()
        if text is not None
        for term in parse_formula(text, names, one_sided=role != "mean").terms
    }
    predictors = estimate.predictors
    lost = [t for t in predictors.terms if (t.formula, key(t.variables)) not in kept]
    gone = {predictors.names[k] for term in lost for k in term.columns}
    return {name: limits for name, limits in estimate.spec.bounds.items() if name not in gone}


def _texts(arguments: Mapping[str, Any]) -> list[str]:
    return [x for name in ("formula", *SUBMODELS) if isinstance(x := arguments[name], str)]


def _suited(arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out those earlier arguments that the family, as it now is, cannot take."""
    kept = dict(arguments)
    if "link" not in changes and not _holds(resolve, kept["family"], kept["link"]):
        kept["link"] = None
    family = resolve(kept["family"], kept["link"])
    for name, takes in _TAKES.items():
        if name not in changes and not _holds(takes, family, kept[name]):
            kept[name] = None
    return kept


def _holds(test: Callable[[Any, Any], object], family: object, value: object) -> bool:
    try:
        return bool(test(family, value))
    except InputError:
        return False
