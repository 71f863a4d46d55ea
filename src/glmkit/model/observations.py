"""Choose the rows of a fit, and check its response, weights and offset on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.design.columns import Columns, Labels
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.design.factors import Categorical
from glmkit.errors import InputError, listed, shown
from glmkit.model.specification import Specification
from glmkit.sources.base import Rows


@dataclass(frozen=True)
class Dropped:
    """The rows left out of a fit."""

    incomplete: int
    missing: dict[str, int]  # by column; a row may lack several
    weightless: dict[str, int]  # by whichever of weights, frequency and trials was zero

    @property
    def total(self) -> int:
        return self.incomplete + sum(self.weightless.values())

    def __str__(self) -> str:
        gaps = ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())
        causes = [f"{self.incomplete:,} with missing values ({gaps})"] if self.incomplete else []
        causes += [f"{count:,} with zero {role}" for role, count in self.weightless.items()]
        return "; ".join(causes)


@dataclass(frozen=True, eq=False)
class Observations:
    evaluator: Evaluator  # on the rows used
    rows: Rows
    dropped: Dropped
    classes: tuple[object, object] | None  # of a binary response: the other, then the event
    lawless: bool  # the weights leave a discrete response with no distribution


def observe(spec: Specification, data: Columns) -> Observations:
    complete, missing = data.complete()
    data, state = data.take(complete), State()
    weights: dict[str, Floats] = {}
    weightless: dict[str, int] = {}
    for role in ("frequency", "weights", "trials"):
        if (expression := getattr(spec, role)) and len(data):
            evaluator = Evaluator(data, state, weights.get("frequency"))
            weights[role] = w = _weight(role, expression, evaluator)
            if role == "trials":
                _check_successes(spec, w, evaluator)
            if not w.all():
                weightless[role] = int(np.count_nonzero(w == 0))
                data, weights = data.take(w > 0), {k: x[w > 0] for k, x in weights.items()}
    dropped = Dropped(int(np.count_nonzero(~complete)), missing, weightless)
    if not len(data):
        cause = f"Every row was dropped: {dropped}." if dropped.total else "The data are empty."
        raise InputError(f"There are no rows to fit. {cause}")

    prior, trials, frequency = map(weights.get, ("weights", "trials", "frequency"))
    evaluator = Evaluator(data, state, frequency)
    y, classes = _response(spec, evaluator)
    lawless = _check_support(spec, data, y if trials is None else y / trials, prior, trials)
    rows = Rows(
        y if trials is None else y / trials, offset(spec, evaluator), prior, trials, frequency
    )
    return Observations(evaluator, rows, dropped, classes, lawless)


def offset(spec: Specification, evaluator: Evaluator) -> Floats | None:
    parts = [evaluator.numbers(expression, "offset").values for expression in spec.offsets]
    return np.sum(parts, axis=0) if len(parts) > 1 else parts[0] if parts else None


def _weight(role: str, expression: Expression, evaluator: Evaluator) -> Floats:
    w, data = evaluator.numbers(expression, role).values, evaluator.data
    subject = f"The {role}, {shown(expression.text)}, must"
    _refuse(w < 0, w, data, f"{subject} not be negative", "Correct or remove those rows.")
    if role == "weights":
        return w
    advice = "Give fractional weights as weights."
    _refuse(~is_whole(w), w, data, f"{subject} be whole numbers", advice)
    return np.rint(w)


def _check_successes(spec: Specification, trials: Floats, evaluator: Evaluator) -> None:
    assert spec.trials is not None
    y = evaluator.numbers(spec.formula.response, "count of successes").values
    rule = f"{shown(spec.formula.response.text)} must count successes, from 0 to its trials"
    bad = (y < 0) | (y > trials)
    advice = f"Check that {shown(spec.trials.text)} counts the successes and the failures."
    _refuse(bad, y, evaluator.data, rule, advice)
    if spec.family.support.discrete:
        advice = "For a proportion, give the number of trials as weights instead."
        _refuse(~is_whole(y), y, evaluator.data, rule, advice)


def _response(
    spec: Specification, evaluator: Evaluator
) -> tuple[Floats, tuple[object, object] | None]:
    expression = spec.formula.response
    value = evaluator.value(expression)
    given = value.levels if isinstance(value, Categorical) else None
    labels = value.labels if isinstance(value, Categorical) else value
    if not spec.family.proportion:
        if isinstance(labels, Labels) and len(levels := labels.occurring()) == 2:
            raise InputError(
                f"The response {shown(expression.text)} has the classes {listed(levels.tolist())}, "
                f'but the {spec.family.name} family needs numbers. Use family="binomial".'
            )
        return evaluator.numbers(expression, "response").values, None
    if not isinstance(labels, Labels):
        numbers = evaluator.numbers(expression, "response")
        if spec.trials or not ((numbers.values == 0) | (numbers.values == 1)).all():
            return numbers.values, None
        boolean = numbers.exact is not None and numbers.exact.dtype == bool
        return numbers.values, (False, True) if boolean else (0, 1)
    levels = labels.levels if labels.declared and len(labels.levels) == 2 else labels.occurring()
    classes = levels.tolist() if labels.declared else sorted(levels.tolist())
    if given is not None and set(classes) <= set(given):
        classes = list(given)
    if len(classes) != 2 or (given is not None and classes != given):
        raise InputError(
            f"The response {shown(expression.text)} must have exactly two classes, but has "
            f"{listed(classes)}. Name the event, as in I(y == {shown(classes[-1])}) ~ x."
        )
    is_event = np.array([level == classes[1] for level in labels.levels], dtype=float)
    return is_event[labels.codes], (classes[0], classes[1])


def _check_support(
    spec: Specification, data: Columns, y: Floats, prior: Floats | None, trials: Floats | None
) -> bool:
    """Refuse impossible responses, and say whether weights leave them with no distribution."""
    support = spec.family.support
    rule = (
        f"For the {spec.family.name} family, the response {shown(spec.formula.response.text)} "
        f"must be {support.description}"
    )
    _refuse(~support.contains(y), y, data, rule, support.advice)
    if support.advice_if_fractional is None:
        return False
    counts = y if trials is None else y * trials
    if prior is None or (prior == 1).all():
        _refuse(~is_whole(counts), y, data, rule, support.advice_if_fractional)
        return False
    return bool(is_whole(counts).all() or not is_whole(prior * counts, 1e-3).all())


def _refuse(bad: Mask, values: Floats, data: Columns, rule: str, advice: str) -> None:
    if bad.any():
        example = shown(float(values[bad.argmax()]))
        raise InputError(f"{rule}. It has values such as {example} {data.where(bad)}. {advice}")
