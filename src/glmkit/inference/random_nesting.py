"""Whether one model's random effects are a special case of another's, on the same rows."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError, listed, shown
from glmkit.inference.clusters import by_level
from glmkit.inference.criterion import Fitted
from glmkit.model.frame import Part
from glmkit.model.random_terms import RandomTerms


def added_variances(smaller: Fitted, larger: Fitted) -> int:
    """Return how many more effects vary in the large model, or refuse if it lacks one."""
    inner, outer = (estimate.predictors.random for estimate, _ in (smaller, larger))
    count = sum(len(group.columns) for group in outer.layout.groups) if outer else 0
    if not inner:
        return count
    for g, grouping in enumerate(inner.design.groupings):
        if not (outer and _is_within(smaller, larger, inner, outer, g)):
            raise InputError(
                "The small fit is not nested in the large one, which cannot reproduce the effects "
                f"{listed(inner.names(g))} of {shown(grouping.name)} with their correlations. Give "
                "the small fit first. To rank models that are not nested, use gk.compare."
            )
    return count - sum(len(group.columns) for group in inner.layout.groups)


def _is_within(
    smaller: Fitted, larger: Fitted, inner: RandomTerms, outer: RandomTerms, g: int
) -> bool:
    """Tell whether a group of the large model has group g's levels and can give its effects."""
    rows, group = smaller[1], inner.layout.groups[g]
    for h, other in enumerate(outer.layout.groups):
        if other.levels == group.levels:
            codes = rows.beside(larger[1], lambda _, part, h=h: _codes(part, h))  # type: ignore[misc]
            if by_level(rows, g, group.levels, codes) is not None:
                break
    else:
        return False

    def products(ours: Part, theirs: Part) -> Floats:
        z = np.vstack([_columns(theirs, outer, h), _columns(ours, inner, g)])
        return z @ z.T

    (gram,), m = rows.beside(larger[1], products).sum(lambda x: (x,)), len(other.columns)
    names = [outer.roles[k].name for k, _ in other.columns]
    names += [inner.roles[k].name for k, _ in group.columns]
    norms = np.sqrt(gram.diagonal())
    gram = gram / np.outer(norms, norms) * (np.array(names)[:, None] == names)
    # Each block of correlated effects must be a combination of one block's.
    for block in (slice(m + x.start, m + x.stop) for x in group.blocks):
        explained = (
            (np.linalg.lstsq(gram[x, x], gram[x, block])[0] * gram[x, block]).sum(axis=0)
            for x in other.blocks
        )
        if not any((share > 1 - 1e-9).all() for share in explained):
            return False
    return True


def _codes(part: Part, g: int) -> Integers:
    assert part.raw.groups is not None
    return part.raw.groups.codes[g]


def _columns(part: Part, terms: RandomTerms, g: int) -> Floats:
    assert part.raw.groups is not None
    values = np.vstack([part.raw.groups.values, np.ones(len(part))])  # an intercept's row is -1
    return values[[slope for _, slope in terms.layout.groups[g].columns]]
