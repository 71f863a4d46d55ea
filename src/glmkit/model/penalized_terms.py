"""The terms of a model that an elastic net penalizes, and those that it leaves free."""

from __future__ import annotations

from glmkit.arrays import Mask
from glmkit.errors import InputError, shown, unknown
from glmkit.model.penalty import ElasticNet, Shrinkage
from glmkit.model.predictors import LinearPredictors, TermColumns


def leaves_free_terms(predictors: LinearPredictors, asked: ElasticNet | Shrinkage) -> bool:
    return predictors.absorbs or len(named_terms(predictors, asked)) < len(predictors.shown_terms)


def named_terms(predictors: LinearPredictors, asked: ElasticNet | Shrinkage) -> list[TermColumns]:
    """Return the terms that the penalty names, by their text or else by their columns."""

    def parts(text: str) -> set[str]:
        return set("".join(text.split()).replace("`", "").replace('"', "'").split(":"))

    def by_columns(term: TermColumns) -> str:
        return ":".join([*([] if term.formula == "mean" else [str(term.formula)]), *term.inputs])

    every, named = predictors.shown_terms, []
    for text in asked.terms or ():
        found = [term for term in every if parts(term.name) == parts(text)]
        if not (found := found or [t for t in every if parts(by_columns(t)) == parts(text)]):
            raise unknown("term", text, [term.name for term in every])
        if all(term.smooth for term in found):
            raise InputError(
                f"{shown(text)} is a smooth, which has a penalty of its own. Leave it out of terms."
            )
        named += found
    return [term for term in every if not term.smooth and (asked.terms is None or term in named)]


def penalized_columns(predictors: LinearPredictors, asked: ElasticNet | Shrinkage) -> Mask:
    """Return the terms asked for, or else all but the intercepts and the means of random slopes.

    Were such a mean shrunk, the random slopes would take it up as variance (Schelldorfer, 2011).
    """
    if asked.terms is not None:
        return ~predictors.without(named_terms(predictors, asked))
    varying = predictors.random.design.terms if predictors.random else ()
    free = {(x.formula, frozenset(term)) for x in varying for term in x.design.owners}
    named = named_terms(predictors, asked)
    terms = (t for t in named if (t.formula, frozenset(t.variables)) not in free)
    return ~predictors.without(terms)
