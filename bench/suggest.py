"""How often `suggest` ranks the true family first, at 1,000 rows: suggest.py [REPLICATES]."""

from __future__ import annotations

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from checks import RIGHT, Design, table

import glmkit as gk

COUNTS = [
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
]
# A draw of y, and the families that are nested with the true one.
TRUTHS = {
    "poisson": (RIGHT["poisson"], COUNTS[1:]),
    "negative_binomial": (RIGHT["negative_binomial"], COUNTS[3:]),
    "zero_inflated_poisson": (RIGHT["zero_inflated_poisson"], COUNTS[3:]),
    "gamma": (lambda r, eta, d: r.gamma(3, np.exp(eta) / 3), []),
    "lognormal": (lambda r, eta, d: r.lognormal(eta, 0.6), ["boxcox_gaussian"]),
    "gaussian": (lambda r, eta, d: r.normal(5 + 2 * eta), ["student_t", "boxcox_gaussian"]),
    "student_t": (RIGHT["student_t"], []),
}


def first(truth: str, replicate: int) -> str:
    r = np.random.default_rng([list(TRUTHS).index(truth), replicate])
    d, eta = table(r, Design(1000), False)
    found = gk.suggest("y ~ x + z", d.assign(y=TRUTHS[truth][0](r, eta, d)), progress=False)
    return found["family"].iloc[0]


if __name__ == "__main__":
    os.environ["GLMKIT_THREADS"] = "1"
    replicates, missed, pool = (
        int(sys.argv[1]) if sys.argv[1:] else 100,
        False,
        ProcessPoolExecutor(),
    )
    for truth, (_, nested) in TRUTHS.items():
        firsts = Counter(pool.map(partial(first, truth), range(replicates)))
        same, right = (
            100 * sum(firsts[k] for k in ks) / replicates for ks in ([truth], [truth, *nested])
        )
        missed |= right < 90
        print(
            f"{truth:24}{same:5.1f}% itself {right:6.1f}% or nested",
            "MISSED" * (right < 90),
            flush=True,
        )
    sys.exit(missed)
