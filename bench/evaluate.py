"""Time `evaluate` on a million new rows, in CPU seconds. Each figure is the least of three."""

import time

import numpy as np
import pandas as pd

import glmkit as gk

ROWS = 1_000_000
RESPONSES = {
    "poisson": "claims",
    "negative_binomial": "claims",
    "binomial": "claimed",
    "gaussian": "size",
    "gamma": "size",
    "tweedie": "cost",
}


def policies(rows, seed):
    rng = np.random.default_rng(seed)
    age, years = rng.integers(18, 85, rows), rng.uniform(0.1, 1, rows)
    region, power = rng.integers(20, size=rows), rng.gamma(6, 15, rows)
    rate = np.exp(-2.5 + np.exp((18 - age) / 8) + region / 40 + power / 250)
    claims = rng.poisson(rate * years * rng.gamma(2, 0.5, rows))
    columns = {"age": age, "years": years, "power": power, "claims": claims, "claimed": claims > 0}
    amounts = {"size": rng.gamma(2, 1000 * rate), "cost": rng.gamma(2 * claims, 500)}
    return pd.DataFrame(columns | amounts | {"region": pd.Categorical(region)})


def seconds(fit, new, by):
    start = time.process_time()
    fit.evaluate(new, by)
    return time.process_time() - start


def main():
    train, new = policies(20_000, 0), policies(ROWS, 1)
    print("| Family | All rows | `by` a factor | `by` a number |\n|---|---|---|---|")
    for family, response in RESPONSES.items():
        exposure = "years" if response in ("claims", "cost") else None
        fit = gk.glm(f"{response} ~ s(age) + region + power", train, family, exposure=exposure)
        times = (min(seconds(fit, new, by) for _ in range(3)) for by in (None, "region", "power"))
        print(f"| `{family}` | " + " | ".join(f"{t:.2f}" for t in times) + " |", flush=True)


if __name__ == "__main__":
    main()
