"""A fit that is not in memory makes few passes, and the merged ones give the right totals."""

import platform
import subprocess
import sys

import dask.dataframe as dd
import pytest
from support import close, draw, every_family, model, same_fit

import glmkit as gk
from glmkit.execution.disk import Disk
from glmkit.model import statistics
from glmkit.sources import memory, partitioned


def test_a_logistic_fit_of_numbers_takes_a_dozen_passes_at_most(monkeypatch):
    passes, each = [], Disk._pass
    monkeypatch.setattr(Disk, "_pass", lambda *given: passes.append(1) or each(*given))
    data = draw("binomial", 300_000)
    fit = gk.glm("y ~ x + z", dd.from_pandas(data, 3), "binomial")
    assert len(passes) <= 12
    same_fit(fit, gk.glm("y ~ x + z", data, "binomial"))


def test_a_sample_that_is_too_wide_to_gather_stays_where_it_is(fast_path, monkeypatch):
    data = draw("poisson", 3000)
    expected = gk.glm("y ~ x + g", data, "poisson")
    fast_path()
    monkeypatch.setattr(partitioned, "GATHERED_VALUES", 0)
    fit = gk.glm("y ~ x + g", dd.from_pandas(data, 3), "poisson")
    assert not fit._model_frame.source().sample().in_memory
    same_fit(fit, expected)


@every_family
def test_the_null_deviance_in_blocks_is_that_of_a_fit_with_no_terms(family, monkeypatch):
    data = draw(family).sort_values("y")  # so that some blocks have only zeros
    formulas = {"zeros": "~ 1"} if family.startswith(("zero", "hurdle")) else {}
    formulas |= {"dispersion": "~ 1"} if family.endswith("dispersion") else {}
    null = model(family, data, "1", frequency="w", **formulas)
    monkeypatch.setattr(statistics, "_TABULATED", 100)
    monkeypatch.setattr(memory, "_WEIGHT_VALUES", 64 * len(null._estimate.predictors.roles) ** 2)
    close(null.null_deviance, null.deviance, 1e-8)


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
def test_a_task_reuses_freed_memory_and_the_worker_then_gives_it_back():
    script = """
from resource import RUSAGE_SELF, getrusage
from glmkit.execution import heap
def faults():
    before = getrusage(RUSAGE_SELF).ru_minflt
    for _ in range(100):
        bytearray(1 << 20)
    return getrusage(RUSAGE_SELF).ru_minflt - before
with heap.reused():
    within = faults()
print(within, faults())
"""
    settings = {"MALLOC_TRIM_THRESHOLD_": "65536", "PYTHONPATH": ":".join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=settings)
    within, after = map(int, printed.split())
    assert 10 * within < after
