"""A comparison of fits, as text and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from glmkit.diagnostics.checks import Outcome
from glmkit.report.text import aligned, number, paragraph
from glmkit.selection.ranking import Ranking

_FORMS: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(("loglik", "aic", "bic"), "{:,.1f}".format),
    "mean_bias": lambda x: f"{x:+z.1%}" if abs(x) < 100 else f"{x:+.1e}",
    **dict.fromkeys(("log_score_se", "crps_se"), "{:.2g}".format),
}
_CRITERIA = {"aic": "AIC", "log_score": "held-out log score", "crps": "held-out CRPS"}


def to_text(table: pd.DataFrame, sentences: Sequence[str]) -> str:
    figures = table.select_dtypes("number")
    rows = [["", *map(str, figures.columns), "checks"]]
    for (name, *values), (_, row) in zip(figures.itertuples(), table.iterrows(), strict=True):
        pairs = zip(figures.columns, values, strict=True)
        cells = ["-" if math.isnan(x) else _FORMS.get(key, number)(x) for key, x in pairs]
        cause = f": {row['diagnosis']}" if isinstance(row.get("diagnosis"), str) else ""
        rows.append([str(name), *cells, f"{row.get('verdict', '')}{cause}"])
    return "\n\n".join(
        [aligned(list(rows), f"<{'>' * figures.shape[1]}<"), *map(paragraph, sentences)]
    )


def to_json(table: pd.DataFrame, **rest: object) -> str:
    def strict(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    models = [
        {k: strict(v) for k, v in row.items()} for row in table.reset_index().to_dict("records")
    ]
    return json.dumps({"models": models, **rest}, indent=2, allow_nan=False)


def recommendation(kind: str, call: str, ranking: Ranking, checks: Outcome | None) -> str:
    table, key = ranking.table, ranking.criterion
    reasons = [f"it has the best {_CRITERIA.get(key, 'RMSE')}"]
    if table[key].count() < 2:
        reasons = ["no other model tried suits it"]
    elif key == "aic":
        lead = float(table["aic"].iloc[1]) - float(table["aic"].iloc[0])
        reasons[0] += f" by {lead:,.1f}" if lead > 2.01 else f" ({table.index[1]} is about as good)"
    if checks and checks.diagnosis:
        effect = checks.verdicts[checks.diagnosis].effect
        reasons.append(f"but it fails the {checks.diagnosis} check ({effect})")
    elif checks and checks.ok:
        reasons.append("and it passes its checks")
    if ranking.for_means:
        reasons[-1] += f"; for predicting means, prefer {ranking.for_means}"
    return f"For this response ({kind}), use {call}: {', '.join(reasons)}."
