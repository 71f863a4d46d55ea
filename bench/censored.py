"""Time censored and truncated fits beside their peers, and count the checks' false alarms.

    python bench/censored.py [speed] [checks] [--rows N] [--replicates N] [--peers PYTHON]

Each peer gives coefficients and standard errors, as glmkit does. Times are CPU seconds. The script
exits with 1 if a lead is under 3 times, or if false alarms pass 7% over all the right models.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

PREDICTORS = [f"x{k}" for k in range(8)]
TERMS = " + ".join(PREDICTORS)
LEAD, FALSE_ALARMS = 3, 0.07
ROUNDS, PATIENCE = 5, 10  # a tool is not timed again once it has taken that many seconds
PEERS = Path(__file__).parents[1] / ".venv" / "peers" / "bin" / "python"


def table(workload, rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(PREDICTORS), rows))
    data, eta = pd.DataFrame(dict(zip(PREDICTORS, x, strict=True))), np.linspace(-0.3, 0.3, 8) @ x
    if workload == "weibull":
        life, end = np.exp(1 + eta) * rng.weibull(1.5, rows), rng.exponential(6, rows)
        return data.assign(y=np.minimum(life, end), event=life <= end)
    if workload == "tobit":
        y = np.maximum(0.5 + eta + rng.normal(size=rows), 0)
        return data.assign(y=y, event=y > 0)
    mean = np.exp(0.5 + eta)  # the time of the first event leaves a Poisson count of the others
    return data.assign(y=1 + rng.poisson(mean + np.log1p(rng.random(rows) * np.expm1(-mean))))


def by_glmkit(workload, data):
    import glmkit as gk

    arguments = {
        "weibull": {"family": "weibull", "censored": {"right": "event == 0"}},
        "tobit": {"censored": {"left": "y == 0"}},
        "truncated_poisson": {"family": "poisson", "truncated": {"left": 0}},
    }
    fit = gk.glm(f"y ~ {TERMS}", data, **arguments[workload])
    return fit.coef["x0"], fit.se["x0"]


def by_lifelines(workload, data):
    import lifelines

    if workload == "weibull":
        fit, name = lifelines.WeibullAFTFitter().fit(data, "y", "event"), "lambda_"
    else:  # a tobit model of y is a left-censored lognormal model of exp(y)
        fit, name = lifelines.LogNormalAFTFitter(), "mu_"
        fit.fit_left_censoring(data.assign(y=np.exp(data["y"])), "y", "event")
    return fit.params_[name, "x0"], fit.standard_errors_[name, "x0"]


def by_statsmodels(workload, data):
    from statsmodels.discrete.truncated_model import TruncatedLFPoisson

    fit = TruncatedLFPoisson(data["y"], data[PREDICTORS].assign(one=1.0)).fit(disp=0)
    return fit.params["x0"], fit.bse["x0"]


def by_scipy(workload, data):
    """Maximise the likelihood by BFGS with its exact gradient, and difference that for errors."""
    from scipy import optimize, special

    x, event = data[PREDICTORS].assign(one=1.0).to_numpy(), data["event"].to_numpy()
    y = np.log(data["y"].to_numpy()) if workload == "weibull" else data["y"].to_numpy()

    def objective(b):
        z = (y - x @ b[:-1]) * np.exp(-b[-1])
        if workload == "weibull":
            hazard = np.exp(z)
            log, slope = event * z - hazard, event - hazard
        else:
            log, slope = -(z**2) / 2, -z
            tail = special.log_ndtr(z[~event])
            slope[~event], log[~event] = np.exp(log[~event] - tail) / np.sqrt(2 * np.pi), tail
        gradient = np.append(slope @ x * np.exp(-b[-1]), slope @ z + event.sum())
        return (event.sum() * b[-1] - log.sum()) / len(y), gradient / len(y)

    start = np.zeros(x.shape[1] + 1)
    b = optimize.minimize(objective, start, jac=True, method="BFGS", tol=1e-7).x
    hessian = optimize.approx_fprime(b, lambda b: objective(b)[1], 1e-6)
    return b[0], np.sqrt(np.linalg.inv(hessian * len(y))[0, 0])


FITTERS = {f.__name__[3:]: f for f in (by_glmkit, by_lifelines, by_statsmodels, by_scipy)}
WORKLOADS = {
    "weibull": ("lifelines", "scipy"),
    "tobit": ("lifelines", "scipy"),
    "truncated_poisson": ("statsmodels",),
}


def timed(name, workload, rows):
    """Return the median seconds of some fits after a warm-up, with a coefficient and its error."""
    fitter, data, seconds = FITTERS[name], table(workload, rows), []
    fitter(workload, data if name == "glmkit" else data[:2000])
    while len(seconds) < ROUNDS and sum(seconds) < PATIENCE:
        start = time.process_time()
        estimate, se = fitter(workload, data)
        seconds.append(time.process_time() - start)
    return float(np.median(seconds)), float(estimate), float(se)


def speed(rows, peers, only):
    met = True
    for workload, names in WORKLOADS.items():
        ours, estimate, se = timed("glmkit", workload, rows)
        print(f"{workload:18} glmkit      {ours:6.2f} s  x0 {estimate:.6f} ({se:.6f})", flush=True)
        for name in (name for name in names if not only or name in only):
            command = [peers, __file__, "--rows", str(rows), "--one", name, workload]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            seconds, estimate, se = json.loads(output)
            lead = seconds / ours
            print(f"{'':18} {name:11} {seconds:6.2f} s  x0 {estimate:.6f} ({se:.6f})  {lead:.1f}x")
            met &= lead >= LEAD
    return met


def survival(rng, x, life):
    """Censor at times that depend on x, and that are never seen in the rows with an event."""
    end = rng.exponential(2 * np.exp(0.3 * x))
    data = pd.DataFrame({"x": x, "y": np.minimum(life, end), "event": life <= end})
    return data, {"family": "weibull", "censored": {"right": "event == 0"}}


def tobit(x, latent):
    return pd.DataFrame({"x": x, "y": np.maximum(latent, 0)}), {"censored": {"left": "y == 0"}}


def visits(rng, x):
    life = np.exp(0.5 * x) * rng.weibull(1.5, len(x))
    data = pd.DataFrame({"x": x, "y": np.floor(2 * life) / 2})
    return data.assign(top=data["y"] + 0.5), {"family": "weibull", "censored": {"upper": "top"}}


def claims(rng, x, loss):
    deductible = rng.uniform(0, 0.6, len(x))
    data = pd.DataFrame({"x": x, "y": np.minimum(loss, 3), "low": deductible})[loss > deductible]
    return data, {
        "family": "weibull",
        "censored": {"right": "y == 3"},
        "truncated": {"left": "low"},
    }


def positive(x, counts):
    data = pd.DataFrame({"x": x, "y": counts})[counts > 0]
    return data, {"family": "poisson", "truncated": {"left": 0}}


RIGHT = {
    "Weibull, random censoring": lambda r, x: survival(
        r, x, np.exp(x / 2) * r.weibull(1.5, len(x))
    ),
    "tobit": lambda r, x: tobit(x, 0.3 + x + r.normal(size=len(x))),
    "Weibull, intervals": visits,
    "Weibull, deductible and cap": lambda r, x: claims(
        r, x, np.exp(x / 2) * r.weibull(1.2, len(x))
    ),
    "Poisson without zeros": lambda r, x: positive(x, r.poisson(np.exp(0.7 + x / 2))),
}
WRONG = {
    "lognormal as Weibull": lambda r, x: survival(r, x, r.lognormal(x / 2 - 0.4, 0.8)),
    "skewed errors as tobit": lambda r, x: tobit(x, x - 0.5 + r.exponential(size=len(x))),
    "changing spread as tobit": lambda r, x: tobit(x, 0.3 + x + r.normal(0, np.exp(0.3 * x))),
    "wide counts as Poisson": lambda r, x: positive(x, r.poisson(r.gamma(3, np.exp(x / 2)))),
}


def alarms(draw, rows, replicates):
    import glmkit as gk

    count = 0
    for seed in range(replicates):
        rng = np.random.default_rng([seed, rows])
        data, arguments = draw(rng, rng.normal(size=rows))
        count += gk.glm("y ~ x", data, **arguments).check(seed=seed).p_value < 0.05
    return count / replicates


def checks(replicates):
    print(f"{'Share of p-values under 0.05':30} 100 rows  1,000 rows")
    rates = {}
    for name, draw in (RIGHT | WRONG).items():
        count = replicates if name in RIGHT else replicates // 4
        rates[name] = small, large = [alarms(draw, rows, count) for rows in (100, 1000)]
        print(f"{name:30} {small:8.1%} {large:11.1%}  of {count}", flush=True)
    overall = np.mean([rates[name] for name in RIGHT])
    print(f"False alarms over all the right models: {overall:.1%}")
    return overall <= FALSE_ALARMS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "checks"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--peers", default=str(PEERS), help="a Python that has the peers")
    parser.add_argument("--only", nargs="*", help="the peers to time")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.one:
        print(json.dumps(timed(*given.one, given.rows)))
        return
    met = "speed" not in given.parts or speed(given.rows, given.peers, given.only)
    met &= "checks" not in given.parts or checks(given.replicates)
    sys.exit(not met)


if __name__ == "__main__":
    main()
