"""A loaded model is the model that was saved, and a file that is not whole is refused."""

import datetime as dt
import json
import os
import pickle
import random
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SCALARS, close, draw, every_family, model, quietly, refused

import glmkit as gk
from glmkit.families.poisson import Poisson
from glmkit.storage import envelope, schema

SAVED = Path(__file__).parents[1] / "models"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def outcome(ask):
    """The answer or the refusal, with the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            answer = ask()
        except gk.InputError as error:
            answer = str(error)
    return answer, [str(warning.message) for warning in caught]


def questions(fit, new):
    return [
        fit.summary,
        lambda: fit.cov,
        lambda: pd.Series([getattr(fit, name) for name in SCALARS]),
        lambda: fit.anova("wald"),
        lambda: fit.predict(new),
        lambda: fit.predict(new, "class"),
        lambda: fit.predict(new, "link", "confidence"),
        lambda: fit.predict(new, interval="confidence"),
        lambda: fit.predict(new[:3], interval="prediction"),
        lambda: fit.distribution(new).sample(),
    ]


def round_trip(fit, new, path):
    fit.save(path, keep_rows=bool(fit.transform or fit.separated))
    first, loaded = path.read_bytes(), gk.load(path)
    json.loads(first, parse_constant=pytest.fail)
    assert (loaded.family, loaded.coef.to_numpy().tobytes()) == (
        fit.family,
        fit.coef.to_numpy().tobytes(),
    )
    for ours, theirs in zip(questions(loaded, new), questions(fit, new), strict=True):
        (got, warned), (want, expected) = outcome(ours), outcome(theirs)
        assert warned == expected
        if isinstance(want, str):
            assert got == want
        else:
            pd.testing.assert_frame_equal(
                pd.DataFrame(got), pd.DataFrame(want), rtol=1e-13, atol=1e-300
            )
    loaded.save(path, keep_rows=True)
    assert path.read_bytes() == first
    return loaded


def new_rows(data):
    """With a gap, and a value beyond the fit's range."""
    return data[:8].assign(x=[np.nan, 1.2, *data["x"][2:8]])


@every_family
def test_every_family_comes_back(family, path):
    data = draw(family, 150)
    round_trip(model(family, data, offset="o", frequency="w"), new_rows(data), path)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ . - o", "poisson", {"link": gk.link("power", exponent=1 / 3), "weights": 2}),
        ("y ~ g * bs(x, df=4) + I(scale(z)**2 + scale(o))", "gamma", {"weights": "w / 2"}),
        ("y ~ 0 + cr(x, df=3) + cc(z, df=3, constraints='center') + ns(o, 2)", "gaussian", {}),
        ("y ~ poly(x, 2):g + I(poly(z, 2, raw=True)) + offset(center(o))", "poisson", {}),
        ("y ~ C(g, contr.sum) * C(w, levels=[3, 1, 2]) + C(x > 0) + I(g == 'a')", "poisson", {}),
        ("cbind(y, w) ~ x + I(2 * x) + bs(z, extrapolation='raise')", "binomial", {}),
        ("log(y) ~ log(z) + g", "gamma", {"link": "identity", "data": "y = y + 1"}),
        ("log10(2 * y + 1) ~ x + g", "gaussian", {"weights": "w", "dispersion": "~ g + z"}),
        ("boxcox(y) ~ x", "gaussian", {}),
        ("sqrt(y) ~ x", "student_t", {}),
        ("y ~ x", gk.family("negative_binomial", theta=2), {"penalty": gk.ElasticNet(0.01, 0.5)}),
        ("y ~ x + g", "poisson", {"penalty": gk.ElasticNet("cv", folds=3)}),
        ("I(x > 0) ~ x", "binomial", {"penalty": "firth"}),
        ("g ~ x", gk.family("multinomial", levels=list("abcde"), reference="c"), {}),
        ("y ~ x", "poisson", {"link": "identity", "data": "y = y * (x > 0.5)"}),
        ("y ~ 0", "poisson", {"offset": 1.5}),
    ],
)
def test_every_kind_of_model_comes_back(formula, family, options, path):
    name = getattr(family, "name", family)
    data = draw(name if name in ("gaussian", "gamma", "student_t") else "poisson", 150)
    options = dict(options)
    data = data.eval(options.pop("data", "y = y"))
    data.loc[20, "z"] = np.nan
    round_trip(quietly(formula, data, family, **options), new_rows(data), path)


def test_robust_and_updated_fits_come_back_and_update_again(path):
    data, more = draw("gamma"), draw("gamma", seed=1)
    fit = gk.glm("log(y) ~ scale(x) + g", data)
    round_trip(fit.robust(cluster="w"), new_rows(data), path)
    round_trip(fit.update(more), new_rows(data), path)
    assert str(round_trip(fit, new_rows(data), path).update(more)) == str(fit.update(more))


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "nan", "北"],
        [2**62 + 1, 2**62 + 2, -1],
        [1.0, 0.1 + 0.2, np.inf],
        [True, False],
        [1, "1.0", 2.5],
        [Decimal("1.10"), Decimal(2)],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
        pd.to_timedelta([1, 10**15]),
        pd.period_range("2020Q1", periods=2, freq="Q"),
        pd.interval_range(0.0, 1.5, 3),
        pd.interval_range(pd.Timestamp("2020-01-01"), periods=2, closed="left"),
    ],
)
def test_levels_and_classes_keep_their_type(levels, path):
    data = draw("poisson", 60)
    data["g"] = pd.Categorical.from_codes(np.arange(60) % len(levels), levels)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["z"], "D")
    for fit in (gk.glm("y ~ g + day", data, "poisson"), gk.glm("g ~ x", data, "multinomial")):
        fit.save(path)
        loaded = gk.load(path)
        assert str(loaded) == str(fit)
        assert loaded.predict(data).equals(fit.predict(data))


def separated(rows, seed=0):
    data = draw("poisson", rows, seed)
    side = data["x"] + 0.3 * (data["z"] - 3.5)
    return data.assign(side=side > 0, third=np.digitize(side, [-0.3, 0.3])).eval(
        "y = y * (g != 'c')"
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("side ~ x + z", "binomial"),
        ("side ~ x + z + g", "binomial"),
        ("y ~ x * g", "poisson"),
        ("y ~ x + g", "zero_inflated_poisson"),
        ("third ~ x + z", "multinomial"),
        ("third ~ x + z", "ordinal"),
    ],
)
def test_separated_fits_keep_their_limits(formula, family, path):
    data = separated(80)
    fit = quietly(formula, data, family)
    assert fit.separated
    round_trip(fit, pd.concat([data[:30], separated(40, seed=1)], ignore_index=True), path)


@pytest.mark.parametrize(
    ("formula", "family"), [("side ~ x + z", "binomial"), ("y ~ x * g", "poisson")]
)
def test_the_file_holds_no_rows_and_does_not_grow_with_them(formula, family, path):
    sizes = []
    for rows in (200, 10_000):
        data = separated(rows)
        quietly(formula, data, family).save(path)
        text = path.read_text()
        assert not any(repr(x) in text for x in np.sort(data["x"])[1:-1].tolist())
        sizes.append(len(text))
    assert sizes[1] < 1.5 * sizes[0] < 4000


def test_what_needs_the_rows_says_so(path):
    gk.glm("y ~ x + g", draw("poisson"), "poisson").save(path)
    fit = gk.load(path)
    for name in ("predict", "residuals", "check", "influence", "confint", "anova", "robust"):
        with refused("rows", "loaded"):
            getattr(fit, name)()
    with refused("rows", "loaded"):
        gk.compare(fit, fit)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(path, monkeypatch):
    class Mine(Poisson):
        pass

    class MyLog(type(gk.link("log"))):
        pass

    data = draw("poisson").assign(pair=lambda d: pd.Categorical([(w, w) for w in d["w"]]))
    path.write_text("old")
    with refused("Mine", "Pickle"):
        gk.glm("y ~ x", data, Mine).save(path)
    with refused("MyLog", "Pickle"):
        gk.glm("y ~ x", data, "poisson", MyLog()).save(path)
    with refused("tuple", "text"):
        gk.glm("y ~ pair", data).save(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with refused("No space"):
        gk.glm("y ~ x", data).save(path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_files_of_every_version_give_what_they_gave(version):
    expected = json.loads((SAVED / f"v{version}" / "expected.json").read_text())
    usual = expected.pop("new")
    assert expected
    for name, numbers in expected.items():
        new = pd.DataFrame(numbers.pop("new", usual))
        fit = gk.load(SAVED / f"v{version}" / f"{name}.json")
        interval = "confidence" if fit.se.notna().any() else None
        predicted, _ = outcome(lambda: fit.predict(new, interval=interval))  # noqa: B023
        found = {"coef": fit.coef, "se": fit.se, "aic": fit.aic, "predicted": predicted}
        if "variance" in numbers:
            found["variance"] = outcome(lambda: fit.distribution(new).var())[0]  # noqa: B023
        for key, values in numbers.items():
            close(found[key], values, equal_nan=True)


def test_a_file_of_version_1_keeps_pearsons_dispersion_when_it_is_saved_again(path):
    new = json.loads((SAVED / "v1" / "expected.json").read_text())["new"]
    (old := gk.load(SAVED / "v1" / "splines.json")).save(path)
    for fit in old, gk.load(path):
        law = fit.distribution(new)
        close(law.var(), old.dispersion * law.mean() ** 2 / new["w"])


def test_reformatting_is_harmless(path):
    original = SAVED / "v1" / "splines.json"
    whole = json.loads(
        original.read_text(), parse_float=lambda s: int(x) if (x := float(s)) % 1 == 0 else x
    )
    text = json.dumps(whole, indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert gk.load(path).to_json() == gk.load(original).to_json()


@pytest.mark.parametrize(
    ("damage", "mention"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "not a glmkit model"),
        (lambda text: "x,y\n1,2\n", "not a glmkit model"),
        (lambda text: text.replace('"gamma"', '"gaussian"'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade"),
        (lambda text: text.replace('"notes": [', '"notes": ' + "[" * 10**5), "nested"),
        (lambda text: text.replace('"notes": [', '"notes": [' + "0," * 14 * 10**6, 1), "too large"),
    ],
)
def test_a_damaged_file_is_refused(damage, mention, path):
    path.write_text(damage((SAVED / "v1" / "splines.json").read_text()))
    with refused("model.json", mention):
        gk.load(path)


def test_an_absent_or_oversized_file_is_refused(path):
    with refused("No such file"):
        gk.load(path)
    with path.open("wb") as file:
        file.truncate(10**10)
    with refused("too large"):
        gk.load(path)


def reseal(document, path):
    """As someone would who edits a file and knows how the checksum is made."""
    body = {k: v for k, v in document.items() if k not in ("format", "version", "checksum")}
    path.write_text(json.dumps(document | {"checksum": envelope.checksum(body)}))


def test_a_formula_in_a_file_runs_no_code(path):
    document, mark = json.loads((SAVED / "v1" / "splines.json").read_text()), path.with_name("ran")
    reseal(document | {"formula": f"y ~ scale(open({str(mark)!r}, 'w'))"}, path)
    with refused("open"):
        gk.load(path)
    assert not mark.exists()


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize(
    "name",
    [
        *(f"v1/{name}" for name in ("splines", "separated", "classes", "boxcox", "lasso", "zeros")),
        "v2/smeared",
        "v2/separated",
        "v2/mixed",
    ],
)
def test_any_edit_gives_a_result_or_an_input_error(name, path):
    rng, text = random.Random(name[3:]), (SAVED / f"{name}.json").read_text()
    new = json.loads((SAVED / "v1" / "expected.json").read_text())["new"]
    odd = [None, True, -1, 0, 1, 2.5, 10**30, 1e300, "", "x", "nan", "inf", [], [[]], [1], {}]
    for _ in range(30):
        document = json.loads(text)
        node, key = rng.choice(list(places(document)))
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(odd)
        path.write_text(json.dumps(document))
        if document != json.loads(text):
            with refused("model.json"):
                gk.load(path)
        reseal(document, path)
        outcome(lambda: [outcome(ask) for ask in questions(gk.load(path), pd.DataFrame(new))[::7]])
