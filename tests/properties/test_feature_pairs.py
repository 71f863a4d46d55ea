"""Every pair of features works, or is refused for the reason in docs/combinations.md.

An option changes the model, and a method is asked of the fit. Where the options include a scan or
a factor past the dense limit, the results must be those of a dense fit in memory.
"""

import itertools
import re
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import DRAWS, close, written

import glmkit as gk
from glmkit.design import design, limits

pytestmark = pytest.mark.slow

ROWS, LEVELS = 240, 14
FAMILIES = ["gaussian", "gamma", "binomial", "poisson", "quasipoisson", "negative_binomial"]
FAMILIES += ["beta", "multinomial", "ordinal", "dirichlet", "zero_inflated_poisson"]
FAMILIES += ["hurdle_negative_binomial"]

# What each option sets. Two options that set the same argument are alternatives, and no pair.
OPTIONS = {name: {"family": name} for name in FAMILIES} | {
    "weights": {"weights": "w"},
    "frequency": {"frequency": "copies"},
    "trials": {"trials": "n"},
    "offset": {"offset": "o"},
    "exposure": {"exposure": "1 + o"},
    "dispersion": {"dispersion": "~ x"},
    "zeros": {"zeros": "~ x"},
    "offset in zeros": {"zeros": "~ x + offset(o)"},
    "estimated constant": {"estimated": True},
    "large factor": {"large": True},
    "random effects": {"random": True},
    "smooth": {"smooth": True},
    "firth": {"penalty": "firth"},
    "ridge": {"penalty": gk.ElasticNet(0.01, 0)},
    "lasso": {"penalty": gk.ElasticNet(0.001)},
    "cv": {"penalty": gk.ElasticNet("cv", 0, folds=2)},
    "log": {"left": "log(y)"},
    "boxcox": {"left": "boxcox(y)"},
    "separation": {"separated": True},
    "aliasing": {"aliased": True},
    "scan": {"scan": True},
    "bounds": {"bounded": True},
    "parameters": {"parameters": {"bz": None, "bx": 0.1}},
    "censored": {"censored": {"right": "late"}},
    "truncated": {"truncated": {"right": "most"}},
    "survey": {"survey": {"weights": "pw", "strata": "half", "cluster": "unit"}},
}

# The families that suit an option. A pair that names none takes the first that suits both.
SUITED = {
    "trials": ["binomial"],
    "dispersion": ["gaussian", "negative_binomial", "hurdle_negative_binomial", "student_t"],
    "zeros": ["zero_inflated_poisson", "hurdle_negative_binomial"],
    "offset in zeros": ["zero_inflated_poisson", "hurdle_negative_binomial"],
    "estimated constant": ["negative_binomial", "hurdle_negative_binomial", "student_t"],
    "firth": ["poisson", "binomial"],
    "log": ["gaussian", "student_t"],
    "boxcox": ["gaussian", "student_t"],
    "separation": ["poisson", "binomial", "negative_binomial", *FAMILIES[-2:]],
}


def _refusals():
    """Return the words of the refusal for each pair in the manual's table."""
    page = (Path(__file__).parents[2] / "docs" / "combinations.md").read_text()
    found = {}
    for line in page.splitlines():
        if line.startswith("| `"):
            *features, _, message = line.strip("|").split("|")
            for pair in itertools.product(*(re.findall("`(.+?)`", cell) for cell in features)):
                found[frozenset(pair)] = message.strip().strip('"')
    return found


REFUSALS = _refusals()


class Case:
    """A model with some options, and data that suit it."""

    def __init__(self, names, folder):
        self.names = names
        self.options = {key: value for name in names for key, value in OPTIONS[name].items()}
        suited = [SUITED[name] for name in names if name in SUITED] or [["poisson"]]
        shared = [family for family in suited[0] if family in suited[-1]]
        self.family = self.options.pop("family", (shared or suited[0])[0])
        self.folder, self.data = folder, self._drawn()
        left = self.options.pop("left", "y + y2 + y3" if self.family == "dirichlet" else "y")
        self.formula = f"{left} ~ f + z + x"
        self.x = " + x"
        if "parameters" in self.options:
            self.x = " + sinh(bx * x)"
            self.formula = f"{left} ~ C(f) + bz * z{self.x}"
            if self.options.pop("bounded", False):
                self.options["bounds"] = {"bz": (0.3, None)}
        if self.options.pop("bounded", False):
            self.data["v"] = np.cos(np.arange(ROWS))
            self.formula += " + v"
            name = {"multinomial": "1:v", "dirichlet": "y2:v"}.get(self.family, "v")
            self.options["bounds"] = {
                name: (0.3, None) if self.family != "gaussian" else (0.02, None)
            }
        if self.options.pop("smooth", False):
            self.formula += " + s(u, k=4)"
        if self.options.pop("random", False):
            self.formula += " + (1 | site)"
        if self.options.pop("aliased", False):
            self.formula += " + I(2 * z)"
        self.large, self.scan = (self.options.pop(key, False) for key in ("large", "scan"))
        if self.options.pop("estimated", False) and self.family == "student_t":
            self.family = gk.family("student_t", df="estimate")

    def _drawn(self):
        rng, row = np.random.default_rng(1), np.arange(ROWS)
        levels = LEVELS if self.options.get("large") else 3
        x, z = rng.uniform(-1, 1, (2, ROWS))
        data = {"x": x, "z": z, "f": np.resize([f"f{k:02}" for k in range(levels)], ROWS)}
        data.update(w=1 + row % 2, copies=1 + row % 5 // 3, n=5, o=row % 7 / 200)
        data["firm"], mean = rng.integers(45, size=ROWS), 0.4 + 0.1 * x
        data.update(pw=20 + row % 4, half=row // 120, unit=row // 4)
        if "random" in self.options:
            data["site"] = data["firm"] = row // 12  # a level may not span clusters
            mean = mean * np.exp(0.4 * np.sin(2 * data["site"]))
        if "smooth" in self.options:
            data["u"] = row * 7 % 24 / 8
            mean = mean * (0.6 + 0.6 * np.sin(data["u"]))
        data["y"] = (
            rng.binomial(5, mean) if "trials" in self.options else DRAWS[self.family](rng, mean)
        )
        if self.family == "dirichlet":
            data["y2"], data["y3"] = rng.gamma([[2], [3]], size=(2, ROWS))
        data["late"], data["most"] = row % 9 == 0, 1.5 * data["y"].max()
        if self.options.pop("separated", False):
            data["y"][data["f"] == "f02"] = 0
        return pd.DataFrame(data)

    @cached_property
    def table(self):
        return written(self.data, self.folder, [130]) if self.scan else self.data

    def fit(self, without=""):
        options = self.options | ({"parameters": ["bz"]} if "bx" in without else {})
        return gk.glm(self.formula.replace(without, ""), self.table, self.family, **options)

    def rowwise(self, method):
        """Return what a method gives for each row, which for a scan goes through a file."""
        if not self.scan:
            return pd.DataFrame(method())
        method(output=self.folder / "rows.csv")
        return pd.read_csv(self.folder / "rows.csv", index_col=0)


def _interval(table):
    assert (table["lower"] <= table["upper"]).all(axis=None)
    return table


def _of_terms(table):
    return table.loc[["C(f)", "bx"] if "bx" in table.index else ["f", "x"]]


def _predicted(interval):
    return lambda fit, case: _interval(fit.predict(case.data[:2], interval=interval))


def _table(fit, case):
    table = fit.table().filter(regex="x$", axis=0)
    return table["estimate"] if "lasso" in case.names else _interval(table)


def _distribution(fit, case):
    mean = np.asarray(fit.distribution().mean(), float)[:2]
    if not (fit.transform or "trials" in case.options or case.family == "ordinal"):
        close(mean, fit.predict(case.data[:2]), 1e-6)
    return mean


def _influence(fit, case):
    leverage = case.rowwise(fit.influence)["leverage"]
    assert leverage.isna().sum() == (ROWS / 3 if fit.separated else 0)
    leverage = leverage.dropna()
    assert 0 < leverage.mean() < 0.1
    return leverage


def _check(fit, case):
    checks = fit.check()
    p = checks.table["p_value"].dropna()
    assert p.between(0, 1).all()
    return [len(checks.skipped)] if "lasso" in case.names else p


def _robust(**arguments):
    def errors(fit, case):
        se, robust = (each.se.filter(regex="x$") for each in (fit, fit.robust(**arguments)))
        assert (robust / se).between(0.4, 2.5).all()
        return robust

    return errors


def _confint(fit, case):
    name = fit.coef.filter(regex="x$").index[0]
    ((lower, upper),) = fit.confint(names=name).to_numpy()
    close((upper - lower) / fit.se[name], 3.92, 0.25)
    assert lower < fit.coef[name] < upper
    return [lower, upper]


def _nested(fit, case):
    found = gk.anova(case.fit(without=case.x), fit)
    if not fit.transform:  # within one fit, any estimated constant is held
        close(
            found["statistic"],
            fit.anova()["statistic"].filter(regex="x$").iloc[0],
            0.1 if fit.family.estimated or {"parameters", "smooth"} & set(case.names) else 1e-4,
        )
    return found


def _test(fit, case):
    name = fit.coef.filter(regex="x$").index[0]
    found = fit.test(f"{name} = 0")
    close(found["p_value"], fit.table().loc[name, "p_value"], 1e-6, equal_nan=True)
    return found


def _update(fit, case):
    updated = fit.update(case.table)
    assert updated.nobs == fit.nobs + (
        case.data["copies"].sum() if "frequency" in case.names else ROWS
    )
    slopes = updated.coef.filter(regex="x$")
    assert (abs(slopes - fit.coef[slopes.index]) < 0.2 * fit.se[slopes.index]).all()
    return slopes


def _saved(fit, case):
    fit.save(case.folder / "model.json", keep_rows=True)
    loaded = gk.load(case.folder / "model.json")
    close(loaded.table(), fit.table(), equal_nan=True)
    close(loaded.predict(case.data[:2]), fit.predict(case.data[:2]))
    return loaded.predict(case.data[:2])


def _compared(fit, case):
    table = gk.compare(fit)
    close(table["aic"], fit.aic, equal_nan=True)
    return table.select_dtypes("number").dropna(axis=1)


def _held_out(fit, case):
    return gk.compare(fit, folds=2)["log_score" if "censored" in case.names else "rmse"]


METHODS = {
    "table": _table,
    "confidence interval": _predicted("confidence"),
    "prediction interval": _predicted("prediction"),
    "distribution": _distribution,
    "residuals": lambda fit, case: case.rowwise(fit.residuals).iloc[:2, 0],
    "influence": _influence,
    "check": _check,
    "robust": _robust(),
    "cluster": _robust(cluster="firm"),
    "confint": _confint,
    "anova": lambda fit, case: _of_terms(fit.anova()),
    "wald anova": lambda fit, case: _of_terms(fit.anova("wald"))[int(fit.separated) :],
    "gk.anova": _nested,
    "test": _test,
    "vif": lambda fit, case: _of_terms(fit.vif()),
    "means": lambda fit, case: fit.means("f")["estimate"],
    "effects": lambda fit, case: fit.effects("x")["estimate"],
    "update": _update,
    "save": _saved,
    "compare": _compared,
    "folds": _held_out,
}
SIMULATED = {"check", "compare"}  # whose tests depend on how the model is stored


@pytest.fixture(autouse=True)
def _quietly():
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        yield


@pytest.fixture
def make(tmp_path, monkeypatch, lower_thresholds):
    """Return a function that gives a case, and lowers the dense limit if it has a large factor."""

    def made(names, plain=False):
        case = Case(names, tmp_path)
        case.scan = case.scan and not plain
        monkeypatch.undo()
        lower_thresholds("short_path")
        if case.large and not plain:
            monkeypatch.setattr(design, "ABSORBED_LEVELS", 4)
            monkeypatch.setattr(limits, "COEFFICIENTS", LEVELS - 2)
        return case

    return made


def _is_pair(first, second):
    """Tell whether two options can both be asked for: some are properties of a family or data."""
    pair, continuous = {first, second}, {"gaussian", "gamma", "beta", "dirichlet", "log", "boxcox"}
    others = {*FAMILIES[1:], "trials", "zeros", "offset in zeros", "firth"}
    return not (
        OPTIONS[first].keys() & OPTIONS[second].keys()
        or ("estimated constant" in pair and pair & set(FAMILIES))
        or ("separation" in pair and pair & continuous)
        or pair == {"parameters", "aliasing"}
        or ("log" in pair and pair & others)
    )


@pytest.mark.parametrize(
    "names", [pair for pair in itertools.combinations(OPTIONS, 2) if _is_pair(*pair)], ids=", ".join
)
def test_two_options(names, make):
    case = make(names)
    if message := REFUSALS.get(frozenset(names)):
        with pytest.raises(gk.InputError, match=re.escape(message)):
            case.fit()
        return
    fit = case.fit()
    slopes, new = fit.coef.filter(regex="x$"), case.data[:2]
    what = "median" if set(names) & {"log", "boxcox"} else "mean"  # Student t errors leave no mean
    means = fit.predict(new, what)
    assert len(slopes) and np.isfinite([*slopes, fit.deviance, *np.ravel(means)]).all()
    if "separation" in names:
        # A level with no positive counts leaves a hurdle's coefficient aliased, and not infinite.
        assert np.isfinite(fit.coef).all() == bool(fit.penalty)
    # Each of these options has an equivalent that does without it.
    plain = make(names, plain=True)
    if "frequency" in names:
        plain.data = plain.data.loc[plain.data.index.repeat(plain.data["copies"])]
        del plain.options["frequency"]
    if "aliasing" in names and not isinstance(case.options.get("penalty"), gk.ElasticNet):
        plain.formula = plain.formula.removesuffix(" + I(2 * z)")
    if {"frequency", "aliasing", "large factor", "scan"} & set(names):
        want = plain.fit()
        close(means, want.predict(new, what), 1e-5, 1e-8)
        close(fit.se[slopes.index], want.se[slopes.index], 1e-5, equal_nan=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_with_a_method(option, method, make, fits={}):  # noqa: B006
    def result(plain):
        case = make([option], plain)
        if case.scan or (option, plain) not in fits:  # a scan's files go with the test
            fits[option, plain] = case.fit()
        return np.asarray(METHODS[method](fits[option, plain], case), float)

    if message := REFUSALS.get(frozenset([option, method])):
        with pytest.raises(gk.InputError, match=re.escape(message)):
            result(plain=False)
        return
    found = result(plain=False)
    assert found.size and np.isfinite(found).all()
    if option == "scan" or (option == "large factor" and method not in SIMULATED):
        close(found, result(plain=True), 1e-5, 1e-9, equal_nan=True)


# These two methods give a fit, of which any other may be asked.
@pytest.mark.parametrize("second", METHODS)
@pytest.mark.parametrize("first", ["cluster", "update", "save"])
def test_two_methods(first, second, make):
    case = make(["poisson"])
    fit = case.fit()
    if first == "save":
        fit.save(case.folder / "first.json")
    made = {
        "cluster": lambda: fit.robust(cluster="firm"),
        "update": lambda: fit.update(case.data),
        "save": lambda: gk.load(case.folder / "first.json"),
    }[first]()
    message = REFUSALS.get(frozenset([first, second]))
    if first == "cluster":  # the order matters here: robust errors can be saved, but not updated
        message = "cannot be updated" if second == "update" else None
    if message:
        with pytest.raises(gk.InputError, match=message):
            METHODS[second](made, case)
    else:
        assert np.isfinite(np.asarray(METHODS[second](made, case), float)).all()


def test_the_manual_names_only_these_features():
    assert set().union(*REFUSALS) <= {*OPTIONS, *METHODS}
