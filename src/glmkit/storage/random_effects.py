"""Random effects, to the file's terms and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design import limits
from glmkit.design.evaluate import State
from glmkit.design.formula import Term
from glmkit.design.groups import Grouping, RandomDesign, VaryingColumns
from glmkit.mixed.effects import RandomEffects
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.random_terms import RandomTerms
from glmkit.model.specification import Specification
from glmkit.storage import schema
from glmkit.storage.values import (
    read_design,
    read_level,
    require,
    significant,
    write_design,
    write_level,
)


def write_random(estimate: Estimate, holds_rows: bool) -> schema.Random | None:
    terms, random, icc = estimate.predictors.random, estimate.random, estimate.icc
    if not (terms and random and icc):
        return None

    def flat_if_any(values: Floats | None) -> list[float] | None:
        return None if values is None else _flat(values)

    saved = random.saved_covariances
    groups = [
        schema.Group(
            levels=[list(map(write_level, levels.tolist())) for levels in grouping.levels],
            combinations=_gaps(grouping.keys) if len(grouping.levels) > 1 else None,
            root=_flat(random.roots[g]),
            root_errors=_flat(random.root_errors[g]),
            level_covariances=_flat(saved[g]) if saved else None,
        )
        for g, grouping in enumerate(terms.design.groupings)
    ]
    return schema.Random(
        groups=groups,
        designs=[write_design(term.design) for term in terms.design.terms],
        cells=list(map(_gaps, random.layout.cell_keys)),
        modes=_flat(random.modes),
        gram=_flat(significant(random.gram * random.dispersion, 14)),  # so that counts stay whole
        sensitivity=_flat(random.sensitivity),
        loglik=random.loglik,
        dispersion=random.dispersion,
        reml=random.reml,
        nodes=random.nodes,
        approximate=random.approximate,
        log_dispersion_errors=_flat(random.log_dispersion_errors),
        covariance_errors=flat_if_any(random.covariance_errors),
        coefficient_errors=flat_if_any(random.coefficient_errors),
        reml_step=flat_if_any(random.reml_step),
        icc=_flat(icc.value),
        blurred=random.blurred,
        holds_rows=holds_rows,
    )


def read_random_design(saved: schema.Random, spec: Specification, state: State) -> RandomDesign:
    written = [(name, term) for name, terms in spec.random_terms.items() for term in terms]
    groups: dict[frozenset[Any], Term] = {}
    for _, term in written:
        groups.setdefault(frozenset(term.group), term.group)
    suits = len(saved.designs) == len(written) and len(saved.groups) == len(groups)
    require(suits, "its random effects are not those of its formula")
    varying = []
    for (formula, term), columns in zip(written, saved.designs, strict=True):
        design = read_design(columns, term.terms, state)
        require(len(design.names) <= limits.RANDOM_COLUMNS, "a random term has too many effects")
        group = list(groups).index(frozenset(term.group))
        varying.append(VaryingColumns(formula, design, group, term.correlated))
    return RandomDesign(tuple(map(_grouping, groups.values(), saved.groups)), tuple(varying))


def read_random(saved: schema.Random, terms: RandomTerms, count: int) -> RandomEffects:
    """Return the effects of a model that has `count` coefficients."""
    layout, directions = terms.layout, len(saved.log_dispersion_errors)
    require(len(saved.cells) == len(layout.crossings), "it needs cells for each pair of groups")
    cell_keys = tuple(
        _keys(gaps, layout.groups[g].levels * layout.groups[h].levels)
        for (g, h), gaps in zip(layout.crossings, saved.cells, strict=True)
    )
    layout = replace(layout, cell_keys=cell_keys, exact=not saved.approximate)
    roots, root_errors, covariances = [], [], []
    for group, part in zip(layout.groups, saved.groups, strict=True):
        m = len(group.columns)
        roots.append(_shaped(part.root, "root", m, m))
        root_errors.append(_shaped(part.root_errors, "root_errors", directions, m, m))
        if (values := part.level_covariances) is not None:
            covariances.append(_shaped(values, "level_covariances", m, m, group.levels))
    require(len(covariances) in (0, len(roots)), "only some groups have level_covariances")

    def errors(name: str, *shape: int) -> Floats | None:
        values = getattr(saved, name)
        return None if values is None else _shaped(values, name, directions, *shape)

    return RandomEffects(
        layout=layout,
        roots=roots,
        modes=_shaped(saved.modes, "modes", layout.size),
        gram=_shaped(saved.gram, "gram", layout.table_size) / saved.dispersion,
        sensitivity=_shaped(saved.sensitivity, "sensitivity", count, layout.size),
        loglik=saved.loglik,
        dispersion=saved.dispersion,
        reml=saved.reml,
        nodes=saved.nodes,
        approximate=saved.approximate,
        root_errors=root_errors,
        log_dispersion_errors=np.array(saved.log_dispersion_errors, float),
        covariance_errors=errors("covariance_errors", count, count),
        coefficient_errors=errors("coefficient_errors", count),
        reml_step=errors("reml_step"),
        saved_covariances=covariances or None,
        blurred=saved.blurred,
    )


def read_icc(saved: schema.Random, terms: RandomTerms) -> Lazy[Floats]:
    means = sum(role.formula == "mean" for role in terms.roles)
    return Lazy.of(_shaped(saved.icc, "icc", len(saved.groups), means))


def _grouping(variables: Term, saved: schema.Group) -> Grouping:
    levels = tuple(pd.Index(list(map(read_level, each))) for each in saved.levels)
    suits = len(levels) == len(variables) and (len(levels) == 1) == (saved.combinations is None)
    require(suits, "a group's levels do not suit its formula")
    require(all(each.is_unique for each in levels), "a group has a level twice")
    possible = math.prod(map(len, levels))
    keys = _keys(saved.combinations, possible) if saved.combinations else np.arange(possible)
    return Grouping(variables, levels, keys)


def _gaps(keys: Integers) -> list[int]:
    gaps: list[int] = np.diff(keys, prepend=-1).tolist()
    return gaps


def _keys(gaps: Sequence[int], possible: int) -> Integers:
    require(sum(gaps) <= possible < 1 << 62, "a combination of levels does not exist")
    return np.cumsum(gaps) - 1


def _flat(values: Floats) -> list[float]:
    flat: list[float] = values.ravel().tolist()
    return flat


def _shaped(values: Sequence[float], name: str, *shape: int) -> Floats:
    require(len(values) == math.prod(shape), f"the {name} of its random effects has the wrong size")
    return np.array(values, float).reshape(shape)
