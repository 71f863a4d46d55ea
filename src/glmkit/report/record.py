"""A fit's summary as strict JSON, in which a number that is not finite is null."""

from __future__ import annotations

import json
import math

import numpy as np

from glmkit.report.notes import notes
from glmkit.report.summary import Summary


def to_json(summary: Summary) -> str:
    estimate, spec = summary.estimate, summary.estimate.spec
    columns = list(zip(estimate.design.names, estimate.limits, estimate.aliased, strict=True))
    table = summary.table.rename(columns={"estimate": "coef"})
    statistics = {
        "deviance": estimate.deviance,
        "dispersion": estimate.dispersion,
        **{name: getattr(summary, name) for name in ("null_deviance", "loglik", "aic", "bic")},
    }
    record = {
        "formula": spec.formula.text,
        "family": spec.family.name,
        "link": spec.family.link.name,
        "event": str(estimate.classes[1]) if estimate.classes else None,
        **{str(key): {name: _finite(x) for name, x in table[key].items()} for key in table},
        "aliased": [name for name, _, aliased in columns if aliased],
        "infinite": {
            name: "?" if np.isnan(limit) else "+" if limit > 0 else "-"
            for name, limit, aliased in columns
            if limit != 0 and not aliased
        },
        "separated": estimate.solution.separation is not None,
        "on_boundary": estimate.solution.rows_at_edge > 0,
        "nobs": estimate.nobs,
        "dropped": estimate.dropped.total,
        "df_resid": estimate.df_resid,
        **{name: _finite(x) for name, x in statistics.items()},
        "notes": notes(estimate),
    }
    return json.dumps(record, indent=2, allow_nan=False)


def _finite(x: float) -> float | None:
    return float(x) if math.isfinite(x) else None
