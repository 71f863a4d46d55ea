"""`suggest`: fit the models that suit a response, and say which to use."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from glmkit.api.arguments import ModelArguments
from glmkit.api.compare import Comparison, candidates
from glmkit.api.diagnose import generator
from glmkit.api.fit import Fit
from glmkit.api.glm import glm
from glmkit.api.improve import Improver
from glmkit.design.curve_formula import parse_curve
from glmkit.design.expression import Expression, mentioned, quoted
from glmkit.design.formula import parse_formula
from glmkit.errors import ConvergenceError, GlmkitWarning, InputError, listed
from glmkit.families import registry
from glmkit.model.specification import Specification
from glmkit.progress import progress as shown_progress
from glmkit.report import comparison, notes
from glmkit.selection.candidates import Option, Plan
from glmkit.selection.ranking import mean_bias, rank
from glmkit.selection.response_kind import plan_for
from glmkit.selection.response_scale import ComparedFit
from glmkit.selection.rounding import are_counts
from glmkit.tables.base import PartitionedTable, Table

_WHOLE = (
    "The response is in whole numbers, but does not vary as only counts do, so it is taken for a "
    'rounded measurement. If it is a count, use family="negative_binomial".'
)


def suggest(
    formula: str,
    data: Any,
    *,
    folds: int | str | None = None,
    seed: Any = 0,
    progress: bool | None = None,
    **arguments: Any,
) -> Comparison:
    """Fit the families and transforms that suit the response, and compare them.

    Args:
        formula: As for `glm`. A transform on its left is set aside, and tried among the others.
            Every model tried has its random effects, so no quasi family is tried with them.
        data: As for `glm`.
        folds: As for `compare`, and so are `seed` and `progress`.
        **arguments: Those of `glm`, such as `offset`, except for the family and the link.

    Returns:
        What `compare` gives, with its `recommendation` and the models that `failed`.
    """
    allowed = [*inspect.signature(glm).parameters][4:]
    if unknown := [name for name in arguments if name not in allowed]:
        raise InputError(
            f"suggest takes no {listed(unknown)}. It chooses the family and the link itself, and "
            f"passes on {listed(allowed)}."
        )
    given = {name: value for name, value in arguments.items() if value is not None}
    with shown_progress(progress) as step:
        search, chosen = _Search.of(formula, data, given, folds)
        search.attempt(chosen.first, step)
        doubtful = chosen.as_counts is not None
        search, chosen = search.settled(chosen, step)
        checked, refits = candidates(search.fits, step)
        if (
            not checked
            or checked[rank(checked, None, generator(0), step).order[0]].verdict == "problem"
        ):
            search.attempt(chosen.further, step)
            checked, refits = candidates(search.fits, step)
        if not search.fits:
            raise next(iter(search.failed.values()))
        ranking = rank(checked, folds, generator(seed), step)
    result = Comparison.of(ranking, search.fits)
    result.notes[:0] = refits
    result.failed = {name: str(error) for name, error in search.failed.items()}
    best, call = checked[ranking.order[0]], search.calls[ranking.order[0]]
    result.recommendation = comparison.recommendation(chosen.kind, call, ranking, best.checks)
    if best.checks and best.checks.diagnosis:
        remedies = Improver(search.fits[ranking.order[0]], None, None, 0).remedies(best.checks)
        advice = best.checks.verdicts[best.checks.diagnosis].advice
        result.notes.append(
            f"The best remedy for {result.index[0]}: {remedies[0].text}"
            if remedies
            else f"The checks' advice for {result.index[0]}: {advice}"
        )
    if doubtful and chosen.kind != "counts":
        result.notes.append(_WHOLE)
    if separation := notes.separation(best.compared.estimate):
        result.notes.append(f"In {result.index[0]}: {separation}")
    return result


@dataclass(frozen=True, eq=False)
class _Search:
    table: Table | PartitionedTable
    left: str
    right: str
    terms: str  # the right, less any offset
    arguments: dict[str, Any]
    log_link: bool  # an offset is a log exposure, and so must meet a log link
    exposure: Expression | None  # the weights, if the response is a count divided by them
    fits: list[Fit] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # the arguments that give each fit
    failed: dict[str, Exception] = field(default_factory=dict)

    @classmethod
    def of(
        cls, formula: str, data: Any, arguments: dict[str, Any], folds: object
    ) -> tuple[_Search, Plan]:
        given = ModelArguments.of(formula, arguments)
        table, known = given.open(data, folds)
        spec = _specification(given, known)
        parsed = spec.formula
        responses = (spec.left.response,) if spec.left else parsed.responses
        chosen = plan_for(spec, responses, table)
        if chosen.as_counts and spec.offsets:  # which is an exposure
            chosen = chosen.as_counts
        if parsed.random:
            chosen = chosen.with_likelihoods()
            if arguments.get("reml") is True:  # the default, for the families that have it
                arguments = arguments | {"reml": None}
        left = responses[0].text if parsed.trials else " + ".join(e.code for e in responses)
        right, terms = parsed.right, parsed.terms
        if isinstance(folds, str) and folds not in mentioned(formula)[0]:
            labels = (Expression.column(folds),)
            if labels in terms:  # only . took it for a predictor
                start, bar, end = right.rpartition("|") if parsed.absorbed else (right, "", "")
                right = f"{start} - {quoted(folds)} {bar}{end}".rstrip()
                terms = tuple(t for t in terms if t != labels)
        written = " + ".join(":".join(v.code for v in term) for term in terms if term) or "1"
        if spec.curve:
            if spec.left:
                raise InputError(
                    f"suggest takes a curve for the mean of the response, and {spec.left.text} "
                    "puts it on another scale. Write the curve for the response itself."
                )
            written = " + ".join(map(quoted, spec.curve.offset.columns)) or "1"
        log_link = bool(spec.offsets) and chosen.kind != "real"
        exposure = spec.weights if chosen.kind == "rates" else None
        return cls(table, left, right, written, arguments, log_link, exposure), chosen

    def settled(self, plan: Plan, step: Callable[[str], None]) -> tuple[_Search, Plan]:
        """Return the search of the families for counts instead, if the response proves a count."""
        if not plan.as_counts:
            return self, plan
        other, roots = (replace(self, fits=[], calls=[], failed={}) for _ in range(2))
        other.attempt(plan.as_counts.first, step)
        roots.attempt([Option("gaussian", transform="sqrt")], step)  # whose variance is a count's
        tried = (*self.fits, *other.fits, *roots.fits)
        fits = [ComparedFit(fit._estimate, fit._model_frame) for fit in tried]
        return (other, plan.as_counts) if are_counts(fits, plan.count_margin) else (self, plan)

    def attempt(self, options: list[Option], step: Callable[[str], None]) -> None:
        for option in options:
            if (particular := self._arguments_of(option)) is None:
                continue
            shared = {k: v for k, v in self.arguments.items() if k != "zeros"}
            left = f"{option.transform}({self.left})" if option.transform else self.left
            if self.exposure and option.family not in ("poisson", "quasipoisson"):
                # Only these two take a rate. The others model its count, with an offset.
                exposure, offset = self.exposure.code, shared.get("offset")
                factor = exposure if self.exposure.is_column else f"({exposure})"
                left = f"round({left} * {factor})"
                particular["offset"] = f"log({exposure})" + (f" + ({offset})" if offset else "")
                particular["weights"] = None
            written = [
                f"{k}={None if v is None else json.dumps(v, ensure_ascii=False)}"
                for k, v in particular.items()
            ]
            call = ", ".join(written if left == self.left else [f"{left} on the left", *written])
            if option.family == "student_t":
                particular["family"] = registry.family("student_t", df="estimate")
                call = call.replace('"student_t"', 'gk.family("student_t", df="estimate")')
            step(f"Fitting {call}")
            try:
                with warnings.catch_warnings(action="ignore", category=GlmkitWarning):
                    fit = glm(f"{left} ~ {self.right}", self.table, **shared | particular)
                self._vet(fit, option)
            except (InputError, ConvergenceError) as error:
                self.failed[call] = error
            else:
                self.fits.append(fit)
                self.calls.append(call)

    def _vet(self, fit: Fit, option: Option) -> None:
        if (left := fit._estimate.spec.left) and left.response.code != self.left:
            raise InputError(f"It would model {left.response.code}, and not {self.left}.")
        if not (option.transform and option.submodel):
            return
        # One far row's modelled variance can put its mean, and so the total, out of all reach.
        bias = mean_bias(ComparedFit(fit._estimate, fit._model_frame), smeared=True)
        if bias > 1:
            raise InputError(f"Its predicted means add up to {1 + bias:.2g} times the responses.")

    def _arguments_of(self, option: Option) -> dict[str, Any] | None:
        """Return the arguments particular to an option, or None if it adds nothing."""
        family, particular = registry.family(option.family), {"family": option.family}
        if "parameters" in self.arguments:  # a curve is the mean, whatever the family
            if option.link or option.transform or "identity" not in family.links:
                return None
            particular |= {} if family.default_link == "identity" else {"link": "identity"}
        elif option.link:
            particular["link"] = option.link
        elif self.log_link and family.default_link == "identity" and not option.transform:
            particular["link"] = "log"
        if self.log_link and option.transform not in (None, "log"):
            return None
        if "zeros" in self.arguments and any(p.formula == "zeros" for p in family.predictors):
            particular["zeros"] = self.arguments["zeros"]
        if option.submodel:
            if option.submodel in self.arguments or self.terms == "1":
                return None
            particular[option.submodel] = f"~ {self.terms}"
        return particular


def _specification(given: ModelArguments, names: list[str]) -> Specification:
    """Parse the call for a family that takes its kind of left side, with no sub-model."""
    if given.parameters:
        parsed = parse_curve(given.formula, names, given.parameters)
    else:
        reserved = [x for x in given.inputs.values() if isinstance(x, str)]
        parsed = parse_formula(given.formula, names, reserved)
    limited = any(key.startswith(("censored", "truncated")) for key in given.inputs)
    of_trials = "binomial" if limited else "quasibinomial"
    name = of_trials if parsed.trials or given.inputs["trials"] is not None else "gaussian"
    family = registry.family("dirichlet" if len(parsed.responses) > 1 else name)
    return replace(given, submodels={"dispersion": None}).parse(family, names)
