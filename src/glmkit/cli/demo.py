"""`glmkit demo`."""

from __future__ import annotations

from importlib import resources

import glmkit as gk


def demo() -> None:
    """Fit visits to a doctor in the RAND Health Insurance Experiment."""
    formula = "visits ~ C(coinsurance) + deductible + limitation + diseases + health"
    with resources.as_file(resources.files("glmkit.cli") / "data/randhie.csv.gz") as path:
        result = gk.glm(formula, path, family="quasipoisson")
    ratio = result.table(exponentiate=True).loc["C(coinsurance)[T.95]"]
    print(
        "Yearly visits to a doctor, by the percentage of costs that people were assigned to pay.",
        "Data: RAND Health Insurance Experiment (public domain), from Cameron and Trivedi (2005).",
        "",
        result,
        "",
        f"People who paid 95% made {ratio['estimate']:.2f} times the visits of those with free "
        f"care ({ratio['lower']:.2f} to {ratio['upper']:.2f}).",
        f"The counts vary {result.dispersion:.1f} times as much as a Poisson model allows, hence "
        "the quasi family.",
        sep="\n",
    )
