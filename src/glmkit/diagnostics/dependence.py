"""Are the rows independent? Correlation along time, and within groups."""

from __future__ import annotations

import json
import math
from functools import partial

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Labels
from glmkit.design.expression import quoted
from glmkit.diagnostics.evidence import Evidence, Finding, Test
from glmkit.diagnostics.signals import Signals
from glmkit.diagnostics.study import Study
from glmkit.errors import InputError, shown

_LAGS = 12  # enough to meet a weekly or a monthly season


def dependence(signals: Signals, time: str | None, group: str | None) -> list[Test] | str:
    if time is None and group is None:
        return "give time or group to run it"
    groups = None if group is None else codes(signals.study, group, "group")
    tests = [] if groups is None else _within(signals, str(group), groups)
    if time is not None:
        times = codes(signals.study, time, "time")
        tests += _serial(signals, time, times, group, groups)
    return tests or "there are too few times, or no two rows in a group"


def codes(study: Study, name: str, role: str) -> Integers:
    """Each row's place among a column's values."""
    data = study.training.columns([name])
    column = data.named[name]
    if (missing := column.missing()) is not None:
        raise InputError(
            f"The {role} column {shown(name)} is missing {data.where(missing)}. Fill those values "
            "in, or leave the rows out of the fit."
        )
    if not isinstance(column, Labels):
        values = column.values if column.exact is None else column.exact
    elif role == "time" and not column.declared:
        if (
            not column.levels.str.match(r"\d{4}\D?\d").all()
            or column.levels.str.len().nunique() > 1
        ):
            raise InputError(
                f"The time column {shown(name)} holds text, such as {shown(column.at(0))}, whose "
                "order is unclear. Convert it to dates, numbers or an ordered categorical."
            )
        values = column.levels.argsort().argsort()[column.codes]
    else:
        values = column.codes
    return np.unique(study.on_rows(values), return_inverse=True)[1]


def _within(signals: Signals, name: str, groups: Integers) -> list[Test]:
    """The sum of products over pairs in a group, given the residuals' sizes."""
    e, study = signals.errors, signals.study
    sizes = np.bincount(groups, study.count)
    if len(sizes) < 2 or sizes.max() < 2:
        return []
    first, second, fourth, sixth = (_sums(e**k, groups, study.count) for k in (1, 2, 4, 6))
    total = (first**2 - second).sum(axis=(0, 2))
    variance = 2 * (second**2 - fourth).sum(axis=(0, 2)) + 1e-300
    third = 8 * (second**3 - 3 * second * fourth + 2 * sixth).sum(axis=(0, 2))
    both = variance[:, None, None]
    evidence = Evidence(total[:, None], both, both, 1, np.nan_to_num(third / variance**1.5))

    def explain(fired: bool) -> Finding:
        correlation = total[0] / (second[:, 0] @ (sizes - 1)).sum()
        inflation = 1 + max(total[0], 0) / second[:, 0].sum()
        effect = f"correlation {correlation:.2g} within {name}"
        effect += f"; standard errors up to {math.sqrt(inflation):.1f} times too small" * fired
        return Finding(effect, inflation > 1.1, _for_clusters(name))

    return [Test(1.0, evidence, explain)]


def _serial(
    signals: Signals, name: str, times: Integers, group: str | None, groups: Integers | None
) -> list[Test]:
    """Rows that share a time in a group are pooled, and a lag is a step to the next such time."""
    span, count = times.max() + 1, signals.study.count
    keys, cell = np.unique(times if groups is None else groups * span + times, return_inverse=True)
    e = _sums(signals.errors, cell, count) / np.sqrt(np.bincount(cell, count))
    series, sums, pairs = keys // span, [], []
    for lag in range(1, min(_LAGS, max(span // 4, 1)) + 1):
        if (same := series[lag:] == series[:-lag]).sum() < 4:
            break
        products = (e[..., lag:] * e[..., :-lag])[..., same]
        sums.append([products.sum(axis=(0, 2)), (products**2).sum(axis=(0, 2))])
        pairs.append(same.sum())
    if not sums:
        return []
    total, squares = np.transpose(sums, (1, 2, 0))
    power = (e**2).mean(axis=2)
    modelled = np.outer((power**2).sum(axis=0), pairs)

    def evidence(lags: int) -> Evidence:
        # Neighbours' variances may move together, so the larger of two estimates is taken.
        larger = np.maximum(modelled, squares)[:, :lags, None] * np.eye(lags)
        return Evidence(total[:, :lags], larger, larger)

    def explain(lags: int, fired: bool) -> Finding:
        correlations = (total[0] / pairs / power[:, 0].sum())[:lags]
        lag = int(np.abs(correlations).argmax())
        effect = f"correlation {correlations[lag]:.2f} at lag {lag + 1} along {name}"
        advice = f"Model the trend or season, or use fit.robust(time={_code(name)})."
        if group is not None:
            effect, advice = f"{effect}, within {group}", _for_clusters(group)
        return Finding(effect, abs(correlations[lag]) > 0.05, advice)

    shares = {len(sums): 0.3, 1: 0.7}
    return [Test(share, evidence(lags), partial(explain, lags)) for lags, share in shares.items()]


def _sums(values: Floats, cells: Integers, count: Floats) -> Floats:
    """Along the last axis."""
    members = sparse.csr_array((count, (np.arange(len(cells)), cells)))
    return (values.reshape(-1, len(cells)) @ members).reshape(*values.shape[:-1], -1)


def _for_clusters(name: str) -> str:
    return f"Use fit.robust(cluster={_code(name)}), or add C({quoted(name)}) to the formula."


def _code(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
