"""The manual's Python samples run as written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {p.name: re.findall(r"```python\n(.*?)```", p.read_text("utf-8"), re.S) for p in PAGES}


@pytest.mark.parametrize("page", [page for page, samples in SAMPLES.items() if samples])
def test_samples_run_and_print(page, capsys):
    exec("\n".join(SAMPLES[page]), {"__name__": "sample"})
    assert capsys.readouterr().out
