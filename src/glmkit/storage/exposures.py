"""The exposure of each level of a factor, in the terms of the model file."""

from __future__ import annotations

import numpy as np

from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import Exposures, LevelTotals, factors_of
from glmkit.model.predictors import LinearPredictors
from glmkit.storage import schema
from glmkit.storage.values import require


def write_exposures(estimate: Estimate) -> dict[str, schema.LevelTotals] | None:
    if estimate.exposures is None:
        return None
    return {
        name: schema.LevelTotals(
            None if np.array_equal(x.exposure, x.rows) else x.exposure.tolist(),
            x.rows.astype(int).tolist(),
        )
        for name, x in estimate.exposures.value.items()
    }


def read_exposures(
    saved: dict[str, schema.LevelTotals] | None, predictors: LinearPredictors
) -> Lazy[Exposures] | None:
    if saved is None:
        return None
    found = {
        name: LevelTotals(*np.array([x.exposure or x.rows, x.rows], float))
        for name, x in saved.items()
    }
    sizes = {variable.text: len(f.levels) for variable, f in factors_of(predictors).items()}
    require({k: len(x.rows) for k, x in found.items()} == sizes, "a level has no exposure")
    return Lazy.of(found)
