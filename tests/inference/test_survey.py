"""Survey designs, against R's survey package and against the definitions."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import DRAWS, TRIALS, close, written

import glmkit as gk
from glmkit.cli import main
from glmkit.inference.rao_scott import tail

CASES = Path(__file__).parents[1] / "cases"
DATA, R = pd.read_csv(CASES / "survey.csv"), json.loads((CASES / "survey.json").read_text())
DESIGN = {"weights": "w", "strata": "region", "cluster": "village"}
ROWS = {"weights": "w", "strata": "region"}
FAMILIES = {
    "real": ["gaussian"],
    "event": ["binomial", "probit"],
    "count": ["poisson"],
    "cost": ["gamma", "log"],
}
NEW = pd.DataFrame({"x": [-1, 2], "g": ["a", "c"]})


@pytest.mark.parametrize("case", [name for name in R if name != "ordinal"])
def test_tables_tests_means_and_predictions_are_those_of_r(case):
    (design, y), want = case.split(), R[case]
    survey = DESIGN if design == "clusters" else ROWS
    fit, small = (gk.glm(f"{y} ~ {x}", DATA, *FAMILIES[y], survey=survey) for x in ("g + x", "x"))
    close(fit.table()[["estimate", "se"]].T, [want["coef"], want["se"]], 1e-6)
    close(fit.anova("wald").loc["g", ["statistic", "p_value"]], want["wald"], 1e-6)
    for ratio in (fit.anova().loc["g"], gk.anova(small, fit)):
        close(ratio["statistic"], want["ratio"][0], 1e-6)
        close(ratio["p_value"], want["ratio"][1], 0.06)  # R's is a saddlepoint approximation
        assert ratio["df_denominator"] == want["df"]
    means = fit.means("g", scale="link")
    close(means[["estimate", "se"]].T, [want["means"], want["means_se"]], 1e-6)
    predicted = fit.predict(NEW, interval="confidence")
    close(predicted[["estimate", "se"]].T, [want["predicted"], want["predicted_se"]], 1e-6)
    for table in (fit.table(), means, fit.effects(), fit.means("g", pairwise=True, adjust="none")):
        assert (table["df"] == want["df"]).all()
        close((table["upper"] - table["lower"]) / table["se"], 2 * stats.t.isf(0.025, want["df"]))
    assert fit.test("x = 0")["df_denominator"] == want["df"]


def test_an_ordinal_fit_is_that_of_r():
    fit = gk.glm("grade ~ g + x", DATA, "ordinal", survey=DESIGN)
    close([fit.coef, fit.se], [R["ordinal"]["coef"], R["ordinal"]["se"]], 1e-4)


def test_the_tail_of_a_sum_of_f_is_exact():
    for x, count, df in [(0.01, 1, 1), (3, 1, 4), (9, 3, 20), (400, 2, 1e6), (50, 40, 7)]:
        close(tail(2.5 * x, np.full(count, 2.5), df), stats.f.sf(x / count, count, df), 1e-6)
    # Two pairs of chi-squares are two exponentials, of means 6 and 2.
    given = lambda s: (1.5 * np.exp(-s / 6) - 0.5 * np.exp(-s / 2)) * stats.chi2.pdf(s / 2, 5) / 2  # noqa: E731
    close(tail(10, np.array([3.0, 3, 1, 1]), 5), integrate.quad(given, 0, np.inf)[0], 1e-6)


@pytest.mark.parametrize("family", sorted(set(DRAWS) - {"dirichlet"}))
def test_estimates_are_the_populations_whatever_the_scale_of_the_weights(family):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 150), "w": rng.integers(1, 4, 150)})
    data = data.assign(y=DRAWS[family](rng, 0.4 + 0.1 * data["x"].to_numpy()), c=data.index // 3)
    trials = TRIALS if family == "beta_binomial" else None
    fit = partial(gk.glm, "y ~ x", data, family, trials=trials)
    population = fit(frequency="w")
    one, other = (fit(survey={"weights": w, "cluster": "c"}) for w in ("w", "w * 1234.5"))
    close(one.coef, population.coef, 1e-4, 1e-6)
    close(one.loglik * data["w"].mean(), population.loglik, 1e-6, equal_nan=True)
    close(one.se, population.robust(cluster="c").se, 1e-4)
    close(one.table(), other.table(), 1e-5, 1e-9)
    close([one.aic, one.bic], [other.aic, np.nan], 1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("formula", "family"), [("event ~ g * x", "binomial"), ("count ~ x | g", "poisson")]
)
def test_an_effects_error_counts_how_each_cluster_moves_it(formula, family):
    data = DATA.dropna().query("w > 0 and region != 'n' and village < 5")

    def effects(w):
        return gk.glm(formula, data.assign(w=w), family, survey=DESIGN).effects()

    found, moves = effects(data["w"]), {}
    for key, rows in data.groupby(["region", "village"]):
        moved = effects(data["w"] * (1 + 1e-4 * data.index.isin(rows.index)))
        moves[key] = (moved["estimate"] - found["estimate"]) / 1e-4
    by_stratum = pd.DataFrame(moves).T.groupby(level=0)
    close(found["se"], np.sqrt((by_stratum.var() * by_stratum.count()).sum()), 1e-3)
    fit = gk.glm(formula, data, family, survey=DESIGN)
    slopes = (fit.predict(data.assign(x=data["x"] + 1e-7)) - fit.predict(data)) / 1e-7
    close(found.loc["x", "estimate"], np.average(slopes, weights=data["w"]), 1e-5)


def test_a_frequency_repeats_a_sampled_row():
    data = DATA.assign(copies=DATA.index % 3)
    repeated = data.loc[data.index.repeat(data["copies"])]
    one = gk.glm("count ~ x", data, "poisson", frequency="copies", survey=ROWS)
    other = gk.glm("count ~ x", repeated, "poisson", survey=ROWS)
    close(one.table(), other.table(), 1e-7)
    close(one.effects(), other.effects(), 1e-6)


def test_large_and_absorbed_factors_have_the_errors_of_plain_ones(many_levels):
    data = DATA.assign(f=(DATA.index % 14).astype(str))
    plain = gk.glm("count ~ x + f", data, "poisson", survey=ROWS)
    close(gk.glm("count ~ x | f", data, "poisson", survey=ROWS).se["x"], plain.se["x"], 1e-6)
    many_levels()
    large = gk.glm("count ~ x + f", data, "poisson", survey=ROWS)
    close([*large.se, large.aic], [*plain.se, plain.aic], 1e-6)


def test_aic_counts_the_design_effects_and_compare_holds_out_clusters():
    fit, small = (gk.glm(f"count ~ {x}", DATA, "poisson", survey=DESIGN) for x in ("g + x", "x"))
    used = DATA.dropna().query("w > 0")
    x = np.column_stack([np.ones(len(used)), used["g"] == "b", used["g"] == "c", used["x"]])
    information = (x.T * (fit.fitted * used["w"] / used["w"].mean()).to_numpy()) @ x
    close(fit.aic, 2 * np.trace(information @ fit.cov) - 2 * fit.loglik, 1e-6)
    assert gk.compare(fit, small)["bic"].isna().all()
    # With a fold for each cluster, the random folds are the column's.
    data = DATA.assign(unit=DATA["region"] + DATA["village"].astype(str))
    fit = gk.glm("count ~ x", data, "poisson", survey=DESIGN)
    close(*(gk.compare(fit, folds=folds)["log_score"] for folds in (26, "unit")))
    with pytest.raises(gk.InputError, match="different survey designs"):
        gk.compare(fit, gk.glm("count ~ x", data.query("w > 0"), "poisson"))


def test_random_effects_take_a_design_whose_clusters_hold_their_levels():
    data = DATA.assign(unit=DATA["region"] + DATA["village"].astype(str)).dropna()
    for formula, family in [
        ("real ~ x + (1|unit)", "gaussian"),
        ("count ~ x + (1|unit)", "poisson"),
    ]:
        fit = gk.glm(formula, data, family, survey={"cluster": "unit"})
        close(fit.se, gk.glm(formula, data, family).robust().se, 1e-6)
    with pytest.raises(gk.InputError, match="several of the survey's clusters"):
        gk.glm(formula, data, family, survey={"strata": "region"})


def test_scans_files_and_the_command_line_agree_with_memory(tmp_path, capsys):
    fit = gk.glm("count ~ g + x", DATA, "poisson", survey=DESIGN)
    for survey in (DESIGN, ROWS, {"weights": "w"}):
        held, scanned = (
            gk.glm("count ~ g + x", table, "poisson", survey=survey)
            for table in (DATA, written(DATA, tmp_path / "parts", suffix="csv"))
        )
        close(scanned.table(), held.table(), 1e-7)
        close(scanned.effects(), held.effects(), 1e-6)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    assert loaded.summary() == fit.summary()
    close(*(each.predict(NEW, interval="prediction") for each in (loaded, fit)))
    options = [text for key, name in DESIGN.items() for text in (f"--survey-{key}", name)]
    main(["fit", str(CASES / "survey.csv"), fit.formula, "--family", "poisson", "--json", *options])
    record = json.loads(capsys.readouterr().out)
    assert (record["survey"], record["df"]["x"], record["bic"]) == (DESIGN, 19, None)
    close([*record["se"].values()], fit.se)


@pytest.mark.parametrize(
    ("survey", "change", "message"),
    [
        (
            DESIGN,
            {"village": DATA["village"].where(DATA["region"] != "s", 1)},
            "'s' of 'region'.*Merge",
        ),
        ({"cluster": "village"}, {"village": 1}, "has one cluster"),
        (DESIGN, {"village": DATA["village"].where(DATA["w"] < 100)}, "'village' is missing"),
        (DESIGN, {"w": -DATA["w"]}, "survey weights, 'w', must not be negative"),
        ({"stratum": "region"}, {}, "strata"),
        ({"cluster": "vilage"}, {}, "village"),
        ({"cluster": "village + 1"}, {}, "are columns"),
        ("w", {}, "must name columns"),
    ],
)
def test_a_bad_design_is_refused(survey, change, message):
    with pytest.raises(gk.InputError, match=message):
        gk.glm("real ~ x", DATA.assign(**change), survey=survey)


def test_a_dot_leaves_out_the_design_and_whole_weights_point_to_it():
    fit = gk.glm("real ~ .", DATA[["real", "x", *DESIGN.values()]], survey=DESIGN)
    assert list(fit.coef.index) == ["Intercept", "x"]
    summary = " ".join(gk.glm("event ~ x", DATA, "binomial", weights="w").summary().split())
    assert "as frequency" in summary and "survey={" in summary


def _informative(rng, curve=0.0):
    """Clustered normal errors, of which large ones are likelier to be sampled."""
    cluster = np.repeat(np.arange(40), 40)
    x, e = 0.45 * rng.normal(size=(2, 40))[:, cluster] + 0.9 * rng.normal(size=(2, 1600))
    chance = np.where(e > 0.3, 0.9, 0.25)
    data = pd.DataFrame({"y": x + curve * x**2 + e, "x": x, "c": cluster, "w": 1 / chance})
    return data[rng.uniform(size=1600) < chance]


def test_checks_allow_for_the_design_and_still_find_a_fault(many_rows):
    rng, survey = np.random.default_rng(0), {"weights": "w", "cluster": "c"}
    alarms = [gk.glm("y ~ x", _informative(rng), survey=survey).check().p_value for _ in range(20)]
    assert sum(p < 0.05 for p in alarms) <= 2
    fit = gk.glm("y ~ x", _informative(rng, 0.3), survey=survey)
    whole = fit.check()
    assert whole.diagnosis in ("curvature", "link") and "dependence" in whole.skipped
    many_rows()
    close(*(np.log(each.table.loc["curvature", "p_value"]) for each in (fit.check(), whole)), 0.05)


def test_copies_within_a_cluster_do_not_make_a_curve_rougher():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 150), "c": np.arange(150)})
    data["y"] = np.exp(np.sin(2 * data["x"]) + rng.normal(0, 0.5, 150))
    plain, copied = gk.glm("log(y) ~ s(x)", data), pd.concat([data] * 8)
    fit = gk.glm("log(y) ~ s(x)", copied, survey={"cluster": "c"})
    assert gk.glm("log(y) ~ s(x)", copied).edf.iloc[0] > plain.edf.iloc[0] + 1
    close(fit.edf, plain.edf, 0.03)
    close(fit.predict(data), plain.predict(data), 0.02)
