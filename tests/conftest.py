import pytest

from glmkit.sources import memory


@pytest.fixture
def fast_path(monkeypatch):
    """Call it to send small data through kernels, several blocks, threads and a sampled start."""

    def switch_on():
        monkeypatch.setattr(memory, "DENSE_VALUES", 0)
        monkeypatch.setattr(memory, "BLOCK_ROWS", 300)
        monkeypatch.setattr(memory, "SAMPLE_ROWS", 128)

    return switch_on
