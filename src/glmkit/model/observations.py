"""Choose the rows of a fit, and evaluate its weights and offset on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.design import gaps
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.design.transform_state import TransformFitter
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned, Sums
from glmkit.model import response
from glmkit.model.codes import ColumnKind, column_kinds
from glmkit.model.response import Encoding
from glmkit.model.specification import Specification
from glmkit.model.trials import with_trials
from glmkit.model.weights import Weights
from glmkit.sources.base import Rows
from glmkit.tables.base import Table
from glmkit.tables.opening import select


@dataclass(frozen=True)
class Dropped:
    """The rows left out of a fit."""

    incomplete: int
    missing: dict[str, int]  # by column; a row may lack several
    weightless: dict[str, int]  # by whichever of weights, frequency, trials and exposure was 0

    @property
    def total(self) -> int:
        return self.incomplete + sum(self.weightless.values())

    def __add__(self, other: Dropped) -> Dropped:
        missing = Counter(self.missing) + Counter(other.missing)
        weightless = Counter(self.weightless) + Counter(other.weightless)
        return Dropped(self.incomplete + other.incomplete, dict(missing), dict(weightless))

    def __str__(self) -> str:
        lacking = ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())
        causes = [f"{self.incomplete:,} with missing values ({lacking})"] if self.incomplete else []
        causes += [f"{count:,} with zero {role}" for role, count in self.weightless.items()]
        return "; ".join(causes)


class Usable(NamedTuple):
    """The complete rows that have some weight."""

    data: Columns
    weights: dict[str, Floats]  # by role
    dropped: Dropped
    used: Mask  # among the rows given


@dataclass(frozen=True, eq=False)
class Observations:
    fitter: TransformFitter  # of the rows used
    rows: Partitioned[Rows]
    lengths: list[int]
    live: list[bool]  # the parts that have any rows
    used: Partitioned[Mask]
    nobs: int
    dropped: Dropped
    response: Encoding
    weights: Weights
    kinds: dict[str, ColumnKind]
    text_columns: tuple[str, ...]


_ROLES = ("frequency", "weights", "trials", "survey_weights", "exposure")


def usable_parts(
    spec: Specification, given: Partitioned[Columns], state: State
) -> Partitioned[Usable]:
    """Return the rows that a fit can use, adding any transforms in the weights to `state`."""
    for k, role in enumerate(_ROLES):  # each is evaluated on the rows that those before it leave
        if expression := getattr(spec, role):
            earlier = given.map(partial(usable, spec, state=state, roles=_ROLES[:k]))
            successes = spec.formula.responses if role == "trials" else ()
            TransformFitter(earlier.map(_for_transforms), 0, state).learn([expression, *successes])
    return given.map(partial(usable, spec, state=state)).cached()


class NoRows(InputError):
    def __init__(self, dropped: Dropped) -> None:
        cause = f"Every row was dropped: {dropped}." if dropped.total else "The data are empty."
        super().__init__(f"There are no rows to fit. {cause}")
        self.dropped = dropped

    def __reduce__(self) -> tuple[object, ...]:
        return NoRows, (self.dropped,)


class Known(NamedTuple):
    """The terms, settled by an earlier fit, in which further rows are read."""

    state: State
    encoding: Encoding
    weights: Weights


def observe(
    spec: Specification, given: Partitioned[Columns], known: Known | None = None
) -> Observations:
    """Return the rows to fit, with their responses, weights and offsets."""
    state = known.state if known else State()
    parts = usable_parts(spec, given, state)
    lengths, dropped, nobs, weighted, numbers, types, responses = parts.sum(partial(_counted, spec))
    if not nobs:
        raise NoRows(dropped)
    live = [length > 0 for length in lengths]
    parts = parts.where(live)
    exposure = parts.map(_exposure)
    fitter = TransformFitter(parts.map(_for_transforms), sum(lengths), state, exposure=exposure)
    fitter.numbers.update((x.name, x.value) for x in numbers)
    fitter.learn(
        [*([spec.left.response] if spec.left else spec.formula.responses), *spec.all_offsets]
    )
    encoding = known.encoding if known else response.encoding(spec, fitter, responses)
    rows = parts.map(partial(rows_of, spec, encoding, state, bool(weighted))).cached()
    weights = Weights()
    if spec.weights:
        weights = Weights.of(spec.family, rows, not weighted, known.weights if known else None)
    used = parts.map(lambda part: part.used)
    return Observations(
        fitter,
        rows,
        [*filter(None, lengths)],
        live,
        used,
        nobs,
        dropped,
        encoding,
        weights,
        *types[0],
    )


def _for_transforms(part: Usable) -> tuple[Columns, Floats | None]:
    return part.data, part.weights.get("frequency")


def _exposure(part: Usable) -> Floats | None:
    return np.prod([*part.weights.values()], axis=0) if part.weights else None


def _counted(spec: Specification, part: Usable) -> Sums:
    """Return all that is wanted of a part before any expression is evaluated, in one pass."""
    data, frequency = part.data, part.weights.get("frequency")
    nobs = len(data) if frequency is None else int(frequency.sum())
    numbers = tuple(ColumnSummary.of(k, x) for k, x in data.named.items() if isinstance(x, Numbers))
    types = [(column_kinds(data), _text_columns(data))] if len(data) else []
    responses = response.column_summary(spec, data)
    return [len(data)], part.dropped, nobs, is_weighted(part), numbers, types, responses


def _text_columns(data: Columns) -> tuple[str, ...]:
    named = data.named.items()
    return tuple(
        k for k, x in named if isinstance(x, Labels) and x.levels.inferred_type == "string"
    )


def is_weighted(part: Usable) -> bool:
    return "weights" in part.weights and bool((part.weights["weights"] != 1).any())


def rows_of(
    spec: Specification, encoding: Encoding, state: State, weighted: bool, part: Usable
) -> Rows:
    evaluator = Evaluator(part.data, state)
    frequency, prior_weight, trials, survey_weight, _ = map(part.weights.get, _ROLES)
    if spec.censoring:
        y = response.recorded(spec, spec.censoring, evaluator, trials)
    else:
        y = response.encode(spec, encoding, evaluator)
        y = y if trials is None else y / trials
        response.check(spec, part.data, y, trials, weighted)
    prior_weight, precision_weight = (
        (prior_weight, None) if spec.family.weight_effect is None else (None, prior_weight)
    )
    rows = Rows(y, offset(spec, evaluator), prior_weight, trials, frequency, precision_weight)
    rows = with_trials(spec, part.data, rows)
    return rows if survey_weight is None else replace(rows, survey_weight=survey_weight)


def usable(
    spec: Specification, data: Columns, state: State, roles: Sequence[str] = _ROLES
) -> Usable:
    if spec.censoring:
        data = spec.censoring.with_open_ends(data, spec.response)
    complete, missing = gaps.complete(data, spec.optional_columns)
    data, used = data.take(complete), complete.copy()
    weights: dict[str, Floats] = {}
    weightless: dict[str, int] = {}
    for role in roles:
        if (expression := getattr(spec, role)) and len(data):
            evaluator, name = Evaluator(data, state), role.replace("_", " ")
            weights[role] = w = weight(name, expression, evaluator)
            if role == "trials":
                _check_successes(spec, w, evaluator)
            if not w.all():
                weightless[name] = int(np.count_nonzero(w == 0))
                used[used] = w > 0
                data, weights = data.take(w > 0), {k: x[w > 0] for k, x in weights.items()}
    incomplete = len(complete) - int(np.count_nonzero(complete))
    return Usable(data, weights, Dropped(incomplete, missing, weightless), used)


def usable_in(spec: Specification, state: State, table: Table) -> Usable:
    return usable(spec, Columns.of(select(table, spec.columns), spec.columns), state)


def offset(spec: Specification, evaluator: Evaluator) -> Floats | None:
    """Return the offsets of the leading predictors, (J, rows), or None if there are none."""
    by_predictor = spec.offsets_by_predictor
    total = np.zeros((len(by_predictor), len(evaluator.data)))
    for row, expressions in zip(total, by_predictor, strict=True):
        for expression in expressions:
            row += evaluator.numbers(expression, "offset").values
    return total if by_predictor else None


def weight(role: str, expression: Expression, evaluator: Evaluator) -> Floats:
    w, data = evaluator.numbers(expression, role).values, evaluator.data
    subject = f"The {role}, {shown(expression.text)}, must"
    data.refuse(w < 0, w, f"{subject} not be negative", "Correct or remove those rows.")
    if role.endswith(("weights", "exposure")):
        return w
    advice = "Give fractional weights as weights."
    data.refuse(~is_whole(w), w, f"{subject} be whole numbers", advice)
    return np.rint(w)


def _check_successes(spec: Specification, trials: Floats, evaluator: Evaluator) -> None:
    assert spec.trials is not None
    y = evaluator.numbers(spec.formula.responses[0], "count of successes").values
    rule = f"{shown(spec.formula.responses[0].text)} must count successes, from 0 to its trials"
    bad = (y < 0) | (y > trials)
    advice = f"Check that {shown(spec.trials.text)} counts the successes and the failures."
    evaluator.data.refuse(bad, y, rule, advice)
    if spec.family.support.discrete:
        advice = "For a proportion, give the number of trials as weights instead."
        evaluator.data.refuse(~is_whole(y), y, rule, advice)
