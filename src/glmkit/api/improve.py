"""`improve` and a check's remedies, on a fit's own call of `glm`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from glmkit.api.consequences import consequences
from glmkit.api.diagnose import generator
from glmkit.api.methods.inference import Inference
from glmkit.api.refit import Call
from glmkit.diagnostics import checks
from glmkit.errors import ConvergenceError, GlmkitWarning, InputError
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.progress import progress
from glmkit.remedies import sample
from glmkit.remedies.candidates import Candidates
from glmkit.remedies.history import steps_of
from glmkit.remedies.remedy import Remedy
from glmkit.remedies.revision import Edit, Revision
from glmkit.remedies.search import Search
from glmkit.remedies.trial import Trial
from glmkit.remedies.trials import Trials
from glmkit.report import verdicts
from glmkit.selection.response_kind import plan_for
from glmkit.tables.memory import Pandas

F = TypeVar("F", bound=Inference)


@dataclass(frozen=True, eq=False)
class Improver(Generic[F]):
    """A fit, with the arguments of its checks."""

    fit: F
    time: str | None
    group: str | None
    seed: Any

    def improved(self, shown: bool | None) -> F:
        """Return the fit after the changes that the search keeps, with a record of them."""
        with progress(shown, "Checking") as announce:
            outcome = self._outcome(self.fit._estimate, self.fit._model_frame)
            found = self.fit
            if not outcome.ok:
                with _quietly():
                    history = self._search(announce, outcome).run()
                announce("Fitting the chosen model")
                # A change that suited a sample may fail on all the rows.
                while history and not (found := self._attempt(history[-1].trial.revision.edit)):
                    history.pop()
                if history:
                    outcome = self._outcome(found._estimate, found._model_frame)
                    steps = self.fit._estimate.steps + steps_of(history)
                    estimate = replace(found._estimate, steps=steps)
                    found = replace(found, _estimate=estimate, _start=self.fit._start or self.fit)
        found = found or self.fit
        return replace(found, _estimate=replace(found._estimate, faults=verdicts.faults(outcome)))

    def remedies(self, outcome: checks.Outcome) -> list[Remedy]:
        """Return the single changes that help the fit, the best first."""
        if not outcome.diagnosis:
            return []
        with progress(None, "Trying remedies") as announce, _quietly():
            search = self._search(announce, outcome)
            moves = search.remedies()
        before = self._as_fit(search.candidates.start)
        return [
            Remedy(
                move.trial.revision.edit.text,
                *steps_of([move])[0],
                partial(self._applied, move.trial.revision.edit, self._call),
                partial(consequences, before, self._as_fit(move.trial), move, self._is_sampled),
            )
            for move in moves
        ]

    @property
    def _call(self) -> Call:
        assert self.fit._call  # since it has its rows
        return self.fit._call

    def _applied(self, edit: Edit, call: Call) -> F:
        fit: F = call.repeated(self.fit._estimate, edit.formula, edit.resolved)
        robust: dict[str, Any] | None = edit.robust
        return fit if robust is None else fit.robust(**robust)

    def _attempt(self, edit: Edit) -> Any:
        try:
            return self._applied(edit, self._call)
        except (InputError, ConvergenceError):
            return None

    def _as_fit(self, trial: Trial) -> F:
        return type(self.fit)(trial.estimate, trial.model_frame)

    def _outcome(self, estimate: Estimate, model_frame: ModelFrame) -> checks.Outcome:
        if estimate.family.quasi or not estimate.weights.have_distribution:
            return checks.Outcome({}, {}, np.nan, None, pd.Index([]), pd.Index([]))
        return checks.check(estimate, model_frame, self.time, self.group, generator(self.seed))

    @cached_property
    def _clusters(self) -> list[str]:
        """The columns within whose levels rows are known or suspected to be dependent."""
        estimate = self.fit._estimate
        found = [self.group, *(v.text for v in estimate.spec.formula.groups if v.is_column)]
        found += estimate.robust.clusters if estimate.robust else []
        found += [estimate.spec.survey.cluster] if estimate.spec.survey else []
        return [name for name in found if name]

    @cached_property
    def _time(self) -> str | None:
        return self.time or self._call.robust.get("time")

    @cached_property
    def _data(self) -> pd.DataFrame:
        model_frame, rng = self.fit._model_frame, generator(self.seed)
        return sample.sampled(model_frame, self._time, self._clusters, rng)

    @property
    def _is_sampled(self) -> bool:
        return len(self._data) < len(self.fit._model_frame)

    def _search(self, announce: Callable[[str], None], outcome: checks.Outcome) -> Search:
        estimate, spec, data = self.fit._estimate, self.fit._estimate.spec, self._data
        # Restricted likelihoods of models with different terms would not compare.
        arguments = self._call.arguments | {"reml": False, "progress": False}
        call = replace(self._call, table=Pandas(data), arguments=arguments)

        def fitter(edit: Edit) -> tuple[Estimate, ModelFrame]:
            fit = self._applied(edit, call)
            return fit._estimate, fit._model_frame

        def checker(trial: Trial) -> checks.Outcome:
            return outcome if trial is start else self._outcome(trial.estimate, trial.model_frame)

        start = Trial(Revision(spec, arguments["link"] is not None), *fitter(Edit()))
        responses = (spec.left.response,) if spec.left else spec.formula.responses
        plan = plan_for(spec, responses, self._call.table).beside(estimate.family)
        # A level with a coefficient of its own could not be predicted if it were held out whole.
        absorbed = (variable for term in spec.formula.absorbed for variable in term)
        fixed = {name for v in (*spec.formula.regressors, *absorbed) for name in v.columns}
        cluster = next((name for name in self._clusters if name not in fixed), None)
        folds = sample.Folds.of(data, self._time, cluster, generator(self.seed))
        candidates = Candidates(start, data, plan, self.time, self.group)
        return Search(candidates, Trials(start, fitter, checker, folds, announce))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the warnings of models that are only being tried."""
    with (
        warnings.catch_warnings(action="ignore", category=GlmkitWarning),
        np.errstate(all="ignore"),
    ):
        yield
