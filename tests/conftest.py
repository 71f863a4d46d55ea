import pytest

from glmkit.design import design
from glmkit.diagnostics import plot_sample, runner, runs
from glmkit.execution import groups
from glmkit.sources import memory
from glmkit.tables import parquet_blocks, text_blocks


@pytest.fixture
def fast_path(monkeypatch):
    """Call it to give small data kernels, blocks, threads, a sample and an eliminated factor."""

    def switch_on():
        monkeypatch.setattr(memory, "DENSE_VALUES", 0)
        monkeypatch.setattr(memory, "BLOCK_ROWS", 300)
        monkeypatch.setattr(memory, "SAMPLE_ROWS", 128)
        monkeypatch.setattr(design, "ABSORBED_LEVELS", 3)

    return switch_on


@pytest.fixture
def small_blocks(monkeypatch):
    """Small files are read in several blocks, and groups are totalled in several ranges."""
    monkeypatch.setattr(parquet_blocks, "BLOCK_ROWS", 170)
    monkeypatch.setattr(text_blocks, "BLOCK_CHARACTERS", 9000)
    monkeypatch.setattr(groups, "VALUES", 600)


@pytest.fixture
def many_rows(monkeypatch):
    """Call it to have small data checked and plotted as large data are."""

    def switch_on():
        monkeypatch.setattr(runner, "WHOLE_ROWS", 0)
        monkeypatch.setattr(runner, "SAMPLE_ROWS", 300)
        monkeypatch.setattr(runner, "_FOR_EACH", 5)
        monkeypatch.setattr(runs, "RUN_ROWS", 700)
        monkeypatch.setattr(plot_sample, "SAMPLE_ROWS", 300)
        monkeypatch.setattr(plot_sample, "EXTREMES", 20)

    return switch_on
