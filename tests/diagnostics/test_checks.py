"""The checks stay quiet on right models, and name the fault in wrong ones."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from scipy.special import expit
from support import close, draw, every_family, model, quietly, refused

import glmkit as gk
from glmkit.cli import main
from glmkit.diagnostics import checks, min_p
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.mean import curvature
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runner import CheckContext, run_checks


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-1, 1, (rows, 2)), columns=["x", "z"])
    data = data.assign(t=np.arange(rows), c=rng.integers(25, size=rows))
    return rng, data, (1 + 0.5 * data["x"] - 0.3 * data["z"]).to_numpy()


def counts(rng, eta, theta):
    return rng.negative_binomial(theta, theta / (theta + np.exp(eta)))


RIGHT = {
    "poisson": lambda r, eta: r.poisson(np.exp(eta)),
    "binomial": lambda r, eta: r.binomial(1, expit(eta - 1)),
    "gamma": lambda r, eta: r.gamma(0.7, np.exp(eta)),
    "negative_binomial": lambda r, eta: counts(r, eta, 2),
    "quasipoisson": lambda r, eta: 2 * r.poisson(np.exp(eta)),
}


@pytest.mark.parametrize(("rows", "shift"), [(30, 0), (700, 0), (700, -3)])
@pytest.mark.slow
def test_few_false_alarms(rows, shift):
    p = []
    for seed in range(100):
        family = list(RIGHT)[seed % len(RIGHT)]
        rng, data, eta = table(rows, seed)
        data["y"] = RIGHT[family](rng, eta + shift)
        p.append(quietly("y ~ x + z", data, family).check("t", "c").p_value)
    assert np.mean(np.array(p) < 0.05) <= 0.09
    assert 0.3 < np.median(p) < 0.75


def test_many_coefficients_are_not_taken_for_underdispersion():
    rng, data, eta = table(1500)
    data = data.assign(y=rng.poisson(np.exp(eta + 1)), g=np.arange(1500) % 400)
    assert gk.glm("y ~ x + z + C(g)", data, "poisson").check().p_value > 0.05


@every_family
@pytest.mark.parametrize("rows", [120, 900])
@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_every_family_passes_data_from_its_own_law(family, rows):
    data = draw(family, rows)
    if not family.startswith("quasi"):
        sample = model(family, data).distribution().sample(seed=2)
        data[list(sample) if sample.ndim == 2 else "y"] = sample
    result = model(family, data).check()
    assert result.p_value == result.table["p_value"].min() > 0.004
    others = ["retransformation", "normality", "slopes", "confounding", "basis", "offset"]
    assert {*result.table.index, *result.skipped, *others, "transform"} == set(checks.SHARES)
    assert {"curvature", "link"} <= set(result.table.index)
    assert "nan" not in str(result)


# The family fitted, the draw, the cause, and some of the advice.
WRONG = [
    ("poisson", lambda r, eta, d: counts(r, eta, 1), "dispersion", 'family="negative_binomial"'),
    ("poisson", lambda r, eta, d: r.binomial(7, np.exp(eta) / 7), "dispersion", "quasipoisson"),
    (
        "poisson",
        lambda r, eta, d: r.poisson(np.exp(eta + 1)) * (d.t % 4 > 0),
        "zeros",
        "zero_inflated_poisson",
    ),
    ("poisson", lambda r, eta, d: r.poisson(np.exp(eta + d.z**2)), "curvature", "s(z)"),
    (
        "negative_binomial",
        lambda r, eta, d: counts(r, eta + 1, 4) * (d.t % 4 > 0),
        "zeros",
        "zero_inflated_negative_binomial",
    ),
    (
        "hurdle_poisson",
        lambda r, eta, d: counts(r, eta + 1, 1),
        "dispersion",
        "hurdle_negative_binomial",
    ),
    ("exponential", lambda r, eta, d: r.gamma(3, np.exp(eta)), "dispersion", 'family="gamma"'),
    ("gamma", lambda r, eta, d: r.lognormal(eta, 1.2), "shape", "log(y) on the left"),
    ("gaussian", lambda r, eta, d: r.normal(eta + np.sin(8 * d.x)), "curvature", "s(x)"),
    ("gaussian", lambda r, eta, d: r.normal(eta, np.exp(d.z)), "spread", 'dispersion="~ z"'),
    ("gaussian", lambda r, eta, d: r.laplace(eta), "shape", 'family="student_t"'),
    ("gaussian", lambda r, eta, d: r.normal(eta) + 12 * (d.t == 7), "outliers", "those rows"),
    ("quasipoisson", lambda r, eta, d: r.gamma(2, np.exp(3 * eta)), "spread", "tweedie"),
    (
        "beta",
        lambda r, eta, d: r.beta(*np.exp(2 + 1.5 * d.z.to_numpy()) * expit([eta, -eta])),
        "spread",
        'dispersion="~ z"',
    ),
    (
        "ordinal",
        lambda r, eta, d: np.digitize(r.logistic(eta + 3 * d.x**2), [1, 2, 3]),
        "curvature",
        "s(x)",
    ),
    (
        "multinomial",
        lambda r, eta, d: r.gumbel([0 * eta, eta, 3 * d.z**2]).argmax(0),
        "curvature",
        "s(z)",
    ),
]


@pytest.mark.parametrize("rows", [400, 3000])
@pytest.mark.parametrize(("family", "wrong", "cause", "advice"), WRONG)
def test_the_fault_is_named_with_advice(family, wrong, cause, advice, rows):
    rng, data, eta = table(rows)
    result = gk.glm("y ~ x + z", data.assign(y=wrong(rng, eta, data)), family).check()
    assert (result.diagnosis, result.ok) == (cause, False)
    assert advice in result.table["advice"][cause]


def test_a_wrong_link_is_named_with_the_right_one():
    rng, data, eta = table(4000)
    data["y"] = rng.binomial(1, -np.expm1(-np.exp(3 * eta - 3)))
    result = gk.glm("y ~ x + z", data, "binomial").check()
    assert result.diagnosis == "link"
    assert 'link="cloglog"' in result.table["advice"]["link"]


def test_overdispersion_is_measured_and_not_blamed_on_the_mean():
    rng, data, eta = table(3000)
    data["y"] = rng.negative_binomial(np.exp(eta) / 5, 1 / 6)
    fit = gk.glm("y ~ x + z", data, "poisson")
    found = fit.check("t", "c").table
    assert (found["verdict"][["curvature", "link", "dependence"]] == "ok").all()
    ratio = (fit.residuals("pearson") ** 2).sum() / fit.df_resid
    assert f"variance {ratio:.1f} times" in found["effect"]["dispersion"]


def test_advice_can_be_pasted_and_mends_the_fit():
    rng, data, eta = table(800)
    data = data.assign(y=rng.poisson(np.exp(eta + data["x"] ** 2))).rename(columns={"x": "年 龄"})
    advice = gk.glm("y ~ `年 龄` + z", data, "poisson").check().table["advice"]["curvature"]
    assert gk.glm(f"y ~ {re.search('s[(].*[)]', advice)[0]} + z", data, "poisson").check().ok


def test_what_is_detectable_but_small_is_minor():
    rng, data, eta = table(150_000)
    result = gk.glm("y ~ x + z", data.assign(y=counts(rng, eta, 80)), "poisson").check()
    assert result.table["verdict"]["dispersion"] == "minor"
    assert (result.p_value < 1e-6, result.ok, result.diagnosis) == (True, True, None)


def test_outliers_and_influential_rows_are_listed_by_label():
    rng, data, eta = table(150, seed=1)
    data = data.assign(y=rng.normal(eta, 0.1)).rename(index="row {}".format)
    data.loc["row 5", "y"] = eta[5] + 0.65
    data.loc["row 9", ["x", "y"]] = 12, 6.3
    fit = gk.glm("y ~ x + z", data)
    result = fit.check()
    studentized = fit.residuals("studentized").abs()  # which row 9's leverage does not hide
    assert list(result.outliers) == list(studentized.nlargest(2).index) == ["row 5", "row 9"]
    assert list(result.influential) == ["row 9"]
    share = fit.residuals("standardized").between(-2, 2).mean()
    assert all(text in str(result) for text in ("'row 5'", "'row 9'", f"{share:.1%}", "95%"))


@pytest.mark.parametrize("rows", [300, 2000])
def test_dependence_along_time_and_within_groups(rows):
    rng, data, eta = table(rows)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["t"], "D")
    data["iso"] = data["day"].dt.strftime("%Y-%m-%d")
    data["y"] = eta + signal.lfilter([1], [1, -0.5], rng.normal(size=rows))
    data["v"] = rng.poisson(np.exp(eta + rng.normal(0, 0.3, 25)[data["c"]]))
    data = data.sample(frac=1, random_state=0)
    serial, grouped = gk.glm("y ~ x + z", data), gk.glm("v ~ x + z", data, "negative_binomial")
    for time in ("t", "day", "iso"):
        effect = serial.check(time=time).table["effect"]["dependence"]
        close(float(effect.split()[1]), 0.5, atol=0.12)
    assert serial.check(time="t").diagnosis == grouped.check(group="c").diagnosis == "dependence"
    assert grouped.check(time="t").table["verdict"]["dependence"] == "ok"
    panel = gk.glm("y ~ x + z", data.assign(unit=data["t"] // 30, wave=data["t"] % 30))
    assert 'cluster="unit"' in panel.check("wave", "unit").table["advice"]["dependence"]
    assert "time or group" in serial.check().skipped["dependence"]


def test_unusable_times_and_groups_are_refused():
    data = draw("gaussian").assign(gap=lambda d: d["x"].where(d.index != 4))
    fit = gk.glm("y ~ x", data)
    for options, mention in [
        ({"time": "g"}, "order"),
        ({"group": "gap"}, "labelled 4"),
        ({"group": "gg"}, "'g'"),
    ]:
        with refused(mention):
            fit.check(**options)


@pytest.mark.parametrize("rows", [100, 1000])
def test_frequencies_and_exposures_equal_the_rows_that_they_stand_for(rows):
    data = draw("negative_binomial", rows)
    copies = data.loc[data.index.repeat(data["w"])]
    counted, written = (
        gk.glm("y ~ x + g", data, "poisson", frequency="w"),
        gk.glm("y ~ x + g", copies, "poisson"),
    )
    close(*(np.log(f.check().table["p_value"] + 1e-300) for f in (counted, written)), 0.05, 0.05)
    rate, count = (
        gk.glm("I(y / w) ~ x", data, "poisson", weights="w"),
        gk.glm("y ~ x", data, "poisson", offset="log(w)"),
    )
    assert rate.check().table["effect"]["zeros"] == count.check().table["effect"]["zeros"]


def test_large_data_need_no_seed_and_units_do_not_matter():
    data = draw("gamma", 1000)
    rescaled = data.assign(y=data["y"] * 1e-9, z=data["z"] * 1e6 + 1e12)
    one, other = (
        gk.glm("y ~ x + z", d, "gamma").check(seed=k).table for k, d in enumerate([data, rescaled])
    )
    close(one["p_value"], other["p_value"], 1e-3)


def test_the_curvature_test_is_the_score_test_of_the_square():
    data = draw("gaussian", 300)
    fit, wider = gk.glm("y ~ x", data), gk.glm("y ~ x + I(x**2)", data)
    moments = MomentFunctions.of(FittedRows.of(fit._estimate, fit._model_frame.parts.only))
    context = CheckContext(moments, pd.DataFrame(), None)
    evidence = run_checks(context, {"": curvature(context)})[""][0].scores
    close(
        evidence.total**2 / evidence.modelled[0],
        [[(fit.deviance - wider.deviance) / fit.dispersion]],
    )


def test_calibration_keeps_its_level_for_skewed_and_dependent_tests():
    rng = np.random.default_rng(0)
    z = rng.lognormal(size=(4000, 1, 200)) + rng.exponential(size=(4000, 5, 200))
    p = [min_p.adjusted(each, np.array([0.5, 0.2, 0.1, 0.1, 0.1])).min() for each in z]
    assert stats.binomtest(int((np.array(p) < 0.05).sum()), 4000, 0.045).pvalue > 0.01


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        ({"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}, {}, "exactly"),
        ({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, {"family": "binomial"}, "exactly"),
        (
            {"x": [0, 1, 2, 3, 4], "y": [0, 0, 1, 5, 9]},
            {"family": "poisson", "link": "identity"},
            "boundary",
        ),
    ],
)
def test_a_fit_that_cannot_be_checked_says_why(data, options, reason):
    result = quietly("y ~ x", data, **options).check()
    assert (len(result.table), result.ok, json.loads(result.to_json())["p_value"]) == (
        0,
        False,
        None,
    )
    assert reason in str(result)


def test_the_command_equals_the_library(tmp_path, capsys):
    data = draw("negative_binomial")
    data.to_csv(path := tmp_path / "d.csv", index=False)
    options = f"--family poisson --group w --json --report {tmp_path / 'r.html'}"
    assert main(["check", str(path), "y ~ x", *options.split()]) == 0
    record, result = (
        json.loads(capsys.readouterr().out),
        gk.glm("y ~ x", data, "poisson").check(group="w"),
    )
    assert record == json.loads(result.to_json())
    for name, row in result.table[["effect", "p_value", "verdict", "advice"]].iterrows():
        assert row.to_dict().items() <= record["checks"][name].items()
    assert record["diagnosis"] == "dispersion"
    assert "within w" in (tmp_path / "r.html").read_text("utf-8")
