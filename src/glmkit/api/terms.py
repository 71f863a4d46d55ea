"""The linear predictor of some rows, split into a column for each term."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design import gaps
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator
from glmkit.inference.term_parts import Values, group_part, term_parts, uses_aliased, values_of
from glmkit.model import unseen
from glmkit.model.edf import group_names
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import LinearPrediction, PredictOptions


def by_term(
    estimate: Estimate,
    data: Columns,
    linear: LinearPrediction,
    wanted: PredictOptions,
    level: float | None,
) -> pd.DataFrame:
    """Return the parts of a prediction's linear predictors, with an interval at any `level`."""
    data = data.with_units(estimate.units)
    kept, _ = gaps.complete(data, estimate.spec.optional_columns)
    unexposed = np.zeros(len(data), bool) if linear.unexposed is None else linear.unexposed == 1
    kept &= ~unexposed
    rows, model = Evaluator(data.take(kept), estimate.state), estimate
    if kept.any() and wanted.unseen != "error" and (new := unseen.new_levels(estimate, rows)):
        if wanted.unseen == "average":
            model = unseen.averaged(estimate, new)
        else:
            kept[kept] = ~np.any([*new.values()], axis=0)
            rows = Evaluator(data.take(kept), estimate.state)
    open_rows = np.isnan(linear.eta[:, kept])
    columns: dict[str, dict[str, Floats]] = {}
    for name, values in _parts(model, rows, open_rows, wanted.random, level is not None):
        found = {"estimate": values.estimate}
        if level is not None:
            found["se"], (found["lower"], found["upper"]) = values.se, values.limits(level)
        for key, x in found.items():
            column = columns.setdefault(key, {})[name] = np.full(len(data), np.nan)
            column[kept] = x
    if estimate.spec.exposure:
        name = _offset_name(estimate.spec.offsets[-1].text)
        for key, each in columns.items():
            each[name][unexposed] = 0 if key == "se" else -np.inf
    frames = {key: pd.DataFrame(each, data.index) for key, each in columns.items()}
    return (
        pd.DataFrame(index=data.index)
        if not frames
        else (frames["estimate"] if level is None else pd.concat(frames, axis=1))
    )


def _parts(
    estimate: Estimate, rows: Evaluator, open_rows: Mask, random: str, errors: bool
) -> Iterator[tuple[str, Values]]:
    """Yield the terms of the mean, then its random effects, and then its offsets."""
    roles, count = estimate.predictors.roles, len(rows.data)
    nothing = Values(np.zeros(count), np.zeros(count), np.inf)
    for part in term_parts(estimate):
        if roles[part.predictor].formula != "mean":
            continue
        if not count:
            yield part.name, nothing
            continue
        functionals = part.functionals(rows)
        value, se, df = values_of(estimate, functionals, errors)
        unknown = np.where(
            open_rows[part.predictor] & uses_aliased(estimate, functionals), np.nan, 0
        )
        yield part.name, Values(value + part.offset(rows) + unknown, se + unknown, df)
    if (terms := estimate.predictors.random) and random == "conditional":
        groups = terms.design.encode(rows) if count else None
        for g, name in enumerate(group_names(estimate, "mean")):
            found = group_part(estimate, groups, g, errors) if groups and name else None
            for k, role in enumerate(roles):
                if name and role.formula == "mean":
                    prefix = f"{role.name}:" if role.name else ""
                    yield prefix + name, found[k] if found else nothing
    offsets: dict[str, Floats] = {}
    for offset in estimate.spec.offsets:
        value = rows.numbers(offset, "offset").values if count else nothing.estimate
        offsets[offset.text] = offsets.get(offset.text, 0) + value
    for text, value in offsets.items():
        yield _offset_name(text), nothing._replace(estimate=value)


def _offset_name(text: str) -> str:
    return f"offset({text})"
