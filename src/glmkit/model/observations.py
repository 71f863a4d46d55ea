"""Choose the rows of a fit, and evaluate its weights and offset on them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.errors import InputError, shown
from glmkit.model.response import Encoding, Weighting, check, encode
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

    def __add__(self, other: Dropped) -> Dropped:
        missing = Counter(self.missing) + Counter(other.missing)
        weightless = Counter(self.weightless) + Counter(other.weightless)
        return Dropped(self.incomplete + other.incomplete, dict(missing), dict(weightless))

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
    response: Encoding
    weighting: Weighting
    used: Mask  # among the rows given


def observe(spec: Specification, data: Columns) -> Observations:
    state = State()
    data, weights, dropped, used = usable(spec, data, state)
    if not len(data):
        cause = f"Every row was dropped: {dropped}." if dropped.total else "The data are empty."
        raise InputError(f"There are no rows to fit. {cause}")

    prior, trials, frequency = map(weights.get, ("weights", "trials", "frequency"))
    evaluator = Evaluator(data, state, frequency)
    response = encode(spec, evaluator)
    y = response.y if trials is None else response.y / trials
    weighting = check(spec, data, y, prior, trials)
    prior, precision = (prior, None) if spec.family.weight_effect is None else (None, prior)
    rows = Rows(y, offset(spec, evaluator), prior, trials, frequency, precision)
    return Observations(evaluator, rows, dropped, response, weighting, used)


def usable(
    spec: Specification, data: Columns, state: State
) -> tuple[Columns, dict[str, Floats], Dropped, Mask]:
    """The complete rows that have some weight, their weights by role, and which rows they are."""
    complete, missing = data.complete()
    data, used = data.take(complete), complete.copy()
    weights: dict[str, Floats] = {}
    weightless: dict[str, int] = {}
    for role in ("frequency", "weights", "trials"):
        if (expression := getattr(spec, role)) and len(data):
            evaluator = Evaluator(data, state, weights.get("frequency"))
            weights[role] = w = weight(role, expression, evaluator)
            if role == "trials":
                _check_successes(spec, w, evaluator)
            if not w.all():
                weightless[role] = int(np.count_nonzero(w == 0))
                used[used] = w > 0
                data, weights = data.take(w > 0), {k: x[w > 0] for k, x in weights.items()}
    return data, weights, Dropped(int(np.count_nonzero(~complete)), missing, weightless), used


def offset(spec: Specification, evaluator: Evaluator) -> Floats | None:
    parts = [evaluator.numbers(expression, "offset").values for expression in spec.offsets]
    return np.sum(parts, axis=0) if len(parts) > 1 else parts[0] if parts else None


def weight(role: str, expression: Expression, evaluator: Evaluator) -> Floats:
    w, data = evaluator.numbers(expression, role).values, evaluator.data
    subject = f"The {role}, {shown(expression.text)}, must"
    data.refuse(w < 0, w, f"{subject} not be negative", "Correct or remove those rows.")
    if role == "weights":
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
