"""Turn the left of a formula into the numbers that a family takes, or say why it cannot be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.design import limits
from glmkit.design.columns import Columns, Labels
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import Categorical, categorical
from glmkit.distributions.base import ROUNDED_COUNT
from glmkit.errors import InputError, listed, shown
from glmkit.families.base import Family
from glmkit.families.multinomial import OfClasses
from glmkit.families.options import position
from glmkit.model.specification import Specification

# What prior weights mean for the distribution of y.
Weighting = Literal["none", "dispersion", "exposure", "lawless"]


@dataclass(frozen=True, eq=False)
class Encoding:
    y: Floats
    family: Family  # knowing its classes
    event: tuple[object, object] | None = None  # of a binary response: the other class, then it


def encode(spec: Specification, evaluator: Evaluator) -> Encoding:
    match spec.family.response:
        case "binary":
            return _binary(spec, evaluator)
        case "classes" | "ordered":
            return _classes(spec, evaluator)
        case "shares":
            return _shares(spec, evaluator)
    if spec.left:  # it is transformed in the fit, which may have to find the power
        return Encoding(spec.left.values(evaluator), spec.family)
    (expression,) = spec.formula.responses
    value = evaluator.value(expression)
    if isinstance(value, Labels) and len(levels := value.occurring()) == 2:
        raise InputError(
            f"The response {shown(expression.text)} has the classes {listed(levels.tolist())}, "
            f'but the {spec.family.name} family needs numbers. Use family="binomial".'
        )
    return Encoding(evaluator.numbers(expression, "response").values, spec.family)


def _binary(spec: Specification, evaluator: Evaluator) -> Encoding:
    (expression,) = spec.formula.responses
    value = evaluator.value(expression)
    if not isinstance(value, Labels | Categorical):
        numbers = evaluator.numbers(expression, "response")
        if spec.trials or not ((numbers.values == 0) | (numbers.values == 1)).all():
            return Encoding(numbers.values, spec.family)
        boolean = numbers.exact is not None and numbers.exact.dtype == bool
        return Encoding(numbers.values, spec.family, (False, True) if boolean else (0, 1))
    labels, given = (value, None) if isinstance(value, Labels) else (value.labels, value.levels)
    levels = labels.levels if labels.declared and len(labels.levels) == 2 else labels.occurring()
    classes = levels.tolist() if labels.declared else sorted(levels.tolist())
    if given is not None and set(classes) <= set(given):
        classes = list(given)
    if len(classes) != 2 or (given is not None and classes != given):
        raise InputError(
            f"The response {shown(expression.text)} must have exactly two classes, but has "
            f"{listed(classes)}. Name the event, as in I(y == {shown(classes[-1])}) ~ x, or for "
            'several classes use family="multinomial".'
        )
    is_event = np.array([level == classes[1] for level in labels.levels], dtype=float)
    return Encoding(is_event[labels.codes], spec.family, (classes[0], classes[1]))


def _classes(spec: Specification, evaluator: Evaluator) -> Encoding:
    (expression,), family = spec.formula.responses, spec.family
    value = evaluator.value(expression)
    factor = value if isinstance(value, Categorical) else categorical(value)
    labels, stated = factor.labels, family.classes or factor.levels
    levels, name = labels.occurring(), shown(expression.text)
    if not 2 <= len(levels) <= limits.CLASSES:
        raise InputError(
            f"The {family.name} family needs from 2 to {limits.CLASSES} classes, but {name} has "
            f"{len(levels):,}: {listed(levels[:9].tolist())}. Check the response, or merge classes."
        )
    classes = (levels if labels.declared else levels.sort_values()).tolist()
    if stated:
        order = [k for level in stated if (k := position(level, classes)) is not None]
        if absent := [level for k, level in enumerate(classes) if k not in order]:
            raise InputError(
                f"The response {name} has {listed(absent)}, which levels leaves out. "
                "List every class, or remove those rows."
            )
        classes = [classes[k] for k in dict.fromkeys(order)]
    elif family.response == "ordered" and not labels.ordered and levels.dtype.kind not in "iufb":
        raise InputError(
            f"The classes of {name} ({listed(classes)}) have no stated order. Give it with "
            'gk.family("ordinal", levels=[...]) or --levels, or use an ordered categorical.'
        )
    declared = stated or (labels.levels.tolist() if labels.declared else [])
    assert isinstance(family, OfClasses)
    unused = tuple(
        level for level in declared[: limits.CLASSES] if position(level, classes) is None
    )
    family = replace(family.with_classes(tuple(classes)), unused=unused)
    number = {level: k for k, level in enumerate(family.classes)}
    y = np.array([number.get(level, np.nan) for level in labels.levels.tolist()], float)
    return Encoding(y[labels.codes], family)


def _shares(spec: Specification, evaluator: Evaluator) -> Encoding:
    parts = {e.text: evaluator.numbers(e, "share").values for e in spec.formula.responses}
    if not 2 <= len(parts) <= limits.CLASSES:
        raise InputError(
            f"The {spec.family.name} family needs from 2 to {limits.CLASSES} shares, as in "
            f"'a + b + c ~ x', but has {listed(list(parts))}. For one share use beta."
        )
    for name, values in parts.items():
        _check_range(spec.family, name, values, evaluator.data)
    y = np.array(list(parts.values()))
    return Encoding(y / y.sum(axis=0), spec.family.with_classes(tuple(parts)))


def check(
    spec: Specification, data: Columns, y: Floats, prior: Floats | None, trials: Floats | None
) -> Weighting:
    """Refuse impossible responses, and say what the weights make of their distribution."""
    family, name, support = spec.family, spec.formula.responses[0].text, spec.family.support
    weighted = prior is not None and not (prior == 1).all()
    if family.response in ("number", "binary"):
        _check_range(family, name, y, data)
    if not support.discrete:
        divides = family.free_dispersion or family.weight_effect is not None
        return "dispersion" if prior is not None and divides else "none"
    counts = y if trials is None else y * trials
    fractional = ~is_whole(counts)
    if prior is not None and weighted and support.rates and fractional.any():
        return "exposure" if is_whole(prior * counts, ROUNDED_COUNT).all() else "lawless"
    data.refuse(fractional, y, _rule(family, name), support.advice_if_fractional)
    return "lawless" if weighted else "none"


def _check_range(family: Family, name: str, y: Floats, data: Columns) -> None:
    support = family.support
    if support.advice_if_above:
        data.refuse(y > support.high, y, _rule(family, name), support.advice_if_above)
    data.refuse(~support.contains(y), y, _rule(family, name), support.advice)


def _rule(family: Family, name: str) -> str:
    subject = f"For the {family.name} family, the response {shown(name)}"
    return f"{subject} must be {family.support.description}"
