"""R's functions that make a factor from columns: factor, relevel, interaction, cut and ifelse.

A bad argument raises ValueError, which the caller words with the expression at fault. A code of -1
marks a row where the factor is undefined.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any, get_args

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from glmkit.arrays import Floats
from glmkit.design import limits
from glmkit.design.columns import Labels, Numbers
from glmkit.design.factors import Categorical, Monotone, categorical
from glmkit.errors import listed, shown

LARGEST = "largest"  # as a base, the level of most exposure


def as_text(level: object) -> str:
    """Spell a level as R does, and alike whether its column holds integers or floats."""
    if isinstance(level, bool):
        return str(level).upper()
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def labels_of(value: object) -> Labels:
    """Return the labels of a column or a factor, in the order of any levels that it states."""
    value = categorical(value)
    if value.levels is None:
        return value.labels
    labels = reordered(value.labels, list(value.levels))
    if (unlisted := labels.missing()) is not None:
        raise ValueError(f"its levels leave out {shown(value.labels.at(int(unlisted.argmax())))}")
    return labels


def reordered(labels: Labels, levels: list[Any]) -> Labels:
    """Give the rows these levels, in this order. Rows of any other level become undefined."""
    position = {level: code for code, level in enumerate(levels)}
    recode = np.array([*(position.get(level, -1) for level in labels.levels.tolist()), -1])
    return replace(labels, codes=recode[labels.codes], levels=pd.Index(levels), declared=True)


def factor(
    data: object,
    /,
    contrasts: Any = None,
    *,
    levels: Sequence[object] | None = None,
    labels: Sequence[object] | None = None,
    ordered: bool = False,
    base: object = None,
    missing: str | None = None,
    lump: float | None = None,
    monotone: Monotone | None = None,
) -> Categorical:
    """Make a factor. What has to be learnt from the rows is left to `regrouping`."""
    flat = isinstance(contrasts, list) and contrasts and not isinstance(contrasts[0], list)
    if flat and levels is None:  # R's second argument
        contrasts, levels = None, contrasts
    _check_options(contrasts, base, missing, lump, monotone)
    if base not in (None, LARGEST):
        contrasts = TreatmentContrasts(base)
    made = categorical(labels_of(data), contrasts, levels=levels)
    if levels and isinstance(levels[0], str) and made.labels.levels.dtype.kind in "iufb":
        # As in factor(gears, levels = c("5", "4")).
        texts = pd.Index([as_text(level) for level in made.labels.levels.tolist()])
        made = replace(made, labels=replace(made.labels, levels=texts))
    if labels is not None:
        if not isinstance(labels, list) or levels is None or len(labels) != len(levels):
            raise ValueError("labels needs levels too, with one label for each")
        codes, distinct = pd.factorize(pd.Index(labels))
        made = Categorical(Labels(codes[labels_of(made).codes], distinct, True), made.contrasts)
    made = replace(made, monotone=monotone)
    return replace(made, labels=replace(made.labels, ordered=True)) if ordered else made


def _check_options(
    contrasts: object, base: object, missing: object, lump: object, monotone: object
) -> None:
    if not isinstance(base, str | int | float | None):
        raise ValueError(f"base must be one level, or '{LARGEST}'")
    if base is not None and contrasts is not None:
        raise ValueError("base goes with treatment contrasts, so give it or the contrasts")
    if missing not in (None, "level"):
        raise ValueError(f"missing must be 'level', not {shown(missing)}")
    is_number = isinstance(lump, int | float) and not isinstance(lump, bool)
    if lump is not None and not (is_number and 0 <= float(str(lump)) < math.inf):
        raise ValueError("lump must be the least exposure that a level may have, as in lump=500")
    if monotone not in (None, *get_args(Monotone)):
        raise ValueError(f"monotone must be 'increasing' or 'decreasing', not {shown(monotone)}")


def ordered(data: object, /, levels: Sequence[object] | None = None, **options: Any) -> Categorical:
    return factor(data, levels=levels, ordered=True, **options)


def relevel(labels: Labels, /, ref: object) -> Labels:
    """Move one level to the front. As in R, a small whole number is a level's position."""
    levels = labels.levels.tolist()
    texts = [as_text(level) for level in levels]
    if type(ref) is int and 1 <= ref <= len(levels):
        first = ref - 1
    elif as_text(ref) in texts:
        first = texts.index(as_text(ref))
    else:
        raise ValueError(f"{shown(ref)} is not one of its levels, {listed(levels)}")
    return reordered(labels, [levels.pop(first), *levels])


def interaction(
    *factors: Labels,
    drop: bool = True,
    sep: str = ".",
    lex_order: bool = False,
    occurring: bool = False,
) -> Labels:
    """Cross factors, the first varying fastest. Levels with no rows are always dropped later.

    With `occurring` they are never made, and the others are left to be sorted by name.
    """
    if occurring:
        return _occurring_cells(factors, sep)
    slowest_first = factors if lex_order else factors[::-1]
    shape = [len(labels.levels) for labels in slowest_first]
    if math.prod(shape) > limits.LEVELS:
        raise ValueError(f"it has {math.prod(shape):,} levels, past the limit of {limits.LEVELS:,}")
    cells = product(*(map(as_text, labels.levels.tolist()) for labels in slowest_first))
    levels = pd.Index([str.join(sep, cell if lex_order else cell[::-1]) for cell in cells])
    if levels.has_duplicates:
        twice = shown(levels[levels.duplicated()][0])
        raise ValueError(f"two of its levels would be named {twice}, so give another sep")
    codes = np.ravel_multi_index([labels.codes for labels in slowest_first], shape)
    return Labels(np.asarray(codes), levels, declared=True)


def _occurring_cells(factors: Sequence[Labels], sep: str) -> Labels:
    codes, names = np.zeros(len(factors[0].codes), np.int64), np.array([""], object)
    for k, labels in enumerate(factors):
        codes, cells = pd.factorize(codes * len(labels.levels) + labels.codes)
        earlier, level = np.divmod(cells, len(labels.levels))
        texts = np.array([as_text(x) for x in labels.levels.tolist()], object)[level]
        names = names[earlier] + sep + texts if k else texts
    if (levels := pd.Index(names, dtype="str")).has_duplicates:
        raise ValueError(
            f"two of its levels would be named {shown(levels[levels.duplicated()][0])}"
        )
    return Labels(codes, levels, declared=False)


def cut(
    x: Floats,
    /,
    breaks: Sequence[float],
    labels: Sequence[object] | bool | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> Labels | Floats:
    edges = np.sort(np.array(breaks, dtype=float).ravel())
    if not isinstance(breaks, list) or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError("give its breaks as different numbers, as in [25, 50] or c(0, 30, Inf)")
    count = len(edges) - 1
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if include_lowest:
        codes = np.where(x == edges[0 if right else -1], 0 if right else count - 1, codes)
    codes = np.where(codes < count, codes, -1)
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    if labels is None:
        labels = _band_names(edges, right, include_lowest, dig_lab)
    if not isinstance(labels, list) or len(labels) != count:
        raise ValueError(f"it needs one label for each of its {count} bands")
    recode, levels = pd.factorize(pd.Index(labels))
    return Labels(np.append(recode, -1)[codes], levels, True, bool(ordered_result))


def bands(
    x: Floats,
    /,
    breaks: list[float],
    labels: Sequence[object] | bool | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 15,
    ordered_result: bool = False,
) -> Labels | Floats:
    """Do as `cut`, with a band below the first break and one above the last.

    The breaks are the ends after all if the other arguments take them to be.
    """
    inner_labels = labels is False or (isinstance(labels, list) and len(labels) == len(breaks) - 1)
    if breaks and not (include_lowest or inner_labels):
        breaks = [*breaks, *(end for end in (-math.inf, math.inf) if end not in breaks)]
    return cut(x, breaks, labels, include_lowest, right, dig_lab, ordered_result)


def _band_names(edges: Floats, right: bool, include_lowest: bool, least_digits: int) -> list[str]:
    for digits in range(min(max(least_digits, 1), 17), 18):
        ends = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def is_text(value: object) -> bool:
    return isinstance(value, str | Categorical) or (
        isinstance(value, Labels) and value.levels.dtype.kind not in "iuf"
    )


def either(condition: Floats, yes: object, no: object) -> Categorical:
    """Choose between two values, of which one at least is text. A number becomes text, as in R."""
    first, second = _branch(yes), _branch(no)
    texts = [as_text(level) for level in (*first.levels.tolist(), *second.levels.tolist())]
    recode, levels = pd.factorize(pd.Index(texts))
    later = np.where(second.codes < 0, -1, second.codes + len(first.levels))
    codes = np.where(np.isnan(condition), -1, np.where(condition, first.codes, later))
    return Categorical(Labels(np.append(recode, -1)[codes], levels, declared=False))


def _branch(value: object) -> Labels:
    if isinstance(value, str | int | float):
        return Labels(np.array([-1 if value != value else 0]), pd.Index([value]), declared=False)
    return labels_of(Numbers.of(value) if isinstance(value, np.ndarray) else value)
