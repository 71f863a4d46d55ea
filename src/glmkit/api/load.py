"""`load`: a fit from its file."""

from __future__ import annotations

import os

from glmkit.api.fit import Fit
from glmkit.storage import envelope
from glmkit.storage.restore import restore


def load(path: str | os.PathLike[str]) -> Fit:
    """Return the fit that `Fit.save` wrote, without its rows. Nothing in the file is run as code.

    Raises:
        InputError: The file is not a model, is damaged or edited, or needs a newer glmkit.
    """
    with envelope.opened(path) as model:
        estimate, holds_rows = restore(model), model.random and model.random.holds_rows
        return Fit(estimate, None, model.totals, _blurred=None if holds_rows else estimate.random)
