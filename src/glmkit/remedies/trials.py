"""The models that a search tries. Each is fitted, checked and cross-validated at most once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from glmkit.arrays import Floats
from glmkit.diagnostics.checks import Outcome
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.remedies.move import Move
from glmkit.remedies.revision import Changes, Edit
from glmkit.remedies.sample import Folds
from glmkit.remedies.trial import FAILURES, Trial, losses
from glmkit.sources.budget import at_most

_MOST_PASSES = 1000  # for one fit, after which its likelihood is unlikely to have a maximum
_ENOUGH_HELD_OUT = 3000  # rows, after which no further fold is fitted
_ENOUGH_WORK = 1.0  # after which no third or later fold is
_HARM = 0.005  # the share by which held-out error may rise, beside its standard error
_MIXED = 5  # times the cost of a pass, for the search over the variances
_CHECK_PASSES = 20  # which cost about as much as the checks do


@dataclass(eq=False)
class Trials:
    start: Trial
    fitter: Callable[[Edit], tuple[Estimate, ModelFrame]]
    checker: Callable[[Trial], Outcome]
    folds: Folds
    announce: Callable[[str], None]
    work: float = 0.0  # done so far, in about seconds, but by a count that no machine changes
    _fitted: dict[str, Trial | None] = field(default_factory=dict)
    _held_out: dict[Trial, Floats] = field(default_factory=dict)
    _outcomes: dict[Trial, Outcome] = field(default_factory=dict)

    def move(self, trial: Trial, changes: Changes) -> Move | None:
        """Return the move that makes some changes, if the model can then be fitted soundly."""
        revision = trial.revision.with_(changes)
        if (text := (edit := revision.edit).text) not in self._fitted and revision.changes:
            self.announce(f"Trying {text}")
            with at_most(_MOST_PASSES) as passes:
                try:
                    self._fitted[text] = Trial(revision, *self.fitter(edit))
                except FAILURES:
                    self._fitted[text] = None
            self._count(self._fitted[text] or trial, passes.made)
        other = self._fitted[text] if revision.changes else self.start
        return Move(changes, trial, other) if other and other.is_sound_beside(trial) else None

    def outcome(self, trial: Trial) -> Outcome:
        if trial not in self._outcomes:
            self.announce("Checking")
            self._outcomes[trial] = self.checker(trial)
            self._count(trial, _CHECK_PASSES)
        return self._outcomes[trial]

    def problems(self, trial: Trial) -> set[str]:
        verdicts = self.outcome(trial).verdicts
        problems = {name for name, found in verdicts.items() if found.verdict == "problem"}
        return problems if verdicts else {"unchecked"}

    def harms(self, move: Move, errors: float = 1.0) -> bool:
        """Tell whether held-out means are worse, by so many standard errors, than before a move.

        Nor may they be worse than at the start.
        """
        for other in dict.fromkeys([move.before, self.start]):
            old, new = self._losses(other), self._losses(move.trial)
            known = ~np.isnan(old + new)
            if known.sum() < 2:
                continue
            units = np.unique(self.folds.unit[known], return_inverse=True)[1]
            before, change = (np.bincount(units, x[known]) for x in (old, new - old))
            # One wild prediction must not pass for noise by swelling the standard error.
            se = min(change.std(), before.std()) * math.sqrt(len(change))
            if not change.sum() <= max(_HARM * before.sum(), errors * se):
                return True
        return False

    def _losses(self, trial: Trial) -> Floats:
        """Return each row's error by a fit to the other folds, or NaN where there is none."""
        if trial not in self._held_out:
            fold, means = self.folds.fold, np.full(trial.scaled.y.shape, np.nan)
            begun = self.work
            for k in np.unique(fold):
                if not (out := fold == k).all():
                    with at_most(_MOST_PASSES) as passes:
                        means[:, out] = trial.held_out_means(out)
                    self._count(trial, passes.made)
                if (fold <= k).sum() >= _ENOUGH_HELD_OUT or (
                    k and self.work > begun + _ENOUGH_WORK
                ):
                    break
            self._held_out[trial] = losses(self.start, means)
        return self._held_out[trial]

    def _count(self, trial: Trial, passes: int) -> None:
        """Add the work of a fit. The constants stand for what it costs however small it is."""
        rows, searches = len(trial.model_frame), _MIXED if trial.estimate.random else 1
        self.work += 3e-11 * searches * (passes + 35) * (trial.width + 30) ** 2 * (rows + 2000)
