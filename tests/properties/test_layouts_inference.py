"""The same people give the same effects and means, however their rows are laid out."""

import numpy as np
import pytest
from support import MODELS, close, draw, every_kind, model

import glmkit as gk
from glmkit.families.registry import FAMILIES

TERMS = "x * g + log(z)"


def results(fit, columns=("estimate", "se")):
    tables = [fit.effects(), fit.means("g"), fit.means("g", pairwise=True, adjust="holm")]
    return np.vstack([table[list(columns)] for table in tables])


def groups(seed, pure):
    """Rows of very unequal sizes. In pure ones, everyone has the same outcome."""
    data, rng = draw("binomial", 60, seed), np.random.default_rng(seed)
    data["n"] = np.where(data["x"] > 0.3, 40, 1) + rng.integers(0, 4, len(data))
    data["s"] = data["y"] * data["n"] if pure else rng.binomial(data["n"], 0.3 + 0.2 * data["x"])
    return data.assign(p=data["s"] / data["n"], survey=rng.lognormal(3, 0.5, len(data)))


def people(data):
    single = data.loc[data.index.repeat(data["n"])]
    return single.assign(y=1 * (single.groupby(level=0).cumcount() < single["s"]))


@every_kind
def test_frequencies_equal_single_rows(family):
    data = draw(family, 150, 1).assign(w=lambda d: d["w"] + 5 * (d["x"] > 0))
    single = data.loc[data.index.repeat(data["w"])]
    counted = model(family, data, TERMS, frequency="w", offset="o")
    close(results(counted), results(model(family, single, TERMS, offset="o")), 1e-5, 1e-8)


@pytest.mark.parametrize(
    "family", [m for m in MODELS if m in FAMILIES and FAMILIES[m].support.discrete]
)
def test_whole_weights_on_a_discrete_response_equal_frequencies(family):
    data = draw(family, 150, 2).assign(w=lambda d: d["w"] + 5 * (d["x"] > 0))
    weighted, counted = (model(family, data, TERMS, **{k: "w"}) for k in ("weights", "frequency"))
    close(results(weighted), results(counted), 1e-5, 1e-8)


@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("pure", [False, True])
def test_trials_and_proportions_equal_single_rows(family, link, pure):
    data = groups(3, pure)
    # A quasi family estimates its dispersion between the rows, whatever they are.
    columns = ["estimate"] if family.startswith("quasi") else ["estimate", "se"]
    want = results(gk.glm(f"y ~ {TERMS}", people(data), family, link), columns)
    layouts = [("s", {"trials": "n"}), ("cbind(s, n - s)", {}), ("p", {"weights": "n"})]
    fits = [gk.glm(f"{left} ~ {TERMS}", data, family, link, **given) for left, given in layouts]
    for fit in fits:
        close(results(fit, columns), want, 1e-5, 1e-8)
        close(results(fit.robust()), results(fits[0].robust()), 1e-5, 1e-8)


def test_sampled_trials_equal_sampled_people():
    data = groups(4, pure=False)
    grouped = gk.glm(f"s ~ {TERMS}", data, "binomial", trials="n", weights="survey")
    single = gk.glm(f"y ~ {TERMS}", people(data), "binomial", weights="survey")
    close(results(grouped), results(single), 1e-5, 1e-8)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
@pytest.mark.parametrize("exposures", [(0.3, 1.7, 9.1), (1, 3, 10), (0.125, 0.5, 1)])
def test_rates_equal_counts_with_an_offset(family, exposures):
    data = draw("poisson", 150, 5)
    data["years"] = np.array(exposures)[np.digitize(data["x"], [-0.3, 0.5])]
    data["y"] = np.random.default_rng(5).poisson(data["years"] * np.exp(1 + data["x"]))
    counts = gk.glm(f"y ~ {TERMS}", data, family, offset="log(years)")
    rates = gk.glm(f"I(y / years) ~ {TERMS}", data, family, weights="years")
    for count, rate in [(counts, rates), (counts.robust(), rates.robust())]:
        close(count.means("g", at={"years": 1}), rate.means("g"), 1e-6)
        # One is per row, and the other per year.
        per_row = rate.effects()[["estimate", "se"]] * data["years"].mean()
        close(count.effects()[["estimate", "se"]], per_row, 1e-6)
