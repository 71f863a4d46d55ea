"""Surveys: the time of a million rows, the checks' false alarms and power, and coverage.

Usage: python bench/survey.py [speed] [checks] [coverage] [--runs N]
It exits with 1 if a target is missed.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import glmkit as gk

DESIGN = {"weights": "w", "strata": "stratum", "cluster": "cluster"}
LEAD, FALSE_ALARMS, COVERAGE = 3, 0.07, 0.92

# Each response is a quantile at the normal score z. The model is then right for every row of the
# population, however the scores are correlated within a cluster.
RIGHT = {
    "gaussian": lambda eta, z: eta + z,
    "binomial": lambda eta, z: 1 * (special.ndtr(-z) < special.expit(eta)),
    "poisson": lambda eta, z: stats.poisson.ppf(special.ndtr(z), np.exp(eta)),
    "gamma": lambda eta, z: special.gammaincinv(3, special.ndtr(z)) * np.exp(eta) / 3,
}
WRONG = {
    "curve": ("gaussian", lambda eta, z: eta + (eta - 0.5) ** 2 + z),
    "spread": ("gaussian", lambda eta, z: eta + np.exp(0.6 * eta) * z),
    "skew": ("gaussian", lambda eta, z: eta + np.exp(0.4 * z)),
    "logit curve": ("binomial", lambda eta, z: RIGHT["binomial"](eta - 2 * (eta - 0.5) ** 2, z)),
    "overdispersion": (
        "poisson",
        lambda eta, z: stats.nbinom.ppf(special.ndtr(z), 2, 2 / (2 + np.exp(eta))),
    ),
}
SIZES = {"30 clusters of 25": (10, 3, 25), "120 clusters of 12": (20, 6, 12)}


def sample(rng, response, strata, clusters, size):
    """Draw a sample in which a row's chance depends on its own error, and so is informative."""
    cluster = np.repeat(np.arange(strata * clusters), 2 * size)

    def correlated(share):
        shared = rng.normal(size=strata * clusters)[cluster]
        return np.sqrt(share) * shared + np.sqrt(1 - share) * rng.normal(size=len(cluster))

    x, z, g = correlated(0.3), correlated(0.15), rng.integers(2, size=len(cluster))
    stratum = cluster // clusters
    chance = 0.15 + 0.7 * special.expit(z + 0.5 * x + stratum % 3 - 1)
    columns = {"x": x, "g": g, "stratum": stratum, "cluster": cluster, "w": 100 / chance}
    data = pd.DataFrame({"y": response(0.35 + 0.5 * x + 0.3 * g, z), **columns})
    return data[rng.uniform(size=len(data)) < chance]


def fits(family, response, sizes, runs):
    rng, link = np.random.default_rng(0), "log" if family == "gamma" else None
    for _ in range(runs):
        yield gk.glm("y ~ x + g", sample(rng, response, *sizes), family, link, survey=DESIGN)


def checks(runs):
    met = True
    for name, sizes in SIZES.items():
        alarms = {
            family: np.mean([fit.check().p_value < 0.05 for fit in fits(family, draw, sizes, runs)])
            for family, draw in RIGHT.items()
        }
        power = {
            fault: np.mean([not fit.check().ok for fit in fits(*wrong, sizes, runs // 5)])
            for fault, wrong in WRONG.items()
        }
        print(f"False alarms, {name}: {_shares(alarms)}\nPower, {name}: {_shares(power)}")
        met &= max(alarms.values()) <= FALSE_ALARMS
    return met


def coverage(runs):
    """Find how often 95% intervals hold the slope of x, and its average effect."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    eta = 0.35 + 0.5 * nodes + 0.3 * np.arange(2)[:, None]
    slopes = {"gaussian": np.ones_like(eta), "binomial": special.expit(eta) * special.expit(-eta)}
    met = True
    for name, sizes in SIZES.items():
        found = {}
        for family, draw in RIGHT.items():
            effect = 0.5 * slopes.get(family, np.exp(eta)).mean(axis=0) @ masses / masses.sum()
            held = [
                (_holds(fit.table(), 0.5), _holds(fit.effects("x"), effect))
                for fit in fits(family, draw, sizes, runs)
            ]
            found[f"{family} slope"], found[f"{family} effect"] = np.mean(held, axis=0)
        print(f"Coverage, {name}: {_shares(found)}")
        met &= np.mean([*found.values()]) >= COVERAGE
    return met


def speed(_):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    rng, rows = np.random.default_rng(0), 1_000_000
    data = pd.DataFrame(rng.normal(size=(rows, 10)), columns=[f"x{k}" for k in range(10)])
    formula = f"y ~ {' + '.join(data)} + region"
    data["region"] = pd.Categorical(rng.choice(list("abcdefghij"), rows))
    data["cluster"], data["w"] = rng.integers(5000, size=rows), rng.lognormal(size=rows)
    data["stratum"] = data["cluster"] // 25
    data["y"] = rng.binomial(1, special.expit(0.3 * data["x0"] - 0.2 * data["x1"]))

    def ours():
        return gk.glm(formula, data, "binomial", survey=DESIGN).se["x0"]

    def theirs():
        model = smf.glm(formula, data, family=sm.families.Binomial(), var_weights=data["w"])
        return model.fit(cov_type="cluster", cov_kwds={"groups": data["cluster"]}).bse["x0"]

    ours()  # which loads the compiled code
    (wall, cpu, se), (peer_wall, peer_cpu, peer_se) = _timed(ours), _timed(theirs)
    print(f"glmkit       {wall:5.2f} s, {cpu:5.2f} s of CPU, standard error {se:.5f}")
    print(
        f"statsmodels  {peer_wall:5.2f} s, {peer_cpu:5.2f} s of CPU, standard error {peer_se:.5f}"
    )
    print(f"Lead: {peer_wall / wall:.1f}x, and {peer_cpu / cpu:.1f}x in CPU")
    return peer_wall / wall >= LEAD


def _timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return time.perf_counter() - wall, time.process_time() - cpu, result


def _holds(table, truth):
    return table.loc["x", "lower"] < truth < table.loc["x", "upper"]


def _shares(found):
    return ", ".join(f"{name} {share:.1%}" for name, share in found.items())


if __name__ == "__main__":
    parts = {"speed": speed, "checks": checks, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    met = [parts[name](arguments.runs) for name in arguments.parts or parts]
    sys.exit(not all(met))
