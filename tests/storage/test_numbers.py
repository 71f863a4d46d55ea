"""Numbers are rounded and hashed in bulk just as they would be one at a time."""

import hashlib
import json

import numpy as np

from glmkit.storage import envelope
from glmkit.storage.values import significant


def test_the_checksum_writes_whole_floats_as_integers_at_any_depth():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=40) * 10.0 ** rng.integers(-9, 20, 40)).tolist() + [2.0, -0.0] * 4
    body = {
        "long": values,
        "rows": [values[:k] for k in range(20)],
        "pairs": [[(k, x)] for k, x in enumerate(values)],
        "mixed": [*values, "inf", None, True, 2**70, {"b": 1.0, "a": "é"}],
    }
    whole = json.loads(
        json.dumps(body), parse_float=lambda x: float(x) if float(x) % 1 else int(float(x))
    )
    text = json.dumps(whole, sort_keys=True, separators=(",", ":"))
    assert envelope.checksum(body) == hashlib.sha256(text.encode()).hexdigest()


def test_rounded_numbers_print_as_python_rounds_them():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=997) * 10.0 ** rng.integers(-30, 30, 997), [0, np.inf, 9.9999999])
    for digits in 3, 6, 8:
        expected = [float(f"{each:.{digits}g}") for each in x]
        assert significant(x.reshape(10, -1), digits).ravel().tolist() == expected
