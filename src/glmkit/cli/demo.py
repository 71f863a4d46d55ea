"""`glmkit demo`."""

from __future__ import annotations

from importlib import resources

import glmkit as gk

_MILD_DAY = {"sunlight": [100], "wind": [14], "temperature": [65]}


def demo() -> None:
    """Fit, check and improve a model of the ozone in New York's air."""
    from glmkit.report.steps import to_text

    formula = "ozone ~ sunlight + wind + temperature"
    with resources.as_file(resources.files("glmkit.cli") / "data/ozone.csv") as path:
        first = gk.glm(formula, gk.read(path))
    better = first.improve()
    before, after = (
        "{estimate:.0f} ({lower:.0f} to {upper:.0f})".format_map(
            fit.predict(_MILD_DAY, interval="prediction").iloc[0]
        )
        for fit in (first, better)
    )
    print(
        f"Ozone in New York on {first.nobs:.0f} days of 1973, in parts per billion.\n"
        "Data: New York State Department of Conservation, and the National Weather Service.",
        f"Start with least squares, and check it: {formula}",
        first.check(),
        f"Let fit.improve() mend it.\n{to_text(better._estimate)}",
        better,
        "Check again.",
        better.check(),
        f"For a mild and windy day, least squares predicted {before}, though ozone\n"
        f"cannot be negative. The model that fits predicts {after}.",
        sep="\n\n",
    )
