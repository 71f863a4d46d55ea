"""What the user asked for, parsed against the names of the columns."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from glmkit.design import gaps
from glmkit.design.absorbed import design_terms
from glmkit.design.curve import Curve
from glmkit.design.curve_formula import parse_curve
from glmkit.design.expression import Expression, parse
from glmkit.design.formula import Formula, RandomTerm, Term, parse_formula
from glmkit.errors import InputError, shown, unknown
from glmkit.families.base import Family
from glmkit.model import constraints
from glmkit.model.censoring import Censoring
from glmkit.model.left_side import LeftSide, recognise
from glmkit.model.survey_columns import Survey

INPUTS = ("weights", "frequency", "trials", "offset", "exposure")  # each takes an expression

_MOST_POINTS = 150  # beyond which the outer weights underflow


@dataclass(frozen=True, eq=False)
class Specification:
    formula: Formula
    family: Family
    submodels: dict[str, Formula]  # "dispersion" and "zeros", where given
    weights: Expression | None
    frequency: Expression | None
    trials: Expression | None
    offsets: tuple[Expression, ...]
    left: LeftSide | None  # if the response is transformed in a way that can be undone
    arguments: dict[str, str | float]  # weights, offset and the like, as they were given
    names: tuple[str, ...]  # all the data's columns, in the order in which . takes them
    reml: bool | None = None  # None for the family's default
    quadrature: int | None = None  # None for as many points as are needed
    exposure: Expression | None = None  # whose log is the last of the offsets
    survey: Survey | None = None
    censoring: Censoring | None = None
    bounds: constraints.Bounds = field(default_factory=dict)

    @property
    def response(self) -> Expression:
        """The response before any transform."""
        return self.left.response if self.left else self.formula.responses[0]

    @property
    def survey_weights(self) -> Expression | None:
        return self.survey.weights if self.survey else None

    @classmethod
    def parse(
        cls,
        formula: str,
        family: Family,
        names: Collection[str],
        submodels: Mapping[str, str | None],
        arguments: Mapping[str, object],
        parameters: dict[str, float | None] | None = None,
    ) -> Specification:
        """`arguments` are the `INPUTS`, with any design and limits."""
        names = dict.fromkeys(names)
        written = {k: _checked(k, value) for k, value in arguments.items() if value is not None}
        given = {k: _argument(value, names) for k, value in written.items()}
        reserved = [name for expression in given.values() for name in expression.columns]
        if parameters:
            parsed = parse_curve(formula, names, parameters, family.intercept_in_cuts)
        else:
            parsed = parse_formula(formula, names, reserved)
        if len(parsed.responses) > 1 and family.response != "shares":
            raise InputError(
                f"The {family.name} family takes one response, not {len(parsed.responses)}. For a "
                "sum write I(a + b), for successes and failures cbind(a, b), and for shares use "
                'family="dirichlet".'
            )
        if parsed.trials and "trials" in given:
            raise InputError(
                "cbind(successes, failures) already gives the trials. Drop one of them."
            )
        trials = parsed.trials or given.get("trials")
        if trials and family.response != "binary":
            raise InputError(
                f"The {family.name} family has no trials. For successes out of trials use "
                'family="binomial"; for counts over an exposure give exposure=.'
            )
        if family.correlated_trials and not (trials or "weights" in given):
            raise InputError(
                f"The {family.name} family needs the number of trials in each row. Give trials, or "
                'write cbind(successes, failures); for single trials use family="binomial".'
            )
        offsets = parsed.offsets + ((given["offset"],) if "offset" in given else ())
        if exposure := given.get("exposure"):
            tree = ast.Call(ast.Name("log"), [exposure.tree], [])
            offsets += (Expression(f"log({exposure.code})", tree, exposure.aliases),)
        reserved += [name for e in (*parsed.responses, *offsets) for name in e.columns]
        if submodels["dispersion"] is not None:
            family = family.with_dispersion()
        subs = {
            role: _submodel(role, text, family, names, reserved)
            for role, text in submodels.items()
            if text is not None
        }
        weights, frequency = given.get("weights"), given.get("frequency")
        left = recognise(parsed.responses[0], family)
        spec = cls(
            parsed, family, subs, weights, frequency, trials, offsets, left, written, tuple(names)
        )
        if censoring := Censoring.of(given):
            family = censoring.wrapped(family, bool(trials))
            spec = replace(spec, family=family, censoring=censoring)
        return replace(spec, exposure=exposure, survey=Survey.of(given))

    def bounded_by(self, bounds: object) -> Specification:
        """Return the specification with these limits on its coefficients."""
        return replace(self, bounds=constraints.checked(bounds)) if bounds is not None else self

    def integrated_by(self, reml: object, quadrature: object) -> Specification:
        """Return the specification with these ways to integrate out its random effects."""
        if reml is not None and not isinstance(reml, bool | np.bool_):
            raise InputError(f"reml must be True or False, not {shown(reml)}.")
        whole = isinstance(quadrature, Integral) and not isinstance(quadrature, bool)
        if quadrature is not None and not (whole and 1 <= int(str(quadrature)) <= _MOST_POINTS):
            raise InputError(
                f"quadrature must be a whole number of points from 1 to {_MOST_POINTS}, not "
                f"{shown(quadrature)}. Leave it out for as many as the estimates need."
            )
        if not self.random_terms and (reml or quadrature not in (None, 1)):
            raise InputError(
                f"{'reml' if reml else 'quadrature'} is for random effects, and the formula has "
                "none. Add one, as in + (1 | group), or leave that argument out."
            )
        points = None if quadrature is None else int(str(quadrature))
        return replace(self, reml=None if reml is None else bool(reml), quadrature=points)

    @property
    def random_terms(self) -> dict[str, tuple[RandomTerm, ...]]:
        formulas = {"mean": self.formula, **self.submodels}
        return {name: formula.random for name, formula in formulas.items() if formula.random}

    @property
    def curve(self) -> Curve | None:
        return self.formula.curve

    @property
    def free_power(self) -> bool:
        """Whether the response has a Box-Cox power that is estimated."""
        return bool(self.left and self.left.free)

    @property
    def terms(self) -> dict[str | None, tuple[Term, ...]]:
        formulas = {"mean": self.formula, **self.submodels}
        found: dict[str | None, tuple[Term, ...]] = {}
        found.update((name, design_terms(formula)) for name, formula in formulas.items())
        if self.family.correlated_trials:
            found["trials"] = ()
        return found

    @cached_property
    def offsets_by_predictor(self) -> list[tuple[Expression, ...]]:
        """The offsets of each predictor, up to the last that has any."""
        found = [(*self.offsets, self.curve.offset) if self.curve else self.offsets]
        for role in self.family.predictors[1:]:
            submodel = self.submodels.get(role.formula or "")
            found.append(submodel.offsets if submodel else ())
        while found and not found[-1]:
            found.pop()
        return found

    @property
    def all_offsets(self) -> list[Expression]:
        return [offset for offsets in self.offsets_by_predictor for offset in offsets]

    @cached_property
    def predictor_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        return list(dict.fromkeys(name for e in self._of_predictors for name in e.columns))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for e in self._expressions for name in e.columns))

    @cached_property
    def optional_columns(self) -> set[str]:
        """The columns in which a gap does not cost the row, as in fillna(x, 0)."""
        return gaps.optional_in_all(self._expressions)

    @property
    def _of_predictors(self) -> list[Expression]:
        variables = [v for f in (self.formula, *self.submodels.values()) for v in f.variables]
        return variables + self.all_offsets

    @property
    def _expressions(self) -> list[Expression]:
        others = (*self.formula.responses, self.weights, self.frequency, self.trials)
        limits = map(Expression.column, self.censoring.columns if self.censoring else ())
        return [*filter(None, (*others, self.survey_weights)), *limits, *self._of_predictors]


def _submodel(
    role: str, text: str, family: Family, names: Collection[str], reserved: list[str]
) -> Formula:
    if role == "zeros" and all(predictor.formula != role for predictor in family.predictors):
        raise InputError(
            f"The {family.name} family takes no zeros formula. Leave it out, or use a family such "
            "as zero_inflated_poisson or hurdle_gamma."
        )
    if not isinstance(text, str):
        raise InputError(f"{role} must be a formula such as '~ x', not {shown(text)}.")
    return parse_formula(text, names, reserved, one_sided=True)


def _checked(role: str, value: object) -> str | float:
    if isinstance(value, Real) and not isinstance(value, bool):
        if not math.isfinite(value):
            raise InputError(f"{role} must be finite, not {value}. Leave it out for none.")
        return float(value)
    if not isinstance(value, str):
        raise InputError(
            f"{role} must be a column's name or an expression over columns, not "
            f"{type(value).__name__}. Add the values to the data as a column, and give its name."
        )
    return value


def _argument(value: str | float, names: Collection[str]) -> Expression:
    if not isinstance(value, str):
        return parse(str(value).removesuffix(".0"), ())
    if value in names:
        return Expression.column(value)
    if value.replace(" ", "_").isidentifier() and not value.startswith("not "):
        raise unknown("column", value, names)
    return parse(value, names)
