"""A change that has been fitted, and the test of whether it earns its place."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy import special

from glmkit.design.expression import Expression
from glmkit.diagnostics.checks import LEVEL
from glmkit.remedies.revision import Changes, Subject
from glmkit.remedies.trial import Trial

SMALL = 0.0025  # gain for each row: a shift of a twentieth of a standard deviation, squared


@dataclass(frozen=True, eq=False)
class Move:
    changes: Changes
    before: Trial
    trial: Trial

    @property
    def subjects(self) -> list[Subject]:
        return [subject for subject, value in self.changes.items() if value is not None]

    @property
    def is_of_groups(self) -> bool:
        return any(subject.kind == "random" for subject in self.changes)

    @property
    def reshaped(self) -> list[Expression]:
        """The variables whose coefficients no longer mean what they did."""
        kinds = ("log", "smooth", "basis", "interaction")
        return [v for subject in self.changes if subject.kind in kinds for v in subject.variables]

    @property
    def df(self) -> float:
        return self.trial.df - self.before.df

    @property
    def statistic(self) -> float:
        """Twice the rise in the log-likelihood, allowing for any overdispersion that is left."""
        of_spread = any(subject.kind in ("family", "random") for subject in self.changes)
        scale = 1 if of_spread and not self.trial.estimate.family.quasi else self.trial.inflation
        return 2 * (self.trial.loglik - self.before.loglik) / scale / self.trial.design_effect

    @property
    def gain(self) -> float:
        """The fall in AIC."""
        return self.statistic - 2 * self.df

    @property
    def merit(self) -> float:
        """The fall in BIC."""
        return self.statistic - math.log(self.trial.estimate.nobs) * self.df

    def is_significant(self, competitors: int) -> bool:
        """Test the likelihood ratio at a level that is divided among the changes that compete."""
        # A change that adds nothing to fit makes no model harder to read, and so needs less.
        level = LEVEL if self.df < 0.5 else LEVEL / competitors
        critical = special.chdtri(max(self.df, 1), level) + 2 * min(self.df, 0)
        return bool(self.statistic > critical and self.gain > 0)

    @property
    def is_slight(self) -> bool:
        """Whether it gains too little for each row to matter, however many rows there are."""
        return self.gain <= SMALL * self.trial.estimate.nobs
