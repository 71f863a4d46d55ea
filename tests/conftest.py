"""The quick subset, and the thresholds that tests lower so that small data act as large data."""

import gc
import os

import pytest

# Before NumPy loads. Each core has a worker, from which idle threads would take it by spinning.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
os.environ["GLMKIT_COMPILE"] = "never"  # so that no test's path depends on the tests before it

FIRST_CASE = pytest.StashKey[bool]()

# For each path that only large data take, the library's thresholds and the values that force it.
THRESHOLDS = {
    "fast_path": {
        "sources.memory.DENSE_VALUES": 0,
        "sources.memory.BLOCK_ROWS": 300,
        "sources.memory.SAMPLE_ROWS": 128,
        "linalg.crossed._THREADED_CELLS": 0,
        "design.design.ABSORBED_LEVELS": 3,
    },
    "many_levels": {
        "design.design.ABSORBED_LEVELS": 3,
        "design.limits.COEFFICIENTS": 30,
    },
    "many_separated_columns": {
        "solver.separation.cone.MANY_COLUMNS": 1,
    },
    "small_blocks": {
        "tables.parquet_blocks.BLOCK_ROWS": 170,
        "tables.text_blocks.BLOCK_CHARACTERS": 9000,
        "execution.groups.VALUES": 600,
    },
    "short_path": {
        "model.elastic_net.STEPS": 20,
        "model.mixed_net.STEPS": 20,
    },
    "many_rows": {
        "diagnostics.runner.WHOLE_ROWS": 0,
        "diagnostics.runner.SAMPLE_ROWS": 300,
        "diagnostics.runner._FOR_EACH": 5,
        "diagnostics.runs.RUN_ROWS": 700,
        "diagnostics.plot_sample.SAMPLE_ROWS": 300,
        "diagnostics.plot_sample.EXTREMES": 20,
    },
}


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(items):
    """Mark as quick the first case of each test that is not slow and needs no cluster."""
    seen = set()
    for item in items:
        test = item.path, item.originalname
        item.stash[FIRST_CASE] = test not in seen
        if not (test in seen or {"slow", "xdist_group"} & {m.name for m in item.iter_markers()}):
            item.add_marker("quick")
        seen.add(test)
    gc.freeze()  # so that no later collection of garbage walks the modules and the tests
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _threads(request):
    """Run each test's first case on threads, and the others on one, which tiny blocks prefer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLMKIT_THREADS", "2" if request.node.stash[FIRST_CASE] else "1")
        yield


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    """Call it with "always", "never" or "auto", to say when compiled kernels run."""
    from glmkit.jit import begin_fit

    def choose(setting):
        monkeypatch.setenv("GLMKIT_COMPILE", setting)
        begin_fit()

    choose("never")
    return choose


@pytest.fixture
def lower_thresholds(monkeypatch, kernels):
    """Call it with a key of THRESHOLDS. A threshold that no longer exists is an error."""

    def lower(path):
        for name, value in THRESHOLDS[path].items():
            monkeypatch.setattr(f"glmkit.{name}", value)
        if path in ("fast_path", "many_rows"):
            kernels("always")

    return lower


@pytest.fixture
def fast_path(lower_thresholds, monkeypatch):
    """Call it to give small data kernels, blocks, a sample and an absorbed factor.

    The test then fails unless it makes a compiled block.
    """
    from glmkit.design.compiled import Compiled

    blocks, calls, build = [], [], Compiled.__init__

    def recorded(block, *args):
        build(block, *args)
        blocks.append(True)

    def switch_on():
        lower_thresholds("fast_path")
        monkeypatch.setattr(Compiled, "__init__", recorded)
        calls.append(True)

    yield switch_on
    assert blocks or not calls, "The fast path was switched on, but no compiled block was made."


@pytest.fixture
def many_levels(lower_thresholds):
    """Call it to have a model of 40 levels treated as one of over 5,000 is."""
    return lambda: lower_thresholds("many_levels")


@pytest.fixture
def many_rows(lower_thresholds):
    """Call it to have small data checked and plotted as large data are."""
    return lambda: lower_thresholds("many_rows")


@pytest.fixture
def short_path(lower_thresholds):
    """Cross-validation tries a fifth as many alphas, over the same range."""
    lower_thresholds("short_path")


@pytest.fixture
def small_blocks(lower_thresholds):
    """Small files are read in several blocks, and groups are totalled in several ranges."""
    lower_thresholds("small_blocks")
