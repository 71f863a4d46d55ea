"""Turn the left of a formula into the numbers that a family takes, or say why it cannot be."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, is_whole
from glmkit.design import limits
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import Categorical, Factor, categorical
from glmkit.design.transform_state import TransformFitter
from glmkit.errors import InputError, listed, shown
from glmkit.families.base import Family
from glmkit.families.options import position
from glmkit.model.censoring import Censoring
from glmkit.model.specification import Specification


@dataclass(frozen=True, eq=False)
class Encoding:
    family: Family  # knowing its classes
    event: tuple[object, object] | None = None  # of a binary response: the other class, then it


def column_summary(spec: Specification, data: Columns) -> tuple[Any, ...]:
    """Summarize a response that is a plain column, and so has nothing to learn first."""
    plain = spec.family.response != "shares" and not spec.left and spec.response.is_column
    return _summarized(spec, Evaluator(data)) if plain else ()


def encoding(spec: Specification, fitter: TransformFitter, known: tuple[Any, ...] = ()) -> Encoding:
    """Find the classes of the response from all the rows, or from a `known` `column_summary`."""
    expressions, family = spec.formula.responses, spec.family
    if family.response == "shares":
        names = list(dict.fromkeys(e.text for e in expressions))
        if not 2 <= len(names) <= limits.CLASSES:
            raise InputError(
                f"The {family.name} family needs from 2 to {limits.CLASSES} shares, as in "
                f"'a + b + c ~ x', but has {listed(names)}. For one share use beta."
            )
        return Encoding(family.with_classes(tuple(names)))
    if spec.left:
        return Encoding(family)
    summary, others = known or fitter.map(partial(_summarized, spec)).sum(lambda sums: sums)
    if family.response == "binary":
        return _binary(spec, summary, others)
    if family.response != "number":
        return _classes(spec, summary)
    if isinstance(summary.value, Labels) and len(levels := summary.value.levels) == 2:
        raise InputError(
            f"The response {shown(summary.name)} has the classes {listed(levels.tolist())}, "
            f'but the {family.name} family needs numbers. Use family="binomial".'
        )
    return Encoding(family)


def encode(spec: Specification, encoding: Encoding, evaluator: Evaluator) -> Floats:
    """Return the response as numbers. Classes keep theirs, whichever these rows have."""
    if spec.family.response == "shares":
        return _shares(spec, evaluator)
    if spec.left:  # it is transformed in the fit, which may have to find the power
        return spec.left.values(evaluator)
    (expression,) = spec.formula.responses
    if not (classes := encoding.event or encoding.family.classes):
        return evaluator.numbers(expression, "response").values
    if isinstance(value := evaluator.value(expression), Numbers) and encoding.event == (0, 1):
        return value.values
    known = Factor(
        expression.text, pd.Index(list(classes), dtype=object, tupleize_cols=False), None
    )
    return known.codes(categorical(value).labels, evaluator.data).astype(float)


def recorded(
    spec: Specification, censoring: Censoring, evaluator: Evaluator, trials: Floats | None
) -> Floats:
    """Return the `Record` of a censored or truncated response, as an array."""
    data, support, name = evaluator.data, spec.family.support, spec.response.text
    y = evaluator.numbers(spec.response, "response").values
    record = censoring.record(y, name, evaluator)._replace(trials=trials)
    # An interval may start at a value that no response can take, such as a time of zero.
    low = spec.left.curve.low if spec.left else support.low
    from_edge = (y == low) & (record.lower == y) & record.censored
    others = ~from_edge if from_edge.any() else slice(None)
    if spec.left:
        spec.left.values(Evaluator(data.take(others), evaluator.state))
    units = None if trials is None else trials[others]
    check(spec, data.take(others), (y if trials is None else y / trials)[others], units, False)
    atom = np.asarray(support.discrete | ((y == support.low) | (y == support.high)))
    censoring.check_within(record, y, name, atom, data)
    if spec.left:
        floor = np.where(record.floor < low, -np.inf, record.floor)
        record = record._replace(lower=np.where(from_edge, -np.inf, record.lower), floor=floor)
    return record.stacked()


def _summarized(spec: Specification, evaluator: Evaluator) -> tuple[ColumnSummary, int]:
    """Summarize the response, and for a binary family count the numbers that are not 0 or 1."""
    (expression,), kind = spec.formula.responses, spec.family.response
    value, others = evaluator.value(expression), 0
    if kind in ("classes", "ordered"):
        value = categorical(value)
    elif kind == "binary" and isinstance(value, Numbers):
        others = int(np.count_nonzero((value.values != 0) & (value.values != 1)))
    return ColumnSummary.of(expression.text, value), others


def _binary(spec: Specification, summary: ColumnSummary, others: int) -> Encoding:
    if not isinstance(value := summary.value, Labels | Categorical):
        if spec.trials or others or not isinstance(value, Numbers):
            return Encoding(spec.family)
        boolean = value.exact is not None and value.exact.dtype == bool
        return Encoding(spec.family, (False, True) if boolean else (0, 1))
    labels, given = (value, None) if isinstance(value, Labels) else (value.labels, value.levels)
    declared = summary.declared
    levels = declared if declared is not None and len(declared) == 2 else labels.levels
    classes = levels.tolist() if labels.declared else sorted(levels.tolist())
    if given is not None and set(classes) <= set(given):
        classes = list(given)
    if len(classes) != 2 or (given is not None and classes != given):
        raise InputError(
            f"The response {shown(summary.name)} must have exactly two classes, but has "
            f"{listed(classes)}. Name the event, as in I(y == {shown(classes[-1])}) ~ x, or for "
            'several classes use family="multinomial".'
        )
    return Encoding(spec.family, (classes[0], classes[1]))


def _classes(spec: Specification, summary: ColumnSummary) -> Encoding:
    family, factor = spec.family, categorical(summary.value)
    labels, stated = factor.labels, family.classes or factor.levels
    levels, name = labels.levels, shown(summary.name)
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
    declared = stated or ([] if summary.declared is None else summary.declared.tolist())
    unused = tuple(
        level for level in declared[: limits.CLASSES] if position(level, classes) is None
    )
    return Encoding(family.with_classes(tuple(classes), unused))


def _shares(spec: Specification, evaluator: Evaluator) -> Floats:
    parts = {e.text: evaluator.numbers(e, "share").values for e in spec.formula.responses}
    for name, values in parts.items():
        _check_range(spec.family, name, values, evaluator.data)
    y = np.array(list(parts.values()))
    return y / y.sum(axis=0)


def check(
    spec: Specification, data: Columns, y: Floats, trials: Floats | None, weighted: bool
) -> None:
    """Refuse impossible responses. With weights, a count that is not whole may be a rate."""
    family, name, support = spec.family, spec.formula.responses[0].text, spec.family.support
    if family.response not in ("number", "binary"):
        return
    _check_range(family, name, y, data)
    if support.discrete and not (weighted and support.rates):
        fractional = ~is_whole(y if trials is None else y * trials)
        data.refuse(fractional, y, _rule(family, name), support.advice_if_fractional)


def _check_range(family: Family, name: str, y: Floats, data: Columns) -> None:
    support = family.support
    if support.signed and family.link.name == "log":  # another could take one row's mean to zero
        return
    if support.advice_if_above:
        data.refuse(y > support.high, y, _rule(family, name), support.advice_if_above)
    data.refuse(~support.contains(y), y, _rule(family, name), support.advice)


def _rule(family: Family, name: str) -> str:
    subject = f"For the {family.name} family, the response {shown(name)}"
    return f"{subject} must be {family.support.description}"
