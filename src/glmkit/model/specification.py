"""What the user asked for, parsed against the names of the columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

from glmkit.design.expression import Expression, parse
from glmkit.design.formula import Formula, parse_formula
from glmkit.errors import InputError, unknown
from glmkit.families.base import Family


@dataclass(frozen=True)
class Specification:
    formula: Formula
    family: Family
    weights: Expression | None
    frequency: Expression | None
    trials: Expression | None
    offsets: tuple[Expression, ...]

    @classmethod
    def parse(
        cls, formula: str, family: Family, names: Collection[str], **arguments: object
    ) -> Specification:
        """`arguments` are weights, frequency, trials and offset."""
        names = dict.fromkeys(names)
        given = {
            k: _argument(k, value, names) for k, value in arguments.items() if value is not None
        }
        parsed = parse_formula(formula, names, [c for e in given.values() for c in e.columns])
        if parsed.trials and "trials" in given:
            raise InputError(
                "cbind(successes, failures) already gives the trials. Drop one of them."
            )
        trials = parsed.trials or given.get("trials")
        if trials and not family.proportion:
            raise InputError(
                f"The {family.name} family has no trials. For successes out of trials use "
                'family="binomial"; for counts over an exposure use offset="log(exposure)".'
            )
        offsets = parsed.offsets + ((given["offset"],) if "offset" in given else ())
        return cls(parsed, family, given.get("weights"), given.get("frequency"), trials, offsets)

    @property
    def predictor_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        needed = (*self.formula.variables, *self.offsets)
        return list(dict.fromkeys(name for e in needed for name in e.columns))

    @property
    def columns(self) -> list[str]:
        others = (self.formula.response, self.weights, self.frequency, self.trials)
        names = [name for e in others if e for name in e.columns]
        return list(dict.fromkeys(names + self.predictor_columns))


def _argument(role: str, value: object, names: Collection[str]) -> Expression:
    if isinstance(value, Real) and not isinstance(value, bool):
        return parse(str(value), ())
    if not isinstance(value, str):
        raise InputError(
            f"{role} must be a column's name or an expression over columns, not "
            f"{type(value).__name__}. Add the values to the data as a column, and give its name."
        )
    if value in names:
        return Expression.column(value)
    if value.replace(" ", "_").isidentifier():
        raise unknown("column", value, names)
    return parse(value, names)
