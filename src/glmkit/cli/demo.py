"""`glmkit demo`."""

from __future__ import annotations

from importlib import resources

import glmkit as gk


def demo() -> None:
    """Fit, check and mend a model of visits to a doctor, from a RAND experiment."""
    formula = "visits ~ C(coinsurance) + deductible + limitation + diseases + health"
    with resources.as_file(resources.files("glmkit.cli") / "data/randhie.csv.gz") as path:
        data = gk.read(path)
    first, second = (gk.glm(formula, data, family) for family in ("poisson", "negative_binomial"))
    before, after = (
        f.table(exponentiate=True).loc["C(coinsurance)[T.95]"] for f in (first, second)
    )
    ratio = after["se"] / before["se"]
    print(
        "Yearly visits to a doctor, by the percentage of costs that people were assigned to pay.\n"
        "Data: RAND Health Insurance Experiment (public domain), from Cameron and Trivedi (2005).",
        f'1. Visits are counts, so start with family="poisson" and check it.\n   {formula}',
        first.check(),
        '2. Take that advice: family="negative_binomial".',
        second,
        "3. Check again.",
        second.check(),
        f"AIC fell by {first.aic - second.aic:,.0f}. What the checks still find is far smaller.\n"
        f"People who paid 95% made {after['estimate']:.2f} times the visits of those with free "
        f"care ({after['lower']:.2f} to {after['upper']:.2f}).\n"
        f"The Poisson fit claimed to know that {ratio:.1f} times as precisely.",
        sep="\n\n",
    )
