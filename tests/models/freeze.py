"""Write the frozen model files of a new version of the format: python -m models.freeze, in tests/.

Run it once, when the version changes. The files of a released version must never be made again.
"""

import json
from pathlib import Path

from support import draw, quietly

import glmkit as gk
from glmkit.storage.schema import VERSION

if __name__ == "__main__":
    (folder := Path(__file__).parent / f"v{VERSION}").mkdir()
    data = draw("gamma", 80).eval("side = x + 0.3 * z > 1")
    data["shifted"] = data["y"] + data["g"].map(ord) % 3 * (1 + data["x"] + data["w"]) / 4
    new = draw("gamma", 3, seed=1).drop(columns="y")
    fits = {
        "gamma": quietly("y ~ x + g", data, "gamma", weights="w"),
        "smeared": quietly("boxcox(y, 0.2) ~ x", data),
        "separated": quietly("side ~ x + z", data, "binomial"),
        "absorbed": quietly("y ~ x | g + w", data, "gamma"),
        "mixed": quietly("shifted ~ x + (x | g) + (1 | g:w)", data),
    }
    expected = {"new": new.to_dict("list")}
    for name, fit in fits.items():
        fit.save(path := folder / f"{name}.json")
        loaded = gk.load(path)
        expected[name] = {
            "coef": fit.coef.tolist(),
            "se": fit.se.tolist(),
            "aic": fit.aic,
            "predicted": loaded.predict(new, interval="confidence").to_numpy().tolist(),
            "variance": (loaded if fit.random else fit).distribution(new).var().tolist(),
        }
    lines = (f'"{key}": {json.dumps(value)}' for key, value in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
