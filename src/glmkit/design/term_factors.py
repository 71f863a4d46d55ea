"""Decide which variables of some terms are factors, and learn their levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from glmkit.design.absorbed import Absorbed
from glmkit.design.columns import Labels, Numbers
from glmkit.design.contrast_coding import without_margins
from glmkit.design.evaluate import Value
from glmkit.design.expression import Expression, is_condition
from glmkit.design.factors import Categorical, Factor, categorical
from glmkit.design.formula import Term
from glmkit.design.smooth_terms import is_smooth
from glmkit.design.transforms import Basis
from glmkit.errors import InputError, shown


def variables_of(terms: Sequence[Term]) -> tuple[Expression, ...]:
    return tuple(dict.fromkeys(variable for term in terms for variable in term))


def learn_factors(
    terms: Sequence[Term], values: Mapping[str, Value], rows: int
) -> dict[str, Factor]:
    """Learn the factors. As in R, a condition is one where no other term stands for its False."""
    factors = {
        name: Factor.learn(as_written(name, terms), categorical(value), rows)
        for name, value in values.items()
        if isinstance(value, Labels | Categorical)
    }
    _refuse_saturating(terms, factors, rows)
    spanning = spanning_variables(values, factors)
    conditions = [v.text for v in variables_of(terms) if is_condition(v.tree)]
    whole = without_margins(terms, spanning, conditions) if conditions else []
    whole += [t[1].text for t in terms if is_smooth(t) and t[1:] and _is_boolean(values[t[1].text])]
    if () not in terms:
        singles = [term for term in terms if len(term) == 1]
        booleans = [v.text for (v,) in singles if _is_boolean(values[v.text])]
        if len(booleans) == 1:  # several columns of them are dummies made by hand
            whole += without_margins(singles, spanning, booleans)
    return factors | {k: Factor(k, pd.Index([False, True]), TreatmentContrasts()) for k in whole}


def as_written(text: str, terms: Sequence[Term]) -> str:
    """Return a variable's name in the formula, which for an absorbed factor is not its text."""
    absorbed = (
        v.name for term in terms for v in term if isinstance(v, Absorbed) and v.text == text
    )
    return next(absorbed, text)


def _refuse_saturating(terms: Sequence[Term], factors: Mapping[str, Factor], rows: int) -> None:
    """Refuse an absorbed factor with a level for each row, which leaves no term an estimate."""
    variables = variables_of(terms)
    absorbed = [variable for variable in variables if isinstance(variable, Absorbed)]
    for variable in absorbed if len(absorbed) < len(variables) else ():
        if len(factors[variable.text].levels) == rows:
            raise InputError(
                f"Each of the {rows:,} levels of {shown(variable.name)} has one row, so absorbing "
                "it fits every row exactly and leaves nothing for the other terms. Remove it, or "
                "absorb a column whose levels repeat."
            )


def _is_boolean(value: Value) -> bool:
    return isinstance(value, Numbers) and value.boolean


def spanning_variables(values: Mapping[str, Value], factors: Mapping[str, Factor]) -> set[str]:
    """Name the variables whose columns add up to the intercept."""
    bases = (k for k, v in values.items() if isinstance(v, Basis) and v.redundant is not None)
    return {*factors, *bases}
