"""Whatever is typed as a formula gives a model that can be saved, or a clear refusal."""

import random
import warnings

import pytest
from support import close, draw

import glmkit as gk
from glmkit.design.functions import CONSTANTS, FUNCTION_NAMES, STATEFUL

COLUMNS = ["x", "z", "g", "w", "`a b`", "flag"]
VALUES = ["0", "1", "2", "3", "-1", "0.5", "1e308", "'a'", "None", "True", "[3, 4]", "[]", "{}"]
KEYWORDS = ["df", "degree", "knots", "levels", "raw", "center", "ddof", "lower_bound", "base"]
WORDS = (
    "x z flag w . 1 0 2 + + + - * : / ^ ( ) , I( C( log( poly( bs( offset( 'a' ` [ ] == contr.sum"
)
LITTER = [*"()[]{}~+-*/:^|`'\",.=%\\\n\0 é", "0", "in", "lambda", "__class__"]


def expression(rng, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.4:
        return rng.choice(COLUMNS if roll < 0.8 else [*VALUES, *CONSTANTS])
    if roll < 0.55:
        operator = rng.choice(["+", "-", "*", "/", "**", "%", ">", "==", "&", "and", "in"])
        return f"I({expression(rng, depth - 1)} {operator} {expression(rng, depth - 1)})"
    extras = [rng.choice(VALUES), f"{rng.choice(KEYWORDS)}={rng.choice(VALUES)}"]
    extras += [rng.choice(list(CONSTANTS)), expression(rng, depth - 1)]
    arguments = [expression(rng, depth - 1), *rng.sample(extras, rng.choice([0, 0, 1, 1, 2]))]
    return f"{rng.choice(rng.choice([FUNCTION_NAMES, [*STATEFUL, 'C']]))}({', '.join(arguments)})"


def formula(rng):
    text = f"{'y' if rng.random() < 0.8 else expression(rng, 1)} ~ {expression(rng, 2)}"
    for _ in range(rng.randrange(3)):
        text += f" {rng.choice('+++*:-/')} {rng.choice([expression(rng, 2)] * 6 + ['.', '1'])}"
    if rng.random() < 0.3:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(LITTER) + text[at + rng.randrange(3) :]
    return text


def jumble(rng):
    return "y ~ " + " ".join(rng.choices(WORDS.split(), k=rng.randint(1, 6)))


@pytest.mark.parametrize(("written", "count"), [(formula, 300), (jumble, 1500)])
def test_a_formula_is_fitted_and_saved_or_else_refused(written, count, tmp_path):
    rng, path, fitted = random.Random(0), tmp_path / "m.json", 0
    data = draw("gaussian", 40).assign(
        **{"a b": lambda d: d["o"] * 9, "flag": lambda d: d["w"] > 1}
    )
    for _ in range(count):
        print(text := written(rng))  # shown if it fails
        with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
            try:
                fit = gk.glm(text, data)
            except gk.InputError as error:
                assert len(str(error)) < 1000
                continue
            fit.save(path)
            loaded, fitted = gk.load(path), fitted + 1
            assert str(loaded) == str(fit)
            close(loaded.predict(data, "link"), fit.predict(data, "link"), 0)
    assert fitted > 40
