"""`suggest`: fit the models that suit a response, and say which to use."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from glmkit.api.compare import Comparison, candidates
from glmkit.api.diagnose import generator
from glmkit.api.fit import Fit
from glmkit.api.glm import glm, opened
from glmkit.design.columns import Numbers
from glmkit.design.formula import parse_formula
from glmkit.design.lesson import Lesson
from glmkit.design.outline import Outline
from glmkit.errors import ConvergenceError, GlmkitWarning, InputError, listed
from glmkit.families import registry
from glmkit.model.left_side import recognise
from glmkit.model.training import columns_of
from glmkit.parts.values import Values
from glmkit.progress import progress as shown_progress
from glmkit.report import comparison, notes
from glmkit.selection.plausible import Option, Plan, plan
from glmkit.selection.ranking import mean_bias, rank
from glmkit.selection.scale import Entrant
from glmkit.tables.base import Blocks, Table, in_memory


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
        search, chosen = _Search.of(formula, data, given)
        if folds is not None:
            in_memory(search.table, "Cross-validation", "Leave out folds, or give a sample.")
        search.attempt(chosen.first, step)
        checked = candidates(search.fits, step) if search.fits else []
        if (
            not checked
            or checked[rank(checked, None, generator(0), step).order[0]].verdict == "problem"
        ):
            search.attempt(chosen.further, step)
        if not search.fits:
            raise next(iter(search.failed.values()))
        checked = candidates(search.fits, step)
        ranking = rank(checked, folds, generator(seed), step)
    result = Comparison.of(ranking, search.fits)
    result.failed = {name: str(error) for name, error in search.failed.items()}
    best, call = checked[ranking.order[0]], search.calls[ranking.order[0]]
    result.recommendation = comparison.recommendation(chosen.kind, call, ranking, best.checks)
    if best.checks and best.checks.diagnosis:
        advice = best.checks.verdicts[best.checks.diagnosis].advice
        result.notes.append(f"The checks' advice for {result.index[0]}: {advice}")
    if separation := notes.separation(best.entrant.estimate):
        result.notes.append(f"In {result.index[0]}: {separation}")
    return result


@dataclass(frozen=True, eq=False)
class _Search:
    table: Table | Blocks
    left: str
    right: str
    terms: str  # the right, less any offset
    arguments: dict[str, Any]
    log_link: bool  # an offset is a log exposure, and so must meet a log link
    fits: list[Fit] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # the arguments that give each fit
    failed: dict[str, Exception] = field(default_factory=dict)

    @classmethod
    def of(cls, formula: str, data: Any, arguments: dict[str, Any]) -> tuple[_Search, Plan]:
        table, known = opened(data, formula, *arguments.values())
        reserved = [x for x in arguments.values() if isinstance(x, str)]
        parsed = parse_formula(formula, known, reserved)
        responses = parsed.responses
        if len(responses) == 1 and (side := recognise(responses[0], registry.family("gaussian"))):
            responses = (side.response,)
        names = list({name: None for e in responses for name in e.columns})
        columns = columns_of(table, names).map(lambda data: data.take(data.complete()[0])).cached()
        if not any(lengths := columns.collect(len)):
            raise InputError(f"There are no rows to fit: {listed(names)} has no values.")
        lesson = Lesson(columns.where(lengths).map(lambda data: (data, None)), sum(lengths))
        lesson.learn(responses)
        outlined = lesson.map(
            lambda own: tuple(Outline.of(e.text, own.value(e)) for e in responses)
        )
        values = [outline.value for outline in outlined.sum(tuple)]
        numbers = Values.of(lesson.map(lambda own: own.numbers(responses[0], "response").values))
        if len(values) == 1 and isinstance(y := values[0], Numbers) and y.low == y.high:
            raise InputError(
                f"{responses[0].text} is {y.low:g} in every row, so no model suits it."
            )
        chosen = plan(values, numbers, bool(parsed.trials or "trials" in arguments))
        left = " + ".join(e.code for e in responses)
        right = parsed.right
        terms = " + ".join(":".join(v.code for v in term) for term in parsed.terms if term) or "1"
        log_link = bool(parsed.offsets or "offset" in arguments) and chosen.kind != "real"
        return cls(table, left, right, terms, arguments, log_link), chosen

    def attempt(self, options: list[Option], step: Callable[[str], None]) -> None:
        for option in options:
            if (own := self._own(option)) is None:
                continue
            left = f"{option.transform}({self.left})" if option.transform else self.left
            formula = f"{left} ~ {self.right}"
            written = [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in own.items()]
            call = ", ".join([f"{left} on the left"] * bool(option.transform) + written)
            if option.family == "student_t":
                own["family"] = registry.family("student_t", df="estimate")
                call = call.replace('"student_t"', 'gk.family("student_t", df="estimate")')
            step(f"Fitting {call}")
            shared = {k: v for k, v in self.arguments.items() if k != "zeros"}
            try:
                with warnings.catch_warnings(action="ignore", category=GlmkitWarning):
                    fit = glm(formula, self.table, **own, **shared)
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
        bias = mean_bias(Entrant(fit._estimate, fit._training), smeared=True)
        if bias > 1:
            raise InputError(f"Its predicted means add up to {1 + bias:.2g} times the responses.")

    def _own(self, option: Option) -> dict[str, Any] | None:
        """The arguments particular to an option, or None if it adds nothing."""
        family, own = registry.family(option.family), {"family": option.family}
        if option.link:
            own["link"] = option.link
        elif self.log_link and family.default_link == "identity" and not option.transform:
            own["link"] = "log"
        if self.log_link and option.transform not in (None, "log"):
            return None
        if "zeros" in self.arguments and any(p.formula == "zeros" for p in family.predictors):
            own["zeros"] = self.arguments["zeros"]
        if option.submodel:
            if option.submodel in self.arguments or self.terms == "1":
                return None
            own[option.submodel] = f"~ {self.terms}"
        return own
