"""`improve` and a check's remedies, on a fit's own call of `glm`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.api.refit import Call
from glmkit.diagnostics import checks
from glmkit.errors import GlmkitWarning
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.progress import progress
from glmkit.remedies import sample
from glmkit.remedies.candidates import Candidates
from glmkit.remedies.revision import Edit, Revision
from glmkit.remedies.search import Search
from glmkit.remedies.trial import Trial
from glmkit.selection.response_kind import plan_for
from glmkit.tables.memory import Pandas


@dataclass(frozen=True, eq=False)
class Improver:
    """A fit, with the arguments of its checks."""

    estimate: Estimate
    model_frame: ModelFrame
    call: Call
    time: str | None
    group: str | None
    seed: int

    def applied(self, edit: Edit, call: Call | None = None) -> Any:
        """Return the fit to all the rows, or to those of another call, after an edit."""
        fit = (call or self.call).repeated(self.estimate, edit.formula, edit.resolved)
        return fit if edit.robust is None else fit.robust(**edit.robust)

    @contextmanager
    def searching(self, shown: bool | None) -> Iterator[Search]:
        with (
            progress(shown, "Improving") as announce,
            warnings.catch_warnings(action="ignore", category=GlmkitWarning),
            np.errstate(all="ignore"),
        ):
            yield self._search(announce)

    def _search(self, announce: Callable[[str], None]) -> Search:
        spec, time, group = self.estimate.spec, self.time, self.group
        clusters = self.call.robust.get("cluster") or []
        named = [time, group, self.call.robust.get("time"), *np.atleast_1d(clusters).tolist()]
        names = [*dict.fromkeys([*spec.columns, *filter(None, named)])]
        outer = next((v.text for v in spec.formula.groups if v.is_column), None)
        data = sample.sampled(self.model_frame, names, group or outer, self.seed)
        # Restricted likelihoods of models with different terms would not compare.
        call = replace(self.call, table=Pandas(data))

        def fitter(edit: Edit) -> tuple[Estimate, ModelFrame]:
            fit = self.applied(edit, call)
            if fit._estimate.random and fit._estimate.random.reml:
                fit = fit.refit(reml=False)
            return fit._estimate, fit._model_frame

        def checker(trial: Trial) -> checks.Outcome:
            rng = np.random.default_rng(self.seed).spawn(1)[0]
            return checks.check(trial.estimate, trial.model_frame, time, group, rng)

        start = Trial(Revision(spec, {}), *fitter(Edit()))
        responses = (spec.left.response,) if spec.left else spec.formula.responses
        plan = plan_for(spec, responses, self.call.table)
        fixed = any(group in v.columns for v in spec.formula.regressors) or any(
            group in v.columns for term in spec.formula.absorbed for v in term
        )
        folds = sample.folds_of(
            data, time, None if fixed else group, np.random.default_rng(self.seed)
        )
        return Search(Candidates(start, data, plan, time, group), fitter, checker, folds, announce)
