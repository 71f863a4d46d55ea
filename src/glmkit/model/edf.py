"""The effective degrees of freedom of each penalized term."""

from __future__ import annotations

import re

from glmkit.design.formula import RandomTerm
from glmkit.model.estimate import Estimate


def edf_by_term(estimate: Estimate) -> dict[str, float]:
    """Return each smooth's and each group's part of the trace of the hat matrix."""
    smooths = estimate.predictors.smooths
    found = {as_written(estimate, s.name): estimate.edf_of(s.columns) for s in smooths}
    if estimate.random:
        kept = estimate.shrinkage and estimate.shrinkage.group_edf
        edf = kept or estimate.random.edf(estimate.covariance)
        found.update(zip(group_names(estimate), edf, strict=True))
    return found


def group_names(estimate: Estimate, formula: str | None = None) -> list[str]:
    """Return the random terms of each group as they are written, or those in one formula."""
    assert estimate.predictors.random is not None
    design = estimate.predictors.random.design
    terms = [(k, term) for k, each in estimate.spec.random_terms.items() for term in each]
    names: list[list[str]] = [[] for _ in design.groupings]
    for (k, term), columns in zip(terms, design.terms, strict=True):
        names[columns.group] += [_name(k, term)] * (formula in (None, k))
    return [as_written(estimate, " + ".join(each)) for each in names]


def _name(formula: str, term: RandomTerm) -> str:
    effects = [":".join(variable.code for variable in each) for each in term.terms if each]
    effects = (effects or ["1"]) if () in term.terms else ["0", *effects]
    group = ":".join(variable.code for variable in term.group)
    prefix = "" if formula == "mean" else f"{formula}:"
    return f"{prefix}({' + '.join(effects)}{'|' if term.correlated else '||'}{group})"


def as_written(estimate: Estimate, name: str) -> str:
    """Return a term's name with the spaces that it has in the formulas."""
    formulas = " ".join(f.text for f in (estimate.spec.formula, *estimate.spec.submodels.values()))
    call = re.search(r"\w*\(.*\)(?=$|\[)", name)
    written = call and re.search(r"\s*".join(map(re.escape, "".join(call[0].split()))), formulas)
    return name.replace(call[0], written[0]) if call and written else name
